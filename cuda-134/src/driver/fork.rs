//! Keeps a forked child away from the driver, which it inherits in a state that it cannot use.
//!
//! In a child, every object gets a table of entry points with nothing in it. So each call fails and
//! each drop calls nothing, with no check of its own.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use cuda_sys_134::{Api, CUdriverProcAddressQueryResult as Found, CUresult, Version};
use once_cell::sync::OnceCell;

use crate::error::{NO_DRIVER_AFTER_FORK, Result};

/// How many forks lie between the program's start and this process.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// The process that a driver was started in.
pub(super) struct Origin {
    generation: u32,
    nothing: &'static Api,
}

impl Origin {
    pub(super) fn here() -> Result<Self> {
        static NOTHING: OnceCell<Api> = OnceCell::new();
        let nothing = NOTHING.get_or_try_init(|| {
            #[cfg(unix)]
            {
                extern "C" fn forked() {
                    GENERATION.fetch_add(1, Ordering::Relaxed);
                }
                // SAFETY: the handler only adds to an atomic, which is allowed after a fork.
                unsafe { libc::pthread_atfork(None, None, Some(forked)) };
            }
            // SAFETY: it follows the protocol, and its two functions have the right types.
            unsafe { Api::from_get_proc_address(find_nothing) }
        })?;
        Ok(Self {
            generation: GENERATION.load(Ordering::Relaxed),
            nothing,
        })
    }

    /// The table to use instead of the driver's, in a forked child.
    #[inline]
    pub(super) fn stand_in(&self) -> Option<&'static Api> {
        (GENERATION.load(Ordering::Relaxed) != self.generation).then_some(self.nothing)
    }
}

/// Has only what the loader insists on.
unsafe extern "C" fn find_nothing(
    name: *const c_char,
    function: *mut *mut c_void,
    _: i32,
    _: u64,
    _: *mut Found,
) -> CUresult {
    unsafe extern "C" fn version(version: *mut i32) -> CUresult {
        let Version(number) = NO_DRIVER_AFTER_FORK;
        // SAFETY: the loader passes a live integer.
        unsafe { version.write(number) };
        CUresult::CUDA_SUCCESS
    }
    extern "C" fn init(_: u32) -> CUresult {
        CUresult::CUDA_ERROR_NOT_INITIALIZED
    }
    // SAFETY: the loader passes a C string and a live pointer.
    unsafe {
        function.write(match CStr::from_ptr(name).to_bytes() {
            b"cuDriverGetVersion" => version as *mut c_void,
            b"cuInit" => init as *mut c_void,
            _ => ptr::null_mut(),
        });
    }
    CUresult::CUDA_SUCCESS
}
