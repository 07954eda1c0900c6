//! At most so many starts in any window.
//!
//! A token bucket or a fixed window lets twice the limit through around a boundary, so this keeps a log of the starts.
//! A start is reserved when it is decided and logged when it is called: a busy event loop can put the two far apart.

use std::collections::VecDeque;

use super::{Limit, Need, Room};
use crate::scheduler::message::{Millis, NEVER, UNLIMITED};
use crate::wire::records;

records! {
    pub struct Rate {
        pub limit: u64,
        pub interval: Millis,
    }
}

#[derive(Default)]
pub struct Window {
    pub rate: Option<Rate>,
    starts: VecDeque<Millis>,
    reserved: u64,
}

impl Window {
    #[inline]
    pub fn available(&self) -> u64 {
        self.rate.map_or(UNLIMITED, |rate| rate.limit.saturating_sub(self.starts.len() as u64 + self.reserved))
    }

    /// When an exhausted window allows the next start. `NEVER` if it is not exhausted, or all of it is reserved.
    pub fn opens_at(&self) -> Millis {
        let Some(rate) = self.rate else { return NEVER };
        let excess = (self.starts.len() as u64 + self.reserved).checked_sub(rate.limit);
        excess.and_then(|excess| self.starts.get(excess as usize)).map_or(NEVER, |start| start + rate.interval)
    }

    /// The time before `backlog` starts and one more have been allowed.
    pub fn time_to_drain(&self, now: Millis, backlog: u64) -> Millis {
        let Some(rate) = self.rate.filter(|_| backlog >= self.available()) else { return 0.0 };
        let first = self.starts.front().map_or(rate.interval, |start| start + rate.interval - now);
        first + ((backlog - self.available()) / rate.limit) as f64 * rate.interval
    }

    pub fn reserved(&self) -> u64 {
        self.reserved
    }

    /// Starts that ran on credit are reported as they end, and so out of order.
    pub fn log(&mut self, at: Millis) {
        if self.rate.is_some() {
            let later = self.starts.iter().rev().take_while(|start| **start > at).count();
            self.starts.insert(self.starts.len() - later, at);
        }
    }
}

impl Limit for Window {
    #[inline]
    fn blocks_until(&self, _: Need) -> Option<Millis> {
        (self.available() == 0).then(|| self.opens_at())
    }

    fn room(&self) -> Room {
        Room { starts: self.available(), ..Room::ANY }
    }

    #[inline]
    fn advance(&mut self, now: Millis) {
        let interval = self.rate.map_or(0.0, |rate| rate.interval);
        while self.starts.front().is_some_and(|start| start + interval <= now) {
            self.starts.pop_front();
        }
    }

    fn counts_calls(&self) -> bool {
        self.rate.is_some() || self.reserved > 0
    }

    fn reserve(&mut self, _: Need) {
        self.reserved += 1;
    }

    fn confirm(&mut self, at: Millis) {
        self.reserved -= 1;
        self.log(at);
    }

    fn cancel(&mut self) {
        self.reserved -= 1;
    }
}
