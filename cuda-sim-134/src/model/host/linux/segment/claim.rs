//! Claims on parts of a segment, and descriptors that carry one.
//!
//! A claim is a read lock of an open file description on one byte. So it follows a descriptor that
//! is duplicated or sent, and the kernel ends it with the last copy, or with its process.

use std::{
    fs::File,
    io::{self, Seek, SeekFrom},
    mem,
    os::fd::{AsRawFd, IntoRawFd},
};

use super::Segment;

/// Makes a request about the lock on one byte, and gives the type of lock in the answer.
fn request(file: &File, command: i32, kind: i32, offset: u64) -> io::Result<i32> {
    // SAFETY: the struct holds only integers.
    let mut lock: libc::flock = unsafe { mem::zeroed() };
    lock.l_type = kind as libc::c_short;
    lock.l_whence = libc::SEEK_SET as libc::c_short;
    lock.l_start = offset.try_into().map_err(io::Error::other)?;
    lock.l_len = 1;
    // SAFETY: the lock commands take a pointer to this struct.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type.into()),
    }
}

impl Segment {
    pub(crate) fn claim(&self, offset: u64) -> io::Result<()> {
        request(&self.file, libc::F_OFD_SETLK, libc::F_RDLCK, offset).map(drop)
    }

    pub(crate) fn unclaim(&self, offset: u64) -> io::Result<()> {
        request(&self.file, libc::F_OFD_SETLK, libc::F_UNLCK, offset).map(drop)
    }

    /// Whether another machine or a descriptor has a claim.
    pub(crate) fn is_claimed_elsewhere(&self, offset: u64) -> io::Result<bool> {
        Ok(request(&self.file, libc::F_OFD_GETLK, libc::F_WRLCK, offset)? != libc::F_UNLCK)
    }

    /// A descriptor for the caller to close, which claims `offset` and stands at `position`.
    pub(crate) fn claiming_descriptor(&self, offset: u64, position: u64) -> io::Result<i32> {
        let mut file = File::open(format!("/proc/self/fd/{}", self.file.as_raw_fd()))?;
        request(&file, libc::F_OFD_SETLK, libc::F_RDLCK, offset)?;
        file.seek(SeekFrom::Start(position))?;
        Ok(file.into_raw_fd())
    }

    /// Reads from where a descriptor stands, and leaves it there.
    pub(crate) fn peek(descriptor: i32, out: &mut [u8]) -> io::Result<()> {
        // SAFETY: neither call changes the file, both refuse a bad descriptor, and `out` has room.
        let count = unsafe {
            match libc::lseek(descriptor, 0, libc::SEEK_CUR) {
                ..0 => -1,
                position => libc::pread(descriptor, out.as_mut_ptr().cast(), out.len(), position),
            }
        };
        match usize::try_from(count) {
            Ok(count) if count == out.len() => Ok(()),
            Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
            Err(_) => Err(io::Error::last_os_error()),
        }
    }
}
