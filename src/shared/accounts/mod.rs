//! The pools on a hub, and which is served next.
//!
//! The highest priority is served first, and pools of one priority round robin, one grant at a time. If the next pool
//! wants more than is free, the others wait too, so a heavy task is never starved by its equals. Where keys share fairly,
//! `Fair` chooses the key first.
//!
//! Only closing a handle, losing a lease and a change of rules visit every account.

mod account;
mod fair;
mod index;
mod rivals;
mod wait_queues;

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

pub use account::Inbox;
use account::{Account, Owner};
use fair::Fair;
use index::Index;
use slab::Slab;
use wait_queues::WaitQueues;

use super::counter::{millis, to_millis};
use super::handles::{HandleId, Handles, PoolId};
use super::state::Change;
use super::{Announcement, Totals};
use crate::scheduler::protocol::Millis;
use crate::scheduler::sharing::{Demand, Holding, KeyName, SharedKey, Want};

pub type AccountId = usize;

/// A grant that has not been collected for this long goes back: its pool's event loop is blocked.
pub const GRANT_KEPT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Accounts {
    pub handles: Handles,
    /// What the backend has yet to hear.
    pub changes: Vec<Change>,
    /// The account whose pool is about to read its inbox, and so needs no wake-up.
    pub awake: Option<AccountId>,
    /// It is there while keys share fairly, and this process decides who starts.
    pub fair: Option<Box<Fair>>,
    accounts: Slab<Account>,
    index: Index,
    wait_queues: WaitQueues,
    last_position: u64,
    /// The number of the latest report that had a new single try.
    pub last_try: u64,
    /// The single tries that have not been considered, oldest first. An account may have gone since.
    open_tries: VecDeque<(u64, AccountId)>,
}

impl Accounts {
    pub fn open(&mut self, handle: HandleId, pool: PoolId) -> AccountId {
        let owner = self.handles.is_open(handle).then(|| Owner { handle, thread: self.handles.thread(handle), pool });
        self.accounts.insert(Account::owned_by(owner))
    }

    pub fn is_closed(&self, id: AccountId) -> bool {
        self.accounts[id].owner.is_none()
    }

    pub fn close_handle(&mut self, handle: HandleId, now: Instant) {
        self.handles.close(handle);
        self.ids_where(|owner| owner.handle == handle).into_iter().for_each(|id| self.close(id, now));
    }

    pub fn remove(&mut self, id: AccountId, now: Instant) {
        self.close(id, now);
        self.accounts.remove(id);
    }

    /// Takes the first half of a pool's report: what it has done.
    pub fn take_in(&mut self, id: AccountId, demand: &Demand, now: Instant) {
        for SharedKey { name, .. } in demand.keys.iter().filter(|report| !report.is_blocked).map(|report| &report.key) {
            if !self.accounts[id].withholds_block(*name) {
                self.leave_wait_queue(id, *name);
            }
        }
        self.edit_with_changes(id, |account, changes| account.take_in(demand, now, changes));
    }

    /// Takes the second half of a pool's report: what it wants.
    pub fn set_demand(&mut self, id: AccountId, demand: Demand, now: Instant) {
        let Demand { wants, room, single_try, queued, oldest_wait, .. } = demand;
        let back = self.next_position();
        self.edit(id, |account| {
            if account.wants.is_empty() {
                account.move_to(back);
            }
            account.set_wants(wants, room);
            account.queued = queued;
            account.oldest = millis(oldest_wait).filter(|_| queued > 0).and_then(|waited| now.checked_sub(waited));
        });
        let Account { single_tries, inbox, .. } = &mut self.accounts[id];
        let known = single_tries.back().map_or(inbox.single_tries_answered, |(_, serial)| *serial);
        if let Some(serial) = single_try.filter(|serial| *serial > known) {
            self.last_try += 1;
            single_tries.push_back((self.last_try, serial));
            self.open_tries.push_back((self.last_try, id));
        }
    }

    /// The pool no longer waits for this key, and will send no report of it.
    pub fn give_up_key(&mut self, id: AccountId, name: KeyName) {
        // The pools behind this one in the key's wait queue may fit now.
        let key = self.leave_wait_queue(id, name).and_then(|want| want.key().cloned());
        self.changes.extend(key.map(|key| Change::Key { key, from: Holding::default(), to: Holding::default() }));
    }

    pub fn collect(&mut self, id: AccountId, most_grants: usize, now: Instant) -> Inbox {
        self.edit(id, |account| account.collect(most_grants, now))
    }

    pub fn count_grants(&self, id: AccountId) -> usize {
        self.accounts[id].inbox.grants.len()
    }

    pub fn has_wants(&self, id: AccountId) -> bool {
        !self.accounts[id].wants.is_empty()
    }

    /// Retries go first: they hold the very permits that the pool in front may be waiting for.
    pub fn next_want(&self) -> Option<(AccountId, Want)> {
        let id = self.index.retries().chain(self.index.round_robin()).next()?;
        Some((id, self.accounts[id].wants[0].clone()))
    }

    /// The want to be served now, with its pool and its index. Only fair shares make that another than `next_want`.
    pub fn choose_want(&mut self, now: Millis) -> Option<(AccountId, usize, Want)> {
        let Some(fair) = self.fair.as_mut().filter(|_| self.index.retries().next().is_none()) else {
            return self.next_want().map(|(id, want)| (id, 0, want));
        };
        let (name, id) = fair.next(now)?;
        let mut wants = self.accounts[id].wants.iter().enumerate();
        wants
            .find(|(_, want)| want.weight > 0 && want.key_name() == name)
            .map(|(index, want)| (id, index, want.clone()))
    }

    pub fn set_fair(&mut self, is_fair: bool) {
        if is_fair != self.fair.is_some() {
            self.fair = is_fair.then(Box::default);
            self.index.round_robin().collect::<Vec<_>>().into_iter().for_each(|id| self.edit(id, |_| {}));
        }
    }

    /// Whether a pool that has just been served may want more, and would go first. A pool shows only some of its wants,
    /// so without this wait the rest of a window that opens would go past it.
    pub fn awaits_report(&self, want: &Want) -> bool {
        self.index.highest_unanswered() > Some(want.rank)
    }

    /// Finds the want that a permit from Redis answers best, among the first `most` pools, with its pool and its index.
    /// A permit that is too small for any want gets no index: that want must still be shown, though another task may
    /// use the permit.
    pub fn want_for(&self, permit: &Want, most: usize) -> Option<(AccountId, Option<usize>, &Want)> {
        let like = || {
            let wants =
                |id| self.accounts[id].wants.iter().enumerate().map(move |(index, want)| (id, Some(index), want));
            self.next_to_be_served(most)
                .flat_map(wants)
                .filter(|(.., want)| want.detail.is_some() == permit.detail.is_some() && want.is_like(permit))
        };
        let highest = like().map(|(.., want)| want.rank).max()?;
        let like = || like().filter(|(.., want)| want.rank == highest);
        (like().find(|(.., want)| permit.covers(want) && want.covers(permit)))
            .or_else(|| like().find(|(.., want)| permit.covers(want)))
            .or_else(|| like().next().map(|(id, _, want)| (id, None, want)))
    }

    /// Whether the pool may still have a want that it no longer shows.
    pub fn hides_wants(&self, id: AccountId) -> bool {
        self.accounts.get(id).is_some_and(|account| account.has_more)
    }

    /// Puts a permit in the account's inbox, in answer to its want at this index.
    pub fn grant(&mut self, id: AccountId, index: Option<usize>, permit: Want, now: Instant) {
        let back = self.next_position();
        self.edit(id, |account| {
            index.inspect(|index| account.remove_want(*index));
            if permit.weight > 0 {
                account.move_to(back);
            }
            account.grant(permit, now);
        });
        self.wake(id);
    }

    pub fn announce(&mut self, announcement: &Announcement) {
        while let Some(&(number, id)) = self.open_tries.front().filter(|(number, _)| *number <= announcement.considered)
        {
            self.open_tries.pop_front();
            if let Some(account) = self.accounts.get_mut(id)
                && let Some(&(_, serial)) = account.single_tries.front().filter(|(first, _)| *first == number)
            {
                account.single_tries.pop_front();
                account.inbox.single_tries_answered = serial;
                self.wake(id);
            }
        }
        // Any pool's exchange serves them all, so one timer would do, but for a thread whose event loop is blocked.
        for id in self.index.first_of_each_thread() {
            let Account { owner, inbox, .. } = &mut self.accounts[id];
            let known = std::mem::replace(&mut inbox.ask_again_at, announcement.ask_again_at);
            let is_news = announcement.ask_again_at.is_some_and(|at| Some(at) != known);
            if let Some(owner) = owner.filter(|_| is_news && Some(id) != self.awake) {
                self.handles.wake(owner.handle, owner.pool);
            }
        }
    }

    /// When `reclaim` next has something to do.
    pub fn reclaims_at(&self) -> Option<Instant> {
        self.index.first_uncollected().map(|(since, _)| since + GRANT_KEPT)
    }

    pub fn reclaim(&mut self, now: Instant) {
        while let Some((_, id)) = self.index.first_uncollected().filter(|(since, _)| *since + GRANT_KEPT <= now) {
            self.edit_with_changes(id, Account::withdraw);
        }
    }

    /// Makes every pool state its wants again, and takes back the grants that have not been collected.
    pub fn withdraw_all(&mut self, keeps_keys: bool) {
        self.open_all_wait_queues();
        for id in self.ids_where(|_| true) {
            self.edit_with_changes(id, |account, changes| {
                account.withdraw(changes);
                if !keeps_keys {
                    account.release_keys(changes);
                }
            });
            self.wake(id);
        }
    }

    /// Tells every pool that its permits are void.
    pub fn revoke(&mut self) {
        self.withdraw_all(true);
        self.accounts.iter_mut().for_each(|(_, account)| account.inbox.lease_lost = true);
    }

    pub fn wake_wanting(&mut self) {
        self.index.round_robin().collect::<Vec<_>>().into_iter().for_each(|id| self.wake(id));
    }

    pub fn wake_all(&mut self) {
        self.ids_where(|_| true).into_iter().for_each(|id| self.wake(id));
    }

    /// The first wants of all the pools, in the order in which they would be served. It visits `most` pools or fewer.
    pub fn wants(&self, most: usize) -> VecDeque<(AccountId, Want)> {
        let of = |id: AccountId| self.accounts[id].wants.iter();
        let retries = self
            .index
            .retries()
            .flat_map(|id| of(id).take_while(|want| want.weight == 0).map(move |want| (id, want.clone())));
        let mut wants: VecDeque<_> = retries.take(most).collect();
        let first_of = |id: AccountId, from: usize, position: u64| {
            let (index, want) = of(id).enumerate().skip(from).find(|(_, want)| want.weight > 0)?;
            Some(((Reverse(want.rank), position), (id, index)))
        };
        let pools = self.index.round_robin().take(most);
        let mut firsts: BTreeMap<_, _> = pools.filter_map(|id| first_of(id, 0, self.accounts[id].position)).collect();
        while wants.len() < most
            && let Some((_, (id, index))) = firsts.pop_first()
        {
            wants.push_back((id, self.accounts[id].wants[index].clone()));
            firsts.extend(first_of(id, index + 1, self.last_position + wants.len() as u64));
        }
        wants
    }

    /// How many grants the pools can use in all. Under fair shares, their wants are alternatives and may be more.
    pub fn room(&self) -> u64 {
        self.index.room
    }

    /// Whether some pool may want more than it shows.
    pub fn has_more(&self) -> bool {
        self.index.with_more > 0
    }

    /// The totals lack the concurrency, which only the backend knows.
    pub fn totals(&self, now: Instant) -> Totals {
        Totals {
            concurrency: 0,
            running: self.index.running,
            queued: self.index.queued,
            oldest_wait: self.index.oldest().map_or(0.0, |since| to_millis(now.duration_since(since))),
            handles: self.handles.count_open(),
        }
    }

    /// The pools whose wants `wants` shows. A pool may come twice.
    fn next_to_be_served(&self, most: usize) -> impl Iterator<Item = AccountId> {
        self.index.retries().take(most).chain(self.index.round_robin().take(most))
    }

    fn close(&mut self, id: AccountId, now: Instant) {
        self.accounts[id].blocked_keys.clone().into_iter().for_each(|name| self.give_up_key(id, name));
        self.edit(id, std::mem::take).close(now, &mut self.changes);
    }

    fn edit<T>(&mut self, id: AccountId, change: impl FnOnce(&mut Account) -> T) -> T {
        self.edit_with_changes(id, |account, _| change(account))
    }

    /// Every change that bears on an account's `entry` goes through here.
    fn edit_with_changes<T>(&mut self, id: AccountId, change: impl FnOnce(&mut Account, &mut Vec<Change>) -> T) -> T {
        let account = &mut self.accounts[id];
        let old = account.entry();
        let result = change(account, &mut self.changes);
        self.index.replace(id, old, account.entry());
        self.fair.iter_mut().for_each(|fair| fair.rivals.set_wants(id, &account.wants));
        result
    }

    fn next_position(&mut self) -> u64 {
        self.last_position += 1;
        self.last_position
    }

    fn ids_where(&self, test: impl Fn(Owner) -> bool) -> Vec<AccountId> {
        self.accounts.iter().filter(|(_, account)| account.owner.is_some_and(&test)).map(|(id, _)| id).collect()
    }

    fn wake(&mut self, id: AccountId) {
        if let Some(owner) = self.accounts[id].owner.filter(|_| Some(id) != self.awake) {
            self.handles.wake(owner.handle, owner.pool);
        }
    }
}
