//! An attempt, from its start to whatever follows it: a retry, or the end of its task.

use super::Scheduler;
use super::limits::{Blocker, Limit, Limits, SlotNeed};
use super::observe::why;
use super::policy::adaptive::{Arrival, Cause, Verdict};
use super::policy::breaker::{Breakers, Change, Circuit, Health, Launch};
use super::policy::nesting::Loan;
use super::policy::retry::Retry;
use super::protocol::{Decision, KeyId, Millis, NEVER, NO_KEY, Reason, Report, TaskId, UNLIMITED};
use super::queue::{BURST, Lane};
use super::task::{Scope, State, Task, TaskSlots};
use crate::stats::{Counter, Outcome};

impl Scheduler {
    /// The one way for an attempt to start. Every limit has let it through.
    #[inline(never)]
    pub(super) fn start(&mut self, id: TaskId, lane: Lane, loan: Option<Loan>) {
        let (task, now) = (&self.tasks[id], self.now);
        let Task { key, batch, submitted_at, deadline, has_started, is_deferred, .. } = *task;
        let waited_for = (!has_started && now > submitted_at).then(|| self.waits.last_blocker(&self.queue, task).by);
        if self.sharing.is_some() {
            self.spend_permit(id, lane);
        }
        if lane == Lane::Main {
            self.queue.note_start(id);
        }
        self.stop_waiting(id);
        self.take_slots(id, lane.pool_slots(), lane.key_slots(), loan);
        if self.counts_calls() {
            self.add_pending_call(id);
        }
        if self.usage.is_some() {
            self.charge_start(id, lane);
        }
        let task = &mut self.tasks[id];
        (task.state, task.has_started, task.is_deferred, task.has_failed_probe) = (State::Running, true, false, false);
        if !has_started {
            self.recorder.started(task, now);
            self.retries.note_first_attempt(now);
        } else if !is_deferred {
            self.recorder.count(task.kind, Counter::Retries, now);
        }
        self.timers.set(id, deadline);
        if self.breakers.is_some() {
            let launch = self.launch_of(id);
            self.update_breakers(|breakers, now| breakers.begin(id, key, launch, now));
        }
        self.decide(Decision::Start {
            task: id,
            batch,
            submitted_at,
            deadline,
            running: self.running() as u32,
            waited_for,
        });
        if let Some(first) =
            batch.and_then(|batch| self.batches.note_start(batch)).filter(|id| self.queue.contains(*id))
        {
            self.dequeue(first);
            self.enqueue(first);
        }
    }

    pub(super) fn check_cooldown(&mut self, id: TaskId, until: Millis) {
        let key = self.keys.limits_at(self.tasks[id].key, self.now);
        if [Some(&self.limits), key].into_iter().flatten().any(|it| it.cooldown.left(self.now) > 0.0) {
            self.defer(id, until);
        }
    }

    /// Sends an attempt that has not been called back to the queue, because a cooldown has begun since its start.
    pub(super) fn defer(&mut self, id: TaskId, until: Millis) {
        self.decide(Decision::Defer { task: id });
        if self.tasks[id].state == State::Running && !self.tasks[id].is_overrunning {
            self.judge(id, Verdict::Unrelated, Health::Unknown);
            self.attempt_returned(id);
            self.tasks[id].is_deferred = true;
            self.retries.take_turn(id);
            self.retries.add(id, &self.tasks[id], self.now, true);
            self.overdue.cancel(id);
            self.timers.set(id, self.tasks[id].deadline.min(until));
            self.await_attempt(id);
        }
    }

    pub(super) fn called(&mut self, id: TaskId, at: Millis, times_out_at: Millis) {
        if self.counts_calls() {
            self.end_pending_call(id, Some(at));
        }
        let Task { state, deadline, .. } = self.tasks[id];
        if state != State::Running {
            return;
        }
        if times_out_at < deadline {
            self.timers.set(id, times_out_at);
        }
        if let Some(adaptive) = &mut self.adaptive {
            // Heavy tasks leave slots over, though it is the limit that holds them back.
            let is_limited = self.standstill.blocker == Some(Blocker::Concurrency);
            adaptive.begin(id, self.limits.slots.used().max(if is_limited { self.limits.slots.limit } else { 0 }), at);
        }
    }

    #[inline(never)]
    pub(super) fn end(&mut self, id: TaskId, report: &Report, retry: Option<&Retry>) {
        if self.adaptive.is_some() || self.breakers.is_some() {
            self.judge_report(id, report);
        }
        self.overdue.cancel(id);
        self.retries.end_turn(id);
        let task = &mut self.tasks[id];
        if !report.is_overrunning {
            task.is_overrunning = false;
            self.attempt_returned(id);
        } else if !std::mem::replace(&mut task.is_overrunning, true) {
            // The grace counts from an attempt's first abort, however many more follow.
            self.graces.set(id, self.now + self.abort_grace);
        }
        match (retry, self.tasks[id].state) {
            (Some(retry), State::Running) => self.back_off(id, retry),
            // The caller has yet to act on an `Interrupt`.
            (Some(_), _) => {}
            (None, _) => self.finish(id, report),
        }
    }

    pub(super) fn returned(&mut self, id: TaskId, is_abandoned: bool) {
        self.tasks[id].is_overrunning = false;
        self.attempt_returned(id);
        if is_abandoned {
            self.recorder.count(self.tasks[id].kind, Counter::Abandoned, self.now);
        }
        match self.tasks[id].state {
            State::Ended => self.release(id),
            State::Backoff => self.begin_backoff(id),
            _ => {}
        }
    }

    /// The timer of a task that has started is due.
    pub(super) fn on_timer(&mut self, id: TaskId) {
        match self.tasks[id].state {
            State::Running => self.overdue.set(id, self.now),
            State::Backoff if self.tasks[id].deadline > self.now => {
                if self.allowed_at(id) < self.tasks[id].deadline {
                    self.await_attempt(id)
                } else {
                    self.give_up(id)
                }
            }
            _ => self.interrupt(id, Reason::Deadline),
        }
    }

    pub(super) fn time_out_overdue(&mut self) {
        while let Some(task) = self.overdue.pop_due(self.now) {
            let deadline = self.tasks[task].deadline;
            if deadline <= self.now {
                self.interrupt(task, Reason::Deadline);
            } else {
                self.timers.set(task, deadline);
                self.decide(Decision::Interrupt { task, reason: Reason::TaskTimeout, rejection: None });
            }
        }
    }

    pub(super) fn interrupt_all(&mut self, reason: Reason) {
        let is_going = |_, task: &Task| task.is_active() && task.state != State::Interrupted;
        self.tasks.select(is_going).into_iter().for_each(|id| self.interrupt(id, reason));
    }

    pub(super) fn interrupt(&mut self, id: TaskId, reason: Reason) {
        if reason != Reason::Deadline {
            self.sample(id, Verdict::Unrelated);
        }
        let is_caught = self.tasks[id].is_deferred && self.tasks[id].state == State::Waiting;
        let obstacle = is_caught.then(|| why::obstacle(self, Some(id), reason));
        self.end_attempts(id, State::Interrupted);
        let rejection = is_caught.then(|| why::rejection(self, Some(id), reason, reason.outcome(false), obstacle));
        self.decide(Decision::Interrupt { task: id, reason, rejection });
    }

    /// Gives up the retries of one key, or of the pool, that cannot start before `time` and whose deadlines come by then.
    pub(super) fn give_up_retries(&mut self, scope: KeyId, time: Millis) {
        self.retries.due_by(scope, time).into_iter().for_each(|id| self.give_up(id));
    }

    /// Ends the backoffs of one key, or of the pool, that would have ended by `time`.
    pub(super) fn end_backoffs(&mut self, scope: KeyId, time: Millis) {
        for id in self.retries.bring_forward(scope, time, self.now) {
            if !self.tasks[id].is_overrunning {
                self.timers.set(id, self.now);
            }
        }
    }

    /// A task that has started wants its next attempt.
    pub(super) fn await_attempt(&mut self, id: TaskId) {
        // A child may have to borrow, which only a waiter without slots can. Its rank keeps it first in its key.
        if self.tasks[id].is_child && !self.tasks[id].slots.has(Scope::Pool) {
            self.free_slots(id, Scope::Key);
        }
        let task = &mut self.tasks[id];
        if std::mem::replace(&mut task.state, State::Waiting) == State::Backoff {
            self.timers.set(id, task.deadline);
        }
        // An item without slots waits in its batch until that has room for it.
        let is_sent = task.batch.is_none() || task.slots.has(Scope::Pool) || task.slots.has(Scope::Key);
        if task.batch.is_some() && !task.slots.has(Scope::Pool) {
            self.batches.push(id, task, is_sent);
        }
        if is_sent {
            self.enqueue(id);
        }
    }

    /// A task that its key blocks gives up the pool's slots. It keeps its key's, and so its place in that key's order.
    pub(super) fn yield_to_other_keys(&mut self, id: TaskId) {
        self.free_slots(id, Scope::Pool);
        self.retries.note_slots_freed(id);
    }

    /// The one place where slots change hands. Every count of them follows from here.
    #[inline(always)]
    pub(super) fn set_slots(&mut self, id: TaskId, slots: TaskSlots) {
        let task = &mut self.tasks[id];
        let before = std::mem::replace(&mut task.slots, slots);
        let (from, to) = (before.usage(Scope::Pool, task.weight), slots.usage(Scope::Pool, task.weight));
        self.limits.slots.replace(from, to);
        for count in [&mut self.running, self.running_by_kind.entry(task.kind.into())] {
            *count = *count + u64::from(to.owned > 0) - u64::from(from.owned > 0);
        }
        if let Some(batch) = task.batch.filter(|_| before.has(Scope::Pool) != slots.has(Scope::Pool)) {
            self.batches.count_slots(batch, task.weight, slots.has(Scope::Pool));
        }
        let (from, to) = (before.usage(Scope::Key, task.weight), slots.usage(Scope::Key, task.weight));
        if from != to {
            self.keys.update(task.key, self.now, |limits| limits.slots.replace(from, to));
            self.sharing.iter_mut().for_each(|sharing| sharing.keys.touch(task.key));
        }
    }

    /// Gives up the task's slots of one scope, if it has any. What it has lent stays taken, and passes to the borrower.
    #[inline(always)]
    pub(super) fn free_slots(&mut self, id: TaskId, scope: Scope) {
        let Task { slots, key, rank, since, .. } = self.tasks[id];
        let Some(owned) = slots.owned(scope) else { return };
        self.set_slots(id, slots.with(scope, None));
        let heir = self.nesting.leave_loans(id, scope);
        if let Some(heir) = heir {
            let slots = self.tasks[heir].slots;
            self.set_slots(heir, slots.with(scope, slots.owned(scope).map(|own| own + owned)));
        }
        if scope == Scope::Key {
            return;
        }
        if owned > 0 {
            self.recorder.pace.slot_freed(self.now, self.now - since);
        }
        if let Some(sharing) = self.sharing.as_mut().filter(|_| heir.is_none()) {
            sharing.return_weight(owned);
        }
        if let Some(usage) = &mut self.usage {
            let excess = usage.of_end(id, key, self.now - since);
            self.queue.update_shares(key, |shares, _| shares.adjust(key, Some(rank), excess));
        }
    }

    /// Shows something to the breakers, and enforces what they say.
    #[inline(always)]
    pub(super) fn update_breakers(&mut self, show: impl FnOnce(&mut Breakers, Millis) -> Option<Change>) {
        if let Some(change) = self.breakers.as_deref_mut().and_then(|breakers| show(breakers, self.now)) {
            self.enforce(change);
        }
    }

    /// Refuses a waiter that has not started. A retry is given up instead, or left to its deadline.
    pub(super) fn reject_for_breaker(&mut self, id: TaskId) {
        match self.tasks.get(id).is_some_and(|task| !task.has_started) {
            true if self.breakers.as_ref().is_some_and(|it| it.settings.is_per_key) => {
                self.reject_for_key(id, Reason::CircuitOpen)
            }
            true => self.reject(self.submission_of(id), Reason::CircuitOpen),
            false => {}
        }
    }

    #[inline(always)]
    fn take_slots(&mut self, id: TaskId, of_pool: SlotNeed, of_key: SlotNeed, loan: Option<Loan>) {
        let Task { mut slots, weight, key, .. } = self.tasks[id];
        let owned = |need: SlotNeed| Some(if need == SlotNeed::Free { weight } else { 0 });
        if of_pool != SlotNeed::Held {
            slots = slots.with(Scope::Pool, owned(of_pool));
            self.tasks[id].since = self.now;
            self.recorder.pace.slot_taken(self.now);
        }
        if of_key != SlotNeed::Held && key != NO_KEY {
            slots = slots.with(Scope::Key, owned(of_key));
        }
        self.set_slots(id, slots);
        if let Some(Loan { lender, key_lender }) = loan {
            self.nesting.lend(lender, id, Scope::Pool);
            key_lender.inspect(|lender| self.nesting.lend(*lender, id, Scope::Key));
        }
    }

    fn add_pending_call(&mut self, id: TaskId) {
        let task = &mut self.tasks[id];
        (task.has_pending_call, task.has_estimate) = (true, true);
        self.limits.add_pending(task.cost());
        self.keys.update(task.key, self.now, |limits| limits.add_pending(task.cost()));
    }

    /// The attempt was called at this time, or without one, never will be. A window may have been set since its start.
    fn end_pending_call(&mut self, id: TaskId, called_at: Option<Millis>) {
        let task = &mut self.tasks[id];
        let was_pending = std::mem::take(&mut task.has_pending_call);
        let change = |limits: &mut Limits| {
            was_pending.then(|| limits.remove_pending(task.cost()));
            called_at.inspect(|at| limits.record(task.cost(), *at));
        };
        change(&mut self.limits);
        self.keys.update(task.key, self.now, change);
        if let Some(sharing) = self.sharing.as_mut().filter(|_| was_pending) {
            sharing.end_pending(task.key, task.cost(), called_at);
        }
    }

    /// Adds a start to its key's virtual time.
    fn charge_start(&mut self, id: TaskId, lane: Lane) {
        let (task, Some(usage), Some(shares)) = (&self.tasks[id], &mut self.usage, self.queue.main().shares()) else {
            return;
        };
        let (key, rank, is_in_order) = (task.key, task.rank, lane == Lane::Main && !task.has_started);
        let is_last = shares.is_last(key, self.queue.main().len_of(key), task.batch.is_some());
        // A task without rivals adds to its key's virtual time only at its end. A key that came meanwhile would begin
        // at the estimated time, and would not get the refund.
        let is_alone = is_in_order && is_last && !shares.has_rivals(key);
        let expected = usage.mean_slot_time(key).or(self.recorder.pace.mean_slot_time()).unwrap_or(1.0);
        let used = match lane {
            Lane::Holder if task.is_deferred => 0.0,
            Lane::Holder => usage.of_window(task.cost(), &self.limits, self.now).unwrap_or(0.0),
            _ => usage.of_start(id, task, if is_alone { 0.0 } else { expected }, &self.limits, self.now),
        };
        self.queue.update_shares(key, |shares, newest_first| match is_in_order {
            true => shares.charge(key, rank, used, is_last, newest_first),
            false => shares.adjust(key, Some(rank), used),
        });
    }

    fn launch_of(&self, id: TaskId) -> Launch {
        let Task { key, weight, is_retry, submitted_at, .. } = self.tasks[id];
        let of_key = self.keys.get(key).filter(|_| self.breakers.as_ref().is_some_and(|it| it.settings.is_per_key));
        let limit = of_key.map_or(UNLIMITED, |key| key.limits.slots.limit).min(self.limits.slots.limit);
        Launch { is_retry, waited: self.now - submitted_at, slots: limit / weight.max(1) }
    }

    /// Shows the end of an attempt to the adaptive limit and to the breakers.
    fn judge_report(&mut self, id: TaskId, report: &Report) {
        let Task { key, submitted_at, .. } = self.tasks[id];
        let is_probe = self.breakers.as_ref().is_some_and(|breakers| breakers.is_probe_for(id, key));
        let health = self.breakers.as_mut().map_or(Health::Unknown, |breakers| breakers.assess(id, report, self.now));
        let was_stale = report.called_at.is_some_and(|at| at - submitted_at > self.now - at);
        if is_probe && health == Health::Unknown && report.outcome == Some(Outcome::TimedOut) && was_stale {
            self.reject_waiters_behind_late_probe(key);
        }
        self.judge(id, report.into(), health);
        self.tasks[id].has_failed_probe |= is_probe && self.circuit_for(key) == Circuit::Open;
    }

    /// The waiters behind a late probe are short of time too. Those that would expire before the next probe are refused.
    fn reject_waiters_behind_late_probe(&mut self, key: KeyId) {
        let Some(breakers) = self.breakers.as_ref().filter(|breakers| !breakers.is_cut_off(key)) else { return };
        let Some(scope) = breakers.scope_of(key) else { return };
        let next_probe_at = self.now + breakers.settings.open_for;
        let is_lost = |id: &TaskId| {
            self.tasks[*id].deadline <= next_probe_at && !self.joins_probe(self.nesting.parent_of(*id), key)
        };
        let lost: Vec<_> = self.waiters_behind(scope).into_iter().filter(is_lost).collect();
        lost.into_iter().for_each(|id| self.reject_for_breaker(id));
    }

    fn circuit_for(&self, key: KeyId) -> Circuit {
        self.breakers.as_ref().map_or(Circuit::Closed, |breakers| breakers.circuit_for(key))
    }

    fn judge(&mut self, id: TaskId, verdict: Verdict, health: Health) {
        self.sample(id, verdict);
        let parent = self.nesting.parent_of(id);
        self.update_breakers(|breakers, now| breakers.judge(id, parent, health, now));
    }

    fn sample(&mut self, id: TaskId, verdict: Verdict) {
        // Bad input fails on every attempt, and a few such tasks would pass for a rise in failures.
        let verdict = if verdict == Verdict::Suspect && self.tasks[id].is_retry { Verdict::Unrelated } else { verdict };
        let next = self.adaptive.as_mut().and_then(|adaptive| adaptive.end(id, verdict, self.now));
        self.adapt(next);
    }

    /// Shows a newcomer to the adaptive limit, which may make room for it.
    #[inline]
    pub(super) fn sample_arrival(&mut self) {
        let Some(adaptive) = &mut self.adaptive else { return };
        let slots = &self.limits.slots;
        let is_limited = slots.used() >= slots.limit || self.standstill.blocker == Some(Blocker::Concurrency);
        let waiting = if is_limited { self.queue.unreserved().len() + 1 } else { 0 };
        let next = adaptive.arrive(Arrival { waiting, max_queue: self.max_queue }, self.now);
        self.adapt(next);
    }

    fn adapt(&mut self, next: Option<(u64, Cause)>) {
        if let Some((limit, cause)) = next {
            self.limits.slots.limit = limit;
            self.decide(Decision::Adapt { cause });
        }
    }

    fn enforce(&mut self, Change { scope, circuit, next_probe_at }: Change) {
        let next_probe_at = next_probe_at.filter(|at| *at > self.now);
        match scope {
            NO_KEY => self.limits.circuit.next_probe_at = next_probe_at,
            _ => self.keys.update(scope, self.now, |limits| limits.circuit.next_probe_at = next_probe_at),
        }
        circuit.inspect(|circuit| self.decide(Decision::Breaker { key: scope, circuit: *circuit }));
        if circuit == Some(Circuit::Closed) {
            self.retries.due_by(scope, NEVER).into_iter().for_each(|id| self.forgive_probe(id));
        }
        if circuit != Some(Circuit::Open) {
            return;
        }
        if self.breakers.as_ref().is_some_and(|breakers| breakers.settings.refuses) {
            self.give_up_retries(scope, NEVER);
            self.waiters_behind(scope).into_iter().for_each(|id| self.reject_for_breaker(id));
        } else {
            self.give_up_retries(scope, next_probe_at.unwrap_or(self.now));
        }
    }

    /// Gives a retry back the rank that it lost by failing as a probe.
    fn forgive_probe(&mut self, id: TaskId) {
        if std::mem::take(&mut self.tasks[id].has_failed_probe) && self.queue.contains(id) {
            self.dequeue(id);
            self.enqueue(id);
        }
    }

    /// The waiters of the main lane that pass the breaker of this scope.
    fn waiters_behind(&self, scope: KeyId) -> Vec<TaskId> {
        if scope == NO_KEY { self.queue.main().oldest_first().collect() } else { self.queue.main().all_of(scope) }
    }

    /// The attempt's function has settled, or will never be called.
    #[inline(always)]
    fn attempt_returned(&mut self, id: TaskId) {
        self.graces.cancel(id);
        if self.tasks[id].has_pending_call {
            self.end_pending_call(id, None);
        }
        let task = &mut self.tasks[id];
        if std::mem::take(&mut task.has_estimate) {
            self.limits.quotas.settle_estimate(task.cost());
            self.keys.update(task.key, self.now, |limits| limits.quotas.settle_estimate(task.cost()));
        }
        self.breakers.iter_mut().for_each(|breakers| breakers.returned(id));
        if self.nesting.end_family(id) {
            self.set_slots(id, self.tasks[id].slots.awaiting(false));
        }
    }

    fn back_off(&mut self, id: TaskId, retry: &Retry) {
        let Task { key, deadline, .. } = self.tasks[id];
        let is_cut_off = self.breakers.as_ref().is_some_and(|breakers| breakers.is_cut_off(key));
        let allowed_at = if is_cut_off { NEVER } else { self.allowed_at(id) };
        let Some(delay) = self.retries.delay(retry, allowed_at, deadline, self.now) else { return self.give_up(id) };
        (self.tasks[id].state, self.tasks[id].is_retry) = (State::Backoff, true);
        self.retries.add(id, &self.tasks[id], self.now + delay, retry.holds_slots);
        self.decide(Decision::Backoff { task: id, delay });
        // Attempts never overlap, so an overrunning one keeps its slots, and holds the next back, until it returns.
        if self.tasks[id].is_overrunning { self.timers.set(id, deadline) } else { self.begin_backoff(id) }
    }

    /// Frees the slots that a retry is not to keep during its backoff, and waits for the end of that.
    fn begin_backoff(&mut self, id: TaskId) {
        let Some(pending) = self.retries.get(id) else { return };
        let task = &self.tasks[id];
        self.timers.set(id, task.deadline.min(pending.backoff_until));
        let need = task.need(Lane::Holder, Scope::Key);
        let key_opens_at = self.keys.limits_at(task.key, self.now).and_then(|limits| limits.blocks_until(need));
        let keeps_key = pending.holds_slots || self.has_one_slot(task.key);
        // Slots of the pool are no use to a retry that its key will still block when its backoff ends.
        if !pending.holds_slots || task.has_failed_probe || key_opens_at.is_some_and(|at| at >= pending.backoff_until) {
            self.yield_to_other_keys(id);
        }
        if !keeps_key {
            self.free_slots(id, Scope::Key);
        }
    }

    /// The earliest time at which the task's next attempt could start, as far as the limits can say.
    fn allowed_at(&mut self, id: TaskId) -> Millis {
        let task = &self.tasks[id];
        let need = task.need(Lane::Holder, Scope::Pool);
        let limits = [Some(&self.limits), self.keys.limits_at(task.key, self.now)].into_iter().flatten();
        limits.filter_map(|limits| limits.blocks_until(need)).filter(|at| *at < NEVER).fold(self.now, f64::max)
    }

    fn give_up(&mut self, id: TaskId) {
        // A deferred attempt has no error of its own to end with, and only a breaker gives up on it.
        if self.tasks[id].is_deferred {
            return self.interrupt(id, Reason::CircuitOpen);
        }
        self.end_attempts(id, State::Interrupted);
        self.decide(Decision::GiveUp { task: id });
    }

    /// The task will have no further attempt.
    #[inline(always)]
    fn end_attempts(&mut self, id: TaskId, state: State) {
        if matches!(std::mem::replace(&mut self.tasks[id].state, state), State::Waiting | State::Backoff) {
            self.stop_waiting(id);
        }
        self.timers.cancel(id);
        self.overdue.cancel(id);
    }

    #[inline(always)]
    fn finish(&mut self, id: TaskId, report: &Report) {
        self.end_attempts(id, State::Ended);
        self.recorder.ended(&self.tasks[id], report.outcome, report.called_at, self.now);
        if report.called_at.is_none() {
            self.retries.note_uncalled();
        }
        if self.counts_losses() {
            self.note_timeliness(id, report);
        }
        if !report.is_overrunning {
            self.release(id);
        }
    }

    /// Tells the queue whether its order has served a task. Only one with a deadline is known to have ended in time.
    fn note_timeliness(&mut self, id: TaskId, report: &Report) {
        let Task { key, submitted_at, deadline, .. } = self.tasks[id];
        let called_at = report.called_at.unwrap_or(self.now);
        let is_cut_short = report.outcome == Some(Outcome::Cancelled) || deadline <= self.now;
        let shortest_wait = BURST.min(self.total_timeout / 2.0);
        if is_cut_short && called_at - submitted_at >= (self.now - called_at).max(shortest_wait) {
            self.queue.note_end(key, true);
        } else if !is_cut_short && deadline < NEVER {
            self.queue.note_end(key, false);
        }
    }

    /// The one way for a task that has started to leave, whatever ended it.
    #[inline(always)]
    fn release(&mut self, id: TaskId) {
        self.free_slots(id, Scope::Pool);
        self.free_slots(id, Scope::Key);
        self.remove_task(id);
    }
}
