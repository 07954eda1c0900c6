//! What a call must carry, since no later report repeats it: requests, a cooldown, and what was spent.

use std::collections::BTreeMap;

use super::spent::Spent;
use crate::scheduler::sharing::{KeyName, SharedKey};
use crate::shared::Request;
use crate::shared::limits::Update;
use crate::shared::mailboxes::MemberId;

pub struct Asked {
    pub member: MemberId,
    pub id: u32,
    pub request: Request,
    /// How many more calls a flush may wait for, while there is more to give back.
    pub repeats: usize,
}

/// Every call carries it as it is until one is answered, so that Redis can tell whether it has counted it.
pub struct Parcel {
    /// Of the first call that carried it.
    pub serial: u64,
    pub whole: Spent,
    pub keys: BTreeMap<KeyName, (SharedKey, Spent)>,
}

#[derive(Default)]
pub struct Outbox {
    pub requests: Vec<Asked>,
    pub has_cooldown: bool,
    /// Of the whole limit, since the parcel was made.
    pub spent: Spent,
    /// Starts under no rate that this process knows of. They wait for a call, in case another has just set one.
    pub unrated_starts: u64,
    pub parcel: Option<Parcel>,
}

impl Outbox {
    pub fn update(&self) -> Update {
        self.requests.iter().fold(Update::default(), |earlier, asked| match &asked.request {
            Request::Update(later) => earlier.then(later.clone()),
            _ => earlier,
        })
    }
}
