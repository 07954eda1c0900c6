//! The model test's programs, judged by what must hold whichever key goes next. So keys may share fairly, or turn
//! round under limits of their own. Time passes only through the deadlines that the scheduler asks for.

use std::collections::BTreeMap;

use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::decisions_at;
use super::meter::Meter;
use super::steps::{Setup, Step, Task, all_quotas, key_settings, programs};
use crate::scheduler::Scheduler;
use crate::scheduler::backoff::Backoff;
use crate::scheduler::limits::fits;
use crate::scheduler::message::*;
use crate::stats::Outcome;

#[derive(Clone, Copy)]
struct Waiter {
    task: Task,
    /// The ticket of its batch, or its own.
    owner: Ticket,
    items: u32,
    own_limit: u64,
    is_pinned: bool,
}

#[derive(Clone, Copy)]
struct Run {
    waiter: Waiter,
    /// `None` while it waits for its next attempt.
    called_at: Option<Millis>,
}

struct Auditor {
    scheduler: Scheduler,
    setup: Setup,
    now: Millis,
    meter: Meter,
    keys: [(KeySettings, Meter); 4],
    /// By key: its spell of idleness, until it is used or forgotten.
    spells: BTreeMap<KeyId, u32>,
    serial: u32,
    waiters: BTreeMap<Ticket, Waiter>,
    tickets: Ticket,
    runs: BTreeMap<RunId, Run>,
    postponement: Option<Millis>,
}

impl Auditor {
    fn new(setup: Setup) -> Self {
        let mut scheduler = Scheduler::new(setup.settings, 1, 0.0);
        if setup.is_shared {
            scheduler.share();
        }
        scheduler.handle(Command::SetRate { rate: setup.rate });
        scheduler.handle(Command::SetQuotas { quotas: setup.quotas });
        let (meter, keys, (spells, waiters, runs)) = (setup.meter(), setup.keys(), Default::default());
        Self {
            scheduler,
            setup,
            now: 0.0,
            meter,
            keys,
            spells,
            serial: 0,
            waiters,
            tickets: 0,
            runs,
            postponement: None,
        }
    }

    fn play(&mut self, step: Step) {
        let called: Vec<_> = self.runs.iter().filter(|(_, run)| run.called_at.is_some()).map(|(id, _)| *id).collect();
        let picked = |pick: usize| pick.checked_rem(called.len()).map(|index| called[index]);
        match step {
            Step::Submit(task) => self.submit(task, None),
            Step::Batch { task, count, limit } => self.submit(task, Some((count, limit))),
            Step::Finish { pick } => picked(pick).into_iter().for_each(|run| self.finish(run)),
            Step::Retry { pick, pause } => picked(pick).into_iter().for_each(|run| self.retry(run, pause)),
            Step::Correct { pick, factor } => picked(pick).into_iter().for_each(|run| self.correct(run, factor)),
            Step::Cancel { pick } => self.send(Command::Cancel { ticket: self.tickets.saturating_sub(pick) }),
            Step::Advance(span) => self.advance(self.now + span),
            Step::Grant(weight) if self.setup.is_shared => {
                let want = self.scheduler.take_demand(8).wants.front().copied();
                weight.or(want).into_iter().for_each(|weight| self.scheduler.grant(weight));
            }
            Step::DenySingleTries if self.setup.is_shared => _ = self.scheduler.deny_single_tries(u64::MAX),
            Step::Grant(_) | Step::DenySingleTries => {}
            Step::SetRate(rate) => {
                self.meter.starts.set_rate(Some(rate));
                self.send(Command::SetRate { rate: Some(rate) });
            }
            Step::SetQuotas(quotas) => {
                self.meter.set_quotas(&all_quotas(quotas));
                self.send(Command::SetQuotas { quotas: all_quotas(quotas) });
            }
            Step::SetKey { key, seed } => {
                let (settings, meter) = &mut self.keys[key as usize];
                *settings = key_settings(seed);
                meter.configure(settings);
                self.spells.insert(key, 0);
                self.send(Command::SetKey { key, settings: key_settings(seed) });
            }
            Step::Cooldown { key, span } => self.cool_down(key, span),
            Step::Postpone(span) => self.postponement = Some(span),
            Step::SetPaused(paused) => self.send(if paused { Command::Pause } else { Command::Resume }),
            Step::SetConcurrency(concurrency) => self.send(Command::SetConcurrency { concurrency }),
            Step::SetMaxQueue(max_queue) => self.send(Command::SetMaxQueue { max_queue }),
            Step::Clear => self.send(Command::Clear),
        }
        self.flush();
        self.assert_nothing_idle();
    }

    fn submit(&mut self, mut task: Task, batch: Option<(u32, u64)>) {
        task.terms.deadline += self.now;
        let (Task { terms, key, .. }, owner, (items, own_limit)) =
            (task, self.tickets, batch.unwrap_or((1, UNLIMITED)));
        let ticket = owner + Ticket::from(batch.is_some());
        self.tickets = ticket + 1;
        self.waiters.insert(ticket, Waiter { task, owner, items, own_limit, is_pinned: false });
        self.spells.extend((key != NO_KEY).then_some((key, 0)));
        if batch.is_some() {
            self.send(Command::OpenBatch {
                ticket: owner,
                terms,
                kind: 0,
                limit: own_limit,
                probe: false,
                has_started: false,
            });
        }
        self.send(Command::Price { cost: task.cost() });
        let (weight, remaining) = (terms.weight, Remaining::Nothing);
        self.send(match batch {
            Some(_) => Command::Feed { ticket, batch: owner, count: items, weight, key, remaining, looks_past: false },
            None => Command::Submit { ticket, terms, kind: 0, key },
        });
        if let Some(&Decision::Reject { ticket: victim, rejection }) = self.scheduler.decisions.front()
            && matches!(rejection.reason, Reason::Evicted | Reason::QueueFull)
            && self.setup.settings.is_fair
            && !self.setup.is_shared
        {
            self.assert_fair_eviction(task, self.waiters.values().find(|it| it.owner == victim).unwrap().task);
        }
    }

    fn assert_fair_eviction(&self, newcomer: Task, victim: Task) {
        let of_key = |key| self.waiters.values().filter(move |it| it.task.key == key && !it.is_pinned);
        let length = |key| of_key(key).count();
        let (own, priority) = (length(newcomer.key), newcomer.terms.priority);
        assert!(victim.terms.priority <= priority, "a higher priority was evicted");
        let is_equal = victim.terms.priority == priority;
        assert!(!is_equal || length(victim.key) >= own, "a key made room at the cost of a shorter one");
        let queued = self.waiters.values().filter(|it| it.task.key == newcomer.key).count() as u64;
        let most = (0..4).map(length).max().unwrap();
        let mut longest = (0..4).filter(|key| length(*key) == most);
        if most > own
            && queued <= self.keys[newcomer.key as usize].0.max_queue
            && longest.all(|key| of_key(key).any(|it| it.task.terms.priority <= priority))
        {
            assert_eq!(length(victim.key), most, "the longest key was spared");
        }
    }

    fn assert_nothing_idle(&self) {
        if self.scheduler.is_paused() || self.runs.values().any(|run| run.called_at.is_none()) {
            return;
        }
        let ready = || self.waiters.values().filter(|it| self.batch_allows(it));
        let is_on_offer = |key| {
            let tasks = || ready().map(|it| it.task).filter(move |task| task.key == key);
            let highest = tasks().map(|task| task.terms.priority).reduce(f64::max);
            let mut first = tasks().filter(|task| Some(task.terms.priority) == highest);
            highest.is_some() && first.all(|task| self.key_allows(task, task.terms.weight))
        };
        let could_start = (0..4).any(is_on_offer) && ready().all(|it| self.pool_allows(it.task, it.task.terms.weight));
        assert!(!could_start || self.scheduler.awaits_permits(), "a waiter could have started");
    }

    fn has_slots(&self, weight: u64, limit: u64, beside: impl Fn(&Waiter) -> bool) -> bool {
        let others = self.runs.values().map(|run| &run.waiter).filter(|it| beside(it));
        weight == 0 || fits(weight, others.map(|it| it.task.terms.weight).sum(), limit)
    }

    fn pool_allows(&self, task: Task, weight: u64) -> bool {
        self.has_slots(weight, self.scheduler.concurrency(), |_| true) && self.meter.allows(self.now, &task.cost())
    }

    fn key_allows(&self, task: Task, weight: u64) -> bool {
        let (settings, meter) = &self.keys[task.key as usize];
        self.has_slots(weight, settings.concurrency, |it| it.task.key == task.key)
            && meter.allows(self.now, &task.cost())
    }

    fn batch_allows(&self, waiter: &Waiter) -> bool {
        self.has_slots(waiter.task.terms.weight, waiter.own_limit, |it| it.owner == waiter.owner)
    }

    fn meters(&mut self, key: KeyId) -> impl Iterator<Item = &mut Meter> {
        std::iter::once(&mut self.meter).chain((key != NO_KEY).then_some(&mut self.keys[key as usize].1))
    }

    fn finish(&mut self, run: RunId) {
        if self.runs.remove(&run).is_some() {
            self.send(Command::Finish { run, outcome: Outcome::Fulfilled });
        }
    }

    fn retry(&mut self, run: RunId, delay: Millis) {
        self.runs.get_mut(&run).unwrap().called_at = None;
        let backoff = Backoff { delay, factor: 1.0, max_delay: NEVER, jitter: false };
        self.send(Command::Retry { run, attempt: 1, backoff, after: None });
    }

    fn correct(&mut self, run: RunId, factor: f64) {
        let Run { waiter: Waiter { task, .. }, called_at } = self.runs[&run];
        let (amounts, at) = task.correction(factor, called_at.unwrap(), self.now);
        self.meters(task.key).for_each(|meter| meter.correct(&amounts, at));
        self.send(Command::Correct { key: task.key, amounts, at });
    }

    fn cool_down(&mut self, key: KeyId, span: Millis) {
        let until = self.now + span;
        self.meters(key).last().unwrap().cool_down(until);
        self.spells.extend((key != NO_KEY).then_some((key, 0)));
        self.send(Command::Cooldown { key, until });
    }

    fn advance(&mut self, end: Millis) {
        while self.scheduler.next_deadline().0 <= end {
            let deadline = self.scheduler.next_deadline().0;
            assert!(deadline > self.now, "the timer would spin");
            self.now = deadline;
            self.flush();
        }
        self.now = end;
        self.assert_nothing_idle();
        self.flush();
    }

    fn send(&mut self, command: Command) {
        self.scheduler.handle(command);
    }

    /// Every decision is judged before any is answered, since an answer changes what is allowed.
    fn flush(&mut self) {
        loop {
            let decisions = decisions_at(&mut self.scheduler, self.now);
            decisions.iter().for_each(|decision| self.judge(*decision));
            decisions.iter().for_each(|decision| self.answer(*decision));
            if !self.report_idle_keys() && decisions.is_empty() {
                break;
            }
        }
    }

    fn judge(&mut self, decision: Decision) {
        let (run, waiter, weight) = match decision {
            Decision::Start { ticket, run, .. } => {
                let waiter = self.waiters.remove(&ticket).expect("it is waiting");
                assert!(self.batch_allows(&waiter), "a batch's limit was exceeded");
                let rest = Waiter { items: waiter.items - 1, is_pinned: true, ..waiter };
                self.waiters.extend((rest.items > 0).then_some((ticket, rest)));
                (run, rest, waiter.task.terms.weight)
            }
            Decision::Attempt { run } => (run, self.runs[&run].waiter, 0),
            Decision::Reject { ticket, .. } => return self.waiters.retain(|_, it| it.owner != ticket),
            Decision::Forget { key, spell } if self.spells.get(&key) == Some(&spell) => {
                assert!(!self.keys[key as usize].1.remembers(self.now), "key {key} was forgotten too soon");
                self.spells.remove(&key);
                return;
            }
            _ => return,
        };
        assert!(self.pool_allows(waiter.task, weight), "a limit of the pool was exceeded");
        assert!(self.key_allows(waiter.task, weight), "a limit of the key was exceeded");
        self.meters(waiter.task.key).for_each(|meter| meter.reserve(run as usize, &waiter.task.cost()));
        self.runs.insert(run, Run { waiter, called_at: None });
    }

    fn answer(&mut self, decision: Decision) {
        match decision {
            Decision::Start { run, .. } | Decision::Attempt { run } => {
                let (waiter, at) = (self.runs[&run].waiter, self.now);
                // Only when no other attempt has been decided, or the cooldown would come too late for that one.
                let is_alone = self.runs.values().filter(|run| run.called_at.is_none()).count() == 1;
                let postponement = self.postponement.take_if(|_| is_alone && !self.scheduler.has_decisions());
                let called_at = postponement.is_none().then_some(at);
                self.meters(waiter.task.key).for_each(|meter| meter.settle(run as usize, called_at));
                self.runs.insert(run, Run { waiter, called_at });
                if let Some(span) = postponement {
                    self.cool_down(waiter.task.key, span);
                    self.send(Command::Postpone { run });
                } else {
                    self.send(Command::Called { run, at, times_out_at: at + waiter.task.timeout });
                }
                if waiter.items == 0 && waiter.own_limit < UNLIMITED {
                    self.send(Command::EndBatch { batch: waiter.owner });
                }
            }
            Decision::GiveUp { run } | Decision::Interrupt { run, .. } => self.finish(run),
            _ => {}
        }
    }

    /// A key in use has the spell 0.
    fn report_idle_keys(&mut self) -> bool {
        let tasks = || self.waiters.values().chain(self.runs.values().map(|run| &run.waiter));
        let is_idle = |key: &KeyId| self.spells.get(key) == Some(&0) && tasks().all(|it| it.task.key != *key);
        let Some(key) = (1..4).find(is_idle) else { return false };
        self.serial += 1;
        self.spells.insert(key, self.serial);
        self.send(Command::KeyIdle { key, spell: self.serial });
        true
    }

    fn drain(&mut self) {
        self.play(Step::SetPaused(false));
        for _ in 0..10_000 {
            if self.waiters.is_empty() && self.runs.is_empty() {
                break;
            }
            [Step::Finish { pick: 0 }, Step::Grant(None), Step::Advance(3.0)].into_iter().for_each(|it| self.play(it));
        }
        assert!(self.waiters.is_empty() && self.runs.is_empty(), "a task never ended");
        self.play(Step::Advance(300.0));
        assert_eq!(self.spells, BTreeMap::new(), "an idle key was never forgotten");
        assert_eq!((self.scheduler.is_vacant(), self.scheduler.next_deadline().0), (true, NEVER));
    }
}

fn audit(is_fair: bool) {
    let config = Config { cases: 2000, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() };
    let result = TestRunner::new(config).run(&programs(), |(mut setup, steps)| {
        setup.settings.is_fair = is_fair;
        let mut auditor = Auditor::new(setup);
        steps.into_iter().for_each(|step| auditor.play(step));
        auditor.drain();
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
}

#[test]
fn the_invariants_hold_with_fair_shares() {
    audit(true);
}

#[test]
fn the_invariants_hold_without_them() {
    audit(false);
}
