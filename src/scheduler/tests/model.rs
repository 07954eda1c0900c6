//! The rules, written as plainly as possible: one list, searched from end to end for every question.

use std::collections::HashMap;

use super::steps::{Setup, Task};
use crate::scheduler::limits::Rate;
use crate::scheduler::message::{KeyId, Millis, NEVER, NO_KEY, Reason, Settings, Terms, Ticket};
use crate::scheduler::queue::{Order, Overflow};

/// A run is named by the order in which it started.
pub type Serial = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Start(Ticket),
    Reject(Ticket, Reason),
    Attempt(Serial),
    GiveUp(Serial),
    Interrupt(Serial, Reason),
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    ticket: Ticket,
    terms: Terms,
    key: KeyId,
    timeout: Millis,
    waits_until: Millis,
    items: u32,
    own_limit: u64,
    started: bool,
    queued: bool,
    has_claim: bool,
    /// When it got its claim, or began to wait for one.
    stamp: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Called {
        times_out_at: Millis,
    },
    Pausing {
        until: Millis,
        stamp: u64,
    },
    Due {
        stamp: u64,
    },
    /// It has been interrupted, and the caller has yet to say what comes next.
    Over,
}

struct Run {
    serial: Serial,
    entry: Entry,
    phase: Phase,
}

/// Of the whole queue, or of one key.
#[derive(Clone, Copy, Default)]
struct Backlog {
    since: Option<Millis>,
    newest_first: bool,
    batch_went_last: bool,
}

pub struct Model {
    pub settings: Settings,
    pub paused: bool,
    pub now: Millis,
    pub rate: Option<Rate>,
    pub events: Vec<Event>,
    is_shared: bool,
    permit: Option<u64>,
    starts: Vec<Millis>,
    /// In order of arrival in the queue.
    entries: Vec<Entry>,
    runs: Vec<Run>,
    serials: Serial,
    stamps: u64,
    backlogs: HashMap<Option<KeyId>, Backlog>,
    gathering: Option<Ticket>,
}

impl Model {
    pub fn new(setup: &Setup) -> Self {
        Self {
            settings: setup.settings,
            paused: false,
            now: 0.0,
            rate: setup.rate,
            events: vec![],
            is_shared: setup.is_shared,
            permit: None,
            starts: vec![],
            entries: vec![],
            runs: vec![],
            serials: 0,
            stamps: 0,
            backlogs: HashMap::new(),
            gathering: None,
        }
    }

    pub fn running(&self) -> u64 {
        (self.runs.len() + self.claimants().count()) as u64
    }

    pub fn queued(&self) -> u64 {
        self.unclaimed().count() as u64
    }

    /// A task is a batch of one item.
    pub fn submit(&mut self, ticket: Ticket, Task { terms, key, timeout }: Task, items: u32, own_limit: u64) {
        if terms.deadline <= self.now {
            return self.events.push(Event::Reject(ticket, Reason::Deadline));
        }
        let waits_until = if terms.max_wait == 0.0 { NEVER } else { self.now + terms.max_wait };
        let (started, queued, has_claim, stamp) = (false, true, false, self.stamp());
        self.entries.push(Entry {
            ticket,
            terms,
            key,
            timeout,
            waits_until,
            items,
            own_limit,
            started,
            queued,
            has_claim,
            stamp,
        });
        self.observe(Some(key));
        self.dispatch();
        let Some(newcomer) = self.unclaimed().find(|entry| entry.ticket == ticket && !entry.started) else { return };
        let same_key = |entry: &Entry| entry.key == key;
        if terms.max_wait == 0.0 {
            self.reject(ticket, Reason::QueueTimeout);
        } else if key != NO_KEY
            && self.unclaimed().filter(same_key).count() as u64 > self.settings.per_key.unwrap().max_queue
        {
            self.overflow(newcomer, Reason::KeyQueueFull, same_key);
        } else if self.queued() > self.settings.max_queue {
            self.overflow(newcomer, Reason::QueueFull, |_| true);
        }
        self.dispatch();
    }

    fn overflow(&mut self, newcomer: Entry, refusal: Reason, among: impl Fn(&Entry) -> bool) {
        let choose = |mut evictable: Vec<Entry>| {
            evictable.retain(|entry| !entry.started && among(entry));
            let lowest = evictable.iter().map(|entry| entry.terms.priority).fold(NEVER, f64::min);
            evictable.retain(|entry| entry.terms.priority == lowest);
            match self.settings.overflow {
                Overflow::Reject => newcomer,
                Overflow::DropLowest => evictable[evictable.len() - 1],
                Overflow::DropOldest => evictable[0],
            }
        };
        let mut victim = choose(self.waiters().collect());
        let can_inherit = !self.paused
            && newcomer.terms.weight <= victim.terms.weight
            && (newcomer.key == victim.key || self.fits_key(&newcomer, true));
        if victim.has_claim && can_inherit {
            self.set_claim(newcomer.ticket, true);
        } else if victim.has_claim {
            victim = choose(self.unclaimed().collect());
        }
        self.reject(victim.ticket, if victim.ticket == newcomer.ticket { refusal } else { Reason::Evicted });
    }

    pub fn reject(&mut self, ticket: Ticket, reason: Reason) {
        if let Some(index) = self.entries.iter().position(|entry| entry.ticket == ticket) {
            let entry = self.entries.remove(index);
            if entry.queued {
                self.observe(Some(entry.key));
            }
            self.events.push(Event::Reject(ticket, reason));
        }
    }

    pub fn clear(&mut self) {
        self.reject_each(|entry| (!entry.has_claim).then_some(Reason::Cleared));
    }

    pub fn deny_single_tries(&mut self) {
        self.reject_each(|entry| (entry.terms.max_wait == 0.0).then_some(Reason::QueueTimeout));
    }

    /// As a `Clock` command does: the timers of runs wait for `fire`.
    pub fn advance(&mut self, now: Millis) {
        self.now = now;
        self.reject_each(|entry| match entry {
            _ if entry.terms.deadline <= now => Some(Reason::Deadline),
            _ if !entry.started && entry.waits_until <= now => Some(Reason::QueueTimeout),
            _ => None,
        });
        self.dispatch();
    }

    pub fn fire(&mut self) {
        let pause =
            |run: &Run| if let Phase::Pausing { until, stamp } = run.phase { (until as u64, stamp) } else { (0, 0) };
        self.runs.sort_by_key(pause);
        for index in 0..self.runs.len() {
            let (now, stamp, allowed_at) = (self.now, self.stamp(), self.retry_allowed_at());
            let run = &mut self.runs[index];
            let reason = match run.phase {
                Phase::Over => continue,
                _ if run.entry.terms.deadline <= now => Reason::Deadline,
                Phase::Called { times_out_at } if times_out_at <= now => Reason::TaskTimeout,
                Phase::Pausing { until, .. } if until <= now && allowed_at >= run.entry.terms.deadline => {
                    run.phase = Phase::Over;
                    self.events.push(Event::GiveUp(run.serial));
                    continue;
                }
                Phase::Pausing { until, .. } if until <= now => {
                    run.phase = Phase::Due { stamp };
                    continue;
                }
                _ => continue,
            };
            run.phase = Phase::Over;
            self.events.push(Event::Interrupt(run.serial, reason));
        }
        self.dispatch();
    }

    pub fn finish(&mut self, serial: Serial) {
        let Run { entry: run, .. } = self.runs.remove(self.runs.iter().position(|run| run.serial == serial).unwrap());
        self.observe(Some(run.key));
        if let Some(index) = self.entries.iter().position(|entry| entry.ticket == run.ticket && !entry.queued) {
            let entry = self.entries[index];
            if self.fits_own_limit(&entry) {
                self.entries.remove(index);
                self.rejoin(entry);
            }
        }
        self.dispatch();
    }

    fn retry_allowed_at(&self) -> Millis {
        let recent = self.recent_starts();
        let excess = self.rate.and_then(|rate| Some((recent.len().checked_sub(rate.limit as usize)?, rate.interval)));
        excess.map_or(self.now, |(excess, interval)| recent[excess] + interval)
    }

    pub fn retry(&mut self, serial: Serial, pause: Millis) {
        let allowed_at = self.retry_allowed_at();
        let (until, stamp) = (self.now + pause, self.stamp());
        let run = self.runs.iter_mut().find(|run| run.serial == serial).unwrap();
        if allowed_at.max(until) < run.entry.terms.deadline {
            run.phase = Phase::Pausing { until, stamp };
        } else {
            run.phase = Phase::Over;
            self.events.push(Event::GiveUp(serial));
        }
    }

    /// The weight of the permit that would start an attempt.
    pub fn want(&self) -> Option<u64> {
        let weight = if self.first_due().is_some() { Some(0) } else { self.next().map(|entry| entry.terms.weight) };
        weight.filter(|weight| self.may_start_locally(*weight))
    }

    pub fn grant(&mut self, weight: u64) {
        self.permit = Some(weight);
        self.dispatch();
        self.permit = None;
    }

    pub fn dispatch(&mut self) {
        self.observe(None);
        while let Some(index) = self.first_due().filter(|_| self.may_start(0)) {
            self.runs[index].phase = self.call(self.runs[index].entry);
            self.events.push(Event::Attempt(self.runs[index].serial));
        }
        while let Some(entry) = self.next().filter(|_| self.first_due().is_none() && self.may_start(1)) {
            if !self.may_start(entry.terms.weight) {
                self.gathering = Some(entry.ticket).filter(|_| self.settings.order == Order::AdaptiveLifo);
                break;
            }
            self.start(entry);
        }
        while let Some(entry) = self.next_for_claim() {
            self.set_claim(entry.ticket, true);
        }
    }

    fn start(&mut self, mut entry: Entry) {
        self.gathering.take_if(|ticket| *ticket == entry.ticket);
        if !entry.has_claim {
            let before = self.claimed();
            while let Some(last) =
                self.claimants().rfind(|other| other.key == entry.key && !self.fits_key(&entry, true))
            {
                self.set_claim(last.ticket, false);
            }
            while let Some(last) = self.claimants().next_back().filter(|_| before - self.claimed() < entry.terms.weight)
            {
                self.set_claim(last.ticket, false);
            }
        }
        self.entries.retain(|other| other.ticket != entry.ticket);
        self.events.push(Event::Start(entry.ticket));
        let phase = self.call(entry);
        self.runs.push(Run { serial: self.serials, entry, phase });
        self.serials += 1;
        let scopes = [Some(entry.key), None];
        for scope in scopes {
            self.backlogs.entry(scope).or_default().batch_went_last = entry.started;
        }
        (entry.started, entry.items) = (true, entry.items - 1);
        if entry.items > 0 {
            self.rejoin(entry);
        }
        scopes.into_iter().for_each(|scope| self.observe(scope));
    }

    fn call(&mut self, entry: Entry) -> Phase {
        self.permit = None;
        self.starts.extend(self.rate.map(|_| self.now));
        Phase::Called { times_out_at: self.now + entry.timeout }
    }

    fn first_due(&self) -> Option<usize> {
        let stamp =
            |index: usize| if let Phase::Due { stamp } = self.runs[index].phase { Some((stamp, index)) } else { None };
        (0..self.runs.len()).filter_map(stamp).min().map(|(_, index)| index)
    }

    /// A key looks at its backlog only when something happens to it.
    fn observe(&mut self, scope: Option<KeyId>) {
        let in_scope = |entry: &Entry| scope.map_or_else(|| self.is_offered(entry), |key| entry.key == key);
        let exists = self.settings.order == Order::AdaptiveLifo && self.waiters().any(|e| !e.started && in_scope(&e));
        let backlog = self.backlogs.entry(scope).or_default();
        backlog.since = backlog.since.or(Some(self.now)).filter(|_| exists);
        backlog.newest_first = backlog.since.is_some_and(|since| self.now >= since + 100.0);
    }

    fn may_start(&self, weight: u64) -> bool {
        self.may_start_locally(weight) && (!self.is_shared || self.permit.is_some_and(|permit| permit >= weight))
    }

    fn may_start_locally(&self, weight: u64) -> bool {
        let is_unpaused = weight <= self.claimed() || !self.paused;
        let has_slots = weight == 0 || is_unpaused && fits(weight, self.used(|_| true), self.settings.concurrency);
        has_slots && self.starts_left() > 0
    }

    fn recent_starts(&self) -> Vec<Millis> {
        self.starts
            .iter()
            .copied()
            .filter(|start| self.rate.is_some_and(|rate| self.now - start < rate.interval))
            .collect()
    }

    fn starts_left(&self) -> u64 {
        self.rate.map_or(u64::MAX, |rate| rate.limit.saturating_sub(self.recent_starts().len() as u64))
    }

    fn used(&self, beside: impl Fn(&Entry) -> bool) -> u64 {
        self.runs.iter().filter(|run| beside(&run.entry)).map(|run| run.entry.terms.weight).sum()
    }

    fn next(&self) -> Option<Entry> {
        if self.is_shared && self.paused {
            return self.claimants().next().filter(|entry| self.fits_key(entry, false));
        }
        let first = self.first(None, |entry| self.is_offered(entry));
        let gathering =
            self.waiters().find(|entry| Some(entry.ticket) == self.gathering && self.fits_key(entry, false));
        gathering.filter(|heavy| first.is_none_or(|first| first.terms.priority <= heavy.terms.priority)).or(first)
    }

    /// First in its key, and fits under its limit.
    fn is_offered(&self, entry: &Entry) -> bool {
        let first_in_key = || self.first(Some(entry.key), |other| other.key == entry.key).unwrap();
        entry.key == NO_KEY || (first_in_key().ticket == entry.ticket && self.fits_key(entry, false))
    }

    fn fits_key(&self, entry: &Entry, counts_claims: bool) -> bool {
        let claims = self.claimants().filter(|other| counts_claims && other.key == entry.key);
        let used = self.used(|other| other.key == entry.key) + claims.map(|other| other.terms.weight).sum::<u64>();
        entry.key == NO_KEY || fits(entry.terms.weight, used, self.settings.per_key.unwrap().concurrency)
    }

    fn fits_own_limit(&self, entry: &Entry) -> bool {
        fits(entry.terms.weight, self.used(|other| other.ticket == entry.ticket), entry.own_limit)
    }

    fn first(&self, scope: Option<KeyId>, among: impl Fn(&Entry) -> bool) -> Option<Entry> {
        let mut line: Vec<_> = self.waiters().filter(|entry| among(entry)).collect();
        let highest = line.iter().map(|entry| entry.terms.priority).fold(-NEVER, f64::max);
        line.retain(|entry| entry.terms.priority == highest);
        let backlog = self.backlogs.get(&scope).copied().unwrap_or_default();
        let (batch, newest) = (line.iter().find(|entry| entry.started), line.iter().rfind(|entry| !entry.started));
        match (backlog.newest_first, backlog.batch_went_last) {
            (false, _) => line.first(),
            (true, false) => batch.or(newest),
            (true, true) => newest.or(batch),
        }
        .copied()
    }

    fn next_for_claim(&self) -> Option<Entry> {
        let line = by_standing(self.unclaimed().filter(|_| self.is_shared && !self.paused));
        let leads_key =
            |entry: &Entry| line.iter().find(|other| other.key == entry.key).unwrap().ticket == entry.ticket;
        let next = line.iter().find(|entry| leads_key(entry) && self.fits_key(entry, true))?;
        let has_slot = fits(next.terms.weight, self.used(|_| true) + self.claimed(), self.settings.concurrency);
        Some(*next).filter(|_| has_slot && (self.claimants().count() as u64) < self.starts_left())
    }

    fn set_claim(&mut self, ticket: Ticket, has_claim: bool) {
        let (stamp, entry) = (self.stamp(), self.entries.iter_mut().find(|entry| entry.ticket == ticket).unwrap());
        (entry.has_claim, entry.stamp) = (has_claim, stamp);
    }

    fn claimed(&self) -> u64 {
        self.claimants().map(|entry| entry.terms.weight).sum()
    }

    fn reject_each(&mut self, reason: impl Fn(&Entry) -> Option<Reason>) {
        for entry in self.entries.clone() {
            reason(&entry).into_iter().for_each(|reason| self.reject(entry.ticket, reason));
        }
    }

    fn rejoin(&mut self, entry: Entry) {
        self.entries.push(Entry { queued: self.fits_own_limit(&entry), ..entry });
    }

    fn waiters(&self) -> impl Iterator<Item = Entry> {
        self.entries.iter().copied().filter(|entry| entry.queued)
    }

    fn claimants(&self) -> std::vec::IntoIter<Entry> {
        by_standing(self.waiters().filter(|entry| entry.has_claim)).into_iter()
    }

    fn unclaimed(&self) -> std::vec::IntoIter<Entry> {
        let mut entries: Vec<_> = self.waiters().filter(|entry| !entry.has_claim).collect();
        entries.sort_by_key(|entry| entry.stamp);
        entries.into_iter()
    }

    fn stamp(&mut self) -> u64 {
        self.stamps += 1;
        self.stamps
    }
}

fn fits(weight: u64, used: u64, limit: u64) -> bool {
    used == 0 || used + weight <= limit
}

fn by_standing(entries: impl Iterator<Item = Entry>) -> Vec<Entry> {
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by(|a, b| b.terms.priority.partial_cmp(&a.terms.priority).unwrap().then(a.stamp.cmp(&b.stamp)));
    entries
}
