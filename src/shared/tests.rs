//! A hub in virtual time, without schedulers.

mod division;
mod fairness;
mod traffic;

use std::time::{Duration, Instant};

use super::accounts::{GRANT_KEPT, Inbox};
use super::handles::HandleId;
use super::process::Local;
use super::{Backend, Hub, Limits, PoolId};
use crate::scheduler::limits::Rate;
use crate::scheduler::queue::Rank;
use crate::scheduler::sharing::{Demand, Returns};

impl<B: Backend> Hub<B> {
    /// The exchange of a pool that collects all its grants at once.
    pub fn exchange(&mut self, account: usize, demand: Demand, now: Instant) -> Inbox {
        self.report(account, demand, now);
        self.collect(account, usize::MAX, now)
    }
}

/// A hub with one handle, whose pools have the same ids as their accounts. Times are in milliseconds.
pub struct Rig<B> {
    pub hub: Hub<B>,
    handle: HandleId,
    epoch: Instant,
}

impl<B: Backend> Rig<B> {
    pub fn new(backend: impl FnOnce(Instant) -> B, pools: u32) -> Self {
        let epoch = Instant::now();
        let mut hub = Hub::new(backend(epoch));
        let handle = hub.admit(Box::new(|| {}));
        (0..pools).for_each(|pool| assert_eq!(hub.accounts.open(handle, pool), pool as usize));
        Self { hub, handle, epoch }
    }

    pub fn at(&self, time: u64) -> Instant {
        self.epoch + Duration::from_millis(time)
    }

    pub fn exchange(&mut self, pool: PoolId, demand: Demand, time: u64) -> Inbox {
        self.hub.exchange(pool as usize, demand, self.at(time))
    }

    pub fn woken(&mut self) -> Vec<PoolId> {
        self.hub.accounts.handles.take_woken_pools(self.handle)
    }
}

pub fn demand(wants: &[u64]) -> Demand {
    let (returns, queued) = (Returns::default(), wants.len() as u64);
    Demand { returns, wants: wants.iter().copied().map(Into::into).collect(), queued, ..Demand::default() }
}

/// The demand of a pool that has run one task of weight 1.
pub fn finished(wants: &[u64]) -> Demand {
    Demand { returns: Returns { weight: 1, started: 1, unstarted: 0 }, ..demand(wants) }
}

fn with_priority(priority: f64, mut demand: Demand) -> Demand {
    demand.wants.iter_mut().filter(|want| want.weight > 0).for_each(|want| want.rank = Rank::of(priority));
    demand
}

fn local(concurrency: u64, rate: Option<Rate>, pools: u32) -> Rig<Local> {
    Rig::new(|now| Local::new(Limits::plain(concurrency, rate), now), pools)
}

/// The window is spent until 1000, and each pool wants one permit.
fn behind_a_rate(limit: u64, pools: u32) -> Rig<Local> {
    let mut rig = local(100, Some(Rate { limit, interval: 1000.0, burst: None }), pools);
    for _ in 0..limit {
        rig.exchange(0, demand(&[1]), 0);
        rig.exchange(0, finished(&[]), 0);
    }
    (0..pools).for_each(|pool| drop(rig.exchange(pool, demand(&[1]), 0)));
    rig
}

#[test]
fn a_freed_permit_wakes_only_the_next_pool() {
    let mut rig = local(1, None, 1000);
    (0..1000).for_each(|pool| drop(rig.exchange(pool, demand(&[1]), 0)));
    for pool in (0..1000).cycle().take(3000) {
        let next = (pool + 1) % 1000;
        rig.exchange(pool, finished(&[1]), 0);
        assert_eq!(rig.woken(), [next]);
        assert_eq!(rig.exchange(next, demand(&[1]), 0).grants, [1]);
    }
}

#[test]
fn under_a_rate_one_pool_keeps_the_timer() {
    let mut rig = behind_a_rate(1, 1000);
    rig.woken();
    for pool in 0..999 {
        let time = u64::from(pool + 1) * 1000;
        assert_eq!(rig.exchange(pool, demand(&[1]), time - 1).ask_again_at, Some(rig.at(time)));
        assert_eq!(rig.exchange(pool + 1, demand(&[1]), time - 1).ask_again_at, None);
        assert_eq!(rig.exchange(pool, demand(&[1]), time).grants, [1]);
        assert_eq!(rig.exchange(pool, finished(&[1]), time).ask_again_at, None);
        assert_eq!(rig.woken(), [pool, pool + 1]);
    }
}

#[test]
fn the_timer_passes_on_when_its_pool_stops_waiting() {
    let mut rig = behind_a_rate(1, 3);
    rig.woken();
    rig.exchange(0, demand(&[]), 1);
    assert_eq!(rig.woken(), [1]);
    rig.hub.accounts.remove(1, rig.at(2));
    rig.hub.distribute(rig.at(2));
    assert_eq!(rig.woken(), [2]);
    assert_eq!(rig.exchange(2, demand(&[1]), 2).ask_again_at, Some(rig.at(1000)));
}

#[test]
fn each_thread_keeps_a_timer_in_case_another_is_blocked() {
    let mut rig = behind_a_rate(1, 2);
    let thread = std::thread::spawn(|| {}).thread().id();
    let handle = rig.hub.accounts.handles.add(Box::new(|| {}), thread);
    let account = rig.hub.accounts.open(handle, 0);
    assert_eq!(rig.hub.exchange(account, demand(&[1]), rig.at(0)).ask_again_at, Some(rig.at(1000)));
}

#[test]
fn a_pool_without_the_timer_is_woken_for_a_grant_that_it_collects_by_chance() {
    let mut rig = behind_a_rate(2, 2);
    rig.woken();
    assert_eq!(rig.exchange(1, demand(&[1]), 1000).grants, [1]);
    assert_eq!(rig.woken(), [0, 1]);
}

#[test]
fn wants_and_totals_follow_random_use() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rig = local(1, None, 8);
        let mut lists = vec![Vec::new(); 8];
        for _ in 0..40 {
            let pool = random.usize(..8);
            lists[pool] = (0..random.usize(..4)).map(|_| random.u64(..4)).collect();
            lists[pool].sort_by_key(|weight| *weight > 0);
            let demand = with_priority(random.u8(..3).into(), demand(&lists[pool]));
            rig.hub.accounts.set_demand(pool, demand, rig.at(0));
        }
        let (all, now) = (lists.concat(), rig.at(0));
        let accounts = &mut rig.hub.accounts;
        assert_eq!(accounts.totals(now).queued, all.len() as u64, "seed {seed}");
        let most = random.usize(..20);
        let (foretold, mut served) =
            (Vec::from_iter(accounts.wants(most).into_iter().map(|(_, want)| want)), Vec::new());
        while let Some((account, want)) = accounts.next_want() {
            served.push(want.weight);
            accounts.grant(account, Some(0), want, now);
        }
        assert_eq!(foretold, served[..most.min(all.len())].to_vec(), "seed {seed}");
        let totals = accounts.totals(now);
        assert_eq!((totals.running, totals.queued), (all.iter().sum(), 0), "seed {seed}");
    }
}

#[test]
fn a_retry_goes_before_any_priority() {
    let mut rig = behind_a_rate(1, 2);
    rig.exchange(0, with_priority(10.0, demand(&[1])), 1);
    assert_eq!(rig.exchange(1, demand(&[0]), 1000).grants, [0]);
}

#[test]
fn an_urgent_pool_that_is_blocked_holds_others_up_only_until_its_grant_goes_back() {
    let mut rig = behind_a_rate(2, 2);
    rig.exchange(0, with_priority(10.0, demand(&[1])), 1);
    let waits = rig.exchange(1, Demand { single_try: Some(1), ..demand(&[1]) }, 1000);
    assert_eq!((waits.grants.len(), waits.single_tries_answered), (0, 0));
    let later = 1000 + GRANT_KEPT.as_millis() as u64;
    rig.exchange(1, demand(&[1]), later);
    assert_eq!(rig.exchange(1, demand(&[1]), later).grants, [1]);
}
