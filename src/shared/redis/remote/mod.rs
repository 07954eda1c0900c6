//! This process's side of a limit that lives in Redis. It does no I/O and reads no clock: the `Client` carries its
//! reports and answers.

mod allowance;
mod answers;
mod calls;
mod keys;
mod messages;
mod next_call;
mod outbox;
mod reporting;
mod spent;
mod terms;
#[cfg(test)]
mod tests;
mod told;

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;

use self::allowance::Allowance;
use self::calls::Calls;
use self::keys::Keys;
use self::next_call::NextCall;
use self::outbox::{Asked, Outbox};
use self::terms::Terms;
use self::told::{LAZILY, Told};
use super::script::Declaration;
use super::{Departure, Timing};
use crate::scheduler::limits::NO_COST;
use crate::scheduler::sharing::{Reading, Want};
use crate::shared::accounts::Accounts;
use crate::shared::counter::by_window;
use crate::shared::handles::HandleId;
use crate::shared::link;
use crate::shared::state::{Change, LimitState, TooManyQuotas};
use crate::shared::{Backend, Limits, Notice, Request, Totals};

const MOST_WANTS: usize = 256;

#[derive(PartialEq)]
pub enum Reach {
    Connecting,
    Up,
    Down(String),
}

pub struct Remote {
    pub timing: Timing,
    pub reach: Reach,
    pub next_call: NextCall,
    /// This rings when `tick` has something to do sooner than it said.
    pub tick_bell: Arc<Notify>,
    /// The last handle has gone. A later one gets a new hub.
    pub retired: bool,
    pub departure: Option<Departure>,

    ticks_at: Option<Instant>,
    lease_ends: Option<Instant>,
    fallback: u64,
    /// Until then, other members may not have reported what they did in an outage.
    regroups_until: Instant,
    /// All that this process uses. It decides who starts only while Redis is out of reach.
    state: LimitState,
    terms: Terms,
    /// The weight that the pools have just freed. What they do not take again at once goes back to Redis.
    freed: u64,
    allowance: Allowance,
    told: Told,
    keys: Keys,
    outbox: Outbox,
    /// The first call that can carry all that has been given back.
    returned_by: u64,
    calls: Calls,
}

impl Remote {
    pub fn new(limits: Limits, fallback: u64, timing: Timing, now: Instant) -> Self {
        Self {
            timing,
            reach: Reach::Connecting,
            next_call: NextCall::at(now),
            tick_bell: Arc::default(),
            retired: false,
            departure: None,
            ticks_at: None,
            lease_ends: None,
            fallback,
            state: LimitState::new(limits.clone(), Some(fallback), now),
            regroups_until: now,
            terms: Terms::new(limits),
            freed: 0,
            allowance: Allowance::none(now),
            told: Told::default(),
            keys: Keys::default(),
            outbox: Outbox::default(),
            returned_by: 0,
            calls: Calls::default(),
        }
    }

    /// What a call made now would tell. If the fallback keeps wants out of it, also when that may change.
    fn demand(&mut self, accounts: &Accounts, totals: Totals, now: Instant) -> (Told, Option<Instant>) {
        let limits = self.state.limits();
        // With keys, the wants in front may all be blocked.
        let most = if limits.per_key.is_some() { u64::MAX } else { limits.whole.concurrency };
        let (mut wants, mut changes_at) = (accounts.wants(most.min(MOST_WANTS as u64) as usize), None);
        if self.fallback > 0 && self.is_regrouping(now) {
            let (count, opens_at) = (wants.len(), self.state.keep_what_fits(&mut wants, now));
            if wants.len() < count && now < self.regroups_until {
                changes_at = opens_at.into_iter().chain([self.regroups_until]).min();
            }
        }
        (Told { wants, queued: totals.queued, handles: totals.handles, last_try: accounts.last_try }, changes_at)
    }

    /// Whether Redis may lack what others have done, so that this process must keep to its fallback.
    fn is_regrouping(&self, now: Instant) -> bool {
        matches!(self.reach, Reach::Down(_)) || now < self.regroups_until
    }

    fn next_tick(&self, accounts: &Accounts) -> Option<Instant> {
        self.lease_ends.into_iter().chain(accounts.reclaims_at()).min()
    }
}

impl Backend for Remote {
    fn state(&mut self) -> &mut LimitState {
        &mut self.state
    }

    /// A key that opens waits for its member's want, so one pool must be able to fill a call.
    fn wants_per_pool(&self) -> usize {
        if self.state.limits().per_key.is_some() { MOST_WANTS } else { link::MOST_WANTS }
    }

    fn is_reachable(&self) -> bool {
        !matches!(self.reach, Reach::Down(_))
    }

    fn decides_locally(&self) -> bool {
        matches!(self.reach, Reach::Down(_)) && self.fallback > 0
    }

    /// Passes a freed permit on without a call, if it may.
    fn take(&mut self, want: &Want, now: Instant) -> bool {
        let used = self.state.whole.holding.weight;
        let is_allowed = want.detail.is_none()
            && !self.is_regrouping(now)
            && want.weight <= self.freed
            && self.state.cooldown_left(None, now) == 0.0
            && self.allowance.take(want, used, now);
        if is_allowed {
            self.freed -= want.weight;
            self.next_call.bring_within(LAZILY, now);
        }
        is_allowed
    }

    fn declare(&mut self, limits: Limits, is_new: bool, now: Instant) -> Result<(), TooManyQuotas> {
        self.state.add_names(limits.quota_names())?;
        self.terms.declaration = Declaration::new(limits);
        self.terms.is_new |= is_new;
        self.next_call.bring_to(now);
        Ok(())
    }

    fn declared(&self) -> Option<&Limits> {
        (!self.terms.is_overruled()).then_some(&self.terms.declaration.limits)
    }

    fn note(&mut self, change: &Change, now: Instant) {
        let Self { state, outbox, keys, .. } = self;
        let time = state.since_epoch(now);
        match change {
            Change::Returned(returns) => {
                self.freed += returns.weight;
                outbox.spent.add(&state.bounds, by_window(returns.started, NO_COST), time, time);
                if state.bounds.rates[0].is_none() && self.reach == Reach::Up {
                    outbox.unrated_starts += returns.started;
                }
                if returns.unstarted > 0 {
                    self.next_call.bring_to(now);
                }
            }
            Change::Cost { .. } => return,
            Change::Reported(Reading { key, figures, called_at, cost }) => {
                let spent = if let Some(key) = key { &mut keys.touch(key).spent } else { &mut outbox.spent };
                spent.add_figures(figures, state.since_epoch(*called_at), cost);
            }
            Change::Key { key, .. } => _ = keys.touch(key),
            Change::Spent { key, starts, cost, earliest } => {
                let earliest = state.since_epoch(*earliest);
                outbox.spent.add(&state.bounds, by_window(0, cost), earliest, time);
                if let Some((key, bounds)) = key.as_ref().and_then(|key| Some((key, state.counted_for(key)?))) {
                    keys.touch(key).spent.add(&bounds, by_window(*starts, cost), earliest, time);
                }
            }
        }
        self.returned_by = self.calls.serial + 1;
    }

    fn settle(&mut self, accounts: &Accounts, now: Instant) -> u64 {
        let totals = accounts.totals(now);
        if totals.handles == 0 && !std::mem::replace(&mut self.retired, true) {
            self.departure = (self.reach == Reach::Up).then(Departure::begin);
            self.next_call.bring_to(now);
        }
        while let Some(name) = self.state.forget_a_key(now) {
            // A key is also forgotten when all that it spent is refunded, and Redis has yet to hear of that refund.
            if self.reach != Reach::Up {
                self.keys.expire(name);
            }
        }
        self.keys.review(&self.state, accounts);
        if let Some(at) = self.next_tick(accounts).filter(|at| self.ticks_at.is_none_or(|known| *at < known)) {
            self.ticks_at = Some(at);
            self.tick_bell.notify_one();
        }
        let has_freed = std::mem::take(&mut self.freed) > 0;
        if let Reach::Down(_) = self.reach {
            return u64::MAX;
        }
        // A start counts as reserved until it is reported, so its report can wait for the task's end.
        let has_spent = !self.outbox.spent.is_empty();
        let is_awaited = has_spent && self.calls.are_starts_awaited;
        if has_freed || is_awaited || self.keys.any_changed() || self.outbox.has_cooldown || self.retired {
            self.next_call.bring_to(now);
        } else if self.next_call.due() > now {
            let (truth, changes_at) = self.demand(accounts, totals, now);
            changes_at.inspect(|at| self.next_call.bring_to(*at));
            let delay = self.told.urgency(&truth).or(has_spent.then_some(LAZILY));
            delay.inspect(|delay| self.next_call.bring_within(*delay, now));
        }
        self.calls.considered
    }

    fn request(&mut self, accounts: &mut Accounts, handle: HandleId, id: u32, request: Request, now: Instant) {
        match &request {
            Request::Cooldown { key: Some(key), .. } => {
                let key = self.keys.find(key.name).unwrap_or(key).clone();
                self.keys.touch(&key).has_cooldown = true;
            }
            Request::Cooldown { key: None, .. } => self.outbox.has_cooldown = true,
            Request::AwaitReturns
                if self.calls.answered >= self.returned_by && self.told.wants.is_empty() && !self.has_backlog() =>
            {
                return accounts.handles.notify(handle, Notice::Reply(id, Ok(Totals::default())));
            }
            _ => {}
        }
        if let Reach::Down(cause) = &self.reach {
            return accounts.handles.notify(handle, Notice::Reply(id, Err(cause.clone())));
        }
        let waits_for_backlog = matches!(request, Request::AwaitReturns | Request::Cooldown { .. });
        let extra_calls = if waits_for_backlog { 1 + self.keys.calls_needed() } else { 0 };
        self.outbox.requests.push(Asked { handle, id, request, extra_calls });
        self.next_call.bring_to(now);
    }
}
