//! Deciding ahead. A crossing costs as much as a task, and most tasks find a free slot and nobody in line. So each
//! exchange says how many may start unasked, and the caller reports them later, before any other command.

use super::Scheduler;
use super::accounting::Times;
use super::limits::{Limit, Room};
use super::message::{Credit, Load, Millis, NO_KEY, RunId, Ticket};
use super::runs::{Phase, Run};
use crate::stats::{Counter, KindId, Outcome};

impl Scheduler {
    pub fn credit(&self) -> Credit {
        let is_contested = self.queue.next().is_some() || self.runs.first_due().is_some() || !self.holds.is_empty();
        let is_refused = is_contested || self.has_decisions() || self.is_closed() || !self.gives_credit();
        let Room { slots, starts } = if is_refused { Room { slots: 0, starts: 0 } } else { self.limits.room() };
        let reports_calls = self.limits.counts_calls() || self.sampler.is_some();
        Credit { slots, starts, running: self.runs.len(), concurrency: self.concurrency(), reports_calls }
    }

    /// A permit has to be asked for, and an adaptive limit may move with any task that ends.
    pub(super) fn gives_credit(&self) -> bool {
        self.claims.is_none() && self.sampler.is_none()
    }

    #[inline]
    pub(super) fn ran(&mut self, kind: KindId, outcome: Outcome, times: Times, called_at: Millis, ended_at: Millis) {
        self.now = self.now.max(ended_at);
        self.limits.rate.log(called_at);
        self.limits.advance(self.now);
        self.ledger.count(kind, Counter::Submitted, self.now);
        self.ledger.started(kind, times, self.now);
        self.ledger.ended(kind, outcome, times, self.now);
        self.ledger.pace.slot_freed(self.now, ended_at - times.started_at);
    }

    pub(super) fn adopt(&mut self, id: RunId, batch: Option<Ticket>, kind: KindId, deadline: Millis, times: Times) {
        self.now = self.now.max(times.started_at);
        self.ledger.count(kind, Counter::Submitted, self.now);
        self.ledger.started(kind, times, self.now);
        if let Some(batch) = batch {
            self.tickets.batch(batch).slots.occupy(1);
        }
        let (load, phase) = (Load { weight: 1, key: NO_KEY }, Phase::UNTIMED);
        let run = Run {
            batch,
            kind,
            load,
            times,
            deadline,
            phase,
            is_announced: true,
            has_reservation: false,
            is_overrunning: false,
        };
        self.open_run(id, run);
    }
}
