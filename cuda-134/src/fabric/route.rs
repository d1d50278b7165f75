//! How a GPU addresses an endpoint: by pointer, or by id over the fabric.

use std::fmt;

/// How a connection moves data. The same calls work over both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// Compute Fabric Transport: `fabric.*` instructions on a logical endpoint.
    Fabric,
    /// Pointers, into a peer's mapped memory or the GPU's own.
    Mapped,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fabric => "fabric",
            Self::Mapped => "mapped",
        })
    }
}

/// A transport, with what a kernel needs to address one endpoint over it.
///
/// No `match` on it has a wildcard arm, so a new route fails to compile until it is handled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// The endpoint's memory is mapped at `address`. `atomics` says whether the hardware link to it
    /// has native atomics.
    Pointer { address: u64, atomics: bool },
    /// Fabric operations on a unicast logical endpoint, in which the memory is bound from `start` on.
    Unicast { id: u32, start: u64 },
    /// Fabric operations on a multicast logical endpoint, which reach every replica.
    Multicast { id: u32 },
}

impl Route {
    /// Its number in the kernels: `detail::Route` in `views.cuh`.
    #[inline]
    pub(super) fn code(self) -> u8 {
        match self {
            Self::Pointer { .. } => 1,
            Self::Unicast { .. } => 2,
            Self::Multicast { .. } => 3,
        }
    }

    #[inline]
    pub(super) fn transport(self) -> Transport {
        match self {
            Self::Pointer { .. } => Transport::Mapped,
            Self::Unicast { .. } | Self::Multicast { .. } => Transport::Fabric,
        }
    }

    /// The logical endpoint's id in this process, if the route is over the fabric.
    #[inline]
    pub(super) fn id(self) -> Option<u32> {
        match self {
            Self::Pointer { .. } => None,
            Self::Unicast { id, .. } | Self::Multicast { id } => Some(id),
        }
    }

    /// How a kernel names the byte at `offset` in the endpoint: by its address, or by an offset.
    #[inline]
    pub(super) fn at(self, offset: u64) -> u64 {
        match self {
            Self::Pointer { address, .. } => address.wrapping_add(offset),
            Self::Unicast { start, .. } => start.wrapping_add(offset),
            Self::Multicast { .. } => offset,
        }
    }

    /// Whether reductions and signals work over it.
    #[inline]
    pub(super) fn has_atomics(self) -> bool {
        match self {
            Self::Pointer { atomics, .. } => atomics,
            Self::Unicast { .. } | Self::Multicast { .. } => true,
        }
    }
}
