//! The insides of the `cuda134` command, which `cargo bench` shares. It is not an API, and any
//! release may change it.
#![doc(hidden)]

pub mod bench;
mod error;
pub mod node;

pub use error::{Error, Result};
