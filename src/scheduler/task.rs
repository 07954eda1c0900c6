//! Every task that has been accepted and has not ended. An item of a batch is a task like any other.

use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};

use slab::Slab;

use super::limits::{Cost, Need, SlotUse, UNIT_COST};
use super::protocol::{BatchId, KeyId, Millis, TaskId};
use super::queue::{Lane, Rank};
use crate::stats::KindId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// Its next attempt wants to start. It is in the queue, unless its batch keeps it back.
    Waiting,
    /// The caller has had `Start`, and has not sent `End`.
    Running,
    /// It waits out the delay before a retry.
    Backoff,
    /// The caller has been told to end it.
    Interrupted,
    /// Its outcome is counted, and only its overrunning function has yet to settle.
    Ended,
}

/// The slots that a task works in: its own, or ones that it borrows. It is packed, since every waiter has one.
#[repr(C, packed)]
#[derive(Clone, Copy, Debug, Default)]
pub struct TaskSlots {
    /// By `Scope`: one more than the weight that it owns, if it has slots there.
    owned: [Option<NonZeroU64>; 2],
    /// A parent that awaits its children keeps its slots, but puts no load on the downstream.
    pub awaits_children: bool,
}

/// The two limits whose slots a task holds and may lend.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Pool,
    Key,
}

impl TaskSlots {
    /// How much the task owns in this scope, if it has slots there. It owns none of those that it borrows.
    #[inline]
    pub fn owned(&self, scope: Scope) -> Option<u64> {
        self.owned[scope as usize].map(|owned| owned.get() - 1)
    }

    #[inline]
    pub fn has(&self, scope: Scope) -> bool {
        self.owned(scope).is_some()
    }

    #[inline]
    pub fn with(mut self, scope: Scope, owned: Option<u64>) -> Self {
        self.owned[scope as usize] = owned.and_then(|owned| NonZeroU64::new(owned + 1));
        self
    }

    #[inline]
    pub fn awaiting(self, awaits_children: bool) -> Self {
        Self { awaits_children, ..self }
    }

    /// What a task of this weight counts for in the limit of `scope`.
    #[inline]
    pub fn usage(&self, scope: Scope, weight: u64) -> SlotUse {
        let at_work = if self.has(scope) && !self.awaits_children { weight } else { 0 };
        SlotUse { owned: self.owned(scope).unwrap_or(0), at_work }
    }
}

/// What a task takes when it starts.
#[derive(Clone)]
pub struct Load {
    pub weight: u64,
    pub key: KeyId,
    /// A task that names no cost counts 1 in each quota.
    pub cost: Option<Box<Cost>>,
}

pub struct Task {
    pub state: State,
    pub rank: Rank,
    pub kind: KindId,
    pub weight: u64,
    pub key: KeyId,
    cost: Option<Box<Cost>>,
    pub batch: Option<BatchId>,
    pub deadline: Millis,
    pub submitted_at: Millis,
    /// When it last took slots of the pool, or joined the queue without any.
    pub since: Millis,
    pub slots: TaskSlots,
    /// It has had a `Start`, so only the caller's `End` ends it.
    pub has_started: bool,
    /// An earlier attempt of it has failed.
    pub is_retry: bool,
    /// It was submitted within another task's attempt.
    pub is_child: bool,
    /// It waits for no new attempt, but for one that a cooldown caught between `Start` and the call.
    pub is_deferred: bool,
    /// An aborted attempt has yet to settle.
    pub is_overrunning: bool,
    /// The windows have set its attempt aside, and have not heard whether it was called.
    pub has_pending_call: bool,
    /// The quotas count its attempt's cost as an estimate, which may be refunded.
    pub has_estimate: bool,
    /// Its last attempt was a probe that failed, so until the breaker closes it lets other waiters go first.
    pub has_failed_probe: bool,
}

impl Task {
    #[inline]
    pub fn new(rank: Rank, kind: KindId, Load { weight, key, cost }: Load, deadline: Millis, now: Millis) -> Self {
        Self {
            state: State::Waiting,
            rank,
            kind,
            weight,
            key,
            cost,
            batch: None,
            deadline,
            submitted_at: now,
            since: now,
            slots: TaskSlots::default(),
            has_started: false,
            is_retry: false,
            is_child: false,
            is_deferred: false,
            is_overrunning: false,
            has_pending_call: false,
            has_estimate: false,
            has_failed_probe: false,
        }
    }

    #[inline]
    pub fn cost(&self) -> &Cost {
        self.cost.as_deref().unwrap_or(UNIT_COST)
    }

    /// What it needs of the pool's limits or of its key's, as a waiter of this lane.
    #[inline(always)]
    pub fn need(&self, lane: Lane, scope: Scope) -> Need<'_> {
        let slots = if scope == Scope::Pool { lane.pool_slots() } else { lane.key_slots() };
        Need { weight: self.weight, slots, cost: self.cost(), passes_breaker: lane.passes_breaker() }
    }

    /// A retry goes before the other waiters of its priority, since its task has waited once already.
    #[inline]
    pub fn rank_in_queue(&self, turn: impl FnOnce() -> Option<u64>) -> Rank {
        match self {
            Self { has_started: false, .. } => self.rank,
            // Attempts that a cooldown has caught go on in the order of their starts, whatever their priorities have become.
            Self { is_deferred: true, .. } => Rank::of_caught(turn().unwrap_or(0)),
            Self { has_failed_probe: true, .. } => Rank::LOWEST,
            _ => self.rank.just_above(),
        }
    }

    /// Whether the caller still owes an `End` for it.
    pub fn is_active(&self) -> bool {
        self.has_started && self.state != State::Ended
    }
}

#[derive(Default)]
pub struct Tasks(Slab<Task>);

impl Tasks {
    #[inline]
    pub fn insert(&mut self, task: Task) -> TaskId {
        self.0.insert(task) as TaskId
    }

    #[inline]
    pub fn remove(&mut self, id: TaskId) {
        self.0.remove(id as usize);
    }

    #[inline]
    pub fn get(&self, id: TaskId) -> Option<&Task> {
        self.0.get(id as usize)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// The ids of the tasks that `is_wanted` accepts, in the order of their submission.
    pub fn select(&self, is_wanted: impl Fn(TaskId, &Task) -> bool) -> Vec<TaskId> {
        let all = self.0.iter().map(|(id, task)| (id as TaskId, task));
        let mut ids: Vec<_> = all.filter(|(id, task)| is_wanted(*id, task)).map(|(id, _)| id).collect();
        ids.sort_by(|a, b| self[*a].submitted_at.total_cmp(&self[*b].submitted_at));
        ids
    }
}

impl Index<TaskId> for Tasks {
    type Output = Task;

    #[inline(always)]
    fn index(&self, id: TaskId) -> &Task {
        &self.0[id as usize]
    }
}

impl IndexMut<TaskId> for Tasks {
    #[inline(always)]
    fn index_mut(&mut self, id: TaskId) -> &mut Task {
        &mut self.0[id as usize]
    }
}
