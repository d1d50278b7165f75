//! Ranges of managed and system memory: which calls accept them, and where they are resident.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use super::{
    Model,
    access::{Accessor, Need},
    host::{self, Area, HostBuffer, PageTable, SystemPage},
    memory::{Backing, Home},
    migration::{Cause, Target},
    pages::{PageLocation, WALK},
    rule::{self, Outcome, ensure},
    table::ProcessId,
};

/// No host address is this high, and every device address is.
pub(super) const HOST_ADDRESSES: u64 = 1 << 50;

/// A range that is wholly in one managed allocation's pages, or wholly in system memory.
pub(crate) struct Unified {
    pub(crate) bytes: Range<u64>,
    pub(crate) managed: Option<Arc<HostBuffer>>,
}

/// The process's readable areas, as they were once a stream operation had been queued.
pub(super) struct Areas {
    sequence: u64,
    areas: Vec<Area>,
}

impl Areas {
    fn allow(&self, sequence: u64, address: u64, need: Need) -> bool {
        let index = self.areas.partition_point(|area| area.range.end <= address);
        let area = self
            .areas
            .get(index)
            .filter(|area| area.range.contains(&address));
        sequence <= self.sequence && area.is_some_and(|area| area.writable || need == Need::Read)
    }
}

impl Model {
    /// Whether a range is clear of every process's pinned, managed and device addresses.
    fn is_outside_driver(&self, bytes: &Range<u64>) -> bool {
        let mut processes = self.processes.values();
        bytes.end <= HOST_ADDRESSES && !processes.any(|process| process.addresses.holds_host(bytes))
    }

    /// Whether every simulated page of a range exists. The first and last may lack real pages.
    fn exists(&self, bytes: &Range<u64>) -> bool {
        let (first, last) = (
            self.pages.page_of(bytes.start),
            self.pages.page_of(bytes.end - 1),
        );
        let partly_mapped = |page: &Range<u64>| {
            let mut starts = page.clone().step_by(host::real_page() as usize);
            starts.any(|start| host::is_mapped(&(start..start + 1)))
        };
        let inner = first.end..last.start;
        partly_mapped(&first)
            && partly_mapped(&last)
            && (inner.is_empty() || host::is_mapped(&inner))
    }

    pub(crate) fn unified(&self, process: ProcessId, start: u64, len: u64) -> Outcome<Unified> {
        ensure!(len > 0, rule::BAD_ARGUMENT, "the size is 0");
        let bytes = start..start.saturating_add(len);
        if let Some(buffer) = self.process(process).addresses.host_buffer(&bytes) {
            let pages = self.pages.round_out(&buffer.range());
            ensure!(
                buffer.managed,
                rule::NOT_UNIFIED,
                "the {len} bytes at {start:#x} reach pinned memory"
            );
            ensure!(
                pages.start <= bytes.start && bytes.end <= pages.end,
                rule::NOT_UNIFIED,
                "the {len} bytes at {start:#x} are not all in the managed pages at {:#x}",
                pages.start
            );
            return Ok(Unified {
                bytes,
                managed: Some(Arc::clone(buffer)),
            });
        }
        ensure!(
            self.is_outside_driver(&bytes) && self.exists(&bytes),
            rule::NOT_UNIFIED,
            "the {len} bytes at {start:#x} are neither managed nor system memory"
        );
        Ok(Unified {
            bytes,
            managed: None,
        })
    }

    /// The page of system memory that a kernel reaches at an address, if it may.
    pub(super) fn system_page(
        &mut self,
        who: Accessor,
        address: u64,
        need: Need,
    ) -> Option<SystemPage> {
        let byte = address..address.checked_add(1)?;
        let reachable = who.kernel && self.machine.pageable_memory_access;
        if !reachable || !self.is_outside_driver(&byte) || !host::is_mapped(&byte) {
            return None;
        }
        let sequence = who.sequence;
        let allow = |areas: &Areas| areas.allow(sequence, address, need);
        if !self.areas.as_ref().is_some_and(allow) {
            self.areas = Some(Areas {
                sequence,
                areas: host::areas(),
            });
        }
        // SAFETY: the page allows the access, and whoever launched the kernel vouches for the
        // addresses that it uses.
        self.areas
            .as_ref()
            .is_some_and(allow)
            .then(|| unsafe { SystemPage::new(address) })
    }

    /// Moves what a GPU is about to use, if it is memory that moves.
    pub(crate) fn touch(&mut self, gpu: usize, backing: &Backing, bytes: &Range<u64>, need: Need) {
        let cause = Cause::Access {
            by: Target::Gpu(gpu),
            write: need > Need::Read,
        };
        match backing {
            Backing::Host(buffer) if buffer.managed => {
                self.pages.migrate(Some(buffer), bytes, cause)
            }
            Backing::System(_) => self.pages.migrate(None, bytes, cause),
            Backing::Host(_) | Backing::Block(..) | Backing::Shared(..) => {}
        }
    }

    /// Runs a prefetch of a range that was valid when it was queued.
    pub(crate) fn prefetch(
        &mut self,
        process: ProcessId,
        range: &Unified,
        target: Target,
    ) -> Outcome {
        let Unified { bytes, managed } = range;
        if let Some(buffer) = managed {
            ensure!(
                self.process(process)
                    .addresses
                    .find(buffer.range().start)
                    .is_some(),
                rule::USE_AFTER_FREE,
                "prefetch of {:#x}, which is freed",
                bytes.start
            );
        } else if !self.is_outside_driver(bytes) || !self.exists(bytes) {
            // The driver holds no claim on system memory, and what has gone cannot move.
            return Ok(());
        }
        self.pages
            .migrate(managed.as_deref(), bytes, Cause::Prefetch(target));
        Ok(())
    }

    /// The most common place among the samples of each region, as the kernel module votes.
    pub(crate) fn residency(
        &self,
        range: &Unified,
        summary: u64,
        stride: u64,
    ) -> impl Iterator<Item = Option<Home>> {
        let Range { start, end } = range.bytes;
        let mut table = PageTable::new(if stride < WALK / 8 { WALK } else { 0 });
        (start..end).step_by(summary as usize).map(move |region| {
            let mut votes = BTreeMap::<Home, u64>::new();
            for sample in (region..end.min(region + summary)).step_by(stride as usize) {
                let page = self.pages.page_of(sample);
                // A duplicated page counts for a GPU, and one that is nowhere does not vote.
                if let Some(home) = self
                    .pages
                    .locate(range.managed.as_deref(), &page, &mut table)
                    .first()
                {
                    *votes.entry(*home).or_default() += 1;
                }
            }
            winner(votes)
        })
    }

    pub(crate) fn page_location(&self, address: u64) -> PageLocation {
        let found = self
            .live_processes()
            .find_map(|process| self.unified(process, address, 1).ok());
        match found.and_then(|range| self.residency(&range, 1, WALK).next()?) {
            None => PageLocation::Nowhere,
            Some(Home::HostNode(_)) => PageLocation::Host,
            Some(Home::Gpu(gpu)) => PageLocation::Gpu(gpu),
        }
    }
}

/// A tie goes to the lowest GPU. The host's nodes vote together, and need strictly more.
fn winner(mut gpus: BTreeMap<Home, u64>) -> Option<Home> {
    let nodes = gpus.split_off(&Home::HostNode(0));
    let host_votes: u64 = nodes.values().sum();
    let busiest =
        |votes: BTreeMap<Home, u64>| votes.into_iter().rev().max_by_key(|(_, count)| *count);
    let gpu = busiest(gpus).filter(|(_, count)| *count >= host_votes);
    gpu.or(busiest(nodes)).map(|(home, _)| home)
}
