//! A waiter whose batch is at its own limit stands outside the queue, where it holds nobody back.

use super::Scheduler;
use super::message::Ticket;
use super::queue::Rank;
use super::tickets::Waiter;

impl Scheduler {
    #[inline]
    pub(super) fn park_if_full(&mut self, ticket: Ticket) -> bool {
        let full = self.batch_of(ticket).filter(|batch| !self.fits_batch(ticket, *batch));
        full.inspect(|batch| self.park(ticket, *batch)).is_some()
    }

    /// For a waiter whose turn has come. False if it may start. One that was parked has lost its place, and must not
    /// lose it to a later item of its own key.
    #[inline]
    pub(super) fn step_aside(&mut self, ticket: Ticket) -> bool {
        if self.park_if_full(ticket) {
            return true;
        }
        let Some((batch, earlier)) = self.overtaken_by(ticket) else { return false };
        if !self.fits_batch(earlier, batch) {
            self.park(ticket, batch);
            return true;
        }
        if !self.queue.contains(earlier) {
            self.tickets.batch(batch).parked.retain(|(.., other)| *other != earlier);
            self.enqueue(earlier);
        }
        self.dequeue(ticket);
        self.enqueue(ticket);
        true
    }

    /// One at a time, so that a start costs the same however many there are. If its key holds it, the next follows.
    #[inline]
    pub(super) fn unpark(&mut self, batch: Ticket) {
        let Some(&(.., ticket)) = self.tickets.batch(batch).parked.first() else { return };
        if self.fits_batch(ticket, batch) {
            self.tickets.batch(batch).parked.pop_first();
            self.enqueue(ticket);
        }
    }

    /// The batch, and an earlier feed of the same key that is not ahead of this one in the queue.
    #[inline]
    fn overtaken_by(&self, ticket: Ticket) -> Option<(Ticket, Ticket)> {
        let Waiter { feed, load, .. } = self.tickets.find_waiter(ticket)?;
        let batch = feed.as_ref()?.batch;
        let has_key = |other: &&Ticket| {
            self.tickets.find_waiter(**other).is_some_and(|it| self.queue_key(it.load.key) == self.queue_key(load.key))
        };
        let first = *self.tickets.find_batch(batch)?.passed.iter().find(has_key)?;
        (first != ticket && !self.queue.precedes(first, ticket)).then_some((batch, first))
    }

    #[inline]
    fn fits_batch(&mut self, ticket: Ticket, batch: Ticket) -> bool {
        let weight = self.tickets.waiter(ticket).load.weight;
        self.tickets.batch(batch).slots.fits(weight)
    }

    fn park(&mut self, ticket: Ticket, batch: Ticket) {
        let Waiter { load, rank, is_retry, .. } = *self.tickets.waiter(ticket);
        self.dequeue(ticket);
        let tally = Rank::of(self.queue.tally(load.key, rank));
        let state = self.tickets.batch(batch);
        state.parkings += 1;
        state.parked.insert(if is_retry { (Rank::default(), 0, ticket) } else { (tally, state.parkings, ticket) });
    }
}
