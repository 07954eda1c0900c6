//! What a call must carry, since no later report repeats it: requests, a cooldown, and what was spent.

use std::collections::BTreeMap;

use super::spent::Spent;
use crate::scheduler::protocol::Millis;
use crate::scheduler::sharing::{KeyName, SharedKey};
use crate::shared::Request;
use crate::shared::handles::HandleId;
use crate::shared::limits::Update;

pub struct Asked {
    pub handle: HandleId,
    pub id: u32,
    pub request: Request,
    /// How many more calls the request may wait for, while there is more to tell than one call carries.
    pub extra_calls: usize,
}

/// What has been spent. Every call carries it unchanged until one is answered, so that Redis can tell whether it has
/// counted it.
pub struct Parcel {
    /// The serial number of the first call that carried it.
    pub serial: u64,
    /// When it was made, if it has all that had been spent by then.
    pub through: Option<Millis>,
    pub whole: Spent,
    pub keys: BTreeMap<KeyName, (SharedKey, Spent)>,
}

#[derive(Default)]
pub struct Outbox {
    pub requests: Vec<Asked>,
    pub has_cooldown: bool,
    /// What has been spent of the whole limit since the parcel was made.
    pub spent: Spent,
    /// The starts under no rate that this process knows of. They wait for a call, in case another member has just set
    /// one.
    pub unrated_starts: u64,
    pub parcel: Option<Parcel>,
    /// While the totals take several calls: where the next page of idle members begins, and their handles so far.
    pub stats_page: (u64, u64),
}

impl Outbox {
    /// The keys whose cooldowns are to be cleared. `None` stands for the whole limit.
    pub fn cleared(&self) -> impl Iterator<Item = Option<KeyName>> {
        self.requests
            .iter()
            .filter_map(|asked| if let Request::ClearCooldown(key) = asked.request { Some(key) } else { None })
    }

    pub fn update(&self) -> Update {
        self.requests.iter().fold(Update::default(), |earlier, asked| match &asked.request {
            Request::Update(later) => earlier.then(later.clone()),
            _ => earlier,
        })
    }
}
