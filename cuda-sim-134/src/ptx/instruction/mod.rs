//! The decoded form of a kernel: no names, and every operand a slot in the thread's registers.
//!
//! Operands are named as in the PTX ISA: `d` is the result, and `a`, `b` and `c` are the sources.

mod meeting;
mod operand;
mod order;
mod transfer;

pub(super) use meeting::*;
pub(super) use operand::*;
pub(super) use order::*;
pub(super) use transfer::*;

use super::math::{
    ByteConversion, Comparison, Conversion, FloatMode, FloatOp, IntegerOp, Reduction,
};
use super::types::Type;

/// The shared address of a block's first variable. As on a GPU, address 0 is not the block's.
pub(super) const SHARED_START: usize = 1024;

/// A 64-bit slot of a thread. Constants and special registers have slots too.
///
/// The bits above a register's declared width hold anything, so an instruction whose result
/// depends on them extends its sources first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Register(pub(super) u16);

impl Register {
    /// Takes the results that nothing reads.
    pub(super) const SINK: Self = Self(0);
    pub(super) const ZERO: Self = Self(1);
    /// Holds all ones, which is also a true predicate.
    pub(super) const ONES: Self = Self(2);
    /// The flag of `add.cc` and `addc`.
    pub(super) const CARRY: Self = Self(3);
    /// How many slots the constants above take.
    pub(super) const RESERVED: u16 = 4;

    #[inline]
    pub(super) fn index(self) -> usize {
        usize::from(self.0)
    }
}

/// A special register or an address, which stays the same while a routine runs. The first four
/// have an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Special {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
    Warp,
    LaneMask {
        below: bool,
        own: bool,
        above: bool,
    },
    DynamicSharedStart,
    DynamicSharedSize,
    SharedSize {
        reserved: bool,
    },
    Sm,
    SmCount,
    GridNumber,
    IsExplicitCluster,
    Fixed(u64),
    /// Half of the address of a cooperative grid's workspace.
    Workspace {
        shift: u8,
    },
    /// The address of the module's shared variable of this number.
    Shared(u32),
    /// The same for a global variable.
    Global(u32),
    /// The local address of this offset in the routine's frame.
    Frame(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Instruction {
    pub(super) guard: Predicate,
    pub(super) line: u32,
    pub(super) op: Op,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Predicate {
    pub(super) register: Register,
    pub(super) negated: bool,
}

impl Predicate {
    pub(super) const TRUE: Self = Self {
        register: Register::ONES,
        negated: false,
    };

    #[inline]
    pub(super) fn holds(self, registers: &[u64]) -> bool {
        (registers[self.register.index()] & 1 == 1) != self.negated
    }
}

/// An instruction that needs nothing but the thread's registers, or else a [`BlockOp`].
#[derive(Clone, Copy, Debug)]
pub(super) enum Op {
    Move {
        d: Register,
        a: Register,
    },
    Add {
        d: Register,
        a: Register,
        b: Register,
    },
    Subtract {
        d: Register,
        a: Register,
        b: Register,
    },
    /// The low half of `a * b + c`.
    MultiplyAdd {
        d: Register,
        a: Register,
        b: Register,
        c: Register,
    },
    And {
        d: Register,
        a: Register,
        b: Register,
    },
    Or {
        d: Register,
        a: Register,
        b: Register,
    },
    Xor {
        d: Register,
        a: Register,
        b: Register,
    },
    ShiftLeft {
        d: Register,
        a: Register,
        b: Register,
    },
    Select {
        d: Register,
        a: Register,
        b: Register,
        c: Predicate,
    },
    Integer {
        op: IntegerOp,
        ty: Type,
        d: Register,
        sources: [Register; 4],
    },
    /// One step of a long addition or subtraction.
    Carry {
        subtract: bool,
        ty: Type,
        d: Register,
        a: Register,
        b: Register,
        carry_in: Register,
        carry_out: Register,
    },
    /// One step of a long multiplication. The last source is the carry.
    MultiplyCarry {
        high: bool,
        ty: Type,
        d: Register,
        sources: [Register; 4],
        carry_out: Register,
    },
    Float {
        op: FloatOp,
        mode: FloatMode,
        d: Register,
        sources: [Register; 3],
    },
    Compare {
        comparison: Comparison,
        d: Register,
        a: Register,
        b: Register,
    },
    /// `setp` with a second predicate: `d[0]` combines `c` with the outcome, `d[1]` with its
    /// opposite.
    CompareAndCombine {
        comparison: Comparison,
        logic: Logic,
        d: [Register; 2],
        a: Register,
        b: Register,
        c: Predicate,
    },
    /// `set`, which gives `truth` or 0.
    Set {
        comparison: Comparison,
        logic: Logic,
        truth: u32,
        d: Register,
        a: Register,
        b: Register,
        c: Predicate,
    },
    ConvertBytes {
        conversion: ByteConversion,
        d: Register,
        a: Register,
        b: Register,
    },
    Convert {
        conversion: Conversion,
        d: Register,
        a: Register,
    },
    /// Converts `a` to the upper half of `d`, and `b` to the lower.
    ConvertPair {
        conversion: Conversion,
        d: Register,
        a: Register,
        b: Register,
    },
    Pack {
        d: Register,
        parts: Vector,
    },
    Unpack {
        parts: Vector,
        a: Register,
    },
    IsInSpace {
        space: Space,
        d: Register,
        a: Register,
    },
    /// Goes to `targets[target]`.
    Branch {
        target: u32,
    },
    /// Does nothing that a thread can tell.
    Nothing,
    Block(BlockOp),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Logic {
    And,
    Or,
    Xor,
}

impl Logic {
    pub(super) fn combine(self, outcomes: [bool; 2], other: bool) -> [bool; 2] {
        outcomes.map(|outcome| match self {
            Self::And => outcome & other,
            Self::Or => outcome | other,
            Self::Xor => outcome ^ other,
        })
    }
}

/// An instruction that reaches past the thread's registers, or can fault.
#[derive(Clone, Copy, Debug)]
pub(super) enum BlockOp {
    /// `polls` marks a load that may see another thread's store, so that a loop can wait on it.
    Load {
        address: Address,
        d: Vector,
        polls: bool,
        semantics: Semantics,
    },
    Store {
        address: Address,
        a: Vector,
        semantics: Semantics,
    },
    /// `atom`, or `red`, which has no `d`.
    Atomic {
        address: Address,
        reduction: Reduction,
        d: Option<Vector>,
        b: Vector,
        semantics: Semantics,
    },
    CompareAndSwap {
        address: Address,
        ty: Type,
        d: Register,
        b: Register,
        c: Register,
        semantics: Semantics,
    },
    Fence(Fence),
    /// Goes to `targets[first + index]`.
    BranchTable {
        index: Register,
        first: u32,
        len: u32,
    },
    /// Reads the time, without its lowest `shift` bits.
    Clock {
        d: Register,
        shift: u8,
    },
    Sleep,
    /// `griddepcontrol.wait`
    WaitForEarlierGrid,
    Trap,
    Exit,
    /// Passes what the program's `calls[site]` lists.
    Call {
        callee: Callee,
        site: u32,
    },
    Return,
    /// `alloca`
    Allocate {
        d: Register,
        size: Register,
        alignment: u32,
    },
    /// A `mov` of 128 bits.
    Repack {
        d: Vector,
        a: Vector,
    },
    ActiveMask {
        d: Register,
    },
    Copy(CopyOp),
    /// Waits for the lanes in `mask` to reach the same kind of instruction.
    Collective {
        mask: Register,
        op: Collective,
    },
    Mbarrier {
        address: Address,
        op: MbarrierOp,
    },
    Issue(Issue),
    Submit {
        fetches_only: bool,
        /// Whether what it submits makes a submit group.
        commits: bool,
    },
    WaitFabricReads {
        /// How many submit groups it passes over. The wait of PTX 9.3 has no count, and knows no groups.
        newest_left: Option<u32>,
    },
    CommitGroup,
    WaitGroup {
        newest_left: u32,
        reads_only: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Callee {
    /// By its number in the module.
    Function(u32),
    Pointer(Register),
}

/// `cp.async` without `.bulk`.
#[derive(Clone, Copy, Debug)]
pub(super) enum CopyOp {
    Start {
        to: Address,
        from: Address,
        size: u8,
        source: CopySource,
    },
    Commit,
    Wait {
        newest_left: u32,
    },
    WaitAll,
    /// Arrives when the thread's copies are complete. Only with `.noinc` does that count.
    Arrive {
        barrier: Address,
        counts: bool,
    },
}

/// How much of a copy is read. The rest is zeros.
#[derive(Clone, Copy, Debug)]
pub(super) enum CopySource {
    Bytes(Register),
    /// All of it, or nothing if the predicate holds.
    Unless(Predicate),
}
