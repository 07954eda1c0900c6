//! Carries one scheduler's demand to a hub, and the grants back.

use std::time::Instant;

use super::accounts::AccountId;
use super::{Shared, lock};
use crate::scheduler::Scheduler;

/// A pool shows this many of its wants at a time, so that an exchange costs the same however many there are.
const MOST_WANTS: usize = 64;

/// Dropping it gives back all that the pool holds.
pub struct Link {
    pub(super) hub: Shared,
    pub(super) account: AccountId,
}

impl Link {
    pub fn is_closed(&self) -> bool {
        lock(&self.hub).accounts.is_closed(self.account)
    }

    pub fn exchange(&self, scheduler: &mut Scheduler) {
        loop {
            let demand = scheduler.take_demand(MOST_WANTS);
            let mail = lock(&self.hub).exchange(self.account, demand, Instant::now());
            if mail.closed {
                return scheduler.stop_sharing();
            }
            if mail.lease_lost {
                scheduler.lose_permits();
            }
            mail.grants.iter().for_each(|weight| scheduler.grant(*weight));
            let delay = mail.ask_again_at.map(|at| at.saturating_duration_since(Instant::now()));
            scheduler.ask_again_after(delay.map(|delay| delay.as_secs_f64() * 1000.0));
            // A try that was beyond the wants shown has not been considered while grants keep coming.
            if mail.grants.is_empty() && !scheduler.deny_single_tries(mail.single_tries_answered) {
                return;
            }
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let mut hub = lock(&self.hub);
        let returns = hub.accounts.remove(self.account);
        hub.give_back(returns, Instant::now());
    }
}
