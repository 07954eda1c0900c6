//! What the `redis` crate's commands and scripts are sent through.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::FutureExt;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Arg, Cmd, Pipeline, RedisFuture, RedisResult, Value};

use super::Failure;
use super::connection::Connection;

/// When a server lacks the script, all calls under way find that out together. One of them loads it for the others.
#[derive(Default)]
pub struct ScriptLoads {
    count: AtomicU64,
    /// By the command that loads a script: the count after its latest load, and the reply.
    latest: tokio::sync::Mutex<HashMap<Vec<u8>, (u64, Value)>>,
}

/// Sends the commands of one call.
pub struct Caller {
    connection: Arc<Connection>,
    requests: MultiplexedConnection,
    script_loads_before: u64,
    follows_ask: bool,
}

impl Caller {
    pub(super) fn new(connection: &Arc<Connection>) -> Result<Self, Failure> {
        Ok(Self {
            connection: Arc::clone(connection),
            requests: connection.requests()?,
            script_loads_before: connection.script_loads.count.load(Ordering::Relaxed),
            follows_ask: false,
        })
    }

    pub(super) fn following_ask(self) -> Self {
        Self { follows_ask: true, ..self }
    }

    pub fn connection(&self) -> Arc<Connection> {
        Arc::clone(&self.connection)
    }

    async fn send(&mut self, command: &Cmd) -> RedisResult<Value> {
        let reply = if self.follows_ask {
            // Both go in one pipeline, since ASKING applies only to the connection's next command.
            let mut both = Pipeline::new();
            both.cmd("ASKING").add_command(command.clone());
            self.requests.send_packed_commands(&both, 1, 1).await?.pop().unwrap_or_default()
        } else {
            self.requests.send_packed_command(command).await?
        };
        self.connection.note_reply();
        Ok(reply)
    }

    async fn load_script(&mut self, command: &Cmd) -> RedisResult<Value> {
        let connection = self.connection();
        let loads = &connection.script_loads;
        let mut latest = loads.latest.lock().await;
        let (count, reply) = latest.entry(command.get_packed_command()).or_default();
        if *count <= self.script_loads_before {
            *reply = self.send(command).await?;
            *count = loads.count.fetch_add(1, Ordering::Relaxed) + 1;
        }
        Ok(reply.clone())
    }
}

impl ConnectionLike for Caller {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match command.args_iter().next() {
            Some(Arg::Simple(b"SCRIPT")) => self.load_script(command).boxed(),
            _ => self.send(command).boxed(),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.requests.req_packed_commands(pipeline, offset, count)
    }

    fn get_db(&self) -> i64 {
        self.requests.get_db()
    }
}

impl Connection {
    pub(super) async fn ask<T: redis::FromRedisValue>(
        self: &Arc<Self>,
        command: &Cmd,
        patience: super::Patience,
    ) -> Result<T, Failure> {
        self.reply(command.query_async(&mut Caller::new(self)?), patience).await
    }
}
