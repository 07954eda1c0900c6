//! Limits wider than one pool.
//!
//! A `Hub` hands permits to the pools of this process by priority. Where it gets them is its `Backend`. Everything is
//! under the hub's one lock, wake-ups included, so a handle that has been dropped is never woken.
//!
//! Only the edge reads the clock: `Link`, `Handle`, each backend's `join`, and the Redis client. They read it once they
//! have the lock, so the `now` that a hub is given never goes back.

mod accounts;
mod counter;
mod declarations;
mod handles;
mod hub;
pub mod limits;
mod link;
pub mod process;
pub mod redis;
mod state;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use handles::HandleId;
pub use handles::{PoolId, Waker};
use hub::{Announcement, Backend, Hub};
pub use limits::Limits;
use limits::{Rules, Update};
pub use link::Link;
pub use state::TooManyQuotas;

use crate::scheduler::limits::{Balance, QuotaUse};
use crate::scheduler::protocol::{KeyOverrides, Millis};
use crate::scheduler::sharing::{KeyName, SharedKey};

#[derive(Clone, Debug)]
pub enum Request {
    Update(Update),
    /// Without a key, it pauses the whole limit.
    Cooldown {
        key: Option<SharedKey>,
        duration: Millis,
    },
    ClearCooldown(Option<KeyName>),
    Stats,
    /// What is left of the whole limit's windows, or of one key's.
    Remaining(Option<SharedKey>),
    /// It is answered once the backend has heard of every permit that has been given back.
    AwaitReturns,
    Leave,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub concurrency: u64,
    pub running: u64,
    pub queued: u64,
    pub oldest_wait: f64,
    pub handles: u64,
}

/// What this process knows of a limit without asking.
pub struct Snapshot {
    pub concurrency: u64,
    pub is_reachable: bool,
    pub cooldown_left: Millis,
    /// What this process has used of each quota, by the quota's name.
    pub quotas: Vec<(String, QuotaUse)>,
}

/// What a handle is told.
#[derive(Clone)]
pub enum Notice {
    /// The answer to the request of this number.
    Reply(u32, Result<Totals, String>),
    /// The answer to a `Request::Remaining`. The rate has no name.
    Balances(u32, Vec<(Option<String>, Balance)>),
    Unavailable(String),
    Available,
    /// Another member's declaration is in force in place of this handle's.
    Overruled,
}

type Shared<B = dyn Backend> = Arc<Mutex<Hub<B>>>;

/// A panic on one thread must not take every other thread's permits with it.
fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One user's handle on a limit, on one thread. Dropping it gives back every permit of its pools.
pub struct Handle {
    hub: Shared,
    id: HandleId,
}

impl Handle {
    /// Opens an account for one more pool.
    pub fn link(&self, pool: PoolId) -> Link {
        let account = lock(&self.hub).accounts.open(self.id, pool);
        Link::new(Arc::clone(&self.hub), account)
    }

    pub fn request(&self, id: u32, request: Request) {
        let hub = &mut *lock(&self.hub);
        hub.request(self.id, id, request, Instant::now());
    }

    /// Whether the rules in force have a quota of this name.
    pub fn has_quota(&self, name: &str) -> bool {
        lock(&self.hub).backend.state().limits().quota_names().any(|known| known == name)
    }

    /// A key's overrides, with the quotas numbered. A concurrency of 0 stands for none.
    pub fn overrides_of(&self, Rules { concurrency, rate, quotas, share, .. }: &Rules) -> KeyOverrides {
        let mut hub = lock(&self.hub);
        let rate_of = |name: &String| quotas.iter().find(|(known, _)| known == name).map(|(_, rate)| *rate);
        let names = hub.backend.state().names();
        let quotas = std::array::from_fn(|quota| names.get(quota).and_then(rate_of));
        KeyOverrides { concurrency: Some(*concurrency).filter(|it| *it > 0), rate: *rate, quotas, share: *share }
    }

    pub fn has_keys(&self) -> bool {
        lock(&self.hub).backend.state().limits().per_key.is_some()
    }

    /// Returns the names of all the limit's quotas, by number.
    pub fn number_quotas(&self, names: &[String]) -> Result<Vec<String>, TooManyQuotas> {
        let mut hub = lock(&self.hub);
        hub.backend.state().add_names(names.iter().map(String::as_str))?;
        hub.distribute(Instant::now());
        Ok(hub.backend.state().names().to_vec())
    }

    pub fn take_notices(&self) -> Vec<Notice> {
        lock(&self.hub).accounts.handles.take_notices(self.id)
    }

    /// Returns the pools that have something in their inboxes. Until it is called, no further pool wakes the handle.
    pub fn take_woken_pools(&self) -> Vec<PoolId> {
        lock(&self.hub).accounts.handles.take_woken_pools(self.id)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut hub = lock(&self.hub);
        let now = Instant::now();
        hub.close_handle(self.id, now);
        hub.accounts.handles.remove(self.id);
        hub.distribute(now);
    }
}
