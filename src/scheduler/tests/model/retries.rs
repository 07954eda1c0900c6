//! The model's retries, and the commands that hasten or end their wait.

use super::{Event, Model, Phase, Run, Serial};
use crate::scheduler::limits::Cost;
use crate::scheduler::message::{KeyId, KeySettings, Millis, NEVER, NO_KEY};

impl Model {
    pub fn retry(&mut self, serial: Serial, pause: Millis) {
        let (index, until, stamp) = (self.index_of(serial), self.now + pause, self.stamp());
        if self.is_too_late(index) || until >= self.runs[index].entry.terms.deadline {
            self.give_up(index);
        } else {
            self.runs[index].phase = Phase::Pausing { until, stamp };
        }
    }

    pub fn postpone(&mut self, serial: Serial) {
        let index = self.index_of(serial);
        let key = self.runs[index].entry.key;
        self.meters(key).for_each(|meter| meter.settle(serial, None));
        self.wake_retries(key);
        (self.runs[index].phase, self.runs[index].is_postponed) = (Phase::Due { stamp: self.stamp() }, true);
        self.dispatch();
    }

    pub fn cool_down(&mut self, key: KeyId, until: Millis) {
        self.meters(key).last().unwrap().cool_down(until);
        for index in 0..self.runs.len() {
            let Run { phase, entry, .. } = self.runs[index];
            let is_concerned =
                matches!(phase, Phase::Pausing { .. } | Phase::Due { .. }) && [NO_KEY, entry.key].contains(&key);
            if is_concerned && self.is_too_late(index) {
                self.give_up(index);
            }
        }
        self.dispatch();
    }

    pub fn correct(&mut self, key: KeyId, amounts: &Cost, at: Millis) {
        self.meters(key).for_each(|meter| meter.correct(amounts, at));
        if amounts.iter().any(|amount| *amount < 0.0) {
            self.wake_retries(key);
        }
        self.observe(Some(key));
    }

    pub fn set_key(&mut self, key: KeyId, settings: KeySettings) {
        self.keys[key as usize].0 = settings;
        self.keys[key as usize].1.configure(&settings);
        self.wake_retries(key);
    }

    pub(super) fn start_retries(&mut self) {
        while let Some(index) = self.first_due() {
            let (Run { serial, entry, .. }, stamp) = (self.runs[index], self.stamp());
            if let Some(until) = self.keys[entry.key as usize].1.blocks_until(self.now, &entry.cost) {
                let until = if until < NEVER { until } else { self.now + 1.0 };
                self.runs[index].phase = Phase::Pausing { until, stamp };
                self.runs[index].held_since.get_or_insert(stamp);
            } else if self.may_start(0, &entry.cost) {
                self.runs[index] = self.attempt(serial, entry);
                if self.meter.counts_calls() {
                    self.observe(Some(entry.key));
                }
                self.events.push(Event::Attempt(serial));
            } else {
                break;
            }
        }
    }

    pub(super) fn first_due(&self) -> Option<usize> {
        let stamp =
            |index: usize| if let Phase::Due { stamp } = self.runs[index].phase { Some((stamp, index)) } else { None };
        (0..self.runs.len()).filter_map(stamp).min().map(|(_, index)| index)
    }

    pub(super) fn is_too_late(&self, index: usize) -> bool {
        let Run { entry, is_postponed, .. } = self.runs[index];
        let meters = [&self.meter, &self.keys[entry.key as usize].1];
        let mut times = meters.into_iter().filter_map(|meter| meter.blocks_until(self.now, &entry.cost));
        !is_postponed && times.any(|at| (entry.terms.deadline..NEVER).contains(&at))
    }

    pub(super) fn give_up(&mut self, index: usize) {
        self.runs[index].phase = Phase::Over;
        self.events.push(Event::GiveUp(self.runs[index].serial));
    }

    fn wake_retries(&mut self, key: KeyId) {
        self.runs.sort_by_key(|run| run.held_since);
        for index in 0..self.runs.len() {
            let Run { entry, phase, held_since, .. } = self.runs[index];
            if key != NO_KEY && entry.key == key && held_since.is_some() && matches!(phase, Phase::Pausing { .. }) {
                self.runs[index].phase = Phase::Due { stamp: self.stamp() };
            }
        }
    }
}
