//! The pools that a key blocks. They stand in that key's wait queue, outside the round robin, where they delay nobody.

use std::collections::{BTreeMap, VecDeque};

use super::account::insert_in_order;
use super::{AccountId, Accounts};
use crate::scheduler::sharing::{KeyName, Want};
use crate::shared::state::Block;

struct Waiter {
    account: AccountId,
    want: Want,
    block: Block,
}

/// A pool stands in a key's wait queue once, for the want that was refused last. The highest priority is in front.
#[derive(Default)]
pub struct WaitQueues(BTreeMap<KeyName, VecDeque<Waiter>>);

impl Accounts {
    pub fn waits_for(&self, key: KeyName) -> bool {
        self.wait_queues.0.contains_key(&key)
    }

    /// The want of another pool that this one must not overtake for as long as that does not fit.
    pub fn ahead_of(&self, id: AccountId, want: &Want) -> Option<&Want> {
        let ahead = self.wait_queues.0.get(&want.key_name()?)?.iter().take_while(|waiter| waiter.account != id);
        ahead.map(|waiter| &waiter.want).find(|other| want.is_behind(other) && other.rank >= want.rank)
    }

    /// Lets the first waiter for this want's key through, if it has a higher priority and `fits`. Otherwise a window that
    /// opens would go to the pool whose timer rings first. Returns whether it did.
    pub fn let_higher_through(&mut self, want: &Want, fits: impl FnOnce(&Want) -> bool) -> bool {
        let first = want.key_name().and_then(|key| Some((key, self.wait_queues.0.get(&key)?.front()?)));
        let higher = first.filter(|(_, first)| first.want.rank > want.rank && fits(&first.want));
        higher.map(|(key, first)| (first.account, key)).map(|(id, key)| self.let_through(id, key)).is_some()
    }

    pub fn block_on_key(&mut self, id: AccountId, want: Want, block: Block) {
        let Some(key) = want.key_name() else { return };
        let is_new = self.edit(id, |account| {
            account.wants.retain(|other| !other.is_behind(&want));
            account.inbox.keys.insert(key, (want.clone(), Some(block)));
            account.blocked_keys.insert(key)
        });
        let (queue, waiter) = (self.wait_queues.0.entry(key).or_default(), Waiter { account: id, want, block });
        match queue.iter().take_while(|_| !is_new).position(|waiter| waiter.account == id) {
            Some(own) if queue[own].want.rank == waiter.want.rank => queue[own] = waiter,
            own => {
                own.and_then(|own| queue.remove(own));
                queue.insert(queue.partition_point(|other| other.want.rank >= waiter.want.rank), waiter);
            }
        }
        self.wake(id);
    }

    /// Blocks the wants that are like one that Redis has refused, in the key's wait queue and in the first `most`
    /// pools.
    pub fn block_all_on_key(&mut self, refused: &Want, block: Block, most: usize) {
        let Some(key) = refused.key_name() else { return };
        let waiting = self.wait_queues.0.get(&key).into_iter().flatten().filter(|it| it.want.is_behind(refused));
        let waiting = waiting.map(|waiter| (waiter.account, waiter.want.clone()));
        let wanting = self
            .next_to_be_served(most)
            .filter_map(|id| Some((id, self.accounts[id].wants.iter().find(|want| want.is_behind(refused))?.clone())));
        for (id, want) in waiting.chain(wanting).collect::<Vec<_>>() {
            self.block_on_key(id, want, block);
        }
    }

    /// Reviews a key's wait queue after a change to the key. For each role, the first waiter goes back to the round
    /// robin if it fits now. The next follows when that one has reported, so that a change does not wake every pool.
    pub fn review_wait_queue(&mut self, key: KeyName, mut block_of: impl FnMut(&Want) -> Option<Block>) {
        let Some(queue) = self.wait_queues.0.get(&key) else { return };
        let mut firsts: Vec<(AccountId, Want, Block)> = Vec::new();
        for Waiter { account, want, block } in queue {
            if firsts.last().is_none_or(|(_, earlier, _)| want.role() < earlier.role()) {
                firsts.push((*account, want.clone(), *block));
            }
        }
        for (id, want, known) in firsts {
            match block_of(&want) {
                None => self.let_through(id, key),
                Some(block) if block.until.is_some() && known.until.is_none() => self.set_timers(key, block),
                Some(block) if block.until.is_some() && block != known => self.block_on_key(id, want, block),
                Some(_) => {}
            }
        }
    }

    /// Has the pools in a key's wait queue ask again. Each keeps its place until it has, and then shows all its wants of the
    /// key at once, which saves Redis a call.
    pub fn invite_wait_queue(&mut self, key: KeyName) {
        let waiters = self.wait_queues.0.get(&key).into_iter().flatten();
        for (id, want) in waiters.map(|waiter| (waiter.account, waiter.want.clone())).collect::<Vec<_>>() {
            self.accounts[id].inbox.keys.insert(key, (want, None));
            self.wake(id);
        }
    }

    pub fn open_wait_queue(&mut self, key: KeyName) {
        while let Some(id) = self.wait_queues.0.get(&key).and_then(|queue| Some(queue.front()?.account)) {
            self.let_through(id, key);
        }
    }

    pub fn open_all_wait_queues(&mut self) {
        while let Some(key) = self.wait_queues.0.keys().next().copied() {
            self.open_wait_queue(key);
        }
    }

    /// Returns the want with which the account stood in the key's wait queue.
    pub(super) fn leave_wait_queue(&mut self, id: AccountId, key: KeyName) -> Option<Want> {
        let queue = self.wait_queues.0.get_mut(&key).filter(|_| self.accounts[id].blocked_keys.remove(&key))?;
        let waiter = queue.remove(queue.iter().position(|waiter| waiter.account == id)?)?;
        if queue.is_empty() {
            self.wait_queues.0.remove(&key);
        }
        self.accounts[id].inbox.keys.remove(&key);
        Some(waiter.want)
    }

    fn let_through(&mut self, id: AccountId, key: KeyName) {
        let Some(want) = self.leave_wait_queue(id, key) else { return };
        let back = self.next_position();
        self.edit(id, |account| {
            if account.wants.is_empty() {
                account.move_to(back);
            }
            insert_in_order(&mut account.wants, want.clone());
            (account.room, account.has_more) = (account.room + 1, true);
            account.inbox.keys.insert(key, (want, None));
        });
        self.wake(id);
    }

    /// Each pool gets a timer, since the first one's event loop may be blocked.
    fn set_timers(&mut self, key: KeyName, block: Block) {
        let untimed = self.wait_queues.0[&key].iter().filter(|waiter| waiter.block.until.is_none());
        for (id, want) in untimed.map(|waiter| (waiter.account, waiter.want.clone())).collect::<Vec<_>>() {
            self.block_on_key(id, want, block);
        }
    }
}
