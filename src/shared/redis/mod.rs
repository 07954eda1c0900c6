//! One limit for every process that reaches a Redis. Nothing here runs, not even its thread, until the first `join`.

mod remote;
mod script;
mod session;

use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::{Duration, Instant};

use redis::io::tcp::TcpSettings;
use redis::{Client, IntoConnectionInfo, ProtocolVersion, RedisResult, TlsCertificates};
use remote::{Reach, Remote};
use script::Address;
use session::Session;
use tokio::runtime::{Builder, Handle};

use super::{Hub, Limits, Member, Notice, Waker, lock};

/// Members with equal options share one hub, whatever their thread: one connection, and one fallback for the process.
#[derive(Clone, PartialEq)]
pub struct Options {
    pub name: String,
    pub url: String,
    pub ca: Option<String>,
    pub lease: Duration,
    pub fallback: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("Expected `url` and `ca` to describe a Redis connection, got: {0}")]
    Options(#[from] redis::RedisError),
    #[error("Could not start the thread for Redis: {0}")]
    Thread(#[from] std::io::Error),
}

/// Every period follows from the lease, so that an outage is noticed and mended before the lease runs out.
#[derive(Clone, Copy)]
pub struct Timing {
    lease: Duration,
}

impl Timing {
    /// Also the slow poll that makes up for a lost notification, and the longest pause between tries to connect.
    fn renewal(self) -> Duration {
        (self.lease / 4).min(Duration::from_secs(1))
    }

    fn patience(self) -> Duration {
        (self.lease / 2).min(Duration::from_secs(2))
    }

    /// Long enough for every live member to reconnect and report.
    fn regrouping(self) -> Duration {
        (self.lease / 2).min(Duration::from_millis(2500))
    }
}

type Known = (Options, Weak<Mutex<Hub<Remote>>>);

static HUBS: Mutex<Vec<Known>> = Mutex::new(Vec::new());
static RUNTIME: Mutex<Option<Handle>> = Mutex::new(None);

/// `unique` tells this process from every other in the fleet.
pub fn join(options: Options, limits: Limits, unique: String, waker: Waker) -> Result<Member, JoinError> {
    let mut hubs = lock(&HUBS);
    hubs.retain(|(_, hub)| hub.strong_count() > 0);
    for shared in hubs.iter().filter(|(known, _)| *known == options).filter_map(|(_, hub)| hub.upgrade()) {
        let mut hub = lock(&shared);
        if hub.backend.retired {
            continue;
        }
        let id = hub.admit(waker);
        if let Reach::Down(cause) = &hub.backend.reach {
            let notice = Notice::Unavailable(cause.clone());
            hub.accounts.members.notify(id, notice);
        }
        hub.backend.declare(limits, Instant::now());
        return Ok(Member { id, hub: shared.clone() });
    }

    let (client, runtime) = (client(&options)?, runtime()?);
    let remote = Remote::new(limits, options.fallback, Timing { lease: options.lease }, Instant::now());
    let hub = Arc::new(Mutex::new(Hub::new(remote)));
    let id = lock(&hub).admit(waker);
    runtime.spawn(Session { hub: Arc::clone(&hub), client, address: Address::new(&options.name, unique) }.run());
    hubs.push((options, Arc::downgrade(&hub)));
    Ok(Member { id, hub })
}

fn client(options: &Options) -> RedisResult<Client> {
    let info = options.url.as_str().into_connection_info()?;
    // RESP3 carries notifications and calls on one connection.
    let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
    let info = info.set_redis_settings(settings).set_tcp_settings(TcpSettings::default().set_nodelay(true));
    match &options.ca {
        Some(ca) => {
            Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert: Some(ca.clone().into()) })
        }
        None => Client::open(info),
    }
}

fn runtime() -> std::io::Result<Handle> {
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

/// Exists while a hub is telling Redis that it has left.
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

/// For a thread that is ending: without this, the process could be gone before Redis hears, and its permits with it.
pub fn await_departures() {
    drop(DEPARTURES.1.wait_timeout_while(lock(&DEPARTURES.0), Duration::from_millis(500), |count| *count > 0));
}
