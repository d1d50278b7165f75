//! Typed device memory, and the copies that reach it.

mod buffer;
mod copy;
mod fill;
mod heap;
mod mapping;
mod region;
mod slice;

pub use buffer::DeviceBuffer;
pub(crate) use mapping::{Mapping, grant_access};
pub(crate) use region::{Region, Span, check_disjoint, check_lengths, size_of_elements};
pub(crate) use slice::sealed;
pub use slice::{DeviceSlice, Local};
