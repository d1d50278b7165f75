//! The safe layer, end to end on the simulator.

mod bad_input;
mod domains;
mod endpoints;
mod failures;
mod green;
mod launch;
mod lifetimes;
mod memory;
mod model;
mod residency;
mod rig;
mod tickets;
mod transfers;
mod views;
