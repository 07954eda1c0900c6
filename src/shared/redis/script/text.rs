//! Limits and numbers as the script reads and writes them.

use std::fmt::Display;

use redis::{ErrorKind, RedisError, RedisResult};

use crate::scheduler::limits::Rate;
use crate::scheduler::protocol::UNLIMITED;
use crate::shared::limits::{Limits, Quotas, Rules, Update};

pub fn unreadable() -> RedisError {
    (ErrorKind::UnexpectedReturnType, "the limit's data is not what spillway wrote").into()
}

pub fn joined(parts: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    parts.into_iter().map(|part| part.to_string()).collect::<Vec<_>>().join(separator)
}

pub fn numbers<const N: usize>(text: &str) -> RedisResult<[f64; N]> {
    let parsed = text.split(' ').map(|word| word.parse().ok()).collect::<Option<Vec<f64>>>();
    parsed.and_then(|numbers| numbers.try_into().ok()).ok_or_else(unreadable)
}

pub fn of_rules(rules: &Rules) -> String {
    format!("{} {}{}", rules.concurrency, of_rate(rules.rate), of_quotas(&rules.quotas))
}

pub fn of_limits(limits: &Limits) -> String {
    joined([&limits.whole].into_iter().chain(&limits.per_key).map(of_rules), "|")
}

/// A dash leaves a value as it is.
pub fn of_update(update: &Update) -> String {
    let parts = [
        update.concurrency.map(|count| count.to_string()),
        update.rate.map(of_rate),
        update.quotas.as_ref().map(of_quotas),
        update.per_key.as_ref().map(|rules| rules.as_ref().map(of_rules).unwrap_or_default()),
    ];
    if parts.iter().all(Option::is_none) {
        String::new()
    } else {
        joined(parts.map(|part| part.unwrap_or("-".into())), "|")
    }
}

pub fn to_limits(text: &str) -> RedisResult<Limits> {
    let (whole, per_key) = text.split_once('|').map_or((text, None), |(whole, per_key)| (whole, Some(per_key)));
    Ok(Limits { whole: to_rules(whole)?, per_key: per_key.map(to_rules).transpose()? })
}

fn of_rate(rate: Option<Rate>) -> String {
    rate.map_or("0 0".into(), |rate| format!("{} {}", rate.limit, rate.interval))
}

fn of_quotas(quotas: &Quotas) -> String {
    joined(quotas.iter().map(|(name, rate)| format!(" {name} {}", of_rate(Some(*rate)))), "")
}

fn to_rules(text: &str) -> RedisResult<Rules> {
    let mut parts = text.split(" :");
    let [concurrency, limit, interval] = numbers(parts.next().unwrap_or_default())?;
    let quotas = parts.map(|part| {
        let (name, rate) = part.split_once(' ').ok_or_else(unreadable)?;
        let [limit, interval] = numbers(rate)?;
        Ok((format!(":{name}"), Rate { limit: (limit as u64).min(UNLIMITED), interval, burst: None }))
    });
    Ok(Rules {
        concurrency: (concurrency as u64).min(UNLIMITED),
        rate: (limit > 0.0).then_some(Rate { limit: limit as u64, interval, burst: None }),
        quotas: quotas.collect::<RedisResult<_>>()?,
        share: None,
        is_fair: false,
    })
}
