//! What stands where in the one buffer that the two sides share, and how the scheduler's answers get there.
//!
//! The commands of all a thread's pools stand in it together, in segments, so that changing pools costs no crossing.

use crate::scheduler::Scheduler;
use crate::scheduler::message::{Credit, Decision, Millis, Rejection};
use crate::wire::{Wire, codes, records};

pub const REQUEST: usize = 0;
pub const CREDIT: usize = REQUEST + Request::LENGTH;
pub const PAGE: usize = CREDIT + Credit::LENGTH;
pub const STATUS: usize = PAGE + Page::LENGTH;
/// Each segment is a pool's id, the index after its last command, and the commands.
pub const COMMANDS: usize = STATUS + Status::LENGTH;
pub const DECISIONS: usize = COMMANDS + 4096;
pub const END: usize = DECISIONS + 6144;

codes! {
    /// What an exchange does for its pool, once the commands have been applied.
    pub enum Mode {
        Apply,
        /// Writes the `Status` and the `Credit`.
        Inspect,
        /// Fires the timers, and writes a `Page` of decisions and the `Credit`.
        Poll,
        /// Drops the pool.
        Free,
    }
}

records! {
    pub struct Request {
        pub pool: u32,
        pub mode: Mode,
        /// For `Mode::Poll`.
        pub now: Millis,
        /// The index after the last segment.
        pub end: u32,
    }

    pub struct Page {
        /// The index after the last decision.
        pub end: u32,
        /// Decisions are left for another page.
        pub has_more: bool,
        pub next_deadline: Millis,
        /// The next deadline should hold the process open.
        pub is_awaited: bool,
        pub awaits_permits: bool,
    }

    pub struct Status {
        pub running: u64,
        pub queued: u64,
        pub concurrency: u64,
        pub is_paused: bool,
        pub is_closed: bool,
        pub free_slots: u64,
        pub free_places: u64,
        pub opens_at: Millis,
        pub cleared: u64,
        pub has_moved: bool,
        /// A shared limit may have answered in this very exchange.
        pub has_decisions: bool,
        pub refusal: Option<Rejection>,
    }
}

pub fn write_status(scheduler: &Scheduler, memory: &mut [f64]) {
    let status = Status {
        running: scheduler.running(),
        queued: scheduler.queued(),
        concurrency: scheduler.concurrency(),
        is_paused: scheduler.is_paused(),
        is_closed: scheduler.is_closed(),
        free_slots: scheduler.free_slots(),
        free_places: scheduler.free_places(),
        opens_at: scheduler.opens_at(),
        cleared: scheduler.receipt.cleared,
        has_moved: scheduler.receipt.has_moved,
        has_decisions: scheduler.has_decisions(),
        refusal: scheduler.receipt.refusal,
    };
    status.write(&mut memory[STATUS..COMMANDS].iter_mut());
    scheduler.credit().write(&mut memory[CREDIT..PAGE].iter_mut());
}

pub fn write_page(scheduler: &mut Scheduler, memory: &mut [f64]) {
    let mut output = memory[DECISIONS..END].iter_mut();
    while output.len() >= Decision::LENGTH
        && let Some(decision) = scheduler.poll_decision()
    {
        decision.write(&mut output);
    }
    let room = output.len() / Decision::LENGTH;
    scheduler.successors().take(room).for_each(|successor| successor.write(&mut output));
    let (end, (next_deadline, is_awaited)) = ((END - output.len()) as u32, scheduler.next_deadline());
    let (has_more, awaits_permits) = (scheduler.has_decisions(), scheduler.awaits_permits());
    Page { end, has_more, next_deadline, is_awaited, awaits_permits }.write(&mut memory[PAGE..STATUS].iter_mut());
    scheduler.credit().write(&mut memory[CREDIT..PAGE].iter_mut());
}
