//! Fair shares between keys. `Usage` says what a task counts for, and `Shares` says which key goes next.

mod shares;
mod usage;

pub use shares::Shares;
pub use usage::{Usage, time_of};
