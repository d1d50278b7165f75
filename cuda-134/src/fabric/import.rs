//! Connects to another process's endpoint, by its ticket.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

use super::connect::check_fabric;
use super::id::Id;
use super::ids::{IdChoice, IdRange};
use super::link::{Link, Route};
use super::owner::Owner;
use super::peer::Peer;
use super::ticket::Ticket;
use crate::device::Device;
use crate::error::{ErrorKind, Result, TicketFault};
use crate::stream::{DEFAULT_DEADLINE, Tracked};

/// The options of an import, from [`Peer::importer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Importer<T: Pod> {
    device: Device,
    deadline: Duration,
    id: IdChoice,
    _element: PhantomData<fn(T) -> T>,
}

/// An import that the driver may still be building.
pub(crate) struct Pending {
    id: Id,
    ticket: Ticket,
}

impl Pending {
    /// # Safety
    ///
    /// As for [`Peer::import`], and the ticket is from another process.
    pub(crate) unsafe fn start(device: &Device, ticket: &Ticket, id: &IdChoice) -> Result<Self> {
        check_fabric(device, ticket.owner, ticket.clique)?;
        // SAFETY: the caller keeps the endpoint alive.
        let id = unsafe { Id::import(device, id, ticket.handle) }?;
        Ok(Self {
            id,
            ticket: ticket.clone(),
        })
    }

    pub(crate) fn finish(self, device: &Device, deadline: Duration) -> Result<Link> {
        self.id.wait_until_ready(deadline)?;
        Ok(Link {
            route: Route::Unicast { id: self.id.raw() },
            layout: self.ticket.layout,
            counted: self.ticket.counted && device.capabilities().counted_operations(),
            owner: None,
            tracked: Arc::new(Tracked::new(device.driver(), self.id)),
            device: device.clone(),
        })
    }
}

impl<T: Pod> Importer<T> {
    /// How long to wait for the driver. The default is 30 seconds.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Gives the import id `index` of `range`, and not one of its own.
    pub fn id(mut self, range: &IdRange, index: u32) -> Self {
        self.id = Some((range.clone(), index));
        self
    }

    /// Makes the connection.
    ///
    /// # Safety
    ///
    /// As for [`Peer::import`].
    pub unsafe fn import(&self, ticket: &Ticket) -> Result<Peer<T>> {
        let (found, expected) = (ticket.element_size(), size_of::<T>());
        if found != expected {
            return Err(ErrorKind::Ticket(TicketFault::ElementSize { found, expected }).into());
        }
        let link = match Owner::of_ticket(self.device.driver(), ticket) {
            Some(owner) => owner.link(&self.device, None),
            // SAFETY: the caller vouches for the ticket, and it is not of this process.
            None => unsafe { Pending::start(&self.device, ticket, &self.id) }?
                .finish(&self.device, self.deadline),
        };
        link.map(Peer::new)
    }
}

impl<T: Pod> Peer<T> {
    /// Connects `device` to the endpoint of another process, waiting up to 30 seconds for the driver.
    /// A ticket of this process gives what [`Endpoint::connect`](crate::Endpoint::connect) would.
    ///
    /// # Safety
    ///
    /// The ticket came from [`Endpoint::ticket`](crate::Endpoint::ticket), and that endpoint is not closed, dropped or rebound
    /// during this call, or while any work on the peer, on a clone or in a batch is queued. After a
    /// close, a drop or a failed rebind, no more is queued.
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
        unsafe { Self::importer(device).import(ticket) }
    }

    /// As [`import`](Self::import), with options.
    pub fn importer(device: &Device) -> Importer<T> {
        Importer {
            device: device.clone(),
            deadline: DEFAULT_DEADLINE,
            id: None,
            _element: PhantomData,
        }
    }
}
