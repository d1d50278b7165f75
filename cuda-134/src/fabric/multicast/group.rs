//! Sets up one process's part of a multicast endpoint.
//!
//! A process has one id however many of its GPUs take part, since destroying any id of an endpoint
//! may unbind all that the process has bound to it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytemuck::Pod;

use crate::device::{Device, Membership, Uuid};
use crate::error::{ErrorKind, Result};
use crate::fabric::connection::{Connection, Owner};
use crate::fabric::endpoint::{
    Backing, BackingRef, CountedOps, EndpointLimits, EndpointSpec, LogicalEndpoint,
    multicast_properties,
};
use crate::fabric::layout::Layout;
use crate::fabric::reduction::PULL_KERNELS;
use crate::fabric::route::Route;
use crate::fabric::support::blame_multicast;
use crate::memory::{Chunk, Kind, Mapping, Placement, Region, Sharing};

/// The description of a multicast endpoint, which all its members agree on beforehand.
#[derive(Clone, Copy)]
pub(crate) struct MulticastConfig {
    pub(crate) members: u32,
    pub(crate) len: usize,
    pub(crate) signals: u32,
    pub(crate) shareable: bool,
    pub(crate) counting: CountedOps,
}

/// A multicast endpoint that has been created or imported, and has no memory yet. The driver allows
/// binding only after every member has been added.
pub(crate) struct PendingMulticast {
    id: LogicalEndpoint,
    layout: Layout,
    limits: EndpointLimits,
    counted: bool,
    config: MulticastConfig,
}

/// One GPU's memory in a multicast endpoint, and that GPU's connection to all the replicas.
pub(crate) struct Replica {
    pub(super) region: Region,
    pub(crate) connection: Connection,
}

impl MulticastConfig {
    fn placement(&self) -> Placement {
        Placement::anywhere(Sharing::by_fabric(self.shareable))
    }
}

impl PendingMulticast {
    pub(crate) fn create<T: Pod>(device: &Device, config: MulticastConfig) -> Result<Self> {
        Self::new::<T>(device, config, |properties| {
            LogicalEndpoint::create(device, &None, properties)
        })
    }

    /// # Safety
    ///
    /// Another process exported these bytes from a live group with the same terms.
    pub(crate) unsafe fn import<T: Pod>(
        device: &Device,
        mut config: MulticastConfig,
        [counted, a, b, c, d, e, f, g, h, handle @ ..]: [u8; 73],
    ) -> Result<Self> {
        config.counting = CountedOps::exactly(counted != 0);
        // SAFETY: the caller vouches for the handle.
        let mut group = Self::new::<T>(device, config, |_| unsafe {
            LogicalEndpoint::import(device, &None, handle)
        })?;
        group.layout.size = u64::from_le_bytes([a, b, c, d, e, f, g, h]);
        Ok(group)
    }

    fn new<T: Pod>(
        device: &Device,
        config: MulticastConfig,
        associate: impl FnOnce(&cuda_sys_134::CUlogicalEndpointProp) -> Result<LogicalEndpoint>,
    ) -> Result<Self> {
        let spec = EndpointSpec::new::<T>(
            device,
            Some(multicast_properties(config.members, config.shareable)),
            config.placement(),
            config.counting,
            config.len,
            config.signals,
        )
        .map_err(blame_multicast)?;
        let properties = spec.properties.expect("they were given");
        Ok(Self {
            id: associate(&properties).map_err(blame_multicast)?,
            layout: spec.layout,
            limits: spec.limits,
            counted: spec.is_counted(),
            config,
        })
    }

    /// Whether it counts, its size and its handle, for [`import`](Self::import).
    pub(crate) fn export(&self) -> Result<Vec<u8>> {
        let handle = self.id.export().map_err(blame_multicast)?;
        let size = self.layout.size.to_le_bytes();
        Ok([&[self.counted.into()][..], &size, &handle].concat())
    }

    /// Makes this process's GPUs members.
    pub(crate) fn add(&self, devices: &[Device]) -> Result<()> {
        devices
            .iter()
            .try_for_each(|device| self.id.add_device(device))
            .map_err(blame_multicast)
    }

    /// Waits for every member to be added, and binds a zeroed replica on each of this process's.
    pub(crate) fn bind(self, devices: &[Device], deadline: Duration) -> Result<Vec<Replica>> {
        let Self {
            id,
            layout,
            limits,
            counted,
            config,
        } = self;
        id.wait_until_ready(deadline).map_err(blame_multicast)?;
        let (route, size) = (Route::Multicast { id: id.raw() }, layout.size as usize);
        let chunk = [Chunk {
            size,
            placement: config.placement(),
        }];
        let mut backing = Backing::new(Some(id));
        let mut addresses = Vec::new();
        for device in devices {
            let state = device.state()?;
            device.load_transfer_kernels()?;
            state
                .kernels
                .load_pulls(device, &state.primary, PULL_KERNELS)?;
            let allocate = || Mapping::allocate(device, &[], &chunk, limits.alignment());
            let mapping = device
                .heap()?
                .with_room(device, size, allocate)
                .map_err(blame_multicast)?;
            addresses.push(mapping.address());
            // SAFETY: the id is ready, and the caller has added these GPUs.
            unsafe { backing.attach(device, mapping) }.map_err(blame_multicast)?;
        }

        // Each replica holds all of them, since an operation on one reaches all.
        let backing = Arc::new(Mutex::new(backing));
        let replica = |(device, address): (&Device, u64)| {
            let region = Region::new(device, address, Kind::Bound, BackingRef::of(&backing));
            device.heap()?.prepare(&region, 0..size)?;

            let connection = Connection {
                route,
                layout,
                counted,
                bound: true,
                reason: "a multicast endpoint has no other".into(),
                is_hidden: false,
                is_packed: false,
                endpoint: None,
                tracked: Arc::clone(&region.tracked),
                owner: Owner::Replicas,
                device: device.clone(),
            };
            Ok(Replica { region, connection })
        };
        devices.iter().zip(addresses).map(replica).collect()
    }
}

impl Replica {
    /// If nothing else holds it, waits for its work and gives it up.
    pub(crate) fn close(self) -> Result<()> {
        drop(self.region);
        self.connection.close()
    }
}

/// Checks that these GPUs, each with a name and its multicast clique, can share an endpoint.
pub(crate) fn check_members(members: &[(String, Uuid, Membership)]) -> Result<()> {
    if members.len() < 2 {
        let reason = "it takes at least two GPUs".to_owned();
        return Err(ErrorKind::Unsupported {
            feature: "multicast",
            reason,
        }
        .into());
    }
    let mut seen = HashMap::new();
    for (name, uuid, clique) in members {
        let (first, _, first_clique) = &members[0];
        let reason = if let Some(other) = seen.insert(uuid, name) {
            format!("{other} and {name} are one GPU, which can be a member only once")
        } else if clique.is_apart_from(*first_clique) {
            format!(
                "{first} is in {first_clique} and {name} is in {clique}, so they share no NVLink domain"
            )
        } else {
            continue;
        };
        return Err(ErrorKind::Unsupported {
            feature: "multicast",
            reason,
        }
        .into());
    }
    Ok(())
}
