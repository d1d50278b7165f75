//! The host's side of `<cuda_134/device.cuh>`, with which a custom kernel puts, gets, signals and waits.
//!
//! To compile such a kernel with nvcc or NVRTC, [`prepend`] the header to its source, or write
//! [`DEVICE_HEADERS`](crate::DEVICE_HEADERS) to an include folder. Launch it with
//! a [`StreamStatus`](crate::StreamStatus) among its [arguments](crate::Argument). The
//! [guide](crate::guide#6-a-custom-kernel) has a program, and the repository's `docs/device-header.md`
//! lists what a kernel can call.
//!
//! The rest is for communication libraries. [`ReportingStatus`] and [`SelfFenced`] make a launch one
//! driver call, and [`describe_failure`] gives a kernel's failures their messages.

pub use crate::error::describe_failure;
pub use crate::fabric::prepend;
pub use crate::module::{ReportingStatus, SelfFenced};
