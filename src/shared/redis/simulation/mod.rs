//! Seeded fleets in virtual time: real schedulers, hubs and script, over a link that delays, drops and repeats. The
//! same pools also run on a process limit. `SPILLWAY_FLEETS=FROM..TO` chooses the seeds.

mod judge;
mod network;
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

#[derive(Clone, Copy, Debug)]
struct Scenario {
    is_in_redis: bool,
    /// The tasks are plain, no window binds and the link is sound, so whatever fits must start soon.
    is_simple: bool,
    fallback: u64,
    concurrency: u64,
    rate: Option<Rate>,
    has_quotas: bool,
    tokens: Rate,
    has_keys: bool,
    key_concurrency: u64,
    key_rate: Option<Rate>,
    key_tokens: Rate,
    arrival_gap: u32,
}

impl Scenario {
    fn new(is_in_redis: bool, random: &mut Rng) -> Self {
        let is_simple = random.u32(..4) == 0;
        let mut rate = |least: u64| match random.bool() && !is_simple {
            true => Rate { limit: random.u64(least..4 * least), interval: random.u32(50..600).into(), burst: None },
            false => AUDIT,
        };
        let (rate, tokens, key_rate, key_tokens) = (rate(8), rate(150), rate(2), rate(40));
        Self {
            is_in_redis,
            is_simple,
            fallback: if is_in_redis && random.u32(..4) == 0 { 2 } else { 0 },
            concurrency: random.u64(1..16),
            rate: Some(rate).filter(|_| random.bool()),
            has_quotas: random.bool(),
            tokens,
            has_keys: random.u32(..3) > 0,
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
            is_fair: false,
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
}

struct Fleet {
    scenario: Scenario,
    /// Each handle has one pool.
    handles: Vec<Handle>,
    pools: Vec<Pool>,
    network: Option<Network>,
    epoch: Instant,
    time: u64,
    random: Rng,
}

impl Fleet {
    fn new(seed: u64, is_in_redis: bool) -> Self {
        let (mut random, epoch) = (Rng::with_seed(seed), Instant::now());
        let scenario = Scenario::new(is_in_redis, &mut random);
        let (hubs, network): (Vec<Shared>, _) = if is_in_redis {
            let new =
                |_| Arc::new(Mutex::new(Hub::new(Remote::new(scenario.limits(), scenario.fallback, TIMING, epoch))));
            let hubs: Vec<_> = (0..3).map(new).collect();
            let network = Network::new(hubs.clone(), TIMING, !scenario.is_simple, random.fork());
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
        Self { scenario, handles, pools, network, epoch, time: 0, random }
    }

    fn step(&mut self) {
        self.time += 1;
        let (time, now) = (self.time, self.epoch + Duration::from_millis(self.time));
        if let Some(network) = &mut self.network {
            network.is_faulty &= time < WORK;
            network.step(time, now);
        }
        // A blocked thread cannot heed the end of a lease, so no thread is blocked where a lease may end.
        let may_block =
            !self.scenario.is_simple && time < WORK && (!self.scenario.is_in_redis || self.scenario.fallback > 0);
        for (handle, pool) in self.handles.iter().zip(&mut self.pools) {
            if may_block && self.random.u32(..3000) == 0 {
                pool.blocked_until = time + self.random.u64(..800);
            }
            if pool.blocked_until <= time {
                pool.step(time, now, !handle.take_woken_pools().is_empty(), time < WORK);
            }
            for notice in handle.take_notices() {
                assert!(!matches!(notice, Notice::Unavailable(cause) if cause != "silent"), "a loss was reported");
            }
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
        self.handles.iter().zip(&self.pools).filter(|(_, pool)| !pool.is_done()).map(of_pool).collect()
    }

    fn run(&mut self) {
        while self.time < WORK || !self.pools.iter().all(Pool::is_done) {
            assert!(self.time < WORK + DRAIN, "a task never ended: {}", self.describe());
            self.step();
        }
        (0..6 * TIMING.lease.as_millis()).for_each(|_| self.step());
        self.check_windows();
        self.check_nothing_is_left();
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
fn a_fleet_keeps_its_limits_over_a_bad_link() {
    let (calls, leases_lost) = simulate(true, 80);
    assert!(calls > 1000 && leases_lost > 0, "{calls} calls and {leases_lost} lost leases are too few");
}

#[test]
fn threads_keep_their_limits() {
    assert!(simulate(false, 300).0 > 1000);
}
