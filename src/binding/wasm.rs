//! The exports of the WebAssembly build, for `lib/loader/wasm.ts`. Only numbers cross, so the rest is passed in memory.
//! A panic is a trap here, and the caller must not use the instance after one, except to read the text.

use std::cell::RefCell;

use super::buffer::HEADER;
use super::engine::Engine;
use super::{Fault, questions};

thread_local! {
    static ENGINE: RefCell<Engine> = RefCell::default();
    static BUFFER: RefCell<Vec<f64>> = const { RefCell::new(Vec::new()) };
    static QUESTION: RefCell<Vec<f64>> = const { RefCell::new(Vec::new()) };
    /// The latest answer, fault or panic.
    static TEXT: RefCell<String> = const { RefCell::new(String::new()) };
}

#[repr(u32)]
enum Outcome {
    Done,
    Failed,
    UnknownPool,
}

fn fail(fault: Fault) -> Outcome {
    TEXT.set(fault.to_string());
    if fault == Fault::UnknownPool { Outcome::UnknownPool } else { Outcome::Failed }
}

fn make_room(numbers: &mut Vec<f64>, length: usize) -> *mut f64 {
    numbers.resize(length, 0.0);
    numbers.as_mut_ptr()
}

/// Call it once, first. Returns the address of the buffer for `exchange`.
#[unsafe(no_mangle)]
extern "C" fn start() -> *mut f64 {
    std::panic::set_hook(Box::new(|panic| TEXT.set(panic.to_string())));
    BUFFER.with_borrow_mut(|buffer| make_room(buffer, super::buffer::END))
}

#[unsafe(no_mangle)]
extern "C" fn exchange() -> Outcome {
    let result = BUFFER.with_borrow_mut(|buffer| {
        ENGINE.with_borrow_mut(|engine| {
            // An instance that follows a trap does not see the ids that its predecessor's pools took.
            engine.skip_to(buffer[HEADER] as usize);
            engine.exchange(buffer)
        })
    });
    result.map_or_else(fail, |()| Outcome::Done)
}

#[unsafe(no_mangle)]
extern "C" fn free_pool(pool: u32) {
    ENGINE.with_borrow_mut(|engine| engine.free(pool));
}

/// Returns the address at which to write a question of so many numbers.
#[unsafe(no_mangle)]
extern "C" fn question(length: usize) -> *mut f64 {
    QUESTION.with_borrow_mut(|question| make_room(question, length))
}

#[unsafe(no_mangle)]
extern "C" fn ask() -> Outcome {
    match ENGINE.with_borrow_mut(|engine| questions::answer(engine, &QUESTION.take())) {
        Ok(answer) => {
            TEXT.set(answer);
            Outcome::Done
        }
        Err(fault) => fail(fault),
    }
}

#[unsafe(no_mangle)]
extern "C" fn text_address() -> *const u8 {
    TEXT.with_borrow(|text| text.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn text_length() -> usize {
    TEXT.with_borrow(String::len)
}

/// Empties the text, so that a trap which is no panic is not explained by an earlier answer.
#[unsafe(no_mangle)]
extern "C" fn clear_text() {
    TEXT.take();
}
