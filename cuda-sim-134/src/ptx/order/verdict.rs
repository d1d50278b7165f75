//! Whether an access is ordered after a write, and which rule it breaks if not.

use std::sync::atomic::Ordering;

use super::{Clock, Effect, Level, Proxy, Site, Stamp};
use crate::ptx::instruction::Scope;
use crate::ptx::{Fault, FaultKind};

const FENCE_MISSING: &str = "fence-missing";
const PROXY_FENCE_MISSING: &str = "proxy-fence-missing";
const SCOPE_TOO_NARROW: &str = "scope-too-narrow";
const TRANSFER_NOT_COMPLETE: &str = "transfer-not-complete";

/// An access, as far as ordering goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ptx) struct Touch {
    pub(in crate::ptx) proxy: Proxy,
    pub(in crate::ptx) effect: Effect,
    /// A weak access has none.
    pub(in crate::ptx) scope: Option<Scope>,
}

impl Touch {
    /// The level that a write from another block must have reached.
    pub(super) fn needs(self) -> Level {
        match self.proxy {
            Proxy::Generic => Level::Visible,
            Proxy::Async => Level::AsyncGlobal,
            Proxy::Fabric => Level::Fabric,
        }
    }

    /// Whether the two are atomic with each other, and so need no order.
    fn commutes_with(self, write: &Stamp) -> bool {
        let is_atomic = |proxy, scope: Option<Scope>| proxy == Proxy::Generic && scope.is_some();
        (self.effect == Effect::Update && write.effect == Effect::Update)
            || (is_atomic(self.proxy, self.scope) && is_atomic(write.proxy, write.scope))
    }

    /// Checks it against one write, for a thread of `site` that knows `clock`.
    pub(super) fn check(self, site: &Site, clock: &Clock, write: &Stamp) -> Result<(), Fault> {
        let has = |level| clock.has(write.agent, write.time, level);
        let distance = site.distance(&write.site);
        let stays_in_proxy = self.proxy == write.proxy && distance == Scope::Block;
        let is_fine = has(self.needs())
            || !has(Level::Seen)
            || (stays_in_proxy && has(Level::Complete))
            || self.commutes_with(write)
            || write.is_flag.load(Ordering::Relaxed);
        if is_fine {
            return Ok(());
        }
        let (rule, lack) = self.lack(write, distance, has);
        let touch = name(self.proxy, self.effect, site);
        Err(broken(
            rule,
            format!("{touch} follows {}, {lack}", describe(write)),
        ))
    }

    /// The first link that is missing between the write and this access.
    #[cold]
    fn lack(
        self,
        write: &Stamp,
        distance: Scope,
        has: impl Fn(Level) -> bool,
    ) -> (&'static str, String) {
        if write.proxy != Proxy::Generic && !has(Level::Complete) {
            return (
                TRANSFER_NOT_COMPLETE,
                "which no wait has shown complete".to_owned(),
            );
        }
        let pair = match (write.proxy, self.proxy) {
            (Proxy::Fabric, Proxy::Fabric) if !has(Level::GenericToFabric) => {
                Some(("fabric::fabric", Level::FabricToFabric))
            }
            (_, Proxy::Fabric) => Some(("fabric::generic", Level::GenericToFabric)),
            (Proxy::Fabric, _) if !has(Level::Visible) => {
                Some(("generic::fabric", Level::FabricToGeneric))
            }
            _ => None,
        };
        let has_arrived = has(pair.map_or(Level::Visible, |(_, released)| released));
        let scope = ["cta", "gpu", "sys"][distance as usize];
        if !has_arrived && has(Level::Narrow) {
            let lack = format!("and a fence or a flag between them is narrower than `.{scope}`");
            return (SCOPE_TOO_NARROW, lack);
        }
        match pair {
            Some((direction, _)) => {
                let half = if has_arrived { "acquire" } else { "release" };
                let lack = format!(
                    "with no `fence.proxy.{direction}.alias.{half}.sys` to order them: it takes a \
                     release and then an acquire, both in this direction"
                );
                (PROXY_FENCE_MISSING, lack)
            }
            None if has_arrived => (
                PROXY_FENCE_MISSING,
                "with no `fence.proxy.async.global` between them".to_owned(),
            ),
            None => (
                FENCE_MISSING,
                format!("with no release and acquire at `.{scope}` between them"),
            ),
        }
    }
}

/// The fault of a transfer that uses shared memory which a thread wrote on `line`.
#[cold]
pub(in crate::ptx) fn shared_unfenced(address: usize, line: u32) -> Fault {
    broken(
        PROXY_FENCE_MISSING,
        format!(
            "a transfer uses shared address {address} after the store on PTX line {line}, with no \
             `fence.proxy.async.shared::cta` between them"
        ),
    )
}

fn broken(rule: &'static str, detail: String) -> Fault {
    Fault {
        kind: FaultKind::Undefined,
        rule,
        detail,
    }
}

fn name(proxy: Proxy, effect: Effect, site: &Site) -> &'static str {
    match (proxy, effect) {
        (_, Effect::Read) if site.block.is_none() => "a copy's read",
        _ if site.block.is_none() => "a copy or memset",
        (Proxy::Generic, Effect::Read) => "a load",
        (Proxy::Generic, Effect::Write) => "a store",
        (Proxy::Generic, Effect::Update) => "an atomic",
        (Proxy::Async, Effect::Read) => "a bulk load",
        (Proxy::Async, Effect::Write) => "a bulk store",
        (Proxy::Async, Effect::Update) => "a bulk reduction",
        (Proxy::Fabric, Effect::Read) => "a get or pull-reduction",
        (Proxy::Fabric, Effect::Write) => "a put",
        (Proxy::Fabric, Effect::Update) => "a fabric reduction",
    }
}

fn describe(write: &Stamp) -> String {
    let Stamp { site, line, .. } = write;
    let name = name(write.proxy, write.effect, site);
    match &site.block {
        Some((kernel, [x, y, z])) => format!(
            "{name} on line {line} of {kernel} in block {x},{y},{z} of GPU {}",
            site.gpu
        ),
        None => format!("{name} by GPU {}", site.gpu),
    }
}
