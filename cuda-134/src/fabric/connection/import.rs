//! Connects to another process's endpoint, by its ticket.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

use super::connect::{check_fabric, check_mapped, choose, fall_back, not_visible, unreachable};
use super::peer::Peer;
use super::{Connection, Owner};
use crate::device::Device;
use crate::error::{Code, ErrorKind, Result, TicketFault};
use crate::fabric::endpoint::{
    EndpointState, IdChoice, IdRange, LogicalEndpoint, Ticket, WeakEndpoint,
};
use crate::fabric::route::{Route, Transport};
use crate::fabric::support::blame_imex;
use crate::memory::{Mapping, PhysicalMemory, Sharing};
use crate::stream::{DEFAULT_DEADLINE, Tracked};

/// The options of an import, from [`Peer::importer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Importer<T: Pod> {
    device: Device,
    deadline: Duration,
    id: IdChoice,
    transport: Option<Transport>,
    _element: PhantomData<fn(T) -> T>,
}

/// An import that has been started, and that the driver may still be building. A team starts all
/// of its imports before it waits for any.
pub(crate) struct PendingImport {
    object: ImportedObject,
    reason: Arc<str>,
    ticket: Ticket,
    /// The endpoint's offset in the logical one.
    start: u64,
    /// Whether it uses an earlier import of its pack, which the driver has reported ready.
    is_ready: bool,
    /// Whether the caller chose the transport.
    forced: bool,
}

/// What an import has got from the driver: an id for the endpoint, or a mapping of its memory.
enum ImportedObject {
    Fabric(LogicalEndpoint),
    Mapped {
        mapping: Mapping,
        atomics: bool,
        is_hidden: bool,
    },
}

/// What the import of a packed endpoint needs besides its ticket.
pub(crate) struct PackImport<'a> {
    /// This process's import of the pack. It is used if it is live, and else replaced.
    pub(crate) import: &'a mut WeakEndpoint,
    /// The endpoint's offset in the pack.
    pub(crate) start: u64,
}

/// A function that imports an allocation of the given size by other means than the ticket, such as
/// a file descriptor.
pub(crate) type ImportMemory<'a> = &'a dyn Fn(usize) -> Result<Arc<PhysicalMemory>>;

impl PendingImport {
    /// # Safety
    ///
    /// As for [`Peer::import`], and the ticket is from another process. So is what `imported` gives.
    /// There is a `pack` if the endpoint is in one.
    pub(crate) unsafe fn start(
        device: &Device,
        ticket: &Ticket,
        id: &IdChoice,
        transport: Option<Transport>,
        imported: Option<ImportMemory<'_>>,
        pack: Option<PackImport<'_>>,
    ) -> Result<Self> {
        let start = pack.as_ref().map_or(0, |pack| pack.start);
        let earlier = pack.as_ref().and_then(|pack| pack.import.upgrade());
        let is_ready = earlier.is_some();
        let fabric = || {
            let handle = ticket
                .endpoint
                .ok_or_else(|| unreachable(device, "its owner has shared no logical endpoint"))?;
            if let Some(import) = earlier {
                return Ok(ImportedObject::Fabric(import));
            }
            check_fabric(device, ticket.owner, ticket.clique)?;
            // SAFETY: the caller keeps the endpoint alive.
            let import = unsafe { LogicalEndpoint::import(device, id, handle) }?;
            if let Some(pack) = pack {
                *pack.import = import.downgrade();
            }
            Ok(ImportedObject::Fabric(import))
        };
        // SAFETY: the caller vouches for the ticket.
        let (object, reason) = choose(device, transport, fabric, || unsafe {
            map(device, ticket, imported)
        })?;
        Ok(Self {
            object,
            reason,
            ticket: ticket.clone(),
            start,
            is_ready,
            forced: transport.is_some(),
        })
    }

    /// Waits until the import is ready. If the driver refuses it only now, as it may when no GPU
    /// here can reach the endpoint, this maps the memory instead.
    pub(crate) fn finish(mut self, device: &Device, deadline: Duration) -> Result<Connection> {
        if let ImportedObject::Fabric(id) = &self.object
            && !self.is_ready
            && let Err(error) = id.wait_until_ready(deadline)
        {
            if self.forced {
                return Err(error);
            }
            // SAFETY: the caller of `start` vouched for the ticket.
            let mapped = || unsafe { map(device, &self.ticket, None) };
            (self.object, self.reason) = fall_back(device, error, mapped)?;
        }
        device.load_transfer_kernels()?;
        let is_hidden = matches!(
            self.object,
            ImportedObject::Mapped {
                is_hidden: true,
                ..
            }
        );
        let (route, tracked) = match self.object {
            ImportedObject::Fabric(id) => (
                Route::Unicast {
                    id: id.raw(),
                    start: self.start,
                },
                Tracked::new(device.driver(), id),
            ),
            ImportedObject::Mapped {
                mapping, atomics, ..
            } => (
                Route::Pointer {
                    address: mapping.address(),
                    atomics,
                },
                Tracked::new(device.driver(), mapping),
            ),
        };
        Ok(Connection {
            route,
            layout: self.ticket.layout,
            counted: route.id().is_some()
                && self.ticket.counted
                && device.capabilities().counted_operations(),
            bound: self.ticket.bound,
            reason: self.reason,
            is_hidden,
            is_packed: false,
            endpoint: None,
            tracked: Arc::new(tracked),
            owner: Owner::Imported(self.ticket.owner),
            device: device.clone(),
        })
    }
}

/// Imports the memory of the ticket's endpoint, and maps it for `device`.
///
/// # Safety
///
/// As for [`PendingImport::start`].
unsafe fn map(
    device: &Device,
    ticket: &Ticket,
    imported: Option<ImportMemory<'_>>,
) -> Result<ImportedObject> {
    let owner = device
        .driver()
        .devices()?
        .into_iter()
        .find(|gpu| gpu.uuid() == ticket.owner);
    // A GPU that this process cannot see cannot be asked about. A fabric handle implies NVLink.
    let is_hidden = owner.is_none() && ticket.memory.is_none();
    let atomics = owner.map_or(Ok(!is_hidden), |owner| check_mapped(device, &owner))?;
    let size = ticket.layout.size as usize;
    let allocation = match (ticket.memory, imported) {
        (Some(mut handle), _) => {
            // SAFETY: the caller vouches for the handle, which is plain bytes.
            unsafe {
                PhysicalMemory::import(device, size, Sharing::Fabric, (&raw mut handle).cast())
            }
            .map_err(blame_imex)
        }
        (None, Some(imported)) => imported(size),
        (None, None) => Err(unreachable(device, "its owner has shared no memory to map")),
    };
    // The size is a multiple of the owner's granularity, so its lowest bit is at least that.
    let granularity = 1 << size.trailing_zeros().min(30);
    match allocation
        .and_then(|allocation| Mapping::allocate(device, &[allocation], &[], granularity))
    {
        Ok(mapping) => Ok(ImportedObject::Mapped {
            mapping,
            atomics,
            is_hidden,
        }),
        Err(error) if error.is(Code::INVALID_DEVICE) || error.is(Code::NOT_SUPPORTED) => {
            let mut reason = format!("it cannot map the memory of GPU {}: {error}", ticket.owner);
            if is_hidden {
                reason = format!("{reason}; {}", not_visible("that GPU", "this process"));
            }
            Err(unreachable(device, reason))
        }
        Err(error) => Err(error),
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

    /// Uses this transport or fails. By default the fabric is used wherever it works.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.transport = Some(transport);
        self
    }

    /// Makes the connection.
    ///
    /// # Safety
    ///
    /// As for [`Peer::import`].
    pub unsafe fn import(&self, ticket: &Ticket) -> Result<Peer<T>> {
        // A connection that turns out to need no id would not notice.
        if let Some((range, _)) = &self.id {
            range.check_driver(&self.device)?;
        }
        let (found, expected) = (ticket.element_size(), size_of::<T>());
        if found != expected {
            return Err(ErrorKind::Ticket(TicketFault::ElementSize { found, expected }).into());
        }
        let connection = match EndpointState::of_ticket(self.device.driver(), ticket) {
            Some(owner) => owner.connect(&self.device, self.transport),
            None => {
                // SAFETY: the caller vouches for the ticket, and it is not of this process.
                unsafe {
                    PendingImport::start(&self.device, ticket, &self.id, self.transport, None, None)
                }?
                .finish(&self.device, self.deadline)
            }
        };
        connection.map(Peer::new)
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
            transport: None,
            _element: PhantomData,
        }
    }
}
