//! Turns the C arguments of an entry point into the types that its Rust function takes.
//!
//! This is where a null pointer is refused, before the call has had any effect.

use std::{
    ffi::{CStr, c_char},
    ptr::{self, NonNull},
    slice,
};

use crate::model::{
    rule::{self, Outcome, ensure},
    table::Handle,
};

/// A type that can be made from the C argument `Raw`.
pub(super) trait Argument<Raw>: Sized {
    /// # Safety
    ///
    /// A pointer that is not null must be valid, for what `Self` does with it, while `Self` lives.
    unsafe fn convert(raw: Raw, name: &str) -> Outcome<Self>;
}

impl<T> Argument<T> for T {
    unsafe fn convert(raw: T, _: &str) -> Outcome<Self> {
        Ok(raw)
    }
}

impl Argument<usize> for u64 {
    unsafe fn convert(raw: usize, _: &str) -> Outcome<Self> {
        Ok(raw as u64)
    }
}

impl<T> Argument<*mut T> for Handle {
    unsafe fn convert(raw: *mut T, _: &str) -> Outcome<Self> {
        Ok(Self(raw.addr() as u64))
    }
}

impl Argument<u64> for Handle {
    unsafe fn convert(raw: u64, _: &str) -> Outcome<Self> {
        Ok(Self(raw))
    }
}

pub(super) fn non_null<T>(pointer: *mut T, name: &str) -> Outcome<NonNull<T>> {
    NonNull::new(pointer).ok_or_else(|| rule::NULL_POINTER.broken(format!("`{name}` is null")))
}

/// Where a result goes.
pub(super) struct Out<T>(NonNull<T>);

impl<T> Out<T> {
    /// Stores the result. It returns `Ok`, as most calls end with it.
    pub(super) fn set(self, value: T) -> Outcome {
        // SAFETY: the caller of `convert` vouched for the pointer.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }
}

impl<T> Out<*mut T> {
    pub(super) fn set_handle(self, handle: Handle) -> Outcome {
        self.set(ptr::without_provenance_mut(handle.0 as usize))
    }
}

impl<T> Argument<*mut T> for Out<T> {
    unsafe fn convert(raw: *mut T, name: &str) -> Outcome<Self> {
        non_null(raw, name).map(Self)
    }
}

impl<T> Argument<*mut T> for Option<Out<T>> {
    unsafe fn convert(raw: *mut T, _: &str) -> Outcome<Self> {
        Ok(NonNull::new(raw).map(Out))
    }
}

/// A copy of a struct that was passed by pointer.
pub(super) struct In<T>(pub(super) T);

impl<T: Copy> Argument<*const T> for In<T> {
    unsafe fn convert(raw: *const T, name: &str) -> Outcome<Self> {
        // SAFETY: the caller vouches for the pointer.
        Ok(Self(unsafe {
            non_null(raw.cast_mut(), name)?.read_unaligned()
        }))
    }
}

impl<T: Copy> Argument<*mut T> for In<T> {
    unsafe fn convert(raw: *mut T, name: &str) -> Outcome<Self> {
        // SAFETY: the caller vouches for the pointer.
        unsafe { Self::convert(raw.cast_const(), name) }
    }
}

impl Argument<*const c_char> for &CStr {
    unsafe fn convert(raw: *const c_char, name: &str) -> Outcome<Self> {
        // SAFETY: the caller vouches that this is a C string that outlives the reference.
        Ok(unsafe { CStr::from_ptr(non_null(raw.cast_mut(), name)?.as_ptr()) })
    }
}

/// The array that a pointer and a count describe. An empty one may be null.
///
/// # Safety
///
/// A pointer that is not null must be valid for reading `count` elements during `'a`.
pub(super) unsafe fn array<'a, T>(start: *const T, count: usize, name: &str) -> Outcome<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: the caller vouches for the array.
    Ok(unsafe { slice::from_raw_parts(non_null(start.cast_mut(), name)?.as_ptr(), count) })
}

/// Stores values in an array, unless it is null.
///
/// # Safety
///
/// A pointer that is not null must be valid for writing all the values.
pub(super) unsafe fn store_all<T>(start: *mut T, values: impl IntoIterator<Item = T>) {
    if start.is_null() {
        return;
    }
    for (index, value) in values.into_iter().enumerate() {
        // SAFETY: the caller vouches for the array.
        unsafe { start.add(index).write_unaligned(value) };
    }
}

/// Stores as much of `text` as fits, and a NUL. Returns the bytes stored before the NUL.
///
/// # Safety
///
/// `buffer` must be valid for writing `capacity` bytes.
pub(super) unsafe fn store_text(buffer: NonNull<u8>, capacity: usize, text: &str) -> usize {
    let Some(room) = capacity.checked_sub(1) else {
        return 0;
    };
    let len = text.len().min(room);
    // SAFETY: `len + 1` is at most `capacity`.
    unsafe {
        ptr::copy_nonoverlapping(text.as_ptr(), buffer.as_ptr(), len);
        buffer.add(len).write(0);
    }
    len
}

pub(super) fn ensure_flags(flags: impl Into<u64>, allowed: u32) -> Outcome {
    let unknown = flags.into() & !u64::from(allowed);
    ensure!(
        unknown == 0,
        rule::BAD_ARGUMENT,
        "flags {unknown:#x} are not valid here"
    );
    Ok(())
}
