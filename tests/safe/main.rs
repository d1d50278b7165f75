//! The safe layer, end to end on the simulator.

mod auto_traits;
mod bad_input;
mod batches;
mod bindings;
mod caps;
mod crowds;
mod domains;
mod endpoints;
mod engine;
mod failures;
mod green;
mod header;
mod injection;
mod launch;
mod lifetimes;
mod memory;
mod model;
mod multicast;
mod neighbours;
mod residency;
mod rig;
mod signals;
mod ticket_format;
mod tickets;
mod transfers;
mod views;
