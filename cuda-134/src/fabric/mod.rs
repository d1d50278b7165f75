//! Endpoints, connections to them, and put, get and reduce.

mod builder;
mod connect;
mod endpoint;
mod id;
mod launch;
mod layout;
mod owner;
mod peer;
mod plan;
mod reduction;
mod ticket;
mod transfer;

pub use builder::EndpointBuilder;
pub use endpoint::Endpoint;
pub use peer::{Peer, PeerSlice, Remote, Transport};
pub use reduction::{BitAnd, BitOr, BitXor, Max, Min, Reduction, Sum};
pub use ticket::Ticket;
