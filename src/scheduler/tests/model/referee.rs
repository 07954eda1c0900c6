//! Stands between the caller and the scheduler, and has the books judge all that passes.

use super::books::{Books, Stage};
use super::programs::Setup;
use crate::scheduler::limits::{NO_COST, SlotUse};
use crate::scheduler::observe::report;
use crate::scheduler::protocol::{Command, Decision, Millis, NEVER, NO_KEY, validate};
use crate::scheduler::sharing::Outline;
use crate::scheduler::task::Scope;
use crate::scheduler::{KEPT_ENTRIES, Scheduler};
use crate::stats::Counter;

/// An audit reads every waiter, so a queue that is longer than this has one only now and then.
const ALWAYS_AUDITED: usize = 100;

pub struct Referee {
    pub scheduler: Scheduler,
    pub books: Books,
    /// It prints every command and decision.
    pub is_traced: bool,
    answers: usize,
}

impl Referee {
    pub fn new(setup: Setup) -> Self {
        assert_eq!(validate::settings(&setup.settings), Ok(()));
        let mut scheduler = Scheduler::new(&setup.settings, 1, 0.0);
        if let Some(has_keys) = setup.shared.map(|limit| limit.has_keys) {
            scheduler.share();
            scheduler.set_outline(Outline {
                has_keys,
                is_detailed: has_keys,
                key_concurrency: u64::from(u32::MAX),
                ..Outline::default()
            });
        }
        Self { scheduler, books: Books::new(setup), is_traced: false, answers: 0 }
    }

    pub fn send(&mut self, now: Millis, command: Command) -> Vec<Decision> {
        assert_eq!(validate::command(&self.scheduler, &command), Ok(()), "{command:?}");
        // `handle` begins with this too. Apart, what the time decides is judged before the command is entered.
        self.books.now = now;
        self.books.limits.values_mut().for_each(|limits| limits.meter.advance(now));
        self.scheduler.advance(now);
        let mut decisions = self.hear();
        if self.is_traced {
            println!("{now}: {command:?}");
        }
        self.books.enter(&command);
        self.scheduler.handle(now, &command);
        decisions.extend(self.conclude());
        decisions
    }

    /// Has the shared limit tell the scheduler something.
    pub fn tell(&mut self, news: impl FnOnce(&mut Scheduler)) -> Vec<Decision> {
        if self.is_traced {
            println!("{}: news from the shared limit", self.books.now);
        }
        news(&mut self.scheduler);
        self.conclude()
    }

    /// The pool's timer is set for after `time`, so nothing may be due by then.
    pub fn assert_rests_until(&mut self, time: Millis) {
        let now = std::mem::replace(&mut self.books.now, time);
        if self.books.unstarted.len() <= ALWAYS_AUDITED {
            self.assert_nothing_idle();
        }
        self.books.now = now;
    }

    /// Of a pool whose work has ended, and whose keys have had time to be forgotten.
    pub fn assert_nothing_is_left(&mut self) {
        let Self { scheduler, books, .. } = self;
        let (outlook, status) = (scheduler.outlook(), report::status(scheduler));
        assert_eq!((outlook.next_deadline, outlook.is_awaited, outlook.awaits_permits), (NEVER, false, false));
        assert_eq!((status.running, status.queued, scheduler.limits.slots.used()), (0, 0, 0));
        assert!(scheduler.queue.is_empty() && scheduler.nesting.is_empty() && scheduler.retries.is_empty());
        assert!(scheduler.keys.is_empty() && books.limits.len() == 1, "an idle key was never forgotten");
        assert!(
            scheduler.tasks.capacity().max(scheduler.keys.end() as usize) <= KEPT_ENTRIES,
            "a burst left its tables"
        );
        let (stats, now) = report::stats(scheduler).expect("it keeps statistics");
        assert_eq!(stats.report(now).0.totals[Counter::Fulfilled as usize], books.fulfilled);
    }

    fn hear(&mut self) -> Vec<Decision> {
        self.books.answer = std::iter::from_fn(|| self.scheduler.poll_decision().copied()).collect();
        for index in 0..self.books.answer.len() {
            let decision = self.books.answer[index];
            if self.is_traced {
                println!("    {decision:?}");
            }
            if let Decision::Adapt { .. } = decision {
                self.books.limits_mut(NO_KEY).concurrency = self.scheduler.outlook().concurrency;
            }
            self.books.judge(decision);
        }
        self.books.end_backoffs();
        std::mem::take(&mut self.books.answer)
    }

    fn conclude(&mut self) -> Vec<Decision> {
        let decisions = self.hear();
        self.copy_slots();
        self.books.judge_admission();
        self.answers += 1;
        let (length, is_clear) = (self.books.unstarted.len(), self.books.command == Some(Command::Clear));
        self.books.reach.note_if(length >= 3000, "answer with 3000 waiters");
        if length <= ALWAYS_AUDITED || self.answers.is_multiple_of(length / 8) || is_clear {
            self.books.judge_order();
            self.assert_nothing_idle();
            self.assert_counts_agree();
            self.assert_nothing_is_owed();
        }
        self.books.observe_backlog();
        self.books.command = None;
        self.books.starters.clear();
        decisions
    }

    /// Takes the scheduler's word for who has which slots, as far as the rules allow it.
    fn copy_slots(&mut self) {
        let Self { scheduler, books, .. } = self;
        for (id, task) in &mut books.started {
            let before = std::mem::replace(&mut task.slots, scheduler.tasks[*id].slots);
            let [of_pool, of_key] = [Scope::Pool, Scope::Key].map(|scope| task.slots.owned(scope));
            if task.attempt.is_some() {
                assert_eq!((of_pool.is_some(), of_key.is_some()), (true, task.key != NO_KEY), "{task:?} lacks slots");
            } else if task.frees_slots && task.awaits_attempt() {
                assert!(of_pool.is_none(), "{task:?} was to free its slots");
                let was_called = matches!(books.command, Some(Command::End { task, .. }) if task == *id);
                if was_called && matches!(task.stage, Stage::Backoff { .. }) && task.key != NO_KEY {
                    assert_eq!(of_key.is_some(), books.limits[&task.key].concurrency == 1, "{task:?} and its key");
                }
            } else if task.key == NO_KEY && task.awaits_attempt() && !task.has_failed_probe && !task.is_forgiven {
                assert!(of_pool.is_some(), "{task:?} was to keep its slots");
            }
            for (owned, may_borrow) in [of_pool, of_key].into_iter().zip(task.may_borrow) {
                assert!(
                    may_borrow || owned.is_none_or(|owned| owned == task.weight),
                    "{task:?} has no right to borrow"
                );
            }
            // A retry has given up its key, and the books cannot tell which starts came before that.
            if before.has(Scope::Key) && of_key.is_none() && matches!(task.stage, Stage::Due { .. }) {
                books.starters.clear();
            }
            let is_loan = of_pool == Some(0) && !before.has(Scope::Pool);
            books.reach.note_if(is_loan, "loan");
            books.reach.note_if(is_loan && of_key == Some(0), "loan of a key");
            books.reach.note_if(is_loan && task.batch.is_some(), "loan to an item");
            books.reach.note_if(is_loan && books.setup.shared.is_some(), "loan of a permit");
            books.reach.note_if(before.owned(Scope::Pool) == Some(0) && of_pool > Some(0), "slot handed down");
        }
    }

    fn assert_nothing_idle(&self) {
        let idle = self.books.idle_waiter().filter(|_| !self.scheduler.awaits_permits());
        assert!(idle.is_none(), "at {}, {idle:?} could have started", self.books.now);
    }

    fn assert_counts_agree(&self) {
        let Self { scheduler, books, .. } = self;
        for (key, limits) in books.limits.iter().take(ALWAYS_AUDITED) {
            let (scope, theirs) =
                scheduler.keys.get(*key).map_or((Scope::Pool, &scheduler.limits), |it| (Scope::Key, &it.limits));
            let (owned, at_work) = books.slots_used(scope, *key);
            assert_eq!((theirs.slots.total(), theirs.slots.limit), (SlotUse { owned, at_work }, limits.concurrency));
        }
        let (outlook, status) = (scheduler.outlook(), report::status(scheduler));
        let has_tasks = books.waiters().chain(books.started.values()).next().is_some();
        assert_eq!((outlook.has_tasks, outlook.has_batches), (has_tasks, !books.batches.is_empty()));
        assert_eq!((status.is_paused, status.is_closed), (books.is_paused, books.closes_at.is_some()));
        assert_eq!(books.announced, books.circuits.tripped(), "a breaker has moved out of step");
        let owners = books.started.values().filter(|it| it.slots.owned(Scope::Pool) > Some(0)).count() as u64;
        assert!(status.running == owners || books.is_shared(), "{} are said to run, and not {owners}", status.running);
    }

    /// Whatever had to be decided by now has been, and the timer is set for the rest.
    fn assert_nothing_is_owed(&self) {
        let (books, next_deadline) = (&self.books, self.scheduler.outlook().next_deadline);
        assert!(next_deadline <= books.next_timer().max(books.now), "the timer would be late");
        let is_on_time = books.next_timer().min(next_deadline) > books.now;
        assert!(is_on_time || books.command != Some(Command::Tick), "something is due after a tick");
        for (id, batch) in &books.batches {
            let has_item = books.waiters().any(|it| it.batch == Some(*id) && it.stage == Stage::Unstarted);
            assert!(batch.is_reading || has_item, "batch {id} has nothing to start, and is not read");
            assert!(batch.item.expires_at > books.now && !books.is_past_grace(), "batch {id} has outlived its time");
        }
        for task in books.unstarted.values() {
            assert!(task.expires_at > books.now && !books.is_past_grace(), "{task:?} has outlived its time");
            assert!(task.batch.is_none_or(|it| books.batches.contains_key(&it)), "{task:?} has outlived its batch");
            assert!(task.batch.is_some() || !books.circuits.turns_all_away(task.key, books.now), "{task:?} is cut off");
            assert!(books.command != Some(Command::Clear) || books.is_shared(), "{task:?} was not cleared");
        }
        for task in books.started.values() {
            let is_answered = task.stage != Stage::Running || task.attempt.is_some_and(|it| !it.is_overrunning);
            assert!(is_answered, "{task:?} has had no answer to its retry");
            let is_held_by_key = task.key != NO_KEY && !books.limits[&task.key].meter.allows(books.now, NO_COST);
            let wastes_slot = matches!(task.stage, Stage::Due { .. }) && is_held_by_key && task.slots.has(Scope::Pool);
            assert!(!wastes_slot, "{task:?} keeps a slot that another key could use");
        }
    }
}
