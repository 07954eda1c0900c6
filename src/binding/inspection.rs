//! A pool's tasks and the state of its limits, as JavaScript objects. Enums cross as their numbers in `lib/protocol.ts`.

use napi_derive::napi;

use crate::scheduler::Scheduler;
use crate::scheduler::limits::QuotaUse;
use crate::shared::Snapshot;
use crate::wire::from_count;

#[napi(object, object_from_js = false)]
pub struct WaiterReport {
    pub ticket: u32,
    pub since: f64,
    pub blocked_by: Option<u8>,
}

#[napi(object, object_from_js = false)]
pub struct RunReport {
    pub weight: f64,
    pub blocked_by: Option<u8>,
}

#[napi(object, object_from_js = false)]
pub struct InspectionReport {
    pub waiters: Vec<WaiterReport>,
    pub runs: Vec<Option<RunReport>>,
}

#[napi(object, object_from_js = false)]
pub struct QuotaReport {
    pub limit: f64,
    pub used: f64,
}

#[napi(object, object_from_js = false)]
pub struct BreakerReport {
    pub circuit: u8,
    pub open_keys: f64,
}

#[napi(object, object_from_js = false)]
pub struct SharedReport {
    pub concurrency: f64,
    pub held: f64,
    pub available: bool,
    pub quotas: Vec<(String, QuotaReport)>,
}

#[napi(object, object_from_js = false)]
pub struct LimitsReport {
    pub awaiting_permit: f64,
    pub quotas: Vec<(u32, QuotaReport)>,
    pub cooldown_left: f64,
    pub cooling_keys: f64,
    pub breaker: Option<BreakerReport>,
    pub shared: Option<SharedReport>,
    /// Of each blocker that has had either: its number, the time waited, and the count turned away.
    pub tolls: Vec<(u32, f64, f64)>,
}

pub fn tasks(scheduler: &Scheduler, most_waiters: usize, runs: &[u32]) -> InspectionReport {
    let waiters = scheduler.view_waiters(most_waiters).map(|waiter| WaiterReport {
        ticket: waiter.ticket,
        since: waiter.since,
        blocked_by: waiter.blocked_by.map(|by| by as u8),
    });
    let runs = runs.iter().map(|id| {
        let run = scheduler.view_run(*id)?;
        Some(RunReport { weight: run.weight as f64, blocked_by: run.blocked_by.map(|by| by as u8) })
    });
    InspectionReport { waiters: waiters.collect(), runs: runs.collect() }
}

pub fn limits(scheduler: &mut Scheduler, shared: Option<Snapshot>) -> LimitsReport {
    let tolls = (0..).zip(scheduler.tolls()).filter(|(_, toll)| toll.waited > 0.0 || toll.turned_away > 0);
    LimitsReport {
        awaiting_permit: scheduler.awaiting_permit() as f64,
        quotas: scheduler.quota_uses().iter().map(|used| (used.number as u32, quota(used))).collect(),
        cooldown_left: scheduler.cooldown_left().max(shared.as_ref().map_or(0.0, |shared| shared.cooldown_left)),
        cooling_keys: scheduler.cooling_keys() as f64,
        breaker: (scheduler.circuits())
            .map(|(circuit, open_keys)| BreakerReport { circuit: circuit as u8, open_keys: open_keys as f64 }),
        shared: shared.map(|shared| SharedReport {
            concurrency: from_count(shared.concurrency),
            held: scheduler.slots_used() as f64,
            available: shared.is_reachable,
            quotas: shared.quotas.into_iter().map(|(name, used)| (name, quota(&used))).collect(),
        }),
        tolls: tolls.map(|(by, toll)| (by, toll.waited, toll.turned_away as f64)).collect(),
    }
}

fn quota(quota: &QuotaUse) -> QuotaReport {
    QuotaReport { limit: from_count(quota.limit), used: quota.used }
}
