//! A stream-ordered memory pool of our own. The default pool is shared with other libraries.

use std::ptr;
use std::sync::{Arc, Mutex};

use cuda_sys_134::{
    Api, CUmemAllocationType, CUmemPool_attribute as Attribute, CUmemPoolProps, CUmemoryPool,
};

use super::heap::KEPT_BYTES;
use super::mapping::location;
use super::{Kind, Region};
use crate::context::{Context, OwnedHandle};
use crate::device::Device;
use crate::driver::{QueuedWork, Resource, Supply, lock};
use crate::error::Result;
use crate::stream::{Queue, Unreplayable};

/// The release threshold moves in steps of this size, so that most allocations leave it alone.
const THRESHOLD_STEP: usize = 8 << 20;

pub(super) struct Pool {
    raw: OwnedHandle<CUmemoryPool>,
    account: Mutex<Account>,
    /// The heap's stream, on which memory is freed.
    frees: Arc<Queue>,
}

#[derive(Default)]
struct Account {
    /// The bytes that are allocated, or being asked for. Impossible requests may wrap it for a moment.
    live: usize,
    /// The release threshold that the driver has.
    threshold: u64,
}

/// An allocation from a pool.
struct Pooled {
    /// None once it is freed.
    pool: Option<Arc<Pool>>,
    address: u64,
    bytes: usize,
}

impl Pool {
    pub(super) fn new(
        device: &Device,
        domain: Option<usize>,
        frees: &Arc<Queue>,
    ) -> Result<Arc<Self>> {
        let properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: location(device, domain)?,
            ..Default::default()
        };
        let cuda = frees.context().enter()?;
        let (mut raw, mut allowed) = (ptr::null_mut(), 0_i32);
        // SAFETY: the pointers are to live locals, and a reuse policy is an `int`. A pool may be
        // destroyed at any time.
        let raw = unsafe {
            cuda.cuMemPoolCreate(&mut raw, &properties)?;
            let pool = OwnedHandle::new(frees.context(), raw, Api::cuMemPoolDestroy);
            // Otherwise the driver may make a caller's stream wait for a free on the heap's.
            let policy = Attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES;
            cuda.cuMemPoolSetAttribute(raw, policy, (&raw mut allowed).cast())?;
            pool
        };
        Ok(Arc::new(Self {
            raw,
            account: Mutex::default(),
            frees: Arc::clone(frees),
        }))
    }

    /// Queues an allocation of `bytes`, which is not 0, on `queue`, a stream of `device`.
    pub(super) fn allocate(
        self: &Arc<Self>,
        device: &Device,
        bytes: usize,
        queue: &Arc<Queue>,
    ) -> Result<Region> {
        let allocated = self.update(|live| live.wrapping_add(bytes)).and_then(|()| {
            let _relaxed = self.context().cuda().relaxed()?;
            // Only a copy from the host allocates on a stream that can be captured.
            queue.enqueue_eager(&Unreplayable::HOST_COPY, [], |submission| {
                let mut address = 0;
                // SAFETY: the pointer is to a live integer, and the pool is live.
                submission.call(|cuda, stream| unsafe {
                    cuda.cuMemAllocFromPoolAsync(&mut address, bytes, self.raw.raw(), stream)
                })?;
                let pooled = Pooled {
                    pool: Some(Arc::clone(self)),
                    address,
                    bytes,
                };
                let region = Region::new(device, address, Kind::Device, pooled);
                // A free is on the heap's stream, and must not overtake an allocation on another.
                if !Arc::ptr_eq(queue, &self.frees) {
                    region.tracked.note_made_by(submission);
                }
                Ok(region)
            })
        });
        // The first error is the one that matters, and the next update mends the threshold.
        allocated.inspect_err(|_| _ = self.update(|live| live.wrapping_sub(bytes)))
    }

    /// Changes the count of live bytes. The driver's release threshold counts live memory too, so it
    /// follows that count, and the pool keeps about [`KEPT_BYTES`] of freed memory on top.
    fn update(&self, change: impl FnOnce(usize) -> usize) -> Result<()> {
        let mut account = lock(&self.account);
        account.live = change(account.live);
        let mut threshold =
            (account.live / THRESHOLD_STEP * THRESHOLD_STEP).saturating_add(KEPT_BYTES) as u64;
        if threshold != account.threshold {
            let attribute = Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            let cuda = self.context().enter()?;
            // SAFETY: the pool is live, and the threshold is a 64-bit attribute.
            unsafe {
                cuda.cuMemPoolSetAttribute(self.raw.raw(), attribute, (&raw mut threshold).cast())
            }?;
            account.threshold = threshold;
        }
        Ok(())
    }

    /// Gives all freed memory back to the driver.
    pub(super) fn trim(&self) -> Result<()> {
        // SAFETY: the pool is live.
        Ok(unsafe { self.context().enter()?.cuMemPoolTrimTo(self.raw.raw(), 0) }?)
    }

    /// The bytes that it has taken from the driver, and that no buffer has.
    pub(super) fn slack(&self) -> Result<usize> {
        let (attribute, mut reserved) = (Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, 0_u64);
        let cuda = self.context().enter()?;
        // SAFETY: the pool is live, and this is a 64-bit attribute.
        unsafe {
            cuda.cuMemPoolGetAttribute(self.raw.raw(), attribute, (&raw mut reserved).cast())
        }?;
        Ok((reserved as usize).saturating_sub(lock(&self.account).live))
    }

    fn context(&self) -> &Context {
        self.raw.context()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // The frees should land before the context is released.
        let _ = self.frees.wait();
    }
}

impl Resource for Pooled {
    fn close(&mut self) -> Result<()> {
        let Some(pool) = self.pool.take() else {
            return Ok(());
        };
        let freed = pool.frees.enqueue([], |submission| {
            let _entered = pool.context().enter_to_free();
            // SAFETY: `Tracked` frees only after the last use by any other stream.
            submission.call_without_context(|cuda, stream| unsafe {
                cuda.cuMemFreeAsync(self.address, stream)
            })
        });
        freed.and(pool.update(|live| live.wrapping_sub(self.bytes)))
    }

    fn may_synchronize(&self) -> bool {
        false
    }

    fn holds(&self, supply: Supply) -> usize {
        supply.amount_in(
            self.pool
                .iter()
                .map(|pool| (pool.context().memory(), self.bytes)),
        )
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        let _ = self.close();
    }
}
