//! Endpoints, connections to them, and put, get and reduce.
//!
//! An *endpoint* is memory that other GPUs can reach. A *connection* is one GPU's way to an endpoint.
//! A *transfer* is a kernel launch that moves data over a connection. Each part below imports only
//! those before it, and `tests/layers.rs` checks that.
//!
//! | Part | Holds |
//! |---|---|
//! | [`support`] | whether a GPU has the fabric, and what the driver's refusals mean |
//! | [`route`] | how a kernel addresses an endpoint: by pointer, or by id |
//! | [`layout`] | where an endpoint's elements and signal slots are |
//! | [`reduction`] | the table of reductions |
//! | [`counter`] | the types and operations of remote atomics |
//! | [`header`] | the device header, for custom kernels |
//! | [`endpoint`] | making, binding, exporting and tearing down an endpoint |
//! | [`connection`] | reaching one, in this process or another, and the fences that this needs |
//! | [`multicast`] | an endpoint with a replica on each of several GPUs |
//! | [`transfer`] | the methods of `Stream` that move data and signal |

mod connection;
mod counter;
mod endpoint;
mod header;
mod layout;
mod multicast;
mod reduction;
mod route;
mod support;
mod transfer;

pub(crate) use connection::{
    AsRemoteRange, Connection, HasReplicas, ImportMemory, Owner, PackImport, PeerView,
    PendingImport, RemoteRange, WindowView, not_visible, unreachable,
};
pub use connection::{Importer, Peer, PeerSlice, Remote, Signal, Target};
pub use counter::{Atomic, Counter, FetchReduction};
pub use endpoint::{
    Bindable, Endpoint, EndpointBuilder, EndpointLimits, IdRange, LocalSignal, Ticket,
};
pub(crate) use endpoint::{BindableMemory, CountedOps, EndpointState, Packs, Place, WeakEndpoint};
pub use header::{DEVICE_HEADERS, prepend};
pub(crate) use layout::DEFAULT_SIGNALS;
pub use multicast::{Multicast, MulticastBuilder, MulticastSlice, Replicated};
pub(crate) use multicast::{MulticastConfig, PendingMulticast, Replica, check_members};
pub use reduction::{BitAnd, BitOr, BitXor, Max, Min, PullReduction, Reduction, Sum};
pub use route::Transport;
pub(crate) use support::{blame_imex, require_multicast};
pub use transfer::{Batch, BatchBuilder, Pages, PeerCounter, Rows};
