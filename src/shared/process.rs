//! One limit for every thread of this process. Statics are shared by worker threads, so a name is enough to find it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::accounts::Accounts;
use super::handles::HandleId;
use super::limits::Update;
use super::state::{LimitState, TooManyQuotas};
use super::{Backend, Handle, Hub, Limits, Notice, Request, Shared, Totals, Waker, lock};

/// Hubs are kept while the process lives, so that a worker's restart undoes no update and forgets no start.
static HUBS: Mutex<BTreeMap<String, Shared<Local>>> = Mutex::new(BTreeMap::new());

pub(super) struct Local {
    declared: Limits,
    update: Update,
    /// If a new declaration has set the update aside: the one that it was made under.
    update_of: Option<Limits>,
    state: LimitState,
}

impl Local {
    pub(super) fn new(limits: Limits, now: Instant) -> Self {
        Self {
            declared: limits.clone(),
            update: Update::default(),
            update_of: None,
            state: LimitState::new(limits, None, now),
        }
    }
}

pub fn join(name: String, limits: Limits, waker: Waker) -> Result<Handle, TooManyQuotas> {
    let new_hub = || Arc::new(Mutex::new(Hub::new(Local::new(limits.clone(), Instant::now()))));
    let shared = Arc::clone(lock(&HUBS).entry(name).or_insert_with(new_hub));
    let mut hub = lock(&shared);
    Ok(Handle { id: hub.join(limits, waker, Instant::now())?, hub: shared.clone() })
}

impl Backend for Local {
    fn state(&mut self) -> &mut LimitState {
        &mut self.state
    }

    fn declare(&mut self, limits: Limits, is_new: bool, now: Instant) -> Result<(), TooManyQuotas> {
        if self.declared == limits {
            return Ok(());
        }
        self.state.add_names(limits.quota_names())?;
        let earlier = std::mem::replace(&mut self.declared, limits);
        if is_new {
            self.update_of.get_or_insert(earlier);
        } else {
            self.update_of.take_if(|limits| *limits == self.declared);
        }
        let update = if self.update_of.is_none() { self.update.clone() } else { Update::default() };
        self.state.set_limits(self.declared.updated(update).counting(self.state.limits()), now);
        Ok(())
    }

    fn declared(&self) -> Option<&Limits> {
        Some(&self.declared)
    }

    fn decides_locally(&self) -> bool {
        true
    }

    fn lacks_timer(&self) -> bool {
        true
    }

    fn settle(&mut self, _: &Accounts, now: Instant) -> u64 {
        while self.state.forget_a_key(now).is_some() {}
        u64::MAX
    }

    fn request(&mut self, accounts: &mut Accounts, handle: HandleId, id: u32, request: Request, now: Instant) {
        match request {
            Request::Update(update) => {
                let earlier = Some(std::mem::take(&mut self.update)).filter(|_| self.update_of.take().is_none());
                self.update = earlier.unwrap_or_default().then(update.clone());
                self.state.set_limits(self.state.limits().updated(update), now);
            }
            Request::Remaining(key) => {
                return accounts
                    .handles
                    .notify(handle, Notice::Balances(id, self.state.balances(key.as_ref(), None, now)));
            }
            _ => {}
        }
        let totals = Totals { concurrency: self.state.limits().whole.concurrency, ..accounts.totals(now) };
        accounts.handles.notify(handle, Notice::Reply(id, Ok(totals)));
    }
}
