//! One shared limit within one process. It hands the permits of its `Backend` to the pools of every thread.

use std::time::{Duration, Instant};

use super::accounts::{AccountId, Accounts, GRANT_KEPT, Inbox};
use super::declarations::Declarations;
use super::handles::{HandleId, Waker};
use super::link::MOST_WANTS;
use super::state::{Block, Change, LimitState, TooManyQuotas};
use super::{Limits, Notice, Request};
use crate::scheduler::sharing::{Closure, Demand, KeyName, SharedKey, Want};

/// A shorter wait is not worth waking every pool for. A pool hears of it at its next exchange.
const NOTABLE: Duration = Duration::from_secs(5);

/// Where permits come from. The hub applies each permit and each change to `state` before the backend hears of it.
pub trait Backend: Send {
    fn state(&mut self) -> &mut LimitState;
    /// A handle that `is_new` has made this declaration, or it is the newest of those that are left.
    fn declare(&mut self, limits: Limits, is_new: bool, now: Instant) -> Result<(), TooManyQuotas>;
    /// The declaration in force, if it is one of this process's.
    fn declared(&self) -> Option<&Limits>;
    /// Whether this process's own state says who may start. If not, the backend's `take` does.
    fn decides_locally(&self) -> bool;
    fn take(&mut self, _want: &Want, _now: Instant) -> bool {
        false
    }
    fn note(&mut self, _change: &Change, _now: Instant) {}
    /// Hears what the accounts still want, once they have taken all they can. Returns the number of the latest single
    /// try that has been considered.
    fn settle(&mut self, accounts: &Accounts, now: Instant) -> u64;
    /// Answers with a `Notice::Reply`, now or later.
    fn request(&mut self, accounts: &mut Accounts, handle: HandleId, id: u32, request: Request, now: Instant);
    /// How many wants a pool shows at first.
    fn wants_per_pool(&self) -> usize {
        MOST_WANTS
    }
    fn is_reachable(&self) -> bool {
        true
    }
    /// Whether it needs the pools' exchanges in order to notice that time has passed.
    fn lacks_timer(&self) -> bool {
        false
    }
}

pub struct Announcement {
    /// The number of the latest single try that has been considered.
    pub considered: u64,
    /// When to ask again, if time alone will allow a grant and nobody will say so.
    pub ask_again_at: Option<Instant>,
}

pub struct Hub<B: ?Sized> {
    pub(super) accounts: Accounts,
    declarations: Declarations,
    /// Whether the last announcement had a time to ask again.
    awaits_time: bool,
    /// The version and the shape of the limit's state that the pools have been told of.
    version: u64,
    shape: u64,
    /// How long time keeps the next want waiting, and so every want.
    pub(super) closure: Option<Closure<Instant>>,
    pub(super) backend: B,
}

impl<B: Backend> Hub<B> {
    pub(super) fn new(mut backend: B) -> Self {
        Self {
            accounts: Accounts::default(),
            declarations: Declarations::default(),
            awaits_time: false,
            version: backend.state().version,
            shape: backend.state().shape,
            closure: None,
            backend,
        }
    }
}

impl<B: Backend + ?Sized> Hub<B> {
    /// Adds a handle that declares these limits.
    pub(super) fn join(&mut self, limits: Limits, waker: Waker, now: Instant) -> Result<HandleId, TooManyQuotas> {
        self.backend.declare(limits.clone(), true, now)?;
        let handle = self.admit(waker);
        self.declarations.add(handle, limits);
        self.warn_overruled();
        self.distribute(now);
        Ok(handle)
    }

    pub(super) fn close_handle(&mut self, handle: HandleId, now: Instant) {
        self.accounts.close_handle(handle, now);
        if let Some(limits) = self.declarations.remove(handle) {
            self.backend.declare(limits, false, now).expect("its quotas have been numbered");
        }
    }

    pub(super) fn warn_overruled(&mut self) {
        for handle in self.declarations.take_overruled(self.backend.declared()) {
            self.accounts.handles.notify(handle, Notice::Overruled);
        }
    }

    /// Adds a handle that lives on the calling thread.
    pub(super) fn admit(&mut self, waker: Waker) -> HandleId {
        let was_polled = self.is_polled();
        let handle = self.accounts.handles.add(waker, std::thread::current().id());
        if self.is_polled() != was_polled {
            self.accounts.wake_all();
        }
        handle
    }

    /// Whether pools that wait must come by now and then, to take back what a blocked thread has not collected.
    pub(super) fn is_polled(&self) -> bool {
        self.backend.lacks_timer() && self.accounts.handles.spans_threads()
    }

    /// Takes a pool's whole report. Returns whether the pool should show more wants before it collects its grants.
    pub(super) fn report(&mut self, account: AccountId, demand: Demand, now: Instant) -> bool {
        if self.accounts.is_closed(account) {
            return false;
        }
        let grants = self.accounts.count_grants(account);
        // A grant that time alone brings may reach a pool that has only come to read a count, so that pool is woken too.
        self.accounts.awake = (!self.awaits_time).then_some(account);
        self.accounts.take_in(account, &demand, now);
        // The pools in a key's wait queue go before this pool's next want of that key.
        self.apply_changes(now);
        self.accounts.set_demand(account, demand, now);
        let awaits_report = self.serve(now);
        self.accounts.awake = None;
        self.accounts.count_grants(account) > grants && (awaits_report || !self.accounts.has_wants(account))
    }

    /// Gives a pool its news, and at most this many of its grants.
    pub(super) fn collect(&mut self, account: AccountId, most_grants: usize, now: Instant) -> Inbox {
        let inbox = self.accounts.collect(account, most_grants, now);
        if self.accounts.reclaims_at().is_some_and(|at| at <= now) {
            self.distribute(now);
        }
        inbox
    }

    pub(super) fn request(&mut self, handle: HandleId, id: u32, request: Request, now: Instant) {
        match &request {
            Request::Cooldown { key, duration } => self.cool_down(key.as_ref(), *duration, now),
            Request::ClearCooldown(key) => {
                self.backend.state().clear_cooldown(*key);
                key.inspect(|key| self.accounts.open_wait_queue(*key));
            }
            Request::Leave => self.close_handle(handle, now),
            Request::Update(_) | Request::Stats | Request::Remaining(_) | Request::AwaitReturns => {}
        }
        self.apply_changes(now);
        self.backend.request(&mut self.accounts, handle, id, request, now);
        self.distribute(now);
    }

    /// Begins a cooldown, and takes back the grants that are still in an inbox, since those must not start either.
    pub(super) fn cool_down(&mut self, key: Option<&SharedKey>, duration: f64, now: Instant) {
        self.backend.state().cool_down(key, duration, now);
        self.accounts.reclaim(now + GRANT_KEPT);
    }

    /// Wakes the pools that wait if this is news to them.
    pub(super) fn set_closure(&mut self, closure: Option<Closure<Instant>>, now: Instant) {
        let before = std::mem::replace(&mut self.closure, closure);
        let [old, new] = [before, closure].map(|it| it.map_or(now, |it| it.until.max(now)));
        let has_hardened = before.zip(closure).is_some_and(|(old, new)| new.is_certain && !old.is_certain);
        if old.max(new) - old.min(new) >= NOTABLE || (has_hardened && new - now >= NOTABLE) {
            self.accounts.wake_wanting();
        }
    }

    /// Grants whatever can be granted now. Call it after any change.
    pub(super) fn distribute(&mut self, now: Instant) {
        self.accounts.reclaim(now);
        self.follow_rules();
        self.apply_changes(now);
        self.serve(now);
    }

    /// Tells the pools of new rules. Wants that may now lack a key or a cost are withdrawn. Others keep their places, so
    /// that what an update frees goes by priority.
    pub(super) fn follow_rules(&mut self) {
        let state = self.backend.state();
        if std::mem::replace(&mut self.shape, state.shape) != state.shape {
            self.accounts.withdraw_all(state.limits().per_key.is_some());
        }
        if std::mem::replace(&mut self.version, state.version) != state.version {
            self.accounts.wake_all();
        }
    }

    pub(super) fn apply_changes(&mut self, now: Instant) {
        let mut changes = std::mem::take(&mut self.accounts.changes);
        for change in &changes {
            self.backend.state().apply(change, now);
            self.backend.note(change, now);
            if let (Some(fair), Change::Spent { key, starts, cost, .. }) = (&mut self.accounts.fair, change) {
                fair.spend(key.as_ref().map(|key| key.name), *starts, cost, self.backend.state().since_epoch(now));
            }
        }
        if self.backend.decides_locally() {
            let state = self.backend.state();
            let mut keys: Vec<_> = changes.iter().filter_map(Change::key).map(|key| key.name).collect();
            keys.sort_unstable();
            keys.dedup();
            keys.iter().for_each(|key| self.accounts.review_wait_queue(*key, |want| state.key_block(want, now)));
            self.note_holdings(keys, now);
        }
        changes.clear();
        self.accounts.changes = changes;
    }

    /// Returns whether it has stopped only to hear what a pool of a higher priority wants next.
    fn serve(&mut self, now: Instant) -> bool {
        let (mut ask_again_at, mut closure) = (None, None);
        let (mut known, mut awaits_report) = (self.closure, false);
        let time = self.backend.state().since_epoch(now);
        self.review_fairness(now);
        while let Some((account, index, want)) = self.accounts.choose_want(time) {
            if !self.backend.decides_locally() {
                if !self.backend.take(&want, now) {
                    closure = known;
                    break;
                }
            } else if self.accounts.let_higher_through(&want, |it| self.backend.state().key_block(it, now).is_none()) {
                continue;
            } else if let Some(block) = self.key_block(account, &want, now) {
                self.accounts.block_on_key(account, want, block);
                continue;
            } else if let Some(block) = self.backend.state().block(&want, now) {
                (ask_again_at, closure) = (block.until, block.closure);
                self.note_scarce(closure, now);
                break;
            } else if self.accounts.awaits_report(&want) {
                awaits_report = true;
                break;
            }
            self.backend.state().take(&want, now);
            self.accounts.fair.iter_mut().for_each(|fair| fair.note_grant(account, &want, time));
            self.note_holdings(want.key_name(), now);
            self.accounts.grant(account, Some(index), want, now);
            known = None;
        }
        self.set_closure(closure, now);
        self.awaits_time = ask_again_at.is_some();
        let considered = self.backend.settle(&self.accounts, now);
        // There is room, so no single try has failed yet.
        let considered = if awaits_report { 0 } else { considered };
        self.accounts.announce(&Announcement { considered, ask_again_at });
        awaits_report
    }

    fn review_fairness(&mut self, now: Instant) {
        let decides_locally = self.backend.decides_locally();
        let state = self.backend.state();
        self.accounts.set_fair(decides_locally && state.limits().is_fair());
        if let Some(fair) = &mut self.accounts.fair {
            let time = state.since_epoch(now);
            let bounds = fair.review(state.bounds, state.limits().key_share().unwrap_or(1.0), time);
            state.whole.set_bounds(&bounds, time);
        }
    }

    fn note_scarce(&mut self, closure: Option<Closure<Instant>>, now: Instant) {
        let (Some(fair), Some(closure), state) = (&mut self.accounts.fair, closure, self.backend.state()) else {
            return;
        };
        state.window_of(&closure, now).inspect(|(quota, rate)| fair.note_scarce(*quota, *rate, state.since_epoch(now)));
    }

    /// Tells fair shares what these keys hold, and then what is left for the tasks without a key.
    fn note_holdings(&mut self, keys: impl IntoIterator<Item = KeyName>, now: Instant) {
        let (Some(fair), state) = (&mut self.accounts.fair, self.backend.state()) else { return };
        let time = state.since_epoch(now);
        keys.into_iter().for_each(|key| fair.hold(Some(key), state.holding_of(key), time));
        fair.hold(None, state.whole.holding, time);
    }

    fn key_block(&mut self, account: AccountId, want: &Want, now: Instant) -> Option<Block> {
        let state = self.backend.state();
        let ahead = self.accounts.ahead_of(account, want).and_then(|other| state.key_block(other, now));
        ahead.or_else(|| state.key_block(want, now))
    }
}
