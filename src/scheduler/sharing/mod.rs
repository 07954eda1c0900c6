//! A pool's side of a shared limit: what it has been granted, and what it has yet to report.
//!
//! An attempt starts only while a permit is in hand, and a permit that no attempt takes goes straight back. Whoever owns
//! the scheduler carries its demand out and the answers back, so nothing here knows where permits come from.

mod keys;
mod want;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub use keys::Refusal;
use keys::SharedKeys;
use want::Spending;
pub use want::{
    Closure, Delay, Demand, Detail, Holding, KeyName, Outline, Reading, Returns, Role, SharedKey, Want, key_name,
};

use super::keys::Keys;
use super::limits::{Block, Blocker, Cost, Figures, Need, SlotNeed};
use super::protocol::{KeyId, Millis, NEVER, NO_KEY, TaskId, UNLIMITED};
use super::queue::{Lane, Rank};
use super::task::{Scope, Task};

#[derive(Default)]
pub struct Sharing {
    pub outline: Outline,
    pub keys: SharedKeys,
    /// When the shared windows allow a start, if nobody will say so.
    pub ask_again_at: Option<Millis>,
    /// When the next exchange is due, for a limit that has no timer of its own.
    pub polls_at: Option<Millis>,
    /// A cooldown is why there is no permit. This only names the blocker.
    pub is_cooling: bool,
    /// It is known only while something waits, since only then does the limit say when it has changed.
    pub closure: Option<Closure>,
    /// The permit that has just been granted, and the only key that it serves if the limit has keys.
    in_hand: Option<(Want, Option<KeyId>)>,
    returns: Returns,
    /// The attempts that have a permit and have not been called, in the pool's own numbering of quotas.
    pending: Holding,
    spendings: Vec<Spending>,
    readings: Vec<Reading>,
    /// The waiters with a `max_wait` of 0, which get one try for a permit. Each has a serial number.
    single_tries: VecDeque<(u64, TaskId)>,
    single_try_of: BTreeMap<TaskId, u64>,
    serial: u64,
}

/// What an attempt asks of a shared limit.
#[derive(Clone, Copy)]
pub struct Ask<'a> {
    /// What it needs of the pool.
    pub need: Need<'a>,
    pub key: KeyId,
    pub key_slots: SlotNeed,
    pub rank: Rank,
}

impl<'a> Ask<'a> {
    pub fn of(task: &'a Task, lane: Lane) -> Self {
        let rank = if lane == Lane::Main && !task.is_deferred { task.rank } else { Rank::HIGHEST };
        Self { need: task.need(lane, Scope::Pool), key: task.key, key_slots: lane.key_slots(), rank }
    }

    fn weight(&self) -> u64 {
        if self.need.slots == SlotNeed::Free { self.need.weight } else { 0 }
    }

    fn key_weight(&self) -> u64 {
        if self.key == NO_KEY || self.key_slots == SlotNeed::Held { 0 } else { self.need.weight }
    }
}

impl From<SlotNeed> for Role {
    fn from(key_slots: SlotNeed) -> Self {
        match key_slots {
            SlotNeed::Held => Self::Retry,
            SlotNeed::Borrowed => Self::Borrower,
            SlotNeed::Free => Self::Waiter,
        }
    }
}

impl Sharing {
    pub fn want(&self, ask: Ask) -> Want {
        let detail = || Detail {
            role: ask.key_slots.into(),
            key: self.keys.find(ask.key).filter(|_| self.outline.has_keys).cloned(),
            key_weight: ask.key_weight(),
            cost: self.outline.renumber(ask.need.cost, 1.0),
        };
        Want { weight: ask.weight(), rank: ask.rank, detail: self.outline.is_detailed.then(detail).map(Arc::new) }
    }

    /// Holds a permit for the attempts that are next. It goes straight back if its key has been forgotten.
    pub fn receive(&mut self, permit: Want) {
        debug_assert!(self.in_hand.is_none(), "permits are handed out one at a time");
        match self.keys.id_of(&permit) {
            Some(key) => self.in_hand = Some((permit, self.outline.has_keys.then_some(key))),
            None => self.returns += Returns::unused(permit.weight),
        }
    }

    pub fn has_pending_call(&self) -> bool {
        self.pending.starts > 0
    }

    pub fn has_permit(&self) -> bool {
        self.in_hand.is_some()
    }

    /// The key of the permit in hand, if it serves no other.
    pub fn permit_key(&self) -> Option<KeyId> {
        self.in_hand.as_ref()?.1
    }

    /// `None` if the permit in hand covers the attempt.
    pub fn block(&self, ask: Ask) -> Option<Block> {
        let covers = |(permit, _): &(Want, _)| {
            let mut due = self.outline.renumber(ask.need.cost, 0.0).into_iter().zip(permit.cost());
            let fits_key = |it: &Detail| ask.key_weight() <= it.key_weight && Role::from(ask.key_slots) <= it.role;
            let fits_detail = |it: &Detail| (it.key.is_none() || fits_key(it)) && due.all(|(due, paid)| due <= *paid);
            ask.weight() <= permit.weight && permit.detail.as_deref().is_none_or(fits_detail)
        };
        let block = Block { by: Blocker::Shared, until: self.ask_again_at.unwrap_or(NEVER) };
        (!self.in_hand.as_ref().is_some_and(covers)).then_some(block)
    }

    /// An attempt starts on the permit in hand, which covers it.
    pub fn spend_permit(&mut self, ask: Ask) {
        let (permit, _) = self.in_hand.take().expect("a permit is in hand");
        self.returns.weight += permit.weight - ask.weight();
        self.pending.add(&Holding::of_attempt(ask.need.cost));
        self.keys.update_pending(ask.key, ask.need.cost, Holding::add);
    }

    /// Returns whether a permit was still in hand.
    pub fn return_permit(&mut self) -> bool {
        self.in_hand.take().inspect(|(permit, _)| self.returns += Returns::unused(permit.weight)).is_some()
    }

    pub fn return_weight(&mut self, weight: u64) {
        self.returns.weight += weight;
    }

    /// An attempt that had a permit was called at this time, or without one, never will be.
    pub fn end_pending(&mut self, key: KeyId, cost: &Cost, called_at: Option<Millis>) {
        self.pending.subtract(&Holding::of_attempt(cost));
        self.keys.update_pending(key, cost, Holding::subtract);
        *(if called_at.is_some() { &mut self.returns.started } else { &mut self.returns.unstarted }) += 1;
        called_at.inspect(|at| self.spend(key, *at, 1, cost));
    }

    /// A call, or with no `starts` a correction of its cost.
    pub fn spend(&mut self, key: KeyId, at: Millis, starts: u64, cost: &Cost) {
        if self.outline.is_detailed {
            let key = self.keys.find(key).filter(|_| self.outline.has_keys).cloned();
            self.spendings.push(Spending { key, at, starts, cost: self.outline.renumber(cost, starts as f64) });
        }
    }

    /// A server has said what is left of this key's quotas, or with `NO_KEY` of the whole limit's.
    pub fn report_remaining(&mut self, key: KeyId, figures: &Figures, called_at: Millis, cost: &Cost) {
        let figures = self.outline.numbers.map(|number| figures[number?]);
        let shared_key = self.keys.find(key).filter(|_| self.outline.has_keys).cloned();
        if figures.iter().any(Option::is_some) && (key == NO_KEY || shared_key.is_some()) {
            self.readings.push(Reading { key: shared_key, figures, called_at, cost: self.outline.renumber(cost, 1.0) });
        }
    }

    /// When time will let a task of this key through, if the limit has said.
    pub fn opens_at(&self, key: KeyId) -> Option<Millis> {
        let of_key = self.keys.refusal(key).and_then(|refusal| refusal.closure);
        self.closure.into_iter().chain(of_key).map(|closure| closure.until).reduce(f64::max)
    }

    /// Until when the key, or for `NO_KEY` the whole limit, is sure to block this cost.
    pub fn certain_closure(&self, key: KeyId, cost: &Cost) -> Option<Block> {
        let (closure, is_cooling) = match key {
            NO_KEY => (self.closure?, self.is_cooling),
            _ => self.keys.refusal(key).and_then(|refusal| Some((refusal.closure?, refusal.is_cooling)))?,
        };
        let applies = closure.quota.is_none_or(|(quota, amount)| self.outline.renumber(cost, 1.0)[quota] >= amount);
        let by = if is_cooling { Blocker::Cooldown } else { Blocker::Shared };
        (closure.is_certain && applies).then_some(Block { by, until: closure.until })
    }

    /// How many slots the shared limit gives this key, in all pools together.
    pub fn concurrency_of(&self, key: KeyId) -> u64 {
        let key = self.keys.find(key).filter(|_| self.outline.has_keys);
        key.map_or(UNLIMITED, |key| {
            key.overrides.as_ref().and_then(|it| it.concurrency).unwrap_or(self.outline.key_concurrency)
        })
    }

    /// The key's share of the shared limit.
    pub fn share_of(&self, key: KeyId) -> f64 {
        let own = self.keys.find(key).and_then(|key| key.overrides.as_ref()?.share);
        own.or(self.outline.key_share).unwrap_or(1.0)
    }

    /// The waiter is turned away if the limit has no permit for it at once.
    pub fn begin_single_try(&mut self, id: TaskId) {
        self.serial += 1;
        self.single_tries.push_back((self.serial, id));
        self.single_try_of.insert(id, self.serial);
    }

    /// The waiter has left the queue.
    pub fn end_single_try(&mut self, id: TaskId) {
        self.single_try_of.remove(&id);
    }

    /// The next waiter whose try, numbered `up_to` at most, has had its answer and no permit.
    pub fn next_failed_try(&mut self, up_to: u64) -> Option<TaskId> {
        while let Some(&(serial, id)) = self.single_tries.front().filter(|(serial, _)| *serial <= up_to) {
            self.single_tries.pop_front();
            if self.single_try_of.get(&id) == Some(&serial) {
                return Some(id);
            }
        }
        None
    }

    pub fn next_deadline(&self) -> Millis {
        self.keys.next_opening().min(self.polls_at.unwrap_or(NEVER))
    }

    /// All that has happened since the last report. What waits is for the scheduler to fill in. Up to `kept` of the weight
    /// that is free to go back is left for a later report.
    pub fn take_report(&mut self, keys: &Keys, kept: u64, now: Millis) -> Demand {
        let kept = Returns { weight: kept.min(self.returns.weight), ..Returns::default() };
        self.returns.weight -= kept.weight;
        Demand {
            now: self.spendings.iter().map(|spending| spending.at).fold(now, f64::max),
            returns: std::mem::replace(&mut self.returns, kept),
            reserved_cost: self.outline.renumber(&self.pending.cost, self.pending.starts as f64),
            keys: self.keys.take_reports(keys, &self.outline),
            spendings: std::mem::take(&mut self.spendings),
            readings: std::mem::take(&mut self.readings),
            single_try: self.single_tries.back().map(|(serial, _)| *serial),
            ..Demand::default()
        }
    }
}
