//! Remote atomics: update one number on another GPU, and get its old value.
//!
//! The numbers are the [`Counter`]s of an endpoint or a window. A stream queues
//! [`fetch_add`](crate::Stream::fetch_add), [`fetch_reduce`](crate::Stream::fetch_reduce),
//! [`exchange`](crate::Stream::exchange) or [`compare_exchange`](crate::Stream::compare_exchange) on one.
//! [`Atomic`] lists the types, and the operations that each has.
//!
//! ```
//! # use cuda_134::{Driver, Endpoint, sim::Machine};
//! use cuda_134::atomic::Counter;
//!
//! # let driver = Driver::simulated(&Machine::gb200())?;
//! # let (a, b) = (driver.device(0)?, driver.device(1)?);
//! let lock = Endpoint::<Counter<u32>>::new(&b, 1)?;
//! let (stream, peer, holder) = (a.stream()?, lock.connect(&a)?, a.alloc(1)?);
//!
//! stream.compare_exchange(peer.counter(0)?, 0, 7, &holder)?;
//! assert_eq!(stream.download(&holder)?, [0]); // it was free
//! stream.compare_exchange(peer.counter(0)?, 0, 8, &holder)?;
//! assert_eq!(stream.download(&holder)?, [7]); // and is now taken
//! # Ok::<(), cuda_134::Error>(())
//! ```
//!
//! An atomic orders no other data. To hand data over, use a [`Signal`](crate::Signal).

pub use crate::fabric::{Atomic, Counter, FetchReduction, PeerCounter};
