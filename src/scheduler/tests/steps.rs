//! The programs of the model test, as data, so that `proptest` can cut a failing one down.

use fastrand::Rng;
use proptest::prelude::*;

use super::{PLAIN, settings};
use crate::scheduler::limits::Rate;
use crate::scheduler::message::{KeyId, KeySettings, Millis, NEVER, NO_KEY, Settings, Terms};
use crate::scheduler::queue::{Order, Overflow};

#[derive(Clone, Debug)]
pub struct Setup {
    pub settings: Settings,
    pub rate: Option<Rate>,
    pub is_shared: bool,
}

/// Its deadline counts from its submission.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub terms: Terms,
    pub key: KeyId,
    pub timeout: Millis,
}

impl Task {
    pub fn is_plain(self) -> bool {
        self.terms.weight == 1 && self.key == NO_KEY
    }
}

/// Each `pick` chooses among whatever there is when the step is played.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Submit(Task),
    Batch {
        task: Task,
        count: u32,
        limit: u64,
    },
    Finish {
        pick: usize,
    },
    Retry {
        pick: usize,
        pause: Millis,
    },
    Cancel {
        pick: u32,
    },
    Advance(Millis),
    /// Of the weight that is wanted first, unless it has its own.
    Grant(Option<u64>),
    DenySingleTries,
    SetRate(Rate),
    SetPaused(bool),
    SetConcurrency(u64),
    SetMaxQueue(u64),
    Clear,
}

pub fn programs() -> impl Strategy<Value = (Setup, Vec<Step>)> {
    // A quiet program has mostly plain tasks, and so runs on credit.
    let steps = |is_quiet| {
        let step = any::<u64>().no_shrink().prop_map(move |seed| step(&mut Rng::with_seed(seed), is_quiet));
        proptest::collection::vec(step, 0..400)
    };
    let setup = any::<u64>().no_shrink().prop_map(|seed| setup(&mut Rng::with_seed(seed)));
    (setup, prop_oneof![1 => steps(true), 2 => steps(false)])
}

fn setup(random: &mut Rng) -> Setup {
    let settings = Settings {
        overflow: one_of(random, &[Overflow::Reject, Overflow::DropLowest, Overflow::DropOldest]),
        order: one_of(random, &[Order::Fifo, Order::AdaptiveLifo]),
        max_queue: random.u64(0..12),
        per_key: Some(KeySettings {
            concurrency: random.u64(1..4),
            max_queue: random.u64(0..8),
            ..KeySettings::UNLIMITED
        }),
        ..settings(random.u64(1..6))
    };
    Setup { settings, rate: Some(rate(random)).filter(|_| random.u8(..3) == 0), is_shared: random.u8(..3) == 0 }
}

fn step(random: &mut Rng, is_quiet: bool) -> Step {
    match random.u32(0..130) {
        0..38 => Step::Submit(task(random, is_quiet)),
        38..42 => Step::Batch { task: task(random, false), count: random.u32(1..9), limit: random.u64(1..5) },
        42..68 => Step::Finish { pick: random.usize(..64) },
        68..74 => Step::Retry { pick: random.usize(..64), pause: one_of(random, &[0.0, 3.0, 25.0]) },
        74..86 => Step::Advance(f64::from(random.u32(0..12) * one_of(random, &[1, 1, 1, 10]))),
        86 if !is_quiet => Step::SetRate(rate(random)),
        86..91 => Step::Cancel { pick: random.u32(0..10) },
        91..95 => Step::SetPaused(random.u8(..4) == 0),
        95..97 => Step::SetConcurrency(random.u64(1..6)),
        97..99 => Step::SetMaxQueue(random.u64(0..12)),
        99 => Step::Clear,
        100..104 => Step::DenySingleTries,
        _ => Step::Grant(Some(random.u64(0..4)).filter(|_| random.u8(..6) == 0)),
    }
}

fn task(random: &mut Rng, is_quiet: bool) -> Task {
    let is_plain = is_quiet && random.u8(..8) > 0;
    if is_plain && random.u8(..4) > 0 {
        return Task {
            terms: Terms { priority: one_of(random, &[0.0, 0.0, 0.0, -1.0, 1.0]), ..PLAIN },
            key: NO_KEY,
            timeout: NEVER,
        };
    }
    let terms = Terms {
        priority: one_of(random, &[0.0, 0.0, -0.0, 1.0, 2.5, -1.0, -7.0]),
        max_wait: one_of(random, &[NEVER, NEVER, NEVER, 0.0, 5.0, 40.0]),
        deadline: one_of(random, &[NEVER, NEVER, NEVER, NEVER, 0.0, 20.0, 90.0]),
        weight: if is_plain { 1 } else { one_of(random, &[1, 1, 1, 1, 2, 3, 7]) },
    };
    Task {
        terms,
        key: if is_plain { 0 } else { random.u32(0..4) },
        timeout: one_of(random, &[NEVER, NEVER, 8.0, 50.0]),
    }
}

fn rate(random: &mut Rng) -> Rate {
    Rate { limit: random.u64(1..9), interval: 15.0 }
}

fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
