//! A breaker that is not closed lets only a probe through.

use super::{Cost, Limit, Need, Room};
use crate::scheduler::breaker::{Breaker, Circuit};
use crate::scheduler::message::Millis;

impl Limit for Option<Box<Breaker>> {
    #[inline]
    fn blocks_until(&self, need: Need) -> Option<Millis> {
        self.as_ref()?.blocks_until().filter(|_| !need.joins_probe)
    }

    #[inline]
    fn room(&self) -> Room {
        match self.as_ref().filter(|breaker| breaker.circuit() != Circuit::Closed) {
            Some(breaker) => Room { starts: breaker.blocks_until().is_none().into(), ..Room::ANY },
            None => Room::ANY,
        }
    }

    fn time_to_serve(&self, now: Millis, _: u64, _: &Cost) -> Millis {
        self.blocks_until(Need::of(1)).map_or(0.0, |until| until - now)
    }

    fn remembers_until(&self) -> Option<Millis> {
        Some(self.as_ref()?.remembers_until())
    }

    #[inline]
    fn advance(&mut self, now: Millis) {
        if let Some(breaker) = self {
            breaker.advance(now);
        }
    }
}
