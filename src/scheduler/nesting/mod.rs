//! Tasks that are submitted from within a running task. If every slot is held by a parent that awaits its children,
//! none of them would ever start. So besides standing in the queue, a child may borrow its parent's slot.
//!
//! This file keeps who belongs to whom, and `loans.rs` starts the borrowers.

mod borrowers;
mod loans;

use std::collections::{BTreeMap, VecDeque};

use borrowers::Borrowers;

use super::Scheduler;
use super::breaker::Circuit;
use super::message::{KeyId, Millis, NO_KEY, RunId, Ticket};
use super::runs::Run;
use super::tickets::Waiter;

/// The children of one attempt. It is never reused, so those that outlive the attempt find nobody to borrow from.
pub type FamilyId = u64;

struct Family {
    parent: RunId,
    /// Waiting or running.
    children: u64,
    is_ready: bool,
}

/// One run's.
#[derive(Clone, Copy, Default)]
struct Ties {
    child_of: Option<FamilyId>,
    parent_of: Option<FamilyId>,
    lender: Option<RunId>,
    borrower: Option<RunId>,
    /// Its part of `Families::corrections`.
    correction: i128,
}

#[derive(Default)]
pub struct Families {
    by_id: BTreeMap<FamilyId, Family>,
    last_id: FamilyId,
    /// Of the next submission.
    pub next: Option<FamilyId>,
    ties: BTreeMap<RunId, Ties>,
    /// By the ticket of a task, a batch or a retry.
    members: BTreeMap<Ticket, FamilyId>,
    borrowers: Borrowers,
    /// Those in which a loan may be possible, in turn.
    ready: VecDeque<FamilyId>,
    /// By key: the weight that is at work, less the weight that holds the key's slots.
    corrections: BTreeMap<KeyId, i128>,
}

impl Families {
    pub fn is_empty(&self) -> bool {
        self.ties.is_empty() && self.members.is_empty()
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        let of_runs = self.by_id.len() + self.ties.len() + self.corrections.len() + self.ready.len();
        of_runs + self.members.len() + self.borrowers.entries() + usize::from(self.next.is_some())
    }

    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    /// The weight of a key's tasks that do not await children, where `used` of its slots are taken.
    pub fn at_work(&self, key: KeyId, used: u64) -> u64 {
        (i128::from(used) + self.corrections.get(&key).unwrap_or(&0)) as u64
    }

    pub fn next_opening(&self) -> Millis {
        self.borrowers.openings.next()
    }

    pub fn advance(&mut self, now: Millis) {
        while let Some(ticket) = self.borrowers.openings.pop_due(now) {
            let family = self.borrowers.offer(ticket);
            self.mark_ready(family);
        }
    }

    /// The key may have room for those that it held back.
    pub fn wake(&mut self, key: KeyId) {
        let mut from = 0;
        while let Some((family, ticket)) = self.borrowers.first_held(key, from) {
            self.borrowers.offer(ticket);
            self.mark_ready(family);
            from = family + 1;
        }
    }

    /// The waiter has left the queue.
    pub fn forget(&mut self, ticket: Ticket) {
        self.borrowers.remove(ticket).into_iter().for_each(|family| self.mark_ready(family));
    }

    fn mark_ready(&mut self, id: FamilyId) {
        if self.by_id.get_mut(&id).is_some_and(|family| !std::mem::replace(&mut family.is_ready, true)) {
            self.ready.push_back(id);
        }
    }

    fn ties_of(&self, id: RunId) -> Ties {
        self.ties.get(&id).copied().unwrap_or_default()
    }

    fn parent(&self, family: Option<FamilyId>) -> Option<RunId> {
        Some(self.by_id.get(&family?)?.parent)
    }
}

impl Scheduler {
    /// The next submission is a child of this run's attempt. Once a closed pool has cut that short, it is a stranger.
    pub(super) fn nest(&mut self, parent: RunId) {
        let Run { is_resting, phase, .. } = *self.runs.get(parent);
        if is_resting || (phase.is_over() && self.is_closed()) {
            return;
        }
        let known = self.ties(parent).parent_of;
        let families = self.families();
        families.last_id += 1;
        let id = known.unwrap_or(families.last_id);
        families.by_id.entry(id).or_insert(Family { parent, children: 0, is_ready: false });
        families.next = Some(id);
        self.ties(parent).parent_of = Some(id);
    }

    /// For each submission. False if it is nobody's child.
    #[inline]
    pub(super) fn join_family(&mut self, ticket: Ticket) -> bool {
        let Some(family) = self.families.as_mut().and_then(|families| families.next.take()) else { return false };
        self.add_member(ticket, family);
        true
    }

    pub(super) fn nest_retry(&mut self, ticket: Ticket, id: RunId) -> bool {
        let family = self.families.as_ref().and_then(|families| families.ties_of(id).child_of);
        family.inspect(|family| self.add_member(ticket, *family)).is_some()
    }

    pub(super) fn leave_family(&mut self, ticket: Ticket) {
        let family = self.families.as_mut().and_then(|families| families.members.remove(&ticket));
        self.count_children(family, -1);
    }

    /// A nested waiter has joined the queue.
    pub(super) fn seek_loan(&mut self, ticket: Ticket, waiter: &Waiter) {
        let families = self.families();
        let family = families.members[&waiter.owner(ticket)];
        families.borrowers.push(ticket, family, waiter.load.key, waiter.rank);
        families.mark_ready(family);
    }

    /// A nested waiter has become a run.
    pub(super) fn child_started(&mut self, id: RunId, ticket: Ticket, waiter: &Waiter) {
        let family = self.families().members.get(&waiter.owner(ticket)).copied();
        self.ties(id).child_of = family;
        self.count_children(family, 1);
        self.families().forget(ticket);
        self.leave_family(ticket);
    }

    /// The run's attempt has returned, so what it left behind borrows nothing.
    #[inline]
    pub(super) fn end_family(&mut self, id: RunId) {
        let Some(families) = &mut self.families else { return };
        if let Some(family) = families.ties.get_mut(&id).and_then(|ties| ties.parent_of.take()) {
            families.by_id.remove(&family);
            self.recount_key(id);
        }
    }

    /// The run is about to end.
    pub(super) fn cut_ties(&mut self, id: RunId) {
        self.end_family(id);
        self.hand_down(id);
        let Some(ties) = self.families.as_mut().and_then(|families| families.ties.remove(&id)) else { return };
        let key = self.runs.get(id).load.key;
        self.correct_key(key, -ties.correction);
        self.count_children(ties.child_of, -1);
    }

    /// While that attempt lasts.
    pub(super) fn parent_of(&self, id: RunId) -> Option<RunId> {
        let families = self.families.as_ref()?;
        families.parent(families.ties_of(id).child_of)
    }

    /// Whether an ancestor of this submission is a probe. That would never succeed if its children were held back.
    pub(super) fn joins_probe(&self, owner: Ticket, key: KeyId) -> bool {
        let Some(families) = self.families.as_ref().filter(|_| self.circuit_for(key) == Circuit::HalfOpen) else {
            return false;
        };
        let parent = families.parent(families.members.get(&owner).copied());
        std::iter::successors(parent, |id| self.parent_of(*id)).any(|id| self.is_probe_for(id, key))
    }

    /// After any change to what the run holds, or to whether it awaits children.
    pub(super) fn recount_key(&mut self, id: RunId) {
        let Run { load, held, is_resting, .. } = *self.runs.get(id);
        let Some(families) = self.families.as_mut().filter(|_| load.key != NO_KEY) else { return };
        let Some(ties) = families.ties.get_mut(&id) else { return };
        let awaits = ties.parent_of.is_some_and(|family| families.by_id[&family].children > 0);
        let correction = i128::from(if awaits || is_resting { 0 } else { load.weight }) - i128::from(held.key);
        let change = correction - std::mem::replace(&mut ties.correction, correction);
        self.correct_key(load.key, change);
    }

    fn correct_key(&mut self, key: KeyId, change: i128) {
        let families = self.families();
        let correction = families.corrections.remove(&key).unwrap_or(0) + change;
        families.corrections.extend((correction != 0).then_some((key, correction)));
        if change < 0 {
            families.wake(key);
        }
        self.shared_keys.iter_mut().for_each(|keys| keys.touch(key));
    }

    fn add_member(&mut self, ticket: Ticket, family: FamilyId) {
        self.families().members.insert(ticket, family);
        self.count_children(Some(family), 1);
    }

    fn count_children(&mut self, family: Option<FamilyId>, change: i64) {
        let Some(family) = family.and_then(|id| self.families.as_mut()?.by_id.get_mut(&id)) else { return };
        family.children = family.children.saturating_add_signed(change);
        let parent = family.parent;
        self.recount_key(parent);
    }

    fn ties(&mut self, id: RunId) -> &mut Ties {
        self.runs.get(id).has_ties = true;
        self.families().ties.entry(id).or_default()
    }

    fn families(&mut self) -> &mut Families {
        self.families.get_or_insert_default()
    }
}
