//! A kernel's code, linked with the functions and variables that it can reach.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Param;
use super::instruction::{Instruction, Register, Special};

/// The address of a module's first function. No memory is there.
const FIRST_FUNCTION: u64 = 0xF400_0000_0000_0000;
const FUNCTION_SPACING: u64 = 16;

/// All that running a kernel needs. The kernels of a module share the first four.
#[derive(Debug)]
pub(super) struct Program {
    /// Each routine ends with an exit or a return, so no thread runs off its end.
    pub(super) code: Arc<[Instruction]>,
    /// The instruction that each use of a label leads to.
    pub(super) targets: Arc<[u32]>,
    pub(super) functions: Arc<[Function]>,
    /// What each call passes, in its caller's frame.
    pub(super) calls: Arc<[Signature]>,
    pub(super) main: Routine,
    /// The most slots that the kernel or any function that it reaches has.
    pub(super) registers: usize,
    /// The address of each shared variable that it reaches, by the variable's number.
    pub(super) shared_addresses: BTreeMap<u32, usize>,
    /// The numbers of the global variables that its code names.
    pub(super) globals: Vec<u32>,
    pub(super) static_shared: usize,
    /// Where dynamic shared memory starts, counted from the block's first variable.
    pub(super) dynamic_shared_offset: usize,
}

/// The body of a kernel or a function. Each numbers its slots from 0.
#[derive(Debug)]
pub(super) struct Routine {
    /// The index of its first instruction.
    pub(super) entry: u32,
    pub(super) registers: usize,
    pub(super) constants: Vec<(Register, u64)>,
    pub(super) specials: Vec<(Register, Special)>,
    /// Its frame in local memory holds its `.local` variables and every `.param` but a kernel's.
    pub(super) frame_bytes: usize,
    pub(super) frame_alignment: usize,
}

#[derive(Debug)]
pub(super) struct Function {
    pub(super) name: String,
    pub(super) signature: Signature,
    /// A function that is only declared has none, and nothing refers to it.
    pub(super) body: Option<Body>,
    /// Whether the module takes its address.
    pub(super) is_pointed_to: bool,
}

impl Function {
    pub(super) fn address(number: u32) -> u64 {
        FIRST_FUNCTION + u64::from(number) * FUNCTION_SPACING
    }

    /// The number of the function that would have this address.
    pub(super) fn number(address: u64) -> Option<usize> {
        let distance = address.checked_sub(FIRST_FUNCTION)?;
        distance
            .is_multiple_of(FUNCTION_SPACING)
            .then_some((distance / FUNCTION_SPACING) as usize)
    }
}

#[derive(Debug)]
pub(super) enum Body {
    Routine(Routine),
    Service(Service),
}

/// A function that the driver provides.
#[derive(Clone, Copy, Debug)]
pub(super) enum Service {
    Print,
    AssertionFailed,
    Allocate,
    Free,
    FabricErrorCount,
    FabricError,
}

impl Service {
    /// The service of this name, and the sizes of its parameters and of its result.
    pub(super) fn named(name: &str) -> Option<(Self, &'static [usize], Option<usize>)> {
        Some(match name {
            "vprintf" => (Self::Print, &[8, 8], Some(4)),
            "__assertfail" => (Self::AssertionFailed, &[8, 8, 4, 8, 8], None),
            "malloc" => (Self::Allocate, &[8], Some(8)),
            "free" => (Self::Free, &[8], None),
            "cudaFabricOpErrorStatusCount" => (Self::FabricErrorCount, &[8, 4, 8], Some(4)),
            "cudaFabricOpErrorStatusGet" => (Self::FabricError, &[8, 4, 4, 8], Some(4)),
            _ => return None,
        })
    }
}

/// Where the arguments and the result of a call are in a frame.
#[derive(Clone, Debug, Default)]
pub(super) struct Signature {
    pub(super) params: Vec<Param>,
    pub(super) result: Option<Param>,
}

impl Signature {
    pub(super) fn has_sizes(
        &self,
        params: impl Iterator<Item = usize>,
        result: Option<usize>,
    ) -> bool {
        self.params.iter().map(|param| param.size).eq(params)
            && self.result.map(|param| param.size) == result
    }

    pub(super) fn fits(&self, other: &Self) -> bool {
        self.has_sizes(
            other.params.iter().map(|param| param.size),
            other.result.map(|param| param.size),
        )
    }
}
