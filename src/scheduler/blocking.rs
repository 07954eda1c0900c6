//! What holds each waiter back, and how much waiting and refusing each such thing has caused.
//!
//! Nothing is kept for a waiter. Either its key holds it, or it stands behind the waiter that is next, and is held by
//! whatever holds that one.

use super::Scheduler;
use super::limits::{Blocker, Limit, Need};
use super::message::{KeyId, Millis, Reason, Ticket};
use super::tickets::Waiter;
use crate::stats::Outcome;

/// Since the pool was made.
#[derive(Clone, Copy, Default)]
pub struct Toll {
    /// Summed over the waiters.
    pub waited: Millis,
    pub turned_away: u64,
}

pub struct Waits {
    /// By `Blocker`, once there is anything to count.
    tolls: Option<Box<[Toll; Blocker::COUNT]>>,
    counted_at: Millis,
    /// Which of the pool's limits held a waiter last, and until when.
    last: (Blocker, Millis),
}

impl Waits {
    pub fn new(now: Millis) -> Self {
        Self { tolls: None, counted_at: now, last: (Blocker::Concurrency, now) }
    }
}

impl Scheduler {
    pub fn tolls(&self) -> [Toll; Blocker::COUNT] {
        self.waits.tolls.as_deref().copied().unwrap_or_default()
    }

    /// When the time has moved, and before the limits hear of that: they have stood as they are since it last did.
    #[inline]
    pub(super) fn count_waits(&mut self) {
        let span = self.now - std::mem::replace(&mut self.waits.counted_at, self.now);
        if span > 0.0 && self.queue.len() > 0 {
            self.add_waits(span);
        }
    }

    fn add_waits(&mut self, span: Millis) {
        let mut counts = self.queue.held_by_keys().filter(|_| !self.is_paused()).copied().unwrap_or_default();
        let rest = self.queue.tickets() - counts.iter().sum::<u64>();
        if rest > 0 {
            let by = self.pool_blocker(Need::of(1)).unwrap_or(Blocker::Concurrency);
            counts[by as usize] += rest;
            self.waits.last = (by, self.now);
        }
        let tolls = self.waits.tolls.get_or_insert_default();
        tolls.iter_mut().zip(counts).for_each(|(toll, count)| toll.waited += count as f64 * span);
    }

    /// For a submission that is about to be turned away, by its first waiter if it has one.
    pub(super) fn blame(&mut self, ticket: Option<Ticket>, reason: Reason, outcome: Outcome) -> Blocker {
        let by = match (reason, ticket) {
            (Reason::Overloaded, _) => Blocker::EventLoop,
            (Reason::CircuitOpen, _) => Blocker::Breaker,
            (_, Some(ticket)) => self.blocker_of(ticket),
            (_, None) => self.pool_blocker(Need::of(1)).unwrap_or(Blocker::Concurrency),
        };
        self.waits.tolls.get_or_insert_default()[by as usize].turned_away += u64::from(outcome != Outcome::Cancelled);
        by
    }

    /// Of any waiter. One that expires just as a limit opens is told what held it until then.
    pub(super) fn blocker_of(&self, ticket: Ticket) -> Blocker {
        let waiter = self.tickets.find_waiter(ticket).expect("it waits");
        let is_parked = waiter.feed.is_some() && !self.queue.contains(ticket);
        let need = self.need_of(ticket, waiter);
        if self.limits.pause.blocks_until(need).is_some() {
            return Blocker::Paused;
        }
        let of_key = self.queue.find_key(waiter.load.key).and_then(|key| key.hold).map(|(by, _)| by);
        let now = is_parked.then_some(Blocker::Concurrency).or(of_key).or_else(|| self.pool_blocker(need));
        now.unwrap_or_else(|| self.last_blocker(waiter))
    }

    /// Of a retry that has its slot, and whose pause is over.
    pub(super) fn blocker_of_retry(&self, key: KeyId, need: Need) -> Option<Blocker> {
        let of_key = self.queue.find_key(key).and_then(|key| Some(key.limits.blocker(key.limits.block(need)?)));
        of_key.or_else(|| self.pool_blocker(need))
    }

    #[inline]
    pub(super) fn last_blocker(&self, waiter: &Waiter) -> Blocker {
        let (by, until) = self.waits.last;
        let of_key = self.queue.find_key(waiter.load.key).and_then(|key| key.last_hold);
        of_key.filter(|(_, at)| *at >= until.max(waiter.since)).map_or(by, |(by, _)| by)
    }

    /// A cooldown and a breaker come before the slots, since a free slot would not help. `own` counts if nobody is next.
    fn pool_blocker(&self, own: Need) -> Option<Blocker> {
        let limits = &self.limits;
        if limits.pause.blocks_until(own).is_some() {
            Some(Blocker::Paused)
        } else if limits.breaker.blocks_until(own).is_some() {
            Some(Blocker::Breaker)
        } else if limits.cooldown.blocks_until(own).is_some() {
            Some(Blocker::Cooldown)
        } else if own.weight > 0 && !limits.slots.fits(1) {
            Some(Blocker::Concurrency)
        } else {
            self.next_needs().chain([own]).find_map(|need| limits.block(need)).map(|block| limits.blocker(block))
        }
    }
}
