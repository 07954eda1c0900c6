//! At most so much weight at one time: of a pool, a key or a batch.

use super::{Limit, Need, Room};
use crate::scheduler::message::{Millis, NEVER, UNLIMITED};

/// Whether `weight` more fits under `limit`. What is heavier than the limit runs alone.
#[inline]
pub fn fits(weight: u64, used: u64, limit: u64) -> bool {
    used == 0 || used + weight <= limit
}

#[derive(Clone, Copy, Default)]
pub struct Slots {
    pub limit: u64,
    used: u64,
}

impl Slots {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: 0 }
    }

    pub fn used(&self) -> u64 {
        self.used
    }

    #[inline]
    pub fn fits(&self, weight: u64) -> bool {
        fits(weight, self.used, self.limit)
    }

    /// As if `promised` were in use too.
    pub fn fits_beside(&self, promised: u64, weight: u64) -> bool {
        fits(weight, self.used + promised, self.limit)
    }
}

impl Limit for Slots {
    #[inline]
    fn blocks_until(&self, need: Need) -> Option<Millis> {
        (need.weight > 0 && !self.fits(need.weight)).then_some(NEVER)
    }

    fn room(&self) -> Room {
        Room {
            slots: if self.limit == UNLIMITED { UNLIMITED } else { self.limit.saturating_sub(self.used) },
            ..Room::ANY
        }
    }

    #[inline]
    fn occupy(&mut self, weight: u64) {
        self.used += weight;
    }

    #[inline]
    fn vacate(&mut self, weight: u64) {
        self.used -= weight;
    }
}
