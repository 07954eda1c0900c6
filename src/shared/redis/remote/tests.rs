//! Leases and outages in virtual time. Each test plays Redis.

use std::time::{Duration, Instant};

use super::Remote;
use crate::scheduler::limits::Rate;
use crate::scheduler::sharing::Returns;
use crate::shared::Limits;
use crate::shared::redis::Timing;
use crate::shared::redis::script::{Answer, Call, Entry, When};
use crate::shared::tests::{Rig, demand, finished};

const LIMITS: Limits = Limits::plain(4, None);
const LEASE: u64 = 10_000;

fn rig(fallback: u64, pools: u32) -> Rig<Remote> {
    let timing = Timing { lease: Duration::from_millis(LEASE) };
    Rig::new(|now: Instant| Remote::new(LIMITS, fallback, timing, now), pools)
}

impl Rig<Remote> {
    /// Redis grants the first so many wants.
    fn call(&mut self, sent_at: u64, answered_at: u64, granted: usize) {
        self.hub.begin_call(self.at(sent_at));
        let mut answer = Answer::default();
        (answer.granted, answer.allowance, answer.has_peers) = ((1..=granted).collect(), Some(2.0), true);
        self.hub.end_call(answer, self.at(answered_at));
    }

    /// Pool 0 holds one permit, by a call sent at 0 and answered at 50.
    fn with_a_permit(mut self) -> Self {
        self.exchange(0, demand(&[1]), 0);
        self.call(0, 50, 1);
        assert_eq!(self.woken(), [0]);
        assert_eq!(self.exchange(0, demand(&[1]), 50).grants, [1]);
        self
    }

    fn has_lost_lease(&mut self, time: u64) -> bool {
        self.hub.check_lease(self.at(time));
        self.exchange(0, demand(&[]), time).lease_lost
    }
}

#[test]
fn a_lease_runs_from_when_its_call_was_sent() {
    let mut rig = rig(0, 1).with_a_permit();
    assert!(!rig.has_lost_lease(LEASE - 1));
    assert!(rig.has_lost_lease(LEASE));
    assert_eq!(rig.woken(), [0]);
}

#[test]
fn an_answer_renews_the_lease_unless_it_comes_too_late() {
    for (answered_at, is_lost) in [(LEASE - 1, false), (LEASE, true)] {
        let mut rig = rig(0, 1).with_a_permit();
        rig.call(9_000, answered_at, 0);
        assert_eq!(rig.has_lost_lease(9_000 + LEASE - 1), is_lost);
    }
}

#[test]
fn an_outage_ends_the_lease_only_without_a_fallback() {
    for (fallback, is_lost) in [(0, true), (1, false)] {
        let mut rig = rig(fallback, 1).with_a_permit();
        rig.hub.lose_reach("down".into(), rig.at(100));
        assert!(!rig.has_lost_lease(LEASE - 1));
        assert_eq!(rig.has_lost_lease(LEASE), is_lost);
    }
}

#[test]
fn a_grant_is_void_if_the_lease_ends_before_it_is_heard_or_collected() {
    for heard_at in [LEASE - 1, LEASE] {
        let mut rig = rig(0, 1);
        rig.exchange(0, demand(&[1]), 0);
        rig.call(0, heard_at, 1);
        rig.hub.check_lease(rig.at(LEASE));
        assert_eq!(rig.exchange(0, demand(&[1]), LEASE).grants.len(), 0);
        let Call { held, reserved, .. } = rig.hub.begin_call(rig.at(LEASE)).call;
        assert_eq!((held, reserved), (0, None));
    }
}

#[test]
fn a_freed_permit_is_passed_on_only_while_the_allowance_is_trusted() {
    for (time, grants) in [(99, 1), (100, 0)] {
        let mut rig = rig(0, 1).with_a_permit();
        assert_eq!(rig.exchange(0, finished(&[1]), time).grants.len(), grants);
    }
}

#[test]
fn starts_that_a_failed_call_carried_are_reported_again_with_their_age() {
    let mut rig = rig(0, 1).with_a_permit();
    let (rate, now) = (Rate { limit: 5, interval: 1000.0, burst: None }, rig.at(50));
    rig.hub.backend.state.set_limits(Limits::plain(4, Some(rate)), now);
    let mut started = demand(&[]);
    started.returns = Returns { weight: 0, started: 1, unstarted: 0 };
    rig.exchange(0, started, 60);
    let first = rig.hub.begin_call(rig.at(70)).call;
    rig.hub.lose_reach("down".into(), rig.at(80));
    let second = rig.hub.begin_call(rig.at(90)).call;
    assert_eq!(second.spent_serial, Some(first.serial));
    assert!(matches!(second.spent.unwrap().entries[..], [Entry { when: When::Age(30.0), amount: 1.0, .. }]));
}

#[test]
fn after_an_outage_a_want_is_shown_as_soon_as_the_fallback_allows_it() {
    let mut rig = rig(4, 1).with_a_permit();
    let (rate, now) = (Rate { limit: 1, interval: 300.0, burst: None }, rig.at(50));
    rig.hub.backend.state.set_limits(Limits::plain(4, Some(rate)), now);
    rig.hub.lose_reach("down".into(), rig.at(100));
    rig.exchange(0, finished(&[1]), 1000);
    rig.call(1010, 1020, 0);
    rig.call(1020, 1030, 0);
    assert_eq!(rig.hub.backend.next_call.due(), rig.at(1300));
    assert!(rig.hub.begin_call(rig.at(1299)).call.wants.is_none());
    assert!(rig.hub.begin_call(rig.at(1300)).call.wants.is_some());
}

#[test]
fn a_process_that_was_frozen_asks_for_no_pause_and_one_that_was_cut_off_does() {
    for is_cut_off in [false, true] {
        let mut rig = rig(0, 1).with_a_permit();
        if is_cut_off {
            rig.hub.lose_reach("down".into(), rig.at(100));
        }
        assert_eq!(rig.hub.begin_call(rig.at(2 * LEASE)).call.pause > 0.0, is_cut_off);
    }
}

#[test]
fn a_grant_that_is_not_collected_goes_back_in_a_quarter_of_a_second() {
    let mut rig = rig(0, 1);
    rig.exchange(0, demand(&[1, 1, 1]), 0);
    rig.call(0, 0, 2);
    assert_eq!(rig.hub.tick(rig.at(249)), Some(rig.at(250)));
    assert_eq!(rig.hub.begin_call(rig.at(249)).call.held, 2);
    let report = rig.hub.begin_call(rig.at(250)).call;
    assert!(report.held == 0 && report.wants.is_none());
}

#[test]
fn a_grant_wakes_one_pool_of_many() {
    let mut rig = rig(0, 1000);
    (0..1000).for_each(|pool| drop(rig.exchange(pool, demand(&[1]), 0)));
    for pool in 0..1000 {
        rig.call(1, 1, 1);
        assert_eq!(rig.woken(), [pool]);
    }
}
