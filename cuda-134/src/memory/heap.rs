//! Where a GPU's buffers come from: pools of our own, on a stream that runs nothing else.
//!
//! `cuMemFree` waits for the whole GPU, which a drop must not, and the default pool is shared with
//! other libraries.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use cuda_sys_134::{Api, CUmemAllocationType, CUmemPool_attribute, CUmemPoolProps, CUmemoryPool};
use once_cell::sync::OnceCell;

use super::mapping::location;
use super::{Kind, Region};
use crate::context::{Owned, Scope};
use crate::device::{Device, Slot};
use crate::driver::Timeline;
use crate::error::{Code, ErrorKind, Result};
use crate::stream::{Queue, Resource};

/// Freed memory up to this size is kept, so that short-lived buffers need no new mappings.
const KEPT_BYTES: u64 = 64 << 20;

pub(crate) struct Heap {
    /// For the whole GPU, and then for each locality domain.
    pools: Box<[OnceCell<Owned<CUmemoryPool>>]>,
    queue: Arc<Queue>,
}

struct Allocation {
    heap: Arc<Heap>,
    /// None when there is nothing to free.
    address: Option<u64>,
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
            self.context()?
                .primary
                .enter()?
                .cuMemGetInfo(&mut free, &mut total)
        }?;
        Ok(MemoryInfo { free, total })
    }
    pub(crate) fn heap(&self) -> Result<Arc<Heap>> {
        self.cached(Slot::Heap, || {
            let context = self.context()?;
            Ok(Heap {
                pools: (0..=self.capabilities().locality_domains())
                    .map(|_| OnceCell::new())
                    .collect(),
                queue: Queue::new(Arc::clone(&context), &context.primary)?,
            })
        })
    }
}

fn create_pool(
    device: &Device,
    domain: Option<usize>,
    primary: &Arc<Scope>,
) -> Result<Owned<CUmemoryPool>> {
    let properties = CUmemPoolProps {
        allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        location: location(device, domain)?,
        ..Default::default()
    };
    let cuda = primary.enter()?;
    let mut raw = ptr::null_mut();
    let mut kept = KEPT_BYTES;
    // SAFETY: the pointers are to live locals, and the threshold is a 64-bit attribute. A pool may
    // be destroyed at any time.
    unsafe {
        cuda.cuMemPoolCreate(&mut raw, &properties)?;
        let pool = Owned::new(primary, raw, Api::cuMemPoolDestroy);
        cuda.cuMemPoolSetAttribute(
            raw,
            CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
            (&raw mut kept).cast(),
        )?;
        Ok(pool)
    }
}

impl Heap {
    /// Queues an allocation. It may be used once [`prepare`](Self::prepare) has returned.
    pub(super) fn allocate(
        self: &Arc<Self>,
        device: &Device,
        bytes: usize,
        domain: Option<usize>,
    ) -> Result<Region> {
        let mut address = 0;
        if bytes != 0 {
            let pool = self.pools[domain.map_or(0, |domain| domain + 1)]
                .get_or_try_init(|| create_pool(device, domain, self.queue.scope()))?;
            self.with_room(device, bytes, || {
                self.queue.enqueue([], |turn| {
                    // SAFETY: the pointer is to a live integer, and the pool is live.
                    turn.call(|cuda, stream| unsafe {
                        cuda.cuMemAllocFromPoolAsync(&mut address, bytes, pool.raw(), stream)
                    })
                })
            })?;
        }
        let allocation = Allocation {
            heap: Arc::clone(self),
            address: (bytes != 0).then_some(address),
        };
        Ok(Region::new(device, address, Kind::Device, allocation))
    }

    /// Zeroes these `bytes` of a new region, and waits until any stream may use it.
    pub(crate) fn prepare(&self, region: &Region, bytes: Range<usize>) -> Result<()> {
        if !bytes.is_empty() {
            self.queue.enqueue([&*region.tracked], |turn| {
                // SAFETY: the range is within the region, which the queue keeps until it is done.
                turn.call(|cuda, stream| unsafe {
                    cuda.cuMemsetD8Async(
                        region.address + bytes.start as u64,
                        0,
                        bytes.len(),
                        stream,
                    )
                })?;
                region.after_writes(turn)
            })?;
        }
        self.queue.wait()
    }

    /// Runs an allocation of `bytes`. If memory is short, it waits for what has been dropped to
    /// come free, and tries once more.
    pub(crate) fn with_room<R>(
        &self,
        device: &Device,
        bytes: usize,
        allocate: impl FnMut() -> Result<R>,
    ) -> Result<R> {
        let trim = || {
            self.queue.wait()?;
            let cuda = self.queue.scope().enter()?;
            for pool in self.pools.iter().filter_map(OnceCell::get) {
                // SAFETY: the pool is live.
                unsafe { cuda.cuMemPoolTrimTo(pool.raw(), 0) }?;
            }
            Ok(())
        };
        device
            .driver()
            .reaper()
            .with_room(trim, allocate)
            .map_err(|error| {
                if error.is(Code::OUT_OF_MEMORY) {
                    let device = device.ordinal();
                    ErrorKind::OutOfMemory { bytes, device }.into()
                } else {
                    error
                }
            })
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // Only frees can be queued still, and they should land before the context is released.
        let _ = self.queue.wait();
    }
}

impl Resource for Allocation {
    fn close(&mut self) -> Result<()> {
        let Some(address) = self.address.take() else {
            return Ok(());
        };
        self.heap.queue.enqueue([], |turn| {
            let _entered = self.heap.queue.scope().enter_to_free();
            // SAFETY: it came from this stream, and `Tracked` frees only after the last use.
            turn.call_without_context(|cuda, stream| unsafe {
                cuda.cuMemFreeAsync(address, stream)
            })
        })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let _ = self.close();
    }
}
