//! The virtual addresses of one process.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
};

use super::{
    memory::Backing,
    rule::{self, Outcome},
    storage::PAGE,
    table::Handle,
};

/// Each process has a window of this size, far above any host address.
const WINDOW: u64 = 1 << 50;
const WINDOWS: u64 = 4096;
/// How many freed ranges are remembered, to tell a use after free from a wild pointer.
const HISTORY: usize = 256;

/// What a GPU may do to a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Protection {
    None,
    Read,
    ReadWrite,
}

/// The call that made a region, and what only such regions have.
pub(crate) enum Origin {
    /// `cuMemAlloc`.
    Plain { context: Handle },
    /// `cuMemAllocFromPoolAsync`. It is `reached` once its stream has got that far.
    Pooled { pool: Handle, reached: bool },
    /// `cuMemMap`, with the access of each GPU.
    Mapped { access: Vec<Protection> },
    /// `cuMemHostAlloc`.
    Pinned { context: Handle, device_map: bool },
}

pub(crate) struct Region {
    /// Exactly what was asked for.
    pub(crate) len: u64,
    pub(crate) backing: Backing,
    pub(crate) origin: Origin,
    /// The sequence number of the queued free, if there is one. Only earlier work may use it.
    pub(crate) freed_at: Option<u64>,
}

impl Region {
    pub(crate) fn new(len: u64, backing: Backing, origin: Origin) -> Self {
        Self {
            len,
            backing,
            origin,
            freed_at: None,
        }
    }

    pub(crate) fn describe(&self, start: u64) -> String {
        let kind = match self.origin {
            Origin::Plain { .. } => "allocation",
            Origin::Pooled { .. } => "pool allocation",
            Origin::Mapped { .. } => "mapping",
            Origin::Pinned { .. } => "pinned allocation",
        };
        format!("{kind} of {} bytes at {start:#x}", self.len)
    }
}

pub(crate) struct AddressSpace {
    window: Range<u64>,
    /// Addresses are never given twice, so a dangling pointer always faults.
    next: u64,
    pub(crate) regions: BTreeMap<u64, Region>,
    /// The size of each `cuMemAddressReserve`, by its start.
    pub(crate) reservations: BTreeMap<u64, u64>,
    /// Small pinned buffers stay allocated while they are here, or the host's allocator would hand
    /// their address straight back and hide a use after free.
    freed: VecDeque<(Range<u64>, Option<Backing>)>,
}

impl AddressSpace {
    pub(crate) fn new() -> Self {
        static CREATED: AtomicU64 = AtomicU64::new(0);
        let start = (1 + CREATED.fetch_add(1, Ordering::Relaxed) % WINDOWS) * WINDOW;
        Self {
            window: start..start + WINDOW,
            next: start,
            regions: BTreeMap::new(),
            reservations: BTreeMap::new(),
            freed: VecDeque::new(),
        }
    }

    pub(crate) fn is_device_address(&self, address: u64) -> bool {
        self.window.contains(&address)
    }

    /// Whether an address is the driver's, and so is not pageable memory.
    pub(crate) fn is_drivers(&self, address: u64) -> bool {
        self.is_device_address(address) || self.find(address).is_some()
    }

    /// Takes fresh addresses, with a gap before them. They are no more aligned than asked for, or
    /// than a page.
    pub(crate) fn take(&mut self, len: u64, alignment: u64) -> Outcome<u64> {
        let alignment = alignment.max(PAGE);
        let range = (self.next + PAGE)
            .checked_next_multiple_of(alignment)
            .and_then(|start| {
                let start = start | alignment;
                Some(start..start.checked_add(len)?)
            });
        let range = range
            .filter(|range| range.end <= self.window.end)
            .ok_or_else(|| {
                rule::OUT_OF_MEMORY.broken(format!("no range of {len} addresses is left"))
            })?;
        self.next = range.end;
        Ok(range.start)
    }

    /// The region that holds an address, and its start.
    pub(crate) fn find(&self, address: u64) -> Option<(u64, &Region)> {
        self.at_or_before(address)
            .filter(|(start, region)| address - start < region.len)
    }

    pub(crate) fn at_or_before(&self, address: u64) -> Option<(u64, &Region)> {
        let (start, region) = self.regions.range(..=address).next_back()?;
        Some((*start, region))
    }

    pub(crate) fn remove(&mut self, start: u64) -> Option<Region> {
        let region = self.regions.remove(&start)?;
        if self.freed.len() == HISTORY {
            self.freed.pop_front();
        }
        let kept = (region.len <= PAGE).then(|| region.backing.clone());
        self.freed.push_back((start..start + region.len, kept));
        Some(region)
    }

    pub(crate) fn was_freed(&self, address: u64) -> bool {
        self.freed.iter().any(|(range, _)| range.contains(&address))
    }
}
