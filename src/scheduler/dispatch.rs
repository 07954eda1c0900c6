//! Starts whatever the limits allow. What does not fit holds back those behind it, so a heavy task is never starved.

use super::Scheduler;
use super::accounting::Times;
use super::limits::{Blocker, Need};
use super::message::{Decision, RunId, Ticket};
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
        while let Some(id) = self.runs.first_due().filter(|_| self.limits.block(Need::RETRY).is_none()) {
            self.start_retry(id);
        }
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
        let claimed = self.claimed().1;
        if self.limits.block(Need { weight: 1, claimed }).is_some() {
            return false;
        }
        let Some((ticket, waiter)) = self.next_waiter() else { return false };
        if waiter.feed.is_some() && self.park_if_full(ticket) {
            return true;
        }
        if let Some(block) = self.limits.block(Need { weight: waiter.load.weight, claimed }) {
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
                self.first_in_line_with(claims.first().filter(|(_, load)| self.queue.fits_key(*load))?.0)
            }
            _ => self.queue.next()?,
        };
        let waiter = *self.tickets.find_waiter(ticket)?;
        (!self.holds.outrank(waiter.rank)).then_some((ticket, waiter))
    }

    /// Of the attempt that is next to start.
    pub(super) fn next_need(&self) -> Option<Need> {
        if self.runs.first_due().is_some() {
            return Some(Need::RETRY);
        }
        let (_, waiter) = (self.queue.len() > 0).then(|| self.next_waiter())??;
        Some(Need { weight: waiter.load.weight, claimed: self.claimed().1 })
    }

    /// Of a waiter that is out of the queue.
    #[inline]
    pub(super) fn start(&mut self, ticket: Ticket, waiter: Waiter) {
        let Waiter { kind, load, deadline, since: submitted_at, feed, .. } = waiter;
        if self.claims.is_some() {
            self.spend_claim(ticket, load);
        }
        let run = self.runs.issue_id();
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
            },
        );
        let (running, concurrency) = (self.running() as u32, self.concurrency());
        self.decide(Decision::Start { ticket, run, submitted_at, running, concurrency });
        if feed.is_some() { self.item_started(ticket) } else { self.tickets.close(ticket) }
    }

    /// Takes all that a run holds. `release` gives it back.
    #[inline]
    pub(super) fn open_run(&mut self, id: RunId, run: Run) {
        let has_reservation = self.reserve(Need::of(run.load.weight));
        self.limits.occupy(run.load.weight);
        self.queue.occupy(run.load);
        self.runs.insert(id, Run { has_reservation, ..run });
    }

    /// The one way for a run to end, whatever ended it.
    #[inline]
    pub(super) fn release(&mut self, id: RunId) {
        let Run { load, batch, has_reservation, .. } = self.runs.remove(id);
        if has_reservation {
            self.limits.cancel();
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

    fn start_retry(&mut self, id: RunId) {
        self.runs.enter(id, Phase::UNTIMED);
        self.runs.get(id).has_reservation = self.reserve(Need::RETRY);
        self.ledger.count(self.runs.get(id).kind, Counter::Retries, self.now);
        self.decide(Decision::Attempt { run: id });
    }

    #[inline]
    fn reserve(&mut self, need: Need) -> bool {
        let counts_calls = self.limits.counts_calls();
        if counts_calls {
            self.limits.reserve(need);
        }
        counts_calls
    }
}
