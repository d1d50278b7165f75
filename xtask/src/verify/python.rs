//! The simulator's library under NVIDIA's Python bindings, and the checks of that script.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::libraries;
use crate::{shell, sim_driver, toolkit};

const SCRIPT: &str = "xtask/src/verify/python_client.py";
const KERNEL: &str = "cuda-sim-134/tests/abi/put.ptx";

const BINDINGS: &[&str] = &["cuda-bindings==13.4.4", "cuda-pathfinder==1.10.2"];
/// With all that they depend on.
const LINTERS: &[&str] = &[
    "ruff==0.17.8",
    "mypy==2.5.0",
    "ast-serialize==0.13.1",
    "librt==0.17.0",
    "mypy-extensions==1.2.0",
    "pathspec==1.1.1",
    "typing-extensions==4.16.0",
];

/// How each line of standard error starts, in the scenario that breaks rules. The script's own
/// lines show that each violation is written when it happens.
const REPORT: &[&str] = &[
    "cuda-sim-134: not-simulated: cuGraphCreate",
    "python: after the call",
    "cuda-sim-134: fabric-bad-id: ",
    "python: after the kernel",
    "cuda-sim-134: leak: process 0: reserved id",
];

/// A client that shares no code with this project gets the right data, and hears of its mistakes.
pub fn client() -> Result<String> {
    libraries::build()?;
    let library = sim_driver::install()?;
    let folder = library.parent().context("the library has no folder")?;
    let packages = packages(BINDINGS)?;
    let errors_of = |scenario| {
        let (code, _, errors) = libraries::outcome(
            python(&packages)
                .args([SCRIPT, scenario, KERNEL])
                .env("LD_LIBRARY_PATH", folder)
                .env("CUDA_SIM_134_MACHINE", "gb200")
                .env("CUDA_SIM_134_SEED", "7")
                .env_remove("CUDA_SIM_134_GPUS")
                .env_remove("CUDA_SIM_134_DRIVER"),
        )?;
        ensure!(code == Some(0), "{scenario} gave {code:?}:\n{errors}");
        Ok(errors)
    };

    let errors = errors_of("lifecycle")?;
    ensure!(errors.is_empty(), "lifecycle is not clean:\n{errors}");
    let errors = errors_of("violations")?;
    let lines: Vec<_> = errors.lines().collect();
    ensure!(
        lines.len() == REPORT.len()
            && (lines.iter().zip(REPORT)).all(|(line, start)| line.starts_with(start))
            && lines[0].ends_with("[seed 7]"),
        "the report should be {REPORT:#?}, with the seed; it is:\n{errors}"
    );
    Ok(format!(
        "{} runs an endpoint's lifecycle, a domain split and a put; violations and leaks are told",
        BINDINGS[0]
    ))
}

pub fn lint() -> Result<String> {
    let packages = packages(LINTERS)?;
    for arguments in [&["check"][..], &["format", "--diff"]] {
        shell::run(
            Command::new(packages.join("bin/ruff"))
                .current_dir(shell::root())
                .args(arguments)
                .args(["--no-cache", SCRIPT]),
        )?;
    }
    shell::run(
        python(&packages)
            .args(["-m", "mypy", "--strict", "--no-site-packages", SCRIPT])
            .arg("--cache-dir")
            .arg(shell::work_dir("mypy")?),
    )?;
    Ok("ruff and mypy pass".to_owned())
}

/// A folder that holds `wheels`, which suit one version of Python.
fn packages(wheels: &[&str]) -> Result<PathBuf> {
    let version = shell::run(shell::tool("PYTHON", "python3").arg("--version"))?;
    let folder = format!("{}_{}", version.trim(), wheels.join("_")).replace([' ', '='], "");
    toolkit::unpack(wheels[0], &folder, wheels)
}

fn python(packages: &Path) -> Command {
    let mut command = shell::tool("PYTHON", "python3");
    command
        .current_dir(shell::root())
        .env("PYTHONPATH", packages);
    command
}
