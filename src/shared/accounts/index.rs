//! Sums and orders over all the accounts of a hub, kept as each one changes, so that no exchange visits them all.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::thread::ThreadId;
use std::time::Instant;

use super::AccountId;
use crate::scheduler::queue::{Rank, Standing};

/// What one account adds to the index.
#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub running: u64,
    pub queued: u64,
    pub oldest: Option<Instant>,
    /// When the account's first uncollected grant came.
    pub granted_at: Option<Instant>,
    /// The account's thread and its position in the round robin, while it wants something.
    pub position: Option<(ThreadId, u64)>,
    /// The priority of its first want of slots.
    pub rank: Rank,
    /// The priority of a grant since which the pool has not said what it wants.
    pub unanswered: Option<Rank>,
    pub wants_retry: bool,
    pub has_more: bool,
    /// How many of its wants can be granted.
    pub room: u64,
}

type Order = BTreeSet<(u64, AccountId)>;

#[derive(Default)]
pub struct Index {
    pub running: u64,
    pub queued: u64,
    pub room: u64,
    /// How many pools may want more than they show.
    pub with_more: u64,
    by_age: BTreeSet<(Instant, AccountId)>,
    uncollected: BTreeSet<(Instant, AccountId)>,
    unanswered: BTreeSet<(Rank, AccountId)>,
    round_robin: BTreeSet<(Standing, AccountId)>,
    /// `retries` and `by_thread` are parts of `round_robin`, by position alone.
    retries: Order,
    by_thread: HashMap<ThreadId, Order>,
}

impl Index {
    pub fn replace(&mut self, id: AccountId, old: Entry, new: Entry) {
        self.running = self.running - old.running + new.running;
        self.queued = self.queued - old.queued + new.queued;
        self.room = self.room - old.room + new.room;
        self.with_more = self.with_more - u64::from(old.has_more) + u64::from(new.has_more);
        rekey(&mut self.by_age, id, old.oldest, new.oldest);
        rekey(&mut self.uncollected, id, old.granted_at, new.granted_at);
        let position = |entry: Entry| entry.position.map(|(_, position)| position);
        let standing = |entry: Entry| position(entry).map(|position| (Reverse(entry.rank), position));
        rekey(&mut self.round_robin, id, standing(old), standing(new));
        rekey(&mut self.unanswered, id, old.unanswered, new.unanswered);
        rekey(
            &mut self.retries,
            id,
            position(old).filter(|_| old.wants_retry),
            position(new).filter(|_| new.wants_retry),
        );
        if let Some((thread, _)) = old.position.or(new.position).filter(|_| old.position != new.position) {
            let order = self.by_thread.entry(thread).or_default();
            rekey(order, id, position(old), position(new));
            if order.is_empty() {
                self.by_thread.remove(&thread);
            }
        }
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.by_age.first().map(|(since, _)| *since)
    }

    pub fn first_uncollected(&self) -> Option<(Instant, AccountId)> {
        self.uncollected.first().copied()
    }

    pub fn highest_unanswered(&self) -> Option<Rank> {
        self.unanswered.last().map(|(rank, _)| *rank)
    }

    /// The accounts that want something, next first.
    pub fn round_robin(&self) -> impl Iterator<Item = AccountId> {
        self.round_robin.iter().map(|(_, id)| *id)
    }

    /// The accounts whose first want is a retry's, next first.
    pub fn retries(&self) -> impl Iterator<Item = AccountId> {
        self.retries.iter().map(|(_, id)| *id)
    }

    pub fn first_of_each_thread(&self) -> impl Iterator<Item = AccountId> {
        self.by_thread.values().filter_map(|order| order.first()).map(|(_, id)| *id)
    }
}

fn rekey<K: Ord>(set: &mut BTreeSet<(K, AccountId)>, id: AccountId, old: Option<K>, new: Option<K>) {
    if old != new {
        if let Some(key) = old {
            set.remove(&(key, id));
        }
        set.extend(new.map(|key| (key, id)));
    }
}
