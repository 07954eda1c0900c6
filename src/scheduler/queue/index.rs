//! Waiters in order: who is next, and who goes when there are too many.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Place;
use super::line::{Line, Rank};
use super::order::{Direction, Order};
use crate::scheduler::limits::{Block, Blocker};
use crate::scheduler::list::{Links, List};
use crate::scheduler::policy::fair::Shares;
use crate::scheduler::protocol::{KeyId, Millis, NO_KEY, TaskId};
use crate::scheduler::table::Table;
use crate::wire::codes;

/// An estimate looks at no more waiters or priorities than this, so that a refusal stays cheap behind any backlog.
const MOST_SEEN: usize = 100;

codes! {
    /// What a full queue does with a newcomer.
    pub enum Overflow {
        Reject,
        DropLowest,
        DropOldest,
    }
}

/// The waiters of one key, or those without a key.
#[derive(Default)]
struct Group {
    evictable: Line,
    /// Kept apart, so that eviction never has to step over them.
    pinned: Line,
    len: u64,
    evictable_len: u64,
    /// Its own, so that an overloaded key turns round and the others do not.
    direction: Direction,
    /// A waiter that room is being gathered for. Newest first, every lighter newcomer would pass it.
    gathering: Option<TaskId>,
    /// Its next waiter, while its key lets that through.
    nominee: Option<(TaskId, Place)>,
}

#[derive(Default)]
pub struct Index {
    order: Order,
    direction: Direction,
    places: Table<Place>,
    arrivals: u64,
    groups: Table<Group>,
    group_links: Links,
    /// The groups' nominees, by rank and arrival: the evictable ones, and the pinned. `shares` has them instead, if it is there.
    nominees: [BTreeMap<(Rank, u64), TaskId>; 2],
    shares: Option<Box<Shares>>,
    evictable_nominees: u64,
    /// The evictable waiters of all the groups that have nominees, for when the whole queue is full.
    evictable: Line,
    evictable_links: Links,
    by_arrival: List,
    arrival_links: Links,
    /// The key for one of whose waiters room is being gathered.
    gathering: Option<KeyId>,
    waiters: u64,
    len: u64,
    len_by_kind: Table<u64>,
    len_by_batch: Table<u32>,
}

impl Index {
    pub(super) fn new(order: Order, shares: Option<Shares>) -> Self {
        Self { order, shares: shares.map(Box::new), ..Self::default() }
    }

    /// The number of waiters, with those of one batch counted as one.
    #[inline]
    pub fn len(&self) -> u64 {
        self.len
    }

    /// The number of waiters, with each item counted.
    #[inline]
    pub fn waiters(&self) -> u64 {
        self.waiters
    }

    pub fn len_of(&self, key: KeyId) -> u64 {
        self.groups.get(key).map_or(0, |group| group.len)
    }

    pub fn len_by_kind(&self) -> impl Iterator<Item = u64> {
        self.len_by_kind.values().copied()
    }

    #[inline]
    pub fn contains(&self, id: TaskId) -> bool {
        self.places.get(id).is_some_and(|place| place.arrival > 0)
    }

    pub fn place(&self, id: TaskId) -> Place {
        self.places[id]
    }

    pub fn shares(&self) -> Option<&Shares> {
        self.shares.as_deref()
    }

    /// Begins or stops sharing fairly. Every key has to be refreshed afterwards.
    pub(super) fn set_shares(&mut self, shares: Option<Shares>) {
        let mut waiters: Vec<_> = self.oldest_first().map(|id| (id, self.places[id])).collect();
        waiters.sort_by_key(|(_, place)| place.arrival);
        waiters.iter().for_each(|(id, _)| _ = self.leave_group(*id));
        (0..self.groups.end()).for_each(|key| self.groups[key].nominee = None);
        (self.nominees, self.evictable_nominees, self.shares) = (Default::default(), 0, shares.map(Box::new));
        waiters.into_iter().for_each(|(id, place)| self.join_group(id, place));
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = TaskId> {
        self.arrival_links.iter(self.by_arrival)
    }

    pub fn all_of(&self, key: KeyId) -> Vec<TaskId> {
        self.each_of(key).collect()
    }

    /// How many waiters a newcomer of this rank would not pass: of one key, or with `NO_KEY` of all.
    pub fn len_ahead(&self, key: KeyId, rank: Rank) -> u64 {
        let behind = |line: &Line| line.below(rank).take(MOST_SEEN).map(List::len).sum::<u64>();
        let own = self.groups.get(key).map_or(0, |group| behind(&group.evictable));
        match key {
            NO_KEY => self.len - behind(&self.evictable) - if self.has_nominee_for(NO_KEY) { 0 } else { own },
            _ => self.len_of(key) - own,
        }
    }

    /// A sample of those waiters, which has all of them in a short queue.
    pub fn some_ahead(&self, key: KeyId, rank: Rank) -> impl Iterator<Item = TaskId> {
        let (all, own) =
            if key == NO_KEY { (Some(self.oldest_first()), None) } else { (None, Some(self.each_of(key))) };
        let seen = all.into_iter().flatten().chain(own.into_iter().flatten()).take(MOST_SEEN);
        seen.filter(move |id| self.places[*id].is_pinned || self.places[*id].rank >= rank)
    }

    fn each_of(&self, key: KeyId) -> impl Iterator<Item = TaskId> {
        let lines =
            self.groups.get(key).into_iter().flat_map(|group| group.pinned.lists().chain(group.evictable.lists()));
        lines.flat_map(|list| self.group_links.iter(list))
    }

    /// The waiter to start next, of those that their keys let through.
    #[inline]
    pub fn next(&self) -> Option<TaskId> {
        let next = match &self.shares {
            Some(shares) => shares.next(self.direction.newest_first),
            None => self.direction.first(&self.places, self.head(NO_KEY, self.direction), self.best_nominee()),
        }?;
        let gathering =
            self.gathering.and_then(|key| self.nominee_of(key).filter(|id| self.groups[key].gathering == Some(*id)));
        Some(gathering.filter(|id| self.places[*id].rank >= self.places[next].rank).unwrap_or(next))
    }

    /// The next waiter of one key, whatever its limits say.
    pub fn first_of(&self, key: KeyId) -> Option<TaskId> {
        self.head(key, self.groups.get(key)?.direction)
    }

    /// A key's next waiter, and then a guess at the order of its others.
    pub fn starting_with(&self, first: TaskId) -> impl Iterator<Item = TaskId> {
        let Group { pinned, evictable, direction, .. } = &self.groups[self.places[first].key];
        let pinned = pinned.lists().flat_map(|list| self.group_links.iter(list));
        let others = evictable.lists().flat_map(|list| self.group_links.iter_from_end(list, direction.newest_first));
        std::iter::once(first).chain(pinned.chain(others).filter(move |id| *id != first))
    }

    /// The next waiter of one key, if its key lets it through.
    pub fn nominee_of(&self, key: KeyId) -> Option<TaskId> {
        if self.has_nominee_for(key) { Some(self.groups.get(key)?.nominee?.0) } else { self.head(key, self.direction) }
    }

    /// Whether the waiters of this key are reached through its nominee.
    #[inline]
    pub(super) fn has_nominee_for(&self, key: KeyId) -> bool {
        key != NO_KEY || self.shares.is_some()
    }

    #[inline]
    pub(super) fn push(&mut self, id: TaskId, place: Place) {
        debug_assert!(!self.contains(id), "a task waits once");
        self.join_group(id, place);
        self.arrival_links.push(&mut self.by_arrival, id);
        self.waiters += 1;
        let is_first = place.batch.is_none_or(|batch| {
            *self.len_by_batch.entry(batch) += 1;
            self.len_by_batch[batch] == 1
        });
        self.len += u64::from(is_first);
        *self.len_by_kind.entry(place.kind.into()) += u64::from(is_first);
    }

    /// Returns where it stood, if it was here.
    #[inline]
    pub(super) fn remove(&mut self, id: TaskId) -> Option<Place> {
        let place = self.leave_group(id)?;
        self.arrival_links.remove(&mut self.by_arrival, id);
        self.waiters -= 1;
        let is_last = place.batch.is_none_or(|batch| {
            self.len_by_batch[batch] -= 1;
            self.len_by_batch[batch] == 0
        });
        self.len -= u64::from(is_last);
        self.len_by_kind[place.kind.into()] -= u64::from(is_last);
        Some(place)
    }

    /// Returns its key, if it was here.
    pub(super) fn set_rank(&mut self, id: TaskId, rank: Rank) -> Option<KeyId> {
        let place = self.leave_group(id)?;
        self.join_group(id, Place { rank, ..place });
        Some(place.key)
    }

    /// Nominates the key's next waiter, or returns what blocks it.
    pub(super) fn refresh(
        &mut self,
        key: KeyId,
        has_one_slot: bool,
        now: Millis,
        block: impl Fn(TaskId) -> Option<Block>,
    ) -> Option<Block> {
        if !self.has_nominee_for(key) {
            return None;
        }
        let group = self.groups.entry(key);
        group.direction.observe(self.order, group.evictable_len > 0, now);
        if self.order == Order::FifoUntilLate {
            group.direction.newest_first =
                !has_one_slot && (group.direction.newest_first || self.direction.newest_first);
        }
        let head = self.head(key, self.groups[key].direction);
        let block = head.and_then(block);
        let group = &mut self.groups[key];
        if group.direction.may_pass(self.order) && block.is_some_and(|block| block.by == Blocker::Quota) {
            group.gathering = head;
        }
        let nominee = head.filter(|_| block.is_none()).map(|id| (id, self.places[id]));
        let before = std::mem::replace(&mut group.nominee, nominee);
        let is_evictable =
            |nominee: Option<(TaskId, Place)>| u64::from(nominee.is_some_and(|(_, place)| !place.is_pinned));
        self.evictable_nominees = self.evictable_nominees + is_evictable(nominee) - is_evictable(before);
        if let Some(shares) = &mut self.shares {
            shares.nominate(key, nominee.map(|(id, place)| (place.rank.between_keys(), place.arrival, id)));
        } else if nominee.map(|(_, place)| place.arrival) != before.map(|(_, place)| place.arrival) {
            before.inspect(|(_, it)| _ = self.nominees[usize::from(it.is_pinned)].remove(&(it.rank, it.arrival)));
            nominee.inspect(|(id, it)| _ = self.nominees[usize::from(it.is_pinned)].insert((it.rank, it.arrival), *id));
        }
        block
    }

    /// Neither a started batch nor a waiter that its key blocks says that the queue does not keep up.
    #[inline]
    pub(super) fn observe(&mut self, now: Millis) {
        if self.order != Order::Fifo {
            let without_key =
                !self.has_nominee_for(NO_KEY) && self.groups.get(NO_KEY).is_some_and(|it| it.evictable_len > 0);
            self.direction.observe(self.order, without_key || self.evictable_nominees > 0, now);
        }
    }

    #[inline]
    pub(super) fn note_start(&mut self, id: TaskId) {
        if self.order != Order::Fifo {
            let Place { key, is_pinned, .. } = self.places[id];
            (self.direction.batch_went_last, self.groups[key].direction.batch_went_last) = (is_pinned, is_pinned);
        }
    }

    /// A task that had started has been lost by waiting, or has ended in time.
    #[inline]
    pub(super) fn note_end(&mut self, key: KeyId, is_lost: bool) {
        if !self.is_held_by_key(key) {
            self.direction.note_end(is_lost);
        }
        self.groups.entry(key).direction.note_end(is_lost);
    }

    /// A waiter is about to be lost. That speaks against the order only if nobody has waited longer.
    pub(super) fn note_lost(&mut self, id: TaskId) {
        let key = self.places[id].key;
        if self.by_arrival.oldest() == Some(id) && !self.is_held_by_key(key) {
            self.direction.note_end(true);
        }
        if self.head(key, Direction::default()) == Some(id) {
            self.groups[key].direction.note_end(true);
        }
    }

    /// A backlog behind a key's own limits says nothing of the order among the other keys.
    fn is_held_by_key(&self, key: KeyId) -> bool {
        key != NO_KEY && self.groups.get(key).is_some_and(|group| group.len > 0 && group.nominee.is_none())
    }

    /// Keeps newer waiters from passing this one. In arrival order nobody would anyway.
    #[inline]
    pub(super) fn gather_for(&mut self, id: TaskId) {
        let key = self.places[id].key;
        if self.direction.may_pass(self.order)
            || self.groups[key].direction.may_pass(self.order)
            || self.shares.is_some()
        {
            (self.gathering, self.groups[key].gathering) = (Some(key), Some(id));
        }
    }

    /// `change` also hears whether the newest go first. Returns whether keys share fairly.
    pub(super) fn update_shares(&mut self, change: impl FnOnce(&mut Shares, bool)) -> bool {
        self.shares.as_deref_mut().map(|shares| change(shares, self.direction.newest_first)).is_some()
    }

    pub(super) fn shrink_places(&mut self) {
        debug_assert!(self.waiters == 0, "nobody has a place");
        (self.places, self.group_links, self.evictable_links, self.arrival_links) = Default::default();
    }

    /// Who must go, now that `newcomer` has joined a full queue. It may be the newcomer itself.
    pub fn victim(&self, overflow: Overflow, newcomer: TaskId) -> TaskId {
        let victim = self.victim_among(self.evictable_lines(), overflow).unwrap_or(newcomer);
        let Some((most, longest)) = self.shares.as_ref().and_then(|shares| shares.longest()) else { return victim };
        let (rank, key) = (|id: TaskId| self.places[id].rank, |id: TaskId| self.places[id].key);
        let length = |id: TaskId| self.groups[key(id)].evictable_len;
        let end = if overflow == Overflow::Reject { Overflow::DropLowest } else { overflow };
        let of_longest = self.victim_of_key(longest, end).filter(|_| most > length(newcomer));
        match of_longest.filter(|id| rank(*id) <= rank(newcomer)) {
            Some(id) => id,
            // Among equals, a key does not make room at the cost of one that has less.
            None if rank(victim) == rank(newcomer) && length(victim) < length(newcomer) => {
                self.victim_of_key(key(newcomer), overflow).unwrap_or(newcomer)
            }
            None => victim,
        }
    }

    /// Who must go from a key's full queue. `None` stands for the newcomer.
    pub fn victim_of_key(&self, key: KeyId, overflow: Overflow) -> Option<TaskId> {
        self.victim_among(self.groups.get(key).map(|group| &group.evictable).into_iter(), overflow)
    }

    /// Whether a newcomer of this rank could take another's place in a full queue.
    pub fn has_victim_for(&self, overflow: Overflow, rank: Rank) -> bool {
        let evicts_equals = overflow == Overflow::DropOldest || self.shares.is_some();
        let lowest = self.victim_among(self.evictable_lines(), overflow).map(|id| self.places[id].rank);
        lowest.is_some_and(|lowest| lowest < rank || (evicts_equals && lowest == rank))
    }

    fn evictable_lines(&self) -> impl Iterator<Item = &Line> {
        self.groups.get(NO_KEY).map(|group| &group.evictable).into_iter().chain([&self.evictable])
    }

    fn victim_among<'a>(&self, lines: impl Iterator<Item = &'a Line>, overflow: Overflow) -> Option<TaskId> {
        let (lowest, place) = (lines.map(Line::lowest), |id: &TaskId| self.places[*id]);
        match overflow {
            Overflow::Reject => None,
            Overflow::DropOldest => {
                lowest.filter_map(List::oldest).min_by_key(|id| (place(id).rank, place(id).arrival))
            }
            Overflow::DropLowest => {
                lowest.filter_map(List::newest).min_by_key(|id| (place(id).rank, Reverse(place(id).arrival)))
            }
        }
    }

    /// The first waiter of a group, whatever its key's limits say.
    #[inline]
    fn head(&self, key: KeyId, direction: Direction) -> Option<TaskId> {
        let Group { evictable, pinned, gathering, .. } = self.groups.get(key)?;
        let first = direction.first(&self.places, direction.end_of(evictable.highest()), pinned.highest().oldest())?;
        Some(gathering.filter(|id| self.places[*id].rank >= self.places[first].rank).unwrap_or(first))
    }

    #[inline]
    fn best_nominee(&self) -> Option<TaskId> {
        let best = |nominees: &BTreeMap<(Rank, u64), TaskId>, newest_first: bool| {
            let ((rank, _), newest) = nominees.last_key_value()?;
            let ((lowest_rank, _), oldest) = nominees.first_key_value()?;
            match (newest_first, rank == lowest_rank) {
                (true, _) => Some(*newest),
                (false, true) => Some(*oldest),
                (false, false) => nominees.range((*rank, 0)..).next().map(|(_, id)| *id),
            }
        };
        let [evictable, pinned] = &self.nominees;
        if evictable.is_empty() && pinned.is_empty() {
            return None;
        }
        self.direction.first(&self.places, best(evictable, self.direction.newest_first), best(pinned, false))
    }

    #[inline(always)]
    fn join_group(&mut self, id: TaskId, place: Place) {
        self.arrivals += 1;
        *self.places.entry(id) = Place { arrival: self.arrivals, ..place };
        let group = self.groups.entry(place.key);
        group.len += 1;
        if place.is_pinned {
            return group.pinned.push(&mut self.group_links, place.rank, id);
        }
        group.evictable.push(&mut self.group_links, place.rank, id);
        group.evictable_len += 1;
        if let Some(shares) = &mut self.shares {
            shares.resize(place.key, group.evictable_len - 1, group.evictable_len);
        }
        if self.has_nominee_for(place.key) {
            self.evictable.push(&mut self.evictable_links, place.rank, id);
        }
    }

    #[inline(always)]
    fn leave_group(&mut self, id: TaskId) -> Option<Place> {
        let place = std::mem::take(self.places.get_mut(id).filter(|place| place.arrival > 0)?);
        let group = &mut self.groups[place.key];
        group.len -= 1;
        if group.gathering.take_if(|gathering| *gathering == id).is_some() {
            self.gathering.take_if(|key| *key == place.key);
        }
        if place.is_pinned {
            group.pinned.remove(&mut self.group_links, place.rank, id);
            return Some(place);
        }
        group.evictable.remove(&mut self.group_links, place.rank, id);
        group.evictable_len -= 1;
        if let Some(shares) = &mut self.shares {
            shares.resize(place.key, group.evictable_len + 1, group.evictable_len);
        }
        if self.has_nominee_for(place.key) {
            self.evictable.remove(&mut self.evictable_links, place.rank, id);
        }
        Some(place)
    }
}
