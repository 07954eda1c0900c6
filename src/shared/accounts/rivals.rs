//! The keys that the pools want slots for, under a limit whose keys share fairly. The pools that want one key take turns.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::AccountId;
use crate::scheduler::queue::Rank;
use crate::scheduler::sharing::{KeyName, Want};

/// All the tasks without a key count as one key.
pub type Name = Option<KeyName>;

type Turns = BTreeSet<(u64, AccountId)>;

#[derive(Default)]
pub struct Rivals {
    /// For each priority and key: the accounts that want it, by their turns.
    wanted_by: BTreeMap<(Reverse<Rank>, Name), Turns>,
    /// Each account's places in `wanted_by`.
    places: BTreeMap<AccountId, BTreeMap<Name, (Rank, u64)>>,
    last_turn: u64,
}

impl Rivals {
    /// Only an account's first want of each key counts. It keeps its turn while its priority stays the same.
    pub fn set_wants(&mut self, id: AccountId, wants: &VecDeque<Want>) {
        let (mut former, mut places) = (self.places.remove(&id).unwrap_or_default(), BTreeMap::new());
        for want in wants.iter().filter(|want| want.weight > 0) {
            let name = want.key_name();
            places.entry(name).or_insert_with(|| {
                let is_same = former.get(&name).is_some_and(|(rank, _)| *rank == want.rank);
                let kept = if is_same { former.remove(&name) } else { None };
                kept.unwrap_or_else(|| self.join(id, want.rank, name))
            });
        }
        former.into_iter().for_each(|(name, place)| self.leave(id, name, place));
        self.places.extend((!places.is_empty()).then_some((id, places)));
    }

    /// Returns a turn that is later than any other.
    pub fn move_to_back(&mut self, id: AccountId, rank: Rank, name: Name) -> u64 {
        if let Some(former) = self.places.get(&id).and_then(|places| places.get(&name)).copied() {
            self.leave(id, name, former);
            let place = self.join(id, rank, name);
            self.places.entry(id).or_default().insert(name, place);
        }
        self.last_turn
    }

    /// Each key that is wanted at the highest priority, with the turn of its first account, and that account.
    pub fn of_highest_priority(&self) -> impl Iterator<Item = (Rank, Name, u64, AccountId)> {
        let highest = self.wanted_by.keys().next().map(|(rank, _)| *rank);
        let keys = self.wanted_by.iter().take_while(move |((rank, _), _)| Some(*rank) == highest);
        keys.filter_map(|((rank, name), accounts)| accounts.first().map(|(turn, id)| (rank.0, *name, *turn, *id)))
    }

    /// A key comes once for each priority at which it is wanted.
    pub fn keys(&self) -> impl Iterator<Item = Name> {
        self.wanted_by.keys().map(|(_, name)| *name)
    }

    /// Two different keys that are wanted, or as many as there are.
    pub fn two_keys(&self) -> impl Iterator<Item = Name> + use<> {
        let first = self.keys().next();
        first.into_iter().chain(self.keys().find(|name| Some(*name) != first))
    }

    fn join(&mut self, id: AccountId, rank: Rank, name: Name) -> (Rank, u64) {
        self.last_turn += 1;
        self.wanted_by.entry((Reverse(rank), name)).or_default().insert((self.last_turn, id));
        (rank, self.last_turn)
    }

    fn leave(&mut self, id: AccountId, name: Name, (rank, turn): (Rank, u64)) {
        let accounts = self.wanted_by.entry((Reverse(rank), name)).or_default();
        accounts.remove(&(turn, id));
        if accounts.is_empty() {
            self.wanted_by.remove(&(Reverse(rank), name));
        }
    }
}
