//! Permits counted in this process's memory.

use std::time::{Duration, Instant};

use super::Limits;
use crate::scheduler::limits::{Limit, Window, fits};
use crate::scheduler::sharing::Returns;

pub struct Counter {
    concurrency: u64,
    pub used: u64,
    window: Window,
    epoch: Instant,
}

impl Counter {
    pub fn new(limits: Limits, epoch: Instant) -> Self {
        let mut counter = Self { concurrency: 0, used: 0, window: Window::default(), epoch };
        counter.set_limits(limits);
        counter
    }

    pub fn limits(&self) -> Limits {
        Limits { concurrency: self.concurrency, rate: self.window.rate }
    }

    pub fn set_limits(&mut self, limits: Limits) {
        self.concurrency = limits.concurrency;
        self.window.rate = limits.rate;
    }

    pub fn allows(&mut self, weight: u64, now: Instant) -> bool {
        self.window.advance(self.since_epoch(now));
        self.window.available() > 0 && (weight == 0 || fits(weight, self.used, self.concurrency))
    }

    pub fn take(&mut self, weight: u64) {
        self.used += weight;
        self.window.reserve_amount(1.0);
    }

    pub fn give_back(&mut self, returns: Returns, now: Instant) {
        self.used -= returns.weight;
        (0..returns.started + returns.unstarted).for_each(|_| self.window.release_amount(1.0));
        let now = self.since_epoch(now);
        for _ in 0..returns.started {
            self.window.advance(now);
            self.window.log(now);
        }
    }

    /// Starts that were taken and have not been reported as made or unused.
    pub fn reserved(&self) -> u64 {
        self.window.reserved()
    }

    pub fn rate_opens_at(&self) -> Option<Instant> {
        self.epoch.checked_add(millis(self.window.opens_at())?)
    }

    fn since_epoch(&self, now: Instant) -> f64 {
        now.duration_since(self.epoch).as_secs_f64() * 1000.0
    }
}

/// `None` for a negative or endless span.
pub fn millis(span: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(span / 1000.0).ok()
}
