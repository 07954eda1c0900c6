//! Stands in for `shared` on WebAssembly, which has no threads or sockets. No pool there can have a `Link`.

use crate::scheduler::Scheduler;
use crate::scheduler::limits::QuotaUse;
use crate::scheduler::protocol::Millis;
use crate::scheduler::sharing::KeyName;

pub enum Link {}

pub struct Snapshot {
    pub concurrency: u64,
    pub is_reachable: bool,
    pub cooldown_left: Millis,
    pub quotas: Vec<(String, QuotaUse)>,
}

impl Link {
    pub fn is_closed(&self) -> bool {
        match *self {}
    }

    pub fn is_cooling(&self, _key: Option<KeyName>) -> bool {
        match *self {}
    }

    pub fn snapshot(&self) -> Snapshot {
        match *self {}
    }

    pub fn name_quotas(&mut self, _names: Vec<String>) {
        match *self {}
    }

    pub fn exchange(&mut self, _scheduler: &mut Scheduler, _collects_all: bool) {
        match *self {}
    }
}
