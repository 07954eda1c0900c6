//! What each waiter or run costs, apart from them, so that a pool without quotas pays nothing for it.

use crate::scheduler::limits::{Cost, UNIT_COST};

/// By ticket, or by run.
#[derive(Default)]
pub struct Costs(Vec<Cost>);

impl Costs {
    #[inline]
    pub fn of(&self, id: u32) -> &Cost {
        self.0.get(id as usize).unwrap_or(UNIT_COST)
    }

    #[inline]
    pub fn find(&self, id: u32) -> Option<&Cost> {
        self.0.get(id as usize)
    }

    /// Without a cost, each quota counts 1.
    #[inline]
    pub fn set(&mut self, id: u32, cost: Option<&Cost>) {
        if cost.is_some() || (id as usize) < self.0.len() {
            self.0.resize(self.0.len().max(id as usize + 1), *UNIT_COST);
            self.0[id as usize] = *cost.unwrap_or(UNIT_COST);
        }
    }
}
