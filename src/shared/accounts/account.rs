//! One pool's account at a hub: what it wants, the permits that it holds, and what it has yet to hear.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use super::index::Entry;
use crate::scheduler::limits::{Cost, NO_COST};
use crate::scheduler::protocol::Millis;
use crate::scheduler::queue::Rank;
use crate::scheduler::sharing::{Demand, Holding, KeyName, Reading, Returns, SharedKey, Want};
use crate::shared::counter::{millis, to_millis};
use crate::shared::handles::{HandleId, PoolId};
use crate::shared::link::MOST_WANTS;
use crate::shared::state::{Block, Change};

/// What a pool collects at its next exchange.
#[derive(Default)]
pub struct Inbox {
    pub grants: VecDeque<Want>,
    /// More grants await the pool than it has collected.
    pub has_grants_left: bool,
    /// For each key with news: the want that it has blocked, or with `None`, now lets through.
    pub keys: BTreeMap<KeyName, (Want, Option<Block>)>,
    pub single_tries_answered: u64,
    pub ask_again_at: Option<Instant>,
    pub lease_lost: bool,
    pub closed: bool,
}

#[derive(Clone, Copy)]
pub struct Owner {
    pub handle: HandleId,
    pub thread: ThreadId,
    pub pool: PoolId,
}

#[derive(Default)]
pub struct Account {
    /// There is no owner once the handle has closed.
    pub owner: Option<Owner>,
    /// The wants of retries come first.
    pub wants: VecDeque<Want>,
    /// How many more grants the pool can use. Where its wants are alternatives, they are more than this.
    pub room: u64,
    /// The pool may want more than `wants` shows.
    pub has_more: bool,
    /// The account's position in the round robin of its priority, lowest first. It counts only while there are wants.
    pub position: u64,
    /// The keys in whose wait queues the account stands.
    pub blocked_keys: BTreeSet<KeyName>,
    pub inbox: Inbox,
    /// Since when the pool has collected none of the grants in its inbox.
    pub granted_at: Option<Instant>,
    /// The single tries that await an answer: the hub's number for each, and the pool's.
    pub single_tries: VecDeque<(u64, u64)>,
    pub queued: u64,
    pub oldest: Option<Instant>,

    /// The priority of the latest grant of slots, until the pool has said what it wants beyond that.
    unanswered: Option<Rank>,
    /// What the pool would have to give back, uncollected grants included.
    owed: Returns,
    /// The cost that the pool last reported as reserved.
    reserved_cost: Cost,
    keys: BTreeMap<KeyName, (SharedKey, Holding)>,
    /// The detailed grants that the pool has collected since its last report. Its next report takes their place.
    lent: Vec<Want>,
    /// One moment on the hub's clock and the pool's. The pool's reading is always the older, so the pair with the least
    /// lag is kept.
    clocks: Option<(Instant, Millis)>,
}

impl Account {
    pub fn owned_by(owner: Option<Owner>) -> Self {
        Self { owner, ..Self::default() }
    }

    pub fn entry(&self) -> Entry {
        Entry {
            running: self.owed.weight,
            queued: self.queued.saturating_sub(self.inbox.grants.len() as u64),
            oldest: self.oldest,
            granted_at: self.granted_at,
            position: self.owner.filter(|_| !self.wants.is_empty()).map(|owner| (owner.thread, self.position)),
            rank: self.wants.iter().find(|want| want.weight > 0).map_or(Rank::HIGHEST, |want| want.rank),
            unanswered: self.unanswered,
            wants_retry: self.wants.front().is_some_and(|want| want.weight == 0),
            has_more: self.has_more,
            room: self.room.min(self.wants.len() as u64),
        }
    }

    /// The timer passes to whichever pool is now first on its thread.
    pub fn move_to(&mut self, position: u64) {
        self.position = position;
        self.inbox.ask_again_at = None;
    }

    /// The want at this index has been granted. The others lapse if they were alternatives to it.
    pub fn remove_want(&mut self, index: usize) {
        self.wants.remove(index);
        self.room = self.room.saturating_sub(1);
        if self.room == 0 {
            self.wants.clear();
        }
    }

    pub fn grant(&mut self, permit: Want, now: Instant) {
        self.owed += Returns::unused(permit.weight);
        self.granted_at.get_or_insert(now);
        self.unanswered = (permit.weight > 0).then_some(permit.rank).or(self.unanswered);
        self.inbox.grants.push_back(permit);
    }

    /// A pool hears that a key is blocked only with its last grant, since it could not use a later one for that key.
    pub fn withholds_block(&self, key: KeyName) -> bool {
        !self.inbox.grants.is_empty() && self.inbox.keys.get(&key).is_some_and(|(_, block)| block.is_some())
    }

    pub fn collect(&mut self, most_grants: usize, now: Instant) -> Inbox {
        // A pool that wants nothing has no try left to answer.
        if self.wants.is_empty()
            && let Some((_, serial)) = self.single_tries.drain(..).next_back()
        {
            self.inbox.single_tries_answered = serial;
        }
        let grants: VecDeque<_> = self.inbox.grants.drain(..most_grants.min(self.inbox.grants.len())).collect();
        let has_grants_left = !self.inbox.grants.is_empty();
        if !grants.is_empty() {
            self.granted_at = has_grants_left.then_some(now);
        }
        self.lent.extend(grants.iter().filter(|permit| permit.detail.is_some()).cloned());
        let (withheld, keys) = std::mem::take(&mut self.inbox.keys)
            .into_iter()
            .partition(|(_, (_, block))| has_grants_left && block.is_some());
        self.inbox.keys = withheld;
        Inbox {
            grants,
            has_grants_left,
            keys,
            lease_lost: std::mem::take(&mut self.inbox.lease_lost),
            closed: self.owner.is_none(),
            ..self.inbox
        }
    }

    /// What is added comes before what is taken away, so that no sum passes through 0.
    pub fn take_in(&mut self, demand: &Demand, now: Instant, changes: &mut Vec<Change>) {
        if self.clocks.is_none_or(|(instant, time)| to_millis(now - instant) < demand.now - time) {
            self.clocks = Some((now, demand.now));
        }
        if demand.reserved_cost != self.reserved_cost {
            let from = std::mem::replace(&mut self.reserved_cost, demand.reserved_cost);
            changes.push(Change::Cost { from, to: demand.reserved_cost });
        }
        for report in &demand.keys {
            let (key, to) = (report.key.clone(), report.holding);
            let from = self.keys.remove(&key.name).map(|(_, holding)| holding).unwrap_or_default();
            self.keys.extend((to != Holding::default()).then(|| (key.name, (key.clone(), to))));
            changes.push(Change::Key { key, from, to });
        }
        changes.extend(demand.spendings.iter().map(|spending| Change::Spent {
            key: spending.key.clone(),
            starts: spending.starts,
            cost: spending.cost,
            earliest: self.no_later_than(spending.at).unwrap_or(now),
        }));
        changes.extend(demand.readings.iter().cloned().map(|Reading { key, figures, called_at, cost }| {
            Change::Reported(Reading { key, figures, called_at: self.no_later_than(called_at).unwrap_or(now), cost })
        }));
        self.lent.drain(..).for_each(|permit| release(&permit, changes));
        self.give_back(demand.returns, changes);
    }

    /// Leaves out the wants that the inbox answers, since the pool made them before it had read that.
    pub fn set_wants(&mut self, mut wants: VecDeque<Want>, room: Option<u64>) {
        let has_opened_key = self.inbox.keys.values().any(|(_, block)| block.is_none());
        self.has_more = wants.len() >= MOST_WANTS || has_opened_key;
        let shown = wants.len() as u64;
        let mut answers = BTreeMap::<_, u64>::new();
        self.inbox
            .grants
            .iter()
            .for_each(|permit| *answers.entry((permit.role(), permit.key_name())).or_default() += 1);
        wants.retain(|want| {
            let left = answers.get_mut(&(want.role(), want.key_name())).filter(|left| **left > 0);
            left.map(|left| *left -= 1).is_none()
        });
        self.room = room.unwrap_or(shown).saturating_sub(shown - wants.len() as u64);
        let hides_wants = has_opened_key || (wants.is_empty() && self.room > 0);
        self.unanswered.take_if(|_| self.inbox.grants.is_empty() || !hides_wants);
        wants.retain(|_| self.room > 0);
        for (want, block) in self.inbox.keys.values() {
            match block {
                Some(_) => wants.retain(|other| !other.is_behind(want)),
                None if self.wants.contains(want) => {
                    insert_in_order(&mut wants, want.clone());
                    self.room += 1;
                }
                None => {}
            }
        }
        self.wants = wants;
    }

    /// Takes back the uncollected grants and drops the wants. The pool states those again at its next exchange, single
    /// tries included.
    pub fn withdraw(&mut self, changes: &mut Vec<Change>) {
        for permit in std::mem::take(&mut self.inbox.grants) {
            release(&permit, changes);
            self.give_back(Returns::unused(permit.weight), changes);
        }
        (self.granted_at, self.unanswered, self.inbox.single_tries_answered) = (None, None, 0);
        self.single_tries.clear();
        self.wants.clear();
        self.has_more = false;
    }

    /// Gives back all that the pool has of any key. A limit that no longer has keys will hear no more of them.
    pub fn release_keys(&mut self, changes: &mut Vec<Change>) {
        let keys = std::mem::take(&mut self.keys).into_values();
        changes.extend(keys.map(|(key, from)| Change::Key { key, from, to: Holding::default() }));
    }

    /// A thread that was cut off may have made calls that it never reported, so they count against the windows.
    pub fn close(mut self, now: Instant, changes: &mut Vec<Change>) {
        self.withdraw(changes);
        let spent =
            |key: Option<&SharedKey>, starts, cost| Change::Spent { key: key.cloned(), starts, cost, earliest: now };
        let mut unkeyed = self.reserved_cost;
        for (key, Holding { starts, cost, .. }) in self.keys.values() {
            changes.push(spent(Some(key), *starts, *cost));
            unkeyed.iter_mut().zip(cost).for_each(|(unkeyed, part)| *unkeyed = (*unkeyed - part).max(0.0));
        }
        changes.extend([spent(None, 0, unkeyed), Change::Cost { from: self.reserved_cost, to: *NO_COST }]);
        for permit in &self.lent {
            changes.push(spent(permit.key(), 1, *permit.cost()));
            release(permit, changes);
        }
        self.release_keys(changes);
        changes.push(Change::Returned(Returns {
            weight: self.owed.weight,
            started: self.owed.unstarted,
            unstarted: 0,
        }));
    }

    fn give_back(&mut self, returns: Returns, changes: &mut Vec<Change>) {
        self.owed.weight -= returns.weight;
        self.owed.unstarted -= returns.started + returns.unstarted;
        changes.extend((returns != Returns::default()).then_some(Change::Returned(returns)));
    }

    /// The earliest instant at which the hub can have heard of what happened at this time on the pool's clock.
    fn no_later_than(&self, at: Millis) -> Option<Instant> {
        let (instant, time) = self.clocks?;
        let instant = instant.checked_sub(Duration::from_micros(1))?;
        if at < time { instant.checked_sub(millis(time - at)?) } else { instant.checked_add(millis(at - time)?) }
    }
}

/// Puts a retry's want in front, and any other behind those of its priority.
pub fn insert_in_order(wants: &mut VecDeque<Want>, want: Want) {
    let place = wants.iter().position(|other| want.weight == 0 || other.rank < want.rank);
    wants.insert(place.unwrap_or(wants.len()), want);
}

/// Gives back a permit's cost, and its part of its key.
fn release(permit: &Want, changes: &mut Vec<Change>) {
    if permit.detail.is_some() {
        changes.push(Change::Cost { from: *permit.cost(), to: *NO_COST });
        changes.extend(permit.key().cloned().map(|key| Change::Key {
            key,
            from: permit.of_key(),
            to: Holding::default(),
        }));
    }
}
