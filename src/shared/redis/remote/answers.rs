//! What the hub makes of the answer to a call.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::outbox::Asked;
use super::spent::Spent;
use super::{MOST_WANTS, Reach, Remote};
use crate::scheduler::sharing::{Detail, SharedKey, Want};
use crate::shared::accounts::AccountId;
use crate::shared::counter::{WINDOWS, by_window, millis};
use crate::shared::redis::script::{Answer, Stats, Usage};
use crate::shared::state::Block;
use crate::shared::{Hub, Notice, Request, Totals};

const LOST_KEYS: &str = "Redis has lost some of the limit's keys, so the limit may have been exceeded. \
    If it did not restart or fail over, check that its maxmemory-policy is noeviction";

impl Hub<Remote> {
    pub(in crate::shared) fn end_call(&mut self, mut answer: Answer, now: Instant) {
        self.check_lease(now);
        let names = answer.settings.iter().flat_map(|it| it.limits.quota_names());
        if let Err(error) = self.backend.state.check_names(names) {
            self.backend.next_call.bring_within(self.backend.timing.renewal(), now);
            return self.lose_reach(format!("This process must restart to use the limit's new quotas. {error}"), now);
        }
        let Some(call) = self.backend.calls.under_way.take() else { return };
        self.follow_terms(&mut answer, call.declared, now);
        self.follow_reach(&answer, now);

        let Self { accounts, backend: remote, .. } = self;
        let calls = &mut remote.calls;
        (calls.answered, calls.answered_at, calls.remembered_until) =
            (calls.serial, answer.now, answer.remembered_until);
        (calls.round_trip, calls.are_starts_awaited) = (now - call.sent_at, answer.awaits_starts);
        calls.saw_peers_at = answer.has_peers.then_some(now);
        calls.server_lead = Some(answer.now - remote.state.since_epoch(now));
        remote.lease_ends = (!call.is_idle).then_some(call.sent_at + remote.timing.lease);
        remote.outbox.parcel = None;
        match answer.allowance {
            Some(slots) => remote.allowance.set(slots, answer.top(), call.sent_at),
            None => remote.allowance.end(now),
        }
        answer.call_in.and_then(millis).inspect(|delay| remote.next_call.bring_within(*delay, now));
        if answer.cleared_at > remote.calls.cleared_at {
            remote.calls.cleared_at = answer.cleared_at;
            remote.forget_cooldowns(now);
            accounts.open_all_wait_queues();
        }
        answer.restores_from.inspect(|time| remote.restore(*time));
        if std::mem::replace(&mut remote.calls.holder, answer.holder.clone()) != answer.holder {
            remote.keys.doubt_all();
            accounts.open_all_wait_queues();
        }
        if remote.outbox.cleared().all(|key| key.is_some()) {
            remote.state.cool_down(None, answer.cooldown, now);
        }
        if answer.ignores_wants {
            remote.told.wants.clear();
        } else {
            remote.calls.considered = call.last_try.unwrap_or(remote.calls.considered);
        }

        let has_surplus = self.take_verdicts(&answer, &call.wants, now);
        self.backend.learn_usage(&answer, now);
        self.distribute(now);
        let closure = answer.closure.as_ref().and_then(|closure| closure.resolve(&self.backend.state, now));
        self.set_closure(closure.filter(|_| self.accounts.next_want().is_some()), now);
        if has_surplus || answer.restores_from.is_some() {
            self.backend.next_call.bring_to(now);
        }
        self.reply(call.requests, &answer, has_surplus, now);
    }

    /// `declared` is the digest of the declaration that the call made. A handle may have made another since.
    fn follow_terms(&mut self, answer: &mut Answer, declared: Option<u32>, now: Instant) {
        let Remote { terms, state, .. } = &mut self.backend;
        terms.is_new &= declared != Some(terms.declaration.digest);
        terms.settings = answer.settings.take().or(terms.settings.take());
        terms.limits().filter(|limits| limits != state.limits()).into_iter().for_each(|it| state.set_limits(it, now));
        self.follow_rules();
        self.apply_changes(now);
        self.warn_overruled();
    }

    /// Tells the handles of the end of an outage, and of a loss, which they hear of as an outage that is over at once.
    fn follow_reach(&mut self, answer: &Answer, now: Instant) {
        let Self { accounts, backend: remote, .. } = self;
        let was_down = matches!(std::mem::replace(&mut remote.reach, Reach::Up), Reach::Down(_));
        let has_lost =
            answer.restores_from.is_some() || (remote.calls.answered > 0 && answer.lost_at > remote.calls.answered_at);
        // The slots are counted again in any case, so after an outage their loss is no further news.
        let tells_of_loss = has_lost && (!was_down || remote.state.limits().has_windows());
        if tells_of_loss {
            accounts.handles.notify_all(&Notice::Unavailable(LOST_KEYS.to_owned()));
        }
        if was_down || tells_of_loss {
            accounts.handles.notify_all(&Notice::Available);
        }
        let failing_since = remote.calls.failing_since.take();
        if was_down {
            accounts.open_all_wait_queues();
            // The fallback may have started more since this report was made.
            remote.next_call.bring_to(now);
            // The pauses between tries double, so no other member's next try is further off than this.
            let outage = failing_since.map(|since| now - since).unwrap_or_default();
            remote.regroups_until = now + remote.timing.regrouping().min(2 * outage);
        }
        if has_lost && remote.calls.saw_peers_at.is_some() {
            remote.regroups_until = now + remote.timing.regrouping();
        }
    }

    /// Hands out the grants, and blocks the keys that have no room. Returns whether any grant goes straight back.
    fn take_verdicts(&mut self, answer: &Answer, wants: &VecDeque<(AccountId, Want)>, now: Instant) -> bool {
        let want_of = |number: usize| wants.get(number.wrapping_sub(1));
        answer.opened().for_each(|key| self.open_key(key));
        let granted = answer.granted.iter().filter_map(|number| want_of(*number));
        let unused = granted.filter(|(asker, permit)| !self.take_grant(*asker, permit, now)).count();
        for (blocked, (_, refused)) in answer.blocked.iter().filter_map(|it| Some((it, want_of(it.want)?))) {
            let Self { accounts, backend: remote, .. } = self;
            if blocked.cooldown > 0.0 {
                // The fallback has to know of the cooldown, should Redis go out of reach.
                remote.state.cool_down(refused.key(), blocked.cooldown, now);
            }
            if let Some(told) = refused.key().and_then(|key| remote.keys.touch(key).told.as_mut()) {
                told.waits = true;
            }
            remote.told.note_blocked(refused);
            // Redis says when the key opens. To ask again after a lease bounds the harm, should it ever fail to.
            let until = now.checked_add(blocked.asks_in.and_then(millis).unwrap_or(remote.timing.lease));
            let closure = blocked.closure.as_ref().and_then(|closure| closure.resolve(&remote.state, now));
            accounts.block_all_on_key(refused, Block { until, closure }, MOST_WANTS);
        }
        unused > 0
    }

    /// The want that a permit was asked for may be gone, so it goes to the best that is like it. Returns whether it did.
    fn take_grant(&mut self, asker: AccountId, permit: &Want, now: Instant) -> bool {
        let Self { accounts, backend: remote, .. } = self;
        if let Some(told) = permit.key().and_then(|key| remote.keys.touch(key).told.as_mut()) {
            told.holding.add(&permit.of_key());
            told.waits = false;
        }
        remote.told.note_grant(permit);
        remote.allowance.renew_spare(now);
        permit.key_name().into_iter().for_each(|key| accounts.open_wait_queue(key));
        let is_cooling = [None, permit.key_name()].into_iter().any(|key| remote.state.cooldown_left(key, now) > 0.0);
        let is_usable = !is_cooling && remote.lease_ends.is_some_and(|ends| ends > now);
        let hidden = || accounts.hides_wants(asker).then_some((asker, None, permit));
        let Some((account, index, want)) = accounts.want_for(permit, MOST_WANTS).or_else(hidden).filter(|_| is_usable)
        else {
            return false;
        };
        let detail =
            permit.detail.as_ref().map(|it| Arc::new(Detail { key: want.key().cloned(), ..Detail::clone(it) }));
        let permit = Want { weight: permit.weight, rank: want.rank, detail };
        remote.state.take(&permit, now);
        accounts.grant(account, index, permit, now);
        true
    }

    fn reply(&mut self, requests: Vec<Asked>, answer: &Answer, has_surplus: bool, now: Instant) {
        let Self { accounts, backend: remote, .. } = self;
        let totals = answer.stats.and_then(|stats| remote.add_page(stats));
        for asked in requests {
            let notice = match &asked.request {
                Request::Stats => totals.map(|totals| Notice::Reply(asked.id, Ok(totals))),
                Request::Remaining(key) => Some(remote.balances(asked.id, key.as_ref(), answer, now)),
                _ if asked.extra_calls > 0 && (has_surplus || remote.has_backlog()) => None,
                _ => Some(Notice::Reply(asked.id, Ok(Totals::default()))),
            };
            // What Redis has lost is restored first.
            let is_stale = answer.restores_from.is_some() && matches!(asked.request, Request::Remaining(_));
            match notice.filter(|_| !is_stale) {
                Some(notice) => accounts.handles.notify(asked.handle, notice),
                None => {
                    remote.outbox.requests.push(Asked { extra_calls: asked.extra_calls.saturating_sub(1), ..asked });
                    remote.next_call.bring_to(now);
                }
            }
        }
    }
}

impl Remote {
    /// Some member has cleared a cooldown. This process drops its copy of each that Redis has heard of, so that it neither
    /// obeys nor restores the one that is gone. Redis tells it of the others again.
    fn forget_cooldowns(&mut self, now: Instant) {
        let keys = self.state.cooling_keys(now).into_iter().filter(|name| !self.keys.has_cooldown(*name));
        keys.map(Some)
            .chain((!self.outbox.has_cooldown).then_some(None))
            .for_each(|key| self.state.clear_cooldown(key));
    }

    /// Has all that this process has spent since this time reported again, and its cooldowns.
    fn restore(&mut self, time: f64) {
        let Self { state, keys, outbox, .. } = self;
        (outbox.spent, outbox.has_cooldown) = (Spent::since(time, &state.bounds, state.whole.own_windows()), true);
        keys.forget_spending();
        for (key, counter) in state.counted_keys() {
            let spent = state.bounds_for(&key).map(|bounds| Spent::since(time, &bounds, counter.own_windows()));
            let known = keys.doubt(&key);
            (known.spent, known.has_cooldown) = (spent.unwrap_or_default(), true);
        }
    }

    /// Keeps what the fleet has used, for an outage to go on from.
    fn learn_usage(&mut self, answer: &Answer, now: Instant) {
        if self.fallback == 0 || self.is_regrouping(now) || answer.restores_from.is_some() {
            return;
        }
        let time = self.state.since_epoch(now);
        for (key, usage) in
            answer.usage.iter().map(|it| (None, it)).chain(answer.keys().map(|(key, it)| (Some(key), it)))
        {
            let own = key.map_or(self.state.whole.holding, |name| self.state.holding_of(name));
            let windows = usage.windows(&self.state, by_window(own.starts, &own.cost), answer.now - time, time);
            self.state.learn(key, windows, now);
        }
    }

    fn balances(&self, id: u32, key: Option<&SharedKey>, answer: &Answer, now: Instant) -> Notice {
        let of_key = |key: &SharedKey| answer.keys().find(|(name, _)| *name == key.name).map(|(_, usage)| usage);
        let (usage, time) = (key.map_or(answer.usage.as_ref(), of_key), self.state.since_epoch(now));
        let windows = usage.unwrap_or(&Usage::default()).windows(&self.state, [0.0; WINDOWS], answer.now - time, time);
        Notice::Balances(id, self.state.balances(key, Some(windows), now))
    }

    /// Returns the totals once the last page of idle members has been counted.
    fn add_page(&mut self, stats: Stats) -> Option<Totals> {
        let idle_handles = self.outbox.stats_page.1 + stats.idle_handles as u64;
        self.outbox.stats_page = stats.next_from.map_or((0, 0), |from| (from, idle_handles));
        stats.next_from.is_none().then(|| Totals {
            concurrency: self.state.limits().whole.concurrency,
            running: stats.running as u64,
            queued: stats.queued as u64,
            oldest_wait: stats.oldest_wait,
            handles: stats.handles as u64 + idle_handles,
        })
    }
}
