//! Each process's client, and the link to Redis, which delays, drops and repeats.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use fastrand::Rng;

use super::server::Server;
use crate::shared::redis::Timing;
use crate::shared::redis::remote::Remote;
use crate::shared::redis::script::{Address, Answer, Message};
use crate::shared::{Shared, lock};

#[derive(Clone)]
enum Packet {
    Call { serial: u64, arguments: [Vec<u8>; 3] },
    Answer { serial: u64, reply: Vec<u8> },
    Message(String),
}

struct Client {
    hub: Shared<Remote>,
    address: Address,
    /// The call that awaits its answer, and when it is given up.
    awaited: Option<(u64, u64)>,
    /// When the backoff after a failure ends.
    retries_at: Option<u64>,
    cut_off_until: u64,
    frozen: Range<u64>,
}

pub struct Network {
    pub server: Server,
    pub is_faulty: bool,
    pub calls: u64,
    timing: Timing,
    clients: Vec<Client>,
    /// The packets on their way, by time of arrival and then of sending.
    packets: BTreeMap<(u64, u64), (usize, Packet)>,
    sent: u64,
    random: Rng,
}

impl Network {
    pub fn new(hubs: Vec<Shared<Remote>>, timing: Timing, is_faulty: bool, random: Rng) -> Self {
        let client = |(index, hub): (usize, _)| {
            let address = Address::new("limit", index.to_string());
            Client { hub, address, awaited: None, retries_at: None, cut_off_until: 0, frozen: 0..0 }
        };
        let clients: Vec<_> = hubs.into_iter().enumerate().map(client).collect();
        let server = Server::new(&clients[0].address);
        Self { server, is_faulty, calls: 0, timing, clients, packets: BTreeMap::new(), sent: 0, random }
    }

    pub fn step(&mut self, time: u64, now: Instant) {
        while let Some(entry) = self.packets.first_entry().filter(|entry| entry.key().0 <= time) {
            let (process, packet) = entry.remove();
            self.deliver(process, packet, time, now);
        }
        for process in 0..self.clients.len() {
            if self.frozen_for(process, time).is_none() {
                self.run_client(process, time, now);
            }
        }
    }

    pub fn freeze(&mut self, process: usize, span: Range<u64>) {
        if self.frozen_for(process, span.start).is_none() {
            self.clients[process].frozen = span;
        }
    }

    /// For how long the process has been frozen, if it is.
    pub fn frozen_for(&self, process: usize, time: u64) -> Option<u64> {
        let frozen = &self.clients[process].frozen;
        frozen.contains(&time).then(|| time - frozen.start)
    }

    /// Drops every connection, and refuses new ones until this time.
    pub fn disconnect_all(&mut self, until: u64, now: Instant) {
        self.packets.clear();
        for client in &mut self.clients {
            (client.awaited, client.cut_off_until, client.retries_at) =
                (None, until, Some(until + self.random.u64(..30)));
            lock(&client.hub).lose_reach("silent".into(), now);
        }
    }

    fn run_client(&mut self, process: usize, time: u64, now: Instant) {
        let (client, lease) = (&mut self.clients[process], self.timing.lease.as_millis() as u64);
        if self.is_faulty && self.random.u32(..4000) == 0 {
            client.cut_off_until = time + self.random.u64(..3 * lease);
        }
        let mut hub = lock(&client.hub);
        hub.tick(now);
        if client.awaited.take_if(|(_, given_up_at)| *given_up_at <= time).is_some() {
            // Half the time the call gets its second chance, and there is no outage.
            if self.random.bool() {
                hub.lose_reach("silent".into(), now);
            }
            client.retries_at = Some(time + self.random.u64(..30));
        }
        let is_due = client.retries_at.map_or(hub.backend.next_call.due() <= now, |at| at <= time);
        if client.awaited.is_none() && is_due {
            let report = hub.begin_call(now);
            drop(hub);
            client.retries_at = None;
            let serial = report.call.serial;
            client.awaited = Some((serial, time + self.timing.patience().as_millis() as u64 / 2));
            let arguments = report.arguments(&client.address, false);
            self.calls += 1;
            self.send(process, Packet::Call { serial, arguments }, time);
        }
    }

    fn deliver(&mut self, process: usize, packet: Packet, time: u64, now: Instant) {
        let client = &mut self.clients[process];
        match packet {
            Packet::Answer { .. } | Packet::Message(_) if client.frozen.contains(&time) => {
                self.sent += 1;
                self.packets.insert((client.frozen.end, self.sent), (process, packet));
            }
            Packet::Call { serial, arguments } => {
                let Some(reply) = self.server.call(&arguments, time as f64) else { return };
                for [channel, text] in self.server.take_published() {
                    if let Some(other) = self.clients.iter().position(|it| it.address.channel() == channel) {
                        self.send(other, Packet::Message(text), time);
                    }
                }
                self.send(process, Packet::Answer { serial, reply }, time);
            }
            Packet::Answer { serial, reply } => {
                if client.awaited.take_if(|(awaited, _)| *awaited == serial).is_some() {
                    lock(&client.hub).end_call(Answer::parse(&reply).unwrap(), now);
                }
            }
            Packet::Message(text) => lock(&client.hub).hear(Message::parse(&text), now),
        }
    }

    fn send(&mut self, process: usize, packet: Packet, time: u64) {
        let copies = match self.random.u32(..100) {
            _ if self.clients[process].cut_off_until > time => 0,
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
