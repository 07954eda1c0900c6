//! One limit for every process that reaches a Redis. Nothing here runs, not even its thread, until the first `join`.

mod client;
mod remote;
mod script;
#[cfg(test)]
mod simulation;
mod transport;

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::{Duration, Instant};

use client::Client;
use remote::{Reach, Remote};
use script::Address;
use tokio::runtime::{self, Builder};
use transport::Servers;
pub use transport::{Login, Node, SentinelOptions, ServerOptions, TlsOptions};

use super::{Handle, Hub, Limits, Notice, TooManyQuotas, Waker, lock};

/// Handles with equal options use one hub, whatever their thread, so the process has one fallback.
pub struct Options {
    pub name: String,
    pub servers: ServerOptions,
    pub lease: Duration,
    pub fallback: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error(transparent)]
    Tls(#[from] transport::BadTlsOption),
    #[error(transparent)]
    Quotas(#[from] TooManyQuotas),
    #[error("Could not start the thread for Redis: {0}")]
    Thread(#[from] std::io::Error),
}

/// Every period follows from the lease, so that an outage is noticed and mended before the lease runs out.
#[derive(Clone, Copy)]
pub struct Timing {
    lease: Duration,
}

impl Timing {
    /// How often the lease is renewed. This is also the slow poll that makes up for a lost notification, and the
    /// longest backoff between tries to connect.
    fn renewal(self) -> Duration {
        (self.lease / 4).min(Duration::from_secs(1))
    }

    fn patience(self) -> Duration {
        (self.lease / 2).min(Duration::from_secs(2))
    }

    /// How long every live member needs to reconnect and report.
    fn regrouping(self) -> Duration {
        (self.lease / 2).min(Duration::from_millis(2500))
    }
}

/// `Options`, with the id of the servers in place of their description, which may contain every root certificate.
type HubKey = (String, u64, Duration, u64);

static HUBS: Mutex<BTreeMap<HubKey, Weak<Mutex<Hub<Remote>>>>> = Mutex::new(BTreeMap::new());
static RUNTIME: Mutex<Option<runtime::Handle>> = Mutex::new(None);

/// `unique` tells this process from every other in the fleet.
pub fn join(options: Options, limits: Limits, unique: String, waker: Waker) -> Result<Handle, JoinError> {
    let runtime = runtime()?;
    let servers = Servers::shared(options.servers, &runtime)?;
    let key = (options.name.clone(), servers.id, options.lease, options.fallback);
    let mut hubs = lock(&HUBS);
    if let Some(shared) = hubs.get(&key).and_then(Weak::upgrade)
        && let mut hub = lock(&shared)
        && !hub.backend.retired
    {
        let id = hub.join(limits, waker, Instant::now())?;
        if let Reach::Down(cause) = &hub.backend.reach {
            let notice = Notice::Unavailable(cause.clone());
            hub.accounts.handles.notify(id, notice);
        }
        return Ok(Handle { id, hub: shared.clone() });
    }

    let remote = Remote::new(limits.clone(), options.fallback, Timing { lease: options.lease }, Instant::now());
    let hub = Arc::new(Mutex::new(Hub::new(remote)));
    let id = lock(&hub).join(limits, waker, Instant::now())?;
    let client = Client { hub: Arc::clone(&hub), servers, address: Address::new(&options.name, unique) };
    let known = Arc::downgrade(&hub);
    hubs.insert(key.clone(), known.clone());
    runtime.spawn(async move {
        client.run().await;
        let mut hubs = lock(&HUBS);
        // A later hub may have taken the key.
        if hubs.get(&key).is_some_and(|latest| latest.ptr_eq(&known)) {
            hubs.remove(&key);
        }
    });
    Ok(Handle { id, hub })
}

fn runtime() -> std::io::Result<runtime::Handle> {
    let mut known = lock(&RUNTIME);
    if let Some(handle) = &*known {
        return Ok(handle.clone());
    }
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("spillway-redis".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(known.insert(handle).clone())
}

static DEPARTURES: (Mutex<u32>, Condvar) = (Mutex::new(0), Condvar::new());

/// One of these exists while a hub is telling Redis that it has left.
pub struct Departure;

impl Departure {
    fn begin() -> Self {
        *lock(&DEPARTURES.0) += 1;
        Self
    }
}

impl Drop for Departure {
    fn drop(&mut self) {
        *lock(&DEPARTURES.0) -= 1;
        DEPARTURES.1.notify_all();
    }
}

/// Lets a thread that is ending wait for Redis to hear of it. Otherwise the process could be gone first, and its
/// permits with it.
pub fn await_departures() {
    drop(DEPARTURES.1.wait_timeout_while(lock(&DEPARTURES.0), Duration::from_millis(500), |count| *count > 0));
}
