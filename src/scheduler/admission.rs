//! How a submission gets a place in the queue, and every way of losing it short of starting.

use super::Scheduler;
use super::limits::{Limit, UNIT_COST};
use super::message::{Decision, KeyId, Load, Millis, NEVER, NO_KEY, Reason, Rejection, Terms, Ticket, UNLIMITED};
use super::queue::{Entry, Overflow, Queue, Rank};
use super::tickets::Waiter;
use crate::stats::{Counter, KindId, Outcome};

impl Scheduler {
    #[inline]
    pub(super) fn submit(&mut self, ticket: Ticket, terms: Terms, kind: KindId, key: KeyId) {
        let Terms { priority, max_wait, deadline, weight } = terms;
        let load = Load { weight, key };
        let is_nested = self.join_family(ticket);
        let waiter = Waiter { is_nested, ..Waiter::new(Rank::of(priority), deadline, self.now, load, kind) };
        self.ledger.count(kind, Counter::Submitted, self.now);
        self.tickets.open_waiter(ticket, waiter);
        self.queue.costs.set(ticket, self.price.take().as_deref());
        if self.is_welcome(ticket, terms, key, is_nested) {
            self.admit(ticket, ticket, max_wait);
        }
    }

    /// False if it was refused, whatever the room.
    #[inline]
    pub(super) fn is_welcome(&mut self, ticket: Ticket, terms: Terms, key: KeyId, is_nested: bool) -> bool {
        self.receipt.refusal = None;
        let backlog = self.backlog.take().filter(|_| !is_nested);
        if self.is_closed() && !is_nested {
            self.refuse(ticket, Reason::Closed);
        } else if terms.deadline <= self.now {
            self.refuse(ticket, Reason::Deadline);
        } else if self.breaking.is_some() && self.breaker_refuses(key) && !self.joins_probe(ticket, key) {
            self.refuse(ticket, Reason::CircuitOpen);
        } else if backlog.is_some_and(|backlog| self.shedder.refuses(Rank::of(terms.priority), backlog)) {
            self.refuse(ticket, Reason::Overloaded);
        }
        self.receipt.refusal.is_none()
    }

    /// Starts the newcomer, finds it a place, or refuses it. `owner` is its batch, or itself.
    #[inline]
    pub(super) fn admit(&mut self, ticket: Ticket, owner: Ticket, max_wait: Millis) {
        let waiter = *self.tickets.waiter(ticket);
        let is_alone = self.queue.len() == 0 && !self.queue.tracks(waiter.load.key) && self.runs.first_due().is_none();
        if is_alone && self.limits.block(self.need_of(ticket, &waiter)).is_none() {
            self.queue.note_direct_start();
            return self.start(ticket, waiter);
        }
        if owner == ticket && max_wait > 0.0 && self.is_shut_to(&waiter) {
            return self.refuse(ticket, Reason::QueueFull);
        }
        // Joining first lets the ordinary rules say whether it is next, and whether it is the one to go.
        self.enqueue(ticket);
        self.dispatch();
        if !self.queue.contains(ticket) || (owner != ticket && self.tickets.batch(owner).has_started) {
            return;
        }
        let has_claim = self.claims.as_ref().is_some_and(|claims| claims.held_by(ticket) > 0);
        if max_wait == 0.0 && !has_claim && !(waiter.is_nested && self.awaits_permit_to_borrow(ticket)) {
            return self.refuse(owner, Reason::QueueTimeout);
        }
        if !has_claim
            && !waiter.is_nested
            && let Some(reason) = self.excess(waiter.load.key)
        {
            let victim = self.victim(ticket, reason);
            if victim == ticket {
                return self.refuse(owner, reason);
            }
            self.pass_claim(victim, ticket);
            self.reject(victim, Reason::Evicted);
        }
        if max_wait == 0.0 {
            self.try_once(ticket);
        }
        let gives_up_at = if max_wait == 0.0 { NEVER } else { self.now + max_wait };
        self.tickets.expiries.set(owner, waiter.deadline.min(gives_up_at));
    }

    /// After this key's waiters have lost their claims: as if its last waiter arrived now. False if nobody had to go.
    pub(super) fn shed_excess(&mut self, key: KeyId) -> bool {
        let (Some(reason), Some(last)) = (self.excess(key), self.queue.victim_of_key(key, Overflow::DropLowest)) else {
            return false;
        };
        let victim = Some(self.victim_among(&self.queue, last, reason)).filter(|victim| self.lacks_slot(*victim));
        let victim = victim.unwrap_or_else(|| self.victim_among(self.without_slot(), last, reason));
        self.reject(victim, if victim == last { reason } else { Reason::Evicted });
        true
    }

    /// A short cut for a flood: it could neither start nor take another's place, so it need not join to be refused.
    #[inline]
    fn is_shut_to(&self, waiter: &Waiter) -> bool {
        self.queue.len() >= self.settings.max_queue
            && self.settings.overflow == Overflow::Reject
            && !self.limits.slots.fits(1)
            && self.claims.is_none()
            && !waiter.is_nested
            && !self.queue.tracks(waiter.load.key)
    }

    /// Which bound on waiters is exceeded, now that one with this key has joined.
    #[inline]
    fn excess(&self, key: KeyId) -> Option<Reason> {
        let (queue, key) = (self.without_slot(), self.queue_key(key));
        if key != NO_KEY && queue.len_of(key) > self.queue.key(key).max_queue {
            return Some(Reason::KeyQueueFull);
        }
        (queue.len() > self.settings.max_queue).then_some(Reason::QueueFull)
    }

    /// Who must go. It may be the newcomer itself.
    pub(super) fn victim(&self, newcomer: Ticket, excess: Reason) -> Ticket {
        let victim = self.victim_among(&self.queue, newcomer, excess);
        if self.leaves_room(victim, newcomer) {
            victim
        } else {
            self.victim_among(self.without_slot(), newcomer, excess)
        }
    }

    fn victim_among(&self, queue: &Queue, newcomer: Ticket, excess: Reason) -> Ticket {
        match excess {
            Reason::KeyQueueFull => queue.victim_in_key(self.settings.overflow, newcomer),
            _ => queue.victim(self.settings.overflow, newcomer),
        }
    }

    pub(super) fn refuse(&mut self, ticket: Ticket, reason: Reason) {
        let outcome = if reason == Reason::Closed { Outcome::Refused } else { reason.outcome(false) };
        // These come whatever the room.
        let was_blocked = !matches!(reason, Reason::Closed | Reason::Deadline);
        self.receipt.refusal = self.turn_away(ticket, reason, outcome, was_blocked);
    }

    pub(super) fn reject(&mut self, ticket: Ticket, reason: Reason) {
        self.turn_away(ticket, reason, reason.outcome(false), true);
    }

    /// The one way out for a submission that will start nothing more. A batch goes with any of its waiters.
    fn turn_away(&mut self, ticket: Ticket, reason: Reason, outcome: Outcome, was_blocked: bool) -> Option<Rejection> {
        if self.tickets.find_waiter(ticket).is_some_and(|waiter| waiter.is_retry) {
            let id = self.rests.run_of(ticket);
            if !self.runs.get(id).phase.is_over() {
                self.interrupt(id, reason);
            }
            return None;
        }
        let ticket = self.tickets.find_waiter(ticket).map_or(ticket, |waiter| waiter.owner(ticket));
        let batch = self.tickets.find_batch(ticket);
        if !self.tickets.is_open(ticket) || batch.is_some_and(|batch| batch.has_ended) {
            return None;
        }
        let first = batch.map_or(Some(ticket), |batch| batch.feeds.oldest());
        let is_batch = batch.is_some();
        let waiter = first.map(|first| *self.tickets.waiter(first));
        let blocked_by = was_blocked.then(|| self.blame(first, reason, outcome));
        if let Some(first) = first {
            self.dequeue(first);
        }
        let retry_after_ms = self.retry_after(first.zip(waiter), reason);
        let submitted_at = waiter.map_or(self.now, |waiter| waiter.since);
        let rejection =
            Rejection { reason, outcome, retry_after_ms, submitted_at, waited: self.now - submitted_at, blocked_by };
        self.decide(Decision::Reject { ticket, rejection });
        if let Some(Waiter { kind, .. }) = waiter.filter(|_| !is_batch) {
            self.ledger.count(kind, outcome.into(), self.now);
            self.leave_family(ticket);
            self.tickets.close(ticket);
        } else {
            // Only the caller knows which items it has read, so it counts those itself.
            self.end_batch(ticket);
        }
        Some(rejection)
    }

    /// When there should be room for a caller who is turned away now.
    pub(super) fn retry_after(&self, waiter: Option<(Ticket, Waiter)>, reason: Reason) -> Millis {
        match reason {
            Reason::Overloaded => return self.shedder.time_to_clear(),
            Reason::CircuitOpen => return self.time_to_probe(waiter.map_or(NO_KEY, |(_, waiter)| waiter.load.key)),
            _ => {}
        }
        let (pace, cost) = (&self.ledger.pace, waiter.map_or(UNIT_COST, |(ticket, _)| self.queue.costs.of(ticket)));
        let key = waiter.and_then(|(_, waiter)| {
            self.queue.find_key(waiter.load.key).zip(self.without_slot().find_key(waiter.load.key))
        });
        let of_key = key.map_or(0.0, |(key, listed)| key.limits.time_to_serve(self.now, listed.queued, cost));
        match key.filter(|_| reason == Reason::KeyQueueFull) {
            Some((key, listed)) => {
                let of_pool = self.limits.time_to_serve(self.now, listed.queued, cost);
                let slots =
                    if key.limits.slots.limit < UNLIMITED { key.limits.slots.limit } else { key.limits.slots.used() };
                pace.time_to_drain(self.now, listed.queued, slots, of_key.max(of_pool))
            }
            None => {
                let of_pool = self.limits.time_to_serve(self.now, self.queued(), cost);
                pace.time_to_drain(self.now, self.queued(), self.running(), of_key.max(of_pool))
            }
        }
    }

    pub(super) fn expire(&mut self, ticket: Ticket) {
        let batch_deadline = self.tickets.find_batch(ticket).map(|batch| batch.terms.deadline);
        let deadline = batch_deadline.unwrap_or_else(|| self.tickets.waiter(ticket).deadline);
        self.reject(ticket, if deadline <= self.now { Reason::Deadline } else { Reason::QueueTimeout });
    }

    pub(super) fn clear(&mut self) {
        self.receipt.cleared = 0;
        for ticket in 0..self.tickets.end() {
            let is_waiting = match self.tickets.find_batch(ticket) {
                Some(batch) => batch.has_items_left(|feed| self.lacks_slot(feed), &self.tickets.feed_links),
                None => self
                    .tickets
                    .find_waiter(ticket)
                    .is_some_and(|it| it.feed.is_none() && !it.is_retry && self.lacks_slot(ticket)),
            };
            if is_waiting {
                self.reject(ticket, Reason::Cleared);
                self.receipt.cleared += 1;
            }
        }
    }

    pub(super) fn reject_all(&mut self, reason: Reason) {
        (0..self.tickets.end()).for_each(|ticket| self.reject(ticket, reason));
    }

    /// Joins the back of its priority.
    #[inline]
    pub(super) fn enqueue(&mut self, ticket: Ticket) {
        self.tickets.waiter(ticket).since = self.now;
        let entry = self.entry(ticket);
        self.queue.push(ticket, entry);
        if self.claims.is_some() {
            self.seek_claim(ticket);
        }
        let waiter = *self.tickets.waiter(ticket);
        if waiter.is_nested {
            self.seek_loan(ticket, &waiter);
        }
        if waiter.feed.is_some() && self.breaking.is_some() {
            self.screen_feed(ticket, waiter.load.key);
        }
    }

    #[inline]
    pub(super) fn dequeue(&mut self, ticket: Ticket) {
        self.queue.remove(ticket);
        if let Some(claims) = &mut self.claims {
            claims.forget(ticket);
        }
        if let Some(families) = &mut self.families {
            families.forget(ticket);
        }
        if self.shared_keys.is_some()
            && let Some(key) = self.tickets.find_waiter(ticket).map(|waiter| waiter.load.key)
        {
            self.open_key_if_unwanted(key, Some(ticket));
        }
    }

    #[inline]
    pub(super) fn entry(&mut self, ticket: Ticket) -> Entry {
        let Waiter { rank, load, kind, feed, is_retry, is_nested, .. } = *self.tickets.waiter(ticket);
        let load = Load { key: self.queue_key(load.key), ..load };
        let Some(feed) = feed else {
            let watches_key = is_retry && self.batch_of(ticket).is_some();
            return Entry { rank, load, kind, batch: None, pinned: is_retry || is_nested, watches_key };
        };
        let batch = self.tickets.batch(feed.batch);
        // Until it starts, a batch answers for its place with its first waiter.
        let pinned = is_nested || batch.has_started || batch.feeds.oldest() != Some(ticket);
        Entry {
            rank,
            load,
            kind,
            batch: Some(feed.batch),
            pinned,
            watches_key: feed.looks_past || !batch.parked.is_empty(),
        }
    }
}
