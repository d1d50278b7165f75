//! Streams and events, and how queued work keeps its operands alive and reports its failures.
//!
//! | File | Job |
//! |---|---|
//! | `queue` | numbers a stream's operations, and queues each under the stream's lock |
//! | `launch`, `fences` | launch kernels, and decide which of them makes each proxy fence |
//! | `progress`, `checkpoints` | find out which operations have finished, and wait for them |
//! | `tracked`, `uses` | record which operations use a resource, so that it outlives them |
//! | `timeline`, `status` | record which operations have failed, for longer than the stream lives |
//! | `event` | orders one stream after another, and passes failures along |
//! | `capture`, `unreplayable` | put operations into a graph, whoever captures it, or refuse them |
//! | `holds`, `replay`, `foreign_replays` | give a graph's work the lifetimes and the failures of eager work |
//! | `shared` | lists the streams that another library has |
//! | `name` | names a stream for a profiler |

mod capture;
mod checkpoints;
mod event;
mod fences;
mod foreign_replays;
mod holds;
mod launch;
mod name;
mod progress;
mod queue;
mod replay;
mod shared;
mod status;
mod timeline;
mod tracked;
mod unreplayable;
mod uses;

/// What `uses` is built from. Its test puts loom's checked versions in their place.
mod sync {
    pub(super) use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering, fence};

    pub(super) use once_cell::race::OnceBox;
}

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cuda_sys_134::CUevent;

use crate::context::{Context, OwnedHandle};
use crate::device::Device;
use crate::driver::{Kept, QueuedWork};
use crate::error::{ErrorKind, Result};
use crate::profiling::mark;
pub(crate) use capture::Capture;
pub use event::Event;
pub(crate) use launch::ReleaseFirst;
pub(crate) use queue::{Queue, Submission};
pub(crate) use shared::SharedStreams;
pub(crate) use status::{OldStatusView, StatusView};
#[cfg(feature = "async")]
pub(crate) use tracked::awaited::PendingWrites;
pub(crate) use tracked::{Operand, Tracked};
pub(crate) use unreplayable::Unreplayable;
pub(crate) use uses::Exclusion;

/// How long a wait on a peer or on the fabric lasts unless it is set.
pub(crate) const DEFAULT_DEADLINE: Duration = Duration::from_secs(30);

/// The SMs that a transfer may take unless it is set. The rest stay free for compute.
pub(crate) const DEFAULT_MULTIPROCESSORS: u32 = 32;
/// The kernels' argument counts a transfer's blocks in a byte.
pub(crate) const MAX_MULTIPROCESSORS: u32 = u8::MAX as u32;

/// An ordered queue of work on one GPU.
///
/// Calls return when the work is queued, except those that read or write a host slice. Operands may
/// be dropped at once: they are freed when the work has finished. Work on different streams is
/// unordered until [`wait_for`](Self::wait_for) or a [`synchronize`](Self::synchronize) orders it,
/// and a race between them gives wrong numbers.
///
/// When a transfer fails or a wait times out, later transfers and signals do nothing until the next
/// synchronize, [`poll`](Self::poll), upload or download has returned that failure. It is returned once, so threads that
/// share a stream must tell each other.
///
/// ```
/// # use cuda_134::{Driver, sim::Machine};
/// # let device = Driver::simulated(&Machine::gb200())?.device(0)?;
/// let (writer, reader) = (device.stream()?, device.stream()?);
/// let buffer = device.alloc::<u32>(4)?;
/// writer.fill(&buffer, 7)?;
/// reader.wait_for(&writer)?;
/// assert_eq!(reader.download(&buffer)?, [7; 4]);
/// # Ok::<(), cuda_134::Error>(())
/// ```
pub struct Stream {
    queue: Arc<Queue>,
    /// The queue's timeline, as an operand of the streams that wait for this one: they read its status.
    timeline: Arc<Tracked>,
    /// Whether other `Stream`s can be had for the same queue, as for a locality domain's.
    is_shared: bool,
    /// Kept from one wait for this stream to the next.
    spare_event: Mutex<Option<Arc<OwnedHandle<CUevent>>>>,
    device: Device,
}

impl Device {
    /// Makes a stream. The first on a GPU also loads the library's kernels.
    ///
    /// It never synchronises with the legacy default stream.
    #[doc(alias = "cuStreamCreate")]
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with_priority(0)
    }

    /// Makes a stream whose pending kernels start ahead of those with a lower priority.
    ///
    /// As in CUDA, a lower number is a higher priority, and the default is 0. The driver clamps it to
    /// the GPU's range, so `i32::MIN` gives the highest. It is a hint, and orders nothing.
    #[doc(alias = "cuStreamCreateWithPriority")]
    pub fn stream_with_priority(&self, priority: i32) -> Result<Stream> {
        Stream::new(self, &self.state()?.primary, priority)
    }
}

impl Stream {
    pub(crate) fn new(device: &Device, context: &Arc<Context>, priority: i32) -> Result<Self> {
        device.driver().reaper().reap(Some(device.raw()));
        let queue = Queue::over(device, context.create_stream(priority)?, None)?;
        queue.set_default_name();
        Ok(Self::over(device, queue))
    }

    /// The one stream of `queue`.
    pub(crate) fn over(device: &Device, queue: Arc<Queue>) -> Self {
        Self {
            timeline: Arc::new(Tracked::new(
                device.driver(),
                Kept(Arc::clone(&queue.timeline)),
            )),
            queue,
            is_shared: false,
            spare_event: Mutex::default(),
            device: device.clone(),
        }
    }

    /// One of any number of streams of a `queue` that lives as long as the driver.
    pub(crate) fn sharing(device: &Device, queue: &Arc<Queue>) -> Self {
        let mut stream = Self::over(device, Arc::clone(queue));
        stream.is_shared = true;
        stream
    }

    /// The GPU that runs its work.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Its [priority](Device::stream_with_priority), as the driver has clamped it.
    #[doc(alias = "cuStreamGetPriority")]
    pub fn priority(&self) -> Result<i32> {
        let (cuda, mut priority) = (self.queue.context().enter()?, 0);
        // SAFETY: the stream is live, and the pointer is to a live integer.
        unsafe { cuda.cuStreamGetPriority(self.queue.raw(), &mut priority) }?;
        Ok(priority)
    }

    /// How long each wait for a peer that is queued from now on may last, from when it starts. The
    /// default is 30 seconds. A [graph](crate::graph) keeps the deadline of its capture, so set it first.
    pub fn set_deadline(&self, deadline: Duration) {
        self.queue.set_deadline(deadline);
    }

    /// Waits for all work queued so far.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Transfer`](crate::ErrorKind::Transfer) if the fabric failed a transfer on this
    /// stream, [`ErrorKind::Timeout`](crate::ErrorKind::Timeout) if a signal was late, and
    /// [`ErrorKind::Inherited`](crate::ErrorKind::Inherited) if a stream that it waited for failed.
    #[doc(alias = "cuStreamSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        mark!("synchronize");
        self.queue.refuse_if_capturing(&Unreplayable::HOST_WAIT)?;
        self.finish(Queue::wait)
    }

    /// Waits with `wait`, frees what that made idle, and reports failures.
    pub(crate) fn finish(&self, wait: impl FnOnce(&Queue) -> Result<()>) -> Result<()> {
        // The wait is made even if the fence fails, since it may be for a borrowed slice.
        let fenced = self.queue.complete_fences();
        let number = self.queue.submitted();
        wait(&self.queue)?;
        let outcome = self.queue.report(number);
        if outcome.is_err() {
            // For the restart, so that the stream is idle. The failure matters more than an error here.
            let _ = self.queue.wait_until(self.queue.checked());
        }
        let reaper = self.device.driver().reaper();
        reaper.reap_without_blocking(Some(self.device.raw()), Some(self.queue.key));
        reaper.free_held_back();
        outcome.and(fenced)
    }

    /// Whether all work queued so far has finished and succeeded. It never waits for the GPU.
    ///
    /// This is [`synchronize`](Self::synchronize) for a program that cannot block. After `true`, other
    /// streams see the work's results. It frees the dropped [`DeviceBuffer`](crate::DeviceBuffer)s that
    /// are no longer in use. A free for which the driver may wait, as of pinned memory, is left to the
    /// next allocation. During a [capture](crate::graph) it answers for the work from before that.
    ///
    /// # Errors
    ///
    /// The stream's failure, once, as soon as a kernel has met it. The work that was queued behind that
    /// kernel may not have been passed over yet. Work that is queued afterwards runs again.
    ///
    /// ```
    /// # use cuda_134::{Driver, Endpoint, ErrorKind, sim::Machine};
    /// # let device = Driver::simulated(&Machine::gb200())?.device(0)?;
    /// let (stream, inbox) = (device.stream()?, Endpoint::<u8>::new(&device, 16)?);
    /// stream.set_deadline(std::time::Duration::from_millis(1));
    /// stream.wait_signal(inbox.signal(0)?, 1)?; // nobody raises it
    /// let outcome = loop {
    ///     match stream.poll() {
    ///         Ok(false) => std::thread::yield_now(), // or do other work
    ///         finished => break finished,
    ///     }
    /// };
    /// assert!(matches!(outcome.unwrap_err().kind(), ErrorKind::Timeout { .. }));
    /// # Ok::<(), cuda_134::Error>(())
    /// ```
    #[doc(alias = "cuStreamQuery")]
    pub fn poll(&self) -> Result<bool> {
        let is_idle = self.is_idle()?;
        match self.queue.report(self.queue.reached()) {
            // A stream that is being captured cannot restart, so its failure has to wait.
            Err(error) if matches!(error.kind(), ErrorKind::Capture { .. }) => Ok(false),
            reported => reported.map(|()| is_idle),
        }
    }

    /// Whether all work queued so far has finished. Unlike [`poll`](Self::poll), it leaves a failure
    /// of that work for a later call to report.
    #[doc(alias = "cuStreamQuery")]
    pub fn is_idle(&self) -> Result<bool> {
        self.queue.complete_fences()?;
        let is_idle = self.queue.is_idle()?;
        (self.device.driver().reaper())
            .reap_without_blocking(Some(self.device.raw()), Some(self.queue.key));
        Ok(is_idle)
    }

    /// As [`Queue::enqueue`], for an operation that may wait for a peer. One that is `unreplayable`
    /// is refused in a capture.
    pub(crate) fn enqueue_peer_wait<'a>(
        &self,
        unreplayable: Option<&'static Unreplayable>,
        operands: impl IntoIterator<Item = Operand<'a>>,
        calls: impl FnOnce(&Submission<'_>) -> Result<()>,
    ) -> Result<()> {
        let peer_waits = &self.device.driver().reaper().peer_waits;
        let _permit = peer_waits.permit_wait(&self.queue);
        self.queue
            .enqueue_or_refuse(unreplayable, operands, |submission| {
                match submission.capture() {
                    Some(capture) => {
                        if let capture::Captor::Foreign(graph) = &capture.captor {
                            peer_waits.add_foreign_graph(graph);
                        }
                        submission.count_replays(capture)?;
                    }
                    None => submission.mark_peer_wait(),
                }
                calls(submission)
            })
    }

    /// Waits for its work and destroys it, returning the failure that a drop would hide.
    pub fn close(self) -> Result<()> {
        self.synchronize()?;
        let queue = Arc::clone(&self.queue);
        drop(self);
        Arc::into_inner(queue).map_or(Ok(()), |mut queue| queue.close())
    }

    #[inline]
    pub(crate) fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.queue.complete_fences();
        if !self.is_shared {
            self.queue.timeline.abandon();
        }
        let until = self.queue.submitted();
        if !self.queue.has_finished(until) {
            let reaper = self.device.driver().reaper();
            reaper.park_stream(Arc::clone(&self.queue) as _, until);
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}
