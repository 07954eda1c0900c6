//! Starts whatever the limits allow. What does not fit holds back those behind it, so a heavy task is never starved.

use super::Scheduler;
use super::accounting::Times;
use super::breaker::Health;
use super::limits::{Blocker, Limit, NO_COST, Need};
use super::message::{Decision, KeyId, Load, NO_KEY, RunId, Ticket};
use super::runs::{Held, Run};
use super::tickets::Waiter;
use crate::stats::Counter;

impl Scheduler {
    #[inline(always)]
    pub(super) fn dispatch(&mut self) {
        self.queue.observe();
        // Most commands find the queue empty or the slots full.
        let may_start = self.queue.len() > 0 && (self.limits.slots.fits(1) || self.claims.is_some());
        if may_start || self.runs.first_due().is_some() || self.queue.any_held() || self.has_errands() {
            self.dispatch_waiting();
        }
    }

    #[inline(always)]
    fn has_errands(&self) -> bool {
        self.families.as_ref().is_some_and(|families| families.ready() > 0)
            || self.breaking.as_ref().is_some_and(|breaking| breaking.any_doomed())
    }

    fn dispatch_waiting(&mut self) {
        // Before any waiter: they hold their slots already.
        self.start_retries();
        loop {
            self.report_held();
            while self.has_errands() {
                self.refuse_doomed();
                self.start_borrowers();
                // Either of these may bring another borrower forward.
                if !self.queue.any_held() && !self.breaking.as_ref().is_some_and(|it| it.any_doomed()) {
                    break;
                }
                self.report_held();
            }
            if self.runs.first_due().is_some() || self.borrower_need().is_some() || !self.start_next() {
                break;
            }
            self.queue.observe();
        }
        if self.claims.is_some() {
            self.hand_out_claims();
        }
    }

    /// False if the waiter that is next cannot start.
    #[inline]
    pub(super) fn start_next(&mut self) -> bool {
        // In a pause the first claimant is next, though its key may be looking at another.
        if let Some(first) = self.claims.as_ref().filter(|_| self.is_paused()).and_then(|claims| claims.first()) {
            self.queue.advance_key_of(first);
        }
        let least = Need { claimed: self.claimed().1, ..Need::new(1, NO_COST) };
        if let Some(block) = self.limits.block(least) {
            // The pool's timer and its wants are those of the next waiter, so that must be one that could start.
            if block.by != Blocker::Concurrency && self.next_waiter().is_some_and(|(next, _)| self.park_if_full(next)) {
                return true;
            }
            if self.queue.is_fair() && self.queue.next().is_some() {
                self.scarcity.note(block.by, NO_COST, &self.limits, self.now);
            }
            return false;
        }
        let Some((ticket, waiter)) = self.next_waiter() else { return false };
        if (waiter.feed.is_some() || waiter.is_retry) && self.step_aside(ticket) {
            return true;
        }
        if let Some(block) = self.limits.block(self.need_of(ticket, &waiter)) {
            self.scarcity.note(block.by, self.queue.costs.of(ticket), &self.limits, self.now);
            if block.by != Blocker::Paused {
                self.queue.gather_for(ticket);
            }
            return false;
        }
        if self.start_overdue_retries(waiter.load.key) {
            return true;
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
            Some(_) => self.permit_key().map_or_else(|| self.queue.next(), |key| self.next_for_permit(key))?,
            None => self.queue.next()?,
        };
        let waiter = *self.tickets.find_waiter(ticket)?;
        if self.permit_key().is_some_and(|key| key != waiter.load.key) {
            return None;
        }
        // To share fairly, a batch must not lose its place among equals either. A task that has just come may pass.
        let is_equal_held = self.queue.is_fair() && (waiter.feed.is_some() || waiter.since < self.now);
        (!self.holds.outrank(waiter.rank, is_equal_held)).then_some((ticket, waiter))
    }

    /// A permit for one key lets that key go out of turn, but not take the slot of a higher priority.
    fn next_for_permit(&self, key: KeyId) -> Option<Ticket> {
        let rank = |ticket: Ticket| self.tickets.find_waiter(ticket).map(|waiter| waiter.rank);
        let (next, ticket) = (self.queue.next()?, self.queue.next_of(key)?);
        (rank(ticket) >= rank(next) || !self.lacks_slot(ticket)).then_some(ticket)
    }

    #[inline]
    pub(super) fn need_of(&self, ticket: Ticket, waiter: &Waiter) -> Need<'_> {
        Need { claimed: self.claimed().1, ..Need::new(waiter.load.weight, self.queue.costs.of(ticket)) }
    }

    /// Of the attempts that are next to start: a retry and a borrower, or else a waiter.
    pub(super) fn next_needs(&self) -> impl Iterator<Item = Need<'_>> {
        let (retry, borrower) =
            (self.runs.first_due().map(|id| Need::of_retry(self.runs.costs.of(id))), self.borrower_need());
        let is_turn = self.queue.len() > 0 && retry.is_none() && borrower.is_none();
        let waiter = is_turn.then(|| self.next_waiter()).flatten().map(|(ticket, it)| self.need_of(ticket, &it));
        retry.or(waiter).into_iter().chain(borrower)
    }

    /// Of a waiter that is out of the queue.
    #[inline]
    pub(super) fn start(&mut self, ticket: Ticket, waiter: Waiter) {
        if self.claims.is_some() {
            self.spend_claim(ticket, waiter.load);
        }
        self.begin(ticket, waiter, Held::all(waiter.load));
    }

    #[inline]
    pub(super) fn begin(&mut self, ticket: Ticket, waiter: Waiter, held: Held) -> RunId {
        let Waiter { kind, load, deadline, since: submitted_at, feed, .. } = waiter;
        if waiter.is_retry {
            return self.resume(ticket, held);
        }
        let (run, times) = (self.runs.issue_id(), Times { submitted_at, started_at: self.now });
        self.runs.costs.set(run, self.queue.costs.find(ticket));
        self.runs.insert(run, Run { held, ..Run::new(feed.map(|feed| feed.batch), kind, load, times, deadline) });
        self.occupy(run);
        self.begin_trial(run);
        if self.queue.is_fair() {
            self.charge_start(run, waiter.rank, feed.is_some());
        }
        if waiter.is_nested {
            self.child_started(run, ticket, &waiter);
        }
        let (running, concurrency) = (self.running() as u32, self.concurrency());
        let waited_for = (self.now > submitted_at).then(|| self.last_blocker(&waiter));
        self.decide(Decision::Start { ticket, run, submitted_at, running, concurrency, waited_for });
        if feed.is_some() {
            self.item_started(ticket)
        } else {
            self.tickets.close(ticket)
        }
        run
    }

    /// Takes all that a run holds, and sets its attempt aside. `give_back` undoes the former.
    #[inline]
    pub(super) fn occupy(&mut self, id: RunId) {
        let Run { load, held, .. } = *self.runs.get(id);
        self.runs.get(id).has_reservation = self.reserve(id, Load { weight: held.pool, ..load });
        self.limits.occupy(held.pool);
        self.queue.occupy(Load { weight: held.key, ..load });
    }

    #[inline]
    pub(super) fn give_back(&mut self, id: RunId) {
        let Run { load, held, is_resting, .. } = *self.runs.get(id);
        if self.queue.is_fair() && !is_resting {
            let time = self.time_in_slot(id);
            self.charge_end(id, load.key, time);
        }
        let of_key = Load { weight: held.key, ..load };
        self.limits.vacate(held.pool);
        self.queue.vacate(of_key);
        if let Some(claims) = &mut self.claims {
            claims.unclaimed.vacate(of_key);
            self.shared_keys.iter_mut().for_each(|keys| keys.touch(load.key));
        }
        if let Some(families) = &mut self.families {
            families.wake(load.key);
        }
    }

    /// The one way for a run to end, whatever ended it.
    #[inline]
    pub(super) fn release(&mut self, id: RunId) {
        self.stop_waiting_in_key(id);
        self.cancel_reservation(id);
        self.end_trial(id, Health::Unknown);
        self.trial_returned(id);
        let has_ties = self.runs.get(id).has_ties;
        if has_ties {
            self.cut_ties(id);
        }
        self.give_back(id);
        if has_ties {
            self.end_rests(id);
        }
        let Run { load, batch, is_resting, .. } = self.runs.remove(id);
        if let Some(batch) = batch {
            self.tickets.batch(batch).resting -= u32::from(is_resting);
            self.item_finished(batch, if is_resting { 0 } else { load.weight });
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
            let need = Need::new(load.weight, self.runs.costs.of(id));
            self.limits.reserve(need);
            if load.key != NO_KEY {
                self.queue.update_key(load.key, |key| key.limits.reserve(need));
                self.shared_keys.iter_mut().for_each(|keys| keys.reserve(load.key, need.cost));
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
                self.shared_keys.iter_mut().for_each(|keys| keys.unreserve(key, cost));
                self.wake_key(key);
            }
        }
    }

    #[inline]
    pub(super) fn counts_calls(&self) -> bool {
        self.keys_count_calls || self.limits.counts_calls()
    }
}
