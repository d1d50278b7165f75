//! The interpreter's arithmetic against the same C++ compiled for the host.
//!
//! Each source goes through nvcc to PTX, and through the host's compiler into a program that runs
//! that PTX on the simulator's library and compares the results.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result};

use crate::toolkit::{CUDA_13_0, CUDA_13_4, Release};
use crate::{shell, sim_driver};

const FOLDER: &str = "xtask/src/verify/arithmetic";
const SOURCES: [&str; 4] = ["integers.cu", "floats.cu", "halves.cu", "library.cu"];

/// nvcc has one code generator for Hopper and another for Blackwell.
const BUILDS: [(Release, &str); 2] = [(CUDA_13_0, "sm_90"), (CUDA_13_4, "sm_100")];

/// Runs every case on each build.
pub fn against_the_host() -> Result<String> {
    let (library, dir) = (sim_driver::build()?, tempfile::tempdir()?);
    let program = host_program(&library, dir.path())?;
    let [hopper, blackwell] = thread::scope(|scope| {
        let (program, library) = (&program, &library);
        BUILDS
            .map(|(release, target)| {
                scope.spawn(move || compare(program, library, release, target))
            })
            .map(|thread| thread.join().expect("a comparison panicked"))
    });
    let summary = hopper.and(blackwell)?;
    let targets = BUILDS.map(|(_, target)| target).join(" and ");
    Ok(format!("{summary} agree with the host, for {targets}"))
}

fn compare(program: &Path, library: &Path, release: Release, target: &str) -> Result<String> {
    let (toolkit, dir) = (release.fetch()?, tempfile::tempdir()?);
    let mut command = Command::new(program);
    for source in SOURCES {
        let ptx = dir.path().join(source).with_extension("ptx");
        toolkit.compile(&Path::new(FOLDER).join(source), target, &ptx)?;
        command.arg(ptx);
    }
    // No setting of the simulator is inherited, and no other driver is found first.
    let folder = library.parent().context("the library has no folder")?;
    shell::run(command.env_clear().env("LD_LIBRARY_PATH", folder))
        .with_context(|| format!("as nvcc {} compiles for {target}", release.compiler))
}

fn host_program(library: &Path, dir: &Path) -> Result<PathBuf> {
    let program = dir.join("compare");
    shell::run(
        shell::tool("CXX", "g++")
            .current_dir(shell::root().join(FOLDER))
            .args(["-std=c++17", "-Wall", "-Wextra", "-Werror"])
            // Each operation rounds once, in the mode of the moment.
            .args(["-frounding-math", "-ffp-contract=off"])
            .arg("-isystem")
            .arg(CUDA_13_4.fetch()?.include())
            .args(["-x", "c++", "main.cpp"])
            .args(SOURCES)
            .args(["-x", "none"])
            .arg(library)
            .arg("-o")
            .arg(&program),
    )?;
    Ok(program)
}
