//! What a key remembers, at sizes that the random programs do not reach.

use super::{PLAIN, decisions_at, settings};
use crate::scheduler::limits::Rate;
use crate::scheduler::message::{Command, Decision, KeySettings, NEVER, Settings};
use crate::scheduler::{KEPT_ENTRIES, Scheduler};
use crate::stats::Outcome;

#[test]
fn a_key_keeps_its_rate_when_a_large_queue_is_cleared() {
    let per_key = Some(KeySettings { rate: Some(Rate { limit: 1, interval: 1000.0 }), ..KeySettings::UNLIMITED });
    let mut pool = Scheduler::new(Settings { per_key, max_queue: 10_000, ..settings(1) }, 1, 0.0);
    (0..2000).for_each(|ticket| pool.handle(Command::Submit { ticket, terms: PLAIN, kind: 0, key: 1 }));
    let [Decision::Start { run, .. }] = decisions_at(&mut pool, 0.0)[..] else { panic!("one task starts") };
    pool.handle(Command::Called { run, at: 0.0, times_out_at: NEVER });
    pool.handle(Command::Finish { run, outcome: Outcome::Fulfilled });
    pool.handle(Command::Clear);
    assert_eq!(decisions_at(&mut pool, 1.0).len(), 1999);

    pool.handle(Command::KeyIdle { key: 1, spell: 7 });
    assert!(decisions_at(&mut pool, 999.0).is_empty());
    assert!(matches!(decisions_at(&mut pool, 1000.0)[..], [Decision::Forget { key: 1, spell: 7 }]));
    assert!(pool.queue.largest_table() <= KEPT_ENTRIES);
}
