//! Sums and orders over all the accounts of a hub, kept as each one changes, so that no exchange visits them all.

use std::collections::{BTreeSet, HashMap};
use std::thread::ThreadId;
use std::time::Instant;

use super::AccountId;

/// What one account adds to the index.
#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub running: u64,
    pub queued: u64,
    pub oldest: Option<Instant>,
    /// When its first uncollected grant came.
    pub granted_at: Option<Instant>,
    /// Its thread and its place in the rotation, while it wants something.
    pub place: Option<(ThreadId, u64)>,
    pub wants_retry: bool,
}

type Line = BTreeSet<(u64, AccountId)>;

#[derive(Default)]
pub struct Index {
    pub running: u64,
    pub queued: u64,
    by_age: BTreeSet<(Instant, AccountId)>,
    uncollected: BTreeSet<(Instant, AccountId)>,
    rotation: Line,
    /// These two are parts of `rotation`.
    retries: Line,
    by_thread: HashMap<ThreadId, Line>,
}

impl Index {
    pub fn replace(&mut self, id: AccountId, old: Entry, new: Entry) {
        self.running = self.running - old.running + new.running;
        self.queued = self.queued - old.queued + new.queued;
        rekey(&mut self.by_age, id, old.oldest, new.oldest);
        rekey(&mut self.uncollected, id, old.granted_at, new.granted_at);
        let place = |entry: Entry| entry.place.map(|(_, place)| place);
        rekey(&mut self.rotation, id, place(old), place(new));
        rekey(&mut self.retries, id, place(old).filter(|_| old.wants_retry), place(new).filter(|_| new.wants_retry));
        if let Some((thread, _)) = old.place.or(new.place).filter(|_| old.place != new.place) {
            let line = self.by_thread.entry(thread).or_default();
            rekey(line, id, place(old), place(new));
            if line.is_empty() {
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

    /// The accounts that want something, next first.
    pub fn rotation(&self) -> impl Iterator<Item = AccountId> {
        self.rotation.iter().map(|(_, id)| *id)
    }

    /// Those of them whose first want is a retry's.
    pub fn retries(&self) -> impl Iterator<Item = AccountId> {
        self.retries.iter().map(|(_, id)| *id)
    }

    pub fn first_of_each_thread(&self) -> impl Iterator<Item = AccountId> {
        self.by_thread.values().filter_map(|line| line.first()).map(|(_, id)| *id)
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
