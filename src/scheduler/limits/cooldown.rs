//! No attempt starts until a time, which only ever moves later.

use super::{Cost, Limit, Need, Room};
use crate::scheduler::message::Millis;

#[derive(Clone, Default)]
pub struct Cooldown {
    until: Option<Millis>,
}

impl Cooldown {
    pub fn lasts_until(&self, time: Millis) -> bool {
        self.until.is_some_and(|until| until >= time)
    }

    /// Returns when it now ends.
    pub fn extend(&mut self, until: Millis) -> Millis {
        *self.until.insert(self.until.map_or(until, |current| current.max(until)))
    }
}

impl Limit for Cooldown {
    #[inline]
    fn blocks_until(&self, _: Need) -> Option<Millis> {
        self.until
    }

    fn room(&self) -> Room {
        if self.until.is_some() { Room { starts: 0, ..Room::ANY } } else { Room::ANY }
    }

    fn time_to_serve(&self, now: Millis, _: u64, _: &Cost) -> Millis {
        self.until.map_or(0.0, |until| until - now)
    }

    fn remembers_until(&self) -> Option<Millis> {
        self.until
    }

    #[inline]
    fn advance(&mut self, now: Millis) {
        self.until.take_if(|until| *until <= now);
    }
}
