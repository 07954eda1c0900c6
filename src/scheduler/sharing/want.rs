//! The words in which a pool speaks to a shared limit. Costs here are numbered as the limit numbers its quotas.

use std::collections::VecDeque;
use std::ops::AddAssign;
use std::sync::Arc;

use crate::scheduler::limits::{Cost, Figures, MOST_COST, MOST_QUOTAS, NO_COST};
use crate::scheduler::protocol::{KeyId, KeyOverrides, Millis, NO_KEY};
use crate::scheduler::queue::Rank;

/// A digest of a key's text, the same in every process.
pub type KeyName = u128;

pub fn key_name([high, low]: [u64; 2]) -> KeyName {
    u128::from(high) << 48 | u128::from(low)
}

#[derive(Clone, Debug, PartialEq)]
pub struct SharedKey {
    /// Its id in the pool that speaks of it.
    pub id: KeyId,
    pub name: KeyName,
    pub overrides: Option<Arc<KeyOverrides>>,
}

impl SharedKey {
    /// A key that no pool speaks of.
    pub fn named(name: KeyName, overrides: Option<Arc<KeyOverrides>>) -> Self {
        Self { id: NO_KEY, name, overrides }
    }
}

/// What an attempt needs of its key's slots. A key that blocks one of these also blocks the later ones, which need more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// It has them already.
    Retry,
    /// It borrows an ancestor's, so only the tasks that are at work are in its way.
    Borrower,
    /// It needs free ones.
    Waiter,
}

/// A request for one permit, and the permit that answers it.
#[derive(Clone, Debug, PartialEq)]
pub struct Want {
    /// 0 for an attempt that has its slots of the pool already, or borrows them.
    pub weight: u64,
    /// The task's priority. An attempt that holds slots, or borrows them, has the highest: others may wait for those.
    pub rank: Rank,
    /// Only for a limit that has quotas or keys.
    pub detail: Option<Arc<Detail>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Detail {
    pub role: Role,
    pub key: Option<SharedKey>,
    pub key_weight: u64,
    pub cost: Cost,
}

#[cfg(test)]
impl PartialEq<u64> for Want {
    fn eq(&self, weight: &u64) -> bool {
        self.weight == *weight && self.detail.is_none()
    }
}

#[cfg(test)]
impl From<u64> for Want {
    fn from(weight: u64) -> Self {
        Self { weight, rank: if weight == 0 { Rank::HIGHEST } else { Rank::of(0.0) }, detail: None }
    }
}

impl Want {
    pub fn key(&self) -> Option<&SharedKey> {
        self.detail.as_ref()?.key.as_ref()
    }

    pub fn key_name(&self) -> Option<KeyName> {
        Some(self.key()?.name)
    }

    pub fn cost(&self) -> &Cost {
        self.detail.as_ref().map_or(NO_COST, |detail| &detail.cost)
    }

    pub fn role(&self) -> Role {
        self.detail.as_ref().map_or(if self.weight == 0 { Role::Retry } else { Role::Waiter }, |detail| detail.role)
    }

    /// Whether one's permit is of use to the other, if it is large enough.
    pub fn is_like(&self, other: &Self) -> bool {
        self.role() == other.role() && self.key_name() == other.key_name()
    }

    pub fn covers(&self, other: &Self) -> bool {
        let (mine, theirs) = (self.of_key(), other.of_key());
        self.weight >= other.weight
            && mine.weight >= theirs.weight
            && mine.cost.iter().zip(theirs.cost).all(|(a, b)| *a >= b)
    }

    /// Whether a key that holds the other back holds this one back too.
    pub fn is_behind(&self, held: &Self) -> bool {
        self.key_name() == held.key_name() && self.role() >= held.role()
    }

    /// What its permit takes of its key.
    pub fn of_key(&self) -> Holding {
        let weight = self.detail.as_ref().map_or(0, |detail| detail.key_weight);
        Holding { weight, at_work: weight, starts: 1, cost: *self.cost() }
    }
}

/// What is taken of a limit, or of one of its keys.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Holding {
    pub weight: u64,
    /// For a key: the weight that does not await children.
    pub at_work: u64,
    /// The attempts that have a permit and have not been called, and their cost.
    pub starts: u64,
    pub cost: Cost,
}

impl Holding {
    /// One part of this sum has changed.
    pub fn replace(&mut self, from: &Self, to: &Self) {
        self.weight = (self.weight + to.weight).saturating_sub(from.weight);
        self.at_work = (self.at_work + to.at_work).saturating_sub(from.at_work);
        self.starts = (self.starts + to.starts).saturating_sub(from.starts);
        for (quota, sum) in self.cost.iter_mut().enumerate() {
            // Rounding errors end with the last reservation.
            *sum = if self.starts == 0 { 0.0 } else { (*sum + to.cost[quota] - from.cost[quota]).max(0.0) };
        }
    }

    pub fn add(&mut self, part: &Self) {
        self.replace(&Self::default(), part);
    }

    pub fn subtract(&mut self, part: &Self) {
        self.replace(part, &Self::default());
    }

    pub fn of_attempt(cost: &Cost) -> Self {
        Self { starts: 1, cost: cost.map(|amount| amount.min(MOST_COST)), ..Self::default() }
    }
}

/// All that a pool now has of a key.
pub struct KeyReport {
    pub key: SharedKey,
    pub holding: Holding,
    /// Whether it still waits for the key to open.
    pub is_blocked: bool,
}

/// A call, or a correction of its cost. An amount below 0 is a refund of what was spent at that time.
pub struct Spending {
    pub key: Option<SharedKey>,
    pub at: Millis,
    pub starts: u64,
    pub cost: Cost,
}

/// What a server said was left of the whole limit's quotas, or of one key's. `T` is the clock that the call is told by.
#[derive(Clone)]
pub struct Reading<T = Millis> {
    pub key: Option<SharedKey>,
    pub figures: Figures,
    pub called_at: T,
    pub cost: Cost,
}

/// Each permit is some weight and one start of the shared rate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Returns {
    pub weight: u64,
    pub started: u64,
    pub unstarted: u64,
}

impl Returns {
    pub fn unused(weight: u64) -> Self {
        Self { weight, started: 0, unstarted: 1 }
    }
}

impl AddAssign for Returns {
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.started += other.started;
        self.unstarted += other.unstarted;
    }
}

/// All that a pool tells its shared limit in one exchange.
#[derive(Default)]
pub struct Demand {
    /// The time on the pool's clock.
    pub now: Millis,
    pub returns: Returns,
    /// The cost of the attempts that have a permit and have not been called.
    pub reserved_cost: Cost,
    pub keys: Vec<KeyReport>,
    pub spendings: Vec<Spending>,
    pub readings: Vec<Reading>,
    /// The first of the permits that it wants, in order.
    pub wants: VecDeque<Want>,
    /// How many permits it can use, if not one for each want. It may show fewer wants, or more as alternatives.
    pub room: Option<u64>,
    /// To be passed to `deny_single_tries` once these wants have been considered.
    pub single_try: Option<u64>,
    pub queued: u64,
    pub oldest_wait: Millis,
}

/// How long a shared limit's cooldown, rate or quota keeps a want waiting. `T` is the clock that it is told by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Closure<T = Millis> {
    pub until: T,
    /// No refund by a running task can end it sooner.
    pub is_certain: bool,
    /// If a quota is the reason: its number, and the amount that does not fit.
    pub quota: Option<(usize, f64)>,
}

impl<T> Closure<T> {
    /// The same on another clock, if that can tell its time.
    pub fn convert<U>(self, convert: impl FnOnce(T) -> Option<U>) -> Option<Closure<U>> {
        Some(Closure { until: convert(self.until)?, is_certain: self.is_certain, quota: self.quota })
    }
}

/// What a limit says of a want that it has not granted. The times are spans from now.
#[derive(Clone, Copy, Default)]
pub struct Delay {
    /// When to ask again, if nobody will say so.
    pub ask_again_in: Option<Millis>,
    pub closure: Option<Closure>,
    pub is_cooling: bool,
}

/// What a limit needs to be told, beyond weights.
#[derive(Clone, Copy, Default)]
pub struct Outline {
    pub has_one_slot: bool,
    pub has_keys: bool,
    /// Its keys share fairly, so it chooses among them.
    pub is_fair: bool,
    /// The share of a key without overrides, if that is not 1.
    pub key_share: Option<f64>,
    /// The slots of a key without overrides, if the limit has keys.
    pub key_concurrency: u64,
    /// It has keys or quotas.
    pub is_detailed: bool,
    /// For each of its quotas, the pool's number for the same name.
    pub numbers: [Option<usize>; MOST_QUOTAS],
    /// By the pool's numbers: whether the limit as a whole has that quota.
    pub has_whole_quota: [bool; MOST_QUOTAS],
}

impl Outline {
    /// `unnamed` is the amount for a quota that the pool has never heard of.
    pub fn renumber(&self, cost: &Cost, unnamed: f64) -> Cost {
        self.numbers.map(|number| number.map_or(unnamed, |number| cost[number].clamp(-MOST_COST, MOST_COST)))
    }
}
