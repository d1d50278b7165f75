//! When MPI may be called, and waiting for it with a deadline.

use std::ffi::{c_int, c_void};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use mpi::{environment, ffi};

use crate::error::Error;

const SUCCESS: c_int = ffi::MPI_SUCCESS as c_int;

/// How long a wait polls without sleeping, and how long it sleeps between polls after that.
const BUSY: Duration = Duration::from_millis(1);
const PAUSE: Duration = Duration::from_micros(100);

/// `MPI_Finalize` writes this before it does anything else, so it cannot overtake a reader.
static PHASE: RwLock<Phase> = RwLock::new(Phase::Unwatched);

#[derive(PartialEq)]
enum Phase {
    Unwatched,
    Running,
    Finalized,
}

/// While this lives, MPI is running and this thread may call it. A thread holds one at a time.
pub(crate) struct Permit {
    _phase: RwLockReadGuard<'static, Phase>,
}

impl Permit {
    pub(crate) fn get() -> Result<Self, Error> {
        loop {
            let phase = PHASE.read().unwrap_or_else(PoisonError::into_inner);
            match *phase {
                Phase::Running => return check_thread().map(|()| Self { _phase: phase }),
                Phase::Finalized => return Err(Error::Finalized),
                Phase::Unwatched => drop(phase),
            }
            watch_for_finalize()?;
        }
    }
}

/// MPI deletes the attributes of `MPI_COMM_SELF` as the first step of `MPI_Finalize`.
fn watch_for_finalize() -> Result<(), Error> {
    extern "C" fn deleted(_: ffi::MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
        *PHASE.write().unwrap_or_else(PoisonError::into_inner) = Phase::Finalized;
        SUCCESS
    }

    extern "C" fn never_copy(
        _: ffi::MPI_Comm,
        _: c_int,
        _: *mut c_void,
        _: *mut c_void,
        _: *mut c_void,
        copied: *mut c_int,
    ) -> c_int {
        // SAFETY: MPI gives a place for the answer.
        unsafe { copied.write(0) };
        SUCCESS
    }

    let mut phase = PHASE.write().unwrap_or_else(PoisonError::into_inner);
    if *phase != Phase::Unwatched {
        return Ok(());
    }
    if environment::is_finalized() {
        return Err(Error::Finalized);
    }
    if !environment::is_initialized() {
        return Err(Error::NotInitialized);
    }
    check_thread()?;

    let (mut key, nothing) = (0, ptr::null_mut());
    // SAFETY: MPI is running, this thread may call it, and the callbacks read no state.
    unsafe {
        let code = ffi::MPI_Comm_create_keyval(Some(never_copy), Some(deleted), &mut key, nothing);
        check("MPI_Comm_create_keyval", code)?;
        let code = ffi::MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, nothing);
        check("MPI_Comm_set_attr", code)?;
    }
    *phase = Phase::Running;
    Ok(())
}

/// MPI must be running.
fn check_thread() -> Result<(), Error> {
    let (mut level, mut is_main) = (0, 0);
    // SAFETY: any thread may make these two calls, at any thread level.
    let allowed = unsafe {
        check("MPI_Query_thread", ffi::MPI_Query_thread(&mut level))?;
        check("MPI_Is_thread_main", ffi::MPI_Is_thread_main(&mut is_main))?;
        is_main != 0 || level == ffi::RSMPI_THREAD_MULTIPLE
    };
    allowed.then_some(()).ok_or(Error::WrongThread)
}

/// Turns what `call` has just returned into a result.
pub(crate) fn check(call: &'static str, code: c_int) -> Result<(), Error> {
    if code == SUCCESS {
        return Ok(());
    }
    let (mut text, mut len) = ([0_u8; ffi::MPI_MAX_ERROR_STRING as usize], 0);
    // SAFETY: the buffer has the size that MPI asks for.
    unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut len) };
    let text = text.get(..len as usize).unwrap_or_default();
    Err(Error::Failed {
        call,
        code,
        message: String::from_utf8_lossy(text).into_owned(),
    })
}

/// A start and a length, whose sum might overflow an `Instant`.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    start: Instant,
    length: Duration,
}

impl Deadline {
    pub(crate) fn after(length: Duration) -> Self {
        Self {
            start: Instant::now(),
            length,
        }
    }

    /// Polls the request that `call` started. After an error it may stay pending for ever, and MPI
    /// may use its buffers during any later call.
    ///
    /// # Safety
    ///
    /// `request` is active, and nothing else completes it.
    pub(crate) unsafe fn wait(
        self,
        call: &'static str,
        mut request: ffi::MPI_Request,
    ) -> Result<(), Error> {
        loop {
            // Read before the poll, so that a thread that was descheduled gets a last look.
            let elapsed = self.start.elapsed();
            let mut done = 0;
            {
                let _permit = Permit::get()?;
                // SAFETY: there is a permit, and no poll has completed the request yet.
                let code =
                    unsafe { ffi::MPI_Test(&mut request, &mut done, ffi::RSMPI_STATUS_IGNORE) };
                check(call, code)?;
            }
            if done != 0 {
                return Ok(());
            }
            if elapsed >= self.length {
                let deadline = self.length;
                return Err(Error::TimedOut { call, deadline });
            }
            if elapsed < BUSY {
                thread::yield_now();
            } else {
                thread::sleep(PAUSE);
            }
        }
    }
}
