//! What the caller has submitted and has not had the last decision about: waiters, and batches.

use super::batch::Batch;
use super::message::{Load, Millis, Ticket};
use super::queue::list::Links;
use super::queue::{Rank, put};
use super::timers::Timers;
use crate::stats::KindId;

/// A task that has not started, items of a batch, or a retry without a slot.
#[derive(Clone, Copy)]
pub struct Waiter {
    pub rank: Rank,
    pub deadline: Millis,
    /// When it began to wait; in a batch, when its next item did.
    pub since: Millis,
    pub load: Load,
    pub kind: KindId,
    pub feed: Option<Feed>,
    /// It stands for a run that gave up its slots for a pause.
    pub is_retry: bool,
    pub is_nested: bool,
}

impl Waiter {
    #[inline]
    pub fn new(rank: Rank, deadline: Millis, since: Millis, load: Load, kind: KindId) -> Self {
        Self { rank, deadline, since, load, kind, feed: None, is_retry: false, is_nested: false }
    }

    /// The ticket of its batch, or its own.
    pub fn owner(&self, ticket: Ticket) -> Ticket {
        self.feed.map_or(ticket, |feed| feed.batch)
    }

    #[inline]
    pub fn is_plain(&self) -> bool {
        self.load == super::credit::PLAIN && self.feed.is_none() && !self.is_retry && !self.is_nested
    }
}

/// What a waiter in a batch has besides.
#[derive(Clone, Copy)]
pub struct Feed {
    pub batch: Ticket,
    /// Items that have not started.
    pub count: u16,
    /// The caller answers its last start, and each `ReadOn`, with `Refilled`.
    pub is_refilled: bool,
    /// The caller wants a `ReadOn` if its key holds it back.
    pub looks_past: bool,
    /// It has had the `ReadOn` for awaiting a permit.
    pub is_passed: bool,
}

#[derive(Default)]
enum Holder {
    #[default]
    Nobody,
    Waiter(Waiter),
    Batch(Box<Batch>),
}

#[derive(Default)]
pub struct Tickets {
    holders: Vec<Holder>,
    open: usize,
    /// Batches that only wait for their items to finish.
    pub ended_batches: usize,
    /// `max_wait` and deadlines.
    pub expiries: Timers,
    /// Of each batch's list of waiters.
    pub feed_links: Links,
}

impl Tickets {
    #[inline]
    pub fn open_waiter(&mut self, ticket: Ticket, waiter: Waiter) {
        put(&mut self.holders, ticket, Holder::Waiter(waiter));
        self.open += 1;
    }

    pub fn open_batch(&mut self, ticket: Ticket, batch: Batch) {
        put(&mut self.holders, ticket, Holder::Batch(Box::new(batch)));
        self.open += 1;
    }

    #[inline]
    pub fn close(&mut self, ticket: Ticket) {
        self.holders[ticket as usize] = Holder::Nobody;
        self.open -= 1;
        self.expiries.cancel(ticket);
    }

    #[inline]
    pub fn is_open(&self, ticket: Ticket) -> bool {
        !matches!(self.holders.get(ticket as usize), None | Some(Holder::Nobody))
    }

    pub fn is_empty(&self) -> bool {
        self.open == 0
    }

    /// Whether anything may yet start.
    pub fn any_wait(&self) -> bool {
        self.open > self.ended_batches
    }

    /// Every ticket that is open is below this.
    pub fn end(&self) -> Ticket {
        self.holders.len() as Ticket
    }

    #[inline]
    pub fn find_waiter(&self, ticket: Ticket) -> Option<&Waiter> {
        if let Holder::Waiter(waiter) = self.holders.get(ticket as usize)? { Some(waiter) } else { None }
    }

    #[inline]
    pub fn find_batch(&self, ticket: Ticket) -> Option<&Batch> {
        if let Holder::Batch(batch) = self.holders.get(ticket as usize)? { Some(batch) } else { None }
    }

    #[inline]
    pub fn waiter(&mut self, ticket: Ticket) -> &mut Waiter {
        let Holder::Waiter(waiter) = &mut self.holders[ticket as usize] else { unreachable!("no such waiter") };
        waiter
    }

    #[inline]
    pub fn feed(&mut self, ticket: Ticket) -> &mut Feed {
        self.waiter(ticket).feed.as_mut().expect("the waiter is of a batch")
    }

    #[inline]
    pub fn batch(&mut self, ticket: Ticket) -> &mut Batch {
        let Holder::Batch(batch) = &mut self.holders[ticket as usize] else { unreachable!("no such batch") };
        batch
    }
}
