//! Memory from the virtual memory calls, which alone can be bound to an endpoint or shared.

use std::sync::Arc;

use cuda_sys_134::{
    Api, CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationGranularity_flags,
    CUmemAllocationHandleType, CUmemAllocationProp, CUmemAllocationType,
    CUmemGenericAllocationHandle, CUmemLocation, CUmemLocation_u, CUmemLocationType,
};

use crate::context::{Owned, Primary};
use crate::device::Device;
use crate::error::Result;

/// An address and a size.
type Extent = (u64, usize);

/// One allocation, mapped for its own GPU. The fields are in the order of teardown.
pub(crate) struct Mapping {
    mapped: Owned<Extent>,
    memory: Owned<CUmemGenericAllocationHandle>,
    reserved: Owned<Extent>,
}

impl Mapping {
    /// What a size must be a multiple of.
    pub(crate) fn granularity(device: &Device, shareable: bool) -> Result<usize> {
        let mut granularity = 0;
        let minimum = CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let properties = properties(device, shareable);
        let context = device.context()?;
        let cuda = context.primary.enter()?;
        // SAFETY: the pointers are to live locals.
        unsafe { cuda.cuMemGetAllocationGranularity(&mut granularity, &properties, minimum) }?;
        Ok(granularity)
    }

    /// Allocates and maps `size` bytes, a multiple of the granularity. They hold garbage. The
    /// caller drops the result only when no work uses it and nothing is bound to it.
    pub(crate) fn new(device: &Device, size: usize, shareable: bool) -> Result<Self> {
        let primary: &Arc<Primary> = &device.context()?.primary;
        let cuda = primary.enter()?;
        let (mut handle, mut address) = (0, 0);
        // SAFETY: the pointers are to live locals, and each step is undone once, in the documented
        // order, by the handle made straight after it.
        let mapping = unsafe {
            cuda.cuMemCreate(&mut handle, size, &properties(device, shareable), 0)?;
            let memory = Owned::new(primary, handle, Api::cuMemRelease);
            cuda.cuMemAddressReserve(&mut address, size, 0, 0, 0)?;
            let reserved = Owned::new(primary, (address, size), |cuda, (address, size)| {
                cuda.cuMemAddressFree(address, size)
            });
            cuda.cuMemMap(address, size, 0, handle, 0)?;
            let mapped = Owned::new(primary, (address, size), |cuda, (address, size)| {
                cuda.cuMemUnmap(address, size)
            });
            Self {
                mapped,
                memory,
                reserved,
            }
        };
        // SAFETY: the whole range has just been mapped.
        unsafe { grant_access(device, address, size) }?;
        Ok(mapping)
    }

    pub(crate) fn address(&self) -> u64 {
        self.mapped.raw().0
    }

    pub(crate) fn handle(&self) -> CUmemGenericAllocationHandle {
        self.memory.raw()
    }

    /// Frees it, as its drop would, and says what went wrong.
    pub(crate) fn close(&mut self) -> Result<()> {
        // An address range that is still mapped must not be given back.
        self.mapped.close().inspect_err(|_| self.leak())?;
        self.memory.close().and(self.reserved.close())
    }

    /// Gives up on freeing it.
    pub(crate) fn leak(&mut self) {
        self.mapped.leak();
        self.memory.leak();
        self.reserved.leak();
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

/// Lets `device` read and write a mapping.
///
/// # Safety
///
/// The range is the whole of a live [`Mapping`] of the same driver.
pub(crate) unsafe fn grant_access(device: &Device, address: u64, size: usize) -> Result<()> {
    let access = CUmemAccessDesc {
        location: location(device),
        flags: CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    };
    let context = device.context()?;
    // SAFETY: the caller vouches for the range, and the array has the one entry stated.
    unsafe {
        context
            .primary
            .enter()?
            .cuMemSetAccess(address, size, &access, 1)
    }?;
    Ok(())
}

pub(super) fn location(device: &Device) -> CUmemLocation {
    CUmemLocation {
        type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
        u: CUmemLocation_u { id: device.raw() },
    }
}

fn properties(device: &Device, shareable: bool) -> CUmemAllocationProp {
    CUmemAllocationProp {
        type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: if shareable {
            CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_FABRIC
        } else {
            CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE
        },
        location: location(device),
        ..Default::default()
    }
}
