//! Limits wider than one pool.
//!
//! A `Hub` hands permits to the pools of this process round robin. Where it gets them is its `Backend`. Everything is
//! under the hub's one lock, wake-ups included, so a member that has left is never woken.
//!
//! Only the edge reads the clock: `Link`, `Member`, each backend's `join`, and the Redis session. They read it once they
//! hold the lock, so the `now` that a hub is given never goes back.

mod accounts;
mod counter;
mod index;
mod link;
mod mailboxes;
pub mod process;
pub mod redis;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use accounts::{AccountId, Accounts, Mail};
pub use link::Link;
use mailboxes::MemberId;
pub use mailboxes::{PoolId, Waker};

use crate::scheduler::limits::Rate;
use crate::scheduler::sharing::{Demand, Returns};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub concurrency: u64,
    pub rate: Option<Rate>,
}

#[derive(Clone, Copy, Debug)]
pub enum Request {
    /// `None` leaves a value as it is.
    Update {
        concurrency: Option<u64>,
        rate: Option<Option<Rate>>,
    },
    Stats,
    Leave,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub concurrency: u64,
    pub running: u64,
    pub queued: u64,
    pub oldest_wait: f64,
    pub members: u64,
}

/// What a member is told.
#[derive(Clone)]
pub enum Notice {
    /// The answer to the request of this number.
    Reply(u32, Result<Totals, String>),
    Unavailable(String),
    Available,
}

/// Where permits come from. A grant is as many permits as a task weighs, and one start; a retry's has weight 0.
pub trait Backend: Send {
    fn take(&mut self, weight: u64, now: Instant) -> bool;
    fn give_back(&mut self, returns: Returns, now: Instant);
    /// Called when the accounts have taken all they can, with whatever they still want.
    fn settle(&mut self, accounts: &Accounts, now: Instant) -> Outlook;
    /// Answers with a `Notice::Reply`, now or later.
    fn request(&mut self, accounts: &mut Accounts, member: MemberId, id: u32, request: Request, now: Instant);
}

pub struct Outlook {
    /// The number of the latest single try that has been considered.
    pub considered: u64,
    /// When to ask again, if time alone will allow a grant and nobody will say so.
    pub ask_again_at: Option<Instant>,
}

pub struct Hub<B: ?Sized> {
    accounts: Accounts,
    /// Whether the last outlook had a time to ask again.
    awaits_time: bool,
    backend: B,
}

type Shared<B = dyn Backend> = Arc<Mutex<Hub<B>>>;

impl<B> Hub<B> {
    fn new(backend: B) -> Self {
        Self { accounts: Accounts::default(), awaits_time: false, backend }
    }
}

impl<B: Backend + ?Sized> Hub<B> {
    /// For a member on the calling thread.
    fn admit(&mut self, waker: Waker) -> MemberId {
        self.accounts.members.add(waker, std::thread::current().id())
    }

    fn exchange(&mut self, account: AccountId, demand: Demand, now: Instant) -> Mail {
        let returns = self.accounts.report(account, demand, now);
        self.backend.give_back(returns, now);
        // What time brings may reach a pool that has only come to read a count, and would not act on it unless woken.
        self.distribute((!self.awaits_time).then_some(account), now);
        self.accounts.collect(account)
    }

    fn give_back(&mut self, returns: Returns, now: Instant) {
        self.backend.give_back(returns, now);
        self.distribute(None, now);
    }

    /// Call it after any change. `awake` will act on its mail without a wake-up.
    fn distribute(&mut self, awake: Option<AccountId>, now: Instant) {
        self.accounts.serve(|weight| self.backend.take(weight, now), awake);
        let outlook = self.backend.settle(&self.accounts, now);
        self.awaits_time = outlook.ask_again_at.is_some();
        self.accounts.announce(&outlook, awake);
    }
}

/// A panic on one thread must not take every other thread's permits with it.
fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One user of a limit, on one thread. Dropping it gives back all that its pools hold.
pub struct Member {
    hub: Shared,
    id: MemberId,
}

impl Member {
    /// Opens an account for one more pool.
    pub fn link(&self, pool: PoolId) -> Link {
        Link { account: lock(&self.hub).accounts.open(self.id, pool), hub: Arc::clone(&self.hub) }
    }

    pub fn request(&self, id: u32, request: Request) {
        let hub = &mut *lock(&self.hub);
        let now = Instant::now();
        if let Request::Leave = request {
            let returns = hub.accounts.close_member(self.id);
            hub.backend.give_back(returns, now);
        }
        hub.backend.request(&mut hub.accounts, self.id, id, request, now);
        hub.distribute(None, now);
    }

    pub fn take_notices(&self) -> Vec<Notice> {
        lock(&self.hub).accounts.members.take_notices(self.id)
    }

    /// Call it after every wake-up: more mail for pools brings no other until then.
    pub fn take_pools_with_mail(&self) -> Vec<PoolId> {
        lock(&self.hub).accounts.members.take_pools_with_mail(self.id)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut hub = lock(&self.hub);
        let returns = hub.accounts.close_member(self.id);
        hub.accounts.members.remove(self.id);
        hub.give_back(returns, Instant::now());
    }
}
