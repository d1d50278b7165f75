//! A global allocator that counts each thread's allocations, for a program that must make none.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

/// The system's allocator, with that count. A program declares it as its `#[global_allocator]`.
#[derive(Debug)]
pub struct Counting;

/// How many allocations this thread has made through [`Counting`].
pub fn count() -> u64 {
    ALLOCATIONS.get()
}

// SAFETY: the system's allocator does the work. The trait's other methods come through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: likewise.
        unsafe { System.dealloc(pointer, layout) }
    }
}
