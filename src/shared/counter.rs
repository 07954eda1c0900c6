//! What is in use of a whole limit or of one key, in this process's memory.

use std::time::Duration;

use super::limits::ONLY_COUNTED;
use crate::scheduler::limits::{Cost, Figure, Figures, Limit, MOST_QUOTAS, QuotaUse, Rate, Window, fits};
use crate::scheduler::protocol::{Millis, NEVER};
use crate::scheduler::sharing::{Closure, Holding, Role};

/// There is one window for the rate, and then one for each quota.
pub const WINDOWS: usize = 1 + MOST_QUOTAS;

pub fn by_window(starts: u64, cost: &Cost) -> [f64; WINDOWS] {
    std::array::from_fn(|window| window.checked_sub(1).map_or(starts as f64, |quota| cost[quota]))
}

/// `Rules`, with the quotas numbered.
#[derive(Clone, Copy, PartialEq)]
pub struct Bounds {
    pub concurrency: u64,
    pub rates: [Option<Rate>; WINDOWS],
    /// What is spent beyond a quota is owed, as it is by a pool's key.
    pub owes_excess: bool,
    /// In an outage a process may use only its part of what is free. So each amount then counts this many times.
    pub scale: Option<f64>,
}

impl Bounds {
    pub fn has_windows(&self) -> bool {
        self.rates.iter().any(Option::is_some)
    }
}

#[derive(Clone, Default)]
pub struct Counter {
    concurrency: u64,
    pub holding: Holding,
    /// The list ends with the last window that has ever had a rate.
    windows: Vec<Window>,
    /// With `Bounds::scale`, this decides in place of `windows`.
    estimate: Option<Estimate>,
    pub cooled_until: Millis,
}

/// What the whole fleet had used when Redis last said, and what this process has used since, scaled.
#[derive(Clone, Default)]
struct Estimate {
    windows: Vec<Window>,
    as_of: Millis,
    scale: f64,
}

impl Counter {
    /// Changes the bounds, and keeps what has been used.
    pub fn set_bounds(&mut self, bounds: &Bounds, now: Millis) {
        self.concurrency = bounds.concurrency;
        self.estimate = bounds.scale.map(|scale| Estimate { scale, ..self.estimate.take().unwrap_or_default() });
        let count = bounds.rates.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        for windows in self.estimate.iter_mut().map(|it| &mut it.windows).chain([&mut self.windows]) {
            windows.resize_with(windows.len().max(count), Window::default);
            windows.iter_mut().skip(1).filter(|_| bounds.owes_excess).for_each(Window::owe_excess);
            windows.iter_mut().zip(bounds.rates).for_each(|(window, rate)| window.set_rate(rate, now));
        }
    }

    /// Takes what the whole fleet has used, for the estimate to go on from.
    pub fn learn(&mut self, windows: Vec<Window>, bounds: &Bounds, now: Millis) {
        self.estimate = Some(Estimate { windows, as_of: now, scale: 1.0 });
        self.set_bounds(bounds, now);
    }

    pub fn with_windows(windows: Vec<Window>) -> Self {
        Self { windows, ..Self::default() }
    }

    /// What this process alone has used.
    pub fn own_windows(&self) -> &[Window] {
        &self.windows
    }

    /// Returns `None` if `part` fits. Otherwise it returns the earliest time at which it may, which is `NEVER` if something
    /// must first be given back.
    pub fn block(&mut self, part: &Holding, role: Role, now: Millis) -> Option<Closure> {
        let Holding { weight, at_work, .. } = self.holding;
        let used = if role == Role::Borrower { at_work } else { weight };
        let of_slots = (part.weight > 0 && !fits(part.weight, used, self.concurrency)).then_some(NEVER);
        let others = of_slots.into_iter().chain((self.cooled_until > now).then_some(self.cooled_until));
        let (windows, scale) = self.deciding_windows(now);
        let amounts = windows.iter().zip(by_window(1, &part.cost)).enumerate();
        let of_windows = amounts.filter_map(|(index, (window, amount))| {
            let quota = index.checked_sub(1).map(|quota| (quota, amount));
            Some(Closure {
                until: window.opens_for(amount * scale)?,
                is_certain: quota.is_none() || weight == 0,
                quota,
            })
        });
        let closures = of_windows.chain(others.map(|until| Closure { until, is_certain: true, quota: None }));
        closures.max_by(|a, b| (b.until == NEVER).cmp(&(a.until == NEVER)).then(a.until.total_cmp(&b.until)))
    }

    /// An amount below 0 is a refund of something that was spent at `earliest` or later.
    pub fn spend(&mut self, amounts: [f64; WINDOWS], earliest: Millis, now: Millis) {
        let spend = |windows: &mut [Window], scale: f64, refund_scale: f64| {
            for (window, amount) in windows.iter_mut().zip(amounts) {
                window.advance(now);
                window.log_amount(now, amount * scale);
                (amount < 0.0).then(|| window.refund_from(earliest, -amount * refund_scale));
            }
        };
        spend(&mut self.windows, 1.0, 1.0);
        if let Some(Estimate { windows, as_of, scale }) = &mut self.estimate {
            spend(windows, *scale, if earliest < *as_of { 1.0 } else { *scale });
        }
    }

    /// The attempt's own cost has been logged since its call, when the hub heard of it.
    pub fn report(&mut self, figures: &Figures, called_at: Millis, cost: &Cost, now: Millis) {
        let (windows, scale) = self.deciding_windows(now);
        for ((window, left), cost) in windows.iter_mut().skip(1).zip(figures).zip(*cost) {
            left.inspect(|left| window.report(Figure { left: *left, called_at, cost }, cost * scale));
        }
    }

    pub fn quota_uses(&mut self, now: Millis) -> Vec<QuotaUse> {
        let uses = QuotaUse::of_each(self.current_windows(now).get(1..).unwrap_or_default());
        uses.into_iter().filter(|it| it.limit != ONLY_COUNTED).collect()
    }

    /// The windows as of now, with what is reserved.
    pub fn current_windows(&mut self, now: Millis) -> &mut [Window] {
        let Holding { starts, cost, .. } = self.holding;
        let estimate = self.estimate.iter_mut().map(|it| (&mut it.windows, it.scale));
        for (windows, scale) in estimate.chain([(&mut self.windows, 1.0)]) {
            for (window, reserved) in windows.iter_mut().zip(by_window(starts, &cost)) {
                window.advance(now);
                window.set_pending(starts, reserved * scale);
            }
        }
        &mut self.windows
    }

    /// The current windows that say who may start, and how many times an amount counts in them.
    fn deciding_windows(&mut self, now: Millis) -> (&mut [Window], f64) {
        self.current_windows(now);
        self.estimate.as_mut().map_or((&mut self.windows, 1.0), |it| (&mut it.windows, it.scale))
    }

    /// Until when what has been used still matters.
    pub fn remembers_until(&self) -> Millis {
        // A scaled debt can be far too long to keep a key for.
        let estimated = self.estimate.iter().flat_map(|it| &it.windows).filter_map(Window::log_empties_at);
        self.windows.iter().filter_map(Window::empties_at).chain(estimated).fold(self.cooled_until, f64::max)
    }
}

/// Returns `None` for a negative or endless span.
pub fn millis(span: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(span / 1000.0).ok()
}

pub fn to_millis(span: Duration) -> Millis {
    span.as_secs_f64() * 1000.0
}
