//! The SMs of a GPU, and the two ways of splitting a set of them.

use std::{collections::BTreeSet, ops::Range};

use cuda_sys_134::CUresult;

use super::rule::{self, Outcome, ensure};
use crate::machine::Machine;

/// The default size of a co-scheduled group, from sm_90 on.
pub(crate) const ALIGNMENT: u32 = 8;
/// SMs come in pairs, which no split parts.
pub(crate) const PAIR: u32 = 2;
const MOST_COSCHEDULED: u32 = 32;
/// The usual size of a processing cluster.
const CLUSTER_PAIRS: u32 = 9;

/// SMs, by their ids on one GPU.
pub(crate) type SmSet = BTreeSet<u32>;

/// SMs that can be co-scheduled.
struct Cluster {
    sms: Range<u32>,
    domain: Option<u32>,
}

/// What one group of a structured split asks for.
#[derive(Clone, Copy)]
pub(crate) struct Group {
    /// 0 asks for as many as there are.
    pub(crate) count: u32,
    pub(crate) coscheduled: u32,
    pub(crate) preferred_coscheduled: u32,
    pub(crate) domain: Option<u32>,
    pub(crate) backfill: bool,
}

impl Group {
    fn check(self, machine: &Machine, input: usize) -> Outcome {
        let (count, size, preferred) = (self.count, self.coscheduled, self.preferred_coscheduled);
        if let Some(domain) = self.domain {
            let refusal = rule::SPLIT_DOMAIN.with_code(CUresult(machine.split_error));
            let (domains, most) = (machine.locality_domains, machine.sms_per_domain());
            ensure!(domain < domains, refusal, "domain {domain} of {domains}");
            ensure!(
                self.backfill || count <= most,
                refusal,
                "domain {domain} has {most} SMs, not {count}"
            );
        }
        ensure!(
            size.is_multiple_of(PAIR) && size <= MOST_COSCHEDULED,
            rule::SPLIT_COUNT,
            "coscheduledSmCount {size} is odd or above {MOST_COSCHEDULED}"
        );
        ensure!(
            preferred.is_multiple_of(size) && preferred <= MOST_COSCHEDULED,
            rule::SPLIT_COUNT,
            "preferredCoscheduledSmCount {preferred} is too large, or no multiple of {size}"
        );
        ensure!(
            count.is_multiple_of(PAIR) && count as usize <= input,
            rule::SPLIT_COUNT,
            "smCount {count} is odd or above the input's {input}"
        );
        ensure!(
            count.is_multiple_of(size) || (self.backfill && count > size),
            rule::SPLIT_COUNT,
            "smCount {count} is not made of co-scheduled groups of {size}"
        );
        Ok(())
    }
}

/// A split in progress: the SMs that no group has taken yet.
pub(crate) struct Splitter<'a> {
    machine: &'a Machine,
    clusters: Vec<Cluster>,
    input: usize,
    pub(crate) left: SmSet,
}

/// Each domain's SMs in turn, in clusters of uneven size, and then the pairs of no domain.
fn clusters(machine: &Machine) -> Vec<Cluster> {
    let pairs = machine.sms_per_domain() / PAIR;
    let count = pairs.div_ceil(CLUSTER_PAIRS);
    let mut sizes: Vec<u32> = (0..count).map(|index| (pairs + index) / count).collect();
    // Real GPUs have a short cluster, which strands some SMs when groups are aligned.
    if let [shortest, next, ..] = &mut sizes[..] {
        *shortest -= 1;
        *next += 1;
    }
    let domains = 0..machine.locality_domains;
    let local =
        domains.flat_map(|domain| sizes.iter().rev().map(move |size| (*size, Some(domain))));
    let mut start = 0;
    let all = local
        .chain(std::iter::repeat((1, None)))
        .map(|(pairs, domain)| {
            let sms = start..start + PAIR * pairs;
            start = sms.end;
            Cluster { sms, domain }
        });
    all.take_while(|cluster| cluster.sms.end <= machine.hardware.sm_count)
        .collect()
}

impl<'a> Splitter<'a> {
    pub(crate) fn new(machine: &'a Machine, input: &SmSet) -> Self {
        Self {
            machine,
            clusters: clusters(machine),
            input: input.len(),
            left: input.clone(),
        }
    }

    /// The SMs left that form whole groups of `size`, in the clusters whose domain is `wanted`.
    fn grouped(&self, size: u32, wanted: impl Fn(Option<u32>) -> bool) -> Vec<u32> {
        let mut grouped = Vec::new();
        for cluster in self
            .clusters
            .iter()
            .filter(|cluster| wanted(cluster.domain))
        {
            let free = self.left.range(cluster.sms.clone());
            let whole = free.clone().count() / size as usize * size as usize;
            grouped.extend(free.take(whole));
        }
        grouped
    }

    fn remove(&mut self, taken: SmSet) -> SmSet {
        self.left = &self.left - &taken;
        taken
    }

    /// Serves one group of `cuDevSmResourceSplit`. Only discovery in a dry run may find nothing.
    pub(crate) fn take(&mut self, group: Group, dry_run: bool) -> Outcome<SmSet> {
        group.check(self.machine, self.input)?;
        let size = group.coscheduled;
        let is_local = |domain| group.domain.is_none() || domain == group.domain;
        let mut candidates = self.grouped(size, is_local);
        let available = candidates.len();
        if group.backfill {
            let local = self.grouped(1, is_local);
            if let Some(domain) = group.domain {
                ensure!(
                    !local.is_empty(),
                    rule::SPLIT_TOPOLOGY,
                    "no SM of domain {domain} is left"
                );
            }
            // Even a backfilled group needs one co-scheduled group at its core.
            if available > 0 {
                candidates.extend(local);
                candidates.extend(self.grouped(1, |domain| domain.is_none()));
                candidates.extend(&self.left);
            }
        }

        let wanted = group.count as usize;
        let mut taken = SmSet::new();
        for sm in candidates {
            taken.insert(sm);
            if taken.len() == wanted {
                break;
            }
        }
        ensure!(
            taken.len() >= wanted && (dry_run || !taken.is_empty()),
            rule::SPLIT_TOPOLOGY,
            "smCount is {wanted}, and {available} of the {} SMs left fit groups of {size}{}",
            self.left.len(),
            group
                .domain
                .map_or(String::new(), |domain| format!(" in domain {domain}"))
        );
        Ok(self.remove(taken))
    }

    /// Serves one group of `cuDevSmResourceSplitByCount`, which rounds its count up.
    pub(crate) fn take_at_least(&mut self, count: u32, alignment: u32) -> Option<SmSet> {
        let count = count.max(1).next_multiple_of(alignment) as usize;
        let candidates = self.grouped(alignment, |_| true);
        Some(self.remove(candidates.get(..count)?.iter().copied().collect()))
    }
}
