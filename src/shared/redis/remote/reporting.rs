//! What the hub reports in a call to Redis.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::calls::Call;
use super::keys::{reserved, standing};
use super::outbox::Parcel;
use super::{MOST_WANTS, Remote};
use crate::scheduler::sharing::{KeyName, SharedKey};
use crate::shared::accounts::{Accounts, GRANT_KEPT};
use crate::shared::counter::{by_window, to_millis};
use crate::shared::redis::script::{self, KeyStatus, Report, Vocabulary};
use crate::shared::{Hub, Request};

/// An idle member is not due to call.
const NOT_DUE: Duration = Duration::from_secs(365 * 24 * 3600);
/// After work, a member keeps its lease this long at most, since more work is likely.
const LINGERING: Duration = Duration::from_secs(1);
/// Redis remembers idle members for longer than this, so to find none there within it means a loss.
const PEERS_REMEMBERED: Duration = Duration::from_secs(24 * 3600);
/// A call carries this many requests. Each may name a key.
const MOST_REQUESTS: usize = 256;

impl Hub<Remote> {
    /// A call that has had no answer is given up, and this one carries what that did.
    pub(in crate::shared) fn begin_call(&mut self, now: Instant) -> Report {
        self.tick(now);
        self.take_back_call(now);
        let Self { accounts, backend: remote, .. } = self;
        remote.keys.review(&remote.state, accounts);
        remote.calls.serial += 1;
        let totals = accounts.totals(now);
        (remote.told, _) = remote.demand(accounts, totals, now);
        let (keys, statuses): (Vec<_>, Vec<_>) = remote.pack(accounts, now).into_iter().unzip();
        // Wants of changed keys are left out, since Redis would judge them by what it last heard of those keys.
        let shown = remote.told.wants.len();
        remote.told.wants.retain(|(_, want)| want.key_name().is_none_or(|name| !remote.keys.is_changed(name)));
        let (has_backlog, is_regrouping) = (remote.has_backlog(), remote.is_regrouping(now));
        // Under fair shares the wants are alternatives, so many of them do not mean that more can start.
        let has_more =
            (accounts.has_more() || shown == MOST_WANTS) && !is_regrouping && !remote.state.limits().is_fair();

        let Remote { state, outbox, calls, told, terms, timing, .. } = remote;
        let later_requests = outbox.requests.split_off(outbox.requests.len().min(MOST_REQUESTS));
        let holding = state.whole.holding;
        let is_busy = holding.weight + holding.starts + totals.queued > 0
            || !(told.wants.is_empty() && keys.is_empty() && remote.keys.is_empty() && outbox.parcel.is_none());
        let is_idle = !is_busy && !has_backlog && calls.stays_until.is_none_or(|until| until <= now);
        if is_busy {
            calls.stays_until = calls.stays_until.max(Some(now + timing.patience().min(LINGERING)));
        }
        let has_peers = calls.saw_peers_at.is_some_and(|at| now - at < PEERS_REMEMBERED);
        let (words, parcel) = (Vocabulary { quotas: state.names() }, outbox.parcel.as_ref());
        let requests = || outbox.requests.iter().map(|asked| &asked.request);
        let asked_keys = requests().filter_map(|it| if let Request::Remaining(key) = it { key.as_ref() } else { None });
        let tracks_meters = remote.fallback > 0 || requests().any(|it| matches!(it, Request::Remaining(None)));
        let call = script::Call {
            serial: calls.serial,
            answered: calls.answered,
            answered_at: calls.answered_at,
            remembered_until: calls.remembered_until,
            lease: to_millis(timing.lease),
            grace: to_millis(GRANT_KEPT + 2 * calls.round_trip.min(timing.patience())).ceil(),
            pause: if has_peers { to_millis(timing.regrouping()) } else { 0.0 },
            digest: terms.declaration.digest,
            declares: terms.is_new.then_some(true),
            is_regrouping: is_regrouping.then_some(true),
            update: Vocabulary::update(&outbox.update()),
            handles: totals.handles.max((has_backlog || !later_requests.is_empty()).into()),
            is_idle: is_idle.then_some(true),
            held: holding.weight,
            reserved: words
                .amounts(outbox.spent.add_to(by_window(holding.starts + outbox.unrated_starts, &holding.cost))),
            queued: totals.queued,
            waited: totals.oldest_wait.floor(),
            wants: listed(told.wants.iter().map(|(_, want)| words.want(want))),
            room: if has_more { totals.queued.max(shown as u64) } else { accounts.room().min(told.wants.len() as u64) },
            holder: calls.holder.clone(),
            keys: listed(statuses),
            has_backlog: has_backlog.then_some(true),
            spent: parcel.and_then(|it| it.whole.to_report(words, state.since_epoch(now), calls.server_lead)),
            spent_serial: parcel.map(|it| it.serial),
            spent_through: parcel.and_then(|it| it.through),
            cooldown: Some(state.cooldown_left(None, now)).filter(|left| outbox.has_cooldown && *left > 0.0),
            cleared: listed(outbox.cleared().map(|key| key.map_or("-".into(), Vocabulary::key))),
            tracks_meters: tracks_meters.then_some(true),
            asked_keys: listed(asked_keys.map(|key| Vocabulary::key(key.name))),
            stats_from: requests().any(|it| matches!(it, Request::Stats)).then_some(outbox.stats_page.0),
            ..script::Call::default()
        };
        let pause = if is_idle { NOT_DUE } else { timing.renewal() };
        remote.next_call.put_off_to(if later_requests.is_empty() { now + pause } else { now });
        calls.under_way = Some(Call {
            sent_at: now,
            last_try: (told.wants.len() == shown).then_some(accounts.last_try),
            declared: call.declares.map(|_| call.digest),
            wants: told.wants.clone(),
            requests: std::mem::replace(&mut outbox.requests, later_requests),
            has_cooldown: std::mem::take(&mut outbox.has_cooldown),
            keys: keys
                .into_iter()
                .zip(call.keys.iter().flatten())
                .map(|(key, it)| (key, it.cooldown.is_some()))
                .collect(),
            is_idle,
        });
        Report { call, settings: terms.settings.clone(), declaration: terms.declaration.clone() }
    }
}

impl Remote {
    /// Whether there is more to tell than the latest call could carry.
    pub(super) fn has_backlog(&self) -> bool {
        self.keys.any_changed() || !self.outbox.spent.is_empty()
    }

    /// Chooses the keys for a call, and makes its parcel unless the last is still out.
    fn pack(&mut self, accounts: &Accounts, now: Instant) -> Vec<(SharedKey, KeyStatus)> {
        let Self { state, outbox, calls, keys, told, .. } = self;
        let (time, words) = (state.since_epoch(now), Vocabulary { quotas: state.names() });
        let mut chosen: BTreeMap<KeyName, SharedKey> = BTreeMap::new();
        for name in keys.choose(told.wants.iter().filter_map(|(_, want)| want.key_name())) {
            chosen.extend(keys.find(name).map(|key| (name, key.clone())));
        }
        // Before the first answer a refund cannot be placed.
        if outbox.parcel.is_none() && calls.server_lead.is_some() {
            outbox.spent.add_starts(std::mem::take(&mut outbox.unrated_starts), time);
            let through = (chosen.len() == keys.count_changed()).then_some(time);
            let of_keys =
                chosen.values().map(|key| (key.name, (key.clone(), std::mem::take(&mut keys.touch(key).spent))));
            let of_keys: BTreeMap<_, _> = of_keys.filter(|(_, (_, spent))| !spent.is_empty()).collect();
            let parcel =
                Parcel { serial: calls.serial, through, whole: std::mem::take(&mut outbox.spent), keys: of_keys };
            outbox.parcel = Some(parcel).filter(|parcel| !parcel.whole.is_empty() || !parcel.keys.is_empty());
        }
        let parcel_keys = outbox.parcel.as_ref().map(|parcel| &parcel.keys);
        chosen.extend(parcel_keys.into_iter().flatten().map(|(name, (key, _))| (*name, key.clone())));
        let status_of = |key: SharedKey| {
            let (truth, known) = (standing(key.name, state, accounts), keys.touch(&key));
            known.told = Some(truth);
            let (spent, has_cooldown) =
                (parcel_keys.and_then(|it| it.get(&key.name)), std::mem::take(&mut known.has_cooldown));
            let status = KeyStatus {
                key: Vocabulary::key(key.name),
                overrides: words.overrides(&key),
                weight: truth.holding.weight,
                at_work: truth.holding.at_work,
                reserved: words.amounts(reserved(known, &truth.holding, state)),
                waits: truth.waits,
                cooldown: Some(state.cooldown_left(Some(key.name), now)).filter(|left| has_cooldown && *left > 0.0),
                spent: spent.and_then(|(_, spent)| spent.to_report(words, time, calls.server_lead)),
            };
            (key, status)
        };
        let statuses = chosen.into_values().map(status_of).collect();
        keys.review(state, accounts);
        statuses
    }
}

fn listed<T>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    Some(Vec::from_iter(items)).filter(|list| !list.is_empty())
}
