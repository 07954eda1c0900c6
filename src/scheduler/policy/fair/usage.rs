//! What a task counts for when keys share fairly: its use of whatever is scarce.
//!
//! That is the rate or the quota that has lately blocked the queue, be it the pool's or its shared limit's, and otherwise
//! slot time. Counting the largest part that a key holds of any limit would favour the costlier tasks. Each use is
//! measured as the time for which it takes all of its limit, so virtual times stay comparable when another limit becomes
//! the scarce one.

use crate::scheduler::limits::{Blocker, Cost, Limits, Rate};
use crate::scheduler::protocol::{KeyId, Millis, TaskId, UNLIMITED};
use crate::scheduler::table::Table;
use crate::scheduler::task::{Scope, Task};

/// Tasks that take no time must still count for something.
const SHORTEST_SLOT_TIME: Millis = 0.001;
/// The weight of the latest task in a key's mean.
const RECENCY: f64 = 0.25;

#[derive(Clone, Copy)]
struct Scarce {
    /// The pool's number for the quota. Without one, every attempt counts for 1.
    quota: Option<usize>,
    /// The size of a shared limit's window. That of the pool's own is looked up.
    shared: Option<Rate>,
}

impl Scarce {
    fn rate(self, limits: &Limits) -> Option<Rate> {
        self.shared.or_else(|| self.quota.map_or(limits.rate.rate, |quota| limits.quotas.rate(quota)))
    }
}

/// Slot time is known only at the end, so a task is charged an estimate first.
#[derive(Clone, Copy, Default)]
struct Estimate {
    /// `None` if the task was charged for a window instead.
    slot_time: Option<Millis>,
    /// The part of the pool that it takes.
    part: f64,
}

#[derive(Default)]
pub struct Usage {
    /// The scarce window, and when it last blocked the queue.
    window: Option<(Scarce, Millis)>,
    estimates: Table<Estimate>,
    /// By key: how long its tasks keep their slots.
    mean_slot_times: Table<Option<Millis>>,
}

impl Usage {
    /// One of the pool's limits has blocked a waiter of this cost.
    pub fn note_block(&mut self, by: Blocker, cost: &Cost, limits: &Limits, now: Millis) {
        let quota = match by {
            Blocker::Rate => Some(None),
            Blocker::Quota => limits.quotas.tightest(cost).map(|(quota, _)| Some(quota)),
            _ => None,
        };
        self.window = quota.map(|quota| (Scarce { quota, shared: None }, now)).or(self.window);
    }

    /// The shared limit's rate, or one of its quotas, has blocked a waiter.
    pub fn note_shared_block(&mut self, quota: Option<usize>, rate: Rate, now: Millis) {
        self.window = Some((Scarce { quota, shared: Some(rate) }, now));
    }

    pub fn is_shared_window_scarce(&self) -> bool {
        self.window.is_some_and(|(scarce, _)| scarce.shared.is_some())
    }

    pub fn mean_slot_time(&self, key: KeyId) -> Option<Millis> {
        *self.mean_slot_times.get(key)?
    }

    /// The use of a task that has just taken its slots, and is expected to keep them for `slot_time`.
    pub fn of_start(&mut self, id: TaskId, task: &Task, slot_time: Millis, limits: &Limits, now: Millis) -> f64 {
        let (of_window, slot_time) = (self.of_window(task.cost(), limits, now), slot_time.max(SHORTEST_SLOT_TIME));
        let whole = if limits.slots.limit < UNLIMITED { limits.slots.limit.max(task.weight) } else { 1 };
        let part = task.slots.owned(Scope::Pool).unwrap_or(0) as f64 / whole as f64;
        *self.estimates.entry(id) = Estimate { slot_time: of_window.is_none().then_some(slot_time), part };
        of_window.unwrap_or(slot_time * part)
    }

    /// The use of one more attempt in the same slots. `None` if slot time is what is scarce.
    pub fn of_window(&mut self, cost: &Cost, limits: &Limits, now: Millis) -> Option<f64> {
        let (scarce, _) = self.window?;
        let (rate, amount) = (scarce.rate(limits), scarce.quota.map_or(1.0, |quota| cost[quota]));
        // A window that is used in bursts blocks nobody during a burst, so it stays scarce for two intervals.
        self.window.take_if(|(_, at)| rate.is_none_or(|rate| now > *at + 2.0 * rate.interval));
        self.window.and(rate).map(|rate| time_of(amount, rate))
    }

    /// What a task that gives up its slots has used beyond its estimate.
    pub fn of_end(&mut self, id: TaskId, key: KeyId, slot_time: Millis) -> f64 {
        let (slot_time, mean) = (slot_time.max(SHORTEST_SLOT_TIME), self.mean_slot_times.entry(key));
        *mean = Some(mean.map_or(slot_time, |mean| mean + (slot_time - mean) * RECENCY));
        // A task may have started before keys began to share fairly.
        let estimate = self.estimates.get(id).copied().unwrap_or_default();
        estimate.slot_time.map_or(0.0, |expected| (slot_time - expected) * estimate.part)
    }

    pub fn of_correction(&self, amounts: &Cost, limits: &Limits) -> f64 {
        let Some((scarce @ Scarce { quota: Some(quota), .. }, _)) = self.window else { return 0.0 };
        scarce.rate(limits).map_or(0.0, |rate| time_of(amounts[quota], rate))
    }

    pub fn forget(&mut self, key: KeyId) {
        *self.mean_slot_times.entry(key) = None;
    }

    /// Gives back what a burst has left behind. Only for a pool without tasks or keys.
    pub fn shrink(&mut self) {
        *self = Self { window: self.window, ..Self::default() };
    }
}

/// Nothing takes more than a whole window.
pub fn time_of(amount: f64, rate: Rate) -> Millis {
    (amount / rate.limit as f64).clamp(-1.0, 1.0) * rate.interval.min(UNLIMITED as f64)
}
