//! Whatever can hold a pool's next attempt back. Each limit owns its state, and answers the same questions.
//!
//! A waiter stays in the one queue until all of them let it through, so the queue's priority, order, eviction and
//! expiry reach it whichever says no.

mod pause;
pub mod permits;
mod rate;
mod slots;

pub use pause::Pause;
use permits::Permits;
pub use rate::{Rate, Window};
pub use slots::{Slots, fits};

use super::message::{Millis, UNLIMITED};

/// What an attempt needs in order to start.
#[derive(Clone, Copy)]
pub struct Need {
    /// 0 for a retry, which holds its slots already.
    pub weight: u64,
    /// The slots that claims have set aside, and that it may take over.
    pub claimed: u64,
}

impl Need {
    pub const RETRY: Self = Self::of(0);

    pub const fn of(weight: u64) -> Self {
        Self { weight, claimed: 0 }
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
    /// The other methods answer as of the latest time given here.
    fn advance(&mut self, _now: Millis) {}

    /// A run has begun.
    fn occupy(&mut self, _weight: u64) {}
    /// That run has ended.
    fn vacate(&mut self, _weight: u64) {}

    /// Whether it needs the three methods below, which cost a command for every attempt.
    fn counts_calls(&self) -> bool {
        false
    }
    /// An attempt has been decided.
    fn reserve(&mut self, _need: Need) {}
    /// That attempt was called.
    fn confirm(&mut self, _at: Millis) {}
    /// That attempt will not be called.
    fn cancel(&mut self) {}
}

#[derive(Clone, Copy)]
pub struct Block {
    pub by: Blocker,
    pub until: Millis,
}

/// Declares the limits, in the order in which they are asked.
macro_rules! limits {
    ($($blocker:ident => $field:ident: $type:ty,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Blocker { $($blocker,)* }

        #[derive(Default)]
        pub struct Limits { $(pub $field: $type,)* }

        impl Limits {
            /// The first limit that says no.
            #[inline]
            pub fn block(&self, need: Need) -> Option<Block> {
                None$(.or_else(|| Some(Block { by: Blocker::$blocker, until: self.$field.blocks_until(need)? })))*
            }

            #[inline]
            pub fn room(&self) -> Room {
                let least = |a: Room, b: Room| Room { slots: a.slots.min(b.slots), starts: a.starts.min(b.starts) };
                [$(self.$field.room()),*].into_iter().fold(Room::ANY, least)
            }

            #[inline]
            pub fn counts_calls(&self) -> bool {
                $(self.$field.counts_calls())||*
            }

            #[inline]
            pub fn advance(&mut self, now: Millis) { $(self.$field.advance(now);)* }
            #[inline]
            pub fn occupy(&mut self, weight: u64) { $(self.$field.occupy(weight);)* }
            #[inline]
            pub fn vacate(&mut self, weight: u64) { $(self.$field.vacate(weight);)* }
            pub fn reserve(&mut self, need: Need) { $(self.$field.reserve(need);)* }
            pub fn confirm(&mut self, at: Millis) { $(self.$field.confirm(at);)* }
            pub fn cancel(&mut self) { $(self.$field.cancel();)* }
        }
    };
}

limits! {
    Paused => pause: Pause,
    Concurrency => slots: Slots,
    Rate => rate: Window,
    // Last, so that a pool asks for a permit only when it could use one.
    Shared => permits: Option<Permits>,
}

impl Limits {
    /// Whether nothing but a permit is missing, if that.
    pub fn allow_locally(&self, need: Need) -> bool {
        self.block(need).is_none_or(|block| block.by == Blocker::Shared)
    }
}
