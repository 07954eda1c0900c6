//! What a call tells the script.

use std::collections::VecDeque;
use std::time::Duration;

use super::Address;
use super::answer::Granted;
use super::text::{self, joined};
use crate::scheduler::protocol::Millis;
use crate::scheduler::sharing::{KeyName, SharedKey, Want};
use crate::shared::Totals;
use crate::shared::counter::WINDOWS;
use crate::shared::limits::{Limits, Rules, Update};

pub struct Report {
    pub serial: u64,
    pub lease: Duration,
    pub declaration: Option<Limits>,
    /// What to restore if Redis has lost the limit.
    pub last_declaration: Limits,
    pub last_limits: Limits,
    pub changed_at: u64,
    pub update: Update,
    /// The quotas' names, by number.
    pub names: Vec<String>,
    pub seen: Granted,
    pub seen_events: u64,
    pub held: u64,
    /// What is reserved in each window.
    pub reserved: [f64; WINDOWS],
    pub spent: Vec<Entry>,
    /// The serial number of the first call that carried `spent`, here and in `keys`.
    pub spent_serial: u64,
    pub cooldown: Millis,
    /// The keys whose cooldowns end before any in this report begins. `None` stands for the whole limit.
    pub cleared: Vec<Option<KeyName>>,
    pub keys: Vec<KeyStatus>,
    /// This process's own totals. Without any handle, it leaves the limit.
    pub totals: Totals,
    /// This process has nothing, and will not call until it wants something.
    pub is_idle: bool,
    /// How long to grant nothing if the other members turn out to be forgotten.
    pub pause: Duration,
    pub wants_totals: bool,
    pub wants: VecDeque<Want>,
}

/// All that this process has of one key.
pub struct KeyStatus {
    pub key: SharedKey,
    pub weight: u64,
    pub at_work: u64,
    pub reserved: [f64; WINDOWS],
    /// Whether this process keeps its place in the key's wait queue.
    pub waits: bool,
    pub cooldown: Millis,
    pub spent: Vec<Entry>,
}

pub struct Entry {
    pub window: usize,
    pub when: When,
    pub amount: f64,
}

/// The time of an entry. Both forms err on the downstream's side, however long the call is on its way.
pub enum When {
    /// How long ago it was spent.
    Age(Millis),
    /// A refund has a time on the server's clock, no later than what it refunds.
    Date(Millis),
}

impl Report {
    /// Whether the client ends with the answer to this report.
    pub fn is_last(&self) -> bool {
        self.totals.handles == 0
    }

    pub fn arguments(&self, address: &Address, is_sharded: bool) -> [String; 14] {
        let Totals { queued, oldest_wait, handles, .. } = self.totals;
        let counts = [
            self.serial,
            self.lease.as_millis() as u64,
            self.seen.weight,
            self.seen.starts,
            self.seen_events,
            self.held,
            self.reserved[0] as u64,
            queued,
            oldest_wait as u64,
            handles,
            self.pause.as_millis() as u64,
            self.wants_totals.into(),
            self.changed_at,
            self.is_idle.into(),
            self.spent_serial,
            self.cooldown.ceil() as u64,
        ];
        let mut reserved_costs = self.reserved;
        reserved_costs[0] = 0.0;
        [
            address.member.clone(),
            address.prefix.clone(),
            self.declaration.as_ref().map(text::of_limits).unwrap_or_default(),
            text::of_limits(&self.last_declaration),
            text::of_limits(&self.last_limits),
            text::of_update(&self.update),
            joined(counts, " "),
            joined(self.wants.iter().map(|want| want.weight), " "),
            u8::from(is_sharded).to_string(),
            self.amounts(reserved_costs),
            self.entries(&self.spent),
            joined(self.wants.iter().filter_map(|want| self.want(want)), ";"),
            joined(self.keys.iter().map(|status| self.key_status(status)), ";"),
            joined(self.cleared.iter().map(|key| key.map_or("-".into(), |name| format!("{name:024x}"))), " "),
        ]
    }

    fn want(&self, want: &Want) -> Option<String> {
        let detail = want.detail.as_ref()?;
        let key = detail.key.as_ref().map_or("-|".into(), |key| self.key(key));
        let cost = joined(self.names.iter().zip(detail.cost).map(|(name, amount)| format!("{name} {amount}")), " ");
        Some(format!("{} {} {} {key}|{cost}", want.weight, detail.role as u8, detail.key_weight))
    }

    fn key_status(&self, status: &KeyStatus) -> String {
        let counts = joined([status.weight, status.at_work, status.waits.into(), status.cooldown.ceil() as u64], " ");
        let reserved = self.amounts(status.reserved);
        joined([self.key(&status.key), counts, reserved, self.entries(&status.spent)], "|")
    }

    /// Writes a key's name and its overrides, in which a concurrency of 0 stands for none.
    fn key(&self, key: &SharedKey) -> String {
        let overrides = key.overrides.as_ref().map(|overrides| {
            let quotas = self.names.iter().zip(overrides.quotas).filter_map(|(name, rate)| Some((name.clone(), rate?)));
            let concurrency = overrides.concurrency.unwrap_or(0);
            text::of_rules(&Rules {
                concurrency,
                rate: overrides.rate,
                quotas: quotas.collect(),
                share: overrides.share,
                is_fair: false,
            })
        });
        format!("{:024x}|{}", key.name, overrides.unwrap_or_default())
    }

    fn entries(&self, entries: &[Entry]) -> String {
        let of_entry = |Entry { window, when: When::Age(time) | When::Date(time), amount }: &Entry| {
            Some(format!("{} {time} {amount}", self.windows().nth(*window)?))
        };
        joined(entries.iter().filter_map(of_entry), " ")
    }

    fn amounts(&self, amounts: [f64; WINDOWS]) -> String {
        let shown = self.windows().zip(amounts).filter(|(_, amount)| *amount > 0.0);
        joined(shown.map(|(name, amount)| format!("{name} {amount}")), " ")
    }

    fn windows(&self) -> impl Iterator<Item = &str> {
        ["rate"].into_iter().chain(self.names.iter().map(String::as_str))
    }
}
