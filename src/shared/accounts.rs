//! The pools on a hub: what each wants and holds, and which is served next.
//!
//! Pools are served round robin, one grant at a time. If the next pool wants more than is free, the others wait too, so
//! a heavy task is never starved. Only closing a member and losing a lease visit every account.

use std::collections::VecDeque;
use std::thread::ThreadId;
use std::time::Instant;

use slab::Slab;

use super::counter::millis;
use super::index::{Entry, Index};
use super::mailboxes::{Mailboxes, MemberId, PoolId};
use super::{Outlook, Totals};
use crate::scheduler::sharing::{Demand, Returns};

pub type AccountId = usize;

/// What a pool collects.
#[derive(Default)]
pub struct Mail {
    /// The weight of each.
    pub grants: Vec<u64>,
    pub single_tries_answered: u64,
    pub ask_again_at: Option<Instant>,
    pub lease_lost: bool,
    pub closed: bool,
}

#[derive(Clone, Copy)]
struct Owner {
    member: MemberId,
    thread: ThreadId,
    pool: PoolId,
}

/// One pool's standing at the hub.
#[derive(Default)]
struct Account {
    /// `None` once the member has closed.
    owner: Option<Owner>,
    /// Retries first.
    wants: VecDeque<u64>,
    /// In the rotation, lowest first. It counts only while there are wants.
    place: u64,
    mail: Mail,
    /// What it would have to give back, uncollected grants included.
    owed: Returns,
    /// Those that await an answer: the hub's number for each, and the pool's.
    single_tries: VecDeque<(u64, u64)>,
    queued: u64,
    oldest: Option<Instant>,
}

#[derive(Default)]
pub struct Accounts {
    pub members: Mailboxes,
    accounts: Slab<Account>,
    index: Index,
    last_place: u64,
    /// The number of the latest report that held a new single try.
    pub last_try: u64,
    /// Those that have not been considered, oldest first. An account may have gone since.
    open_tries: VecDeque<(u64, AccountId)>,
}

impl Accounts {
    pub fn open(&mut self, member: MemberId, pool: PoolId) -> AccountId {
        let owner = self.members.is_open(member).then(|| Owner { member, thread: self.members.thread(member), pool });
        self.accounts.insert(Account { owner, ..Account::default() })
    }

    pub fn is_closed(&self, id: AccountId) -> bool {
        self.accounts[id].owner.is_none()
    }

    pub fn close_member(&mut self, member: MemberId) -> Returns {
        self.members.close(member);
        let mut returns = Returns::default();
        for id in self.ids_where(|owner| owner.member == member) {
            returns += self.edit(id, std::mem::take).final_returns();
        }
        returns
    }

    pub fn remove(&mut self, id: AccountId) -> Returns {
        let account = self.accounts.remove(id);
        self.index.replace(id, account.entry(), Entry::default());
        account.final_returns()
    }

    /// Returns what is to go back to the backend.
    pub fn report(&mut self, id: AccountId, demand: Demand, now: Instant) -> Returns {
        if self.is_closed(id) {
            return Returns::default();
        }
        let Demand { returns, mut wants, single_try, queued, oldest_wait } = demand;
        let back = self.next_place();
        self.edit(id, |account| {
            account.owed.weight -= returns.weight;
            account.owed.unstarted -= returns.started + returns.unstarted;
            // The pool has not seen these yet, so it still asks for them.
            for grant in &account.mail.grants {
                if let Some(served) = wants.iter().position(|want| (*want == 0) == (*grant == 0)) {
                    wants.remove(served);
                }
            }
            if account.wants.is_empty() {
                account.move_to(back);
            }
            account.wants = wants;
            account.queued = queued;
            account.oldest = millis(oldest_wait).filter(|_| queued > 0).and_then(|waited| now.checked_sub(waited));
        });
        let Account { single_tries, mail, .. } = &mut self.accounts[id];
        let known = single_tries.back().map_or(mail.single_tries_answered, |(_, serial)| *serial);
        if let Some(serial) = single_try.filter(|serial| *serial > known) {
            self.last_try += 1;
            single_tries.push_back((self.last_try, serial));
            self.open_tries.push_back((self.last_try, id));
        }
        returns
    }

    pub fn collect(&mut self, id: AccountId) -> Mail {
        self.edit(id, |Account { owner, wants, mail, single_tries, .. }| {
            // A pool that wants nothing has no try left to answer.
            if wants.is_empty()
                && let Some((_, serial)) = single_tries.drain(..).next_back()
            {
                mail.single_tries_answered = serial;
            }
            Mail {
                grants: std::mem::take(&mut mail.grants),
                lease_lost: std::mem::take(&mut mail.lease_lost),
                closed: owner.is_none(),
                ..*mail
            }
        })
    }

    /// Grants for as long as `take` allows. `awake` needs no wake-up.
    pub fn serve(&mut self, mut take: impl FnMut(u64) -> bool, awake: Option<AccountId>) {
        while let Some(id) = self.next_to_serve()
            && let weight = self.accounts[id].wants[0]
            && take(weight)
        {
            let back = self.next_place();
            self.edit(id, |account| {
                account.wants.pop_front();
                account.owed += Returns::unused(weight);
                account.mail.grants.push(weight);
                if weight > 0 {
                    account.move_to(back);
                }
            });
            self.wake(id, awake);
        }
    }

    pub fn announce(&mut self, outlook: &Outlook, awake: Option<AccountId>) {
        while let Some(&(number, id)) = self.open_tries.front().filter(|(number, _)| *number <= outlook.considered) {
            self.open_tries.pop_front();
            if let Some(account) = self.accounts.get_mut(id)
                && let Some(&(_, serial)) = account.single_tries.front().filter(|(first, _)| *first == number)
            {
                account.single_tries.pop_front();
                account.mail.single_tries_answered = serial;
                self.wake(id, awake);
            }
        }
        // Any pool's exchange serves them all, so one timer would do, but for a thread whose event loop is blocked.
        for id in self.index.first_of_each_thread() {
            let Account { owner, mail, .. } = &mut self.accounts[id];
            let known = std::mem::replace(&mut mail.ask_again_at, outlook.ask_again_at);
            let is_news = outlook.ask_again_at.is_some_and(|at| Some(at) != known);
            if let Some(owner) = owner.filter(|_| is_news && Some(id) != awake) {
                self.members.wake(owner.member, owner.pool);
            }
        }
    }

    /// Tells every pool that its permits are void. Returns those that no pool had collected.
    pub fn revoke(&mut self) -> Returns {
        let mut returns = Returns::default();
        for id in self.ids_where(|_| true) {
            self.edit(id, |account| {
                for weight in account.mail.grants.drain(..) {
                    account.owed.weight -= weight;
                    account.owed.unstarted -= 1;
                    returns += Returns::unused(weight);
                }
                account.mail.lease_lost = true;
            });
            self.wake(id, None);
        }
        returns
    }

    /// The first wants of all the pools, in the order that `serve` would take them. It visits `most` pools or fewer.
    pub fn wants(&self, most: usize) -> VecDeque<u64> {
        let of = |id: AccountId| self.accounts[id].wants.iter().copied();
        let retries = self.index.retries().flat_map(|id| of(id).take_while(|weight| *weight == 0));
        let mut wants: VecDeque<_> = retries.take(most).collect();
        let mut lists: VecDeque<_> =
            self.index.rotation().take(most).map(|id| of(id).skip_while(|weight| *weight == 0)).collect();
        while wants.len() < most
            && let Some(mut list) = lists.pop_front()
        {
            if let Some(weight) = list.next() {
                wants.push_back(weight);
                lists.push_back(list);
            }
        }
        wants
    }

    /// Without the concurrency, which only the backend knows.
    pub fn totals(&self, now: Instant) -> Totals {
        Totals {
            concurrency: 0,
            running: self.index.running,
            queued: self.index.queued,
            oldest_wait: self.index.oldest().map_or(0.0, |since| now.duration_since(since).as_secs_f64() * 1000.0),
            members: self.members.count_open(),
        }
    }

    /// Retries go first: they hold the very permits that the pool in front may be waiting for.
    fn next_to_serve(&self) -> Option<AccountId> {
        self.index.retries().chain(self.index.rotation()).next()
    }

    /// Every change that bears on an account's `entry` goes through here.
    fn edit<T>(&mut self, id: AccountId, change: impl FnOnce(&mut Account) -> T) -> T {
        let account = &mut self.accounts[id];
        let old = account.entry();
        let result = change(account);
        self.index.replace(id, old, account.entry());
        result
    }

    fn next_place(&mut self) -> u64 {
        self.last_place += 1;
        self.last_place
    }

    fn ids_where(&self, test: impl Fn(Owner) -> bool) -> Vec<AccountId> {
        self.accounts.iter().filter(|(_, account)| account.owner.is_some_and(&test)).map(|(id, _)| id).collect()
    }

    fn wake(&mut self, id: AccountId, awake: Option<AccountId>) {
        if let Some(owner) = self.accounts[id].owner.filter(|_| Some(id) != awake) {
            self.members.wake(owner.member, owner.pool);
        }
    }
}

impl Account {
    fn entry(&self) -> Entry {
        Entry {
            running: self.owed.weight,
            queued: self.queued.saturating_sub(self.mail.grants.len() as u64),
            oldest: self.oldest,
            place: self.owner.filter(|_| !self.wants.is_empty()).map(|owner| (owner.thread, self.place)),
            wants_retry: self.wants.front() == Some(&0),
        }
    }

    /// The timer passes to whichever pool is now first on its thread.
    fn move_to(&mut self, place: u64) {
        self.place = place;
        self.mail.ask_again_at = None;
    }

    /// A thread that was cut off may have made calls that it never reported, so they count against the rate.
    fn final_returns(self) -> Returns {
        let unstarted = self.mail.grants.len() as u64;
        Returns { weight: self.owed.weight, started: self.owed.unstarted - unstarted, unstarted }
    }
}
