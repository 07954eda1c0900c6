//! What the hub reports in a call to Redis, and what it makes of an answer, a notification or an outage.

use std::time::{Duration, Instant};

use super::outbox::Outbox;
use super::{Reach, Remote};
use crate::shared::redis::script::{Answer, News, Report};
use crate::shared::{Hub, Limits, Notice};

#[derive(Default)]
pub struct Calls {
    serial: u64,
    under_way: Option<Call>,
    /// The latest single try that an answered call carried.
    pub considered: u64,
    /// Whether the last answer counted other processes.
    has_peers: bool,
}

/// What a call will have settled once it is answered.
struct Call {
    sent_at: Instant,
    last_try: u64,
    declaration: Option<Limits>,
    carried: Outbox,
}

impl Hub<Remote> {
    pub(in crate::shared::redis) fn begin_call(&mut self, now: Instant) -> Report {
        self.check_lease(now);
        let Self { accounts, backend: remote, .. } = self;
        let totals = accounts.totals(now);
        let carried = std::mem::take(&mut remote.outbox);
        let (new_concurrency, new_rate) = carried.update();
        let declaration = remote.settings.declaration;
        remote.calls.serial += 1;
        remote.next_call.put_off_to(now + remote.timing.renewal());
        remote.told = remote.to_tell(accounts, totals);
        let report = Report {
            serial: remote.calls.serial,
            lease: remote.timing.lease,
            declaration,
            last_declaration: remote.settings.last_declaration,
            last_limits: remote.settings.limits,
            changed_at: remote.settings.changed_at,
            new_concurrency,
            new_rate,
            seen: remote.stock.seen(),
            held: remote.counter.used,
            reserved: remote.counter.reserved(),
            started: carried.started,
            totals,
            pause: if remote.calls.has_peers { remote.timing.regrouping() } else { Duration::ZERO },
            wants_totals: !carried.requests.is_empty(),
            wants: remote.told.wants.clone(),
        };
        remote.calls.under_way = Some(Call { sent_at: now, last_try: accounts.last_try, declaration, carried });
        report
    }

    pub(in crate::shared::redis) fn end_call(&mut self, answer: Answer, now: Instant) {
        self.check_lease(now);
        let Self { accounts, backend: remote, .. } = self;
        let Some(call) = remote.calls.under_way.take() else { return };
        if let Reach::Down(_) = std::mem::replace(&mut remote.reach, Reach::Up) {
            accounts.members.notify_all(&Notice::Available);
            // The fallback may have started more since this report was made.
            remote.next_call.bring_to(now);
        }
        if remote.lease_ends.replace(call.sent_at + remote.timing.lease).is_none() {
            remote.tick_bell.notify_one();
        }
        remote.settings.adopt(&answer, call.declaration);
        remote.counter.set_limits(Limits { concurrency: remote.fallback(), ..answer.limits });
        remote.share.set(answer.share, call.sent_at);
        remote.calls.has_peers = answer.processes > 1;
        remote.calls.considered = call.last_try;
        self.hear(answer.news, now);
        for (member, id, _) in call.carried.requests {
            self.accounts.members.notify(member, Notice::Reply(id, Ok(answer.totals)));
        }
    }

    /// Does what time alone brings. Returns when to call it again, unless `tick_bell` rings first.
    pub(in crate::shared::redis) fn tick(&mut self, now: Instant) -> Option<Instant> {
        self.check_lease(now);
        self.backend.lease_ends
    }

    /// A message on this member's channel.
    pub(in crate::shared::redis) fn hear_text(&mut self, text: &str, now: Instant) {
        match News::parse(text) {
            Ok(news) => self.hear(news, now),
            Err(_) => self.backend.next_call.bring_to(now),
        }
    }

    pub(in crate::shared::redis) fn hear(&mut self, news: News, now: Instant) {
        self.check_lease(now);
        let remote = &mut self.backend;
        // Under a lease that has run out, Redis may have given the same permits to another.
        let usable = remote.lease_ends.is_some() && remote.reach == Reach::Up;
        let grants = remote.stock.receive(news.granted, usable);
        if grants > 0 {
            remote.told.note_grants(grants);
            if usable {
                remote.share.renew_spare(now);
            } else {
                remote.next_call.bring_to(now);
            }
        }
        if let Some(delay) = news.call_again_in {
            remote.next_call.bring_within(delay, now);
        }
        self.distribute(None, now);
    }

    pub(in crate::shared::redis) fn lose_reach(&mut self, cause: String, now: Instant) {
        self.check_lease(now);
        let Self { accounts, backend: remote, .. } = self;
        if let Some(call) = remote.calls.under_way.take() {
            remote.outbox.restore(call.carried);
        }
        for (member, id, _) in remote.outbox.requests.drain(..) {
            accounts.members.notify(member, Notice::Reply(id, Err(cause.clone())));
        }
        if !matches!(remote.reach, Reach::Down(_)) {
            accounts.members.notify_all(&Notice::Unavailable(cause.clone()));
        }
        remote.reach = Reach::Down(cause);
        // With a fallback, running tasks go on under it.
        remote.lease_ends = remote.lease_ends.filter(|_| remote.fallback() == 0);
        self.distribute(None, now);
    }

    pub(in crate::shared::redis) fn check_lease(&mut self, now: Instant) {
        if self.backend.lease_ends.take_if(|ends| *ends <= now).is_some() {
            let returns = self.accounts.revoke();
            self.give_back(returns, now);
        }
    }
}
