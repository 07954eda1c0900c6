//! A limit's rules, and all that this process uses of it. This decides who starts under a process limit, and while
//! Redis is out of reach.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::counter::{Bounds, Counter, by_window, millis, to_millis};
use super::limits::{Limits, ONLY_COUNTED, Rules};
use crate::scheduler::limits::{Balance, Cost, MOST_QUOTAS, NO_COST, Rate, Window};
use crate::scheduler::protocol::{KeyOverrides, Millis};
use crate::scheduler::sharing::{Closure, Holding, KeyName, Reading, Returns, Role, SharedKey, Want};

/// A process's part of a limit is never taken to be less than one in this many.
const MOST_SCALE: f64 = 1e6;

/// Something that a pool has done with its permits.
pub enum Change {
    Returned(Returns),
    /// The cost of the attempts that have a permit and have not been called has changed.
    Cost {
        from: Cost,
        to: Cost,
    },
    Key {
        key: SharedKey,
        from: Holding,
        to: Holding,
    },
    /// Something has been spent. `starts` counts only for the key, since the whole limit's starts are in `Returned`. A
    /// refund is of something that was spent at `earliest` or later.
    Spent {
        key: Option<SharedKey>,
        starts: u64,
        cost: Cost,
        earliest: Instant,
    },
    Reported(Reading<Instant>),
}

impl Change {
    pub fn key(&self) -> Option<&SharedKey> {
        match self {
            Self::Key { key, .. } | Self::Spent { key: Some(key), .. } => Some(key),
            Self::Reported(reading) => reading.key.as_ref(),
            _ => None,
        }
    }
}

/// A want does not fit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    /// When to ask again, if time alone may help.
    pub until: Option<Instant>,
    pub closure: Option<Closure<Instant>>,
}

#[derive(Debug, thiserror::Error)]
#[error("Expected `quotas` to use at most {MOST_QUOTAS} names in a shared limit's life, got {0}")]
pub struct TooManyQuotas(usize);

#[derive(Default)]
struct KeyCounter {
    counter: Counter,
    overrides: Option<Arc<KeyOverrides>>,
    forgotten_at: Option<Instant>,
}

pub struct LimitState {
    limits: Limits,
    /// The concurrency that applies in place of the limit's own.
    fallback: Option<u64>,
    /// The quotas' names. A quota's number is its index here.
    names: Vec<String>,
    /// The version goes up whenever the pools must hear of new rules, and the shape when their wants are then void too.
    pub version: u64,
    pub shape: u64,
    pub bounds: Bounds,
    key_bounds: Option<Bounds>,
    pub whole: Counter,
    keys: BTreeMap<KeyName, KeyCounter>,
    idle_keys: BTreeSet<(Instant, KeyName)>,
    epoch: Instant,
}

impl LimitState {
    pub fn new(limits: Limits, fallback: Option<u64>, epoch: Instant) -> Self {
        let mut state = Self {
            limits: limits.clone(),
            fallback,
            names: Vec::new(),
            version: 0,
            shape: 0,
            bounds: Bounds { concurrency: 0, rates: Default::default(), owes_excess: false, scale: None },
            key_bounds: None,
            whole: Counter::default(),
            keys: BTreeMap::new(),
            idle_keys: BTreeSet::new(),
            epoch,
        };
        state.set_limits(limits, epoch);
        state
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Returns the names that are new, if there are numbers left for them.
    pub fn check_names<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<BTreeSet<&'a str>, TooManyQuotas> {
        let new: BTreeSet<_> = names.filter(|name| !self.names.iter().any(|known| known == name)).collect();
        let count = self.names.len() + new.len();
        if count > MOST_QUOTAS { Err(TooManyQuotas(count)) } else { Ok(new) }
    }

    /// Gives a number to each new name, or to none of them.
    pub fn add_names<'a>(&mut self, names: impl Iterator<Item = &'a str>) -> Result<(), TooManyQuotas> {
        let new = self.check_names(names)?;
        self.version += u64::from(!new.is_empty());
        self.shape += u64::from(!new.is_empty());
        self.names.extend(new.into_iter().map(str::to_owned));
        Ok(())
    }

    pub fn set_limits(&mut self, limits: Limits, now: Instant) {
        self.add_names(limits.quota_names()).expect("the names have been checked");
        let has_one_slot = |limits: &Limits| limits.whole.concurrency == 1;
        let is_outlined =
            limits.is_detailed() || self.limits.is_detailed() || has_one_slot(&limits) != has_one_slot(&self.limits);
        self.version += u64::from(limits != self.limits && is_outlined);
        let shape_of = |limits: &Limits| (limits.is_detailed(), limits.per_key.is_some(), limits.is_fair());
        self.shape += u64::from(shape_of(&limits) != shape_of(&self.limits));
        let scale =
            self.fallback.filter(|slots| *slots > 0).map(|slots| limits.whole.concurrency as f64 / slots as f64);
        let scale = scale.map(|scale| scale.clamp(1.0, MOST_SCALE));
        self.key_bounds =
            limits.per_key.as_ref().map(|rules| Bounds { owes_excess: true, scale, ..self.bounds_of(rules) });
        self.bounds = Bounds { scale, ..self.bounds_of(&limits.whole) };
        self.bounds.concurrency = self.fallback.unwrap_or(self.bounds.concurrency);
        self.whole.set_bounds(&self.bounds, self.since_epoch(now));
        self.limits = limits;
    }

    /// The number of the quota that has this name.
    pub fn number_of(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| known == name)
    }

    /// Returns `None` if the limit has no keys.
    pub fn bounds_for(&self, key: &SharedKey) -> Option<Bounds> {
        let mut bounds = self.key_bounds?;
        if let Some(overrides) = &key.overrides {
            bounds.concurrency = overrides.concurrency.unwrap_or(bounds.concurrency);
            let rates = [overrides.rate].into_iter().chain(overrides.quotas);
            bounds.rates.iter_mut().zip(rates).for_each(|(default, rate)| *default = rate.or(*default));
        }
        bounds.scale.inspect(|scale| bounds.concurrency = (bounds.concurrency as f64 / scale).ceil() as u64);
        Some(bounds)
    }

    /// The key's bounds, and with fair shares the whole limit's windows too, since its use of those sets its turn.
    pub fn counted_for(&self, key: &SharedKey) -> Option<Bounds> {
        let mut bounds = self.bounds_for(key)?;
        let of_whole = self.bounds.rates.into_iter().filter(|_| self.limits.is_fair());
        bounds.rates.iter_mut().zip(of_whole).for_each(|(own, whole)| *own = own.or(whole));
        Some(bounds)
    }

    /// Keeps the wants that could all be granted now, one after another. Returns when time may let another through.
    pub fn keep_what_fits<T>(&mut self, wants: &mut VecDeque<(T, Want)>, now: Instant) -> Option<Instant> {
        let (before, mut keys, mut is_full, mut blocks) = (self.whole.holding, BTreeSet::new(), false, Vec::new());
        wants.retain(|(_, want)| {
            // Only a key's first want is judged, and so kept.
            if is_full || want.key_name().is_some_and(|name| !keys.insert(name)) {
                return false;
            }
            let block = self.key_block(want, now).or_else(|| self.block(want, now).inspect(|_| is_full = true));
            match block {
                Some(block) => blocks.push(block),
                None => self.whole.holding.add(&Holding { weight: want.weight, ..want.of_key() }),
            }
            block.is_none()
        });
        self.whole.holding = before;
        blocks.iter().filter_map(|block| block.until).min()
    }

    /// Takes what the whole fleet has used of the limit, or of one key.
    pub fn learn(&mut self, key: Option<KeyName>, windows: Vec<Window>, now: Instant) {
        let time = self.since_epoch(now);
        let Some(name) = key else { return self.whole.learn(windows, &self.bounds, time) };
        let overrides = self.keys.get(&name).and_then(|key| key.overrides.clone());
        let Some(mut bounds) = self.bounds_for(&SharedKey::named(name, overrides)) else { return };
        // This process may not know the key's overrides yet.
        bounds.rates.iter_mut().zip(&windows).for_each(|(rate, window)| *rate = window.rate.or(*rate));
        self.change_counter(name, |counter| counter.learn(windows, &bounds, time));
    }

    /// Every key that this process holds, has spent of, or knows a cooldown of.
    pub fn counted_keys(&self) -> impl Iterator<Item = (SharedKey, &Counter)> {
        let keys = self.keys.iter().filter(|_| self.key_bounds.is_some());
        keys.map(|(name, key)| (SharedKey::named(*name, key.overrides.clone()), &key.counter))
    }

    pub fn block(&mut self, want: &Want, now: Instant) -> Option<Block> {
        let part = Holding { weight: want.weight, ..want.of_key() };
        let closure = self.whole.block(&part, Role::Waiter, self.since_epoch(now))?;
        Some(self.block_by(closure))
    }

    /// The window that has closed the whole limit: a quota's number, or none for the rate, and its size.
    pub fn window_of(&self, closure: &Closure<Instant>, now: Instant) -> Option<(Option<usize>, Rate)> {
        let quota = closure.quota.map(|(quota, _)| quota);
        let rate = self.bounds.rates[quota.map_or(0, |quota| quota + 1)]?;
        (self.cooldown_left(None, now) == 0.0).then_some((quota, rate))
    }

    pub fn key_block(&mut self, want: &Want, now: Instant) -> Option<Block> {
        let (key, time) = (want.key()?, self.since_epoch(now));
        let bounds = self.bounds_for(key)?;
        let counter = &mut self.keys.get_mut(&key.name)?.counter;
        counter.set_bounds(&bounds, time);
        let closure = counter.block(&want.of_key(), want.role(), time)?;
        Some(self.block_by(closure))
    }

    pub fn take(&mut self, want: &Want, now: Instant) {
        self.whole.holding.add(&Holding { weight: want.weight, at_work: 0, ..want.of_key() });
        if let Some(key) = want.key() {
            self.set_key_bounds(key, now);
            self.change_counter(key.name, |counter| counter.holding.add(&want.of_key()));
        }
    }

    pub fn apply(&mut self, change: &Change, now: Instant) {
        let time = self.since_epoch(now);
        match change {
            Change::Returned(Returns { weight, started, unstarted }) => {
                self.whole.holding.subtract(&Holding {
                    weight: *weight,
                    starts: started + unstarted,
                    ..Holding::default()
                });
                self.whole.spend(by_window(*started, NO_COST), time, time);
            }
            Change::Cost { from, to } => {
                let of = |cost: &Cost| Holding { cost: *cost, ..Holding::default() };
                self.whole.holding.replace(&of(from), &of(to));
            }
            Change::Key { key, from, to } => self.change_key(key, now, |counter| counter.holding.replace(from, to)),
            Change::Reported(Reading { key, figures, called_at, cost }) => {
                let called_at = self.since_epoch(*called_at);
                let report = |counter: &mut Counter| counter.report(figures, called_at, cost, time);
                match key {
                    Some(key) => self.change_key(key, now, report),
                    None => report(&mut self.whole),
                }
            }
            Change::Spent { key, starts, cost, earliest } => {
                let earliest = self.since_epoch(*earliest);
                self.whole.spend(by_window(0, cost), earliest, time);
                if let Some(key) = key {
                    self.change_key(key, now, |counter| counter.spend(by_window(*starts, cost), earliest, time));
                }
            }
        }
    }

    pub fn cool_down(&mut self, key: Option<&SharedKey>, duration: Millis, now: Instant) {
        let until = self.since_epoch(now) + duration;
        let extend = |counter: &mut Counter| counter.cooled_until = counter.cooled_until.max(until);
        match key {
            Some(key) => self.change_counter(key.name, extend),
            None => extend(&mut self.whole),
        }
    }

    pub fn clear_cooldown(&mut self, key: Option<KeyName>) {
        match key {
            Some(name) => self.change_counter(name, |counter| counter.cooled_until = 0.0),
            None => self.whole.cooled_until = 0.0,
        }
    }

    pub fn cooling_keys(&self, now: Instant) -> Vec<KeyName> {
        self.keys.keys().copied().filter(|name| self.cooldown_left(Some(*name), now) > 0.0).collect()
    }

    /// What is left of a key's cooldown, or of the whole limit's.
    pub fn cooldown_left(&self, key: Option<KeyName>, now: Instant) -> Millis {
        let counter = key.map_or(Some(&self.whole), |name| self.keys.get(&name).map(|key| &key.counter));
        counter.map_or(0.0, |counter| (counter.cooled_until - self.since_epoch(now)).max(0.0))
    }

    /// What is left of the rate, which has no name, and of each quota: the whole limit's, or one key's. With `windows`,
    /// those count in place of this process's own.
    pub fn balances(
        &self,
        key: Option<&SharedKey>,
        windows: Option<Vec<Window>>,
        now: Instant,
    ) -> Vec<(Option<String>, Balance)> {
        let time = self.since_epoch(now);
        let own = || key.map_or(Some(&self.whole), |key| self.keys.get(&key.name).map(|it| &it.counter)).cloned();
        let mut counter = windows.map(Counter::with_windows).or_else(own).unwrap_or_default();
        let Some(bounds) = key.map_or(Some(self.bounds), |key| self.bounds_for(key)) else { return Vec::new() };
        counter.set_bounds(&bounds, time);
        let names = [None].into_iter().chain(self.names.iter().cloned().map(Some));
        let balances = names.zip(counter.current_windows(time)).filter_map(|(name, it)| Some((name, it.balance()?)));
        balances.filter(|(_, balance)| balance.limit != ONLY_COUNTED).collect()
    }

    pub fn holding_of(&self, name: KeyName) -> Holding {
        self.keys.get(&name).map(|key| key.counter.holding).unwrap_or_default()
    }

    /// Forgets an idle key whose past no longer matters, and names it.
    pub fn forget_a_key(&mut self, now: Instant) -> Option<KeyName> {
        self.idle_keys.first().filter(|(at, _)| *at <= now)?;
        let (_, name) = self.idle_keys.pop_first()?;
        self.keys.remove(&name);
        Some(name)
    }

    pub fn since_epoch(&self, time: Instant) -> Millis {
        to_millis(time.saturating_duration_since(self.epoch))
    }

    fn block_by(&self, closure: Closure) -> Block {
        Block { until: self.instant(closure.until), closure: closure.convert(|until| self.instant(until)) }
    }

    fn instant(&self, time: Millis) -> Option<Instant> {
        self.epoch.checked_add(millis(time)?)
    }

    /// Only a want changes a key's limits. A pool that is done with the key may still know it by earlier overrides.
    fn change_key(&mut self, key: &SharedKey, now: Instant, change: impl FnOnce(&mut Counter)) {
        if !self.keys.contains_key(&key.name) {
            self.set_key_bounds(key, now);
        }
        self.change_counter(key.name, change);
    }

    fn set_key_bounds(&mut self, key: &SharedKey, now: Instant) {
        if let (Some(bounds), time) = (self.bounds_for(key), self.since_epoch(now)) {
            let known = self.keys.entry(key.name).or_default();
            known.overrides.clone_from(&key.overrides);
            known.counter.set_bounds(&bounds, time);
        }
    }

    fn change_counter(&mut self, name: KeyName, change: impl FnOnce(&mut Counter)) {
        let KeyCounter { counter, forgotten_at, .. } = self.keys.entry(name).or_default();
        change(counter);
        let until = millis(counter.remembers_until()).and_then(|until| self.epoch.checked_add(until));
        let until = until.filter(|_| counter.holding == Holding::default());
        if let Some(former) = std::mem::replace(forgotten_at, until) {
            self.idle_keys.remove(&(former, name));
        }
        self.idle_keys.extend(until.map(|at| (at, name)));
    }

    fn bounds_of(&self, rules: &Rules) -> Bounds {
        let rate_of = |name: &String| rules.quotas.iter().find(|(known, _)| known == name).map(|(_, rate)| *rate);
        let rate =
            |window: usize| window.checked_sub(1).map_or(rules.rate, |quota| self.names.get(quota).and_then(rate_of));
        Bounds { concurrency: rules.concurrency, rates: std::array::from_fn(rate), owes_excess: false, scale: None }
    }
}
