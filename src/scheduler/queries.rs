//! What can be asked of a scheduler. Nothing here changes it.

use super::Scheduler;
use super::limits::{Blocker, Limit, Need};
use super::message::{Millis, NEVER, NO_KEY};
use super::queue::Queue;
use crate::stats::Stats;

impl Scheduler {
    pub fn now(&self) -> Millis {
        self.now
    }

    pub fn stats(&mut self) -> Option<&mut Stats> {
        self.ledger.stats.as_mut()
    }

    pub fn concurrency(&self) -> u64 {
        self.limits.slots.limit
    }

    pub fn is_paused(&self) -> bool {
        self.limits.pause.is_on
    }

    pub fn is_closed(&self) -> bool {
        self.closes_at.is_some()
    }

    pub fn is_vacant(&self) -> bool {
        self.tickets.is_empty() && self.runs.len() == 0
    }

    pub fn has_decisions(&self) -> bool {
        !self.decisions.is_empty()
    }

    /// Slots that await a permit count as running. A borrower and its lender count as one.
    pub fn running(&self) -> u64 {
        u64::from(self.runs.with_slot()) + self.claims.as_ref().map_or(0, |claims| claims.count())
    }

    pub fn queued(&self) -> u64 {
        self.without_slot().len()
    }

    pub fn oldest_wait(&self) -> Millis {
        self.oldest_wait_in(self.without_slot())
    }

    /// How many more tasks of weight 1 and no key would get a slot at once.
    pub fn free_slots(&self) -> u64 {
        let (room, (count, weight)) = (self.limits.room(), self.claimed());
        let is_wanted = self.without_slot().next().is_some();
        if is_wanted { 0 } else { room.slots.saturating_sub(weight).min(room.starts.saturating_sub(count)) }
    }

    /// How many more tasks could wait.
    pub fn free_places(&self) -> u64 {
        if self.is_cut_off(NO_KEY) { 0 } else { self.settings.max_queue.saturating_sub(self.queued()) }
    }

    /// When time alone will make room, if it is only time that is missing.
    pub fn opens_at(&self) -> Millis {
        self.limits.block(Need::of(1)).filter(|block| block.by != Blocker::Shared).map_or(NEVER, |block| block.until)
    }

    /// When `handle_time` next has something to do, and whether anyone waits on that. A slot that is being reclaimed
    /// with nobody in line is not worth staying for.
    pub fn next_deadline(&self) -> (Millis, bool) {
        let closes_at = self.closes_at.filter(|_| !self.is_vacant()).unwrap_or(NEVER);
        let blocks = self.next_needs().filter_map(|need| self.limits.block(need));
        let opens_at = blocks.map(|block| block.until).fold(NEVER, f64::min);
        let awaited = self
            .tickets
            .expiries
            .next()
            .min(self.runs.alarms.next())
            .min(closes_at)
            .min(opens_at)
            .min(self.queue.next_opening())
            .min(self.shared_keys.as_ref().map_or(NEVER, |keys| keys.openings.next()))
            .min(self.limits.permits.as_ref().and_then(|permits| permits.polls_at).unwrap_or(NEVER))
            .min(self.families.as_ref().map_or(NEVER, |families| families.next_opening()));
        let is_awaited = awaited < NEVER || self.tickets.any_wait() || self.runs.any_await_retry();
        (awaited.min(self.runs.graces.next()).min(self.idle_keys.timers.next()), is_awaited)
    }

    /// The waiters that count toward `max_queue`.
    #[inline]
    pub(super) fn without_slot(&self) -> &Queue {
        self.claims.as_ref().map_or(&self.queue, |claims| &claims.unclaimed)
    }

    /// How many claims there are, and their weight.
    #[inline]
    pub(super) fn claimed(&self) -> (u64, u64) {
        self.claims.as_ref().map_or((0, 0), |claims| (claims.count(), claims.weight()))
    }

    pub(super) fn oldest_wait_in(&self, queue: &Queue) -> Millis {
        let oldest = queue.oldest().and_then(|ticket| self.tickets.find_waiter(ticket));
        oldest.map_or(0.0, |waiter| self.now - waiter.since)
    }
}
