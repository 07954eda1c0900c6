//! Fair shares between keys, by start-time fair queueing.
//!
//! Each key has a tally of what it has used over its share, and the lowest goes next. A key that begins to wait starts
//! from the tally that was served last, so idleness saves nothing up. Priorities are tallied apart.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::line::Rank;
use crate::scheduler::message::{KeyId, Millis, Ticket};

/// Tallies for priorities beyond these are dropped. Where each task has a priority of its own, none has a rival.
const MOST_RANKS_OF_KEY: usize = 8;
const MOST_RANKS: usize = 1024;

/// The priority, the tally as a number that sorts, and the arrival.
pub type Standing = (Reverse<Rank>, Rank, u64);

/// One key's.
#[derive(Clone, Default)]
pub struct Account {
    pub share: f64,
    /// The latest to be charged is last.
    tallies: Vec<(Rank, f64)>,
    /// How long its tasks keep their slots.
    pub mean_hold: Option<Millis>,
    pub has_started: bool,
    pub standing: Option<Standing>,
}

impl Account {
    pub fn clear(&mut self) {
        self.tallies.clear();
        (self.mean_hold, self.has_started) = (None, false);
    }

    pub fn tally(&self, rank: Rank) -> f64 {
        self.tallies.iter().find(|(other, _)| *other == rank).map_or(0.0, |(_, tally)| *tally)
    }

    /// Without a rank, to the one that was charged last.
    pub fn add(&mut self, rank: Option<Rank>, usage: f64) {
        let tally = self.tallies.iter_mut().rfind(|(other, _)| rank.is_none_or(|rank| *other == rank));
        tally.into_iter().for_each(|(_, tally)| *tally += usage / self.share);
    }

    fn set(&mut self, rank: Rank, tally: f64) {
        self.tallies.retain(|(other, _)| *other != rank);
        if self.tallies.len() == MOST_RANKS_OF_KEY {
            self.tallies.remove(0);
        }
        self.tallies.push((rank, tally));
    }
}

/// How far one priority has been served.
#[derive(Clone, Copy, Default)]
struct Clock {
    /// The tally that a newcomer starts from.
    start: f64,
    /// Newest first, newcomers must tie, so `start` stands still for them. This is how far it would have moved, and a
    /// key that is no further ahead goes before them.
    lead: f64,
}

#[derive(Default)]
pub struct Fair {
    /// The next waiter of each key that has room for it.
    offers: BTreeMap<Standing, Ticket>,
    clocks: BTreeMap<Rank, Clock>,
    by_length: BTreeSet<(u64, KeyId)>,
}

impl Fair {
    /// Replaces the key's offer: a rank, an arrival and a ticket.
    pub fn offer(&mut self, account: &mut Account, offer: Option<(Rank, u64, Ticket)>) {
        if account.standing == offer.map(|(rank, arrival, _)| (Reverse(rank), Rank::of(account.tally(rank)), arrival)) {
            return;
        }
        let previous = account.standing.take().inspect(|standing| _ = self.offers.remove(standing));
        let Some((rank, arrival, ticket)) = offer else { return };
        if previous.is_none_or(|(Reverse(before), ..)| before != rank) {
            let clock = self.clocks.get_mut(&rank).map_or(0.0, |clock| {
                if self.offers.is_empty() {
                    clock.start += std::mem::take(&mut clock.lead);
                }
                clock.start
            });
            let known = account.tallies.iter().find(|(other, _)| *other == rank);
            account.set(rank, known.map_or(clock, |(_, tally)| tally.max(clock)));
        }
        let standing = *account.standing.insert((Reverse(rank), Rank::of(account.tally(rank)), arrival));
        self.offers.insert(standing, ticket);
    }

    pub fn offers_any(&self) -> bool {
        !self.offers.is_empty()
    }

    pub fn next(&self, newest_first: bool) -> Option<Ticket> {
        let (&(rank, tally, _), oldest) = self.offers.first_key_value()?;
        if !newest_first {
            return Some(*oldest);
        }
        let overdue = self.clocks.get(&rank.0).filter(|clock| clock.lead > 0.0).and_then(|clock| {
            let (&(other, tally, _), _) = self.offers.range((rank, Rank::of(clock.start), u64::MAX)..).next()?;
            (other == rank && tally <= Rank::of(clock.start + clock.lead)).then_some(tally)
        });
        self.offers.range(..=(rank, overdue.unwrap_or(tally), u64::MAX)).next_back().map(|(_, it)| *it)
    }

    /// A task of this key starts. `is_last` is for a key that has no more, which moves the clock: a stream of keys with
    /// one task each would otherwise all start from the same tally, and starve those that have used anything.
    pub fn charge(&mut self, account: &mut Account, rank: Rank, usage: f64, is_last: bool, newest_first: bool) {
        if self.clocks.len() == MOST_RANKS && !self.clocks.contains_key(&rank) {
            self.clocks.pop_first();
        }
        let (tally, clock) = (account.tally(rank), self.clocks.entry(rank).or_default());
        let step = if is_last { usage / (account.share + self.offers.len() as f64) } else { 0.0 };
        // A newcomer has not been waiting while the lead grew.
        account.set(rank, tally + if tally == clock.start { clock.lead } else { 0.0 } + usage / account.share);
        if !newest_first {
            *clock = Clock { start: if is_last { clock.start.max(tally) + step } else { tally }, lead: 0.0 };
            return;
        }
        let newcomers = (Reverse(rank), Rank::default(), 0)..=(Reverse(rank), Rank::of(clock.start), u64::MAX);
        if clock.lead == 0.0 {
            clock.start = tally;
        } else if tally > clock.start && self.offers.range(newcomers).next().is_none() {
            *clock = Clock { start: tally, lead: (clock.start + clock.lead - tally).max(0.0) };
        }
        clock.lead += step;
    }

    pub fn resize(&mut self, key: KeyId, from: u64, to: u64) {
        self.by_length.remove(&(from, key));
        self.by_length.extend((to > 0).then_some((to, key)));
    }

    /// The key with the most waiters that can be evicted, and how many.
    pub fn longest(&self) -> Option<(u64, KeyId)> {
        self.by_length.last().copied()
    }
}
