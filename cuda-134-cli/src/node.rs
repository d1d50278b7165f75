//! The machine that a command runs on: this node, or a simulated one.

use std::env;

use cuda_134::sim::{Machine, Simulator};
use cuda_134::{Device, Driver, ErrorKind, LoadFailure};

use crate::{Error, Result};

/// The node's driver, or none if it has no GPU. A driver that is there and fails is an error.
pub fn driver() -> Result<Option<Driver>> {
    use LoadFailure::{NoDevice, NotFound, Stub};
    let error = match Driver::load() {
        Ok(driver) => return Ok(Some(driver)),
        Err(error) => error,
    };
    match error.kind() {
        ErrorKind::Load {
            failure: NotFound | Stub | NoDevice,
            ..
        } if env::var_os("CUDA_134_LIBRARY").is_none() => Ok(None),
        _ => Err(error.into()),
    }
}

/// Runs `work` on a simulator that supplies no missing fence, and fails if it broke a rule there.
pub fn simulate<R>(machine: Machine, work: impl FnOnce(&Driver) -> Result<R>) -> Result<R> {
    let simulator = Simulator::new(&machine.implicit_proxy_fences(false))?;
    let outcome = work(&Driver::on_simulator(&simulator)?);
    match simulator.violations().first() {
        Some(violation) => Err(Error::Wrong(violation.to_string())),
        None => outcome,
    }
}

/// Whether it is the simulator's, which can also stand in for `libcuda.so.1`.
pub fn is_simulated(device: &Device) -> bool {
    device.name().to_lowercase().contains("simulated")
}
