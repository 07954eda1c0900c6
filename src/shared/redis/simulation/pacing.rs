//! The script's meters pace a backlog as a pool's own windows do.

use super::TIMING;
use super::server::Server;
use crate::scheduler::limits::Rate;
use crate::shared::Limits;
use crate::shared::redis::remote::Remote;
use crate::shared::redis::script::{Address, Answer};
use crate::shared::tests::{Rig, demand, finished};

/// The times at which one member starts tasks that take a millisecond, while more always wait.
fn starts_of_backlog(rate: Rate, end: u64) -> Vec<u64> {
    let address = Address::new("limit", "member".into());
    let server = Server::new(&address);
    let mut rig = Rig::new(|now| Remote::new(Limits::plain(1, Some(rate)), 0, TIMING, now), 1);
    let mut is_running = false;
    let starts = |time: &u64| {
        let now = rig.at(*time);
        if rig.hub.backend.next_call.due() <= now {
            let reply = server.call(&rig.hub.begin_call(now).arguments(&address, false), *time as f64);
            rig.hub.end_call(Answer::parse(&reply.unwrap()).unwrap(), now);
        }
        is_running = !rig.exchange(0, if is_running { finished(&[1]) } else { demand(&[1]) }, *time).grants.is_empty();
        is_running
    };
    (0..end).filter(starts).collect()
}

#[test]
fn a_backlog_pauses_for_its_burst_only_once() {
    let starts = starts_of_backlog(Rate { limit: 40, interval: 2000.0, burst: Some(10.0) }, 10_000);
    let pauses = starts.windows(2).filter(|pair| pair[1] - pair[0] > 150);
    assert_eq!(Vec::from_iter(pauses.map(|pair| pair[1] / 100)), [20], "{starts:?}");
    assert!(starts.len() >= 198, "only {} started", starts.len());
}
