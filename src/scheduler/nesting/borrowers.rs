//! The nested waiters of each family, in the order in which they may borrow. They stand in the queue as well.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::FamilyId;
use crate::scheduler::message::{KeyId, Millis, Ticket};
use crate::scheduler::queue::Rank;
use crate::scheduler::timers::Timers;

type Standing = (Reverse<Rank>, u64);
const FIRST: Standing = (Reverse(Rank::HIGHEST), 0);

#[derive(Clone, Copy)]
struct Place {
    family: FamilyId,
    key: KeyId,
    standing: Standing,
}

#[derive(Default)]
pub struct Borrowers {
    places: BTreeMap<Ticket, Place>,
    offers: BTreeMap<(FamilyId, Standing), Ticket>,
    /// Those that their key was found to hold back. They return one at a time, so a long line is not looked at again.
    held: BTreeMap<(KeyId, FamilyId, Standing), Ticket>,
    /// By ticket: when time will let one of those through.
    pub openings: Timers,
    arrivals: u64,
}

impl Borrowers {
    pub fn push(&mut self, ticket: Ticket, family: FamilyId, key: KeyId, rank: Rank) {
        self.arrivals += 1;
        let standing = (Reverse(rank), self.arrivals);
        self.places.insert(ticket, Place { family, key, standing });
        self.offers.insert((family, standing), ticket);
    }

    /// Returns its family, if that has a new offer.
    pub fn remove(&mut self, ticket: Ticket) -> Option<FamilyId> {
        let Place { family, key, standing } = self.places.remove(&ticket)?;
        self.offers.remove(&(family, standing));
        self.held.remove(&(key, family, standing));
        self.openings.cancel(ticket);
        let (_, next) = self.first_held(key, family).filter(|(found, _)| *found == family)?;
        Some(self.offer(next))
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.places.len() + self.offers.len() + self.held.len()
    }

    pub fn first(&self, family: FamilyId) -> Option<Ticket> {
        self.offers.range((family, FIRST)..(family + 1, FIRST)).next().map(|(_, ticket)| *ticket)
    }

    /// Whether an earlier one of its key and family is held back.
    pub fn is_behind(&self, ticket: Ticket) -> bool {
        let Place { family, key, standing } = self.places[&ticket];
        self.held.range((key, family, FIRST)..(key, family, standing)).next().is_some()
    }

    pub fn hold(&mut self, ticket: Ticket, until: Millis) {
        let Place { family, key, standing } = self.places[&ticket];
        self.offers.remove(&(family, standing));
        self.held.insert((key, family, standing), ticket);
        self.openings.set(ticket, until);
    }

    /// Undoes `hold`, and returns its family.
    pub fn offer(&mut self, ticket: Ticket) -> FamilyId {
        let Place { family, key, standing } = self.places[&ticket];
        self.held.remove(&(key, family, standing));
        self.openings.cancel(ticket);
        self.offers.insert((family, standing), ticket);
        family
    }

    /// Of the first family, from this one on, in which the key holds any back.
    pub fn first_held(&self, key: KeyId, from: FamilyId) -> Option<(FamilyId, Ticket)> {
        let (&(found, family, _), ticket) = self.held.range((key, from, FIRST)..).next()?;
        (found == key).then_some((family, *ticket))
    }
}
