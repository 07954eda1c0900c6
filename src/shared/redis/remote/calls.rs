//! What the hub reports in a call to Redis, and what it makes of an answer or an outage.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::keys::{reserved, standing};
use super::outbox::{Asked, Parcel};
use super::{Reach, Remote};
use crate::scheduler::message::Millis;
use crate::scheduler::sharing::{KeyName, SharedKey};
use crate::shared::accounts::Accounts;
use crate::shared::counter::{by_window, millis};
use crate::shared::redis::script::{Answer, KeyLine, Report};
use crate::shared::{Hub, Limits, Notice, Request};

/// An idle member is not due to call.
const NOT_DUE: Duration = Duration::from_secs(365 * 24 * 3600);
/// After work, a member keeps its record this long at most, so that a call which comes again is known as such.
const LINGERING: Duration = Duration::from_secs(1);
/// Redis remembers an idle member for longer than this, so being unknown there within it means a loss.
const PEERS_REMEMBERED: Duration = Duration::from_secs(24 * 3600);

const LOST_KEYS: &str = "Redis has lost some of the limit's keys, so the limit may have been exceeded. \
    If it did not restart or fail over, check that its maxmemory-policy is noeviction";

#[derive(Default)]
pub struct Calls {
    pub serial: u64,
    /// The serial number of the latest that was answered.
    pub answered: u64,
    under_way: Option<Call>,
    /// The latest single try that an answered call carried.
    pub considered: u64,
    /// When an answer last counted other processes, if the latest did.
    saw_peers_at: Option<Instant>,
    /// The least by which the server's clock is ahead of the ledger's.
    server_lead: Option<Millis>,
    /// Until when Redis was to keep the limit.
    kept_until: Option<Instant>,
    /// It stays in touch until then: for a moment after work, and for a lease after a call that may still arrive.
    stays_until: Option<Instant>,
    told_of_loss_at: Option<Instant>,
}

/// What a call will have settled once it is answered.
struct Call {
    sent_at: Instant,
    last_try: Option<u64>,
    declaration: Option<Limits>,
    requests: Vec<Asked>,
    has_cooldown: bool,
    keys: Vec<SharedKey>,
    rests: bool,
    /// Whether Redis has this member's record, unless it has lost it.
    expects_record: bool,
}

impl Hub<Remote> {
    /// A call that has had no answer is given up, and this one carries what that did.
    pub(in crate::shared) fn begin_call(&mut self, now: Instant) -> Report {
        self.tick(now);
        let Self { accounts, backend: remote, .. } = self;
        remote.take_back_call(now);
        remote.keys.review(&remote.ledger, accounts);
        remote.calls.serial += 1;
        let mut totals = accounts.totals(now);
        remote.told = remote.to_tell(accounts, totals);
        let keys = remote.pack(accounts, now);
        // Redis would judge these by what it last heard of their keys.
        let shown = remote.told.wants.len();
        remote.told.wants.retain(|want| want.key_name().is_none_or(|name| !remote.keys.is_changed(name)));
        if remote.has_backlog() {
            totals.members = totals.members.max(1);
        }

        let Remote { ledger, outbox, calls, told, settings, timing, .. } = remote;
        let holding = ledger.whole.holding;
        let is_busy = holding.weight + holding.starts + totals.queued > 0
            || !(told.wants.is_empty() && keys.is_empty() && remote.keys.is_empty() && outbox.parcel.is_none());
        let rests = !is_busy && calls.stays_until.is_none_or(|until| until <= now);
        if is_busy {
            calls.stays_until = calls.stays_until.max(Some(now + timing.patience().min(LINGERING)));
        }
        let (time, has_peers) =
            (ledger.since_epoch(now), calls.saw_peers_at.is_some_and(|at| now - at < PEERS_REMEMBERED));
        let report = Report {
            serial: calls.serial,
            lease: timing.lease,
            declaration: settings.declaration.clone(),
            last_declaration: settings.last_declaration.clone(),
            last_limits: ledger.limits().clone(),
            changed_at: settings.changed_at,
            update: outbox.update(),
            names: ledger.names().to_vec(),
            seen: remote.stock.seen(),
            seen_events: remote.seen_events,
            held: holding.weight,
            reserved: outbox.spent.add_to(by_window(holding.starts + outbox.unrated_starts, &holding.cost)),
            spent: outbox.parcel.as_ref().map(|it| it.whole.entries(time, calls.server_lead)).unwrap_or_default(),
            spent_serial: outbox.parcel.as_ref().map_or(0, |parcel| parcel.serial),
            cooldown: if outbox.has_cooldown { ledger.cooldown_left(None, now) } else { 0.0 },
            totals,
            rests,
            pause: if has_peers { timing.regrouping() } else { Duration::ZERO },
            wants_totals: outbox.requests.iter().any(|asked| matches!(asked.request, Request::Stats)),
            wants: told.wants.clone(),
            keys,
        };
        remote.next_call.put_off_to(now + if rests { NOT_DUE } else { timing.renewal() });
        calls.under_way = Some(Call {
            sent_at: now,
            last_try: (told.wants.len() == shown).then_some(accounts.last_try),
            declaration: report.declaration.clone(),
            requests: std::mem::take(&mut outbox.requests),
            has_cooldown: std::mem::take(&mut outbox.has_cooldown),
            keys: report.keys.iter().map(|line| line.key.clone()).collect(),
            rests,
            expects_record: calls.answered + 1 == calls.serial,
        });
        report
    }

    pub(in crate::shared) fn end_call(&mut self, answer: Answer, now: Instant) {
        self.check_lease(now);
        if let Err(error) = self.backend.ledger.check_names(answer.limits.quota_names()) {
            self.backend.next_call.bring_within(self.backend.timing.renewal(), now);
            return self.lose_reach(format!("This process must restart to use the limit's new quotas. {error}"), now);
        }
        let Self { accounts, backend: remote, .. } = self;
        let Some(call) = remote.calls.under_way.take() else { return };
        let had_lease = remote.lease_ends.is_some();
        let is_rules_change = *remote.ledger.limits() != answer.limits;
        let is_forgotten = !answer.found_member && had_lease && call.expects_record && !is_rules_change;
        let is_gone = !answer.found_limit && remote.calls.kept_until.is_some_and(|until| now < until);
        if let Reach::Down(_) = std::mem::replace(&mut remote.reach, Reach::Up) {
            accounts.members.notify_all(&Notice::Available);
            accounts.open_all_lines();
            // The fallback may have started more since this report was made.
            remote.next_call.bring_to(now);
        } else if answer.found_loss || is_forgotten || is_gone {
            remote.tell_of_loss(accounts, now);
        }
        if answer.found_loss || !answer.found_member {
            remote.keys.doubt_all();
            remote.outbox.has_cooldown |= remote.ledger.cooldown_left(None, now) > answer.cooldown;
            accounts.open_all_lines();
        }

        remote.lease_ends = (!answer.rests).then_some(call.sent_at + remote.timing.lease);
        if call.rests != answer.rests {
            remote.next_call.bring_to(now);
        }
        remote.outbox.parcel = None;
        remote.settings.adopt(&answer, call.declaration.as_ref());
        remote.share.set(answer.share, call.sent_at);
        remote.ledger.cool_down(None, answer.cooldown, now);
        let (calls, version) = (&mut remote.calls, remote.ledger.version);
        calls.answered = calls.serial;
        calls.saw_peers_at = answer.has_peers.then_some(now);
        calls.server_lead = Some(answer.server_time - remote.ledger.since_epoch(now));
        calls.kept_until = millis(answer.kept_for).and_then(|span| call.sent_at.checked_add(span));
        if is_rules_change {
            remote.ledger.set_limits(answer.limits, now);
        }
        if remote.ledger.version == version {
            calls.considered = call.last_try.unwrap_or(calls.considered);
        } else {
            // Redis has ignored its wants.
            remote.told.wants.clear();
        }
        self.follow_rules();
        // Under a lease that has run out, Redis may have given the same permits to another.
        let has_surplus = self.take_news(answer.news, had_lease || !answer.had_unseen_grants, now);
        for asked in call.requests {
            if asked.repeats > 0 && (has_surplus || self.backend.has_backlog()) {
                self.backend.outbox.requests.push(Asked { repeats: asked.repeats - 1, ..asked });
            } else {
                self.accounts.members.notify(asked.member, Notice::Reply(asked.id, Ok(answer.totals)));
            }
        }
    }

    pub(in crate::shared) fn lose_reach(&mut self, cause: String, now: Instant) {
        self.check_lease(now);
        let Self { accounts, backend: remote, .. } = self;
        remote.take_back_call(now);
        for Asked { member, id, .. } in remote.outbox.requests.drain(..) {
            accounts.members.notify(member, Notice::Reply(id, Err(cause.clone())));
        }
        if !matches!(remote.reach, Reach::Down(_)) {
            accounts.members.notify_all(&Notice::Unavailable(cause.clone()));
            accounts.open_all_lines();
        }
        remote.reach = Reach::Down(cause);
        // With a fallback, running tasks go on under it.
        remote.lease_ends = remote.lease_ends.filter(|_| remote.fallback == 0);
        self.distribute(now);
    }

    /// Does what time alone brings. Returns when to call it again, unless `tick_bell` rings first.
    pub(in crate::shared) fn tick(&mut self, now: Instant) -> Option<Instant> {
        self.check_lease(now);
        if self.accounts.reclaims_at().is_some_and(|at| at <= now) {
            self.distribute(now);
        }
        self.backend.ticks_at = self.backend.next_tick(&self.accounts);
        self.backend.ticks_at
    }

    pub(super) fn check_lease(&mut self, now: Instant) {
        if self.backend.lease_ends.take_if(|ends| *ends <= now).is_some() {
            self.accounts.revoke();
            self.distribute(now);
        }
    }
}

impl Remote {
    /// Whether there is more to tell than the latest call could carry.
    pub(super) fn has_backlog(&self) -> bool {
        self.keys.any_changed() || !self.outbox.spent.is_empty()
    }

    /// Chooses the keys for a call, and makes its parcel unless the last is still out.
    fn pack(&mut self, accounts: &Accounts, now: Instant) -> Vec<KeyLine> {
        let Self { ledger, outbox, calls, keys, told, .. } = self;
        let mut chosen: BTreeMap<KeyName, SharedKey> = BTreeMap::new();
        for name in keys.choose(told.wants.iter().filter_map(|want| want.key_name())) {
            chosen.extend(keys.find(name).map(|key| (name, key.clone())));
        }
        // Before the first answer a refund cannot be placed.
        if outbox.parcel.is_none() && calls.server_lead.is_some() {
            outbox.spent.add_starts(std::mem::take(&mut outbox.unrated_starts), ledger.since_epoch(now));
            let of_keys =
                chosen.values().map(|key| (key.name, (key.clone(), std::mem::take(&mut keys.touch(key).spent))));
            let of_keys: BTreeMap<_, _> = of_keys.filter(|(_, (_, spent))| !spent.is_empty()).collect();
            let parcel = Parcel { serial: calls.serial, whole: std::mem::take(&mut outbox.spent), keys: of_keys };
            outbox.parcel = Some(parcel).filter(|parcel| !parcel.whole.is_empty() || !parcel.keys.is_empty());
        }
        let parcel_keys = outbox.parcel.as_ref().map(|parcel| &parcel.keys);
        chosen.extend(parcel_keys.into_iter().flatten().map(|(name, (key, _))| (*name, key.clone())));
        let line_of = |key: SharedKey| {
            let (truth, known) = (standing(key.name, ledger, accounts), keys.touch(&key));
            known.told = Some(truth);
            let spent = parcel_keys.and_then(|keys| keys.get(&key.name));
            KeyLine {
                weight: truth.holding.weight,
                at_work: truth.holding.at_work,
                reserved: reserved(known, &truth.holding, ledger),
                waits: truth.waits,
                cooldown: if std::mem::take(&mut known.has_cooldown) {
                    ledger.cooldown_left(Some(key.name), now)
                } else {
                    0.0
                },
                spent: spent
                    .map(|(_, spent)| spent.entries(ledger.since_epoch(now), calls.server_lead))
                    .unwrap_or_default(),
                key,
            }
        };
        let lines = chosen.into_values().map(line_of).collect();
        keys.review(ledger, accounts);
        lines
    }

    fn take_back_call(&mut self, now: Instant) {
        let Some(call) = self.calls.under_way.take() else { return };
        self.outbox.requests.splice(..0, call.requests);
        self.outbox.has_cooldown |= call.has_cooldown;
        for key in &call.keys {
            let known = self.keys.touch(key);
            (known.told, known.has_cooldown) = (None, true);
        }
        if call.rests {
            // It may have been taken at its word.
            self.lease_ends = None;
        } else {
            self.calls.stays_until = Some(now + self.timing.lease);
        }
    }

    /// As an outage that is over at once, so that whoever watches for those hears of it.
    fn tell_of_loss(&mut self, accounts: &mut Accounts, now: Instant) {
        if self.calls.told_of_loss_at.is_none_or(|at| now - at >= self.timing.lease) {
            self.calls.told_of_loss_at = Some(now);
            accounts.members.notify_all(&Notice::Unavailable(LOST_KEYS.to_owned()));
            accounts.members.notify_all(&Notice::Available);
        }
    }
}
