//! The simulator as a shared library that stands in for `libcuda.so.1`, for programs that load the
//! driver themselves. `cargo xtask sim-driver` builds it into `target/sim`.
//!
//! The first call starts one process on the machine of [`Machine::from_env`], with
//! [`Machine::implicit_sync`] on unless its variable is 0. If that fails, the reason goes to
//! standard error and every call returns `CUDA_ERROR_INVALID_VALUE`. A violation goes to standard
//! error when it happens, and fails the next synchronize. Leaks are listed there when the program
//! exits, unless `CUDA_SIM_134_LIST_LEAKS` is 0. Neither changes its exit status.

#[expect(
    non_snake_case,
    reason = "functions and parameters have NVIDIA's names"
)]
mod exports;

use std::ffi::{CString, c_int, c_void};
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{env, process, ptr};

use cuda_sim_134::{Error, Machine, Process, Simulator};
use cuda_sys_134::{
    CUdriverProcAddress_flags, CUdriverProcAddressQueryResult, CUresult, FUNCTIONS,
};

struct Driver {
    simulator: Simulator,
    process: Process,
    /// The OS process that has the simulator's thread.
    owner: u32,
    /// By row of [`FUNCTIONS`]; null until the function's first call.
    addresses: Vec<AtomicPtr<c_void>>,
}

static DRIVER: OnceLock<Option<Driver>> = OnceLock::new();

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

impl Driver {
    fn start() -> Result<Self, Error> {
        let mut machine = Machine::from_env()?;
        // Shipped code, such as cudarc, relies on the waits that a real driver makes.
        if env::var_os("CUDA_SIM_134_IMPLICIT_SYNC").is_none_or(|value| value.is_empty()) {
            machine = machine.implicit_sync(true);
        }
        let simulator = Simulator::new(&machine)?;
        let process = match env::var_os("CUDA_VISIBLE_DEVICES") {
            Some(list) => simulator.process_with_visible_devices(&list.to_string_lossy())?,
            None => simulator.process()?,
        };
        simulator.announce_violations();
        let lists_leaks = env::var_os("CUDA_SIM_134_LIST_LEAKS").is_none_or(|value| value != "0");
        if lists_leaks && atexit(report_leaks) != 0 {
            report("no exit handler can be added, so leaks will not be listed");
        }
        Ok(Self {
            simulator,
            process,
            owner: process::id(),
            addresses: FUNCTIONS.iter().map(|_| AtomicPtr::default()).collect(),
        })
    }

    /// Null if the simulated driver is older than the function.
    fn resolve(&self, row: usize) -> *mut c_void {
        let function = &FUNCTIONS[row];
        let name = CString::new(function.base_name).expect("a C identifier holds no NUL");
        let flags = CUdriverProcAddress_flags::CU_GET_PROC_ADDRESS_LEGACY_STREAM;
        let mut address = ptr::null_mut();
        let mut status = CUdriverProcAddressQueryResult::default();
        // SAFETY: the process is never dropped, the name is NUL-terminated, and both outputs
        // outlive the call.
        let code = unsafe {
            self.process.get_proc_address()(
                name.as_ptr(),
                &mut address,
                function.version.0,
                flags.0.into(),
                &mut status,
            )
        };
        match code {
            CUresult::CUDA_SUCCESS => address,
            _ => ptr::null_mut(),
        }
    }
}

/// The simulator's entry point for a row of [`FUNCTIONS`], or the code to return in its place.
fn entry_point(row: usize) -> Result<*mut c_void, CUresult> {
    let driver = DRIVER
        .get_or_init(|| Driver::start().map_err(report).ok())
        .as_ref()
        .ok_or(CUresult::CUDA_ERROR_INVALID_VALUE)?;
    let mut address = driver.addresses[row].load(Ordering::Relaxed);
    if address.is_null() {
        address = driver.resolve(row);
        if address.is_null() {
            return Err(CUresult::CUDA_ERROR_NOT_SUPPORTED);
        }
        driver.addresses[row].store(address, Ordering::Relaxed);
    }
    Ok(address)
}

extern "C" fn report_leaks() {
    // A forked child may have inherited the simulator's lock in its locked state.
    if let Some(Some(driver)) = DRIVER.get()
        && driver.owner == process::id()
    {
        for leak in driver.simulator.leaks() {
            report(format_args!("leak: {leak}"));
        }
    }
}

/// Writes a line all at once, so that those of several processes do not mix. Unlike `eprintln!`, it
/// does not panic if standard error is closed.
fn report(message: impl Display) {
    let line = format!("cuda-sim-134: {message}\n");
    io::stderr().write_all(line.as_bytes()).ok();
}
