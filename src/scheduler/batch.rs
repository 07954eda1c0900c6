//! A batch: one submission that starts many items.
//!
//! The caller feeds it waiters: one for many items of an array, or one for each item that it reads. It has several
//! only while some are held back by their keys or await permits, and in the queue they count as one. After each start
//! a waiter rejoins the back of its priority, pinned: a batch that has begun is never refused or evicted.

use std::collections::{BTreeSet, VecDeque};

use super::Scheduler;
use super::limits::{Cost, Limit, NO_COST, Need, Slots};
use super::message::{Decision, Load, NO_KEY, Reason, Rejection, Remaining, Terms, Ticket};
use super::queue::list::{Links, List};
use super::queue::{Entry, Overflow, Rank};
use super::tickets::{Feed, Waiter};
use crate::stats::KindId;

pub struct Batch {
    pub terms: Terms,
    kind: KindId,
    /// Its own limit.
    pub slots: Slots,
    /// Items that have given up their slots until a retry.
    pub resting: u32,
    pub feeds: List,
    /// Of one item from each feed.
    pub fed_weight: u64,
    /// The waiters that stand outside the queue: retries, and then by their key's tally if keys share fairly, in order.
    pub parked: BTreeSet<(Rank, u64, Ticket)>,
    pub parkings: u64,
    /// The feeds that it has read past while they await a permit, oldest first. Only these have others of their key behind.
    pub passed: VecDeque<Ticket>,
    remaining: Remaining,
    /// Each lasts until a `Refilled`.
    holds: u32,
    pub has_started: bool,
    pub has_ended: bool,
    is_nested: bool,
}

impl Batch {
    pub fn has_items_left(&self, lacks_slot: impl Fn(Ticket) -> bool, links: &Links) -> bool {
        !self.has_ended && (self.remaining != Remaining::Nothing || links.iter(self.feeds).any(lacks_slot))
    }
}

/// Batches whose next item is one exchange away. Without a hold, every slot that came free together with the one
/// they took would go to a lower priority.
#[derive(Default)]
pub struct Holds {
    count: u32,
    highest: Rank,
}

impl Holds {
    #[inline]
    pub fn outrank(&self, rank: Rank, or_equal: bool) -> bool {
        self.highest > rank || or_equal && self.highest == rank
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn add(&mut self, batch: &mut Batch) {
        batch.holds += 1;
        self.count += 1;
        self.highest = self.highest.max(Rank::of(batch.terms.priority));
    }

    fn remove(&mut self, batch: &mut Batch, most: u32) {
        let count = batch.holds.min(most);
        batch.holds -= count;
        self.count -= count;
        if self.count == 0 {
            self.highest = Rank::default();
        }
    }
}

impl Scheduler {
    pub(super) fn open_batch(&mut self, ticket: Ticket, terms: Terms, kind: KindId, limit: u64, has_started: bool) {
        let is_nested = self.join_family(ticket);
        let batch = Batch {
            terms,
            kind,
            slots: Slots::new(limit),
            resting: 0,
            feeds: List::default(),
            fed_weight: 0,
            parked: BTreeSet::new(),
            parkings: 0,
            passed: VecDeque::new(),
            remaining: if has_started { Remaining::Nothing } else { Remaining::Later },
            holds: 0,
            has_started,
            has_ended: false,
            is_nested,
        };
        self.tickets.open_batch(ticket, batch);
        // One that began on credit has been accepted, and its running items are about to be adopted.
        if has_started || self.is_welcome(ticket, terms, NO_KEY, is_nested) {
            self.tickets.expiries.set(ticket, terms.deadline);
        }
    }

    /// Refuses a batch whose first item would be refused, whatever that item is.
    pub(super) fn probe(&mut self, ticket: Ticket) {
        let batch = self.live_batch(ticket).filter(|batch| !batch.is_nested);
        let Some(&Batch { terms: Terms { priority, max_wait, .. }, kind, .. }) = batch else { return };
        if self.has_slot_for(1, NO_COST) {
            return;
        }
        if max_wait == 0.0 {
            return self.refuse(ticket, Reason::QueueTimeout);
        }
        if self.queued() < self.settings.max_queue {
            return;
        }
        let load = Load { weight: 1, key: NO_KEY };
        self.queue.push(
            ticket,
            Entry { rank: Rank::of(priority), load, kind, batch: None, pinned: false, watches_key: false },
        );
        let overflow = self.settings.overflow;
        let loses = overflow == Overflow::Reject || self.queue.victim(overflow, ticket) == ticket;
        self.queue.remove(ticket);
        if loses {
            self.refuse(ticket, Reason::QueueFull);
        }
    }

    pub(super) fn has_slot_for(&self, weight: u64, cost: &Cost) -> bool {
        let (count, claimed) = self.claimed();
        let is_allowed = self.limits.allow_locally(Need::new(weight, cost));
        is_allowed && self.limits.slots.fits_beside(claimed, weight) && count < self.limits.rate.available()
    }

    pub(super) fn feed(
        &mut self,
        ticket: Ticket,
        batch: Ticket,
        count: u32,
        load: Load,
        remaining: Remaining,
        looks_past: bool,
    ) {
        self.queue.costs.set(ticket, self.price.take().as_deref());
        let Some(&Batch { terms, kind, has_started, is_nested, mut feeds, .. }) = self.live_batch(batch) else {
            return self.decide(Decision::Retire { ticket });
        };
        let is_refilled = remaining == Remaining::Ready;
        let feed = Some(Feed { batch, count: count as u16, is_refilled, looks_past, is_passed: false });
        let rank = Rank::of(terms.priority);
        let waiter = Waiter { feed, is_nested, ..Waiter::new(rank, terms.deadline, self.now, load, kind) };
        self.tickets.open_waiter(ticket, waiter);
        let is_first = !has_started && feeds.is_empty();
        self.tickets.feed_links.push(&mut feeds, ticket);
        let state = self.tickets.batch(batch);
        (state.feeds, state.remaining) = (feeds, remaining);
        state.fed_weight += load.weight;
        if is_first {
            self.admit(ticket, batch, terms.max_wait);
        } else if !self.park_if_full(ticket) {
            self.enqueue(ticket);
        }
        // To share fairly, the queue has to see every key that the batch has.
        if self.queue.is_fair() && self.tickets.find_waiter(ticket).is_some() {
            self.look_past(ticket);
        }
    }

    fn look_past(&mut self, ticket: Ticket) {
        if std::mem::take(&mut self.tickets.feed(ticket).looks_past) {
            self.read_on(ticket, false);
        }
    }

    pub(super) fn refilled(&mut self, batch: Ticket) {
        if self.live_batch(batch).is_some() {
            self.holds.remove(self.tickets.batch(batch), 1);
        }
    }

    /// Tells each batch whose key has come to hold a waiter back that it may look past that one.
    #[inline(always)]
    pub(super) fn report_held(&mut self) {
        if self.queue.any_held() {
            self.report_each_held();
        }
    }

    fn report_each_held(&mut self) {
        while let Some(ticket) = self.queue.take_held() {
            let Some(batch) = self.batch_of(ticket) else { continue };
            self.unpark(batch);
            if !self.tickets.waiter(ticket).is_retry {
                self.look_past(ticket);
            }
        }
    }

    pub(super) fn read_on(&mut self, ticket: Ticket, awaits_permit: bool) {
        self.hold_for_refill(ticket);
        self.decide(Decision::ReadOn { ticket, awaits_permit });
    }

    #[inline]
    pub(super) fn item_started(&mut self, ticket: Ticket) {
        let weight = self.tickets.waiter(ticket).load.weight;
        let feed = self.tickets.feed(ticket);
        feed.count -= 1;
        let Feed { batch, count, .. } = *feed;
        let state = self.tickets.batch(batch);
        state.slots.occupy(weight);
        if !state.has_started {
            self.mark_started(batch);
        }
        if count == 0 {
            self.hold_for_refill(ticket);
            self.close_feed(ticket);
        } else if !self.park_if_full(ticket) {
            self.enqueue(ticket);
        }
        self.unpark(batch);
    }

    #[inline]
    pub(super) fn item_finished(&mut self, batch: Ticket, weight: u64) {
        let state = self.tickets.batch(batch);
        state.slots.vacate(weight);
        if state.has_ended {
            self.unpark(batch);
            return self.retire_if_done(batch);
        }
        if let Some(first) = state.feeds.oldest().filter(|_| self.claims.is_some()) {
            self.seek_claim(first);
        }
        self.unpark(batch);
    }

    /// Turns one feed away, and leaves it to the caller whether the batch goes on.
    pub(super) fn refuse_item(&mut self, ticket: Ticket, reason: Reason) {
        let waiter = *self.tickets.waiter(ticket);
        let (outcome, retry_after_ms) = (reason.outcome(false), self.retry_after(Some((ticket, waiter)), reason));
        let blocked_by = Some(self.blame(Some(ticket), reason, outcome));
        self.hold_for_refill(ticket);
        self.close_feed(ticket);
        let (submitted_at, waited) = (waiter.since, self.now - waiter.since);
        let rejection = Rejection { reason, outcome, retry_after_ms, submitted_at, waited, blocked_by };
        self.decide(Decision::RefuseFeed { ticket, rejection });
        self.unpark(waiter.owner(ticket));
    }

    /// Of a feed, or of an item's retry.
    #[inline]
    pub(super) fn batch_of(&self, ticket: Ticket) -> Option<Ticket> {
        let waiter = self.tickets.find_waiter(ticket)?;
        if waiter.is_retry { self.runs.find(self.rests.run_of(ticket))?.batch } else { Some(waiter.feed?.batch) }
    }

    pub(super) fn end_batch(&mut self, batch: Ticket) {
        if self.live_batch(batch).is_none() {
            return;
        }
        while let Some(ticket) = self.tickets.batch(batch).feeds.oldest() {
            self.close_feed(ticket);
            self.decide(Decision::Retire { ticket });
        }
        self.tickets.batch(batch).parked.retain(|(_, parking, _)| *parking == 0);
        self.unpark(batch);
        self.holds.remove(self.tickets.batch(batch), u32::MAX);
        self.tickets.expiries.cancel(batch);
        self.tickets.batch(batch).has_ended = true;
        self.tickets.ended_batches += 1;
        self.retire_if_done(batch);
    }

    /// The earliest waiter of the same batch and key, which may be this one.
    pub(super) fn first_in_line_with(&self, ticket: Ticket) -> Ticket {
        let key_of = |ticket: Ticket| self.tickets.find_waiter(ticket).map(|waiter| self.queue_key(waiter.load.key));
        let batch = self.tickets.find_waiter(ticket).and_then(|waiter| self.tickets.find_batch(waiter.feed?.batch));
        let mut feeds = self.tickets.feed_links.iter(batch.map_or(List::default(), |batch| batch.feeds));
        feeds.find(|other| key_of(*other) == key_of(ticket) && self.queue.contains(*other)).unwrap_or(ticket)
    }

    /// `None` for one that has ended, which its caller may not know yet.
    pub(super) fn live_batch(&self, ticket: Ticket) -> Option<&Batch> {
        self.tickets.find_batch(ticket).filter(|batch| !batch.has_ended)
    }

    fn mark_started(&mut self, batch: Ticket) {
        let state = self.tickets.batch(batch);
        state.has_started = true;
        let (deadline, first) = (state.terms.deadline, state.feeds.oldest());
        self.tickets.expiries.set(batch, deadline);
        // If its key held the first waiter back, that one is still evictable.
        if let Some(first) = first.filter(|first| self.queue.contains(*first)) {
            self.dequeue(first);
            self.enqueue(first);
        }
    }

    fn hold_for_refill(&mut self, ticket: Ticket) {
        let Feed { batch, is_refilled, .. } = *self.tickets.feed(ticket);
        if is_refilled {
            self.holds.add(self.tickets.batch(batch));
        }
    }

    fn close_feed(&mut self, ticket: Ticket) {
        let (weight, Feed { batch, is_passed, .. }) =
            (self.tickets.waiter(ticket).load.weight, *self.tickets.feed(ticket));
        self.dequeue(ticket);
        let mut feeds = self.tickets.batch(batch).feeds;
        self.tickets.feed_links.remove(&mut feeds, ticket);
        let state = self.tickets.batch(batch);
        state.feeds = feeds;
        state.fed_weight -= weight;
        if is_passed && let Some(place) = state.passed.iter().position(|other| *other == ticket) {
            state.passed.remove(place);
        }
        self.tickets.close(ticket);
    }

    fn retire_if_done(&mut self, batch: Ticket) {
        let state = self.tickets.batch(batch);
        if state.slots.used() == 0 && state.resting == 0 {
            self.leave_family(batch);
            self.tickets.ended_batches -= 1;
            self.tickets.close(batch);
            self.decide(Decision::Retire { ticket: batch });
        }
    }
}
