//! The waiters: who is next, and who goes when there are too many.

mod costs;
mod eviction;
mod fair;
mod group;
mod key;
mod keys;
mod line;
pub mod list;
mod order;

pub use costs::Costs;
pub use eviction::Overflow;
use group::Group;
use key::Key;
use keys::Keys;
pub use line::Rank;
use list::{Links, List};
use order::Direction;
pub use order::Order;

use super::limits::{Blocker, Limit, Need};
use super::message::{KeyId, KeySettings, Load, Millis, NO_KEY, Ticket};
use crate::stats::KindId;

/// How a waiter joins.
#[derive(Clone, Copy)]
pub struct Entry {
    pub rank: Rank,
    pub load: Load,
    pub kind: KindId,
    /// The waiters of one batch count as one.
    pub batch: Option<Ticket>,
    /// It cannot be evicted.
    pub pinned: bool,
    /// `take_held` names it when its key holds it back.
    pub watches_key: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Place {
    rank: Rank,
    /// From 1. It is 0 for a ticket that is not in the queue.
    arrival: u64,
    key: KeyId,
    kind: KindId,
    pinned: bool,
    watches_key: bool,
    is_of_batch: bool,
}

impl Place {
    fn standing(self) -> (Rank, u64) {
        (self.rank, self.arrival)
    }
}

#[derive(Default)]
pub struct Queue {
    places: Vec<Place>,
    pub costs: Costs,
    links: Links,
    keyless: Group,
    keys: Keys,
    /// Everyone, whatever the priority.
    by_arrival: List,
    arrival_links: Links,
    arrivals: u64,
    len: u64,
    len_by_kind: Vec<u32>,
    tickets: u64,
    /// By ticket: the batch of a waiter, and how many waiters a batch has.
    batch_of: Vec<Ticket>,
    waiters_of: Vec<u32>,
    order: Order,
    direction: Direction,
    /// A heavy waiter that room is being gathered for. Newest first, or fairly, lighter newcomers would pass it.
    gathering: Option<Ticket>,
    now: Millis,
}

impl Queue {
    pub fn new(per_key: Option<KeySettings>, is_fair: bool, order: Order, now: Millis) -> Self {
        let mut queue = Self { order, now, ..Self::default() };
        queue.keys.defaults = per_key.map(Box::new);
        queue.keys.fair = is_fair.then(Box::default);
        queue
    }

    #[inline]
    pub fn is_fair(&self) -> bool {
        self.keys.fair.is_some()
    }

    /// Whether it keeps anything for this key. To share fairly, the tasks without a key count as one.
    #[inline]
    pub fn tracks(&self, key: KeyId) -> bool {
        key != NO_KEY || self.is_fair()
    }

    /// Of a key that has had a waiter.
    pub fn key(&self, id: KeyId) -> &Key {
        self.keys.get(id)
    }

    pub fn find_key(&self, id: KeyId) -> Option<&Key> {
        (id != NO_KEY && (id as usize) < self.keys.end()).then(|| self.keys.get(id))
    }

    #[inline]
    pub fn update_key<T>(&mut self, id: KeyId, change: impl FnOnce(&mut Key) -> T) -> T {
        let key = self.keys.get_mut(id);
        key.limits.advance(self.now);
        let result = change(key);
        self.renew_offer(id);
        result
    }

    pub fn key_blocks_until(&mut self, id: KeyId, need: Need) -> Option<Millis> {
        let limits = &mut self.keys.get_mut(id).limits;
        limits.advance(self.now);
        limits.blocks_until(need)
    }

    pub fn largest_table(&self) -> usize {
        self.keys.end().max(self.places.len())
    }

    pub fn remembers_any_key(&self) -> bool {
        (0..self.keys.end() as KeyId).any(|id| self.key(id).limits.remembers_until().is_some_and(|at| at > self.now))
    }

    /// When time will next let a key's waiter through.
    pub fn next_opening(&self) -> Millis {
        self.keys.openings.next()
    }

    /// What the key has used for its share, where keys share fairly.
    pub fn tally(&mut self, key: KeyId, rank: Rank) -> f64 {
        if self.is_fair() { self.keys.get_mut(key).account.tally(rank) } else { 0.0 }
    }

    /// A task of this key starts, and uses this much of whatever is scarce.
    pub fn charge(&mut self, key: KeyId, rank: Rank, usage: f64, is_item: bool) {
        self.keys.charge(key, rank, usage, is_item, self.direction.newest_first);
        self.renew_offer(key);
    }

    /// Whether the task of this key that starts has nobody behind it.
    pub fn is_alone(&self, key: KeyId, is_item: bool) -> bool {
        self.keys.is_last(key, is_item) && !self.keys.offers_any()
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn len_by_kind(&self) -> &[u32] {
        &self.len_by_kind
    }

    /// By `Blocker`: the waiters that their keys hold back. Each of a batch's counts.
    pub fn held_by_keys(&self) -> Option<&[u64; Blocker::COUNT]> {
        self.keys.held_counts.as_deref()
    }

    /// The same waiters, and the rest.
    pub fn tickets(&self) -> u64 {
        self.tickets
    }

    /// Of a key that has had a waiter.
    pub fn len_of(&self, key: KeyId) -> u64 {
        self.keys.get(key).queued
    }

    #[inline]
    pub fn contains(&self, ticket: Ticket) -> bool {
        self.places.get(ticket as usize).is_some_and(|place| place.arrival > 0)
    }

    /// Whether the first is in the queue, and joined it before the second.
    pub fn precedes(&self, first: Ticket, second: Ticket) -> bool {
        self.contains(first) && self.places[first as usize].arrival < self.places[second as usize].arrival
    }

    /// Joins the back of its priority.
    #[inline]
    pub fn push(&mut self, ticket: Ticket, Entry { rank, load, kind, batch, pinned, watches_key }: Entry) {
        let (key, watches_key) = (load.key, watches_key && self.tracks(load.key));
        let place = Place { rank, arrival: 0, key, kind, pinned, watches_key, is_of_batch: batch.is_some() };
        self.join_group(ticket, place, load.weight);
        self.arrival_links.push(&mut self.by_arrival, ticket);
        self.tickets += 1;
        if let Some(batch) = batch {
            let others = self.waiters_of.get(batch as usize).copied().unwrap_or(0);
            put(&mut self.batch_of, ticket, batch);
            put(&mut self.waiters_of, batch, others + 1);
            if others > 0 {
                return;
            }
        }
        self.len += 1;
        match self.len_by_kind.get_mut(usize::from(kind)) {
            Some(len) => *len += 1,
            None => grow(&mut self.len_by_kind, kind.into(), 1),
        }
    }

    /// Does nothing if it is not in the queue.
    #[inline]
    pub fn remove(&mut self, ticket: Ticket) {
        if !self.contains(ticket) {
            return;
        }
        let place = self.leave_group(ticket);
        if self.tracks(place.key) {
            self.renew_offer(place.key);
        }
        self.arrival_links.remove(&mut self.by_arrival, ticket);
        self.tickets -= 1;
        if place.is_of_batch {
            let waiters = &mut self.waiters_of[self.batch_of[ticket as usize] as usize];
            *waiters -= 1;
            if *waiters > 0 {
                return;
            }
        }
        self.len -= 1;
        self.len_by_kind[usize::from(place.kind)] -= 1;
    }

    /// To the back of that priority, if it is in the queue. It stays as old as it was.
    pub fn set_rank(&mut self, ticket: Ticket, rank: Rank, weight: u64) {
        if self.contains(ticket) {
            let place = self.leave_group(ticket);
            self.join_group(ticket, Place { rank, ..place }, weight);
        }
    }

    #[inline(always)]
    fn join_group(&mut self, ticket: Ticket, place: Place, weight: u64) {
        self.arrivals += 1;
        let place = Place { arrival: self.arrivals, ..place };
        put(&mut self.places, ticket, place);
        if !self.tracks(place.key) {
            self.keyless.push(&mut self.links, place, ticket);
        } else {
            self.keys.push(&mut self.links, place, ticket, weight);
            self.renew_offer(place.key);
        }
    }

    /// Its key's offer is then out of date.
    #[inline(always)]
    fn leave_group(&mut self, ticket: Ticket) -> Place {
        let place = std::mem::take(&mut self.places[ticket as usize]);
        if !self.tracks(place.key) {
            self.keyless.remove(&mut self.links, place, ticket);
        } else {
            self.keys.remove(&mut self.links, place, ticket);
        }
        self.gathering.take_if(|gathering| *gathering == ticket);
        place
    }

    /// A waiter with this load has started.
    #[inline]
    pub fn occupy(&mut self, load: Load) {
        if self.tracks(load.key) {
            self.update_key(load.key, |key| key.limits.occupy(load.weight));
        }
    }

    #[inline]
    pub fn vacate(&mut self, load: Load) {
        if self.tracks(load.key) {
            self.update_key(load.key, |key| key.limits.vacate(load.weight));
        }
    }

    /// A key hears of the time by itself only when that lets its own next waiter through.
    pub fn advance_key_of(&mut self, ticket: Ticket) {
        let key = self.places[ticket as usize].key;
        if key != NO_KEY {
            self.keys.get_mut(key).limits.advance(self.now);
        }
    }

    /// Whether every limit of its key lets this waiter through.
    pub fn key_allows(&self, ticket: Ticket) -> bool {
        let key = self.places[ticket as usize].key;
        key == NO_KEY || self.keys.allows(key, self.keys.need_of(ticket, &self.costs))
    }

    /// Whether its key has the slots for it.
    pub fn fits_key(&self, load: Load) -> bool {
        load.key == NO_KEY || self.keys.get(load.key).limits.slots.fits(load.weight)
    }

    #[inline]
    pub fn any_held(&self) -> bool {
        !self.keys.held.is_empty()
    }

    /// Its key holds this waiter back, though it may let others through.
    pub fn note_held(&mut self, ticket: Ticket) {
        self.keys.report_held(&mut self.places[ticket as usize], ticket);
    }

    pub fn take_held(&mut self) -> Option<Ticket> {
        self.keys.held.pop()
    }

    pub fn oldest(&self) -> Option<Ticket> {
        self.by_arrival.oldest()
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = Ticket> {
        self.arrival_links.iter(self.by_arrival)
    }

    pub fn all(&self) -> Vec<Ticket> {
        self.oldest_first().collect()
    }

    /// Of a key that has had a waiter.
    pub fn all_of(&self, key: KeyId) -> Vec<Ticket> {
        let Group { evictable, pinned } = &self.keys.get(key).group;
        pinned.lists().chain(evictable.lists()).flat_map(|list| self.links.iter(list)).collect()
    }

    /// The waiter to start next, of those that their key does not hold back.
    #[inline]
    pub fn next(&self) -> Option<Ticket> {
        let Self { direction, places, .. } = self;
        let next = direction.first(places, self.keyless.next(*direction, places), self.keys.next(*direction, places));
        let stays_first = |ticket: &Ticket| {
            next.is_none_or(|next| places[next as usize].rank <= places[*ticket as usize].rank)
                && self.key_allows(*ticket)
        };
        self.gathering.filter(stays_first).or(next)
    }

    /// The same, of one key or of those without one.
    pub fn next_of(&self, key: KeyId) -> Option<Ticket> {
        let of_key = || match self.tracks(key) {
            true => self.keys.offer_of(key),
            false => self.keyless.next(self.direction, &self.places),
        };
        self.next().filter(|next| self.places[*next as usize].key == key).or_else(of_key)
    }

    pub fn is_fifo(&self) -> bool {
        self.order == Order::Fifo
    }

    /// The next waiters of a FIFO queue, as far as it is easy to say: those of its highest priority, if all lack keys.
    pub fn in_order(&self) -> impl Iterator<Item = Ticket> {
        let is_simple = self.keyless.pinned.is_empty() && !self.keys.offers_any();
        self.links.iter(if is_simple { *self.keyless.evictable.highest() } else { List::default() })
    }

    #[inline]
    pub fn advance(&mut self, now: Millis) {
        self.now = now;
        while let Some(key) = self.keys.openings.pop_due(now) {
            self.renew_offer(key);
        }
    }

    /// Notes whether the queue keeps up. Neither a started batch nor a waiter held back by its key says that it does not.
    #[inline]
    pub fn observe(&mut self) {
        if self.order == Order::AdaptiveLifo {
            self.direction.observe(!self.keyless.evictable.is_empty() || self.keys.offers_evictable(), self.now);
        }
    }

    /// The next waiter is about to start.
    #[inline]
    pub fn note_start(&mut self, ticket: Ticket) {
        if self.order == Order::AdaptiveLifo {
            let Place { key, pinned, .. } = self.places[ticket as usize];
            self.direction.batch_went_last = pinned;
            if self.tracks(key) {
                self.keys.get_mut(key).direction.batch_went_last = pinned;
            }
        }
    }

    /// A task has started that never joined.
    #[inline]
    pub fn note_direct_start(&mut self) {
        self.direction.batch_went_last = false;
    }

    /// The next waiter needs more than is free.
    pub fn gather_for(&mut self, ticket: Ticket) {
        self.gathering = Some(ticket).filter(|_| self.order == Order::AdaptiveLifo || self.is_fair());
    }

    fn renew_offer(&mut self, key: KeyId) {
        self.keys.renew_offer(key, &mut self.places, &self.costs, self.order, self.now);
    }
}

/// Stores `value` at `ticket`, growing the table if it must.
#[inline(always)]
pub fn put<T: Default>(table: &mut Vec<T>, ticket: Ticket, value: T) {
    if let Some(entry) = table.get_mut(ticket as usize) {
        *entry = value;
    } else {
        grow(table, ticket, value);
    }
}

#[inline(never)]
fn grow<T: Default>(table: &mut Vec<T>, ticket: Ticket, value: T) {
    table.resize_with(ticket as usize, T::default);
    table.push(value);
}
