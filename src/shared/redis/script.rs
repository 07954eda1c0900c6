//! The arguments and the answer of `sync.lua`.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::Duration;

use redis::aio::ConnectionLike;
use redis::{ErrorKind, RedisResult, Script};

use crate::scheduler::limits::Rate;
use crate::scheduler::message::UNLIMITED;
use crate::shared::counter::millis;
use crate::shared::{Limits, Totals};

static SYNC: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("sync.lua")));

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
}

/// All that a member has ever been granted. Totals, so that hearing one twice or late changes nothing.
#[derive(Clone, Copy, Default)]
pub struct Granted {
    pub weight: u64,
    pub starts: u64,
}

/// Comes with every answer, and by notification.
pub struct News {
    pub granted: Granted,
    pub call_again_in: Option<Duration>,
}

impl News {
    pub fn parse(text: &str) -> RedisResult<Self> {
        let [weight, starts, delay] = numbers(text)?;
        Ok(Self { granted: Granted { weight: weight as u64, starts: starts as u64 }, call_again_in: millis(delay) })
    }
}

pub struct Report {
    pub serial: u64,
    pub lease: Duration,
    pub declaration: Option<Limits>,
    /// What to restore if Redis has lost the limit.
    pub last_declaration: Limits,
    pub last_limits: Limits,
    pub changed_at: u64,
    pub new_concurrency: Option<u64>,
    pub new_rate: Option<Option<Rate>>,
    pub seen: Granted,
    pub held: u64,
    pub reserved: u64,
    pub started: u64,
    /// Of this process. No members means that it leaves.
    pub totals: Totals,
    /// How long to hold grants back if the other members turn out to be forgotten.
    pub pause: Duration,
    pub wants_totals: bool,
    pub wants: VecDeque<u64>,
}

impl Report {
    /// The session ends with the answer to it.
    pub fn is_last(&self) -> bool {
        self.totals.members == 0
    }
}

pub struct Answer {
    pub news: News,
    pub limits: Limits,
    pub declaration: Limits,
    /// When either was last changed, on the server's clock, or 0.
    pub changed_at: u64,
    pub share: f64,
    pub processes: u64,
    pub totals: Totals,
}

/// `is_sharded` says that members listen with SSUBSCRIBE, as they do in a cluster.
pub async fn sync(
    connection: &mut impl ConnectionLike,
    address: &Address,
    report: &Report,
    is_sharded: bool,
) -> RedisResult<Answer> {
    let mut call = SYNC.prepare_invoke();
    for key in ["state", "members", "leases", "turns", "starts"] {
        call.key(address.prefix.clone() + key);
    }
    let new_concurrency = report.new_concurrency.map_or("-1".into(), |count| count.to_string());
    let Totals { queued, oldest_wait, members, .. } = report.totals;
    call.arg(&address.member)
        .arg(&address.prefix)
        .arg(report.declaration.map(limits_text).unwrap_or_default())
        .arg(limits_text(report.last_declaration))
        .arg(limits_text(report.last_limits))
        .arg(format!("{new_concurrency} {}", report.new_rate.map_or("-1 0".into(), rate_text)))
        .arg(words([
            report.serial,
            report.lease.as_millis() as u64,
            report.seen.weight,
            report.seen.starts,
            report.held,
            report.reserved,
            report.started,
            queued,
            oldest_wait as u64,
            members,
            report.pause.as_millis() as u64,
            report.wants_totals.into(),
            report.changed_at,
        ]))
        .arg(words(report.wants.iter().copied()))
        .arg(u8::from(is_sharded));

    let (news, limits, declaration, rest): (String, String, String, String) = call.invoke_async(connection).await?;
    let limits = parse_limits(&limits)?;
    let [share, processes, running, queued, oldest_wait, members, changed_at] = numbers(&rest)?;
    Ok(Answer {
        news: News::parse(&news)?,
        limits,
        declaration: parse_limits(&declaration)?,
        changed_at: changed_at as u64,
        share,
        processes: processes as u64,
        totals: Totals {
            concurrency: limits.concurrency,
            running: running as u64,
            queued: queued as u64,
            oldest_wait,
            members: members as u64,
        },
    })
}

fn words(numbers: impl IntoIterator<Item = u64>) -> String {
    numbers.into_iter().map(|number| number.to_string()).collect::<Vec<_>>().join(" ")
}

fn rate_text(rate: Option<Rate>) -> String {
    rate.map_or("0 0".into(), |rate| format!("{} {}", rate.limit, rate.interval))
}

fn limits_text(limits: Limits) -> String {
    format!("{} {}", limits.concurrency, rate_text(limits.rate))
}

fn parse_limits(text: &str) -> RedisResult<Limits> {
    let [concurrency, limit, interval] = numbers(text)?;
    let rate = (limit > 0.0).then_some(Rate { limit: limit as u64, interval });
    Ok(Limits { concurrency: (concurrency as u64).min(UNLIMITED), rate })
}

fn numbers<const N: usize>(text: &str) -> RedisResult<[f64; N]> {
    let parsed = text.split(' ').map(|word| word.parse().ok()).collect::<Option<Vec<f64>>>();
    let numbers = parsed.and_then(|numbers| numbers.try_into().ok());
    numbers.ok_or_else(|| (ErrorKind::UnexpectedReturnType, "the limit's data is not what spillway wrote").into())
}
