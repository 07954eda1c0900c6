//! Picks a limit from samples of latency and failure. It enforces nothing.
//!
//! Latency above its unloaded value means a queue downstream, but that value is the hard part. A running average of it
//! drifts up under sustained overload, and a minimum collapses the limit once the downstream is slower for good. So it
//! is found by experiment: in a descent, the limit drops for as long as dropping helps. What is left when it stops
//! helping is the baseline, and the limit goes back up until calls are a little slower than that.
//!
//! A replica that descends alone takes the others' queue for the baseline, and together they ratchet up without end.
//! So the regular descents keep to the wall clock, where every replica makes them at once.

mod window;

use super::message::Millis;
use crate::wire::{codes, records};
pub use window::Verdict;
use window::Window;

/// The limit aims at this many times what the downstream serves without a queue.
const HEADROOM: f64 = 1.3;
/// Calls this many times slower than the baseline begin a descent.
const TOLERANCE: f64 = 1.6;
/// A descent aims this far below the knee, so that a baseline that is too high is found out.
const UNDERSHOOT: f64 = 0.85;
/// Each further drop.
const STEP: f64 = 0.65;
const DEEPEST_STEP: f64 = 0.4;
/// Near a wall the limit rises by this share for each window, or by this many slots if that is more.
const CREEP: (f64, f64) = (0.015, 0.07);
/// Standard errors of the cost: a baseline lasts, so it is measured more closely.
const CLIMBING_ERROR: f64 = 0.09;
const DESCENDING_ERROR: f64 = 0.06;
/// Between regular descents. It doubles until it is this many times as long as one takes.
const PERIOD: Millis = 5000.0;
const REST: f64 = 8.0;

records! {
    pub struct Bounds {
        pub min: u64,
        pub max: u64,
        /// What the wall clock reads when the scheduler's reads 0.
        pub epoch: Millis,
    }
}

codes! {
    /// Why the limit moved.
    pub enum Cause {
        Headroom,
        Latency,
        Overload,
        Probe,
    }
}

/// Names the window that an attempt began in. One from an earlier window says nothing of the present limit.
pub type Stamp = u32;

/// The next limit.
type Move = (f64, Cause);

#[derive(Clone, Copy)]
struct Descent {
    from: f64,
    /// What began it.
    trigger: Window,
    cause: Cause,
    /// The step before this one.
    previous: Option<Window>,
}

pub struct Adaptive {
    bounds: Bounds,
    /// Fractional, so that it can creep.
    limit: f64,
    stamp: Stamp,
    window: Window,
    /// The window before, if the limit was fully used in it.
    saturated: Option<Window>,
    baseline: Option<Window>,
    /// Whether a descent found the baseline.
    is_proven: bool,
    descent: Option<Descent>,
    period: Millis,
    descends_at: Millis,
    /// A level that hurt. It is approached slowly, until it has been passed.
    wall: Option<f64>,
    /// A baseline that rose in a descent made alone may be other replicas' queue. Until the next regular descent, the
    /// limit stays below what it was.
    ceiling: f64,
}

impl Adaptive {
    pub fn new(bounds: Bounds, limit: u64, now: Millis) -> Self {
        Self {
            bounds,
            limit: limit as f64,
            stamp: 0,
            window: Window::new(now),
            saturated: None,
            baseline: None,
            is_proven: false,
            descent: None,
            period: PERIOD,
            descends_at: now,
            wall: None,
            ceiling: f64::INFINITY,
        }
    }

    pub fn limit(&self) -> u64 {
        self.limit as u64
    }

    /// Begins again from a limit that was set from outside.
    pub fn restart(&mut self, limit: u64, now: Millis) {
        *self = Self { stamp: self.stamp.wrapping_add(1), ..Self::new(self.bounds, limit, now) };
    }

    /// `level` is the slots in use, this attempt's included.
    pub fn begin(&mut self, level: u64) -> Stamp {
        self.window.begin(level as f64);
        self.stamp
    }

    /// Returns the cause, if the limit has moved.
    pub fn end(&mut self, stamp: Stamp, verdict: Verdict, latency: Millis, now: Millis) -> Option<Cause> {
        if stamp != self.stamp {
            return None;
        }
        let was_late = || self.baseline.is_none_or(|baseline| latency > baseline.latency() * TOLERANCE);
        let verdict = if verdict == Verdict::CutShort && was_late() { Verdict::Overload } else { verdict };
        self.window.end(verdict, latency);

        let window = self.window;
        let (limit, cause) = match self.descent {
            Some(descent) => self.descend(descent, window, now)?,
            None => self.keep_schedule(now).or_else(|| self.climb(window, now))?,
        };
        self.stamp = self.stamp.wrapping_add(1);
        self.window = Window::new(now);
        let before = self.limit();
        self.limit = limit.min(self.ceiling).min(self.bounds.max as f64).max(self.bounds.min as f64);
        (self.limit() != before).then_some(cause)
    }

    fn keep_schedule(&mut self, now: Millis) -> Option<Move> {
        if now < self.descends_at {
            return None;
        }
        self.schedule(now);
        let trigger = self.saturated?;
        let slowdown = self.slowdown(trigger);
        let is_far_from_the_knee = self.limit() >= self.bounds.max && slowdown < HEADROOM.sqrt();
        let step = UNDERSHOOT / slowdown.clamp(1.0, HEADROOM);
        if is_far_from_the_knee {
            return None;
        }
        self.ceiling = f64::INFINITY;
        Some(self.begin_descent(trigger, step, Cause::Probe))
    }

    fn schedule(&mut self, now: Millis) {
        self.descends_at = now + self.period - (now + self.bounds.epoch).rem_euclid(self.period);
    }

    fn slowdown(&self, window: Window) -> f64 {
        self.baseline.map_or(1.0, |baseline| (window.cost() - baseline.cost()).exp())
    }

    fn climb(&mut self, window: Window, now: Millis) -> Option<Move> {
        // Failures with no success among them may be an outage. But straight after a rise there is no time to find out:
        // one slot too many, whose calls fail at once, can use up the whole queue.
        let has_risen = self.saturated.is_some_and(|before| self.limit() as f64 > before.level().ceil());
        let fails_more =
            (window.has_latency() || has_risen) && self.baseline.is_some_and(|it| window.fails_more_than(&it));
        if window.is_swamped() || fails_more {
            self.wall = Some(window.level());
            return Some(self.begin_descent(window, UNDERSHOOT, Cause::Overload));
        }
        if !window.is_complete(now, CLIMBING_ERROR) {
            return None;
        }
        if !window.has_latency() {
            return Some((self.limit, Cause::Probe));
        }
        let (level, slowdown) = (window.level(), self.slowdown(window));
        let is_busy = level >= self.limit / 4.0;
        let chance = window.error().exp();
        let is_slow = slowdown > TOLERANCE * chance;
        if is_slow && (is_busy || level >= 8.0) {
            // At a small limit, one slot more is a large step.
            self.wall = Some(level).filter(|level| *level < 4.0);
            return Some(self.begin_descent(window, (UNDERSHOOT / slowdown).max(DEEPEST_STEP), Cause::Latency));
        }
        if self.baseline.is_none() || is_slow || slowdown * chance * HEADROOM < 1.0 {
            (self.baseline, self.is_proven) = (Some(window), false);
        }
        if is_busy && !self.is_proven {
            return Some(self.begin_descent(window, STEP, Cause::Probe));
        }
        self.saturated = Some(window).filter(|window| self.was_used(*window));
        Some((self.raised(window, slowdown), Cause::Headroom))
    }

    fn was_used(&self, window: Window) -> bool {
        window.level() >= self.limit.floor() * 0.9
    }

    fn raised(&mut self, window: Window, slowdown: f64) -> f64 {
        self.wall.take_if(|wall| window.level() >= *wall);
        if !self.was_used(window) {
            return self.limit;
        }
        let aim = window.level() / slowdown.max(1.0) * HEADROOM;
        let aim = if slowdown < HEADROOM.sqrt() { aim.ceil() } else { aim };
        let short_of = |wall: f64| self.limit + ((wall - self.limit) / 4.0).max(self.limit * CREEP.0).max(CREEP.1);
        self.wall.map_or(aim, |wall| aim.min(short_of(wall))).max(self.limit)
    }

    fn begin_descent(&mut self, trigger: Window, step: f64, cause: Cause) -> Move {
        self.saturated = None;
        self.descent = Some(Descent { from: self.limit, trigger, cause, previous: None });
        (self.lowered(trigger, step), cause)
    }

    /// From the slots that were in use: lowering a limit that nobody reaches would change nothing.
    fn lowered(&self, window: Window, step: f64) -> f64 {
        let level = window.level().min(self.limit.floor());
        (level * step).round().min(level.ceil() - 1.0)
    }

    fn descend(&mut self, descent: Descent, window: Window, now: Millis) -> Option<Move> {
        if window.is_swamped() {
            self.wall = Some(window.level());
            self.descent = Some(Descent { previous: None, ..descent });
            return Some((self.lowered(window, STEP), Cause::Overload));
        }
        if !window.is_complete(now, DESCENDING_ERROR) {
            return None;
        }
        if !window.has_latency() {
            self.descent = None;
            return Some((self.limit, Cause::Probe));
        }
        let is_like = |other: Window, margin: f64| (window.cost() - other.cost()).abs() < margin;
        let fails_more = self.baseline.is_some_and(|baseline| window.fails_more_than(&baseline));
        let is_back = !fails_more && self.baseline.is_some_and(|it| is_like(it, 0.07 + window.error()));
        let has_stopped_helping = descent.previous.is_some_and(|previous| is_like(previous, -STEP.ln() / 2.0));
        if is_back || has_stopped_helping || self.limit() <= self.bounds.min {
            self.period = PERIOD * ((now - window.opened_at()) * REST / PERIOD).log2().ceil().max(0.0).exp2();
            self.schedule(now);
            // Another replica may have gone back up during the last step.
            let best = descent.previous.filter(|previous| previous.cost() + previous.error() < window.cost());
            return Some((self.end_descent(descent, best.unwrap_or(window)), Cause::Headroom));
        }
        self.descent = Some(Descent { previous: Some(window), ..descent });
        if fails_more {
            self.wall = Some(window.level());
        }
        Some((self.lowered(window, STEP), if fails_more { Cause::Overload } else { Cause::Probe }))
    }

    fn end_descent(&mut self, Descent { from, trigger, cause, .. }: Descent, baseline: Window) -> f64 {
        if cause != Cause::Probe && self.slowdown(baseline) > HEADROOM.sqrt() {
            self.ceiling = from;
        }
        (self.baseline, self.is_proven, self.descent) = (Some(baseline), true, None);
        if !trigger.has_latency() || trigger.fails_more_than(&baseline) {
            return self.raised(baseline, 1.0);
        }
        let slowdown = self.slowdown(trigger);
        if slowdown > HEADROOM { self.limit.max(trigger.level() / slowdown * HEADROOM) } else { from }
    }
}
