//! The script that makes every change in Redis, the one that migrates earlier layouts, and a call to each.
//!
//! A script is Lua files, joined. Each sees the local names of those before it. Every call makes each function anew,
//! so a part that the call cannot need stands in an `if`. All that crosses is MessagePack with
//! named fields, which the types here define.

mod answer;
mod report;
mod rules;

use std::sync::LazyLock;

pub use answer::{Answer, Message, Stats, Usage};
use redis::aio::ConnectionLike;
use redis::{ErrorKind, RedisError, RedisResult, Script};
pub use report::{Call, Entry, KeyStatus, Reading, Report, Spending, Vocabulary, When};
pub use rules::{Declaration, Settings};

pub const SYNC: &str = concat!(
    include_str!("store.lua"),
    include_str!("call.lua"),
    include_str!("channels.lua"),
    include_str!("members.lua"),
    include_str!("losses.lua"),
    include_str!("settings.lua"),
    include_str!("meters.lua"),
    include_str!("key_records.lua"),
    include_str!("fair.lua"),
    include_str!("keys.lua"),
    include_str!("key_queues.lua"),
    include_str!("report.lua"),
    include_str!("remnants.lua"),
    include_str!("waiters.lua"),
    include_str!("grants.lua"),
    include_str!("allowance.lua"),
    include_str!("answer.lua"),
);
const MIGRATE: &str = concat!(
    include_str!("store.lua"),
    include_str!("migration/begin.lua"),
    include_str!("meters.lua"),
    include_str!("key_records.lua"),
    include_str!("migration/steps.lua")
);

static SYNC_SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SYNC));
static MIGRATE_SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(MIGRATE));

/// Where a member is in Redis.
pub struct Address {
    prefix: String,
    member: String,
}

impl Address {
    pub fn new(name: &str, member: String) -> Self {
        // Braces pick the hash slot, so the name's own must not count.
        let name = name.replace('%', "%25").replace('{', "%7B").replace('}', "%7D");
        Self { prefix: format!("spillway:{{{name}}}:"), member }
    }

    pub fn channel(&self) -> String {
        self.prefix.clone() + &self.member
    }

    pub fn keys(&self) -> [String; 8] {
        ["state", "leases", "turns", "waits", "resting", "remnants", "expiries", "index"]
            .map(|key| self.prefix.clone() + key)
    }

    fn earlier_keys(&self) -> [String; 4] {
        ["members", "starts", "details", "keys"].map(|key| self.prefix.clone() + key)
    }
}

/// Returns `None`, and changes nothing, if the limit has to be migrated first. `is_sharded` says that members listen
/// with SSUBSCRIBE, as they do in a cluster.
pub async fn sync(
    connection: &mut impl ConnectionLike,
    address: &Address,
    report: Report,
    is_sharded: bool,
) -> RedisResult<Option<Answer>> {
    let mut call = SYNC_SCRIPT.prepare_invoke();
    call.key(&address.keys()[..]).arg(&report.arguments(address, is_sharded)[..]);
    call.invoke_async::<Option<Vec<u8>>>(connection).await?.map(|bytes| Answer::parse(&bytes)).transpose()
}

/// Takes the migration one step further.
pub async fn migrate(connection: &mut impl ConnectionLike, address: &Address) -> RedisResult<()> {
    MIGRATE_SCRIPT.key(&address.keys()[..]).key(&address.earlier_keys()[..]).invoke_async(connection).await
}

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(value).expect("every type here can be written")
}

fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> RedisResult<T> {
    let unreadable =
        |_| RedisError::from((ErrorKind::UnexpectedReturnType, "the limit's data is not what spillway wrote"));
    rmp_serde::from_slice(bytes).map_err(unreadable)
}
