//! Seeded fleets in virtual time: real schedulers, hubs and script, each with one kind of trouble. The same pools
//! also run on a process limit. `SPILLWAY_FLEETS=FROM..TO` chooses the seeds.

mod judge;
mod libraries;
mod network;
mod pacing;
mod pool;
mod server;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use network::Network;
use pool::Pool;

use super::Timing;
use super::remote::Remote;
use crate::scheduler::limits::Rate;
use crate::scheduler::protocol::KeyId;
use crate::shared::limits::{Limits, Rules};
use crate::shared::process::Local;
use crate::shared::{Handle, Hub, Notice, Shared, lock};

const KEYS: KeyId = 4;
const TIMING: Timing = Timing { lease: Duration::from_millis(400) };
/// For how long tasks arrive, and how long they may then take.
const WORK: u64 = 2500;
const DRAIN: u64 = 120_000;
/// This rate never binds and never forgets, so it shows whether each start was counted once.
const AUDIT: Rate = Rate { limit: 1 << 40, interval: 1e7, burst: None };

const PROCESSES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    /// The link delays, drops and repeats, and cuts processes off, also for longer than the lease.
    BadLink,
    /// Processes are suspended, also for longer than the lease.
    Freezes,
    /// Nobody reaches Redis, which keeps its data.
    Outage { from: u64, until: u64 },
    /// Redis restarts from a dump, or empty.
    Loss { dumped_at: Option<u64>, at: u64 },
}

#[derive(Clone, Copy, Debug)]
struct Scenario {
    is_in_redis: bool,
    /// The tasks are plain, no window binds and the link is sound, so whatever fits must start soon.
    is_simple: bool,
    trouble: Option<Trouble>,
    /// One process declares a slot less, and no quota of tokens.
    options_differ: bool,
    fallback: u64,
    concurrency: u64,
    rate: Option<Rate>,
    has_quotas: bool,
    tokens: Rate,
    has_keys: bool,
    is_fair: bool,
    key_concurrency: u64,
    key_rate: Option<Rate>,
    key_tokens: Rate,
    arrival_gap: u32,
}

impl Scenario {
    fn new(is_in_redis: bool, random: &mut Rng) -> Self {
        let is_simple = random.u32(..4) == 0;
        let at = random.u64(300..WORK - 1000);
        let (until, dumped_at) = (at + random.u64(20..1200), random.bool().then(|| random.u64(100..at)));
        let troubles = [
            Trouble::BadLink,
            Trouble::BadLink,
            Trouble::Freezes,
            Trouble::Outage { from: at, until },
            Trouble::Loss { dumped_at, at },
        ];
        let trouble = random.choice(troubles).filter(|_| is_in_redis && !is_simple);
        // In an outage, the fallbacks together are within the limit.
        let (fallback, concurrency) = match trouble {
            Some(Trouble::Outage { .. }) => (3, random.u64(9..16)),
            _ => (if trouble == Some(Trouble::BadLink) && random.u32(..4) == 0 { 2 } else { 0 }, random.u64(1..16)),
        };
        let mut rate = |least: u64| match random.bool() && !is_simple {
            true => Rate {
                limit: random.u64(least..4 * least),
                interval: random.u32(50..600).into(),
                burst: random.bool().then_some(least as f64),
            },
            false => AUDIT,
        };
        let (rate, tokens, key_rate, key_tokens) = (rate(8), rate(150), rate(2), rate(40));
        Self {
            is_in_redis,
            is_simple,
            trouble,
            options_differ: trouble.is_some() && random.u32(..4) == 0,
            fallback,
            concurrency,
            rate: Some(rate).filter(|_| random.bool()),
            has_quotas: random.bool(),
            tokens,
            has_keys: random.u32(..3) > 0,
            is_fair: random.u32(..3) == 0,
            key_concurrency: random.u64(1..3),
            key_rate: Some(key_rate).filter(|_| random.bool()),
            key_tokens,
            arrival_gap: [30, 100, 900][random.usize(..3)],
        }
    }

    fn limits(&self) -> Limits {
        let quotas =
            |tokens| if self.has_quotas { vec![(":audit".into(), AUDIT), (":tokens".into(), tokens)] } else { vec![] };
        let per_key = Rules {
            concurrency: self.key_concurrency,
            rate: self.key_rate,
            quotas: quotas(self.key_tokens),
            share: None,
            is_fair: self.is_fair,
        };
        let whole = Rules {
            concurrency: self.concurrency,
            rate: self.rate,
            quotas: quotas(self.tokens),
            share: None,
            is_fair: false,
        };
        Limits { whole, per_key: self.has_keys.then_some(per_key) }
    }

    fn declaration_of(&self, process: usize) -> Limits {
        let mut limits = self.limits();
        if self.options_differ && process == 0 {
            limits.whole.concurrency = (self.concurrency - 1).max(if self.fallback == 3 { 9 } else { 1 });
            limits.per_key.iter_mut().chain([&mut limits.whole]).for_each(|rules| rules.quotas.truncate(1));
        }
        limits
    }
}

struct Fleet {
    scenario: Scenario,
    /// Each handle has one pool.
    handles: Vec<Handle>,
    pools: Vec<Pool>,
    network: Option<Network>,
    epoch: Instant,
    time: u64,
    dump: Option<mlua::Table>,
    losses_reported: u64,
    random: Rng,
}

impl Fleet {
    fn new(seed: u64, is_in_redis: bool) -> Self {
        let (mut random, epoch) = (Rng::with_seed(seed), Instant::now());
        let scenario = Scenario::new(is_in_redis, &mut random);
        let (hubs, network): (Vec<Shared>, _) = if is_in_redis {
            let remote = |process| Remote::new(scenario.declaration_of(process), scenario.fallback, TIMING, epoch);
            let hubs: Vec<_> = (0..PROCESSES).map(|process| Arc::new(Mutex::new(Hub::new(remote(process))))).collect();
            let network = Network::new(hubs.clone(), TIMING, scenario.trouble == Some(Trouble::BadLink), random.fork());
            (hubs.into_iter().map(|hub| hub as Shared).collect(), Some(network))
        } else {
            (vec![Arc::new(Mutex::new(Hub::new(Local::new(scenario.limits(), epoch))))], None)
        };
        let join = |hub: &Shared| {
            let thread = std::thread::spawn(|| {}).thread().id();
            Handle { id: lock(hub).accounts.handles.add(Box::new(|| {}), thread), hub: Arc::clone(hub) }
        };
        let handles: Vec<_> = hubs.iter().cycle().take(5).map(join).collect();
        let pools = handles.iter().map(|handle| Pool::new(handle.link(0), scenario, random.fork())).collect();
        Self { scenario, handles, pools, network, epoch, time: 0, dump: None, losses_reported: 0, random }
    }

    fn step(&mut self) {
        self.time += 1;
        let (time, now) = (self.time, self.epoch + Duration::from_millis(self.time));
        if let Some(network) = &mut self.network {
            // On a real clock, a call and a start never have the same time.
            let before = now - Duration::from_nanos(10);
            network.is_faulty &= time < WORK;
            match self.scenario.trouble {
                Some(Trouble::Freezes) if time < WORK && self.random.u32(..600) == 0 => {
                    network.freeze(self.random.usize(..PROCESSES), time..time + self.random.u64(..900));
                }
                Some(Trouble::Outage { from, until }) if time == from => network.disconnect_all(until, before),
                Some(Trouble::Loss { dumped_at, .. }) if Some(time) == dumped_at => {
                    self.dump = Some(network.server.dump())
                }
                Some(Trouble::Loss { at, .. }) if time == at => {
                    network.server.restore(self.dump.take());
                    network.disconnect_all(time, before);
                }
                _ => {}
            }
            network.step(time, before);
        }
        // A blocked thread cannot heed the end of a lease, so no thread is blocked where a lease may end.
        let has_no_lease = !self.scenario.is_in_redis || self.scenario.fallback == 2;
        let may_block = !self.scenario.is_simple && time < WORK && has_no_lease;
        for (index, (handle, pool)) in self.handles.iter().zip(&mut self.pools).enumerate() {
            if may_block && self.random.u32(..3000) == 0 {
                pool.blocked_until = time + self.random.u64(..800);
            }
            pool.frozen_for = self.network.as_ref().and_then(|network| network.frozen_for(index % PROCESSES, time));
            if pool.blocked_until <= time && pool.frozen_for.is_none() {
                pool.step(time, now, !handle.take_woken_pools().is_empty(), time < WORK);
            }
            let is_loss = |notice: &Notice| matches!(notice, Notice::Unavailable(cause) if cause != "silent");
            self.losses_reported += handle.take_notices().into_iter().filter(is_loss).count() as u64;
        }
        self.check_slots();
        self.check_promptness();
    }

    fn describe(&self) -> String {
        let of_pool = |(handle, pool): (&Handle, &Pool)| {
            let mut hub = lock(&handle.hub);
            let (wants, holding) = (hub.accounts.wants(2), hub.backend.state().whole.holding);
            format!("\nwaiting {:?}\nrunning {:?}\n{holding:?}\n{wants:?}", pool.waiting.values().next(), pool.running)
        };
        let pools = self.handles.iter().zip(&self.pools).filter(|(_, pool)| !pool.is_done()).map(of_pool);
        self.network.iter().map(|network| network.server.describe()).chain(pools).collect()
    }

    fn run(&mut self) {
        while self.time < WORK || !self.pools.iter().all(Pool::is_done) {
            assert!(self.time < WORK + DRAIN, "a task never ended: {}", self.describe());
            self.step();
        }
        (0..6 * TIMING.lease.as_millis()).for_each(|_| self.step());
        self.check_windows();
        self.check_nothing_is_left();
        self.check_books();
    }
}

/// Returns how many calls were made, and how many tasks lost their lease.
fn simulate(is_in_redis: bool, default_seeds: u64) -> (usize, u64) {
    let chosen = std::env::var("SPILLWAY_FLEETS").unwrap_or(format!("0..{default_seeds}"));
    let (from, to) = chosen.split_once("..").expect("FROM..TO");
    let (mut calls, mut leases_lost) = (0, 0);
    let mut failures = Vec::new();
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        let mut fleet = Fleet::new(seed, is_in_redis);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| fleet.run()));
        calls += fleet.pools.iter().map(|pool| pool.calls.len()).sum::<usize>();
        leases_lost += fleet.pools.iter().map(|pool| pool.leases_lost).sum::<u64>();
        let (time, scenario) = (fleet.time, fleet.scenario);
        // Leaving would read the real clock, which is behind.
        std::mem::forget((fleet.handles, fleet.pools));
        failures.extend(outcome.err().map(|_| format!("seed {seed}, at {time}: {scenario:?}")));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    (calls, leases_lost)
}

#[test]
fn a_fleet_keeps_its_limits_in_trouble() {
    let (calls, leases_lost) = simulate(true, 100);
    assert!(calls > 1000 && leases_lost > 0, "{calls} calls and {leases_lost} lost leases are too few");
}

#[test]
fn threads_keep_their_limits() {
    assert!(simulate(false, 300).0 > 1000);
}
