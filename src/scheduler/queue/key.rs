//! One key: its waiters, and its own limits.

use super::Place;
use super::fair::Account;
use super::group::Group;
use super::list::List;
use super::order::Direction;
use crate::scheduler::limits::{Blocker, KeyLimits};
use crate::scheduler::message::{KeySettings, Millis, Ticket};

#[derive(Default)]
pub struct Key {
    pub group: Group,
    pub queued: u64,
    /// Of those, the ones that are not pinned.
    pub evictable: u64,
    pub max_queue: u64,
    pub limits: KeyLimits,
    /// Retries that wait for its limits. They go before its waiters.
    pub due_retries: List,
    pub account: Account,
    /// What holds its waiters back, and how many they were when that was last looked at.
    pub hold: Option<(Blocker, u64)>,
    /// What held them last, and when that was last so.
    pub last_hold: Option<(Blocker, Millis)>,
    /// Its own, so that an overloaded key turns round and the others do not.
    pub direction: Direction,
    pub(super) offer: Option<Place>,
    /// The waiter whose place that is.
    pub(super) offered: Option<Ticket>,
    /// The waiters that want to hear when the key holds them back.
    pub(super) watchers: List,
    /// A costly waiter that its quota is being gathered for. Newest first, every cheaper newcomer would pass it.
    pub(super) gathering: Option<Ticket>,
}

impl Key {
    /// Keeps what it has used.
    pub fn configure(&mut self, settings: &KeySettings, now: Millis) {
        self.limits.slots.limit = settings.concurrency;
        self.limits.rate.set_rate(settings.rate, now);
        self.limits.quotas.set_rates(&settings.quotas, now);
        self.max_queue = settings.max_queue;
        self.account.share = settings.share;
    }
}
