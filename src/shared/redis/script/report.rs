//! What a call tells the script. A field that is `None` is left out, which makes the usual call short.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::rules::{Declaration, RATE, Settings, StoredRules, StoredUpdate};
use super::{Address, encode};
use crate::scheduler::protocol::Millis;
use crate::scheduler::sharing::{KeyName, SharedKey, Want};
use crate::shared::counter::{WINDOWS, by_window};
use crate::shared::limits::{Rules, Update};

/// An amount for each window, by its name.
type Amounts = BTreeMap<String, f64>;

pub struct Report {
    pub call: Call,
    pub settings: Option<Settings>,
    pub declaration: Declaration,
}

#[skip_serializing_none]
#[derive(Default, Serialize)]
pub struct Call {
    pub id: String,
    pub is_sharded: Option<bool>,
    pub serial: u64,
    /// The latest call that was answered, and from that answer the server's time and `remembered_until`.
    pub answered: u64,
    pub answered_at: Millis,
    pub remembered_until: Millis,
    pub lease: Millis,
    /// How long the others wait for this member once it has been invited.
    pub grace: Millis,
    /// How long to grant nothing if Redis turns out to have lost data.
    pub pause: Millis,

    pub digest: u32,
    /// A handle has made the declaration since the last answer. Otherwise it applies only if nobody makes another.
    pub declares: Option<bool>,
    /// Other members may not be back from an outage yet, so their absence says nothing.
    pub is_regrouping: Option<bool>,
    pub update: Option<StoredUpdate>,

    /// Without any handle, the process leaves the limit.
    pub handles: u64,
    /// The process has nothing, and will not call until it wants something.
    pub is_idle: Option<bool>,
    pub held: u64,
    pub reserved: Option<Amounts>,
    pub queued: u64,
    pub waited: Millis,
    pub wants: Option<Vec<StoredWant>>,
    /// How many grants it can use. If that is more than `wants` shows, the others are like the last.
    pub room: u64,

    /// The name under which Redis has the holdings of this process's keys.
    pub holder: Option<String>,
    pub keys: Option<Vec<KeyStatus>>,
    /// More keys have changed, or more has been spent, than this call carries.
    pub has_backlog: Option<bool>,
    pub spent: Option<Spending>,
    /// The first call that carried `spent`, here and in `keys`.
    pub spent_serial: Option<u64>,
    /// With that, all that was spent before this time on the process's clock has been reported.
    pub spent_through: Option<Millis>,

    pub cooldown: Option<Millis>,
    /// The keys whose cooldowns end before any in this call begins. A dash stands for the whole limit.
    pub cleared: Option<Vec<String>>,
    /// Asks for the meters of the whole limit, and of the keys that the call changes.
    pub tracks_meters: Option<bool>,
    pub asked_keys: Option<Vec<String>>,
    /// Asks for the totals, with the idle members from this rank on.
    pub stats_from: Option<u64>,
}

#[skip_serializing_none]
#[derive(Serialize)]
pub struct StoredWant {
    weight: u64,
    /// The priority, as text that sorts in the order of service.
    order: String,
    cost: Option<Amounts>,
    key: Option<String>,
    overrides: Option<StoredRules>,
    role: Option<u8>,
    key_weight: Option<u64>,
}

/// All that this process has of one key.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct KeyStatus {
    pub key: String,
    pub overrides: Option<StoredRules>,
    pub weight: u64,
    pub at_work: u64,
    pub reserved: Option<Amounts>,
    /// Whether this process keeps its place in the key's wait queue.
    pub waits: bool,
    pub cooldown: Option<Millis>,
    pub spent: Option<Spending>,
}

#[skip_serializing_none]
#[derive(Serialize)]
pub struct Spending {
    pub entries: Vec<Entry>,
    pub readings: Option<Vec<Reading>>,
}

#[derive(Serialize)]
pub struct Entry {
    pub window: String,
    #[serde(flatten)]
    pub when: When,
    pub amount: f64,
}

/// The time of an entry. Both forms err on the downstream's side, however long the call is on its way.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum When {
    /// How long ago it was spent.
    Age(Millis),
    /// A refund has a time on the server's clock, no later than what it refunds.
    Date(Millis),
}

/// What a server said was left of a quota, in answer to a call of this age and cost.
#[derive(Serialize)]
pub struct Reading {
    pub window: String,
    pub left: f64,
    pub age: Millis,
    pub cost: f64,
}

impl Report {
    pub fn arguments(mut self, address: &Address, is_sharded: bool) -> [Vec<u8>; 3] {
        (self.call.id, self.call.is_sharded) = (address.member.clone(), is_sharded.then_some(true));
        [encode(&self.call), self.settings.map(|it| it.packed).unwrap_or_default(), self.declaration.packed]
    }
}

/// Puts this process's terms into the script's. Each process numbers the quotas in its own way, so they go by name.
#[derive(Clone, Copy)]
pub struct Vocabulary<'a> {
    pub quotas: &'a [String],
}

impl<'a> Vocabulary<'a> {
    pub fn key(name: KeyName) -> String {
        format!("{name:024x}")
    }

    pub fn update(update: &Update) -> Option<StoredUpdate> {
        StoredUpdate::new(update)
    }

    pub fn windows(self) -> impl Iterator<Item = &'a str> {
        [RATE].into_iter().chain(self.quotas.iter().map(String::as_str))
    }

    pub fn amounts(self, amounts: [f64; WINDOWS]) -> Option<Amounts> {
        let shown = self.windows().zip(amounts).filter(|(_, amount)| *amount > 0.0);
        Some(shown.map(|(name, amount)| (name.to_owned(), amount)).collect::<Amounts>()).filter(|it| !it.is_empty())
    }

    pub fn overrides(self, key: &SharedKey) -> Option<StoredRules> {
        let overrides = key.overrides.as_ref()?;
        let quotas = self.quotas.iter().zip(overrides.quotas).filter_map(|(name, rate)| Some((name.clone(), rate?)));
        let (concurrency, rate, share) = (overrides.concurrency.unwrap_or(0), overrides.rate, overrides.share);
        Some(StoredRules::from(&Rules { concurrency, rate, quotas: quotas.collect(), share, is_fair: false }))
    }

    pub fn want(self, want: &Want) -> StoredWant {
        let costs = self.windows().map(str::to_owned).zip(by_window(1, want.cost()));
        StoredWant {
            weight: want.weight,
            // An attempt that holds slots goes first, since others may wait for those.
            order: if want.weight == 0 { "0".repeat(17) } else { format!("1{:016x}", !want.rank.bits()) },
            cost: (want.detail.is_some() && !self.quotas.is_empty()).then(|| costs.collect()),
            key: want.key_name().map(Self::key),
            overrides: want.key().and_then(|key| self.overrides(key)),
            role: want.key().map(|_| want.role() as u8),
            key_weight: want.key().map(|_| want.of_key().weight),
        }
    }
}
