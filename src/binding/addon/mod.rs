//! The exports of the Node-API addon. Only this build has shared limits.

mod exchanger;
mod limits;
mod membership;
mod seat;
mod servers;

use std::cell::RefCell;
use std::rc::Rc;

use membership::Membership;
use napi::bindgen_prelude::{Float64Array, Function};
use napi::{Env, Error, Result, Status};
use napi_derive::napi;

use super::engine::Engine;
use super::{Fault, buffer, questions};

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Error::new(Status::GenericFailure, fault.to_string())
    }
}

/// About how much memory a pool has once it has run a few tasks.
const POOL_BYTES: i64 = 2048;

/// The schedulers of one copy of the library, on one thread.
#[napi]
pub struct Connection {
    engine: Rc<RefCell<Engine>>,
}

#[napi]
impl Connection {
    #[napi(constructor, catch_unwind)]
    pub fn new() -> Self {
        Self { engine: Rc::default() }
    }

    /// Returns the function that applies the command in `buffer` and writes the answer there.
    #[napi(catch_unwind)]
    pub fn exchanger<'env>(&self, env: &'env Env, buffer: Float64Array) -> Result<Function<'env, (), ()>> {
        if buffer.len() != buffer::END {
            return Err(Fault::Malformed("the buffer has the wrong length").into());
        }
        exchanger::create(env, Rc::clone(&self.engine), buffer)
    }

    /// Tells the garbage collector of so many more pools, or fewer. It cannot see their memory, and would let it pile up.
    #[napi(catch_unwind)]
    pub fn count_pools(&self, env: &Env, change: i32) -> Result<()> {
        env.adjust_external_memory(i64::from(change) * POOL_BYTES).map(drop)
    }

    /// Drops the pool, and gives back all its permits.
    #[napi(catch_unwind)]
    pub fn free(&self, pool: u32) {
        self.engine.borrow_mut().free(pool);
    }

    /// Makes every attempt of the pool ask `membership` for a permit.
    #[napi(catch_unwind)]
    pub fn attach(&self, pool: u32, membership: &Membership) -> Result<()> {
        Ok(self.engine.borrow_mut().attach(pool, membership.link(pool)?)?)
    }

    /// Tells the pool's shared limit the names of all the pool's quotas, by number.
    #[napi(catch_unwind)]
    pub fn name_quotas(&self, pool: u32, names: Vec<String>) {
        self.engine.borrow_mut().name_quotas(pool, names);
    }

    /// Answers in JSON. A question is a `Topic` and its numbers.
    #[napi(catch_unwind)]
    pub fn ask(&self, question: Vec<f64>) -> Result<String> {
        Ok(questions::answer(&mut self.engine.borrow_mut(), &question)?)
    }
}
