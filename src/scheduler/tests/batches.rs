//! A batch's own limit, beside the pool's.

use super::pool::Pool;
use super::{CANCELLED, ONE_AT_A_TIME, PLAIN, settings};
use crate::scheduler::protocol::{BatchSettings, Command, Decision, KeySettings, NEVER, NO_KEY, Settings};
use crate::scheduler::queue::Order;

#[test]
fn a_full_batch_keeps_nobody_from_a_permit() {
    let mut pool = Pool::new(settings(3));
    pool.scheduler.share();
    let batch = pool.open_batch(BatchSettings { concurrency: 2, ..ONE_AT_A_TIME }, None);
    let grant = |pool: &mut Pool, weight: u64| {
        assert_eq!(pool.scheduler.take_demand(1).wants, [weight]);
        pool.scheduler.grant(weight.into());
        pool.send(Command::Query);
    };
    let first = pool.feed(batch, 2, NO_KEY);
    grant(&mut pool, 2);
    let (second, task) = (pool.feed(batch, 2, NO_KEY), pool.submit(PLAIN, NO_KEY));
    grant(&mut pool, 1);
    assert_eq!([first, second, task].map(|it| pool.starts_of(it)), [1, 0, 1]);
}

#[test]
fn a_nested_batch_goes_past_an_item_that_its_key_keeps_from_borrowing() {
    let per_key = Some(KeySettings { concurrency: 2, ..KeySettings::UNLIMITED });
    let mut pool = Pool::new(Settings { per_key, ..settings(2) });
    let [_, parent] = [1, NO_KEY].map(|key| pool.start(key));
    // The key has room for this one, but not for the heavier item.
    pool.submit(PLAIN, 1);
    let settings = BatchSettings { concurrency: 2, read_ahead: 10, has_own_keys: true, is_consumed: true };
    let batch = pool.open_batch(settings, Some(parent));
    let [first, held] = [(1, NO_KEY), (2, 1)].map(|(weight, key)| pool.feed(batch, weight, key));
    pool.fulfil(first);
    let [.., last] = [(2, 1), (2, 1), (1, NO_KEY)].map(|(weight, key)| pool.feed(batch, weight, key));
    assert_eq!([held, last].map(|it| pool.starts_of(it)), [0, 1]);
}

#[test]
fn a_batch_with_a_thousand_retries_without_slots_reads_no_further() {
    let mut pool = Pool::new(settings(1));
    let batch = pool.open_batch(ONE_AT_A_TIME, None);
    for _ in 0..999 {
        let item = pool.feed(batch, 1, NO_KEY);
        pool.retry(item, 100.0, false);
    }
    let [thousandth, next] = [(); 2].map(|()| pool.feed(batch, 1, NO_KEY));
    let read = Decision::Read { batch: batch.id };
    assert!(!pool.retry(thousandth, 100.0, false).contains(&read));
    assert_eq!(pool.starts_of(next), 1);
    assert!(pool.end(thousandth, CANCELLED).contains(&read));
}

#[test]
fn a_retry_without_a_slot_borrows_from_a_task_that_comes_to_await_its_batch() {
    let mut pool = Pool::new(settings(1));
    let batch = pool.open_batch(ONE_AT_A_TIME, None);
    let item = pool.feed(batch, 1, NO_KEY);
    pool.retry(item, 10.0, false);
    let reader = pool.start(NO_KEY);
    pool.send(Command::Nest { batch: batch.id, parent: reader.id });
    pool.advance(10.0);
    assert_eq!(pool.starts_of(item), 2);
}

#[test]
fn items_that_await_permits_start_in_order_while_the_newest_go_first() {
    let mut pool = Pool::new(Settings { order: Order::AdaptiveLifo, ..settings(10) });
    pool.scheduler.share();
    let grant = |pool: &mut Pool| {
        assert!(pool.scheduler.grant(1.into()));
        pool.send(Command::Query);
    };
    let batch = pool.open_batch(BatchSettings { concurrency: 10, ..ONE_AT_A_TIME }, None);
    pool.feed(batch, 1, 1);
    grant(&mut pool);
    pool.submit(PLAIN, 2);
    pool.advance(100.0);
    // This task stands before the earlier item in that one's key.
    pool.submit(PLAIN, 1);
    let items = [1, 3].map(|key| pool.feed(batch, 1, key));
    grant(&mut pool);
    assert_eq!(items.map(|it| pool.starts_of(it)), [1, 0]);
}

#[test]
fn an_item_that_a_cooldown_has_caught_is_not_passed_when_its_batch_gets_a_higher_priority() {
    let mut pool = Pool::new(Settings { per_key: Some(KeySettings::UNLIMITED), ..settings(1) });
    let parent = pool.start(NO_KEY);
    let batch = pool.open_batch(BatchSettings { concurrency: 2, ..ONE_AT_A_TIME }, Some(parent));
    let [caught, next] = [(); 2].map(|()| pool.feed(batch, 1, 1));
    pool.send(Command::Cooldown { key: 1, duration: 10.0, is_shared: false });
    pool.send(Command::CheckCooldown { task: caught.id, until: NEVER });
    pool.send(Command::SetPriority { id: batch.id, is_batch: true, priority: 1.0 });
    pool.advance(10.0);
    assert_eq!([caught, next].map(|it| pool.starts_of(it)), [2, 0]);
}
