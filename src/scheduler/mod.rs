//! One pool's state machine: commands and the time go in, decisions and the next deadline come out.
//!
//! It has no clock, no I/O and no randomness but its seed. Its parts own their state, and return effects.
//! `observe` and `validate` read the whole, and only five files change it: this one takes commands and time, `admit` decides who may wait, `dispatch` who starts,
//! `attempt` what follows a start, and `permits` what follows an answer from a shared limit.
//!
//! After every command:
//! - no waiter that could start is left waiting;
//! - nothing has started above a limit;
//! - each task that has had `Accept`, and has not started, will get exactly one `Start`, `Reject` or `Discard`.

mod admit;
mod attempt;
mod batch;
mod dispatch;
mod keys;
pub mod limits;
mod list;
pub mod observe;
mod outbox;
mod permits;
pub mod policy;
pub mod protocol;
pub mod queue;
pub mod sharing;
mod table;
mod task;
#[cfg(test)]
mod tests;
mod timers;

use admit::{Origin, Submission};
use batch::Batches;
use dispatch::Standstill;
use keys::Keys;
use limits::{Blocker, Cost, Limit, Limits};
use observe::{Recorder, Waits, why};
use outbox::Outbox;
use policy::adaptive::Adaptive;
use policy::breaker::{Breakers, Circuit};
use policy::fair::{Shares, Usage};
use policy::nesting::Nesting;
use policy::retry::Retries;
use policy::shed::Shedder;
use protocol::{
    Command, Decision, KeyId, KeySettings, KeyUpdate, Millis, NEVER, NO_KEY, Reason, ServerCount, Settings, TaskId,
};
use queue::{Order, Overflow, Queue};
use sharing::Sharing;
use table::Table;
use task::{Load, Scope, Tasks};
use timers::Timers;

use crate::stats::Counter;
use crate::wire::records;

/// An idle pool keeps tables up to this size, and gives back what a larger burst left behind.
const KEPT_ENTRIES: usize = 1024;

pub struct Scheduler {
    now: Millis,
    max_queue: u64,
    overflow: Overflow,
    order: Order,
    total_timeout: Millis,
    abort_grace: Millis,
    per_key: Option<Box<KeySettings>>,
    /// The pool's own `fair`. Its keys also share fairly while those of its shared limit do.
    is_fair: bool,
    is_paused: bool,
    /// Set once it is closed: when the grace for accepted work runs out.
    closes_at: Option<Millis>,
    /// When the last cooldown ends, the pool's or any key's.
    cooling_until: Millis,

    tasks: Tasks,
    batches: Batches,
    queue: Queue,
    limits: Limits,
    keys: Keys,
    /// How many tasks own slots of the pool: in all, and by kind.
    running: u64,
    running_by_kind: Table<u64>,
    standstill: Standstill,
    /// For each task, whichever comes first of its deadline, its `max_wait`, its timeout and the end of its backoff.
    timers: Timers,
    /// The timers of attempts in flight that are due, and wait for a `Tick`.
    overdue: Timers,
    /// When each overrunning attempt is abandoned. These alone do not hold the process open.
    graces: Timers,

    retries: Retries,
    nesting: Nesting,
    shedder: Shedder,
    breakers: Option<Box<Breakers>>,
    adaptive: Option<Box<Adaptive>>,
    /// What each key's tasks use up, where keys share fairly.
    usage: Option<Box<Usage>>,
    sharing: Option<Box<Sharing>>,

    recorder: Recorder,
    waits: Waits,
    decisions: Outbox<Decision>,
}

records! {
    /// What the caller has to know after every command.
    pub struct Outlook {
        /// When to send `Tick`.
        pub next_deadline: Millis,
        /// Somebody waits on that deadline, so it should hold the process open.
        pub is_awaited: bool,
        pub has_tasks: bool,
        pub has_batches: bool,
        pub awaits_permits: bool,
        /// Every attempt must be reported with `Called`, and not only one with a timeout.
        pub counts_calls: bool,
        /// Until this time a cooldown may be in force, so the caller sends `CheckCooldown` before each call.
        pub cooling_until: Millis,
        pub concurrency: u64,
    }
}

impl Scheduler {
    pub fn new(settings: &Settings, seed: u64, now: Millis) -> Self {
        let mut limits = Limits::default();
        limits.slots.limit = settings.concurrency;
        settings.windows.inspect(|windows| limits.set_windows(windows, Scope::Pool, now));
        Self {
            now,
            max_queue: settings.max_queue,
            overflow: settings.overflow,
            order: settings.order,
            total_timeout: settings.total_timeout,
            abort_grace: settings.abort_grace,
            per_key: settings.per_key.map(Box::new),
            is_fair: settings.is_fair,
            is_paused: false,
            closes_at: None,
            cooling_until: now,
            tasks: Tasks::default(),
            batches: Batches::default(),
            queue: new_queue(settings.order, settings.is_fair, settings.per_key.as_ref()),
            limits,
            keys: Keys::new(settings.per_key),
            running: 0,
            running_by_kind: Table::default(),
            standstill: Standstill::NONE,
            timers: Timers::default(),
            overdue: Timers::default(),
            graces: Timers::default(),
            retries: Retries::new(settings.retry_budget, seed),
            nesting: Nesting::default(),
            shedder: Shedder::default(),
            breakers: settings.breaker.map(|breaker| Box::new(Breakers::new(breaker))),
            adaptive: settings.adaptive.map(|bounds| Box::new(Adaptive::new(bounds, settings.concurrency, now))),
            usage: settings.is_fair.then(Box::default),
            sharing: None,
            recorder: Recorder::new(settings.keeps_stats, now),
            waits: Waits::new(now),
            decisions: Outbox::default(),
        }
    }

    /// The command must have passed `validate::command`. Its task or batch may still expire before it is applied.
    #[inline]
    pub fn handle(&mut self, now: Millis, command: &Command) {
        self.advance(now);
        match *command {
            Command::Open { .. } | Command::Query | Command::CollectAll => {}
            Command::Tick => self.time_out_overdue(),
            Command::Submit { ref request, kind, weight, key, parent, ref cost, ref backlog, ref key_update } => {
                self.mention_key(key, key_update.as_deref());
                self.submit(request, kind, Load { weight, key, cost: cost.clone() }, Origin { parent, backlog });
            }
            Command::Cancel { task } => self.reject(Submission::Task(task), Reason::Cancelled),
            Command::CheckCooldown { task, until } => self.check_cooldown(task, until),
            Command::Called { task, at, times_out_at } => self.called(task, at, times_out_at),
            Command::End { task, ref report, ref retry } => self.end(task, report, retry.as_ref()),
            Command::Returned { task, is_abandoned } => self.returned(task, is_abandoned),
            Command::OpenBatch { ref request, kind, settings, parent, ref backlog } => {
                self.open_batch(request, kind, settings, Origin { parent, backlog });
            }
            Command::Feed { batch, count, are_alike, remaining, weight, key, ref cost, ref key_update } => {
                self.mention_key(key, key_update.as_deref());
                self.feed(batch, count, are_alike, remaining, Load { weight, key, cost: cost.clone() });
            }
            Command::Nest { batch, parent } => self.nest(batch, parent),
            Command::CloseBatch { batch } => self.close_batch(batch),
            Command::Count { kind, outcome } => {
                self.recorder.count(kind, Counter::Submitted, self.now);
                self.recorder.count(kind, outcome.into(), self.now);
            }
            Command::SetPriority { id, is_batch, priority } => {
                self.set_priority(if is_batch { Submission::Batch(id) } else { Submission::Task(id) }, priority);
            }
            Command::Configure { concurrency, max_queue, is_paused, ref windows } => {
                concurrency.inspect(|concurrency| self.set_concurrency(*concurrency));
                self.max_queue = max_queue.unwrap_or(self.max_queue);
                self.is_paused = is_paused.unwrap_or(self.is_paused) && !self.is_closed();
                windows.iter().for_each(|windows| self.limits.set_windows(windows, Scope::Pool, self.now));
            }
            Command::UpdateKey { key, ref key_update } => self.mention_key(key, Some(key_update)),
            Command::Cooldown { key, duration, is_shared } => self.cool_down(key, self.now + duration, is_shared),
            Command::ClearCooldown { key } => self.clear_cooldown(key),
            Command::Charge { key, ref amounts, at, ref key_update } => {
                self.mention_key(key, key_update.as_deref());
                self.charge(key, amounts, at);
            }
            Command::ReportRemaining { key, ref count, ref key_update } => {
                self.mention_key(key, key_update.as_deref());
                self.report_remaining(key, count);
            }
            Command::AskRemaining { key, ref key_update } => {
                self.mention_key(key, key_update.as_deref());
                self.tell_balances(key);
            }
            Command::Clear => self.clear(),
            Command::Close { grace } => self.close(grace),
        }
        // A backoff or a grace of 0 that this command has set is due at once.
        self.fire_timers();
        self.conclude();
    }

    /// Answers a `CheckCooldown` for a task that its shared limit's cooldown has caught.
    pub fn defer_for_shared_cooldown(&mut self, now: Millis, task: TaskId, until: Millis) {
        self.advance(now);
        self.defer(task, until);
        self.handle(now, &Command::Query);
    }

    /// The oldest decision that the caller has not had.
    #[inline]
    pub fn poll_decision(&mut self) -> Option<&Decision> {
        self.decisions.poll()
    }

    pub fn has_decisions(&self) -> bool {
        !self.decisions.is_empty()
    }

    #[inline(always)]
    pub fn outlook(&self) -> Outlook {
        let (has_tasks, has_batches) = (!self.tasks.is_empty(), self.batches.any_open());
        let awaited = earliest([
            self.timers.next(),
            self.overdue.next(),
            self.batches.expiries.next(),
            self.queue.next_opening(),
            self.standstill.opens_at,
            self.closes_at.filter(|_| has_tasks || has_batches).unwrap_or(NEVER),
            self.sharing.as_ref().map_or(NEVER, |sharing| sharing.next_deadline()),
        ]);
        Outlook {
            next_deadline: earliest([awaited, self.graces.next(), self.keys.next_expiry()]),
            is_awaited: awaited < NEVER || has_batches || !self.queue.is_empty() || !self.retries.is_empty(),
            has_tasks,
            has_batches,
            awaits_permits: self.awaits_permits(),
            counts_calls: self.counts_calls() || self.adaptive.is_some(),
            cooling_until: self.cooling_until,
            concurrency: self.limits.slots.limit,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.closes_at.is_some()
    }

    /// Reserved slots count as running. A borrower and its lender count as one.
    #[inline]
    fn running(&self) -> u64 {
        self.running + self.queue.reservations().map_or(0, |reservations| reservations.count())
    }

    #[inline]
    fn counts_calls(&self) -> bool {
        self.limits.counts_calls() || self.keys.counts_calls() || self.sharing.is_some()
    }

    #[inline(always)]
    fn decide(&mut self, decision: Decision) {
        self.decisions.push(decision);
    }

    /// Waiters expire as soon as the time is known, so that a late timer never lets one start or keep a place.
    #[inline(always)]
    fn advance(&mut self, now: Millis) {
        if now <= self.now {
            return;
        }
        let span = now - std::mem::replace(&mut self.now, now);
        if self.queue.main().waiters() > 0 {
            self.waits.add(&self.queue, why::pool_blocker(self).unwrap_or(Blocker::Concurrency), span, now);
        }
        self.limits.advance(now);
        self.queue.advance(now);
        while let Some(key) = self.sharing.as_mut().and_then(|sharing| sharing.keys.open_due(now)) {
            self.queue.invalidate(key);
        }
        self.fire_timers();
    }

    #[inline(always)]
    fn fire_timers(&mut self) {
        let closes_at = self.closes_at.unwrap_or(NEVER);
        if earliest([self.timers.next(), self.batches.expiries.next(), self.graces.next(), closes_at]) <= self.now {
            self.fire_due_timers();
        }
    }

    #[cold]
    fn fire_due_timers(&mut self) {
        while let Some(batch) = self.batches.expiries.pop_due(self.now) {
            self.expire(Submission::Batch(batch), self.batches[batch].deadline);
        }
        while let Some(id) = self.timers.pop_due(self.now) {
            match self.tasks[id].has_started {
                true => self.on_timer(id),
                false => self.expire(Submission::Task(id), self.tasks[id].deadline),
            }
        }
        while let Some(task) = self.graces.pop_due(self.now) {
            self.decide(Decision::Abandon { task });
        }
        if self.closes_at.is_some_and(|at| at <= self.now) {
            self.closes_at = Some(NEVER);
            self.reject_all(Reason::Closed);
            self.interrupt_all(Reason::Closed);
        }
    }

    /// Starts whatever may start, and forgets idle keys. It ends every command, and every answer from a shared limit.
    #[inline(always)]
    fn conclude(&mut self) {
        self.dispatch();
        if !self.keys.is_empty() {
            self.sweep_keys();
        }
        if self.tasks.is_empty() && (self.tasks.capacity() > KEPT_ENTRIES || self.keys.end() as usize > KEPT_ENTRIES) {
            self.shrink();
        }
    }

    #[inline]
    fn mention_key(&mut self, key: KeyId, update: Option<&KeyUpdate>) {
        if key != NO_KEY {
            self.update_key(key, update);
        }
    }

    #[inline(never)]
    fn update_key(&mut self, key: KeyId, update: Option<&KeyUpdate>) {
        let (settings, shared) = update.map_or((None, None), |it| (it.settings.as_ref(), it.shared.as_ref()));
        self.keys.mention(key, settings, self.now);
        if let Some(settings) = settings.filter(|_| self.is_fair) {
            self.queue.update_shares(key, |shares, _| shares.set_share(key, settings.share));
        }
        if let Some((sharing, shared)) = self.sharing.as_mut().zip(shared) {
            sharing.keys.set(key, *shared);
            self.queue.invalidate(key);
            self.adopt_share(key);
        }
    }

    #[inline(never)]
    fn sweep_keys(&mut self) {
        loop {
            let kept_until = |key: KeyId, used_at: Millis| {
                // A caller that sends one task after another keeps its virtual time between them.
                let for_shares = if self.usage.is_some() { used_at + 1.0 } else { used_at };
                self.breakers
                    .as_ref()
                    .and_then(|it| it.remembers_until(key))
                    .map_or(for_shares, |at| at.max(for_shares))
            };
            let Some(key) = self.keys.sweep(self.now, kept_until) else { return };
            self.forget_key(key);
        }
    }

    fn forget_key(&mut self, key: KeyId) {
        self.queue.forget(key);
        self.usage.iter_mut().for_each(|usage| usage.forget(key));
        self.sharing.iter_mut().for_each(|sharing| sharing.keys.forget(key));
        if self.breakers.as_mut().is_some_and(|breakers| breakers.forget(key)) {
            self.decide(Decision::Breaker { key, circuit: Circuit::Closed });
        }
        self.decide(Decision::ForgetKey { key });
    }

    /// Gives back what a burst has left behind, once nothing is left that refers to it.
    #[cold]
    fn shrink(&mut self) {
        if self.batches.any_open() || (self.tasks.capacity() <= KEPT_ENTRIES && !self.keys.is_empty()) {
            return;
        }
        (self.tasks, self.batches, self.nesting, self.timers, self.overdue, self.graces) = Default::default();
        if !self.keys.is_empty() {
            return self.queue.shrink_places();
        }
        self.keys = Keys::new(self.per_key.as_deref().copied());
        self.queue = new_queue(self.order, self.usage.is_some(), self.per_key.as_deref());
        self.usage.iter_mut().for_each(|usage| usage.shrink());
        self.breakers.iter_mut().for_each(|breakers| breakers.shrink());
        if let Some(sharing) = &mut self.sharing {
            sharing.keys.shrink();
            self.queue.enable_reservations();
        }
    }

    fn set_concurrency(&mut self, concurrency: u64) {
        if let Some(adaptive) = self.adaptive.as_mut().filter(|_| concurrency != self.limits.slots.limit) {
            adaptive.restart(concurrency, self.now);
        }
        self.limits.slots.limit = concurrency;
    }

    fn cool_down(&mut self, key: KeyId, until: Millis, is_shared: bool) {
        self.mention_key(key, None);
        let until = match key {
            // Only the shared limit enforces its own, since any member may clear it.
            _ if is_shared => until,
            NO_KEY => self.limits.cooldown.extend(until),
            _ => self.keys.cool_down(key, until),
        };
        self.limits.advance(self.now);
        self.cooling_until = self.cooling_until.max(until);
        self.give_up_retries(key, until);
        if !is_shared {
            self.dispatch();
            self.turn_away_late(key);
        }
    }

    fn clear_cooldown(&mut self, key: KeyId) {
        self.mention_key(key, None);
        self.end_backoffs(key, self.keys.get(key).map_or(&self.limits, |key| &key.limits).cooldown.until());
        if key == NO_KEY { self.limits.cooldown.clear() } else { self.keys.clear_cooldown(key) }
    }

    fn charge(&mut self, key: KeyId, amounts: &Cost, at: Millis) {
        self.limits.quotas.correct(amounts, at);
        self.keys.update(key, self.now, |limits| limits.quotas.correct(amounts, at));
        self.sharing.iter_mut().for_each(|sharing| sharing.spend(key, at, 0, amounts));
        if let Some(usage) = &self.usage {
            self.queue
                .update_shares(key, |shares, _| shares.adjust(key, None, usage.of_correction(amounts, &self.limits)));
        }
    }

    /// A server's count is of the whole account. So it is a key's only where neither the pool nor its shared limit has that quota.
    fn report_remaining(&mut self, key: KeyId, count: &ServerCount) {
        let ServerCount { figures, called_at, ref cost, .. } = *count;
        let is_shared = |quota| self.sharing.as_ref().is_some_and(|sharing| sharing.outline.has_whole_quota[quota]);
        let of_key = std::array::from_fn(|quota| {
            figures[quota].filter(|_| self.limits.quotas.rate(quota).is_none() && !is_shared(quota))
        });
        self.limits.quotas.report(&figures, called_at, cost, &count.cost_so_far);
        self.keys
            .update(key, self.now, |limits| limits.quotas.report(&of_key, called_at, cost, &count.key_cost_so_far));
        if let Some(sharing) = &mut self.sharing {
            sharing.report_remaining(NO_KEY, &figures, called_at, cost);
            (key != NO_KEY).then(|| sharing.report_remaining(key, &of_key, called_at, cost));
        }
    }

    fn tell_balances(&mut self, key: KeyId) {
        let limits = self.keys.limits_at(key, self.now).unwrap_or(&self.limits);
        let of_quotas = limits.quotas.balances().map(|(quota, balance)| (Some(quota as u32), balance));
        for (quota, balance) in limits.rate.balance().map(|balance| (None, balance)).into_iter().chain(of_quotas) {
            self.decisions.push(Decision::Balance { quota, balance });
        }
    }

    fn close(&mut self, grace: Millis) {
        self.closes_at = Some(self.closes_at.unwrap_or(NEVER).min(self.now + grace));
        self.is_paused = false;
    }
}

fn new_queue(order: Order, is_fair: bool, per_key: Option<&KeySettings>) -> Queue {
    Queue::new(order, is_fair.then(|| Shares::new(per_key.map_or(1.0, |settings| settings.share))))
}

/// No time here is NaN, which spares the checks of `f64::min`.
#[inline(always)]
fn earliest<const N: usize>(times: [Millis; N]) -> Millis {
    times.into_iter().fold(NEVER, |a, b| if b < a { b } else { a })
}
