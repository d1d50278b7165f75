//! An endpoint as one GPU reaches it, and ranges of it.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;

use super::owner::Owner;
use crate::device::Device;
use crate::error::Result;
use crate::memory::{Region, Span, sealed};
use crate::stream::Tracked;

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

#[derive(Clone, Copy)]
pub(super) enum Route {
    Fabric { id: u32 },
    Mapped { address: u64, atomics: bool },
}

#[derive(Clone)]
pub(super) struct Link {
    pub(super) route: Route,
    /// The endpoint's elements.
    pub(super) len: usize,
    pub(super) holds: Holds,
    pub(super) device: Device,
}

#[derive(Clone)]
pub(super) enum Holds {
    /// An endpoint of this process.
    Owner(Arc<Owner>),
    /// An id for another's.
    Import(Arc<Tracked>),
}

impl Link {
    /// The endpoint's memory, if it is in this process.
    #[inline]
    pub(super) fn region(&self) -> Option<&Region> {
        match &self.holds {
            Holds::Owner(owner) => Some(&owner.region),
            Holds::Import(_) => None,
        }
    }

    #[inline]
    pub(super) fn tracked(&self) -> &Tracked {
        match &self.holds {
            Holds::Owner(owner) => &owner.region.tracked,
            Holds::Import(tracked) => tracked,
        }
    }
}

/// The far side of a put, get or reduce: a [`Peer`], a [`PeerSlice`], or a reference to one. The
/// trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a connection to an endpoint that holds `{T}`",
    note = "pass a `Peer<{T}>` from `Endpoint::connect`, or a slice of one"
)]
pub trait Remote<T: Pod>: sealed::Sealed {
    /// All of it.
    fn as_peer_slice(&self) -> PeerSlice<'_, T>;
}

impl<T: Pod, R: Remote<T> + ?Sized> Remote<T> for &R {
    #[inline]
    fn as_peer_slice(&self) -> PeerSlice<'_, T> {
        (**self).as_peer_slice()
    }
}

/// A connection from one GPU to an endpoint, from [`Endpoint::connect`](crate::Endpoint::connect)
/// or [`Peer::import`]. Clones are cheap.
///
/// ```
/// # use cuda_134::{Driver, Endpoint, Transport, sim::Machine};
/// # let driver = Driver::simulated(&Machine::gb200())?;
/// # let (a, b) = (driver.device(0)?, driver.device(1)?);
/// let peer = Endpoint::<u8>::new(&b, 100)?.connect(&a)?; // it keeps the endpoint alive
/// assert_eq!(peer.transport(), Transport::Fabric);
///
/// let stream = a.stream()?;
/// let (sent, fetched) = (stream.upload(b"abc")?, a.alloc::<u8>(5)?);
/// stream.put(&sent, peer.slice(41..44)?)?;
/// stream.get(peer.slice(40..45)?, &fetched)?;
/// assert_eq!(stream.download(&fetched)?, b"\0abc\0");
/// # Ok::<(), cuda_134::Error>(())
/// ```
#[derive(Clone)]
pub struct Peer<T: Pod> {
    link: Link,
    _element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Peer<T> {
    pub(super) fn new(link: Link) -> Self {
        Self {
            link,
            _element: PhantomData,
        }
    }

    /// How many elements the endpoint has.
    pub fn len(&self) -> usize {
        self.link.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The GPU whose streams may use this connection.
    pub fn device(&self) -> &Device {
        &self.link.device
    }

    /// The transport in use.
    pub fn transport(&self) -> Transport {
        match self.link.route {
            Route::Fabric { .. } => Transport::Fabric,
            Route::Mapped { .. } => Transport::Mapped,
        }
    }

    /// A part of the endpoint, or [`ErrorKind::OutOfRange`](crate::ErrorKind::OutOfRange).
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<PeerSlice<'_, T>> {
        self.as_peer_slice().part("an endpoint", range)
    }

    /// Waits for this process's work on the endpoint, and gives up the connection. If nothing else
    /// holds the endpoint or the import, it is torn down, and an error in that is returned.
    pub fn close(self) -> Result<()> {
        let waited = self.link.tracked().wait();
        let last = match self.link.holds {
            Holds::Owner(owner) => Arc::into_inner(owner).map(|owner| owner.region.tracked),
            Holds::Import(tracked) => Arc::into_inner(tracked),
        };
        waited.and(last.map_or(Ok(()), Tracked::close))
    }
}

impl<T: Pod> sealed::Sealed for Peer<T> {}

impl<T: Pod> Remote<T> for Peer<T> {
    #[inline]
    fn as_peer_slice(&self) -> PeerSlice<'_, T> {
        PeerSlice {
            link: &self.link,
            span: Span::whole(self.link.len),
            _element: PhantomData,
        }
    }
}

impl<T: Pod> fmt::Debug for Peer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peer")
            .field("device", self.device())
            .field("len", &self.len())
            .field("transport", &self.transport())
            .finish_non_exhaustive()
    }
}

/// A range of a [`Peer`].
#[derive(Clone, Copy)]
pub struct PeerSlice<'a, T: Pod> {
    pub(super) link: &'a Link,
    pub(super) span: Span,
    _element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> PeerSlice<'_, T> {
    /// How many elements it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.span.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A part of it, or [`ErrorKind::OutOfRange`](crate::ErrorKind::OutOfRange).
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.part("an endpoint's slice", range)
    }

    /// The elements before `middle`, and the rest.
    pub fn split_at(&self, middle: usize) -> Result<(Self, Self)> {
        Ok((self.slice(..middle)?, self.slice(middle..)?))
    }

    #[inline]
    fn part(&self, what: &'static str, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(Self {
            span: self.span.slice(what, range)?,
            ..*self
        })
    }
}

impl<T: Pod> sealed::Sealed for PeerSlice<'_, T> {}

impl<T: Pod> Remote<T> for PeerSlice<'_, T> {
    #[inline]
    fn as_peer_slice(&self) -> PeerSlice<'_, T> {
        *self
    }
}

impl<T: Pod> fmt::Debug for PeerSlice<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeerSlice")
            .field("device", &self.link.device)
            .field("start", &self.span.start)
            .field("len", &self.len())
            .finish()
    }
}
