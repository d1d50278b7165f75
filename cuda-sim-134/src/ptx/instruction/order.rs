//! The memory order of accesses, and fences.

/// The threads that an operation can synchronise with. A cluster is one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::ptx) enum Scope {
    Block,
    Gpu,
    System,
}

/// The `.sem` and `.scope` of an access or a fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ptx) struct Semantics {
    /// A weak access has none.
    pub(in crate::ptx) scope: Option<Scope>,
    pub(in crate::ptx) acquires: bool,
    pub(in crate::ptx) releases: bool,
}

impl Semantics {
    pub(in crate::ptx) const WEAK: Self = Self {
        scope: None,
        acquires: false,
        releases: false,
    };

    pub(in crate::ptx) const fn relaxed(scope: Scope) -> Self {
        Self {
            scope: Some(scope),
            ..Self::WEAK
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) enum Fence {
    /// `fence` and `membar`, within the generic proxy.
    Thread(Semantics),
    /// `fence.proxy.async`, in these state spaces.
    Async { shared: bool, global: bool },
    /// One half of a pair of fabric fences.
    Fabric { crossing: Crossing, releases: bool },
}

/// From the proxy of an earlier access to that of a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ptx) enum Crossing {
    FabricToGeneric,
    GenericToFabric,
    FabricToFabric,
}
