//! The safe layer, end to end: on the simulator, or on the real driver.

#[macro_use]
extern crate harness;

mod atomics;
mod auto_traits;
mod bad_input;
mod batches;
mod bindings;
mod caps;
mod capture_manners;
mod casts;
mod checker;
mod combinations;
mod cooperative;
mod crowds;
mod domains;
mod drivers;
mod endpoints;
mod engine;
mod extremes;
mod fabric_copies;
mod failures;
mod fences;
mod foreign_graph;
mod foreign_graph_failures;
mod foreign_graphs;
mod framework_memory;
mod framework_streams;
mod future_orders;
mod futures;
mod graph_failures;
mod graph_model;
mod graph_operations;
mod graphs;
mod green;
mod header;
mod header_calls;
mod indexed;
mod injection;
mod interleavings;
mod interrupted;
mod launch;
mod libraries;
mod lifetimes;
mod memory;
mod model;
mod mps;
mod multicast;
mod neighbours;
mod other_library;
mod packets;
mod polling;
mod released_header;
mod residency;
mod rig;
mod signals;
mod stale;
mod stalls;
mod status;
mod strided;
mod ticket_format;
mod tickets;
mod transfers;
mod views;

fn main() -> std::process::ExitCode {
    harness::main()
}
