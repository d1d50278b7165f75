//! Which GPUs reach each other. Cliques change at run time, so nothing here is cached.

use std::fmt;

use cuda_sys_134::{CUcliqueInfo, CUcliqueType, CUdevice_P2PAttribute, CUuuid};

use super::{Device, Uuid};
use crate::driver::Version;
use crate::error::{Code, Error, Result};

/// The GPUs that can reach each other's unicast endpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clique {
    /// The driver cannot be asked, as before 13.4.
    Unknown,
    /// The GPU is in none.
    None,
    /// Ids mean something only within one cluster.
    Member { cluster: Uuid, id: u32 },
}

impl Clique {
    /// Whether the two are known not to reach each other.
    pub(crate) fn is_apart_from(self, other: Self) -> bool {
        match (self, other) {
            (Self::None, _) | (_, Self::None) => true,
            (Self::Unknown, _) | (_, Self::Unknown) => false,
            _ => self != other,
        }
    }
}

impl fmt::Display for Clique {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("an unknown clique"),
            Self::None => f.write_str("no clique"),
            Self::Member { cluster, id } => write!(f, "clique {id} of cluster {cluster}"),
        }
    }
}

impl Device {
    pub(crate) fn clique(&self) -> Result<Clique> {
        if self.cuda().driver_version() < Version::new(13, 4) {
            return Ok(Clique::Unknown);
        }
        match self.query_clique() {
            Err(error) if error.is(Code::NOT_SUPPORTED) => Ok(Clique::Unknown),
            outcome => outcome,
        }
    }

    fn query_clique(&self) -> Result<Clique> {
        let cuda = self.cuda();
        let mut count = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { cuda.cuDeviceGetCliqueCount(&mut count, self.raw()) }?;
        if count == 0 {
            return Ok(Clique::None);
        }
        let mut cliques = vec![CUcliqueInfo::default(); count];
        // SAFETY: `count` is the array's length going in, and the driver writes no more than that.
        unsafe { cuda.cuDeviceGetCliqueInfo(cliques.as_mut_ptr(), &mut count, self.raw()) }?;
        let Some(unicast) = cliques
            .iter()
            .take(count)
            .find(|clique| clique.type_ == CUcliqueType::CU_CLIQUE_TYPE_UNICAST_LOGICAL_ENDPOINT)
        else {
            return Ok(Clique::None);
        };

        let mut cluster = CUuuid::default();
        // SAFETY: the pointer is to a live UUID.
        let asked = unsafe { cuda.cuDeviceGetFabricClusterUuid(&mut cluster, self.raw()) };
        match asked.map_err(Error::from) {
            // A node that is part of no cluster keeps the UUID of zeros.
            Err(error) if !error.is(Code::NOT_SUPPORTED) => Err(error),
            _ => Ok(Clique::Member {
                cluster: Uuid(cluster.bytes),
                id: unicast.id,
            }),
        }
    }

    /// Whether this GPU can map the memory of `owner`, which is another GPU of the same driver.
    pub(crate) fn can_map(&self, owner: &Device) -> Result<bool> {
        let mut answer = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe {
            self.cuda()
                .cuDeviceCanAccessPeer(&mut answer, self.raw(), owner.raw())
        }?;
        Ok(answer != 0)
    }

    /// Whether its atomics work on the mapped memory of `owner`. PCIe lacks most of them.
    pub(crate) fn has_atomics_to(&self, owner: &Device) -> Result<bool> {
        let attribute = CUdevice_P2PAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED;
        let mut answer = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe {
            self.cuda()
                .cuDeviceGetP2PAttribute(&mut answer, attribute, self.raw(), owner.raw())
        }?;
        Ok(answer != 0)
    }
}
