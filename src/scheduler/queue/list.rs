//! Doubly linked lists of tickets. The links live in one vector, so a waiter costs no allocation of its own.

use crate::scheduler::message::Ticket;

const NONE: Ticket = Ticket::MAX;

#[derive(Clone, Copy)]
pub struct List {
    head: Ticket,
    tail: Ticket,
}

impl Default for List {
    fn default() -> Self {
        Self { head: NONE, tail: NONE }
    }
}

impl List {
    pub fn is_empty(&self) -> bool {
        self.head == NONE
    }

    pub fn oldest(&self) -> Option<Ticket> {
        (self.head != NONE).then_some(self.head)
    }

    pub fn newest(&self) -> Option<Ticket> {
        (self.tail != NONE).then_some(self.tail)
    }
}

#[derive(Clone, Copy, Default)]
struct Link {
    previous: Ticket,
    next: Ticket,
}

/// The links of any number of lists, of which a ticket is in one at most.
#[derive(Default)]
pub struct Links(Vec<Link>);

impl Links {
    pub fn iter(&self, list: List) -> impl Iterator<Item = Ticket> {
        std::iter::successors(list.oldest(), |ticket| Some(self.0[*ticket as usize].next).filter(|next| *next != NONE))
    }

    #[inline]
    pub fn push(&mut self, list: &mut List, ticket: Ticket) {
        let link = Link { previous: list.tail, next: NONE };
        super::put(&mut self.0, ticket, link);
        match list.tail {
            NONE => list.head = ticket,
            tail => self.0[tail as usize].next = ticket,
        }
        list.tail = ticket;
    }

    #[inline]
    pub fn remove(&mut self, list: &mut List, ticket: Ticket) {
        let Link { previous, next } = self.0[ticket as usize];
        match previous {
            NONE => list.head = next,
            _ => self.0[previous as usize].next = next,
        }
        match next {
            NONE => list.tail = previous,
            _ => self.0[next as usize].previous = previous,
        }
    }
}
