//! Deciding ahead. A crossing costs as much as a task, so each exchange says what may happen next without asking: how
//! many tasks may start, or in a full pool who gets the next slots. The caller reports what did happen later, before
//! any other command.

use super::Scheduler;
use super::accounting::Times;
use super::limits::{Limit, Room, UNIT_COST};
use super::message::{Credit, Decision, Load, Millis, NEVER, NO_KEY, RunId, Ticket};
use super::runs::{Phase, Run};
use super::tickets::Waiter;
use crate::stats::{Counter, KindId, Outcome};

pub const PLAIN: Load = Load { weight: 1, key: NO_KEY };
const MOST_SUCCESSORS: u32 = 128;

impl Scheduler {
    pub fn credit(&self) -> Credit {
        let next = self.queue.next().and_then(|ticket| self.tickets.find_waiter(ticket));
        let is_open = self.is_settled() && !self.is_closed();
        let Room { slots, starts } =
            if is_open && next.is_none() { self.limits.room() } else { Room { slots: 0, starts: 0 } };
        Credit {
            slots,
            starts,
            places: if is_open && self.is_full() { self.free_places() } else { 0 },
            priority: next.map_or(NEVER, |waiter| waiter.rank.priority()),
            running: self.runs.with_slot(),
            concurrency: self.concurrency(),
            reports_calls: self.counts_calls() || self.sampler.is_some(),
        }
    }

    /// They go with the last page of decisions. There are twice as many as were used the last time, so that a caller
    /// whose credit keeps ending pays little for them.
    pub fn successors(&mut self) -> impl Iterator<Item = Decision> {
        let wanted = (2 * std::mem::take(&mut self.passes)).clamp(1, MOST_SUCCESSORS);
        let most = if self.is_settled() && self.is_full() { wanted } else { 0 };
        let waiters = self.queue.in_order().map_while(|ticket| Some((ticket, self.tickets.find_waiter(ticket)?)));
        let plain = waiters.take(most as usize).take_while(|(_, waiter)| waiter.is_plain());
        plain.map(|(ticket, waiter)| Decision::Successor { ticket, submitted_at: waiter.since })
    }

    #[inline]
    pub(super) fn pass(&mut self, id: RunId, outcome: Outcome, ticket: Ticket) {
        let Waiter { kind, deadline, since, .. } = *self.tickets.waiter(ticket);
        let (ended, times) = (*self.runs.get(id), Times { submitted_at: since, started_at: self.now });
        self.end_trial(id, outcome.into());
        self.ledger.ended(ended.kind, outcome, ended.times, self.now);
        self.ledger.pace.slot_freed(self.now, self.now - ended.times.started_at);
        self.ledger.started(kind, times, self.now);
        self.queue.remove(ticket);
        self.tickets.close(ticket);
        *self.runs.get(id) = Run { kind, deadline, times, phase: Phase::UNTIMED, ..ended };
        self.runs.alarms.set(id, deadline);
        self.runs.costs.set(id, self.queue.costs.find(ticket));
        self.begin_trial(id);
        self.passes = self.passes.saturating_add(1);
    }

    /// Nothing is under way that the caller has yet to hear of or to answer.
    fn is_settled(&self) -> bool {
        self.gives_credit()
            && !self.has_decisions()
            && self.runs.first_due().is_none()
            && self.holds.is_empty()
            && self.borrower_need().is_none()
            && self.limits.breaker.as_ref().is_none_or(|breaker| breaker.is_calm())
    }

    /// A slot that comes free is all that the next waiter needs.
    fn is_full(&self) -> bool {
        let slots = self.limits.slots;
        slots.used() == slots.limit
            && !self.is_paused()
            && !self.counts_calls()
            && self.queue.is_fifo()
            && self.rests.is_empty()
            && self.families.as_ref().is_none_or(|families| families.is_empty())
            && self.limits.room().starts > 0
    }

    /// A permit has to be asked for, an adaptive limit may move with any task that ends, and fair shares count each.
    pub(super) fn gives_credit(&self) -> bool {
        self.claims.is_none() && self.sampler.is_none() && !self.queue.is_fair()
    }

    #[inline]
    pub(super) fn ran(&mut self, kind: KindId, outcome: Outcome, times: Times, called_at: Millis, ended_at: Millis) {
        self.now = self.now.max(ended_at);
        self.limits.record(UNIT_COST, called_at);
        self.limits.advance(self.now);
        self.queue.note_direct_start();
        self.ledger.count(kind, Counter::Submitted, self.now);
        self.ledger.started(kind, times, self.now);
        self.ledger.ended(kind, outcome, times, self.now);
        self.ledger.pace.slot_freed(self.now, ended_at - times.started_at);
        if outcome == Outcome::Fulfilled {
            self.note_success();
        }
    }

    pub(super) fn adopt(&mut self, id: RunId, batch: Option<Ticket>, kind: KindId, deadline: Millis, times: Times) {
        self.now = self.now.max(times.started_at);
        self.queue.note_direct_start();
        self.ledger.count(kind, Counter::Submitted, self.now);
        self.ledger.started(kind, times, self.now);
        if let Some(batch) = batch {
            self.tickets.batch(batch).slots.occupy(1);
        }
        self.runs.costs.set(id, None);
        self.runs.insert(id, Run { is_announced: true, ..Run::new(batch, kind, PLAIN, times, deadline) });
        self.occupy(id);
        self.begin_trial(id);
    }
}
