//! Shows the adaptive limit every attempt, from its call to its first news, and applies the limit that it picks.

use super::Scheduler;
use super::adaptive::{Adaptive, Bounds, Stamp, Verdict};
use super::message::{Decision, Millis, RunId};
use crate::stats::Outcome;

/// An attempt that has been called, and has had no verdict yet.
#[derive(Clone, Copy)]
struct Sample {
    stamp: Stamp,
    called_at: Millis,
}

pub struct Sampler {
    adaptive: Adaptive,
    /// By run. Apart from the runs, so that a fixed limit pays nothing for them.
    samples: Vec<Option<Sample>>,
}

impl From<Outcome> for Verdict {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Fulfilled => Self::Success,
            Outcome::Failed => Self::Suspect,
            _ => Self::CutShort,
        }
    }
}

impl Scheduler {
    pub(super) fn adapt(&mut self, bounds: Bounds) {
        let adaptive = Adaptive::new(bounds, self.concurrency(), self.now);
        self.sampler = Some(Box::new(Sampler { adaptive, samples: Vec::new() }));
    }

    pub(super) fn set_concurrency(&mut self, concurrency: u64) {
        if let Some(sampler) = self.sampler.as_mut().filter(|_| concurrency != self.limits.slots.limit) {
            sampler.adaptive.restart(concurrency, self.now);
        }
        self.limits.slots.limit = concurrency;
    }

    pub(super) fn begin_sample(&mut self, id: RunId, called_at: Millis) {
        let Some(mut sampler) = self.sampler.take() else { return };
        let stamp = sampler.adaptive.begin(self.level());
        sampler.samples.resize(sampler.samples.len().max(id as usize + 1), None);
        sampler.samples[id as usize] = Some(Sample { stamp, called_at });
        self.sampler = Some(sampler);
    }

    /// Only an attempt's first verdict counts.
    #[inline]
    pub(super) fn end_sample(&mut self, id: RunId, verdict: Verdict) {
        let Some(Sampler { adaptive, samples }) = self.sampler.as_deref_mut() else { return };
        let Some(Sample { stamp, called_at }) = samples.get_mut(id as usize).and_then(Option::take) else { return };
        if let Some(cause) = adaptive.end(stamp, verdict, (self.now - called_at).max(0.0), self.now) {
            self.limits.slots.limit = adaptive.limit();
            self.decide(Decision::Adapt { cause });
        }
    }

    /// How much of the limit is put to work.
    fn level(&self) -> u64 {
        let slots = self.limits.slots;
        // Heavy tasks leave slots over, though it is the limit that holds them back. A claim puts no load on the downstream.
        let next = self.queue.next().and_then(|ticket| self.tickets.find_waiter(ticket));
        let is_held = self.claimed().0 == 0 && next.is_some_and(|waiter| !slots.fits(waiter.load.weight));
        if is_held { slots.used().max(slots.limit) } else { slots.used() }
    }
}
