//! Tells a feature that the node lacks from one that it claims and then refuses.
//!
//! The library gives `Unsupported` for both. So after such an error, the check's needs are compared
//! with what the GPUs' attributes say.

use cuda_134::{CliqueKind, Device, Driver, ErrorKind, Transport, Version};

use super::{Check, GpuCheck, GroupCheck, LinkCheck, endpoint};
use crate::{Error, Result, node};

/// The first kernel module that answers residency queries.
const RESIDENCY_MODULE: u32 = 615;

/// Turns a lack into [`Error::Refused`] if the node claims what was asked of it.
pub(crate) fn judge<T>(outcome: Result<T>, is_claimed: impl FnOnce() -> Result<bool>) -> Result<T> {
    let error = match outcome {
        Err(error) if error.is_lack() => error,
        outcome => return outcome,
    };
    let Error::Cuda(error) = error else {
        return Err(error);
    };
    let refused = match error.kind() {
        ErrorKind::OutOfMemory { .. } => false,
        ErrorKind::Unsupported { .. } | ErrorKind::Unreachable { .. } => is_claimed()?,
        // The library reads the attributes before it calls the driver, and no check is large.
        _ => true,
    };
    Err(match refused {
        true => Error::Refused(error),
        false => Error::Cuda(error),
    })
}

impl Check {
    /// Whether the attributes promise all that it needs, beyond what it requires as it starts.
    pub(super) fn is_claimed(&self, driver: &Driver) -> Result<bool> {
        match *self {
            Self::Gpu(check, gpu) => {
                use GpuCheck::*;
                let device = driver.device(gpu)?;
                match check {
                    Memory | Kernel | GreenContexts | Domains | System => Ok(true),
                    Managed => has_concurrent_access(driver),
                    Residency => has_residency(&device),
                    LogicalEndpoint => Ok(device.capabilities().fabric()),
                    Imex => Ok(false),
                }
            }
            Self::Link(check, route) => {
                use LinkCheck::*;
                match check {
                    // Only the library can ask whether two GPUs are linked. The other checks run
                    // where this one has passed.
                    PutAndGet => Ok(false),
                    CopyEngine if route.fabric => {
                        Ok(driver.device(route.from)?.capabilities().fabric_copies())
                    }
                    Ranges | Indexed | Strided | Pinned | Domains | Rebind | CopyEngine => Ok(true),
                    Managed => has_concurrent_access(driver),
                    Reductions | Signals | Batch | Graph | Header if route.fabric => Ok(true),
                    Atomics if route.fabric => Ok(driver.version() >= Version::new(13, 4)),
                    Reductions | Signals | Atomics | Batch | Graph | Header => {
                        let [from, to] = [driver.device(route.from)?, driver.device(route.to)?];
                        has_signals(&from, &to, Some(route.transport()))
                    }
                }
            }
            Self::Group(check, ref gpus) => {
                let devices = super::devices(driver, gpus)?;
                let is_sm_100_family = |it: &Device| it.capabilities().compute_capability().0 == 10;
                match check {
                    GroupCheck::Multicast => has_multicast(&devices),
                    GroupCheck::MulticastCopy => {
                        Ok(devices[0].capabilities().fabric_copies() && has_multicast(&devices)?)
                    }
                    GroupCheck::PullReductions => {
                        Ok(devices.iter().all(is_sm_100_family) && has_multicast(&devices)?)
                    }
                    GroupCheck::Team => can_signal_each_other(&devices, None),
                }
            }
        }
    }
}

fn has_concurrent_access(driver: &Driver) -> Result<bool> {
    let devices = driver.devices()?;
    Ok((devices.iter()).all(|it| it.capabilities().concurrent_managed_access()))
}

fn has_residency(device: &Device) -> Result<bool> {
    let driver = device.driver();
    // A cuda-compat library gives its own version, on a kernel module that is older.
    let module = node::kernel_module().filter(|_| !node::is_simulated(device));
    let branch = module.and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    Ok(driver.version() >= Version::new(13, 4)
        && branch.is_none_or(|branch| branch >= RESIDENCY_MODULE)
        && has_concurrent_access(driver)?)
}

fn has_multicast(devices: &[Device]) -> Result<bool> {
    if !devices.iter().all(|it| it.capabilities().multicast()) {
        return Ok(false);
    }
    // An older driver has no cliques to ask.
    if devices[0].driver().version() < Version::new(13, 4) {
        return Ok(true);
    }
    let clique = |device: &Device| -> Result<_> {
        let mut cliques = device.cliques()?.into_iter();
        let found = cliques.find(|it| it.kind() == CliqueKind::MulticastEndpoint);
        Ok(found.map(|it| it.id()))
    };
    let ids = devices.iter().map(clique).collect::<Result<Vec<_>>>()?;
    Ok(ids.iter().all(|id| id.is_some() && *id == ids[0]))
}

pub(super) fn can_signal_each_other(
    devices: &[Device],
    transport: Option<Transport>,
) -> Result<bool> {
    for from in devices {
        for to in devices {
            if !has_signals(from, to, transport)? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Whether the link has the atomics that signals and reductions need. A batch checks that from the
/// link's attributes, and launches nothing.
fn has_signals(from: &Device, to: &Device, transport: Option<Transport>) -> Result<bool> {
    let endpoint = endpoint::<u8>(to, 1).shareable(false).build()?;
    let peer = match transport {
        Some(transport) => endpoint.connect_with(from, transport)?,
        None => endpoint.connect(from)?,
    };
    Ok(from.batch().signal(peer.signal(0)?).is_ok())
}
