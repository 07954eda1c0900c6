//! The scheduler in virtual time.

mod adaptive;
mod batches;
mod breaker;
mod breaking;
mod downstream;
mod fairness;
mod invariants;
mod keys;
mod meter;
mod model;
mod pool;
mod random;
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
