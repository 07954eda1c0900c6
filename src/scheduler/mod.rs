//! One pool's state machine: commands and the time go in, decisions and the next deadline come out.
//!
//! It has no clock, no I/O and no randomness but its seed. After every command:
//! - no waiter that could start is left waiting, so the result does not depend on how commands were grouped;
//! - nothing has started above a limit;
//! - each submission has had at most one final decision, and will get exactly one.

mod accounting;
pub mod adaptive;
mod admission;
mod attempts;
pub mod backoff;
mod batch;
pub mod blocking;
pub mod breaker;
mod breaking;
mod budget;
mod claims;
mod credit;
mod dispatch;
pub mod inspection;
mod keyed;
pub mod limits;
pub mod message;
mod nesting;
mod pace;
mod parking;
mod priorities;
mod queries;
pub mod queue;
mod resting;
mod retries;
mod runs;
mod sampling;
mod scarcity;
pub mod sharing;
pub mod shedding;
#[cfg(test)]
mod tests;
mod tickets;
mod timers;
pub mod validity;

use std::collections::VecDeque;

use accounting::Ledger;
use adaptive::Verdict;
use batch::Holds;
use blocking::Waits;
use breaker::Health;
use breaking::Breaking;
use claims::Claims;
use keyed::IdleKeys;
use limits::{Cost, Limit, Limits, Slots};
use message::{Command, Decision, Load, Millis, NEVER, Reason, Rejection, Settings};
use nesting::Families;
use queue::{Order, Queue};
use resting::Rests;
use runs::Runs;
use sampling::Sampler;
use scarcity::Scarcity;
use sharing::SharedKeys;
use shedding::{Backlog, Shedder};
use tickets::Tickets;
use timers::Timers;

use crate::stats::Counter;

/// An idle pool keeps tables up to this size, and gives back what a larger burst left behind.
const KEPT_ENTRIES: usize = 1024;

pub struct Scheduler {
    /// The concurrency in here is only where `limits.slots` began.
    settings: Settings,
    now: Millis,
    /// Set once it is closed: when the grace for accepted work runs out.
    closes_at: Option<Millis>,
    random: fastrand::Rng,
    tickets: Tickets,
    /// Every task that has not started.
    queue: Queue,
    limits: Limits,
    /// Whether any key has had a limit that counts calls.
    keys_count_calls: bool,
    idle_keys: IdleKeys,
    /// When each key's cooldown ends. Only for counting them.
    key_cooldowns: Timers,
    /// Only used where keys share fairly.
    scarcity: Scarcity,
    /// Of the next submission.
    price: Option<Box<Cost>>,
    backlog: Option<Backlog>,
    shedder: Shedder,
    runs: Runs,
    rests: Rests,
    holds: Holds,
    ledger: Ledger,
    waits: Waits,
    /// Only with a shared limit.
    claims: Option<Box<Claims>>,
    shared_keys: Option<Box<SharedKeys>>,
    /// Only with an adaptive limit.
    sampler: Option<Box<Sampler>>,
    /// Only with a breaker.
    breaking: Option<Box<Breaking>>,
    /// Only once a task has been nested.
    families: Option<Box<Families>>,
    decisions: VecDeque<Decision>,
    /// The successors that have been used since the last were named.
    passes: u32,
    pub receipt: Receipt,
}

/// What the latest commands came to, for a caller who cannot wait for the decisions.
#[derive(Default)]
pub struct Receipt {
    /// Why the latest submission was refused on arrival, if it was.
    pub refusal: Option<Rejection>,
    /// How many waiters the latest `Clear` took.
    pub cleared: u64,
    /// Whether the latest `SetPriority` found a waiter.
    pub has_moved: bool,
}

impl Scheduler {
    pub fn new(settings: Settings, seed: u64, now: Millis) -> Self {
        Self {
            settings,
            now,
            closes_at: None,
            random: fastrand::Rng::with_seed(seed),
            tickets: Tickets::default(),
            queue: settings.new_queue(now),
            limits: Limits { slots: Slots::new(settings.concurrency), ..Limits::default() },
            keys_count_calls: settings.per_key.is_some_and(|key| key.counts_calls()),
            idle_keys: IdleKeys::default(),
            key_cooldowns: Timers::default(),
            scarcity: Scarcity::default(),
            price: None,
            backlog: None,
            shedder: Shedder::default(),
            runs: Runs::default(),
            rests: Rests::default(),
            holds: Holds::default(),
            ledger: Ledger::new(&settings, now),
            waits: Waits::new(now),
            claims: None,
            shared_keys: None,
            sampler: None,
            breaking: None,
            families: None,
            decisions: VecDeque::new(),
            passes: 0,
            receipt: Receipt::default(),
        }
    }

    #[inline(always)]
    pub fn handle(&mut self, command: Command) {
        match command {
            Command::Open { .. } => unreachable!("the pool is open already"),
            Command::Clock { now } => self.advance(now),
            Command::Price { cost } => return self.price = Some(Box::new(cost)),
            Command::Nest { parent } => return self.nest(parent),
            Command::Busy { backlog } => return self.backlog = Some(backlog),
            Command::Submit { ticket, terms, kind, key } => self.submit(ticket, terms, kind, key),
            Command::Cancel { ticket } => self.reject(ticket, Reason::Cancelled),
            Command::SetPriority { ticket, priority } => self.set_priority(ticket, priority),
            Command::OpenBatch { ticket, terms, kind, limit, probe, has_started } => {
                self.open_batch(ticket, terms, kind, limit, has_started);
                if probe {
                    self.probe(ticket);
                }
            }
            Command::Feed { ticket, batch, count, weight, key, remaining, looks_past } => {
                self.feed(ticket, batch, count, Load { weight, key }, remaining, looks_past);
            }
            Command::Refilled { batch } => self.refilled(batch),
            Command::EndBatch { batch } => self.end_batch(batch),
            Command::Ran { kind, outcome, submitted_at, started_at, called_at, ended_at } => {
                return self.ran(kind, outcome, accounting::Times { submitted_at, started_at }, called_at, ended_at);
            }
            Command::Adopt { run, batch, kind, deadline, submitted_at, started_at } => {
                self.adopt(run, batch, kind, deadline, accounting::Times { submitted_at, started_at });
            }
            Command::Pass { run, outcome, ticket } => return self.pass(run, outcome, ticket),
            Command::Called { run, at, times_out_at } => self.called(run, at, times_out_at),
            Command::Finish { run, outcome } => self.finish(run, outcome),
            Command::Skip { run, outcome } => self.skip(run, outcome),
            Command::Detach { run, outcome } => self.detach(run, outcome),
            Command::Count { kind, outcome } => {
                self.ledger.count(kind, Counter::Submitted, self.now);
                self.ledger.count(kind, outcome.into(), self.now);
            }
            Command::Retry { run, attempt, backoff, after } => self.retry(run, attempt, backoff, after),
            Command::Rest { run, ticket, priority } => self.plan_rest(run, ticket, priority),
            Command::Postpone { run } => self.postpone(run),
            Command::SetDeadline { run, deadline } => self.runs.set_deadline(run, deadline),
            Command::Settled { run } => self.settled(run),
            Command::Abandoned { run } => self.ledger.count(self.runs.get(run).kind, Counter::Abandoned, self.now),
            Command::Judge { run, is_overload } => {
                self.end_sample(run, if is_overload { Verdict::Overload } else { Verdict::Unrelated });
            }
            Command::Diagnose { run, is_failure } => {
                self.end_trial(run, if is_failure { Health::Failure } else { Health::Success });
            }
            Command::AddBreaker { settings } => self.add_breaker(settings),
            Command::Adapt { bounds } => self.adapt(bounds),
            Command::SetConcurrency { concurrency } => self.set_concurrency(concurrency),
            Command::SetMaxQueue { max_queue } => self.settings.max_queue = max_queue,
            Command::SetRate { rate } => self.limits.rate.set_rate(rate, self.now),
            Command::SetQuotas { quotas } => self.limits.quotas.set_rates(&quotas, self.now),
            Command::SetKey { key, settings } => self.set_key(key, &settings),
            Command::ShareKey { key, name, overrides } => self.share_key(key, sharing::key_name(name), overrides),
            Command::KeyIdle { key, spell } => self.key_is_idle(key, spell),
            Command::Cooldown { key, until } => self.cool_down(key, until),
            Command::Correct { key, amounts, at } => self.correct(key, &amounts, at),
            Command::Pause => self.limits.pause.is_on = !self.is_closed(),
            Command::Resume => self.limits.pause.is_on = false,
            Command::Clear => self.clear(),
            Command::Close { grace } => self.close(grace),
        }
        self.dispatch();
    }

    /// Fires every timer that is due. Call it after the commands, so that a task that has finished beats its timeout.
    pub fn handle_time(&mut self, now: Millis) {
        self.advance(now);
        self.open_due_keys();
        self.fire_run_timers();
        self.forget_keys();
        if self.closes_at.is_some_and(|at| at <= self.now) {
            self.closes_at = Some(NEVER);
            self.reject_all(Reason::Closed);
            self.interrupt_all(Reason::Closed);
        }
        self.dispatch();
    }

    #[inline(always)]
    pub fn poll_decision(&mut self) -> Option<Decision> {
        let decision = self.decisions.pop_front();
        match decision {
            Some(Decision::Start { run, .. }) => self.announce(run),
            None if self.is_vacant() => self.shrink(),
            _ => {}
        }
        decision
    }

    /// Waiters expire as soon as the time is known, so that a late timer never lets one start or keep a place.
    #[inline]
    fn advance(&mut self, now: Millis) {
        self.now = self.now.max(now);
        self.count_waits();
        self.limits.advance(self.now);
        self.queue.advance(self.now);
        if let Some(families) = &mut self.families {
            families.advance(self.now);
        }
        while let Some(ticket) = self.tickets.expiries.pop_due(self.now) {
            self.expire(ticket);
        }
    }

    fn close(&mut self, grace: Millis) {
        self.closes_at = Some(self.closes_at.unwrap_or(NEVER).min(self.now + grace));
        self.limits.pause.is_on = false;
    }

    fn shrink(&mut self) {
        if (self.tickets.end().max(self.runs.end() / 2) as usize).max(self.decisions.capacity()) > KEPT_ENTRIES {
            (self.tickets, self.runs, self.decisions) = Default::default();
            self.scarcity.shrink();
            self.families = None;
            self.breaking.iter_mut().for_each(|breaking| breaking.shrink());
        }
        // A key whose last waiter has just been turned away is not known to be idle yet.
        let is_large = self.queue.largest_table() > KEPT_ENTRIES;
        let is_settled = self.shared_keys.as_ref().is_none_or(|keys| keys.is_settled());
        if is_large && is_settled && self.idle_keys.timers.next() == NEVER && !self.queue.remembers_any_key() {
            (self.idle_keys, self.key_cooldowns) = Default::default();
            self.queue = self.settings.new_queue(self.now);
            if let Some(claims) = &mut self.claims {
                claims.shrink(self.settings.new_queue_for_claims(self.now));
                self.shared_keys = Some(Box::default());
            }
        }
    }

    #[inline]
    fn decide(&mut self, decision: Decision) {
        self.decisions.push_back(decision);
    }
}

impl Settings {
    fn new_queue(&self, now: Millis) -> Queue {
        Queue::new(self.per_key, self.is_fair, self.order, now)
    }

    fn new_queue_for_claims(&self, now: Millis) -> Queue {
        Queue::new(self.per_key.map(|key| key.slots_only()), false, Order::Fifo, now)
    }
}
