//! Plays seeded programs, and has `proptest` cut down one that fails.
//!
//! `SPILLWAY_PROGRAMS=100000 cargo test scheduler::tests` plays more of them.

use std::cell::RefCell;

use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::reach::Reach;
use super::steps::{Setup, Step, programs};

/// Returns what they all came to.
pub fn play_programs(seed: u64, least: u32, play: impl Fn(Setup, Vec<Step>) -> Reach) -> Reach {
    let wanted =
        std::env::var("SPILLWAY_PROGRAMS").map_or(0, |text| text.parse().expect("SPILLWAY_PROGRAMS is a count"));
    let config = Config {
        cases: least.max(wanted),
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::default()
    };
    let reach = RefCell::new(Reach::default());
    let result = TestRunner::new(config).run(&programs(), |(setup, steps)| {
        let of_one = play(setup, steps);
        reach.borrow_mut().add(&of_one);
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
    reach.into_inner()
}
