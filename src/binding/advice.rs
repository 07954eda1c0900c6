//! What `recommend` reports.

use super::json::reports;
use crate::advice::{self, Step};

reports! {
    pub struct Advice {
        pub concurrency: f64,
        pub max_queue: f64,
        pub reason: String,
    }
}

pub fn recommend(steps: &[Step], max_wait: f64, max_error_ratio: f64) -> Option<Advice> {
    let advice::Advice { concurrency, max_queue, reason } = advice::recommend(steps, max_wait, max_error_ratio)?;
    Some(Advice { concurrency, max_queue, reason })
}
