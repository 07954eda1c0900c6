//! Commands about one key, or about the pool if they name none: limits, cooldowns and corrected costs. And how long an
//! idle key is remembered.

use super::Scheduler;
use super::limits::{Cost, Limit};
use super::message::{Decision, KeyId, KeySettings, Millis, NO_KEY};
use super::queue::put;
use super::timers::Timers;

/// Idle keys are forgotten together, so that a million of them do not wake the pool a million times.
const SWEEP: Millis = 250.0;

/// The keys that no task has, and whose ids the caller keeps until their use no longer matters.
#[derive(Default)]
pub struct IdleKeys {
    pub timers: Timers,
    /// By key: the caller's number for this spell of idleness.
    spells: Vec<u32>,
}

impl Scheduler {
    pub(super) fn set_key(&mut self, id: KeyId, settings: &KeySettings) {
        let now = self.now;
        self.keys_count_calls |= settings.counts_calls();
        self.queue.update_key(id, |key| key.configure(settings, now));
        self.wake_key(id);
        if let Some(claims) = &mut self.claims {
            claims.unclaimed.update_key(id, |key| key.configure(&settings.slots_only(), now));
        }
    }

    pub(super) fn cool_down(&mut self, key: KeyId, until: Millis) {
        if key == NO_KEY {
            self.limits.cooldown.extend(until);
            self.limits.advance(self.now);
        } else {
            let until = self.queue.update_key(key, |key| key.limits.cooldown.extend(until));
            self.key_cooldowns.set(key, until);
        }
        self.give_up_hopeless_retries(key);
    }

    pub(super) fn correct(&mut self, key: KeyId, amounts: &Cost, at: Millis) {
        self.limits.quotas.correct(amounts, at);
        self.spend_shared(key, at, 0, amounts);
        let usage = self.scarcity.of_correction(amounts, &self.limits);
        if self.queue.tracks(key) {
            self.queue.update_key(key, |key| {
                key.limits.quotas.correct(amounts, at);
                key.account.add(None, usage);
            });
        }
        if amounts.iter().any(|amount| *amount < 0.0) {
            self.wake_key(key);
        }
    }

    pub(super) fn key_is_idle(&mut self, key: KeyId, spell: u32) {
        let until = self.queue.update_key(key, |key| key.limits.remembers_until()).filter(|until| *until > self.now);
        // A caller that sends one task after another keeps its tally between them.
        let until = until.or(self.queue.is_fair().then_some(self.now + 1.0));
        put(&mut self.idle_keys.spells, key, spell);
        self.idle_keys.timers.set(key, until.map_or(self.now, |until| until.max((until / SWEEP).ceil() * SWEEP)));
    }

    /// The caller ignores it if it has used the key since.
    pub(super) fn forget_keys(&mut self) {
        while let Some(key) = self.idle_keys.timers.pop_due(self.now) {
            let is_idle = self.queue.update_key(key, |key| key.queued == 0 && key.limits.slots.used() == 0);
            if is_idle {
                self.queue.update_key(key, |key| key.account.clear());
                self.forget_breaker(key);
            }
            self.decide(Decision::Forget { key, spell: self.idle_keys.spells[key as usize] });
        }
    }
}
