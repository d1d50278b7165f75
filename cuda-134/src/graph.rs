//! CUDA graphs: capture a step of work once, and replay it with one driver call.
//!
//! ```
//! # use cuda_134::{Driver, Endpoint, sim::Machine};
//! # let driver = Driver::simulated(&Machine::gb200())?;
//! # let (a, b) = (driver.device(0)?, driver.device(1)?);
//! let inbox = Endpoint::<u32>::new(&b, 1)?;
//! let (peer, data, received) = (inbox.connect(&a)?, a.alloc(1)?, b.alloc(1)?);
//! let (sender, receiver) = (a.stream()?, b.stream()?);
//!
//! let send = sender.capture(|s| s.put_signal(&data, &peer, peer.signal(0)?))?;
//! let receive = receiver.capture(|s| {
//!     s.wait_next(inbox.signal(0)?, 1)?; // one more than was waited for before
//!     s.copy(inbox.local(), &received)
//! })?;
//!
//! for step in 0..3 {
//!     sender.fill(&data, step)?;
//!     sender.replay(&send)?;
//!     receiver.replay(&receive)?;
//!     assert_eq!(receiver.download(&received)?, [step]);
//! }
//! # Ok::<(), cuda_134::Error>(())
//! ```
//!
//! # What can be captured
//!
//! Transfers, batches, signals, [`wait_next`](Stream::wait_next), barriers, copies, fills and custom
//! kernels. A stream of the same GPU, or of one of its locality domains, forks from the capture when it
//! [waits for](Stream::wait_for) a captured stream, and must be joined back in the same way.
//! Allocations and other set-up calls take effect at once, and are not part of the graph.
//!
//! What cannot be replayed gives [`ErrorKind::Capture`](crate::ErrorKind::Capture), and the capture
//! stays valid:
//!
//! | Refused | Instead |
//! |---|---|
//! | `wait_signal`, whose count is fixed | `wait_next` |
//! | `upload`, `download` and their relatives | `copy`, with a [`Pinned`](crate::Pinned) buffer |
//! | `synchronize`, or a host wait for a captured event | wait after the replay |
//! | `prefetch`, or a wait for work outside the capture | queue it before the replay |
//!
//! A graph keeps the deadline and the cap on SMs that its streams had at the capture.
//!
//! # Another library's capture
//!
//! The same calls work while another library captures a stream that it
//! [lent](crate::Device::borrow_stream) or [was given](Stream::as_raw). Its graph holds our operands
//! until the driver says that the graph is gone, which is shortly after its destruction.
//!
//! Such a graph is best replayed on the stream that captured it. On another, a failure does not hold
//! back the eager work behind the replay. Either way the host hears of it: each stream of that GPU
//! that another library has reports it once. Ask the stream that replays first, since a report lets the
//! graph's kernels work again, and waits only for the work of the stream that gives it.
//!
//! This crate does not see such a replay start. So while one waits for a peer, a view of memory that
//! its stream used earlier may wait with it. In a process with one GPU, so may a free of pinned, managed
//! or mapped memory. With several GPUs, such frees are put off until the graph is gone: make endpoints,
//! windows, modules and managed buffers once, and keep them.

use std::fmt;
use std::ptr;
use std::sync::Arc;

use cuda_sys_134::{Api, CUgraphExec};

use crate::context::OwnedHandle;
use crate::device::Device;
use crate::driver::{Kept, QueuedWork};
use crate::error::Result;
use crate::profiling::mark;
use crate::stream::{Capture, Stream};

/// Work that [`Stream::capture`] has recorded, for [`Stream::replay`].
///
/// It keeps its operands, modules and windows alive, and reads their contents anew each time. While
/// it lives, a view, a rebind or a close of one gives [`ErrorKind::InGraph`](crate::ErrorKind::InGraph).
/// It may be dropped while a replay is still running.
#[doc(alias = "CUgraphExec", alias = "CUgraph")]
#[must_use = "its work runs only when it is replayed"]
pub struct Graph {
    instance: Arc<OwnedHandle<CUgraphExec>>,
    /// Whether it ends with pointer writes that have yet to be released to the fabric.
    owes_release: bool,
    holder: Holder,
}

/// Owns what a capture holds, and lets that go after the last replay.
struct Holder {
    capture: Arc<Capture>,
    device: Device,
}

/// Ends a capture whose closure has failed or panicked.
struct Open<'a>(&'a Stream);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        let _ = self.0.queue().end_capture();
    }
}

impl Stream {
    /// Records the work that `queue` puts on this stream, and runs none of it. The
    /// [module's page](crate::graph) has an example, and says what can be captured.
    ///
    /// An error or a panic in `queue` ends the capture, and leaves the stream as it was. Meanwhile,
    /// other threads cannot queue work on the streams that are being captured, or wait for them. A
    /// wait that starts at the same moment as the capture may fail both.
    #[doc(alias = "cuStreamBeginCapture")]
    pub fn capture(&self, queue: impl FnOnce(&Self) -> Result<()>) -> Result<Graph> {
        mark!("capture");
        let holder = Holder {
            capture: self.queue().begin_capture()?,
            device: self.device().clone(),
        };
        let open = Open(self);
        queue(self)?;
        std::mem::forget(open);
        let (graph, owes_release) = self.queue().end_capture()?;

        let (primary, mut instance) = (graph.context(), ptr::null_mut());
        // SAFETY: the graph is live, and the pointer is to a live handle. The instance is destroyed
        // after its last replay.
        let instance = Arc::new(unsafe {
            (primary.enter()?).cuGraphInstantiateWithFlags(&mut instance, graph.raw(), 0)?;
            OwnedHandle::new(primary, instance, Api::cuGraphExecDestroy)
        });
        let graphs = &self.device().driver().reaper().graphs;
        graphs.keep(holder.capture.key, Kept(Arc::clone(&instance)));
        Ok(Graph {
            instance,
            owes_release,
            holder,
        })
    }

    /// Queues all of `graph`, with one driver call and no allocation. This is the stream that
    /// captured it.
    ///
    /// A failure in it is the stream's, as that of eager work is: later transfers and replays do
    /// nothing until it has been reported.
    #[doc(alias = "cuGraphLaunch")]
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        mark!("replay");
        let (instance, capture) = (graph.instance.raw(), &graph.holder.capture);
        // SAFETY: the instance is of that capture, which only the graph's drop ends.
        unsafe { self.launch_graph(instance, capture, graph.owes_release) }
    }
}

impl Graph {
    /// The GPU that runs its work.
    pub fn device(&self) -> &Device {
        &self.holder.device
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let last_use = (self.capture.last_use())
            .filter(|(home, number)| !home.has_finished(*number))
            .map(|(home, number)| (home as Arc<dyn QueuedWork>, number));
        let reaper = self.device.driver().reaper();
        reaper.end_graph(self.capture.key, last_use);
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("device", self.device())
            .finish_non_exhaustive()
    }
}
