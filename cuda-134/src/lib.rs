//! Safe put, get and reduce between GPUs, over CUDA 13.4's Compute Fabric Transport.
//!
//! An [`Endpoint`] is an array on one GPU. Another GPU [connects](Endpoint::connect) to it, and a
//! [`Stream`] of that GPU then [puts](Stream::put), [gets](Stream::get) and
//! [reduces](Stream::reduce). GPUs without the fabric do the same over mapped peer memory.
//!
//! ```
//! use cuda_134::{Driver, Endpoint, Sum, sim::Machine};
//!
//! let driver = Driver::simulated(&Machine::gb200())?; // on a node: Driver::load()?
//! let (a, b) = (driver.device(0)?, driver.device(1)?);
//!
//! let inbox = Endpoint::<f32>::new(&b, 4)?;
//! let peer = inbox.connect(&a)?;
//! let stream = a.stream()?;
//! let data = stream.upload(&[1.0, 2.0, 3.0, 4.0])?;
//! stream.put(&data, &peer)?;
//! stream.reduce(Sum, &data, &peer)?;
//! stream.synchronize()?;
//!
//! assert_eq!(b.stream()?.download(inbox.local())?, [2.0, 4.0, 6.0, 8.0]);
//! # Ok::<(), cuda_134::Error>(())
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | learn it step by step | the [`guide`] |
//! | keep SMs and memory on one die | [`Device::locality_domains`], [`Device::split`] |
//! | find and move the pages of unified memory | [`Driver::residency`], [`Stream::prefetch`], [`Device::memory_mode`] |
//! | move pages by index, or the faces of a 2-D or 3-D array | [`layout`] |
//! | update a counter on another GPU | [`atomic`] |
//! | replay a step as a CUDA graph | [`graph`] |
//! | run a custom kernel | [`Module`], [`device_header`] |
//! | work beside another CUDA library | [`interop`] |
//! | read a timeline in Nsight Systems | [`profiling`] |
//! | write a communication library | [`Team`], [`Signal`], [`Multicast`], [`Batch`] |
//!
//! Every operand is checked before a launch, and outlives the work that uses it, in any drop order
//! and on any thread. Device memory is [`Pod`] and is reached by copies, so a race on it gives wrong
//! numbers and nothing worse.
//!
//! The GPU paths have run on the simulator only, and not on real hardware.
//!
//! # Errors
//!
//! Bad input is an [`Error`], and never a panic. A method's own page names the [`ErrorKind`]s that
//! are particular to it, and these apply throughout:
//!
//! | A call that | May give |
//! |---|---|
//! | reaches the driver | `Driver`, `Mps`, `Forked`, and `Unsupported` for what the driver or the GPU lacks |
//! | allocates | `OutOfMemory`, `OutOfHostMemory`, `TooLarge` |
//! | takes a range or an index | `OutOfRange`, `NoSuchIndex`, `NoSuchDevice`, `NoSuchDomain` |
//! | takes operands | `LengthMismatch`, `Overlap`, `RowsOverlap`, `DependentCopies`, `Cast`, `WrongDevice`, `WrongDriver`, `WrongSignal`, `Viewed`, `Closed` |
//! | waits for a stream | what its work met: `Transfer`, `Timeout`, `PageIndex`, `Refused`, `Inherited` |
//! | waits for an event or a buffer | `Upstream` |
//! | is awaited | `Expired` |
//! | makes or imports an endpoint | `NotReady`, `NoImex`, `Unreachable`, `Binding`, `IdInUse`, `Ticket` |
//! | is made in a capture, or on what a graph holds | `Capture`, `InGraph` |
//! | is a collective | `Rank`, `Mismatch`, `Bootstrap`, `Poisoned` |
//!
//! # Threads
//!
//! Every type is `Send` and `Sync`, given elements that are. The crate starts no thread until a future
//! has to wait.
//!
//! # Compatibility
//!
//! Later versions keep the public items, the device header and the bytes of a [`Ticket`] compatible.
//! That leaves out hidden items, the text of messages, and which kernels and driver calls do the work.
//! A case that an enum now calls `Unknown` or `Other` may get a variant of its own.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `async` | the module `future`: await an event, a stream, a signal or a download, on any runtime |
//! | `launcher` | the module `launcher`, on Linux: teams of processes under `srun`, `torchrun` or `mpirun` |
//! | `mps` | the module `mps`: read, check and write the configuration of an MPS V3 daemon |
//! | `nvtx` | ranges and stream names for Nsight Systems, as [`profiling`] describes; its build needs a C compiler and libclang |
//! | `sim` | the simulated driver, as the module `sim` and `Driver::simulated` |
//! | `half` | reductions of `half::f16` and `half::bf16` |

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod atomic;
mod context;
mod device;
pub mod device_header;
mod driver;
mod error;
mod fabric;
#[cfg(feature = "async")]
pub mod future;
pub mod graph;
// The repository's root package runs its programs, since they use other crates too.
#[cfg(all(doc, not(doctest)))]
#[doc = include_str!("../guide.md")]
pub mod guide {}
pub mod interop;
#[cfg(all(feature = "launcher", target_os = "linux"))]
pub mod launcher;
pub mod layout;
mod locality;
mod memory;
mod module;
#[cfg(feature = "mps")]
pub mod mps;
pub mod profiling;
mod residency;
#[cfg(feature = "sim")]
pub mod sim;
mod stream;
mod team;

#[doc(no_inline)]
pub use bytemuck::{Pod, Zeroable};
pub use device::{Capabilities, Clique, CliqueKind, Device, MpsClient, Uuid};
pub use driver::{Driver, Version};
pub use error::{
    Awaited, Code, Error, ErrorKind, LoadFailure, MpsFault, Operation, Result, TicketFault,
};
pub use fabric::{
    Batch, BatchBuilder, Bindable, BitAnd, BitOr, BitXor, DEVICE_HEADERS, Endpoint,
    EndpointBuilder, EndpointLimits, IdRange, Importer, LocalSignal, Max, Min, Multicast,
    MulticastBuilder, MulticastSlice, Peer, PeerSlice, PullReduction, Reduction, Remote,
    Replicated, Signal, Sum, Target, Ticket, Transport,
};
pub use locality::{Domain, GreenContext, Partition, Striped, Workqueues};
pub use memory::{DeviceBuffer, DeviceSlice, Local, Managed, MemoryInfo, Pinned, View, ViewMut};
pub use module::{Argument, Arguments, Dim3, Kernel, LaunchConfig, Module, StreamStatus, Value};
pub use residency::{
    Advice, Evidence, Location, MemoryMode, MemoryModeReport, Residency, ResidencyQuery, Run,
    Unified,
};
pub use stream::{Event, Stream};
pub use team::{Bootstrap, MulticastWindow, Team, Threads, Window, WindowBuilder};
