//! The guard on the released API: each line of `xtask/api/CRATE.txt` must still be true.

mod listing;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{pinned_rust, shell};

/// The published crates, by the manifest of their workspace.
const WORKSPACES: [(&str, &[&str]); 2] = [
    (
        "Cargo.toml",
        &[
            "cuda-sys-134",
            "cuda-sim-134",
            "cuda-134",
            "cuda-134-collectives",
            "cuda-134-cli",
        ],
    ),
    ("cuda-134-mpi/Cargo.toml", &["cuda-134-mpi"]),
];

/// The command's library is hidden as a whole. What it has released is kept, and no more is promised.
const NOT_RECORDED: &str = "cuda-134-cli";

/// One line for each promise that a crate makes to the programs that use it.
type Listing = BTreeSet<String>;

/// The check `api`: nothing that was released has gone or changed.
pub fn is_compatible() -> Result<String> {
    let (mut kept, mut added, mut broken) = (0, 0, Vec::new());
    for (name, current) in listings()? {
        let released = released(name)?;
        kept += released.len();
        if name != NOT_RECORDED {
            added += current.difference(&released).count();
        }
        broken.extend(breaks(name, &released, &current));
    }
    ensure!(
        broken.is_empty(),
        "these released items have gone or changed; target/xtask/api lists today's\n{}",
        broken.join("\n")
    );
    Ok(format!("{kept} released items hold, and {added} are new"))
}

/// `cargo xtask record-api`: makes today's API the released one, unless that would hide a break.
pub fn record() -> Result<()> {
    for (name, current) in listings()? {
        let path = released_path(name);
        if path.exists() {
            let broken = breaks(name, &released(name)?, &current);
            ensure!(
                broken.is_empty(),
                "these released items have gone or changed\n{}",
                broken.join("\n")
            );
        }
        if name != NOT_RECORDED {
            write(&path, &current)?;
            println!("wrote {}", path.display());
        }
    }
    Ok(())
}

fn breaks(name: &str, released: &Listing, current: &Listing) -> Vec<String> {
    let lost = released.difference(current);
    lost.map(|line| format!("  {name}: {line}")).collect()
}

fn released_path(name: &str) -> PathBuf {
    shell::root().join(format!("xtask/api/{name}.txt"))
}

fn released(name: &str) -> Result<Listing> {
    let path = released_path(name);
    let listing: Listing = shell::read(&path)?.lines().map(str::to_owned).collect();
    ensure!(!listing.is_empty(), "{} is empty", path.display());
    Ok(listing)
}

fn write(path: &Path, listing: &Listing) -> Result<()> {
    let lines = listing.iter().flat_map(|line| [line, "\n"]);
    shell::write(path, &lines.collect::<String>())
}

/// Lists each crate as it is now, with all features, and leaves a copy in `target/xtask/api`.
fn listings() -> Result<Vec<(&'static str, Listing)>> {
    let dir = shell::work_dir("api")?;
    let mut listings = Vec::new();
    for (manifest, names) in WORKSPACES {
        shell::run(
            document(&dir)?
                .args(["--manifest-path", manifest])
                .args(names.iter().flat_map(|name| ["--package", name])),
        )?;
        for &name in names {
            let listing = read_documentation(&dir, name)?;
            write(&dir.join(format!("{name}.txt")), &listing)?;
            listings.push((name, listing));
        }
    }
    Ok(listings)
}

/// A command that writes rustdoc's JSON. That format is unstable, so the compiler is pinned.
fn document(target_dir: &Path) -> Result<Command> {
    let mut command = pinned_rust::cargo("doc", target_dir)?;
    command
        .env("RUSTC_BOOTSTRAP", "1")
        .env(
            "RUSTDOCFLAGS",
            "-Zunstable-options --output-format=json --document-hidden-items --cap-lints=allow",
        )
        .args(["--lib", "--no-deps", "--all-features"]);
    Ok(command)
}

fn read_documentation(target_dir: &Path, name: &str) -> Result<Listing> {
    let path = target_dir.join(format!("doc/{}.json", name.replace('-', "_")));
    listing::from_rustdoc(&shell::read(&path)?).with_context(|| format!("in {}", path.display()))
}

/// The check `api-guard`: on a sample crate, each break is found and each harmless edit passes.
pub fn finds_breaks() -> Result<String> {
    const SAMPLE: &str = include_str!("sample.rs.in");
    const BREAKS: &[(&str, &str)] = &[
        ("pub fn len", "pub(crate) fn len"),
        ("at: usize", "at: u32"),
        ("-> u64", "-> u32"),
        ("impl<T: Copy> Buffer", "impl<T: Copy + Send> Buffer"),
        ("#[derive(Clone)]", ""),
        ("items: Vec<T>", "items: std::rc::Rc<T>"),
        ("Read, Write", "Read, Write, Both"),
        ("pub x: u8", "pub x: u8, y: u8"),
        ("fn rank(&self);", "fn rank(&self); fn size(&self);"),
        ("pub mod open", "pub mod opened"),
    ];
    const HARMLESS: &[(&str, &str)] = &[
        ("inner", "renamed"),
        ("Sealed", "Private"),
        ("fn seal(&self) {}", "fn close(&self) {}"),
        ("at: usize", "index: usize"),
        ("pub fn len", "pub fn new() {} pub fn len"),
        ("Handle(u8);", "Handle { id: u8 }"),
        ("Timeout", "Timeout, Lost"),
        ("fn rank(&self);", "fn rank(&self); fn size(&self) {}"),
        ("pub fn internal", "fn internal"),
    ];
    let dir = tempfile::tempdir()?;
    let dir = dir.path();
    let package = "[package]\nname = \"sample\"\nversion = \"0.0.0\"\n";
    let manifest = format!("{package}edition = \"2024\"\n[workspace]\n");
    shell::write(&dir.join("Cargo.toml"), &manifest)?;
    let lock = package.replace("[package]", "version = 4\n[[package]]");
    shell::write(&dir.join("Cargo.lock"), &lock)?;
    let list = |source: &str| {
        shell::write(&dir.join("src/lib.rs"), source)?;
        // A new folder, so that no result depends on the resolution of timestamps.
        let target = tempfile::tempdir()?;
        shell::run(document(target.path())?.current_dir(dir))?;
        read_documentation(target.path(), "sample")
    };
    let released = list(SAMPLE)?;
    for (edits, should_break) in [(BREAKS, true), (HARMLESS, false)] {
        for (old, new) in edits {
            ensure!(SAMPLE.contains(old), "the sample has no `{old}`");
            let found = breaks("sample", &released, &list(&SAMPLE.replace(old, new))?);
            ensure!(
                found.is_empty() != should_break,
                "changing `{old}` to `{new}` gave the breaks {found:?}"
            );
        }
    }
    Ok(format!(
        "{} breaks of a sample crate are found, and {} harmless edits pass",
        BREAKS.len(),
        HARMLESS.len()
    ))
}
