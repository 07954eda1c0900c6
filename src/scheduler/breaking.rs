//! Shows the breakers every attempt, and acts on what they say: the pool's one, or one for each key.

use super::Scheduler;
use super::breaker::{Breaker, BreakerSettings, Circuit, Health, Stamp};
use super::limits::Limit;
use super::message::{Decision, KeyId, Millis, NO_KEY, Reason, RunId, Ticket};
use super::queue::put;
use super::tickets::Waiter;
use crate::stats::Outcome;

/// An attempt that a breaker has let through.
#[derive(Clone, Copy)]
struct Trial {
    stamp: Stamp,
    /// It has had its verdict, and only has to return.
    is_hanging: bool,
    /// The worst verdict on its children that passed the same breaker.
    of_children: Health,
}

pub struct Breaking {
    settings: BreakerSettings,
    /// By run.
    trials: Vec<Option<Trial>>,
    /// Waiters of batches that have joined the queue behind an open breaker.
    doomed: Vec<Ticket>,
    /// The keys whose breakers are not closed.
    pub open_keys: u64,
}

impl Breaking {
    pub fn shrink(&mut self) {
        self.trials = Vec::new();
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.trials.iter().flatten().count() + self.doomed.len()
    }

    pub fn any_doomed(&self) -> bool {
        !self.doomed.is_empty()
    }
}

impl From<Outcome> for Health {
    /// The caller sends `Diagnose` for an error of the task's own.
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Fulfilled => Self::Success,
            Outcome::TimedOut => Self::Hanging,
            _ => Self::Unknown,
        }
    }
}

impl Scheduler {
    pub(super) fn add_breaker(&mut self, settings: BreakerSettings) {
        self.limits.breaker = (!settings.is_per_key).then(|| Box::new(Breaker::new(settings)));
        self.breaking = Some(Box::new(Breaking { settings, trials: Vec::new(), doomed: Vec::new(), open_keys: 0 }));
    }

    #[inline]
    pub(super) fn begin_trial(&mut self, id: RunId) {
        if self.breaking.is_some() {
            self.end_trial(id, Health::Unknown);
            self.trial_returned(id);
            let key = self.runs.get(id).load.key;
            let stamp = self.update_breaker(key, Breaker::begin);
            let trial = stamp.map(|stamp| Trial { stamp, is_hanging: false, of_children: Health::Unknown });
            put(&mut self.breaking().trials, id, trial);
        }
    }

    /// Only an attempt's first verdict counts.
    #[inline]
    pub(super) fn end_trial(&mut self, id: RunId, health: Health) {
        if let Some(trial) = self.trial(id).filter(|trial| !trial.is_hanging) {
            self.judge_trial(id, trial, health);
        }
    }

    /// Of an attempt that ran out of time after it had spent most of it in the queue. As a probe, it might have
    /// succeeded with all of it.
    pub(super) fn end_stale_trial(&mut self, id: RunId) {
        let key = self.runs.get(id).load.key;
        if self.is_probe_for(id, key) && !self.is_cut_off(key) {
            // Oldest first, each probe would be as stale as this one. Were it to open again, these would expire anyway.
            let next_probe_at = self.now + self.breaking().settings.open_for;
            for ticket in self.waiters_behind(key) {
                let is_lost = |it: &Waiter| it.deadline <= next_probe_at && !self.joins_probe(it.owner(ticket), key);
                if self.tickets.find_waiter(ticket).is_some_and(is_lost) {
                    self.refuse_waiter(ticket);
                }
            }
        }
        self.end_trial(id, if self.circuit_for(key) == Circuit::Closed { Health::Hanging } else { Health::Unknown });
    }

    /// A parent mostly repeats what its children said, or hides it with a fallback. Only a failure of its own is news.
    fn judge_trial(&mut self, id: RunId, trial: Trial, health: Health) {
        let key = self.runs.get(id).load.key;
        let parent = self.parent_of(id).filter(|parent| self.passes_same_breaker(*parent, key));
        if let Some(Some(parent)) = parent.and_then(|parent| self.breaking().trials.get_mut(parent as usize)) {
            parent.of_children = parent.of_children.max(trial.of_children).max(health.min(Health::Failure));
        }
        let health = if health.min(Health::Failure) > trial.of_children { health } else { Health::Unknown };
        self.breaking().trials[id as usize] =
            (health == Health::Hanging).then_some(Trial { is_hanging: true, ..trial });
        self.update_breaker(key, |breaker, now| breaker.end(trial.stamp, health, now));
    }

    #[inline]
    pub(super) fn trial_returned(&mut self, id: RunId) {
        let Some(Trial { stamp, is_hanging: true, .. }) = self.trial(id) else { return };
        self.breaking().trials[id as usize] = None;
        let key = self.runs.get(id).load.key;
        self.update_breaker(key, |breaker, _| breaker.returned(stamp));
    }

    /// Of a plain task that ran on credit, which is given only while the pool's breaker is calm.
    #[inline]
    pub(super) fn note_success(&mut self) {
        if let Some(breaker) = self.limits.breaker.as_mut().filter(|breaker| breaker.is_calm()) {
            let stamp = breaker.begin(self.now);
            breaker.end(stamp, Health::Success, self.now);
        }
    }

    /// Whether this run is a probe of the breaker that tasks of `key` pass.
    pub(super) fn is_probe_for(&self, id: RunId, key: KeyId) -> bool {
        let is_probe = |(breaker, trial): (&Breaker, Trial)| breaker.is_probe(trial.stamp);
        self.passes_same_breaker(id, key) && self.breaker_for(key).zip(self.trial(id)).is_some_and(is_probe)
    }

    pub(super) fn circuit_for(&self, key: KeyId) -> Circuit {
        self.breaker_for(key).map_or(Circuit::Closed, Breaker::circuit)
    }

    /// Whether a breaker that refuses has yet to close.
    pub(super) fn is_cut_off(&self, key: KeyId) -> bool {
        self.breaking.as_ref().is_some_and(|it| it.settings.refuses) && self.circuit_for(key) != Circuit::Closed
    }

    /// One newcomer may wait to be the probe. Any more would wait for a dependency that is thought to be dead.
    pub(super) fn breaker_refuses(&mut self, key: KeyId) -> bool {
        let Some(scope) = self.scope_of(key) else { return false };
        if self.breaker_for(key).is_some_and(|breaker| !breaker.is_calm()) {
            self.update_breaker(key, Breaker::check_hanging);
        }
        let waiters = || if scope == NO_KEY { self.queue.len() } else { self.queue.len_of(key) };
        self.is_cut_off(key) && (self.next_probe_at(key) > self.now || waiters() > 0)
    }

    pub(super) fn time_to_probe(&self, key: KeyId) -> Millis {
        (self.next_probe_at(key) - self.now).max(1.0).ceil()
    }

    fn next_probe_at(&self, key: KeyId) -> Millis {
        self.breaker_for(key).and_then(Breaker::blocks_until).unwrap_or(self.now)
    }

    /// A batch's waiter has joined the queue. It waits for a probe's verdict, since that may be its own item.
    pub(super) fn screen_feed(&mut self, ticket: Ticket, key: KeyId) {
        if self.is_cut_off(key) && self.circuit_for(key) == Circuit::Open && self.next_probe_at(key) > self.now {
            self.breaking().doomed.push(ticket);
        }
    }

    pub(super) fn refuse_doomed(&mut self) {
        while let Some(ticket) = self.breaking.as_mut().and_then(|breaking| breaking.doomed.pop()) {
            self.refuse_waiter(ticket);
        }
    }

    /// Of an idle key whose outcomes no longer count.
    pub(super) fn forget_breaker(&mut self, key: KeyId) {
        let now = self.now;
        let breaker = self.queue.update_key(key, |key| key.limits.breaker.take_if(|it| it.remembers_until() <= now));
        if breaker.is_some_and(|breaker| breaker.circuit() != Circuit::Closed) {
            self.breaking().open_keys -= 1;
            self.decide(Decision::Breaker { key, circuit: Circuit::Closed });
        }
    }

    /// `None` if tasks of this key pass no breaker.
    fn update_breaker<T>(&mut self, key: KeyId, change: impl FnOnce(&mut Breaker, Millis) -> T) -> Option<T> {
        let (scope, settings, now) = (self.scope_of(key)?, self.breaking().settings, self.now);
        let apply = |slot: &mut Option<Box<Breaker>>| {
            slot.advance(now);
            let breaker = slot.get_or_insert_with(|| Box::new(Breaker::new(settings)));
            let (before, result) = ((breaker.circuit(), breaker.blocks_until()), change(breaker, now));
            (before, (breaker.circuit(), breaker.blocks_until()), result)
        };
        let ((was, blocked), (circuit, blocks), result) = match scope {
            NO_KEY => apply(&mut self.limits.breaker),
            _ => self.queue.update_key(scope, |key| apply(&mut key.limits.breaker)),
        };
        if circuit != was {
            let is_open = |circuit: Circuit| u64::from(scope != NO_KEY && circuit != Circuit::Closed);
            self.breaking().open_keys = self.breaking().open_keys + is_open(circuit) - is_open(was);
            self.decide(Decision::Breaker { key: scope, circuit });
        }
        if circuit != was && circuit == Circuit::Open {
            self.cut_off(scope);
        } else if blocked.is_some() && blocks.is_none() {
            self.wake_key(scope);
        }
        Some(result)
    }

    fn cut_off(&mut self, scope: KeyId) {
        self.give_up_hopeless_retries(scope);
        if self.is_cut_off(scope) {
            self.waiters_behind(scope).into_iter().for_each(|ticket| self.refuse_waiter(ticket));
        }
    }

    /// All that pass the same breaker as tasks of this key.
    fn waiters_behind(&self, key: KeyId) -> Vec<Ticket> {
        if self.scope_of(key) == Some(NO_KEY) { self.queue.all() } else { self.queue.all_of(key) }
    }

    /// A retry is given up instead, or left to its deadline.
    fn refuse_waiter(&mut self, ticket: Ticket) {
        if !self.queue.contains(ticket) || self.tickets.waiter(ticket).is_retry {
            return;
        }
        if self.tickets.waiter(ticket).feed.is_some() && self.breaking().settings.is_per_key {
            self.refuse_item(ticket, Reason::CircuitOpen);
        } else {
            self.reject(ticket, Reason::CircuitOpen);
        }
    }

    fn passes_same_breaker(&self, id: RunId, key: KeyId) -> bool {
        self.runs.find(id).is_some_and(|run| self.scope_of(run.load.key) == self.scope_of(key))
    }

    /// `NO_KEY` stands for the whole pool.
    fn scope_of(&self, key: KeyId) -> Option<KeyId> {
        let is_per_key = self.breaking.as_ref()?.settings.is_per_key;
        if is_per_key { Some(key).filter(|key| *key != NO_KEY) } else { Some(NO_KEY) }
    }

    fn breaker_for(&self, key: KeyId) -> Option<&Breaker> {
        match self.scope_of(key)? {
            NO_KEY => self.limits.breaker.as_deref(),
            key => self.queue.find_key(key)?.limits.breaker.as_deref(),
        }
    }

    #[inline]
    fn trial(&self, id: RunId) -> Option<Trial> {
        *self.breaking.as_ref()?.trials.get(id as usize)?
    }

    fn breaking(&mut self) -> &mut Breaking {
        self.breaking.as_mut().expect("the pool has a breaker")
    }
}
