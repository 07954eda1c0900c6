//! A change of priority for what is waiting.

use super::Scheduler;
use super::message::Ticket;
use super::queue::Rank;

impl Scheduler {
    /// Of a task, or of all the items of a batch that have yet to start.
    pub(super) fn set_priority(&mut self, ticket: Ticket, priority: f64) {
        let links = &self.tickets.feed_links;
        let batch = self.live_batch(ticket).filter(|batch| batch.has_items_left(|_| true, links));
        let feeds = batch.map(|batch| links.iter(batch.feeds).collect::<Vec<_>>());
        let is_task = self.tickets.find_waiter(ticket).is_some_and(|waiter| waiter.feed.is_none() && !waiter.is_retry);
        self.receipt.has_moved = is_task || feeds.is_some();
        if let Some(feeds) = feeds {
            self.tickets.batch(ticket).terms.priority = priority;
            feeds.into_iter().for_each(|feed| self.set_rank(feed, Rank::of(priority)));
        } else if is_task {
            self.set_rank(ticket, Rank::of(priority));
        }
    }

    fn set_rank(&mut self, ticket: Ticket, rank: Rank) {
        self.tickets.waiter(ticket).rank = rank;
        let waiter = *self.tickets.waiter(ticket);
        self.queue.set_rank(ticket, rank, waiter.load.weight);
        self.claims.iter_mut().for_each(|claims| claims.set_rank(ticket, rank, waiter.load.weight));
        if waiter.is_nested && self.queue.contains(ticket) {
            self.families.iter_mut().for_each(|families| families.forget(ticket));
            self.seek_loan(ticket, &waiter);
        }
    }
}
