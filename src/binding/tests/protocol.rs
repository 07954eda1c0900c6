//! Keeps `lib/protocol.ts` what the Rust definitions say. It is committed, because a cross-build cannot run this.

use crate::binding::buffer::{self, Page, Request, Status};
use crate::scheduler::limits::MOST_QUOTAS;
use crate::scheduler::message::{Command, Credit, Decision, LONGEST_FEED, Reason};
use crate::wire::Wire;
use crate::wire::typescript::Module;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lib/protocol.ts");
const HEADER: &str = "// Generated from src/scheduler/message.rs and src/binding/buffer.rs, where it is explained, by `npm run protocol`.";

fn generate() -> String {
    let mut module = Module::default();
    let code = [
        module.setter("setRequest", Request::shape(), buffer::REQUEST),
        module.view("credit", Credit::shape(), buffer::CREDIT),
        module.view("page", Page::shape(), buffer::PAGE),
        module.view("status", Status::shape(), buffer::STATUS),
        module.writer("Commands", Command::shape()),
        module.reader("Decisions", Decision::shape()),
    ];
    let reasons = (0..).map_while(|code| Reason::read(&mut [f64::from(code)].iter()));
    let outcomes: Vec<_> = reasons.map(|reason| [false, true].map(|called| reason.outcome(called) as u8)).collect();
    let (status, commands, decisions, end) = (buffer::STATUS, buffer::COMMANDS, buffer::DECISIONS, buffer::END);
    format!(
        "{HEADER}\n\n\
         export const enum Layout {{ Status = {status}, Commands = {commands}, Decisions = {decisions} }}\n\n\
         export const LONGEST_FEED = {LONGEST_FEED};\n\n\
         export const MOST_QUOTAS = {MOST_QUOTAS};\n\n\
         export const memory = new Float64Array({end});\n\n\
         export interface Sink {{\n  /** Returns where to write. */\n  reserve(length: number): number;\n}}\n\n\
         {}{}const OUTCOMES = {outcomes:?};\n\n\
         export function outcomeOf(reason: Reason, wasCalled: boolean): Outcome {{\n  \
         return OUTCOMES[reason]![Number(wasCalled)]!;\n}}\n",
        module.declarations(),
        code.concat()
    )
}

#[test]
fn the_typescript_is_up_to_date() {
    if std::env::var_os("SPILLWAY_WRITE_PROTOCOL").is_some() {
        std::fs::write(PATH, generate()).unwrap();
    }
    assert!(std::fs::read_to_string(PATH).unwrap() == generate(), "lib/protocol.ts is stale: run `npm run protocol`");
}
