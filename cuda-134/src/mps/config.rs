//! The file as types. Each keeps the keys for which it has no field in `rest`, and writes them again.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use toml::Table;

use super::schema::VERSION;
use crate::device::MpsClient;
use crate::error::{ErrorKind, Result};

/// The namespace that every server has.
pub(super) const DEFAULT: &str = "default";

/// A daemon's configuration: one that was [read](Self::read), or the empty [`Default`].
///
/// The `[features]` tables, and the keys that only later drivers take, have no fields. They are
/// checked, kept and written again.
///
/// With serde it can be part of another file, in any format that describes itself, such as JSON. It
/// has the same keys there, and is checked both ways, as by [`read`](Self::read) and
/// [`to_toml`](Self::to_toml).
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The servers by name, which is 1 to 64 of `a-z`, `0-9` and `_`.
    pub servers: BTreeMap<String, Server>,
    pub(super) rest: Table,
    pub(super) source: Source,
}

/// One MPS server process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Server {
    /// Its GPUs, each an ordinal or `GPU-` and a UUID. If there are none, it has all.
    pub allowed_devices: Vec<String>,
    /// The limits of its `default` namespace. Other namespaces do not inherit them.
    pub limits: Limits,
    /// The user who owns it.
    pub uid: Option<u32>,
    /// Whether clients see each locality domain as a GPU. That rules out SM partitions.
    pub locality_domains: Option<bool>,
    /// Its namespaces by name, which follows the rule for a server's.
    pub namespaces: BTreeMap<String, Namespace>,
    /// The GPUs whose SMs it divides.
    pub devices: Vec<Gpu>,
    pub(super) rest: Table,
}

/// A group of a server's clients, which have the same limits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Namespace {
    /// What its clients may use.
    pub limits: Limits,
    pub(super) rest: Table,
}

/// What a client may use of each GPU. `None` leaves the key out of the file.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    /// GPU memory, in bytes: a positive multiple of 1024.
    pub pinned_memory_limit: Option<u64>,
    /// The share of the SMs, from 1 to 100. It is a ceiling, and reserves nothing.
    pub active_thread_percentage: Option<f64>,
    /// The priority of its work.
    pub client_priority: Option<Priority>,
}

/// The priority of a client's work beside that of other clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// `"0"` in the file.
    Normal,
    /// `"1"` in the file.
    BelowNormal,
}

/// A GPU whose SMs a server divides.
#[derive(Clone, Debug, PartialEq)]
pub struct Gpu {
    /// `GPU-` and its UUID, as `nvidia-smi -L` prints it.
    pub uuid: String,
    /// Its partitions.
    pub sm_partitions: Vec<SmPartition>,
    pub(super) rest: Table,
}

/// SMs that only the partition's clients use.
#[derive(Clone, Debug, PartialEq)]
pub struct SmPartition {
    /// Its name on this GPU. A client joins it by an id that the daemon gives out, and not by this.
    pub name: String,
    /// Its size, at least 1. From Hopper on, a chunk is 8 SMs.
    pub chunks: u32,
    /// Whether it also takes the SMs that make no whole chunk. By default it does not.
    pub include_remainder: Option<bool>,
    pub(super) rest: Table,
}

/// The text that a configuration was read from, which is no part of its value.
#[derive(Clone, Default)]
pub(super) struct Source(pub(super) Option<String>);

impl Config {
    /// The client of a server's `namespace`, which may be `"default"`. The daemon's `root` is as for
    /// [`MpsClient::new`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::MpsSetting`], if there is no such server or namespace here. A client that was
    /// sent to one would silently run without limits.
    pub fn client(
        &self,
        root: impl Into<PathBuf>,
        server: &str,
        namespace: &str,
    ) -> Result<MpsClient> {
        let absent = |what, name: &str| ErrorKind::MpsSetting {
            what,
            value: name.to_owned(),
            rule: "one that the configuration has",
        };
        let found = (self.servers.get(server)).ok_or_else(|| absent("server", server))?;
        if namespace != DEFAULT && !found.namespaces.contains_key(namespace) {
            return Err(absent("namespace", namespace).into());
        }
        Ok(MpsClient::new(root, server).namespace(namespace))
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            servers: BTreeMap::new(),
            rest: Table::from_iter([("schema_version".into(), VERSION.into())]),
            source: Source::default(),
        }
    }
}

impl Gpu {
    /// A GPU with no partitions yet.
    pub fn new(uuid: impl Into<String>) -> Self {
        Self {
            uuid: uuid.into(),
            sm_partitions: Vec::new(),
            rest: Table::new(),
        }
    }
}

impl SmPartition {
    /// A partition of `chunks` chunks.
    pub fn new(name: impl Into<String>, chunks: u32) -> Self {
        Self {
            name: name.into(),
            chunks,
            include_remainder: None,
            rest: Table::new(),
        }
    }
}

impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
