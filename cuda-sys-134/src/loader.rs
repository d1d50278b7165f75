//! Finding and opening the driver library.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, mem};

use libloading::Library;

use crate::api::supported_version;
use crate::{Api, Attempt, GetProcAddress, LoadError, pfn};

/// The environment variable that names the one driver library that [`Api::load`] may open.
pub const LIBRARY_VARIABLE: &str = "CUDA_134_LIBRARY";

/// The driver's own name comes first: `libcuda.so` is a link for developers, which WSL and many
/// containers lack, and which is often the toolkit's stub.
const NAMES: &[&str] = if cfg!(windows) {
    &["nvcuda.dll"]
} else {
    &["libcuda.so.1", "libcuda.so"]
};

impl Api {
    /// Loads the system's driver, or the library that `CUDA_134_LIBRARY` names if that is set and
    /// not empty. It does not call `cuInit`: see [`Api::init`].
    ///
    /// If the system's search finds the toolkit's stub, a driver further along the path still wins.
    ///
    /// # Errors
    ///
    /// [`LoadError::NotFound`], [`LoadError::Stub`] and [`LoadError::TooOld`] are the usual ones.
    pub fn load() -> Result<Self, LoadError> {
        match env::var_os(LIBRARY_VARIABLE) {
            // SAFETY: whoever sets the variable vouches for the library, as with `LD_PRELOAD`.
            Some(path) if !path.is_empty() => unsafe { Self::load_from(path) },
            _ => search(NAMES),
        }
    }

    /// Loads this library and no other. It does not call `cuInit`: see [`Api::init`].
    ///
    /// # Errors
    ///
    /// As for [`Api::load`], and [`LoadError::NotADriver`] for some other library.
    ///
    /// # Safety
    ///
    /// Opening a library runs its code. That must be sound, and whatever the library exports
    /// under a driver function's name must behave as that function does.
    pub unsafe fn load_from(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        let path = path.as_ref();
        // SAFETY: the caller vouches for the library and its exports.
        unsafe { adopt(path, Library::new(path)) }
    }
}

fn search(names: &[&str]) -> Result<Api, LoadError> {
    let mut attempts = Vec::new();
    for name in names {
        // SAFETY: the system's library of this name is NVIDIA's driver or its stub.
        match unsafe { adopt(Path::new(name), open_system(name)) } {
            Err(LoadError::NotFound { tried }) => attempts.extend(tried),
            Err(stub @ LoadError::Stub { .. }) => return search_past_stub().unwrap_or(Err(stub)),
            result => return result,
        }
    }
    Err(LoadError::NotFound { tried: attempts })
}

/// The system's loader stops at its first match and cannot be asked for the next, so this walks
/// `LD_LIBRARY_PATH` and then the folders that drivers are installed in.
fn search_past_stub() -> Option<Result<Api, LoadError>> {
    let library_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let installed = [
        "/usr/local/nvidia/lib64",
        "/usr/lib/wsl/lib",
        "/run/opengl-driver/lib",
        &multiarch,
        "/usr/lib64",
        "/usr/lib",
    ];
    env::split_paths(&library_path)
        .chain(installed.map(PathBuf::from))
        // SAFETY: as in `search`; these folders are the system's or the user's own choice.
        .map(|folder| unsafe { Api::load_from(folder.join(NAMES[0])) })
        .find(|result| {
            !matches!(
                result,
                Err(LoadError::NotFound { .. } | LoadError::Stub { .. })
            )
        })
}

/// Opens a library of the system. Windows would look beside the program and in the current
/// folder too, where anyone could have left a file of that name.
///
/// # Safety
///
/// As for [`Library::new`].
unsafe fn open_system(name: &str) -> Result<Library, libloading::Error> {
    #[cfg(windows)]
    {
        use libloading::os::windows::{self, LOAD_LIBRARY_SEARCH_SYSTEM32};
        // SAFETY: the caller vouches for the library.
        unsafe { windows::Library::load_with_flags(name, LOAD_LIBRARY_SEARCH_SYSTEM32) }
            .map(Library::from)
    }
    #[cfg(not(windows))]
    // SAFETY: the caller vouches for the library.
    unsafe {
        Library::new(name)
    }
}

/// Turns the outcome of opening `path` into an `Api`.
///
/// # Safety
///
/// As for [`Api::load_from`].
unsafe fn adopt(path: &Path, opened: Result<Library, libloading::Error>) -> Result<Api, LoadError> {
    let library = opened.map_err(|error| LoadError::NotFound {
        tried: vec![attempt(path, &error)],
    })?;
    // SAFETY: the caller vouches for the exports, and a library that gives an `Api` is kept.
    let result = unsafe { bootstrap(&library) };
    // A driver may have threads and exit handlers, so it is never unloaded. The stub is, or it
    // would go on answering to the driver's name for the rest of the process.
    if !matches!(result, Err(LoadError::Stub { .. })) {
        mem::forget(library);
    }
    result.map_err(|error| error.in_library(path.to_owned()))
}

/// # Safety
///
/// As for [`Api::load_from`]; and the library must outlive the `Api`.
unsafe fn bootstrap(library: &Library) -> Result<Api, LoadError> {
    const ENTRY: &str = "cuGetProcAddress_v2";
    // SAFETY: the caller vouches that these two exports have the driver's signatures.
    unsafe {
        if let Ok(get_proc_address) = library.get::<GetProcAddress>(ENTRY) {
            return Api::from_get_proc_address(*get_proc_address);
        }
        // Drivers and stubs from before CUDA 12 lack that entry, and can still say what they are.
        if let Ok(get_version) = library.get::<pfn::cuDriverGetVersion>("cuDriverGetVersion") {
            supported_version(*get_version)?;
        }
    }
    Err(LoadError::NotADriver {
        path: None,
        lacks: ENTRY,
    })
}

fn attempt(path: &Path, error: &libloading::Error) -> Attempt {
    // The system's words are in the source, and on Linux they begin by repeating the path.
    let message = error.source().unwrap_or(error).to_string();
    let reason = message.strip_prefix(&format!("{}: ", path.display()));
    Attempt {
        path: path.to_owned(),
        reason: reason.unwrap_or(&message).to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_no_driver_the_error_lists_each_name_tried() {
        let names = ["libabsent-134.so.1", "libabsent-134.so"];
        let error = search(&names).unwrap_err();
        let LoadError::NotFound { tried } = &error else {
            panic!("{error:?}");
        };
        let paths: Vec<_> = tried.iter().map(|attempt| &attempt.path).collect();
        assert_eq!(paths, names.map(Path::new));
        let message = error.to_string();
        assert!(message.contains("tried libabsent-134.so.1 ("), "{message}");
        assert!(message.contains("), libabsent-134.so ("), "{message}");
    }
}
