//! The limits that Linux's `dmem` controller puts on a cgroup's GPU memory.

use std::path::{Path, PathBuf};

use crate::device::Device;
use crate::error::Result;

const MOUNT: &str = "/sys/fs/cgroup";

/// The limits of this process's cgroup on one GPU, in bytes. They hold with or without MPS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CgroupLimits {
    hard: Option<u64>,
    soft: Option<u64>,
    directory: PathBuf,
}

impl CgroupLimits {
    /// Above this an allocation fails. It is the least `dmem.max` of the cgroup and its ancestors.
    pub fn hard(&self) -> Option<u64> {
        self.hard
    }

    /// Above this MPS may end a client for another's sake. It is the nearest `dmem.min`.
    pub fn soft(&self) -> Option<u64> {
        self.soft
    }

    /// The cgroup that sets the hard limit, or else the nearest with the controller.
    pub fn directory(&self) -> &Path {
        &self.directory
    }
}

impl Device {
    /// The limits of this process's cgroup, or `None` where the `dmem` controller does not cover this
    /// GPU. Before Linux 6.14 the driver keeps such limits itself, and then only
    /// [`memory_info`](Self::memory_info) shows the hard one.
    ///
    /// # Errors
    ///
    /// Only what the driver gives when it is asked for the GPU's PCI address.
    pub fn cgroup_limits(&self) -> Result<Option<CgroupLimits>> {
        let read = |path: &str| self.driver().host().read_file(path);
        Ok(limits(&self.pci_address()?, read))
    }
}

fn limits(pci_address: &str, read: impl Fn(&str) -> Option<String>) -> Option<CgroupLimits> {
    let cgroups = read("/proc/self/cgroup")?;
    let own = cgroups.lines().find_map(|line| line.strip_prefix("0::"))?;
    // Such a cgroup lies outside this process's namespace, and so outside the mount.
    if own.starts_with("/..") {
        return None;
    }
    let mut found: Option<CgroupLimits> = None;
    for cgroup in Path::new(own).ancestors() {
        let directory = format!("{MOUNT}{}", cgroup.display());
        let directory = directory.trim_end_matches('/');
        let limit = |file| entry(&read(&format!("{directory}/{file}"))?, pci_address);
        let Some(hard) = limit("dmem.max") else {
            continue;
        };
        let limits = found.get_or_insert_with(|| CgroupLimits {
            hard,
            soft: limit("dmem.min").flatten().filter(|&bytes| bytes > 0),
            directory: directory.into(),
        });
        if hard.unwrap_or(u64::MAX) < limits.hard.unwrap_or(u64::MAX) {
            (limits.hard, limits.directory) = (hard, directory.into());
        }
    }
    found
}

/// A GPU's bytes in lines like `nvidia/00000000:1b:00.0/vidmem 1024`. The inner `None` is `max`.
fn entry(text: &str, pci_address: &str) -> Option<Option<u64>> {
    text.lines().find_map(|line| {
        let (address, bytes) = line.strip_prefix("nvidia/")?.split_once("/vidmem ")?;
        // CUDA gives the PCI domain with four digits, and the kernel module with eight.
        let [one, other] = [address, pci_address].map(|it| it.trim_start_matches('0'));
        one.eq_ignore_ascii_case(other).then(|| bytes.parse().ok())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limits of the second of two GPUs, given each cgroup's `dmem.max` and `dmem.min` for it.
    fn found(own: &str, cgroups: &[(&str, &str, &str)]) -> Option<CgroupLimits> {
        limits("0000:4b:00.0", |path| {
            if path == "/proc/self/cgroup" {
                return Some(format!("4:memory:/other\n0::{own}\n"));
            }
            let (directory, file) = path.strip_prefix(MOUNT)?.rsplit_once('/')?;
            let &(_, max, min) = cgroups.iter().find(|cgroup| cgroup.0 == directory)?;
            let bytes = if file == "dmem.max" { max } else { min };
            Some(format!(
                "nvidia/00000001:4b:00.0/vidmem 7\nnvidia/00000000:4B:00.0/vidmem {bytes}\n"
            ))
        })
    }

    fn expected(hard: Option<u64>, soft: Option<u64>, cgroup: &str) -> Option<CgroupLimits> {
        let directory = format!("{MOUNT}{cgroup}").into();
        Some(CgroupLimits {
            hard,
            soft,
            directory,
        })
    }

    #[test]
    fn the_hard_limit_is_the_least_above_and_the_soft_one_the_nearest() {
        let tree = [
            ("/a", "800", "600"),
            ("/a/b", "max", "0"),
            ("/a/c", "500", "400"),
        ];
        assert_eq!(found("/a/b", &tree), expected(Some(800), None, "/a"));
        assert_eq!(found("/a/c", &tree), expected(Some(500), Some(400), "/a/c"));
        assert_eq!(
            found("/a/bare", &tree),
            expected(Some(800), Some(600), "/a")
        );
        assert_eq!(found("/elsewhere", &tree), None);
    }

    #[test]
    fn a_container_sees_its_cgroup_as_the_root() {
        assert_eq!(found("/", &[("", "9", "0")]), expected(Some(9), None, ""));
        assert_eq!(found("/", &[("", "max", "0")]), expected(None, None, ""));
        assert_eq!(found("/../other", &[("", "9", "0")]), None);
    }
}
