//! Where an access or a prefetch leaves a page, given the memory mode and the advice.

use std::collections::BTreeSet;

use super::memory::Home;
use crate::machine::{Machine, MemoryMode};

/// Where a page is resident: nowhere, in one place, or with read duplication in several. GPUs sort
/// first.
pub(crate) type Copies = BTreeSet<Home>;

/// The node of the CPU that runs the program.
pub(crate) const CPU: Home = Home::HostNode(0);

/// The location of a prefetch or of advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    Gpu(usize),
    /// The host, and perhaps one of its nodes.
    Host(Option<usize>),
}

impl Target {
    fn home(self) -> Home {
        match self {
            Self::Gpu(gpu) => Home::Gpu(gpu),
            Self::Host(node) => node.map_or(CPU, Home::HostNode),
        }
    }

    fn holds(self, home: Home) -> bool {
        self.home() == home || matches!((self, home), (Self::Host(None), Home::HostNode(_)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Advice {
    pub(crate) read_mostly: bool,
    pub(crate) preferred: Option<Target>,
    pub(crate) accessed_by: BTreeSet<Target>,
    /// What was last asked for, whether or not it has happened.
    pub(crate) last_prefetch: Option<Target>,
}

impl Advice {
    fn prefers(&self, home: Home) -> bool {
        self.preferred
            .is_some_and(|preferred| preferred.holds(home))
    }

    /// The one copy that is left when read duplication ends.
    pub(super) fn survivor(&self, copies: &Copies) -> Option<Home> {
        let preferred = copies.iter().find(|home| self.prefers(**home));
        preferred.or(copies.first()).copied()
    }
}

/// What happens to a page.
#[derive(Clone, Copy)]
pub(crate) enum Cause {
    Access { by: Target, write: bool },
    Prefetch(Target),
}

/// The rules for some pages.
pub(super) struct Policy<'a> {
    pub(super) machine: &'a Machine,
    pub(super) managed: bool,
    pub(super) advice: &'a Advice,
}

impl Policy<'_> {
    fn can_migrate(&self) -> bool {
        !self.machine.integrated && (self.managed || self.machine.system_memory_migrates())
    }

    /// Whether GPUs reach the pages through the CPU's page tables, and so without a fault.
    fn shares_page_tables(&self) -> bool {
        !self.managed && self.machine.is_coherent()
    }

    fn duplicates(&self) -> bool {
        self.advice.read_mostly
            && self.machine.concurrent_managed_access
            && self.can_migrate()
            && !self.shares_page_tables()
    }

    /// Where memory goes that is meant for a target.
    fn destination(&self, target: Target) -> Home {
        match target {
            Target::Gpu(gpu) if !self.can_migrate() => Home::HostNode(self.machine.host_node(gpu)),
            _ => target.home(),
        }
    }

    fn can_map(&self, by: Target, home: Home) -> bool {
        match (by, home) {
            (_, Home::HostNode(_)) => true,
            (Target::Gpu(gpu), Home::Gpu(owner)) => {
                gpu == owner || self.machine.are_peers(gpu, owner)
            }
            (Target::Host(_), Home::Gpu(_)) => self.machine.mode() == MemoryMode::Numa,
        }
    }

    /// Whether a processor uses a page where it is.
    fn leaves(&self, by: Target, home: Home) -> bool {
        let advice = self.advice;
        let mapped = self.shares_page_tables() || advice.accessed_by.contains(&by);
        let content = advice.prefers(home) || (mapped && !advice.prefers(by.home()));
        by.holds(home) || !self.can_migrate() || (content && self.can_map(by, home))
    }

    /// Where the pages end up, if that does not depend on where they were.
    pub(super) fn outright(&self, cause: Cause) -> Option<Home> {
        let advice = self.advice;
        match cause {
            _ if self.duplicates() => None,
            Cause::Prefetch(target) => Some(self.destination(target)),
            Cause::Access { by, .. } => {
                let unadvised = advice.preferred.is_none() && advice.accessed_by.is_empty();
                (self.managed && unadvised).then(|| self.destination(by))
            }
        }
    }

    pub(super) fn apply(&self, cause: Cause, mut copies: Copies) -> Copies {
        let (Cause::Access { by: target, .. } | Cause::Prefetch(target)) = cause;
        let destination = self.destination(target);
        if self.duplicates() {
            if let Cause::Access { write: true, .. } = cause {
                copies.clear();
            }
            // The host has one copy at most.
            copies.retain(|home| {
                !matches!((home, destination), (Home::HostNode(_), Home::HostNode(_)))
            });
            copies.insert(destination);
            return copies;
        }
        let home = match (cause, copies.first()) {
            (Cause::Prefetch(_), _) => None,
            (Cause::Access { by, .. }, Some(home)) => self.leaves(by, *home).then_some(*home),
            (
                Cause::Access {
                    by: Target::Host(_),
                    ..
                },
                None,
            ) => None,
            (Cause::Access { by, .. }, None) => {
                let preferred = self
                    .advice
                    .preferred
                    .map(|preferred| self.destination(preferred));
                preferred.filter(|home| self.can_map(by, *home))
            }
        };
        Copies::from([home.unwrap_or(destination)])
    }
}
