//! Sends each instruction that needs the block to the code that runs it.

use super::block::{Block, Step};
use super::rule::Rule;
use crate::ptx::instruction::BlockOp;
use crate::ptx::{Bus, Fault};

impl Block {
    #[inline]
    pub(super) fn execute(
        &mut self,
        thread: usize,
        op: &BlockOp,
        bus: &mut dyn Bus,
    ) -> Result<Step, Fault> {
        match *op {
            BlockOp::Load {
                address,
                ref d,
                polls,
                semantics,
            } => self.load(thread, address, d, (polls, semantics), bus),
            BlockOp::Store {
                address,
                ref a,
                semantics,
            } => self.store(thread, address, a, semantics, bus),
            BlockOp::Atomic {
                address,
                reduction,
                ref d,
                ref b,
                semantics,
            } => self.reduce(thread, address, (reduction, semantics), d.as_ref(), b, bus),
            BlockOp::CompareAndSwap {
                address,
                ty,
                d,
                b,
                c,
                semantics,
            } => self.compare_and_swap(thread, address, (ty, semantics), [d, b, c], bus),
            BlockOp::BranchTable { index, first, len } => {
                let index = self.registers.word(thread, index);
                if index >= len {
                    return Err(Rule::BranchIndex
                        .broken(format!("`brx.idx` takes target {index} of {len}")));
                }
                self.threads[thread].next =
                    self.setup.kernel.program.targets[(first + index) as usize];
                Ok(Step::Continue)
            }
            BlockOp::Clock { d, shift } => {
                self.registers.set(thread, d, bus.now() >> shift);
                // The time always differs, and a loop that reads it is a wait all the same.
                Ok(self.polled(thread, 0, 0))
            }
            BlockOp::Fence(fence) => {
                self.ordering.of(thread).fence(fence);
                Ok(Step::Continue)
            }
            BlockOp::WaitForEarlierGrid => Ok(Step::Continue),
            BlockOp::Sleep => Ok(Step::Rest),
            BlockOp::Trap => Err(Rule::Trap.broken("the kernel executed `trap`")),
            BlockOp::Call { callee, site } => self.call(thread, callee, site, bus),
            BlockOp::Return => self.return_to_caller(thread),
            BlockOp::Allocate { d, size, alignment } => self.allocate(thread, [d, size], alignment),
            BlockOp::Repack { ref d, ref a } => {
                let mut bytes = [0; 16];
                self.registers.gather(thread, a, &mut bytes);
                self.registers.scatter(thread, d, &bytes);
                Ok(Step::Continue)
            }
            BlockOp::ActiveMask { .. } => Ok(self.gather(thread)),
            BlockOp::Copy(op) => self.copy(thread, op, bus),
            BlockOp::Exit => {
                self.complete_copies(thread, usize::MAX, bus)?;
                self.acted(thread);
                self.check_all_submitted(thread)?;
                self.leave_warp(thread, bus)?;
                if self.live_warps == 0 {
                    self.check_none_in_flight()?;
                }
                Ok(Step::Stop)
            }
            BlockOp::Collective { mask, op } => self.meet(thread, mask, op, bus),
            BlockOp::Mbarrier { address, op } => self.mbarrier(thread, address, op),
            BlockOp::Issue(ref issue) => self.issue(thread, issue, bus),
            BlockOp::Submit {
                fetches_only,
                commits,
            } => self.submit(thread, fetches_only, commits),
            BlockOp::WaitFabricReads { newest_left } => {
                Ok(self.wait_fabric_reads(thread, newest_left))
            }
            BlockOp::CommitGroup => {
                self.threads[thread].groups += 1;
                Ok(Step::Continue)
            }
            BlockOp::WaitGroup {
                newest_left,
                reads_only,
            } => Ok(self.wait_group(thread, newest_left, reads_only)),
        }
    }
}
