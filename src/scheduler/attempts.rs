//! What becomes of a run's attempts: their calls, time limits and ends.

use super::Scheduler;
use super::adaptive::Verdict;
use super::breaker::Health;
use super::limits::Limit;
use super::message::{Decision, Millis, NEVER, NO_KEY, Reason, RunId};
use super::runs::{Phase, Run};
use crate::stats::Outcome;

impl Scheduler {
    pub(super) fn enter(&mut self, id: RunId, phase: Phase) {
        if self.runs.get(id).phase == Phase::Queued {
            self.unqueue_retry(id);
        }
        self.runs.enter(id, phase);
    }

    pub(super) fn called(&mut self, id: RunId, at: Millis, times_out_at: Millis) {
        let run = self.runs.get(id);
        let (is_over, key, was_reserved) =
            (run.phase.is_over(), run.load.key, std::mem::take(&mut run.has_reservation));
        let cost = self.runs.costs.of(id);
        // A limit may have been set since the attempt was decided.
        let note =
            |limits: &mut dyn Limit| if was_reserved { limits.confirm(cost, at) } else { limits.record(cost, at) };
        note(&mut self.limits);
        if key != NO_KEY && (was_reserved || self.keys_count_calls) {
            self.queue.update_key(key, |key| note(&mut key.limits));
        }
        if let Some(keys) = self.shared_keys.as_mut().filter(|_| was_reserved) {
            let cost = *cost;
            keys.unreserve(key, &cost);
            self.spend_shared(key, at, 1, &cost);
        }
        if !is_over && times_out_at < NEVER {
            self.enter(id, Phase::Attempting { times_out_at });
        }
        self.begin_sample(id, at);
    }

    #[inline]
    pub(super) fn finish(&mut self, id: RunId, outcome: Outcome) {
        self.count_end(id, outcome);
        self.note_slot_freed(id);
        self.release(id);
    }

    pub(super) fn skip(&mut self, id: RunId, outcome: Option<Outcome>) {
        let Run { kind, phase, .. } = *self.runs.get(id);
        match outcome {
            _ if phase == Phase::Answered => {}
            Some(outcome) => self.ledger.count(kind, outcome.into(), self.now),
            None => self.ledger.uncount(kind, self.now),
        }
        self.ledger.budget.iter_mut().for_each(|budget| budget.forfeit());
        self.end_sample(id, Verdict::Unrelated);
        self.release(id);
    }

    pub(super) fn detach(&mut self, id: RunId, outcome: Outcome) {
        self.count_end(id, outcome);
        self.enter(id, Phase::Answered);
        self.runs.begin_overrun(id, self.now + self.settings.abort_grace);
    }

    /// The attempt that timed out has returned, or has been abandoned.
    pub(super) fn settled(&mut self, id: RunId) {
        self.runs.end_overrun(id);
        self.trial_returned(id);
        self.end_family(id);
        self.begin_rest(id);
    }

    #[inline]
    pub(super) fn note_slot_freed(&mut self, id: RunId) {
        if self.runs.get(id).held.pool > 0 {
            let held = self.time_in_slot(id);
            self.ledger.pace.slot_freed(self.now, held);
        }
    }

    pub(super) fn fire_run_timers(&mut self) {
        while let Some(id) = self.runs.alarms.pop_due(self.now) {
            let Run { deadline, phase, .. } = *self.runs.get(id);
            if deadline <= self.now {
                self.interrupt(id, Reason::Deadline);
            } else if let Phase::Pausing { .. } = phase {
                self.end_pause(id);
            } else {
                self.enter(id, Phase::UNTIMED);
                self.runs.begin_overrun(id, self.now + self.settings.abort_grace);
                self.decide(Decision::Interrupt { run: id, reason: Reason::TaskTimeout });
                self.end_sample(id, Verdict::Overload);
                self.end_trial(id, Health::Hanging);
            }
        }
        while let Some(run) = self.runs.graces.pop_due(self.now) {
            self.decide(Decision::Abandon { run });
        }
    }

    pub(super) fn interrupt_all(&mut self, reason: Reason) {
        for id in 0..self.runs.end() {
            if self.runs.find(id).is_some_and(|run| !run.phase.is_over()) {
                self.interrupt(id, reason);
            }
        }
    }

    pub(super) fn interrupt(&mut self, id: RunId, reason: Reason) {
        if reason != Reason::Deadline {
            self.end_sample(id, Verdict::Unrelated);
        }
        self.enter(id, Phase::Interrupted);
        self.stop_waiting_in_key(id);
        self.decide(Decision::Interrupt { run: id, reason });
    }

    #[inline]
    fn count_end(&mut self, id: RunId, outcome: Outcome) {
        self.end_sample(id, outcome.into());
        let Run { kind, times, phase, .. } = *self.runs.get(id);
        if !matches!(phase, Phase::Answered) {
            self.ledger.ended(kind, outcome, times, self.now);
        }
        let was_stale =
            outcome == Outcome::TimedOut && times.started_at - times.submitted_at > self.now - times.started_at;
        if was_stale { self.end_stale_trial(id) } else { self.end_trial(id, outcome.into()) }
    }
}
