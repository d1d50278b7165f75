//! An endpoint within the process that made it, without its element type.

use std::sync::{Arc, Mutex, Weak};

use once_cell::sync::OnceCell;

use super::backing::{Backing, using};
use super::bindable::Part;
use super::layout::Layout;
use super::peer::Transport;
use super::ticket::Ticket;
use crate::device::{CliqueKind, Device};
use crate::driver::{Driver, Listing, Opaque, lock};
use crate::error::{ErrorKind, Operation, Result, check_index};
use crate::memory::{Region, grant_access};

/// Shared by an [`Endpoint`](crate::Endpoint) and its connections.
pub(crate) struct Owner {
    pub(crate) region: Region,
    /// The region holds it.
    pub(super) backing: Weak<Mutex<Backing>>,
    pub(crate) layout: Layout,
    /// How many of its allocations, from the first, are the caller's.
    pub(super) parts: usize,
    /// The logical endpoint's id, or why there is none.
    pub(super) id: Result<u32>,
    pub(super) forced: Option<Transport>,
    /// Why it can give no ticket, if so.
    pub(super) not_shareable: Option<crate::error::Error>,
    /// Its handle, under which it is listed. A ticket that comes back to its own process must not be
    /// imported: destroying the import would unbind the owner's memory.
    pub(super) export: OnceCell<([u8; 64], Listing)>,
    /// The other GPUs that have it mapped.
    pub(super) mapped_by: Mutex<Vec<Device>>,
}

impl Owner {
    /// The endpoint of `driver` that gave `ticket`, if there is one.
    pub(super) fn of_ticket(driver: &Driver, ticket: &Ticket) -> Option<Arc<Self>> {
        driver.registry().find(&ticket.handle)
    }

    pub(super) fn device(&self) -> &Device {
        &self.region.device
    }

    pub(super) fn ticket(self: &Arc<Self>) -> Result<Ticket> {
        if let Some(error) = &self.not_shareable {
            return Err(error.clone());
        }
        let export = || -> Result<_> {
            let export = |backing: &mut Backing| backing.id.as_ref().map(|id| id.export());
            let handle =
                using(&self.backing, export).expect("only a logical endpoint is shareable")?;
            Ok((
                handle,
                self.device()
                    .driver()
                    .registry()
                    .list(&handle, &(Arc::clone(self) as Opaque)),
            ))
        };
        Ok(Ticket {
            layout: self.layout,
            counted: self.device().capabilities().counted_operations(),
            owner: self.device().uuid(),
            clique: self.device().membership(CliqueKind::UnicastEndpoint)?,
            handle: self.export.get_or_try_init(export)?.0,
        })
    }

    /// Maps it for `device`, of the same driver. The driver is asked once, since it may synchronise.
    pub(super) fn map_for(&self, device: &Device) -> Result<()> {
        let mut mapped_by = lock(&self.mapped_by);
        self.region.tracked.check_open()?;
        if !mapped_by.contains(device) {
            self.grant(device)?;
            mapped_by.push(device.clone());
        }
        Ok(())
    }

    fn grant(&self, device: &Device) -> Result<()> {
        // SAFETY: this is the endpoint's whole mapping.
        unsafe { grant_access(device, self.region.address, self.layout.size as usize) }
    }

    pub(super) fn rebind(&self, index: usize, part: &Part) -> Result<()> {
        check_index("binding", index, self.parts)?;
        check_part(self.device(), part)?;
        let size = using(&self.backing, |backing| backing.allocations()[index].size);
        if part.bytes != size {
            let problem = format!(
                "it has {} bytes, and binding {index} has {size}",
                part.bytes
            );
            return Err(ErrorKind::Binding { problem }.into());
        }
        if let (None, Some(error)) = (&self.not_shareable, &part.not_shareable) {
            return Err(error.clone());
        }

        let mapped_by = lock(&self.mapped_by);
        self.region.tracked.check_open()?;
        let _exclusion = self.region.tracked.exclude()?;
        // SAFETY: this process's work is excluded, and an importer promises that its own is over.
        using(&self.backing, |backing| unsafe {
            backing.replace(self.device(), index, &part.allocation)
        })
        .and_then(|()| {
            mapped_by
                .iter()
                .chain([self.device()])
                .try_for_each(|device| self.grant(device))
        })
        .inspect_err(|_| self.region.tracked.revoke())
    }
}

/// Checks that `part` can be bound to an endpoint of `device`.
pub(super) fn check_part(device: &Device, part: &Part) -> Result<()> {
    device.check_driver(Operation::Bind, &part.device)?;
    if *device == part.device {
        return Ok(());
    }
    let problem = format!("it is on {}, and the endpoint on {device}", part.device);
    Err(ErrorKind::Binding { problem }.into())
}
