//! Commands that no caller who follows the protocol can send, however far behind the decisions it is.

use super::Scheduler;
use super::credit::PLAIN;
use super::limits::Rate;
use super::message::{Command, KeyId, KeyOverrides, KeySettings, LONGEST_FEED, Millis, NEVER, NO_KEY, RunId, Ticket};
use super::runs::{Phase, Run};
use super::tickets::Waiter;
use crate::stats::Outcome;

type Checked = Result<(), &'static str>;

/// Ids are dense, so a new one is never beyond the next unused. Tables are sized by them.
#[derive(Default)]
pub struct Validator {
    tickets: u32,
    keys: u32,
    adopted_runs: u32,
}

impl Validator {
    /// `Scheduler::handle` takes for granted that a command has passed this.
    #[inline(always)]
    pub fn check(&mut self, scheduler: &Scheduler, command: &Command) -> Checked {
        match *command {
            Command::Open { .. } => Err("the pool is open already"),
            Command::Clock { now } | Command::Adapt { bounds: super::adaptive::Bounds { epoch: now, .. } } => {
                times(&[now])
            }
            Command::Submit { ticket, terms, key, .. } => {
                self.load(terms.weight, key).and_then(|()| self.new_ticket(scheduler, ticket))
            }
            Command::OpenBatch { ticket, .. } => self.new_ticket(scheduler, ticket),
            Command::Feed { ticket, batch, count, weight, key, .. } => {
                require((1..=LONGEST_FEED).contains(&count), "no items, or too many")?;
                self.load(weight, key)?;
                no_waiter(scheduler, batch).and_then(|()| self.new_ticket(scheduler, ticket))
            }
            Command::Refilled { batch } | Command::EndBatch { batch } => no_waiter(scheduler, batch),
            Command::Ran { submitted_at, started_at, called_at, ended_at, .. } => {
                times(&[submitted_at, started_at, called_at, ended_at])
            }
            Command::Adopt { run, batch, submitted_at, started_at, .. } => {
                let is_live = |batch| scheduler.tickets.find_batch(batch).is_some_and(|batch| !batch.has_ended);
                require(scheduler.gives_credit() && batch.is_none_or(is_live), "there was no such credit")?;
                require(run % 2 == 1 && scheduler.runs.find(run).is_none(), "the run is not free")?;
                times(&[submitted_at, started_at])
                    .and_then(|()| next_id(&mut self.adopted_runs, run / 2, "a run was skipped"))
            }
            Command::Pass { run, ticket, outcome } => {
                let is_calm = scheduler.limits.breaker.as_ref().is_none_or(|breaker| breaker.is_calm());
                require(is_calm && outcome == Outcome::Fulfilled, "there was no such credit")?;
                let is_plain =
                    |run: &Run| run.load == PLAIN && run.batch.is_none() && !run.has_reservation && !run.has_ties;
                let is_ending = |run: &Run| {
                    matches!(run.phase, Phase::Attempting { .. }) && run.is_announced && !run.is_overrunning
                };
                let may_pass = scheduler.runs.find(run).is_some_and(|run| is_plain(run) && is_ending(run));
                let may_succeed = scheduler.tickets.find_waiter(ticket).is_some_and(Waiter::is_plain);
                require(scheduler.gives_credit() && may_pass && may_succeed, "there was no such credit")
            }
            Command::Called { run, at, .. } => times(&[at]).and_then(|()| known_run(scheduler, run)),
            Command::Retry { run, backoff, after, .. } => {
                let spans = [backoff.delay, backoff.factor, backoff.max_delay, after.unwrap_or(0.0)];
                require(spans.iter().all(|span| *span >= 0.0), "not a number from 0")?;
                known_run(scheduler, run)?;
                require(scheduler.runs.find(run).is_some_and(|run| !run.has_reservation), "the attempt was not called")
            }
            Command::Rest { run, ticket, .. } => {
                known_run(scheduler, run)?;
                require(scheduler.rests.ticket_of(run).is_none(), "it is to rest already")?;
                self.new_ticket(scheduler, ticket)
            }
            Command::AddBreaker { settings } => {
                require(scheduler.is_vacant() && scheduler.breaking.is_none(), "the pool has work, or a breaker")?;
                require(settings.failure_ratio > 0.0 && (0.0..NEVER).contains(&settings.open_for), "not a breaker")
            }
            Command::Busy { backlog } => times(&[backlog.at, backlog.age, backlog.limit]),
            Command::Finish { run, .. }
            | Command::Nest { parent: run }
            | Command::Diagnose { run, .. }
            | Command::Skip { run, .. }
            | Command::Detach { run, .. }
            | Command::Postpone { run }
            | Command::SetDeadline { run, .. }
            | Command::Settled { run }
            | Command::Abandoned { run }
            | Command::Judge { run, .. } => known_run(scheduler, run),
            Command::SetRate { rate } => rates(&[rate]),
            Command::SetQuotas { ref quotas } => rates(quotas),
            Command::SetKey { key, ref settings } => {
                require(key != NO_KEY, "no key").and_then(|()| self.load(1, key)).and_then(|()| key_settings(settings))
            }
            Command::ShareKey { key, name, ref overrides } => {
                require(key != NO_KEY && name.iter().all(|half| *half < 1 << 48), "no key")?;
                let are_valid = |it: &KeyOverrides| rates(&[it.rate]).and(rates(&it.quotas));
                self.load(1, key).and(overrides.as_ref().map_or(Ok(()), are_valid))
            }
            Command::KeyIdle { key, .. } => self.load(1, key),
            Command::Cooldown { key, until } => self.load(1, key).and_then(|()| times(&[until])),
            Command::Price { ref cost } => {
                require(cost.iter().all(|amount| (0.0..NEVER).contains(amount)), "not a cost")
            }
            Command::Correct { key, ref amounts, at } => self.load(1, key).and(times(amounts)).and(times(&[at])),
            _ => Ok(()),
        }
    }

    #[inline]
    fn new_ticket(&mut self, scheduler: &Scheduler, ticket: Ticket) -> Checked {
        require(!scheduler.tickets.is_open(ticket), "the ticket is in use")?;
        next_id(&mut self.tickets, ticket, "a ticket was skipped")
    }

    #[inline]
    fn load(&mut self, weight: u64, key: KeyId) -> Checked {
        require((1..=1 << 53).contains(&weight), "not a weight")?;
        key.checked_sub(1).map_or(Ok(()), |index| next_id(&mut self.keys, index, "a key was skipped"))
    }
}

pub fn key_settings(settings: &KeySettings) -> Checked {
    require(settings.share > 0.0 && settings.share < NEVER, "not a share")
        .and(rates(&[settings.rate]))
        .and(rates(&settings.quotas))
}

fn rates(rates: &[Option<Rate>]) -> Checked {
    require(rates.iter().flatten().all(|rate| rate.limit > 0 && rate.interval > 0.0), "not a rate")
}

#[inline]
fn next_id(issued: &mut u32, id: u32, complaint: &'static str) -> Checked {
    require(id <= *issued, complaint)?;
    *issued = (*issued).max(id + 1);
    Ok(())
}

#[inline]
fn known_run(scheduler: &Scheduler, id: RunId) -> Checked {
    require(scheduler.runs.find(id).is_some_and(|run| run.is_announced), "no such run")
}

/// The batch may have ended, which its caller may not know yet.
fn no_waiter(scheduler: &Scheduler, batch: Ticket) -> Checked {
    require(scheduler.tickets.find_waiter(batch).is_none(), "the ticket is no batch")
}

#[inline]
pub fn times(times: &[Millis]) -> Checked {
    require(times.iter().all(|time| time.is_finite()), "not a time")
}

#[inline]
fn require(holds: bool, complaint: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(complaint) }
}
