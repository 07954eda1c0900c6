//! A shared limit's settings, as JavaScript gives them.

use napi::Either;
use napi::bindgen_prelude::Null;
use napi_derive::napi;

use crate::scheduler::limits::Rate;
use crate::shared::limits::{Limits, Quotas, Rules, Update};
use crate::wire::{UNLIMITED, to_count};

#[napi(object, object_to_js = false)]
pub struct SharedRate {
    pub limit: f64,
    pub interval: f64,
    pub burst: Option<f64>,
}

#[napi(object, object_to_js = false)]
pub struct SharedQuota {
    /// A name is one word of ASCII that begins with a colon.
    pub name: String,
    pub rate: SharedRate,
}

#[napi(object, object_to_js = false)]
pub struct SharedRules {
    pub concurrency: f64,
    pub rate: Option<SharedRate>,
    pub quotas: Vec<SharedQuota>,
    /// Only the rules for keys have `fair` and `share`.
    pub fair: Option<bool>,
    pub share: Option<f64>,
}

#[napi(object, object_to_js = false)]
pub struct Declaration {
    pub whole: SharedRules,
    pub per_key: Option<SharedRules>,
}

/// What is left out stays as it is, and null removes it.
#[napi(object, object_to_js = false)]
pub struct SharedUpdate {
    pub concurrency: Option<f64>,
    pub rate: Option<Either<SharedRate, Null>>,
    pub quotas: Option<Vec<SharedQuota>>,
    pub per_key: Option<Either<SharedRules, Null>>,
}

/// An endless rate is the same as none.
fn to_rate(rate: SharedRate) -> Option<Rate> {
    Some(Rate { limit: to_count(rate.limit), interval: rate.interval, burst: rate.burst })
        .filter(|rate| rate.limit < UNLIMITED)
}

/// An endless quota keeps its name, so that costs may name it.
fn to_quotas(quotas: Vec<SharedQuota>) -> Quotas {
    let of = |SharedQuota { name, rate }| {
        (name, Rate { limit: to_count(rate.limit), interval: rate.interval, burst: rate.burst })
    };
    let mut quotas: Quotas = quotas.into_iter().map(of).collect();
    quotas.sort_by(|a, b| a.0.cmp(&b.0));
    quotas
}

fn unless_null<T>(value: Either<T, Null>) -> Option<T> {
    if let Either::A(value) = value { Some(value) } else { None }
}

impl From<SharedRules> for Rules {
    fn from(SharedRules { concurrency, rate, quotas, fair, share }: SharedRules) -> Self {
        Self {
            concurrency: to_count(concurrency),
            rate: rate.and_then(to_rate),
            quotas: to_quotas(quotas),
            share,
            is_fair: fair == Some(true),
        }
    }
}

impl From<Declaration> for Limits {
    fn from(Declaration { whole, per_key }: Declaration) -> Self {
        Self { whole: whole.into(), per_key: per_key.map(Rules::from) }
    }
}

impl From<SharedUpdate> for Update {
    fn from(update: SharedUpdate) -> Self {
        Self {
            concurrency: update.concurrency.map(to_count),
            rate: update.rate.map(|rate| unless_null(rate).and_then(to_rate)),
            quotas: update.quotas.map(to_quotas),
            per_key: update.per_key.map(|rules| unless_null(rules).map(Rules::from)),
        }
    }
}
