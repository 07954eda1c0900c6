//! What a window's log cannot do: spread starts, remember a debt, and follow a server's own count.
//!
//! Each is a token bucket that refills at the rate's pace. A bucket is one number, the time at which it is full (GCRA).

use super::Rate;
use crate::scheduler::protocol::{Millis, NEVER};

/// Sums of times are rounded, and a start that is due on the dot must not miss its turn by that.
const TOLERANCE: Millis = 1e-4;
/// A longer interval counts as this, so that times stay finite.
const LONGEST: Millis = 1e30;
/// How much of a large amount, or of a doubt, is still remembered at the next take or figure.
const FADING: f64 = 0.99;
/// Past this many peaks, each replaces the latest. A refund then errs on the task's side.
const MOST_PEAKS: usize = 16;

/// What a server said was left, when it answered one attempt.
#[derive(Clone, Copy)]
pub struct Figure {
    pub left: f64,
    pub called_at: Millis,
    /// What the attempt itself cost.
    pub cost: f64,
}

/// The buckets of a window that is kept elsewhere.
pub struct Recorded {
    pub owes_excess: bool,
    pub full_at: Millis,
    pub taken_at: Millis,
    pub reported_full_at: Millis,
}

/// The bucket just before a take, when it was fuller than it has been since.
#[derive(Clone, Copy)]
struct Peak {
    at: Millis,
    time_to_fill: Millis,
}

#[derive(Clone)]
pub struct Buckets {
    /// All that is taken beyond the bucket is owed, and not only up to the limit. Without `burst` the bucket then holds one
    /// interval's worth, and so blocks only while there is a debt.
    pub owes_excess: bool,
    full_at: Millis,
    taken_at: Millis,
    /// Kept only with `burst`.
    peaks: Vec<Peak>,
    /// The largest of the recent takes.
    large_take: f64,
    /// The server's bucket, as far as is known, and the time of the call whose answer said so.
    reported_full_at: Millis,
    reported_as_of: Millis,
    /// The largest of the recent costs that came with a figure.
    large_cost: f64,
    /// The most by which a recent figure differed from the count here. Nothing else shows that there are other clients.
    doubt: f64,
}

impl Default for Buckets {
    fn default() -> Self {
        Self {
            owes_excess: false,
            full_at: -NEVER,
            taken_at: -NEVER,
            peaks: Vec::new(),
            large_take: 0.0,
            reported_full_at: -NEVER,
            reported_as_of: -NEVER,
            large_cost: 0.0,
            doubt: 0.0,
        }
    }
}

impl From<Recorded> for Buckets {
    fn from(Recorded { owes_excess, full_at, taken_at, reported_full_at }: Recorded) -> Self {
        Self { owes_excess, full_at, taken_at, reported_full_at, ..Self::default() }
    }
}

impl Buckets {
    pub fn take(&mut self, rate: Rate, at: Millis, amount: f64) {
        self.take_own(rate, at, amount);
        self.large_take = amount.max((self.large_take * FADING).min(size(rate)));
        if self.reported_full_at > at {
            self.reported_full_at += time_to_earn(rate, amount);
        }
    }

    /// Until `at` the window had only this much room, so the bucket keeps no more. One that filled behind a closed window
    /// would burst as that opens, and so close it early in every interval. It does keep enough for two large tasks, without
    /// which uneven costs could not use all of the window.
    pub fn spill(&mut self, rate: Rate, at: Millis, room: f64) {
        let Some(burst) = rate.burst else { return };
        let excess = burst - missing(rate, self.own_full_at(rate), at) - room.max(2.0 * self.large_take);
        if excess > 0.0 {
            self.take_own(rate, at, excess);
        }
    }

    /// Gives back no more than the bucket has lacked ever since the take, since the rest would have overflowed by now.
    /// The server's figure may already allow for a refund of what was called before it.
    pub fn refund(&mut self, rate: Rate, called_at: Millis, taken_at: Millis, amount: f64) {
        // An absurd amount has rounded the sum that it was added to, and must leave no debt behind.
        let time = time_to_earn(rate, amount) * (1.0 + 4.0 * f64::EPSILON);
        let since = self.peaks.partition_point(|peak| peak.at <= taken_at);
        let own = self.peaks[since..].iter().map(|peak| peak.time_to_fill).fold(time, f64::min);
        self.peaks[since..].iter_mut().for_each(|peak| peak.time_to_fill -= own);
        self.full_at -= own;
        if called_at > self.reported_as_of {
            self.reported_full_at -= time;
        }
    }

    /// Follows a figure, unless that of a later call has come. `since` is what has been taken after its call, and
    /// `logged` is all that is in the window.
    ///
    /// The server's other clients may have used all that was earned while the figure was on its way, and go on while the
    /// next task waits for its cost. So that much is kept as a margin, but no more than the doubt and `since` together.
    pub fn report(
        &mut self,
        rate: Rate,
        Figure { left, called_at, cost }: Figure,
        since: f64,
        logged: f64,
        now: Millis,
    ) {
        if called_at < self.reported_as_of {
            return;
        }
        let earned = (now - called_at).max(0.0) / time_to_earn(rate, 1.0).max(f64::MIN_POSITIVE);
        self.large_cost = cost.max((self.large_cost * FADING).min(size(rate) / 2.0));
        let reported = (left - since + earned).clamp(0.0, 2.0 * rate.limit as f64);
        // The server may count as a window does or as a bucket does. A figure can be too high, since a refusal costs nothing.
        let off_window = (rate.limit as f64 - logged) - (left - since);
        let off_bucket = size(rate) - missing(rate, self.paced_full_at(rate), now) - reported.min(size(rate));
        self.doubt = off_window.abs().min(off_bucket.abs()).max(self.doubt * FADING);
        let level = reported - (self.large_cost + earned).min(size(rate)).min(self.doubt + since);
        (self.reported_full_at, self.reported_as_of) = (now + time_to_earn(rate, rate.limit as f64 - level), called_at);
    }

    /// `None` if `amount` may be taken now, after `promised` has been. More than a bucket holds needs it full.
    /// Without `is_report_final`, the server's figure is left out, since a running attempt may bring a better one.
    #[inline]
    pub fn opens_for(
        &self,
        rate: Rate,
        now: Millis,
        promised: f64,
        amount: f64,
        is_report_final: bool,
    ) -> Option<Millis> {
        let opens_at =
            |full_at: Millis, size: f64| full_at.max(now) + time_to_earn(rate, promised - (size - amount).max(0.0));
        let own = self.are_own_in_use(rate).then(|| opens_at(self.own_full_at(rate), size(rate)));
        let reported = (is_report_final && self.reported_full_at > now)
            .then(|| opens_at(self.reported_full_at, rate.limit as f64));
        own.into_iter().chain(reported).reduce(f64::max).map(|at| at - TOLERANCE).filter(|at| *at > now)
    }

    /// How much may be taken now. Without `heeds_burst`, the spreading of starts is left out.
    pub fn level(&self, rate: Rate, now: Millis, heeds_burst: bool) -> f64 {
        let missing = |full_at: Millis| missing(rate, full_at - TOLERANCE, now);
        let own_size = if heeds_burst { size(rate) } else { rate.limit as f64 };
        (own_size - missing(self.own_full_at(rate))).min(rate.limit as f64 - missing(self.reported_full_at))
    }

    pub fn full_at(&self, rate: Rate) -> Millis {
        self.own_full_at(rate).max(self.reported_full_at)
    }

    /// What was missing is earned no later than it would have been. Without `burst`, only a debt is carried over, and
    /// a higher limit pays it off. What the server said was left stays, and grows by as much as the limit does.
    pub fn change_rate(&mut self, from: Option<Rate>, to: Option<Rate>, now: Millis) {
        let before = std::mem::replace(self, Self { owes_excess: self.owes_excess, ..Self::default() });
        let Some((from, to)) = from.zip(to) else { return };
        let (spare, anew) =
            if from.burst.is_some() { (0.0, 0.0) } else { (from.interval, to.interval.min(from.interval)) };
        let debt =
            (before.own_full_at(from) - now - spare) * (time_to_earn(to, 1.0) / time_to_earn(from, 1.0)).min(1.0);
        if debt > TOLERANCE && self.are_own_in_use(to) {
            let at_new_pace = time_to_earn(to, missing(from, before.own_full_at(from), now));
            (self.full_at, self.taken_at) = (now + (anew + debt).min(at_new_pace), now);
        }
        let lacking = missing(from, before.reported_full_at, now) - from.limit.saturating_sub(to.limit) as f64;
        if lacking > 0.0 {
            self.reported_full_at = now + time_to_earn(to, lacking);
        }
        (self.reported_as_of, self.large_cost, self.doubt) = (before.reported_as_of, before.large_cost, before.doubt);
        self.large_take = before.large_take;
    }

    #[inline]
    fn take_own(&mut self, rate: Rate, at: Millis, amount: f64) {
        if rate.burst.is_some() && at > self.taken_at {
            let time_to_fill = (self.own_full_at(rate) - at).max(0.0);
            self.peaks.retain(|peak| peak.time_to_fill < time_to_fill);
            self.peaks.truncate(MOST_PEAKS - 1);
            self.peaks.push(Peak { at, time_to_fill });
        }
        self.full_at = self.paced_full_at(rate).max(at) + time_to_earn(rate, amount);
        self.taken_at = self.taken_at.max(at);
    }

    #[inline]
    fn are_own_in_use(&self, rate: Rate) -> bool {
        self.owes_excess || rate.burst.is_some()
    }

    fn own_full_at(&self, rate: Rate) -> Millis {
        if self.are_own_in_use(rate) { self.paced_full_at(rate) } else { -NEVER }
    }

    /// The debt is capped only here, so that a refund finds all that was taken.
    fn paced_full_at(&self, rate: Rate) -> Millis {
        if self.owes_excess { self.full_at } else { self.full_at.min(self.taken_at + rate.interval.min(LONGEST)) }
    }
}

fn size(rate: Rate) -> f64 {
    rate.burst.unwrap_or(rate.limit as f64)
}

/// What a bucket that is full at this time lacks now.
fn missing(rate: Rate, full_at: Millis, now: Millis) -> f64 {
    (full_at - now).max(0.0) / time_to_earn(rate, 1.0).max(f64::MIN_POSITIVE)
}

fn time_to_earn(rate: Rate, amount: f64) -> Millis {
    amount * rate.interval.min(LONGEST) / rate.limit as f64
}
