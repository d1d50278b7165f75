//! Lays out a routine's frame in local memory.

use super::Parsed;
use super::variable::Variable;
use crate::ptx::Param;

const MAX_FRAME_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub(super) struct Frame {
    /// The end of what is in use.
    pub(super) top: usize,
    /// The end of the last `.local` variable, which outlives its scope.
    kept: usize,
    pub(super) bytes: usize,
    pub(super) alignment: usize,
}

impl Frame {
    pub(super) fn add_local(&mut self, variable: Variable) -> Parsed<usize> {
        let offset = self.add_argument(variable)?.offset;
        self.kept = self.top;
        Ok(offset)
    }

    pub(super) fn add_argument(&mut self, variable: Variable) -> Parsed<Param> {
        let offset = variable.place(&mut self.top, "local memory", MAX_FRAME_BYTES)?;
        self.bytes = self.bytes.max(self.top);
        self.alignment = self.alignment.max(variable.alignment);
        Ok(Param {
            offset,
            size: variable.bytes,
        })
    }

    /// Frees the arguments of a scope that opened at `top`, so that all calls share their room.
    pub(super) fn release(&mut self, top: usize) {
        self.top = top.max(self.kept);
    }
}
