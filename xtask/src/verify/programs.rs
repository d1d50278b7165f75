//! The programs of `examples/standalone`, as a user would have them: in a project outside the
//! repository, built from the packaged crates, and run on the simulator's library.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, iter};

use anyhow::{Context, Result, bail, ensure};

use super::{libraries, release};
use crate::toolkit::CUDA_13_4;
use crate::{shell, sim_driver};

/// Each machine, with the transport between its GPUs.
const MACHINES: [(&str, &str); 2] = [("gb200", "fabric"), ("gh200", "mapped")];

/// They are formatted and free of lints, and their results match the CPU's on 1 to 4 GPUs.
pub fn from_packages() -> Result<String> {
    let dir = tempfile::tempdir()?;
    let built = build(dir.path())?.join("debug");
    libraries::build()?;
    let library = sim_driver::install()?;
    let folder = library.parent().context("the library has no folder")?;
    let path = env::join_paths([folder, &CUDA_13_4.fetch_nvrtc()?])?;

    for (machine, transport) in MACHINES {
        for ranks in ["1", "2", "3", "4"] {
            let run = |command: &mut Command, phrase: String| {
                command
                    .env_remove("CUDA_134_LIBRARY")
                    .env("LD_LIBRARY_PATH", &path)
                    .env("CUDA_134_JOB_DIR", dir.path().join("job"))
                    .env("CUDA_SIM_134_MACHINE", machine)
                    .env("CUDA_SIM_134_GPUS", ranks)
                    .env("CUDA_SIM_134_IMPLICIT_PROXY_FENCES", "0")
                    .env("CUDA_SIM_134_LIST_LEAKS", "0");
                passes_saying(command, &phrase)
            };
            let on_threads = |name: &str| {
                let mut command = Command::new("timeout");
                command.arg("180").arg(built.join(name));
                command
            };
            run(
                &mut on_threads("tensor-parallel"),
                format!("ok: {ranks} ranks"),
            )?;
            run(&mut on_threads("guide"), format!("[[{ranks}.0, "))?;

            let mut processes = Command::new(shell::root().join("cuda-134-mpi/tests/mpirun"));
            processes
                .args(["-n", ranks])
                .arg(built.join("conjugate-gradient"));
            // A single rank reaches only its own memory, which takes no transport.
            let transport = if ranks == "1" { "" } else { transport };
            run(
                &mut processes,
                format!("ranks {ranks}, transport {transport}"),
            )?;
        }
    }
    Ok("tensor-parallel and conjugate-gradient pass on 1 to 4 GPUs of gb200 and gh200".to_owned())
}

/// Makes the project in `dir`, checks and builds it, and runs its tests. It gives the build folder.
fn build(dir: &Path) -> Result<PathBuf> {
    let (source, project) = (
        shell::root().join("examples/standalone"),
        dir.join("project"),
    );
    let manifest = shell::read(&source.join("Cargo.toml"))?;
    let (workspace, _) = (manifest.split_once("[patch.crates-io]")).context("it has no patches")?;
    let patches = release::unpack_packages(dir)?;
    shell::write(
        &project.join("Cargo.toml"),
        &format!("{workspace}{patches}"),
    )?;
    // So that a new release of a dependency cannot fail this check.
    fs::copy(shell::root().join("Cargo.lock"), project.join("Cargo.lock"))?;
    let members = ["conjugate-gradient", "tensor-parallel"].map(|name| source.join(name));
    shell::run(Command::new("cp").arg("-R").args(members).arg(&project))?;

    shell::run(release::cargo("fmt", &project)?.arg("--check"))?;
    add_guide(&project)?;
    let others = env::var_os("PATH").unwrap_or_default();
    let path =
        env::join_paths(iter::once(CUDA_13_4.fetch()?.bin()).chain(env::split_paths(&others)))?;
    let steps: [(&str, &[&str]); 3] = [
        (
            "clippy",
            &[
                "--all-targets",
                "--",
                "--deny=warnings",
                "--deny=clippy::undocumented_unsafe_blocks",
            ],
        ),
        // With the tests, so that the crates are built once, with the features of both.
        ("build", &["--all-targets"]),
        ("test", &[]),
    ];
    for (subcommand, arguments) in steps {
        shell::run(
            release::cargo(subcommand, &project)?
                .args(arguments)
                .env("PATH", &path)
                .env_remove("NVCC"),
        )?;
    }
    release::build_folder()
}

/// Adds a package of the guide's two programs that no doctest can run: its build script, which needs
/// nvcc, and its program on cudarc, which needs a driver library.
fn add_guide(project: &Path) -> Result<()> {
    let guide = shell::read(&shell::root().join("docs/guide.md"))?;
    let blocks: Vec<_> = (guide.split("```rust,no_run\n").skip(1))
        .filter_map(|rest| rest.split("```").next())
        .collect();
    let [script, program] = blocks[..] else {
        bail!("the guide has {} programs that are not run", blocks.len());
    };
    let kernel = shell::read(&shell::root().join("examples/kernels/pass_on.cu"))?;
    let manifest = shell::read(&project.join("tensor-parallel/Cargo.toml"))?
        .replace("\"tensor-parallel\"", "\"guide\"")
        + "[build-dependencies]\ncuda-134 = \"0.1\"\n";
    let workspace =
        shell::read(&project.join("Cargo.toml"))?.replace("members = [", "members = [\"guide\", ");
    for (file, text) in [
        ("Cargo.toml", workspace.as_str()),
        ("guide/Cargo.toml", &manifest),
        ("guide/build.rs", script),
        ("guide/src/main.rs", program),
        ("guide/src/pass_on.cu", &kernel),
    ] {
        shell::write(&project.join(file), text)?;
    }
    Ok(())
}

/// Runs a program, which must succeed with no report from the simulator.
fn passes_saying(command: &mut Command, phrase: &str) -> Result<()> {
    let (code, output, errors) = libraries::outcome(command)?;
    ensure!(
        code == Some(0) && output.contains(phrase) && !errors.contains("cuda-sim-134"),
        "{command:?} should succeed and say {phrase:?}; it gave {code:?}:\n{output}{errors}"
    );
    Ok(())
}
