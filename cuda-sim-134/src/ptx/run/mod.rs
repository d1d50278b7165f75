//! Runs a kernel.

use std::sync::Arc;

use super::{Bus, Fault, FaultKind, Kernel};

/// The shape and arguments of one launch.
#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) dynamic_shared: usize,
    pub(crate) params: Vec<u8>,
    pub(crate) resident_blocks: usize,
    pub(crate) seed: u64,
}

/// What a slice of work achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Done,
    Advanced,
    Waiting,
}

/// A launched kernel.
#[derive(Debug)]
pub(crate) struct Grid {
    kernel: Arc<Kernel>,
}

impl Grid {
    pub(crate) fn new(kernel: Arc<Kernel>, _launch: Launch) -> Self {
        Self { kernel }
    }

    pub(crate) fn run(&mut self, _bus: &mut impl Bus) -> Result<Progress, Fault> {
        Err(Fault {
            kind: FaultKind::Undefined,
            rule: "launch-shape",
            detail: format!("{} has no code", self.kernel.name()),
        })
    }
}
