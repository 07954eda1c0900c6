//! Statistics, as they are reported.

use super::json::reports;
use crate::scheduler::Scheduler;
use crate::scheduler::observe::report::{self, Occupancy};
use crate::stats::buckets::{self, BOUNDS};
use crate::stats::{Counter, Counts, KindId, Report, Summary};

reports! {
    pub struct Totals {
        pub submitted: f64,
        pub fulfilled: f64,
        pub failed: f64,
        pub timed_out: f64,
        pub refused: f64,
        pub evicted: f64,
        pub expired: f64,
        pub cancelled: f64,
        pub retries: f64,
        pub abandoned: f64,
    }

    pub struct Latency {
        pub count: f64,
        pub mean: f64,
        pub p50: f64,
        pub p95: f64,
        pub p99: f64,
        pub max: f64,
    }

    pub struct Recent {
        pub enqueue_rate: f64,
        pub dequeue_rate: f64,
        pub error_ratio: f64,
        pub timeout_ratio: f64,
        pub refusal_ratio: f64,
        pub wait: Latency,
        pub run: Latency,
        pub total: Latency,
    }

    pub struct Figures {
        pub running: f64,
        pub queued: f64,
        pub totals: Totals,
        pub recent: Recent,
    }

    pub struct StatsReport {
        pub oldest_wait: f64,
        pub whole: Figures,
        pub kinds: Vec<(u32, Figures)>,
    }

    pub struct Buckets {
        pub counts: Vec<f64>,
        pub sum: f64,
    }

    pub struct KindMetrics {
        pub kind: u32,
        pub running: f64,
        pub queued: f64,
        pub totals: Totals,
        pub wait: Buckets,
        pub run: Buckets,
    }

    pub struct MetricsReport {
        pub oldest_wait: f64,
        pub bounds: Vec<f64>,
        pub kinds: Vec<KindMetrics>,
    }
}

pub fn stats(scheduler: &mut Scheduler) -> Option<StatsReport> {
    let (status, oldest_wait) = (report::status(scheduler), report::oldest_wait(scheduler));
    let (occupancy, of_pool) =
        (occupancy_by_kind(scheduler)?, Occupancy { running: status.running, queued: status.queued });
    let (stats, now) = report::stats(scheduler)?;
    let (whole, kinds) = stats.report(now);
    let kinds = kinds.into_iter().map(|(kind, report)| (kind.into(), figures(report, occupancy(kind)))).collect();
    Some(StatsReport { oldest_wait, whole: figures(whole, of_pool), kinds })
}

pub fn metrics(scheduler: &mut Scheduler) -> Option<MetricsReport> {
    let (oldest_wait, occupancy) = (report::oldest_wait(scheduler), occupancy_by_kind(scheduler)?);
    let kinds = report::stats(scheduler)?.0.kinds().map(|(id, kind)| {
        let [wait, run] = kind.buckets().each_ref().map(histogram);
        let (running, queued) = (occupancy(id).running as f64, occupancy(id).queued as f64);
        KindMetrics { kind: id.into(), running, queued, totals: totals(kind.totals()), wait, run }
    });
    Some(MetricsReport { oldest_wait, bounds: BOUNDS.to_vec(), kinds: kinds.collect() })
}

/// A batch that only waits has counted no task yet, so this also makes its kind known to the statistics.
fn occupancy_by_kind(scheduler: &mut Scheduler) -> Option<impl Fn(KindId) -> Occupancy + use<>> {
    let (kinds, (stats, now)) = (report::occupancy(scheduler), report::stats(scheduler)?);
    let in_use = (0..=KindId::MAX).zip(&kinds).filter(|(_, kind)| kind.running + kind.queued > 0);
    in_use.for_each(|(id, _)| _ = stats.kind(id, now));
    Some(move |id: KindId| kinds.get(usize::from(id)).copied().unwrap_or_default())
}

fn histogram(buckets: &buckets::Buckets) -> Buckets {
    Buckets { counts: buckets.counts.iter().map(|count| *count as f64).collect(), sum: buckets.sum }
}

fn figures(report: Report, Occupancy { running, queued }: Occupancy) -> Figures {
    let Report { enqueue_rate, dequeue_rate, error_ratio, timeout_ratio, refusal_ratio, .. } = report;
    let [wait, run, total] = report.latencies.map(|Summary { count, mean, p50, p95, p99, max }| Latency {
        count: count as f64,
        mean,
        p50,
        p95,
        p99,
        max,
    });
    let recent = Recent { enqueue_rate, dequeue_rate, error_ratio, timeout_ratio, refusal_ratio, wait, run, total };
    Figures { running: running as f64, queued: queued as f64, totals: totals(report.totals), recent }
}

fn totals(counts: Counts) -> Totals {
    let of = |counter: Counter| counts[counter as usize] as f64;
    Totals {
        submitted: of(Counter::Submitted),
        fulfilled: of(Counter::Fulfilled),
        failed: of(Counter::Failed),
        timed_out: of(Counter::TimedOut),
        refused: of(Counter::Refused),
        evicted: of(Counter::Evicted),
        expired: of(Counter::Expired),
        cancelled: of(Counter::Cancelled),
        retries: of(Counter::Retries),
        abandoned: of(Counter::Abandoned),
    }
}
