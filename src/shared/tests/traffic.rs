//! Real schedulers on a process limit in virtual time, whose queues never run dry.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::scheduler::Scheduler;
use crate::scheduler::limits::Cost;
use crate::scheduler::protocol::{
    Command, Decision, KeyId, KeyOverrides, KeySettings, KeyUpdate, NEVER, NO_KEY, Report, Request, Settings,
    SharedKeySettings, TaskId, UNLIMITED,
};
use crate::scheduler::queue::{Order, Overflow};
use crate::shared::process::Local;
use crate::shared::{Handle, Hub, Limits, Link};
use crate::stats::Outcome;

pub const TOKENS: &str = ":tokens";
/// More than a pool shows at a time.
const BACKLOG: usize = 150;
/// What starts before this time is not counted, since the first pool to ask finds the limit unused.
const WARM_UP: u64 = 300;
const END: u64 = 2300;

/// Tasks that are all alike, through one pool.
#[derive(Clone, Copy)]
pub struct Stream {
    pub pool: usize,
    pub key: KeyId,
    pub priority: f64,
    pub estimate: f64,
    /// What a task turns out to have cost.
    pub cost: f64,
    pub duration: u64,
    /// The key's share of the limit, if that is not the default.
    pub share: Option<f64>,
    /// Each task has a key that has never been seen.
    pub has_new_keys: bool,
    pub begins_at: u64,
    /// The concurrency of its pool.
    pub slots: u64,
}

pub const STREAM: Stream = Stream {
    pool: 0,
    key: NO_KEY,
    priority: 0.0,
    estimate: 1.0,
    cost: 1.0,
    duration: 1,
    share: None,
    has_new_keys: false,
    begins_at: 0,
    slots: 200,
};

struct Pool {
    scheduler: Scheduler,
    link: Link,
    /// Each task's stream, and when it started.
    tasks: BTreeMap<TaskId, (usize, Option<u64>)>,
    keys: BTreeMap<TaskId, KeyId>,
    new_keys: KeyId,
}

/// Returns how many tasks of each stream started.
pub fn play(limits: Limits, are_pools_fair: bool, streams: &[Stream]) -> Vec<f64> {
    let epoch = Instant::now();
    let mut hub = Hub::new(Local::new(limits, epoch));
    let handle = Handle { id: hub.admit(Box::new(|| {})), hub: Arc::new(Mutex::new(hub)) };
    let last_pool = streams.iter().map(|stream| stream.pool).max().unwrap();
    let slots = |id| streams.iter().find(|stream| stream.pool == id).unwrap().slots;
    let mut pools: Vec<_> =
        (0..=last_pool).map(|id| Pool::new(handle.link(id as u32), are_pools_fair, slots(id))).collect();
    let mut starts = vec![0.0; streams.len()];
    for time in 0..END {
        for (id, pool) in pools.iter_mut().enumerate() {
            pool.end_due(streams, time);
            streams
                .iter()
                .enumerate()
                .filter(|(_, it)| it.pool == id && it.begins_at <= time)
                .for_each(|(index, it)| pool.fill(index, it, time));
        }
        let mut due: Vec<_> = (0..pools.len() as u32).collect();
        while !due.is_empty() {
            for id in due {
                let pool = &mut pools[id as usize];
                loop {
                    pool.link.exchange_by(&mut pool.scheduler, || epoch + Duration::from_millis(time));
                    let [stream] = pool.call_started(time)[..] else { break };
                    starts[stream] += f64::from(time >= WARM_UP);
                }
            }
            due = handle.take_woken_pools();
        }
    }
    starts
}

impl Pool {
    fn new(mut link: Link, is_fair: bool, concurrency: u64) -> Self {
        let settings = Settings {
            concurrency,
            max_queue: UNLIMITED,
            overflow: Overflow::Reject,
            order: Order::Fifo,
            total_timeout: f64::INFINITY,
            is_fair,
            abort_grace: NEVER,
            keeps_stats: true,
            windows: None,
            per_key: Some(KeySettings::UNLIMITED),
            retry_budget: None,
            breaker: None,
            adaptive: None,
        };
        let mut scheduler = Scheduler::new(&settings, 1, 0.0);
        assert!(scheduler.share());
        // The pool numbers its quotas differently from the limit.
        link.name_quotas(vec![":other".into(), TOKENS.into()]);
        Self { scheduler, link, tasks: BTreeMap::new(), keys: BTreeMap::new(), new_keys: 0 }
    }

    fn send(&mut self, time: u64, command: Command) -> Vec<Decision> {
        self.scheduler.handle(time as f64, &command);
        std::iter::from_fn(|| self.scheduler.poll_decision().copied()).collect()
    }

    fn fill(&mut self, index: usize, stream: &Stream, time: u64) {
        for _ in self.tasks.values().filter(|task| **task == (index, None)).count()..BACKLOG {
            let request = Request { priority: stream.priority, max_wait: NEVER, deadline: NEVER, total_timeout: NEVER };
            self.new_keys += KeyId::from(stream.has_new_keys);
            let key = stream.key + if stream.has_new_keys { self.new_keys } else { 0 };
            let cost = Some(tokens(stream.estimate));
            let overrides = stream.share.map(|share| KeyOverrides {
                concurrency: None,
                rate: None,
                quotas: [None; 8],
                share: Some(share),
            });
            let shared = Some(SharedKeySettings { name: [0, key.into()], overrides });
            let is_new = key != NO_KEY && !self.keys.values().any(|other| *other == key);
            let key_update = is_new.then(|| Box::new(KeyUpdate { settings: None, shared }));
            let submit =
                Command::Submit { request, kind: 0, weight: 1, key, parent: None, cost, backlog: None, key_update };
            let [Decision::Accept { id }, ..] = self.send(time, submit)[..] else { panic!("it waits for a permit") };
            self.tasks.insert(id, (index, None));
            self.keys.insert(id, key);
        }
    }

    /// Returns the stream of each task that has started.
    fn call_started(&mut self, time: u64) -> Vec<usize> {
        let decisions: Vec<_> = std::iter::from_fn(|| self.scheduler.poll_decision().copied()).collect();
        let call = |decision| {
            let Decision::Start { task, .. } = decision else { return None };
            self.send(time, Command::Called { task, at: time as f64, times_out_at: NEVER });
            let (stream, started_at) = self.tasks.get_mut(&task)?;
            *started_at = Some(time);
            Some(*stream)
        };
        decisions.into_iter().filter_map(call).collect()
    }

    fn end_due(&mut self, streams: &[Stream], time: u64) {
        self.send(time, Command::Tick);
        let running = self.tasks.iter().filter_map(|(id, (stream, at))| Some((*id, streams[*stream], (*at)?)));
        for (task, stream, at) in running.filter(|(_, stream, at)| at + stream.duration <= time).collect::<Vec<_>>() {
            let (at, amounts) = (at as f64, tokens(stream.cost - stream.estimate));
            let key = self.keys.remove(&task).unwrap();
            self.send(time, Command::Charge { key, amounts, at, key_update: None });
            let (outcome, called_at) = (Some(Outcome::Fulfilled), Some(at));
            let report = Report { outcome, called_at, is_overrunning: false, is_overload: None, is_failure: None };
            self.send(time, Command::End { task, report, retry: None });
            self.tasks.remove(&task);
        }
    }
}

fn tokens(amount: f64) -> Box<Cost> {
    Box::new(std::array::from_fn(|quota| if quota == 1 { amount } else { 0.0 }))
}
