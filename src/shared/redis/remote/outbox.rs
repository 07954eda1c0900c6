//! What a call must carry once, since no later report repeats it: requests, and the starts that were made.

use crate::scheduler::limits::Rate;
use crate::shared::Request;
use crate::shared::mailboxes::MemberId;

#[derive(Default)]
pub struct Outbox {
    pub requests: Vec<(MemberId, u32, Request)>,
    pub started: u64,
}

impl Outbox {
    /// The newest concurrency and the newest rate that the requests set.
    pub fn update(&self) -> (Option<u64>, Option<Option<Rate>>) {
        self.requests.iter().fold((None, None), |earlier, (_, _, request)| match *request {
            Request::Update { concurrency, rate } => (concurrency.or(earlier.0), rate.or(earlier.1)),
            Request::Stats | Request::Leave => earlier,
        })
    }

    /// Takes back what a failed call carried.
    pub fn restore(&mut self, carried: Self) {
        self.requests.extend(carried.requests);
        self.started += carried.started;
    }
}
