//! Typed device memory, and the copies that reach it.

mod buffer;
mod copy;
mod fill;
mod heap;
mod host;
mod mapping;
mod region;
mod slice;
mod view;

pub(crate) use buffer::Contents;
pub use buffer::DeviceBuffer;
pub use host::{Managed, Pinned};
pub(crate) use mapping::{Chunk, Mapping, Physical, Placement, grant_access};
pub(crate) use region::{Kind, Region, Span, check_disjoint, size_of_elements, unshare};
pub(crate) use slice::sealed;
pub use slice::{DeviceSlice, Local};
pub use view::{View, ViewMut};
