//! Fences, and the memory order of accesses.

use super::Decoder;
use crate::ptx::instruction::{BlockOp, Crossing, Fence, Op, Scope, Semantics};
use crate::ptx::parse::Parsed;

const SCOPES: &[(&str, Scope)] = &[
    ("cta", Scope::Block),
    ("cluster", Scope::Block),
    ("gpu", Scope::Gpu),
    ("sys", Scope::System),
];
const LEVELS: &[(&str, Scope)] = &[
    ("cta", Scope::Block),
    ("gl", Scope::Gpu),
    ("sys", Scope::System),
];
/// PTX spells these `to::from`.
const CROSSINGS: &[(&str, Crossing)] = &[
    ("generic::fabric", Crossing::FabricToGeneric),
    ("fabric::generic", Crossing::GenericToFabric),
    ("fabric::fabric", Crossing::FabricToFabric),
];

fn semantics(order: &str, scope: Scope) -> Semantics {
    Semantics {
        scope: Some(scope),
        acquires: matches!(order, "acquire" | "acq_rel" | "sc"),
        releases: matches!(order, "release" | "acq_rel" | "sc"),
    }
}

impl Decoder<'_, '_, '_> {
    /// Takes the memory order of a load or store, of which `synchronising` is the strongest.
    pub(super) fn access_semantics(&mut self, synchronising: &str) -> Parsed<Semantics> {
        match self.any_of(&["weak", "volatile", "relaxed", synchronising]) {
            None | Some("weak") => Ok(Semantics::WEAK),
            Some("volatile") => Ok(Semantics::relaxed(Scope::System)),
            Some(order) => {
                let scope = self.choose(SCOPES)?;
                if scope == Scope::System {
                    self.flag("mmio");
                }
                Ok(semantics(order, scope))
            }
        }
    }

    /// Takes the memory order of `atom`, which `returns` the old value, or of `red`.
    pub(super) fn atomic_semantics(&mut self, returns: bool) -> Semantics {
        let order = self.any_of(if returns {
            &["relaxed", "release", "acquire", "acq_rel"]
        } else {
            &["relaxed", "release"]
        });
        let scope = self.lookup(SCOPES).unwrap_or(Scope::Gpu);
        semantics(order.unwrap_or("relaxed"), scope)
    }

    pub(super) fn membar(&mut self) -> Parsed<Op> {
        if self.flag("proxy") {
            return self.proxy_fence();
        }
        Ok(op(Fence::Thread(semantics("sc", self.choose(LEVELS)?))))
    }

    pub(super) fn fence(&mut self) -> Parsed<Op> {
        if self.flag("proxy") {
            return self.proxy_fence();
        }
        if self.flag("mbarrier_init") {
            self.needs("`.mbarrier_init`", (8, 0), 90)?;
            self.require("release")?;
            self.require("cluster")?;
            return Ok(Op::Nothing);
        }
        let order = self.any_of(&["sc", "acq_rel", "acquire", "release"]);
        if let Some("acquire" | "release") = order {
            self.needs("a one-way fence", (8, 6), 90)?;
        }
        let scope = self.choose(SCOPES)?;
        Ok(op(Fence::Thread(semantics(
            order.unwrap_or("acq_rel"),
            scope,
        ))))
    }

    fn proxy_fence(&mut self) -> Parsed<Op> {
        if let Some(crossing) = self.lookup(CROSSINGS) {
            self.needs("a fabric fence", (9, 3), 100)?;
            self.require("alias")?;
            let releases = self.one_of(&["acquire", "release"])? == "release";
            self.require("sys")?;
            return Ok(op(Fence::Fabric { crossing, releases }));
        }
        if self.one_of(&["async", "alias"])? == "async" {
            self.needs("an async proxy fence", (8, 0), 90)?;
            let space = self.any_of(&["global", "shared::cta", "shared::cluster"]);
            return Ok(op(Fence::Async {
                shared: space != Some("global"),
                global: matches!(space, None | Some("global")),
            }));
        }
        // Two addresses of one location are not told apart, so only the ordering of threads is left.
        let Some(order) = self.any_of(&["acquire", "release"]) else {
            return Ok(Op::Nothing);
        };
        self.needs("a one-way alias fence", (9, 4), 90)?;
        self.require("sys")?;
        Ok(op(Fence::Thread(semantics(order, Scope::System))))
    }
}

fn op(fence: Fence) -> Op {
    Op::Block(BlockOp::Fence(fence))
}
