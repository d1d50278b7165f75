//! Finds the way from a GPU to an endpoint, in this process or by ticket.

use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

use super::builder::require_fabric;
use super::endpoint::Endpoint;
use super::id::{DEFAULT_DEADLINE, Id};
use super::owner::Owner;
use super::peer::{Holds, Link, Peer, Route, Transport};
use super::ticket::Ticket;
use crate::device::{Clique, Device, Uuid};
use crate::error::{Error, ErrorKind, Operation, Result, TicketFault};

use crate::stream::Tracked;

impl<T: Pod> Endpoint<T> {
    /// How streams of `device`, in this process, reach the endpoint. The connection keeps it alive.
    ///
    /// Its own GPU reaches it by pointer, and another over the fabric or, failing that, by mapping
    /// it.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unreachable`], with the reason for each transport.
    pub fn connect(&self, device: &Device) -> Result<Peer<T>> {
        self.owner.link(device, None).map(Peer::new)
    }

    /// As [`connect`](Self::connect), by this transport or not at all.
    pub fn connect_with(&self, device: &Device, transport: Transport) -> Result<Peer<T>> {
        self.owner.link(device, Some(transport)).map(Peer::new)
    }
}

impl Owner {
    pub(super) fn link(
        self: &Arc<Self>,
        device: &Device,
        transport: Option<Transport>,
    ) -> Result<Link> {
        self.device().check_driver(Operation::Connect, device)?;
        let own = device == self.device();
        let route = match transport
            .or(own.then_some(Transport::Mapped))
            .or(self.forced)
        {
            Some(Transport::Fabric) => self.fabric_route(device)?,
            Some(Transport::Mapped) => self.mapped_route(device)?,
            None => self.fabric_route(device).or_else(|error| {
                let fabric = why_unreachable(error)?;
                self.mapped_route(device).or_else(|error| {
                    let mapped = why_unreachable(error)?;
                    Err(unreachable(device, format!("{fabric}; and {mapped}")))
                })
            })?,
        };
        Ok(Link {
            route,
            len: self.layout.len as usize,
            holds: Holds::Owner(Arc::clone(self)),
            device: device.clone(),
        })
    }

    fn fabric_route(&self, device: &Device) -> Result<Route> {
        let owner = self.device();
        let id = self
            .id
            .clone()
            .map_err(|error| unreachable(device, error.to_string()))?;
        let clique = owner.clique()?;
        check_fabric(device, owner.uuid(), clique)?;
        // With no cliques to ask, peer access is the best sign of a link.
        if clique == Clique::Unknown && device != owner && !device.can_map(owner)? {
            return Err(unreachable(device, format!("it has no link to {owner}")));
        }
        Ok(Route::Fabric { id })
    }

    fn mapped_route(&self, device: &Device) -> Result<Route> {
        let (owner, address) = (self.device(), self.region.address);
        if device == owner {
            return Ok(Route::Mapped {
                address,
                atomics: true,
            });
        }
        if self.forced == Some(Transport::Fabric) {
            return Err(unreachable(device, "it was built for the fabric alone"));
        }
        if !device.can_map(owner)? {
            return Err(unreachable(
                device,
                format!("it cannot map the memory of {owner}"),
            ));
        }
        let atomics = device.has_atomics_to(owner)?;
        self.map_for(device)?;
        Ok(Route::Mapped { address, atomics })
    }
}

impl<T: Pod> Peer<T> {
    /// Connects `device` to the endpoint of another process, waiting up to 30 seconds for the driver.
    /// A ticket of this process gives what [`Endpoint::connect`] would.
    ///
    /// # Safety
    ///
    /// The ticket came from [`Endpoint::ticket`], and that endpoint is neither closed nor dropped
    /// until this call has returned and all work queued on the peer or its clones has finished.
    /// Types cannot see this across processes, and on a GPU an access to an unbound endpoint is
    /// undefined.
    ///
    /// ```
    /// # use cuda_134::{Driver, Endpoint, Peer, Ticket, sim::{Machine, Simulator}};
    /// # let machine = Simulator::new(&Machine::gb200())?;
    /// # let (one, other) = (Driver::on_simulator(&machine)?, Driver::on_simulator(&machine)?);
    /// // In one process:
    /// let inbox = Endpoint::<u32>::new(&one.device(0)?, 2)?;
    /// let bytes = inbox.ticket()?.to_bytes();
    ///
    /// // In the other, once the bytes have arrived:
    /// let device = other.device(1)?;
    /// // SAFETY: `inbox` outlives the synchronize below.
    /// let peer = unsafe { Peer::<u32>::import(&device, &Ticket::from_bytes(&bytes)?) }?;
    /// let stream = device.stream()?;
    /// stream.put(stream.upload(&[4, 2])?, &peer)?;
    /// stream.synchronize()?;
    /// # assert_eq!(one.device(0)?.stream()?.download(inbox.local())?, [4, 2]);
    /// # Ok::<(), cuda_134::Error>(())
    /// ```
    #[doc(alias = "cuLogicalEndpointImport")]
    pub unsafe fn import(device: &Device, ticket: &Ticket) -> Result<Self> {
        // SAFETY: the contract is the same.
        unsafe { Self::import_within(device, ticket, DEFAULT_DEADLINE) }
    }

    /// As [`import`](Self::import), with a deadline of the caller's.
    ///
    /// # Safety
    ///
    /// As for [`import`](Self::import).
    pub unsafe fn import_within(
        device: &Device,
        ticket: &Ticket,
        deadline: Duration,
    ) -> Result<Self> {
        let (found, expected) = (ticket.element_size(), size_of::<T>());
        if found != expected {
            return Err(ErrorKind::Ticket(TicketFault::ElementSize { found, expected }).into());
        }
        if let Some(owner) = Owner::of_ticket(device.driver(), ticket)? {
            return owner.link(device, None).map(Self::new);
        }
        check_fabric(device, ticket.owner, ticket.clique)?;
        // SAFETY: the caller keeps the endpoint alive.
        let id = unsafe { Id::import(device, ticket.handle) }?;
        id.wait_until_ready(deadline)?;
        Ok(Self::new(Link {
            route: Route::Fabric { id: id.raw() },
            len: ticket.len(),
            holds: Holds::Import(Arc::new(Tracked::new(device.driver(), id))),
            device: device.clone(),
        }))
    }
}

/// Checks that `device` may aim fabric operations at an endpoint of the GPU `owner`, in `clique`.
fn check_fabric(device: &Device, owner: Uuid, clique: Clique) -> Result<()> {
    require_fabric(device).map_err(|error| unreachable(device, error.to_string()))?;
    if device.uuid() == owner && !device.capabilities().owner_access() {
        return Err(unreachable(
            device,
            "it owns the endpoint, and cannot aim fabric operations at itself; in the owning \
             process, `connect` reaches it by pointer",
        ));
    }
    let own = device.clique()?;
    if own.is_apart_from(clique) {
        return Err(unreachable(
            device,
            format!("it is in {own} and the owner is in {clique}, so they share no NVLink domain"),
        ));
    }
    Ok(())
}

fn unreachable(device: &Device, reason: impl Into<String>) -> Error {
    let (device, reason) = (device.ordinal(), reason.into());
    ErrorKind::Unreachable { device, reason }.into()
}

/// The reason why a transport does not reach. Any other error is passed on.
fn why_unreachable(error: Error) -> Result<String> {
    match error.kind() {
        ErrorKind::Unreachable { reason, .. } => Ok(reason.clone()),
        _ => Err(error),
    }
}
