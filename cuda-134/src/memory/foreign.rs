//! Memory and streams that are borrowed from another CUDA library, or lent to one.

use std::any::Any;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys_134::{
    Api, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUdevice, CUmemorytype,
    CUpointer_attribute as Attribute, CUstream,
};

use super::region::element_alignment;
use super::{DeviceBuffer, Kind, Local, Pinned, Region, size_of_elements};
use crate::context::OwnedHandle;
use crate::device::Device;
use crate::driver::{Resource, Supply};
use crate::error::{Error, ErrorKind, Operation, Result};
use crate::profiling::mark;
use crate::stream::{Queue, SharedStreams, Stream, Submission};

/// Another library's memory, which its owner may free when it is dropped.
struct Borrowed {
    _owner: Arc<dyn Any + Send + Sync>,
    memory: Supply,
    bytes: usize,
    streams: Arc<SharedStreams>,
}

impl Resource for Borrowed {
    fn close(&mut self) -> Result<()> {
        Ok(())
    }

    fn may_synchronize(&self) -> bool {
        // Its owner's drop may call `cuMemFreeHost`.
        self.memory == Supply::PinnedMemory
    }

    fn shared_gpu(&self) -> Option<CUdevice> {
        // The drop of device memory's owner may queue a free on a stream that it shares with us.
        match self.memory {
            Supply::DeviceMemory(gpu)
                if self.streams.any_is_held() || self.may_disturb_capture() =>
            {
                Some(gpu)
            }
            _ => None,
        }
    }

    fn may_disturb_capture(&self) -> bool {
        self.streams.any_is_capturing()
    }

    fn holds(&self, supply: Supply) -> usize {
        supply.amount_in([(self.memory, self.bytes)])
    }
}

fn refused(problem: String) -> Error {
    ErrorKind::RawHandle { problem }.into()
}

pub(super) fn check_lendable(region: &Region) -> Result<()> {
    match region.is_on_device() {
        true => Ok(()),
        // The host could take a view between the check and the other library's call.
        false => Err(refused("only device memory can be lent".to_owned())),
    }
}

/// An attribute of any address, which is 0 where the driver does not know the address.
pub(super) fn attribute(cuda: &Api, mut which: Attribute, address: u64) -> Result<u64> {
    // A narrower value fills the low bytes: every host that CUDA runs on is little-endian.
    let mut value = 0_u64;
    let mut output = (&raw mut value).cast();
    // SAFETY: each array has the one entry stated, and no attribute that is asked for is wider.
    unsafe { cuda.cuPointerGetAttributes(1, &mut which, &mut output, address) }?;
    Ok(value)
}

fn check_address<T>(address: u64) -> Result<()> {
    let alignment = element_alignment::<T>();
    match address.is_multiple_of(alignment as u64) {
        true => Ok(()),
        false => Err(refused(format!(
            "address {address:#x} is not a multiple of {alignment}"
        ))),
    }
}

fn check_room(bytes: usize, room: u64) -> Result<()> {
    match bytes as u64 <= room {
        true => Ok(()),
        false => Err(refused(format!(
            "{bytes} bytes were asked for, and its allocation has {room} from there"
        ))),
    }
}

impl Device {
    /// Queues this crate's work on another library's `CUstream`. `owner` is dropped when the result
    /// is gone and that work has finished: inside any call of this crate's, on any thread. So its drop
    /// must not wait for the GPU, or call a team.
    ///
    /// **Wait through the result.** Only this crate's waits, such as [`Stream::synchronize`], report a
    /// failure of its work. After the other library's wait, a late peer shows as nothing but wrong
    /// data. The [guide](crate::guide#beside-cudarc) has a program.
    ///
    /// Each default handle (null, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`) gives this GPU's
    /// legacy stream, which cannot be captured. The driver orders that with every thread's per-thread
    /// stream, both ways, and it is the same stream on any thread.
    ///
    /// # Safety
    ///
    /// `raw` is a stream of this GPU's primary context. It stays valid while `owner` lives. The other
    /// library may [capture](crate::graph) it, but does not begin or end a capture while another thread
    /// is in a method of the result. For a default handle, that goes for every blocking stream.
    #[doc(alias = "CUstream")]
    pub unsafe fn borrow_stream(
        &self,
        raw: *mut c_void,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<Stream> {
        let (state, mut raw): (_, CUstream) = (self.state()?, raw.cast());
        let mut green = ptr::null_mut();
        if [ptr::null_mut(), CU_STREAM_LEGACY, CU_STREAM_PER_THREAD].contains(&raw) {
            // Any thread may ask how far a stream has come, so the per-thread handle itself would
            // have memory freed under another thread's work.
            raw = CU_STREAM_LEGACY;
        } else {
            // SAFETY: the caller vouches for the stream, and the pointer is to a live handle.
            unsafe { state.primary.enter()?.cuStreamGetGreenCtx(raw, &mut green) }?;
        }
        if !green.is_null() {
            return Err(refused(
                "it is of a green context, whose lock cannot be shared".to_owned(),
            ));
        }
        // SAFETY: nothing is destroyed.
        let stream = unsafe { OwnedHandle::new(&state.primary, raw, |_, _| Ok(())) };
        let stream = Stream::over(self, Queue::over(self, stream, Some(owner))?);
        stream.queue().share()?;
        Ok(stream)
    }

    /// Makes another library's memory an operand. `owner` is dropped when the result is gone and this
    /// crate's work on it has finished, as for [`borrow_stream`](Self::borrow_stream). Ordering against the
    /// other library's work is the caller's.
    ///
    /// The owner's drop may queue a free, which must not go into a graph. So while the two libraries share
    /// a stream of this GPU, it happens only when no such stream is capturing: in the result's own drop or
    /// `close`, or else in a later wait, poll or allocation of device memory on this GPU.
    ///
    /// # Safety
    ///
    /// `address` is that of `len` elements of this GPU's device memory. It stays allocated and
    /// writable while `owner` lives, and is not also memory of this crate's.
    #[doc(alias = "CUdeviceptr")]
    pub unsafe fn borrow_buffer<T: Pod>(
        &self,
        address: u64,
        len: usize,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<DeviceBuffer<T>> {
        // SAFETY: the contract is the same.
        unsafe { self.borrow_as(Kind::Device, address, len, owner) }
    }

    /// # Safety
    ///
    /// As for [`borrow_buffer`](Self::borrow_buffer). `kind` is one of device memory.
    pub(crate) unsafe fn borrow_as<T: Pod>(
        &self,
        kind: Kind,
        address: u64,
        len: usize,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<DeviceBuffer<T>> {
        let bytes = size_of_elements::<T>("a buffer", len)?;
        if bytes != 0 {
            check_address::<T>(address)?;
            self.check_allocation(address, bytes)?;
        }
        let borrowed = Borrowed {
            _owner: owner,
            memory: self.state()?.primary.memory(),
            bytes,
            streams: SharedStreams::of(self)?,
        };
        let region = Region::new(self, address, kind, borrowed);
        Ok(DeviceBuffer::over(region, len))
    }

    /// Makes another library's page-locked host memory a [`Pinned`] buffer. `owner` is dropped as for
    /// [`borrow_stream`](Self::borrow_stream), but not while a kernel may be waiting for a peer, so its
    /// drop may call `cuMemFreeHost`.
    ///
    /// # Safety
    ///
    /// `pointer` is to `len` initialised elements that every GPU which uses them can reach, as with
    /// `cuMemHostAlloc`. They stay pinned and writable while `owner` lives, and are not also memory of
    /// this crate's. Nothing else touches them during a view, and no Rust reference to them is live
    /// while this crate's work on them is queued.
    #[doc(alias = "cuMemHostRegister")]
    pub unsafe fn borrow_pinned<T: Pod>(
        &self,
        pointer: *mut T,
        len: usize,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<Pinned<T>> {
        let bytes = size_of_elements::<T>("a pinned buffer", len)?;
        // An empty buffer still needs an address that a slice may have.
        let mut address = align_of::<T>() as u64;
        if bytes != 0 {
            address = pointer.expose_provenance() as u64;
            check_address::<T>(address)?;
            self.check_pinned(address, bytes)?;
        }
        let borrowed = Borrowed {
            _owner: owner,
            memory: Supply::PinnedMemory,
            bytes,
            streams: SharedStreams::of(self)?,
        };
        let region = Region::new(self, address, Kind::Pinned, borrowed);
        Ok(Pinned::over(region, len))
    }

    fn check_pinned(&self, address: u64, bytes: usize) -> Result<()> {
        let state = self.state()?;
        let cuda = state.primary.enter()?;
        let ask = |which| attribute(&cuda, which, address);
        let host = CUmemorytype::CU_MEMORYTYPE_HOST.0.into();
        if ask(Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE)? != host
            || ask(Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED)? != 0
        {
            return Err(refused(
                "it is not pinned host memory; pin it with cuMemHostRegister".to_owned(),
            ));
        }
        if ask(Attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER)? != address {
            return Err(refused(format!(
                "{self} does not reach it at the host's address; allocate it with cuMemHostAlloc, \
                 and not write-combined"
            )));
        }
        let end = ask(Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)?
            + ask(Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE)?;
        check_room(bytes, end.saturating_sub(address))
    }

    fn check_allocation(&self, address: u64, bytes: usize) -> Result<()> {
        let state = self.state()?;
        let cuda = state.primary.enter()?;
        let (mut ordinal, mut start, mut size, mut kind) = (0_i32, 0_u64, 0_usize, CUmemorytype(0));
        // SAFETY: each output is a live local of its attribute's type, and the address is only
        // looked up.
        unsafe {
            cuda.cuPointerGetAttribute(
                (&raw mut kind).cast(),
                Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                address,
            )?;
            cuda.cuPointerGetAttribute(
                (&raw mut ordinal).cast(),
                Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                address,
            )?;
            cuda.cuPointerGetAttribute(
                (&raw mut start).cast(),
                Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                address,
            )?;
            cuda.cuPointerGetAttribute(
                (&raw mut size).cast(),
                Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                address,
            )?;
        }
        let room = (start + size as u64).saturating_sub(address);
        if kind != CUmemorytype::CU_MEMORYTYPE_DEVICE {
            Err(refused("it is host memory".to_owned()))
        } else if ordinal != self.raw() {
            Err(refused(format!("it is on GPU {ordinal}, not on {self}")))
        } else {
            check_room(bytes, room)
        }
    }
}

impl Stream {
    /// Its `CUstream`, for another library to queue work on while `self` lives. A green context's
    /// must not be used while another thread uses that context.
    ///
    /// That library may [capture](crate::graph) it, as it may a [borrowed](Device::borrow_stream) one.
    /// So each later operation takes one more driver call, to ask.
    pub fn as_raw(&self) -> *mut c_void {
        // If this fails, the fence stays owed, and the stream's next wait gives the error.
        let _ = self.queue().share();
        self.queue().raw().cast()
    }

    /// Gives `queue` the address of `memory`, for another library to queue work on it on this stream.
    /// The memory then outlives that work, and gets its fences, as an operand of this crate's does.
    pub fn lend<T: Pod, R>(
        &self,
        memory: impl Local<T>,
        queue: impl FnOnce(u64) -> R,
    ) -> Result<R> {
        /// Notes the use even if `queue` panics, having queued something.
        struct Lent<'a>(Option<(&'a Stream, &'a Region)>);

        impl Lent<'_> {
            fn end(&mut self) -> Result<()> {
                self.0.take().map_or(Ok(()), |(stream, region)| {
                    let keep = |_: &_| {
                        stream
                            .queue()
                            .keep_for_queued_work([region.tracked.written()])
                    };
                    stream.touch(region, Region::after_writes).inspect_err(keep)
                })
            }
        }

        impl Drop for Lent<'_> {
            fn drop(&mut self) {
                let _ = self.end();
            }
        }

        let memory = memory.as_slice();
        mark!("lend {} B", memory.bytes());
        self.check_lent(memory.region)?;
        self.touch(memory.region, Region::before_access)?;
        let mut lent = Lent(Some((self, memory.region)));
        let outcome = queue(memory.address());
        lent.end().map(|()| outcome)
    }

    /// Checks that another library may use `region` on this stream.
    pub(crate) fn check_lent(&self, region: &Region) -> Result<()> {
        region.check_reach(Operation::Launch, self.device())?;
        check_lendable(region)
    }

    /// Notes a use of `region` by another library, with the fence that goes with it.
    pub(super) fn touch(
        &self,
        region: &Region,
        fence: fn(&Region, &Submission<'_>) -> Result<()>,
    ) -> Result<()> {
        self.queue()
            .enqueue([region.tracked.written()], |submission| {
                submission.mark_unrepeatable();
                fence(region, submission)
            })
    }
}
