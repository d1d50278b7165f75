//! Each function's ABI version, from the `PFN_name_vNNNN` typedefs of `cudaTypedefs.h`.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};

use super::names::split_revision;

/// The versions at which each function's ABI began or changed.
#[derive(Debug)]
pub struct Versions(HashMap<String, BTreeSet<usize>>);

impl Versions {
    /// Scans the header's text, and so sees the retired revisions that an `#if` hides.
    pub fn parse(typedefs: &str) -> Self {
        let mut versions = HashMap::<_, BTreeSet<_>>::new();
        for rest in typedefs.split("*PFN_").skip(1) {
            let name = rest.split(')').next().unwrap_or(rest).trim();
            // A per-thread variant has a suffix after its version, and is not split.
            let (base, version) = split_revision(name);
            if base != name {
                versions.entry(base.to_owned()).or_default().insert(version);
            }
        }
        Self(versions)
    }

    /// The version at which `cuGetProcAddress` returns this export. The n-th typedef of a
    /// function is its `_vn`; the newest would be wrong where `cuda.h` declares an older one.
    pub fn of(&self, symbol: &str) -> Result<usize> {
        let (base, revision) = split_revision(symbol);
        self.0
            .get(base)
            .and_then(|versions| versions.iter().nth(revision.checked_sub(1)?))
            .copied()
            .with_context(|| format!("cudaTypedefs.h has no typedef for {symbol}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn revisions_follow_the_versions_in_order_and_skip_per_thread_variants() {
        let versions = Versions::parse(
            "typedef R (*PFN_cuF_v13000)(int);
             typedef R (*PFN_cuF_v7000_ptsz)(void);
             typedef R (*PFN_cuF_v2000)(void);",
        );
        assert_eq!(versions.of("cuF").unwrap(), 2000);
        assert_eq!(versions.of("cuF_v2").unwrap(), 13000);
        assert!(versions.of("cuF_v3").is_err());
        assert!(versions.of("cuG").is_err());
    }
}
