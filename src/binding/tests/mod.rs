//! The engine, through the buffer, without Node.

mod allocations;
mod caller;
mod faults;
mod fuzz;

use super::Fault;
use super::codes::{Command, Layout, Mode};
use super::engine::Engine;
use crate::shared::{Limits, Member, Waker, process};

/// A command and its operands.
type Written = (Command, &'static [f64]);

/// An engine and its buffer.
struct Wire {
    engine: Engine,
    memory: Vec<f64>,
}

impl Wire {
    fn new() -> Self {
        Self { engine: Engine::default(), memory: vec![0.0; Layout::End as usize] }
    }

    fn write(&mut self, pool: u32, mode: Mode, now: f64, commands: &[f64]) {
        let start = Layout::Commands as usize;
        self.memory[start..][..commands.len()].copy_from_slice(commands);
        self.memory[Layout::Pool as usize] = pool.into();
        self.memory[Layout::Mode as usize] = f64::from(mode as u32);
        self.memory[Layout::Now as usize] = now;
        self.memory[Layout::CommandsEnd as usize] = (start + commands.len()) as f64;
    }

    fn exchange(&mut self) -> Result<(), Fault> {
        self.engine.exchange(&mut self.memory)
    }

    fn decisions(&self) -> &[f64] {
        &self.memory[Layout::Decisions as usize..self.memory[Layout::DecisionsEnd as usize] as usize]
    }
}

fn join(name: &str, concurrency: u64, waker: Waker) -> Member {
    process::join(name.into(), Limits { concurrency, rate: None }, waker)
}

fn send(wire: &mut Wire, pool: u32, commands: &[Written]) -> Result<(), Fault> {
    let numbers = commands.iter().flat_map(|(code, operands)| [&[f64::from(*code as u32)], *operands].concat());
    wire.write(pool, Mode::Poll, 0.0, &numbers.collect::<Vec<_>>());
    wire.exchange()
}

/// Its one slot goes to run 0, and ticket 0 is free again.
fn open_with_one_task(wire: &mut Wire, pool: u32, shared: Option<&Member>) {
    send(wire, pool, &[(Command::Open, &[1.0, 9.0, 0.0, 0.0, 1.0, 9.0, -1.0, 0.0, 0.0, 0.0, 1.0, 0.0])]).unwrap();
    if let Some(member) = shared {
        wire.engine.attach(pool, member.link(pool)).unwrap();
    }
    send(wire, pool, &[(Command::Submit, &[0.0])]).unwrap();
}
