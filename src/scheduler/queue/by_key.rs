//! What the scheduler asks and tells the queue about one key.

use super::group::Group;
use super::key::Key;
use super::{Queue, Rank};
use crate::scheduler::limits::{Blocker, Limit, Need};
use crate::scheduler::message::{KeyId, Load, Millis, NO_KEY, Ticket};

impl Queue {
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

    /// By `Blocker`: the waiters that their keys hold back. Each of a batch's counts.
    pub fn held_by_keys(&self) -> Option<&[u64; Blocker::COUNT]> {
        self.keys.held_counts.as_deref()
    }

    /// Of a key that has had a waiter.
    pub fn len_of(&self, key: KeyId) -> u64 {
        self.keys.get(key).queued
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

    /// Of a key that has had a waiter.
    pub fn all_of(&self, key: KeyId) -> Vec<Ticket> {
        let Group { evictable, pinned } = &self.keys.get(key).group;
        pinned.lists().chain(evictable.lists()).flat_map(|list| self.links.iter(list)).collect()
    }
}
