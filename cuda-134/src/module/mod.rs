//! Custom kernels: loading them, and launching them on any stream.
//!
//! A [`Module`] is loaded device code, and `kernel` finds one entry point in it. `argument` turns
//! Rust values into a kernel's parameters, and names what each refers to. `launch` checks those and
//! the launch's shape, and queues the kernel.

mod argument;
mod kernel;
mod launch;
mod lend;

use std::ffi::{CString, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, Ordering};
use std::{fmt, ptr};

use cuda_sys_134::{Api, CUjit_option, CUlibrary};

use crate::context::{Handle, OwnedHandle};
use crate::device::Device;
use crate::driver::{Resource, Supply, text_of};
use crate::error::{Error, ErrorKind, Result};
use crate::stream::Tracked;
pub use argument::{Argument, Arguments, ReportingStatus, SelfFenced, StreamStatus, Value};
pub(crate) use argument::{Lower, Lowered};
pub use kernel::Kernel;
pub use launch::{Dim3, LaunchConfig};
pub use lend::RawArgument;

/// Compiled device code, for one GPU. It stays loaded while its kernels or their launches live.
///
/// ```
/// # use cuda_134::{Driver, LaunchConfig, sim::Machine};
/// # let device = Driver::simulated(&Machine::gb200())?.device(0)?;
/// // __global__ void store(unsigned* out, unsigned value) { *out = value; }
/// let module = device.load_ptx(
///     ".version 9.0 \n .target sm_90 \n .address_size 64
///      .visible .entry store(.param .u64 out, .param .u32 value) {
///          .reg .u64 a; .reg .u32 v;
///          ld.param.u64 a, [out]; ld.param.u32 v, [value]; st.global.u32 [a], v; ret;
///      }",
/// )?;
/// let store = module.kernel("store")?;
///
/// let (stream, out) = (device.stream()?, device.alloc::<u32>(1)?);
/// // SAFETY: one thread writes one `u32`, and `out` has one.
/// unsafe { stream.launch(&store, LaunchConfig::new(1, 1), (&out, 42_u32)) }?;
/// assert_eq!(stream.download(&out)?, [42]);
/// # Ok::<(), cuda_134::Error>(())
/// ```
#[derive(Clone)]
pub struct Module(Arc<Library>);

/// The state that a [`Module`]'s clones and kernels share.
struct Library {
    raw: Handle<CUlibrary>,
    log: Arc<JitLog>,
    tracked: Tracked,
    device: Device,
}

/// The driver's library and its log, as a resource that is unloaded after its last launch.
struct Loaded {
    library: OwnedHandle<CUlibrary>,
    _log: Arc<JitLog>,
}

/// A buffer for the JIT compiler's errors, and the options that point the driver to it. With lazy
/// loading the driver may compile late, and is not documented to have let go of any of it, so it stays
/// with the module.
struct JitLog {
    options: [AtomicU32; 2],
    values: [AtomicPtr<c_void>; 2],
    text: Box<[AtomicU8]>,
}

impl JitLog {
    fn new() -> Arc<Self> {
        let text: Box<[AtomicU8]> = (0..LOG_BYTES).map(|_| AtomicU8::new(0)).collect();
        let options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let log = Arc::new(Self {
            options: options.map(|option| option.0.into()),
            values: Default::default(),
            text,
        });
        log.values[0].store(log.text.as_ptr().cast_mut().cast(), Ordering::Relaxed);
        log.values[1].store(ptr::without_provenance_mut(LOG_BYTES), Ordering::Relaxed);
        log
    }

    fn explain(&self, error: Error) -> Error {
        let text: Vec<u8> = self
            .text
            .iter()
            .map(|byte| byte.load(Ordering::Relaxed))
            .collect();
        let detail = format!("{error}\n{}", text_of(&text)).trim_end().to_owned();
        ErrorKind::Module {
            code: error.code(),
            detail,
        }
        .into()
    }
}

impl Resource for Loaded {
    fn close(&mut self) -> Result<()> {
        self.library.close()
    }

    fn may_synchronize(&self) -> bool {
        true
    }

    fn holds(&self, _: Supply) -> usize {
        0
    }
}

const LOG_BYTES: usize = 8 << 10;

impl Device {
    /// Loads PTX text. A driver refuses PTX from a toolkit newer than itself.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Module`], with the compiler's log.
    #[doc(alias = "cuLibraryLoadData")]
    pub fn load_ptx(&self, ptx: &str) -> Result<Module> {
        let text = CString::new(ptx.trim_end_matches('\0')).map_err(|error| {
            refused(format!(
                "the PTX has a NUL at byte {}",
                error.nul_position()
            ))
        })?;
        // The driver tells text from a binary, which it trusts, by the first bytes. No binary's
        // signature starts with what PTX can.
        if !ptx.starts_with(|first: char| first.is_ascii_whitespace() || matches!(first, '.' | '/'))
        {
            return Err(refused(
                "PTX starts with a comment or with `.version`, and this does not".to_owned(),
            ));
        }
        // SAFETY: it is text, and ends in NUL.
        unsafe { self.load(text.as_ptr().cast()) }
    }

    /// Loads a cubin or a fatbin.
    ///
    /// # Safety
    ///
    /// `image` is the whole of what nvcc or ptxas wrote. The driver is not told its length, and
    /// trusts the sizes and offsets in it.
    pub unsafe fn load_cubin(&self, image: &[u8]) -> Result<Module> {
        const SIGNATURES: [[u8; 4]; 2] = [*b"\x7fELF", 0xba55_ed50_u32.to_le_bytes()];
        if !SIGNATURES
            .iter()
            .any(|signature| image.starts_with(signature))
        {
            let bytes = image.len();
            return Err(refused(format!(
                "these {bytes} bytes start as neither a cubin nor a fatbin"
            )));
        }
        // The driver reads its 64-bit fields in place, and `include_bytes!` aligns to nothing.
        let aligned: Vec<u64> = bytemuck::pod_collect_to_vec(image);
        // SAFETY: the caller vouches for the image.
        unsafe { self.load(aligned.as_ptr().cast()) }
    }

    /// # Safety
    ///
    /// `code` is a whole image, or text that ends in NUL.
    unsafe fn load(&self, code: *const c_void) -> Result<Module> {
        self.driver().reaper().reap(Some(self.raw()));
        let primary = &self.state()?.primary;
        let log = JitLog::new();
        let mut raw = ptr::null_mut();
        // SAFETY: the caller vouches for the code, which the driver copies. The two arrays have the
        // length stated, and the log has the size stated.
        unsafe {
            primary.enter()?.cuLibraryLoadData(
                &mut raw,
                code,
                log.options.as_ptr().cast_mut().cast(),
                log.values.as_ptr().cast_mut().cast(),
                log.options.len() as u32,
                ptr::null_mut(),
                ptr::null_mut(),
                0,
            )
        }
        .map_err(|error| log.explain(error.into()))?;
        let loaded = Loaded {
            // SAFETY: it is ours, and `Tracked` unloads it after its last launch.
            library: unsafe { OwnedHandle::new(primary, raw, Api::cuLibraryUnload) },
            _log: Arc::clone(&log),
        };
        Ok(Module(Arc::new(Library {
            raw: Handle(raw),
            log,
            tracked: Tracked::new(self.driver(), loaded),
            device: self.clone(),
        })))
    }
}

fn refused(detail: String) -> Error {
    ErrorKind::Module { code: None, detail }.into()
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module")
            .field("device", &self.0.device)
            .finish_non_exhaustive()
    }
}
