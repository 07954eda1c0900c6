//! What the script says, in an answer or a message. Times are on the server's clock.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use redis::RedisResult;
use serde::Deserialize;
use serde_bytes::ByteBuf;

use super::rules::{Settings, lua_map};
use super::{Vocabulary, decode};
use crate::scheduler::limits::{Rate, Recorded, Window};
use crate::scheduler::protocol::{Millis, NEVER};
use crate::scheduler::queue::Rank;
use crate::scheduler::sharing::{Closure, KeyName};
use crate::shared::counter::{WINDOWS, millis};
use crate::shared::state::LimitState;
use crate::wire::to_count;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub now: Millis,
    /// Until then Redis has a record of this member, unless it loses it.
    pub remembered_until: Millis,
    pub has_peers: bool,
    pub call_in: Option<Millis>,
    #[serde(rename = "settings")]
    packed_settings: Option<ByteBuf>,
    /// They come only if the call knew others.
    #[serde(skip)]
    pub settings: Option<Settings>,

    /// The call's wants were made under other limits, or before Redis had all that this member holds.
    pub ignores_wants: bool,
    /// The wants that are granted. The first of a call's wants has the number 1.
    pub granted: Vec<usize>,
    pub blocked: Vec<Blocked>,
    /// The keys that may have room now, as in a `Message`.
    opened: Vec<String>,
    /// What keeps the caller's next want waiting.
    pub closure: Option<Closed>,
    /// Whoever is next cannot be given its time until the starts that are reserved have been reported.
    pub awaits_starts: bool,
    /// There is none if every start needs Redis: under a window, or with keys.
    pub allowance: Option<f64>,
    /// The highest priority that has lately been asked for.
    top: Option<String>,

    pub cooldown: Millis,
    /// When any cooldown was last cleared.
    pub cleared_at: Millis,
    /// When Redis was last found to have lost data.
    pub lost_at: Millis,
    /// Redis has lost what this member spent from this time on the member's own clock.
    pub restores_from: Option<Millis>,
    pub holder: Option<String>,
    pub usage: Option<Usage>,
    keys: Vec<KeyUsage>,
    pub stats: Option<Stats>,
}

/// A want that its key holds back.
#[derive(Deserialize)]
pub struct Blocked {
    pub want: usize,
    /// When to ask again, if time alone will let it through.
    pub asks_in: Option<Millis>,
    /// What is left of the key's cooldown.
    pub cooldown: Millis,
    pub closure: Option<Closed>,
}

/// A `Closure` as the script tells it: by a span, and by the name of the window.
#[derive(Deserialize)]
pub struct Closed {
    span: Millis,
    is_certain: bool,
    window: String,
    amount: f64,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Stats {
    pub running: f64,
    pub queued: f64,
    pub oldest_wait: Millis,
    pub handles: f64,
    /// The handles of one page of the idle members, and where the next page begins.
    pub idle_handles: f64,
    pub next_from: Option<u64>,
}

/// What the whole fleet has used of the limit, or of one key.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Usage {
    #[serde(deserialize_with = "lua_map")]
    meters: BTreeMap<String, Meter>,
    #[serde(deserialize_with = "lua_map")]
    reserved: BTreeMap<String, f64>,
}

#[derive(Deserialize)]
struct KeyUsage {
    key: String,
    usage: Usage,
}

#[derive(Deserialize)]
struct Meter {
    limit: f64,
    interval: Millis,
    burst: Option<f64>,
    owes: Option<bool>,
    /// A time and an amount for each entry, as little-endian doubles.
    log: ByteBuf,
    full_at: Option<Millis>,
    taken_at: Option<Millis>,
    reported_full_at: Option<Millis>,
}

/// Asks a member to call.
pub enum Message {
    /// The limits have changed, or a cooldown, or a higher priority waits.
    Alert,
    /// It is the member's turn after this delay, or these keys may have room for it. `None` stands for all keys.
    Invitation { delay: Option<Duration>, keys: Vec<Option<KeyName>> },
}

impl Answer {
    pub fn parse(bytes: &[u8]) -> RedisResult<Self> {
        let mut answer: Self = decode(bytes)?;
        answer.settings = answer.packed_settings.take().map(|it| Settings::parse(it.into_vec())).transpose()?;
        Ok(answer)
    }

    pub fn opened(&self) -> impl Iterator<Item = Option<KeyName>> {
        self.opened.iter().map(|name| to_key(name))
    }

    pub fn top(&self) -> Rank {
        let bits = self.top.as_ref().and_then(|order| u64::from_str_radix(order.get(1..)?, 16).ok());
        bits.map_or(Rank::LOWEST, |bits| Rank::from_bits(!bits))
    }

    pub fn keys(&self) -> impl Iterator<Item = (KeyName, &Usage)> {
        self.keys.iter().filter_map(|it| Some((to_key(&it.key)?, &it.usage)))
    }
}

impl Closed {
    pub fn resolve(&self, state: &LimitState, now: Instant) -> Option<Closure<Instant>> {
        let quota = state.number_of(&self.window).map(|quota| (quota, self.amount));
        Some(Closure { until: now.checked_add(millis(self.span)?)?, is_certain: self.is_certain, quota })
    }
}

impl Usage {
    /// The meters as windows on this process's clock, which is `server_lead` behind the server's. What is reserved counts
    /// as spent now, apart from `pending`.
    pub fn windows(
        &self,
        state: &LimitState,
        pending: [f64; WINDOWS],
        server_lead: Millis,
        now: Millis,
    ) -> Vec<Window> {
        let window_of = |(name, pending): (&str, f64)| {
            let mut window = self.meters.get(name).map(|meter| meter.window(server_lead, now)).unwrap_or_default();
            window.log_amount(now, self.reserved.get(name).unwrap_or(&0.0) - pending);
            window
        };
        Vocabulary { quotas: state.names() }.windows().zip(pending).map(window_of).collect()
    }
}

impl Meter {
    fn window(&self, server_lead: Millis, now: Millis) -> Window {
        let numbers = self.log.as_chunks().0.iter().map(|bytes| f64::from_le_bytes(*bytes)).collect::<Vec<_>>();
        let local = |at: Option<Millis>| at.map_or(-NEVER, |at| at - server_lead);
        let recorded = Recorded {
            owes_excess: self.owes.is_some(),
            full_at: local(self.full_at),
            taken_at: local(self.taken_at),
            reported_full_at: local(self.reported_full_at),
        };
        let rate = Rate { limit: to_count(self.limit), interval: self.interval, burst: self.burst };
        Window::restore(
            rate,
            numbers.as_chunks().0.iter().map(|[at, amount]| (at - server_lead, *amount)),
            recorded,
            now,
        )
    }
}

impl Message {
    pub fn parse(text: &str) -> Self {
        let (delay, keys) = text.split_once(' ').unwrap_or((text, ""));
        let keys = keys.split_whitespace().map(to_key).collect();
        match delay.parse() {
            Ok(delay) => Self::Invitation { delay: millis(delay), keys },
            Err(_) if delay.is_empty() => Self::Invitation { delay: None, keys },
            Err(_) => Self::Alert,
        }
    }
}

fn to_key(text: &str) -> Option<KeyName> {
    KeyName::from_str_radix(text, 16).ok()
}
