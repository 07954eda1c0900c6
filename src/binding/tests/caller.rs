//! Makes valid commands about the tasks and batches that a pool has, with no regard for what each is doing.
//! Noise alone would be refused at its first number, and never reach the scheduler.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::scheduler::limits::{Rate, Rates};
use crate::scheduler::policy::adaptive::Bounds;
use crate::scheduler::policy::breaker::BreakerSettings;
use crate::scheduler::policy::retry::{Backoff, BudgetSettings, Retry};
use crate::scheduler::policy::shed::Backlog;
use crate::scheduler::protocol::*;
use crate::wire::Wire;

const MOST_KEYS: KeyId = 3;

/// What the caller knows of a task, which decides the commands that may name it.
#[derive(Clone, Copy, Default)]
struct Task {
    is_item: bool,
    has_started: bool,
    is_in_flight: bool,
    has_ended: bool,
    is_overrunning: bool,
}

#[derive(Clone, Copy)]
struct Batch {
    is_reading: bool,
    /// Its first items decide this.
    are_alike: Option<bool>,
    /// The key of its latest items. Items that are alike keep it for as long as the pool knows it.
    key: KeyId,
}

#[derive(Default)]
pub struct Caller {
    pub is_open: bool,
    now: Millis,
    tasks: BTreeMap<TaskId, Task>,
    batches: BTreeMap<BatchId, Batch>,
    keys: BTreeSet<KeyId>,
}

impl Caller {
    /// Moves the time on now and then, and returns it.
    pub fn advance(&mut self, random: &mut Rng) -> Millis {
        if random.u8(..8) == 0 {
            self.now += pick(random, &[0.25, 0.25, 1.0, 3.0, 120.0, 11_000.0]);
        }
        self.now
    }

    pub fn command(&self, random: &mut Rng) -> Command {
        match self.is_open {
            true => std::iter::repeat_with(|| self.draw(random)).flatten().next().unwrap(),
            false => Command::Open { settings: Box::new(settings(random)), seed: random.f64() },
        }
    }

    /// Brings the records up to date with a command that the pool has accepted, and with its answer.
    pub fn note(&mut self, command: &Command, decisions: &[Decision]) {
        self.is_open = true;
        match *command {
            Command::Feed { batch, count, are_alike, key, .. } => {
                self.keys.insert(key);
                self.batches.extend(
                    (count > 0).then_some((batch, Batch { is_reading: false, are_alike: Some(are_alike), key })),
                );
            }
            Command::Submit { key, .. }
            | Command::Cooldown { key, .. }
            | Command::Charge { key, .. }
            | Command::ClearCooldown { key }
            | Command::AskRemaining { key, .. }
            | Command::ReportRemaining { key, .. }
            | Command::UpdateKey { key, .. } => _ = self.keys.insert(key),
            Command::End { task, report, retry } => self.update(task, |task| {
                (task.has_ended, task.is_overrunning) = (retry.is_none(), report.is_overrunning);
                task.is_in_flight = false;
            }),
            Command::Returned { task, .. } => self.update(task, |task| task.is_overrunning = false),
            Command::CloseBatch { batch } => _ = self.batches.remove(&batch),
            _ => {}
        }
        for decision in decisions {
            match (*decision, command) {
                (Decision::Accept { id }, Command::OpenBatch { .. }) => {
                    _ = self.batches.insert(id, Batch { is_reading: true, are_alike: None, key: NO_KEY })
                }
                (Decision::Accept { id }, _) => {
                    self.tasks.insert(id, Task { is_item: matches!(command, Command::Feed { .. }), ..Task::default() });
                }
                (Decision::Start { task, .. }, _) => {
                    let task = self.tasks.entry(task).or_default();
                    (task.has_started, task.is_in_flight) = (true, true);
                }
                (Decision::Defer { task }, _) => self.update(task, |task| task.is_in_flight = false),
                (Decision::Reject { task, .. } | Decision::Discard { task }, _) => _ = self.tasks.remove(&task),
                (Decision::Read { batch }, _) => self.batches.get_mut(&batch).unwrap().is_reading = true,
                (Decision::RejectBatch { batch, .. }, _) => _ = self.batches.remove(&batch),
                (Decision::ForgetKey { key }, _) => _ = self.keys.remove(&key),
                _ => {}
            }
        }
    }

    fn update(&mut self, id: TaskId, change: impl FnOnce(&mut Task)) {
        self.tasks.get_mut(&id).map(change);
        if self.tasks.get(&id).is_some_and(|task| task.has_ended && !task.is_overrunning) {
            self.tasks.remove(&id);
        }
    }

    /// Returns `None` if there is no task or batch for the command that it drew.
    fn draw(&self, random: &mut Rng) -> Option<Command> {
        let [x, y] = [(); 2].map(|()| span(random));
        let (now, flag, kind, key) = (self.now, random.bool(), random.u8(..3), self.key(random));
        let priority = pick(random, &[0.0, 0.0, -0.0, 1.0, -2.5, NEVER, -NEVER]);
        let weight = pick(random, &[1, 1, 1, 1, 1, 1, 2, 5, 1 << 53]);
        let total_timeout = sometimes(random, 4, span).unwrap_or(NEVER);
        let request = Request { priority, max_wait: x, deadline: now + y, total_timeout };
        let started = self.task(random, |task| task.has_started);
        let (parent, batch) = (started.filter(|_| random.u8(..3) == 0), random.choice(self.batches.keys()).copied());
        let backlog = sometimes(random, 20, |_| Backlog { at: now, age: x.min(600.0), limit: y.min(600.0) });
        let cost = sometimes(random, 4, |random| Box::new(std::array::from_fn(|_| amount(random))));
        let key_update = sometimes(random, 4, |random| Box::new(key_update(random)));
        Some(match random.u8(..115) {
            0..6 => Command::Tick,
            6..13 => Command::Query,
            13 => Command::CollectAll,
            14..36 => Command::Submit { request, kind, weight, key, parent, cost, backlog, key_update },
            36 => Command::Cancel { task: self.task(random, |task| !task.has_started && !task.is_item)? },
            37..40 => Command::CheckCooldown { task: started?, until: now + x },
            40..48 => Command::Called { task: started?, at: now, times_out_at: now + x },
            48..68 => {
                let task = self.task(random, |task| task.has_started && !task.has_ended)?;
                let retry = sometimes(random, 3, retry).filter(|_| self.tasks[&task].is_in_flight);
                Command::End { task, report: report(random, now), retry }
            }
            68..71 => Command::Returned { task: self.task(random, |task| task.is_overrunning)?, is_abandoned: flag },
            71..74 => {
                let (concurrency, read_ahead) = (count(random), count(random));
                let settings =
                    BatchSettings { concurrency, read_ahead, has_own_keys: flag, is_consumed: random.bool() };
                Command::OpenBatch { request, kind, settings, parent, backlog }
            }
            74..94 => {
                let reading = self.batches.iter().filter(|(_, batch)| batch.is_reading);
                let (&batch, known) = random.choice(reading.collect::<Vec<_>>())?;
                let are_alike = known.are_alike.unwrap_or(flag);
                let keeps_key = known.are_alike == Some(true) && self.keys.contains(&known.key);
                let key = if keeps_key { known.key } else { key };
                let most = if random.u16(..500) == 0 { LONGEST_FEED } else { 3 };
                let (count, remaining) = (random.u32(..=if are_alike { most } else { 1 }), any(random));
                Command::Feed { batch, count, are_alike, remaining, weight, key, cost, key_update }
            }
            94 => Command::Nest { batch: batch?, parent: started? },
            95 => Command::CloseBatch { batch: batch? },
            96 => Command::Count { kind: random.u8(..), outcome: any(random) },
            97..99 => {
                let id = if flag { batch? } else { self.task(random, |_| true)? };
                Command::SetPriority { id, is_batch: flag, priority }
            }
            99..104 => Command::Configure {
                concurrency: sometimes(random, 4, count),
                max_queue: sometimes(random, 4, count),
                is_paused: sometimes(random, 2, |random| random.u8(..4) == 0),
                windows: sometimes(random, 4, |random| Box::new(windows(random))),
            },
            104 => Command::Cooldown { key, duration: x.min(600.0), is_shared: flag },
            112 => Command::AskRemaining { key, key_update },
            113..115 => {
                let [cost, cost_so_far, key_cost_so_far] = [(); 3].map(|()| std::array::from_fn(|_| amount(random)));
                let (figures, called_at) = (std::array::from_fn(|_| sometimes(random, 2, amount)), now - x.min(600.0));
                let count = Box::new(ServerCount { figures, called_at, cost, cost_so_far, key_cost_so_far });
                Command::ReportRemaining { key, count, key_update }
            }
            110 => Command::ClearCooldown { key },
            111 => Command::UpdateKey { key, key_update: key_update? },
            105..108 => {
                let amounts = Box::new(std::array::from_fn(|_| amount(random) * pick(random, &[1.0, -1.0])));
                Command::Charge { key, amounts, at: now - pick(random, &[0.0, 0.0, 1.0]), key_update }
            }
            108 if flag => Command::Clear,
            109 if random.u8(..16) == 0 => Command::Close { grace: x },
            _ => return None,
        })
    }

    fn task(&self, random: &mut Rng, is_wanted: fn(&Task) -> bool) -> Option<TaskId> {
        let first = random.u32(..=*self.tasks.last_key_value()?.0);
        self.tasks.range(first..).chain(&self.tasks).find(|(_, task)| is_wanted(task)).map(|(id, _)| *id)
    }

    /// A new key gets the lowest id that is free.
    fn key(&self, random: &mut Rng) -> KeyId {
        let key = random.u32(..=MOST_KEYS);
        if self.keys.contains(&key) { key } else { (1..key).find(|id| !self.keys.contains(id)).unwrap_or(key) }
    }
}

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Makes a value once in `odds` times.
fn sometimes<T>(random: &mut Rng, odds: usize, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (random.usize(..odds) == 0).then(|| make(random))
}

/// Any variant of an enum without fields.
fn any<T: Wire + Copy>(random: &mut Rng) -> T {
    pick(random, &(0..).map_while(|code| T::read(&mut [f64::from(code)].iter())).collect::<Vec<_>>())
}

fn settings(random: &mut Rng) -> Settings {
    Settings {
        concurrency: count(random),
        max_queue: count(random),
        overflow: any(random),
        order: any(random),
        is_fair: random.u8(..3) == 0,
        abort_grace: span(random),
        total_timeout: 200.0,
        keeps_stats: random.u8(..4) > 0,
        windows: sometimes(random, 4, windows),
        per_key: Some(key_settings(random)).filter(|_| random.u8(..4) > 0),
        retry_budget: sometimes(random, 2, |random| BudgetSettings {
            ratio: pick(random, &[0.0, 0.5, NEVER]),
            min_per_second: span(random),
        }),
        breaker: sometimes(random, 2, |random| BreakerSettings {
            failure_ratio: pick(random, &[1e-300, 0.5, 1.0]),
            open_for: span(random).min(600.0),
            is_per_key: random.bool(),
            refuses: random.bool(),
            allowed_time: span(random),
        }),
        adaptive: sometimes(random, 4, |random| Bounds { min: count(random), max: count(random), epoch: 1e12 }),
    }
}

fn key_settings(random: &mut Rng) -> KeySettings {
    let share = pick(random, &[1.0, 1.0, 3.0, 1e-300, f64::MAX]);
    KeySettings { concurrency: count(random), max_queue: count(random), windows: windows(random), share }
}

fn key_update(random: &mut Rng) -> KeyUpdate {
    let overrides = sometimes(random, 4, |random| {
        let Windows { rate, quotas } = windows(random);
        let share = sometimes(random, 2, |random| key_settings(random).share);
        KeyOverrides { concurrency: sometimes(random, 2, count), rate, quotas, share }
    });
    let shared = sometimes(random, 2, |random| SharedKeySettings { name: [0, random.u64(..8)], overrides });
    KeyUpdate { settings: sometimes(random, 4, key_settings), shared }
}

fn report(random: &mut Rng, now: Millis) -> Report {
    Report {
        outcome: Some(any(random)).filter(|_| random.u8(..16) > 0),
        called_at: pick(random, &[None, Some(now), Some(now), Some(now - 1.0)]),
        is_overrunning: random.u8(..6) == 0,
        is_overload: sometimes(random, 4, Rng::bool),
        is_failure: sometimes(random, 2, |random| random.u8(..8) > 0),
    }
}

fn retry(random: &mut Rng) -> Retry {
    let backoff = Backoff { delay: span(random), factor: span(random), max_delay: span(random), jitter: random.bool() };
    Retry { attempt: count(random), backoff, after: sometimes(random, 3, span), holds_slots: random.bool() }
}

fn windows(random: &mut Rng) -> Windows {
    let rate = |random: &mut Rng| Rate {
        limit: count(random).max(1),
        interval: span(random).max(1e-300),
        burst: sometimes(random, 3, |random| pick(random, &[1e-300, 0.5, 1.0])),
    };
    let quotas: Rates = std::array::from_fn(|index| sometimes(random, 3 + 4 * index, rate));
    Windows { rate: sometimes(random, 3, rate), quotas }
}

fn amount(random: &mut Rng) -> f64 {
    pick(random, &[0.0, 1.0, 1.0, 0.1, 7.0, 1e-300, f64::MAX])
}

fn count(random: &mut Rng) -> u64 {
    pick(random, &[0, 1, 2, 3, 8, 40, 9_000_000_000_000_000, UNLIMITED])
}

fn span(random: &mut Rng) -> f64 {
    pick(random, &[0.0, 1e-300, 0.5, 2.0, 10.0, 500.0, f64::MAX, NEVER, NEVER])
}
