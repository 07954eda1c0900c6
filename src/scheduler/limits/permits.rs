//! A pool's side of a shared limit. An attempt starts only while a permit is in hand, and a permit that no attempt
//! takes goes straight back.

use std::ops::AddAssign;

use super::{Cost, Limit, Need, Room};
use crate::scheduler::message::{Millis, NEVER};

/// Each permit is some weight and one start of the shared rate. A retry keeps its weight, so it asks for 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Returns {
    pub weight: u64,
    pub started: u64,
    pub unstarted: u64,
}

impl Returns {
    pub fn unused(weight: u64) -> Self {
        Self { weight, started: 0, unstarted: 1 }
    }
}

impl AddAssign for Returns {
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.started += other.started;
        self.unstarted += other.unstarted;
    }
}

#[derive(Default)]
pub struct Permits {
    /// The weight of the permit that has just been granted.
    pub in_hand: Option<u64>,
    pub returns: Returns,
    /// When the shared rate allows a start, if nobody will say so.
    pub ask_again_at: Option<Millis>,
}

impl Limit for Option<Permits> {
    #[inline]
    fn blocks_until(&self, need: Need) -> Option<Millis> {
        let permits = self.as_ref()?;
        permits.in_hand.is_none_or(|weight| weight < need.weight).then(|| permits.ask_again_at.unwrap_or(NEVER))
    }

    /// Admission is local.
    fn room(&self) -> Room {
        Room::ANY
    }

    #[inline]
    fn vacate(&mut self, weight: u64) {
        if let Some(permits) = self {
            permits.returns.weight += weight;
        }
    }

    fn counts_calls(&self) -> bool {
        self.is_some()
    }

    fn reserve(&mut self, need: Need) {
        if let Some(permits) = self {
            permits.returns.weight += permits.in_hand.take().expect("a permit is in hand") - need.weight;
        }
    }

    fn confirm(&mut self, _: &Cost, _: Millis) {
        if let Some(permits) = self {
            permits.returns.started += 1;
        }
    }

    fn cancel(&mut self, _: &Cost) {
        if let Some(permits) = self {
            permits.returns.unstarted += 1;
        }
    }
}
