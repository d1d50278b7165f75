//! Short forms of the calls on managed and system memory.

use std::ptr;

pub use cuda_sim_134::{
    MemoryMode,
    PageLocation::{self, Gpu, Host, Nowhere},
};

use crate::rig::*;

/// A whole number of pages on every simulated and real host.
pub const PAGE: u64 = 64 << 10;
pub const READ_MOSTLY: CUmem_advise = CUmem_advise::CU_MEM_ADVISE_SET_READ_MOSTLY;
pub const PREFERRED: CUmem_advise = CUmem_advise::CU_MEM_ADVISE_SET_PREFERRED_LOCATION;
pub const ACCESSED_BY: CUmem_advise = CUmem_advise::CU_MEM_ADVISE_SET_ACCESSED_BY;

pub fn on_host() -> CUmemLocation {
    CUmemLocation {
        type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST,
        ..on_gpu(-7)
    }
}

pub fn on_node(node: i32) -> CUmemLocation {
    CUmemLocation {
        type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA,
        ..on_gpu(node)
    }
}

pub fn cpu_write(address: u64, value: u32) {
    // SAFETY: the tests pass aligned host addresses that no work is using.
    unsafe { ptr::with_exposed_provenance_mut::<u32>(address as usize).write_volatile(value) }
}

pub fn cpu_read(address: u64) -> u32 {
    // SAFETY: as for `cpu_write`.
    unsafe { ptr::with_exposed_provenance::<u32>(address as usize).read_volatile() }
}

impl Rig {
    pub fn managed(&self, size: u64) -> u64 {
        get!(self.cuMemAllocManaged(_, size as usize, 1))
    }

    /// The locations of `N` addresses, a [`PAGE`] apart.
    pub fn pages<const N: usize>(&self, start: u64) -> [PageLocation; N] {
        std::array::from_fn(|index| {
            self.simulator
                .page_location((start + index as u64 * PAGE) as usize)
        })
    }

    pub fn try_prefetch(&self, mut start: u64, size: u64, mut to: CUmemLocation) -> CUresult {
        code!(self.cuMemPrefetchBatchAsync(
            &mut start,
            &mut (size as usize),
            1,
            &mut to,
            &mut 0,
            1,
            0,
            self.stream
        ))
    }

    #[track_caller]
    pub fn prefetch(&self, start: u64, size: u64, to: CUmemLocation) {
        self.succeeded(self.try_prefetch(start, size, to));
        ok!(self.cuStreamSynchronize(self.stream));
    }

    #[track_caller]
    pub fn advise(&self, start: u64, size: u64, advice: CUmem_advise, location: CUmemLocation) {
        ok!(self.cuMemAdvise(start, size as usize, advice, location));
    }

    #[track_caller]
    pub fn gpu_write(&self, stream: CUstream, address: u64, value: u32) {
        self.run(c"store", stream, address, value.into());
        ok!(self.cuStreamSynchronize(stream));
    }

    /// Has a kernel read a word, which must be `value`.
    #[track_caller]
    pub fn gpu_read(&self, stream: CUstream, address: u64, value: u32) {
        self.run(c"wait", stream, address, value.into());
        ok!(self.cuStreamSynchronize(stream));
    }

    /// The type and id of each region, and a check that nothing is written beyond them.
    #[track_caller]
    pub fn residency(&self, start: u64, size: u64, summary: u64, sampling: u64) -> Vec<(u32, i32)> {
        let mut out = vec![on_node(99); size.div_ceil(summary) as usize + 1];
        ok!(self.cuMemGetLocationInfo(
            start,
            size as usize,
            summary as usize,
            sampling as usize,
            out.as_mut_ptr()
        ));
        // SAFETY: every type that the call gives has an id.
        let mut found: Vec<_> = out
            .iter()
            .map(|location| (location.type_.0, unsafe { location.u.id }))
            .collect();
        assert_eq!(found.pop(), Some((3, 99)));
        found
    }
}
