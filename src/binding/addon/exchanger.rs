//! The one call on the hot path, written against Node-API itself. A `#[napi]` method, or converting one typed
//! array, costs as much as a whole task, and a napi-rs closure allocates on every call.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::rc::Rc;

use napi::bindgen_prelude::{Float64Array, FromNapiValue, Function};
use napi::{Env, Error, JsError, Result, check_status, sys};

use crate::binding::engine::Engine;

struct Exchanger {
    engine: Rc<RefCell<Engine>>,
    buffer: Float64Array,
}

pub fn create(env: &Env, engine: Rc<RefCell<Engine>>, buffer: Float64Array) -> Result<Function<'_, (), ()>> {
    let env = env.raw();
    let data = Box::into_raw(Box::new(Exchanger { engine, buffer })).cast();
    let mut function = null_mut();
    // SAFETY: `data` is freed by the function's finalizer alone, after which the function cannot be called.
    unsafe {
        check_status!(sys::napi_create_function(env, c"exchange".as_ptr(), 8, Some(call), data, &mut function))?;
        check_status!(sys::napi_add_finalizer(env, function, data, Some(finalize), null_mut(), null_mut()))?;
        Function::from_napi_value(env, function)
    }
}

unsafe extern "C" fn call(env: sys::napi_env, info: sys::napi_callback_info) -> sys::napi_value {
    let mut data = null_mut();
    // SAFETY: `data` is the `Exchanger` that `create` gave this function, which keeps the array alive. The array's
    // owner never shares or transfers it, and no JavaScript runs while it is borrowed. `Engine` catches its panics.
    unsafe {
        sys::napi_get_cb_info(env, info, null_mut(), null_mut(), null_mut(), &mut data);
        let Some(Exchanger { engine, buffer }) = data.cast::<Exchanger>().as_mut() else { return null_mut() };
        let result = engine.borrow_mut().exchange(buffer.as_mut());
        if let Err(fault) = result {
            JsError::from(Error::from(fault)).throw_into(env);
        }
    }
    null_mut()
}

unsafe extern "C" fn finalize(_env: sys::napi_env, data: *mut c_void, _hint: *mut c_void) {
    // SAFETY: it came from `Box::into_raw` in `create`, and a finalizer runs once.
    drop(unsafe { Box::from_raw(data.cast::<Exchanger>()) });
}
