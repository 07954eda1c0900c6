//! The members of a hub, and what each has yet to hear.

use std::collections::{BTreeSet, HashMap};
use std::thread::ThreadId;

use slab::Slab;

use super::Notice;

pub type MemberId = usize;
/// What a member calls one of its pools.
pub type PoolId = u32;
/// Makes a member's thread look at its mailbox. It must not block.
pub type Waker = Box<dyn Fn() + Send>;

struct Mailbox {
    waker: Waker,
    thread: ThreadId,
    notices: Vec<Notice>,
    pools_with_mail: BTreeSet<PoolId>,
    is_open: bool,
}

#[derive(Default)]
pub struct Mailboxes {
    boxes: Slab<Mailbox>,
    open: u64,
    by_thread: HashMap<ThreadId, u64>,
}

impl Mailboxes {
    pub fn add(&mut self, waker: Waker, thread: ThreadId) -> MemberId {
        self.open += 1;
        *self.by_thread.entry(thread).or_default() += 1;
        let (notices, pools_with_mail) = Default::default();
        self.boxes.insert(Mailbox { waker, thread, notices, pools_with_mail, is_open: true })
    }

    /// It no longer counts as a member, but still hears its replies.
    pub fn close(&mut self, member: MemberId) {
        self.open -= u64::from(std::mem::take(&mut self.boxes[member].is_open));
    }

    pub fn remove(&mut self, member: MemberId) {
        self.close(member);
        let thread = self.boxes.remove(member).thread;
        let others = self.by_thread.remove(&thread).unwrap_or(1) - 1;
        self.by_thread.extend((others > 0).then_some((thread, others)));
    }

    pub fn spans_threads(&self) -> bool {
        self.by_thread.len() > 1
    }

    pub fn count_open(&self) -> u64 {
        self.open
    }

    pub fn is_open(&self, member: MemberId) -> bool {
        self.boxes[member].is_open
    }

    pub fn thread(&self, member: MemberId) -> ThreadId {
        self.boxes[member].thread
    }

    pub fn wake(&mut self, member: MemberId, pool: PoolId) {
        let mailbox = &mut self.boxes[member];
        if mailbox.pools_with_mail.insert(pool) && mailbox.pools_with_mail.len() == 1 {
            (mailbox.waker)();
        }
    }

    pub fn notify(&mut self, member: MemberId, notice: Notice) {
        if let Some(mailbox) = self.boxes.get_mut(member) {
            mailbox.notify(notice);
        }
    }

    pub fn notify_all(&mut self, notice: &Notice) {
        self.boxes.iter_mut().for_each(|(_, mailbox)| mailbox.notify(notice.clone()));
    }

    pub fn take_notices(&mut self, member: MemberId) -> Vec<Notice> {
        std::mem::take(&mut self.boxes[member].notices)
    }

    pub fn take_pools_with_mail(&mut self, member: MemberId) -> Vec<PoolId> {
        std::mem::take(&mut self.boxes[member].pools_with_mail).into_iter().collect()
    }
}

impl Mailbox {
    fn notify(&mut self, notice: Notice) {
        self.notices.push(notice);
        (self.waker)();
    }
}
