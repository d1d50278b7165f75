//! The safe layer, end to end on the simulator.

mod bad_input;
mod endpoints;
mod failures;
mod lifetimes;
mod memory;
mod model;
mod rig;
mod tickets;
mod transfers;
