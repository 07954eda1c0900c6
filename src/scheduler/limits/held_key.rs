//! A key that a shared limit holds back.

use super::{Limit, Need, Room};
use crate::scheduler::message::{Millis, NEVER};
use crate::scheduler::sharing::Role;

#[derive(Default)]
pub struct HeldKey {
    /// Of the want that was refused. One that needs less of the key may still ask.
    pub role: Option<Role>,
    /// Only for saying why.
    pub is_cooling: bool,
}

impl Limit for HeldKey {
    #[inline]
    fn blocks_until(&self, need: Need) -> Option<Millis> {
        (need.role() >= self.role?).then_some(NEVER)
    }

    fn room(&self) -> Room {
        Room::ANY
    }
}
