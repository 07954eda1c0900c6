//! What a pool tells a shared limit, and what it hears. Whoever owns the scheduler carries the one out and the other
//! back, so nothing here knows where permits come from.

mod keys;
mod want;

use std::collections::VecDeque;
use std::sync::Arc;

pub use keys::SharedKeys;
pub use want::{Detail, Holding, KeyName, KeyReport, Outline, Role, SharedKey, Spending, Want, key_name};

use super::Scheduler;
use super::claims::Claims;
use super::limits::permits::Permits;
pub use super::limits::permits::Returns;
use super::limits::{Cost, Need};
use super::message::{KeyId, Load, Millis, NEVER, NO_KEY, Reason, Ticket};

#[derive(Default)]
pub struct Demand {
    /// On the pool's clock.
    pub now: Millis,
    pub returns: Returns,
    /// Of the attempts that have a permit and have not been called.
    pub reserved_cost: Cost,
    pub keys: Vec<KeyReport>,
    pub spendings: Vec<Spending>,
    /// The first of the permits that it wants, in order.
    pub wants: VecDeque<Want>,
    /// To be passed to `deny_single_tries` once these wants have been considered.
    pub single_try: Option<u64>,
    pub queued: u64,
    pub oldest_wait: Millis,
}

impl Scheduler {
    /// From now on every attempt needs a permit.
    pub fn share(&mut self) {
        let mut claims = Box::<Claims>::default();
        claims.unclaimed = self.settings.new_queue_for_claims(self.now);
        (self.claims, self.limits.permits) = (Some(claims), Some(Box::default()));
        self.shared_keys = Some(Box::default());
    }

    /// The limit has changed, and wants to hear of every key again.
    pub fn set_outline(&mut self, outline: Outline) {
        let before = std::mem::replace(&mut self.permits().outline, outline);
        if outline.has_keys && !before.has_keys && self.settings.per_key.is_none() {
            self.queue_under_keys();
        }
        self.report_keys_afresh();
        self.dispatch();
    }

    /// Whether anything waits on the shared limit.
    pub fn awaits_permits(&self) -> bool {
        self.could_use_permit() || self.shared_keys.as_ref().is_some_and(|keys| keys.any_held())
    }

    pub fn take_demand(&mut self, most_wants: usize) -> Demand {
        let Permits { outline, reserved, returns, spendings, .. } = self.permits();
        let (returns, spendings) = (std::mem::take(returns), std::mem::take(spendings));
        Demand {
            reserved_cost: outline.renumber(&reserved.cost, reserved.starts as f64),
            now: spendings.iter().map(|spending| spending.at).fold(self.now, f64::max),
            returns,
            spendings,
            keys: self.take_key_reports(),
            wants: self.wants(most_wants),
            single_try: self.claims().single_tries.back().map(|(serial, _)| *serial),
            queued: self.queued() + self.claimed().0,
            oldest_wait: self.oldest_wait_in(&self.queue),
        }
    }

    /// The waiter that it was asked for may be gone, so it goes to whoever is next now, or back. If the limit has keys,
    /// that is whoever is next of the permit's key. Returns whether it was used.
    pub fn grant(&mut self, permit: Want) -> bool {
        let (weight, role, key) = (permit.weight, permit.role(), self.key_of(&permit));
        self.permits().in_hand = Some(permit);
        if !self.permits().outline.has_keys {
            self.dispatch();
        } else if let Some(key) = key {
            self.permits().bound_to = Some(key);
            self.start_one_of(key, role);
            self.permits().bound_to = None;
        }
        let is_used = self.permits().in_hand.take().is_none();
        if !is_used {
            self.permits().returns += Returns::unused(weight);
        }
        if self.permits().outline.has_keys {
            self.dispatch();
        }
        is_used
    }

    /// Returns whether anyone was turned away.
    pub fn deny_single_tries(&mut self, up_to: u64) -> bool {
        let mut denied = false;
        while let Some(&(serial, ticket)) = self.claims().single_tries.front().filter(|(serial, _)| *serial <= up_to) {
            self.claims().single_tries.pop_front();
            if self.claims().is_on_try(ticket, serial) {
                self.reject(ticket, Reason::QueueTimeout);
                denied = true;
            }
        }
        if denied {
            self.dispatch();
        }
        denied
    }

    /// The shared limit's windows allow a start after `delay`.
    pub fn ask_again_after(&mut self, delay: Option<Millis>) {
        self.permits().ask_again_at = delay.map(|delay| self.now + delay);
    }

    pub fn note_shared_cooldown(&mut self, is_cooling: bool) {
        self.permits().is_cooling = is_cooling;
    }

    /// The limit has no timer of its own, and wants an exchange at least this often while anything waits on it.
    pub fn poll_every(&mut self, period: Option<Millis>) {
        let (now, period) = (self.now, period.filter(|_| self.awaits_permits()));
        let polls_at = &mut self.permits().polls_at;
        *polls_at = period.map(|period| polls_at.filter(|at| *at > now).unwrap_or(now + period));
    }

    pub fn lose_permits(&mut self) {
        self.interrupt_all(Reason::LeaseLost);
    }

    /// The shared limit is gone. What has a permit may finish its attempt.
    pub fn stop_sharing(&mut self) {
        self.close(NEVER);
        self.reject_all(Reason::Closed);
        for id in self.runs.awaiting_retry(NO_KEY) {
            if self.runs.get(id).is_due_in_key {
                self.interrupt(id, Reason::Closed);
            }
        }
        while let Some(id) = self.runs.first_due() {
            self.interrupt(id, Reason::Closed);
        }
    }

    /// The key under which a waiter stands in the queue. Keys that no limit tells apart count as none.
    #[inline]
    pub(super) fn queue_key(&self, key: KeyId) -> KeyId {
        let is_plain = self.limits.permits.as_ref().is_some_and(|permits| !permits.outline.has_keys);
        let is_named = || self.shared_keys.as_ref().is_some_and(|keys| keys.find(key).is_some());
        if is_plain && self.settings.per_key.is_none() && is_named() { NO_KEY } else { key }
    }

    /// The key of the permit in hand, if it serves no other.
    #[inline]
    pub(super) fn permit_key(&self) -> Option<KeyId> {
        self.limits.permits.as_ref()?.bound_to
    }

    /// A call, or with no `starts` a correction of its cost.
    #[inline]
    pub(super) fn spend_shared(&mut self, key: KeyId, at: Millis, starts: u64, cost: &Cost) {
        let Some(permits) = self.limits.permits.as_mut().filter(|permits| permits.outline.is_detailed) else { return };
        let key = self.shared_keys.as_ref().and_then(|keys| keys.find(key)).filter(|_| permits.outline.has_keys);
        let cost = permits.outline.renumber(cost, starts as f64);
        permits.spendings.push(Spending { key: key.cloned(), at, starts, cost });
    }

    fn could_use_permit(&self) -> bool {
        self.claims.is_some() && self.next_needs().any(|need| self.limits.allow_locally(need))
    }

    fn start_one_of(&mut self, key: KeyId, role: Role) {
        match role {
            Role::Retry => {
                let is_of_key = |id: &_| self.runs.find(*id).is_some_and(|run| run.load.key == key);
                let is_paid_for = |id: &_| self.limits.block(Need::of_retry(self.runs.costs.of(*id))).is_none();
                let first = self.runs.due().filter(is_of_key).find(is_paid_for);
                first.into_iter().for_each(|id| _ = self.try_retry(id));
            }
            Role::Borrower => self.start_borrower_of(key),
            Role::Waiter => while self.permits().in_hand.is_some() && self.start_next() {},
        }
    }

    /// Retries and borrowers, then the waiter that is next, and then a guess at the rest from the claims.
    fn wants(&self, most: usize) -> VecDeque<Want> {
        let (Some(claims), Some(permits)) = (&self.claims, &self.limits.permits) else { return VecDeque::new() };
        if !self.could_use_permit() {
            return VecDeque::new();
        }
        let Outline { has_keys, is_detailed, .. } = permits.outline;
        let want = |role: Role, load: Load, cost: &Cost| {
            let key = self.shared_keys.as_ref().filter(|_| has_keys).and_then(|keys| keys.find(load.key));
            let key_weight = if role == Role::Retry || load.key == NO_KEY { 0 } else { load.weight };
            let detail = || Detail { role, key: key.cloned(), key_weight, cost: permits.outline.renumber(cost, 1.0) };
            Want {
                weight: if role == Role::Waiter { load.weight } else { 0 },
                detail: is_detailed.then(detail).map(Arc::new),
            }
        };
        let of_waiter = |role: Role, ticket: Ticket| {
            Some(want(role, self.tickets.find_waiter(ticket)?.load, self.queue.costs.of(ticket)))
        };
        let retries =
            self.runs.due().filter_map(|id| Some(want(Role::Retry, self.runs.find(id)?.load, self.runs.costs.of(id))));
        let borrowers = self.next_borrowers().filter_map(|ticket| of_waiter(Role::Borrower, ticket));
        let next = self.next_waiter().filter(|(ticket, it)| self.limits.allow_locally(self.need_of(*ticket, it)));
        let waiters = next.into_iter().flat_map(|(next, _)| {
            // A permit for a key that cannot start would be of use to nobody.
            let others = claims.others_than(next).take(if has_keys && self.is_paused() { 0 } else { most });
            std::iter::once(next).chain(others.filter(move |ticket| !has_keys || self.queue.key_allows(*ticket)))
        });
        let most = most.min(self.limits.rate.available().try_into().unwrap_or(most));
        retries
            .chain(borrowers)
            .chain(waiters.filter_map(|ticket| of_waiter(Role::Waiter, ticket)))
            .take(most)
            .collect()
    }

    fn permits(&mut self) -> &mut Permits {
        self.limits.permits.as_mut().expect("the pool has a shared limit")
    }
}
