//! The host's side of `<cuda_134/device.cuh>`, with which a custom kernel puts, gets, signals and waits.
//!
//! Compile such a kernel with nvcc and [`DEVICE_HEADERS`](crate::DEVICE_HEADERS), or with NVRTC and
//! [`prepend`]. Launch it with a [`StreamStatus`](crate::StreamStatus) among its
//! [arguments](crate::Argument). The repository's `docs/device-header.md` lists what it can call.
//!
//! The rest is for communication libraries. [`ReportingStatus`] and [`SelfFenced`] make a launch one
//! driver call, and [`describe_failure`] gives a kernel's failures their messages.

pub use crate::error::describe_failure;
pub use crate::fabric::prepend;
pub use crate::module::{ReportingStatus, SelfFenced};
