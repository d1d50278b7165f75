//! Parts of a GPU: green contexts, locality domains, and memory that is placed in them.

mod domain;
mod green;
mod partition;
mod split;
mod striped;

pub use domain::Domain;
pub use green::GreenContext;
pub use partition::{Partition, Workqueues};
pub use striped::Striped;
