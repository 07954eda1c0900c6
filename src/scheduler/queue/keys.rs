//! Waiters with a key. Each key has its own group, and only a key whose limits let its next waiter through is on
//! offer. So a stuck key's backlog is never looked at, however long it is.

use std::collections::BTreeMap;

use super::fair::Fair;
use super::key::Key;
use super::line::{Line, Rank};
use super::list::Links;
use super::order::{Direction, Order};
use super::{Costs, Place};
use crate::scheduler::limits::{Blocker, Limit, Need};
use crate::scheduler::message::{KeyId, KeySettings, Millis, NEVER, NO_KEY, Ticket};
use crate::scheduler::timers::Timers;

/// The next waiter of each key that has room for it, by rank and arrival.
type Offers = BTreeMap<(Rank, u64), Ticket>;

#[derive(Default)]
pub struct Keys {
    /// What a key begins with.
    pub defaults: Option<Box<KeySettings>>,
    pub fair: Option<Box<Fair>>,
    keys: Vec<Key>,
    /// By ticket.
    weights: Vec<u64>,
    /// Unless `fair` has them.
    offers: Offers,
    pinned_offers: Offers,
    evictable_offers: u32,
    /// Of every key together, for when the whole queue is full.
    pub evictable: Line,
    evictable_links: Links,
    watcher_links: Links,
    /// Watchers that their key now holds back.
    pub held: Vec<Ticket>,
    /// When time will let a key's next waiter through.
    pub openings: Timers,
    /// The sums of the keys' `hold`, by `Blocker`, once there has been one.
    pub held_counts: Option<Box<[u64; Blocker::COUNT]>>,
}

impl Keys {
    pub fn end(&self) -> usize {
        self.keys.len()
    }

    pub fn get(&self, id: KeyId) -> &Key {
        &self.keys[id as usize]
    }

    #[inline]
    pub fn get_mut(&mut self, id: KeyId) -> &mut Key {
        while self.keys.len() <= id as usize {
            let mut key = Key::default();
            // Tasks without a key are here only to share fairly.
            let settings = self.defaults.as_deref().filter(|_| self.keys.len() != NO_KEY as usize);
            key.configure(settings.unwrap_or(&KeySettings::UNLIMITED), 0.0);
            self.keys.push(key);
        }
        &mut self.keys[id as usize]
    }

    pub fn push(&mut self, links: &mut Links, place: Place, ticket: Ticket, weight: u64) {
        self.get_mut(place.key);
        super::put(&mut self.weights, ticket, weight);
        let key = &mut self.keys[place.key as usize];
        key.group.push(links, place, ticket);
        if place.watches_key {
            self.watcher_links.push(&mut key.watchers, ticket);
        }
        if !place.pinned {
            if let Some(fair) = &mut self.fair {
                fair.resize(place.key, key.evictable, key.evictable + 1);
            }
            key.evictable += 1;
            self.evictable.push(&mut self.evictable_links, place.rank, ticket);
        }
        key.queued += 1;
    }

    pub fn remove(&mut self, links: &mut Links, place: Place, ticket: Ticket) {
        let key = &mut self.keys[place.key as usize];
        key.group.remove(links, place, ticket);
        key.queued -= 1;
        key.gathering.take_if(|gathering| *gathering == ticket);
        if place.watches_key {
            self.watcher_links.remove(&mut key.watchers, ticket);
        }
        if !place.pinned {
            key.evictable -= 1;
            self.fair.iter_mut().for_each(|fair| fair.resize(place.key, key.evictable + 1, key.evictable));
            self.evictable.remove(&mut self.evictable_links, place.rank, ticket);
        }
    }

    /// Only a watcher hears of it, and only once.
    pub fn report_held(&mut self, place: &mut Place, ticket: Ticket) {
        if std::mem::take(&mut place.watches_key) {
            self.watcher_links.remove(&mut self.keys[place.key as usize].watchers, ticket);
            self.held.push(ticket);
        }
    }

    pub fn need_of<'a>(&self, ticket: Ticket, costs: &'a Costs) -> Need<'a> {
        Need::new(self.weights[ticket as usize], costs.of(ticket))
    }

    pub fn allows(&self, id: KeyId, need: Need) -> bool {
        self.get(id).due_retries.is_empty() && self.get(id).limits.block(need).is_none()
    }

    /// Call it after any change to the key.
    pub fn renew_offer(&mut self, id: KeyId, places: &mut [Place], costs: &Costs, order: Order, now: Millis) {
        let key = &mut self.keys[id as usize];
        key.limits.advance(now);
        if order == Order::AdaptiveLifo {
            key.direction.observe(key.evictable > 0, now);
        }
        let next = key.group.next(key.direction, places).filter(|_| key.due_retries.is_empty());
        let stays_first =
            |ticket: &Ticket| next.is_some_and(|next| places[next as usize].rank <= places[*ticket as usize].rank);
        let next = key.gathering.filter(stays_first).or(next);
        let block = next.and_then(|ticket| self.get(id).limits.block(self.need_of(ticket, costs)));
        let key = &mut self.keys[id as usize];
        if block.is_some_and(|block| block.by == Blocker::Quota) && order == Order::AdaptiveLifo {
            key.gathering = next;
        }
        self.openings.set(id, block.map_or(NEVER, |block| block.until));

        let next = next.filter(|_| block.is_none());
        if let Some((by, count)) = key.hold.take() {
            self.held_counts.get_or_insert_default()[by as usize] -= count;
            key.last_hold = Some((by, now));
        }
        if next.is_none() && key.queued > 0 {
            // Without a block, it is a retry that goes first and is held back itself.
            let by =
                block.or_else(|| key.limits.block(Need::of(0))).map_or(Blocker::Key, |block| key.limits.blocker(block));
            self.held_counts.get_or_insert_default()[by as usize] += key.queued;
            key.hold = Some((by, key.queued));
        }
        let offer = next.map(|ticket| places[ticket as usize]);
        while let Some(watcher) = key.watchers.oldest().filter(|_| offer.is_none()) {
            self.watcher_links.remove(&mut key.watchers, watcher);
            places[watcher as usize].watches_key = false;
            self.held.push(watcher);
        }
        key.offered = next;
        let stale = std::mem::replace(&mut key.offer, offer);
        let is_evictable = |offer: Option<Place>| u32::from(offer.is_some_and(|place| !place.pinned));
        self.evictable_offers = self.evictable_offers + is_evictable(offer) - is_evictable(stale);
        if let Some(fair) = &mut self.fair {
            return fair
                .offer(&mut key.account, offer.zip(next).map(|(place, ticket)| (place.rank, place.arrival, ticket)));
        }
        if offer.map(Place::standing) == stale.map(Place::standing) {
            return;
        }
        if let Some(stale) = stale {
            self.offers_like(stale).remove(&stale.standing());
        }
        if let Some((place, ticket)) = offer.zip(next) {
            self.offers_like(place).insert(place.standing(), ticket);
        }
    }

    /// A task of this key starts, and uses this much of whatever is scarce.
    pub fn charge(&mut self, id: KeyId, rank: Rank, usage: f64, is_item: bool, newest_first: bool) {
        let is_last = self.is_last(id, is_item);
        let key = &mut self.keys[id as usize];
        key.account.has_started = true;
        self.fair.iter_mut().for_each(|fair| fair.charge(&mut key.account, rank, usage, is_last, newest_first));
    }

    /// Whether the task that starts leaves its key with no waiter. A batch feeds a key's next item only after this
    /// start, so only a key that is new may have no more.
    pub fn is_last(&self, id: KeyId, is_item: bool) -> bool {
        let key = self.get(id);
        key.queued == 0 && !(key.account.has_started && is_item)
    }

    #[inline]
    pub fn offers_any(&self) -> bool {
        self.evictable_offers > 0
            || !self.pinned_offers.is_empty()
            || self.fair.as_ref().is_some_and(|fair| fair.offers_any())
    }

    pub fn offer_of(&self, id: KeyId) -> Option<Ticket> {
        self.keys.get(id as usize)?.offered
    }

    pub fn offers_evictable(&self) -> bool {
        self.evictable_offers > 0
    }

    #[inline]
    pub fn next(&self, direction: Direction, places: &[Place]) -> Option<Ticket> {
        if !self.offers_any() {
            return None;
        }
        if let Some(fair) = &self.fair {
            return fair.next(direction.newest_first);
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
