//! What the driver says of itself and of its GPUs, as data that can leave its process.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fmt, fs};

use cuda_134::{CliqueKind, Code, Device, Driver, MemoryMode, Version};
use serde::{Deserialize, Serialize};

use crate::{Result, node};

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct DriverFacts {
    version: (u8, u8),
    pub(crate) gpus: usize,
    pub(crate) simulated: bool,
    /// Where the system can say.
    pub(crate) library: Option<String>,
    pub(crate) kernel_module: Option<String>,
}

impl DriverFacts {
    pub(crate) fn version(&self) -> Version {
        Version::new(self.version.0, self.version.1)
    }
}

/// A `built_in` simulator has no library.
pub(crate) fn driver(driver: &Driver, built_in: bool) -> DriverFacts {
    let simulated = built_in || driver.device(0).is_ok_and(|gpu| node::is_simulated(&gpu));
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let chosen = env::var_os("CUDA_134_LIBRARY").unwrap_or_default();
    let chosen = fs::canonicalize(&chosen).unwrap_or_else(|_| chosen.into());
    DriverFacts {
        version: (driver.version().major(), driver.version().minor()),
        gpus: driver.device_count(),
        simulated,
        library: library_in(&maps, &chosen).filter(|_| !built_in),
        kernel_module: node::kernel_module().filter(|_| !simulated),
    }
}

/// The file among a process's mappings that is the `chosen` library, or else the system's driver.
fn library_in(maps: &str, chosen: &Path) -> Option<String> {
    let paths = || {
        maps.lines()
            .filter_map(|line| Some(&line[line.find('/')?..]))
    };
    let found =
        paths().find(|path| chosen.file_name().is_some() && Path::new(path).ends_with(chosen));
    let found = found.or_else(|| paths().find(|path| path.contains("/libcuda.so")));
    found.map(str::to_owned)
}

/// The value of `doctor`'s `gpu` finding, so its names are kept for good.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct GpuFacts {
    pub(crate) name: String,
    pub(crate) uuid: String,
    pub(crate) compute_capability: (u32, u32),
    multiprocessors: u32,
    pub(crate) memory: usize,
    pub(crate) locality_domains: usize,
}

pub(crate) fn gpu(device: &Device) -> GpuFacts {
    let capabilities = device.capabilities();
    GpuFacts {
        name: device.name().to_owned(),
        uuid: device.uuid().to_string(),
        compute_capability: capabilities.compute_capability(),
        multiprocessors: capabilities.multiprocessors(),
        memory: capabilities.memory(),
        locality_domains: capabilities.locality_domains(),
    }
}

impl fmt::Display for GpuFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, (major, minor)) = (&self.name, self.compute_capability);
        let (sms, gib) = (
            self.multiprocessors,
            self.memory as f64 / f64::from(1 << 30),
        );
        write!(f, "{name}, sm_{major}{minor}, {sms} SMs, {gib:.0} GiB")
    }
}

/// The value of `doctor`'s `cliques` finding, so its names are kept for good.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Cliques {
    pub(crate) cluster: Option<String>,
    pub(crate) ids: BTreeMap<String, u32>,
}

pub(crate) fn cliques(device: &Device) -> Result<Cliques> {
    let name = |kind| match kind {
        CliqueKind::UnicastPointer => "unicast_pointer".to_owned(),
        CliqueKind::MulticastPointer => "multicast_pointer".to_owned(),
        CliqueKind::UnicastEndpoint => "unicast_endpoint".to_owned(),
        CliqueKind::MulticastEndpoint => "multicast_endpoint".to_owned(),
        CliqueKind::Unknown { kind, .. } => format!("kind_{kind}"),
        other => format!("{other:?}"),
    };
    let cliques = device.cliques()?;
    let cluster = match device.cluster().map_err(crate::Error::from) {
        Err(error) if error.is_lack() => None,
        cluster => Some(cluster?.to_string()),
    };
    let ids = cliques
        .iter()
        .map(|it| (name(it.kind()), it.id()))
        .collect();
    Ok(Cliques { cluster, ids })
}

/// The value of `doctor`'s `memory_mode` finding, so its names are kept for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mode {
    Cdmm,
    Numa,
    NotCoherent,
    Unknown,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct ModeFacts {
    pub(crate) mode: Mode,
    pub(crate) system_memory_migrates: Option<bool>,
    pub(crate) evidence: Vec<String>,
}

pub(crate) fn memory_mode(device: &Device) -> Result<ModeFacts> {
    let report = device.memory_mode()?;
    Ok(ModeFacts {
        mode: match report.mode() {
            MemoryMode::Cdmm => Mode::Cdmm,
            MemoryMode::Numa => Mode::Numa,
            MemoryMode::NotCoherent => Mode::NotCoherent,
            _ => Mode::Unknown,
        },
        system_memory_migrates: report.system_memory_migrates(),
        evidence: report.evidence().iter().map(ToString::to_string).collect(),
    })
}

/// Whether the GPU is reached through MPS. It is an error if that was asked for, and is not so.
pub(crate) fn mps(device: &Device) -> Result<bool> {
    if env::var_os("CUDA_MPS_PIPE_DIRECTORY").is_some_and(|path| !path.is_empty()) {
        device.require_mps()?;
    }
    Ok(device.is_under_mps()?)
}

/// The value of `doctor`'s `memory_limit` finding, so its names are kept for good.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct MemoryLimit {
    pub(crate) hard: Option<u64>,
    pub(crate) soft: Option<u64>,
    pub(crate) cgroup: Option<String>,
    /// What CUDA reports as the GPU's memory.
    pub(crate) total: Option<u64>,
}

pub(crate) fn memory_limit(device: &Device) -> Result<MemoryLimit> {
    let limits = device.cgroup_limits()?;
    let hard = limits.as_ref().and_then(|it| it.hard());
    let total = match device.memory_info() {
        // The limit may leave no room for the context that this needs.
        Err(error)
            if hard.is_some()
                && error.code().and_then(Code::name) == Some("CUDA_ERROR_OUT_OF_MEMORY") =>
        {
            None
        }
        info => Some(info?.total as u64),
    };
    Ok(MemoryLimit {
        hard,
        soft: limits.as_ref().and_then(|it| it.soft()),
        cgroup: limits.map(|it| it.directory().display().to_string()),
        total,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_library_is_found_among_the_mappings() {
        let maps = "1-2 r--p 0 0:0 0   [heap]\n\
                    2-3 r-xp 0 8:1 7   /usr/lib/libcudart.so.13\n\
                    3-4 r-xp 0 8:1 8   /usr/lib/libcuda.so.615.1\n\
                    4-5 r-xp 0 8:1 9   /opt/my driver/own.so\n";
        let found = |chosen| library_in(maps, Path::new(chosen)).unwrap();
        assert_eq!(found(""), "/usr/lib/libcuda.so.615.1");
        assert_eq!(found("libcuda.so.1"), "/usr/lib/libcuda.so.615.1");
        assert_eq!(found("own.so"), "/opt/my driver/own.so");
        assert_eq!(library_in("", Path::new("")), None);
    }
}
