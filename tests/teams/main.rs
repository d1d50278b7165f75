//! Teams and windows.

#[macro_use]
extern crate harness;

mod barrier;
mod collectives;
#[cfg(target_os = "linux")]
mod descriptors;
mod extremes;
mod faults;
mod features;
mod gather;
mod graphs;
mod header;
mod own_memory;
mod packing;
#[cfg(target_os = "linux")]
mod placement;
mod released_header;
mod remnants;
mod scoped;
#[cfg(target_os = "linux")]
mod split;
mod tickets;
mod uneven;
mod windows;

fn main() -> std::process::ExitCode {
    harness::main()
}
