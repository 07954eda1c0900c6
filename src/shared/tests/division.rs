//! Who gets how much of a limit that is always wanted.

use super::traffic::{STREAM, Stream, TOKENS, play};
use crate::scheduler::limits::Rate;
use crate::scheduler::protocol::{KeyId, UNLIMITED};
use crate::shared::limits::{Limits, Rules};

pub const OPEN: Rules = Rules { concurrency: UNLIMITED, rate: None, quotas: Vec::new(), share: None, is_fair: false };

fn window(limit: u64) -> Rate {
    Rate { limit, interval: 50.0, burst: None }
}

pub fn rate(limit: u64) -> Rules {
    Rules { rate: Some(window(limit)), ..OPEN }
}

pub fn quota(limit: u64) -> Rules {
    Rules { quotas: vec![(TOKENS.into(), window(limit))], ..OPEN }
}

pub fn costing(key: KeyId, cost: f64) -> Stream {
    Stream { key, estimate: cost, cost, ..STREAM }
}

/// Checks the first stream's part of all that was used, to within five points.
#[track_caller]
fn assert_part(expected: f64, starts: &[f64], streams: &[Stream], amount: fn(&Stream) -> f64) {
    let used: Vec<_> = starts.iter().zip(streams).map(|(starts, stream)| starts * amount(stream)).collect();
    let part = used[0] / used.iter().sum::<f64>();
    assert!((part - expected).abs() <= 0.05, "{part} of {used:?}");
}

#[test]
fn a_fair_pool_divides_a_shared_quota() {
    for per_key in [None, Some(OPEN)] {
        for costly in [costing(1, 1000.0), Stream { estimate: 100.0, ..costing(1, 1000.0) }] {
            let streams = [costly, costing(2, 100.0)];
            let starts = play(Limits { whole: quota(10_000), per_key: per_key.clone() }, true, &streams);
            assert_part(0.5, &starts, &streams, |stream| stream.cost);
        }
    }
}

#[test]
fn a_fair_pool_divides_a_shared_rate() {
    for per_key in [None, Some(OPEN)] {
        let streams = [Stream { duration: 10, ..costing(1, 1.0) }, costing(2, 1.0)];
        assert_part(0.5, &play(Limits { whole: rate(20), per_key }, true, &streams), &streams, |_| 1.0);
    }
}

#[test]
fn the_highest_priority_gets_all_of_what_is_scarce_and_equals_take_turns() {
    let slots = Rules { concurrency: 4, ..OPEN };
    // More opens at once of the rate than the urgent pools show.
    for rules in [slots, rate(140), quota(10)] {
        for limits in [Limits { whole: rules.clone(), per_key: None }, Limits { whole: OPEN, per_key: Some(rules) }] {
            let of = |pool, priority| Stream { pool, priority, key: 1, ..STREAM };
            let starts = play(limits.clone(), false, &[of(0, 0.0), of(1, 10.0), of(2, 0.0), of(3, 10.0)]);
            assert_eq!([starts[0], starts[2]], [0.0; 2], "{starts:?} of {limits:?}");
            assert!(starts[1] + starts[3] > 0.0);
            if limits.per_key.is_none() {
                assert_part(0.5, &[starts[1], starts[3]], &[STREAM; 2], |_| 1.0);
            }
        }
    }
}
