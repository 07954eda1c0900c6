//! One shared limit within one process. It hands the permits of its `Backend` to the pools of every thread.

use std::time::Instant;

use super::Request;
use super::accounts::{AccountId, Accounts, GRANT_KEPT, Mail};
use super::ledger::{Change, Held, Ledger};
use super::mailboxes::{MemberId, Waker};
use crate::scheduler::sharing::{Demand, SharedKey, Want};

/// Where permits come from. Its ledger has each permit and each change before it hears of them.
pub trait Backend: Send {
    fn ledger(&mut self) -> &mut Ledger;
    /// Whether the ledger says who may start. If not, the backend's own `take` does.
    fn decides_locally(&self) -> bool;
    fn take(&mut self, _want: &Want, _now: Instant) -> bool {
        false
    }
    fn note(&mut self, _change: &Change, _now: Instant) {}
    /// Called when the accounts have taken all they can, with whatever they still want. Returns the number of the latest
    /// single try that has been considered.
    fn settle(&mut self, accounts: &Accounts, now: Instant) -> u64;
    /// Answers with a `Notice::Reply`, now or later.
    fn request(&mut self, accounts: &mut Accounts, member: MemberId, id: u32, request: Request, now: Instant);
    fn is_reachable(&self) -> bool {
        true
    }
    /// Whether it needs the pools' exchanges in order to notice that time has passed.
    fn lacks_timer(&self) -> bool {
        false
    }
}

pub struct Outlook {
    /// The number of the latest single try that has been considered.
    pub considered: u64,
    /// When to ask again, if time alone will allow a grant and nobody will say so.
    pub ask_again_at: Option<Instant>,
}

pub struct Hub<B: ?Sized> {
    pub(super) accounts: Accounts,
    /// Whether the last outlook had a time to ask again.
    awaits_time: bool,
    /// Of the ledger, when the accounts' wants were made.
    version: u64,
    pub(super) backend: B,
}

impl<B: Backend> Hub<B> {
    pub(super) fn new(mut backend: B) -> Self {
        Self { accounts: Accounts::default(), awaits_time: false, version: backend.ledger().version, backend }
    }
}

impl<B: Backend + ?Sized> Hub<B> {
    /// For a member on the calling thread.
    pub(super) fn admit(&mut self, waker: Waker) -> MemberId {
        let was_polled = self.is_polled();
        let member = self.accounts.members.add(waker, std::thread::current().id());
        if self.is_polled() != was_polled {
            self.accounts.wake_all();
        }
        member
    }

    /// Whether pools that wait must come by now and then, to take back what a blocked thread has not collected.
    pub(super) fn is_polled(&self) -> bool {
        self.backend.lacks_timer() && self.accounts.members.spans_threads()
    }

    pub(super) fn exchange(&mut self, account: AccountId, demand: Demand, now: Instant) -> Mail {
        if !self.accounts.is_closed(account) {
            // What time brings may reach a pool that has only come to read a count, and would not act on it unless woken.
            self.accounts.awake = (!self.awaits_time).then_some(account);
            self.accounts.take_in(account, &demand, now);
            // Those in a key's line go before this pool's next want of it.
            self.apply_changes(now);
            self.accounts.line_up(account, demand, now);
            self.serve(now);
            self.accounts.awake = None;
        }
        let mail = self.accounts.collect(account);
        if self.accounts.reclaims_at().is_some_and(|at| at <= now) {
            self.distribute(now);
        }
        mail
    }

    pub(super) fn request(&mut self, member: MemberId, id: u32, request: Request, now: Instant) {
        match &request {
            Request::Cooldown { key, duration } => self.cool_down(key.as_ref(), *duration, now),
            Request::Leave => self.accounts.close_member(member, now),
            Request::Update(_) | Request::Stats | Request::Flush => {}
        }
        self.apply_changes(now);
        self.backend.request(&mut self.accounts, member, id, request, now);
        self.distribute(now);
    }

    /// A grant that is still in the mail must not start either.
    pub(super) fn cool_down(&mut self, key: Option<&SharedKey>, duration: f64, now: Instant) {
        self.backend.ledger().cool_down(key, duration, now);
        self.accounts.reclaim(now + GRANT_KEPT);
    }

    /// Call it after any change.
    pub(super) fn distribute(&mut self, now: Instant) {
        self.accounts.reclaim(now);
        self.follow_rules();
        self.apply_changes(now);
        self.serve(now);
    }

    /// Wants that were made under other rules may lack a key or a cost.
    pub(super) fn follow_rules(&mut self) {
        let ledger = self.backend.ledger();
        if std::mem::replace(&mut self.version, ledger.version) != ledger.version {
            self.accounts.withdraw_all(ledger.limits().per_key.is_some());
        }
    }

    pub(super) fn apply_changes(&mut self, now: Instant) {
        let mut changes = std::mem::take(&mut self.accounts.changes);
        for change in &changes {
            self.backend.ledger().apply(change, now);
            self.backend.note(change, now);
        }
        if self.backend.decides_locally() {
            let ledger = self.backend.ledger();
            let mut keys: Vec<_> = changes.iter().filter_map(Change::key).map(|key| key.name).collect();
            keys.sort_unstable();
            keys.dedup();
            keys.into_iter().for_each(|key| self.accounts.review_line(key, |want| ledger.key_holds(want, now)));
        }
        changes.clear();
        self.accounts.changes = changes;
    }

    fn serve(&mut self, now: Instant) {
        let mut ask_again_at = None;
        while let Some((account, want)) = self.accounts.next_want() {
            if !self.backend.decides_locally() {
                if !self.backend.take(&want, now) {
                    break;
                }
            } else if let Some(held) = self.key_holds(account, &want, now) {
                self.accounts.hold(account, want, held);
                continue;
            } else if let Some(held) = self.backend.ledger().holds(&want, now) {
                ask_again_at = held.until;
                break;
            }
            self.backend.ledger().take(&want, now);
            self.accounts.grant(account, Some(0), want, now);
        }
        self.awaits_time = ask_again_at.is_some();
        let considered = self.backend.settle(&self.accounts, now);
        self.accounts.announce(&Outlook { considered, ask_again_at });
    }

    fn key_holds(&mut self, account: AccountId, want: &Want, now: Instant) -> Option<Held> {
        let ledger = self.backend.ledger();
        let ahead = self.accounts.ahead_of(account, want).and_then(|other| ledger.key_holds(other, now));
        ahead.or_else(|| ledger.key_holds(want, now))
    }
}
