//! The three ways in: the packaged crates, a git URL, and `cargo install`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};

use crate::shell;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const CRATES: [&str; 5] = [
    "cuda-sys-134",
    "cuda-sim-134",
    "cuda-134",
    "cuda-134-collectives",
    "cuda-134-cli",
];
const FILES: [&str; 3] = ["LICENSE-APACHE", "LICENSE-MIT", "README.md"];
const METADATA: [&str; 7] = [
    "description =",
    "license =",
    "readme =",
    "keywords =",
    "categories =",
    "rust-version =",
    "[package.metadata.docs.rs]",
];

/// Each crate has its licences and metadata, and the README's program runs from the packages.
pub fn packages() -> Result<String> {
    let dir = tempfile::tempdir()?;
    let patches = unpack_packages(dir.path())?;
    for name in CRATES {
        let unpacked = dir.path().join(format!("{name}-{VERSION}"));
        for file in FILES {
            let text = shell::read(&unpacked.join(file))?;
            ensure!(
                text == shell::read(&shell::root().join(file))?,
                "{name} has another {file}"
            );
        }
        let manifest = shell::read(&unpacked.join("Cargo.toml"))?;
        for key in METADATA {
            ensure!(
                manifest.contains(key),
                "the manifest of {name} lacks `{key}`"
            );
        }
    }
    run_readme(dir.path(), &format!("version = \"{VERSION}\""), &patches)?;
    Ok(format!(
        "{} crates; the README's program runs from them",
        CRATES.len()
    ))
}

/// Packages the crates, and unpacks them in `dir`. It gives the table with which a project in a folder
/// of `dir` uses the libraries among them.
pub fn unpack_packages(dir: &Path) -> Result<String> {
    // Two checks that run at once write the same archives.
    static PACKAGING: Mutex<()> = Mutex::new(());
    let _turn = PACKAGING.lock();
    let mut package = shell::cargo("package");
    package.args(CRATES.iter().flat_map(|name| ["--package", name]));
    shell::run(package.args(["--no-verify", "--allow-dirty"]))?;
    let mut patches = "[patch.crates-io]\n".to_owned();
    for name in CRATES {
        let folder = format!("{name}-{VERSION}");
        let archive = shell::root().join(format!("target/package/{folder}.crate"));
        shell::run(Command::new("tar").arg("-xf").arg(archive).current_dir(dir))?;
        if name != "cuda-134-cli" {
            patches += &format!("{name} = {{ path = \"../{folder}\" }}\n");
        }
    }
    Ok(patches)
}

/// The README's program runs from a git URL, and the command installs from it.
pub fn from_git() -> Result<String> {
    let dir = tempfile::tempdir()?;
    let url = snapshot(&dir.path().join("repository"))?;
    run_readme(dir.path(), &format!("git = \"{url}\""), "")?;
    let mut install = cargo("install", dir.path())?;
    install.args([
        "--git",
        &url,
        "cuda-134-cli",
        "--debug",
        "--locked",
        "--root",
        ".",
    ]);
    shell::run(&mut install)?;
    let mut doctor = Command::new(dir.path().join("bin/cuda134"));
    let output = shell::run(doctor.args(["doctor", "--simulate", "gb200"]))?;
    ensure!(output.contains("GB200"), "doctor found no GPU:\n{output}");
    Ok("the README's program runs, and cuda134 installs and runs".to_owned())
}

/// Commits the working tree to a new repository, and gives its URL.
fn snapshot(repository: &Path) -> Result<String> {
    let git = |arguments: &[&str]| {
        let mut command = Command::new("git");
        command
            .current_dir(shell::root())
            .env("GIT_DIR", repository)
            .env("GIT_WORK_TREE", shell::root());
        command.env_remove("GIT_INDEX_FILE");
        command.args([
            "-c",
            "user.name=verify",
            "-c",
            "user.email=",
            "-c",
            "commit.gpgsign=false",
        ]);
        shell::run(command.args(arguments))
    };
    git(&["init", "--quiet"])?;
    git(&["add", "--all"])?;
    git(&[
        "commit",
        "--quiet",
        "--no-verify",
        "--message",
        "The working tree",
    ])?;
    Ok(format!("file://{}", repository.display()))
}

/// Runs the README's program as a new project in `dir`, with `cuda-134` from `source`.
fn run_readme(dir: &Path, source: &str, patches: &str) -> Result<()> {
    let readme = shell::read(&shell::root().join("README.md"))?;
    let program = readme
        .split("```rust\n")
        .nth(1)
        .and_then(|rest| rest.split("```").next());
    let project = dir.join("project");
    shell::write(
        &project.join("src/main.rs"),
        program.context("the README has no program")?,
    )?;
    let manifest = format!(
        "[package]\nname = \"project\"\nedition = \"2024\"\n\n[workspace]\n\n[dependencies]\n\
         cuda-134 = {{ {source}, features = [\"sim\"] }}\n\n{patches}"
    );
    shell::write(&project.join("Cargo.toml"), &manifest)?;
    // So that a new release of a dependency cannot fail this check.
    fs::copy(shell::root().join("Cargo.lock"), project.join("Cargo.lock"))?;
    let output = shell::run(&mut cargo("run", &project)?)?;
    ensure!(
        output.contains("over the fabric transport"),
        "the README's program printed:\n{output}"
    );
    Ok(())
}

/// The folder that all these builds share, for their dependencies. It starts empty, since Cargo would take
/// what `cargo install` built from an earlier snapshot to be up to date.
pub fn build_folder() -> Result<PathBuf> {
    static EMPTIED: OnceLock<io::Result<()>> = OnceLock::new();
    let target = shell::work_dir("release")?;
    if let Err(error) = EMPTIED.get_or_init(|| fs::remove_dir_all(&target)) {
        bail!("cannot empty {}: {error}", target.display());
    }
    Ok(target)
}

/// A Cargo command for the project in `dir`, which builds into that folder.
pub fn cargo(subcommand: &str, dir: &Path) -> Result<Command> {
    let mut command = shell::tool("CARGO", "cargo");
    command
        .current_dir(dir)
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("CARGO_TARGET_DIR", build_folder()?)
        .args([subcommand, "--quiet"]);
    Ok(command)
}
