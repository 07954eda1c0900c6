//! Tasks by priority, and by arrival within one.
//!
//! A heap could not find the lowest priority or remove from the middle cheaply. A list for each priority in use does
//! all of it in O(log priorities), and most pools use one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::scheduler::list::{Links, List};
use crate::scheduler::protocol::TaskId;

/// A priority, as an integer that sorts the same way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(u64);

impl Rank {
    pub const LOWEST: Self = Self(0);
    pub const HIGHEST: Self = Self(u64::MAX);

    pub fn of(priority: f64) -> Self {
        // Adding zero turns -0 into 0.
        let bits = (priority + 0.0).to_bits();
        Self(if bits >> 63 == 0 { bits | 1 << 63 } else { !bits })
    }

    pub fn bits(self) -> u64 {
        self.0
    }

    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// The rank that goes before all of this priority, and after every higher one.
    pub fn just_above(self) -> Self {
        Self(self.0 + 1)
    }

    /// The rank of the attempt that a cooldown caught in this turn. These use the bits of NaN, so no priority reaches them.
    pub fn of_caught(turn: u64) -> Self {
        Self(u64::MAX - turn)
    }

    /// Where keys compete for shares or permits, caught attempts are equals. Fair shares remember only a few ranks.
    pub fn between_keys(self) -> Self {
        if self > Self::of(f64::INFINITY).just_above() { Self::HIGHEST } else { self }
    }
}

/// A rank and a serial number, which sort in the order of service.
pub type Standing = (Reverse<Rank>, u64);
pub const FIRST: Standing = (Reverse(Rank::HIGHEST), 0);

#[derive(Default)]
pub struct Line {
    /// The highest priority, outside the map so that a line of one priority never touches it. It is empty only if the line is.
    top: List,
    top_rank: Rank,
    lower: BTreeMap<Rank, List>,
}

impl Line {
    #[inline]
    pub fn push(&mut self, links: &mut Links, rank: Rank, id: TaskId) {
        if self.top.is_empty() {
            self.top_rank = rank;
        }
        if rank == self.top_rank { links.push(&mut self.top, id) } else { self.push_other(links, rank, id) }
    }

    fn push_other(&mut self, links: &mut Links, rank: Rank, id: TaskId) {
        if rank < self.top_rank {
            return links.push(self.lower.entry(rank).or_default(), id);
        }
        self.lower.insert(std::mem::replace(&mut self.top_rank, rank), std::mem::take(&mut self.top));
        links.push(&mut self.top, id);
    }

    #[inline]
    pub fn remove(&mut self, links: &mut Links, rank: Rank, id: TaskId) {
        if rank != self.top_rank {
            return self.remove_lower(links, rank, id);
        }
        links.remove(&mut self.top, id);
        if self.top.is_empty() && !self.lower.is_empty() {
            (self.top_rank, self.top) = self.lower.pop_last().unwrap_or_default();
        }
    }

    fn remove_lower(&mut self, links: &mut Links, rank: Rank, id: TaskId) {
        let Entry::Occupied(mut level) = self.lower.entry(rank) else { unreachable!("task {id} is not in line") };
        links.remove(level.get_mut(), id);
        if level.get().is_empty() {
            level.remove();
        }
    }

    #[inline]
    pub fn highest(&self) -> &List {
        &self.top
    }

    pub fn lists(&self) -> impl Iterator<Item = List> {
        std::iter::once(self.top).chain(self.lower.values().rev().copied())
    }

    /// The lists of the priorities below this one, from the lowest.
    pub fn below(&self, rank: Rank) -> impl Iterator<Item = &List> {
        self.lower.range(..rank).map(|(_, list)| list).chain((self.top_rank < rank).then_some(&self.top))
    }

    pub fn lowest(&self) -> &List {
        self.lower.first_key_value().map_or(&self.top, |(_, list)| list)
    }
}
