//! Starts whatever the limits allow.
//!
//! The express lanes go first, and then the main lane. Within a lane, what the pool's limits block holds back those behind
//! it, so a heavy or costly task is never starved.

use super::Scheduler;
use super::batch::{Action, Surroundings};
use super::keys::Keys;
use super::limits::{Block, Blocker, Limit, Limits, NO_COST, Need, SlotNeed, fits};
use super::policy::breaker::Circuit;
use super::policy::nesting::{KeySlots, Loan};
use super::policy::retry::Retries;
use super::protocol::{BatchId, Decision, KeyId, Millis, NEVER, NO_KEY, Reason, TaskId, UNLIMITED};
use super::queue::{KeyLimits, Lane, Order, Place, Queue};
use super::sharing::{Ask, Sharing};
use super::task::{Scope, State, Task, Tasks};

/// Why the latest dispatch stopped.
#[derive(Clone, Copy)]
pub struct Standstill {
    /// The first of the pool's limits that said no.
    pub blocker: Option<Blocker>,
    /// When to dispatch again, if nothing happens before.
    pub opens_at: Millis,
    /// Some waiter lacks nothing but a permit.
    pub wants_permit: bool,
    /// The next waiter of the main lane, if it is one of those.
    pub next_for_permit: Option<TaskId>,
}

impl Standstill {
    pub const NONE: Self = Self { blocker: None, opens_at: NEVER, wants_permit: false, next_for_permit: None };
}

impl Scheduler {
    #[inline(always)]
    pub(super) fn dispatch(&mut self) {
        loop {
            if self.has_changes() {
                self.propagate_changes();
            }
            self.queue.observe(self.now);
            self.standstill = Standstill::NONE;
            if self.queue.is_empty() || !(self.move_next() || (self.sharing.is_some() && self.reserve_next())) {
                return;
            }
        }
    }

    /// Puts a waiting task in the lane for the slots that it holds.
    #[inline(always)]
    pub(super) fn enqueue(&mut self, id: TaskId) {
        let task = &mut self.tasks[id];
        let Task { key, kind, batch, has_started, is_child, slots, .. } = *task;
        let rank = task.rank_in_queue(|| self.retries.turn_of(id));
        if slots.has(Scope::Pool) || slots.has(Scope::Key) {
            let lane = if slots.has(Scope::Pool) { Lane::Holder } else { Lane::KeyHolder };
            return self.queue.push_express(id, lane, key, rank);
        }
        task.since = self.now;
        let is_pinned = has_started || is_child || batch.is_some_and(|batch| self.batches[batch].first != Some(id));
        self.queue.push(id, Place { rank, arrival: 0, key, batch, kind, is_pinned });
        if batch.is_some() {
            self.queue.watch(id, key, Lane::Main);
        }
        if is_child {
            self.nesting.enqueue(id, rank);
        }
    }

    /// Takes a task out of the queue, if it is there. An item goes on waiting in its batch.
    #[inline(always)]
    pub(super) fn dequeue(&mut self, id: TaskId) {
        if self.sharing.is_some() {
            self.drop_permit_request(id);
        }
        self.queue.remove(id);
        if self.tasks[id].is_child {
            self.nesting.dequeue(id);
        }
    }

    /// Takes a task out of everything that it may be waiting in.
    #[inline(always)]
    pub(super) fn stop_waiting(&mut self, id: TaskId) {
        self.dequeue(id);
        if self.tasks[id].batch.is_some() {
            self.batches.remove(id);
        }
        if self.tasks[id].has_started {
            self.retries.remove(id);
        }
    }

    /// The first of the pool's own limits that blocks a waiter.
    #[inline(always)]
    pub(super) fn pool_block(&self, task: &Task, lane: Lane) -> Option<Block> {
        // A paused pool gives out no slots, but those that are reserved may still be used.
        if self.is_paused && lane == Lane::Main && task.weight > self.queue.reservations().map_or(0, |it| it.weight()) {
            return Some(Block::until_event(Blocker::Paused));
        }
        if task.has_failed_probe && lane == Lane::KeyHolder && self.has_other_probe(task.key) {
            return Some(Block::until_event(Blocker::Breaker));
        }
        let (need, total) = (task.need(lane, Scope::Pool), self.limits.slots.total());
        // A shared limit does not see loans, so what is at work has to stay within the permits that the pool holds.
        let is_beyond_permits = || need.slots == SlotNeed::Borrowed && !fits(need.weight, total.at_work, total.owned);
        let beyond =
            || (self.sharing.is_some() && is_beyond_permits()).then_some(Block::until_event(Blocker::Concurrency));
        self.limits.block(need).or_else(beyond)
    }

    pub(super) fn key_block(&self, id: TaskId, lane: Lane) -> Option<Block> {
        self.view_of(self.tasks[id].key).block(id, lane)
    }

    pub(super) fn has_one_slot(&self, key: KeyId) -> bool {
        self.view_of(key).has_one_slot(key)
    }

    /// Whether the order depends on the tasks that are lost by waiting. Under a limit of 1 it never changes.
    #[inline]
    pub(super) fn counts_losses(&self) -> bool {
        let is_alone = || self.limits.slots.limit == 1 && self.adaptive.as_ref().is_none_or(|it| it.most() == 1);
        let shares_one = || self.sharing.as_ref().is_some_and(|sharing| sharing.outline.has_one_slot);
        self.order == Order::FifoUntilLate && !is_alone() && !shares_one()
    }

    fn view_of(&self, key: KeyId) -> KeyView<'_> {
        KeyView {
            limits: self.keys.get(key).map(|key| &key.limits),
            tasks: &self.tasks,
            sharing: self.sharing.as_deref(),
        }
    }

    /// Whether `parent` or an ancestor of it is a probe of the breaker that tasks of `key` pass.
    pub(super) fn joins_probe(&self, parent: Option<TaskId>, key: KeyId) -> bool {
        let breakers = self.breakers.as_ref().filter(|breakers| breakers.circuit_for(key) == Circuit::HalfOpen);
        breakers.is_some_and(|breakers| self.nesting.lineage(parent).any(|id| breakers.is_probe_for(id, key)))
    }

    /// A waiter whose batch is at its own limit leaves the queue, where it would hold others back. Returns whether it did.
    #[inline(always)]
    pub(super) fn leave_if_batch_is_full(&mut self, id: TaskId) -> bool {
        let task = &self.tasks[id];
        if task.batch.is_none() || task.slots.has(Scope::Pool) || self.batches.has_room_for(id, task) {
            return false;
        }
        for id in self.batches.withdraw(id) {
            self.dequeue(id);
            // The items that fill the batch may have children that wait for this key.
            self.free_slots(id, Scope::Key);
        }
        true
    }

    /// Whether a waiter of the main lane could be the next probe of the breaker that tasks of `key` pass.
    fn has_other_probe(&self, key: KeyId) -> bool {
        let is_per_key = self.breakers.as_ref().is_some_and(|breakers| breakers.settings.is_per_key);
        self.queue.next(Lane::Main, is_per_key.then_some(key)).is_some_and(|id| !self.tasks[id].has_failed_probe)
    }

    #[inline(always)]
    fn has_changes(&self) -> bool {
        self.keys.has_changes() | self.queue.has_changes() | self.batches.has_changes() | self.nesting.has_changes()
    }

    /// Passes every change on to the parts that it concerns, until none has more to say.
    #[inline(never)]
    fn propagate_changes(&mut self) {
        loop {
            while let Some(key) = self.keys.take_changed() {
                self.queue.invalidate(key);
            }
            if let Some(key) = self.queue.take_stale() {
                self.refresh(key);
            } else if let Some((id, lane)) = self.queue.take_blocked() {
                self.step_aside(id, lane);
            } else if self.batches.has_changes() {
                self.serve_batch();
            } else if let Some(id) = self.nesting.take_unchecked() {
                self.check_child(id);
            } else if self.nesting.has_changes() {
                self.nesting.next_candidate().inspect(|id| _ = self.update_loan(*id));
            } else {
                return;
            }
        }
    }

    fn refresh(&mut self, key: KeyId) {
        if self.sharing.is_some() {
            self.unblock_if_unwanted(key);
        }
        let view = KeyView {
            limits: self.keys.limits_at(key, self.now),
            tasks: &self.tasks,
            sharing: self.sharing.as_deref(),
        };
        self.queue.refresh(key, &view, self.now);
    }

    /// A waiter that its key blocks must hold nobody else back, so it gives up whatever another could use.
    #[inline(never)]
    fn step_aside(&mut self, id: TaskId, lane: Lane) {
        match lane {
            Lane::Holder => {
                self.dequeue(id);
                self.yield_to_other_keys(id);
                self.await_attempt(id);
            }
            Lane::Borrower { borrows_key, .. } => {
                self.nesting.note_blocked(id);
                // Lighter children of its key cannot pass a heavy one, which may close a circle that it is no part of.
                if !borrows_key && self.tasks[id].weight > 1 {
                    self.nesting.recheck_key(self.tasks[id].key);
                }
            }
            // A reserved slot would count against its batch's own limit.
            Lane::Main if self.has_reserved_slot(id) => {
                self.unreserve(id);
                self.batches.note_blocked(id);
            }
            Lane::Main => self.batches.note_blocked(id),
            Lane::KeyHolder => {}
        }
    }

    #[inline(never)]
    fn serve_batch(&mut self) {
        let pool = PoolView { queue: &self.queue, retries: &self.retries, concurrency: self.limits.slots.limit };
        match self.batches.next_action(&self.tasks, &pool) {
            Some(Action::Send(id)) => {
                if !self.tasks[id].has_started {
                    self.tasks[id].submitted_at = self.now;
                }
                self.enqueue(id);
                self.screen_item(id);
            }
            Some(Action::Copy(batch)) => _ = self.batches[batch].alike.clone().map(|load| self.add_item(batch, load)),
            Some(Action::Read(batch)) => self.decide(Decision::Read { batch }),
            None => {}
        }
    }

    /// Refuses an item that has joined the queue behind an open breaker. It may wait for a probe, which may be its own.
    fn screen_item(&mut self, id: TaskId) {
        let key = self.tasks[id].key;
        let Some(breakers) = self.breakers.as_ref().filter(|breakers| breakers.is_cut_off(key)) else { return };
        if breakers.circuit_for(key) == Circuit::Open && breakers.time_to_probe(key, self.now) > 0.0 {
            self.reject_for_breaker(id);
        }
    }

    /// Puts a child in the express lane for what it could borrow now, or takes it out. Returns the loan if it was there.
    #[inline(never)]
    fn update_loan(&mut self, id: TaskId) -> Option<Loan> {
        let key = self.tasks[id].key;
        let is_key_held = self.keys.get(key).is_some_and(|key| key.limits.slots.used() > 0);
        let Some(loan) = self.nesting.loan_for(id, is_key_held) else {
            self.queue.remove_express(id);
            return None;
        };
        let passes_breaker = self.joins_probe(Some(loan.lender), key);
        let lane = Lane::Borrower { passes_breaker, borrows_key: loan.key_lender.is_some() };
        if self.queue.express().lane_of(id) == Some(lane) {
            return Some(loan);
        }
        self.queue.push_express(id, lane, key, self.queue.main().place(id).rank);
        self.reject_if_deadlocked(id);
        None
    }

    /// A child has joined the queue, or its ancestors have changed, and with them whose key it may borrow.
    fn check_child(&mut self, id: TaskId) {
        if self.nesting.is_candidate(id) {
            self.update_loan(id);
        }
        if self.queue.contains(id) {
            self.reject_if_deadlocked(id);
        }
    }

    /// Ends a waiting child if its key's slots are held by tasks that wait, in the end, for the child itself.
    #[inline(never)]
    fn reject_if_deadlocked(&mut self, id: TaskId) {
        let slots =
            SlotsView { tasks: &self.tasks, keys: &self.keys, queue: &self.queue, sharing: self.sharing.as_deref() };
        match self.nesting.is_deadlocked(id, &slots) {
            true if self.tasks[id].has_started => self.interrupt(id, Reason::Deadlock),
            true => self.reject_for_key(id, Reason::Deadlock),
            false => {}
        }
    }

    /// Starts the next waiter, or moves it out of the way. Returns false, with the reason in `standstill`, if it cannot.
    #[inline(never)]
    fn move_next(&mut self) -> bool {
        let permit_key = self.sharing.as_ref().and_then(|sharing| sharing.permit_key());
        if !self.queue.express().is_empty() {
            for lane in Lane::EXPRESS {
                let Some(id) = self.queue.next(lane, permit_key) else { continue };
                let Some(block) = self.move_express(id, lane) else { return true };
                // Later lanes may try while this waiter lacks slots, a probe or a permit. If it lacks rate or quota they
                // may not, since they would use that up.
                let lets_others_try = matches!(block.by, Blocker::Concurrency | Blocker::Breaker | Blocker::Shared);
                if !lets_others_try || (lane == Lane::KeyHolder && block.by == Blocker::Concurrency) {
                    return false;
                }
            }
        }
        if self.is_paused && self.sharing.is_some() {
            self.follow_key_in_pause();
        }
        let Some(id) = self.next_in_main(permit_key) else { return false };
        let Some(block) = self.try_start(id, Lane::Main, None) else { return true };
        self.standstill.next_for_permit = (block.by == Blocker::Shared).then_some(id);
        // Room is saved up for this waiter only if its own weight or cost is what blocks it.
        let has_permit = self.sharing.as_ref().is_some_and(|sharing| sharing.has_permit());
        let lighter_task_fits = || self.limits.block(Need::new(1, SlotNeed::Free, NO_COST)).is_none();
        if matches!(block.by, Blocker::Concurrency | Blocker::Quota) && lighter_task_fits()
            || (block.by == Blocker::Shared && has_permit)
        {
            self.queue.gather_for(id);
        }
        false
    }

    #[inline(never)]
    fn move_express(&mut self, id: TaskId, lane: Lane) -> Option<Block> {
        match lane {
            Lane::Borrower { .. } => self.move_borrower(id, lane),
            Lane::KeyHolder => self.move_key_holder(id),
            Lane::Holder | Lane::Main => self.try_start(id, lane, None),
        }
    }

    /// If only parents that wait hold the pool's slots, their children may need this task's key. So it lets go of that.
    fn move_key_holder(&mut self, id: TaskId) -> Option<Block> {
        let total = self.limits.slots.total();
        let block = self.try_start(id, Lane::KeyHolder, None)?;
        // The other probe that it makes way for may need a slot too.
        let makes_way = block == Block::until_event(Blocker::Breaker);
        let awaits_slot = makes_way || matches!(block.by, Blocker::Concurrency | Blocker::Shared);
        if !awaits_slot || total.at_work > 0 || total.owned == 0 {
            return Some(block);
        }
        self.dequeue(id);
        self.free_slots(id, Scope::Key);
        self.enqueue(id);
        None
    }

    fn move_borrower(&mut self, id: TaskId, lane: Lane) -> Option<Block> {
        let loan = self.update_loan(id)?;
        // A free slot is better than a loan, since the parent may work beside its child.
        let is_next_anyway = self.sharing.is_none() && self.next_in_main(None) == Some(id);
        match is_next_anyway && self.pool_block(&self.tasks[id], Lane::Main).is_none() {
            true => self.try_start(id, Lane::Main, None),
            false => self.try_start(id, lane, Some(loan)),
        }
    }

    #[inline(always)]
    fn next_in_main(&self, permit_key: Option<KeyId>) -> Option<TaskId> {
        let id = match &self.sharing {
            None => self.queue.next(Lane::Main, None),
            Some(_) => self.next_for_permit(permit_key),
        }?;
        (!self.waits_for_read(id)).then_some(id)
    }

    /// Whether a batch whose next item is about to be read would go before this waiter.
    #[inline(always)]
    pub(super) fn waits_for_read(&self, id: TaskId) -> bool {
        self.batches.reading_rank().is_some_and(|reading| {
            let (task, rank) = (&self.tasks[id], self.queue.main().place(id).rank);
            // To share fairly, a batch must not lose its place among equals either. A task that has just come may pass.
            let has_waited = task.batch.is_some() || task.since < self.now;
            reading > rank || (reading == rank && self.usage.is_some() && has_waited)
        })
    }

    /// Starts the waiter or moves it out of the way, or returns what blocks it.
    #[inline(always)]
    fn try_start(&mut self, id: TaskId, lane: Lane, loan: Option<Loan>) -> Option<Block> {
        debug_assert!(self.tasks[id].state == State::Waiting, "only waiters are in the queue");
        let task = &self.tasks[id];
        let block = self.pool_block(task, lane).or_else(|| self.sharing.as_ref()?.block(Ask::of(task, lane)));
        // Behind full slots or a pause an item may keep its place, since its batch may have room by the time that a slot is free.
        let keeps_place =
            block.is_some_and(|it| it.by == Blocker::Paused) || (lane == Lane::Main && self.limits.slots.room() == 0);
        if !keeps_place && self.leave_if_batch_is_full(id) {
            return None;
        }
        let Some(block) = block else {
            self.start(id, lane, loan);
            return None;
        };
        let Standstill { blocker, opens_at, wants_permit, .. } = &mut self.standstill;
        (*blocker, *opens_at) = (blocker.or(Some(block.by)), opens_at.min(block.until));
        *wants_permit |= block.by == Blocker::Shared;
        if let Some(usage) = &mut self.usage {
            usage.note_block(block.by, self.tasks[id].cost(), &self.limits, self.now);
        }
        Some(block)
    }
}

/// One key's limits, as the queue asks them.
struct KeyView<'a> {
    limits: Option<&'a Limits>,
    tasks: &'a Tasks,
    sharing: Option<&'a Sharing>,
}

impl KeyLimits for KeyView<'_> {
    #[inline]
    fn block(&self, id: TaskId, lane: Lane) -> Option<Block> {
        let task = &self.tasks[id];
        let need = task.need(lane, Scope::Key);
        self.limits?.block(need).or_else(|| self.sharing?.keys.block_of(task.key, need.slots.into()))
    }

    fn fits_beside(&self, reserved: u64, id: TaskId) -> bool {
        self.limits.is_none_or(|limits| limits.slots.fits_beside(reserved, self.tasks[id].weight))
    }

    #[inline]
    fn has_one_slot(&self, key: KeyId) -> bool {
        self.limits.is_some_and(|it| it.slots.limit == 1) || self.sharing.is_some_and(|it| it.concurrency_of(key) == 1)
    }
}

/// The pool, as a batch asks about it.
struct PoolView<'a> {
    queue: &'a Queue,
    retries: &'a Retries,
    concurrency: u64,
}

impl Surroundings for PoolView<'_> {
    fn virtual_time(&self, item: &Task) -> Option<f64> {
        Some(self.queue.main().shares()?.virtual_time(item.key, item.rank))
    }

    fn turn_of(&self, item: TaskId) -> Option<u64> {
        self.retries.turn_of(item)
    }

    fn is_fair(&self) -> bool {
        self.queue.main().shares().is_some()
    }

    fn concurrency(&self) -> u64 {
        self.concurrency
    }

    fn may_read(&self, batch: BatchId) -> bool {
        !self.retries.is_batch_full(batch)
    }
}

/// The slots of keys, as the search for a deadlock asks about them.
struct SlotsView<'a> {
    tasks: &'a Tasks,
    keys: &'a Keys,
    queue: &'a Queue,
    sharing: Option<&'a Sharing>,
}

impl KeySlots for SlotsView<'_> {
    fn has_room(&self, child: TaskId, taken: u64) -> bool {
        let Task { key, weight, .. } = self.tasks[child];
        let own_limit = self.keys.get(key).map_or(UNLIMITED, |key| key.limits.slots.limit);
        // It cannot pass a heavier child that is first in its lane.
        let heads = self.queue.express().heads(key).filter(|(lane, _)| lane.key_slots() == SlotNeed::Free);
        let weight = heads.map(|(_, id)| self.tasks[id].weight).fold(weight, u64::max);
        fits(weight, taken, own_limit.min(self.sharing.map_or(UNLIMITED, |sharing| sharing.concurrency_of(key))))
    }

    fn owned_by(&self, parent: TaskId) -> u64 {
        self.tasks[parent].slots.owned(Scope::Key).unwrap_or(0)
    }

    fn owned(&self, key: KeyId) -> u64 {
        if key == NO_KEY { 0 } else { self.keys.get(key).map_or(0, |key| key.limits.slots.total().owned) }
    }
}
