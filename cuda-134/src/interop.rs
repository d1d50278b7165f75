//! Working beside another CUDA library, such as cudarc or a framework that is built on it.
//!
//! Both use the GPU's primary context, so they can share streams and memory. The
//! [guide](crate::guide#beside-cudarc) has a program. Only this crate's waits report a failure of its work.
//!
//! | To | Use |
//! |---|---|
//! | queue this crate's work on its stream | [`Device::borrow_stream`](crate::Device::borrow_stream) |
//! | make its memory an operand | [`Device::borrow_buffer`](crate::Device::borrow_buffer), [`Device::borrow_pinned`](crate::Device::borrow_pinned) |
//! | let peers write into its memory | [`Device::borrow_bindable`](crate::Device::borrow_bindable) |
//! | give it our stream | [`Stream::as_raw`](crate::Stream::as_raw) |
//! | give it our memory for one call | [`Stream::lend`](crate::Stream::lend) |
//! | give it our memory for good | [`Lease`], and [`Stream::fence`](crate::Stream::fence) |
//! | let it launch a kernel that uses the [device header](crate::device_header) | [`Stream::lend_arguments`](crate::Stream::lend_arguments) |
//! | work inside its graph capture | the same calls: see [`graph`](crate::graph#another-librarys-capture) |
//! | pass its errors through a closure of ours | [`Error::library`](crate::Error::library) |

pub use crate::memory::Lease;
pub use crate::module::RawArgument;
