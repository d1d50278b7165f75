//! A way from one GPU to an endpoint, without its element type.

use std::sync::Arc;

use super::layout::Layout;
use super::owner::Owner;
use crate::device::Device;
use crate::error::Result;
use crate::memory::Region;
use crate::stream::Tracked;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    Pointer { address: u64, atomics: bool },
    Unicast { id: u32 },
    Multicast { id: u32 },
}

impl Route {
    /// `detail::Route` of the device header.
    #[inline]
    pub(super) fn code(self) -> u8 {
        match self {
            Self::Pointer { .. } => 1,
            Self::Unicast { .. } => 2,
            Self::Multicast { .. } => 3,
        }
    }

    #[inline]
    pub(super) fn id(self) -> Option<u32> {
        match self {
            Self::Pointer { .. } => None,
            Self::Unicast { id } | Self::Multicast { id } => Some(id),
        }
    }

    /// How a kernel names `offset` in the endpoint.
    #[inline]
    pub(super) fn at(self, offset: u64) -> u64 {
        match self {
            Self::Pointer { address, .. } => address + offset,
            Self::Unicast { .. } | Self::Multicast { .. } => offset,
        }
    }

    #[inline]
    pub(super) fn has_atomics(self) -> bool {
        !matches!(self, Self::Pointer { atomics: false, .. })
    }
}

#[derive(Clone)]
pub(crate) struct Link {
    pub(super) route: Route,
    pub(super) layout: Layout,
    /// Whether operations on it can count their own bytes.
    pub(super) counted: bool,
    pub(crate) holds: Holds,
    pub(super) device: Device,
}

#[derive(Clone)]
pub(crate) enum Holds {
    /// A unicast endpoint of this process.
    Owner(Arc<Owner>),
    /// An id through which other processes' memory may be reached.
    Id(Arc<Tracked>),
}

impl Link {
    /// The memory of a unicast endpoint of this process.
    #[inline]
    pub(super) fn region(&self) -> Option<&Region> {
        match &self.holds {
            Holds::Owner(owner) => Some(&owner.region),
            Holds::Id(_) => None,
        }
    }

    #[inline]
    pub(crate) fn tracked(&self) -> &Arc<Tracked> {
        match &self.holds {
            Holds::Owner(owner) => &owner.region.tracked,
            Holds::Id(tracked) => tracked,
        }
    }

    /// If nothing else holds what it leads to, waits for that and tears it down.
    pub(crate) fn close(self) -> Result<()> {
        let tracked = match self.holds {
            Holds::Owner(owner) => Arc::into_inner(owner).map(|owner| owner.region.tracked),
            Holds::Id(tracked) => Some(tracked),
        };
        tracked
            .and_then(Arc::into_inner)
            .map_or(Ok(()), Tracked::close)
    }
}
