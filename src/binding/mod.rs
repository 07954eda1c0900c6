//! The exports. They translate between JavaScript's numbers and the scheduler's messages, and decide nothing.
//! `addon` and `wasm` only carry commands, questions and their answers across. Both builds share the rest.

#[cfg(not(target_family = "wasm"))]
mod addon;
mod advice;
mod buffer;
mod engine;
mod inspection;
mod json;
mod questions;
mod reports;
#[cfg(test)]
mod tests;
#[cfg(target_family = "wasm")]
mod wasm;

/// Why the scheduler of a pool can no longer be trusted.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("malformed command: {0}")]
    Malformed(&'static str),
    #[error("no pool has this id")]
    UnknownPool,
    #[error("the scheduler panicked: {0}")]
    Panic(String),
}

const UNREADABLE: Fault = Fault::Malformed("the numbers mean nothing");
