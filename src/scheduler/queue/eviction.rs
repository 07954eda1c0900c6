//! Who goes when there are too many waiters.

use std::cmp::Reverse;

use super::Queue;
use super::line::Line;
use super::list::List;
use crate::scheduler::message::{KeyId, Ticket};
use crate::wire::codes;

codes! {
    /// What a full queue does with a newcomer.
    pub enum Overflow {
        Reject,
        DropLowest,
        DropOldest,
    }
}

impl Queue {
    /// Who must go, now that `newcomer` has joined a full queue. It may be the newcomer itself.
    pub fn victim(&self, overflow: Overflow, newcomer: Ticket) -> Ticket {
        let victim = self.victim_among(&[&self.keyless.evictable, &self.keys.evictable], overflow).unwrap_or(newcomer);
        let Some((most, longest)) = self.keys.fair.as_ref().and_then(|fair| fair.longest()) else { return victim };
        let place = |ticket: Ticket| self.places[ticket as usize];
        let length = |ticket: Ticket| self.keys.get(place(ticket).key).evictable;
        let end = if overflow == Overflow::Reject { Overflow::DropLowest } else { overflow };
        let of_longest = self.victim_of_key(longest, end).filter(|_| most > length(newcomer));
        match of_longest.filter(|ticket| place(*ticket).rank <= place(newcomer).rank) {
            Some(ticket) => ticket,
            // Among equals, a key does not make room at the cost of one that has less.
            None if place(victim).rank == place(newcomer).rank && length(victim) < length(newcomer) => {
                self.victim_in_key(overflow, newcomer)
            }
            None => victim,
        }
    }

    /// The same, within the newcomer's key.
    pub fn victim_in_key(&self, overflow: Overflow, newcomer: Ticket) -> Ticket {
        self.victim_of_key(self.places[newcomer as usize].key, overflow).unwrap_or(newcomer)
    }

    pub fn victim_of_key(&self, key: KeyId, overflow: Overflow) -> Option<Ticket> {
        self.victim_among(&[&self.keys.get(key).group.evictable], overflow)
    }

    fn victim_among(&self, lines: &[&Line], overflow: Overflow) -> Option<Ticket> {
        let lowest = lines.iter().map(|line| line.lowest());
        let standing = |ticket: &Ticket| self.places[*ticket as usize].standing();
        match overflow {
            Overflow::Reject => None,
            Overflow::DropOldest => lowest.filter_map(List::oldest).min_by_key(standing),
            Overflow::DropLowest => lowest.filter_map(List::newest).min_by_key(|ticket| {
                let (rank, arrival) = standing(ticket);
                (rank, Reverse(arrival))
            }),
        }
    }
}
