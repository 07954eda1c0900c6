//! Whatever can hold a pool's next attempt back. Each limit owns its state, and answers the same questions.
//!
//! A waiter stays in the one queue until all of them let it through, so the queue's priority, order, eviction and
//! expiry reach it whichever says no.

mod circuit;
mod cooldown;
mod held_key;
mod pause;
pub mod permits;
mod quotas;
mod slots;
mod window;

use cooldown::Cooldown;
use held_key::HeldKey;
pub use pause::Pause;
use permits::Permits;
use quotas::Quotas;
pub use quotas::{Cost, MOST_QUOTAS, NO_COST, QuotaUse, Rates, UNIT_COST};
pub use slots::{Slots, fits};
pub use window::{MOST_COST, Rate, Window};

use super::breaker::Breaker;
use super::message::{Millis, NEVER, UNLIMITED};
use super::sharing::Role;
use crate::wire::codes;

/// What an attempt needs in order to start.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    /// 0 for a retry that holds its slots already, and for a borrower.
    pub weight: u64,
    /// The slots that claims have set aside, and that it may take over.
    pub claimed: u64,
    pub cost: &'a Cost,
    /// It is part of a probe's work, so a breaker lets it through.
    pub joins_probe: bool,
    pub is_borrower: bool,
    /// What a borrower takes of its key in a shared limit, though it needs no slot.
    pub key_weight: u64,
}

impl<'a> Need<'a> {
    pub const fn new(weight: u64, cost: &'a Cost) -> Self {
        Self { weight, claimed: 0, cost, joins_probe: false, is_borrower: false, key_weight: 0 }
    }

    /// Of a task that names no cost.
    pub const fn of(weight: u64) -> Self {
        Self::new(weight, UNIT_COST)
    }

    pub fn of_retry(cost: &'a Cost) -> Self {
        Self::new(0, cost)
    }

    pub fn role(self) -> Role {
        match self.weight {
            1.. => Role::Waiter,
            0 if self.is_borrower => Role::Borrower,
            0 => Role::Retry,
        }
    }
}

/// How many more tasks of weight 1 a limit would let through.
#[derive(Clone, Copy)]
pub struct Room {
    /// At one time.
    pub slots: u64,
    /// In all.
    pub starts: u64,
}

impl Room {
    pub const ANY: Self = Self { slots: UNLIMITED, starts: UNLIMITED };
}

pub trait Limit {
    /// `None` if the attempt may start. Otherwise when to ask again, which is `NEVER` if only an event can help.
    fn blocks_until(&self, need: Need) -> Option<Millis>;
    fn room(&self) -> Room;
    /// How long it would take to let `backlog` such attempts and one more through, where time is what it counts.
    fn time_to_serve(&self, _now: Millis, _backlog: u64, _cost: &Cost) -> Millis {
        0.0
    }
    /// Until when its past matters. An idle key is kept that long.
    fn remembers_until(&self) -> Option<Millis> {
        None
    }
    /// The other methods answer as of the latest time given here.
    fn advance(&mut self, _now: Millis) {}

    /// A run has begun.
    fn occupy(&mut self, _weight: u64) {}
    /// That run has ended.
    fn vacate(&mut self, _weight: u64) {}

    /// Whether it needs the four methods below, which cost a command for every attempt.
    fn counts_calls(&self) -> bool {
        false
    }
    /// An attempt has been decided.
    fn reserve(&mut self, _need: Need) {}
    /// That attempt was called.
    fn confirm(&mut self, _cost: &Cost, _at: Millis) {}
    /// That attempt will not be called.
    fn cancel(&mut self, _cost: &Cost) {}
    /// An attempt was called that had no reservation, such as one on credit.
    fn record(&mut self, _cost: &Cost, _at: Millis) {}
}

#[derive(Clone, Copy)]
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
        /// No limit names this one or the next. They are for the caller, to whom a key's limits are one.
        Key,
        EventLoop,
    }
}

impl Blocker {
    pub const COUNT: usize = Self::EventLoop as usize + 1;
}

/// Declares a set of limits, in the order in which they are asked. The set is a `Limit` itself.
macro_rules! limits {
    ($(#[$doc:meta])* $name:ident { $($blocker:ident => $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Default)]
        pub struct $name { $(pub $field: $type,)* }

        impl $name {
            /// The first limit that says no.
            #[inline]
            pub fn block(&self, need: Need) -> Option<Block> {
                None$(.or_else(|| Some(Block { by: Blocker::$blocker, until: self.$field.blocks_until(need)? })))*
            }
        }

        impl Limit for $name {
            /// The latest time that any of them names, where one does.
            fn blocks_until(&self, need: Need) -> Option<Millis> {
                let times = [$(self.$field.blocks_until(need)),*].into_iter().flatten();
                times.reduce(|a, b| if a.max(b) < NEVER { a.max(b) } else { a.min(b) })
            }

            #[inline]
            fn room(&self) -> Room {
                let least = |a: Room, b: Room| Room { slots: a.slots.min(b.slots), starts: a.starts.min(b.starts) };
                [$(self.$field.room()),*].into_iter().fold(Room::ANY, least)
            }

            fn time_to_serve(&self, now: Millis, backlog: u64, cost: &Cost) -> Millis {
                [$(self.$field.time_to_serve(now, backlog, cost)),*].into_iter().fold(0.0, f64::max)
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
            #[inline]
            fn occupy(&mut self, weight: u64) { $(self.$field.occupy(weight);)* }
            #[inline]
            fn vacate(&mut self, weight: u64) { $(self.$field.vacate(weight);)* }
            fn reserve(&mut self, need: Need) { $(self.$field.reserve(need);)* }
            fn confirm(&mut self, cost: &Cost, at: Millis) { $(self.$field.confirm(cost, at);)* }
            fn cancel(&mut self, cost: &Cost) { $(self.$field.cancel(cost);)* }
            #[inline]
            fn record(&mut self, cost: &Cost, at: Millis) { $(self.$field.record(cost, at);)* }
        }
    };
}

limits! {
    /// A pool's. What one of these holds back, holds back those behind it.
    Limits {
        Paused => pause: Pause,
        Concurrency => slots: Slots,
        Cooldown => cooldown: Cooldown,
        Breaker => breaker: Option<Box<Breaker>>,
        Rate => rate: Window,
        Quota => quotas: Quotas,
        // Last, so that a pool asks for a permit only when it could use one.
        Shared => permits: Option<Box<Permits>>,
    }
}

limits! {
    /// One key's. What one of these holds back delays no other key.
    KeyLimits {
        Concurrency => slots: Slots,
        Cooldown => cooldown: Cooldown,
        Breaker => breaker: Option<Box<Breaker>>,
        Rate => rate: Window,
        Quota => quotas: Quotas,
        Shared => shared: HeldKey,
    }
}

impl KeyLimits {
    /// What the caller is told.
    pub fn blocker(&self, block: Block) -> Blocker {
        match block.by {
            Blocker::Shared if self.shared.is_cooling => Blocker::Cooldown,
            Blocker::Cooldown | Blocker::Breaker => block.by,
            _ => Blocker::Key,
        }
    }
}

impl Limits {
    /// What the caller is told.
    pub fn blocker(&self, block: Block) -> Blocker {
        let is_cooling = block.by == Blocker::Shared && self.permits.as_ref().is_some_and(|permits| permits.is_cooling);
        if is_cooling { Blocker::Cooldown } else { block.by }
    }

    /// Whether nothing but a permit is missing, if that.
    pub fn allow_locally(&self, need: Need) -> bool {
        self.block(need).is_none_or(|block| block.by == Blocker::Shared)
    }
}
