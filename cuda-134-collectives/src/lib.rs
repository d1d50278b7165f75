//! Collectives between the GPUs of a [`Team`](cuda_134::Team): all-reduce, reduce-scatter, all-gather,
//! broadcast and all-to-all. Each is one kernel launch, and can be captured in a CUDA graph.
//!
//! ```
//! use cuda_134::{Driver, Result, Team, sim::Machine};
//! use cuda_134_collectives::{Collectives, Max};
//!
//! fn rank(team: &Team) -> Result<()> {
//!     let stream = team.device().stream()?;
//!     let collectives = Collectives::new(team, 1 << 20)?;
//!
//!     let residual = stream.upload(&[team.rank() as f64 / 2.0])?;
//!     collectives.all_reduce(&stream, Max, &residual, &residual)?;
//!     assert_eq!(stream.download(&residual)?, [1.5]);
//!
//!     collectives.close()
//! }
//!
//! let driver = Driver::simulated(&Machine::gb200())?;
//! Team::on_threads(&driver.devices()?, rank)?;
//! # Ok::<(), cuda_134::Error>(())
//! ```
//!
//! [`Collectives`] has the rules that all of them share. The crate uses only the public API and the
//! device header of `cuda-134`, so it also shows how to build a library on those.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `half` | reductions of `half::f16` and `half::bf16` |
//! | `nvtx` | a range for each collective in Nsight Systems, beside [those of `cuda-134`](cuda_134::profiling) |

mod builder;
mod call;
mod element;
mod fault;
mod launch;
mod layout;
mod operations;

pub use builder::CollectivesBuilder;
#[doc(no_inline)]
pub use cuda_134::{Max, Min, Sum};
pub use element::{Element, Operator, Product};
pub use fault::Fault;
pub use operations::Collectives;
