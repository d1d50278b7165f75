//! The failures that a test has ordered, and their coming about.

use std::collections::BTreeSet;

use cuda_sys_134::CUresult;

use super::World;
use crate::model::{
    memory::Backing,
    rule::{Failure, Outcome},
    table::ProcessId,
};

/// A driver gives these codes only once a context's work has stopped for good.
const STICKY: [CUresult; 11] = [
    CUresult::CUDA_ERROR_DEINITIALIZED,
    CUresult::CUDA_ERROR_ECC_UNCORRECTABLE,
    CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE,
    CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
    CUresult::CUDA_ERROR_LAUNCH_TIMEOUT,
    CUresult::CUDA_ERROR_ASSERT,
    CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR,
    CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION,
    CUresult::CUDA_ERROR_MISALIGNED_ADDRESS,
    CUresult::CUDA_ERROR_INVALID_PC,
    CUresult::CUDA_ERROR_LAUNCH_FAILED,
];

/// The failure of a later call.
pub(crate) struct Injected {
    /// With none, calls of every function count.
    pub(crate) function: Option<String>,
    pub(crate) skip: u64,
    pub(crate) code: CUresult,
}

/// The fabric operations of a machine, and those that are to meet a link error.
#[derive(Default)]
pub(crate) struct Link {
    pub(crate) issued: u64,
    /// By number, from 0.
    pub(crate) doomed: BTreeSet<u64>,
}

impl Link {
    /// Counts an operation, and says whether it fails.
    pub(super) fn issue(&mut self) -> bool {
        self.issued += 1;
        self.doomed.remove(&(self.issued - 1))
    }
}

#[derive(Default)]
pub(crate) struct Faults {
    pub(crate) calls: Vec<Injected>,
    /// The functions whose calls have been failed, oldest first.
    pub(crate) failed_calls: Vec<&'static str>,
    pub(crate) link: Link,
    /// Texts of PTX, each with the one to load in its place.
    pub(crate) substitutes: Vec<(String, String)>,
    /// The host memory of killed processes, to which their threads may still have pointers.
    remains: Vec<(ProcessId, Backing)>,
}

impl Faults {
    /// Counts a call against each order, and gives the code of the first that is due.
    fn due(&mut self, function: &'static str) -> Option<CUresult> {
        let mut code = None;
        self.calls.retain_mut(|order| {
            if order.function.as_ref().is_some_and(|name| name != function) {
                return true;
            }
            let due = order.skip == 0 && code.is_none();
            if due {
                code = Some(order.code);
            }
            order.skip = order.skip.saturating_sub(1);
            !due
        });
        self.failed_calls.extend(code.map(|_| function));
        code
    }
}

impl World {
    /// Counts a call, and fails it if a test has ordered that.
    pub(crate) fn count_call(&mut self, process: ProcessId, function: &'static str) -> Outcome {
        *self.calls.entry(function).or_default() += 1;
        let Some(code) = self.faults.due(function) else {
            return Ok(());
        };
        if STICKY.contains(&code) {
            self.poison_process(process, code);
        }
        Err(Failure::Status(code))
    }

    /// Ends a process whose threads go on. What it held is no leak, as it had no chance to clean up.
    pub(crate) fn kill_process(&mut self, process: ProcessId) {
        if !self.model.is_live(process) {
            return;
        }
        let regions = self.model.process(process).addresses.regions.values();
        let on_host = regions.filter(|region| matches!(region.backing, Backing::Host(_)));
        self.faults
            .remains
            .extend(on_host.map(|region| (process, region.backing.clone())));
        self.clear_process(process);
    }

    pub(super) fn free_remains(&mut self, process: ProcessId) {
        self.faults.remains.retain(|(owner, _)| *owner != process);
    }
}
