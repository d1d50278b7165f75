//! The simulated driver, tested through its C interface.

#[macro_use]
mod rig;

mod binding;
mod context;
mod copy;
mod device;
mod driver;
mod endpoint;
mod fabric;
mod kernel;
mod launch;
mod machine;
mod memory;
mod pool;
mod stream;
mod vmm;
