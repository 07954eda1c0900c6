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
    pub standing: Option<Standing>,
}

impl Account {
    pub fn clear(&mut self) {
        self.tallies.clear();
        self.mean_hold = None;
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

#[derive(Default)]
pub struct Fair {
    /// The next waiter of each key that has room for it.
    offers: BTreeMap<Standing, Ticket>,
    /// For each priority, the tally that a newcomer starts from.
    clocks: BTreeMap<Rank, f64>,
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
            let clock = self.clocks.get(&rank).copied().unwrap_or(0.0);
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
        if newest_first {
            self.offers.range(..=(rank, tally, u64::MAX)).next_back().map(|(_, it)| *it)
        } else {
            Some(*oldest)
        }
    }

    /// A task of this key starts. `moves_clock` is for a key that has no more: a stream of keys with one task each
    /// would otherwise all start from the same tally, and starve those that have used anything.
    pub fn charge(&mut self, account: &mut Account, rank: Rank, usage: f64, moves_clock: bool) {
        if self.clocks.len() == MOST_RANKS && !self.clocks.contains_key(&rank) {
            self.clocks.pop_first();
        }
        let (tally, clock) = (account.tally(rank), self.clocks.entry(rank).or_default());
        let step = usage / (account.share + self.offers.len() as f64);
        *clock = if moves_clock { clock.max(tally) + step } else { tally };
        account.set(rank, tally + usage / account.share);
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
