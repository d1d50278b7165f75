//! Device memory that is lent to another library for as long as that library likes.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::foreign::check_lendable;
use super::{DeviceSlice, Local, Region, Span, sealed};
use crate::error::Result;
use crate::profiling::mark;
use crate::stream::Stream;

/// A range of device memory that stays allocated while this lives, from [`DeviceSlice::lease`].
///
/// It is the keep-alive of a framework's tensor that wraps our memory. This crate does not see that
/// framework's work, so [`Stream::fence`] has to separate it from transfers, and to follow the last
/// of it before the lease is dropped or its endpoint is [rebound](crate::Endpoint::rebind).
///
/// ```
/// # use cuda_134::{Driver, Endpoint, sim::Machine};
/// # let device = Driver::simulated(&Machine::gb200())?.device(0)?;
/// # let stream = device.stream()?;
/// let cache = Endpoint::<f32>::new(&device, 1024)?.local().lease()?;
/// let (pointer, len) = (cache.address(), cache.len()); // for the framework's tensor
/// // The framework queues its kernels on the stream, and then:
/// stream.fence(&cache)?;
/// # Ok::<(), cuda_134::Error>(())
/// ```
#[must_use = "it keeps the memory only while it lives"]
pub struct Lease<T: Pod> {
    region: Region,
    span: Span,
    is_whole: bool,
    _element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> DeviceSlice<'_, T> {
    /// Keeps its memory allocated, and gives out its address. Meanwhile the `close` of its buffer or
    /// endpoint gives [`ErrorKind::StillInUse`](crate::ErrorKind::StillInUse).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::RawHandle`](crate::ErrorKind::RawHandle) for managed or pinned memory.
    pub fn lease(&self) -> Result<Lease<T>> {
        check_lendable(self.region)?;
        self.region.tracked.check_open()?;
        Ok(Lease {
            region: self.region.at(self.region.address),
            span: self.span,
            is_whole: self.is_whole,
            _element: PhantomData,
        })
    }
}

impl<T: Pod> Lease<T> {
    /// The `CUdeviceptr` of its first element.
    pub fn address(&self) -> u64 {
        self.as_slice().address()
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.span.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl Stream {
    /// Separates another library's work on `memory`, on this stream, from this crate's transfers.
    ///
    /// Later transfers and signals see what that library has written so far, and its later work sees
    /// what peers have written. The memory outlives the work that is on the stream now, and a graph
    /// that captures the call. Call it before that library's first use too: a new buffer may not have
    /// been zeroed yet.
    ///
    /// It launches two one-thread kernels for memory that the fabric reaches, and none for any other.
    pub fn fence<T: Pod>(&self, memory: impl Local<T>) -> Result<()> {
        mark!("fence {} B", memory.as_slice().bytes());
        let region = memory.as_slice().region;
        self.check_lent(region)?;
        self.touch(region, |region, submission| match region.fenced() {
            true => submission.fence_both_ways(),
            false => Ok(()),
        })
    }
}

impl<T: Pod> sealed::Sealed<T> for Lease<T> {}

impl<T: Pod> Local<T> for Lease<T> {
    #[inline]
    fn as_slice(&self) -> DeviceSlice<'_, T> {
        DeviceSlice::within(&self.region, self.span, self.is_whole)
    }
}

impl<T: Pod> fmt::Debug for Lease<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&self.as_slice()).finish()
    }
}
