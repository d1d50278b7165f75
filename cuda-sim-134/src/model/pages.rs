//! Where the pages of managed and system memory are.
//!
//! The table holds what the GPUs and the driver have done. What the CPU has done since is read from
//! the real page table when somebody asks.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};

use super::{
    host::{self, HostBuffer, PageTable, Watch, intersect, round_out},
    memory::Home,
    migration::{Advice, CPU, Cause, Copies, Policy, Target},
};
use crate::machine::Machine;

/// Where a page of managed or system memory is resident. It is not part of the API.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PageLocation {
    /// Nothing has touched it yet.
    Nowhere,
    /// In the CPU's memory.
    Host,
    /// In the memory of the GPU with this ordinal.
    Gpu(usize),
}

/// The allocation that some pages belong to, or `None` for system memory.
pub(super) type Owner<'a> = Option<&'a HostBuffer>;

/// How many bytes of addresses a walk over every page looks up at a time.
pub(super) const WALK: u64 = 2 << 20;

/// Host addresses are real, so one table serves all the processes of a machine.
pub(crate) struct Pages {
    machine: Machine,
    resident: RangeMap<u64, Copies>,
    advice: RangeMap<u64, Advice>,
    /// The real pages that vouch for the entries of system memory: disturbing one ends its entry.
    watched: RangeMap<u64, Watch>,
    /// Real pages to watch as soon as the running work has stopped writing to them.
    in_use: RangeSet<u64>,
}

impl Pages {
    pub(super) fn new(machine: Machine) -> Self {
        Self {
            machine,
            resident: RangeMap::new(),
            advice: RangeMap::new(),
            watched: RangeMap::new(),
            in_use: RangeSet::new(),
        }
    }

    pub(crate) fn tracks_cpu_writes(&self) -> bool {
        self.machine.track_cpu_writes && host::can_watch_writes()
    }

    fn page_size(&self) -> u64 {
        self.machine.page_size as u64
    }

    pub(crate) fn round_out(&self, bytes: &Range<u64>) -> Range<u64> {
        round_out(bytes, self.page_size())
    }

    pub(crate) fn page_of(&self, address: u64) -> Range<u64> {
        self.round_out(&(address..address + 1))
    }

    fn each_page(&self, pages: Range<u64>) -> impl Iterator<Item = Range<u64>> + use<> {
        let size = self.page_size();
        pages
            .step_by(size as usize)
            .map(move |start| start..start + size)
    }

    fn policy<'a>(&'a self, owner: Owner, advice: &'a Advice) -> Policy<'a> {
        Policy {
            machine: &self.machine,
            managed: owner.is_some(),
            advice,
        }
    }

    /// Cuts whole pages into runs that have the same advice.
    pub(crate) fn advice_runs(&self, pages: &Range<u64>) -> Vec<(Range<u64>, Advice)> {
        let advised = self.advice.overlapping(pages);
        let advised = advised.map(|(run, advice)| (intersect(run, pages), advice.clone()));
        advised
            .chain(self.advice.gaps(pages).map(|gap| (gap, Advice::default())))
            .collect()
    }

    fn is_stale(&self, page: &Range<u64>, table: &mut PageTable) -> bool {
        let mut watched = self.watched.overlapping(page);
        watched
            .any(|(run, watch)| table.any(&intersect(run, page), |state| watch.is_disturbed(state)))
    }

    /// Where one page is now.
    pub(super) fn locate(&self, owner: Owner, page: &Range<u64>, table: &mut PageTable) -> Copies {
        let entry = self.resident.get(&page.start);
        if owner.is_none() {
            return match entry.filter(|_| !self.is_stale(page, table)) {
                Some(copies) => copies.clone(),
                None => table
                    .any(page, |state| state.populated)
                    .then_some(CPU)
                    .into_iter()
                    .collect(),
            };
        }
        let copies = entry.cloned().unwrap_or_default();
        if !table.any(page, |state| state.present) {
            return copies;
        }
        let write = table.any(page, |state| state.present && !state.unwritten);
        let advice = self.advice.get(&page.start).cloned().unwrap_or_default();
        self.policy(owner, &advice).apply(
            Cause::Access {
                by: Target::Host(None),
                write,
            },
            copies,
        )
    }

    /// Starts afresh on noting the CPU's touches of managed pages, whose entries are up to date.
    fn rearm(&self, buffer: &HostBuffer, pages: &Range<u64>) {
        buffer.forget_touches(pages);
        for (run, advice) in self.advice.overlapping(pages) {
            if advice.read_mostly && self.tracks_cpu_writes() {
                host::watch_writes(&intersect(run, pages));
            }
        }
    }

    /// Moves the pages that hold some bytes, before those are used.
    pub(super) fn migrate(&mut self, owner: Owner, bytes: &Range<u64>, cause: Cause) {
        let pages = self.round_out(bytes);
        let mut table = PageTable::new(WALK.min(pages.end - pages.start - self.page_size()));
        if owner.is_none() {
            // Only in the outer pages can an old watch outlast this call.
            for page in [self.page_of(pages.start), self.page_of(pages.end - 1)] {
                if self.is_stale(&page, &mut PageTable::new(0)) {
                    self.resident.remove(page.clone());
                    self.watched.remove(page);
                }
            }
        }
        for (run, advice) in self.advice_runs(&pages) {
            if let Some(home) = self.policy(owner, &advice).outright(cause) {
                self.resident.insert(run, Copies::from([home]));
                continue;
            }
            for page in self.each_page(run) {
                let before = self.locate(owner, &page, &mut table);
                let after = self.policy(owner, &advice).apply(cause, before);
                self.resident.insert(page, after);
            }
        }
        match owner {
            Some(buffer) => self.rearm(buffer, &pages),
            // The rest of a simulated page may be another object's, whose writes must not count.
            None => {
                let real_pages = round_out(bytes, host::real_page());
                self.watched.remove(real_pages.clone());
                self.in_use.insert(real_pages);
            }
        }
    }

    /// Watches the system memory that a slice of work has used.
    pub(crate) fn end_slice(&mut self) {
        for run in std::mem::take(&mut self.in_use) {
            self.watched
                .extend(host::watch(&run, self.tracks_cpu_writes()));
        }
    }

    /// Notes a prefetch that has been queued.
    pub(crate) fn note_prefetch(&mut self, bytes: &Range<u64>, target: Target) {
        for (run, mut advice) in self.advice_runs(&self.round_out(bytes)) {
            advice.last_prefetch = Some(target);
            self.advice.insert(run, advice);
        }
    }

    /// The runs of some pages that have a copy on a GPU, by the table.
    fn on_gpus(&self, pages: &Range<u64>) -> Vec<(Range<u64>, Copies)> {
        let runs = self.resident.overlapping(pages);
        let runs = runs.filter(|(_, copies)| matches!(copies.first(), Some(Home::Gpu(_))));
        runs.map(|(run, copies)| (intersect(run, pages), copies.clone()))
            .collect()
    }

    pub(crate) fn advise(
        &mut self,
        owner: Owner,
        bytes: &Range<u64>,
        change: impl Fn(&mut Advice),
    ) {
        for (run, mut advice) in self.advice_runs(&self.round_out(bytes)) {
            // What the CPU has done so far, it did under the old advice.
            let touchable = owner.map(|_| self.on_gpus(&run)).unwrap_or_default();
            let mut table = PageTable::new(WALK);
            for (part, copies) in &touchable {
                for page in self.each_page(part.clone()) {
                    let now = self.locate(owner, &page, &mut table);
                    if now != *copies {
                        self.resident.insert(page, now);
                    }
                }
            }

            change(&mut advice);
            if !advice.read_mostly {
                for (part, copies) in self.on_gpus(&run) {
                    self.resident
                        .insert(part, advice.survivor(&copies).into_iter().collect());
                }
            }
            self.advice.insert(run, advice);
            if let Some(buffer) = owner {
                for (part, _) in &touchable {
                    self.rearm(buffer, part);
                }
            }
        }
    }

    /// Drops all that is known of some pages, which have changed hands.
    pub(super) fn clear(&mut self, pages: Range<u64>) {
        self.resident.remove(pages.clone());
        self.advice.remove(pages.clone());
        self.watched.remove(pages);
    }
}
