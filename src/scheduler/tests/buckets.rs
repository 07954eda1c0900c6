//! A window's buckets, against the plain meaning of a token bucket.

use fastrand::Rng;

use crate::scheduler::limits::{Limit, Rate, Window};
use crate::scheduler::protocol::Millis;

/// Starts each amount as soon as the window lets it, and now and then later. Returns the times and the amounts.
fn drain(mut window: Window, rate: Rate, seed: u64, most: f64) -> Vec<(Millis, f64)> {
    let (mut random, mut now) = (Rng::with_seed(seed), 0.0);
    window.set_rate(Some(rate), now);
    let start = |_| {
        let amount = (random.f64() * most).ceil();
        now += if random.u8(..50) == 0 { random.f64() * rate.interval } else { 0.0 };
        window.advance(now);
        now = window.opens_for(amount).unwrap_or(now);
        window.advance(now);
        assert_eq!(window.opens_for(amount), None, "it opens when it said that it would");
        window.log_amount(now, amount);
        (now, amount)
    };
    (0..400).map(start).collect()
}

/// The most by which any run of starts, without its last, exceeds what the pace has earned meanwhile.
fn greatest_lead(starts: &[(Millis, f64)], rate: Rate, with_last: bool) -> f64 {
    let lead = |first: usize, last: usize| {
        let spent: f64 = starts[first..last + usize::from(with_last)].iter().map(|(_, amount)| amount).sum();
        spent - (starts[last].0 - starts[first].0) * rate.limit as f64 / rate.interval
    };
    (0..starts.len())
        .flat_map(|last| (last.saturating_sub(60)..=last).map(move |first| lead(first, last)))
        .fold(0.0, f64::max)
}

#[test]
fn no_run_of_starts_leads_the_pace_by_more_than_the_burst() {
    for seed in 0..10 {
        let rate = Rate { limit: 600, interval: 60_000.0, burst: Some(25.0) };
        let lead = greatest_lead(&drain(Window::default(), rate, seed, 10.0), rate, true);
        assert!((lead - 25.0).abs() < 1e-3, "it led by {lead}");
    }
}

#[test]
fn a_window_that_owes_its_excess_spends_no_more_than_its_pace_over_time() {
    for seed in 0..10 {
        let (rate, mut window) = (Rate { limit: 100, interval: 1000.0, burst: None }, Window::default());
        window.owe_excess();
        assert!(greatest_lead(&drain(window, rate, seed, 500.0), rate, false) <= 100.0 + 1e-3);
    }
}

#[test]
fn owing_delays_nothing_that_stays_within_the_limit() {
    for seed in 0..10 {
        let (rate, mut window) = (Rate { limit: 100, interval: 1000.0, burst: None }, Window::default());
        window.owe_excess();
        assert_eq!(drain(window, rate, seed, 100.0), drain(Window::default(), rate, seed, 100.0));
    }
}

/// Starts each amount as soon as the window lets it, for ten intervals. Returns the times and the amounts.
fn drain_backlog(rate: Rate, seed: u64, most: f64) -> Vec<(Millis, f64)> {
    let (mut window, mut random, mut now) = (Window::default(), Rng::with_seed(seed), 0.0);
    window.set_rate(Some(rate), now);
    let start = || {
        let amount = (random.f64() * most).ceil();
        while let Some(at) = window.opens_for(amount) {
            now = at;
            window.advance(now);
        }
        window.log_amount(now, amount);
        (now, amount)
    };
    std::iter::repeat_with(start).take_while(|(at, _)| *at < 10.0 * rate.interval).collect()
}

#[test]
fn a_backlog_pauses_once_for_its_burst_and_loses_no_more_than_a_task_in_an_interval() {
    for (seed, (burst, most)) in (0..).zip([(60.0, 1.0), (60.0, 10.0), (300.0, 20.0), (600.0, 1.0), (600.0, 50.0)]) {
        let starts = drain_backlog(Rate { limit: 600, interval: 60_000.0, burst: Some(burst) }, seed, most);
        let pauses = starts.windows(2).filter(|pair| pair[1].0 - pair[0].0 > 250.0 * most);
        let ends: Vec<_> = pauses.map(|pair| (pair[1].0 / 60_000.0).round()).collect();
        assert_eq!(ends, [1.0], "with a burst of {burst} and costs up to {most}");
        let used: f64 = starts.iter().map(|(_, amount)| amount).sum();
        assert!(used >= 10.0 * (600.0 - most), "{used} with a burst of {burst} and costs up to {most}");
    }
}
