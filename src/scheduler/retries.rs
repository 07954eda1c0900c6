//! From a failed attempt to the next. A retry that holds its slot goes before any waiter that its limits apply to.
//! `resting.rs` has those that do not.

use super::Scheduler;
use super::adaptive::Verdict;
use super::backoff::Backoff;
use super::breaker::Health;
use super::limits::{Limit, Need};
use super::message::{Decision, KeyId, Load, Millis, NEVER, NO_KEY, Reason, RunId};
use super::runs::{Phase, Run};
use crate::stats::Counter;

/// A key's window that is all reserved opens at a time that is known once those attempts have been called.
const SOON: Millis = 1.0;

impl Scheduler {
    pub(super) fn retry(&mut self, id: RunId, attempt: u64, backoff: Backoff, after: Option<Millis>) {
        self.end_sample(id, Verdict::Suspect);
        self.end_trial(id, Health::Unknown);
        let Run { deadline, phase, load, is_overrunning, .. } = *self.runs.get(id);
        if !is_overrunning {
            self.end_family(id);
        }
        if phase.is_over() {
            // An `Interrupt` is on its way.
            return;
        }
        let allowed_at = self.retry_allowed_at(id);
        let pause = (backoff.pause(attempt, after, &mut self.random))
            .filter(|pause| allowed_at.max(self.now + pause) < deadline && !self.is_cut_off(load.key))
            .filter(|_| self.ledger.budget.as_mut().is_none_or(|budget| budget.spend(self.now)));
        let Some(pause) = pause else { return self.give_up(id) };
        // A pause that began a cooldown ends with it. Were it left to its timer, the waiters would start first.
        let cooldowns = [Some(&self.limits.cooldown), self.queue.find_key(load.key).map(|key| &key.limits.cooldown)];
        let until = self.now + pause;
        let is_covered = after.is_some() && cooldowns.into_iter().flatten().any(|cooldown| cooldown.lasts_until(until));
        self.enter(id, Phase::Pausing { until });
        self.decide(Decision::Backoff { run: id, pause });
        self.begin_rest(id);
        if is_covered && !is_overrunning {
            self.end_pause(id);
        }
    }

    pub(super) fn postpone(&mut self, id: RunId) {
        self.cancel_reservation(id);
        self.end_trial(id, Health::Unknown);
        if !self.runs.get(id).phase.is_over() {
            self.runs.get(id).is_postponed = true;
            self.enter(id, Phase::Due);
        }
    }

    pub(super) fn end_pause(&mut self, id: RunId) {
        if self.is_hopeless(id) {
            self.give_up(id);
        } else if self.runs.get(id).is_resting {
            self.queue_retry(id);
        } else {
            self.enter(id, Phase::Due);
        }
    }

    pub(super) fn start_retries(&mut self) {
        while let Some(id) = self.runs.first_due()
            && self.try_retry(id)
        {}
    }

    /// Any command may bring the time that opens a key, but the timer of a retry that it held fires only at a poll.
    /// False if the key has no such retry.
    #[inline]
    pub(super) fn start_overdue_retries(&mut self, key: KeyId) -> bool {
        let first = self.queue.find_key(key).and_then(|key| self.runs.find(key.due_retries.oldest()?));
        let is_overdue = first.is_some_and(|run| matches!(run.phase, Phase::Pausing { until } if until <= self.now));
        if is_overdue {
            self.wake_key(key);
            self.start_retries();
        }
        is_overdue
    }

    /// For the first retry that is due. False if the pool's limits hold it back.
    pub(super) fn try_retry(&mut self, id: RunId) -> bool {
        let load = self.runs.get(id).load;
        if let Some(until) = self.key_holds_retry_until(id) {
            self.enter(id, Phase::Pausing { until: self.next_look_at(load.key, until) });
            if !std::mem::replace(&mut self.runs.get(id).is_due_in_key, true) {
                self.queue.update_key(load.key, |key| self.runs.key_links.push(&mut key.due_retries, id));
            }
            return true;
        }
        if self.limits.block(Need::of_retry(self.runs.costs.of(id))).is_some()
            || self.permit_key().is_some_and(|key| key != load.key)
        {
            return false;
        }
        self.enter(id, Phase::UNTIMED);
        self.runs.get(id).has_reservation = self.reserve(id, Load { weight: 0, ..load });
        self.stop_waiting_in_key(id);
        if self.queue.is_fair() && !self.runs.get(id).is_postponed {
            self.charge_retry(id, load.key);
        }
        self.decide_retry(id);
        true
    }

    /// For a retry or a borrower that its key holds back. A key that a shared limit holds wakes them when it opens.
    pub(super) fn next_look_at(&self, key: KeyId, until: Millis) -> Millis {
        let is_woken = self.shared_keys.as_ref().is_some_and(|keys| keys.is_held(key));
        if until < NEVER || is_woken { until } else { self.now + SOON }
    }

    pub(super) fn decide_retry(&mut self, id: RunId) {
        if !std::mem::take(&mut self.runs.get(id).is_postponed) {
            self.ledger.count(self.runs.get(id).kind, Counter::Retries, self.now);
        }
        self.begin_trial(id);
        self.decide(Decision::Attempt { run: id });
    }

    /// The key may have room sooner than its retries and borrowers were told.
    pub(super) fn wake_key(&mut self, key: KeyId) {
        self.families.iter_mut().for_each(|families| families.wake(key));
        let Some(held) = self.queue.find_key(key).map(|key| key.due_retries) else { return };
        for id in self.runs.key_links.iter(held).collect::<Vec<_>>() {
            if matches!(self.runs.get(id).phase, Phase::Pausing { .. }) {
                self.enter(id, Phase::Due);
            }
        }
    }

    /// Of one key, or without one, of all. One whose deadline has come is left to its alarm, which is about to ring.
    pub(super) fn give_up_hopeless_retries(&mut self, key: KeyId) {
        for id in self.runs.awaiting_retry(key) {
            if self.runs.get(id).deadline > self.now && self.is_hopeless(id) {
                self.give_up(id);
            }
        }
    }

    #[inline]
    pub(super) fn stop_waiting_in_key(&mut self, id: RunId) {
        let run = self.runs.get(id);
        if std::mem::take(&mut run.is_due_in_key) {
            let key = run.load.key;
            self.queue.update_key(key, |key| self.runs.key_links.remove(&mut key.due_retries, id));
            self.open_key_if_unwanted(key, None);
        }
    }

    fn give_up(&mut self, id: RunId) {
        // It has no error of its own to end with, and only a breaker gives up on it.
        if self.runs.get(id).is_postponed {
            return self.interrupt(id, Reason::CircuitOpen);
        }
        self.enter(id, Phase::UNTIMED);
        self.stop_waiting_in_key(id);
        self.decide(Decision::GiveUp { run: id });
    }

    fn is_hopeless(&mut self, id: RunId) -> bool {
        let Run { deadline, is_postponed, load, .. } = *self.runs.get(id);
        self.is_cut_off(load.key) || (!is_postponed && deadline < NEVER && self.retry_allowed_at(id) >= deadline)
    }

    /// At the earliest, as far as the limits can say.
    fn retry_allowed_at(&mut self, id: RunId) -> Millis {
        let times = [self.key_holds_retry_until(id), self.limits.blocks_until(Need::of_retry(self.runs.costs.of(id)))];
        times.into_iter().flatten().filter(|at| *at < NEVER).fold(self.now, f64::max)
    }

    fn key_holds_retry_until(&mut self, id: RunId) -> Option<Millis> {
        let key = Some(self.runs.get(id).load.key).filter(|key| *key != NO_KEY)?;
        self.queue.key_blocks_until(key, Need::of_retry(self.runs.costs.of(id)))
    }
}
