//! The operating system that a driver runs on.

use std::fs;

/// What the library needs to know of it. A simulated machine brings its own.
pub(crate) trait Host: Send + Sync {
    /// The CPU's page size: 64 KiB on many Grace kernels.
    fn page_size(&self) -> usize;

    /// A file of `/proc` or `/sys`, if it exists and can be read.
    fn read_file(&self, path: &str) -> Option<String>;
}

pub(super) struct ThisHost;

impl Host for ThisHost {
    fn page_size(&self) -> usize {
        #[cfg(unix)]
        // SAFETY: `sysconf` has no precondition.
        if let Ok(size @ 1..) = usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }) {
            return size;
        }
        4096
    }

    fn read_file(&self, path: &str) -> Option<String> {
        fs::read_to_string(path).ok()
    }
}
