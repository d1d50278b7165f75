//! The configuration file of the Multi-Process Service's V3 daemon: read it, check it, change it and
//! write it. None of that needs a GPU.
//!
//! The rules are those of NVIDIA's manual. No daemon has read what this module writes.
//!
//! ```
//! use cuda_134::mps::Config;
//!
//! let mut config: Config = r#"
//!     [servers.shared.namespaces.small]
//!     pinned_memory_limit = "20G" # on each GPU
//! "#.parse()?;
//!
//! let server = config.servers.entry("shared".into()).or_default();
//! let large = server.namespaces.entry("large".into()).or_default();
//! large.limits.pinned_memory_limit = Some(56 << 30);
//! assert!(config.to_toml()?.contains(r#"pinned_memory_limit = "56G""#));
//!
//! let mut worker = std::process::Command::new("worker");
//! config.client("/run/nvidia-mps", "shared", "large")?.apply(&mut worker)?;
//! # Ok::<(), cuda_134::Error>(())
//! ```

// `walk` holds a file against `schema`, one key at a time, and hands what is valid to `table`, which
// makes a `Config` of it. `rules` and `node` then check that as a whole. So one fault hides no other.
mod cgroup;
mod comments;
mod config;
mod finding;
mod node;
mod rules;
mod schema;
mod table;
mod value;
mod walk;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::driver::Driver;
use crate::error::{Error, ErrorKind, Result};
pub use cgroup::CgroupLimits;
pub use config::{Config, Gpu, Limits, Namespace, Priority, Server, SmPartition};
pub use finding::Finding;
use finding::Report;
use schema::{FILE, Shape};
use table::{InOrder, Part};

/// The most bytes that a file may have.
const MOST_BYTES: usize = 1 << 20;

/// Every fault and warning of a configuration, in the order of its lines. With a `driver`, it is also
/// held against that driver's version and GPUs, on which no context is made.
///
/// ```
/// let findings = cuda_134::mps::check("[servers.a]\nactive_thread_percentage = \"150\"", None)?;
/// assert!(findings[0].is_fault());
/// assert_eq!(findings[0].line(), Some(2));
/// assert_eq!(findings[0].key(), Some("servers.a.active_thread_percentage"));
/// # Ok::<(), cuda_134::Error>(())
/// ```
///
/// # Errors
///
/// Only what the driver gives when it is asked about its GPUs. A fault of the text is a [`Finding`].
pub fn check(text: impl AsRef<[u8]>, driver: Option<&Driver>) -> Result<Vec<Finding>> {
    let (config, mut report) = examine(text.as_ref());
    if let Some(driver) = driver {
        node::check(&config, driver, &mut report)?;
    }
    Ok(report.finish())
}

/// As [`check`], for a file.
///
/// # Errors
///
/// Also [`ErrorKind::MpsConfig`], if the file cannot be read.
pub fn check_file(path: impl AsRef<Path>, driver: Option<&Driver>) -> Result<Vec<Finding>> {
    check(read(path.as_ref())?, driver)
}

impl Config {
    /// Reads a file of at most 1 MiB. [`str::parse`] does the same for text. Warnings are passed over:
    /// [`check`] gives them.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::MpsConfig`], with every fault.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        parse(&read(path.as_ref())?, Some(path.as_ref()))
    }

    /// The text for `nvidia-cuda-mps-control --apply`.
    ///
    /// What was read and not changed comes back byte for byte. After a change, the keys are in this
    /// module's order and layout, and each comment stays with the key or table that it stood above or
    /// beside.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::MpsConfig`], with the key and value of every fault that reading the text would find.
    pub fn to_toml(&self) -> Result<String> {
        let mut text = self.plain_toml()?;
        if let Some(source) = &self.source.0 {
            let unchanged = examine(source.as_bytes()).0.plain_toml()?;
            text = match text == unchanged {
                true => source.clone(),
                false => comments::carry(source, &unchanged, &text),
            };
        }
        parse_generated(&text)?;
        Ok(text)
    }

    fn plain_toml(&self) -> Result<String> {
        toml::to_string(&InOrder(&self.to_table().into(), Shape::Table(FILE)))
            .map_err(|error| refusal(None, vec![error.to_string()]))
    }
}

impl Serialize for Config {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let checked = self.plain_toml().and_then(|text| parse_generated(&text));
        let table = checked.map_err(ser::Error::custom)?.to_table();
        InOrder(&table.into(), Shape::Table(FILE)).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = toml::to_string(&toml::Table::deserialize(from)?).map_err(de::Error::custom)?;
        parse_generated(&text).map_err(de::Error::custom)
    }
}

impl FromStr for Config {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text.as_bytes(), None)
    }
}

/// Stops one byte past the limit, since the file may be endless.
fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| refusal(Some(path), vec![format!("it cannot be read: {error}")]))?;
    Ok(bytes)
}

fn parse(bytes: &[u8], path: Option<&Path>) -> Result<Config> {
    let (mut config, report) = examine(bytes);
    refuse_faults(report.finish().into_iter(), path)?;
    config.source.0 = String::from_utf8(bytes.to_vec()).ok();
    Ok(config)
}

/// For text that the user has not seen, whose lines would mislead.
fn parse_generated(text: &str) -> Result<Config> {
    let (config, report) = examine(text.as_bytes());
    refuse_faults(report.finish().into_iter().map(Finding::without_line), None)?;
    Ok(config)
}

fn refuse_faults(findings: impl Iterator<Item = Finding>, path: Option<&Path>) -> Result<()> {
    let faults = Vec::from_iter(findings.filter(Finding::is_fault).map(|it| it.to_string()));
    match faults.is_empty() {
        true => Ok(()),
        false => Err(refusal(path, faults)),
    }
}

/// The valid part of a file, and what can be said of it without a driver.
fn examine(bytes: &[u8]) -> (Config, Report) {
    let mut report = Report::default();
    let Some(text) = decode(bytes, &mut report) else {
        return (Config::default(), report);
    };
    let config = walk::read(text, &mut report);
    rules::check(&config, &mut report);
    (config, report)
}

fn decode<'a>(bytes: &'a [u8], report: &mut Report) -> Option<&'a str> {
    if bytes.len() > MOST_BYTES {
        let message = format!("the file is over the limit of {} MiB", MOST_BYTES >> 20);
        report.add(Finding::fault(message));
        return None;
    }
    let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    // UTF-16 without a byte-order mark passes for UTF-8 with many NULs.
    let text = text.split('\0').next().unwrap_or_default();
    if text.len() < bytes.len() {
        let message = format!(
            "the file is not UTF-8 text, having the byte {:#04x}; save it as UTF-8",
            bytes[text.len()]
        );
        report.add(Finding::fault(message).on_line(text.split('\n').count(), None));
        return None;
    }
    Some(text)
}

fn refusal(path: Option<&Path>, faults: Vec<String>) -> Error {
    let path = path.map(PathBuf::from);
    ErrorKind::MpsConfig { path, faults }.into()
}
