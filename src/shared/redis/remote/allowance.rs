//! When a freed permit may go to this process's next task without a round trip. That is fair while the process stays
//! within its allowance, the limit divided by the members that want permits, and no higher priority is wanted.

use std::time::{Duration, Instant};

use crate::scheduler::queue::Rank;
use crate::scheduler::sharing::Want;

/// How long an allowance is trusted, and so how long a newcomer may wait for the others to make room.
const ALLOWANCE_LASTS: Duration = Duration::from_millis(100);
/// A slot that does not divide evenly goes round the fleet. Each process uses that spare for a few tasks, if they are
/// so short that a round trip after each would leave it idle.
const SPARE_LASTS: Duration = Duration::from_millis(40);
const SPARE_USES: u32 = 5;

pub struct Allowance {
    slots: f64,
    least_rank: Rank,
    ends: Instant,
    spare_uses: u32,
    spare_ends: Instant,
}

impl Allowance {
    pub fn none(now: Instant) -> Self {
        Self { slots: 0.0, least_rank: Rank::LOWEST, ends: now, spare_uses: 0, spare_ends: now }
    }

    pub fn set(&mut self, slots: f64, least_rank: Rank, as_of: Instant) {
        (self.slots, self.least_rank, self.ends) = (slots, least_rank, as_of + ALLOWANCE_LASTS);
    }

    pub fn end(&mut self, now: Instant) {
        self.ends = now;
    }

    pub fn renew_spare(&mut self, now: Instant) {
        (self.spare_uses, self.spare_ends) = (SPARE_USES, now + SPARE_LASTS);
    }

    /// Whether the want's weight may be added to the weight that is `used`.
    pub fn take(&mut self, &Want { weight, rank, .. }: &Want, used: u64, now: Instant) -> bool {
        let needed = (used + weight) as f64;
        if now >= self.ends || rank < self.least_rank {
            return false;
        }
        if weight > 0 && needed > self.slots {
            if needed > self.slots.ceil() || self.spare_uses == 0 || now >= self.spare_ends {
                return false;
            }
            self.spare_uses -= 1;
        }
        true
    }
}
