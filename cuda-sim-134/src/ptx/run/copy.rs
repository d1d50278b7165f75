//! `cp.async` without `.bulk`. A copy happens as late as it may, so a missing wait shows old data.

use std::collections::VecDeque;

use super::block::{Block, Step};
use super::rule::Rule;
use super::shared::Use;
use super::thread::Origin;
use crate::ptx::instruction::{
    Address, Arrival, CopyOp, CopySource, MbarrierOp, Register, Semantics, Space,
};
use crate::ptx::{Access, Bus, Fault, Place};

/// With more than this in flight, a thread's oldest copy completes.
const MAX_PENDING: usize = 256;

/// The copies that a thread has started and not completed.
#[derive(Clone, Debug, Default)]
pub(super) struct Copies {
    pending: VecDeque<Pending>,
    /// How many groups it has committed.
    groups: u64,
}

#[derive(Clone, Copy, Debug)]
struct Pending {
    origin: Origin,
    group: u64,
    to: u64,
    from: u64,
    size: usize,
    /// The bytes after this many are zero.
    read: usize,
}

impl Block {
    pub(super) fn copy(
        &mut self,
        thread: usize,
        op: CopyOp,
        bus: &mut dyn Bus,
    ) -> Result<Step, Fault> {
        let copies = self.threads[thread].copies.get_or_insert_default();
        match op {
            CopyOp::Start {
                to,
                from,
                size,
                source,
            } => self.start_copy(thread, [to, from], size.into(), source, bus)?,
            CopyOp::Commit => copies.groups += 1,
            CopyOp::Wait { newest_left } => {
                let end = copies.groups.saturating_sub(newest_left.into());
                let count = copies.pending.partition_point(|copy| copy.group < end);
                self.complete_copies(thread, count, bus)?;
            }
            CopyOp::WaitAll => {
                copies.groups += 1;
                self.complete_copies(thread, usize::MAX, bus)?;
            }
            CopyOp::Arrive { barrier, counts } => {
                self.complete_copies(thread, usize::MAX, bus)?;
                return self.arrive_after_copies(thread, barrier, counts);
            }
        }
        Ok(Step::Continue)
    }

    fn start_copy(
        &mut self,
        thread: usize,
        [to, from]: [Address; 2],
        size: usize,
        source: CopySource,
        bus: &mut dyn Bus,
    ) -> Result<(), Fault> {
        let read = match source {
            CopySource::Bytes(bytes) => self.registers.word(thread, bytes) as usize,
            CopySource::Unless(skips) if skips.holds(self.registers.of(thread)) => 0,
            CopySource::Unless(_) => size,
        };
        if read > size {
            return Err(
                Rule::TransferSize.broken(format!("a copy of {size} bytes has a source of {read}"))
            );
        }
        let (_, to) = self.locate(thread, to, size)?;
        self.shared_range(to, size, Use::Write)?;
        let (_, from) = self.locate(thread, from, if read == 0 { 1 } else { size })?;
        if read > 0 {
            bus.check(Place::Global(from), read, Access::Read)?;
        }
        let copies = self.threads[thread].copies.get_or_insert_default();
        copies.pending.push_back(Pending {
            origin: self.blame,
            group: copies.groups,
            to,
            from,
            size,
            read,
        });
        let excess = copies.pending.len().saturating_sub(MAX_PENDING);
        self.complete_copies(thread, excess, bus)
    }

    /// Completes up to `count` of the thread's copies, from the oldest.
    pub(super) fn complete_copies(
        &mut self,
        thread: usize,
        count: usize,
        bus: &mut dyn Bus,
    ) -> Result<(), Fault> {
        let blame = self.blame;
        for _ in 0..count {
            let copies = self.threads[thread].copies.as_mut();
            let Some(copy) = copies.and_then(|copies| copies.pending.pop_front()) else {
                break;
            };
            self.blame = copy.origin;
            let (to, from) = ((Space::Shared, copy.to), (Space::Global, copy.from));
            let mut bytes = [0; 16];
            if copy.read > 0 {
                self.read(thread, from, &mut bytes[..copy.read], Semantics::WEAK, bus)?;
            }
            self.write(thread, to, &bytes[..copy.size], Semantics::WEAK, bus)?;
        }
        self.blame = blame;
        Ok(())
    }

    fn arrive_after_copies(
        &mut self,
        thread: usize,
        barrier: Address,
        counts: bool,
    ) -> Result<Step, Fault> {
        if !counts {
            // The arrival would only take back the count that this instruction adds.
            let address = self.mbarrier_address(thread, barrier)?;
            return self.mbarriers.get(address).map(|_| Step::Continue);
        }
        // The sink holds the count, and then takes the state.
        self.registers.set(thread, Register::SINK, 1_u32);
        let arrival = Arrival {
            state: Register::SINK,
            count: Register::SINK,
            releases: true,
            expect_tx: Register::ZERO,
            drops: false,
            no_complete: false,
        };
        self.mbarrier(thread, barrier, MbarrierOp::Arrive(arrival))
    }
}
