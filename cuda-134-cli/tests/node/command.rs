//! The binary, with its worker processes.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::rig::assert_says;

/// The exit status, and all that it printed.
pub fn command(arguments: &str, variables: &[(&str, &str)]) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_cuda134"))
        .args(arguments.split(' '))
        .current_dir(env!("CARGO_TARGET_TMPDIR"))
        .env_remove("CUDA_MPS_PIPE_DIRECTORY")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

#[test]
fn doctor_describes_each_preset_and_says_that_it_is_simulated() {
    let hopper = "Lacking: locality domains, logical endpoints, multicast, IMEX.";
    for (preset, parts) in [
        ("gb200", ["12 of 12 pairs: fabric", "13.4. `cuda134"]),
        ("rubin", ["from 3 fabric fabric fabric -", "sm_107"]),
        ("gh200", ["NVreg_CoherentGPUMemoryMode=numa", hopper]),
        ("h100", ["56 of 56 pairs: mapped", "not coherent"]),
    ] {
        let (status, text) = command(&format!("doctor --simulate {preset}"), &[]);
        assert_eq!(status, 0, "{text}");
        assert!(text.starts_with("SIMULATED"), "{text}");
        assert_says(&text, "This simulated machine is ready for CUDA 13.4.");
        assert_says(&text, "memory limit none found");
        parts.iter().for_each(|part| assert_says(&text, part));
    }
}

/// Each key and name here is kept for good.
#[test]
fn the_json_has_format_1() {
    let (status, text) = command("doctor --json --simulate gb200", &[]);
    assert_eq!(status, 0, "{text}");
    let keys = |value: &Value| json!(Vec::from_iter(value.as_object().unwrap().keys()));
    let report: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(
        keys(&report),
        json!(["findings", "format", "ready", "simulated"])
    );
    assert_eq!(
        json!([report["format"], report["ready"], report["simulated"]]),
        json!([1, true, true])
    );

    let mut findings = report["findings"].as_array().unwrap().clone();
    for finding in &findings {
        assert_eq!(
            keys(finding),
            json!(["check", "detail", "gpus", "remedy", "status", "value"])
        );
    }
    findings.dedup_by_key(|finding| finding["check"].clone());
    let uuid = findings[2]["value"]["uuid"].as_str().unwrap();
    let cluster = findings[4]["value"]["cluster"].as_str().unwrap();
    let gpu = json!({"name": "Simulated GB200", "uuid": uuid, "compute_capability": [10, 0],
        "multiprocessors": 152, "memory": 184_u64 << 30, "locality_domains": 2});
    let ids = json!({"multicast_endpoint": 1, "unicast_endpoint": 1, "unicast_pointer": 1});
    let limit = json!({"hard": null, "soft": null, "cgroup": null, "total": 184_u64 << 30});
    let brief = |it: &Value| json!([it["check"], it["gpus"], it["status"], it["value"]]);
    assert_eq!(
        findings.iter().map(brief).collect::<Value>(),
        json!([
            ["driver", [], "yes", "13.4"],
            ["library", [], "info", null],
            ["gpu", [0], "yes", gpu],
            ["locality_domains", [0], "yes", null],
            ["cliques", [0], "info", {"cluster": cluster, "ids": ids}],
            ["logical_endpoints", [0], "yes", null],
            ["multicast", [0, 1, 2, 3], "yes", null],
            ["imex", [0], "yes", null],
            ["transport", [0, 1], "yes", "fabric"],
            ["residency", [0], "yes", null],
            ["memory_mode", [0], "info", "cdmm"],
            ["mps", [0], "info", false],
            ["memory_limit", [0], "info", limit],
        ])
    );
}

#[test]
fn selftest_passes_on_each_preset_where_every_assumption_is_the_simulators_default() {
    for (preset, summary, probed) in [
        ("gb200", "92 passed, 0 failed, 4 skipped", 13),
        ("rubin", "92 passed, 0 failed, 4 skipped", 13),
        ("gh200", "55 passed, 0 failed, 13 skipped", 5),
        ("h100", "127 passed, 0 failed, 21 skipped", 5),
    ] {
        let (status, text) = command(&format!("selftest --simulate {preset}"), &[]);
        assert_eq!(status, 0, "{text}");
        assert!(text.starts_with("SIMULATED"), "{text}");
        assert!(!text.contains("DIFFERS"), "{text}");
        // Elsewhere, the simulator's processes share nothing and kernels cannot use malloc.
        if cfg!(target_os = "linux") {
            assert_says(&text, &format!("{summary} on a simulated machine"));
            assert_eq!(text.matches("not probed").count(), 14 - probed, "{text}");
        }
    }
}

#[test]
fn a_pipe_directory_that_leads_to_no_mps_server_is_pointed_out() {
    let variables = [("CUDA_MPS_PIPE_DIRECTORY", "absent")];
    let (status, text) = command("doctor --simulate gh200", &variables);
    assert_eq!(status, 0, "{text}");
    assert_says(&text, "MPS no the GPU is used without MPS");
    assert_says(&text, "-> point CUDA_MPS_PIPE_DIRECTORY");
}

fn assert_has_no_driver(variables: &[(&str, &str)], complaint: &str) {
    for arguments in ["doctor", "selftest", "doctor --json"] {
        let (status, text) = command(arguments, variables);
        assert_eq!(status, 1, "{text}");
        assert_says(&text, complaint);
        if arguments.ends_with("json") {
            let report: Value = serde_json::from_str(&text).unwrap();
            assert_eq!([&report["ready"], &report["simulated"]], [false, false]);
            assert_eq!(report["findings"][0]["status"], "failed");
            assert!(report["findings"][0]["remedy"].is_string(), "{text}");
        }
    }
}

#[test]
fn a_bad_library_exits_1_and_is_named() {
    assert_has_no_driver(&[("CUDA_134_LIBRARY", "./absent.so")], "./absent.so");
    if cfg!(all(target_os = "linux", target_env = "gnu")) {
        assert_has_no_driver(
            &[("CUDA_134_LIBRARY", "libm.so.6")],
            "libm.so.6 is not a CUDA driver",
        );
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs LD_LIBRARY_PATH")]
fn without_a_variable_it_searches_the_library_path() {
    // The system's loader stops at a file that is no library, and so never reaches a real driver.
    let folder = concat!(env!("CARGO_TARGET_TMPDIR"), "/empty-driver");
    fs::create_dir_all(folder).unwrap();
    for name in ["libcuda.so.1", "libcuda.so"] {
        fs::write(format!("{folder}/{name}"), "").unwrap();
    }
    let variables = [("CUDA_134_LIBRARY", ""), ("LD_LIBRARY_PATH", folder)];
    assert_has_no_driver(&variables, "empty-driver/libcuda.so.1");
}

#[test]
fn bad_arguments_exit_2() {
    for arguments in ["doctor --simulate a100", "selftest --json"] {
        assert_eq!(command(arguments, &[]).0, 2);
    }
}
