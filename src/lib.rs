//! The deciding half of spillway. TypeScript, in `lib/`, holds the JavaScript values and runs the tasks.

mod advice;
mod binding;
mod scheduler;
mod shared;
mod stats;
mod wire;
