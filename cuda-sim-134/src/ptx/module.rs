//! A parsed module and its kernels.

use std::sync::Arc;

use super::instruction::Program;

/// Why a text was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("PTX line {line}: {cause}")]
pub(crate) struct ParseError {
    pub(super) line: u32,
    pub(super) cause: String,
}

/// The `.target` of a module: `sm_100a` has `sm` 100 and the suffix `a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) sm: u32,
    pub(crate) suffix: Option<char>,
}

/// Where a kernel parameter lies in the parameter bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Param {
    pub(crate) offset: usize,
    pub(crate) size: usize,
}

/// A PTX module, decoded and ready to run.
#[derive(Debug)]
pub(crate) struct Module {
    pub(super) version: (u32, u32),
    pub(super) target: Target,
    pub(super) kernels: Vec<Arc<Kernel>>,
}

impl Module {
    /// Decodes every kernel in `text`, or names the first thing that is wrong or unsupported.
    pub(crate) fn parse(text: &str) -> Result<Self, ParseError> {
        super::parse::module(text)
    }

    /// The PTX ISA version, as major and minor.
    pub(crate) fn version(&self) -> (u32, u32) {
        self.version
    }

    pub(crate) fn target(&self) -> Target {
        self.target
    }

    pub(crate) fn kernels(&self) -> &[Arc<Kernel>] {
        &self.kernels
    }
}

/// One `.entry` of a module.
#[derive(Debug)]
pub(crate) struct Kernel {
    pub(super) name: String,
    pub(super) params: Vec<Param>,
    pub(super) max_threads: Option<u32>,
    /// The one block shape that `.reqntid` allows.
    pub(super) required_block: Option<[u32; 3]>,
    pub(super) program: Program,
}

impl Kernel {
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn params(&self) -> &[Param] {
        &self.params
    }

    /// The size of all parameters, with the padding between them.
    pub(crate) fn param_bytes(&self) -> usize {
        self.params.last().map_or(0, |last| last.offset + last.size)
    }

    /// The bytes of shared memory that a block needs before any dynamic ones.
    pub(crate) fn static_shared(&self) -> usize {
        self.program.static_shared
    }

    /// The largest block that `.maxntid` or `.reqntid` allows.
    pub(crate) fn max_threads(&self) -> Option<u32> {
        self.max_threads
    }
}
