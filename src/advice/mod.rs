//! Which fixed limit to use, from measurements at several.
//!
//! The highest throughput is the wrong aim: past the knee it still creeps up, or wobbles, while every task waits
//! longer. So the knee is the step with the most throughput for its latency.

mod reason;
pub mod sweep;
#[cfg(test)]
mod tests;

use crate::wire::records;

/// Throughputs within this fraction of each other may differ by chance.
const NOISE: f64 = 0.1;
/// A p95 counts as this many milliseconds at least. Instant tasks have a p95 of 0, which cannot be divided by.
const SHORTEST_P95: f64 = 0.001;
/// This margin keeps a product that should be whole from being rounded down.
const ROUNDING: f64 = 1e-9;

records! {
    pub struct Step {
        pub concurrency: f64,
        /// Fulfilled tasks a second.
        pub throughput: f64,
        pub error_ratio: f64,
        pub p95: f64,
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    pub concurrency: f64,
    pub max_queue: f64,
    pub reason: String,
}

impl Step {
    fn is_healthy(&self, max_error_ratio: f64) -> bool {
        self.throughput > 0.0 && self.error_ratio <= max_error_ratio
    }

    fn power(&self) -> f64 {
        self.throughput / self.p95.max(SHORTEST_P95)
    }

    /// Between close limits a small gain is no noise if it is most of what the extra slots could have bought.
    fn keeps_up_with(&self, higher: &Self) -> bool {
        let gain = higher.throughput / self.throughput - 1.0;
        let possible_gain = higher.concurrency / self.concurrency - 1.0;
        self.throughput >= higher.throughput * (1.0 - NOISE) && gain <= possible_gain / 2.0
    }
}

/// Returns `None` if there are no steps. With no healthy step it advises the lowest limit, and the reason says so.
pub fn recommend(steps: &[Step], max_wait: f64, max_error_ratio: f64) -> Option<Advice> {
    let steps = one_for_each_limit(steps);
    let (step, reason) = match choose(&steps, max_error_ratio) {
        Some(index) => (&steps[index], reason::for_choice(&steps, index, max_error_ratio)),
        None => (steps.first()?, reason::for_failure(&steps, max_error_ratio)),
    };
    // `max` also turns the NaN of no throughput for an endless wait into 0.
    let max_queue = (step.throughput * max_wait / 1000.0 + ROUNDING).floor().max(0.0);
    Some(Advice { concurrency: step.concurrency, max_queue, reason })
}

/// Returns the index of the best of `steps`, which are in order of limit.
fn choose(steps: &[Step], max_error_ratio: f64) -> Option<usize> {
    let mut healthy = steps.iter().enumerate().filter(|(_, step)| step.is_healthy(max_error_ratio));
    // A step that lost throughput is no better for answering quickly.
    let improves_on = |knee: &Step, step: &Step| step.throughput > knee.throughput && step.power() > knee.power();
    let knee =
        healthy.clone().map(|(_, step)| step).reduce(|knee, step| if improves_on(knee, step) { step } else { knee })?;
    healthy.find(|(_, step)| step.keeps_up_with(knee)).map(|(index, _)| index)
}

/// Sorts the steps, and averages those with the same limit.
fn one_for_each_limit(steps: &[Step]) -> Vec<Step> {
    let mut sorted = steps.to_vec();
    sorted.sort_by(|a, b| a.concurrency.total_cmp(&b.concurrency));
    sorted.chunk_by(|a, b| a.concurrency == b.concurrency).map(average).collect()
}

fn average(repeats: &[Step]) -> Step {
    // A running mean leaves equal values exact, so repeats at the allowed error ratio stay within it.
    let mean = |figure: fn(&Step) -> f64| {
        repeats.iter().zip(1..).fold(0.0, |mean, (step, count)| mean + (figure(step) - mean) / f64::from(count))
    };
    Step {
        concurrency: repeats[0].concurrency,
        throughput: mean(|step| step.throughput),
        error_ratio: mean(|step| step.error_ratio),
        p95: mean(|step| step.p95),
    }
}
