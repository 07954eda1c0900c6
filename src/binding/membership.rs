//! A thread's membership of a shared limit.

use std::time::Duration;

use napi::bindgen_prelude::Function;
use napi::threadsafe_function::ThreadsafeFunctionCallMode;
use napi::{Env, Error, Result};
use napi_derive::napi;

use super::seat::Seat;
use super::servers::Servers;
use crate::scheduler::limits::Rate;
use crate::shared::{Limits, Link, Member, Notice, PoolId, Request, Waker, process, redis};

use crate::wire::{UNLIMITED, from_count, to_count};

/// A limit of 0 stands for no rate.
fn to_rate(limit: f64, interval: f64) -> Option<Rate> {
    Some(Rate { limit: to_count(limit), interval }).filter(|rate| (1..UNLIMITED).contains(&rate.limit))
}

#[napi(object, object_to_js = false)]
pub struct Declaration {
    pub concurrency: f64,
    /// 0 for no rate.
    pub rate_limit: f64,
    pub rate_interval: f64,
}

impl From<Declaration> for Limits {
    fn from(declaration: Declaration) -> Self {
        let rate = to_rate(declaration.rate_limit, declaration.rate_interval);
        Self { concurrency: to_count(declaration.concurrency), rate }
    }
}

#[napi(object, object_to_js = false)]
pub struct RedisOptions {
    pub servers: Servers,
    pub lease: u32,
    pub fallback: f64,
    /// Tells this process from every other.
    pub unique: String,
}

#[napi(object, object_from_js = false)]
pub struct SharedStats {
    pub concurrency: f64,
    pub running: f64,
    pub queued: f64,
    pub oldest_wait: f64,
    pub members: f64,
}

#[napi(object, object_from_js = false)]
pub struct Message {
    /// The request that it answers. Without one, an error says that Redis is out of reach, and none that it is back.
    pub request: Option<u32>,
    pub stats: Option<SharedStats>,
    pub error: Option<String>,
}

impl From<Notice> for Message {
    fn from(notice: Notice) -> Self {
        let (id, result) = match notice {
            Notice::Reply(id, result) => (id, result),
            Notice::Unavailable(cause) => return Self { request: None, stats: None, error: Some(cause) },
            Notice::Available => return Self { request: None, stats: None, error: None },
        };
        let stats = result.as_ref().ok().map(|totals| SharedStats {
            concurrency: from_count(totals.concurrency),
            running: totals.running as f64,
            queued: totals.queued as f64,
            oldest_wait: totals.oldest_wait,
            members: totals.members as f64,
        });
        Self { request: Some(id), stats, error: result.err() }
    }
}

#[napi]
pub struct Membership {
    seat: Seat,
}

#[napi]
impl Membership {
    /// `wake` is called when there is something to collect. It does not hold the event loop open.
    #[napi(factory, catch_unwind)]
    pub fn of_process(env: &Env, name: String, declaration: Declaration, wake: Function<(), ()>) -> Result<Self> {
        Self::new(env, wake, |waker| Ok(process::join(name, declaration.into(), waker)))
    }

    #[napi(factory, catch_unwind)]
    pub fn of_redis(
        env: &Env,
        name: String,
        declaration: Declaration,
        options: RedisOptions,
        wake: Function<(), ()>,
    ) -> Result<Self> {
        let RedisOptions { servers, lease, fallback, unique } = options;
        let (lease, fallback) = (Duration::from_millis(lease.into()), to_count(fallback));
        let options = redis::Options { name, servers: servers.into(), lease, fallback };
        Self::new(env, wake, |waker| {
            redis::join(options, declaration.into(), unique, waker)
                .map_err(|error| Error::from_reason(error.to_string()))
        })
    }

    /// A rate limit of 0 removes the rate.
    #[napi(catch_unwind)]
    pub fn update(&self, id: u32, concurrency: Option<f64>, rate_limit: Option<f64>, rate_interval: f64) -> Result<()> {
        let rate = rate_limit.map(|limit| to_rate(limit, rate_interval));
        self.with_member(|member| member.request(id, Request::Update { concurrency: concurrency.map(to_count), rate }))
    }

    #[napi(catch_unwind)]
    pub fn stats(&self, id: u32) -> Result<()> {
        self.with_member(|member| member.request(id, Request::Stats))
    }

    #[napi(catch_unwind)]
    pub fn leave(&self, id: u32) -> Result<()> {
        self.with_member(|member| member.request(id, Request::Leave))
    }

    #[napi(catch_unwind)]
    pub fn take_messages(&self) -> Vec<Message> {
        self.with_member(Member::take_notices).unwrap_or_default().into_iter().map(Message::from).collect()
    }

    /// The ids of the pools that need an exchange. Call it after every `wake`.
    #[napi(catch_unwind)]
    pub fn take_pools_with_mail(&self) -> Vec<u32> {
        self.with_member(Member::take_pools_with_mail).unwrap_or_default()
    }

    /// Lets go of `wake`, and of all that is still held.
    #[napi(catch_unwind)]
    pub fn dispose(&self) {
        self.seat.vacate();
    }

    /// For a process that is exiting: it blocks for a moment, until Redis has heard of every `dispose`.
    #[napi(catch_unwind)]
    pub fn await_departures() {
        redis::await_departures();
    }
}

impl Membership {
    fn new(env: &Env, wake: Function<(), ()>, join: impl FnOnce(Waker) -> Result<Member>) -> Result<Self> {
        // This also pins the library, whose statics and threads outlive a worker that loaded it.
        let wake = wake.build_threadsafe_function::<()>().weak::<true>().build_callback(|_| Ok(()))?;
        let waker = Box::new(move || {
            wake.call((), ThreadsafeFunctionCallMode::NonBlocking);
        });
        Ok(Self { seat: Seat::new(env, join(waker)?)? })
    }

    pub fn link(&self, pool: PoolId) -> Result<Link> {
        self.with_member(|member| member.link(pool))
    }

    fn with_member<T>(&self, action: impl FnOnce(&Member) -> T) -> Result<T> {
        self.seat.member().as_ref().map(action).ok_or_else(|| Error::from_reason("the shared limit is closed"))
    }
}
