//! The table of driver functions, filled through `cuGetProcAddress`.

use std::ffi::{CString, c_void};
use std::ptr::{self, NonNull};
use std::{fmt, mem};

use crate::generated::table::{COUNT, Slot};
use crate::{CUdriverProcAddress_flags, CUdriverProcAddressQueryResult, CUresult};
use crate::{CallError, FUNCTIONS, LoadError, Version, pfn};

/// The driver's `cuGetProcAddress_v2`, through which every other function is found.
pub type GetProcAddress = pfn::cuGetProcAddress;

/// Where a driver function's code is.
pub(crate) type Address = NonNull<c_void>;

/// One row of [`FUNCTIONS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Function {
    /// The method of [`Api`], which is the name that C source uses: `cuMemAlloc`.
    pub name: &'static str,
    /// What `cuGetProcAddress` is asked for: the name with no `_vN` suffix.
    pub base_name: &'static str,
    /// The name that the driver library exports: `cuMemAlloc_v2`.
    pub symbol: &'static str,
    /// The version that introduced this signature, and at which it is asked for.
    pub version: Version,
}

/// A loaded driver, with one method for each function of `cuda.h`.
///
/// A method returns [`CallError::Missing`] if the driver lacks its function, and
/// [`CallError::Failed`] for any code but `CUDA_SUCCESS`. A null stream is the legacy default
/// stream. The library stays loaded until the process ends.
pub struct Api {
    /// In the order of [`FUNCTIONS`].
    entries: Box<[Option<Address>; COUNT]>,
    version: Version,
}

// SAFETY: the entries are addresses of code, which any thread may call.
unsafe impl Send for Api {}
// SAFETY: as for `Send`; they never change after construction.
unsafe impl Sync for Api {}

impl Api {
    /// Resolves every function through `get_proc_address`, without calling `cuInit`.
    ///
    /// # Errors
    ///
    /// [`LoadError::Stub`] or [`LoadError::TooOld`]; or another, if the driver's version cannot
    /// be read.
    ///
    /// # Safety
    ///
    /// `get_proc_address` must behave as `cuGetProcAddress_v2` does, and the functions that it
    /// returns must stay callable, from any thread, for as long as the `Api` is used.
    pub unsafe fn from_get_proc_address(
        get_proc_address: GetProcAddress,
    ) -> Result<Self, LoadError> {
        let get_version = &FUNCTIONS[Slot::cuDriverGetVersion as usize];
        // SAFETY: the caller vouches for `get_proc_address`.
        let address = unsafe { resolve(get_proc_address, get_version) }
            .map_err(|code| LoadError::from_code("cuGetProcAddress", code))?
            .ok_or(LoadError::NotADriver {
                path: None,
                lacks: get_version.name,
            })?;
        // SAFETY: the driver gave this address for `cuDriverGetVersion`.
        let version = unsafe {
            supported_version(mem::transmute::<Address, pfn::cuDriverGetVersion>(address))
        }?;

        let mut entries = Box::new([None; COUNT]);
        for (entry, function) in entries.iter_mut().zip(FUNCTIONS) {
            // Asked for a version above its own, a driver may fail, or may answer with an older
            // function of the same name and another signature.
            if function.version <= version {
                // A refusal costs that function alone.
                // SAFETY: the caller vouches for `get_proc_address`.
                *entry = unsafe { resolve(get_proc_address, function) }.unwrap_or(None);
            }
        }
        Ok(Self { entries, version })
    }

    /// Calls `cuInit`, which must come before most other calls and may be repeated.
    ///
    /// # Errors
    ///
    /// [`LoadError::NoDevice`] if there is no GPU, and [`LoadError::Failed`] if the driver cannot
    /// start for another reason.
    pub fn init(&self) -> Result<(), LoadError> {
        // SAFETY: `cuInit` takes no pointer, and may be called at any time from any thread.
        unsafe { self.cuInit(0) }.map_err(|error| match error {
            CallError::Failed { function, code } => LoadError::from_code(function, code),
            CallError::Missing { function, .. } => LoadError::NotADriver {
                path: None,
                lacks: function,
            },
        })
    }

    /// The newest CUDA version that the driver supports.
    pub fn version(&self) -> Version {
        self.version
    }

    /// Whether the driver has the function behind the method called `name`.
    pub fn has(&self, name: &str) -> bool {
        slot_of(name).is_some_and(|slot| self.entries[slot].is_some())
    }

    /// The address of a function, if the driver has it. Its type is in [`pfn`].
    pub fn address(&self, function: &Function) -> Option<NonNull<c_void>> {
        self.entries[slot_of(function.name)?]
    }

    #[inline]
    pub(crate) fn entry(&self, slot: usize) -> Option<Address> {
        self.entries[slot]
    }

    #[cold]
    pub(crate) fn missing(&self, slot: usize) -> CallError {
        CallError::Missing {
            function: FUNCTIONS[slot].name,
            needs: FUNCTIONS[slot].version,
            found: self.version,
        }
    }
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Api")
            .field("version", &self.version)
            .field("functions", &self.entries.iter().flatten().count())
            .finish()
    }
}

#[inline]
pub(crate) fn check(slot: usize, code: CUresult) -> Result<(), CallError> {
    match code {
        CUresult::CUDA_SUCCESS => Ok(()),
        _ => Err(failed(slot, code)),
    }
}

#[cold]
fn failed(slot: usize, code: CUresult) -> CallError {
    CallError::Failed {
        function: FUNCTIONS[slot].name,
        code,
    }
}

fn slot_of(name: &str) -> Option<usize> {
    FUNCTIONS.binary_search_by_key(&name, |row| row.name).ok()
}

/// The driver's version, if it is one that we support.
///
/// # Safety
///
/// `get_version` must behave as `cuDriverGetVersion` does.
pub(crate) unsafe fn supported_version(
    get_version: pfn::cuDriverGetVersion,
) -> Result<Version, LoadError> {
    let mut found = Version(0);
    // SAFETY: the pointer is to a live integer, and the function works before `cuInit`.
    match unsafe { get_version(&mut found.0) } {
        CUresult::CUDA_SUCCESS if found >= Version::OLDEST_DRIVER => Ok(found),
        CUresult::CUDA_SUCCESS => Err(LoadError::TooOld { found }),
        code => Err(LoadError::from_code("cuDriverGetVersion", code)),
    }
}

/// Asks for one function at its own version.
///
/// # Safety
///
/// `get_proc_address` must behave as `cuGetProcAddress_v2` does.
unsafe fn resolve(
    get_proc_address: GetProcAddress,
    function: &Function,
) -> Result<Option<Address>, CUresult> {
    let name = CString::new(function.base_name).expect("a C identifier holds no NUL");
    let flags = CUdriverProcAddress_flags::CU_GET_PROC_ADDRESS_LEGACY_STREAM;
    let mut address = ptr::null_mut();
    let mut status = CUdriverProcAddressQueryResult::CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    // SAFETY: the name is NUL-terminated, and both outputs outlive the call.
    let code = unsafe {
        get_proc_address(
            name.as_ptr(),
            &mut address,
            function.version.0,
            flags.0.into(),
            &mut status,
        )
    };
    match code {
        CUresult::CUDA_SUCCESS => Ok(NonNull::new(address)),
        _ => Err(code),
    }
}
