//! The waiters: who is next, and who goes when there are too many.

mod by_key;
mod costs;
mod eviction;
mod fair;
mod group;
mod key;
mod keys;
mod line;
pub mod list;
mod order;
mod table;

pub use costs::Costs;
pub use eviction::Overflow;
use group::Group;
use keys::Keys;
pub use line::Rank;
use list::{Links, List};
use order::Direction;
pub use order::Order;
use table::grow;
pub use table::put;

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

    pub fn largest_table(&self) -> usize {
        self.keys.end().max(self.places.len())
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn len_by_kind(&self) -> &[u32] {
        &self.len_by_kind
    }

    /// Unlike `len`, it counts each of a batch's waiters.
    pub fn tickets(&self) -> u64 {
        self.tickets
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

    pub fn oldest(&self) -> Option<Ticket> {
        self.by_arrival.oldest()
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = Ticket> {
        self.arrival_links.iter(self.by_arrival)
    }

    pub fn all(&self) -> Vec<Ticket> {
        self.oldest_first().collect()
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
