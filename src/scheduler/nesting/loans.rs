//! A parent lends its slots and its shared permit to one child at a time. Like a retry, the borrower needs no slot,
//! obeys every other limit, and goes before any waiter.
//!
//! A key's slots cannot all be lent that way, since two parents may each call the other's key. So for a borrower, a key
//! counts only the tasks that are at work, and not those that await children. The former always end.

use super::FamilyId;
use crate::scheduler::Scheduler;
use crate::scheduler::breaker::Circuit;
use crate::scheduler::limits::{Need, fits};
use crate::scheduler::message::{KeyId, Load, Millis, NEVER, NO_KEY, RunId, Ticket};
use crate::scheduler::runs::{Held, Run};

impl Scheduler {
    /// Until the pool's limits hold one back.
    pub(in crate::scheduler) fn start_borrowers(&mut self) {
        while let Some(&family) = self.families.as_ref().and_then(|families| families.ready.front()) {
            let Some((lender, ticket)) = self.next_loan(family) else {
                let families = self.families();
                families.ready.pop_front();
                families.by_id.get_mut(&family).into_iter().for_each(|family| family.is_ready = false);
                continue;
            };
            // A free slot is better, since the parent may work beside its child.
            let is_next = self.runs.first_due().is_none() && self.queue.next() == Some(ticket);
            if self.step_aside(ticket) || (is_next && self.start_next()) {
                continue;
            }
            if let Some(until) = self.key_holds_borrower_until(ticket) {
                self.families().borrowers.hold(ticket, until);
                self.queue.note_held(ticket);
            } else if self.limits.block(self.need_of_borrower(ticket)).is_none() {
                let key = self.tickets.waiter(ticket).load.key;
                if self.permit_key().is_some_and(|bound| bound != key) {
                    return;
                }
                if !self.start_overdue_retries(key) {
                    self.lend(lender, ticket);
                }
            } else if !self.put_probe_first() {
                return;
            }
        }
    }

    /// With a permit for this key in hand: the first that it pays for.
    pub(in crate::scheduler) fn start_borrower_of(&mut self, key: KeyId) {
        let is_of_key = |(_, ticket)| {
            self.tickets.find_waiter(ticket).is_some_and(|waiter| waiter.load.key == key)
                && self.limits.block(self.need_of_borrower(ticket)).is_none()
        };
        let ready = self.families.iter().flat_map(|families| &families.ready);
        let Some(place) = ready.into_iter().position(|family| self.next_loan(*family).is_some_and(is_of_key)) else {
            return;
        };
        self.families().ready.make_contiguous()[..=place].rotate_right(1);
        self.start_borrowers();
    }

    /// One for each family in which a loan may be possible.
    pub(in crate::scheduler) fn next_borrowers(&self) -> impl Iterator<Item = Ticket> {
        let ready = self.families.iter().flat_map(|families| &families.ready);
        ready.filter_map(|family| Some(self.next_loan(*family)?.1))
    }

    /// A borrower that awaits a probe's verdict must not hold back that probe's children. False if nothing has moved.
    fn put_probe_first(&mut self) -> bool {
        let Some(families) = self.families.as_ref().filter(|_| self.circuit_for(NO_KEY) == Circuit::HalfOpen) else {
            return false;
        };
        let joins_probe = |(_, ticket)| self.need_of_borrower(ticket).joins_probe;
        let place = families.ready.iter().position(|family| self.next_loan(*family).is_some_and(joins_probe));
        let Some(place @ 1..) = place else { return false };
        self.families().ready.make_contiguous()[..=place].rotate_right(1);
        true
    }

    /// Of the borrower that waits for the pool's limits.
    #[inline]
    pub(in crate::scheduler) fn borrower_need(&self) -> Option<Need<'_>> {
        let (_, ticket) = self.next_loan(*self.families.as_ref()?.ready.front()?)?;
        Some(self.need_of_borrower(ticket))
    }

    /// Whether a shared permit is all that this nested waiter lacks for a loan.
    pub(in crate::scheduler) fn awaits_permit_to_borrow(&self, ticket: Ticket) -> bool {
        let Some(families) = self.families.as_ref().filter(|_| self.claims.is_some()) else { return false };
        families.ready.iter().any(|family| self.next_loan(*family).is_some_and(|(_, next)| next == ticket))
            && self.limits.allow_locally(self.need_of_borrower(ticket))
    }

    /// The run is about to give back what it holds. What it has lent stays taken, and passes to the borrower.
    pub(in crate::scheduler) fn hand_down(&mut self, id: RunId) {
        let Some(ties) = self.families.as_mut().and_then(|families| families.ties.get_mut(&id)) else { return };
        let (lender, borrower) = (ties.lender.take(), ties.borrower.take());
        if let Some(lender) = lender {
            self.ties(lender).borrower = borrower;
            let family = self.ties(lender).parent_of;
            family.into_iter().for_each(|family| self.families().mark_ready(family));
        }
        let Some(borrower) = borrower else { return };
        self.ties(borrower).lender = lender;
        let (Run { held, load, .. }, heir) = (*self.runs.get(id), *self.runs.get(borrower));
        let key = if heir.load.key == load.key && heir.held.key == 0 { held.key } else { 0 };
        self.runs.set_held(borrower, Held { pool: held.pool, key: heir.held.key + key });
        self.runs.set_held(id, Held { pool: 0, key: held.key - key });
        self.recount_key(borrower);
    }

    fn next_loan(&self, family: FamilyId) -> Option<(RunId, Ticket)> {
        let families = self.families.as_ref()?;
        let lender = families.parent(Some(family)).filter(|id| families.ties_of(*id).borrower.is_none())?;
        Some((lender, families.borrowers.first(family)?))
    }

    fn need_of_borrower(&self, ticket: Ticket) -> Need<'_> {
        let waiter = self.tickets.find_waiter(ticket).expect("the borrower waits");
        Need {
            joins_probe: self.joins_probe(waiter.owner(ticket), waiter.load.key),
            key_weight: waiter.load.weight,
            ..Need::of_retry(self.queue.costs.of(ticket))
        }
    }

    fn key_holds_borrower_until(&mut self, ticket: Ticket) -> Option<Millis> {
        let Load { key, weight } = Some(self.tickets.waiter(ticket).load).filter(|load| load.key != NO_KEY)?;
        let (slots, families) = (self.queue.key(key).limits.slots, self.families());
        if families.borrowers.is_behind(ticket) || !fits(weight, families.at_work(key, slots.used()), slots.limit) {
            return Some(NEVER);
        }
        let Need { joins_probe, cost: &cost, .. } = self.need_of_borrower(ticket);
        let until =
            self.queue.key_blocks_until(key, Need { joins_probe, is_borrower: true, ..Need::of_retry(&cost) })?;
        Some(self.next_look_at(key, until))
    }

    fn lend(&mut self, lender: RunId, ticket: Ticket) {
        let waiter = *self.tickets.waiter(ticket);
        let shares_key = waiter.load.key == self.runs.get(lender).load.key;
        let held = Held { pool: 0, key: if shares_key { 0 } else { waiter.load.weight } };
        self.dequeue(ticket);
        if let Some(claims) = &mut self.claims {
            claims.unclaimed.occupy(Load { weight: held.key, ..waiter.load });
        }
        let id = self.begin(ticket, waiter, held);
        self.ties(id).lender = Some(lender);
        self.ties(lender).borrower = Some(id);
        self.recount_key(id);
    }
}
