//! A claim is a local slot that awaits a shared permit.
//!
//! It counts as running, and its waiter does not count as queued. But the waiter stays in the queue, which says who gets
//! each permit and who is evicted. Were it to wait in a line of its own, every replica would serve its stalest tasks.
//! So a claim is only nominally its waiter's: whoever gets the permit takes one over.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Scheduler;
use super::message::{KeyId, Load, NO_KEY, Ticket};
use super::queue::{Queue, Rank, put};

/// By priority, and then in the order in which they were made.
type Standing = (Reverse<Rank>, u64);

#[derive(Clone, Copy, Default)]
struct Claimant {
    standing: Standing,
    key: KeyId,
    weight: u64,
    /// A feed may have several.
    claims: u32,
    /// The serial number of its one try for a permit, or 0.
    single_try: u64,
}

impl Claimant {
    fn load(self) -> Load {
        Load { weight: self.weight, key: self.key }
    }
}

#[derive(Default)]
pub struct Claims {
    /// The waiters that have no claim. Its keys count claims as well as runs.
    pub unclaimed: Queue,
    /// By ticket.
    claimants: Vec<Claimant>,
    in_order: BTreeMap<Standing, Ticket>,
    by_key: BTreeSet<(KeyId, Standing)>,
    count: u64,
    weight: u64,
    serial: u64,
    /// Waiters with a `max_wait` of 0, by serial number.
    pub single_tries: VecDeque<(u64, Ticket)>,
}

impl Claims {
    pub fn shrink(&mut self, unclaimed: Queue) {
        *self = Self { unclaimed, serial: self.serial, ..Self::default() };
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn weight(&self) -> u64 {
        self.weight
    }

    pub fn held_by(&self, ticket: Ticket) -> u32 {
        self.claimant(ticket).claims
    }

    pub fn first(&self) -> Option<Ticket> {
        self.in_order.values().next().copied()
    }

    /// The holder of each claim, in order, but for the one that `next` would take: its own, or else the first.
    pub fn others_than(&self, next: Ticket) -> impl Iterator<Item = Ticket> {
        let spent = if self.held_by(next) > 0 { Some(next) } else { self.first() };
        let count = move |ticket: Ticket| self.held_by(ticket) as usize - usize::from(Some(ticket) == spent);
        self.in_order.values().flat_map(move |ticket| std::iter::repeat_n(*ticket, count(*ticket)))
    }

    pub fn is_on_try(&self, ticket: Ticket, serial: u64) -> bool {
        self.claimant(ticket).single_try == serial
    }

    /// The waiter has left the queue.
    pub fn forget(&mut self, ticket: Ticket) {
        self.unclaimed.remove(ticket);
        while self.held_by(ticket) > 0 {
            self.remove_one(ticket);
        }
        put(&mut self.claimants, ticket, Claimant::default());
    }

    /// The holder of each claim.
    pub fn holders(&self) -> impl Iterator<Item = Ticket> {
        self.in_order.values().flat_map(|ticket| std::iter::repeat_n(*ticket, self.held_by(*ticket) as usize))
    }

    /// It keeps its claims.
    pub fn set_rank(&mut self, ticket: Ticket, rank: Rank, weight: u64) {
        self.unclaimed.set_rank(ticket, rank, weight);
        let Some(claimant) = self.claimants.get_mut(ticket as usize).filter(|it| it.claims > 0) else { return };
        self.serial += 1;
        let before = std::mem::replace(&mut claimant.standing, (Reverse(rank), self.serial));
        self.in_order.remove(&before);
        self.in_order.insert(claimant.standing, ticket);
        if self.by_key.remove(&(claimant.key, before)) {
            self.by_key.insert((claimant.key, claimant.standing));
        }
    }

    fn claimant(&self, ticket: Ticket) -> Claimant {
        self.claimants.get(ticket as usize).copied().unwrap_or_default()
    }

    fn set_single_try(&mut self, ticket: Ticket, single_try: u64) {
        let claimant = Claimant { single_try, ..self.claimant(ticket) };
        put(&mut self.claimants, ticket, claimant);
    }

    fn add(&mut self, ticket: Ticket, rank: Rank, load: Load) {
        let mut claimant = Claimant { key: load.key, weight: load.weight, ..self.claimant(ticket) };
        if claimant.claims == 0 {
            self.serial += 1;
            claimant.standing = (Reverse(rank), self.serial);
            self.in_order.insert(claimant.standing, ticket);
            self.by_key.extend((load.key != NO_KEY).then_some((load.key, claimant.standing)));
        }
        claimant.claims += 1;
        put(&mut self.claimants, ticket, claimant);
        (self.count, self.weight) = (self.count + 1, self.weight + load.weight);
        self.unclaimed.remove(ticket);
        self.unclaimed.occupy(load);
    }

    fn remove_one(&mut self, ticket: Ticket) {
        let claimant = &mut self.claimants[ticket as usize];
        claimant.claims -= 1;
        if claimant.claims == 0 {
            self.in_order.remove(&claimant.standing);
            self.by_key.remove(&(claimant.key, claimant.standing));
        }
        (self.count, self.weight) = (self.count - 1, self.weight - claimant.weight);
        self.unclaimed.vacate(claimant.load());
    }

    fn last_of(&self, key: KeyId) -> Option<Ticket> {
        let last = self.by_key.range(..(key + 1, (Reverse(Rank::HIGHEST), 0))).next_back();
        last.filter(|(found, _)| *found == key).map(|(_, standing)| self.in_order[standing])
    }
}

impl Scheduler {
    /// By the rules by which a pool without a shared limit gives out slots.
    pub(super) fn hand_out_claims(&mut self) {
        while let Some(ticket) = self.claims().unclaimed.next() {
            let waiter = *self.tickets.waiter(ticket);
            if self.holds.outrank(waiter.rank, false)
                || !self.has_slot_for(waiter.load.weight, self.queue.costs.of(ticket))
            {
                return;
            }
            self.claims().unclaimed.remove(ticket);
            let promised = u64::from(self.claims().held_by(ticket)) * waiter.load.weight;
            if waiter
                .feed
                .is_none_or(|feed| self.tickets.batch(feed.batch).slots.fits_beside(promised, waiter.load.weight))
            {
                self.claims().add(ticket, waiter.rank, waiter.load);
                self.seek_claim(ticket);
            }
        }
    }

    /// Stands in line for one, if it is in the queue and has an item without one.
    pub(super) fn seek_claim(&mut self, ticket: Ticket) {
        if !self.queue.contains(ticket) || self.claims().unclaimed.contains(ticket) {
            return;
        }
        let feed = self.tickets.waiter(ticket).feed;
        if self.claims().held_by(ticket) < feed.map_or(1, |feed| feed.count.into()) {
            let entry = super::queue::Entry { watches_key: false, ..self.entry(ticket) };
            self.claims().unclaimed.push(ticket, entry);
        } else if let Some(feed) = feed.filter(|feed| !feed.is_passed) {
            // With one item in line at a time, a batch would start one for each round trip to Redis.
            let claimed = self.claims().weight;
            let batch = self.tickets.batch(feed.batch);
            if batch.has_started && batch.fed_weight <= claimed && batch.slots.fits_beside(batch.fed_weight, 1) {
                batch.passed.push_back(ticket);
                self.tickets.feed(ticket).is_passed = true;
                self.read_on(ticket, true);
            }
        }
    }

    /// For a waiter that starts: its own, or as many of the last ones as it needs.
    pub(super) fn spend_claim(&mut self, ticket: Ticket, load: Load) {
        self.claims().unclaimed.remove(ticket);
        if self.claims().held_by(ticket) > 0 {
            self.claims().remove_one(ticket);
        } else {
            let before = self.claims().weight;
            while !self.claims().unclaimed.fits_key(load)
                && let Some(last) = self.claims().last_of(load.key)
            {
                self.revoke_claim(last);
            }
            while let (claimed, Some(&last)) = (self.claims().weight, self.claims().in_order.values().next_back())
                && before - claimed < load.weight
            {
                self.revoke_claim(last);
            }
        }
        let claims = self.claims();
        claims.unclaimed.occupy(load);
        claims.set_single_try(ticket, 0);
    }

    /// Whether evicting `victim` shortens the queue: it has no claim, or the newcomer can have it.
    pub(super) fn leaves_room(&self, victim: Ticket, newcomer: Ticket) -> bool {
        let Some(claims) = self.claims.as_ref().filter(|claims| claims.held_by(victim) > 0) else { return true };
        let held = claims.claimant(victim).load();
        let fits = |load: Load| load.weight <= held.weight && (load.key == held.key || claims.unclaimed.fits_key(load));
        !self.is_paused()
            && self
                .tickets
                .find_waiter(newcomer)
                .is_some_and(|it| it.feed.is_none_or(|feed| feed.count == 1) && fits(it.load))
    }

    pub(super) fn pass_claim(&mut self, victim: Ticket, newcomer: Ticket) {
        let waiter = *self.tickets.waiter(newcomer);
        if let Some(claims) = self.claims.as_mut().filter(|claims| claims.held_by(victim) > 0) {
            claims.add(newcomer, waiter.rank, waiter.load);
        }
    }

    /// It is turned away if the shared limit has no permit for it at once.
    pub(super) fn try_once(&mut self, ticket: Ticket) {
        let claims = self.claims();
        claims.serial += 1;
        claims.single_tries.push_back((claims.serial, ticket));
        claims.set_single_try(ticket, claims.serial);
    }

    /// Whether `clear` takes it.
    pub(super) fn lacks_slot(&self, ticket: Ticket) -> bool {
        let items = self.tickets.find_waiter(ticket).and_then(|waiter| waiter.feed).map_or(1, |feed| feed.count.into());
        self.claims.as_ref().is_none_or(|claims| claims.held_by(ticket) < items)
    }

    /// Its waiters count as queued again, so those for which the queue has no room are turned away.
    pub(super) fn revoke_claims_of(&mut self, key: KeyId) {
        let mut revoked = Vec::new();
        while let Some(last) = self.claims().last_of(key) {
            self.claims().remove_one(last);
            revoked.push(last);
        }
        revoked.dedup();
        // The slots go to other keys first, which makes room in the queue.
        self.hand_out_claims();
        revoked.iter().rev().for_each(|ticket| self.seek_claim(*ticket));
        while revoked.pop().is_some() && self.shed_excess(key) {}
    }

    fn revoke_claim(&mut self, ticket: Ticket) {
        self.claims().remove_one(ticket);
        self.seek_claim(ticket);
    }

    pub(super) fn claims(&mut self) -> &mut Claims {
        self.claims.as_mut().expect("the pool has a shared limit")
    }
}
