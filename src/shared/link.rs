//! Carries one scheduler's demand to a hub, and the grants back.
//!
//! A task may block its thread, and the hub can take back only the grants that are still in the inbox. So a pool first
//! asks for all that it can use, and then collects one grant for each call. In between it only says what it has done,
//! which costs no trip to Redis.

use std::collections::BTreeSet;
use std::time::Instant;

use super::accounts::{AccountId, GRANT_KEPT};
use super::counter::to_millis;
use super::state::{Block, LimitState};
use super::{Shared, Snapshot, lock};
use crate::scheduler::Scheduler;
use crate::scheduler::sharing::{Delay, KeyName, Outline, Want};

/// A pool shows this many of its wants beyond those that have a grant, so that an exchange costs the same however many there are.
pub(super) const MOST_WANTS: usize = 64;

/// A pool that makes no use of this many answers in a row stops asking until its next poll.
const MOST_FRUITLESS: u32 = 4;

/// Connects one pool to its account at a hub. Dropping it gives back all the pool's permits.
pub struct Link {
    hub: Shared,
    account: AccountId,
    /// The names of the pool's quotas, in the pool's own numbering.
    quota_names: Vec<String>,
    /// The version of the limit's state when the scheduler was last given its outline.
    version: Option<u64>,
}

impl Link {
    pub(super) fn new(hub: Shared, account: AccountId) -> Self {
        Self { hub, account, quota_names: Vec::new(), version: None }
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.hub).accounts.is_closed(self.account)
    }

    /// Whether the whole limit or this key has a cooldown.
    pub fn is_cooling(&self, key: Option<KeyName>) -> bool {
        let (mut hub, now) = (lock(&self.hub), Instant::now());
        [None, key].into_iter().any(|scope| hub.backend.state().cooldown_left(scope, now) > 0.0)
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut hub = lock(&self.hub);
        let (is_reachable, state, now) = (hub.backend.is_reachable(), hub.backend.state(), Instant::now());
        let uses = state.whole.quota_uses(state.since_epoch(now));
        Snapshot {
            concurrency: state.limits().whole.concurrency,
            is_reachable,
            cooldown_left: state.cooldown_left(None, now),
            quotas: uses.into_iter().map(|quota| (state.names()[quota.number].clone(), quota)).collect(),
        }
    }

    pub fn name_quotas(&mut self, names: Vec<String>) {
        (self.quota_names, self.version) = (names, None);
    }

    pub fn exchange(&mut self, scheduler: &mut Scheduler, collects_all: bool) {
        self.converse(scheduler, collects_all, Instant::now);
    }

    #[cfg(test)]
    pub(super) fn exchange_by(&mut self, scheduler: &mut Scheduler, clock: impl Fn() -> Instant) {
        self.converse(scheduler, false, clock);
    }

    fn converse(&mut self, scheduler: &mut Scheduler, collects_all: bool, clock: impl Fn() -> Instant) {
        let may_collect = |scheduler: &Scheduler| collects_all || !scheduler.has_uncalled_start();
        let (mut fruitless, mut shows_more) = (0, false);
        // Unused permits unblock a key as they go back, so to block the same key again is no progress.
        let mut blocked_keys = BTreeSet::new();
        loop {
            let is_stuck = fruitless >= MOST_FRUITLESS;
            let mut hub = lock(&self.hub);
            let state = hub.backend.state();
            if self.version.replace(state.version) != Some(state.version) {
                scheduler.set_outline(self.outline(state));
            }
            let now = clock();
            let grants = hub.accounts.count_grants(self.account);
            if grants == 0 || shows_more {
                // The wants that have a grant are shown again, so a long run of them has to grow by doubling.
                let most = if is_stuck { 0 } else { grants + grants.max(hub.backend.wants_per_pool()) };
                shows_more = hub.report(self.account, scheduler.take_demand(most), now);
            } else {
                hub.accounts.take_in(self.account, &scheduler.take_demand(0), now);
            }
            let inbox = hub.collect(self.account, usize::from(!shows_more && may_collect(scheduler)), now);
            let period = (hub.is_polled() || is_stuck).then_some(to_millis(GRANT_KEPT));
            // The pool may have forgotten a key while its want was at the hub. Its place there would outlast the pool's work.
            let forgotten = inbox.keys.iter().filter(|(_, (want, _))| !scheduler.knows_key_of(want));
            forgotten.for_each(|(name, _)| hub.accounts.give_up_key(self.account, *name));
            let closure = hub.closure.filter(|_| !inbox.has_grants_left);
            let state = hub.backend.state();
            let is_cooling = state.cooldown_left(None, now) > 0.0;
            let scarce = closure.and_then(|closure| state.window_of(&closure, now));
            let cooling_keys: BTreeSet<_> =
                inbox.keys.keys().copied().filter(|key| state.cooldown_left(Some(*key), now) > 0.0).collect();
            drop(hub);
            if inbox.closed {
                return scheduler.stop_sharing();
            }
            if inbox.lease_lost {
                scheduler.lose_permits();
            }
            let span = |at: Instant| Some(to_millis(at.saturating_duration_since(now)));
            let delay = |Block { until, closure }: Block, is_cooling: bool| Delay {
                ask_again_in: until.and_then(span),
                closure: closure.and_then(|closure| closure.convert(span)),
                is_cooling,
            };
            let has_news = !inbox.grants.is_empty() || !inbox.keys.is_empty();
            // A key may have been unblocked for these permits, and blocked again since.
            let is_granted = |want: &Want| inbox.grants.iter().any(|permit| permit.key_name() == want.key_name());
            let opened = inbox.keys.values().filter(|(want, block)| block.is_none() || is_granted(want));
            opened.for_each(|(want, _)| scheduler.unblock_key(want));
            if !inbox.has_grants_left {
                fruitless = if has_news { fruitless + 1 } else { 0 };
            }
            for permit in inbox.grants {
                if scheduler.grant(permit) {
                    fruitless = 0;
                }
            }
            for (key, (want, block)) in &inbox.keys {
                let has_moved =
                    block.is_some_and(|block| scheduler.block_key(want, delay(block, cooling_keys.contains(key))));
                if has_moved && blocked_keys.insert((want.key_name(), want.role())) {
                    fruitless = 0;
                }
            }
            scarce.inspect(|(quota, rate)| scheduler.note_scarce(*quota, *rate));
            let has_moved = scheduler.delay_permits(delay(Block { until: inbox.ask_again_at, closure }, is_cooling));
            let is_done = match inbox.has_grants_left {
                true => !shows_more && !may_collect(scheduler),
                // A try that was beyond the wants shown has not been considered while news keeps coming.
                false => !has_news && !has_moved && !scheduler.deny_single_tries(inbox.single_tries_answered),
            };
            if is_done {
                return scheduler.poll_every(period);
            }
        }
    }

    fn outline(&self, state: &LimitState) -> Outline {
        let number_of = |name: &String| self.quota_names.iter().position(|own| own == name);
        Outline {
            has_one_slot: state.limits().whole.concurrency == 1,
            has_keys: state.limits().per_key.is_some(),
            is_fair: state.limits().is_fair(),
            key_share: state.limits().key_share(),
            key_concurrency: state.limits().per_key.as_ref().map_or(0, |rules| rules.concurrency),
            is_detailed: state.limits().is_detailed(),
            has_whole_quota: std::array::from_fn(|quota| {
                self.quota_names
                    .get(quota)
                    .is_some_and(|own| state.limits().whole.quotas.iter().any(|(name, _)| name == own))
            }),
            numbers: std::array::from_fn(|quota| state.names().get(quota).and_then(number_of)),
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let mut hub = lock(&self.hub);
        let now = Instant::now();
        hub.accounts.remove(self.account, now);
        hub.distribute(now);
    }
}
