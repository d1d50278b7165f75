//! The tests of the unsafe host code, under valgrind's memcheck.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::platforms::passed;
use crate::shell;

/// Each test binary, by its source, with the filters to run. An empty filter selects every test.
const TESTS: &[(&str, &[&str])] = &[
    ("cuda-sys-134/tests/bindings.rs", &[""]),
    ("cuda-134/src/lib.rs", &[""]),
    ("tests/loader.rs", &[""]),
    (
        "tests/safe/main.rs",
        &[
            "injection::a_kill",
            "injection::a_copy",
            "failures::a_download",
            "launch::",
            "lifetimes::a_",
            "lifetimes::objects_of_two_threads",
            "memory::",
            "residency::",
            "tickets::",
            "views::",
        ],
    ),
    ("tests/teams/main.rs", &["by_descriptor"]),
];

/// Left out: valgrind has no room for so large a mapping.
const SKIPPED: &str = "residency::a_tebibyte";

const MEMCHECK: &[&str] = &[
    "--quiet",
    "--tool=memcheck",
    "--error-exitcode=99",
    "--suppressions=xtask/src/verify/valgrind.supp",
    // Some tests leak on purpose, and the simulator counts the driver's objects.
    "--leak-check=no",
    // Only one thread runs at a time, and one that polls must not starve the others.
    "--fair-sched=yes",
];

/// No test makes an invalid access or depends on uninitialised memory.
pub fn memcheck() -> Result<String> {
    shell::run(Command::new("valgrind").arg("--version")).context("this takes valgrind")?;
    // The selection of `cargo test --workspace`, so that its binaries are used as they are.
    let built = shell::run(shell::cargo("test").args([
        "--workspace",
        "--no-run",
        "--message-format=json",
    ]))?;
    let mut total = 0;
    for &(source, filters) in TESTS {
        let binary = binary(&built, &shell::root().join(source))?;
        for filter in filters {
            let listed = shell::run(Command::new(&binary).args(["--list", filter]))?;
            ensure!(
                listed.lines().any(|line| line.ends_with(": test")),
                "`{filter}` selects no test of {source}"
            );
        }
        total += passed(
            Command::new("valgrind")
                .current_dir(shell::root())
                .args(MEMCHECK)
                .arg(&binary)
                .args(filters)
                .args(["--skip", SKIPPED]),
        )?;
    }
    Ok(format!(
        "{total} tests of {} binaries pass, with no report from memcheck; skipped: {SKIPPED}",
        TESTS.len()
    ))
}

/// The test binary of `source`, among Cargo's messages.
fn binary(messages: &str, source: &Path) -> Result<String> {
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .filter(|message| message["profile"]["test"] == true)
        .filter(|message| message["target"]["src_path"].as_str().map(Path::new) == Some(source))
        .find_map(|message| message["executable"].as_str().map(str::to_owned))
        .with_context(|| format!("Cargo built no tests from {}", source.display()))
}
