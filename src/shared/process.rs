//! One limit for every thread of this process. Statics are shared by worker threads, so a name is enough to find it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::accounts::Accounts;
use super::ledger::{Ledger, TooManyQuotas};
use super::mailboxes::MemberId;
use super::{Backend, Hub, Limits, Member, Notice, Request, Shared, Totals, Waker, lock};

/// Kept while the process lives, so that a worker's restart undoes no update and forgets no start.
static HUBS: Mutex<BTreeMap<String, Shared<Local>>> = Mutex::new(BTreeMap::new());

pub(super) struct Local {
    declared: Limits,
    ledger: Ledger,
}

impl Local {
    pub(super) fn new(limits: Limits, now: Instant) -> Self {
        Self { declared: limits.clone(), ledger: Ledger::new(limits, None, now) }
    }
}

pub fn join(name: String, limits: Limits, waker: Waker) -> Result<Member, TooManyQuotas> {
    let new_hub = || Arc::new(Mutex::new(Hub::new(Local::new(limits.clone(), Instant::now()))));
    let shared = Arc::clone(lock(&HUBS).entry(name).or_insert_with(new_hub));
    let mut hub = lock(&shared);
    if hub.backend.declared != limits {
        let now = Instant::now();
        hub.backend.ledger.add_names(limits.quota_names())?;
        hub.backend.declared = limits.clone();
        hub.backend.ledger.set_limits(limits, now);
        hub.distribute(now);
    }
    Ok(Member { id: hub.admit(waker), hub: shared.clone() })
}

impl Backend for Local {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn decides_locally(&self) -> bool {
        true
    }

    fn lacks_timer(&self) -> bool {
        true
    }

    fn settle(&mut self, _: &Accounts, now: Instant) -> u64 {
        while self.ledger.forget_a_key(now).is_some() {}
        u64::MAX
    }

    fn request(&mut self, accounts: &mut Accounts, member: MemberId, id: u32, request: Request, now: Instant) {
        if let Request::Update(update) = request {
            self.ledger.set_limits(self.ledger.limits().updated(update), now);
        }
        let totals = Totals { concurrency: self.ledger.limits().whole.concurrency, ..accounts.totals(now) };
        accounts.members.notify(member, Notice::Reply(id, Ok(totals)));
    }
}
