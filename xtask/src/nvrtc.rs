//! NVRTC, NVIDIA's run-time compiler, loaded from its wheel.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use anyhow::{Context, Result, ensure};
use libloading::Library;

use crate::toolkit::Release;

type Handle = *mut c_void;
type Strings = *const *const c_char;
type Create = unsafe extern "C" fn(
    *mut Handle,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> c_int;
type Compile = unsafe extern "C" fn(Handle, c_int, Strings) -> c_int;
type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type GetText = unsafe extern "C" fn(Handle, *mut c_char) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Handle) -> c_int;

/// The loaded compiler.
#[derive(Debug)]
pub struct Nvrtc {
    library: Library,
    _builtins: Library,
}

impl Nvrtc {
    /// The NVRTC of `release`, downloaded unless it is in the cache.
    pub fn load(release: Release) -> Result<Self> {
        let dir = release.fetch_nvrtc()?;
        let open = |name: String| {
            // SAFETY: it is NVIDIA's library, whose initialisers ask nothing of the caller.
            unsafe { Library::new(dir.join(&name)) }.with_context(|| format!("cannot load {name}"))
        };
        let (version, _patch) = release.compiler.rsplit_once('.').context("no patch")?;
        let (major, _minor) = version.split_once('.').context("no minor version")?;
        Ok(Self {
            // NVRTC opens this by its name alone, which finds it once it is loaded.
            _builtins: open(format!("libnvrtc-builtins.so.{version}"))?,
            library: open(format!("libnvrtc.so.{major}"))?,
        })
    }

    /// Compiles `source` to PTX for `target`, such as `compute_100`. `headers` are names and texts,
    /// and there is no include path. A warning is an error, and an error carries the log.
    pub fn compile(&self, source: &str, headers: &[(&str, &str)], target: &str) -> Result<String> {
        let source = CString::new(source)?;
        let names = CStrings::new(headers.iter().map(|(name, _)| *name))?;
        let texts = CStrings::new(headers.iter().map(|(_, text)| *text))?;
        let architecture = format!("--gpu-architecture={target}");
        let options = CStrings::new(["--std=c++17", "--no-source-include", &architecture])?;

        let mut program = ptr::null_mut();
        // SAFETY: the types are those of `nvrtc.h`, the strings outlive the calls, and the program
        // is used only between its creation and its destruction.
        let (code, log, ptx) = unsafe {
            let create = self.library.get::<Create>("nvrtcCreateProgram")?;
            let compile = self.library.get::<Compile>("nvrtcCompileProgram")?;
            let destroy = self.library.get::<Destroy>("nvrtcDestroyProgram")?;
            let code = create(
                &mut program,
                source.as_ptr(),
                c"kernel.cu".as_ptr(),
                names.count,
                texts.pointers.as_ptr(),
                names.pointers.as_ptr(),
            );
            ensure!(code == 0, "nvrtcCreateProgram returned {code}");
            let code = compile(program, options.count, options.pointers.as_ptr());
            let log = self.text(program, "nvrtcGetProgramLog");
            let ptx = self.text(program, "nvrtcGetPTX");
            destroy(&mut program);
            (code, log?, ptx)
        };
        ensure!(
            code == 0 && log.trim().is_empty(),
            "NVRTC returned {code} for {target}:\n{log}"
        );
        ptx
    }

    /// Calls `getter`, after the function that gives its size.
    ///
    /// # Safety
    ///
    /// `program` is live, and `getter` names a function of type [`GetText`].
    unsafe fn text(&self, program: Handle, getter: &str) -> Result<String> {
        let mut size = 0;
        // SAFETY: as the caller promises; the buffer has the size that NVRTC gave.
        let bytes = unsafe {
            let code = self.library.get::<GetSize>(&format!("{getter}Size"))?(program, &mut size);
            ensure!(code == 0, "{getter}Size returned {code}");
            let mut bytes = vec![0_u8; size + 1];
            let code = self.library.get::<GetText>(getter)?(program, bytes.as_mut_ptr().cast());
            ensure!(code == 0, "{getter} returned {code}");
            bytes
        };
        Ok(CStr::from_bytes_until_nul(&bytes)?.to_str()?.to_owned())
    }
}

/// A C array of strings.
struct CStrings {
    pointers: Vec<*const c_char>,
    count: c_int,
    _owned: Vec<CString>,
}

impl CStrings {
    fn new<'a>(strings: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let owned = strings.into_iter().map(CString::new);
        let owned = owned.collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            pointers: owned.iter().map(|string| string.as_ptr()).collect(),
            count: owned.len().try_into()?,
            _owned: owned,
        })
    }
}
