//! A pool's tasks and the state of its limits, as they are reported. Enums cross as their numbers in `lib/protocol.ts`.

use super::json::reports;
use crate::scheduler::Scheduler;
use crate::scheduler::limits::QuotaUse;
use crate::scheduler::observe::report;
use crate::shared::Snapshot;
use crate::wire::from_count;

reports! {
    pub struct WaiterReport {
        pub id: u32,
        pub batch: Option<u32>,
        pub since: f64,
        pub blocked_by: u8,
    }

    pub struct InspectionReport {
        pub waiters: Vec<WaiterReport>,
        /// Those of the started tasks that were asked about which are blocked, each with its blocker.
        pub blockers: Vec<(u32, u8)>,
    }

    pub struct QuotaReport {
        pub limit: f64,
        pub used: f64,
    }

    pub struct BreakerReport {
        pub circuit: u8,
        pub open_keys: f64,
    }

    pub struct SharedReport {
        pub concurrency: f64,
        pub held: f64,
        pub available: bool,
        pub quotas: Vec<(String, QuotaReport)>,
    }

    pub struct LimitsReport {
        pub awaiting_permit: f64,
        pub quotas: Vec<(u32, QuotaReport)>,
        pub cooldown_left: f64,
        pub cooling_keys: f64,
        pub breaker: Option<BreakerReport>,
        pub shared: Option<SharedReport>,
        /// For each blocker that has delayed or refused a task: its number, the time waited, and the count turned away.
        pub tolls: Vec<(u32, f64, f64)>,
    }
}

pub fn tasks(scheduler: &Scheduler, most_waiters: usize, started: &[u32]) -> InspectionReport {
    let waiters = report::waiters(scheduler).take(most_waiters).map(|waiter| WaiterReport {
        id: waiter.id,
        batch: waiter.batch,
        since: waiter.since,
        blocked_by: waiter.blocked_by as u8,
    });
    let blockers = started.iter().filter_map(|id| report::blocker_of_started(scheduler, *id).map(|by| (*id, by as u8)));
    InspectionReport { waiters: waiters.collect(), blockers: blockers.collect() }
}

pub fn limits(scheduler: &mut Scheduler, shared: Option<Snapshot>) -> LimitsReport {
    let used = report::limits(scheduler);
    let tolls = (0..).zip(used.tolls).filter(|(_, toll)| toll.waited > 0.0 || toll.turned_away > 0);
    LimitsReport {
        awaiting_permit: used.awaiting_permit as f64,
        quotas: used.quotas.iter().map(|used| (used.number as u32, quota(used))).collect(),
        cooldown_left: used.cooldown_left.max(shared.as_ref().map_or(0.0, |shared| shared.cooldown_left)),
        cooling_keys: used.cooling_keys as f64,
        breaker: (used.circuits)
            .map(|(circuit, open_keys)| BreakerReport { circuit: circuit as u8, open_keys: open_keys as f64 }),
        shared: shared.map(|shared| SharedReport {
            concurrency: from_count(shared.concurrency),
            held: used.slots_owned as f64,
            available: shared.is_reachable,
            quotas: shared.quotas.into_iter().map(|(name, used)| (name, quota(&used))).collect(),
        }),
        tolls: tolls.map(|(by, toll)| (by, toll.waited, toll.turned_away as f64)).collect(),
    }
}

fn quota(quota: &QuotaUse) -> QuotaReport {
    QuotaReport { limit: from_count(quota.limit), used: quota.used }
}
