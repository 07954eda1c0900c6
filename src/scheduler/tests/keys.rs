//! A key's limits, in cases that the random programs seldom or never reach.

use super::pool::Pool;
use super::{PLAIN, settings, windows};
use crate::scheduler::KEPT_ENTRIES;
use crate::scheduler::limits::{Rate, UNIT_COST};
use crate::scheduler::protocol::{Command, Decision, KeySettings, NEVER, Request, Settings};

#[test]
fn a_key_keeps_its_rate_when_a_large_queue_is_cleared() {
    let windows = windows(Some(Rate { limit: 1, interval: 1000.0, burst: None }), [None; 2]);
    let per_key = Some(KeySettings { windows, ..KeySettings::UNLIMITED });
    let mut pool = Pool::new(Settings { per_key, max_queue: 10_000, ..settings(1) });
    let first = pool.start(1);
    (1..2000).for_each(|_| _ = pool.submit(PLAIN, 1));
    pool.send(Command::Called { task: first.id, at: 0.0, times_out_at: NEVER });
    pool.fulfil(first);
    assert_eq!(pool.send(Command::Clear)[1999..], [Decision::Affected { count: 1999 }]);
    assert!(pool.scheduler.tasks.capacity() <= KEPT_ENTRIES);

    let late = pool.submit(PLAIN, 1);
    pool.advance(999.0);
    assert_eq!(pool.starts_of(late), 0);
    pool.send(Command::Cancel { task: late.id });
    assert_eq!(pool.advance(1.0), [Decision::ForgetKey { key: 1 }]);
}

#[test]
fn a_retry_that_has_been_cut_short_no_longer_holds_its_key_back() {
    let mut pool = Pool::new(Settings { per_key: Some(KeySettings::UNLIMITED), ..settings(2) });
    let task = pool.submit(Request { deadline: 150.0, ..PLAIN }, 1).id;
    pool.send(Command::Cooldown { key: 1, duration: 100.0, is_shared: false });
    assert_eq!(pool.send(Command::CheckCooldown { task, until: NEVER }), [Decision::Defer { task }]);
    let waiter = pool.submit(PLAIN, 1);
    pool.advance(150.0);
    assert_eq!(pool.starts_of(waiter), 1);
}

#[test]
fn a_reserved_slot_in_a_pause_sees_its_keys_quota_come_back() {
    let windows = windows(None, [Some(Rate { limit: 2, interval: 10.0, burst: None }), None]);
    let per_key = Some(KeySettings { windows, ..KeySettings::UNLIMITED });
    let mut pool = Pool::new(Settings { per_key, ..settings(1) });
    pool.scheduler.share();
    let (request, cost) = (PLAIN, Some(Box::new(UNIT_COST.map(|amount| 2.0 * amount))));
    pool.send(Command::Submit {
        request,
        kind: 0,
        weight: 1,
        key: 1,
        parent: None,
        cost,
        backlog: None,
        key_update: None,
    });
    pool.send(Command::Charge { key: 1, amounts: Box::new(*UNIT_COST), at: 0.0, key_update: None });
    pool.set_paused(true);
    pool.submit(Request { priority: 1.0, ..PLAIN }, 1);
    assert!(!pool.scheduler.awaits_permits());
    pool.advance(10.0);
    assert!(pool.scheduler.awaits_permits());
}
