//! This process's copy of the limit's settings, from which Redis restores them if it has lost them.

use crate::shared::Limits;
use crate::shared::redis::script::Answer;

pub struct Settings {
    /// Until Redis has heard it.
    pub declaration: Option<Limits>,
    pub last_declaration: Limits,
    pub limits: Limits,
    pub changed_at: u64,
}

impl Settings {
    pub fn declared(limits: Limits) -> Self {
        Self { declaration: Some(limits), last_declaration: limits, limits, changed_at: 0 }
    }

    /// `sent` is the declaration that the call carried. A member may have made another since.
    pub fn adopt(&mut self, answer: &Answer, sent: Option<Limits>) {
        *self = Self {
            declaration: self.declaration.filter(|latest| Some(*latest) != sent),
            last_declaration: answer.declaration,
            limits: answer.limits,
            changed_at: answer.changed_at,
        };
    }
}
