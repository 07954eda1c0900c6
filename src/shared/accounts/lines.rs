//! The pools that a key holds back. They stand in that key's line, outside the rotation, where they delay nobody.

use std::collections::{BTreeMap, VecDeque};

use super::{AccountId, Accounts};
use crate::scheduler::sharing::{KeyName, Want};
use crate::shared::ledger::Held;

struct Place {
    account: AccountId,
    want: Want,
    held: Held,
}

/// A pool has one place in a line, for the want that was refused last.
#[derive(Default)]
pub struct Lines(BTreeMap<KeyName, VecDeque<Place>>);

impl Accounts {
    pub fn waits_for(&self, key: KeyName) -> bool {
        self.lines.0.contains_key(&key)
    }

    /// The want of another pool that this one must not overtake for as long as that does not fit.
    pub fn ahead_of(&self, id: AccountId, want: &Want) -> Option<&Want> {
        let ahead = self.lines.0.get(&want.key_name()?)?.iter().take_while(|place| place.account != id);
        ahead.map(|place| &place.want).find(|other| want.is_behind(other))
    }

    pub fn hold(&mut self, id: AccountId, want: Want, held: Held) {
        let Some(key) = want.key_name() else { return };
        let is_new = self.edit(id, |account| {
            account.wants.retain(|other| !other.is_behind(&want));
            account.mail.keys.insert(key, (want.clone(), Some(held)));
            account.lines.insert(key)
        });
        let (line, place) = (self.lines.0.entry(key).or_default(), Place { account: id, want, held });
        match line.iter_mut().take_while(|_| !is_new).find(|place| place.account == id) {
            Some(own) => *own = place,
            None => line.push_back(place),
        }
        self.wake(id);
    }

    /// Redis has refused a want like this one. It visits the first `most` pools.
    pub fn hold_all(&mut self, refused: &Want, held: Held, most: usize) {
        let Some(key) = refused.key_name() else { return };
        let in_line = self.lines.0.get(&key).into_iter().flatten().map(|place| (place.account, place.want.clone()));
        let wanting = self
            .first_in_turn(most)
            .filter_map(|id| Some((id, self.accounts[id].wants.iter().find(|want| want.is_behind(refused))?.clone())));
        for (id, want) in in_line.chain(wanting).collect::<Vec<_>>() {
            self.hold(id, want, held);
        }
    }

    /// After a change to the key. For each role, the first in line goes back to the rotation if it fits now. The next
    /// follows when that one has reported, so that a change does not wake every pool.
    pub fn review_line(&mut self, key: KeyName, mut holds: impl FnMut(&Want) -> Option<Held>) {
        let Some(line) = self.lines.0.get(&key) else { return };
        let mut firsts: Vec<(AccountId, Want, Held)> = Vec::new();
        for Place { account, want, held } in line {
            if firsts.last().is_none_or(|(_, earlier, _)| want.role() < earlier.role()) {
                firsts.push((*account, want.clone(), *held));
            }
        }
        for (id, want, known) in firsts {
            match holds(&want) {
                None => self.let_through(id, key),
                Some(held) if held.until.is_some() && known.until.is_none() => self.set_timers(key, held),
                Some(held) if held.until.is_some() && held != known => self.hold(id, want, held),
                Some(_) => {}
            }
        }
    }

    pub fn open_line(&mut self, key: KeyName) {
        while let Some(id) = self.lines.0.get(&key).and_then(|line| Some(line.front()?.account)) {
            self.let_through(id, key);
        }
    }

    pub fn open_all_lines(&mut self) {
        while let Some(key) = self.lines.0.keys().next().copied() {
            self.open_line(key);
        }
    }

    /// Returns the want with which it stood there.
    pub(super) fn leave_line(&mut self, id: AccountId, key: KeyName) -> Option<Want> {
        let line = self.lines.0.get_mut(&key).filter(|_| self.accounts[id].lines.remove(&key))?;
        let place = line.remove(line.iter().position(|place| place.account == id)?)?;
        if line.is_empty() {
            self.lines.0.remove(&key);
        }
        self.accounts[id].mail.keys.remove(&key);
        Some(place.want)
    }

    fn let_through(&mut self, id: AccountId, key: KeyName) {
        let Some(want) = self.leave_line(id, key) else { return };
        let back = self.next_place();
        self.edit(id, |account| {
            if account.wants.is_empty() {
                account.move_to(back);
            }
            account.wants.insert(if want.weight == 0 { 0 } else { account.wants.len() }, want.clone());
            account.mail.keys.insert(key, (want, None));
        });
        self.wake(id);
    }

    /// Each pool gets a timer, since the first one's event loop may be blocked.
    fn set_timers(&mut self, key: KeyName, held: Held) {
        let untimed = self.lines.0[&key].iter().filter(|place| place.held.until.is_none());
        for (id, want) in untimed.map(|place| (place.account, place.want.clone())).collect::<Vec<_>>() {
            self.hold(id, want, held);
        }
    }
}
