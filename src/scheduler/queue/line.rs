//! Tickets by priority, and by arrival within one.
//!
//! A heap could not find the lowest priority or remove from the middle cheaply. A list for each priority in use does
//! all of it in O(log priorities), and most pools use one.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::list::{Links, List};
use crate::scheduler::message::Ticket;

/// A priority, as an integer that sorts the same way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(u64);

impl Rank {
    pub const HIGHEST: Self = Self(u64::MAX);

    pub fn of(priority: f64) -> Self {
        // Adding zero turns -0 into 0.
        let bits = (priority + 0.0).to_bits();
        Self(if bits >> 63 == 0 { bits | 1 << 63 } else { !bits })
    }

    /// Before all of its priority, and after every higher one.
    pub fn just_above(self) -> Self {
        Self(self.0 + 1)
    }

    pub fn priority(self) -> f64 {
        f64::from_bits(if self.0 >> 63 == 1 { self.0 & !(1 << 63) } else { !self.0 })
    }
}

#[derive(Default)]
pub struct Line {
    /// The highest priority, outside the map so that a line of one priority never touches it. Empty only if all is.
    top: List,
    top_rank: Rank,
    lower: BTreeMap<Rank, List>,
}

impl Line {
    #[inline]
    pub fn push(&mut self, links: &mut Links, rank: Rank, ticket: Ticket) {
        if self.top.is_empty() {
            self.top_rank = rank;
        }
        if rank == self.top_rank { links.push(&mut self.top, ticket) } else { self.push_other(links, rank, ticket) }
    }

    fn push_other(&mut self, links: &mut Links, rank: Rank, ticket: Ticket) {
        if rank < self.top_rank {
            return links.push(self.lower.entry(rank).or_default(), ticket);
        }
        self.lower.insert(std::mem::replace(&mut self.top_rank, rank), std::mem::take(&mut self.top));
        links.push(&mut self.top, ticket);
    }

    #[inline]
    pub fn remove(&mut self, links: &mut Links, rank: Rank, ticket: Ticket) {
        if rank != self.top_rank {
            return self.remove_lower(links, rank, ticket);
        }
        links.remove(&mut self.top, ticket);
        if self.top.is_empty() && !self.lower.is_empty() {
            (self.top_rank, self.top) = self.lower.pop_last().unwrap_or_default();
        }
    }

    fn remove_lower(&mut self, links: &mut Links, rank: Rank, ticket: Ticket) {
        let Entry::Occupied(mut level) = self.lower.entry(rank) else { unreachable!("ticket {ticket} is not in line") };
        links.remove(level.get_mut(), ticket);
        if level.get().is_empty() {
            level.remove();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.top.is_empty()
    }

    #[inline]
    pub fn highest(&self) -> &List {
        &self.top
    }

    pub fn lists(&self) -> impl Iterator<Item = List> {
        std::iter::once(self.top).chain(self.lower.values().rev().copied())
    }

    pub fn lowest(&self) -> &List {
        self.lower.first_key_value().map_or(&self.top, |(_, list)| list)
    }
}
