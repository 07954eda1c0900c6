//! The table of pools, and one exchange with them. A fault or a panic breaks the pool that it is in, and no other.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Fault;
use super::buffer::{self, COMMANDS, DECISIONS, Mode, REQUEST, Request};
use crate::scheduler::Scheduler;
use crate::scheduler::message::Command;
use crate::scheduler::validity::{self, Validator};
use crate::shared::{Link, Snapshot};
use crate::wire::{Input, Wire};

const UNREADABLE: Fault = Fault::Malformed("the numbers mean nothing");

struct Pool {
    scheduler: Scheduler,
    validator: Validator,
    link: Option<Link>,
}

#[derive(Default)]
enum Entry {
    #[default]
    Vacant,
    Open(Box<Pool>),
    /// Answers every exchange with the fault, so that the caller cannot miss it.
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
        if pool.link.is_some() || !pool.scheduler.is_vacant() {
            return Err(Fault::Malformed("the pool has work, or a shared limit already"));
        }
        pool.scheduler.share();
        pool.link = Some(link);
        Ok(())
    }

    /// A pool that is broken, or has no shared limit, has no use for them.
    pub fn name_quotas(&mut self, id: u32, names: Vec<String>) {
        if let Ok(Pool { link: Some(link), .. }) = self.entry(id).and_then(Entry::pool) {
            link.name_quotas(names);
        }
    }

    pub fn exchange(&mut self, memory: &mut [f64]) -> Result<(), Fault> {
        let id = u32::read(&mut memory[REQUEST..].iter()).ok_or(UNREADABLE)?;
        let request = Request::read(&mut memory[REQUEST..].iter()).ok_or(UNREADABLE);
        let request = request.and_then(|request| self.apply_segments(request, memory).map(|()| request));
        let entry = self.entry(id)?;
        if let Ok(Request { mode: Mode::Free, .. }) = request {
            return entry.guard(|entry| {
                *entry = Entry::Vacant;
                Ok(())
            });
        }
        entry.guard(|entry| entry.pool()?.answer(request?, memory))
    }

    fn apply_segments(&mut self, request: Request, memory: &[f64]) -> Result<(), Fault> {
        let segments = memory[..DECISIONS].get(..request.end as usize).ok_or(UNREADABLE)?;
        let mut at = COMMANDS;
        while at < segments.len() {
            let mut header = segments[at..].iter();
            let (id, end) = u32::read(&mut header).zip(u32::read(&mut header)).ok_or(UNREADABLE)?;
            let commands = segments.get(at + 2..end as usize).ok_or(UNREADABLE)?;
            at = end as usize;
            let is_answered_next = id == request.pool && at == segments.len();
            // A pool that breaks here says so at its own next exchange.
            drop(self.entry(id)?.guard(|entry| entry.apply(&mut commands.iter(), !is_answered_next)));
        }
        Ok(())
    }

    fn entry(&mut self, id: u32) -> Result<&mut Entry, Fault> {
        if id as usize == self.pools.len() {
            self.pools.push(Entry::Vacant);
        }
        self.pools.get_mut(id as usize).ok_or(Fault::UnknownPool)
    }
}

impl Entry {
    #[inline]
    fn guard(&mut self, action: impl FnOnce(&mut Self) -> Result<(), Fault>) -> Result<(), Fault> {
        catch_unwind(AssertUnwindSafe(|| action(self)))
            .unwrap_or_else(|payload| Err(Fault::Panic(panic_message(payload))))
            .inspect_err(|fault| self.break_with(fault.clone()))
    }

    fn apply(&mut self, input: &mut Input, tells_link: bool) -> Result<(), Fault> {
        if let Self::Vacant = self {
            let Some(Command::Open { settings, seed, now }) = Command::read(input) else {
                return Err(Fault::UnknownPool);
            };
            let per_key = settings.per_key.as_ref().map_or(Ok(()), validity::key_settings);
            validity::times(&[now]).and(per_key).map_err(Fault::Malformed)?;
            let scheduler = Scheduler::new(settings, seed.to_bits(), now);
            *self = Self::Open(Box::new(Pool { scheduler, validator: Validator::default(), link: None }));
        }
        let Pool { scheduler, validator, link } = self.pool()?;
        if link.as_ref().is_some_and(Link::is_closed) {
            scheduler.stop_sharing();
        }
        while input.len() > 0 {
            let Some(command) = Command::read(input) else { return Err(UNREADABLE) };
            validator.check(scheduler, &command).map_err(Fault::Malformed)?;
            scheduler.handle(command);
        }
        if let Some(link) = link.as_mut().filter(|_| tells_link) {
            link.exchange(scheduler);
        }
        Ok(())
    }

    #[cold]
    fn break_with(&mut self, fault: Fault) {
        let pool = std::mem::replace(self, Self::Broken(Box::new(fault)));
        // Giving back its permits runs the code of a shared limit, which may be what panicked.
        drop(catch_unwind(AssertUnwindSafe(|| drop(pool))));
    }

    #[inline]
    fn pool(&mut self) -> Result<&mut Pool, Fault> {
        match self {
            Self::Open(pool) => Ok(pool),
            Self::Broken(fault) => Err(Fault::clone(fault)),
            Self::Vacant => Err(Fault::UnknownPool),
        }
    }
}

impl Pool {
    fn answer(&mut self, request: Request, memory: &mut [f64]) -> Result<(), Fault> {
        if request.mode == Mode::Poll {
            validity::times(&[request.now]).map_err(Fault::Malformed)?;
            self.scheduler.handle_time(request.now);
        }
        if let Some(link) = &mut self.link {
            link.exchange(&mut self.scheduler);
        }
        match request.mode {
            Mode::Apply | Mode::Free => {}
            Mode::Inspect => buffer::write_status(&self.scheduler, memory),
            Mode::Poll => buffer::write_page(&mut self.scheduler, memory),
        }
        Ok(())
    }
}

fn panic_message(payload: Box<dyn Any + Send>) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    text.unwrap_or("no message").to_owned()
}
