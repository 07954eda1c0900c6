//! This process's side of a limit that lives in Redis. It does no I/O and reads no clock: `session` carries its reports
//! and answers.

mod calls;
mod next_call;
mod outbox;
mod settings;
mod share;
mod stock;
#[cfg(test)]
mod tests;
mod told;

use std::time::Instant;

use self::calls::Calls;
use self::next_call::NextCall;
use self::outbox::Outbox;
use self::settings::Settings;
use self::share::Share;
use self::stock::Stock;
use self::told::{LAZILY, Told};
use super::{Departure, Timing};
use crate::scheduler::sharing::Returns;
use crate::shared::accounts::Accounts;
use crate::shared::counter::Counter;
use crate::shared::mailboxes::MemberId;
use crate::shared::{Backend, Limits, Notice, Outlook, Request, Totals};

const MOST_WANTS: u64 = 256;

#[derive(PartialEq)]
pub enum Reach {
    Connecting,
    Up,
    Down(String),
}

pub struct Remote {
    pub timing: Timing,
    pub reach: Reach,
    pub next_call: NextCall,
    /// Rings when `tick` has something to do sooner than it said.
    pub tick_bell: std::sync::Arc<tokio::sync::Notify>,
    lease_ends: Option<Instant>,
    /// Set when the last member has gone. A later one starts afresh.
    pub retired: bool,
    pub departure: Option<Departure>,

    /// All that is in use. Its limits apply only while Redis is out of reach.
    counter: Counter,
    settings: Settings,
    stock: Stock,
    share: Share,
    told: Told,
    outbox: Outbox,
    calls: Calls,
}

impl Remote {
    pub fn new(limits: Limits, fallback: u64, timing: Timing, now: Instant) -> Self {
        Self {
            timing,
            reach: Reach::Connecting,
            next_call: NextCall::at(now),
            tick_bell: Default::default(),
            lease_ends: None,
            retired: false,
            departure: None,
            counter: Counter::new(Limits { concurrency: fallback, ..limits }, now),
            settings: Settings::declared(limits),
            stock: Stock::default(),
            share: Share::none(now),
            told: Told::default(),
            outbox: Outbox::default(),
            calls: Calls::default(),
        }
    }

    pub fn declare(&mut self, limits: Limits, now: Instant) {
        self.settings.declaration = Some(limits);
        self.next_call.bring_to(now);
    }

    fn fallback(&self) -> u64 {
        self.counter.limits().concurrency
    }

    /// What a call made now would tell.
    fn to_tell(&self, accounts: &Accounts, Totals { queued, members, .. }: Totals) -> Told {
        let wants = accounts.wants(self.settings.limits.concurrency.min(MOST_WANTS) as usize);
        Told { wants, queued, members, last_try: accounts.last_try }
    }

    /// Under a rate, every start needs Redis.
    fn take_freed(&mut self, weight: u64, now: Instant) -> bool {
        let allowed = self.settings.limits.rate.is_none()
            && weight <= self.stock.freed
            && self.share.take(weight, self.counter.used, now);
        if allowed {
            self.stock.freed -= weight;
            self.next_call.bring_within(LAZILY, now);
        }
        allowed
    }
}

impl Backend for Remote {
    fn take(&mut self, weight: u64, now: Instant) -> bool {
        let allowed = match self.reach {
            Reach::Down(_) => self.fallback() > 0 && self.counter.allows(weight, now),
            Reach::Connecting | Reach::Up => self.stock.take_fresh(weight) || self.take_freed(weight, now),
        };
        if allowed {
            self.counter.take(weight);
        }
        allowed
    }

    fn give_back(&mut self, returns: Returns, now: Instant) {
        self.counter.give_back(returns, now);
        self.stock.freed += returns.weight;
        self.outbox.started += returns.started;
        if returns.unstarted > 0 {
            self.next_call.bring_to(now);
        }
    }

    fn settle(&mut self, accounts: &Accounts, now: Instant) -> Outlook {
        let totals = accounts.totals(now);
        if totals.members == 0 && !std::mem::replace(&mut self.retired, true) {
            self.departure = (self.reach == Reach::Up).then(Departure::begin);
            self.next_call.bring_to(now);
        }
        let has_surplus = self.stock.clear();
        if let Reach::Down(_) = self.reach {
            return Outlook { considered: u64::MAX, ask_again_at: self.counter.rate_opens_at() };
        }
        let holds_up_rate = self.settings.limits.rate.is_some() && self.outbox.started > 0;
        if has_surplus || holds_up_rate {
            self.next_call.bring_to(now);
        } else if self.next_call.due() > now
            && let Some(delay) = self.told.urgency(&self.to_tell(accounts, totals))
        {
            self.next_call.bring_within(delay, now);
        }
        Outlook { considered: self.calls.considered, ask_again_at: None }
    }

    fn request(&mut self, accounts: &mut Accounts, member: MemberId, id: u32, request: Request, now: Instant) {
        if let Reach::Down(cause) = &self.reach {
            return accounts.members.notify(member, Notice::Reply(id, Err(cause.clone())));
        }
        self.outbox.requests.push((member, id, request));
        self.next_call.bring_to(now);
    }
}
