//! A paused pool gives out no slots. What has one goes on.

use super::{Limit, Need, Room};
use crate::scheduler::message::{Millis, NEVER};

#[derive(Default)]
pub struct Pause {
    pub is_on: bool,
}

impl Limit for Pause {
    #[inline]
    fn blocks_until(&self, need: Need) -> Option<Millis> {
        (self.is_on && need.weight > need.claimed).then_some(NEVER)
    }

    fn room(&self) -> Room {
        if self.is_on { Room { slots: 0, ..Room::ANY } } else { Room::ANY }
    }
}
