//! Start-time fair queueing.
//!
//! A key's virtual time is what it has used over its share, and the lowest goes next. A key that begins to wait starts
//! from the virtual time that was served last, so idleness saves nothing up. Each priority has its own virtual times.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::scheduler::protocol::{KeyId, NO_KEY, TaskId};
use crate::scheduler::queue::Rank;
use crate::scheduler::table::Table;

/// Priorities beyond these are dropped. Where each task has a priority of its own, none has a rival.
const MOST_RANKS_OF_KEY: usize = 8;
const MOST_RANKS: usize = 1024;

/// The priority, the virtual time as a number that sorts, and the arrival.
type Standing = (Reverse<Rank>, Rank, u64);

#[derive(Default)]
struct KeyShare {
    /// `None` for the pool's default.
    share: Option<f64>,
    /// For each priority. The latest to be charged is last.
    virtual_times: Vec<(Rank, f64)>,
    has_started: bool,
    standing: Option<Standing>,
}

impl KeyShare {
    fn virtual_time(&self, rank: Rank) -> Option<f64> {
        self.virtual_times.iter().find(|(other, _)| *other == rank).map(|(_, time)| *time)
    }

    fn set_virtual_time(&mut self, rank: Rank, time: f64) {
        self.virtual_times.retain(|(other, _)| *other != rank);
        if self.virtual_times.len() == MOST_RANKS_OF_KEY {
            self.virtual_times.remove(0);
        }
        self.virtual_times.push((rank, time));
    }
}

/// How far one priority has been served.
#[derive(Clone, Copy, Default)]
struct Clock {
    /// The virtual time that a newcomer starts from.
    start: f64,
    /// Newest first, newcomers must tie, so `start` stands still for them. This is how far it would have moved, and a
    /// key that is no further ahead goes before them.
    lead: f64,
}

pub struct Shares {
    default_share: f64,
    keys: Table<KeyShare>,
    /// The next waiter of each key that lets it through.
    nominees: BTreeMap<Standing, TaskId>,
    clocks: BTreeMap<Rank, Clock>,
    by_length: BTreeSet<(u64, KeyId)>,
}

impl Shares {
    pub fn new(default_share: f64) -> Self {
        let (keys, nominees, clocks, by_length) = Default::default();
        Self { default_share, keys, nominees, clocks, by_length }
    }

    pub fn set_share(&mut self, key: KeyId, share: f64) {
        self.keys.entry(key).share = Some(share);
    }

    pub fn forget(&mut self, key: KeyId) {
        let forgotten = std::mem::take(self.keys.entry(key));
        debug_assert!(forgotten.standing.is_none(), "a key without tasks has no nominee");
    }

    pub fn virtual_time(&self, key: KeyId, rank: Rank) -> f64 {
        self.keys.get(key).and_then(|key| key.virtual_time(rank)).unwrap_or(0.0)
    }

    /// Replaces the key's nominee: a rank, an arrival and a waiter.
    pub fn nominate(&mut self, id: KeyId, nominee: Option<(Rank, u64, TaskId)>) {
        let key = self.keys.entry(id);
        let standing_at = |time: Option<f64>, rank, arrival| (Reverse(rank), Rank::of(time.unwrap_or(0.0)), arrival);
        if key.standing == nominee.map(|(rank, arrival, _)| standing_at(key.virtual_time(rank), rank, arrival)) {
            return;
        }
        let previous = key.standing.take().inspect(|standing| _ = self.nominees.remove(standing));
        let Some((rank, arrival, waiter)) = nominee else { return };
        if previous.is_none_or(|(Reverse(before), ..)| before != rank) {
            let start = self.clocks.get_mut(&rank).map_or(0.0, |clock| {
                if self.nominees.is_empty() {
                    clock.start += std::mem::take(&mut clock.lead);
                }
                clock.start
            });
            key.set_virtual_time(rank, key.virtual_time(rank).map_or(start, |time| time.max(start)));
        }
        self.nominees.insert(*key.standing.insert(standing_at(key.virtual_time(rank), rank, arrival)), waiter);
    }

    pub fn next(&self, newest_first: bool) -> Option<TaskId> {
        let (&(rank, time, _), oldest) = self.nominees.first_key_value()?;
        if !newest_first {
            return Some(*oldest);
        }
        let overdue = self.clocks.get(&rank.0).filter(|clock| clock.lead > 0.0).and_then(|clock| {
            let (&(other, time, _), _) = self.nominees.range((rank, Rank::of(clock.start), u64::MAX)..).next()?;
            (other == rank && time <= Rank::of(clock.start + clock.lead)).then_some(time)
        });
        self.nominees.range(..=(rank, overdue.unwrap_or(time), u64::MAX)).next_back().map(|(_, waiter)| *waiter)
    }

    /// The keys' next waiters, in the order of service if the oldest go first.
    pub fn nominees(&self) -> impl Iterator<Item = TaskId> {
        self.nominees.values().copied()
    }

    /// Whether a start leaves its key with nothing more to come, where `waiters` of that key remain. A batch sends a key's
    /// next item only after the start, so only a key that is new may have no more.
    pub fn is_last(&self, key: KeyId, waiters: u64, is_item: bool) -> bool {
        waiters == 0 && !(is_item && self.keys.get(key).is_some_and(|key| key.has_started))
    }

    /// Whether any key but this one has a nominee.
    pub fn has_rivals(&self, key: KeyId) -> bool {
        self.nominees.len() > usize::from(self.keys.get(key).is_some_and(|key| key.standing.is_some()))
    }

    /// A task of this key starts in the order of virtual time. One that `is_last` moves the clock: a stream of keys with one task each
    /// would otherwise all start from the same virtual time, and starve those that have used anything.
    pub fn charge(&mut self, id: KeyId, rank: Rank, usage: f64, is_last: bool, newest_first: bool) {
        if self.clocks.len() == MOST_RANKS && !self.clocks.contains_key(&rank) {
            self.clocks.pop_first();
        }
        if is_last {
            self.nominate(id, None);
        }
        let (share, time) = (self.share_of(id), self.virtual_time(id, rank));
        let (key, clock) = (self.keys.entry(id), self.clocks.entry(rank).or_default());
        let step = if is_last { usage / (share + self.nominees.len() as f64) } else { 0.0 };
        key.has_started = true;
        // A newcomer has not been waiting while the lead grew.
        key.set_virtual_time(rank, time + if time == clock.start { clock.lead } else { 0.0 } + usage / share);
        if !newest_first {
            *clock = Clock { start: if is_last { clock.start.max(time) + step } else { time }, lead: 0.0 };
            return;
        }
        let newcomers = (Reverse(rank), Rank::LOWEST, 0)..=(Reverse(rank), Rank::of(clock.start), u64::MAX);
        if clock.lead == 0.0 {
            clock.start = time;
        } else if time > clock.start && self.nominees.range(newcomers).next().is_none() {
            *clock = Clock { start: time, lead: (clock.start + clock.lead - time).max(0.0) };
        }
        clock.lead += step;
    }

    /// Adds a use that says nothing of how far the other keys have been served: a correction, or a start out of that order.
    /// Without a rank, it goes to the one that was charged last.
    pub fn adjust(&mut self, id: KeyId, rank: Option<Rank>, usage: f64) {
        let share = self.share_of(id);
        let times = &mut self.keys.entry(id).virtual_times;
        if let Some((_, time)) = times.iter_mut().rfind(|(other, _)| rank.is_none_or(|rank| *other == rank)) {
            *time += usage / share;
        }
    }

    /// The number of the key's waiters that can be evicted has changed.
    pub fn resize(&mut self, key: KeyId, from: u64, to: u64) {
        self.by_length.remove(&(from, key));
        self.by_length.extend((to > 0).then_some((to, key)));
    }

    /// The key with the most waiters that can be evicted, and how many.
    pub fn longest(&self) -> Option<(u64, KeyId)> {
        self.by_length.last().copied()
    }

    fn share_of(&self, id: KeyId) -> f64 {
        if id == NO_KEY { 1.0 } else { self.keys.get(id).and_then(|key| key.share).unwrap_or(self.default_share) }
    }
}
