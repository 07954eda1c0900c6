//! The tasks that have started, and the timers and the line that their phases put them in.

use std::collections::BTreeSet;

use super::accounting::Times;
use super::message::{KeyId, Load, Millis, NEVER, NO_KEY, RunId, Ticket};
use super::queue::list::{Links, List};
use super::queue::{Costs, put};
use super::timers::Timers;
use crate::stats::KindId;

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// An attempt has been decided, is in flight, or has just ended.
    Attempting { times_out_at: Millis },
    /// Before a retry, or while its key holds that back.
    Pausing { until: Millis },
    /// The pause is over, and the retry waits for the limits.
    Due,
    /// The same, for a retry that gave up its slots: a waiter stands for it.
    Queued,
    /// The caller is being told to give its answer.
    Interrupted,
    /// The caller has its answer, and the outcome is counted. Only the function has yet to settle.
    Answered,
}

impl Phase {
    pub const UNTIMED: Self = Self::Attempting { times_out_at: NEVER };

    pub fn awaits_retry(self) -> bool {
        matches!(self, Self::Pausing { .. } | Self::Due | Self::Queued)
    }

    pub fn is_over(self) -> bool {
        matches!(self, Self::Interrupted | Self::Answered)
    }
}

/// The slots that a run is to give back. That is its weight, unless it rests or borrows.
#[derive(Clone, Copy)]
pub struct Held {
    pub pool: u64,
    pub key: u64,
}

impl Held {
    pub const NOTHING: Self = Self { pool: 0, key: 0 };

    pub fn all(load: Load) -> Self {
        Self { pool: load.weight, key: load.weight }
    }
}

#[derive(Clone, Copy)]
pub struct Run {
    pub batch: Option<Ticket>,
    pub kind: KindId,
    pub load: Load,
    pub held: Held,
    pub times: Times,
    pub deadline: Millis,
    pub phase: Phase,
    /// The caller has been handed its `Start`, and so may name it.
    pub is_announced: bool,
    /// The limits have set an attempt aside, and have not heard whether it was called.
    pub has_reservation: bool,
    /// An aborted attempt has yet to settle.
    pub is_overrunning: bool,
    /// Its retry waits for its key's limits, and holds that key's waiters back.
    pub is_due_in_key: bool,
    /// What it waits for is no new retry, but an attempt that had been decided.
    pub is_postponed: bool,
    /// It has given up its slots until its next attempt.
    pub is_resting: bool,
    /// It has a parent, children or a rest, which most runs are spared looking for.
    pub has_ties: bool,
}

impl Run {
    #[inline]
    pub fn new(batch: Option<Ticket>, kind: KindId, load: Load, times: Times, deadline: Millis) -> Self {
        Self {
            batch,
            kind,
            load,
            held: Held::all(load),
            times,
            deadline,
            phase: Phase::UNTIMED,
            is_announced: false,
            has_reservation: false,
            is_overrunning: false,
            is_due_in_key: false,
            is_postponed: false,
            is_resting: false,
            has_ties: false,
        }
    }

    fn alarm(&self) -> Millis {
        match self.phase {
            Phase::Attempting { times_out_at } => self.deadline.min(times_out_at),
            // Attempts never overlap, so a pause that is over still waits for the attempt before it.
            Phase::Pausing { until } if !self.is_overrunning => self.deadline.min(until),
            Phase::Pausing { .. } | Phase::Due | Phase::Queued => self.deadline,
            Phase::Interrupted | Phase::Answered => NEVER,
        }
    }
}

#[derive(Default)]
pub struct Runs {
    table: Vec<Option<Run>>,
    len: u32,
    without_slot: u32,
    /// Of the even ids.
    free_ids: Vec<RunId>,
    next_id: RunId,
    due: List,
    due_links: Links,
    /// Of each key's list of the retries that it holds back.
    pub key_links: Links,
    awaiting_retry: BTreeSet<(KeyId, RunId)>,
    pub costs: Costs,
    /// Timeouts, deadlines and the ends of pauses.
    pub alarms: Timers,
    /// `abort_grace`. Apart from the alarms, because these alone do not hold the process open.
    pub graces: Timers,
}

impl Runs {
    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn with_slot(&self) -> u32 {
        self.len - self.without_slot
    }

    /// Every run is below this.
    pub fn end(&self) -> RunId {
        self.table.len() as RunId
    }

    #[inline]
    pub fn issue_id(&mut self) -> RunId {
        self.free_ids.pop().unwrap_or_else(|| {
            self.next_id += 2;
            self.next_id - 2
        })
    }

    #[inline]
    pub fn insert(&mut self, id: RunId, run: Run) {
        self.alarms.set(id, run.deadline);
        put(&mut self.table, id, Some(run));
        self.len += 1;
        self.without_slot += u32::from(run.held.pool == 0);
    }

    #[inline]
    pub fn remove(&mut self, id: RunId) -> Run {
        let run = self.table[id as usize].take().expect("the run exists");
        self.leave_phase(id, run.load.key, run.phase);
        self.alarms.cancel(id);
        self.graces.cancel(id);
        self.len -= 1;
        self.without_slot -= u32::from(run.held.pool == 0);
        if id.is_multiple_of(2) {
            self.free_ids.push(id);
        }
        run
    }

    #[inline]
    pub fn find(&self, id: RunId) -> Option<&Run> {
        self.table.get(id as usize)?.as_ref()
    }

    /// Not for the phase, `held` or `is_overrunning`, which have their own methods.
    #[inline]
    pub fn get(&mut self, id: RunId) -> &mut Run {
        self.table[id as usize].as_mut().expect("the run exists")
    }

    pub fn set_deadline(&mut self, id: RunId, deadline: Millis) {
        let run = self.get(id);
        run.deadline = deadline;
        let alarm = run.alarm();
        self.alarms.set(id, alarm);
    }

    pub fn set_held(&mut self, id: RunId, held: Held) {
        let before = std::mem::replace(&mut self.get(id).held, held);
        self.without_slot = self.without_slot + u32::from(held.pool == 0) - u32::from(before.pool == 0);
    }

    /// Only through `Scheduler::enter`.
    pub fn enter(&mut self, id: RunId, phase: Phase) {
        let run = self.get(id);
        let (previous, alarm, key) = (std::mem::replace(&mut run.phase, phase), run.alarm(), run.load.key);
        self.leave_phase(id, key, previous);
        self.awaiting_retry.extend(phase.awaits_retry().then_some((key, id)));
        if phase == Phase::Due {
            self.due_links.push(&mut self.due, id);
        }
        self.alarms.set(id, alarm);
    }

    /// The grace counts from an attempt's first abort, however many more follow.
    pub fn begin_overrun(&mut self, id: RunId, abandon_at: Millis) {
        if !std::mem::replace(&mut self.get(id).is_overrunning, true) {
            self.graces.set(id, abandon_at);
        }
    }

    pub fn end_overrun(&mut self, id: RunId) {
        let run = self.get(id);
        run.is_overrunning = false;
        let alarm = run.alarm();
        self.alarms.set(id, alarm);
        self.graces.cancel(id);
    }

    /// The retries that wait for the limits, oldest first.
    #[inline]
    pub fn due(&self) -> impl Iterator<Item = RunId> {
        self.due_links.iter(self.due)
    }

    #[inline]
    pub fn first_due(&self) -> Option<RunId> {
        self.due.oldest()
    }

    pub fn any_await_retry(&self) -> bool {
        !self.awaiting_retry.is_empty()
    }

    /// Of one key, or without one, all.
    pub fn awaiting_retry(&self, key: KeyId) -> Vec<RunId> {
        let keys = if key == NO_KEY { (0, 0)..=(KeyId::MAX, RunId::MAX) } else { (key, 0)..=(key, RunId::MAX) };
        self.awaiting_retry.range(keys).map(|(_, id)| *id).collect()
    }

    #[inline]
    fn leave_phase(&mut self, id: RunId, key: KeyId, phase: Phase) {
        if phase.awaits_retry() {
            self.awaiting_retry.remove(&(key, id));
        }
        if phase == Phase::Due {
            self.due_links.remove(&mut self.due, id);
        }
    }
}
