//! Makes one limit's calls to Redis, off the JavaScript thread, so that a blocked event loop keeps its lease.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{Either, select};
use tokio::time::{sleep, timeout_at};

use super::remote::Remote;
use super::script::{self, Address, Message};
use super::transport::{Failure, Kind, Patience, Route, Servers, explain_refusal};
use crate::shared::{Shared, lock};

const FIRST_BACKOFF: Duration = Duration::from_millis(25);
/// A slot that has moved takes this many redirections at most. More mean that it is still moving.
const PROMPT_DETOURS: u32 = 3;
const DETOUR_PAUSE: Duration = Duration::from_millis(20);

pub struct Client {
    pub hub: Shared<Remote>,
    pub servers: Arc<Servers>,
    pub address: Address,
}

enum Next {
    Call,
    End,
}

impl Client {
    /// Runs until the last handle has left.
    pub async fn run(self) {
        let hub = Arc::clone(&self.hub);
        let hear = Arc::new(move |text: &str| lock(&hub).hear(Message::parse(text), Instant::now()));
        let mut route = Route::new(Arc::clone(&self.servers), self.address.channel(), hear);
        select(pin!(self.keep_calling(&mut route)), pin!(self.watch_lease())).await;
        lock(&self.hub).backend.departure = None;
        route.leave().await;
    }

    async fn keep_calling(&self, route: &mut Route) {
        let timing = lock(&self.hub).backend.timing;
        let mut backoff = None;
        loop {
            let call = async {
                match backoff {
                    None => self.call_with_second_chance(route, timing.patience()).await,
                    Some(_) => self.call(route, Patience::whole(timing.patience())).await,
                }
            };
            let cause = match AssertUnwindSafe(call).catch_unwind().await {
                Ok(Ok(Next::End)) => return,
                Ok(Ok(Next::Call)) => {
                    backoff = None;
                    self.until_due(route).await;
                    continue;
                }
                Ok(Err(failure)) => explain_refusal(failure, script::SYNC),
                Err(_) => "Redis is unavailable: spillway's client panicked".to_owned(),
            };
            {
                let mut hub = lock(&self.hub);
                hub.lose_reach(cause, Instant::now());
                if hub.backend.retired {
                    return;
                }
            }
            let pause = backoff.map_or(FIRST_BACKOFF, |last| timing.renewal().min(last * 2));
            backoff = Some(pause);
            self.servers.back_off(pause).await;
        }
    }

    /// A connection may die while Redis is well, so only the failure of a new one is an outage. The two tries divide
    /// `patience` between them, and a silent Redis is noticed no later for it.
    async fn call_with_second_chance(&self, route: &mut Route, patience: Duration) -> Result<Next, Failure> {
        let (whole, half) = (Patience::whole(patience), patience / 2);
        match self.call(route, Patience { reply: half, ..whole }).await {
            Err(Failure { kind: Kind::Dropped, .. }) => self.call(route, whole).await,
            Err(Failure { kind: Kind::Silent, .. }) => {
                self.call(route, Patience { opening: half, reply: half, ..whole }).await
            }
            outcome => outcome,
        }
    }

    /// Follows the limit to wherever the servers say that it is.
    async fn call(&self, route: &mut Route, patience: Patience) -> Result<Next, Failure> {
        let (began, mut detours, mut doubt) = (Instant::now(), 0, None);
        loop {
            match self.call_once(route, patience).await {
                Err(failure) if route.follow(&failure) => {
                    detours += 1;
                    doubt = failure.doubt;
                    if detours > PROMPT_DETOURS {
                        if began.elapsed() > patience.whole {
                            return Err(failure);
                        }
                        sleep(DETOUR_PAUSE).await;
                    }
                }
                Err(failure) if failure.kind == Kind::Unreachable => return Err(failure.with_advice(doubt)),
                outcome => return outcome,
            }
        }
    }

    async fn call_once(&self, route: &mut Route, patience: Patience) -> Result<Next, Failure> {
        let (mut caller, is_sharded) = route.prepare(patience).await?;
        let connection = caller.connection();
        loop {
            let report = lock(&self.hub).begin_call(Instant::now());
            let next = if report.call.handles == 0 { Next::End } else { Next::Call };
            let sync = script::sync(&mut caller, &self.address, report, is_sharded);
            if let Some(answer) = connection.reply(sync, patience).await? {
                lock(&self.hub).end_call(answer, Instant::now());
                route.arrive();
                return Ok(next);
            }
            connection.reply(script::migrate(&mut caller, &self.address), patience).await?;
        }
    }

    /// A call is also due when the subscription ends: notifications may be lost until there is a new one.
    async fn until_due(&self, route: &mut Route) {
        let bell = Arc::clone(&lock(&self.hub).backend.next_call.bell);
        while let Some(due) = self.next_call() {
            let (rung, ended) = (pin!(timeout_at(due.into(), bell.notified())), pin!(route.subscription_ended()));
            if let Either::Right(_) = select(rung, ended).await {
                return;
            }
        }
    }

    /// Returns `None` if the next call is due now.
    fn next_call(&self) -> Option<Instant> {
        Some(lock(&self.hub).backend.next_call.due()).filter(|due| *due > Instant::now())
    }

    /// Watches the lease apart from the connection, which may be stuck for longer than the lease has left.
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
}
