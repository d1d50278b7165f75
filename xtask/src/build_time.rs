//! `cargo xtask build-time`: the cold build of a small program on this crate, beside the same on cudarc.
//!
//! It is a benchmark, so it fails on no figure. CPU time is steadier than the clock's on a busy machine.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

const OURS: &str = "fn main() -> cuda_134::Result<()> {
    let stream = cuda_134::Driver::load()?.device(0)?.stream()?;
    println!(\"{:?}\", stream.download(&stream.upload(&[1_u32])?)?);
    Ok(())
}";

const CUDARC: &str = "fn main() -> Result<(), cudarc::driver::DriverError> {
    let stream = cudarc::driver::CudaContext::new(0)?.default_stream();
    println!(\"{:?}\", stream.clone_dtoh(&stream.clone_htod(&[1_u32])?)?);
    Ok(())
}";

pub fn run() -> Result<()> {
    let path = shell::root().join("cuda-134");
    let ours = format!("cuda-134 = {{ path = {path:?} }}");
    // It does not build with no CUDA version named.
    let cudarc = r#"cudarc = { version = "0.19", features = ["cuda-13040"] }"#;
    for profile in ["dev", "release"] {
        let ours = cpu_seconds(&ours, OURS, profile)?;
        let theirs = cpu_seconds(cudarc, CUDARC, profile)?;
        let ratio = ours / theirs;
        println!("{profile:7}  cuda-134 {ours:5.1} s  cudarc {theirs:5.1} s  ratio {ratio:.2}");
    }
    Ok(())
}

/// User and system time of building `program` from nothing but downloaded sources.
fn cpu_seconds(dependency: &str, program: &str, profile: &str) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let file = |name| folder.path().join(name);
    let manifest = format!(
        "[workspace]\n[package]\nname = \"user\"\nedition = \"2024\"\n[dependencies]\n{dependency}\n"
    );
    shell::write(&file("Cargo.toml"), &manifest)?;
    shell::write(&file("src/main.rs"), program)?;
    fs::copy(shell::root().join("Cargo.lock"), file("Cargo.lock"))?;
    let mut cargo = shell::tool("CARGO", "cargo");
    shell::run(cargo.arg("fetch").current_dir(&folder))?;

    let times = shell::run(
        Command::new("sh")
            .args(["-c", r#""$@" && times"#, "sh"])
            .arg(cargo.get_program())
            .args([
                "build",
                "--offline",
                "--target-dir",
                "target",
                "--profile",
                profile,
            ])
            // No cache of compiled crates.
            .env("RUSTC_WRAPPER", "")
            .current_dir(&folder),
    )?;
    children_seconds(&times).with_context(|| format!("`times` printed {times:?}"))
}

/// The shell's `times` ends with its children's user and system time, as `0m1.5s 0m0.2s`.
fn children_seconds(times: &str) -> Option<f64> {
    let seconds = |time: &str| {
        let (minutes, seconds) = time.strip_suffix('s')?.split_once('m')?;
        Some(60.0 * minutes.parse::<f64>().ok()? + seconds.parse::<f64>().ok()?)
    };
    times.lines().nth(1)?.split_whitespace().map(seconds).sum()
}
