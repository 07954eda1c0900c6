//! A retry that gives up its slots for its pause. It stays a run, with its timers and statistics. When the pause is
//! over, a waiter stands for it in the queue, where it obeys every limit and goes first in its priority.

use std::collections::BTreeMap;

use super::Scheduler;
use super::limits::Limit;
use super::message::{Decision, Millis, NEVER, RunId, Ticket};
use super::queue::Rank;
use super::runs::{Held, Phase, Run};
use super::tickets::Waiter;

#[derive(Clone, Copy)]
struct Rest {
    /// Until it has resumed.
    ticket: Option<Ticket>,
    rank: Rank,
    /// When it got the slots that it holds, or last held.
    since: Millis,
}

/// Every run that has been told to rest, until it ends.
#[derive(Default)]
pub struct Rests {
    by_run: BTreeMap<RunId, Rest>,
    by_ticket: BTreeMap<Ticket, RunId>,
}

impl Rests {
    pub fn is_empty(&self) -> bool {
        self.by_run.is_empty()
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.by_run.len() + self.by_ticket.len()
    }

    pub fn ticket_of(&self, id: RunId) -> Option<Ticket> {
        self.by_run.get(&id)?.ticket
    }

    pub fn run_of(&self, ticket: Ticket) -> RunId {
        self.by_ticket[&ticket]
    }
}

impl Scheduler {
    pub(super) fn plan_rest(&mut self, id: RunId, ticket: Ticket, priority: f64) {
        let run = self.runs.get(id);
        run.has_ties = true;
        let (Run { load, kind, times, .. }, rank) = (*run, Rank::of(priority));
        let rest = self.rests.by_run.entry(id).or_insert(Rest { ticket: None, rank, since: times.started_at });
        rest.ticket = Some(ticket);
        self.rests.by_ticket.insert(ticket, id);
        let is_nested = self.nest_retry(ticket, id);
        // The run's own alarm has its deadline.
        let waiter = Waiter::new(rank.just_above(), NEVER, self.now, load, kind);
        self.tickets.open_waiter(ticket, Waiter { is_retry: true, is_nested, ..waiter });
        self.queue.costs.set(ticket, self.runs.costs.find(id));
    }

    /// Once the attempt before has returned, if a rest is planned.
    pub(super) fn begin_rest(&mut self, id: RunId) {
        let Run { phase, is_overrunning, is_resting, batch, load, .. } = *self.runs.get(id);
        if !matches!(phase, Phase::Pausing { .. }) || is_overrunning || is_resting {
            return;
        }
        if self.rests.ticket_of(id).is_none() {
            return;
        }
        self.stop_waiting_in_key(id);
        self.end_family(id);
        self.note_slot_freed(id);
        self.hand_down(id);
        self.give_back(id);
        self.runs.set_held(id, Held::NOTHING);
        self.runs.get(id).is_resting = true;
        self.recount_key(id);
        if let Some(batch) = batch {
            self.tickets.batch(batch).resting += 1;
            self.item_finished(batch, load.weight);
        }
    }

    pub(super) fn queue_retry(&mut self, id: RunId) {
        self.enter(id, Phase::Queued);
        self.rests.ticket_of(id).into_iter().for_each(|ticket| self.enqueue(ticket));
    }

    pub(super) fn unqueue_retry(&mut self, id: RunId) {
        let Some(ticket) = self.rests.ticket_of(id) else { return };
        self.dequeue(ticket);
        if let Some(batch) = self.runs.get(id).batch {
            self.tickets.batch(batch).parked.remove(&(Rank::default(), 0, ticket));
            self.unpark(batch);
        }
    }

    /// Of a waiter that is out of the queue.
    pub(super) fn resume(&mut self, ticket: Ticket, held: Held) -> RunId {
        let id = self.rests.run_of(ticket);
        self.families.iter_mut().for_each(|families| families.forget(ticket));
        self.retire_rest(id);
        self.enter(id, Phase::UNTIMED);
        self.runs.set_held(id, held);
        let rest = self.rests.by_run.get_mut(&id).expect("it rests");
        rest.since = self.now;
        let (rank, run) = (rest.rank, self.runs.get(id));
        run.is_resting = false;
        let Run { batch, load, .. } = *run;
        self.cancel_reservation(id);
        self.occupy(id);
        self.recount_key(id);
        self.ledger.pace.slot_taken(self.now);
        if self.queue.is_fair() {
            self.charge_out_of_turn(id, rank);
        }
        self.decide_retry(id);
        if let Some(batch) = batch {
            let state = self.tickets.batch(batch);
            state.resting -= 1;
            state.slots.occupy(load.weight);
            self.unpark(batch);
        }
        id
    }

    /// The run is about to end.
    pub(super) fn end_rests(&mut self, id: RunId) {
        self.unqueue_retry(id);
        self.retire_rest(id);
        self.rests.by_run.remove(&id);
    }

    #[inline]
    pub(super) fn time_in_slot(&mut self, id: RunId) -> Millis {
        let Run { has_ties, times, .. } = *self.runs.get(id);
        let rest = if has_ties { self.rests.by_run.get(&id) } else { None };
        self.now - rest.map_or(times.started_at, |rest| rest.since)
    }

    fn retire_rest(&mut self, id: RunId) {
        let Some(ticket) = self.rests.by_run.get_mut(&id).and_then(|rest| rest.ticket.take()) else { return };
        self.rests.by_ticket.remove(&ticket);
        self.leave_family(ticket);
        self.tickets.close(ticket);
        self.decide(Decision::Retire { ticket });
    }
}
