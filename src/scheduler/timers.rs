//! At most one timer for each id. Timers due at the same instant fire in the order they were set.

use std::collections::BTreeMap;

use super::message::{Millis, NEVER};

/// The bits of the time, which sort as a non-negative float does, then a serial number from 1.
type Key = (u64, u64);
const UNSET: Key = (0, 0);

#[derive(Default)]
pub struct Timers {
    due: BTreeMap<Key, u32>,
    keys: Vec<Key>,
    serial: u64,
}

impl Timers {
    /// Replaces the timer of `id`. `NEVER` only cancels it.
    #[inline]
    pub fn set(&mut self, id: u32, at: Millis) {
        self.cancel(id);
        if at < NEVER {
            self.insert(id, at);
        }
    }

    #[inline]
    pub fn cancel(&mut self, id: u32) {
        if let Some(key) = self.keys.get_mut(id as usize).filter(|key| **key != UNSET) {
            self.due.remove(&std::mem::take(key));
        }
    }

    #[inline]
    pub fn next(&self) -> Millis {
        if self.due.is_empty() {
            return NEVER;
        }
        self.due.first_key_value().map_or(NEVER, |(key, _)| f64::from_bits(key.0))
    }

    #[inline]
    pub fn pop_due(&mut self, now: Millis) -> Option<u32> {
        if self.next() > now {
            return None;
        }
        let (_, id) = self.due.pop_first()?;
        self.keys[id as usize] = UNSET;
        Some(id)
    }

    pub fn count(&self) -> usize {
        self.due.len()
    }

    fn insert(&mut self, id: u32, at: Millis) {
        if self.keys.len() <= id as usize {
            self.keys.resize(id as usize + 1, UNSET);
        }
        self.serial += 1;
        let key = (if at > 0.0 { at.to_bits() } else { 0 }, self.serial);
        self.keys[id as usize] = key;
        self.due.insert(key, id);
    }
}
