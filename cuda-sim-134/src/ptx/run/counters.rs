//! Counts of what kernels do, for this project's budgets. They say nothing of time.

use super::block::Block;
use crate::ptx::instruction::{BlockOp, Fence, Remote, Scope, Space};

/// What the kernels that have finished did. It is not part of the API.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Counters {
    pub launches: u64,
    pub blocks: u64,
    /// Those that a guard skips and those of repeated polls are included.
    pub instructions: u64,
    /// Of plain loads and stores, in global and shared memory.
    pub bytes_by_threads: u64,
    /// The sum, over all threads, of the mean bytes that one `fabric.submit` sends. It is what is
    /// in flight if a submit blocks, and the blocks all run at once.
    pub bytes_in_flight: u64,
    /// The most fences and releases at system scope of any one thread.
    pub system_fences: u64,
}

impl Counters {
    pub(crate) fn add(&mut self, other: Self) {
        self.launches += other.launches;
        self.blocks += other.blocks;
        self.instructions += other.instructions;
        self.bytes_by_threads += other.bytes_by_threads;
        self.bytes_in_flight += other.bytes_in_flight;
        self.system_fences = self.system_fences.max(other.system_fences);
    }
}

/// One thread's part.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    sent: u64,
    submits: u64,
    system_fences: u64,
}

impl Block {
    /// Counts an instruction that is about to run.
    #[inline]
    pub(super) fn count(&mut self, thread: usize, op: &BlockOp) {
        let tally = &mut self.threads[thread].tally;
        match op {
            BlockOp::Load {
                address,
                d: data,
                semantics,
                ..
            }
            | BlockOp::Store {
                address,
                a: data,
                semantics,
            } if semantics.scope.is_none()
                && !matches!(address.space, Space::Param | Space::Local) =>
            {
                self.counters.bytes_by_threads += data.bytes() as u64;
            }
            BlockOp::Load { semantics, .. }
            | BlockOp::Store { semantics, .. }
            | BlockOp::Atomic { semantics, .. }
            | BlockOp::CompareAndSwap { semantics, .. }
            | BlockOp::Fence(Fence::Thread(semantics)) => {
                let orders = semantics.acquires || semantics.releases;
                tally.system_fences += u64::from(orders && semantics.scope == Some(Scope::System));
            }
            BlockOp::Fence(Fence::Fabric { .. }) => tally.system_fences += 1,
            BlockOp::Issue(issue) if matches!(issue.remote, Remote::Fabric { .. }) => {
                tally.sent += u64::from(self.registers.word(thread, issue.size));
            }
            BlockOp::Submit { .. } => tally.submits += 1,
            BlockOp::Exit => self.counters.add(Counters {
                bytes_in_flight: tally.sent / tally.submits.max(1),
                system_fences: tally.system_fences,
                ..Counters::default()
            }),
            _ => {}
        }
    }
}
