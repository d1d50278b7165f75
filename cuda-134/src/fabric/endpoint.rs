//! A unicast endpoint, as its owner sees it.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use cuda_sys_134::CUlogicalEndpointFabricHandle;

use super::builder::EndpointBuilder;
use super::id::{FABRIC_HANDLE, blame_imex};
use super::layout::Layout;
use super::peer::Transport;
use super::ticket::Ticket;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::memory::{DeviceSlice, Region};

/// An array on one GPU that other GPUs put to, get from and reduce into.
///
/// Where the GPU has Compute Fabric Transport it is a logical endpoint with memory bound to it, and
/// elsewhere it is memory that peers map. It is torn down when it, every [`Peer`](crate::Peer)
/// connected to it and all queued work on them are gone, in whatever order that happens.
///
/// ```
/// # use cuda_134::{Driver, Endpoint, sim::Machine};
/// # let driver = Driver::simulated(&Machine::gb200())?;
/// let (a, b) = (driver.device(0)?, driver.device(1)?);
/// let inbox = Endpoint::<u32>::new(&b, 3)?;
///
/// let stream = a.stream()?;
/// stream.put(stream.upload(&[1, 2, 3])?, inbox.connect(&a)?)?;
/// stream.synchronize()?;
///
/// assert_eq!(b.stream()?.download(inbox.local())?, [1, 2, 3]);
/// inbox.close()?;
/// # Ok::<(), cuda_134::Error>(())
/// ```
#[doc(alias = "cuLogicalEndpointCreate", alias = "cuLogicalEndpointBindMem")]
pub struct Endpoint<T: Pod> {
    pub(super) region: Region,
    pub(super) layout: Layout,
    pub(super) fabric: Option<Fabric>,
    pub(super) forced: Option<Transport>,
    /// What `ticket` returns, if it cannot work.
    pub(super) not_shareable: Option<Error>,
    pub(super) _element: PhantomData<fn(T) -> T>,
}

/// The logical endpoint behind an [`Endpoint`].
#[derive(Clone, Copy)]
pub(super) struct Fabric {
    pub(super) id: u32,
    pub(super) counted: bool,
}

impl<T: Pod> Endpoint<T> {
    /// Makes an endpoint of `len` zeroed elements on `device`.
    pub fn new(device: &Device, len: usize) -> Result<Self> {
        Self::builder(device, len).build()
    }

    /// As [`new`](Self::new), with options.
    pub fn builder(device: &Device, len: usize) -> EndpointBuilder<T> {
        EndpointBuilder::new(device, len)
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.layout.len as usize
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The GPU that owns it.
    pub fn device(&self) -> &Device {
        &self.region.device
    }

    /// Its memory, for streams of its own GPU. The library adds the proxy fences, and the caller
    /// orders the streams.
    #[inline]
    pub fn local(&self) -> DeviceSlice<'_, T> {
        DeviceSlice::new(&self.region, self.len())
    }

    /// What another process needs for [`Peer::import`](crate::Peer::import).
    ///
    /// A ticket does not keep the endpoint alive.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoImex`](crate::ErrorKind::NoImex) without an IMEX channel, and
    /// [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported) without the fabric.
    #[doc(alias = "cuLogicalEndpointExport")]
    pub fn ticket(&self) -> Result<Ticket> {
        let fabric = match (&self.not_shareable, self.fabric) {
            (Some(error), _) => return Err(error.clone()),
            (None, fabric) => fabric.expect("only a logical endpoint is built shareable"),
        };
        let mut handle = CUlogicalEndpointFabricHandle::default();
        let context = self.device().context()?;
        let cuda = context.primary.enter()?;
        // SAFETY: the id is associated while `self` lives, and the handle has the type asked for.
        unsafe { cuda.cuLogicalEndpointExport((&raw mut handle).cast(), fabric.id, FABRIC_HANDLE) }
            .map_err(|error| blame_imex(error.into()))?;
        Ok(Ticket {
            layout: self.layout,
            counted: fabric.counted,
            owner: self.device().uuid(),
            clique: self.device().clique()?,
            handle: handle.data,
        })
    }

    /// Waits for this process's work on it and tears it down, returning the error that a drop would
    /// hide.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::StillConnected`](crate::ErrorKind::StillConnected) while a connection lives.
    /// The connections keep working.
    #[doc(alias = "cuLogicalEndpointDestroy")]
    pub fn close(self) -> Result<()> {
        self.region.close()
    }
}

impl<T: Pod> fmt::Debug for Endpoint<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("device", self.device())
            .field("len", &self.len())
            .field("id", &self.fabric.map(|fabric| fabric.id))
            .finish_non_exhaustive()
    }
}
