//! What a shared limit allows, as its users declare and update it.

use crate::scheduler::limits::Rate;
use crate::wire::UNLIMITED;

/// The limit of a window that only counts, because the declaration in force has left it out and may give way again.
pub const ONLY_COUNTED: u64 = UNLIMITED - 1;

/// Quotas are sorted by name, so that equal ones compare equal. A name is one word of ASCII that begins with a colon.
pub type Quotas = Vec<(String, Rate)>;

/// What is allowed to the whole limit, or to each of its keys.
#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    pub concurrency: u64,
    pub rate: Option<Rate>,
    pub quotas: Quotas,
    /// The share of a key. `None` stands for 1, or in a key's overrides for the default.
    pub share: Option<f64>,
    /// Whether the keys divide the whole limit by their shares. It counts only in `per_key`.
    pub is_fair: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub whole: Rules,
    pub per_key: Option<Rules>,
}

/// `None` leaves a value as it is.
#[derive(Clone, Debug, Default)]
pub struct Update {
    pub concurrency: Option<u64>,
    pub rate: Option<Option<Rate>>,
    pub quotas: Option<Quotas>,
    pub per_key: Option<Option<Rules>>,
}

impl Limits {
    #[cfg(test)]
    pub const fn plain(concurrency: u64, rate: Option<Rate>) -> Self {
        Self { whole: Rules { concurrency, rate, quotas: Vec::new(), share: None, is_fair: false }, per_key: None }
    }

    /// Whether the limit needs to know each attempt's key and cost.
    pub fn is_detailed(&self) -> bool {
        self.per_key.is_some() || !self.whole.quotas.is_empty()
    }

    pub fn is_fair(&self) -> bool {
        self.per_key.as_ref().is_some_and(|rules| rules.is_fair)
    }

    pub fn has_windows(&self) -> bool {
        self.per_key.iter().chain([&self.whole]).any(|rules| rules.rate.is_some() || !rules.quotas.is_empty())
    }

    /// These limits, which also count in the windows that only `other` has.
    pub fn counting(mut self, other: &Self) -> Self {
        let only_counted = |rate: Rate| Rate { limit: rate.limit.max(ONLY_COUNTED), burst: None, ..rate };
        for (rules, other) in self.per_key.iter_mut().zip(&other.per_key).chain([(&mut self.whole, &other.whole)]) {
            rules.rate = rules.rate.or(other.rate.map(only_counted));
            for (name, rate) in &other.quotas {
                if let Err(place) = rules.quotas.binary_search_by(|(own, _)| own.cmp(name)) {
                    rules.quotas.insert(place, (name.clone(), only_counted(*rate)));
                }
            }
        }
        self
    }

    /// The share of a key without overrides, if that is not 1.
    pub fn key_share(&self) -> Option<f64> {
        self.per_key.as_ref()?.share
    }

    pub fn quota_names(&self) -> impl Iterator<Item = &str> {
        self.per_key.iter().chain([&self.whole]).flat_map(|rules| &rules.quotas).map(|(name, _)| name.as_str())
    }

    pub fn updated(&self, update: Update) -> Self {
        let Self { whole, per_key } = self.clone();
        let whole = Rules {
            concurrency: update.concurrency.unwrap_or(whole.concurrency),
            rate: update.rate.unwrap_or(whole.rate),
            quotas: update.quotas.unwrap_or(whole.quotas),
            ..whole
        };
        Self { whole, per_key: update.per_key.unwrap_or(per_key) }
    }
}

impl Update {
    pub fn then(self, later: Self) -> Self {
        Self {
            concurrency: later.concurrency.or(self.concurrency),
            rate: later.rate.or(self.rate),
            quotas: later.quotas.or(self.quotas),
            per_key: later.per_key.or(self.per_key),
        }
    }
}
