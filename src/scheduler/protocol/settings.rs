//! The limits and policies of a pool and of its keys, checked by the caller and with their defaults filled in.

use super::{Millis, UNLIMITED};
use crate::scheduler::limits::{MOST_QUOTAS, Rate, Rates};
use crate::scheduler::policy::adaptive::Bounds;
use crate::scheduler::policy::breaker::BreakerSettings;
use crate::scheduler::policy::retry::BudgetSettings;
use crate::scheduler::queue::{Order, Overflow};
use crate::wire::records;

records! {
    pub struct Settings {
        pub concurrency: u64,
        pub max_queue: u64,
        pub overflow: Overflow,
        pub order: Order,
        /// The pool's own. A task's comes with its request, so this only says which waits are long.
        pub total_timeout: Millis,
        pub is_fair: bool,
        pub abort_grace: Millis,
        /// Off for a pool that nobody can ask.
        pub keeps_stats: bool,
        pub windows: Option<Windows>,
        /// What each key begins with.
        pub per_key: Option<KeySettings>,
        pub retry_budget: Option<BudgetSettings>,
        pub breaker: Option<BreakerSettings>,
        pub adaptive: Option<Bounds>,
    }

    #[derive(Default)]
    pub struct Windows {
        pub rate: Option<Rate>,
        pub quotas: Rates,
    }

    pub struct KeySettings {
        pub concurrency: u64,
        pub max_queue: u64,
        pub windows: Windows,
        pub share: f64,
    }

    /// What the caller's hooks have said of a key.
    pub struct KeyUpdate {
        /// In place of the pool's defaults. What the key has used is kept.
        pub settings: Option<KeySettings>,
        pub shared: Option<SharedKeySettings>,
    }

    pub struct SharedKeySettings {
        /// 96 bits of a digest of the key's text.
        pub name: [u64; 2],
        pub overrides: Option<KeyOverrides>,
    }

    /// In place of a shared limit's defaults for one key. The quotas are numbered as that limit numbers them.
    pub struct KeyOverrides {
        pub concurrency: Option<u64>,
        pub rate: Option<Rate>,
        pub quotas: Rates,
        pub share: Option<f64>,
    }
}

impl KeySettings {
    pub const UNLIMITED: Self = Self {
        concurrency: UNLIMITED,
        max_queue: UNLIMITED,
        windows: Windows { rate: None, quotas: [None; MOST_QUOTAS] },
        share: 1.0,
    };
}
