//! The calls made so far, and what the hub does when one fails or its lease ends.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::outbox::Asked;
use super::{Reach, Remote};
use crate::scheduler::protocol::Millis;
use crate::scheduler::sharing::{SharedKey, Want};
use crate::shared::accounts::AccountId;
use crate::shared::{Hub, Notice};

#[derive(Default)]
pub struct Calls {
    pub serial: u64,
    /// The serial number of the latest call that was answered.
    pub answered: u64,
    pub under_way: Option<Call>,
    /// The latest single try that an answered call carried.
    pub considered: u64,
    /// The server's time in the latest answer, and until when that promised a record of this member.
    pub answered_at: Millis,
    pub remembered_until: Millis,
    pub round_trip: Duration,
    /// When the latest answer came, if it counted other members.
    pub saw_peers_at: Option<Instant>,
    /// The least by which the server's clock is ahead of this process's.
    pub server_lead: Option<Millis>,
    /// The name under which Redis has the holdings of this process's keys.
    pub holder: Option<String>,
    /// Whether some member waits for the report of a start.
    pub are_starts_awaited: bool,
    /// This member keeps calling until then: for a moment after work, and for a lease after a call that may still
    /// arrive.
    pub stays_until: Option<Instant>,
    /// When the first call of the present outage was sent.
    pub failing_since: Option<Instant>,
    /// The latest time on the server's clock at which a member is known to have cleared a cooldown.
    pub cleared_at: Millis,
}

/// What a call will have settled once it is answered.
pub struct Call {
    pub sent_at: Instant,
    pub last_try: Option<u64>,
    /// The digest of the declaration that it made.
    pub declared: Option<u32>,
    pub wants: VecDeque<(AccountId, Want)>,
    pub requests: Vec<Asked>,
    pub has_cooldown: bool,
    /// The keys that it reported, each with whether it told of a cooldown.
    pub keys: Vec<(SharedKey, bool)>,
    pub is_idle: bool,
}

impl Hub<Remote> {
    pub(in crate::shared) fn lose_reach(&mut self, cause: String, now: Instant) {
        self.check_lease(now);
        self.take_back_call(now);
        let Self { accounts, backend: remote, .. } = self;
        remote.calls.failing_since.get_or_insert(now);
        for Asked { handle, id, .. } in remote.outbox.requests.drain(..) {
            accounts.handles.notify(handle, Notice::Reply(id, Err(cause.clone())));
        }
        if !matches!(remote.reach, Reach::Down(_)) {
            accounts.handles.notify_all(&Notice::Unavailable(cause.clone()));
            accounts.open_all_wait_queues();
        }
        remote.reach = Reach::Down(cause);
        self.closure = None;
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
            if self.backend.reach == Reach::Up {
                // This process was frozen, so to find itself forgotten says nothing of the other members.
                self.backend.calls.saw_peers_at = None;
            }
            self.accounts.revoke();
            self.distribute(now);
        }
    }

    /// Gives up the call that is under way. It may have reached Redis, or may yet.
    pub(super) fn take_back_call(&mut self, now: Instant) {
        let Self { accounts, backend: remote, .. } = self;
        let Some(call) = remote.calls.under_way.take() else { return };
        remote.calls.failing_since.get_or_insert(call.sent_at);
        remote.outbox.requests.splice(..0, call.requests);
        remote.outbox.has_cooldown |= call.has_cooldown;
        for (key, has_cooldown) in &call.keys {
            remote.keys.doubt(key).has_cooldown |= has_cooldown;
        }
        for key in call.wants.iter().filter_map(|(_, want)| want.key()) {
            remote.keys.doubt(key);
        }
        // Its answer may have named keys that have opened.
        accounts.open_all_wait_queues();
        if call.is_idle {
            // Redis may have heard that this member is idle, and ended its lease.
            remote.lease_ends = None;
        } else {
            remote.calls.stays_until = Some(now + remote.timing.lease);
        }
    }
}
