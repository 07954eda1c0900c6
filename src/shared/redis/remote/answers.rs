//! What the hub makes of the answer to a call.

use std::time::Instant;

use super::outbox::Asked;
use super::{Reach, Remote};
use crate::shared::accounts::Accounts;
use crate::shared::counter::millis;
use crate::shared::redis::script::Answer;
use crate::shared::{Hub, Notice};

const LOST_KEYS: &str = "Redis has lost some of the limit's keys, so the limit may have been exceeded. \
    If it did not restart or fail over, check that its maxmemory-policy is noeviction";

impl Hub<Remote> {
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
}

impl Remote {
    /// As an outage that is over at once, so that whoever watches for those hears of it.
    fn tell_of_loss(&mut self, accounts: &mut Accounts, now: Instant) {
        if self.calls.told_of_loss_at.is_none_or(|at| now - at >= self.timing.lease) {
            self.calls.told_of_loss_at = Some(now);
            accounts.members.notify_all(&Notice::Unavailable(LOST_KEYS.to_owned()));
            accounts.members.notify_all(&Notice::Available);
        }
    }
}
