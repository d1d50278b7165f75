//! Takes each fence, submit and wait out of the shipped PTX in turn, and insists that a program of
//! the safe API then breaks a rule or gives a wrong result.

mod atomics;
mod batches;
mod cases;
mod collectives;
mod get_signals;
mod header;
mod indexed;
mod neighbours;
mod pulls;
mod strided;
mod survivors;

use std::collections::BTreeMap;

use cases::Case;
use cuda_134::Transport;
use survivors::SURVIVORS;

const ATOMIC: &str = include_str!("../../cuda-134/kernels/ptx/atomic.ptx");
const FABRIC: &str = include_str!("../../cuda-134/kernels/ptx/fabric.ptx");
const MAPPED: &str = include_str!("../../cuda-134/kernels/ptx/mapped.ptx");
const PULL: &str = include_str!("../../cuda-134/kernels/ptx/pull.ptx");

/// How each instruction that is taken out starts.
const TARGETS: [&str; 9] = [
    "griddepcontrol.wait",
    "fence.",
    "membar",
    "fabric.submit",
    "fabric.wait",
    "cp.async.bulk.commit_group",
    "cp.async.bulk.wait_group",
    "cp.async.wait_all",
    "mbarrier.try_wait",
];

struct Mutant<'a> {
    kernel: &'a str,
    line: usize,
    instruction: &'a str,
    /// The lines of other copies of it, which go too.
    copies: Vec<usize>,
}

fn mutants(ptx: &str) -> Vec<Mutant<'_>> {
    let (mut kernel, mut found) = ("", Vec::new());
    for (line, text) in ptx.lines().map(str::trim).enumerate() {
        if let Some((_, rest)) = text.split_once(".entry ") {
            kernel = rest.split('(').next().unwrap();
        }
        if let Some(start) = TARGETS.iter().find_map(|target| text.find(target)) {
            assert_eq!(
                start,
                0,
                "line {} holds more than the instruction",
                line + 1
            );
            found.push(Mutant {
                kernel,
                line,
                instruction: text,
                copies: Vec::new(),
            });
        }
    }
    found
}

impl Mutant<'_> {
    /// The module without the instruction. A wait becomes one that finds its phase complete.
    fn apply(&self, ptx: &str) -> String {
        let stand_in = match self.instruction {
            wait if wait.contains("done|failed") => "mov.pred done, 1; mov.pred failed, 0;",
            wait if wait.starts_with("mbarrier") => "mov.pred done, 1;",
            _ => "",
        };
        let mut lines: Vec<_> = ptx.lines().collect();
        for &line in self.copies.iter().chain([&self.line]) {
            lines[line] = stand_in;
        }
        lines.join("\n")
    }

    fn is_noticed(&self, ptx: &str, cases: &[Case]) -> bool {
        let mutated = self.apply(ptx);
        // A transfer's length decides which waits it reaches, but not which fences.
        let is_relevant = |case: &&Case| {
            case.kernel == self.kernel && !(case.is_long && self.instruction.starts_with("fence"))
        };
        let mut relevant = cases.iter().filter(is_relevant).peekable();
        assert!(relevant.peek().is_some(), "no case runs {}", self.kernel);
        relevant.any(|case| match case.run(Some((ptx, &mutated))) {
            Ok(()) => false,
            Err(fault) => {
                assert!(!fault.contains("ptx-invalid"), "{fault}");
                true
            }
        })
    }
}

fn only_the_listed_survive(module: &str, ptx: &str, cases: &[Case]) {
    only_the_listed_of(&mutants(ptx), module, ptx, cases);
}

fn only_the_listed_of(mutants: &[Mutant<'_>], module: &str, ptx: &str, cases: &[Case]) {
    for case in cases {
        assert_eq!(case.run(None), Ok(()), "a case of {}", case.kernel);
    }
    assert!(!mutants.is_empty());
    let mut survivors = BTreeMap::<_, Vec<_>>::new();
    for mutant in mutants
        .iter()
        .filter(|mutant| !mutant.is_noticed(ptx, cases))
    {
        let listed = SURVIVORS
            .iter()
            .position(|survivor| survivor.covers(module, mutant.kernel, mutant.instruction));
        let place = format!(
            "{module}.ptx:{} in {}: {}",
            mutant.line + 1,
            mutant.kernel,
            mutant.instruction
        );
        survivors.entry(listed).or_default().push(place);
    }
    let unlisted = survivors.remove(&None).unwrap_or_default();
    assert!(
        unlisted.is_empty(),
        "nothing notices the loss of\n{}",
        unlisted.join("\n")
    );
    for (index, survivor) in SURVIVORS.iter().enumerate() {
        assert!(
            !survivor.modules.contains(&module) || survivors.contains_key(&Some(index)),
            "{module}.ptx has no survivor for the reason: {}",
            survivor.reason
        );
    }
    let survived: usize = survivors.values().map(Vec::len).sum();
    println!(
        "{module}.ptx: {} mutants, {survived} listed survivors",
        mutants.len()
    );
}

fn cases_of(has_fabric: bool) -> Vec<Case> {
    let mut cases = neighbours::cases(has_fabric);
    cases.extend(atomics::cases(Transport::Mapped, has_fabric));
    cases.extend(batches::cases(has_fabric));
    cases.extend(cases::transfers(has_fabric));
    cases
}

#[test]
fn the_fabric_module_needs_each_fence_submit_and_wait() {
    only_the_listed_survive("fabric", FABRIC, &cases_of(true));
}

#[test]
fn the_atomic_module_needs_each_fence_submit_and_wait() {
    only_the_listed_survive("atomic", ATOMIC, &atomics::cases(Transport::Fabric, true));
}

#[test]
fn the_modules_for_pages_need_each_fence_submit_and_wait() {
    only_the_listed_survive("pages_fabric", indexed::FABRIC, &indexed::cases(true));
    only_the_listed_survive("pages_mapped", indexed::MAPPED, &indexed::cases(false));
}

#[test]
fn the_mapped_module_needs_each_fence_and_wait() {
    only_the_listed_survive("mapped", MAPPED, &cases_of(false));
}

#[test]
fn the_modules_for_rows_need_each_fence_submit_and_wait() {
    only_the_listed_survive("strided_fabric", strided::FABRIC, &strided::cases(true));
    only_the_listed_survive("strided_mapped", strided::MAPPED, &strided::cases(false));
}

#[test]
fn the_pull_module_needs_each_fence_submit_and_wait() {
    only_the_listed_survive("pull", PULL, &pulls::cases());
}

#[test]
fn the_device_header_needs_each_fence_submit_and_wait() {
    only_the_listed_survive("fences_fabric", header::FABRIC, &header::cases(true));
    only_the_listed_survive("fences_mapped", header::MAPPED, &header::cases(false));
}
