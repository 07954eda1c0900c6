//! What the hub makes of a message on this member's channel.

use std::time::Instant;

use super::Remote;
use crate::scheduler::sharing::{KeyName, SharedKey};
use crate::shared::Hub;
use crate::shared::redis::script::Message;

impl Hub<Remote> {
    pub(in crate::shared) fn hear(&mut self, message: Message, now: Instant) {
        self.check_lease(now);
        match message {
            Message::Alert => {
                self.backend.allowance.end(now);
                self.backend.next_call.bring_to(now);
            }
            Message::Invitation { delay, keys } => {
                delay.inspect(|delay| self.backend.next_call.bring_within(*delay, now));
                // If a call can go now, it does not wait for the pools' threads: it asks for the wants that were blocked.
                let at_once = keys.iter().flatten().filter(|_| self.backend.calls.under_way.is_none());
                at_once.for_each(|key| self.accounts.open_wait_queue(*key));
                keys.into_iter().for_each(|key| self.open_key(key));
                self.distribute(now);
            }
        }
    }

    /// Has the pools that wait for this key, or for any, ask again.
    pub(super) fn open_key(&mut self, key: Option<KeyName>) {
        let Some(name) = key else { return self.accounts.open_all_wait_queues() };
        if self.accounts.waits_for(name) {
            return self.accounts.invite_wait_queue(name);
        }
        // A report on the key gives up this member's place, in case nothing wants it any more.
        let known = self.backend.keys.find(name).cloned();
        self.backend.keys.doubt(&known.unwrap_or(SharedKey::named(name, None)));
    }
}
