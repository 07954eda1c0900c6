//! Dispatch under a shared limit: waiters get reserved slots, the pool asks for permits, and each permit that comes goes to
//! whoever is next by then.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use super::Scheduler;
use super::admit::Submission;
use super::limits::{Cost, Limit, Need, Rate, SlotNeed, UNIT_COST};
use super::observe::report::oldest_wait_in;
use super::policy::fair::Shares;
use super::protocol::{KeyId, Millis, NEVER, NO_KEY, Reason, TaskId};
use super::queue::{Lane, Rank, Reservations};
use super::sharing::{Ask, Delay, Demand, KeyName, Outline, Refusal, Role, Sharing, Want};
use super::task::{State, Task};

impl Scheduler {
    /// From now on every attempt needs a permit. Returns false for a pool that has work, or a shared limit already.
    pub fn share(&mut self) -> bool {
        let is_new = self.sharing.is_none() && self.tasks.is_empty() && !self.batches.any_open();
        if is_new {
            self.sharing = Some(Box::default());
            self.queue.enable_reservations();
        }
        is_new
    }

    /// The limit has changed, and wants to hear of every key again.
    pub fn set_outline(&mut self, outline: Outline) {
        self.sharing().outline = outline;
        let is_fair = self.is_fair || outline.is_fair;
        if is_fair != self.usage.is_some() {
            self.usage = is_fair.then(Box::default);
            self.queue.set_shares(is_fair.then(|| Shares::new(1.0)));
        }
        for key in 1..self.sharing().keys.end() {
            self.unblock(key);
            self.adopt_share(key);
        }
        self.conclude();
    }

    /// A pool that is fair only for its shared limit's sake orders its keys by that limit's shares.
    pub(super) fn adopt_share(&mut self, key: KeyId) {
        if !self.is_fair {
            let share = self.sharing().share_of(key);
            self.queue.update_shares(key, |shares, _| shares.set_share(key, share));
        }
    }

    /// The name by which the shared limit knows the key of this task.
    pub fn shared_key_of(&self, id: TaskId) -> Option<KeyName> {
        Some(self.sharing.as_ref()?.keys.find(self.tasks[id].key)?.name)
    }

    pub fn knows_key_of(&self, want: &Want) -> bool {
        self.sharing.as_ref().is_some_and(|sharing| sharing.keys.id_of(want).is_some())
    }

    /// Whether anything waits on the shared limit.
    #[inline]
    pub fn awaits_permits(&self) -> bool {
        self.sharing.as_ref().is_some_and(|sharing| self.standstill.wants_permit || sharing.keys.any_blocked())
    }

    /// Whether an attempt has a permit, and its call has not been reported.
    pub fn has_uncalled_start(&self) -> bool {
        self.sharing.as_ref().is_some_and(|sharing| sharing.has_pending_call())
    }

    pub fn take_demand(&mut self, most_wants: usize) -> Demand {
        let ((wants, room), oldest_wait) = (self.wants(most_wants), oldest_wait_in(self, self.queue.main()));
        let sharing = self.sharing.as_mut().expect("the pool has a shared limit");
        // A heavy child works on the permits of parents that only wait. If those end first, their permits stay until it has.
        let total = self.limits.slots.total();
        let report = sharing.take_report(&self.keys, total.at_work.saturating_sub(total.owned), self.now);
        Demand { wants, room: Some(room), queued: self.queue.main().len(), oldest_wait, ..report }
    }

    /// The waiter that it was asked for may be gone, so it goes to whoever is next now, or back. If the limit has keys,
    /// that is whoever is next of the permit's key. Returns whether it was used.
    pub fn grant(&mut self, permit: Want) -> bool {
        self.sharing().receive(permit);
        let was_received = self.sharing().has_permit();
        self.dispatch();
        let is_used = was_received && !self.sharing().return_permit();
        self.conclude();
        is_used
    }

    /// The limit has refused this want for its key. It will say when the key opens, unless time alone does that.
    /// Returns whether that has taken anything out of the way.
    pub fn block_key(&mut self, want: &Want, Delay { ask_again_in, closure, is_cooling }: Delay) -> bool {
        let Some(key) = self.sharing().keys.id_of(want).filter(|key| *key != NO_KEY) else { return false };
        let state = |it: &mut Self| (it.queue.main().len(), it.sharing().keys.refusal(key).map(|refusal| refusal.role));
        let (before, role, opens_at) = (state(self), want.role(), self.now + ask_again_in.unwrap_or(NEVER));
        let closure = closure.and_then(|closure| closure.convert(|span| Some(self.now + span)));
        let is_special = role == Role::Waiter && (want.of_key().weight > 1 || want.cost() != UNIT_COST);
        let waiter = self.queue.next(Lane::Main, Some(key)).filter(|_| is_special);
        let rank = self.first_rank_of(key);
        self.sharing().keys.block(key, Refusal { role, waiter, rank, is_cooling, closure }, opens_at);
        self.queue.invalidate(key);
        let mut revoked = Vec::new();
        while let Some(id) = self.queue.reservations().and_then(|it| it.last_of(key)) {
            self.unreserve(id);
            revoked.push(id);
        }
        // Their slots go to other keys first. Then they count as queued again, and may find no room in the queue.
        self.dispatch();
        self.turn_away_late(key);
        while revoked.pop().is_some() && self.shed_excess(key) {}
        self.conclude();
        before != state(self)
    }

    pub fn unblock_key(&mut self, want: &Want) {
        self.sharing().keys.id_of(want).inspect(|key| self.unblock(*key));
        self.conclude();
    }

    /// Turns away the waiters whose one try for a permit has had its answer. Returns whether there were any.
    pub fn deny_single_tries(&mut self, up_to: u64) -> bool {
        let mut any = false;
        while let Some(id) = self.sharing().next_failed_try(up_to) {
            self.reject(self.submission_of(id), Reason::QueueTimeout);
            any = true;
        }
        self.conclude();
        any
    }

    /// Takes what the limit as a whole says of the wait. Returns whether that has turned anyone away.
    pub fn delay_permits(&mut self, Delay { ask_again_in, closure, is_cooling }: Delay) -> bool {
        let (now, is_awaited) = (self.now, self.standstill.wants_permit);
        let sharing = self.sharing();
        (sharing.ask_again_at, sharing.is_cooling) = (ask_again_in.map(|delay| now + delay), is_cooling);
        sharing.closure = closure.filter(|_| is_awaited).and_then(|closure| closure.convert(|span| Some(now + span)));
        let has_moved = sharing.closure.is_some() && self.turn_away_late(NO_KEY);
        self.conclude();
        has_moved
    }

    /// The limit's rate, or its quota of this number, keeps the next want waiting. So that is what keys have to share.
    pub fn note_scarce(&mut self, quota: Option<usize>, rate: Rate) {
        let quota = quota.and_then(|quota| self.sharing().outline.numbers[quota]);
        if let Some(usage) = self.usage.as_mut().filter(|_| self.standstill.wants_permit) {
            usage.note_shared_block(quota, rate, self.now);
        }
    }

    /// The limit has no timer of its own, and wants an exchange at least this often while anything waits on it.
    pub fn poll_every(&mut self, period: Option<Millis>) {
        let (now, period) = (self.now, period.filter(|_| self.awaits_permits()));
        let polls_at = &mut self.sharing().polls_at;
        *polls_at = period.map(|period| polls_at.filter(|at| *at > now).unwrap_or(now + period));
    }

    pub fn lose_permits(&mut self) {
        self.interrupt_all(Reason::LeaseLost);
        self.conclude();
    }

    /// The shared limit is gone. What has a permit may finish its attempt.
    pub fn stop_sharing(&mut self) {
        self.close(NEVER);
        self.reject_all(Reason::Closed);
        for id in self.tasks.select(|_, task| task.state == State::Waiting) {
            self.interrupt(id, Reason::Closed);
        }
        // No key is forgotten here, since a command that names it may be about to be applied.
        self.dispatch();
    }

    #[inline]
    pub(super) fn has_reserved_slot(&self, id: TaskId) -> bool {
        self.queue.reservations().is_some_and(|reservations| reservations.has(id))
    }

    /// Whether the pool's own limits have room for such a task, beside the reserved slots.
    pub(super) fn has_free_slot(&self, weight: u64, cost: &Cost) -> bool {
        let (count, reserved) = self.queue.reservations().map_or((0, 0), |it| (it.count(), it.weight()));
        let is_allowed = !self.is_paused && self.limits.block(Need::new(weight, SlotNeed::Free, cost)).is_none();
        is_allowed && self.limits.slots.fits_beside(reserved, weight) && count < self.limits.rate.room()
    }

    pub(super) fn fits_key_beside_reserved(&self, id: TaskId) -> bool {
        let task = &self.tasks[id];
        let reserved = self.queue.reservations().map_or(0, |it| it.weight_of(task.key));
        self.keys.get(task.key).is_none_or(|key| key.limits.slots.fits_beside(reserved, task.weight))
    }

    /// Reserves a slot for the next waiter that has none, as a pool without a shared limit would start it. Returns whether
    /// anything has moved.
    pub(super) fn reserve_next(&mut self) -> bool {
        let fits = |id: &TaskId| self.has_free_slot(self.tasks[*id].weight, self.tasks[*id].cost());
        let may_go = |id: &TaskId| !self.waits_for_read(*id) && !self.follows_key_holder(*id);
        let Some(id) = self.queue.unreserved().next().filter(fits).filter(may_go) else { return false };
        if !self.leave_if_batch_is_full(id) {
            self.reserve(id);
        }
        true
    }

    pub(super) fn reserve(&mut self, id: TaskId) {
        let task = &self.tasks[id];
        self.queue.reserve(id, task.weight);
        if task.batch.is_some() {
            self.batches.set_reserved(id, task.weight);
            self.queue.watch(id, task.key, Lane::Main);
        }
    }

    /// The waiter of the main lane that the next permit is for, or with `permit_key`, that the one in hand is for.
    pub(super) fn next_for_permit(&self, permit_key: Option<KeyId>) -> Option<TaskId> {
        if self.is_paused {
            let id = self.next_in_pause()?;
            let is_of_key = permit_key.is_none_or(|key| key == self.tasks[id].key);
            return (is_of_key && self.key_block(id, Lane::Main).is_none()).then_some(id);
        }
        let next = self.in_batch_order(self.queue.next(Lane::Main, None)?);
        let Some(key) = permit_key.filter(|key| *key != self.tasks[next].key) else { return Some(next) };
        self.queue.next(Lane::Main, Some(key)).filter(|id| self.may_pass(*id, next))
    }

    /// A permit for one key lets that key go ahead of others, but not take the slot of a higher priority. A fair limit
    /// chooses among the keys of one priority, and does not know that a retry stands in front of them.
    fn may_pass(&self, id: TaskId, next: TaskId) -> bool {
        let (task, rank) = (&self.tasks[id], |id: TaskId| self.queue.main().place(id).rank.between_keys());
        let is_fair = self.sharing.as_ref().is_some_and(|sharing| sharing.outline.is_fair);
        let is_equal = is_fair && !task.has_failed_probe && task.rank == self.tasks[next].rank;
        rank(id) >= rank(next) || is_equal || self.has_reserved_slot(id)
    }

    /// In a pause the next waiter need not be its key's first, and the queue follows the key's limits only for that one.
    pub(super) fn follow_key_in_pause(&mut self) {
        let Some(id) = self.next_in_pause() else { return };
        self.keys.limits_at(self.tasks[id].key, self.now);
        let opens_at = self.key_block(id, Lane::Main).map_or(NEVER, |block| block.until);
        self.standstill.opens_at = self.standstill.opens_at.min(opens_at);
    }

    /// A waiter starts on the permit in hand. Without a reserved slot of its own, it takes over the last ones.
    pub(super) fn spend_permit(&mut self, id: TaskId, lane: Lane) {
        let ask = Ask::of(&self.tasks[id], lane);
        let (key, mut missing) = (ask.key, if ask.need.slots == SlotNeed::Free { ask.need.weight } else { 0 });
        self.sharing.iter_mut().for_each(|sharing| sharing.spend_permit(ask));
        while missing > 0 && !self.has_reserved_slot(id) || self.overfills_key(id, lane) {
            let reservations = self.queue.reservations().expect("the pool has a shared limit");
            let of_key = reservations.last_of(key).filter(|_| self.overfills_key(id, lane));
            let Some(last) = of_key.or_else(|| reservations.waiters().next_back().filter(|_| missing > 0)) else {
                return;
            };
            missing = missing.saturating_sub(self.tasks[last].weight);
            self.unreserve(last);
        }
    }

    /// A waiter that leaves the queue needs no permit.
    pub(super) fn drop_permit_request(&mut self, id: TaskId) {
        self.sharing().end_single_try(id);
        if self.has_reserved_slot(id) && self.tasks[id].batch.is_some() {
            self.batches.set_reserved(id, 0);
        }
    }

    /// Unblocks a key whose refused waiter has left. It would otherwise wait for a permit that nobody needs. A key
    /// whose priority has changed asks again too.
    pub(super) fn unblock_if_unwanted(&mut self, key: KeyId) {
        let Some(Refusal { waiter, rank, .. }) = self.sharing().keys.refusal(key) else { return };
        let is_there = |id: TaskId| self.queue.contains(id) && self.tasks[id].key == key;
        if !self.queue.has_waiters(key) || !waiter.is_none_or(is_there) || rank != self.first_rank_of(key) {
            self.sharing().keys.unblock(key);
        }
    }

    fn first_rank_of(&self, key: KeyId) -> Option<Rank> {
        self.queue.main().first_of(key).map(|id| self.tasks[id].rank)
    }

    /// The pool may learn of a cooldown, or how long the shared limit is closed, after it has let tasks wait. So it now treats
    /// the next waiters of this key, or with `NO_KEY` of the pool, as it would have on their arrival. Returns whether any went.
    pub(super) fn turn_away_late(&mut self, key: KeyId) -> bool {
        let mut any = false;
        loop {
            let next = if key == NO_KEY { self.queue.next(Lane::Main, None) } else { self.queue.main().first_of(key) };
            let waits_until = match next.filter(|id| !self.tasks[*id].has_started).map(|id| self.submission_of(id)) {
                Some(Submission::Task(id)) => self.timers.get(id),
                Some(Submission::Batch(id)) if self.batches[id].first == next => self.batches.expiries.get(id),
                _ => return any,
            };
            if !next.is_some_and(|id| self.refuse_if_too_late(id, waits_until)) {
                return any;
            }
            any = true;
            self.dispatch();
        }
    }

    /// Several items of a batch may await permits. Newest first, the earliest can be hidden behind a newer waiter of its
    /// key, so it takes the place of a later one that comes up.
    fn in_batch_order(&self, id: TaskId) -> TaskId {
        let first = if self.tasks[id].batch.is_some() { self.batches.first_in_sequence(id) } else { id };
        let is_allowed =
            || self.queue.blocker_of(self.tasks[first].key).is_none() && self.key_block(first, Lane::Main).is_none();
        if first != id && self.queue.main().contains(first) && is_allowed() { first } else { id }
    }

    /// Whether an earlier item of the same batch and key awaits its permit. It has no reserved slot, so a later item with one
    /// could fill the batch and pass it.
    fn follows_key_holder(&self, id: TaskId) -> bool {
        let Task { batch, key, .. } = self.tasks[id];
        let holder = batch.and_then(|_| self.queue.next(Lane::KeyHolder, Some(key))).map(|id| &self.tasks[id]);
        holder.is_some_and(|holder| holder.batch == batch && !holder.has_failed_probe)
    }

    /// A pause lets through only as many as had their slots before it.
    fn next_in_pause(&self) -> Option<TaskId> {
        let first = self.queue.reservations()?.waiters().next()?;
        Some(if self.tasks[first].batch.is_some() { self.batches.first_in_sequence(first) } else { first })
    }

    fn overfills_key(&self, id: TaskId, lane: Lane) -> bool {
        lane == Lane::Main && !self.has_reserved_slot(id) && !self.fits_key_beside_reserved(id)
    }

    pub(super) fn unreserve(&mut self, id: TaskId) {
        self.queue.unreserve(id);
        self.tasks[id].batch.inspect(|_| self.batches.set_reserved(id, 0));
    }

    fn unblock(&mut self, key: KeyId) {
        self.sharing().keys.touch(key);
        self.sharing().keys.unblock(key);
        self.queue.invalidate(key);
    }

    /// The first wants, and how many permits the pool can use. The express lanes come first.
    fn wants(&self, most: usize) -> (VecDeque<Want>, u64) {
        let parts = self.sharing.as_ref().zip(self.queue.reservations());
        let Some((sharing, reservations)) = parts.filter(|_| self.standstill.wants_permit && most > 0) else {
            return (VecDeque::new(), 0);
        };
        let want = |id: TaskId, lane: Lane| sharing.want(Ask::of(&self.tasks[id], lane));
        let express = Lane::EXPRESS.into_iter().flat_map(|lane| {
            let is_allowed = move |id: &TaskId| self.pool_block(&self.tasks[*id], lane).is_none();
            self.queue.express().of_open_keys(lane).take_while(is_allowed).map(move |id| want(id, lane))
        });
        let starts = self.limits.rate.room();
        let mut wants: VecDeque<_> = express.take(starts.min(most as u64) as usize).collect();
        let shown = wants.len();
        let Some(next) = self.standstill.next_for_permit else { return (wants, shown as u64) };
        let (room, most) = (reservations.count().max(1).min(starts - shown as u64), most - shown);
        if sharing.outline.is_fair && !self.is_paused {
            wants.extend(self.alternatives(next, room, most).into_iter().map(|id| want(id, Lane::Main)));
        } else {
            let waiters = self.guesses(next, reservations, most);
            wants.extend(waiters.take(room.min(most as u64) as usize).map(|id| want(id, Lane::Main)));
        }
        (wants, shown as u64 + room)
    }

    /// The waiter that is next, and then a guess at the rest from the reserved slots.
    fn guesses(&self, next: TaskId, reservations: &Reservations, most: usize) -> impl Iterator<Item = TaskId> {
        let has_keys = self.sharing.as_ref().is_some_and(|sharing| sharing.outline.has_keys);
        // The next waiter takes over another's slot if it has none, and a permit for a blocked key is of use to nobody.
        let taken = Some(next).filter(|next| reservations.has(*next)).or(reservations.waiters().next());
        let others = reservations.waiters().filter(move |id| Some(*id) != taken);
        // A permit serves only its key, so a guess would start out of turn in a pause, or beyond that key's share.
        let is_divided = self.usage.as_ref().is_some_and(|usage| usage.is_shared_window_scarce());
        let others = others.take(if has_keys && (self.is_paused || is_divided) { 0 } else { most });
        std::iter::once(next).chain(others.filter(move |id| !has_keys || self.key_block(*id, Lane::Main).is_none()))
    }

    /// The waiters for a limit that chooses among keys: each key's next, then each key's second, and so on. Any key may
    /// get all the `room`, whichever waiters have the reserved slots.
    fn alternatives(&self, next: TaskId, room: u64, most: usize) -> Vec<TaskId> {
        let main = self.queue.main();
        let may_go = |id: &TaskId| !self.waits_for_read(*id) && self.pool_block(&self.tasks[*id], Lane::Main).is_none();
        let nominees = main.shares().into_iter().flat_map(Shares::nominees);
        let rivals = nominees.filter(|id| self.tasks[*id].key != self.tasks[next].key);
        // The limit must not be able to prefer a waiter that could not use the permit.
        let rank = |id: TaskId| Ask::of(&self.tasks[id], Lane::Main).rank;
        let is_usable = |id: &TaskId| rank(*id) < rank(next) || self.may_pass(*id, next);
        let line_of = |first: TaskId| {
            let of_key = self.keys.get(self.tasks[first].key).map_or(room, |key| key.limits.room().max(1));
            main.starting_with(first).take(room.min(of_key).min(most as u64) as usize).take_while(may_go)
        };
        let mut lines: Vec<_> = std::iter::once(next).chain(rivals.take(most).filter(is_usable)).map(line_of).collect();
        let count = lines.len();
        let mut head = |line: usize, depth: usize| {
            lines[line].next().map(|id| ((Reverse(main.place(id).rank.between_keys()), depth, line), id))
        };
        let mut heads: BTreeMap<_, _> = (0..count).filter_map(|line| head(line, 0)).collect();
        let pop = || {
            let ((_, depth, line), id) = heads.pop_first()?;
            heads.extend(head(line, depth + 1));
            Some(id)
        };
        std::iter::from_fn(pop).take(most).collect()
    }

    fn sharing(&mut self) -> &mut Sharing {
        self.sharing.as_mut().expect("the pool has a shared limit")
    }
}
