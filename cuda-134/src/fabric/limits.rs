//! What the driver allows an endpoint of a given description.

use bytemuck::Pod;
use cuda_sys_134::{
    CUlogicalEndpointFlag as Flag, CUlogicalEndpointProp, CUlogicalEndpointProp_u_multicast,
    CUlogicalEndpointProp_u_unicast, CUlogicalEndpointType as Type,
};

use super::id::{FABRIC_HANDLE, refuses_sharing};
use super::layout::{Layout, common_multiple};
use crate::device::{Capabilities, Device};
use crate::error::{ErrorKind, Result};
use crate::memory::{Mapping, Placement, Sharing};

pub(super) const FABRIC: &str = "Compute Fabric Transport";

/// The sizes that an endpoint and its bindings may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "cuLogicalEndpointGetLimits")]
pub struct EndpointLimits {
    alignment: u64,
    max_size: u64,
}

impl EndpointLimits {
    /// What the size of each binding is a multiple of, in bytes. It covers the driver's bind
    /// alignment and its allocation granularity.
    pub fn alignment(&self) -> usize {
        self.alignment as usize
    }

    /// The most bytes in one endpoint, its signal slots included.
    pub fn max_size(&self) -> usize {
        self.max_size as usize
    }

    /// For an endpoint with these properties or, with none, for memory that is only mapped.
    pub(super) fn query(
        device: &Device,
        properties: Option<&CUlogicalEndpointProp>,
        placement: Placement,
    ) -> Result<Self> {
        let (mut alignment, mut max_size) = (1, isize::MAX as u64);
        if let Some(properties) = properties {
            let context = device.context()?;
            let cuda = context.primary.enter()?;
            // SAFETY: the pointers are to live values.
            unsafe { cuda.cuLogicalEndpointGetLimits(&mut alignment, &mut max_size, properties) }?;
        }
        let granularity = Mapping::granularity(device, placement)? as u64;
        let alignment = u64::try_from(common_multiple(alignment, granularity)).unwrap_or(u64::MAX);
        Ok(Self {
            alignment,
            max_size,
        })
    }

    /// The smallest layout for `len` elements and their signals.
    pub(super) fn layout<T: Pod>(&self, len: usize, signals: u32) -> Result<Layout> {
        let element_size = size_of::<T>() as u64;
        let bytes = Layout::needed(len as u64, element_size, signals)
            .max(1)
            .checked_next_multiple_of(self.alignment.into())
            .unwrap_or(u128::MAX);
        if bytes > u128::from(self.max_size) {
            let (what, limit) = ("an endpoint", self.max_size);
            return Err(ErrorKind::TooLarge {
                what,
                len,
                bytes,
                limit,
            }
            .into());
        }
        Ok(Layout {
            len: len as u64,
            element_size,
            signals,
            size: bytes as u64,
        })
    }
}

impl Device {
    /// The limits of the endpoints that [`Endpoint::new`](crate::Endpoint::new) makes on it.
    pub fn endpoint_limits(&self) -> Result<EndpointLimits> {
        let capabilities = self.capabilities();
        let query = |shareable| {
            let properties = capabilities.fabric().then(|| unicast(self, shareable));
            let placement = Placement {
                domain: None,
                sharing: Sharing::by_fabric(shareable),
            };
            EndpointLimits::query(self, properties.as_ref(), placement)
        };
        let shareable = capabilities.shareable_endpoints();
        match query(shareable) {
            // The endpoint then falls back to being private.
            Err(error) if shareable && refuses_sharing(&error) => query(false),
            limits => limits,
        }
    }

    /// The limits of a multicast endpoint of `members` GPUs, of which this is one.
    pub fn multicast_limits(&self, members: u32) -> Result<EndpointLimits> {
        require_multicast(self)?;
        let capabilities = self.capabilities();
        let shareable = capabilities.shareable_endpoints();
        let properties = multicast(members, shareable, capabilities.counted_operations());
        EndpointLimits::query(
            self,
            Some(&properties),
            Placement {
                domain: None,
                sharing: Sharing::by_fabric(shareable),
            },
        )
    }
}

// The properties leave out the size, which depends on the limits that they decide.

pub(super) fn unicast(device: &Device, shareable: bool) -> CUlogicalEndpointProp {
    let mut properties = properties(shareable, device.capabilities().counted_operations());
    properties.type_ = Type::CU_LOGICAL_ENDPOINT_TYPE_UNICAST;
    properties.u.unicast = CUlogicalEndpointProp_u_unicast {
        device: device.raw(),
    };
    properties
}

pub(super) fn multicast(members: u32, shareable: bool, counted: bool) -> CUlogicalEndpointProp {
    let mut properties = properties(shareable, counted);
    properties.type_ = Type::CU_LOGICAL_ENDPOINT_TYPE_MULTICAST;
    properties.u.multicast = CUlogicalEndpointProp_u_multicast {
        numDevices: members,
    };
    properties
}

fn properties(shareable: bool, counted: bool) -> CUlogicalEndpointProp {
    CUlogicalEndpointProp {
        ipcHandleTypes: if shareable { FABRIC_HANDLE.0 } else { 0 },
        flags: if counted {
            Flag::CU_LOGICAL_ENDPOINT_FLAG_COUNTED_OPS.0
        } else {
            0
        },
        ..Default::default()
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

pub(crate) fn require_multicast(device: &Device) -> Result<()> {
    let reason = match require_fabric(device) {
        Ok(()) if device.capabilities().multicast() => return Ok(()),
        Ok(()) => format!("{device} has unicast endpoints only; multicast needs NVLink switches"),
        Err(error) => error.to_string(),
    };
    Err(ErrorKind::Unsupported {
        feature: "multicast",
        reason,
    }
    .into())
}
