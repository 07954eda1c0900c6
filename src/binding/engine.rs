//! The table of pools, and one exchange with one of them. A fault or a panic breaks the pool that it is in, and no other.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::buffer::{self, COMMAND, DECISIONS, END, HEADER};
use super::{Fault, UNREADABLE};
use crate::scheduler::Scheduler;
use crate::scheduler::protocol::{Command, Millis, validate};
use crate::shared::{Link, Snapshot};
use crate::wire::Wire;

struct Pool {
    scheduler: Scheduler,
    link: Option<Link>,
}

#[derive(Default)]
enum Entry {
    #[default]
    Vacant,
    Open(Box<Pool>),
    /// A broken pool answers every exchange with its fault, so that the caller cannot miss it.
    Broken(Box<Fault>),
}

#[derive(Default)]
pub struct Engine {
    pools: Vec<Entry>,
}

impl Engine {
    pub fn scheduler(&mut self, id: u32) -> Result<&mut Scheduler, Fault> {
        Ok(&mut self.entry(id)?.pool()?.scheduler)
    }

    pub fn shared_snapshot(&mut self, id: u32) -> Result<Option<Snapshot>, Fault> {
        Ok(self.entry(id)?.pool()?.link.as_ref().map(Link::snapshot))
    }

    pub fn attach(&mut self, id: u32, link: Link) -> Result<(), Fault> {
        let pool = self.entry(id)?.pool()?;
        if !pool.scheduler.share() {
            return Err(Fault::Malformed("the pool has work, or a shared limit already"));
        }
        pool.link = Some(link);
        Ok(())
    }

    /// Does nothing for a pool that is broken or has no shared limit.
    pub fn name_quotas(&mut self, id: u32, names: Vec<String>) {
        if let Ok(Pool { link: Some(link), .. }) = self.entry(id).and_then(Entry::pool) {
            link.name_quotas(names);
        }
    }

    pub fn free(&mut self, id: u32) {
        self.pools.get_mut(id as usize).into_iter().for_each(|entry| entry.replace(Entry::Vacant));
    }

    /// Lets `id` be the next pool to open, though lower ids have never been used.
    #[cfg(target_family = "wasm")]
    pub fn skip_to(&mut self, id: usize) {
        if id > self.pools.len() {
            self.pools.resize_with(id, Entry::default);
        }
    }

    pub fn exchange(&mut self, memory: &mut [f64]) -> Result<(), Fault> {
        let memory: &mut [f64; END] = memory.try_into().map_err(|_| UNREADABLE)?;
        let entry = self.entry(u32::read(&mut memory[HEADER..].iter()).ok_or(UNREADABLE)?)?;
        catch_unwind(AssertUnwindSafe(|| entry.exchange(memory)))
            .unwrap_or_else(|payload| Err(Fault::Panic(panic_message(payload))))
            .inspect_err(|fault| entry.replace(Entry::Broken(Box::new(fault.clone()))))
    }

    fn entry(&mut self, id: u32) -> Result<&mut Entry, Fault> {
        if id as usize == self.pools.len() {
            self.pools.push(Entry::Vacant);
        }
        self.pools.get_mut(id as usize).ok_or(Fault::UnknownPool)
    }
}

impl Entry {
    #[inline(always)]
    fn exchange(&mut self, memory: &mut [f64; END]) -> Result<(), Fault> {
        let now = memory[HEADER + 1];
        validate::times(&[now]).map_err(Fault::Malformed)?;
        let Some(command) = &Command::read(&mut memory[COMMAND..DECISIONS].iter()) else { return Err(UNREADABLE) };
        if let (Self::Vacant, Command::Open { settings, seed }) = (&self, command) {
            validate::settings(settings).map_err(Fault::Malformed)?;
            *self = Self::Open(Box::new(Pool { scheduler: Scheduler::new(settings, seed.to_bits(), now), link: None }));
        } else {
            self.pool()?.handle(now, command, memory)?;
        }
        buffer::write_answer(&mut self.pool()?.scheduler, memory);
        Ok(())
    }

    #[cold]
    fn replace(&mut self, entry: Self) {
        let pool = std::mem::replace(self, entry);
        // Giving back the pool's permits runs the code of a shared limit, which may panic.
        drop(catch_unwind(AssertUnwindSafe(|| drop(pool))));
    }

    #[inline(always)]
    fn pool(&mut self) -> Result<&mut Pool, Fault> {
        match self {
            Self::Open(pool) => Ok(pool),
            Self::Broken(fault) => Err(Fault::clone(fault)),
            Self::Vacant => Err(Fault::UnknownPool),
        }
    }
}

impl Pool {
    /// A shared limit hears only at a `Query` or a `Tick`. The caller sends one after each run of commands, so that what
    /// happens in one microtask costs one round trip to Redis.
    #[inline(always)]
    fn handle(&mut self, now: Millis, command: &Command, memory: &mut [f64; END]) -> Result<(), Fault> {
        let Self { scheduler, link } = self;
        validate::command(scheduler, command).map_err(Fault::Malformed)?;
        let is_query = matches!(command, Command::Query | Command::CollectAll | Command::Tick);
        if link.as_ref().is_some_and(|link| !scheduler.is_closed() && link.is_closed()) {
            scheduler.stop_sharing();
        }
        match (command, &link) {
            (&Command::CheckCooldown { task, until }, Some(link)) if link.is_cooling(scheduler.shared_key_of(task)) => {
                scheduler.defer_for_shared_cooldown(now, task, until);
            }
            _ => scheduler.handle(now, command),
        }
        if is_query {
            link.iter_mut().for_each(|link| link.exchange(scheduler, matches!(command, Command::CollectAll)));
            buffer::write_status(scheduler, memory);
        }
        Ok(())
    }
}

fn panic_message(payload: Box<dyn Any + Send>) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    text.unwrap_or("no message").to_owned()
}
