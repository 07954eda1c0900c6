//! What must be true of a fleet, as its tasks see it.

use std::ops::Range;

use super::network::Network;
use super::pool::{Call, LARGE_KEY, Pool, Task};
use super::{AUDIT, Fleet, KEYS, PROCESSES, TIMING, Trouble};
use crate::scheduler::limits::Rate;
use crate::scheduler::protocol::{KeyId, NO_KEY};
use crate::shared::lock;

/// The longest that a call and its answer take on a sound link, and the longest backoff.
const RECONNECTION: u64 = 40;
/// A key's permit may go to each of five pools and come back, at 12 ms for each. A missed notification would take 100.
const LONGEST_OVERLOOKED: u64 = 60;

fn fit(weights: Vec<u64>, limit: u64) -> bool {
    weights.len() <= 1 || weights.iter().sum::<u64>() <= limit
}

/// No window has more than this part of the limit, unless that is a single start, and no span more than its burst allows.
fn check_window(calls: &[&Call], rate: Option<Rate>, part: f64, amount: impl Fn(&Call) -> f64) {
    let Some(rate) = rate.filter(|rate| *rate != AUDIT) else { return };
    let mut amounts: Vec<_> = calls.iter().map(|call| (call.at, amount(call))).filter(|(_, it)| *it > 0.0).collect();
    amounts.sort_by_key(|(at, _)| *at);
    for (first, (from, own)) in amounts.iter().enumerate() {
        let mut used = *own;
        for (at, amount) in amounts[first + 1..].iter().take_while(|(at, _)| ((at - from) as f64) < rate.interval) {
            used += amount;
            let paced = rate.burst.map(|burst| burst + (at - from + 1) as f64 * rate.limit as f64 / rate.interval);
            let most = paced.into_iter().fold(rate.limit as f64, f64::min) * part;
            assert!(
                used <= most + 1e-6 || (part < 1.0 && rate.burst.is_some() && used <= rate.limit as f64 * part),
                "{used} from {from} to {at} is above {part} of {rate:?}"
            );
        }
    }
}

impl Fleet {
    pub(super) fn check_slots(&self) {
        // Where only some processes lose Redis, each may exceed the limit by its fallback.
        if self.scenario.fallback > 0 && self.scenario.trouble == Some(Trouble::BadLink) {
            return;
        }
        // A retry that its key blocks gives up the pool's slots, and beside parents it may give up its key's too.
        let has_keys = self.scenario.has_keys;
        let has_slots = |task: &Task| task.is_in_flight() || (task.keeps_slots() && (!has_keys || task.key == NO_KEY));
        let has_key_slots =
            |task: &Task| task.is_in_flight() || (task.keeps_slots() && task.parent.is_none() && !task.has_met_parent);
        // A child may be in its parent's slot.
        let roots = self.weights(|task| has_slots(task) && task.parent.is_none());
        assert!(fit(roots, self.scenario.concurrency), "above the concurrency");
        let at_work = self.weights(|task| has_slots(task) && !task.awaits_child);
        assert!(fit(at_work, self.scenario.concurrency), "at work above the concurrency");
        for key in (1..=KEYS).filter(|_| has_keys && self.scenario.fallback == 0) {
            let at_work = self.weights(|task| has_key_slots(task) && task.key == key && !task.awaits_child);
            assert!(fit(at_work, self.slots_of(key)), "above the concurrency of key {key}");
        }
    }

    /// Checks that no task waits long beside free slots: a blocked key delays no other, and no notification is missed.
    pub(super) fn check_promptness(&mut self) {
        if !self.scenario.is_simple {
            return;
        }
        let is_open = |key: KeyId| {
            let has_started =
                self.pools.iter().flat_map(|pool| pool.calls.last()).any(|it| it.at == self.time && it.key == key);
            let has_room = (self.weights(|task| task.key == key).len() as u64) < self.slots_of(key);
            key == NO_KEY || !self.scenario.has_keys || (has_room && !has_started)
        };
        let is_open: Vec<_> = (0..=KEYS).map(is_open).collect();
        let demand = |pool: &Pool| {
            let could_start = pool.waiting.values().filter(|task| is_open[task.key as usize]).count();
            pool.scheduler.outlook().concurrency.min((pool.running.len() + could_start) as u64)
        };
        // Unless there is room for all, a free slot may be on its way to another pool.
        let has_room_for_all = self.pools.iter().map(demand).sum::<u64>() <= self.scenario.concurrency;
        for pool in &mut self.pools {
            let has_room = has_room_for_all && (pool.running.len() as u64) < pool.scheduler.outlook().concurrency;
            let has_started = pool.calls.last().is_some_and(|call| call.at == self.time);
            for task in pool.waiting.values_mut() {
                let is_overlooked = has_room && is_open[task.key as usize] && !has_started;
                task.overlooked = if is_overlooked { task.overlooked + 1 } else { 0 };
                assert!(task.overlooked <= LONGEST_OVERLOOKED, "a task of key {} waits beside free slots", task.key);
            }
        }
    }

    pub(super) fn check_windows(&self) {
        let scenario = &self.scenario;
        let tokens = Some(scenario.tokens).filter(|_| scenario.has_quotas && !scenario.options_differ);
        let key_tokens = tokens.map(|_| scenario.key_tokens);
        let check = |calls: &[&Call], part: f64| {
            check_window(calls, scenario.rate, part, |_| 1.0);
            check_window(calls, tokens, part, |call| call.cost);
            for key in (1..=KEYS).filter(|_| scenario.has_keys) {
                let of_key = |call: &Call| f64::from(call.key == key);
                check_window(calls, scenario.key_rate, part, of_key);
                check_window(calls, key_tokens, part, |call| of_key(call) * call.cost);
            }
        };
        let check_all =
            |is_counted: &dyn Fn(u64) -> bool| check(&Vec::from_iter(self.calls().filter(|it| is_counted(it.at))), 1.0);
        match scenario.trouble {
            Some(Trouble::BadLink) if scenario.fallback > 0 => {}
            Some(Trouble::Outage { from, until }) => {
                check_all(&|at| at < from);
                check_all(&|at| at > until + RECONNECTION);
                for process in (0..PROCESSES).filter(|_| !scenario.options_differ) {
                    let calls = self.pools.iter().skip(process).step_by(PROCESSES).flat_map(|pool| &pool.calls);
                    let part = scenario.fallback as f64 / scenario.concurrency as f64;
                    check(&Vec::from_iter(calls.filter(|call| call.at > from && call.at < until)), part);
                }
            }
            _ => check_all(&|at| !self.is_in_doubt(at)),
        }
    }

    pub(super) fn check_nothing_is_left(&mut self) {
        for handle in &self.handles {
            let mut hub = lock(&handle.hub);
            assert!(hub.accounts.next_want().is_none() && !(1..=KEYS).any(|key| hub.accounts.waits_for(key.into())));
            let state = hub.backend.state();
            let holdings = (1..=KEYS).map(|key| state.holding_of(key.into())).chain([state.whole.holding]);
            assert!(holdings.into_iter().all(|holding| holding == Default::default()), "a hub has lost a permit");
        }
        let Some(calls) = self.network.as_ref().map(|network| network.calls) else { return };
        (0..2 * TIMING.lease.as_millis()).for_each(|_| self.step());
        let network = self.network.as_ref().unwrap();
        assert_eq!(network.calls, calls, "an idle member calls");
    }

    /// Checks that Redis has every permit back, and has counted each start once.
    pub(super) fn check_books(&self) {
        let (Some(Network { server, .. }), scenario) = (&self.network, &self.scenario) else { return };
        let loss = if let Some(Trouble::Loss { dumped_at, at }) = scenario.trouble {
            Some(dumped_at.unwrap_or(0)..at)
        } else {
            None
        };
        assert_eq!(server.count("taken", ()), 0.0, "Redis has lost a permit");
        let is_long = |rate: Option<Rate>| rate == Some(AUDIT);
        if !(scenario.has_quotas || is_long(scenario.rate) || (scenario.has_keys && is_long(scenario.key_rate))) {
            assert_eq!(server.count("keys_without_expiry", ()), 0.0);
        }
        let has_lost = |span: &Range<u64>| self.calls().any(|call| call.at > span.start && call.at + 100 < span.end);
        match &loss {
            Some(span) => {
                assert!(self.losses_reported > 0 || !(scenario.has_quotas && has_lost(span)), "a loss was not reported")
            }
            None => assert_eq!(self.losses_reported, 0, "a loss was reported"),
        }
        if is_long(scenario.rate) {
            assert_eq!(server.count("spent", "rate"), self.calls().count() as f64, "starts are miscounted");
        }
        // The refund of a start that Redis has kept is not restored.
        let may_lose_refund = |call: &Call| loss.as_ref().is_some_and(|span| call.at <= span.start);
        let check_costs = |what: &str, is_counted: &dyn Fn(&&Call) -> bool| {
            let least: f64 = self.calls().filter(is_counted).map(|call| call.cost).sum();
            let most =
                self.calls().filter(is_counted).map(|it| if may_lose_refund(it) { it.estimate } else { it.cost }).sum();
            let counted = server.count(what, ":audit");
            assert!((least..=most).contains(&counted), "{what} is {counted}, and not from {least} to {most}");
        };
        if scenario.has_quotas {
            check_costs("spent", &|_| true);
            check_costs("spent_by_keys", &|call| scenario.has_keys && call.key != NO_KEY);
        }
    }

    /// Whether the manual lets a start at this time exceed the limit. After a loss, the first process to call may be one
    /// that has lost nothing. The tasks that run when an outage begins are not held to the fallback.
    fn is_in_doubt(&self, time: u64) -> bool {
        match self.scenario.trouble {
            Some(Trouble::Loss { at, .. }) => (at..at + RECONNECTION).contains(&time),
            Some(Trouble::Outage { from, .. }) => time <= from && self.time >= from,
            _ => false,
        }
    }

    fn calls(&self) -> impl Iterator<Item = &Call> {
        self.pools.iter().flat_map(|pool| &pool.calls)
    }

    fn weights(&self, is_counted: impl Fn(&Task) -> bool) -> Vec<u64> {
        // A process that is suspended for longer than its lease has lost its slots, and cannot know.
        let has_lease = |pool: &&Pool| pool.frozen_for.is_none_or(|span| span < (TIMING.lease / 2).as_millis() as u64);
        let tasks = self.pools.iter().filter(has_lease).flat_map(|pool| pool.running.values());
        tasks.filter(|task| is_counted(task) && !self.is_in_doubt(task.started_at)).map(|task| task.weight).collect()
    }

    fn slots_of(&self, key: KeyId) -> u64 {
        self.scenario.key_concurrency + u64::from(key == LARGE_KEY)
    }
}
