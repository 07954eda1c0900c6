//! Which key is served next, under a limit whose keys share fairly.
//!
//! A key's virtual time is what it has used of the scarce resource, over its share, and the lowest goes next. A use is
//! measured as the time for which it takes all of the limit, so virtual times stay comparable when another resource
//! becomes scarce. Nothing is charged at a grant, since the permit may go back unused. What a key has reserved counts
//! beside its virtual time instead.

use std::collections::{BTreeMap, BTreeSet};

use super::AccountId;
use super::rivals::{Name, Rivals};
use crate::scheduler::limits::{Cost, Rate};
use crate::scheduler::policy::fair::time_of;
use crate::scheduler::protocol::Millis;
use crate::scheduler::queue::Rank;
use crate::scheduler::sharing::{Holding, Want};
use crate::shared::counter::{Bounds, by_window};

/// Priorities beyond these are dropped. Where each task has a priority of its own, none has a rival.
const MOST_RANKS_OF_KEY: usize = 8;
const MOST_RANKS: usize = 1024;
/// A slot that is held counts for this much more, or one key would get all that are free at once.
const PENDING_SLOT_TIME: Millis = 1.0;
const SHORTEST_LAG: Millis = 100.0;
const SHORTEST_MEMORY: Millis = 1000.0;
/// A smaller share would drive the clock so far that the uses of other keys are lost in rounding.
const SMALLEST_SHARE: f64 = 1e-6;

/// The window that has lately blocked a want.
#[derive(Clone, Copy)]
struct Scarce {
    /// Its index in `Bounds::rates`.
    window: usize,
    rate: Rate,
    blocked_at: Millis,
}

/// What the keys divide: the scarce window, or without one, the slots.
#[derive(Clone, Copy, Default)]
struct Resource {
    scarce: Option<Scarce>,
    concurrency: f64,
}

impl Resource {
    fn of_spending(self, starts: u64, cost: &Cost) -> Millis {
        self.scarce.map_or(0.0, |it| time_of(by_window(starts, cost)[it.window], it.rate))
    }

    fn of_slots(self, weight: u64, span: Millis) -> Millis {
        if self.scarce.is_some() { 0.0 } else { weight as f64 * span / self.concurrency }
    }

    fn interval(self) -> Millis {
        self.scarce.map_or(0.0, |it| it.rate.interval)
    }
}

#[derive(Default)]
struct Key {
    share: f64,
    /// For each priority. The one that was granted last is last, and pays for what the key uses.
    virtual_times: Vec<(Rank, f64)>,
    /// The part of its use that moves the clock until its second grant, if it had rivals at its first. A stream of new keys
    /// would otherwise all start from the same virtual time, and starve those that have used anything.
    pull: f64,
    /// It has had no grant since it got a virtual time.
    is_new: bool,
    holding: Holding,
    /// When it was last charged for its slots.
    charged_at: Millis,
    turn: u64,
}

impl Key {
    fn new(now: Millis) -> Self {
        Self { share: 1.0, charged_at: now, ..Self::default() }
    }

    fn index_of(&self, rank: Rank) -> Option<usize> {
        self.virtual_times.iter().position(|(other, _)| *other == rank)
    }
}

#[derive(Default)]
pub struct Fair {
    pub(super) rivals: Rivals,
    resource: Resource,
    default_share: f64,
    keys: BTreeMap<Name, Key>,
    /// For each priority, the highest virtual time that has been served.
    clocks: BTreeMap<Rank, f64>,
    /// The sum of what the keys hold. The tasks without a key hold the rest of the limit's.
    keyed: Holding,
    /// The last two different keys that wanted anything, and when. The latest is first.
    wanted: [Option<(Name, Millis)>; 2],
    swept_at: Millis,
}

impl Fair {
    /// Follows the rules and the time. Returns the bounds to enforce: a window that opens all at once would go to whoever
    /// has the most slots, so one that keys compete for is paced.
    pub fn review(&mut self, mut bounds: Bounds, default_share: f64, now: Millis) -> Bounds {
        let is_recent = |at: Millis, rate: Rate| now <= at + 2.0 * rate.interval;
        let scarce = self.resource.scarce.and_then(|it| Some(Scarce { rate: bounds.rates[it.window]?, ..it }));
        let scarce = scarce.filter(|it| is_recent(it.blocked_at, it.rate));
        self.resource = Resource { scarce, concurrency: bounds.concurrency.max(1) as f64 };
        self.default_share = default_share;
        for name in self.rivals.two_keys() {
            let other = self.wanted.into_iter().flatten().find(|(other, _)| *other != name);
            self.wanted = [Some((name, now)), other];
        }
        self.sweep(now);
        if let Some((Scarce { window, rate, .. }, (_, at))) = scarce.zip(self.wanted[1])
            && is_recent(at, rate)
        {
            bounds.rates[window] = Some(Rate { burst: rate.burst.or(Some(rate.limit as f64 / 10.0)), ..rate });
        }
        bounds
    }

    /// The rate, or the quota of this number, has blocked a want.
    pub fn note_scarce(&mut self, quota: Option<usize>, rate: Rate, now: Millis) {
        self.resource.scarce = Some(Scarce { window: quota.map_or(0, |quota| quota + 1), rate, blocked_at: now });
    }

    /// The key that goes next, and the account whose turn it is for that key.
    pub(super) fn next(&mut self, now: Millis) -> Option<(Name, AccountId)> {
        self.enrol_rivals(now);
        let standings = self.rivals.of_highest_priority().map(|(rank, name, turn, account)| {
            let key @ Key { holding, charged_at, share, .. } = &self.keys[&name];
            let of_slots = self.resource.of_slots(holding.weight, now - charged_at + PENDING_SLOT_TIME);
            let unpaid = (of_slots + self.resource.of_spending(holding.starts, &holding.cost)) / share;
            (Rank::of(self.virtual_time(name, rank) + unpaid), turn.max(key.turn), name, account)
        });
        standings.min().map(|(.., name, account)| (name, account))
    }

    pub fn note_grant(&mut self, account: AccountId, want: &Want, now: Millis) {
        let (name, rank) = (want.key_name(), want.rank);
        let turn = self.rivals.move_to_back(account, rank, name);
        // A retry goes before every priority, and pays at the one that its key was last served at.
        if rank == Rank::HIGHEST {
            return;
        }
        self.charge(name, 0.0, now);
        let time = self.virtual_time(name, rank);
        let key = self.keys.entry(name).or_insert_with(|| Key::new(now));
        let share = want.key().map_or(1.0, |key| {
            key.overrides.as_ref().and_then(|overrides| overrides.share).unwrap_or(self.default_share)
        });
        (key.share, key.turn, key.charged_at) = (share.max(SMALLEST_SHARE), turn, now);
        key.index_of(rank).map(|index| key.virtual_times.remove(index));
        key.virtual_times.push((rank, time));
        let keys = if std::mem::take(&mut key.is_new) { self.rivals.of_highest_priority().count() } else { 0 };
        key.pull = if keys > 1 { 1.0 / keys as f64 } else { 0.0 };
        if self.clocks.len() == MOST_RANKS && !self.clocks.contains_key(&rank) {
            self.clocks.pop_first();
        }
        let clock = self.clocks.entry(rank).or_default();
        *clock = clock.max(time);
    }

    /// A call, or a correction of its cost.
    pub fn spend(&mut self, name: Name, starts: u64, cost: &Cost, now: Millis) {
        self.charge(name, self.resource.of_spending(starts, cost), now);
    }

    /// Takes what a key holds from now on, or without a key, what the whole limit holds.
    pub fn hold(&mut self, name: Name, mut holding: Holding, now: Millis) {
        self.charge(name, 0.0, now);
        let key = self.keys.entry(name).or_insert_with(|| Key::new(now));
        match name {
            Some(_) => self.keyed.replace(&key.holding, &holding),
            None => holding.subtract(&self.keyed),
        }
        key.holding = holding;
    }

    /// Charges this use, and the key's slots up to now.
    fn charge(&mut self, name: Name, used: Millis, now: Millis) {
        let Some(key) = self.keys.get_mut(&name) else { return };
        let span = now - std::mem::replace(&mut key.charged_at, now);
        let step = (used + self.resource.of_slots(key.holding.weight, span)) / key.share;
        let Some((rank, time)) = key.virtual_times.last_mut() else { return };
        *time += step;
        self.clocks.entry(*rank).and_modify(|clock| *clock += (step * key.pull).max(0.0));
    }

    /// A key starts from the clock as it stands when the key first competes. If it followed the clock until it was served,
    /// keys that have had a turn would go before it.
    fn enrol_rivals(&mut self, now: Millis) {
        for (rank, name, ..) in self.rivals.of_highest_priority() {
            let key = self.keys.entry(name).or_insert_with(|| Key::new(now));
            if key.index_of(rank).is_none() {
                key.virtual_times.drain(..(key.virtual_times.len() + 1).saturating_sub(MOST_RANKS_OF_KEY));
                key.virtual_times.insert(0, (rank, self.clocks.get(&rank).copied().unwrap_or(0.0)));
                key.is_new = true;
            }
        }
    }

    /// A key may lag a little, so that it can make up for the moments in which its pools had no free slot.
    fn virtual_time(&self, name: Name, rank: Rank) -> f64 {
        let clock = self.clocks.get(&rank).copied().unwrap_or(0.0);
        let lagging = self.keys.get(&name).and_then(|key| {
            let (_, time) = key.virtual_times[key.index_of(rank)?];
            Some(time.max(clock - SHORTEST_LAG.max(self.resource.interval() / 4.0) / key.share))
        });
        lagging.unwrap_or(clock)
    }

    /// Forgets the keys that have been idle since the last sweep.
    fn sweep(&mut self, now: Millis) {
        if now >= self.swept_at + SHORTEST_MEMORY.max(self.resource.interval()) {
            let since = std::mem::replace(&mut self.swept_at, now);
            let wanted: BTreeSet<_> = self.rivals.keys().collect();
            self.keys.retain(|name, key| {
                key.charged_at >= since || key.holding != Holding::default() || wanted.contains(name)
            });
        }
    }
}
