//! A look inside, for statistics and for `inspect`. Nothing here takes longer for a longer queue.

use super::Scheduler;
use super::breaker::Circuit;
use super::limits::{Blocker, Limit, Need, QuotaUse};
use super::message::{Decision, Millis, NO_KEY, RunId, Ticket};
use super::runs::Phase;
use crate::stats::KindId;

pub struct WaiterView {
    pub ticket: Ticket,
    pub since: Millis,
    /// `None` if it has its slot, and the caller has yet to hear.
    pub blocked_by: Option<Blocker>,
}

pub struct RunView {
    pub weight: u64,
    pub blocked_by: Option<Blocker>,
}

#[derive(Clone, Copy, Default)]
pub struct Occupancy {
    pub running: u64,
    pub queued: u64,
}

impl Scheduler {
    /// The oldest `most` of those that wait, and as many of those that are about to start. Retries are runs.
    pub fn view_waiters(&self, most: usize) -> impl Iterator<Item = WaiterView> {
        let starting = self.decisions.iter().filter_map(|decision| match *decision {
            Decision::Start { ticket, submitted_at, .. } => {
                Some(WaiterView { ticket, since: submitted_at, blocked_by: None })
            }
            _ => None,
        });
        let waiting = self.queue.oldest_first().filter_map(|ticket| {
            let since = self.tickets.find_waiter(ticket).filter(|waiter| !waiter.is_retry)?.since;
            Some(WaiterView { ticket, since, blocked_by: Some(self.blocker_of(ticket)) })
        });
        starting.take(most).chain(waiting.take(most))
    }

    pub fn view_run(&self, id: RunId) -> Option<RunView> {
        let run = self.runs.find(id)?;
        let blocked_by = match run.phase {
            Phase::Queued => self.rests.ticket_of(id).map(|ticket| self.blocker_of(ticket)),
            phase if phase == Phase::Due || run.is_due_in_key => {
                self.blocker_of_retry(run.load.key, Need::of_retry(self.runs.costs.of(id)))
            }
            _ => None,
        };
        Some(RunView { weight: run.load.weight, blocked_by })
    }

    /// By kind. They add up to `running` and `queued`.
    pub fn occupancy(&self) -> Vec<Occupancy> {
        let queued = self.without_slot().len_by_kind().iter();
        let mut kinds: Vec<_> = queued.map(|len| Occupancy { running: 0, queued: u64::from(*len) }).collect();
        let runs = (0..self.runs.end()).filter_map(|id| self.runs.find(id)).filter(|run| run.held.pool > 0);
        let claims = self.claims.iter().flat_map(|claims| claims.holders());
        let of_claims = claims.filter_map(|ticket| Some(self.tickets.find_waiter(ticket)?.kind));
        runs.map(|run| run.kind).chain(of_claims).for_each(|kind: KindId| {
            kinds.resize(kinds.len().max(usize::from(kind) + 1), Occupancy::default());
            kinds[usize::from(kind)].running += 1;
        });
        kinds
    }

    pub fn awaiting_permit(&self) -> u64 {
        self.claimed().0
    }

    /// The weight that runs, which with a shared limit is what it has permits for.
    pub fn slots_used(&self) -> u64 {
        self.limits.slots.used()
    }

    pub fn quota_uses(&self) -> Vec<QuotaUse> {
        self.limits.quotas.uses()
    }

    pub fn cooldown_left(&self) -> Millis {
        self.limits.cooldown.blocks_until(Need::of(1)).map_or(0.0, |until| (until - self.now).max(0.0))
    }

    pub fn cooling_keys(&mut self) -> usize {
        while self.key_cooldowns.pop_due(self.now).is_some() {}
        self.key_cooldowns.count()
    }

    /// The pool's own circuit, which is closed if each key has one, and how many keys' are not closed.
    pub fn circuits(&self) -> Option<(Circuit, u64)> {
        Some((self.circuit_for(NO_KEY), self.breaking.as_ref()?.open_keys))
    }
}
