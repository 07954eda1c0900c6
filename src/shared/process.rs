//! One limit for every thread of this process. Statics are shared by worker threads, so a name is enough to find it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::accounts::Accounts;
use super::counter::Counter;
use super::mailboxes::MemberId;
use super::{Backend, Hub, Limits, Member, Notice, Outlook, Request, Shared, Totals, Waker, lock};
use crate::scheduler::sharing::Returns;

/// Kept while the process lives, so that a worker's restart undoes no update and forgets no start.
static HUBS: Mutex<BTreeMap<String, Shared<Local>>> = Mutex::new(BTreeMap::new());

pub(super) struct Local {
    declared: Limits,
    counter: Counter,
}

impl Local {
    pub(super) fn new(limits: Limits, now: Instant) -> Self {
        Self { declared: limits, counter: Counter::new(limits, now) }
    }
}

pub fn join(name: String, limits: Limits, waker: Waker) -> Member {
    let new_hub = || Arc::new(Mutex::new(Hub::new(Local::new(limits, Instant::now()))));
    let shared = Arc::clone(lock(&HUBS).entry(name).or_insert_with(new_hub));
    let mut hub = lock(&shared);
    if std::mem::replace(&mut hub.backend.declared, limits) != limits {
        hub.backend.counter.set_limits(limits);
        hub.distribute(None, Instant::now());
    }
    Member { id: hub.admit(waker), hub: shared.clone() }
}

impl Backend for Local {
    fn take(&mut self, weight: u64, now: Instant) -> bool {
        let allowed = self.counter.allows(weight, now);
        if allowed {
            self.counter.take(weight);
        }
        allowed
    }

    fn give_back(&mut self, returns: Returns, now: Instant) {
        self.counter.give_back(returns, now);
    }

    fn settle(&mut self, _: &Accounts, _: Instant) -> Outlook {
        Outlook { considered: u64::MAX, ask_again_at: self.counter.rate_opens_at() }
    }

    fn request(&mut self, accounts: &mut Accounts, member: MemberId, id: u32, request: Request, now: Instant) {
        let mut limits = self.counter.limits();
        if let Request::Update { concurrency, rate } = request {
            limits =
                Limits { concurrency: concurrency.unwrap_or(limits.concurrency), rate: rate.unwrap_or(limits.rate) };
            self.counter.set_limits(limits);
        }
        let totals = Totals { concurrency: limits.concurrency, ..accounts.totals(now) };
        accounts.members.notify(member, Notice::Reply(id, Ok(totals)));
    }
}
