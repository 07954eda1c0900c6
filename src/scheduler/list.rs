//! Doubly linked lists of tasks. The links live in one table, so a task costs no allocation of its own.

use super::protocol::TaskId;
use super::table::Table;

const NONE: TaskId = TaskId::MAX;

#[derive(Clone, Copy)]
pub struct List {
    head: TaskId,
    tail: TaskId,
    len: u32,
}

impl Default for List {
    fn default() -> Self {
        Self { head: NONE, tail: NONE, len: 0 }
    }
}

impl List {
    pub fn is_empty(&self) -> bool {
        self.head == NONE
    }

    pub fn len(&self) -> u64 {
        self.len.into()
    }

    pub fn oldest(&self) -> Option<TaskId> {
        (self.head != NONE).then_some(self.head)
    }

    pub fn newest(&self) -> Option<TaskId> {
        (self.tail != NONE).then_some(self.tail)
    }
}

#[derive(Clone, Copy, Default)]
struct Link {
    previous: TaskId,
    next: TaskId,
}

/// The links of any number of lists, of which a task is in one at most.
#[derive(Default)]
pub struct Links(Table<Link>);

impl Links {
    pub fn iter(&self, list: List) -> impl Iterator<Item = TaskId> {
        std::iter::successors(list.oldest(), |id| self.after(*id))
    }

    pub fn iter_from_end(&self, list: List, newest_first: bool) -> impl Iterator<Item = TaskId> {
        let step = move |id: &TaskId| if newest_first { self.before(*id) } else { self.after(*id) };
        std::iter::successors(if newest_first { list.newest() } else { list.oldest() }, step)
    }

    fn before(&self, id: TaskId) -> Option<TaskId> {
        Some(self.0[id].previous).filter(|previous| *previous != NONE)
    }

    pub fn after(&self, id: TaskId) -> Option<TaskId> {
        Some(self.0[id].next).filter(|next| *next != NONE)
    }

    #[inline]
    pub fn push(&mut self, list: &mut List, id: TaskId) {
        *self.0.entry(id) = Link { previous: list.tail, next: NONE };
        match list.tail {
            NONE => list.head = id,
            tail => self.0[tail].next = id,
        }
        list.tail = id;
        list.len += 1;
    }

    #[inline]
    pub fn remove(&mut self, list: &mut List, id: TaskId) {
        let Link { previous, next } = self.0[id];
        list.len -= 1;
        match previous {
            NONE => list.head = next,
            _ => self.0[previous].next = next,
        }
        match next {
            NONE => list.tail = previous,
            _ => self.0[next].previous = previous,
        }
    }
}
