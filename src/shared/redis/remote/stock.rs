//! Permits that were granted or freed a moment ago. What the pools do not take at once goes back to Redis.

use crate::shared::redis::script::Granted;

#[derive(Default)]
pub struct Stock {
    /// All that Redis is known to have granted.
    seen: Granted,
    fresh: Granted,
    pub freed: u64,
}

impl Stock {
    pub fn seen(&self) -> Granted {
        self.seen
    }

    /// Returns how many grants in `total` are new. They are kept only if they are `usable`.
    pub fn receive(&mut self, total: Granted, usable: bool) -> u64 {
        let starts = total.starts.saturating_sub(self.seen.starts);
        if starts > 0 {
            if usable {
                self.fresh = Granted { weight: total.weight.saturating_sub(self.seen.weight), starts };
            }
            self.seen = total;
        }
        starts
    }

    pub fn take_fresh(&mut self, weight: u64) -> bool {
        let has_enough = self.fresh.starts > 0 && self.fresh.weight >= weight;
        if has_enough {
            self.fresh.starts -= 1;
            self.fresh.weight -= weight;
        }
        has_enough
    }

    /// Returns whether anything was left.
    pub fn clear(&mut self) -> bool {
        let (fresh, freed) = (std::mem::take(&mut self.fresh), std::mem::take(&mut self.freed));
        freed + fresh.weight + fresh.starts > 0
    }
}
