//! The library's own kernels, loaded into a context before anything runs in it.
//!
//! A lazy load may wait for the whole GPU, and so would deadlock behind a kernel that waits for a
//! peer.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

use cuda_sys_134::{Api, CUfunction_attribute, CUkernel, CUlibrary, CUstream};

use super::{Handle, Owned, Scope};
use crate::device::Device;
use crate::error::{ErrorKind, Result};

const FABRIC_PTX: &str = concat!(include_str!("../../kernels/ptx/fabric.ptx"), "\0");
const MAPPED_PTX: &str = concat!(include_str!("../../kernels/ptx/mapped.ptx"), "\0");

/// More than any of the kernels declares statically.
const STATIC_SHARED: u32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Builtin {
    Copy,
    CopyShifted,
    PointerReduce,
    Put,
    PutShifted,
    Get,
    GetShifted,
    Reduce,
    ReduceShifted,
    Acquire,
    Release,
}

/// The kernels of both modules.
const POINTER_KERNELS: [(Builtin, &CStr); 3] = [
    (Builtin::Copy, c"pointer_copy"),
    (Builtin::CopyShifted, c"pointer_copy_shifted"),
    (Builtin::PointerReduce, c"pointer_reduce"),
];

const FABRIC_KERNELS: [(Builtin, &CStr); 8] = [
    (Builtin::Put, c"fabric_put"),
    (Builtin::PutShifted, c"fabric_put_shifted"),
    (Builtin::Get, c"fabric_get"),
    (Builtin::GetShifted, c"fabric_get_shifted"),
    (Builtin::Reduce, c"fabric_reduce"),
    (Builtin::ReduceShifted, c"fabric_reduce_shifted"),
    (Builtin::Acquire, c"fabric_acquire"),
    (Builtin::Release, c"fabric_release"),
];

/// The size of a one-dimensional launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) blocks: u32,
    pub(crate) threads: u32,
    pub(crate) shared_bytes: u32,
}

pub(crate) struct Kernels {
    /// By [`Builtin`]. A kernel that this GPU cannot run is null.
    table: [Handle<CUkernel>; POINTER_KERNELS.len() + FABRIC_KERNELS.len()],
    /// The dynamic shared memory that each may be launched with.
    pub(crate) shared_limit: u32,
    compute_capability: (u32, u32),
    _library: Option<Owned<CUlibrary>>,
}

impl Kernels {
    pub(super) fn load(device: &Device, primary: &Arc<Scope>) -> Result<Self> {
        let capabilities = device.capabilities();
        let mut kernels = Self {
            table: [Handle(ptr::null_mut()); _],
            shared_limit: capabilities
                .shared_memory_per_block()
                .saturating_sub(STATIC_SHARED),
            compute_capability: capabilities.compute_capability(),
            _library: None,
        };
        let (ptx, more) = if capabilities.fabric() {
            (FABRIC_PTX, &FABRIC_KERNELS[..])
        } else if kernels.compute_capability >= (9, 0) {
            (MAPPED_PTX, &[][..])
        } else {
            // Buffers and copies still work.
            return Ok(kernels);
        };

        let cuda = primary.enter()?;
        let mut library = ptr::null_mut();
        // SAFETY: the text is static and ends in NUL, and there are no options. Every stream holds
        // the context, and so the library, until its work has finished.
        kernels._library = Some(unsafe {
            cuda.cuLibraryLoadData(
                &mut library,
                ptx.as_ptr().cast(),
                ptr::null_mut(),
                ptr::null_mut(),
                0,
                ptr::null_mut(),
                ptr::null_mut(),
                0,
            )?;
            Owned::new(primary, library, Api::cuLibraryUnload)
        });
        for &(builtin, name) in POINTER_KERNELS.iter().chain(more) {
            let mut kernel = ptr::null_mut();

            // SAFETY: the library is live, the name ends in NUL, and the outputs are live locals.
            unsafe {
                cuda.cuLibraryGetKernel(&mut kernel, library, name.as_ptr())?;
                make_ready(&cuda, device, kernel, kernels.shared_limit)?;
            }
            kernels.table[builtin as usize] = Handle(kernel);
        }
        Ok(kernels)
    }

    /// Launches `builtin`, with `argument` if it takes one. No context need be current.
    ///
    /// # Safety
    ///
    /// `stream` is a live stream of this context. The shape and the argument are what the kernel
    /// expects, and all that the argument names stays valid until the kernel has finished.
    #[inline]
    pub(crate) unsafe fn launch<A>(
        &self,
        cuda: &Api,
        stream: CUstream,
        builtin: Builtin,
        shape: Shape,
        argument: &A,
    ) -> Result<()> {
        let kernel = self.table[builtin as usize].0;
        if kernel.is_null() {
            return Err(self.too_old());
        }
        let mut arguments = [ptr::from_ref(argument).cast_mut().cast::<c_void>()];
        // SAFETY: the caller vouches for the launch, and the driver only reads the argument.
        unsafe {
            cuda.cuLaunchKernel(
                kernel.cast(),
                shape.blocks,
                1,
                1,
                shape.threads,
                1,
                1,
                shape.shared_bytes,
                stream,
                arguments.as_mut_ptr(),
                ptr::null_mut(),
            )
        }?;
        Ok(())
    }

    #[cold]
    fn too_old(&self) -> crate::error::Error {
        let (major, minor) = self.compute_capability;
        ErrorKind::Unsupported {
            feature: "put, get or reduce",
            reason: format!("it needs compute capability 9.0, and this GPU has {major}.{minor}"),
        }
        .into()
    }
}

/// Loads `kernel` into the current context, and lets it have `shared_bytes` of dynamic shared memory.
///
/// # Safety
///
/// The kernel is live, and the current context is of `device`.
pub(crate) unsafe fn make_ready(
    cuda: &Api,
    device: &Device,
    kernel: CUkernel,
    shared_bytes: u32,
) -> Result<()> {
    let opt_in = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    let mut function = ptr::null_mut();
    // SAFETY: the caller vouches for the kernel, and the output is a live local.
    unsafe {
        cuda.cuKernelSetAttribute(opt_in, shared_bytes.cast_signed(), kernel, device.raw())?;
        cuda.cuKernelGetFunction(&mut function, kernel)?;
        Ok(cuda.cuFuncLoad(function)?)
    }
}
