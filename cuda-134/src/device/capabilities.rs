//! What a GPU can do, asked of the driver once.

use cuda_sys_134::{CUdevice, CUdevice_attribute as Attribute, CUlogicalEndpointIpcHandleType};

use crate::driver::{Cuda, Version};
use crate::error::Result;

/// What a GPU can do with the loaded driver. A feature that the driver is too old for is `false`.
#[derive(Clone, Debug)]
#[doc(alias = "cuDeviceGetAttribute")]
pub struct Capabilities {
    compute_capability: (u32, u32),
    multiprocessors: u32,
    memory: usize,
    shared_memory_per_block: u32,
    fabric: bool,
    fabric_copies: bool,
    multicast: bool,
    counted_operations: bool,
    owner_access: bool,
    shareable_endpoints: bool,
    pub(crate) memory_pools: bool,
    pub(crate) virtual_memory: bool,
    pub(crate) managed_memory: bool,
    pub(crate) fabric_handles: bool,
    pub(crate) descriptor_handles: bool,
    locality_domains: usize,
    multiprocessors_per_domain: u32,
    concurrent_managed_access: bool,
    pageable_memory_access: bool,
    pub(crate) max_grid: [u32; 3],
    pub(crate) max_block: [u32; 3],
    /// The largest pitch of a 2-D copy, in bytes.
    pub(crate) max_pitch: usize,
}

impl Capabilities {
    /// The first driver with logical endpoints.
    pub(crate) const FABRIC_SINCE: Version = Version::new(13, 3);
    /// The first driver whose copy engines reach a logical endpoint.
    pub(crate) const FABRIC_COPIES_SINCE: Version = Version::new(13, 5);

    pub(super) fn query(cuda: &Cuda, device: CUdevice) -> Result<Self> {
        let number = |name| attribute(cuda, device, name);
        let flag = |name| number(name).map(|value| value != 0);
        // A driver refuses an attribute that is newer than itself.
        let since = |version, attribute| {
            (cuda.driver_version() >= version)
                .then(|| number(attribute))
                .transpose()
        };
        let endpoints = |attribute| -> Result<bool> {
            Ok(since(Self::FABRIC_SINCE, attribute)?.is_some_and(|value| value != 0))
        };

        let mut memory = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { cuda.cuDeviceTotalMem(&mut memory, device) }?;

        let fabric = endpoints(Attribute::CU_DEVICE_ATTRIBUTE_LOGICAL_ENDPOINT_UNICAST_SUPPORTED)?;
        let fabric_handle =
            CUlogicalEndpointIpcHandleType::CU_LOGICAL_ENDPOINT_IPC_HANDLE_TYPE_FABRIC;
        // 13.3 cannot be asked, and fabric handles are the only kind that it has.
        let exportable = since(
            Version::new(13, 4),
            Attribute::CU_DEVICE_ATTRIBUTE_LOGICAL_ENDPOINT_SUPPORTED_HANDLE_TYPES,
        )?
        .is_none_or(|types| types & fabric_handle.0 != 0);

        let multiprocessors = number(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let domains = |attribute| since(Version::new(13, 4), attribute);

        let locality_domains = domains(Attribute::CU_DEVICE_ATTRIBUTE_LOCALITY_DOMAIN_COUNT)?;
        let per_domain =
            domains(Attribute::CU_DEVICE_ATTRIBUTE_LOCALITY_DOMAIN_MULTIPROCESSOR_COUNT)?;

        let fabric_handles = flag(Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED)?;
        Ok(Self {
            compute_capability: (
                number(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                number(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            multiprocessors,
            locality_domains: locality_domains.map_or(1, |count| count.max(1) as usize),
            multiprocessors_per_domain: per_domain.unwrap_or(multiprocessors),
            concurrent_managed_access: flag(
                Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
            )?,
            pageable_memory_access: flag(Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)?,
            max_grid: [
                number(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
                number(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
                number(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
            ],
            max_block: [
                number(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
                number(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
                number(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
            ],
            max_pitch: number(Attribute::CU_DEVICE_ATTRIBUTE_MAX_PITCH)? as usize,
            memory,
            shared_memory_per_block: number(
                Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            )?,
            fabric,
            fabric_copies: fabric && cuda.driver_version() >= Self::FABRIC_COPIES_SINCE,
            multicast: endpoints(
                Attribute::CU_DEVICE_ATTRIBUTE_LOGICAL_ENDPOINT_MULTICAST_SUPPORTED,
            )?,
            counted_operations: endpoints(
                Attribute::CU_DEVICE_ATTRIBUTE_LOGICAL_ENDPOINT_COUNTED_OPS_SUPPORTED,
            )?,
            owner_access: endpoints(
                Attribute::CU_DEVICE_ATTRIBUTE_LOGICAL_ENDPOINT_UNICAST_ACCESS_ON_OWNER_DEVICE_SUPPORTED,
            )?,
            shareable_endpoints: fabric && exportable && fabric_handles,
            memory_pools: flag(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)?,
            virtual_memory: flag(
                Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
            )?,
            managed_memory: flag(Attribute::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY)?,
            fabric_handles,
            descriptor_handles: flag(
                Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
            )?,
        })
    }

    /// Major and minor: (9, 0) for Hopper, (10, 0) for GB200.
    pub fn compute_capability(&self) -> (u32, u32) {
        self.compute_capability
    }

    /// How many SMs it has.
    pub fn multiprocessors(&self) -> u32 {
        self.multiprocessors
    }

    /// Its memory, in bytes. [`Device::memory_info`](crate::Device::memory_info) has what this process
    /// may use of it.
    #[doc(alias = "cuDeviceTotalMem")]
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// The most shared memory that a block can opt in to, in bytes.
    pub fn shared_memory_per_block(&self) -> u32 {
        self.shared_memory_per_block
    }

    /// How many locality domains it has: 1 on a driver before 13.4.
    pub fn locality_domains(&self) -> usize {
        self.locality_domains
    }

    /// How many SMs each locality domain is sure to have. The domains may not add up to the GPU.
    pub fn multiprocessors_per_domain(&self) -> u32 {
        self.multiprocessors_per_domain
    }

    /// Whether the CPU may touch managed memory while a kernel runs.
    pub fn concurrent_managed_access(&self) -> bool {
        self.concurrent_managed_access
    }

    /// Whether its kernels can use malloc'd memory.
    pub fn pageable_memory_access(&self) -> bool {
        self.pageable_memory_access
    }

    /// Whether it has Compute Fabric Transport, with unicast logical endpoints.
    pub fn fabric(&self) -> bool {
        self.fabric
    }

    /// Whether [`copy_to_peer`](crate::Stream::copy_to_peer) and its kin work over the fabric, which
    /// takes a CUDA 13.5 driver.
    pub fn fabric_copies(&self) -> bool {
        self.fabric_copies
    }

    /// Whether it has multicast logical endpoints.
    pub fn multicast(&self) -> bool {
        self.multicast
    }

    /// Whether its puts and reductions can count their bytes at the destination.
    pub fn counted_operations(&self) -> bool {
        self.counted_operations
    }

    /// Whether it can aim fabric operations at endpoints that it owns.
    pub fn owner_access(&self) -> bool {
        self.owner_access
    }

    /// Whether its endpoints can be shared with other processes, given an IMEX channel.
    pub fn shareable_endpoints(&self) -> bool {
        self.shareable_endpoints
    }
}

pub(super) fn attribute(cuda: &Cuda, device: CUdevice, attribute: Attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { cuda.cuDeviceGetAttribute(&mut value, attribute, device) }?;
    Ok(value.cast_unsigned())
}
