//! The pinned memory that downloads into vectors pass through.
//!
//! The driver may wait for the GPU when it allocates or frees pinned memory. So each block goes back
//! to a pool, and both happen only when the pool has no block of the size that is wanted.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

use cuda_sys_134::{Api, CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE};

use crate::context::OwnedHandle;
use crate::device::{Device, Slot};
use crate::driver::{Kept, Supply, lock};
use crate::error::{Code, ErrorKind, Result};
use crate::memory::{Kind, Region};

const SMALLEST: usize = 4096;
/// Sizes are powers of two up to this, and then its multiples. A pool that has more than this idle is
/// emptied before it grows.
const LARGE: usize = 64 << 20;

type Block = OwnedHandle<*mut c_void>;

/// One GPU's idle blocks, by their size.
#[derive(Default)]
struct Pool(Mutex<HashMap<usize, Vec<Block>>>);

/// A block in use. Its drop gives it back.
struct Lease {
    block: Option<Block>,
    size: usize,
    pool: Arc<Pool>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut idle = lock(&self.pool.0);
        idle.entry(self.size).or_default().extend(self.block.take());
    }
}

/// Pinned memory of at least `bytes`, with any contents.
pub(super) fn lease(device: &Device, bytes: usize) -> Result<Region> {
    let size = match bytes {
        ..=LARGE => bytes.max(SMALLEST).next_power_of_two(),
        _ => bytes.next_multiple_of(LARGE),
    };
    let pool = device.cached(Slot::Staging, || Ok(Pool::default()))?;
    // The blocks of dropped futures come back when their copies are seen to have finished.
    device
        .driver()
        .reaper()
        .reap_without_blocking(Some(device.raw()), None);
    let idle = lock(&pool.0).get_mut(&size).and_then(Vec::pop);
    let block = idle.map_or_else(|| pool.grow(device, size), Ok)?;
    let (address, block) = (block.raw().expose_provenance() as u64, Some(block));
    let lease = Kept(Lease { block, size, pool });
    Ok(Region::new(device, address, Kind::Pinned, lease))
}

impl Pool {
    fn grow(&self, device: &Device, bytes: usize) -> Result<Block> {
        let of_size = |(size, blocks): (&usize, &Vec<Block>)| size * blocks.len();
        let idle: usize = lock(&self.0).iter().map(of_size).sum();
        let reaper = device.driver().reaper();
        if idle > LARGE
            && let Some(_permit) = reaper.peer_waits.permit_free()
        {
            self.empty();
        }
        let (primary, mut host) = (&device.state()?.primary, ptr::null_mut());
        let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the pointer is to a live local.
        let pin = || Ok(unsafe { primary.enter()?.cuMemHostAlloc(&mut host, bytes, flags) }?);
        let gather = || {
            self.empty();
            Ok(())
        };
        let pinned = reaper.with_room(Supply::PinnedMemory, |_| true, gather, pin);
        pinned.map_err(|error| match error.is(Code::OUT_OF_MEMORY) {
            true => ErrorKind::OutOfHostMemory { bytes }.into(),
            false => error,
        })?;
        // SAFETY: it is freed from the pool, which it enters only after its last use.
        Ok(unsafe { OwnedHandle::new(primary, host, Api::cuMemFreeHost) })
    }

    /// Frees the idle blocks, outside the lock.
    fn empty(&self) {
        let blocks = mem::take(&mut *lock(&self.0));
        drop(blocks);
    }
}
