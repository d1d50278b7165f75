//! Where a GPU's buffers come from, and the stream that zeroes them.
//!
//! That stream never waits for a peer, but the driver may put it in one hardware queue with a stream that
//! is waiting for a peer. A host that waited for it might then never send what the peer needs. So
//! a buffer's allocation only queues the zeroing, and each stream waits for that at its first use.

use std::ops::Range;
use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::plain::PlainAllocator;
use super::pool::Pool;
use super::{Kind, Region};
use crate::device::{Device, Slot};
use crate::driver::{Kept, QueuedWork};
use crate::error::{Code, ErrorKind, Result};
use crate::stream::{Operand, Queue};

/// About this much freed memory is kept, so that short-lived buffers need no new mappings.
pub(super) const KEPT_BYTES: usize = 64 << 20;

pub(crate) struct Heap {
    source: Source,
    pub(super) queue: Arc<Queue>,
}

enum Source {
    /// For the whole GPU, and then for each locality domain.
    Pools(Box<[OnceCell<Arc<Pool>>]>),
    Plain(Arc<PlainAllocator>),
}

/// What a new buffer holds.
#[derive(Clone, Copy)]
pub(crate) enum Contents<'a> {
    Zeros,
    /// The caller overwrites all of it on this stream, and orders every other use after that.
    WrittenOn(&'a Arc<Queue>),
}

/// How much of a GPU's memory this process can have, in bytes. Under a cgroup's limit both figures
/// respect it, and an MPS limit lowers the free one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryInfo {
    /// What is not allocated now.
    pub free: usize,
    /// All of it.
    pub total: usize,
}

impl Device {
    /// How much memory there is, and how much is free.
    #[doc(alias = "cuMemGetInfo")]
    pub fn memory_info(&self) -> Result<MemoryInfo> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to live integers.
        unsafe {
            self.state()?
                .primary
                .enter()?
                .cuMemGetInfo(&mut free, &mut total)
        }?;
        Ok(MemoryInfo { free, total })
    }

    pub(crate) fn heap(&self) -> Result<Arc<Heap>> {
        self.cached(Slot::Heap, || {
            let (state, capabilities) = (self.state()?, self.capabilities());
            let source = if capabilities.memory_pools {
                let pools = 0..=capabilities.locality_domains();
                Source::Pools(pools.map(|_| OnceCell::new()).collect())
            } else {
                Source::Plain(PlainAllocator::new(self, &state.primary))
            };
            let queue = Queue::new(self, &state.primary, "allocations")?;
            Ok(Heap { source, queue })
        })
    }
}

impl Heap {
    /// Allocates a buffer's memory, without waiting for the GPU unless memory is short.
    pub(super) fn allocate(
        &self,
        device: &Device,
        bytes: usize,
        domain: Option<usize>,
        contents: Contents<'_>,
    ) -> Result<Region> {
        if bytes == 0 {
            return Ok(Region::new(device, 0, Kind::Device, Kept(())));
        }
        let pools = match &self.source {
            Source::Pools(pools) => pools,
            Source::Plain(_) if domain.is_some() => {
                return Err(device.lacks_memory("a buffer in a locality domain", "memory pools"));
            }
            Source::Plain(allocator) => {
                let block = self.with_room(device, bytes, || allocator.allocate(bytes))?;
                let region = Region::new(device, block.address, Kind::Device, block);
                if let Contents::Zeros = contents {
                    self.zero_before_use(&region, bytes)?;
                }
                return Ok(region);
            }
        };
        let pool = pools[domain.map_or(0, |domain| domain + 1)]
            .get_or_try_init(|| Pool::new(device, domain, &self.queue))?;
        let queue = match contents {
            Contents::Zeros => &self.queue,
            Contents::WrittenOn(queue) => queue,
        };
        let region = self.with_room(device, bytes, || pool.allocate(device, bytes, queue))?;
        if let Contents::Zeros = contents {
            // It is freed on the stream that zeroes it, so a drop or a close need not wait.
            self.zero(&region, 0..bytes, None)?;
            region.tracked.first_use_follows(&self.queue)?;
        }
        Ok(region)
    }

    /// Zeroes the first `bytes` of a new region that only streams of this process can reach. Each of
    /// those waits for the zeros, and the host does not.
    pub(crate) fn zero_before_use(&self, region: &Region, bytes: usize) -> Result<()> {
        self.zero(region, 0..bytes, Some(region.tracked.written()))?;
        region.tracked.first_use_follows(&self.queue)
    }

    /// Zeroes these `bytes` of a new region, and waits until anything may use it, a peer included.
    pub(crate) fn prepare(&self, region: &Region, bytes: Range<usize>) -> Result<()> {
        self.zero(region, bytes, Some(region.tracked.written()))?;
        self.queue.wait()
    }

    /// `kept` is the region's, unless the region is freed on the heap's stream.
    fn zero(&self, region: &Region, bytes: Range<usize>, kept: Option<Operand<'_>>) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.queue.enqueue(kept, |submission| {
            let start = region.address + bytes.start as u64;
            // SAFETY: the range is within the region, which is freed only after this has run.
            submission.call(|cuda, stream| unsafe {
                cuda.cuMemsetD8Async(start, 0, bytes.len(), stream)
            })?;
            region.after_writes(submission)?;
            submission.make_owed_release()
        })
    }

    /// Runs an allocation of `bytes`. While memory is short, it waits for dropped memory of this GPU to
    /// come free, if there is enough of that to help.
    pub(crate) fn with_room<R>(
        &self,
        device: &Device,
        bytes: usize,
        allocate: impl FnMut() -> Result<R>,
    ) -> Result<R> {
        let could_suffice = |dropped: usize| {
            let unused = self.unused(device).unwrap_or(usize::MAX);
            unused.saturating_add(dropped) >= bytes
        };
        let (reaper, supply) = (device.driver().reaper(), self.queue.context().memory());
        reaper
            .with_room(supply, could_suffice, || self.trim(), allocate)
            .map_err(|error| {
                if error.is(Code::OUT_OF_MEMORY) {
                    let device = device.ordinal();
                    ErrorKind::OutOfMemory { bytes, device }.into()
                } else {
                    error
                }
            })
    }

    /// Gives the driver all the freed memory that has been kept.
    fn trim(&self) -> Result<()> {
        self.queue.wait()?;
        match &self.source {
            Source::Pools(_) => self.pools().try_for_each(Pool::trim),
            Source::Plain(allocator) => allocator.trim(),
        }
    }

    /// The GPU's free memory, and what its allocators have taken that no buffer has.
    fn unused(&self, device: &Device) -> Result<usize> {
        let slack = match &self.source {
            Source::Pools(_) => self.pools().map(Pool::slack).sum::<Result<usize>>()?,
            Source::Plain(allocator) => allocator.slack(),
        };
        Ok(device.memory_info()?.free + slack)
    }

    fn pools(&self) -> impl Iterator<Item = &Pool> {
        let pools = match &self.source {
            Source::Pools(pools) => &pools[..],
            Source::Plain(_) => &[],
        };
        pools.iter().filter_map(OnceCell::get).map(Arc::as_ref)
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // A queue must be idle when it is dropped, and no `Stream` parks this one.
        let _ = self.queue.wait();
    }
}
