//! Small programs that each use one feature, and compare what it did with the CPU.

mod atomics;
mod claims;
pub(crate) mod data;
mod gpu;
mod group;
mod header;
mod link;
pub(crate) mod rank;
mod reduce;
mod scattered;
pub(crate) mod ticket;
mod unified;

use std::fmt;
use std::time::Duration;

use cuda_134::{Device, Driver, Endpoint, EndpointBuilder, Pod, Stream, Transport};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, node};
pub(crate) use gpu::require_hopper;
pub(crate) use group::on_each_rank;
use link::Link;

/// How long an endpoint, a signal or a rank is waited for. It ends before the worker's deadline, so
/// that the library can say what was late.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) enum Check {
    Gpu(GpuCheck, usize),
    Link(LinkCheck, Route),
    Group(GroupCheck, Vec<usize>),
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) enum GpuCheck {
    Memory,
    Kernel,
    GreenContexts,
    Domains,
    Managed,
    System,
    Residency,
    LogicalEndpoint,
    Imex,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) enum LinkCheck {
    PutAndGet,
    Ranges,
    Reductions,
    Signals,
    Indexed,
    Strided,
    Atomics,
    Batch,
    Graph,
    Pinned,
    Managed,
    Header,
    Domains,
    Rebind,
    CopyEngine,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) enum GroupCheck {
    Multicast,
    MulticastCopy,
    PullReductions,
    Team,
}

/// From the GPU that issues transfers to the one that owns the endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Route {
    pub(crate) from: usize,
    pub(crate) to: usize,
    /// Otherwise it is mapped.
    pub(crate) fabric: bool,
}

impl Check {
    pub(crate) fn run(&self, driver: &Driver) -> Result {
        claims::judge(self.attempt(driver), || self.is_claimed(driver))
    }

    fn attempt(&self, driver: &Driver) -> Result {
        match *self {
            Self::Gpu(check, gpu) => (check.describe().1)(&driver.device(gpu)?),
            Self::Link(check, route) => (check.describe().1)(&Link::new(driver, route)?),
            Self::Group(check, ref gpus) => (check.describe().1)(&devices(driver, gpus)?),
        }
    }
}

impl GpuCheck {
    fn describe(self) -> (&'static str, fn(&Device) -> Result) {
        match self {
            Self::Memory => ("copies, fills and events", gpu::memory),
            Self::Kernel => ("one's own kernel", gpu::kernel),
            Self::GreenContexts => ("green contexts", gpu::green_contexts),
            Self::Domains => ("locality domains", gpu::domains),
            Self::Managed => ("managed memory", unified::managed),
            Self::System => ("malloc'd memory", unified::system),
            Self::Residency => ("prefetch and residency", unified::residency),
            Self::LogicalEndpoint => ("a logical endpoint", gpu::logical_endpoint),
            Self::Imex => ("a ticket", ticket::imex),
        }
    }
}

impl LinkCheck {
    fn describe(self) -> (&'static str, fn(&Link) -> Result) {
        match self {
            Self::PutAndGet => ("put and get", link::put_and_get),
            Self::Ranges => ("odd and large ranges", link::ranges),
            Self::Reductions => ("every reduction", reduce::push),
            Self::Signals => ("signals", link::signals),
            Self::Indexed => ("indexed pages", scattered::indexed),
            Self::Strided => ("strided blocks", scattered::strided),
            Self::Atomics => ("remote atomics", atomics::each),
            Self::Batch => ("a batch", link::batch),
            Self::Graph => ("replays of a graph", link::graph),
            Self::Pinned => ("pinned operands", link::pinned),
            Self::Managed => ("managed operands", link::managed),
            Self::Header => ("the device header", header::exchange),
            Self::Domains => ("between locality domains", link::domains),
            Self::Rebind => ("one's own memory, rebound", link::rebind),
            Self::CopyEngine => ("the copy engine", link::copy_engine),
        }
    }
}

impl GroupCheck {
    fn describe(self) -> (&'static str, fn(&[Device]) -> Result) {
        match self {
            Self::Multicast => ("multicast", group::multicast),
            Self::MulticastCopy => ("multicast by the copy engine", group::multicast_copy),
            Self::PullReductions => ("every pull-reduction", reduce::pull),
            Self::Team => ("a team of threads", group::team),
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpu(check, gpu) => write!(f, "GPU {gpu}: {}", check.describe().0),
            Self::Link(check, route) => {
                let (Route { from, to, .. }, transport) = (route, route.transport());
                write!(f, "GPU {from} to {to}, {transport}: {}", check.describe().0)
            }
            Self::Group(check, gpus) => write!(f, "{}: {}", node::gpus(gpus), check.describe().0),
        }
    }
}

impl Route {
    pub(crate) fn transport(self) -> Transport {
        match self.fabric {
            true => Transport::Fabric,
            false => Transport::Mapped,
        }
    }
}

fn devices(driver: &Driver, gpus: &[usize]) -> Result<Vec<Device>> {
    gpus.iter().map(|&gpu| Ok(driver.device(gpu)?)).collect()
}

pub(crate) fn stream(device: &Device) -> Result<Stream> {
    let stream = device.stream()?;
    stream.set_deadline(PATIENCE);
    Ok(stream)
}

pub(crate) fn endpoint<T: Pod>(device: &Device, len: usize) -> EndpointBuilder<T> {
    Endpoint::builder(device, len).deadline(PATIENCE)
}

/// Gives the reason to skip a check, unless the node has what it needs.
pub(crate) fn require(has: bool, reason: &str) -> Result {
    has.then_some(())
        .ok_or_else(|| Error::Lacks(reason.to_owned()))
}

fn ensure(holds: bool, complaint: impl FnOnce() -> String) -> Result {
    holds.then_some(()).ok_or_else(|| Error::Wrong(complaint()))
}
