//! `fabric.try_pullred`, which a whole warp issues as one operation.

use super::WARP_SIZE;
use super::block::Block;
use super::rule::Rule;
use crate::ptx::instruction::{Collective, Issue, Remote};
use crate::ptx::math::Pull;
use crate::ptx::{Bus, Fault, Place};

impl Block {
    /// Issues the operation at which `lanes`, all that are left of the thread's warp, have met.
    pub(super) fn issue_pull(
        &mut self,
        thread: usize,
        lanes: u32,
        issue: &Issue,
        bus: &mut dyn Bus,
    ) -> Result<(), Fault> {
        if lanes != u32::MAX {
            return Err(Rule::FabricPullLanes.broken(format!(
                "a pull-reduction needs all {WARP_SIZE} lanes, and the warp has only {lanes:#010x}"
            )));
        }
        let operands = |thread: usize| {
            let Some(Collective::Pull(issue)) = self.collective_of(thread) else {
                return None;
            };
            let Remote::Fabric { id, offset, .. } = issue.remote else {
                return None;
            };
            let registers = self.registers.of(thread);
            Some((
                issue.action,
                issue.shared.resolve(registers),
                self.registers.word(thread, id),
                self.registers.get(thread, offset),
                self.registers.word(thread, issue.size),
                issue.barrier.map(|barrier| barrier.resolve(registers)),
            ))
        };
        let first = thread / WARP_SIZE * WARP_SIZE;
        let expected = operands(first);
        if let Some(lane) = (1..WARP_SIZE).find(|lane| operands(first + lane) != expected) {
            return Err(Rule::FabricPullOperands.broken(format!(
                "lanes 0 and {lane} give a pull-reduction different operands"
            )));
        }
        self.issue(thread, issue, bus).map(drop)
    }
}

/// Reduces a range of every replica into `out`.
pub(super) fn reduce_replicas(
    pull: Pull,
    bus: &mut dyn Bus,
    place: Place,
    out: &mut [u8],
) -> Result<(), Fault> {
    let mut total = Vec::new();
    bus.read_replicas(place, out.len(), &mut |replica| {
        pull.accumulate(&mut total, replica);
    })?;
    pull.finish(&total, out);
    Ok(())
}
