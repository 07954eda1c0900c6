//! Keeps a handle until it leaves or its thread ends. A terminated worker runs no more JavaScript, so that takes a
//! cleanup hook. napi-rs never frees a hook that is removed, so this one is added through Node-API itself.

use std::cell::{Cell, Ref, RefCell};
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use napi::{Env, Result, check_status, sys};

use crate::shared::{Handle, redis};

type Place = RefCell<Option<Handle>>;

thread_local! {
    static SEATS_TAKEN: Cell<usize> = const { Cell::new(0) };
}

/// The hook is registered for exactly as long as `place` has the handle.
pub struct Seat {
    env: sys::napi_env,
    place: Rc<Place>,
}

impl Seat {
    /// Call it after making the handle's waker. Hooks run last first, so this one then takes the waker away, under the
    /// hub's lock, before Node's own frees the function that it calls.
    pub fn new(env: &Env, handle: Handle) -> Result<Self> {
        let (env, place) = (env.raw(), Rc::new(RefCell::new(Some(handle))));
        // SAFETY: `env` is this thread's, and dropping the seat removes the hook before `place` is freed.
        check_status!(unsafe { sys::napi_add_env_cleanup_hook(env, Some(on_thread_end), hook_data(&place)) })?;
        SEATS_TAKEN.set(SEATS_TAKEN.get() + 1);
        Ok(Self { env, place })
    }

    /// There is no handle once it has left, or its thread is ending.
    pub fn handle(&self) -> Ref<'_, Option<Handle>> {
        self.place.borrow()
    }

    pub fn vacate(&self) {
        if let Some(_member) = take(&self.place) {
            // SAFETY: the hook has not run, so `env` still lives.
            unsafe { sys::napi_remove_env_cleanup_hook(self.env, Some(on_thread_end), hook_data(&self.place)) };
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.vacate();
    }
}

fn hook_data(place: &Rc<Place>) -> *mut c_void {
    Rc::as_ptr(place).cast_mut().cast()
}

fn take(place: &Place) -> Option<Handle> {
    place.take().inspect(|_| SEATS_TAKEN.set(SEATS_TAKEN.get() - 1))
}

unsafe extern "C" fn on_thread_end(place: *mut c_void) {
    // SAFETY: it is the `hook_data` of a seat that has not been dropped.
    let place = unsafe { &*place.cast::<Place>() };
    // A panic that left this function would abort the process.
    let _ = catch_unwind(AssertUnwindSafe(|| drop(take(place))));
    // The thread waits once for all its handles, and not a round trip for each.
    if SEATS_TAKEN.get() == 0 {
        redis::await_departures();
    }
}
