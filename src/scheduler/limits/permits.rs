//! A pool's side of a shared limit. An attempt starts only while a permit is in hand, and a permit that no attempt
//! takes goes straight back.

use std::ops::AddAssign;

use super::{Cost, Limit, Need, Room};
use crate::scheduler::message::{KeyId, Millis, NEVER};
use crate::scheduler::sharing::{Detail, Holding, Outline, Spending, Want};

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
    pub outline: Outline,
    /// The permit that has just been granted.
    pub in_hand: Option<Want>,
    /// The only key that it serves, if the limit has keys.
    pub bound_to: Option<KeyId>,
    pub returns: Returns,
    /// In the pool's own numbering of quotas.
    pub reserved: Holding,
    pub spendings: Vec<Spending>,
    /// When the shared windows allow a start, if nobody will say so.
    pub ask_again_at: Option<Millis>,
    pub polls_at: Option<Millis>,
    /// Only for saying why there is no permit.
    pub is_cooling: bool,
}

impl Permits {
    fn covers(&self, permit: &Want, need: Need) -> bool {
        let is_paid = || self.outline.renumber(need.cost, 0.0).iter().zip(permit.cost()).all(|(due, paid)| due <= paid);
        let fits_key = |detail: &Detail| detail.key.is_none() || need.key_weight <= detail.key_weight;
        need.weight <= permit.weight && permit.detail.as_deref().is_none_or(|detail| fits_key(detail) && is_paid())
    }
}

impl Limit for Option<Box<Permits>> {
    #[inline]
    fn blocks_until(&self, need: Need) -> Option<Millis> {
        let permits = self.as_ref()?;
        let is_covered = permits.in_hand.as_ref().is_some_and(|permit| permits.covers(permit, need));
        (!is_covered).then(|| permits.ask_again_at.unwrap_or(NEVER))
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
            permits.returns.weight += permits.in_hand.take().expect("a permit is in hand").weight - need.weight;
            permits.reserved.add(&Holding::of_attempt(need.cost));
        }
    }

    fn confirm(&mut self, cost: &Cost, _: Millis) {
        if let Some(permits) = self {
            permits.returns.started += 1;
            permits.reserved.subtract(&Holding::of_attempt(cost));
        }
    }

    fn cancel(&mut self, cost: &Cost) {
        if let Some(permits) = self {
            permits.returns.unstarted += 1;
            permits.reserved.subtract(&Holding::of_attempt(cost));
        }
    }
}
