//! Starts whatever the limits allow. What does not fit holds back those behind it, so a heavy task is never starved.

use super::Scheduler;
use super::accounting::Times;
use super::limits::{Blocker, Limit, NO_COST, Need};
use super::message::{Decision, Load, NO_KEY, RunId, Ticket};
use super::runs::{Phase, Run};
use super::tickets::Waiter;
use crate::stats::Counter;

impl Scheduler {
    #[inline(always)]
    pub(super) fn dispatch(&mut self) {
        self.queue.observe();
        // Most commands find the queue empty or the slots full.
        let may_start = self.queue.len() > 0 && (self.limits.slots.fits(1) || self.claims.is_some());
        if may_start || self.runs.first_due().is_some() || self.queue.any_held() {
            self.dispatch_waiting();
        }
    }

    fn dispatch_waiting(&mut self) {
        // Before any waiter: they hold their slots already.
        while let Some(id) = self.runs.first_due()
            && self.try_retry(id)
        {}
        self.report_held();
        while self.runs.first_due().is_none() && self.start_next() {
            self.queue.observe();
            self.report_held();
        }
        if self.claims.is_some() {
            self.hand_out_claims();
        }
    }

    /// False if the waiter that is next cannot start.
    #[inline]
    fn start_next(&mut self) -> bool {
        let least = Need { weight: 1, claimed: self.claimed().1, cost: NO_COST };
        if let Some(block) = self.limits.block(least) {
            if self.queue.is_fair() && self.queue.next().is_some() {
                self.scarcity.note(block.by, NO_COST, &self.limits, self.now);
            }
            return false;
        }
        let Some((ticket, waiter)) = self.next_waiter() else { return false };
        if waiter.feed.is_some() && self.park_if_full(ticket) {
            return true;
        }
        if let Some(block) = self.limits.block(self.need_of(ticket, &waiter)) {
            self.scarcity.note(block.by, self.queue.costs.of(ticket), &self.limits, self.now);
            if block.by != Blocker::Paused {
                self.queue.gather_for(ticket);
            }
            return false;
        }
        self.queue.note_start(ticket);
        self.queue.remove(ticket);
        self.start(ticket, waiter);
        true
    }

    #[inline]
    pub(super) fn next_waiter(&self) -> Option<(Ticket, Waiter)> {
        let ticket = match &self.claims {
            // A pause lets through only those that had their slots before it.
            Some(claims) if self.is_paused() => {
                Some(self.first_in_line_with(claims.first()?)).filter(|ticket| self.queue.key_allows(*ticket))?
            }
            _ => self.queue.next()?,
        };
        let waiter = *self.tickets.find_waiter(ticket)?;
        // To share fairly, a batch must not lose its place among equals either. A task that has just come may pass.
        let is_equal_held = self.queue.is_fair() && (waiter.feed.is_some() || waiter.since < self.now);
        (!self.holds.outrank(waiter.rank, is_equal_held)).then_some((ticket, waiter))
    }

    #[inline]
    pub(super) fn need_of(&self, ticket: Ticket, waiter: &Waiter) -> Need<'_> {
        Need { weight: waiter.load.weight, claimed: self.claimed().1, cost: self.queue.costs.of(ticket) }
    }

    /// Of the attempt that is next to start.
    pub(super) fn next_need(&self) -> Option<Need<'_>> {
        if let Some(id) = self.runs.first_due() {
            return Some(Need::of_retry(self.runs.costs.of(id)));
        }
        let (ticket, waiter) = (self.queue.len() > 0).then(|| self.next_waiter())??;
        Some(self.need_of(ticket, &waiter))
    }

    /// Of a waiter that is out of the queue.
    #[inline]
    pub(super) fn start(&mut self, ticket: Ticket, waiter: Waiter) {
        let Waiter { kind, load, deadline, since: submitted_at, feed, .. } = waiter;
        if self.claims.is_some() {
            self.spend_claim(ticket, load);
        }
        let run = self.runs.issue_id();
        self.runs.costs.set(run, self.queue.costs.find(ticket));
        self.open_run(
            run,
            Run {
                batch: feed.map(|feed| feed.batch),
                kind,
                load,
                times: Times { submitted_at, started_at: self.now },
                deadline,
                phase: Phase::UNTIMED,
                is_announced: false,
                has_reservation: false,
                is_overrunning: false,
                is_due_in_key: false,
                is_postponed: false,
            },
        );
        if self.queue.is_fair() {
            self.charge_start(run, waiter.rank, feed.is_some());
        }
        let (running, concurrency) = (self.running() as u32, self.concurrency());
        self.decide(Decision::Start { ticket, run, submitted_at, running, concurrency });
        if feed.is_some() { self.item_started(ticket) } else { self.tickets.close(ticket) }
    }

    /// Takes all that a run holds. `release` gives it back.
    #[inline]
    pub(super) fn open_run(&mut self, id: RunId, run: Run) {
        let has_reservation = self.reserve(id, run.load);
        self.limits.occupy(run.load.weight);
        self.queue.occupy(run.load);
        self.runs.insert(id, Run { has_reservation, ..run });
    }

    /// The one way for a run to end, whatever ended it.
    #[inline]
    pub(super) fn release(&mut self, id: RunId) {
        self.stop_waiting_in_key(id);
        self.cancel_reservation(id);
        let Run { load, batch, times, .. } = self.runs.remove(id);
        if self.queue.is_fair() {
            self.charge_end(id, load.key, self.now - times.started_at);
        }
        self.limits.vacate(load.weight);
        self.queue.vacate(load);
        if let Some(claims) = &mut self.claims {
            claims.unclaimed.vacate(load);
        }
        if let Some(batch) = batch {
            self.item_finished(batch, load.weight);
        }
    }

    /// As its `Start` is handed over, which is when the task is called. It may have been decided earlier.
    #[inline]
    pub(super) fn announce(&mut self, id: RunId) {
        let run = self.runs.get(id);
        (run.is_announced, run.times.started_at) = (true, self.now);
        // A batch's item becomes a task when the caller hears of its slot.
        if run.batch.is_some() {
            self.ledger.count(run.kind, Counter::Submitted, self.now);
        }
        self.ledger.started(run.kind, run.times, self.now);
    }

    /// Whether the limits needed it. A retry has a weight of 0.
    #[inline]
    pub(super) fn reserve(&mut self, id: RunId, load: Load) -> bool {
        let counts_calls = self.counts_calls();
        if counts_calls {
            let need = Need { weight: load.weight, claimed: 0, cost: self.runs.costs.of(id) };
            self.limits.reserve(need);
            if load.key != NO_KEY {
                self.queue.update_key(load.key, |key| key.limits.reserve(need));
            }
        }
        counts_calls
    }

    #[inline]
    pub(super) fn cancel_reservation(&mut self, id: RunId) {
        let run = self.runs.get(id);
        if std::mem::take(&mut run.has_reservation) {
            let (key, cost) = (run.load.key, self.runs.costs.of(id));
            self.limits.cancel(cost);
            if key != NO_KEY {
                self.queue.update_key(key, |key| key.limits.cancel(cost));
                self.wake_retries(key);
            }
        }
    }

    #[inline]
    pub(super) fn counts_calls(&self) -> bool {
        self.keys_count_calls || self.limits.counts_calls()
    }
}
