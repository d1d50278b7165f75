//! Unified memory: where its pages are, and how to move them.

mod hints;
mod location;
mod map;
mod mode;
mod operand;
mod plan;
mod query;

pub use hints::Advice;
pub use location::Location;
pub use map::{Residency, Run};
pub use mode::{Evidence, MemoryMode, MemoryModeReport};
pub use operand::Unified;
pub use query::ResidencyQuery;
