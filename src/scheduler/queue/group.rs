//! The waiters of one key, or those without a key.

use super::Place;
use super::line::Line;
use super::list::Links;
use super::order::Direction;
use crate::scheduler::message::Ticket;

#[derive(Default)]
pub struct Group {
    pub evictable: Line,
    /// Batches that have started, retries and nested tasks. Kept apart so that eviction never has to step over them.
    pub pinned: Line,
}

impl Group {
    #[inline]
    pub fn push(&mut self, links: &mut Links, place: Place, ticket: Ticket) {
        self.line(place).push(links, place.rank, ticket);
    }

    #[inline]
    pub fn remove(&mut self, links: &mut Links, place: Place, ticket: Ticket) {
        self.line(place).remove(links, place.rank, ticket);
    }

    #[inline]
    pub fn next(&self, direction: Direction, places: &[Place]) -> Option<Ticket> {
        direction.first(places, direction.end_of(self.evictable.highest()), self.pinned.highest().oldest())
    }

    #[inline]
    fn line(&mut self, place: Place) -> &mut Line {
        if place.pinned { &mut self.pinned } else { &mut self.evictable }
    }
}
