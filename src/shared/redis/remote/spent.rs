//! What has been spent of a limit or a key, and Redis has not heard of. It stays small through an outage of any length.

use std::collections::BTreeMap;

use crate::scheduler::limits::{Cost, Figure, Figures, Window};
use crate::scheduler::protocol::Millis;
use crate::shared::counter::{Bounds, WINDOWS};
use crate::shared::redis::script::{Entry, Reading, Spending, Vocabulary, When};

/// An interval is divided into this many cells, as in the script's meters.
const CELLS: f64 = 128.0;

#[derive(Default)]
pub struct Spent {
    /// Maps a window, whether it is a refund, and a cell to a time on this process's clock and an amount.
    cells: BTreeMap<(usize, bool, u64), (Millis, f64)>,
    /// For each window, the figure of the latest call that a server has answered with one.
    figures: BTreeMap<usize, Figure>,
}

impl Spent {
    /// All that these windows have logged from this time on.
    pub fn since(time: Millis, bounds: &Bounds, windows: &[Window]) -> Self {
        let mut spent = Self::default();
        for (number, window) in windows.iter().enumerate() {
            for (at, amount) in window.entries_from(time) {
                spent.add(bounds, std::array::from_fn(|other| if other == number { amount } else { 0.0 }), at, at);
            }
        }
        spent
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn len(&self) -> usize {
        self.cells.len() + self.figures.len()
    }

    pub fn add_figures(&mut self, figures: &Figures, called_at: Millis, cost: &Cost) {
        for (quota, left) in figures.iter().enumerate().filter_map(|(quota, left)| Some((quota, (*left)?))) {
            if self.figures.get(&(quota + 1)).is_none_or(|known| known.called_at <= called_at) {
                self.figures.insert(quota + 1, Figure { left, called_at, cost: cost[quota] });
            }
        }
    }

    /// An amount below 0 is a refund of something that was spent at `earliest` or later.
    pub fn add(&mut self, bounds: &Bounds, amounts: [f64; WINDOWS], earliest: Millis, now: Millis) {
        for (window, (rate, amount)) in bounds.rates.iter().zip(amounts).enumerate() {
            let Some(rate) = rate.filter(|_| amount != 0.0) else { continue };
            let is_refund = amount < 0.0;
            let at = if is_refund { earliest } else { now };
            let entry = self.cells.entry((window, is_refund, (at / rate.interval * CELLS) as u64)).or_insert((at, 0.0));
            *entry = (if is_refund { entry.0.min(at) } else { entry.0.max(at) }, entry.1 + amount);
            while let Some((&key, &(at, _))) =
                self.cells.range((window, is_refund, 0)..=(window, is_refund, u64::MAX)).next()
                && at + rate.interval <= now
            {
                self.cells.remove(&key);
            }
        }
    }

    pub fn add_starts(&mut self, starts: u64, now: Millis) {
        self.cells.extend((starts > 0).then_some(((0, false, u64::MAX), (now, starts as f64))));
    }

    /// Adds what was spent in each window to `reserved`, as which it must count until it has been sent.
    pub fn add_to(&self, mut reserved: [f64; WINDOWS]) -> [f64; WINDOWS] {
        self.cells.iter().for_each(|((window, ..), (_, amount))| reserved[*window] += amount.max(0.0));
        reserved
    }

    /// The server's clock is ahead of this process's by `server_lead` or more. Without that, no refund can be placed.
    pub fn to_report(&self, words: Vocabulary, now: Millis, server_lead: Option<Millis>) -> Option<Spending> {
        let name_of = |window: usize| words.windows().nth(window).map(str::to_owned);
        let entry = |(&(window, is_refund, _), &(at, amount)): (&(usize, bool, u64), &(Millis, f64))| {
            let when = if is_refund { When::Date(at + server_lead?) } else { When::Age(now - at) };
            Some(Entry { window: name_of(window)?, when, amount })
        };
        let reading = |(window, &Figure { left, called_at, cost }): (&usize, &Figure)| {
            Some(Reading { window: name_of(*window)?, left, age: now - called_at, cost })
        };
        let readings = (!self.figures.is_empty()).then(|| self.figures.iter().filter_map(reading).collect());
        (!self.is_empty()).then(|| Spending { entries: self.cells.iter().filter_map(entry).collect(), readings })
    }
}
