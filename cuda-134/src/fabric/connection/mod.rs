//! One GPU's way to an endpoint.
//!
//! [`connect`] makes a [`Connection`] to an endpoint of this process, and [`import`] makes one from
//! another process's ticket. Both try the fabric first, and then mapping the memory.
//!
//! Users hold a connection as a typed [`peer`], and borrow ranges and [`signal`]s from it. Transfers
//! accept those through the sealed traits of [`operand`], and custom kernels get them as [`views`].
//! [`fences`] decides the proxy fences of either use, and [`owner`] words a connection for a profiler.

mod connect;
mod fences;
mod import;
mod operand;
mod owner;
mod peer;
mod signal;
mod views;

use std::sync::Arc;

use super::endpoint::{BackingRef, EndpointState};
use super::layout::Layout;
use super::route::Route;
use crate::device::Device;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Region;
use crate::stream::Tracked;
pub(crate) use connect::{not_visible, unreachable};
pub(super) use fences::{CopyFences, Direction, TransferFences};
pub use import::Importer;
pub(crate) use import::{ImportMemory, PackImport, PendingImport};
pub(crate) use operand::{AsRemoteRange, HasReplicas, RemoteRange};
pub use operand::{Remote, Target};
pub(crate) use owner::Owner;
pub use peer::{Peer, PeerSlice};
pub use signal::Signal;
pub(crate) use views::{PeerView, WindowView};

/// One GPU's way to one endpoint, without its element type: all that a transfer needs of its remote
/// operand.
#[derive(Clone)]
pub(crate) struct Connection {
    pub(crate) route: Route,
    pub(crate) layout: Layout,
    /// Whether operations on it can count their own bytes.
    pub(crate) counted: bool,
    /// Whether the memory is bound to a logical endpoint, so that pointers to it need proxy fences.
    pub(crate) bound: bool,
    /// Why it has this route, in words for the user.
    pub(crate) reason: Arc<str>,
    /// Whether it has no atomics because this process cannot see the owner's GPU, to ask about them.
    pub(crate) is_hidden: bool,
    /// Whether it is of a window that some rank has packed, whose ids are of no use to the user.
    pub(crate) is_packed: bool,
    /// The endpoint, if it is a unicast one of this process. Otherwise the connection may reach the
    /// memory of other processes.
    pub(crate) endpoint: Option<Arc<EndpointState>>,
    /// Keeps the endpoint, or this process's import of it, while queued work uses the connection.
    pub(crate) tracked: Arc<Tracked>,
    /// Whose memory it reaches, for a profiler's labels.
    pub(crate) owner: Owner,
    /// The GPU whose streams may use it.
    pub(crate) device: Device,
}

impl Connection {
    /// The memory of a unicast endpoint of this process.
    #[inline]
    pub(crate) fn region(&self) -> Option<&Region> {
        self.endpoint.as_ref().map(|endpoint| &endpoint.region)
    }

    #[inline]
    pub(crate) fn tracked(&self) -> &Arc<Tracked> {
        &self.tracked
    }

    /// Whether it leads to a unicast endpoint of the GPU that uses it.
    pub(crate) fn is_own(&self) -> bool {
        self.region()
            .is_some_and(|remote| remote.device == self.device)
    }

    /// Checks that reductions, signals and remote atomics can be sent over it.
    pub(crate) fn require_atomics(&self) -> Result<()> {
        match self.route.has_atomics() {
            true => Ok(()),
            false => Err(self.no_atomics()),
        }
    }

    #[cold]
    pub(crate) fn no_atomics(&self) -> Error {
        let reason = match self.is_hidden {
            true => not_visible("the peer's GPU", "this process"),
            false => format!(
                "the link from {} to the endpoint has no native atomics; put the data, order the \
                 streams with an event, and reduce on the owner",
                self.device
            ),
        };
        let feature = "a reduction, a signal or a remote atomic over the mapped transport";
        ErrorKind::Unsupported { feature, reason }.into()
    }

    /// Gives it a record of uses apart from the endpoint's other connections, so that neither queuing
    /// nor waiting costs more with their number. The endpoint must never be rebound.
    pub(crate) fn tracked_apart(mut self) -> Self {
        if let Some(backing) = self
            .endpoint
            .as_ref()
            .and_then(|endpoint| endpoint.backing.upgrade())
        {
            self.tracked = Arc::new(Tracked::new(self.device.driver(), BackingRef::of(&backing)));
        }
        self
    }

    /// If nothing else holds what it leads to, waits for that and tears it down.
    pub(crate) fn close(self) -> Result<()> {
        let own = self
            .endpoint
            .and_then(Arc::into_inner)
            .map(|endpoint| endpoint.region.tracked);
        let last = [self.tracked]
            .into_iter()
            .chain(own)
            .filter_map(Arc::into_inner);
        last.map(Tracked::close).fold(Ok(()), Result::and)
    }
}
