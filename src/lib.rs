//! The deciding half of spillway. TypeScript, in `lib/`, holds the JavaScript values and runs the tasks.

// The scheduler's side of shared limits has no caller on WebAssembly. The addon's build still reports what is unused.
#![cfg_attr(target_family = "wasm", allow(dead_code, unused_imports))]

mod advice;
mod binding;
mod scheduler;
#[cfg_attr(target_family = "wasm", path = "unshared.rs")]
mod shared;
mod stats;
mod wire;
