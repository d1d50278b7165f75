//! A block's shared memory, and which parts of it transfers and mbarriers have to themselves.

use std::ops::Range;

use fastrand::Rng;

use super::rule::Rule;
use crate::ptx::Fault;
use crate::ptx::instruction::SHARED_START;

/// Transfers cover whole cells of this many bytes, and each cell has one mark.
pub(super) const CELL: usize = 16;

const LOW_BARRIER: u32 = 1;
const HIGH_BARRIER: u32 = 2;
const WRITER: u32 = 4;
/// The bits of a mark from this one up count the transfers that read the cell.
const READER: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    Read,
    Write,
}

/// What stands in the way of an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holder {
    Barrier,
    Transfer(Use),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Shared {
    pub(super) bytes: Vec<u8>,
    marks: Vec<u32>,
}

impl Shared {
    pub(super) fn reset(&mut self, len: usize, rng: &mut Rng) {
        self.bytes.resize(len, 0);
        rng.fill(&mut self.bytes);
        self.marks.clear();
        self.marks.resize(len.div_ceil(CELL), 0);
    }

    /// Where `len` bytes at a shared address are in [`Self::bytes`].
    #[inline]
    pub(super) fn range(&self, address: u64, len: usize) -> Result<Range<usize>, Fault> {
        let end = SHARED_START + self.bytes.len();
        if address < SHARED_START as u64 || address + len as u64 > end as u64 {
            return Err(out_of_bounds(address, len, end));
        }
        let start = address as usize - SHARED_START;
        Ok(start..start + len)
    }

    /// What forbids this use of a range, which lies within one cell or covers whole ones.
    #[inline]
    pub(super) fn holder(&self, range: &Range<usize>, usage: Use) -> Option<Holder> {
        let marks = self.marks[cells(range)]
            .iter()
            .fold(0, |all, mark| all | mark);
        if marks == 0 {
            None
        } else if marks & barrier_bits(range) != 0 {
            Some(Holder::Barrier)
        } else if marks & WRITER != 0 {
            Some(Holder::Transfer(Use::Write))
        } else {
            (usage == Use::Write && marks >= READER).then_some(Holder::Transfer(Use::Read))
        }
    }

    pub(super) fn claim(&mut self, range: &Range<usize>, usage: Use) {
        for mark in &mut self.marks[cells(range)] {
            *mark += usage.mark();
        }
    }

    pub(super) fn release(&mut self, range: &Range<usize>, usage: Use) {
        for mark in &mut self.marks[cells(range)] {
            *mark -= usage.mark();
        }
    }

    pub(super) fn claim_barrier(&mut self, range: &Range<usize>) {
        self.marks[range.start / CELL] |= barrier_bits(range);
    }

    pub(super) fn release_barrier(&mut self, range: &Range<usize>) {
        self.marks[range.start / CELL] &= !barrier_bits(range);
    }
}

impl Use {
    fn mark(self) -> u32 {
        match self {
            Self::Read => READER,
            Self::Write => WRITER,
        }
    }
}

#[inline]
fn cells(range: &Range<usize>) -> Range<usize> {
    range.start / CELL..range.end.div_ceil(CELL)
}

/// The marks of the halves of a cell that a range touches.
fn barrier_bits(range: &Range<usize>) -> u32 {
    let half = |byte: usize| {
        if byte % CELL < CELL / 2 {
            LOW_BARRIER
        } else {
            HIGH_BARRIER
        }
    };
    half(range.start) | half(range.end - 1)
}

#[cold]
fn out_of_bounds(address: u64, len: usize, end: usize) -> Fault {
    Rule::SharedOutOfBounds.broken(format!(
        "{len} bytes at shared address {address} are outside the block's {SHARED_START}..{end}"
    ))
}
