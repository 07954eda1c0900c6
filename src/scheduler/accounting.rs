//! What a pool learns from its tasks: statistics, its pace and its retry budget. Each task is counted once as
//! submitted and once by its outcome.

use super::budget::Budget;
use super::message::{Millis, Settings};
use super::pace::Pace;
use crate::stats::{Counter, KindId, Outcome, Span, Stats};

/// When a task was submitted, and when it started.
#[derive(Clone, Copy)]
pub struct Times {
    pub submitted_at: Millis,
    pub started_at: Millis,
}

pub struct Ledger {
    pub stats: Option<Stats>,
    pub pace: Pace,
    pub budget: Option<Box<Budget>>,
}

impl Ledger {
    pub fn new(settings: &Settings, now: Millis) -> Self {
        Self {
            stats: settings.keeps_stats.then(|| Stats::new(now)),
            pace: Pace::default(),
            budget: settings.retry_budget.map(|settings| Box::new(Budget::new(settings))),
        }
    }

    #[inline]
    pub fn count(&mut self, kind: KindId, counter: Counter, now: Millis) {
        if let Some(stats) = &mut self.stats {
            stats.kind(kind, now).count(counter);
        }
    }

    /// For an item that turned out not to exist.
    pub fn uncount(&mut self, kind: KindId, now: Millis) {
        if let Some(stats) = &mut self.stats {
            stats.kind(kind, now).uncount(Counter::Submitted);
        }
    }

    #[inline]
    pub fn started(&mut self, kind: KindId, times: Times, now: Millis) {
        let Some(stats) = &mut self.stats else { return };
        self.pace.slot_taken(now);
        if let Some(budget) = &mut self.budget {
            budget.earn(now);
        }
        let kind = stats.kind(kind, now);
        kind.count(Counter::Started);
        kind.measure(Span::Wait, (times.started_at - times.submitted_at).max(0.0));
    }

    /// Of a task that was called.
    #[inline]
    pub fn ended(&mut self, kind: KindId, outcome: Outcome, times: Times, now: Millis) {
        let Some(stats) = &mut self.stats else { return };
        let kind = stats.kind(kind, now);
        kind.count(outcome.into());
        kind.measure(Span::Run, (now - times.started_at).max(0.0));
        kind.measure(Span::Total, (now - times.submitted_at).max(0.0));
    }
}
