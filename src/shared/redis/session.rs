//! Keeps one connection to Redis, off the JavaScript thread, so that a blocked event loop keeps its lease.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::select;
use redis::{AsyncConnectionConfig, Client, Msg, PushInfo, RedisResult};
use tokio::time::timeout_at;

use super::remote::{Reach, Remote};
use super::script::{self, Address};
use crate::shared::{Shared, lock};

const FIRST_BACKOFF: Duration = Duration::from_millis(25);

pub struct Session {
    pub hub: Shared<Remote>,
    pub client: Client,
    pub address: Address,
}

impl Session {
    /// Ends when the last member has left.
    pub async fn run(self) {
        select(pin!(self.stay_connected()), pin!(self.watch_lease())).await;
        lock(&self.hub).backend.departure = None;
    }

    async fn stay_connected(&self) {
        let mut backoff = FIRST_BACKOFF;
        loop {
            let cause = match AssertUnwindSafe(self.converse()).catch_unwind().await {
                Ok(Ok(())) => return,
                Ok(Err(error)) => error.to_string(),
                Err(_) => "spillway's client panicked".to_owned(),
            };
            let timing = {
                let mut hub = lock(&self.hub);
                if hub.backend.reach == Reach::Up {
                    backoff = FIRST_BACKOFF;
                }
                hub.lose_reach(self.explain(&cause), Instant::now());
                if hub.backend.retired {
                    return;
                }
                hub.backend.timing
            };
            // Jitter, or a whole fleet would come back in one instant.
            tokio::time::sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            backoff = timing.renewal().min(backoff * 2);
        }
    }

    async fn converse(&self) -> RedisResult<()> {
        let (timing, bell) = {
            let remote = &lock(&self.hub).backend;
            (remote.timing, Arc::clone(&remote.next_call.bell))
        };
        let hub = Arc::clone(&self.hub);
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(timing.patience()))
            .set_response_timeout(Some(timing.patience()))
            .set_push_sender(move |push| {
                on_push(&hub, push);
                Ok::<(), ()>(())
            });
        let mut connection = self.client.get_multiplexed_async_connection_with_config(&config).await?;
        connection.subscribe(self.address.channel()).await?;
        loop {
            let report = lock(&self.hub).begin_call(Instant::now());
            let answer = script::sync(&mut connection, &self.address, &report, false).await?;
            lock(&self.hub).end_call(answer, Instant::now());
            if report.is_last() {
                return Ok(());
            }
            while let Some(due) = self.next_call() {
                // Either way, look again.
                let _ = timeout_at(due.into(), bell.notified()).await;
            }
        }
    }

    /// `None` if it is due now.
    fn next_call(&self) -> Option<Instant> {
        Some(lock(&self.hub).backend.next_call.due()).filter(|due| *due > Instant::now())
    }

    /// Apart from the connection, which may be stuck for longer than the lease has left.
    async fn watch_lease(&self) {
        loop {
            let (next, bell) = {
                let mut hub = lock(&self.hub);
                (hub.tick(Instant::now()), Arc::clone(&hub.backend.tick_bell))
            };
            match next {
                Some(at) => drop(timeout_at(at.into(), bell.notified()).await),
                None => bell.notified().await,
            }
        }
    }

    fn explain(&self, cause: &str) -> String {
        // A server that does not know a command repeats its arguments, and may cut the password short.
        let cause = cause.split_once(", with args").map_or(cause, |(complaint, _)| complaint);
        let info = self.client.get_connection_info();
        let password = info.redis_settings().password().filter(|password| !password.is_empty());
        let cause = password.map_or(cause.to_owned(), |password| cause.replace(password, "***"));
        format!("Redis at {} is unavailable: {cause}", info.addr())
    }
}

fn on_push(hub: &Shared<Remote>, push: PushInfo) {
    let text = Msg::from_push_info(push).and_then(|message| message.get_payload::<String>().ok());
    match text {
        Some(text) => lock(hub).hear_text(&text, Instant::now()),
        // Such as a disconnection. A call will find out.
        None => lock(hub).backend.next_call.bring_to(Instant::now()),
    }
}
