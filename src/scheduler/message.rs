//! What the scheduler is told, and what it answers. `lib/protocol.ts` is generated from these.
//!
//! Commands and decisions travel in groups, so each side may speak of something that the other has just ended. That is
//! harmless because of when ids are reused: a ticket after the scheduler's last decision about it, and a run after the
//! caller has given it back and heard every decision made until then.

use super::adaptive::{Bounds, Cause};
use super::backoff::Backoff;
use super::breaker::{BreakerSettings, Circuit};
use super::limits::{Blocker, Cost, MOST_QUOTAS, Rate, Rates};
use super::queue::{Order, Overflow};
use super::shedding::Backlog;
use crate::stats::{KindId, Outcome};
pub use crate::wire::UNLIMITED;
use crate::wire::{codes, messages, records};

/// A waiter or a batch. Chosen by the caller, densely from 0.
pub type Ticket = u32;
/// A task that holds a slot. The scheduler chooses the even ones, and the caller the odd ones, for `Adopt`.
pub type RunId = u32;
/// Milliseconds on the caller's monotonic clock, or a span of them. Infinity means never.
pub type Millis = f64;
/// A bulkhead. Chosen by the caller, densely from 1, and reused only when no task has it.
pub type KeyId = u32;

pub const NO_KEY: KeyId = 0;
pub const NEVER: Millis = f64::INFINITY;
/// The most items in one `Feed`, which bounds the work of one exchange.
pub const LONGEST_FEED: u32 = 4096;

/// What a task takes while it runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Load {
    pub weight: u64,
    pub key: KeyId,
}

records! {
    pub struct Settings {
        pub concurrency: u64,
        pub max_queue: u64,
        pub overflow: Overflow,
        pub order: Order,
        /// What each key begins with.
        pub per_key: Option<KeySettings>,
        pub is_fair: bool,
        pub retry_budget: Option<BudgetSettings>,
        pub abort_grace: Millis,
        /// Off for a pool that nobody can ask.
        pub keeps_stats: bool,
    }

    pub struct KeySettings {
        pub concurrency: u64,
        pub max_queue: u64,
        pub rate: Option<Rate>,
        pub quotas: Rates,
        pub share: f64,
    }

    /// In place of a shared limit's defaults for one key. The quotas are numbered as that limit numbers them.
    pub struct KeyOverrides {
        pub concurrency: Option<u64>,
        pub rate: Option<Rate>,
        pub quotas: Rates,
    }

    /// Retries for each first attempt, and for each second besides.
    pub struct BudgetSettings {
        pub ratio: f64,
        pub min_per_second: f64,
    }

    /// What a task or a batch asks for.
    pub struct Terms {
        pub priority: f64,
        pub max_wait: Millis,
        pub deadline: Millis,
        pub weight: u64,
    }

    pub struct Rejection {
        pub reason: Reason,
        pub outcome: Outcome,
        /// When there should be room.
        pub retry_after_ms: Millis,
        pub submitted_at: Millis,
        pub waited: Millis,
        pub blocked_by: Option<Blocker>,
    }

    /// What the caller may do without asking, for plain tasks: those of weight 1 that no key limits. It lasts until the
    /// next deadline, or the first command that it does not cover.
    pub struct Credit {
        /// Each comes back when its task ends.
        pub slots: u64,
        /// These do not come back.
        pub starts: u64,
        /// While every slot is taken: how many more may join the queue, if they have no time limit on their wait.
        pub places: u64,
        /// The highest priority that those may have.
        pub priority: f64,
        /// The runs that the scheduler knows of.
        pub running: u32,
        pub concurrency: u64,
        /// Whether every attempt must be reported with `Called`, on credit or not.
        pub reports_calls: bool,
    }
}

codes! {
    /// What follows the items of a `Feed`.
    pub enum Remaining {
        /// The caller reads on at once, and then sends `Refilled`.
        Ready,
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
    }
}

impl KeySettings {
    pub const UNLIMITED: Self =
        Self { concurrency: UNLIMITED, max_queue: UNLIMITED, rate: None, quotas: [None; MOST_QUOTAS], share: 1.0 };

    pub fn counts_calls(&self) -> bool {
        self.rate.is_some() || self.quotas.iter().any(Option::is_some)
    }

    pub fn slots_only(&self) -> Self {
        Self { concurrency: self.concurrency, ..Self::UNLIMITED }
    }
}

impl Reason {
    /// For a task that had been accepted.
    pub fn outcome(self, was_called: bool) -> Outcome {
        match self {
            Self::CircuitOpen if was_called => Outcome::Failed,
            Self::QueueFull | Self::KeyQueueFull | Self::CircuitOpen | Self::Overloaded => Outcome::Refused,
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
        Open { settings: Settings, seed: f64, now: Millis },
        /// The commands that follow happened at this time.
        Clock { now: Millis },
        /// Of the `Submit` or `Feed` that comes next.
        Price { cost: Cost },
        /// The `Submit` or `OpenBatch` that comes next was made within this run's attempt.
        Nest { parent: RunId },
        /// As the `Submit` or `OpenBatch` that comes next finds the event loop, if that is busy.
        Busy { backlog: Backlog },
        Submit { ticket: Ticket, terms: Terms, kind: KindId, key: KeyId },
        /// Withdraws a task that is still waiting.
        Cancel { ticket: Ticket },
        /// Moves a task or a batch that is still waiting to the back of this priority.
        SetPriority { ticket: Ticket, priority: f64 },
        /// With `probe`, a full pool refuses now, before the source has given up an item.
        OpenBatch { ticket: Ticket, terms: Terms, kind: KindId, limit: u64, probe: bool, has_started: bool },
        /// A waiter for `count` items of a batch. With `looks_past`, the caller wants a `ReadOn` if the key holds it.
        Feed { ticket: Ticket, batch: Ticket, count: u32, weight: u64, key: KeyId, remaining: Remaining, looks_past: bool },
        /// Answers the last `Start` of a feed that is `Remaining::Ready`, or a `ReadOn` or `RefuseFeed` about one.
        Refilled { batch: Ticket },
        /// No further item of this batch is to start.
        EndBatch { batch: Ticket },
        /// A task has run on credit, from start to end. `called_at` is as in `Called`.
        Ran { kind: KindId, outcome: Outcome, submitted_at: Millis, started_at: Millis, called_at: Millis, ended_at: Millis },
        /// A task that started on credit has yet to end, and is a run like any other from now on.
        Adopt { run: RunId, batch: Option<Ticket>, kind: KindId, deadline: Millis, submitted_at: Millis, started_at: Millis },
        /// A run has ended, and the next `Successor` has its slot and its id.
        Pass { run: RunId, outcome: Outcome, ticket: Ticket },
        /// An attempt was called. Its timeout and its rate count from the call, which may be well after the decision.
        Called { run: RunId, at: Millis, times_out_at: Millis },
        /// The slot is free. The outcome counts unless `Detach` gave one.
        Finish { run: RunId, outcome: Outcome },
        /// The slot is free, and the task was never called. Without an outcome it was no task: its batch had ended.
        Skip { run: RunId, outcome: Option<Outcome> },
        /// The caller has its answer, but the function has yet to settle.
        Detach { run: RunId, outcome: Outcome },
        /// A task that ended without a ticket of its own.
        Count { kind: KindId, outcome: Outcome },
        /// An attempt failed, and another is wanted. `after` is the pause that the error itself asked for.
        Retry { run: RunId, attempt: u64, backoff: Backoff, after: Option<Millis> },
        /// Before a `Retry` that is to free its slots. The ticket is for the queue, and comes back with `Retire`.
        Rest { run: RunId, ticket: Ticket, priority: f64 },
        /// A cooldown has begun since this attempt was decided. It keeps its slot, and goes as a retry would.
        Postpone { run: RunId },
        /// In place of the run's own. It bounds the wait of a permit that was postponed, and then frees the permit of that.
        SetDeadline { run: RunId, deadline: Millis },
        /// The attempt that timed out has settled or been abandoned, so the next may begin.
        Settled { run: RunId },
        /// The caller has acted on `Abandon`. It does not if the function settled while that was on its way.
        Abandoned { run: RunId },
        /// What an attempt's error says of the load, where the caller knows. It comes before `Finish` or `Retry`.
        Judge { run: RunId, is_overload: bool },
        /// What an attempt's error says of the dependency, for the breaker. It comes before `Finish` or `Retry`.
        Diagnose { run: RunId, is_failure: bool },
        /// Once, before any task.
        AddBreaker { settings: BreakerSettings },
        /// From now on the limit moves by itself.
        Adapt { bounds: Bounds },
        SetConcurrency { concurrency: u64 },
        SetMaxQueue { max_queue: u64 },
        SetRate { rate: Option<Rate> },
        SetQuotas { quotas: Rates },
        /// In place of the pool's defaults for a key. What it has used is kept.
        SetKey { key: KeyId, settings: KeySettings },
        /// For a shared limit, when an idle key becomes active: 96 bits of a digest of its text.
        ShareKey { key: KeyId, name: [u64; 2], overrides: Option<KeyOverrides> },
        /// No task has this key any more. The caller keeps its id until a `Forget` with the same `spell`.
        KeyIdle { key: KeyId, spell: u32 },
        /// For the whole pool, without a key.
        Cooldown { key: KeyId, until: Millis },
        /// What an attempt cost beyond its estimate, at this time. Below 0, a refund of what was logged at this time.
        Correct { key: KeyId, amounts: Cost, at: Millis },
        Pause,
        Resume,
        Clear,
        Close { grace: Millis },
    }
}

messages! {
    pub enum Decision {
        /// Call the task, or the feed's next item. After a waiter's last start its ticket is free. `running` includes it.
        Start { ticket: Ticket, run: RunId, submitted_at: Millis, running: u32, concurrency: u64, waited_for: Option<Blocker> },
        /// Part of the credit: this waiter gets the next slot that a plain task frees, after those named before it.
        Successor { ticket: Ticket, submitted_at: Millis },
        /// For a task, the ticket is free. For a batch, no further item starts.
        Reject { ticket: Ticket, rejection: Rejection },
        /// The items of this feed are turned away, and its ticket is free. The rest of the batch may go on.
        RefuseFeed { ticket: Ticket, rejection: Rejection },
        /// The ticket of a batch, of a rest, or of a feed whose batch has ended, is free.
        Retire { ticket: Ticket },
        /// This feed need not hold up the items behind it: its key holds it back, or it only awaits a permit.
        ReadOn { ticket: Ticket, awaits_permit: bool },
        /// The retry that was asked for comes after this pause.
        Backoff { run: RunId, pause: Millis },
        /// Call the function again.
        Attempt { run: RunId },
        /// The retry that was asked for will not happen.
        GiveUp { run: RunId },
        Interrupt { run: RunId, reason: Reason },
        /// Stop waiting for the function that ignored its abort.
        Abandon { run: RunId },
        /// What this idle key has used no longer matters.
        Forget { key: KeyId, spell: u32 },
        /// The pool's breaker has changed, or this key's.
        Breaker { key: KeyId, circuit: Circuit },
        /// The limit has moved.
        Adapt { cause: Cause },
    }
}
