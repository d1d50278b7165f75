//! Pinned packages of conda-forge, cached under `target/`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::shell;
use crate::toolkit::fill_once;

/// Unpacks `packages`, without their dependencies, into the folder `name` of the cache unless it
/// exists, and returns that folder.
pub fn fetch(name: &str, packages: &[impl AsRef<str>]) -> Result<PathBuf> {
    let dir = shell::work_dir("conda")?.join(name);
    fill_once(&dir, |staging| {
        println!("fetching {name}");
        shell::run(
            shell::tool("MICROMAMBA", "micromamba")
                .args(["create", "--yes", "--no-deps", "--override-channels"])
                .args(["--channel", "conda-forge", "--prefix"])
                // micromamba refuses a folder that exists.
                .arg(staging.join("prefix"))
                .args(packages.iter().map(AsRef::as_ref)),
        )
        .map(drop)
    })
    .with_context(|| {
        format!("cannot fetch {name}, which takes micromamba, on PATH or named by MICROMAMBA")
    })?;
    Ok(dir.join("prefix"))
}
