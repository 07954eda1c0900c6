//! How the keys of a fair limit divide it.

use super::division::{OPEN, costing, quota, rate};
use super::traffic::{STREAM, Stream, play};
use crate::scheduler::protocol::{KeyId, NO_KEY};
use crate::shared::limits::{Limits, Rules};

const SLOTS: Rules = Rules { concurrency: 10, rate: None, quotas: Vec::new(), share: None, is_fair: false };

fn fair(whole: Rules) -> Limits {
    Limits { whole, per_key: Some(Rules { is_fair: true, ..OPEN }) }
}

/// One stream through a pool of its own, and another through five more.
fn one_and_five(one: Stream, five: Stream) -> Vec<Stream> {
    [one].into_iter().chain((1..=5).map(|pool| Stream { pool, ..five })).collect()
}

fn lasting(key: KeyId, duration: u64) -> Stream {
    Stream { key, duration, ..STREAM }
}

/// Checks the first stream's part of all that was used, to within three points. Returns all that was used.
#[track_caller]
fn assert_part(expected: f64, limits: Limits, streams: &[Stream], amount: fn(&Stream) -> f64) -> f64 {
    let starts = play(limits, false, streams);
    let used: Vec<_> = starts.iter().zip(streams).map(|(starts, stream)| starts * amount(stream)).collect();
    let total = used.iter().sum::<f64>();
    assert!((used[0] / total - expected).abs() <= 0.03, "{} of {used:?}", used[0] / total);
    total
}

#[test]
fn a_key_gains_no_quota_by_more_pools_or_costlier_tasks() {
    // With six slots, the cheap key can take only a small part of a window at once.
    for slots in [200, 6] {
        for (one, five) in [(1.0, 10.0), (10.0, 1.0), (5.0, 5.0)] {
            let of = |key, cost| Stream { slots, duration: 2, ..costing(key, cost) };
            let total = assert_part(0.5, fair(quota(200)), &one_and_five(of(1, one), of(2, five)), |it| it.cost);
            assert!(total >= 0.95 * 200.0 * 40.0, "only {total} is used");
        }
    }
}

#[test]
fn keys_in_one_pool_divide_a_quota_though_the_pool_is_not_fair() {
    for slots in [200, 8] {
        let streams = [costing(1, 10.0), costing(2, 1.0)].map(|stream| Stream { slots, ..stream });
        assert_part(0.5, fair(quota(200)), &streams, |it| it.cost);
    }
}

#[test]
fn a_key_is_not_hidden_behind_the_backlog_of_one_that_has_other_pools_too() {
    let mut streams = one_and_five(costing(1, 1.0), costing(2, 10.0));
    streams.push(costing(2, 10.0));
    assert_part(0.5, fair(quota(200)), &streams, |it| it.cost);
}

#[test]
fn a_key_pays_what_its_tasks_turn_out_to_cost() {
    for estimate in [1.0, 20.0] {
        let streams = one_and_five(costing(1, 2.0), Stream { estimate, ..costing(2, 10.0) });
        assert_part(0.5, fair(quota(200)), &streams, |it| it.cost);
    }
}

#[test]
fn a_key_gains_no_starts_by_more_pools() {
    assert_part(0.5, fair(rate(20)), &one_and_five(lasting(1, 10), lasting(2, 1)), |_| 1.0);
}

#[test]
fn a_key_gains_no_slot_time_by_more_pools_or_longer_tasks() {
    for (one, five) in [(2, 20), (20, 2)] {
        assert_part(0.5, fair(SLOTS), &one_and_five(lasting(1, one), lasting(2, five)), |it| it.duration as f64);
    }
}

#[test]
fn keys_divide_by_their_shares_and_tasks_without_a_key_have_a_share_of_one() {
    for whole in [SLOTS, rate(20), quota(20)] {
        let large = Stream { share: Some(3.0), ..lasting(1, 3) };
        assert_part(0.75, fair(whole.clone()), &one_and_five(large, lasting(2, 3)), |_| 1.0);
        let limits = Limits { whole, per_key: Some(Rules { is_fair: true, share: Some(4.0), ..OPEN }) };
        assert_part(0.2, limits, &one_and_five(lasting(NO_KEY, 3), lasting(2, 3)), |_| 1.0);
    }
}

#[test]
fn a_key_that_comes_late_has_saved_nothing_up() {
    for whole in [SLOTS, quota(20)] {
        let late = Stream { begins_at: 1300, ..lasting(1, 3) };
        assert_part(0.25, fair(whole), &one_and_five(late, lasting(2, 3)), |_| 1.0);
    }
}

#[test]
fn priority_goes_before_fair_shares() {
    for whole in [SLOTS, rate(140), quota(20)] {
        let urgent = Stream { priority: 1.0, ..lasting(1, 3) };
        let starts = play(fair(whole), false, &one_and_five(urgent, lasting(2, 3)));
        assert!(starts[0] > 0.0 && starts[1..] == [0.0; 5], "{starts:?}");
    }
}

#[test]
fn a_stream_of_new_keys_starves_nobody() {
    for whole in [SLOTS, quota(100)] {
        let new = Stream { pool: 1, has_new_keys: true, ..lasting(1, 5) };
        let starts = play(fair(whole), false, &[lasting(1, 5), new]);
        // The limit sees 64 of the new keys at a time.
        assert!(starts[0] >= starts[1] / 100.0, "{starts:?}");
    }
}
