//! What Redis believes of this process's demand, and how soon a difference is worth a call.

use std::collections::VecDeque;
use std::time::Duration;

use crate::scheduler::sharing::Want;
use crate::shared::accounts::AccountId;

/// How long news that frees nothing, such as the depth of the queue, may wait for a call to ride on.
pub const LAZILY: Duration = Duration::from_millis(40);

#[derive(Default)]
pub struct Told {
    pub wants: VecDeque<(AccountId, Want)>,
    pub queued: u64,
    pub handles: u64,
    pub last_try: u64,
}

impl Told {
    /// Redis drops a want when it grants it.
    pub fn note_grant(&mut self, permit: &Want) {
        self.wants.iter().position(|(_, want)| want == permit).map(|place| self.wants.remove(place));
    }

    pub fn note_blocked(&mut self, refused: &Want) {
        self.wants.retain(|(_, want)| !want.is_behind(refused));
    }

    /// Returns how soon Redis should hear `truth`, or `None` if it is no news.
    pub fn urgency(&self, truth: &Self) -> Option<Duration> {
        let (wants, told) = (&truth.wants, &self.wants);
        let is_misled =
            wants.iter().zip(told).any(|((_, want), (_, told))| want != told) || wants.is_empty() != told.is_empty();
        let is_running_low = wants.len() > told.len() * 2;
        if is_misled || is_running_low || truth.last_try > self.last_try {
            return Some(Duration::ZERO);
        }
        (wants.len() != told.len() || truth.queued != self.queued || truth.handles != self.handles).then_some(LAZILY)
    }
}
