//! A pool's keys, as a shared limit knows them: what the pool has of each, and which the limit holds back.
//!
//! The pool learns that a key is held back only by asking for a permit. From then on the key is a limit like any other
//! of its own: its waiters give up their claims, and those of other keys go past.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::want::{Holding, KeyName, KeyReport, Role, SharedKey, Want};
use crate::scheduler::Scheduler;
use crate::scheduler::limits::{Cost, UNIT_COST};
use crate::scheduler::message::{KeyId, KeyOverrides, Millis, NEVER, NO_KEY, Ticket};
use crate::scheduler::queue::put;
use crate::scheduler::timers::Timers;

struct Known {
    key: SharedKey,
    /// In the pool's own numbering of quotas.
    reserved: Holding,
    is_touched: bool,
    is_held: bool,
    /// The waiter that it is held back for, if a lighter or cheaper one might pass.
    held_for: Option<Ticket>,
}

#[derive(Default)]
pub struct SharedKeys {
    by_id: Vec<Option<Known>>,
    /// The id that speaks for each name. A key that went idle may return under another, while its old one is unused.
    latest_ids: BTreeMap<KeyName, KeyId>,
    /// Those that have changed since the last report.
    touched: Vec<KeyId>,
    /// Those whose ids have gone to other keys since then.
    retired: Vec<SharedKey>,
    held: u32,
    /// When to ask for a held key again.
    pub openings: Timers,
}

impl SharedKeys {
    pub fn any_held(&self) -> bool {
        self.held > 0
    }

    pub fn find(&self, id: KeyId) -> Option<&SharedKey> {
        Some(&self.by_id.get(id as usize)?.as_ref()?.key)
    }

    pub fn is_held(&self, id: KeyId) -> bool {
        self.by_id.get(id as usize).and_then(Option::as_ref).is_some_and(|known| known.is_held)
    }

    /// Whether the limit has heard that the pool has nothing more to say of any key.
    pub fn is_settled(&self) -> bool {
        self.held == 0 && self.touched.is_empty() && self.retired.is_empty()
    }

    pub fn touch(&mut self, id: KeyId) {
        if self.known(id).is_some_and(|known| !std::mem::replace(&mut known.is_touched, true)) {
            self.touched.push(id);
        }
    }

    pub fn reserve(&mut self, id: KeyId, cost: &Cost) {
        self.known(id).into_iter().for_each(|known| known.reserved.add(&Holding::of_attempt(cost)));
        self.touch(id);
    }

    pub fn unreserve(&mut self, id: KeyId, cost: &Cost) {
        self.known(id).into_iter().for_each(|known| known.reserved.subtract(&Holding::of_attempt(cost)));
        self.touch(id);
    }

    fn replace(&mut self, id: KeyId, key: SharedKey) {
        let former = self.by_id.get_mut(id as usize).and_then(Option::take);
        let is_touched = former.as_ref().is_some_and(|former| former.is_touched);
        if let Some(former) = former.filter(|former| self.latest_ids.get(&former.key.name) == Some(&id)) {
            self.latest_ids.remove(&former.key.name);
            self.retired.extend(is_touched.then_some(former.key));
        }
        let known = Known { key, reserved: Holding::default(), is_touched, is_held: false, held_for: None };
        put(&mut self.by_id, id, Some(known));
    }

    fn known(&mut self, id: KeyId) -> Option<&mut Known> {
        self.by_id.get_mut(id as usize)?.as_mut()
    }
}

impl Scheduler {
    pub(in crate::scheduler) fn share_key(&mut self, id: KeyId, name: KeyName, overrides: Option<KeyOverrides>) {
        self.open_key(id);
        if self.claims.is_some() {
            // So that both queues know the key, though no waiter may ever stand under it.
            self.set_hold(id, None);
        }
        let Some(keys) = &mut self.shared_keys else { return };
        let key = SharedKey { id, name, overrides: overrides.map(Arc::new) };
        if let Some(known) = keys.known(id).filter(|known| known.key.name == name) {
            known.key = key;
        } else {
            keys.replace(id, key);
        }
        if keys.latest_ids.insert(name, id).is_some_and(|earlier| earlier != id) {
            keys.touch(id);
        }
    }

    /// The limit has refused this want for its key. It will say when the key opens, unless that is after `delay`.
    /// Returns whether that has taken anything out of the way.
    pub fn hold_key(&mut self, want: &Want, delay: Option<Millis>, is_cooling: bool) -> bool {
        let Some(id) = self.id_of(want) else { return false };
        let before = (self.queue.len(), self.queue.update_key(id, |key| key.limits.shared.role));
        let is_special = want.weight > 1 || want.cost() != UNIT_COST;
        let held_for = self.queue.next_of(id).filter(|_| is_special && want.role() == Role::Waiter);
        let opens_at = delay.map_or(NEVER, |delay| self.now + delay);
        let keys = self.shared_keys();
        keys.openings.set(id, opens_at);
        let known = keys.known(id).expect("the key is known");
        known.held_for = held_for.or(known.held_for);
        keys.held += u32::from(!std::mem::replace(&mut known.is_held, true));
        self.queue.update_key(id, |key| key.limits.shared.is_cooling = is_cooling);
        self.set_hold(id, Some(want.role()));
        self.revoke_claims_of(id);
        self.dispatch();
        self.open_key_if_unwanted(id, None);
        before != (self.queue.len(), self.queue.key(id).limits.shared.role)
    }

    pub fn release_key(&mut self, want: &Want) {
        self.id_of(want).into_iter().for_each(|id| {
            self.shared_keys().touch(id);
            self.open_key(id);
        });
        self.dispatch();
    }

    pub(in crate::scheduler) fn open_due_keys(&mut self) {
        while let Some(id) = self.shared_keys.as_mut().and_then(|keys| keys.openings.pop_due(self.now)) {
            self.open_key(id);
        }
    }

    /// `gone` has left the queue. Without this a key would wait on, for a permit that nobody needs.
    pub(in crate::scheduler) fn open_key_if_unwanted(&mut self, id: KeyId, gone: Option<Ticket>) {
        let Some(known) = self.shared_keys.as_mut().and_then(|keys| keys.known(id)).filter(|it| it.is_held) else {
            return;
        };
        let key = self.queue.key(id);
        let is_wanted = key.queued > 0 || !key.due_retries.is_empty();
        if !is_wanted || (gone.is_some() && gone == known.held_for) {
            self.open_key(id);
        }
    }

    /// The limit has gained keys, and the waiters stand in the queue without theirs. They keep their order.
    pub(super) fn queue_under_keys(&mut self) {
        for ticket in self.queue.all() {
            let entry = self.entry(ticket);
            self.queue.remove(ticket);
            self.queue.push(ticket, entry);
        }
        for ticket in self.claims().unclaimed.all() {
            self.claims().unclaimed.remove(ticket);
            self.seek_claim(ticket);
        }
    }

    /// The limit has forgotten what it was told of the keys.
    pub(super) fn report_keys_afresh(&mut self) {
        for id in 0..self.shared_keys().by_id.len() as KeyId {
            self.open_key(id);
            self.shared_keys().touch(id);
        }
    }

    pub(super) fn take_key_reports(&mut self) -> Vec<KeyReport> {
        let outline = self.permits().outline;
        let Self { shared_keys: Some(keys), queue, families, .. } = self else { return Vec::new() };
        let nothing = |key| KeyReport { key, holding: Holding::default(), is_held: false };
        let mut reports: Vec<_> = keys.retired.drain(..).filter(|_| outline.has_keys).map(nothing).collect();
        while let Some(id) = keys.touched.pop() {
            let known = keys.by_id[id as usize].as_mut().expect("the key is known");
            known.is_touched = false;
            if outline.has_keys && keys.latest_ids.get(&known.key.name) == Some(&id) {
                let weight = queue.find_key(id).map_or(0, |key| key.limits.slots.used());
                let at_work = families.as_ref().map_or(weight, |families| families.at_work(id, weight));
                let Holding { starts, cost, .. } = known.reserved;
                let holding = Holding { weight, at_work, starts, cost: outline.renumber(&cost, starts as f64) };
                reports.push(KeyReport { key: known.key.clone(), holding, is_held: known.is_held });
            }
        }
        reports
    }

    /// `NO_KEY` for a want without a key, and `None` if its key's id has gone to another.
    pub(super) fn key_of(&self, want: &Want) -> Option<KeyId> {
        if want.key().is_some() { self.id_of(want) } else { Some(NO_KEY) }
    }

    fn id_of(&self, want: &Want) -> Option<KeyId> {
        let key = want.key()?;
        (self.shared_keys.as_ref()?.find(key.id)?.name == key.name).then_some(key.id)
    }

    fn open_key(&mut self, id: KeyId) {
        let Some(keys) = &mut self.shared_keys else { return };
        let Some(known) = keys.known(id).filter(|known| known.is_held) else { return };
        (known.is_held, known.held_for) = (false, None);
        keys.held -= 1;
        keys.openings.cancel(id);
        keys.touch(id);
        self.set_hold(id, None);
        self.wake_key(id);
    }

    fn set_hold(&mut self, id: KeyId, role: Option<Role>) {
        self.queue.update_key(id, |key| key.limits.shared.role = role);
        self.claims().unclaimed.update_key(id, |key| key.limits.shared.role = role);
    }

    fn shared_keys(&mut self) -> &mut SharedKeys {
        self.shared_keys.as_mut().expect("the pool has a shared limit")
    }
}
