//! `selftest` on machines that lack things, that go wrong, and that break the assumptions.

use std::io::{self, Write};

use cuda_134::sim::{ImexFault, Machine, MemoryMode, Simulator};
use cuda_134_cli::selftest;

use crate::rig::{ILLEGAL_ADDRESS, NOT_SUPPORTED, assert_says, pair, simulator, worker};

const INVALID_VALUE: u32 = 1;
const DEVICE_UNAVAILABLE: u32 = 46;

/// The report, which shows each name to `starting` before that check runs.
struct Watched<F> {
    text: String,
    starting: F,
}

impl<F: FnMut(&str)> Write for Watched<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.text += str::from_utf8(bytes).unwrap();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        (self.starting)(self.text.lines().last().unwrap().trim());
        Ok(())
    }
}

fn run(simulator: &Simulator, starting: impl FnMut(&str)) -> (bool, String) {
    let text = String::new();
    let mut out = Watched { text, starting };
    (
        selftest::run(worker(simulator), &mut out).unwrap(),
        out.text,
    )
}

fn failures(text: &str) -> Vec<&str> {
    text.lines()
        .filter_map(|line| line.strip_prefix("  failed: "))
        .collect()
}

#[test]
fn what_a_node_lacks_is_skipped_with_the_reason() {
    let guest = Machine::h100()
        .gpus(1)
        .managed_memory(false)
        .concurrent_managed_access(false)
        .virtual_memory(false)
        .memory_pools(false);
    for (machine, part) in [
        (pair().gpus(1), "GPU 0 to 0, mapped: every reduction pass"),
        (
            pair().gpus(1).owner_access(true),
            "GPU 0 to 0, fabric: a batch pass",
        ),
        (
            pair().driver(13000),
            "a logical endpoint skipped: Compute Fabric",
        ),
        (pair().driver(13030), "residency skipped:"),
        (pair().imex(false), "another process skipped: cuMemCreate"),
        (
            pair().gpus(4).cliques(&[1, 1, 2, 2]),
            "GPUs 2-3: multicast pass",
        ),
        (
            pair().peer_atomics(false),
            "mapped: every reduction skipped:",
        ),
        (
            pair().peer_access(false),
            "GPU 0 to 1, mapped: put and get skipped:",
        ),
        (
            pair().concurrent_managed_access(false),
            "managed memory skipped:",
        ),
        (
            Machine::gh200().gpus(2).imex(true),
            "a put from another process pass",
        ),
        (
            Machine::h100().gpus(2).peer_atomics(false),
            "signals skipped:",
        ),
        (pair().multicast(false), "multicast skipped:"),
        (guest, "GPU 0: managed memory skipped:"),
        (pair().compute_capability(14, 0), "pull-reduction skipped:"),
    ] {
        let (passed, text) = run(&simulator(machine), |_| {});
        assert!(passed, "{text}");
        assert_says(&text, part);
    }
}

#[test]
fn a_13_5_driver_has_to_copy_over_the_fabric() {
    let checks = [
        "GPU 0 to 1, fabric: the copy engine",
        "GPUs 0-1: multicast by the copy engine",
    ];
    for refused in checks {
        let simulator = simulator(pair().driver(13050));
        let (_, text) = run(&simulator, |starting| {
            if starting == refused {
                simulator.fail_call("cuFabricCpyBatchAsync", 0, NOT_SUPPORTED);
            }
        });
        assert_eq!(failures(&text), [refused], "{text}");
        for other in checks.into_iter().filter(|&it| it != refused) {
            assert_says(&text, &format!("{other} pass"));
        }
    }
}

#[test]
fn nothing_passing_is_not_a_pass() {
    let simulator = simulator(pair().gpus(1));
    simulator.fail_call("cuDevicePrimaryCtxRetain", 0, DEVICE_UNAVAILABLE);
    let (passed, text) = run(&simulator, |_| {});
    assert_says(&text, "0 passed, 0 failed");
    assert!(!passed);
}

#[test]
fn a_feature_that_is_claimed_and_then_refused_fails() {
    let refusals = [
        (
            "GPU 0: green contexts",
            "cuDevSmResourceSplit",
            INVALID_VALUE,
        ),
        ("GPU 0: locality domains", "cuGreenCtxCreate", NOT_SUPPORTED),
        ("GPU 0: managed memory", "cuMemAllocManaged", NOT_SUPPORTED),
        (
            "GPU 0: prefetch and residency",
            "cuMemGetLocationInfo",
            NOT_SUPPORTED,
        ),
        (
            "GPU 2: a logical endpoint",
            "cuLogicalEndpointCreate",
            NOT_SUPPORTED,
        ),
        (
            "GPU 2 to 1, mapped: put and get",
            "cuMemSetAccess",
            NOT_SUPPORTED,
        ),
        (
            "GPU 0 to 1, fabric: signals",
            "cuLogicalEndpointCreate",
            NOT_SUPPORTED,
        ),
        (
            "GPUs 0-1: multicast",
            "cuLogicalEndpointAddDevice",
            NOT_SUPPORTED,
        ),
        (
            "GPU 0 to 1: a put from another process",
            "cuLogicalEndpointImport",
            NOT_SUPPORTED,
        ),
    ];
    let simulator = simulator(pair().gpus(3));
    let (passed, text) = run(&simulator, |starting| {
        if let Some(&(_, call, code)) = refusals.iter().find(|it| it.0 == starting) {
            simulator.fail_call(call, 0, code);
        }
    });
    assert!(!passed);
    assert_eq!(failures(&text), refusals.map(|it| it.0), "{text}");
    assert_eq!(text.matches("the node claims this").count(), refusals.len());
}

#[test]
fn a_node_that_gives_less_than_it_claims_fails_though_the_library_falls_back() {
    let ticket = "GPU 0 to 1: a put from another process";
    let cases: [(_, &[&str]); 4] = [
        (
            pair().fabric_manager(false),
            &["GPU 0: a logical endpoint", "GPU 1: a logical endpoint"],
        ),
        (
            pair().bind_localized(false),
            &["GPU 0 to 1, fabric: between locality domains"],
        ),
        (pair().imex_fault(ImexFault::Export), &[ticket]),
        (pair().imex_fault(ImexFault::Import), &[ticket]),
    ];
    for (machine, failing) in cases {
        let (_, text) = run(&simulator(machine), |_| {});
        assert_eq!(failures(&text), failing, "{text}");
    }
}

#[test]
fn a_team_of_processes_passes_on_one_gpu_or_two_and_fails_if_an_import_is_refused() {
    // No kernel on this GPU can wait for another.
    let lone = || {
        Machine::h100()
            .gpus(1)
            .driver(13000)
            .concurrent_kernels(false)
    };
    let (memory, endpoint) = ("cuMemImportFromShareableHandle", "cuLogicalEndpointImport");
    for (machine, to, way, import) in [
        (lone(), 0, "descriptor", memory),
        (lone().imex(true), 0, "fabric handle", memory),
        (pair().imex(false), 1, "descriptor", memory),
        (pair(), 1, "fabric handle", endpoint),
    ] {
        let name = format!("GPU 0 to {to}: a team of processes, by {way}");
        let simulator = simulator(machine);
        let (passed, text) = run(&simulator, |_| {});
        assert!(passed, "{text}");
        assert_says(&text, &format!("{name} pass"));

        let (_, text) = run(&simulator, |starting| {
            if starting == name {
                // The first two imports are for the team's barrier, which may fall back.
                simulator.fail_call(import, 2, NOT_SUPPORTED);
            }
        });
        assert_eq!(failures(&text), [name], "{text}");
    }
}

#[test]
fn a_second_process_that_the_compute_mode_keeps_out_is_no_failure() {
    let simulator = simulator(Machine::h100().gpus(1));
    let name = "GPU 0 to 0: a team of processes, by descriptor";
    let (passed, text) = run(&simulator, |starting| {
        if starting == name {
            simulator.fail_call("cuDevicePrimaryCtxRetain", 0, DEVICE_UNAVAILABLE);
        }
    });
    assert!(passed, "{text}");
    assert_says(&text, &format!("{name} skipped:"));
}

/// Disturbs the start of each named check, and insists that just those fail, with `complaint`.
fn assert_only_these_fail(names: &[&str], complaint: &str, disturb: fn(&Simulator)) {
    let simulator = simulator(Machine::gb200().gpus(3));
    let (passed, text) = run(&simulator, |name| {
        if names.contains(&name) {
            disturb(&simulator);
        }
    });
    assert!(!passed);
    assert_eq!(failures(&text), names, "{text}");
    let complaints = text
        .lines()
        .filter(|line| line.contains("FAIL") && line.contains(complaint));
    assert_eq!(complaints.count(), names.len(), "{text}");
}

#[test]
fn data_that_the_fabric_silently_loses_fails_its_check() {
    let names = [
        "GPU 2 to 0, fabric: put and get",
        "GPU 0 to 1, fabric: odd and large ranges",
        "GPU 0 to 1, fabric: every reduction",
        "GPU 0 to 1, fabric: indexed pages",
        "GPU 0 to 1, fabric: strided blocks",
        "GPU 0 to 1, fabric: remote atomics",
        "GPU 0 to 1, fabric: a batch",
        "GPU 0 to 1, fabric: pinned operands",
        "GPU 0 to 1, fabric: managed operands",
        "GPU 0 to 1, fabric: the device header",
        "GPU 0 to 1, fabric: between locality domains",
        "GPU 0 to 1, fabric: one's own memory, rebound",
        "GPUs 0-1: every pull-reduction",
    ];
    assert_only_these_fail(&names, "the CPU has", |it| it.fail_transfer(0));
}

#[test]
fn a_fault_that_spoils_its_process_fails_one_check_alone() {
    let custom = ["GPU 0: green contexts", "GPU 1: managed memory"];
    assert_only_these_fail(&custom, "ILLEGAL_ADDRESS", |simulator| {
        simulator.fail_call("cuLaunchKernel", 0, ILLEGAL_ADDRESS);
    });
    // The library's own kernels are launched with attributes.
    let built_in = [
        "GPU 0 to 1, fabric: signals",
        "GPU 0 to 1, mapped: every reduction",
        "GPUs 0-2: multicast",
        "GPU 0 to 2: a put from another process",
    ];
    assert_only_these_fail(&built_in, "ILLEGAL_ADDRESS", |simulator| {
        simulator.fail_call("cuLaunchKernelEx", 0, ILLEGAL_ADDRESS);
    });
}

#[test]
fn a_kernel_that_computes_wrongly_fails_each_check_that_runs_it() {
    let (simulator, ptx) = (
        simulator(pair().gpus(1)),
        include_str!("../../kernels/touch.ptx"),
    );
    // SAFETY: only the number that the kernel adds changes.
    unsafe { simulator.replace_ptx(ptx, &ptx.replace("%r4, 1;", "%r4, 2;")) };
    let (passed, text) = run(&simulator, |_| {});
    assert!(!passed);
    let names = [
        "one's own kernel",
        "green contexts",
        "locality domains",
        "managed memory",
        "malloc'd memory",
    ];
    assert_eq!(failures(&text), names.map(|name| format!("GPU 0: {name}")));
}

/// The presets' own test shows that these probes find the assumed values there.
#[test]
fn each_probe_follows_its_setting_and_a_difference_is_no_failure() {
    let one = || pair().gpus(1);
    let varied = one()
        .counted_ops(false)
        .owner_access(true)
        .multicast(false)
        .bind_alignment(4 << 20)
        .max_endpoint_size(1 << 30)
        .endpoint_ids(100)
        .domain_sms(70)
        .localized_granularity(8 << 20)
        .host_numa_residency(true)
        .memory_mode(MemoryMode::Numa)
        .sam_migration(false)
        .concurrent_kernels(false);
    let plain = one()
        .logical_endpoints(false)
        .granularity(1 << 20)
        .residency_call_works(false);
    let rows: [&[_]; 2] = [
        &[
            "counted_ops on off",
            "owner_access off on",
            "multicast on off",
            "bind_alignment 2 MiB 4 MiB",
            "max_endpoint_size 4 TiB 1 GiB",
            "endpoint_ids 2048 100",
            "domain_sms 72 70",
            "localized_granularity 2 MiB 8 MiB",
            "host_numa_residency off on",
            "sam_migration on off",
            "concurrent_kernels on off",
        ],
        &[
            "logical_endpoints on off",
            "granularity 2 MiB 1 MiB",
            "residency_call_works on off",
        ],
    ];
    // The second machine's driver claims a residency query, and refuses it.
    let failing: [&[&str]; 2] = [&[], &["GPU 0: prefetch and residency"]];
    for ((machine, rows), failing) in [varied, plain].into_iter().zip(rows).zip(failing) {
        let (_, text) = run(&simulator(machine), |_| {});
        assert_eq!(failures(&text), failing, "{text}");
        rows.iter()
            .for_each(|row| assert_says(&text, &format!("{row} DIFFERS")));
    }
    let (_, text) = run(&simulator(one().memory_mode(MemoryMode::Numa)), |_| {});
    assert_says(&text, "sam_migration on on concurrent");
}
