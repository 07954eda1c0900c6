//! The one queue, in which every attempt waits: a new task, an item, a retry or a child.
//!
//! Most wait in the main lane. One that holds slots already, or may borrow them, stands in an express lane, since
//! whatever is ahead of it in the main lane may be waiting for those very slots.
//!
//! In each lane, a key nominates its next waiter only while its limits let that one through. So the backlog of a blocked
//! key is never looked at, however long it is. A change makes its key *stale*, and `refresh` asks that key's limits
//! again. `next` is right only while no key is stale.

mod express;
mod index;
mod line;
mod order;
mod reservations;

use std::collections::BTreeSet;

use express::Express;
pub use express::Lane;
pub use index::{Index, Overflow};
pub use line::{FIRST, Rank, Standing};
pub use order::{BURST, Order};
pub use reservations::Reservations;

use super::limits::{Block, Blocker};
use super::policy::fair::Shares;
use super::protocol::{BatchId, KeyId, Millis, NEVER, NO_KEY, TaskId};
use super::table::Table;
use super::timers::Timers;
use crate::stats::KindId;

/// Where a waiter stands in the main lane.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub rank: Rank,
    /// Set by the queue, from 1. It is 0 for a task that is not in the lane.
    pub arrival: u64,
    pub key: KeyId,
    /// The waiters of one batch count as one.
    pub batch: Option<BatchId>,
    pub kind: KindId,
    /// It is accepted work, which cannot be evicted: a retry, a child, or an item of a batch that has started.
    pub is_pinned: bool,
}

/// What the queue asks of one key's limits.
pub trait KeyLimits {
    fn block(&self, id: TaskId, lane: Lane) -> Option<Block>;
    /// Whether the key has slots for the waiter, beside this much that is reserved.
    fn fits_beside(&self, reserved: u64, id: TaskId) -> bool;
    /// A key with one slot is a lock, whose callers rely on its order.
    fn has_one_slot(&self, key: KeyId) -> bool;
}

#[derive(Default)]
struct KeyState {
    is_stale: bool,
    /// What blocks its waiters in the main lane, and how many they are.
    blocked: Option<(Blocker, u64)>,
    /// What blocked them before, and until when.
    last_blocked: Option<(Blocker, Millis)>,
}

#[derive(Default)]
pub struct Queue {
    main: Index,
    express: Express,
    /// Slots are reserved only under a shared limit.
    reservations: Option<Box<Reservations>>,
    keys: Table<KeyState>,
    stale: Vec<KeyId>,
    /// When time will let each blocked key's next waiter through.
    openings: Timers,
    /// By `Blocker`: the sums of the keys' `blocked`.
    blocked_counts: [u64; Blocker::COUNT],
    blocked_total: u64,
    /// The waiters of which `take_blocked` is to tell, once, when their key blocks their lane.
    watchers: BTreeSet<(KeyId, Lane, TaskId)>,
    newly_blocked: BTreeSet<(TaskId, Lane)>,
}

impl Queue {
    pub fn new(order: Order, shares: Option<Shares>) -> Self {
        Self { main: Index::new(order, shares), ..Self::default() }
    }

    /// From now on a waiter may have a reserved slot.
    pub fn enable_reservations(&mut self) {
        self.reservations = Some(Box::default());
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.main.len() == 0 && self.express.is_empty()
    }

    #[inline]
    pub fn main(&self) -> &Index {
        &self.main
    }

    /// The waiters of the main lane that have no reserved slot. These are what `max_queue` bounds.
    #[inline]
    pub fn unreserved(&self) -> &Index {
        self.reservations.as_ref().map_or(&self.main, |reservations| &reservations.unreserved)
    }

    #[inline]
    pub fn express(&self) -> &Express {
        &self.express
    }

    #[inline]
    pub fn reservations(&self) -> Option<&Reservations> {
        self.reservations.as_deref()
    }

    pub fn contains(&self, id: TaskId) -> bool {
        self.main.contains(id) || self.express.lane_of(id).is_some()
    }

    pub fn has_waiters(&self, key: KeyId) -> bool {
        self.main.len_of(key) > 0 || self.express.heads(key).next().is_some()
    }

    /// Joins the back of its priority in the main lane.
    #[inline]
    pub fn push(&mut self, id: TaskId, place: Place) {
        self.main.push(id, place);
        if let Some(reservations) = &mut self.reservations {
            reservations.unreserved.push(id, place);
        }
        self.note_change(place.key);
    }

    /// Joins an express lane, in place of any other. A borrower also keeps its place in the main lane.
    pub fn push_express(&mut self, id: TaskId, lane: Lane, key: KeyId, rank: Rank) {
        let arrival = self.remove_express(id);
        self.express.push(id, lane, key, rank, arrival);
        self.watch(id, key, lane);
        self.invalidate(key);
    }

    /// Returns when it had joined the express lanes, if it was in one.
    #[inline]
    pub fn remove_express(&mut self, id: TaskId) -> Option<u64> {
        let (key, lane, arrival) = self.express.remove(id)?;
        self.unwatch(id, key, lane);
        // Who is first decides who can pass, so the next waiter's block is news even if it has been told of one.
        self.express.first(key, lane).inspect(|next| self.watch(*next, key, lane));
        self.invalidate(key);
        Some(arrival)
    }

    /// Leaves every lane that it is in, and gives up its reserved slot.
    #[inline]
    pub fn remove(&mut self, id: TaskId) {
        self.remove_express(id);
        let Some(place) = self.main.remove(id) else { return };
        if let Some(reservations) = &mut self.reservations {
            reservations.remove(id);
        }
        if place.batch.is_some() {
            self.unwatch(id, place.key, Lane::Main);
        }
        self.note_change(place.key);
    }

    /// Moves a waiter to the back of this priority in the main lane. It stays as old as it was.
    pub fn set_rank(&mut self, id: TaskId, rank: Rank) {
        let Some(key) = self.main.set_rank(id, rank) else { return };
        self.reservations.iter_mut().for_each(|reservations| reservations.set_rank(id, rank));
        self.note_change(key);
    }

    pub fn reserve(&mut self, id: TaskId, weight: u64) {
        let place = self.main.place(id);
        self.reservations.iter_mut().for_each(|reservations| reservations.add(id, place, weight));
        self.note_change(place.key);
    }

    pub fn unreserve(&mut self, id: TaskId) {
        let place = self.main.place(id);
        self.reservations.iter_mut().for_each(|reservations| reservations.revoke(id, place));
        self.note_change(place.key);
    }

    /// The next waiter of a lane, among those that their keys let through. With `key`, only that key's.
    #[inline]
    pub fn next(&self, lane: Lane, key: Option<KeyId>) -> Option<TaskId> {
        debug_assert!(self.stale.is_empty(), "every key has been refreshed");
        match (lane, key) {
            (Lane::Main, None) => self.main.next(),
            (Lane::Main, Some(key)) => self.main.nominee_of(key),
            _ => self.express.next(lane, key),
        }
    }

    /// The next waiter of the main lane is about to start.
    #[inline]
    pub fn note_start(&mut self, id: TaskId) {
        self.main.note_start(id);
    }

    /// A task that had started has been lost by waiting, or has ended in time.
    #[inline]
    pub fn note_end(&mut self, key: KeyId, is_lost: bool) {
        self.main.note_end(key, is_lost);
    }

    /// A waiter is about to leave because its caller can wait no longer.
    pub fn note_lost(&mut self, id: TaskId) {
        if self.main.contains(id) {
            self.main.note_lost(id);
        }
    }

    /// The next waiter of the main lane needs more than is free, and must not be passed while that gathers.
    #[inline]
    pub fn gather_for(&mut self, id: TaskId) {
        self.main.gather_for(id);
    }

    /// Notes whether the main lane keeps up, which decides the end that is served.
    #[inline]
    pub fn observe(&mut self, now: Millis) {
        self.main.observe(now);
    }

    /// Begins or stops sharing fairly. The waiters of each key keep their order.
    pub fn set_shares(&mut self, shares: Option<Shares>) {
        self.main.set_shares(shares);
        (0..self.keys.end().max(1)).for_each(|key| self.invalidate(key));
    }

    /// Changes the virtual time of a key, where keys share fairly.
    pub fn update_shares(&mut self, key: KeyId, change: impl FnOnce(&mut Shares, bool)) {
        if self.main.update_shares(change) {
            self.invalidate(key);
        }
    }

    pub fn watch(&mut self, id: TaskId, key: KeyId, lane: Lane) {
        if key != NO_KEY {
            self.watchers.insert((key, lane, id));
        }
    }

    /// A watcher whose key has come to block it in this lane.
    #[inline]
    pub fn take_blocked(&mut self) -> Option<(TaskId, Lane)> {
        if self.newly_blocked.is_empty() { None } else { self.newly_blocked.pop_first() }
    }

    /// The key's limits may have changed.
    #[inline]
    pub fn invalidate(&mut self, key: KeyId) {
        if !std::mem::replace(&mut self.keys.entry(key).is_stale, true) {
            self.stale.push(key);
        }
    }

    #[inline]
    pub fn advance(&mut self, now: Millis) {
        while let Some(key) = self.openings.pop_due(now) {
            self.invalidate(key);
        }
    }

    #[inline]
    pub fn next_opening(&self) -> Millis {
        self.openings.next()
    }

    /// Whether `take_stale` or `take_blocked` has anything to give.
    #[inline]
    pub fn has_changes(&self) -> bool {
        !self.stale.is_empty() | !self.newly_blocked.is_empty()
    }

    /// A key that has to be given to `refresh`.
    #[inline]
    pub fn take_stale(&mut self) -> Option<KeyId> {
        self.stale.pop().inspect(|key| self.keys[*key].is_stale = false)
    }

    /// Asks a key's limits about its next waiter in each lane. Whatever waits for a key, waits here.
    pub fn refresh(&mut self, key: KeyId, limits: &impl KeyLimits, now: Millis) {
        let (mut express_block, mut opens_at) = (None, NEVER);
        for lane in Lane::EXPRESS.into_iter().take(if self.express.is_empty() { 0 } else { usize::MAX }) {
            let Some(block) = self.express.refresh(key, lane, |id| limits.block(id, lane)) else { continue };
            (express_block, opens_at) = (express_block.or(Some(block)), opens_at.min(block.until));
            self.report_blocked(key, lane);
        }
        // What blocks an express waiter blocks the key's main lane too, or cheaper tasks could pass it for ever.
        let has_one_slot = limits.has_one_slot(key);
        let block =
            self.main.refresh(key, has_one_slot, now, |id| express_block.or_else(|| limits.block(id, Lane::Main)));
        if let Some(reservations) = &mut self.reservations {
            let reserved = reservations.weight_of(key);
            let is_full = |id| (!limits.fits_beside(reserved, id)).then_some(Block::until_event(Blocker::Key));
            reservations.unreserved.refresh(key, has_one_slot, now, |id| block.or_else(|| is_full(id)));
        }
        self.openings.set(key, block.map_or(opens_at, |block| opens_at.min(block.until)));
        self.set_blocked(key, block.map(|block| (block.by.of_key(), self.main.len_of(key))), now);
        if block.is_some() {
            self.report_blocked(key, Lane::Main);
        }
    }

    /// What blocks the key's waiters in the main lane.
    pub fn blocker_of(&self, key: KeyId) -> Option<Blocker> {
        Some(self.keys.get(key)?.blocked?.0)
    }

    #[inline]
    pub fn last_blocker_of(&self, key: KeyId) -> Option<(Blocker, Millis)> {
        self.keys.get(key)?.last_blocked
    }

    /// How many waiters of the main lane their keys block: in all, and by `Blocker`.
    #[inline]
    pub fn blocked_by_keys(&self) -> (u64, &[u64; Blocker::COUNT]) {
        (self.blocked_total, &self.blocked_counts)
    }

    /// The key's id is free, and may go to another.
    pub fn forget(&mut self, key: KeyId) {
        debug_assert!(!self.has_waiters(key), "a key with waiters is never forgotten");
        self.keys.entry(key).last_blocked = None;
        self.main.update_shares(|shares, _| shares.forget(key));
    }

    /// Gives back the tables of an empty queue that grow with its length, and keeps what it knows of keys.
    pub fn shrink_places(&mut self) {
        self.main.shrink_places();
        self.reservations.iter_mut().for_each(|reservations| **reservations = Reservations::default());
    }

    /// Tasks without a key have no limits to ask, and need a nominee only to share fairly.
    #[inline]
    fn note_change(&mut self, key: KeyId) {
        if self.main.has_nominee_for(key) {
            self.invalidate(key);
        }
    }

    fn set_blocked(&mut self, key: KeyId, blocked: Option<(Blocker, u64)>, now: Millis) {
        let state = &mut self.keys[key];
        if let Some((by, count)) = std::mem::replace(&mut state.blocked, blocked) {
            self.blocked_counts[by as usize] -= count;
            self.blocked_total -= count;
            state.last_blocked = Some((by, now));
        }
        if let Some((by, count)) = blocked {
            self.blocked_counts[by as usize] += count;
            self.blocked_total += count;
        }
    }

    fn report_blocked(&mut self, key: KeyId, lane: Lane) {
        while let Some(&(.., id)) = self.watchers.range((key, lane, 0)..=(key, lane, TaskId::MAX)).next() {
            self.watchers.remove(&(key, lane, id));
            self.newly_blocked.insert((id, lane));
        }
    }

    fn unwatch(&mut self, id: TaskId, key: KeyId, lane: Lane) {
        if key != NO_KEY {
            self.watchers.remove(&(key, lane, id));
            self.newly_blocked.remove(&(id, lane));
        }
    }
}
