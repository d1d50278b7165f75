//! `cargo xtask verify`: the checks that need NVIDIA's toolkit and libraries, or another Rust.

mod abi;
mod arithmetic;
mod assemble;
mod cudarc;
mod device_header;
mod libraries;
mod platforms;
mod programs;
mod python;
mod release;
mod valgrind;

use std::sync::Mutex;
use std::time::Instant;
use std::{iter, thread};

use anyhow::{Result, ensure};

use crate::bindings::Bindings;
use crate::generated::Generated;
use crate::shell;
use crate::toolkit::{CUDA_13_4, CUDA_13_5};

/// Returns a summary of what it covered.
type Check = fn() -> Result<String>;

const CHECKS: &[(&str, Check)] = &[
    ("bindings", || {
        up_to_date(&Generated::bindings(&bindings()?)?)
    }),
    ("header", || up_to_date(&Generated::header())),
    ("ptx", || up_to_date(&Generated::ptx()?)),
    ("layouts", || {
        abi::layouts(&CUDA_13_5.fetch()?, &bindings()?.header)
    }),
    ("signatures", || abi::signatures(&CUDA_13_5.fetch()?)),
    ("ptxas", assemble::modules),
    ("wrappers", assemble::wrappers),
    ("nvrtc", || device_header::under_nvrtc(&CUDA_13_4.fetch()?)),
    ("sim-driver", libraries::simulated),
    ("cudarc", cudarc::on_the_simulator),
    ("python", python::client),
    ("python-lint", python::lint),
    ("arithmetic", arithmetic::against_the_host),
    ("programs", programs::from_packages),
    ("api", crate::api::is_compatible),
    ("api-guard", crate::api::finds_breaks),
    ("packages", release::packages),
    ("git", release::from_git),
    ("valgrind", valgrind::memcheck),
    ("real-drivers", libraries::real),
    ("rust-1.90", platforms::oldest_rust),
    ("windows", platforms::windows),
    ("aarch64", platforms::aarch64),
];

/// Runs the checks in `names`, or all if it is empty, and lets no failure hide another. Changes
/// nothing in the repository outside `target/`.
pub fn run(names: &[&str]) -> Result<()> {
    let chosen = crate::choose("check", CHECKS, names)?;
    // Most checks keep only one core busy, so two run at a time.
    let queue = Mutex::new(chosen);
    let work = || -> Vec<&str> {
        let checks = iter::from_fn(|| queue.lock().ok()?.next());
        checks
            .filter(|&&(name, check)| !passes(name, check))
            .map(|&(name, _)| name)
            .collect()
    };
    let failed = thread::scope(|scope| {
        let other = scope.spawn(work);
        [work(), other.join().expect("a check panicked")].concat()
    });
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn passes(name: &str, check: Check) -> bool {
    let start = Instant::now();
    let outcome = check();
    match &outcome {
        Ok(summary) => println!(
            "ok      {name}: {summary} ({} s)",
            start.elapsed().as_secs()
        ),
        Err(error) => println!("FAILED  {name}: {error:#}"),
    }
    outcome.is_ok()
}

fn bindings() -> Result<Bindings> {
    Bindings::read(&CUDA_13_5.fetch()?)
}

fn up_to_date(files: &Generated) -> Result<String> {
    let differences = files.differences(shell::root())?;
    ensure!(
        differences.is_empty(),
        "out of date; run `cargo xtask generate`\n  {}",
        differences.join("\n  ")
    );
    Ok(format!("{} of {0} files up to date", files.count()))
}
