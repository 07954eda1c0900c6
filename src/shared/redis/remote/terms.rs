//! What this process declares, and what it knows to be in force.

use crate::shared::Limits;
use crate::shared::redis::script::{Declaration, Settings};

pub struct Terms {
    pub declaration: Declaration,
    /// A handle has made the declaration, and no answered call has carried it since.
    pub is_new: bool,
    /// There are none before the first answer.
    pub settings: Option<Settings>,
}

impl Terms {
    pub fn new(limits: Limits) -> Self {
        Self { declaration: Declaration::new(limits), is_new: true, settings: None }
    }

    /// Whether another member's declaration is in force.
    pub fn is_overruled(&self) -> bool {
        !self.is_new && self.settings.as_ref().is_some_and(|it| it.digest != self.declaration.digest)
    }

    /// The limits in force, with the windows that only this process still declares.
    pub fn limits(&self) -> Option<Limits> {
        let limits = self.settings.as_ref()?.limits.clone();
        Some(if self.is_overruled() { limits.counting(&self.declaration.limits) } else { limits })
    }
}
