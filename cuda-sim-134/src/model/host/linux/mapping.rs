//! Memory from `mmap`, which can have a second address.
//!
//! The program uses one address and the simulator the other, so the page table's entries for the
//! first record the CPU's touches alone.

use std::{
    ffi::c_int,
    fs::File,
    ops::Range,
    os::fd::{AsRawFd, FromRawFd},
    ptr,
};

use super::{span, watch};
use crate::model::host::{LARGEST_PAGE, intersect};

const ANONYMOUS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

pub(crate) struct Mapping {
    reservation: *mut u8,
    reserved: usize,
    start: *mut u8,
    /// The same as `start`, unless it is aliased.
    alias: *mut u8,
    size: usize,
}

// SAFETY: the value owns its memory, and shared access to it is atomic.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

/// # Safety
///
/// With `MAP_FIXED`, the caller must own the addresses.
unsafe fn map(at: *mut u8, size: usize, flags: c_int, file: c_int) -> Option<*mut u8> {
    let rights = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the caller vouches for whatever is replaced.
    let start = unsafe {
        libc::mmap(
            at.cast(),
            size,
            rights,
            flags | libc::MAP_NORESERVE,
            file,
            0,
        )
    };
    (start != libc::MAP_FAILED).then_some(start.cast())
}

impl Mapping {
    /// Zeroed memory that is committed when touched. `size` is whole pages of the largest kind.
    pub(crate) fn new(size: usize, aliased: bool) -> Option<Self> {
        let page = LARGEST_PAGE as usize;
        let reserved = size
            .checked_mul(if aliased { 2 } else { 1 })?
            .checked_add(page)?;
        // SAFETY: the system picks the addresses.
        let reservation = unsafe { map(ptr::null_mut(), reserved, ANONYMOUS, -1) }?;
        let start = reservation.map_addr(|address| address.next_multiple_of(page));
        let alias = start.wrapping_add(if aliased { size } else { 0 });
        let mapping = Self {
            reservation,
            reserved,
            start,
            alias,
            size,
        };
        if aliased {
            // SAFETY: the name is a C string, and nothing else owns a new descriptor.
            let file = unsafe {
                let descriptor = libc::memfd_create(c"cuda-sim-134".as_ptr(), libc::MFD_CLOEXEC);
                (descriptor >= 0).then(|| File::from_raw_fd(descriptor))
            }?;
            file.set_len(size as u64).ok()?;
            for at in [start, alias] {
                // SAFETY: both ranges are inside the reservation, which nothing uses yet.
                unsafe {
                    map(
                        at,
                        size,
                        libc::MAP_SHARED | libc::MAP_FIXED,
                        file.as_raw_fd(),
                    )
                }?;
            }
            // This also stops a read from making its neighbours present.
            watch::register(&mapping.range());
        }
        Some(mapping)
    }

    /// The program's addresses.
    pub(crate) fn range(&self) -> Range<u64> {
        let start = self.start.expose_provenance() as u64;
        start..start + self.size as u64
    }

    pub(crate) fn alias(&self) -> *mut u8 {
        self.alias
    }

    /// Zeroes whole pages, given by their offsets, by freeing them. Returns whether it could.
    pub(crate) fn zero(&self, pages: Range<usize>) -> bool {
        assert!(pages.end <= self.size);
        let advice = if self.alias == self.start {
            libc::MADV_DONTNEED
        } else {
            libc::MADV_REMOVE
        };
        // SAFETY: the pages are the mapping's own, and they stay mapped.
        unsafe { libc::madvise(self.alias.add(pages.start).cast(), pages.len(), advice) == 0 }
    }

    pub(crate) fn forget_touches(&self, pages: &Range<u64>) {
        assert!(self.alias != self.start);
        let (start, len) = span(&intersect(pages, &self.range()));
        // SAFETY: the pages are the mapping's own and shared, so their content stays.
        unsafe { libc::madvise(start, len, libc::MADV_DONTNEED) };
    }

    pub(crate) fn retire(&self) {
        // SAFETY: the addresses are the mapping's own, and they stay valid.
        unsafe {
            map(
                self.reservation,
                self.reserved,
                ANONYMOUS | libc::MAP_FIXED,
                -1,
            )
        };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `new` mapped this range, and no borrow of it is left.
        unsafe { libc::munmap(self.reservation.cast(), self.reserved) };
    }
}
