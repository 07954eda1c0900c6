//! Whatever can block an attempt. Each limit owns its state and answers the same questions, for a pool or for a key.
//!
//! A waiter stays in the one queue until every limit lets it through. So priority, order, eviction and expiry apply to
//! it whichever says no, and that one names the blocker and the time to ask again.

mod buckets;
mod cooldown;
mod open_circuit;
mod quotas;
mod slots;
mod window;

pub use buckets::{Buckets, Figure, Recorded};
use cooldown::Cooldown;
use open_circuit::OpenCircuit;
use quotas::Quotas;
pub use quotas::{Cost, Figures, MOST_QUOTAS, NO_COST, QuotaUse, Rates, UNIT_COST};
pub use slots::{SlotNeed, SlotUse, Slots, fits};
pub use window::{Balance, MOST_COST, Rate, Window};

use super::protocol::{Millis, NEVER, UNLIMITED, Windows};
use super::task::Scope;
use crate::wire::codes;

/// What an attempt needs in order to start.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub weight: u64,
    pub slots: SlotNeed,
    pub cost: &'a Cost,
    /// It is part of a probe's work, which could never succeed if the breaker blocked it.
    pub passes_breaker: bool,
}

impl<'a> Need<'a> {
    /// The need of a task of weight 1 that names no cost.
    pub const PLAIN: Self = Self::new(1, SlotNeed::Free, UNIT_COST);

    pub const fn new(weight: u64, slots: SlotNeed, cost: &'a Cost) -> Self {
        Self { weight, slots, cost, passes_breaker: false }
    }
}

/// The waiters that would start before an attempt.
pub struct Ahead<'a> {
    pub count: u64,
    /// The costs of some of them, which stand for all. Without any, each is taken to cost what the attempt does.
    pub costs: Vec<&'a Cost>,
}

pub trait Limit {
    /// `None` if the attempt may start. Otherwise when to ask again, which is `NEVER` if only an event can help.
    fn blocks_until(&self, need: Need) -> Option<Millis>;
    /// Until when it is sure to block the attempt, whatever the running tasks do. A newcomer that cannot wait so long is refused.
    fn closed_until(&self, _need: Need) -> Option<Millis> {
        None
    }
    /// How many more tasks of weight 1 and cost 1 it would let start now.
    fn room(&self) -> u64 {
        if self.blocks_until(Need::PLAIN).is_some() { 0 } else { UNLIMITED }
    }
    /// How long it would take to let those ahead and then this attempt through, where time is what it counts.
    fn time_to_serve(&self, now: Millis, _ahead: &Ahead, cost: &Cost) -> Millis {
        self.blocks_until(Need { cost, ..Need::PLAIN }).filter(|until| *until < NEVER).map_or(0.0, |until| until - now)
    }
    /// Until when its past matters. An idle key is kept that long.
    fn remembers_until(&self) -> Option<Millis> {
        None
    }
    /// The other methods answer as of the latest time given here.
    fn advance(&mut self, _now: Millis) {}

    /// Whether it needs the three methods below, which cost a `Called` command for every attempt.
    fn counts_calls(&self) -> bool {
        false
    }
    /// An attempt has had its `Start`, and is about to be called.
    fn add_pending(&mut self, _cost: &Cost) {}
    /// That attempt has been called, or never will be.
    fn remove_pending(&mut self, _cost: &Cost) {}
    /// An attempt was called.
    fn record(&mut self, _cost: &Cost, _at: Millis) {}
}

/// A limit's no.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub by: Blocker,
    pub until: Millis,
}

codes! {
    pub enum Blocker {
        Paused,
        Concurrency,
        Cooldown,
        Breaker,
        Rate,
        Quota,
        Shared,
        Key,
        EventLoop,
    }
}

impl Block {
    /// A block that only an event can lift.
    pub const fn until_event(by: Blocker) -> Self {
        Self { by, until: NEVER }
    }

    pub fn longer(self, other: Self) -> Self {
        if other.until > self.until { other } else { self }
    }
}

impl Blocker {
    pub const COUNT: usize = Self::EventLoop as usize + 1;

    /// What the caller is told when this limit is a key's: to the caller, its slots, rate and quotas are one.
    pub fn of_key(self) -> Self {
        if matches!(self, Self::Cooldown | Self::Breaker) { self } else { Self::Key }
    }
}

/// Declares the set of limits, in the order in which they are asked. The set is a `Limit` itself.
macro_rules! limits {
    ($($blocker:ident => $field:ident: $type:ty,)*) => {
        /// A pool's limits, or one key's.
        #[derive(Default)]
        pub struct Limits { $(pub $field: $type,)* }

        impl Limits {
            /// The first limit that says no.
            #[inline]
            pub fn block(&self, need: Need) -> Option<Block> {
                None$(.or_else(|| Some(Block { by: Blocker::$blocker, until: self.$field.blocks_until(need)? })))*
            }

            /// The limit that is sure to say no for longest.
            #[inline]
            pub fn closure(&self, need: Need) -> Option<Block> {
                let closures = [$(self.$field.closed_until(need).map(|until| Block { by: Blocker::$blocker, until })),*];
                closures.into_iter().flatten().reduce(Block::longer)
            }
        }

        impl Limit for Limits {
            /// The latest finite time that any limit names, or `NEVER` if those that block name none.
            fn blocks_until(&self, need: Need) -> Option<Millis> {
                let times = [$(self.$field.blocks_until(need)),*].into_iter().flatten();
                times.reduce(|a, b| if a.max(b) < NEVER { a.max(b) } else { a.min(b) })
            }

            fn room(&self) -> u64 {
                UNLIMITED$(.min(self.$field.room()))*
            }

            fn time_to_serve(&self, now: Millis, ahead: &Ahead, cost: &Cost) -> Millis {
                0f64$(.max(self.$field.time_to_serve(now, ahead, cost)))*
            }

            fn remembers_until(&self) -> Option<Millis> {
                [$(self.$field.remembers_until()),*].into_iter().flatten().reduce(f64::max)
            }

            #[inline]
            fn counts_calls(&self) -> bool {
                $(self.$field.counts_calls())||*
            }

            #[inline]
            fn advance(&mut self, now: Millis) { $(self.$field.advance(now);)* }
            fn add_pending(&mut self, cost: &Cost) { $(self.$field.add_pending(cost);)* }
            fn remove_pending(&mut self, cost: &Cost) { $(self.$field.remove_pending(cost);)* }
            fn record(&mut self, cost: &Cost, at: Millis) { $(self.$field.record(cost, at);)* }
        }
    };
}

// A breaker and a cooldown come before the slots, since a free slot would not help.
limits! {
    Breaker => circuit: OpenCircuit,
    Cooldown => cooldown: Cooldown,
    Concurrency => slots: Slots,
    Rate => rate: Window,
    Quota => quotas: Quotas,
}

impl Limits {
    /// Keeps what has been used. A key owes what it spends beyond a quota. A pool does not, so that one absurd cost cannot
    /// shut it for long.
    pub fn set_windows(&mut self, windows: &Windows, scope: Scope, now: Millis) {
        self.rate.set_rate(windows.rate, now);
        self.quotas.set_rates(&windows.quotas, scope == Scope::Key, now);
    }
}
