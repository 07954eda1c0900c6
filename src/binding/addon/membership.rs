//! The native half of a handle on a shared limit.

use std::sync::Arc;
use std::time::Duration;

use napi::bindgen_prelude::Function;
use napi::threadsafe_function::ThreadsafeFunctionCallMode;
use napi::{Env, Error, Result};
use napi_derive::napi;

use super::limits::{Declaration, SharedRules, SharedUpdate};
use super::seat::Seat;
use super::servers::Servers;
use crate::scheduler::limits::Balance;
use crate::scheduler::sharing::{KeyName, SharedKey, key_name};
use crate::shared::{Handle, Link, Notice, PoolId, Request, Waker, process, redis};

use crate::wire::{from_count, to_count};

#[napi(object, object_to_js = false)]
pub struct RedisOptions {
    pub servers: Servers,
    pub lease: u32,
    pub fallback: f64,
    /// An id that tells this process from every other.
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
pub struct SharedBalance {
    /// The rate has none.
    pub quota: Option<String>,
    pub limit: f64,
    pub remaining: f64,
    pub reset_ms: f64,
}

#[napi(object, object_from_js = false)]
#[derive(Default)]
pub struct Message {
    /// The request that the message answers. Without one, an error says that Redis is out of reach, and no error that
    /// it is back.
    pub request: Option<u32>,
    pub stats: Option<SharedStats>,
    pub balances: Option<Vec<SharedBalance>>,
    pub error: Option<String>,
    /// Another member's declaration is in force.
    pub is_overruled: Option<bool>,
}

impl From<Notice> for Message {
    fn from(notice: Notice) -> Self {
        let (id, result) = match notice {
            Notice::Reply(id, result) => (id, result),
            Notice::Unavailable(cause) => return Self { error: Some(cause), ..Self::default() },
            Notice::Available => return Self::default(),
            Notice::Overruled => return Self { is_overruled: Some(true), ..Self::default() },
            Notice::Balances(id, balances) => {
                let of = |(quota, Balance { limit, remaining, reset_ms })| SharedBalance {
                    quota,
                    limit: from_count(limit),
                    remaining,
                    reset_ms,
                };
                return Self {
                    request: Some(id),
                    balances: Some(balances.into_iter().map(of).collect()),
                    ..Self::default()
                };
            }
        };
        let stats = result.as_ref().ok().map(|totals| SharedStats {
            concurrency: from_count(totals.concurrency),
            running: totals.running as f64,
            queued: totals.queued as f64,
            oldest_wait: totals.oldest_wait,
            members: totals.handles as f64,
        });
        Self { request: Some(id), stats, error: result.err(), ..Self::default() }
    }
}

#[napi]
pub struct Membership {
    seat: Seat,
}

#[napi]
impl Membership {
    /// `wake` is called when there is something to collect. It does not keep the event loop alive.
    #[napi(factory, catch_unwind)]
    pub fn of_process(env: &Env, name: String, declaration: Declaration, wake: Function<(), ()>) -> Result<Self> {
        Self::new(env, wake, |waker| {
            process::join(name, declaration.into(), waker).map_err(|error| Error::from_reason(error.to_string()))
        })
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

    #[napi(catch_unwind)]
    pub fn update(&self, id: u32, update: SharedUpdate) -> Result<()> {
        self.with_handle(|handle| handle.request(id, Request::Update(update.into())))
    }

    /// `key` is a key's name, as in `SharedKeySettings`.
    #[napi(catch_unwind)]
    pub fn cooldown(&self, id: u32, duration: f64, key: Option<Vec<f64>>) -> Result<()> {
        let key = key.map(|words| SharedKey::named(name_of(&words), None));
        self.with_handle(|handle| handle.request(id, Request::Cooldown { key, duration }))
    }

    #[napi(catch_unwind)]
    pub fn clear_cooldown(&self, id: u32, key: Option<Vec<f64>>) -> Result<()> {
        let name = key.as_deref().map(name_of);
        self.with_handle(|handle| handle.request(id, Request::ClearCooldown(name)))
    }

    #[napi(catch_unwind)]
    pub fn remaining(&self, id: u32, key: Option<Vec<f64>>, overrides: Option<SharedRules>) -> Result<()> {
        self.with_handle(|handle| {
            let overrides = overrides.map(|rules| Arc::new(handle.overrides_of(&rules.into())));
            let key = key.map(|words| SharedKey::named(name_of(&words), overrides));
            handle.request(id, Request::Remaining(key));
        })
    }

    #[napi(catch_unwind)]
    pub fn await_returns(&self, id: u32) -> Result<()> {
        self.with_handle(|handle| handle.request(id, Request::AwaitReturns))
    }

    /// Whether the rules in force have a quota of this name.
    #[napi(catch_unwind)]
    pub fn has_quota(&self, name: String) -> bool {
        self.with_handle(|handle| handle.has_quota(&name)).unwrap_or_default()
    }

    #[napi(catch_unwind)]
    pub fn has_keys(&self) -> bool {
        self.with_handle(Handle::has_keys).unwrap_or_default()
    }

    /// Numbers these quotas, and returns the names of all the limit's quotas by number.
    #[napi(catch_unwind)]
    pub fn number_quotas(&self, names: Vec<String>) -> Result<Vec<String>> {
        let numbered = self.with_handle(|handle| handle.number_quotas(&names)).unwrap_or(Ok(Vec::new()));
        numbered.map_err(|error| Error::from_reason(error.to_string()))
    }

    #[napi(catch_unwind)]
    pub fn stats(&self, id: u32) -> Result<()> {
        self.with_handle(|handle| handle.request(id, Request::Stats))
    }

    #[napi(catch_unwind)]
    pub fn leave(&self, id: u32) -> Result<()> {
        self.with_handle(|handle| handle.request(id, Request::Leave))
    }

    #[napi(catch_unwind)]
    pub fn take_messages(&self) -> Vec<Message> {
        self.with_handle(Handle::take_notices).unwrap_or_default().into_iter().map(Message::from).collect()
    }

    /// Returns the ids of the pools that need an exchange. Call it after every `wake`.
    #[napi(catch_unwind)]
    pub fn take_woken_pools(&self) -> Vec<u32> {
        self.with_handle(Handle::take_woken_pools).unwrap_or_default()
    }

    /// Lets go of `wake`, and gives back every permit that is left.
    #[napi(catch_unwind)]
    pub fn dispose(&self) {
        self.seat.vacate();
    }

    /// Blocks a process that is exiting for a moment, until Redis has heard of every `dispose`.
    #[napi(catch_unwind)]
    pub fn await_departures() {
        redis::await_departures();
    }
}

impl Membership {
    fn new(env: &Env, wake: Function<(), ()>, join: impl FnOnce(Waker) -> Result<Handle>) -> Result<Self> {
        // This also pins the library, whose statics and threads outlive a worker that loaded it.
        let wake = wake.build_threadsafe_function::<()>().weak::<true>().build_callback(|_| Ok(()))?;
        let waker = Box::new(move || {
            wake.call((), ThreadsafeFunctionCallMode::NonBlocking);
        });
        Ok(Self { seat: Seat::new(env, join(waker)?)? })
    }

    pub fn link(&self, pool: PoolId) -> Result<Link> {
        self.with_handle(|handle| handle.link(pool))
    }

    fn with_handle<T>(&self, action: impl FnOnce(&Handle) -> T) -> Result<T> {
        self.seat.handle().as_ref().map(action).ok_or_else(|| Error::from_reason("the shared limit is closed"))
    }
}

fn name_of(words: &[f64]) -> KeyName {
    key_name([words[0], words[1]].map(to_count))
}
