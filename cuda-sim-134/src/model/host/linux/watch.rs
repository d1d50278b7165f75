//! Learning that the CPU has written to a page, from `userfaultfd`'s asynchronous write protection.
//!
//! The kernel lifts the protection by itself at the first write, so nothing waits or is signalled.
//! It needs Linux 6.7 and no privilege, but a container's system-call filter may deny it.

use std::{
    ffi::c_int,
    ops::Range,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    sync::LazyLock,
};

use linux_raw_sys::{
    general::{
        UFFD_API, UFFD_FEATURE_WP_ASYNC, UFFD_FEATURE_WP_HUGETLBFS_SHMEM,
        UFFD_FEATURE_WP_UNPOPULATED, UFFD_USER_MODE_ONLY, uffdio_api, uffdio_range,
        uffdio_register, uffdio_writeprotect,
    },
    ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_WRITEPROTECT},
};

use super::{areas, is_mapped, span};
use crate::model::host::{Watch, intersect};

const REGISTER_MODE_WP: u64 = 2;
const WRITEPROTECT_MODE_WP: u64 = 1;

/// An area can belong to only one descriptor, so all machines share it.
static TRACKER: LazyLock<Option<OwnedFd>> = LazyLock::new(|| {
    let flags = libc::O_CLOEXEC | UFFD_USER_MODE_ONLY as c_int;
    // SAFETY: the call takes no pointer, and nothing else owns a new descriptor.
    let tracker = unsafe {
        let descriptor = libc::syscall(libc::SYS_userfaultfd, flags);
        (descriptor >= 0).then(|| OwnedFd::from_raw_fd(descriptor as c_int))
    }?;
    let features =
        UFFD_FEATURE_WP_ASYNC | UFFD_FEATURE_WP_UNPOPULATED | UFFD_FEATURE_WP_HUGETLBFS_SHMEM;
    let handshake = uffdio_api {
        api: UFFD_API.into(),
        features: features.into(),
        ioctls: 0,
    };
    // SAFETY: the request takes this struct.
    unsafe { request(&tracker, UFFDIO_API, handshake) }.then_some(tracker)
});

/// # Safety
///
/// The request must take a `T`, and change the content of no memory.
unsafe fn request<T>(tracker: &OwnedFd, number: u32, mut argument: T) -> bool {
    // SAFETY: the caller vouches for the request.
    unsafe {
        libc::ioctl(
            tracker.as_raw_fd(),
            number as libc::Ioctl,
            &raw mut argument,
        ) == 0
    }
}

fn pages(range: &Range<u64>) -> uffdio_range {
    let (start, len) = span(range);
    uffdio_range {
        start: start.addr() as u64,
        len: len as u64,
    }
}

/// Lets an area be watched. Registering only part of one would cut it in pieces.
pub(super) fn register(area: &Range<u64>) {
    if let Some(tracker) = &*TRACKER {
        let argument = uffdio_register {
            range: pages(area),
            mode: REGISTER_MODE_WP,
            ioctls: 0,
        };
        // SAFETY: the request takes this struct.
        unsafe { request(tracker, UFFDIO_REGISTER, argument) };
    }
}

/// Makes registered pages unwritten. Returns whether it could.
pub(crate) fn watch_writes(range: &Range<u64>) -> bool {
    let argument = uffdio_writeprotect {
        range: pages(range),
        mode: WRITEPROTECT_MODE_WP,
    };
    // SAFETY: the request takes this struct.
    TRACKER
        .as_ref()
        .is_some_and(|tracker| unsafe { request(tracker, UFFDIO_WRITEPROTECT, argument) })
}

/// Gives pages memory of their own, as a write would. Returns whether it could.
fn populate(range: &Range<u64>) -> bool {
    let (start, len) = span(range);
    // SAFETY: it changes no content.
    unsafe { libc::madvise(start, len, libc::MADV_POPULATE_WRITE) == 0 }
}

pub(crate) fn can_watch_writes() -> bool {
    TRACKER.is_some()
}

/// Watches what it can of any real pages, for writes if `writes`, and says how.
pub(crate) fn watch(range: &Range<u64>, writes: bool) -> Vec<(Range<u64>, Watch)> {
    let protect =
        |part: &Range<u64>| (writes && watch_writes(part)).then(|| (part.clone(), Watch::Writes));
    let commit = |part: &Range<u64>| populate(part).then(|| (part.clone(), Watch::Unmapping));
    // Listing the areas is slow, and needed only for a hole or an area that is new.
    if is_mapped(range)
        && let Some(whole) = if writes {
            protect(range)
        } else {
            commit(range)
        }
    {
        return vec![whole];
    }
    let mut watched = Vec::new();
    for area in areas() {
        let part = intersect(&area.range, range);
        if !part.is_empty() {
            register(&area.range);
            watched.extend(protect(&part).or_else(|| commit(&part)));
        }
    }
    watched
}
