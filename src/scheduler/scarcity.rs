//! What a task counts for when keys share fairly: its use of whatever is scarce.
//!
//! That is the rate or the quota that has lately held the queue back, and otherwise slot time. Counting the largest
//! part that a key holds of any limit would favour the costlier tasks. Each use is measured as the time for which it
//! takes all of its limit, so tallies stay comparable when another limit becomes the scarce one.

use super::Scheduler;
use super::limits::{Blocker, Cost, Limits, Rate};
use super::message::{KeyId, Millis, RunId, UNLIMITED};
use super::queue::{Rank, put};
use super::runs::Run;

/// Tasks that take no time must still count for something.
const SHORTEST_HOLD: Millis = 0.001;
/// The weight of the latest task in a key's mean.
const RECENCY: f64 = 0.25;

#[derive(Clone, Copy)]
enum Scarce {
    Rate,
    Quota(usize),
}

/// Slot time is known only at the end, so a run is charged an estimate first.
#[derive(Clone, Copy, Default)]
struct Charge {
    rank: Rank,
    estimate: Option<Millis>,
    /// The part of the pool that it takes.
    part: f64,
}

#[derive(Default)]
pub struct Scarcity {
    /// With when it last held the queue back.
    window: Option<(Scarce, Millis)>,
    /// By run.
    charges: Vec<Charge>,
}

impl Scarcity {
    pub fn shrink(&mut self) {
        self.charges = Vec::new();
    }

    pub fn note(&mut self, by: Blocker, cost: &Cost, limits: &Limits, now: Millis) {
        let scarce = match by {
            Blocker::Rate => Some(Scarce::Rate),
            Blocker::Quota => limits.quotas.tightest(cost).map(|(quota, _)| Scarce::Quota(quota)),
            _ => None,
        };
        self.window = scarce.map(|scarce| (scarce, now)).or(self.window);
    }

    pub fn of_correction(&self, amounts: &Cost, limits: &Limits) -> f64 {
        let Some((Scarce::Quota(quota), _)) = self.window else { return 0.0 };
        limits.quotas.rate(quota).map_or(0.0, |rate| time_of(amounts[quota], rate))
    }

    /// `None` if slot time is what is scarce. A window that is used in bursts holds nobody back during a burst.
    fn of_attempt(&mut self, cost: &Cost, limits: &Limits, now: Millis) -> Option<f64> {
        let (rate, amount) = match self.window?.0 {
            Scarce::Rate => (limits.rate.rate, 1.0),
            Scarce::Quota(quota) => (limits.quotas.rate(quota), cost[quota]),
        };
        self.window.take_if(|(_, at)| rate.is_none_or(|rate| now > *at + 2.0 * rate.interval));
        self.window.and(rate).map(|rate| time_of(amount, rate))
    }
}

/// Nothing takes more than a whole window.
fn time_of(amount: f64, rate: Rate) -> Millis {
    (amount / rate.limit as f64).clamp(-1.0, 1.0) * rate.interval.min(UNLIMITED as f64)
}

impl Scheduler {
    pub(super) fn charge_start(&mut self, id: RunId, rank: Rank, is_item: bool) {
        if self.runs.get(id).held.pool == 0 {
            return self.charge_out_of_turn(id, rank);
        }
        let key = self.runs.get(id).load.key;
        // A task that is alone pays at its end. Newcomers would start from its estimate, and not get its refund.
        let hold = if self.queue.is_alone(key, is_item) { 0.0 } else { self.expected_hold(key) };
        let usage = self.estimate(id, rank, hold);
        self.queue.charge(key, rank, usage, is_item);
    }

    /// For a borrower, or a retry that has rested. Its key's tally says nothing of how far the others have been served.
    pub(super) fn charge_out_of_turn(&mut self, id: RunId, rank: Rank) {
        let key = self.runs.get(id).load.key;
        let usage = self.estimate(id, rank, self.expected_hold(key));
        self.queue.update_key(key, |key| key.account.add(Some(rank), usage));
    }

    fn expected_hold(&self, key: KeyId) -> Millis {
        self.queue.key(key).account.mean_hold.or(self.ledger.pace.mean_hold()).unwrap_or(1.0)
    }

    fn estimate(&mut self, id: RunId, rank: Rank, hold: Millis) -> f64 {
        let Run { load, held, .. } = *self.runs.get(id);
        let of_window = self.scarcity.of_attempt(self.runs.costs.of(id), &self.limits, self.now);
        let estimate = hold.max(SHORTEST_HOLD);
        let part = held.pool as f64
            / if self.concurrency() < UNLIMITED { self.concurrency().max(load.weight) as f64 } else { 1.0 };
        put(&mut self.scarcity.charges, id, Charge { rank, estimate: of_window.is_none().then_some(estimate), part });
        of_window.unwrap_or(estimate * part)
    }

    pub(super) fn charge_retry(&mut self, id: RunId, key: KeyId) {
        let usage = self.scarcity.of_attempt(self.runs.costs.of(id), &self.limits, self.now).unwrap_or(0.0);
        let rank = self.scarcity.charges[id as usize].rank;
        self.queue.update_key(key, |key| key.account.add(Some(rank), usage));
    }

    pub(super) fn charge_end(&mut self, id: RunId, key: KeyId, held: Millis) {
        let (Charge { rank, estimate, part }, held) = (self.scarcity.charges[id as usize], held.max(SHORTEST_HOLD));
        self.queue.update_key(key, |key| {
            key.account.add(Some(rank), estimate.map_or(0.0, |estimate| (held - estimate) * part));
            key.account.mean_hold = Some(key.account.mean_hold.map_or(held, |mean| mean + (held - mean) * RECENCY));
        });
    }
}
