//! What a pool tells a shared limit, and what it hears. Whoever owns the scheduler carries the one out and the other
//! back, so nothing here knows where permits come from.

use std::collections::VecDeque;

use super::Scheduler;
use super::claims::Claims;
use super::limits::permits::Permits;
pub use super::limits::permits::Returns;
use super::message::{Millis, NEVER, Reason};

pub struct Demand {
    pub returns: Returns,
    /// The first of the weights that it wants, in order.
    pub wants: VecDeque<u64>,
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
        (self.claims, self.limits.permits) = (Some(claims), Some(Permits::default()));
    }

    /// Whether a permit would start an attempt.
    pub fn awaits_permits(&self) -> bool {
        self.claims.is_some() && self.next_needs().any(|need| self.limits.allow_locally(need))
    }

    pub fn take_demand(&mut self, most_wants: usize) -> Demand {
        Demand {
            wants: self.wants(most_wants),
            returns: std::mem::take(&mut self.permits().returns),
            single_try: self.claims().single_tries.back().map(|(serial, _)| *serial),
            queued: self.queued() + self.claimed().0,
            oldest_wait: self.oldest_wait_in(&self.queue),
        }
    }

    /// The waiter that it was asked for may be gone, so it goes to whoever is next now, or back.
    pub fn grant(&mut self, weight: u64) {
        self.permits().in_hand = Some(weight);
        self.dispatch();
        if self.permits().in_hand.take().is_some() {
            self.permits().returns += Returns::unused(weight);
        }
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

    /// The shared rate allows a start after `delay`.
    pub fn ask_again_after(&mut self, delay: Option<Millis>) {
        self.permits().ask_again_at = delay.map(|delay| self.now + delay);
    }

    pub fn lose_permits(&mut self) {
        self.interrupt_all(Reason::LeaseLost);
    }

    /// The shared limit is gone. What has a permit may finish its attempt.
    pub fn stop_sharing(&mut self) {
        self.close(NEVER);
        self.reject_all(Reason::Closed);
        while let Some(id) = self.runs.first_due() {
            self.interrupt(id, Reason::Closed);
        }
    }

    /// Retries and borrowers, then the waiter that is next, and then a guess at the rest from the claims.
    fn wants(&self, most: usize) -> VecDeque<u64> {
        let Some(claims) = self.claims.as_ref().filter(|_| self.awaits_permits()) else { return VecDeque::new() };
        let next = self.next_waiter().map(|(ticket, waiter)| self.need_of(ticket, &waiter));
        let first = next.filter(|need| self.limits.allow_locally(*need)).map(|need| need.weight);
        let first_attempts = first.into_iter().flat_map(|first| std::iter::once(first).chain(claims.weights().skip(1)));
        let most = most.min(self.limits.rate.available().try_into().unwrap_or(most));
        let borrowers = std::iter::repeat_n(0, self.families.as_ref().map_or(0, |families| families.ready()));
        self.runs.due().map(|_| 0).chain(borrowers).chain(first_attempts).take(most).collect()
    }

    fn permits(&mut self) -> &mut Permits {
        self.limits.permits.as_mut().expect("the pool has a shared limit")
    }
}
