//! Buffers that the CPU can see too: managed and pinned memory.

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::{fmt, ptr};

use bytemuck::Pod;
use cuda_sys_134::{Api, CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CUmemAttach_flags};

use super::plain::PAGE_BYTES;
use super::view::{View, ViewMut};
use super::{DeviceSlice, Kind, Local, Region, sealed, size_of_elements};
use crate::context::{Context, OwnedHandle};
use crate::device::Device;
use crate::driver::{Kept, Resource, Supply};
use crate::error::{Code, ErrorKind, Result};

/// An array of unified memory, whose pages move between the host and the GPUs as they are used.
///
/// It is an operand on the streams of every GPU of its driver. The CPU reaches it through a guard,
/// from [`read`](Self::read) or [`write`](Self::write). The driver may synchronise the GPU when it
/// frees one, so that is put off while a kernel is waiting for a peer.
///
/// ```
/// # use cuda_134::{Driver, sim::Machine};
/// # let device = Driver::simulated(&Machine::gb200())?.device(0)?;
/// let stream = device.stream()?;
/// let mut managed = device.alloc_managed::<u32>(4)?;
/// managed.write()?[0] = 1;
/// stream.fill(managed.slice(2..)?, 7)?;
/// assert_eq!(*managed.read()?, [1, 0, 7, 7]); // `read` waits for the fill
/// # Ok::<(), cuda_134::Error>(())
/// ```
pub struct Managed<T: Pod> {
    region: Region,
    len: usize,
    _element: PhantomData<fn(T) -> T>,
}

/// An array of page-locked host memory, which copies and kernels reach without the host waiting.
///
/// It is an operand on the streams of every GPU of its driver. The CPU reaches it through a guard,
/// from [`read`](Self::read) or [`write`](Self::write). The driver may synchronise the GPU when it
/// frees one, so that is put off while a kernel may be waiting for a peer. Meanwhile its memory can
/// serve a new one of about its size.
///
/// ```
/// # use cuda_134::{Driver, sim::Machine};
/// # let device = Driver::simulated(&Machine::gb200())?.device(0)?;
/// let stream = device.stream()?;
/// let (buffer, pinned) = (stream.upload(b"abc")?, device.alloc_pinned::<u8>(3)?);
/// stream.copy(&buffer, &pinned)?; // returns at once
/// assert_eq!(*pinned.read()?, *b"abc"); // waits for the copy
/// # Ok::<(), cuda_134::Error>(())
/// ```
pub struct Pinned<T: Pod> {
    region: Region,
    len: usize,
    _element: PhantomData<fn(T) -> T>,
}

/// The memory of a managed or pinned buffer.
struct Allocation {
    memory: OwnedHandle<u64>,
    supply: Supply,
    bytes: usize,
}

impl Allocation {
    /// New pinned memory, with any contents. `primary` is current.
    fn pinned(cuda: &Api, primary: &Arc<Context>, bytes: usize) -> Result<Self> {
        let mut host = ptr::null_mut();
        // With unified addressing, which every 64-bit GPU has, this is its address on GPUs too.
        let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the pointer is to a live local, and `Tracked` frees after the last use.
        let memory = unsafe {
            cuda.cuMemHostAlloc(&mut host, bytes, flags)?;
            OwnedHandle::new(primary, host.expose_provenance() as u64, |cuda, address| {
                cuda.cuMemFreeHost(ptr::with_exposed_provenance_mut(address as usize))
            })
        };
        Ok(Self {
            memory,
            supply: Supply::PinnedMemory,
            bytes,
        })
    }

    /// Whether it can stand in for such memory, and waste no more than half of itself.
    fn can_pin(&self, primary: &Arc<Context>, bytes: usize) -> bool {
        self.supply == Supply::PinnedMemory
            && Arc::ptr_eq(self.memory.context(), primary)
            && (self.bytes / 2..=self.bytes).contains(&bytes)
    }

    fn start(&self) -> u64 {
        self.memory.raw()
    }
}

impl Resource for Allocation {
    fn close(&mut self) -> Result<()> {
        self.memory.close()
    }

    fn may_synchronize(&self) -> bool {
        true
    }

    fn holds(&self, supply: Supply) -> usize {
        supply.amount_in([(self.supply, self.bytes.next_multiple_of(PAGE_BYTES))])
    }
}

impl Device {
    /// Allocates `len` zeroed elements of managed memory. This GPU zeroes them, so they start on it.
    #[doc(alias = "cuMemAllocManaged")]
    pub fn alloc_managed<T: Pod>(&self, len: usize) -> Result<Managed<T>> {
        if !self.capabilities().managed_memory {
            return Err(self.lacks_memory("a managed buffer", "managed memory"));
        }
        let bytes = size_of_elements::<T>("a managed buffer", len)?;
        // Whole pages, so that prefetches and queries, which round outward, meet no neighbour.
        let page = self.driver().host().page_size();
        let (heap, primary) = (self.heap()?, &self.state()?.primary);
        let alignment = page.max(align_of::<T>());
        let region = allocate(self, Kind::Managed, bytes, alignment, |size| {
            heap.with_room(self, size, || {
                let mut address = 0;
                let flags = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL.0;
                // SAFETY: the pointer is to a live integer, and `Tracked` frees after the last use.
                let memory = unsafe {
                    primary
                        .enter()?
                        .cuMemAllocManaged(&mut address, size, flags)?;
                    OwnedHandle::new(primary, address, Api::cuMemFree)
                };
                Ok(Allocation {
                    memory,
                    supply: primary.memory(),
                    bytes,
                })
            })
        })?;
        heap.prepare(&region, 0..bytes)?;
        Ok(Managed {
            region,
            len,
            _element: PhantomData,
        })
    }

    /// Allocates `len` zeroed elements of pinned host memory.
    #[doc(alias = "cuMemHostAlloc")]
    pub fn alloc_pinned<T: Pod>(&self, len: usize) -> Result<Pinned<T>> {
        let bytes = size_of_elements::<T>("a pinned buffer", len)?;
        let primary = &self.state()?.primary;
        let reaper = self.driver().reaper();
        let pin = |size: usize| {
            let cuda = primary.enter()?;
            // Frees may be held back for good, and the host runs out of memory with no error.
            let allocation = match reaper.reuse(|old: &Allocation| old.can_pin(primary, size)) {
                Some(old) => old,
                None => Allocation::pinned(&cuda, primary, size)?,
            };
            let host = ptr::with_exposed_provenance_mut::<u8>(allocation.start() as usize);
            // SAFETY: it has at least `size` bytes, which no work uses.
            unsafe { host.write_bytes(0, size) };
            Ok(allocation)
        };
        let region = allocate(
            self,
            Kind::Pinned,
            bytes,
            align_of::<T>().max(256),
            |size| {
                let pinned = reaper.with_any(Supply::PinnedMemory, || pin(size));
                pinned.map_err(|error| match error.is(Code::OUT_OF_MEMORY) {
                    true => ErrorKind::OutOfHostMemory { bytes }.into(),
                    false => error,
                })
            },
        )?;
        Ok(Pinned::over(region, len))
    }
}

impl<T: Pod> Pinned<T> {
    /// The first `len` elements of `region`, which is pinned and has that many, aligned and initialised.
    pub(super) fn over(region: Region, len: usize) -> Self {
        Self {
            region,
            len,
            _element: PhantomData,
        }
    }
}

/// A region that starts and ends on multiples of `alignment`, within an allocation from `make`.
fn allocate(
    device: &Device,
    kind: Kind,
    bytes: usize,
    alignment: usize,
    make: impl FnOnce(usize) -> Result<Allocation>,
) -> Result<Region> {
    if bytes == 0 {
        // An empty buffer still needs an address that a slice may have.
        return Ok(Region::new(device, alignment as u64, kind, Kept(())));
    }
    let allocation = make(bytes.next_multiple_of(alignment) + alignment)?;
    let address = allocation.start().next_multiple_of(alignment as u64);
    Ok(Region::new(device, address, kind, allocation))
}

macro_rules! host_buffer {
    ($name:ident, $what:literal) => {
        impl<T: Pod> $name<T> {
            /// How many elements it has.
            pub fn len(&self) -> usize {
                self.len
            }

            /// Whether it has none.
            pub fn is_empty(&self) -> bool {
                self.len == 0
            }

            /// A part of it as an operand, or [`ErrorKind::OutOfRange`].
            #[inline]
            pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<DeviceSlice<'_, T>> {
                self.as_slice().part($what, range)
            }

            /// Waits for the queued work that uses it, and lets the CPU read it. Until the guard
            /// drops, queuing more gives [`ErrorKind::Viewed`].
            pub fn read(&self) -> Result<View<'_, T>> {
                // SAFETY: the region holds this many initialised elements, aligned, that the CPU
                // can reach. The only way to a `ViewMut` borrows `self` exclusively.
                unsafe { View::new(&self.region, self.len) }
            }

            /// Waits for the queued work that uses it, and lets the CPU read and write it.
            pub fn write(&mut self) -> Result<ViewMut<'_, T>> {
                // SAFETY: as in `read`, and the exclusive borrow rules out any other view.
                unsafe { ViewMut::new(&self.region, self.len) }
            }

            /// Waits for the work that uses it and frees it, returning the error that a drop would
            /// hide.
            pub fn close(self) -> Result<()> {
                self.region.close()
            }
        }

        impl<T: Pod> sealed::Sealed<T> for $name<T> {}

        impl<T: Pod> Local<T> for $name<T> {
            #[inline]
            fn as_slice(&self) -> DeviceSlice<'_, T> {
                DeviceSlice::new(&self.region, self.len)
            }
        }

        impl<T: Pod> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name))
                    .field("len", &self.len)
                    .finish_non_exhaustive()
            }
        }
    };
}

host_buffer!(Managed, "a managed buffer");
host_buffer!(Pinned, "a pinned buffer");
