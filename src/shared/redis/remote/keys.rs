//! What Redis believes this process has of each key, so that a call carries only the keys that have changed.

use std::collections::{BTreeMap, BTreeSet};

use super::spent::Spent;
use crate::scheduler::sharing::{Holding, KeyName, SharedKey};
use crate::shared::accounts::Accounts;
use crate::shared::counter::{WINDOWS, by_window};
use crate::shared::ledger::Ledger;

/// A call has room for this many keys, and stops taking more at this many entries.
const MOST_KEYS: usize = 128;
const MOST_ENTRIES: usize = 1000;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Standing {
    pub holding: Holding,
    /// Whether it is in the key's line.
    pub waits: bool,
}

pub struct Key {
    pub key: SharedKey,
    /// `None` if it is not known.
    pub told: Option<Standing>,
    pub spent: Spent,
    pub has_cooldown: bool,
}

#[derive(Default)]
pub struct Keys {
    known: BTreeMap<KeyName, Key>,
    /// Those that may have changed, and of those that have been looked at, the ones that have.
    touched: Vec<KeyName>,
    changed: BTreeSet<KeyName>,
    /// The last that a call took in turn.
    cursor: KeyName,
}

impl Keys {
    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub fn any_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// At most, for those that have changed so far, unless they have spent a great deal.
    pub fn calls_needed(&self) -> usize {
        (self.changed.len() + self.touched.len()) / (MOST_KEYS / 2)
    }

    pub fn is_changed(&self, name: KeyName) -> bool {
        self.changed.contains(&name)
    }

    pub fn touch(&mut self, key: &SharedKey) -> &mut Key {
        self.touched.push(key.name);
        let new =
            || Key { key: key.clone(), told: Some(Standing::default()), spent: Spent::default(), has_cooldown: false };
        let known = self.known.entry(key.name).or_insert_with(new);
        known.key.overrides.clone_from(&key.overrides);
        known
    }

    pub fn find(&self, name: KeyName) -> Option<&SharedKey> {
        self.known.get(&name).map(|known| &known.key)
    }

    /// Redis may have lost them.
    pub fn doubt_all(&mut self) {
        self.known.values_mut().for_each(|known| (known.told, known.has_cooldown) = (None, true));
        self.touched.extend(self.known.keys());
    }

    /// Its windows have passed, so in an outage the keys that await a call are no more than the ledger's.
    pub fn expire(&mut self, name: KeyName) {
        if let Some(known) = self.known.get_mut(&name) {
            (known.spent, known.has_cooldown) = Default::default();
            self.touched.push(name);
        }
    }

    pub fn review(&mut self, ledger: &Ledger, accounts: &Accounts) {
        for name in self.touched.drain(..) {
            let Some(known) = self.known.get(&name) else { continue };
            let has_windows = ledger.bounds_for(&known.key).map(|bounds| bounds.has_windows());
            let slots_of = |it: Standing| Standing {
                holding: Holding { starts: 0, cost: Default::default(), ..it.holding },
                ..it
            };
            let relevant = |it: Standing| if has_windows == Some(true) { it } else { slots_of(it) };
            let truth = standing(name, ledger, accounts);
            let is_told =
                known.told.map(relevant) == Some(relevant(truth)) && known.spent.is_empty() && !known.has_cooldown;
            if !is_told && has_windows.is_some() {
                self.changed.insert(name);
                continue;
            }
            self.changed.remove(&name);
            if truth == Standing::default() || has_windows.is_none() {
                self.known.remove(&name);
            }
        }
    }

    /// Those of `first` that have changed, and then others in turn, as far as a call has room.
    pub fn choose(&mut self, first: impl Iterator<Item = KeyName>) -> BTreeSet<KeyName> {
        let (mut chosen, mut entries) = (BTreeSet::new(), 0);
        let in_turn = self.changed.range(self.cursor..).chain(self.changed.range(..self.cursor)).copied();
        for name in first.filter(|name| self.changed.contains(name)).take(MOST_KEYS / 2).chain(in_turn) {
            if chosen.len() == MOST_KEYS || entries >= MOST_ENTRIES {
                self.cursor = name;
                break;
            }
            entries += if chosen.insert(name) { self.known[&name].spent.len() } else { 0 };
        }
        chosen
    }
}

pub fn standing(name: KeyName, ledger: &Ledger, accounts: &Accounts) -> Standing {
    Standing { holding: ledger.holding_of(name), waits: accounts.waits_for(name) }
}

/// By window, for those that the key has.
pub fn reserved(key: &Key, holding: &Holding, ledger: &Ledger) -> [f64; WINDOWS] {
    let (rates, amounts) = (ledger.bounds_for(&key.key).map(|it| it.rates), by_window(holding.starts, &holding.cost));
    key.spent
        .add_to(std::array::from_fn(|window| rates.and_then(|rates| rates[window]).map_or(0.0, |_| amounts[window])))
}
