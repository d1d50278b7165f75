//! `activemask` and `match`: which lanes are together, and which agree.

use super::block::{Block, Step};
use super::{WARP_SIZE, set_bits};
use crate::ptx::instruction::{BlockOp, Collective, Op};
use crate::ptx::program::Program;

impl Block {
    /// Holds a lane at `activemask` until the other lanes of its warp have had their turn.
    pub(super) fn gather(&mut self, thread: usize) -> Step {
        self.gathered |= 1 << (thread % WARP_SIZE);
        Step::Stop
    }

    /// Lets the gathered lanes go on. Those at the same instruction count as converged.
    pub(super) fn release_gathered(&mut self, warp: usize, program: &Program) {
        let lanes = std::mem::take(&mut self.gathered);
        let first = warp * WARP_SIZE;
        for lane in set_bits(lanes) {
            let next = self.threads[first + lane].next;
            let together = lanes_where(lanes, |other| self.threads[first + other].next == next);
            if let Op::Block(BlockOp::ActiveMask { d }) = program.code[next as usize - 1].op {
                self.registers.set(first + lane, d, together);
            }
        }
        self.runnable.insert_lanes(warp, lanes);
    }

    pub(super) fn match_lanes(&mut self, first: usize, lanes: u32) {
        let mut values = [0; WARP_SIZE];
        for lane in set_bits(lanes) {
            if let Some(Collective::Match { ty, a, .. }) = self.collective_of(first + lane) {
                values[lane] = ty.truncate(self.registers.get(first + lane, a));
            }
        }
        for lane in set_bits(lanes) {
            if let Some(Collective::Match { all, d, .. }) = self.collective_of(first + lane) {
                let same = lanes_where(lanes, |other| values[other] == values[lane]);
                let result = if all && same != lanes { 0 } else { same };
                self.registers.set(first + lane, d[0], result);
                self.registers.set(first + lane, d[1], same == lanes);
            }
        }
    }
}

fn lanes_where(lanes: u32, holds: impl Fn(usize) -> bool) -> u32 {
    set_bits(lanes).fold(0, |found, lane| found | u32::from(holds(lane)) << lane)
}
