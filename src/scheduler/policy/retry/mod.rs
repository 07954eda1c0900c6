//! Whether a failed attempt gets another, and the tasks that are between two attempts.

mod backoff;
mod budget;

use std::collections::{BTreeMap, BTreeSet};

pub use backoff::Backoff;
use budget::Budget;
pub use budget::BudgetSettings;

use crate::scheduler::protocol::{BatchId, KeyId, Millis, NEVER, NO_KEY, TaskId};
use crate::scheduler::queue::Rank;
use crate::scheduler::table::Table;
use crate::scheduler::task::Task;
use crate::wire::records;

/// No slot and no place in the queue bounds the retries that have given up their slots. So a batch with this many reads
/// no further, and a pool with this many takes no newcomer, unless its queue is longer.
const MOST_WITHOUT_SLOTS: u64 = 1000;

records! {
    pub struct Retry {
        /// The number of the attempt that has failed.
        pub attempt: u64,
        pub backoff: Backoff,
        /// The delay that the error itself asked for.
        pub after: Option<Millis>,
        pub holds_slots: bool,
    }
}

#[derive(Clone, Copy)]
pub struct WaitingRetry {
    pub backoff_until: Millis,
    /// Whether it wants to keep its slots during its backoff.
    pub holds_slots: bool,
    has_slots: bool,
    key: KeyId,
    batch: Option<BatchId>,
    /// The task's deadline, as an integer that sorts the same way.
    deadline: Rank,
}

pub struct Retries {
    random: fastrand::Rng,
    budget: Option<Box<Budget>>,
    pending: BTreeMap<TaskId, WaitingRetry>,
    /// Each is here under its key, and under `NO_KEY` for the whole pool.
    by_deadline: BTreeSet<(KeyId, Rank, TaskId)>,
    without_slots: u64,
    without_slots_by_batch: Table<u64>,
    /// The order in which cooldowns first caught the attempts that have not ended, which is the order of their starts.
    turns: BTreeMap<TaskId, u64>,
    last_turn: u64,
}

impl Retries {
    pub fn new(budget: Option<BudgetSettings>, seed: u64) -> Self {
        let (pending, by_deadline, without_slots, without_slots_by_batch, turns) = Default::default();
        let (random, budget) = (fastrand::Rng::with_seed(seed), budget.map(|settings| Box::new(Budget::new(settings))));
        Self { random, budget, pending, by_deadline, without_slots, without_slots_by_batch, turns, last_turn: 0 }
    }

    #[inline]
    pub fn note_first_attempt(&mut self, now: Millis) {
        self.budget.iter_mut().for_each(|budget| budget.earn(now));
    }

    /// A task that had its first start was never called.
    pub fn note_uncalled(&mut self) {
        self.budget.iter_mut().for_each(|budget| budget.forfeit());
    }

    /// The delay before the retry, or `None` if there is to be none. `allowed_at` is when the limits could let it start.
    pub fn delay(&mut self, retry: &Retry, allowed_at: Millis, deadline: Millis, now: Millis) -> Option<Millis> {
        (retry.backoff.delay_after(retry.attempt, retry.after, &mut self.random))
            .filter(|delay| allowed_at.max(now + delay) < deadline)
            .filter(|_| self.budget.as_mut().is_none_or(|budget| budget.spend(now)))
    }

    /// The task, which has its slots, awaits its next attempt.
    pub fn add(&mut self, id: TaskId, task: &Task, backoff_until: Millis, holds_slots: bool) {
        // A deferred attempt has no error of its own to end with, so it waits for its deadline.
        let deadline = Rank::of(if task.is_deferred { NEVER } else { task.deadline });
        let pending =
            WaitingRetry { backoff_until, holds_slots, has_slots: true, key: task.key, batch: task.batch, deadline };
        let earlier = self.pending.insert(id, pending);
        debug_assert!(earlier.is_none(), "a task awaits one attempt at a time");
        self.by_deadline.extend([(task.key, deadline, id), (NO_KEY, deadline, id)]);
    }

    /// A cooldown has caught the task's attempt. It keeps its first turn, however often it is caught or changes lanes.
    pub fn take_turn(&mut self, id: TaskId) {
        self.last_turn += 1;
        self.turns.entry(id).or_insert(self.last_turn);
    }

    pub fn turn_of(&self, id: TaskId) -> Option<u64> {
        self.turns.get(&id).copied()
    }

    #[inline]
    pub fn end_turn(&mut self, id: TaskId) {
        if !self.turns.is_empty() {
            self.turns.remove(&id);
        }
    }

    pub fn get(&self, id: TaskId) -> Option<WaitingRetry> {
        self.pending.get(&id).copied()
    }

    pub fn note_slots_freed(&mut self, id: TaskId) {
        let Some(pending) = self.pending.get_mut(&id).filter(|pending| pending.has_slots) else { return };
        pending.has_slots = false;
        self.without_slots += 1;
        pending.batch.inspect(|batch| *self.without_slots_by_batch.entry(*batch) += 1);
    }

    /// The task awaits no attempt any more, if it did.
    pub fn remove(&mut self, id: TaskId) {
        let Some(WaitingRetry { has_slots, key, batch, deadline, .. }) = self.pending.remove(&id) else { return };
        self.by_deadline.remove(&(key, deadline, id));
        self.by_deadline.remove(&(NO_KEY, deadline, id));
        if !has_slots {
            self.without_slots -= 1;
            batch.inspect(|batch| self.without_slots_by_batch[*batch] -= 1);
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// The tasks of one key, or of the pool, whose deadlines are no later than `time`.
    pub fn due_by(&self, scope: KeyId, time: Millis) -> Vec<TaskId> {
        let range = (scope, Rank::LOWEST, 0)..=(scope, Rank::of(time), TaskId::MAX);
        self.by_deadline.range(range).map(|(.., id)| *id).collect()
    }

    /// Moves the end of each backoff that is due by `time` to now. Returns the tasks, in the order in which they were due.
    pub fn bring_forward(&mut self, scope: KeyId, time: Millis, now: Millis) -> Vec<TaskId> {
        let mut ids = self.due_by(scope, NEVER);
        ids.retain(|id| self.pending[id].backoff_until > now && self.pending[id].backoff_until <= time);
        ids.sort_by_key(|id| Rank::of(self.pending[id].backoff_until));
        ids.iter().for_each(|id| _ = self.pending.entry(*id).and_modify(|it| it.backoff_until = now));
        ids
    }

    #[inline]
    pub fn is_pool_full(&self, max_queue: u64) -> bool {
        self.without_slots >= max_queue.max(MOST_WITHOUT_SLOTS)
    }

    pub fn is_batch_full(&self, batch: BatchId) -> bool {
        self.without_slots_by_batch.get(batch).is_some_and(|count| *count >= MOST_WITHOUT_SLOTS)
    }
}
