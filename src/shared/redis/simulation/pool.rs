//! A real scheduler on a hub, with tasks that take virtual time.
//!
//! Like TypeScript, it applies each answer to its records at once, and leaves what needs more commands on a ready list.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use fastrand::Rng;

use super::{KEYS, Scenario};
use crate::scheduler::Scheduler;
use crate::scheduler::limits::{Cost, NO_COST, UNIT_COST};
use crate::scheduler::policy::retry::{Backoff, Retry};
use crate::scheduler::protocol::{
    Command, Decision, KeyId, KeyOverrides, KeySettings, KeyUpdate, Millis, NEVER, NO_KEY, Reason, Report, Request,
    Settings, SharedKeySettings, TaskId, UNLIMITED, validate,
};
use crate::scheduler::queue::{Order, Overflow};
use crate::shared::Link;
use crate::stats::Outcome;

/// This key's overrides give it one more slot.
pub const LARGE_KEY: KeyId = 1;
/// A child that needs another key than its parent's may deadlock across pools, and only a time limit ends that.
const CHILD_TIMEOUT: Millis = 1000.0;

/// Names one task for good. The scheduler uses the id again, so a serial number goes with it.
type Handle = (TaskId, u64);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Uncalled,
    /// `call` is the attempt's index in `Pool::calls`.
    InFlight {
        call: usize,
        ends_at: u64,
    },
    AwaitsRetry {
        holds_slots: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Task {
    /// The key's name in the fleet, which is not its id in the pool.
    pub key: KeyId,
    pub weight: u64,
    pub parent: Option<Handle>,
    /// A parent ends when its child does.
    pub awaits_child: bool,
    /// For how long it could have started.
    pub overlooked: u64,
    /// Whether a parent in its pool has awaited a child since this task's last call.
    pub has_met_parent: bool,
    /// When it first had its slots.
    pub started_at: u64,
    serial: u64,
    estimate: f64,
    phase: Phase,
}

impl Task {
    pub fn is_in_flight(&self) -> bool {
        matches!(self.phase, Phase::InFlight { .. })
    }

    /// Whether it waits for a retry, and has asked to keep its slots meanwhile.
    pub fn keeps_slots(&self) -> bool {
        self.phase == Phase::AwaitsRetry { holds_slots: true }
    }
}

pub struct Call {
    pub at: u64,
    pub key: KeyId,
    pub cost: f64,
    /// The cost before any refund.
    pub estimate: f64,
}

enum Action {
    Call,
    EndAttempt,
    Finish,
}

/// A key that the scheduler knows.
struct KnownKey {
    id: KeyId,
    is_new: bool,
}

pub struct Pool {
    pub scheduler: Scheduler,
    pub waiting: BTreeMap<TaskId, Task>,
    pub running: BTreeMap<TaskId, Task>,
    pub calls: Vec<Call>,
    pub leases_lost: u64,
    /// Until then its event loop is blocked.
    pub blocked_until: u64,
    /// For how long its process has been suspended, if it is.
    pub frozen_for: Option<u64>,
    link: Link,
    scenario: Scenario,
    keys: BTreeMap<KeyId, KnownKey>,
    /// The task that is being submitted, until the scheduler gives it an id.
    newcomer: Option<Task>,
    ready: VecDeque<(Handle, Action)>,
    submissions: u64,
    time: u64,
    random: Rng,
}

fn of_tokens(amount: f64, others: &Cost) -> Box<Cost> {
    Box::new(std::array::from_fn(|quota| if quota < 2 { amount } else { others[quota] }))
}

impl Pool {
    pub fn new(mut link: Link, scenario: Scenario, mut random: Rng) -> Self {
        let is_bounded = !scenario.is_simple && random.bool();
        let settings = Settings {
            concurrency: random.u64(1..8),
            max_queue: if is_bounded { random.u64(..10) } else { UNLIMITED },
            overflow: [Overflow::Reject, Overflow::DropOldest][random.usize(..2)],
            order: [Order::Fifo, Order::AdaptiveLifo][random.usize(..2)],
            is_fair: random.bool(),
            abort_grace: NEVER,
            total_timeout: f64::INFINITY,
            keeps_stats: true,
            windows: None,
            per_key: Some(KeySettings { max_queue: if is_bounded { 4 } else { UNLIMITED }, ..KeySettings::UNLIMITED }),
            retry_budget: None,
            breaker: None,
            adaptive: None,
        };
        let mut scheduler = Scheduler::new(&settings, 1, 0.0);
        assert!(scheduler.share());
        link.name_quotas(vec![":tokens".into(), ":audit".into()]);
        Self {
            scheduler,
            waiting: BTreeMap::new(),
            running: BTreeMap::new(),
            calls: Vec::new(),
            leases_lost: 0,
            blocked_until: 0,
            frozen_for: None,
            link,
            scenario,
            keys: BTreeMap::new(),
            newcomer: None,
            ready: VecDeque::new(),
            submissions: 0,
            time: 0,
            random,
        }
    }

    pub fn is_done(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    pub fn step(&mut self, time: u64, now: Instant, is_woken: bool, takes_work: bool) {
        self.time = time;
        let arrives = takes_work && self.random.u32(..self.scenario.arrival_gap) == 0;
        for (id, task) in &self.running {
            if !task.awaits_child && matches!(task.phase, Phase::InFlight { ends_at, .. } if ends_at <= time) {
                self.ready.push_back(((*id, task.serial), Action::EndAttempt));
            }
        }
        if !is_woken && !arrives && self.ready.is_empty() && self.scheduler.outlook().next_deadline > time as f64 {
            return;
        }
        for _ in 0..if arrives { self.random.u32(1..4) } else { 0 } {
            self.submit(None);
        }
        loop {
            self.run_ready();
            self.send(Command::Tick);
            self.link.exchange_by(&mut self.scheduler, || now);
            self.apply_decisions();
            if self.ready.is_empty() {
                return;
            }
        }
    }

    fn send(&mut self, command: Command) {
        if self.running.values().any(|task| task.awaits_child) {
            self.running.values_mut().for_each(|task| task.has_met_parent = true);
        }
        assert_eq!(validate::command(&self.scheduler, &command), Ok(()), "{command:?}");
        self.scheduler.handle(self.time as f64, &command);
        self.apply_decisions();
    }

    fn apply_decisions(&mut self) {
        while let Some(decision) = self.scheduler.poll_decision().copied() {
            match decision {
                Decision::Accept { id } => _ = self.waiting.insert(id, self.newcomer.take().unwrap()),
                Decision::Start { task: id, .. } => {
                    self.running
                        .extend(self.waiting.remove(&id).map(|task| (id, Task { started_at: self.time, ..task })));
                    self.schedule(id, Action::Call);
                }
                Decision::Reject { task: id, .. } => {
                    let task = self.waiting.remove(&id).expect("only a waiter is rejected");
                    self.resume_parent_of(task);
                }
                Decision::Interrupt { task: id, reason, .. } => {
                    self.leases_lost += u64::from(reason == Reason::LeaseLost);
                    self.schedule(id, Action::Finish);
                }
                Decision::GiveUp { task: id } => self.schedule(id, Action::Finish),
                Decision::ForgetKey { key } => self.keys.retain(|_, known| known.id != key),
                _ => {}
            }
        }
    }

    fn schedule(&mut self, id: TaskId, action: Action) {
        self.ready.push_back(((id, self.running[&id].serial), action));
    }

    fn run_ready(&mut self) {
        while let Some(((id, serial), action)) = self.ready.pop_front() {
            match action {
                _ if self.running.get(&id).is_none_or(|task| task.serial != serial) => {}
                Action::Call => self.call(id),
                Action::EndAttempt => self.end_attempt(id),
                Action::Finish => self.finish(id),
            }
        }
    }

    fn submit(&mut self, parent: Option<TaskId>) {
        let (random, is_varied) = (&mut self.random, !self.scenario.is_simple);
        let weight = if is_varied && parent.is_none() && random.u32(..4) == 0 { random.u64(2..4) } else { 1 };
        let max_wait = if is_varied { [NEVER, NEVER, 0.0, 60.0][random.usize(..4)] } else { NEVER };
        let (priority, key, estimate) = (random.u8(..2).into(), random.u32(..=KEYS), random.u8(..40).into());
        self.submissions += 1;
        let serial = self.submissions;
        let mut task = Task {
            key,
            weight,
            parent: None,
            awaits_child: false,
            overlooked: 0,
            has_met_parent: false,
            started_at: 0,
            serial,
            estimate,
            phase: Phase::Uncalled,
        };
        let mut request = Request { priority, max_wait, deadline: NEVER, total_timeout: NEVER };
        if let Some(id) = parent {
            let parent = self.running.get_mut(&id).unwrap();
            (parent.awaits_child, task.parent) = (true, Some((id, parent.serial)));
            if self.scenario.has_keys && key != NO_KEY && key != parent.key {
                request.total_timeout = CHILD_TIMEOUT;
            }
        }
        self.newcomer = Some(task);
        let ((key, key_update), cost) = (self.mention(key), Some(of_tokens(estimate, UNIT_COST)));
        self.send(Command::Submit { request, kind: 0, weight, key, parent, cost, backlog: None, key_update });
    }

    /// Returns the key's id in the pool, and its settings if it is new or idle there.
    fn mention(&mut self, name: KeyId) -> (KeyId, Option<Box<KeyUpdate>>) {
        if name == NO_KEY {
            return (NO_KEY, None);
        }
        let id = (1..).find(|id| self.keys.values().all(|known| known.id != *id)).unwrap();
        let known = self.keys.entry(name).or_insert(KnownKey { id, is_new: true });
        let concurrency = Some(self.scenario.key_concurrency + 1);
        let overrides =
            (name == LARGE_KEY).then_some(KeyOverrides { concurrency, rate: None, quotas: [None; 8], share: None });
        let shared = Some(SharedKeySettings { name: [0, name.into()], overrides });
        (known.id, std::mem::take(&mut known.is_new).then(|| Box::new(KeyUpdate { settings: None, shared })))
    }

    fn call(&mut self, id: TaskId) {
        let task = self.running.get_mut(&id).unwrap();
        task.has_met_parent = false;
        let is_first = task.phase == Phase::Uncalled;
        assert!(!task.is_in_flight(), "attempts overlap");
        task.phase = Phase::InFlight { call: self.calls.len(), ends_at: self.time + self.random.u64(1..40) };
        self.calls.push(Call { at: self.time, key: task.key, cost: task.estimate, estimate: task.estimate });
        self.send(Command::Called { task: id, at: self.time as f64, times_out_at: NEVER });
        if is_first && !self.scenario.is_simple && self.random.u32(..6) == 0 {
            self.submit(Some(id));
        }
    }

    fn end_attempt(&mut self, id: TaskId) {
        let Task { phase: Phase::InFlight { call, .. }, key, .. } = self.running[&id] else { unreachable!() };
        let call = &mut self.calls[call];
        let (refund, at) = ((call.cost * self.random.f64()).floor(), call.at as f64);
        call.cost -= refund;
        let (key, key_update) = self.mention(key);
        self.send(Command::Charge { key, amounts: of_tokens(-refund, NO_COST), at, key_update });
        if self.scenario.is_simple || self.random.u32(..5) > 0 {
            return self.finish(id);
        }
        let holds_slots = self.random.bool();
        self.running.get_mut(&id).unwrap().phase = Phase::AwaitsRetry { holds_slots };
        let backoff = Backoff { delay: self.random.u8(..10).into(), factor: 1.0, max_delay: NEVER, jitter: false };
        self.end(id, Outcome::Failed, Some(Retry { attempt: 1, backoff, after: None, holds_slots }));
    }

    fn finish(&mut self, id: TaskId) {
        let task = self.running.remove(&id).unwrap();
        self.end(id, Outcome::Fulfilled, None);
        self.resume_parent_of(task);
    }

    fn end(&mut self, task: TaskId, outcome: Outcome, retry: Option<Retry>) {
        let (outcome, called_at) = (Some(outcome), Some(self.time as f64));
        let report = Report { outcome, called_at, is_overrunning: false, is_overload: None, is_failure: None };
        self.send(Command::End { task, report, retry });
    }

    fn resume_parent_of(&mut self, child: Task) {
        self.ready.extend(child.parent.map(|parent| (parent, Action::Finish)));
    }
}
