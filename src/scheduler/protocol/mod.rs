//! What the scheduler is told, and what it answers. `lib/protocol.ts` is generated from these.
//!
//! One event is one command, and its answer is complete. The caller applies every decision to its own records before it
//! sends the next command, so both sides always know the same tasks, batches and keys.

mod settings;
pub mod validate;

pub use settings::{KeyOverrides, KeySettings, KeyUpdate, Settings, SharedKeySettings, Windows};

use super::limits::{Balance, Blocker, Cost, Figures};
use super::policy::adaptive::Cause;
use super::policy::breaker::Circuit;
use super::policy::retry::Retry;
use super::policy::shed::Backlog;
use crate::stats::{KindId, Outcome};
pub use crate::wire::UNLIMITED;
use crate::wire::{codes, messages, records};

/// Chosen by the scheduler, and in use from `Accept` or `Start` until the task has ended.
pub type TaskId = u32;
/// Chosen by the scheduler, and in use from `Accept` until the batch is closed and has no tasks.
pub type BatchId = u32;
/// Chosen by the caller, densely from 1, and in use from the first command that names it until `ForgetKey`.
pub type KeyId = u32;
/// Milliseconds on the caller's monotonic clock, or a span of them.
pub type Millis = f64;

pub const NO_KEY: KeyId = 0;
pub const NEVER: Millis = f64::INFINITY;
/// The most items in one `Feed`, which bounds the work of one command.
pub const LONGEST_FEED: u32 = 4096;

records! {
    /// What a task or a batch asks for.
    pub struct Request {
        pub priority: f64,
        pub max_wait: Millis,
        pub deadline: Millis,
        /// Brings the deadline forward to this long after the submission.
        pub total_timeout: Millis,
    }

    pub struct BatchSettings {
        /// The batch's own limit, in slots.
        pub concurrency: u64,
        /// How many items may be read and not started. Above 1, the batch looks past items that their keys block.
        pub read_ahead: u64,
        /// Each item names its own key, so a refusal for one key ends that item and not the batch.
        pub has_own_keys: bool,
        /// Reading consumes an item, so a full pool must refuse the batch before the first read.
        pub is_consumed: bool,
    }

    /// How an attempt went.
    pub struct Report {
        /// `None` for an item that was never called because its batch had failed. It is not counted as a task.
        pub outcome: Option<Outcome>,
        /// When the task was first called, if it ever was.
        pub called_at: Option<Millis>,
        /// The attempt was aborted, and its function has yet to settle. `Returned` follows when it has.
        pub is_overrunning: bool,
        /// What the error says of the downstream's load, where the caller knows.
        pub is_overload: Option<bool>,
        /// What the error says of the dependency's health, where the caller knows.
        pub is_failure: Option<bool>,
    }

    /// What a server said was left when it answered an attempt.
    pub struct ServerCount {
        pub figures: Figures,
        pub called_at: Millis,
        pub cost: Cost,
        /// A clock may give several calls one time. These sum the costs of those up to this one: all, and its key's.
        pub cost_so_far: Cost,
        pub key_cost_so_far: Cost,
    }

    pub struct Rejection {
        pub reason: Reason,
        pub outcome: Outcome,
        /// When there should be room.
        pub retry_after_ms: Millis,
        pub submitted_at: Millis,
        pub waited: Millis,
        pub blocked_by: Option<Blocker>,
        /// It was a limit of the task's key that said no.
        pub is_of_key: bool,
        /// Its time has not run out, and is sure to.
        pub is_early: bool,
    }
}

codes! {
    /// What follows the items of a `Feed`.
    pub enum Remaining {
        /// The caller answers the next `Read` within its microtask, so lower priorities wait for that answer.
        AtOnce,
        /// The source takes its time.
        Later,
        /// Nothing, as far as the caller knows.
        Nothing,
    }

    /// Why a task was turned away or cut short.
    pub enum Reason {
        QueueFull,
        Evicted,
        QueueTimeout,
        Cleared,
        Closed,
        TaskTimeout,
        Deadline,
        Cancelled,
        KeyQueueFull,
        LeaseLost,
        CircuitOpen,
        Overloaded,
        Deadlock,
    }
}

impl Request {
    pub fn deadline_from(&self, now: Millis) -> Millis {
        self.deadline.min(now + self.total_timeout)
    }
}

impl Reason {
    /// How a task that had been accepted is counted.
    pub fn outcome(self, was_called: bool) -> Outcome {
        match self {
            Self::CircuitOpen | Self::Deadlock if was_called => Outcome::Failed,
            Self::QueueFull | Self::KeyQueueFull | Self::CircuitOpen | Self::Overloaded | Self::Deadlock => {
                Outcome::Refused
            }
            Self::LeaseLost => Outcome::Failed,
            Self::Evicted => Outcome::Evicted,
            Self::Deadline if was_called => Outcome::TimedOut,
            Self::QueueTimeout | Self::Deadline => Outcome::Expired,
            Self::TaskTimeout => Outcome::TimedOut,
            Self::Cleared | Self::Closed | Self::Cancelled => Outcome::Cancelled,
        }
    }
}

messages! {
    pub enum Command {
        /// A pool's first command, and only that.
        Open { settings: Box<Settings>, seed: f64 },
        /// The pool's timer has rung. Only this ends an attempt in flight, so a result that is at hand beats its timeout.
        Tick,
        /// Brings only the time. The binding then syncs with the shared limit, which may start tasks, and writes the status.
        Query,
        /// A `Query` that collects all the pool's grants, and not only that of the next call.
        CollectAll,

        /// `parent` is the task within whose attempt it was made. `backlog` is there while the event loop is busy.
        Submit {
            request: Request,
            kind: KindId,
            weight: u64,
            key: KeyId,
            parent: Option<TaskId>,
            cost: Option<Box<Cost>>,
            backlog: Option<Backlog>,
            key_update: Option<Box<KeyUpdate>>,
        },
        /// Withdraws a task that has not started.
        Cancel { task: TaskId },
        /// Asks before a call whether a cooldown has begun since `Start`. If so the attempt waits again, up to `until`.
        CheckCooldown { task: TaskId, until: Millis },
        /// An attempt was called. Rates and its timeout count from the call, which may be well after `Start`.
        Called { task: TaskId, at: Millis, times_out_at: Millis },
        /// An attempt is over. Without `retry`, so is the task, though one that overruns keeps its slots until `Returned`.
        End { task: TaskId, report: Report, retry: Option<Retry> },
        /// The function of an overrunning attempt has settled, or the caller has stopped waiting for it.
        Returned { task: TaskId, is_abandoned: bool },

        OpenBatch { request: Request, kind: KindId, settings: BatchSettings, parent: Option<TaskId>, backlog: Option<Backlog> },
        /// Answers `Read` with one item, which gets an `Accept`, or with none if `count` is 0. With `are_alike`, it brings
        /// `count` items that the caller first hears of in their `Start`.
        Feed {
            batch: BatchId,
            count: u32,
            are_alike: bool,
            remaining: Remaining,
            weight: u64,
            key: KeyId,
            cost: Option<Box<Cost>>,
            key_update: Option<Box<KeyUpdate>>,
        },
        /// The batch's results are now awaited within this task's attempt. It may be closed, as long as it has tasks.
        Nest { batch: BatchId, parent: TaskId },
        /// No further item of this batch is to start.
        CloseBatch { batch: BatchId },
        /// A task has ended that the scheduler never knew as one.
        Count { kind: KindId, outcome: Outcome },

        /// Moves a task or a batch that has not started to the back of this priority.
        SetPriority { id: u32, is_batch: bool, priority: f64 },
        /// What is left out stays as it is.
        Configure { concurrency: Option<u64>, max_queue: Option<u64>, is_paused: Option<bool>, windows: Option<Box<Windows>> },
        /// The caller's hooks have changed their answer for a key that is known.
        UpdateKey { key: KeyId, key_update: Box<KeyUpdate> },
        /// Starts a cooldown for this key, or with `NO_KEY` for the whole pool. With `is_shared`, the shared limit has.
        Cooldown { key: KeyId, duration: Millis, is_shared: bool },
        ClearCooldown { key: KeyId },
        /// What an attempt cost beyond its estimate, at this time. Below 0, a refund of what was logged at this time.
        Charge { key: KeyId, amounts: Box<Cost>, at: Millis, key_update: Option<Box<KeyUpdate>> },
        ReportRemaining { key: KeyId, count: Box<ServerCount>, key_update: Option<Box<KeyUpdate>> },
        /// Asks for a `Balance` of each window of this key, or with `NO_KEY` of the pool.
        AskRemaining { key: KeyId, key_update: Option<Box<KeyUpdate>> },
        Clear,
        Close { grace: Millis },
    }
}

messages! {
    #[derive(Copy)]
    pub enum Decision {
        /// The id of the task, batch or item that the command brought.
        Accept { id: u32 },
        /// Call the function: for the first time, or again. `running` includes it.
        Start { task: TaskId, batch: Option<BatchId>, submitted_at: Millis, deadline: Millis, running: u32, waited_for: Option<Blocker> },
        /// A task that never started has ended.
        Reject { task: TaskId, rejection: Rejection },
        /// A cooldown holds the attempt back, and another `Start` follows.
        Defer { task: TaskId },
        /// The retry that was asked for comes after this delay.
        Backoff { task: TaskId, delay: Millis },
        /// The retry that was asked for will not happen. Answer with `End`.
        GiveUp { task: TaskId },
        /// Cut the task short, or for `TaskTimeout` its attempt. Answer with `End`. An attempt that a cooldown had
        /// caught gets a `rejection`, as a waiter would.
        Interrupt { task: TaskId, reason: Reason, rejection: Option<Rejection> },
        /// Stop waiting for the function that ignored its abort. Answer with `Returned`.
        Abandon { task: TaskId },

        /// The batch wants its next item. Answer with `Feed`.
        Read { batch: BatchId },
        /// The batch is closed. Its running items go on.
        RejectBatch { batch: BatchId, rejection: Rejection },
        /// An item that had been accepted is gone with its batch. The caller counts it.
        Discard { task: TaskId },

        /// What the idle key has used no longer matters, and its id is free.
        ForgetKey { key: KeyId },

        /// How many tasks and batches a `Clear` or a `SetPriority` has reached.
        Affected { count: u64 },
        /// What is left of one quota, or without a number, of the rate.
        Balance { quota: Option<u32>, balance: Balance },
        /// The pool's breaker has changed, or this key's.
        Breaker { key: KeyId, circuit: Circuit },
        /// The adaptive limit has moved.
        Adapt { cause: Cause },
    }
}
