//! At most so much in any window of time: starts for a rate, or their costs for a quota.
//!
//! A token bucket or a fixed window lets twice the limit through around a boundary, so this keeps a log. An amount is
//! pending from when its start is decided, and logged when it is called: a busy event loop can put the two far apart.

use std::collections::VecDeque;

use super::{Ahead, Buckets, Cost, Figure, Limit, Need, Recorded};
use crate::scheduler::protocol::{Millis, NEVER, UNLIMITED};
use crate::wire::{records, to_count};

/// Past this many entries, those within this fraction of the interval are merged. So there are a few thousand at most.
const RESOLUTION: usize = 1000;
/// The part of the limit that is allowed for rounding: ten costs of 0.1 make one.
const TOLERANCE: f64 = 1e-12;

/// A larger amount counts as this, so that the small amounts beside it survive in a sum, and after its refund.
pub const MOST_COST: f64 = (1u64 << 48) as f64;

records! {
    pub struct Rate {
        pub limit: u64,
        pub interval: Millis,
        /// Spreads the starts: at most this much at once.
        pub burst: Option<f64>,
    }

    /// What is left of a window.
    pub struct Balance {
        pub limit: u64,
        pub remaining: f64,
        /// Until all of it is free again.
        pub reset_ms: Millis,
    }
}

/// What was used from one time to another. All of it counts from the later, which errs on the downstream's side.
#[derive(Clone, Copy)]
struct Entry {
    from: Millis,
    to: Millis,
    amount: f64,
}

#[derive(Clone, Default)]
pub struct Window {
    pub rate: Option<Rate>,
    entries: VecDeque<Entry>,
    logged: f64,
    /// Subtractions since `logged` was last summed afresh. Their errors would pile up.
    drift: usize,
    pending: f64,
    pending_calls: u64,
    buckets: Buckets,
    now: Millis,
}

impl Window {
    /// The window of a quota that is added while attempts are on their way to being called.
    pub fn with_pending_calls(pending_calls: u64) -> Self {
        Self { pending_calls, ..Self::default() }
    }

    /// A copy of a window that is kept elsewhere, from the times and amounts in its log.
    pub fn restore(rate: Rate, log: impl Iterator<Item = (Millis, f64)>, buckets: Recorded, now: Millis) -> Self {
        let entries: VecDeque<_> = log.map(|(at, amount)| Entry { from: at, to: at, amount }).collect();
        let logged = entries.iter().map(|entry| entry.amount).sum();
        Self { rate: Some(rate), entries, logged, buckets: buckets.into(), now, ..Self::default() }
    }

    /// The times and amounts that count from this time or later.
    pub fn entries_from(&self, time: Millis) -> impl Iterator<Item = (Millis, f64)> {
        self.entries.iter().filter(move |entry| entry.to >= time).map(|entry| (entry.to, entry.amount))
    }

    /// From now on, what is used beyond the limit is owed.
    pub fn owe_excess(&mut self) {
        self.buckets.owes_excess = true;
    }

    /// Keeps what has been used, as far as the old interval remembered it.
    pub fn set_rate(&mut self, rate: Option<Rate>, now: Millis) {
        self.advance(now);
        let before = std::mem::replace(&mut self.rate, rate.filter(|rate| rate.limit < UNLIMITED));
        if before != self.rate {
            self.buckets.change_rate(before, self.rate, now);
        }
        self.advance(now);
    }

    /// `None` if it fits now. `NEVER` if it must wait for pending calls. More than the limit fits an empty window.
    #[inline]
    pub fn opens_for(&self, amount: f64) -> Option<Millis> {
        self.opens_after(self.rate?, self.pending, amount, true)
    }

    /// The earliest time at which `amount` can fit, if the pending calls are made and this much is refunded.
    #[inline]
    pub fn closed_for(&self, amount: f64, refund: f64) -> Option<Millis> {
        let rate = self.rate?;
        self.opens_after(rate, self.pending - refund, amount, refund == 0.0)
            .map(|at| if at < NEVER { at } else { self.now + rate.interval })
    }

    /// When `amount` fits, beside what is logged and `promised` more.
    fn opens_after(&self, rate: Rate, promised: f64, amount: f64, is_report_final: bool) -> Option<Millis> {
        if amount == 0.0 {
            return None;
        }
        let of_bucket = self.buckets.opens_for(rate, self.now, promised, amount, is_report_final);
        self.log_opens_after(rate, promised, amount).into_iter().chain(of_bucket).reduce(f64::max)
    }

    #[inline]
    fn log_opens_after(&self, rate: Rate, promised: f64, amount: f64) -> Option<Millis> {
        let mut excess = self.logged + promised + amount.min(rate.limit as f64) - capacity(rate);
        (excess > 0.0).then(|| {
            let frees_enough = |entry: &&Entry| {
                excess -= entry.amount;
                excess <= 0.0
            };
            let last = self.entries.back().filter(|_| self.pending_calls == 0);
            self.entries.iter().find(frees_enough).or(last).map_or(NEVER, |entry| entry.to + rate.interval)
        })
    }

    pub fn used(&self) -> f64 {
        self.logged + self.pending
    }

    /// When it will have forgotten everything.
    pub fn empties_at(&self) -> Option<Millis> {
        let rate = self.rate?;
        let of_buckets = Some(self.buckets.full_at(rate)).filter(|at| *at > self.now);
        self.log_empties_at().into_iter().chain(of_buckets).reduce(f64::max)
    }

    pub fn log_empties_at(&self) -> Option<Millis> {
        Some(self.entries.back()?.to + self.rate?.interval)
    }

    pub fn balance(&self) -> Option<Balance> {
        let rate = self.rate?;
        let remaining =
            (rate.limit as f64 - self.logged).min(self.buckets.level(rate, self.now, false).floor()) - self.pending;
        let empties_at = self.empties_at().into_iter().chain((self.pending > 0.0).then_some(self.now + rate.interval));
        Some(Balance {
            limit: rate.limit,
            remaining: remaining.max(0.0),
            reset_ms: (empties_at.fold(self.now, f64::max) - self.now).ceil(),
        })
    }

    /// `counted` is how much of what was logged from the figure's call on came no later than that call.
    pub fn report(&mut self, figure: Figure, counted: f64) {
        let Some(rate) = self.rate else { return };
        let since: f64 =
            self.entries.iter().rev().take_while(|entry| entry.to >= figure.called_at).map(|entry| entry.amount).sum();
        self.buckets.report(rate, figure, (since - counted).max(0.0), self.logged, self.now);
    }

    /// The time before `count` amounts of `each`, and then `amount`, have been allowed. Each whole limit of their sum takes an
    /// interval, and the rest waits for room in the log. Room that is too small for a waiter is of no use.
    pub fn time_to_drain(&self, now: Millis, count: u64, each: f64, amount: f64) -> Millis {
        let ahead = count as f64 * each;
        let Some(rate) = self.rate.filter(|_| ahead + amount > 0.0) else { return 0.0 };
        let total = ahead + amount.min(rate.limit as f64);
        let rounds = ((total / capacity(rate)).ceil() - 1.0).max(0.0);
        let rest = (total - rounds * rate.limit as f64).max(each.min(ahead));
        let rest_fits_at = self.log_opens_after(rate, self.pending, rest);
        let of_rest = rest_fits_at.map_or(0.0, |at| if at < NEVER { at - now } else { rate.interval });
        let of_buckets = self.buckets.opens_for(rate, now, self.pending + ahead, amount, true);
        (of_rest + rounds * rate.interval).max(of_buckets.map_or(0.0, |at| at - now))
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Replaces the pending calls, for an owner that counts them itself.
    pub fn set_pending(&mut self, pending_calls: u64, amount: f64) {
        (self.pending_calls, self.pending) = (pending_calls, amount);
    }

    pub fn add_pending_amount(&mut self, amount: f64) {
        self.pending_calls += 1;
        self.pending += amount.min(MOST_COST);
    }

    pub fn remove_pending_amount(&mut self, amount: f64) {
        self.pending_calls -= 1;
        self.pending = if self.pending_calls == 0 { 0.0 } else { (self.pending - amount.min(MOST_COST)).max(0.0) };
    }

    /// Times may come out of order: a long call counts from its beginning, and is reported when it returns.
    pub fn log_amount(&mut self, at: Millis, amount: f64) {
        let amount = amount.min(MOST_COST);
        let Some(rate) = self.rate.filter(|_| amount > 0.0) else { return };
        let is_last = self.entries.back().is_none_or(|last| last.from <= at);
        let place = if is_last { self.entries.len() } else { self.entries.partition_point(|entry| entry.from <= at) };
        let reach = if self.entries.len() < RESOLUTION { 0.0 } else { rate.interval / RESOLUTION as f64 };
        self.logged += amount;
        self.buckets.take(rate, at, amount);
        let before = place.checked_sub(1).and_then(|before| self.entries.get_mut(before));
        if let Some(entry) = before.filter(|entry| at <= entry.to.max(entry.from + reach)) {
            (entry.to, entry.amount) = (entry.to.max(at), entry.amount + amount);
        } else if let Some(entry) = self.entries.get_mut(place).filter(|entry| entry.to <= at + reach) {
            (entry.from, entry.amount) = (at, entry.amount + amount);
        } else {
            self.entries.insert(place, Entry { from: at, to: at, amount });
        }
    }

    /// Takes back some of what was logged at that time, unless it has left the window.
    pub fn refund(&mut self, at: Millis, amount: f64) {
        self.forgive(at, at, amount);
        self.unlog(at, amount);
    }

    fn forgive(&mut self, called_at: Millis, logged_at: Millis, amount: f64) {
        self.rate.inspect(|rate| self.buckets.refund(*rate, called_at, logged_at, amount.min(MOST_COST)));
    }

    fn unlog(&mut self, at: Millis, amount: f64) {
        let Some(place) = self.entries.partition_point(|entry| entry.from <= at).checked_sub(1) else { return };
        let entry = &mut self.entries[place];
        let amount = if at <= entry.to { amount.min(entry.amount) } else { 0.0 };
        entry.amount -= amount;
        if entry.amount == 0.0 {
            self.entries.remove(place);
        }
        self.subtract(amount);
    }

    /// A refund where only the earliest time at which it can have been logged is known. To take it from an earlier entry
    /// than its own errs on the downstream's side.
    pub fn refund_from(&mut self, earliest: Millis, mut amount: f64) {
        let first = self.entries.partition_point(|entry| entry.to < earliest);
        if self.rate.is_none_or(|rate| earliest + rate.interval <= self.now) {
            return self.forgive(earliest, earliest, amount);
        }
        self.forgive(earliest, self.entries.get(first).map_or(earliest, |entry| entry.to), amount);
        while let Some(entry) = self.entries.get(first).copied().filter(|_| amount > 0.0) {
            self.unlog(entry.to, amount);
            amount -= entry.amount;
        }
    }

    fn subtract(&mut self, amount: f64) {
        self.logged -= amount;
        self.drift += 1;
        if self.drift >= self.entries.len() || amount > self.logged {
            (self.logged, self.drift) = (self.entries.iter().map(|entry| entry.amount).sum(), 0);
        }
    }

    fn forget_before(&mut self, now: Millis, interval: Millis) {
        while let Some(Entry { to, amount, .. }) = self.entries.front().copied().filter(|it| it.to + interval <= now) {
            self.rate.inspect(|rate| self.buckets.spill(*rate, to + interval, rate.limit as f64 - self.logged));
            self.entries.pop_front();
            self.subtract(amount);
        }
    }
}

fn capacity(rate: Rate) -> f64 {
    let limit = rate.limit as f64;
    limit + (limit * TOLERANCE).min(1e-3)
}

impl Limit for Window {
    #[inline]
    fn blocks_until(&self, _: Need) -> Option<Millis> {
        self.opens_for(1.0)
    }

    #[inline]
    fn closed_until(&self, _: Need) -> Option<Millis> {
        self.closed_for(1.0, 0.0)
    }

    fn room(&self) -> u64 {
        let Some(rate) = self.rate else { return UNLIMITED };
        let room = (capacity(rate) - self.logged).min(self.buckets.level(rate, self.now, true)) - self.pending;
        // A bucket that holds less than one start lets one through when it is full.
        to_count(room).max(u64::from(self.opens_for(1.0).is_none()))
    }

    fn time_to_serve(&self, now: Millis, ahead: &Ahead, _: &Cost) -> Millis {
        self.time_to_drain(now, ahead.count, 1.0, 1.0)
    }

    fn remembers_until(&self) -> Option<Millis> {
        self.empties_at()
    }

    #[inline]
    fn advance(&mut self, now: Millis) {
        self.now = now;
        let interval = self.rate.map_or(-NEVER, |rate| rate.interval);
        if self.entries.front().is_some_and(|entry| entry.to + interval <= now) {
            self.forget_before(now, interval);
        }
    }

    fn counts_calls(&self) -> bool {
        self.rate.is_some() || self.pending_calls > 0
    }

    fn add_pending(&mut self, _: &Cost) {
        self.add_pending_amount(1.0);
    }

    fn remove_pending(&mut self, _: &Cost) {
        self.remove_pending_amount(1.0);
    }

    #[inline]
    fn record(&mut self, _: &Cost, at: Millis) {
        self.log_amount(at, 1.0);
    }
}
