//! Why the driver did not load, and why a call failed.
//!
//! `Display` is written out so that this crate compiles without waiting for a procedural macro.

use std::error::Error;
use std::fmt;
use std::path::PathBuf;

use crate::{CUresult, LIBRARY_VARIABLE, Version};

/// Why there is no usable driver.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadError {
    /// No library could be opened.
    #[non_exhaustive]
    NotFound {
        /// Each name or path that was tried, in order.
        tried: Vec<Attempt>,
    },
    /// The library is the toolkit's link-time stub.
    #[non_exhaustive]
    Stub {
        /// The name or path that it was opened by, where that is known.
        path: Option<PathBuf>,
    },
    /// The library opened, and lacks a function that every driver has.
    #[non_exhaustive]
    NotADriver {
        /// The name or path that it was opened by, where that is known.
        path: Option<PathBuf>,
        /// The function.
        lacks: &'static str,
    },
    /// The driver is older than [`Version::OLDEST_DRIVER`].
    #[non_exhaustive]
    TooOld {
        /// The driver's version.
        found: Version,
    },
    /// The driver works and sees no GPU.
    NoDevice,
    /// A call that starts the driver failed for another reason.
    #[non_exhaustive]
    Failed {
        /// The call.
        function: &'static str,
        /// What it returned.
        code: CUresult,
    },
}

/// A library that could not be opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// The name or path.
    pub path: PathBuf,
    /// What the system's loader said.
    pub reason: String,
}

/// Why a driver function did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallError {
    /// This driver does not have the function, so nothing was called.
    Missing {
        /// The method's name.
        function: &'static str,
        /// The first version that has it.
        needs: Version,
        /// The driver's version.
        found: Version,
    },
    /// The function returned something other than `CUDA_SUCCESS`.
    Failed {
        /// The method's name.
        function: &'static str,
        /// What it returned.
        code: CUresult,
    },
}

impl LoadError {
    /// The error for a failure of a call that starts the driver.
    pub(crate) fn from_code(function: &'static str, code: CUresult) -> Self {
        match code {
            CUresult::CUDA_ERROR_STUB_LIBRARY => Self::Stub { path: None },
            CUresult::CUDA_ERROR_NO_DEVICE => Self::NoDevice,
            _ => Self::Failed { function, code },
        }
    }

    /// Says which library the error is about.
    pub(crate) fn in_library(mut self, library: PathBuf) -> Self {
        if let Self::Stub { path } | Self::NotADriver { path, .. } = &mut self {
            *path = Some(library);
        }
        self
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let library = |path: &Option<PathBuf>| match path {
            Some(path) => path.display().to_string(),
            None => "the library".to_owned(),
        };
        match self {
            Self::NotFound { tried } => {
                f.write_str("no CUDA driver library could be opened: tried ")?;
                for (index, Attempt { path, reason }) in tried.iter().enumerate() {
                    let separator = if index == 0 { "" } else { ", " };
                    write!(f, "{separator}{} ({reason})", path.display())?;
                }
                write!(
                    f,
                    "; install NVIDIA's driver, give the container a GPU, or set \
                     {LIBRARY_VARIABLE} to the library's path"
                )
            }
            Self::Stub { path } => write!(
                f,
                "{} is the CUDA toolkit's link-time stub, not a driver; install NVIDIA's driver, \
                 and keep the `stubs` folder out of LD_LIBRARY_PATH and {LIBRARY_VARIABLE}",
                library(path)
            ),
            Self::NotADriver { path, lacks } => write!(
                f,
                "{} is not a CUDA driver: it has no {lacks}; the driver is libcuda.so.1, or \
                 nvcuda.dll on Windows",
                library(path)
            ),
            Self::TooOld { found } => write!(
                f,
                "the driver supports CUDA {found}, and {} or later is needed; update NVIDIA's \
                 driver to release 580 or later",
                Version::OLDEST_DRIVER
            ),
            Self::NoDevice => f.write_str(
                "the CUDA driver sees no GPU; check that nvidia-smi lists one and that \
                 CUDA_VISIBLE_DEVICES does not hide it",
            ),
            &Self::Failed { function, code } => {
                let failure = CallError::Failed { function, code };
                write!(f, "{failure}; {}", remedy(code))
            }
        }
    }
}

/// What usually helps when the driver does not start.
fn remedy(code: CUresult) -> &'static str {
    match code {
        CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => {
            "the library and the kernel module are of different releases: reboot after an update"
        }
        CUresult::CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE => {
            "this GPU cannot use a forward-compatibility library: take cuda-compat off the path"
        }
        CUresult::CUDA_ERROR_SYSTEM_NOT_READY => {
            "check that NVIDIA's fabric manager is running, and try again"
        }
        _ => "check that nvidia-smi works",
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Missing {
                function,
                needs,
                found,
            } if needs > found => write!(
                f,
                "{function} needs CUDA {needs}, and the driver supports {found}; update NVIDIA's \
                 driver"
            ),
            Self::Missing {
                function,
                needs,
                found,
            } => write!(
                f,
                "{function} dates from CUDA {needs}, but this {found} driver does not provide it"
            ),
            Self::Failed { function, code } => match code.name() {
                Some(name) => write!(f, "{function} failed with {name} ({})", code.0),
                None => write!(f, "{function} failed with error {}", code.0),
            },
        }
    }
}

impl Error for LoadError {}

impl Error for CallError {}
