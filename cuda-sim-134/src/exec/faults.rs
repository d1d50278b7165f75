//! The failures that a test has ordered, and their coming about.

use std::collections::{BTreeMap, BTreeSet};

use cuda_sys_134::CUresult;

use super::{World, stream::Work};
use crate::model::{
    memory::Backing,
    rule::{Failure, Outcome},
    table::ProcessId,
};

/// A driver gives these codes only once a context's work has stopped for good.
const STICKY: [CUresult; 15] = [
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
    CUresult::CUDA_ERROR_CONTAINED,
    CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE,
    CUresult::CUDA_ERROR_TENSOR_MEMORY_LEAK,
    CUresult::CUDA_ERROR_MPS_CLIENT_TERMINATED,
];

/// After so many failures during a copy of pageable memory, its process faults. A caller that gets
/// no answer takes its context for dead in the end, and then frees that memory.
const FAILURES_IN_A_COPY: u32 = 100;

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
    /// The calls that have been failed during each copy of pageable memory, by its sequence number.
    strikes: BTreeMap<u64, u32>,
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
        } else if self.strike(process) >= FAILURES_IN_A_COPY {
            self.poison_process(process, CUresult::CUDA_ERROR_LAUNCH_FAILED);
        }
        Err(Failure::Status(code))
    }

    /// Counts a failure against each pageable copy of `process`, and gives the highest count.
    fn strike(&mut self, process: ProcessId) -> u32 {
        let (before, mut highest) = (std::mem::take(&mut self.faults.strikes), 0);
        for queue in self.queues.values() {
            let own = self.model.contexts[queue.stream.scope.primary].process == process;
            for operation in &queue.operations {
                if matches!(&operation.work, Work::Transfer(copy) if copy.is_pageable()) {
                    let count = before.get(&operation.sequence).unwrap_or(&0) + u32::from(own);
                    self.faults.strikes.insert(operation.sequence, count);
                    highest = highest.max(if own { count } else { 0 });
                }
            }
        }
        highest
    }

    /// Ends a process whose threads go on. What it held is no leak, as it had no chance to clean up.
    pub(crate) fn kill_process(&mut self, process: ProcessId) {
        if !self.model.is_live(process) {
            return;
        }
        self.model.process_mut(process).addresses.killed = true;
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
