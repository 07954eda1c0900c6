//! The limits that depend on time, of a pool or a key, as logs that are summed for every question.

use crate::scheduler::limits::{Buckets, Cost, Figure, Figures, MOST_QUOTAS, Rate};
use crate::scheduler::protocol::{Millis, NEVER, TaskId, Windows};
use crate::scheduler::task::Scope;

#[derive(Clone, Default)]
pub struct Log {
    pub rate: Option<Rate>,
    /// Oldest first. An attempt that has been decided and not called is at `NEVER`.
    uses: Vec<(Millis, f64, TaskId)>,
    /// `buckets.rs` tests their rules.
    buckets: Buckets,
}

impl Log {
    pub fn set_rate(&mut self, rate: Option<Rate>, now: Millis) {
        if rate != self.rate {
            self.buckets.change_rate(self.rate, rate, now);
        }
        self.rate = rate;
        self.uses.retain(|_| rate.is_some());
    }

    /// Drops what has left the window, which tells the buckets how full it was.
    fn advance(&mut self, now: Millis) {
        let Some(rate) = self.rate else { return };
        while let Some(leaves_at) = self.uses.first().map(|it| it.0 + rate.interval).filter(|at| *at <= now) {
            let logged: f64 = self.uses.iter().filter(|it| it.0 < NEVER).map(|it| it.1).sum();
            self.buckets.spill(rate, leaves_at, rate.limit as f64 - logged);
            self.uses.remove(0);
        }
    }

    pub fn add(&mut self, at: Millis, amount: f64, task: TaskId) {
        if self.rate.is_some() && amount > 0.0 {
            self.uses.insert(self.uses.partition_point(|it| it.0 <= at), (at, amount, task));
            self.rate.filter(|_| at < NEVER).inspect(|rate| self.buckets.take(*rate, at, amount));
        }
    }

    pub fn refund(&mut self, at: Millis, mut amount: f64) {
        self.rate.inspect(|rate| self.buckets.refund(*rate, at, at, amount));
        for (_, used, _) in self.uses.iter_mut().filter(|it| it.0 == at) {
            let part = amount.min(*used);
            (*used, amount) = (*used - part, amount - part);
        }
        self.uses.retain(|it| it.1 > 0.0);
    }

    /// The amounts in the window, each with when it leaves.
    fn recent(&self, now: Millis) -> impl Iterator<Item = (Millis, f64)> {
        let interval = self.rate.map_or(0.0, |rate| rate.interval);
        self.uses[self.uses.partition_point(|it| it.0 + interval <= now)..]
            .iter()
            .map(move |it| (it.0 + interval, it.1))
    }

    pub fn used(&self, now: Millis) -> f64 {
        self.recent(now).map(|(_, amount)| amount).sum()
    }

    pub fn blocks_until(&self, now: Millis, amount: f64) -> Option<Millis> {
        let limit = self.rate?.limit as f64;
        let (mut excess, mut until) = (self.used(now) + amount.min(limit) - limit, None);
        for (leaves_at, used) in self.recent(now) {
            if excess > 0.0 && amount > 0.0 {
                (excess, until) = (excess - used, Some(leaves_at));
            }
        }
        let pending = self.uses.iter().filter(|it| it.0 == NEVER).map(|it| it.1).sum();
        let of_bucket = self.buckets.opens_for(self.rate?, now, pending, amount, true).filter(|_| amount > 0.0);
        until.into_iter().chain(of_bucket).reduce(f64::max)
    }
}

#[derive(Clone, Default)]
pub struct Meter {
    starts: Log,
    quotas: [Log; MOST_QUOTAS],
    cools_until: Millis,
}

impl Meter {
    pub fn configure(&mut self, windows: &Windows, scope: Scope, now: Millis) {
        self.starts.set_rate(windows.rate, now);
        for (log, rate) in self.quotas.iter_mut().zip(windows.quotas) {
            log.buckets.owes_excess = scope == Scope::Key;
            log.set_rate(rate, now);
        }
    }

    pub fn advance(&mut self, now: Millis) {
        self.quotas.iter_mut().chain([&mut self.starts]).for_each(|log| log.advance(now));
    }

    pub fn has_quota(&self, quota: usize) -> bool {
        self.quotas[quota].rate.is_some()
    }

    pub fn report(&mut self, figures: &Figures, called_at: Millis, cost: &Cost, counted: &Cost, now: Millis) {
        for (quota, log) in self.quotas.iter_mut().enumerate() {
            let Some((left, rate)) = figures[quota].zip(log.rate) else { continue };
            let is_since = |at: Millis| at >= called_at && at < NEVER && at + rate.interval > now;
            let since: f64 = log.uses.iter().filter(|it| is_since(it.0)).map(|it| it.1).sum();
            let logged = log.recent(now).filter(|it| it.0 < NEVER).map(|it| it.1).sum();
            log.buckets.report(
                rate,
                Figure { left, called_at, cost: cost[quota] },
                (since - counted[quota]).max(0.0),
                logged,
                now,
            );
        }
    }

    /// Returns when it would have ended.
    pub fn clear_cooldown(&mut self) -> Millis {
        std::mem::take(&mut self.cools_until)
    }

    pub fn is_cooling(&self, now: Millis) -> bool {
        self.cools_until > now
    }

    pub fn cool_down(&mut self, until: Millis) {
        self.cools_until = self.cools_until.max(until);
    }

    pub fn reserve(&mut self, task: TaskId, cost: &Cost) {
        self.starts.add(NEVER, 1.0, task);
        self.quotas.iter_mut().zip(cost).for_each(|(log, amount)| log.add(NEVER, *amount, task));
    }

    /// The attempt has been called, or never will be.
    pub fn release(&mut self, task: TaskId) {
        for log in self.quotas.iter_mut().chain([&mut self.starts]) {
            log.uses.iter().rposition(|it| (it.0, it.2) == (NEVER, task)).inspect(|index| _ = log.uses.remove(*index));
        }
    }

    pub fn record(&mut self, cost: &Cost, at: Millis) {
        self.starts.add(at, 1.0, 0);
        self.correct(cost, at);
    }

    pub fn correct(&mut self, amounts: &Cost, at: Millis) {
        for (log, amount) in self.quotas.iter_mut().zip(*amounts) {
            if amount < 0.0 { log.refund(at, -amount) } else { log.add(at, amount, 0) }
        }
    }

    pub fn allows(&self, now: Millis, cost: &Cost) -> bool {
        self.opens_at(now, cost).is_none()
    }

    pub fn opens_at(&self, now: Millis, cost: &Cost) -> Option<Millis> {
        let amounts = self.quotas.iter().zip(*cost).chain([(&self.starts, 1.0)]);
        let times = amounts.filter_map(|(log, amount)| log.blocks_until(now, amount));
        times.chain(self.is_cooling(now).then_some(self.cools_until)).reduce(f64::max)
    }

    pub fn remembers(&self, now: Millis) -> bool {
        self.is_cooling(now)
            || self
                .quotas
                .iter()
                .chain([&self.starts])
                .any(|log| log.used(now) > 0.0 || log.rate.is_some_and(|rate| log.buckets.full_at(rate) > now))
    }
}
