//! What to measure next, and when to stop. One error in fifty tasks is above 1% and proves nothing, so errors are judged by count.

use super::{NOISE, Step, choose};
use crate::wire::records;

/// Errors are plain when chance would give as many less often than this.
const CHANCE: f64 = 1e-4;
/// Errors come in bursts, which chance does not allow for.
const FEWEST_TO_END_SWEEP: f64 = 5.0;
const FEWEST_TO_CUT_STEP: f64 = 20.0;
/// A step that is only a little over the allowed ratio runs on, so that its figures are sound.
const LOWEST_RATIO_TO_CUT_STEP: f64 = 0.1;
/// A step has collapsed if it has no more than this fraction of the best throughput so far.
const COLLAPSE: f64 = 0.5;
/// Twice the limit should give at least this much throughput, and under this much latency.
const GROWTH: f64 = 1.5;
/// A single step may be a hiccup, so it ends the sweep only with less growth than this.
const STANDSTILL: f64 = 1.3;

records! {
    pub struct TaskCounts {
        pub ended: f64,
        pub failed: f64,
    }
}

impl TaskCounts {
    /// Judges by Chernoff's bound on the tail of a binomial distribution.
    fn is_plainly_above(self, ratio: f64) -> bool {
        let seen = self.failed / self.ended;
        let term = |seen: f64, expected: f64| if seen > 0.0 { seen * (seen / expected).ln() } else { 0.0 };
        seen > ratio && self.ended * (term(seen, ratio) + term(1.0 - seen, 1.0 - ratio)) > -CHANCE.ln()
    }
}

/// Whether the step under way should start no more tasks.
pub fn should_cut_step(counts: TaskCounts, max_error_ratio: f64) -> bool {
    counts.failed >= FEWEST_TO_CUT_STEP && counts.is_plainly_above(max_error_ratio.max(LOWEST_RATIO_TO_CUT_STEP))
}

/// Whether the last of `steps`, which are in order of limit, hurt the downstream. `counts` are that step's.
pub fn is_harmful(steps: &[Step], counts: TaskCounts, max_error_ratio: f64) -> bool {
    let Some(last) = steps.last() else { return false };
    let best = steps.iter().map(|step| step.throughput).fold(0.0, f64::max);
    last.throughput <= best * COLLAPSE
        || (counts.failed >= FEWEST_TO_END_SWEEP && counts.is_plainly_above(max_error_ratio))
}

/// Whether a higher limit has no prospect of being chosen, in a sweep whose limits double.
pub fn is_past_knee(steps: &[Step], max_error_ratio: f64) -> bool {
    let (Some(index), [.., previous, last]) = (choose(steps, max_error_ratio), steps) else { return false };
    let growth = last.throughput / previous.throughput;
    match steps.len() - 1 - index {
        0 => false,
        1 => growth < STANDSTILL && last.p95 > previous.p95 * GROWTH,
        _ => growth < GROWTH,
    }
}

/// A limit between the steps around the knee that may do better than they did. `steps` are in order of limit.
pub fn refinement(steps: &[Step], max_error_ratio: f64) -> Option<f64> {
    let index = choose(steps, max_error_ratio)?;
    let (lower, chosen, upper) = (steps[index.saturating_sub(1)], steps[index], *steps.get(index + 1)?);
    let limit = if upper.is_healthy(max_error_ratio) && upper.throughput >= chosen.throughput * (1.0 - NOISE) {
        // The slots that would give the best throughput, if each were as fast as below the knee.
        chosen.throughput.max(upper.throughput) * lower.concurrency / lower.throughput
    } else {
        // The figures of a step that went wrong do not say where that began.
        (chosen.concurrency + upper.concurrency) / 2.0
    };
    let limit = limit.round();
    let is_new = [lower, chosen, upper].iter().all(|step| (limit - step.concurrency).abs() > limit * NOISE / 2.0);
    (is_new && lower.concurrency < limit && limit < upper.concurrency).then_some(limit)
}
