//! Does with a pool's decisions what `lib/core` and `lib/batch` do: applies each to its records at once, and runs the
//! users' code later, from one ready list.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;

use super::books::Serial;
use super::programs::{BUSY_LIMIT, Job, KeyName, Setup, Source, job, key_settings};
use super::referee::Referee;
use crate::scheduler::policy::retry::{Backoff, Retry};
use crate::scheduler::policy::shed::Backlog;
use crate::scheduler::protocol::{
    BatchId, BatchSettings, Command, Decision, KeyId, KeyUpdate, Millis, NEVER, NO_KEY, Reason, Remaining, Report,
    SharedKeySettings, TaskId,
};
use crate::stats::Outcome;

/// The most items of an array in one `Feed`.
const FEED: u32 = 4;

/// A task that has started.
#[derive(Clone, Copy)]
pub struct Run {
    serial: Serial,
    pub job: Job,
    batch: Option<(BatchId, Serial)>,
    submitted_at: Millis,
    deadline: Millis,
    attempts: u64,
    first_called_at: Option<Millis>,
    /// When the function that is in flight was called.
    pub called_at: Option<Millis>,
    is_overrunning: bool,
    is_deferred: bool,
    /// It has been given its item, if it is one of a batch.
    pub is_prepared: bool,
    pub has_result: bool,
}

#[derive(Clone, Copy)]
pub struct Batch {
    serial: Serial,
    job: Job,
    has_own_keys: bool,
    source: Source,
    unread: u32,
    /// The items that have been fed, and have been neither called nor rejected.
    uncalled: u32,
    is_wanted: bool,
}

impl Batch {
    pub fn awaits_supply(&self) -> bool {
        self.source == Source::Stream && self.is_wanted && self.unread > 0
    }
}

/// What the next `Accept` is for.
enum Newcomer {
    Task(Job, Option<BatchId>),
    Batch(Batch),
}

/// An entry of the ready list. By its turn, the run or the batch may be gone, and its id may be another's.
#[derive(Clone, Copy)]
enum Work {
    Call,
    TimeOut {
        attempt: u64,
    },
    Stop(Outcome),
    Return {
        attempt: u64,
        is_abandoned: bool,
    },
    Read,
    Refill,
    /// A rejection reaches the listener, which may submit this.
    Notify(Option<Job>),
}

pub struct Listener {
    pub job: Job,
    pub every: u32,
    pub times: u32,
}

pub struct Caller {
    pub referee: Referee,
    pub setup: Setup,
    pub now: Millis,
    pub waiters: BTreeMap<TaskId, (Job, Option<BatchId>)>,
    pub runs: BTreeMap<TaskId, Run>,
    pub batches: BTreeMap<BatchId, Batch>,
    pub listener: Option<Listener>,
    /// The child that the next function to be called submits.
    pub spawn: Option<Job>,
    ready: VecDeque<(u32, Serial, Work)>,
    newcomer: Option<Newcomer>,
    key_ids: BTreeMap<KeyName, KeyId>,
    key_names: Vec<KeyName>,
    free_key_ids: Vec<KeyId>,
    /// The keys whose settings the scheduler has.
    described_keys: BTreeSet<KeyId>,
    rejections: u32,
    serial: Serial,
    random: Rng,
}

impl Caller {
    pub fn new(setup: Setup) -> Self {
        Self {
            referee: Referee::new(setup),
            setup,
            now: 0.0,
            waiters: BTreeMap::new(),
            runs: BTreeMap::new(),
            batches: BTreeMap::new(),
            listener: None,
            spawn: None,
            ready: VecDeque::new(),
            newcomer: None,
            key_ids: BTreeMap::new(),
            key_names: vec![0],
            free_key_ids: vec![],
            described_keys: BTreeSet::new(),
            rejections: 0,
            serial: 0,
            random: Rng::with_seed(1),
        }
    }

    pub fn send(&mut self, command: Command) {
        let decisions = self.referee.send(self.now, command);
        self.apply(decisions);
    }

    pub fn apply(&mut self, decisions: Vec<Decision>) {
        decisions.into_iter().for_each(|decision| self.apply_one(decision));
    }

    pub fn has_work(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn run_ready(&mut self) {
        while let Some((id, serial, work)) = self.ready.pop_front() {
            let run = self.runs.get(&id).copied().filter(|run| run.serial == serial);
            let is_in_flight = |attempt| run.is_some_and(|run| run.attempts == attempt && run.called_at.is_some());
            match work {
                Work::Notify(None) => {}
                Work::Notify(Some(job)) => {
                    self.referee.books.reach.note_if(self.ready.len() >= 1000, "submission amid 1000 rejections");
                    self.referee.books.reach.note("submission by a listener");
                    self.submit(job, None);
                }
                Work::Read | Work::Refill => {
                    let Some(batch) = self.batches.get_mut(&id).filter(|batch| batch.serial == serial) else {
                        continue;
                    };
                    batch.is_wanted |= matches!(work, Work::Read);
                    self.refill(id, false);
                }
                Work::Return { attempt, is_abandoned } if is_in_flight(attempt) => self.returned(id, is_abandoned),
                _ if run.is_none_or(|run| run.has_result) => {}
                Work::Call => self.call(id),
                Work::Stop(outcome) => self.cut_short(id, outcome),
                Work::TimeOut { attempt } if is_in_flight(attempt) && !self.runs[&id].is_overrunning => {
                    self.abort(id);
                    self.fail(id, Outcome::TimedOut, Some(true));
                }
                Work::Return { .. } | Work::TimeOut { .. } => {}
            }
        }
    }

    pub fn submit(&mut self, job: Job, parent: Option<TaskId>) {
        let ((key, key_update), backlog) = (self.describe_key(job.key), self.backlog(&job, parent));
        self.newcomer = Some(Newcomer::Task(job, None));
        let Job { request, weight, .. } = job;
        self.send(Command::Submit { request, kind: 0, weight, key, parent, cost: job.cost(), backlog, key_update });
    }

    pub fn open_batch(
        &mut self,
        job: Job,
        settings: BatchSettings,
        source: Source,
        count: u32,
        parent: Option<TaskId>,
    ) {
        self.serial += 1;
        let (serial, has_own_keys, backlog) = (self.serial, settings.has_own_keys, self.backlog(&job, parent));
        let batch = Batch { serial, job, has_own_keys, source, unread: count, uncalled: 0, is_wanted: true };
        self.newcomer = Some(Newcomer::Batch(batch));
        self.send(Command::OpenBatch { request: job.request, kind: 0, settings, parent, backlog });
        let id = self.batches.iter().find(|(_, batch)| batch.serial == serial).map(|(id, _)| *id);
        id.into_iter().for_each(|id| self.refill(id, false));
    }

    /// Answers the scheduler's request for an item, if there is one. A stream has an item only if it `is_supplied`.
    pub fn refill(&mut self, id: BatchId, is_supplied: bool) {
        let Some(batch) = self.batches.get_mut(&id).filter(|batch| batch.is_wanted) else { return };
        if batch.awaits_supply() && !is_supplied {
            return;
        }
        if batch.unread + batch.uncalled == 0 {
            return self.close_batch(id);
        }
        let (mut item, are_alike) = (batch.job, batch.source == Source::Array);
        let count = batch.unread.min(if are_alike { FEED } else { 1 });
        (batch.unread, batch.uncalled, batch.is_wanted) = (batch.unread - count, batch.uncalled + count, count == 0);
        let remaining = match batch.source {
            _ if count == 0 || (are_alike && batch.unread == 0) => Remaining::Nothing,
            Source::Stream => Remaining::Later,
            _ => Remaining::AtOnce,
        };
        if !are_alike {
            let Job { weight, key, price, .. } = job(&mut self.random, self.setup.features);
            item = Job { weight, price, key: if batch.has_own_keys { key } else { item.key }, ..item };
        }
        let (key, key_update) = self.describe_key(if count == 0 { 0 } else { item.key });
        self.newcomer = Some(Newcomer::Task(item, Some(id)));
        let (weight, cost, are_alike) = (item.weight, item.cost(), are_alike && count > 0);
        self.send(Command::Feed { batch: id, count, are_alike, remaining, weight, key, cost, key_update });
    }

    pub fn close_batch(&mut self, batch: BatchId) {
        self.send(Command::CloseBatch { batch });
        self.batches.remove(&batch);
    }

    /// The function in flight has settled.
    pub fn settle(&mut self, id: TaskId, outcome: Outcome, is_failure: Option<bool>) {
        if self.runs[&id].is_overrunning {
            return self.returned(id, false);
        }
        self.run_mut(id).called_at = None;
        if outcome == Outcome::Fulfilled {
            self.end(id, Some(outcome), None, None)
        } else {
            self.fail(id, outcome, is_failure)
        }
    }

    pub fn cut_short(&mut self, id: TaskId, outcome: Outcome) {
        self.abort(id);
        self.end(id, Some(outcome), None, None);
    }

    pub fn key_id(&mut self, name: KeyName) -> KeyId {
        if name == 0 {
            return NO_KEY;
        }
        *self.key_ids.entry(name).or_insert_with(|| {
            let id = self.free_key_ids.pop().unwrap_or(self.key_names.len() as KeyId);
            self.key_names.resize(self.key_names.len().max(id as usize + 1), 0);
            self.key_names[id as usize] = name;
            id
        })
    }

    fn describe_key(&mut self, name: KeyName) -> (KeyId, Option<Box<KeyUpdate>>) {
        let id = self.key_id(name);
        let update = (id != NO_KEY && self.described_keys.insert(id)).then(|| KeyUpdate {
            settings: self.setup.asks_for_keys.then(|| key_settings(&mut self.random, self.setup.features)),
            shared: self.setup.shared.map(|_| SharedKeySettings { name: [0, name.into()], overrides: None }),
        });
        (id, update.map(Box::new))
    }

    pub fn change_key(&mut self, name: KeyName) {
        if self.key_ids.get(&name).is_some_and(|id| self.described_keys.remove(id))
            && let (key, Some(key_update)) = self.describe_key(name)
        {
            self.send(Command::UpdateKey { key, key_update });
        }
    }

    fn forget_key(&mut self, id: KeyId) {
        self.described_keys.remove(&id);
        self.key_ids.remove(&self.key_names[id as usize]);
        self.free_key_ids.push(id);
        if self.key_ids.is_empty() {
            (self.key_names, self.free_key_ids) = (vec![0], vec![]);
        }
    }

    fn backlog(&self, job: &Job, parent: Option<TaskId>) -> Option<Backlog> {
        job.busy_for.filter(|_| parent.is_none()).map(|age| Backlog { at: self.now, age, limit: BUSY_LIMIT })
    }

    fn apply_one(&mut self, decision: Decision) {
        match decision {
            Decision::Accept { id } => match self.newcomer.take().expect("something has come") {
                Newcomer::Task(job, batch) => _ = self.waiters.insert(id, (job, batch)),
                Newcomer::Batch(batch) => _ = self.batches.insert(id, batch),
            },
            Decision::Start { task, batch, submitted_at, deadline, .. } => {
                if !self.runs.contains_key(&task) {
                    self.add_run(task, batch, submitted_at, deadline);
                }
                self.schedule(task, Work::Call);
            }
            Decision::Reject { task, .. } => {
                if let Some((_, Some(batch))) = self.waiters.remove(&task) {
                    self.note_item_taken(batch);
                }
                self.notify_listener();
            }
            Decision::Discard { task } => _ = self.waiters.remove(&task),
            Decision::Defer { task } => self.run_mut(task).is_deferred = true,
            Decision::GiveUp { task } => self.schedule(task, Work::Stop(Outcome::Failed)),
            Decision::Interrupt { task, reason, .. } => {
                let Some(&Run { attempts: attempt, .. }) = self.runs.get(&task) else { return };
                let is_timeout = reason == Reason::TaskTimeout;
                self.schedule(
                    task,
                    if is_timeout { Work::TimeOut { attempt } } else { Work::Stop(reason.outcome(attempt > 0)) },
                );
            }
            Decision::Abandon { task } => {
                let Some(&Run { attempts: attempt, .. }) = self.runs.get(&task) else { return };
                self.schedule(task, Work::Return { attempt, is_abandoned: true });
            }
            Decision::Read { batch } => self.ready.push_back((batch, self.batches[&batch].serial, Work::Read)),
            Decision::RejectBatch { batch, rejection } => {
                let items = self.batches.remove(&batch).map(|it| (batch, it.serial));
                if !matches!(rejection.reason, Reason::Cleared | Reason::CircuitOpen | Reason::Deadlock) {
                    let runs = self.runs.iter().filter(|(_, run)| run.batch == items && run.attempts > 0);
                    self.ready
                        .extend(runs.map(|(id, run)| (*id, run.serial, Work::Stop(rejection.reason.outcome(true)))));
                }
                self.notify_listener();
            }
            Decision::ForgetKey { key } => self.forget_key(key),
            Decision::Backoff { .. }
            | Decision::Affected { .. }
            | Decision::Balance { .. }
            | Decision::Breaker { .. }
            | Decision::Adapt { .. } => {}
        }
    }

    fn add_run(&mut self, id: TaskId, batch: Option<BatchId>, submitted_at: Millis, deadline: Millis) {
        let job =
            self.waiters.remove(&id).map_or_else(|| self.batches[&batch.expect("it is an item")].job, |(job, _)| job);
        self.serial += 1;
        let run = Run {
            serial: self.serial,
            job,
            batch: batch.map(|batch| (batch, self.batches[&batch].serial)),
            submitted_at,
            deadline,
            attempts: 0,
            first_called_at: None,
            called_at: None,
            is_overrunning: false,
            is_deferred: false,
            has_result: false,
            is_prepared: batch.is_none(),
        };
        self.runs.insert(id, run);
    }

    /// Every rejection has an entry in the ready list, and the listener submits from some of them.
    fn notify_listener(&mut self) {
        self.rejections += 1;
        let is_due = |it: &&mut Listener| it.times > 0 && self.rejections.is_multiple_of(it.every);
        let job = self.listener.as_mut().filter(is_due).map(|listener| {
            listener.times -= 1;
            listener.job
        });
        self.ready.push_back((0, 0, Work::Notify(job)));
    }

    fn note_item_taken(&mut self, id: BatchId) {
        let batch = self.batches.get_mut(&id).expect("its batch is open");
        batch.uncalled -= 1;
        self.ready.extend((batch.uncalled == 0).then_some((id, batch.serial, Work::Refill)));
    }

    fn schedule(&mut self, id: TaskId, work: Work) {
        self.ready.extend(self.runs.get(&id).map(|run| (id, run.serial, work)));
    }

    /// An item whose batch has closed since its start is never called. Returns whether the run is wanted.
    fn prepare(&mut self, id: TaskId) -> bool {
        let run = self.run_mut(id);
        let Some((batch, serial)) = run.batch.filter(|_| !std::mem::replace(&mut run.is_prepared, true)) else {
            return true;
        };
        let is_open = self.batches.get(&batch).is_some_and(|it| it.serial == serial);
        if is_open {
            self.note_item_taken(batch);
        }
        is_open
    }

    fn call(&mut self, task: TaskId) {
        if !self.prepare(task) {
            return self.end(task, None, None, None);
        }
        let (run, now) = (self.runs[&task], self.now);
        let until = if run.batch.is_some() { NEVER } else { run.submitted_at + run.job.request.max_wait };
        if now >= run.deadline || (run.is_deferred && now >= until) {
            return self.cut_short(task, Reason::Deadline.outcome(run.attempts > 0));
        }
        if now < self.referee.scheduler.outlook().cooling_until {
            self.run_mut(task).is_deferred = false;
            self.send(Command::CheckCooldown { task, until });
            if self.runs[&task].is_deferred {
                return;
            }
        }
        let it = self.run_mut(task);
        (it.attempts, it.called_at, it.first_called_at) =
            (it.attempts + 1, Some(now), it.first_called_at.or(Some(now)));
        self.spawn.take().into_iter().for_each(|child| self.submit(child, Some(task)));
        if self.referee.scheduler.outlook().counts_calls || run.job.timeout < NEVER {
            self.send(Command::Called { task, at: now, times_out_at: now + run.job.timeout });
        }
    }

    /// Aborts the function in flight, if there is one.
    fn abort(&mut self, id: TaskId) {
        let run = self.run_mut(id);
        run.is_overrunning = run.called_at.is_some();
        if run.is_overrunning && run.job.heeds_signal {
            let work = Work::Return { attempt: run.attempts, is_abandoned: false };
            self.schedule(id, work);
        }
    }

    fn fail(&mut self, id: TaskId, outcome: Outcome, is_failure: Option<bool>) {
        let Run { attempts: attempt, job: Job { retries, delay, holds_slots, .. }, .. } = self.runs[&id];
        let backoff = Backoff { delay, factor: 1.0, max_delay: NEVER, jitter: false };
        self.end(
            id,
            Some(outcome),
            is_failure,
            (attempt <= retries).then_some(Retry { attempt, backoff, after: None, holds_slots }),
        );
    }

    fn end(&mut self, task: TaskId, outcome: Option<Outcome>, is_failure: Option<bool>, retry: Option<Retry>) {
        self.run_mut(task).has_result = retry.is_none();
        let Run { first_called_at: called_at, is_overrunning, .. } = self.runs[&task];
        if retry.is_none() && !is_overrunning {
            self.runs.remove(&task);
        }
        let report = Report { outcome, called_at, is_overrunning, is_overload: is_failure, is_failure };
        self.send(Command::End { task, report, retry });
    }

    fn returned(&mut self, task: TaskId, is_abandoned: bool) {
        let run = self.run_mut(task);
        (run.called_at, run.is_overrunning) = (None, false);
        if run.has_result {
            self.runs.remove(&task);
        }
        self.send(Command::Returned { task, is_abandoned });
    }

    fn run_mut(&mut self, id: TaskId) -> &mut Run {
        self.runs.get_mut(&id).expect("the task has started")
    }
}
