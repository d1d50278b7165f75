//! An endpoint within the process that made it, without its element type.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use cuda_sys_134::CUlogicalEndpointFabricHandle;
use once_cell::sync::OnceCell;

use super::id::{FABRIC_HANDLE, blame_imex};
use super::layout::Layout;
use super::peer::Transport;
use super::ticket::Ticket;
use crate::device::Device;
use crate::driver::{Driver, cached, lock};
use crate::error::{Error, Result};
use crate::memory::{Region, grant_access};

/// Shared by an [`Endpoint`](crate::Endpoint) and its connections.
pub(super) struct Owner {
    pub(super) region: Region,
    pub(super) layout: Layout,
    /// The logical endpoint's id, or why there is none.
    pub(super) id: Result<u32>,
    pub(super) forced: Option<Transport>,
    /// Why it can give no ticket, if so.
    pub(super) not_shareable: Option<Error>,
    pub(super) export: OnceCell<Export>,
    /// The other GPUs that have it mapped, by ordinal.
    pub(super) mapped_by: Mutex<Vec<usize>>,
}

/// A driver's exported endpoints, by handle. A ticket that comes back to its own process must not be
/// imported: destroying the import would unbind the owner's memory.
#[derive(Default)]
struct Exports(Mutex<HashMap<[u8; 64], Weak<Owner>>>);

/// An entry in [`Exports`].
pub(super) struct Export {
    exports: Arc<Exports>,
    handle: [u8; 64],
    owner: Weak<Owner>,
}

impl Exports {
    fn of(driver: &Driver) -> Result<Arc<Self>> {
        cached(driver.exports_slot(), || Ok(Self::default()))
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        let mut exports = lock(&self.exports.0);
        // The driver may have given the handle to a newer endpoint already.
        if exports
            .get(&self.handle)
            .is_some_and(|owner| owner.ptr_eq(&self.owner))
        {
            exports.remove(&self.handle);
        }
    }
}

impl Owner {
    /// The endpoint of `driver` that gave `ticket`, if there is one.
    pub(super) fn of_ticket(driver: &Driver, ticket: &Ticket) -> Result<Option<Arc<Self>>> {
        Ok(lock(&Exports::of(driver)?.0)
            .get(&ticket.handle)
            .and_then(Weak::upgrade))
    }

    pub(super) fn device(&self) -> &Device {
        &self.region.device
    }

    pub(super) fn ticket(self: &Arc<Self>) -> Result<Ticket> {
        if let Some(error) = &self.not_shareable {
            return Err(error.clone());
        }
        Ok(Ticket {
            layout: self.layout,
            counted: self.device().capabilities().counted_operations(),
            owner: self.device().uuid(),
            clique: self.device().clique()?,
            handle: self.export.get_or_try_init(|| self.export())?.handle,
        })
    }

    fn export(self: &Arc<Self>) -> Result<Export> {
        let id = self.id.clone()?;
        let mut handle = CUlogicalEndpointFabricHandle::default();
        let context = self.device().context()?;
        let cuda = context.primary.enter()?;
        // SAFETY: the id is associated while `self` lives, and the handle has the type asked for.
        unsafe { cuda.cuLogicalEndpointExport((&raw mut handle).cast(), id, FABRIC_HANDLE) }
            .map_err(|error| blame_imex(error.into()))?;
        let exports = Exports::of(self.device().driver())?;
        lock(&exports.0).insert(handle.data, Arc::downgrade(self));
        Ok(Export {
            exports,
            handle: handle.data,
            owner: Arc::downgrade(self),
        })
    }

    /// Maps it for `device`, of the same driver. The driver is asked once, since it may synchronise.
    pub(super) fn map_for(&self, device: &Device) -> Result<()> {
        let mut mapped_by = lock(&self.mapped_by);
        if !mapped_by.contains(&device.ordinal()) {
            // SAFETY: this is the endpoint's whole mapping.
            unsafe { grant_access(device, self.region.address, self.layout.size as usize) }?;
            mapped_by.push(device.ordinal());
        }
        Ok(())
    }
}
