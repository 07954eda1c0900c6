//! Waiters with a key. Each key has its own group, and only a key whose next waiter fits under the key's limit is
//! on offer. So a stuck key's backlog is never looked at, however long it is.

use std::collections::BTreeMap;

use super::Place;
use super::group::Group;
use super::line::{Line, Rank};
use super::list::{Links, List};
use super::order::Direction;
use crate::scheduler::limits::{Limit, Slots};
use crate::scheduler::message::{KeyId, Load, Millis, Ticket};

/// The next waiter of each key that has room for it, by rank and arrival.
type Offers = BTreeMap<(Rank, u64), Ticket>;

#[derive(Default)]
pub struct Key {
    pub group: Group,
    pub queued: u64,
    pub slots: Slots,
    offer: Option<Place>,
    /// Its own, so that an overloaded key turns round and the others do not.
    pub direction: Direction,
    /// The waiters that want to hear when the key holds them back.
    watchers: List,
}

#[derive(Default)]
pub struct Keys {
    pub limit: u64,
    keys: Vec<Key>,
    /// By ticket.
    weights: Vec<u64>,
    offers: Offers,
    pinned_offers: Offers,
    /// Of every key together, for when the whole queue is full.
    pub evictable: Line,
    evictable_links: Links,
    watcher_links: Links,
    /// Watchers that their key now holds back.
    pub held: Vec<Ticket>,
}

impl Keys {
    pub fn get(&self, id: KeyId) -> &Key {
        &self.keys[id as usize]
    }

    pub fn get_mut(&mut self, id: KeyId) -> &mut Key {
        &mut self.keys[id as usize]
    }

    pub fn push(&mut self, links: &mut Links, place: Place, ticket: Ticket, weight: u64) {
        if self.keys.len() <= place.key as usize {
            self.keys.resize_with(place.key as usize + 1, || Key { slots: Slots::new(self.limit), ..Key::default() });
        }
        super::put(&mut self.weights, ticket, weight);
        let key = &mut self.keys[place.key as usize];
        key.group.push(links, place, ticket);
        key.queued += 1;
        if place.watches_key {
            self.watcher_links.push(&mut key.watchers, ticket);
        }
        if !place.pinned {
            self.evictable.push(&mut self.evictable_links, place.rank, ticket);
        }
    }

    pub fn remove(&mut self, links: &mut Links, place: Place, ticket: Ticket) {
        let key = &mut self.keys[place.key as usize];
        key.group.remove(links, place, ticket);
        key.queued -= 1;
        if place.watches_key {
            self.watcher_links.remove(&mut key.watchers, ticket);
        }
        if !place.pinned {
            self.evictable.remove(&mut self.evictable_links, place.rank, ticket);
        }
    }

    pub fn occupy(&mut self, load: Load) {
        self.keys[load.key as usize].slots.occupy(load.weight);
    }

    pub fn vacate(&mut self, load: Load) {
        self.keys[load.key as usize].slots.vacate(load.weight);
    }

    pub fn has_room_for(&self, id: KeyId, ticket: Ticket) -> bool {
        self.get(id).slots.fits(self.weights[ticket as usize])
    }

    pub fn observe(&mut self, id: KeyId, now: Millis) {
        let key = self.get_mut(id);
        key.direction.observe(!key.group.evictable.is_empty(), now);
    }

    /// Call it after any change to the key.
    pub fn renew_offer(&mut self, id: KeyId, places: &mut [Place]) {
        let key = self.get(id);
        let next = key.group.next(key.direction, places).filter(|ticket| self.has_room_for(id, *ticket));
        let offer = next.map(|ticket| places[ticket as usize]);
        let is_unchanged = offer.map(Place::standing) == key.offer.map(Place::standing);
        let watchers = &mut self.keys[id as usize].watchers;
        while let Some(watcher) = watchers.oldest().filter(|_| offer.is_none()) {
            self.watcher_links.remove(watchers, watcher);
            places[watcher as usize].watches_key = false;
            self.held.push(watcher);
        }
        if is_unchanged {
            return;
        }
        if let Some(stale) = std::mem::replace(&mut self.get_mut(id).offer, offer) {
            self.offers_like(stale).remove(&stale.standing());
        }
        if let Some((place, ticket)) = offer.zip(next) {
            self.offers_like(place).insert(place.standing(), ticket);
        }
    }

    #[inline]
    pub fn offers_any(&self) -> bool {
        !self.offers.is_empty() || !self.pinned_offers.is_empty()
    }

    pub fn offers_evictable(&self) -> bool {
        !self.offers.is_empty()
    }

    #[inline]
    pub fn next(&self, direction: Direction, places: &[Place]) -> Option<Ticket> {
        if !self.offers_any() {
            return None;
        }
        direction.first(places, best(&self.offers, direction.newest_first), best(&self.pinned_offers, false))
    }

    fn offers_like(&mut self, place: Place) -> &mut Offers {
        if place.pinned { &mut self.pinned_offers } else { &mut self.offers }
    }
}

fn best(offers: &Offers, newest_first: bool) -> Option<Ticket> {
    let ((rank, _), newest) = offers.last_key_value()?;
    if newest_first { Some(*newest) } else { offers.range((*rank, 0)..).next().map(|(_, ticket)| *ticket) }
}
