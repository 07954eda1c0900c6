//! What breaks a pool, and that it breaks no other.

use super::{Wire, Written, join, open_with_one_task, send};
use crate::binding::Fault;
use crate::binding::codes::Command::*;
use crate::binding::codes::{Layout, Mode};

const INFINITY: f64 = f64::INFINITY;
const BATCH: Written = (OpenBatch, &[0.0, 0.0, INFINITY, INFINITY, 0.0, 1.0, 0.0, 1.0, 0.0]);
const TWO_ITEMS: Written = (Supply, &[0.0, 2.0, 0.0, 1.0, 0.0]);
const RETRY: Written = (Retry, &[0.0, 1.0, 0.0, 2.0, 0.0, 0.0, -1.0]);

#[test]
fn a_command_about_what_is_not_there_breaks_its_own_pool_for_good() {
    let cases: [(&[Written], _); 9] = [
        (&[(Fulfil, &[1.0])], "no such run"),
        (&[(Fulfil, &[0.0]), (Fulfil, &[0.0])], "no such run"),
        (&[(Fulfil, &[0.0]), (Submit, &[0.0]), (Fulfil, &[0.0])], "no such run"),
        (&[(Fulfil, &[0.0]), RETRY], "no such run"),
        (&[(Submit, &[0.0]), (Submit, &[0.0])], "the ticket is in use"),
        (&[(Submit, &[4e9])], "a ticket was skipped"),
        (&[(Submit, &[0.0]), (EndBatch, &[0.0])], "the ticket is no batch"),
        (&[(Submit, &[0.0]), TWO_ITEMS], "the ticket is no batch"),
        (&[BATCH, TWO_ITEMS, TWO_ITEMS], "the batch still has items"),
    ];
    for (commands, complaint) in cases {
        let mut wire = Wire::new();
        open_with_one_task(&mut wire, 0, None);
        open_with_one_task(&mut wire, 1, None);
        assert_eq!(send(&mut wire, 0, commands), Err(Fault::Malformed(complaint)));
        assert_eq!(send(&mut wire, 0, &[]), Err(Fault::Malformed(complaint)));
        assert_eq!(send(&mut wire, 1, &[(Fulfil, &[0.0])]), Ok(()));
    }
}

#[test]
fn a_bad_mode_breaks_the_pool_whose_commands_were_lost() {
    let mut wire = Wire::new();
    open_with_one_task(&mut wire, 0, None);
    wire.write(0, Mode::Apply, 0.0, &[]);
    wire.memory[Layout::Mode as usize] = 9.0;
    assert_eq!(wire.exchange(), Err(Fault::Malformed("unknown code")));
    assert_eq!(send(&mut wire, 0, &[]), Err(Fault::Malformed("unknown code")));
}

#[test]
fn a_run_cannot_retry_its_way_past_a_shared_limit() {
    let member = join("retry", 1, Box::new(|| {}));
    let mut wire = Wire::new();
    open_with_one_task(&mut wire, 0, Some(&member));
    open_with_one_task(&mut wire, 1, Some(&member));
    assert_eq!(send(&mut wire, 0, &[RETRY]), Ok(()));
    assert_eq!(send(&mut wire, 1, &[RETRY]), Err(Fault::Malformed("the run has no permit")));
}

#[test]
fn a_pool_with_work_takes_no_shared_limit() {
    let member = join("late", 1, Box::new(|| {}));
    let mut wire = Wire::new();
    open_with_one_task(&mut wire, 0, None);
    assert!(matches!(wire.engine.attach(0, member.link(0)), Err(Fault::Malformed(_))));
}

#[test]
fn a_panic_is_caught_in_an_exchange_and_in_dropping_a_broken_pool() {
    let (quiet, panicky) = (join("panic", 1, Box::new(|| {})), join("panic", 1, Box::new(|| panic!("on waking"))));
    let mut wire = Wire::new();
    open_with_one_task(&mut wire, 0, Some(&quiet));
    open_with_one_task(&mut wire, 1, Some(&panicky));
    open_with_one_task(&mut wire, 2, Some(&panicky));
    // Each permit that comes free wakes the next pool.
    assert_eq!(send(&mut wire, 0, &[(Fulfil, &[0.0])]), Err(Fault::Panic("on waking".into())));
    assert_eq!(send(&mut wire, 1, &[]), Ok(()));
    assert_eq!(send(&mut wire, 1, &[(Fulfil, &[9.0])]), Err(Fault::Malformed("no such run")));
    assert_eq!(send(&mut wire, 2, &[]), Ok(()));
}
