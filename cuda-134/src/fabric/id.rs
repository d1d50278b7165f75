//! The life of one logical endpoint id: reserved, associated, ready, bound, and back again.

use std::sync::Arc;
use std::time::Duration;

use cuda_sys_134::{
    Api, CUdevice, CUlogicalEndpointFabricHandle, CUlogicalEndpointIpcHandleType,
    CUlogicalEndpointProp,
};

use crate::context::{Owned, Scope};
use crate::device::Device;
use crate::driver::Backoff;
use crate::error::{Code, Error, ErrorKind, Result};
use crate::memory::Mapping;
use crate::stream::Resource;

/// How long a wait on a peer or on the fabric lasts unless it is set.
pub(super) const DEFAULT_DEADLINE: Duration = Duration::from_secs(30);

pub(super) const FABRIC_HANDLE: CUlogicalEndpointIpcHandleType =
    CUlogicalEndpointIpcHandleType::CU_LOGICAL_ENDPOINT_IPC_HANDLE_TYPE_FABRIC;

/// An id that names an endpoint.
pub(super) struct Id {
    binding: Option<Owned<(u32, CUdevice, u64)>>,
    association: Owned<u32>,
    reservation: Owned<u32>,
}

impl Id {
    pub(super) fn create(device: &Device, properties: &CUlogicalEndpointProp) -> Result<Self> {
        // SAFETY: the id is reserved and unused, and the properties are a live value.
        Self::associate(device, |cuda, id| unsafe {
            Ok(cuda.cuLogicalEndpointCreate(id, properties)?)
        })
    }

    /// # Safety
    ///
    /// `handle` was exported from an endpoint that is still alive.
    pub(super) unsafe fn import(device: &Device, handle: [u8; 64]) -> Result<Self> {
        let handle = CUlogicalEndpointFabricHandle { data: handle };
        Self::associate(device, |cuda, id| {
            // SAFETY: the id is reserved and unused, and the caller vouches for the handle.
            unsafe { cuda.cuLogicalEndpointImport(id, (&raw const handle).cast(), FABRIC_HANDLE) }
                .map_err(|error| blame_imex(error.into()))
        })
    }

    fn associate(device: &Device, associate: impl Fn(&Api, u32) -> Result<()>) -> Result<Self> {
        let reaper = device.driver().reaper();
        reaper.with_room(|| Ok(()), || Self::reserve_for(device, &associate))
    }

    fn reserve_for(device: &Device, associate: impl Fn(&Api, u32) -> Result<()>) -> Result<Self> {
        let primary: &Arc<Scope> = &device.context()?.primary;
        let cuda = primary.enter()?;
        let mut id = 0;
        // SAFETY: the pointer is to a live integer, and `close` releases the id only when it names
        // nothing.
        let reservation = unsafe {
            cuda.cuLogicalEndpointIdReserve(&mut id, 1)?;
            Owned::new(primary, id, |cuda, id| {
                cuda.cuLogicalEndpointIdRelease(id, 1)
            })
        };
        associate(&cuda, id)?;
        Ok(Self {
            binding: None,
            // SAFETY: the id is associated, and is dropped only when no work uses it.
            association: unsafe { Owned::new(primary, id, Api::cuLogicalEndpointDestroy) },
            reservation,
        })
    }

    pub(super) fn raw(&self) -> u32 {
        self.association.raw()
    }

    /// Polls until the driver has built the endpoint. It is asked at least once.
    pub(super) fn wait_until_ready(&self, deadline: Duration) -> Result<()> {
        let cuda = self.association.scope().enter()?;
        let backoff = Backoff::start();
        loop {
            let mut ready = 0;
            // SAFETY: the id is associated, and the pointer is to a live integer.
            unsafe { cuda.cuLogicalEndpointQuery(self.raw(), 1, &mut ready) }?;
            if ready != 0 {
                return Ok(());
            }
            if backoff.waited() >= deadline {
                let (id, waited) = (self.raw(), deadline);
                return Err(ErrorKind::NotReady { id, waited }.into());
            }
            backoff.pause();
        }
    }

    /// # Safety
    ///
    /// The endpoint is ready, and `device` owns it. `memory` has `size` bytes, and is freed only
    /// after [`tear_down`](Self::tear_down) has been given it.
    pub(super) unsafe fn bind(
        &mut self,
        device: &Device,
        memory: &Mapping,
        size: u64,
    ) -> Result<()> {
        let primary = self.association.scope();
        let (id, device) = (self.raw(), device.raw());
        // SAFETY: the caller vouches for the bind, and the unbind covers exactly the same range.
        self.binding = Some(unsafe {
            primary.enter()?.cuLogicalEndpointBindMem(
                id,
                device,
                0,
                memory.handle(),
                0,
                size,
                0,
            )?;
            Owned::new(primary, (id, device, size), |cuda, (id, device, size)| {
                cuda.cuLogicalEndpointUnbind(id, device, 0, size)
            })
        });
        Ok(())
    }

    /// Unbinds, destroys and releases, and then frees `memory`. Each step that an earlier failure
    /// would make undefined is skipped, and its object leaked.
    pub(super) fn tear_down(&mut self, memory: Option<&mut Mapping>) -> Result<()> {
        let unbound = self.binding.as_mut().map_or(Ok(()), Owned::close);
        // Destroying unbinds too, so it makes up for a failed unbind.
        if let Err(error) = self.association.close() {
            self.reservation.leak();
            if let (Err(_), Some(memory)) = (&unbound, memory) {
                memory.leak();
            }
            return unbound.and(Err(error));
        }
        unbound.and(self.reservation.close())
    }
}

/// An import: it has no memory of its own.
impl Resource for Id {
    fn close(&mut self) -> Result<()> {
        self.tear_down(None)
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

/// "Not permitted", from a call that shares between processes, means that IMEX is not set up.
pub(super) fn blame_imex(error: Error) -> Error {
    match *error.kind() {
        ErrorKind::Driver { function, code } if code == Code::NOT_PERMITTED => {
            ErrorKind::NoImex { function, code }.into()
        }
        _ => error,
    }
}
