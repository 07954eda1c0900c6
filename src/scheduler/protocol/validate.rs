//! Refuses the commands that no caller who follows the protocol can send. `Scheduler::handle` relies on it.

use super::{Command, KeyId, KeyUpdate, LONGEST_FEED, Millis, NEVER, ServerCount, Settings, TaskId, Windows};
use crate::scheduler::Scheduler;
use crate::scheduler::limits::{Cost, Rate};
use crate::scheduler::policy::shed::Backlog;
use crate::scheduler::task::{State, Task};

type Checked = Result<(), &'static str>;

#[inline(always)]
pub fn command(scheduler: &Scheduler, command: &Command) -> Checked {
    let task = |id: &TaskId, is_valid: fn(&Task) -> bool| {
        require(scheduler.tasks.get(*id).is_some_and(is_valid), "no such task")
    };
    let started = |id: &TaskId| task(id, |task| task.has_started);
    let batch = |id: &u32| require(scheduler.batches.is_open(*id), "no such batch");
    // Tables are sized by the key's id, so a new one is never beyond the next unused.
    let key = |id: &KeyId, update: &Option<Box<KeyUpdate>>| {
        require(*id <= scheduler.keys.end(), "a key was skipped")?;
        update.as_deref().map_or(Ok(()), key_update)
    };
    match command {
        Command::Open { .. } => Err("the pool is open already"),
        Command::Submit { weight, key: id, parent, cost, backlog, key_update, .. } => {
            load(*weight, cost).and(key(id, key_update)).and(event_loop(backlog))?;
            parent.as_ref().map_or(Ok(()), started)
        }
        Command::Cancel { task: id } => task(id, |task| !task.has_started && task.batch.is_none()),
        Command::CheckCooldown { task, .. } => started(task),
        Command::Called { task, at, .. } => started(task).and(times(&[*at])),
        Command::End { task: id, report, retry } => {
            task(id, Task::is_active).and(times(report.called_at.as_slice()))?;
            let is_in_flight = matches!(scheduler.tasks[*id].state, State::Running | State::Interrupted);
            require(retry.is_none() || is_in_flight, "no attempt to retry")?;
            let spans =
                retry.map(|it| [it.backoff.delay, it.backoff.factor, it.backoff.max_delay, it.after.unwrap_or(0.0)]);
            require(spans.iter().flatten().all(|span| *span >= 0.0), "not a number from 0")
        }
        Command::Returned { task: id, .. } => task(id, |task| task.is_overrunning),
        Command::OpenBatch { parent, backlog, .. } => event_loop(backlog).and(parent.as_ref().map_or(Ok(()), started)),
        Command::Feed { batch: id, count, are_alike, weight, key: key_id, cost, key_update, .. } => {
            require(*count <= if *are_alike { LONGEST_FEED } else { 1 }, "too many items")?;
            batch(id).and(load(*weight, cost)).and(key(key_id, key_update))?;
            require(scheduler.batches[*id].expects(*count, *are_alike, *key_id), "no such items were asked for")
        }
        Command::Nest { batch, parent } => {
            require(scheduler.batches.contains(*batch), "no such batch").and(started(parent))
        }
        Command::CloseBatch { batch: id } => batch(id),
        Command::Configure { windows: Some(given), .. } => windows(given),
        Command::UpdateKey { key: id, key_update: update } => key(id, &None).and(key_update(update)),
        Command::Cooldown { key: id, duration, .. } => key(id, &None).and(times(&[*duration])),
        Command::ClearCooldown { key: id } => key(id, &None),
        Command::Charge { key: id, amounts, at, key_update } => {
            key(id, key_update).and(times(&**amounts)).and(times(&[*at]))
        }
        Command::ReportRemaining { key: id, count, key_update } => {
            let ServerCount { figures, called_at, cost, cost_so_far, key_cost_so_far } = **count;
            let amounts = [figures.map(|left| left.unwrap_or(0.0)), cost, cost_so_far, key_cost_so_far];
            key(id, key_update).and(times(&[called_at])).and(amounts.iter().try_for_each(costs))
        }
        Command::AskRemaining { key: id, key_update } => key(id, key_update),
        _ => Ok(()),
    }
}

pub fn settings(settings: &Settings) -> Checked {
    settings.windows.as_ref().map_or(Ok(()), windows)?;
    key_update(&KeyUpdate { settings: settings.per_key, shared: None })?;
    times(settings.adaptive.map(|bounds| bounds.epoch).as_slice())?;
    let is_breaker = settings.breaker.is_none_or(|it| it.failure_ratio > 0.0 && (0.0..NEVER).contains(&it.open_for));
    require(is_breaker, "not a breaker")
}

#[inline]
pub fn times(times: &[Millis]) -> Checked {
    require(times.iter().all(|time| time.is_finite()), "not a time")
}

#[inline]
fn load(weight: u64, cost: &Option<Box<Cost>>) -> Checked {
    require((1..=1 << 53).contains(&weight), "not a weight")?;
    cost.as_deref().map_or(Ok(()), costs)
}

fn costs(cost: &Cost) -> Checked {
    require(cost.iter().all(|amount| (0.0..NEVER).contains(amount)), "not a cost")
}

#[inline]
fn event_loop(backlog: &Option<Backlog>) -> Checked {
    backlog.map_or(Ok(()), |backlog| times(&[backlog.at, backlog.age, backlog.limit]))
}

fn key_update(update: &KeyUpdate) -> Checked {
    if let Some(settings) = &update.settings {
        require(settings.share > 0.0 && settings.share < NEVER, "not a share").and(windows(&settings.windows))?;
    }
    let Some(shared) = &update.shared else { return Ok(()) };
    require(shared.name.iter().all(|half| *half < 1 << 48), "not a key's name")?;
    let share = shared.overrides.and_then(|it| it.share);
    require(share.is_none_or(|share| share > 0.0 && share < NEVER), "not a share")?;
    shared.overrides.map_or(Ok(()), |it| windows(&Windows { rate: it.rate, quotas: it.quotas }))
}

fn windows(windows: &Windows) -> Checked {
    let is_rate = |rate: &Rate| {
        rate.limit > 0 && rate.interval > 0.0 && rate.burst.is_none_or(|it| it > 0.0 && it <= rate.limit as f64)
    };
    require(windows.quotas.iter().chain([&windows.rate]).flatten().all(is_rate), "not a rate")
}

#[inline]
fn require(holds: bool, complaint: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(complaint) }
}
