//! A limit's settings, as the script has them.

use std::collections::BTreeMap;

use redis::RedisResult;
use serde::{Deserialize, Deserializer, Serialize};
use serde_with::skip_serializing_none;

use super::{decode, encode};
use crate::scheduler::limits::Rate;
use crate::scheduler::protocol::Millis;
use crate::shared::limits::{Limits, Quotas, Rules, Update};
use crate::wire::{UNLIMITED, to_count};

/// The name of the rate's window. That of a quota begins with a colon.
pub const RATE: &str = "rate";

#[skip_serializing_none]
#[derive(Serialize, Deserialize)]
pub struct StoredRate {
    limit: f64,
    interval: Millis,
    burst: Option<f64>,
}

type Rates = BTreeMap<String, StoredRate>;

/// The rules of a whole limit, of each of its keys, or that override those for one key.
#[skip_serializing_none]
#[derive(Serialize, Deserialize)]
pub struct StoredRules {
    concurrency: Option<f64>,
    #[serde(deserialize_with = "lua_map")]
    rates: Rates,
    share: Option<f64>,
    is_fair: Option<bool>,
    per_key: Option<Box<StoredRules>>,
}

/// Each part replaces that of the declaration. An empty one removes it.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct StoredUpdate {
    concurrency: Option<f64>,
    rate: Option<Rates>,
    quotas: Option<Rates>,
    per_key: Option<BTreeMap<&'static str, StoredRules>>,
}

/// What a process declares. Redis tells declarations apart by their digests.
#[derive(Clone)]
pub struct Declaration {
    pub limits: Limits,
    pub digest: u32,
    pub(super) packed: Vec<u8>,
}

/// The settings in force. They are sent back with every call, so that Redis can restore them if it has lost them.
#[derive(Clone)]
pub struct Settings {
    pub limits: Limits,
    /// The digest of the declaration that they come from.
    pub digest: u32,
    pub(super) packed: Vec<u8>,
}

impl Declaration {
    pub fn new(limits: Limits) -> Self {
        let packed = encode(&StoredRules::from(&limits));
        // FNV-1a, since the standard hasher may differ between builds.
        let digest =
            packed.iter().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193));
        Self { limits, digest, packed }
    }
}

impl Settings {
    pub(super) fn parse(packed: Vec<u8>) -> RedisResult<Self> {
        #[derive(Deserialize)]
        struct Stored {
            limits: StoredRules,
            digest: u32,
        }
        let Stored { mut limits, digest } = decode(&packed)?;
        let per_key = limits.per_key.take().map(|rules| Rules::from(*rules));
        Ok(Self { limits: Limits { whole: limits.into(), per_key }, digest, packed })
    }
}

impl StoredUpdate {
    pub fn new(Update { concurrency, rate, quotas, per_key }: &Update) -> Option<Self> {
        let update = Self {
            concurrency: concurrency.map(|count| count as f64),
            rate: rate.map(|rate| rates_of(rate, &Quotas::new())),
            quotas: quotas.as_ref().map(|quotas| rates_of(None, quotas)),
            per_key: per_key.as_ref().map(|rules| rules.iter().map(|rules| ("per_key", rules.into())).collect()),
        };
        (concurrency.is_some() || rate.is_some() || quotas.is_some() || per_key.is_some()).then_some(update)
    }
}

impl From<&Limits> for StoredRules {
    fn from(limits: &Limits) -> Self {
        Self { per_key: limits.per_key.as_ref().map(|rules| Box::new(rules.into())), ..Self::from(&limits.whole) }
    }
}

/// A concurrency of 0 stands for none.
impl From<&Rules> for StoredRules {
    fn from(rules: &Rules) -> Self {
        Self {
            concurrency: (rules.concurrency > 0).then_some(rules.concurrency as f64),
            rates: rates_of(rules.rate, &rules.quotas),
            share: rules.share,
            is_fair: rules.is_fair.then_some(true),
            per_key: None,
        }
    }
}

impl From<StoredRules> for Rules {
    fn from(StoredRules { concurrency, mut rates, share, is_fair, .. }: StoredRules) -> Self {
        let rate = rates.remove(RATE).map(Rate::from);
        let quotas = rates.into_iter().map(|(name, rate)| (name, rate.into())).collect();
        Self { concurrency: concurrency.map_or(UNLIMITED, to_count), rate, quotas, share, is_fair: is_fair.is_some() }
    }
}

impl From<StoredRate> for Rate {
    fn from(StoredRate { limit, interval, burst }: StoredRate) -> Self {
        Self { limit: to_count(limit), interval, burst }
    }
}

fn rates_of(rate: Option<Rate>, quotas: &Quotas) -> Rates {
    let all = rate.map(|rate| (RATE.to_owned(), rate)).into_iter().chain(quotas.iter().cloned());
    all.map(|(name, Rate { limit, interval, burst })| (name, StoredRate { limit: limit as f64, interval, burst }))
        .collect()
}

/// Lua cannot tell an empty map from an empty list, and writes the list.
pub fn lua_map<'a, D: Deserializer<'a>, T: Deserialize<'a>>(input: D) -> Result<BTreeMap<String, T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Table<T> {
        Map(BTreeMap<String, T>),
        Empty([(); 0]),
    }
    Ok(if let Table::Map(map) = Table::deserialize(input)? { map } else { BTreeMap::new() })
}
