//! Runs one set of tests on the simulator or on the real driver. `docs/hardware-tests.md` shows how
//! to write and run them.
//!
//! | Module | Job |
//! |---|---|
//! | [`simulated`], [`portable`](mod@portable), [`ranks`] | give a test its GPUs |
//! | `errors` | [`assert_fails!`], the assertion on an error's kind and fields |
//! | [`allocations`] | counts a thread's allocations |
//! | `settings`, `hardware`, `need` | where the tests run, what the node has, and what a test needs |
//! | `registry`, `runner` | the declared tests, and the command line |
//! | `supervisor`, `worker` | on the real driver: the process that reports, and the one that runs tests |

pub mod allocations;
mod errors;
mod hardware;
mod need;
pub mod portable;
pub mod ranks;
mod registry;
mod runner;
mod settings;
pub mod simulated;
mod supervisor;
mod worker;

pub use errors::{Mentions, Numbered, mentions, numbered};
pub use harness_macros::{portable, test};
pub use need::Need;
pub use runner::main;
pub use settings::{on_driver, patient, seeded};
#[doc(hidden)]
pub use {
    cuda_134::ErrorKind,
    inventory,
    registry::{Outcome, Test},
};
