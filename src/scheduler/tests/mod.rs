//! The scheduler in virtual time.

mod adaptive;
mod batches;
mod breaker;
mod breaking;
mod circuits;
mod downstream;
mod fairness;
mod invariants;
mod keys;
mod meter;
mod model;
mod pool;
mod random;
mod reach;
mod runner;
mod runs;
mod shedding;
mod steps;
mod window;

use super::Scheduler;
use super::message::{Decision, Millis, NEVER, Settings, Terms};
use super::queue::{Order, Overflow};

const PLAIN: Terms = Terms { priority: 0.0, max_wait: NEVER, deadline: NEVER, weight: 1 };

fn settings(concurrency: u64) -> Settings {
    Settings {
        concurrency,
        max_queue: 100,
        overflow: Overflow::Reject,
        order: Order::Fifo,
        abort_grace: 1000.0,
        per_key: None,
        is_fair: false,
        retry_budget: None,
        keeps_stats: true,
    }
}

/// Moves time to `now`, and takes every decision made so far.
fn decisions_at(scheduler: &mut Scheduler, now: Millis) -> Vec<Decision> {
    scheduler.handle_time(now);
    std::iter::from_fn(|| scheduler.poll_decision()).collect()
}

/// Of a pool whose work has all ended.
fn assert_nothing_is_left(scheduler: &Scheduler) {
    assert_eq!((scheduler.is_vacant(), scheduler.next_deadline()), (true, (NEVER, false)));
    assert_eq!((scheduler.running(), scheduler.queue.len(), scheduler.limits.slots.used()), (0, 0, 0));
    for key in (1..4).flat_map(|key| [scheduler.queue.find_key(key), scheduler.without_slot().find_key(key)]).flatten()
    {
        assert_eq!((key.queued, key.limits.slots.used(), key.due_retries.is_empty()), (0, 0, true));
    }
    assert_eq!(scheduler.rests.entries(), 0);
    assert_eq!(scheduler.families.as_ref().map_or(0, |families| families.entries()), 0);
    assert_eq!(scheduler.breaking.as_ref().map_or(0, |breaking| breaking.entries()), 0);
}
