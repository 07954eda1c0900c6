//! What Redis believes this process has of each key, so that a call carries only the keys that have changed.

use std::collections::{BTreeMap, BTreeSet};

use super::spent::Spent;
use crate::scheduler::sharing::{Holding, KeyName, SharedKey};
use crate::shared::accounts::Accounts;
use crate::shared::counter::{WINDOWS, by_window};
use crate::shared::state::LimitState;

/// A call has room for this many keys, and stops taking more at this many entries.
const MOST_KEYS: usize = 128;
const MOST_ENTRIES: usize = 1000;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Standing {
    pub holding: Holding,
    /// Whether this process stands in the key's wait queue.
    pub waits: bool,
}

pub struct Key {
    pub key: SharedKey,
    /// What Redis believes of the key, or `None` if that is not known.
    pub told: Option<Standing>,
    pub spent: Spent,
    pub has_cooldown: bool,
}

#[derive(Default)]
pub struct Keys {
    known: BTreeMap<KeyName, Key>,
    /// `touched` has the keys that may have changed. `review` moves those that have to `changed`.
    touched: Vec<KeyName>,
    changed: BTreeSet<KeyName>,
    /// Where the next call goes on through the changed keys, so that none is starved.
    cursor: KeyName,
}

impl Keys {
    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub fn any_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// The most calls that the keys that have changed so far need, unless they have spent a great deal.
    pub fn calls_needed(&self) -> usize {
        (self.changed.len() + self.touched.len()) / (MOST_KEYS / 4)
    }

    pub fn count_changed(&self) -> usize {
        self.changed.len()
    }

    pub fn is_changed(&self, name: KeyName) -> bool {
        self.changed.contains(&name)
    }

    /// Whether Redis has yet to hear of the key's cooldown.
    pub fn has_cooldown(&self, name: KeyName) -> bool {
        self.known.get(&name).is_some_and(|known| known.has_cooldown)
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

    /// Redis may or may not have changed what this process has of the key.
    pub fn doubt(&mut self, key: &SharedKey) -> &mut Key {
        let known = self.touch(key);
        known.told = None;
        known
    }

    pub fn forget_spending(&mut self) {
        self.known.values_mut().for_each(|known| known.spent = Spent::default());
    }

    /// Has every key reported again, since Redis may have lost them.
    pub fn doubt_all(&mut self) {
        self.known.values_mut().for_each(|known| (known.told, known.has_cooldown) = (None, true));
        self.touched.extend(self.known.keys());
    }

    /// Drops what was spent of a key whose windows have passed, so that keys do not pile up during an outage.
    pub fn expire(&mut self, name: KeyName) {
        if let Some(known) = self.known.get_mut(&name) {
            (known.spent, known.has_cooldown) = Default::default();
            self.touched.push(name);
        }
    }

    pub fn review(&mut self, state: &LimitState, accounts: &Accounts) {
        for name in self.touched.drain(..) {
            let Some(known) = self.known.get(&name) else { continue };
            let has_windows = state.counted_for(&known.key).map(|bounds| bounds.has_windows());
            let slots_of = |it: Standing| Standing {
                holding: Holding { starts: 0, cost: Default::default(), ..it.holding },
                ..it
            };
            let relevant = |it: Standing| if has_windows == Some(true) { it } else { slots_of(it) };
            let truth = standing(name, state, accounts);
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

    /// Chooses the keys of `first` that have changed, and then others round robin, as far as a call has room.
    pub fn choose(&mut self, first: impl Iterator<Item = KeyName>) -> BTreeSet<KeyName> {
        let (mut chosen, mut entries) = (BTreeSet::new(), 0);
        let from_cursor = self.changed.range(self.cursor..).chain(self.changed.range(..self.cursor)).copied();
        for name in first.filter(|name| self.changed.contains(name)).take(MOST_KEYS * 3 / 4).chain(from_cursor) {
            if chosen.len() == MOST_KEYS || entries >= MOST_ENTRIES {
                self.cursor = name;
                break;
            }
            entries += if chosen.insert(name) { self.known[&name].spent.len() } else { 0 };
        }
        chosen
    }
}

pub fn standing(name: KeyName, state: &LimitState, accounts: &Accounts) -> Standing {
    Standing { holding: state.holding_of(name), waits: accounts.waits_for(name) }
}

/// What is reserved in each window that the key has.
pub fn reserved(key: &Key, holding: &Holding, state: &LimitState) -> [f64; WINDOWS] {
    let (rates, amounts) = (state.counted_for(&key.key).map(|it| it.rates), by_window(holding.starts, &holding.cost));
    key.spent
        .add_to(std::array::from_fn(|window| rates.and_then(|rates| rates[window]).map_or(0.0, |_| amounts[window])))
}
