//! An endpoint as one GPU reaches it, and ranges of it.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use bytemuck::Pod;

use super::Connection;
use super::operand::{AsRemoteRange, Remote, RemoteRange, Target, Unicast};
use super::signal::Signal;
use crate::device::Device;
use crate::error::Result;
use crate::fabric::route::Transport;
use crate::memory::Span;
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
    connection: Connection,
    _element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Peer<T> {
    pub(super) fn new(connection: Connection) -> Self {
        Self {
            connection,
            _element: PhantomData,
        }
    }

    /// How many elements the endpoint has.
    pub fn len(&self) -> usize {
        self.connection.layout.len as usize
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The GPU whose streams may use this connection.
    pub fn device(&self) -> &Device {
        &self.connection.device
    }

    /// The transport in use.
    pub fn transport(&self) -> Transport {
        self.remote_range().0.transport()
    }

    /// Why that transport was chosen, in words.
    pub fn transport_reason(&self) -> &str {
        &self.connection.reason
    }

    /// The endpoint's id in this process, over the fabric.
    pub fn id(&self) -> Option<u32> {
        self.connection.route.id()
    }

    /// One of the endpoint's signals, to raise.
    #[inline]
    pub fn signal(&self, index: u32) -> Result<Signal<'_>> {
        Signal::new(&self.connection, index)
    }

    /// A part of the endpoint, or [`ErrorKind::OutOfRange`](crate::ErrorKind::OutOfRange).
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<PeerSlice<'_, T>> {
        self.remote_range().0.part("an endpoint", range)
    }

    /// Waits for this process's work on the endpoint, and gives up the connection. If nothing else
    /// holds the endpoint or the import, it is torn down, and an error in that is returned.
    pub fn close(self) -> Result<()> {
        let waited = self.connection.tracked().wait();
        waited.and(self.connection.close())
    }
}

impl<T: Pod> AsRemoteRange<T> for Peer<T> {
    #[inline]
    fn remote_range(&self) -> RemoteRange<'_, T> {
        RemoteRange(PeerSlice::whole(&self.connection))
    }
}

impl<T: Pod> Target<T> for Peer<T> {}
impl<T: Pod> Remote<T> for Peer<T> {}
impl<T: Pod> Unicast for Peer<T> {}

impl<T: Pod> fmt::Debug for Peer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peer")
            .field("device", self.device())
            .field("len", &self.len())
            .field("transport", &self.transport())
            .finish_non_exhaustive()
    }
}

/// A range of a [`Peer`], or of one rank's part of a [`Window`](crate::Window).
#[derive(Clone, Copy)]
pub struct PeerSlice<'a, T: Pod> {
    pub(crate) connection: &'a Connection,
    pub(crate) span: Span,
    _element: PhantomData<fn(T) -> T>,
}

impl<'a, T: Pod> PeerSlice<'a, T> {
    #[inline]
    pub(crate) fn whole(connection: &'a Connection) -> Self {
        Self {
            connection,
            span: Span::whole(connection.layout.len as usize),
            _element: PhantomData,
        }
    }

    /// The transport in use.
    pub fn transport(&self) -> Transport {
        self.connection.route.transport()
    }

    /// Why it has that transport, in words.
    pub fn transport_reason(&self) -> &str {
        &self.connection.reason
    }

    /// The endpoint's id in this process, over the fabric. Its elements start at offset 0 of that.
    ///
    /// Windows that are made when the process has almost run out of ids share some, and give `None` for
    /// every rank. The device header reaches those like any other.
    pub fn id(&self) -> Option<u32> {
        (self.connection.route.id()).filter(|_| !self.connection.is_packed)
    }

    /// One of the endpoint's signals, to raise.
    #[inline]
    pub fn signal(&self, index: u32) -> Result<Signal<'a>> {
        Signal::new(self.connection, index)
    }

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

    /// The same bytes, as elements of `U`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Cast`](crate::ErrorKind::Cast) unless its size and its offset in the endpoint are
    /// multiples of `U`'s size.
    pub fn cast<U: Pod>(&self) -> Result<PeerSlice<'a, U>> {
        Ok(PeerSlice {
            connection: self.connection,
            span: self.span.cast::<T, U>()?,
            _element: PhantomData,
        })
    }

    /// As [`slice`](Self::slice), with `what` as the name of the whole in an error.
    #[inline]
    pub(crate) fn part(&self, what: &'static str, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(Self {
            span: self.span.slice(what, range)?,
            ..*self
        })
    }
}

impl<T: Pod> AsRemoteRange<T> for PeerSlice<'_, T> {
    #[inline]
    fn remote_range(&self) -> RemoteRange<'_, T> {
        RemoteRange(*self)
    }
}

impl<T: Pod> Target<T> for PeerSlice<'_, T> {}
impl<T: Pod> Remote<T> for PeerSlice<'_, T> {}
impl<T: Pod> Unicast for PeerSlice<'_, T> {}

impl<T: Pod> fmt::Debug for PeerSlice<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeerSlice")
            .field("device", &self.connection.device)
            .field("start", &self.span.start)
            .field("len", &self.len())
            .finish()
    }
}
