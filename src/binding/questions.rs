//! Whatever is asked off the path of a task. A question is a topic and its numbers, and the answer is JSON.

use super::engine::Engine;
use super::json::to_json;
use super::{Fault, UNREADABLE, advice, inspection, reports};
use crate::advice::sweep;
use crate::wire::{Input, Wire, codes};

codes! {
    /// `lib/core/bridge/questions.ts` gives the numbers that follow each topic.
    #[cfg_attr(not(target_family = "wasm"), napi_derive::napi)]
    pub enum Topic {
        Stats,
        Metrics,
        Limits,
        Inspect,
        Recommend,
        ShouldCutStep,
        IsHarmful,
        IsPastKnee,
        Refinement,
    }
}

pub fn answer(engine: &mut Engine, question: &[f64]) -> Result<String, Fault> {
    let input = &mut question.iter();
    Ok(match next(input)? {
        Topic::Stats => to_json(reports::stats(engine.scheduler(next(input)?)?).ok_or(Fault::UnknownPool)?),
        Topic::Metrics => to_json(reports::metrics(engine.scheduler(next(input)?)?).ok_or(Fault::UnknownPool)?),
        Topic::Limits => {
            let pool = next(input)?;
            let shared = engine.shared_snapshot(pool)?;
            to_json(inspection::limits(engine.scheduler(pool)?, shared))
        }
        Topic::Inspect => {
            let (pool, most_waiters) = (next(input)?, next::<f64>(input)?);
            to_json(inspection::tasks(engine.scheduler(pool)?, most_waiters as usize, &rest(input)?))
        }
        Topic::Recommend => {
            let (max_error_ratio, max_wait) = (next(input)?, next(input)?);
            to_json(advice::recommend(&rest(input)?, max_wait, max_error_ratio).ok_or(UNREADABLE)?)
        }
        Topic::ShouldCutStep => {
            let max_error_ratio = next(input)?;
            to_json(sweep::should_cut_step(next(input)?, max_error_ratio))
        }
        Topic::IsHarmful => {
            let (max_error_ratio, counts) = (next(input)?, next(input)?);
            to_json(sweep::is_harmful(&rest(input)?, counts, max_error_ratio))
        }
        Topic::IsPastKnee => {
            let max_error_ratio = next(input)?;
            to_json(sweep::is_past_knee(&rest(input)?, max_error_ratio))
        }
        Topic::Refinement => {
            let max_error_ratio = next(input)?;
            to_json(sweep::refinement(&rest(input)?, max_error_ratio).as_slice())
        }
    })
}

fn next<T: Wire>(input: &mut Input) -> Result<T, Fault> {
    T::read(input).ok_or(UNREADABLE)
}

fn rest<T: Wire>(input: &Input) -> Result<Vec<T>, Fault> {
    input.as_slice().chunks(T::LENGTH).map(|numbers| next(&mut numbers.iter())).collect()
}
