//! Page-locked host memory, which host threads use while kernels do.

use std::{
    alloc::{self, Layout},
    ptr::NonNull,
    sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering},
};

use super::storage::Pattern;

const HOST_PAGE: usize = 4096;
/// Only this much starts as garbage, so that a large buffer is not committed by its allocation.
const GARBAGE_BYTES: usize = 1 << 20;

/// Real host memory. Every access is made of the widest aligned atomics that fit, so a host thread
/// that polls a word sees it whole, and sees what was written before it.
pub(crate) struct Pinned {
    allocation: NonNull<u8>,
    layout: Layout,
    /// From the allocation to its first page boundary.
    lead: usize,
    len: usize,
}

// SAFETY: the value owns its allocation, and shared access to it is atomic.
unsafe impl Send for Pinned {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pinned {}

/// Evaluates `$body` with `$cell` bound to the atomic of `$width` bytes at `$offset`, and `$word`
/// naming its integer type.
macro_rules! with_atomic {
    ($pinned:expr, $offset:expr, $width:expr, |$cell:ident: $word:ident| $body:expr) => {
        with_atomic!($pinned, $offset, $width, $cell, $word, $body;
            8 => AtomicU64 u64, 4 => AtomicU32 u32, 2 => AtomicU16 u16, _ => AtomicU8 u8)
    };
    ($pinned:expr, $offset:expr, $width:expr, $cell:ident, $word:ident, $body:expr;
     $($bytes:pat => $atomic:ident $integer:ty),+) => {
        match $width {$(
            $bytes => {
                type $word = $integer;
                // SAFETY: `word_at` checks bounds and alignment, and the allocation outlives the
                // borrow of its owner.
                let $cell = unsafe { $atomic::from_ptr($pinned.word_at($offset)) };
                $body
            }
        )+}
    };
}

/// The widest access that is aligned at `offset` and no longer than `remaining`.
fn width(offset: usize, remaining: usize) -> usize {
    1 << offset.trailing_zeros().min(remaining.ilog2()).min(3)
}

impl Pinned {
    /// `None` if the host has no room.
    pub(crate) fn new(len: usize, seed: u64) -> Option<Self> {
        // Aligning by hand lets the allocator hand out untouched zero pages.
        let layout = Layout::array::<u8>(len.checked_add(HOST_PAGE)?).ok()?;
        // SAFETY: the layout is not empty.
        let allocation = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        let lead = allocation.addr().get().wrapping_neg() % HOST_PAGE;
        let pinned = Self {
            allocation,
            layout,
            lead,
            len,
        };
        pinned.fill(0, len.min(GARBAGE_BYTES), Pattern::Garbage(seed));
        Some(pinned)
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.allocation.as_ptr().wrapping_add(self.lead)
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    fn word_at<T>(&self, offset: usize) -> *mut T {
        assert!(offset.is_multiple_of(size_of::<T>()));
        assert!(offset < self.len && size_of::<T>() <= self.len - offset);
        self.as_ptr().wrapping_add(offset).cast()
    }

    pub(crate) fn read(&self, mut offset: usize, mut out: &mut [u8]) {
        while !out.is_empty() {
            let (bytes, rest) = out.split_at_mut(width(offset, out.len()));
            with_atomic!(self, offset, bytes.len(), |cell: Word| {
                bytes.copy_from_slice(&Word::to_ne_bytes(cell.load(Ordering::Acquire)));
            });
            offset += bytes.len();
            out = rest;
        }
    }

    pub(crate) fn write(&self, mut offset: usize, mut data: &[u8]) {
        while !data.is_empty() {
            let (bytes, rest) = data.split_at(width(offset, data.len()));
            with_atomic!(self, offset, bytes.len(), |cell: Word| {
                let mut word = [0; size_of::<Word>()];
                word.copy_from_slice(bytes);
                cell.store(Word::from_ne_bytes(word), Ordering::Release);
            });
            offset += bytes.len();
            data = rest;
        }
    }

    pub(crate) fn fill(&self, offset: usize, len: usize, pattern: Pattern) {
        let mut buffer = [0; HOST_PAGE];
        for start in (offset..offset + len).step_by(HOST_PAGE) {
            let piece = &mut buffer[..HOST_PAGE.min(offset + len - start)];
            pattern.generate(start as u64, piece);
            self.write(start, piece);
        }
    }

    /// Edits one aligned word atomically, even against the host. `change` runs again if the host
    /// got in between. Returns `false`, having done nothing, if the range is not such a word.
    pub(crate) fn update_word(
        &self,
        offset: usize,
        len: usize,
        change: &mut dyn FnMut(&mut [u8]),
    ) -> bool {
        if len == 0 || width(offset, len) != len {
            return false;
        }
        with_atomic!(self, offset, len, |cell: Word| {
            let mut old = cell.load(Ordering::Acquire);
            loop {
                let mut bytes = old.to_ne_bytes();
                change(&mut bytes);
                let new = Word::from_ne_bytes(bytes);
                match cell.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire) {
                    Ok(_) => return true,
                    Err(current) => old = current,
                }
            }
        })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.allocation.as_ptr(), self.layout) };
    }
}
