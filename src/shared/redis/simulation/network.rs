//! Each process's session, and the link to Redis, which delays, drops and repeats.

use std::collections::BTreeMap;
use std::time::Instant;

use fastrand::Rng;

use super::server::Server;
use crate::shared::redis::Timing;
use crate::shared::redis::remote::Remote;
use crate::shared::redis::script::{Address, Answer};
use crate::shared::{Shared, lock};

#[derive(Clone)]
enum Packet {
    Call { serial: u64, arguments: Vec<String> },
    Answer { serial: u64, reply: [String; 4] },
    News(String),
}

struct Session {
    hub: Shared<Remote>,
    address: Address,
    /// The call that awaits its answer, and when it is given up.
    awaited: Option<(u64, u64)>,
    /// After a failure.
    retries_at: Option<u64>,
    cut_off_until: u64,
}

pub struct Network {
    pub server: Server,
    pub is_faulty: bool,
    pub calls: u64,
    timing: Timing,
    sessions: Vec<Session>,
    /// By time of arrival, and then of sending.
    packets: BTreeMap<(u64, u64), (usize, Packet)>,
    sent: u64,
    random: Rng,
}

impl Network {
    pub fn new(hubs: Vec<Shared<Remote>>, timing: Timing, is_faulty: bool, random: Rng) -> Self {
        let session = |(index, hub): (usize, _)| {
            let address = Address::new("limit", index.to_string());
            Session { hub, address, awaited: None, retries_at: None, cut_off_until: 0 }
        };
        let sessions: Vec<_> = hubs.into_iter().enumerate().map(session).collect();
        let server = Server::new(&sessions[0].address);
        Self { server, is_faulty, calls: 0, timing, sessions, packets: BTreeMap::new(), sent: 0, random }
    }

    pub fn step(&mut self, time: u64, now: Instant) {
        while let Some(entry) = self.packets.first_entry().filter(|entry| entry.key().0 <= time) {
            let (process, packet) = entry.remove();
            self.deliver(process, packet, time, now);
        }
        for process in 0..self.sessions.len() {
            self.run_session(process, time, now);
        }
    }

    fn run_session(&mut self, process: usize, time: u64, now: Instant) {
        let (session, lease) = (&mut self.sessions[process], self.timing.lease.as_millis() as u64);
        if self.is_faulty && self.random.u32(..4000) == 0 {
            session.cut_off_until = time + self.random.u64(..3 * lease);
        }
        let mut hub = lock(&session.hub);
        hub.tick(now);
        if session.awaited.take_if(|(_, given_up_at)| *given_up_at <= time).is_some() {
            // Or it has its second chance.
            if self.random.bool() {
                hub.lose_reach("silent".into(), now);
            }
            session.retries_at = Some(time + self.random.u64(..30));
        }
        let is_due = session.retries_at.map_or(hub.backend.next_call.due() <= now, |at| at <= time);
        if session.awaited.is_none() && is_due {
            let report = hub.begin_call(now);
            drop(hub);
            session.retries_at = None;
            session.awaited = Some((report.serial, time + self.timing.patience().as_millis() as u64 / 2));
            let arguments = report.arguments(&session.address, false).to_vec();
            self.calls += 1;
            self.send(process, Packet::Call { serial: report.serial, arguments }, time);
        }
    }

    fn deliver(&mut self, process: usize, packet: Packet, time: u64, now: Instant) {
        let session = &mut self.sessions[process];
        match packet {
            Packet::Call { serial, arguments } => {
                let Some(reply) = self.server.call(&arguments, time as f64) else { return };
                for [channel, text] in self.server.take_published() {
                    if let Some(other) = self.sessions.iter().position(|it| it.address.channel() == channel) {
                        self.send(other, Packet::News(text), time);
                    }
                }
                self.send(process, Packet::Answer { serial, reply }, time);
            }
            Packet::Answer { serial, reply } => {
                if session.awaited.take_if(|(awaited, _)| *awaited == serial).is_some() {
                    lock(&session.hub).end_call(Answer::parse(reply).unwrap(), now);
                }
            }
            Packet::News(text) => lock(&session.hub).hear_text(&text, now),
        }
    }

    fn send(&mut self, process: usize, packet: Packet, time: u64) {
        let copies = match self.random.u32(..100) {
            _ if self.sessions[process].cut_off_until > time => 0,
            0..2 if self.is_faulty => 0,
            2..8 if self.is_faulty => 2,
            _ => 1,
        };
        for _ in 0..copies {
            let longest = if self.is_faulty && self.random.u32(..20) == 0 { 150 } else { 3 };
            self.sent += 1;
            self.packets.insert((time + self.random.u64(1..=longest), self.sent), (process, packet.clone()));
        }
    }
}
