//! Makes an endpoint: limits, memory, id, readiness, binding and zeroing.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use cuda_sys_134::{
    CUlogicalEndpointFlag, CUlogicalEndpointProp, CUlogicalEndpointProp_u,
    CUlogicalEndpointProp_u_unicast, CUlogicalEndpointType,
};

use super::endpoint::Endpoint;
use super::id::{DEFAULT_DEADLINE, FABRIC_HANDLE, Id, blame_imex};
use super::layout::{DEFAULT_SIGNALS, Layout, common_multiple};
use super::owner::Owner;
use super::peer::Transport;
use crate::device::{Capabilities, Device};
use crate::error::{Code, Error, ErrorKind, Result};
use crate::memory::{Chunk, Kind, Mapping, Placement, Region};
use crate::stream::{Resource, Tracked};

const FABRIC: &str = "Compute Fabric Transport";

/// The options of an [`Endpoint`], from [`Endpoint::builder`].
///
/// ```
/// # use cuda_134::{Driver, Endpoint, Transport, sim::Machine};
/// # use std::time::Duration;
/// # let device = Driver::simulated(&Machine::gb200())?.device(0)?;
/// let inbox = Endpoint::<u64>::builder(&device, 4096)
///     .transport(Transport::Fabric)
///     .shareable(true)
///     .deadline(Duration::from_secs(120))
///     .build()?;
/// # Ok::<(), cuda_134::Error>(())
/// ```
#[must_use]
#[derive(Clone)]
pub struct EndpointBuilder<T: Pod> {
    device: Device,
    len: usize,
    deadline: Duration,
    transport: Option<Transport>,
    shareable: Option<bool>,
    domain: Option<usize>,
    _element: PhantomData<fn(T) -> T>,
}

/// An endpoint's id, if it has one, and its memory.
struct Backing {
    id: Option<Id>,
    memory: Mapping,
}

impl<T: Pod> EndpointBuilder<T> {
    pub(super) fn new(device: &Device, len: usize) -> Self {
        Self {
            device: device.clone(),
            len,
            deadline: DEFAULT_DEADLINE,
            transport: None,
            shareable: None,
            domain: None,
            _element: PhantomData,
        }
    }

    /// How long to wait for the driver to build it. The default is 30 seconds.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Makes other GPUs use this transport or fail. With [`Transport::Mapped`] no logical endpoint
    /// is created. By default the fabric is used wherever it works.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.transport = Some(transport);
        self
    }

    /// With `true`, building fails unless the endpoint can give a [`Ticket`](crate::Ticket). With
    /// `false`, it never can. By default it can wherever the node has an IMEX channel.
    pub fn shareable(mut self, shareable: bool) -> Self {
        self.shareable = Some(shareable);
        self
    }

    /// Places its memory in this locality domain.
    pub fn locality_domain(mut self, index: usize) -> Self {
        self.domain = Some(index);
        self
    }

    /// Makes the endpoint. When this returns it is bound and zeroed, so any peer may use it.
    pub fn build(self) -> Result<Endpoint<T>> {
        self.domain
            .map_or(Ok(()), |domain| self.device.check_domain(domain))?;
        // The attributes say nothing of IMEX or of the fabric's health, so the only test is to try.
        let fabric = self.allow_fabric();
        let not_shareable = match fabric.clone().and_then(|()| self.allow_sharing()) {
            Ok(()) => match self.attempt(Ok(()), None).map_err(blame_imex) {
                Err(error) if refuses_sharing(&error) => error,
                outcome => return outcome,
            },
            Err(error) => error,
        };
        if self.shareable == Some(true) {
            return Err(not_shareable);
        }
        let no_fabric = match fabric {
            Ok(()) => match self.attempt(Ok(()), Some(not_shareable.clone())) {
                Err(error) if error.is(Code::NOT_SUPPORTED) => error,
                outcome => return outcome,
            },
            Err(error) => error,
        };
        if self.transport == Some(Transport::Fabric) {
            return Err(no_fabric);
        }
        self.attempt(Err(no_fabric), Some(not_shareable))
    }

    fn allow_fabric(&self) -> Result<()> {
        if self.transport != Some(Transport::Mapped) {
            return require_fabric(&self.device);
        }
        let reason = "the endpoint was built for the mapped transport".to_owned();
        Err(ErrorKind::Unsupported {
            feature: FABRIC,
            reason,
        }
        .into())
    }

    fn allow_sharing(&self) -> Result<()> {
        let reason = if self.shareable == Some(false) {
            "the endpoint was built with `shareable(false)`".to_owned()
        } else if !self.device.capabilities().shareable_endpoints() {
            format!("{} has no fabric handles", self.device)
        } else {
            return Ok(());
        };
        let feature = "sharing by ticket";
        Err(ErrorKind::Unsupported { feature, reason }.into())
    }

    /// Builds an endpoint that is logical and shareable, except where there is a reason why not.
    fn attempt(&self, fabric: Result<()>, not_shareable: Option<Error>) -> Result<Endpoint<T>> {
        let device = &self.device;
        let shareable = not_shareable.is_none();
        let mut properties = fabric.is_ok().then(|| properties(device, shareable));
        let domain = self.domain.and_then(|domain| device.localized(domain));
        let placement = Placement { domain, shareable };
        let granularity = Mapping::granularity(device, placement)?;
        let layout = self.layout(properties.as_ref(), granularity)?;
        let size = layout.size as usize;
        let chunks = [Chunk { size, placement }];

        let heap = device.heap()?;
        let mut backing = Backing {
            id: None,
            memory: heap.with_room(device, size, || Mapping::new(device, &chunks, granularity))?,
        };
        let mut raw_id = 0;
        if let Some(properties) = &mut properties {
            properties.size = layout.size;
            let id = backing.id.insert(Id::create(device, properties)?);
            id.wait_until_ready(self.deadline)?;
            // SAFETY: it is ready, it and the memory have this size, and `Backing` tears it down.
            unsafe { id.bind(device, &backing.memory, layout.size) }?;
            raw_id = id.raw();
        }

        let region = Region {
            address: backing.memory.address(),
            kind: if fabric.is_ok() {
                Kind::Bound
            } else {
                Kind::Device
            },
            tracked: Tracked::new(device.driver(), backing),
            device: device.clone(),
        };
        heap.prepare(&region, size)?;
        Ok(Endpoint {
            owner: Arc::new(Owner {
                region,
                layout,
                id: fabric.map(|()| raw_id),
                forced: self.transport,
                not_shareable,
                export: Default::default(),
                mapped_by: Default::default(),
            }),
            _element: PhantomData,
        })
    }

    fn layout(
        &self,
        properties: Option<&CUlogicalEndpointProp>,
        granularity: usize,
    ) -> Result<Layout> {
        let (mut alignment, mut limit) = (1, isize::MAX as u64);
        if let Some(properties) = properties {
            let context = self.device.context()?;
            let cuda = context.primary.enter()?;
            // SAFETY: the pointers are to live values.
            unsafe { cuda.cuLogicalEndpointGetLimits(&mut alignment, &mut limit, properties) }?;
        }

        let (len, element_size) = (self.len as u64, size_of::<T>() as u64);
        let bytes = Layout::needed(len, element_size, DEFAULT_SIGNALS)
            .checked_next_multiple_of(common_multiple(alignment, granularity as u64))
            .unwrap_or(u128::MAX);
        if bytes > u128::from(limit) {
            return Err(ErrorKind::TooLarge {
                what: "an endpoint",
                len: self.len,
                bytes,
                limit,
            }
            .into());
        }
        Ok(Layout {
            len,
            element_size,
            signals: DEFAULT_SIGNALS,
            size: bytes as u64,
        })
    }
}

/// All but the size, which depends on the limits that these decide.
fn properties(device: &Device, shareable: bool) -> CUlogicalEndpointProp {
    let counted = CUlogicalEndpointFlag::CU_LOGICAL_ENDPOINT_FLAG_COUNTED_OPS;
    CUlogicalEndpointProp {
        type_: CUlogicalEndpointType::CU_LOGICAL_ENDPOINT_TYPE_UNICAST,
        u: CUlogicalEndpointProp_u {
            unicast: CUlogicalEndpointProp_u_unicast {
                device: device.raw(),
            },
        },
        size: 0,
        ipcHandleTypes: if shareable { FABRIC_HANDLE.0 } else { 0 },
        flags: if device.capabilities().counted_operations() {
            counted.0
        } else {
            0
        },
    }
}

pub(super) fn require_fabric(device: &Device) -> Result<()> {
    if device.capabilities().fabric() {
        return Ok(());
    }
    device
        .driver()
        .require(FABRIC, Capabilities::FABRIC_SINCE)?;
    let reason =
        format!("{device} has no logical endpoints, which need Blackwell or later on NVLink");
    Err(ErrorKind::Unsupported {
        feature: FABRIC,
        reason,
    }
    .into())
}

/// Whether a private endpoint may work where a shareable one failed so. Only shareable memory
/// involves the IMEX daemon, so a sick daemon must not stop a program of one process.
fn refuses_sharing(error: &Error) -> bool {
    let sick_daemon = matches!(
        *error.kind(),
        ErrorKind::Driver { function: "cuMemCreate", code } if code.is_retryable() || code == Code::ILLEGAL_STATE
    );
    sick_daemon || error.is(Code::NOT_PERMITTED) || error.is(Code::NOT_SUPPORTED)
}

impl Resource for Backing {
    fn close(&mut self) -> Result<()> {
        let torn_down = match &mut self.id {
            Some(id) => id.tear_down(Some(&mut self.memory)),
            None => Ok(()),
        };
        torn_down.and(self.memory.close())
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

impl<T: Pod> fmt::Debug for EndpointBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EndpointBuilder")
            .field("device", &self.device)
            .field("len", &self.len)
            .field("deadline", &self.deadline)
            .field("transport", &self.transport)
            .field("shareable", &self.shareable)
            .field("domain", &self.domain)
            .finish()
    }
}
