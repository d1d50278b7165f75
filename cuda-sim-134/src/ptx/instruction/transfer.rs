//! Bulk copies and fabric operations.

use super::{Address, Register};
use crate::ptx::math::{Pull, Reduction};
use crate::ptx::types::Type;

/// A bulk copy or a fabric operation, between shared memory and somewhere else.
#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) struct Issue {
    pub(in crate::ptx) action: Action,
    pub(in crate::ptx) shared: Address,
    pub(in crate::ptx) remote: Remote,
    pub(in crate::ptx) size: Register,
    /// Selects the bytes of each 16 that a write changes.
    pub(in crate::ptx) byte_mask: Register,
    /// An operation without a barrier belongs to a bulk async-group.
    pub(in crate::ptx) barrier: Option<Address>,
    /// The input of a fabric atomic, whose `shared` takes the old value.
    pub(in crate::ptx) input: Option<Address>,
}

/// What happens to the remote side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ptx) enum Action {
    Read,
    Write,
    Reduce(Reduction),
    /// Every replica is read, and they are reduced on the way.
    Pull(Pull),
    Atomic(Atom),
}

/// What `fabric.try_atom` does to its element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ptx) enum Atom {
    Reduce(Reduction),
    Exchange(Type),
    CompareAndSwap(Type),
}

impl Action {
    /// Whether the data moves into shared memory.
    pub(in crate::ptx) fn fetches(self) -> bool {
        matches!(self, Self::Read | Self::Pull(_) | Self::Atomic(_))
    }
}

#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) enum Remote {
    Global(Address),
    Fabric {
        id: Register,
        offset: Register,
        counter: Option<Register>,
        multimem: bool,
    },
}
