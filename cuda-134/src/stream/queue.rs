//! The driver's stream, with the numbers of the operations that are queued on it.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cuda_sys_134::{Api, CU_STREAM_LEGACY, CUstream, CallError};

use super::capture::{CaptureState, Member};
use super::checkpoints::Checkpoints;
use super::fences::Fences;
use super::launch::Tuning;
use super::status;
use super::timeline::{SpareTimelines, Timeline};
use super::tracked::Operand;
use super::{DEFAULT_DEADLINE, DEFAULT_MULTIPROCESSORS, MAX_MULTIPROCESSORS, Unreplayable};
use crate::context::{Context, DeviceState, Entered, OwnedHandle};
use crate::device::Device;
use crate::driver::{QueuedWork, SharedAny, lock};
use crate::error::{Error, Result};

/// The state behind a [`Stream`](super::Stream). It holds no `Device`, so the reaper can keep it.
///
/// It is dropped only when idle: a stream that is dropped while busy parks it.
// Aligned so that two streams never write the same cache line.
#[repr(align(128))]
pub(crate) struct Queue {
    /// The stream's lock. It covers the note of a use and the call that queues it, so numbers follow
    /// stream order. In a green context, that context's lock stands in for it.
    order: Mutex<()>,
    /// The number of the last operation that the driver has been given.
    submitted: AtomicU64,
    /// The number of the last operation known to have finished.
    pub(super) completed: AtomicU64,
    /// The number of the last operation that would do harm if it were repeated.
    unrepeatable: AtomicU64,
    /// The number up to which failures have been looked for, and reported.
    checked: AtomicU64,
    /// The number of the last operation that was given the status, and so may fail.
    fallible: AtomicU64,
    /// The number of the last operation that may wait for a peer.
    pub(super) peer_wait: AtomicU64,
    /// Of a wait for a peer, in nanoseconds.
    pub(super) deadline: AtomicU64,
    /// The SMs that a transfer may take, less one: every value is then a count that can be launched.
    more_multiprocessors: AtomicU8,
    /// Whether another library has the stream's handle.
    is_shared: AtomicBool,
    /// How many failures of other libraries' graphs it has no need to report.
    pub(super) heard: AtomicU64,
    pub(super) captures: CaptureState,
    pub(super) fences: Fences,
    pub(super) tuning: Tuning,
    pub(super) checkpoints: Mutex<Checkpoints>,
    stream: OwnedHandle<CUstream>,

    pub(super) timeline: Arc<Timeline>,
    /// The last operation of the timeline's earlier streams.
    pub(super) inherited: u64,
    /// The timeline's key, and the addresses of its record's two parts, where the hot path needs them.
    pub(super) key: usize,
    pub(super) record_addresses: [u64; 2],
    spare_timelines: Arc<SpareTimelines>,

    pub(crate) state: Arc<DeviceState>,
    _owner: Option<SharedAny>,
}

/// One operation while it is being queued, under its stream's lock.
pub(crate) struct Submission<'a> {
    pub(super) queue: &'a Queue,
    pub(super) number: u64,
    /// The stream's part in the capture that it goes into. With none, it runs now.
    pub(super) member: Option<&'a Member>,
}

impl Queue {
    /// A new stream in `context`, which is one of `device`'s. A profiler names it by its `purpose`.
    pub(crate) fn new(
        device: &Device,
        context: &Arc<Context>,
        purpose: impl Display,
    ) -> Result<Arc<Self>> {
        let queue = Self::over(device, context.create_stream(0)?, None)?;
        queue.set_name(format_args!("cuda-134 {purpose}"));
        Ok(queue)
    }

    /// `owner` keeps a stream that is another library's.
    pub(crate) fn over(
        device: &Device,
        stream: OwnedHandle<CUstream>,
        owner: Option<SharedAny>,
    ) -> Result<Arc<Self>> {
        let (state, spare_timelines) = (device.state()?, device.spare_timelines()?);
        let captures = CaptureState::new(device)?;
        let (timeline, last) = spare_timelines.take(&state)?;
        // A GPU that is too old for our kernels has nothing that reads the record.
        let needs_clearing =
            last == 0 && timeline.record.needs_clearing() && state.kernels.are_loaded();
        // Another library may be capturing its stream already, and then no kernel would run on it now.
        let is_borrowed = owner.is_some();
        if needs_clearing && is_borrowed {
            timeline.record.clear()?;
        }
        let queue = Arc::new(Self {
            order: Mutex::new(()),
            submitted: last.into(),
            completed: last.into(),
            unrepeatable: 0.into(),
            checked: last.into(),
            fallible: 0.into(),
            peer_wait: 0.into(),
            deadline: 0.into(),
            more_multiprocessors: 0.into(),
            is_shared: false.into(),
            heard: 0.into(),
            captures,
            fences: Fences::default(),
            tuning: Tuning::default(),
            checkpoints: Mutex::default(),
            stream,
            inherited: last,
            key: timeline.key,
            record_addresses: timeline.record.addresses(),
            timeline,
            spare_timelines,
            state,
            _owner: owner,
        });
        queue.timeline.attach(&queue);
        queue.set_deadline(DEFAULT_DEADLINE);
        queue.set_max_multiprocessors(DEFAULT_MULTIPROCESSORS);
        if needs_clearing && !is_borrowed {
            queue.enqueue([], |submission| submission.restart(0))?;
        }
        Ok(queue)
    }

    pub(super) fn set_deadline(&self, deadline: Duration) {
        let nanoseconds = u64::try_from(deadline.as_nanos()).unwrap_or(u64::MAX);
        self.deadline.store(nanoseconds, Ordering::Relaxed);
    }

    /// The SMs that a transfer may take: from 1 to [`MAX_MULTIPROCESSORS`].
    #[inline]
    pub(crate) fn max_multiprocessors(&self) -> u32 {
        u32::from(self.more_multiprocessors.load(Ordering::Relaxed)) + 1
    }

    pub(crate) fn set_max_multiprocessors(&self, count: u32) {
        let count = count
            .min(self.context().multiprocessors)
            .clamp(1, MAX_MULTIPROCESSORS);
        self.more_multiprocessors
            .store((count - 1) as u8, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn raw(&self) -> CUstream {
        self.stream.raw()
    }

    #[inline]
    pub(crate) fn context(&self) -> &Arc<Context> {
        self.stream.context()
    }

    /// Whether it is the legacy default stream, which is always shared.
    pub(crate) fn is_legacy(&self) -> bool {
        self.raw() == CU_STREAM_LEGACY
    }

    /// The legacy stream's handle names the stream of whichever context is current. So even a call
    /// that takes its context from the stream needs ours.
    pub(super) fn enter_if_legacy(&self) -> Result<Option<Entered<'_>>> {
        (self.is_legacy().then(|| self.context().enter_to_queue())).transpose()
    }

    #[inline]
    pub(super) fn order(&self) -> &Mutex<()> {
        self.context().gate().unwrap_or(&self.order)
    }

    /// Returns when any operation that is being queued now has been.
    pub(super) fn wait_for_submission(&self) {
        drop(lock(self.order()));
    }

    pub(super) fn is_shared(&self) -> bool {
        self.is_shared.load(Ordering::Relaxed)
    }

    /// Comes before another library is given the stream's handle.
    pub(crate) fn share(self: &Arc<Self>) -> Result<()> {
        if !self.is_shared() {
            let _order = lock(self.order());
            if self.context().gate().is_none() {
                self.captures.shared.add(self);
            }
            let failures = self.captures.gpu.foreign.count();
            self.heard.store(failures, Ordering::Relaxed);
            (self.captures).start_asking(|| self.is_shared.store(true, Ordering::Relaxed));
            // In a capture of ours, the other library's work may be about to follow a pointer write.
            if let Some(member) = self.membership(None)? {
                self.submit(Some(&member), [], |submission| {
                    submission.make_owed_release()
                })?;
            }
        }
        self.complete_fences()
    }

    /// Queues one operation, and keeps `operands` from being freed before it has finished. `calls`
    /// makes the driver calls, none of which may wait for a peer.
    ///
    /// If the stream is being captured, the operation goes into the graph, which keeps `operands`.
    #[inline(always)]
    pub(crate) fn enqueue<'a, R>(
        &self,
        operands: impl IntoIterator<Item = Operand<'a>>,
        calls: impl FnOnce(&Submission<'_>) -> Result<R>,
    ) -> Result<R> {
        self.enqueue_or_refuse(None, operands, calls)
    }

    /// As [`enqueue`](Self::enqueue), for an operation that a capture refuses.
    #[inline(always)]
    pub(crate) fn enqueue_eager<'a, R>(
        &self,
        operation: &'static Unreplayable,
        operands: impl IntoIterator<Item = Operand<'a>>,
        calls: impl FnOnce(&Submission<'_>) -> Result<R>,
    ) -> Result<R> {
        self.enqueue_or_refuse(Some(operation), operands, calls)
    }

    #[inline(always)]
    pub(super) fn enqueue_or_refuse<'a, R>(
        &self,
        unreplayable: Option<&'static Unreplayable>,
        operands: impl IntoIterator<Item = Operand<'a>>,
        calls: impl FnOnce(&Submission<'_>) -> Result<R>,
    ) -> Result<R> {
        let _order = lock(self.order());
        let (_entered, member) = match self.captures.must_ask() {
            true => (self.enter_if_legacy()?, self.membership(unreplayable)?),
            false => (None, None),
        };
        self.submit(member.as_deref(), operands, calls)
    }

    /// As [`enqueue`](Self::enqueue) in fewer instructions. It does nothing, and gives `None`, if the
    /// stream may be capturing.
    #[inline(always)]
    pub(crate) fn enqueue_if_private<'a, R>(
        &self,
        operands: impl IntoIterator<Item = Operand<'a>>,
        calls: impl FnOnce(&Submission<'_>) -> Result<R>,
    ) -> Option<Result<R>> {
        let _order = lock(self.order());
        if self.captures.must_ask() {
            return None;
        }
        Some(self.submit(None, operands, calls))
    }

    /// Keeps `operands` for work that another library has queued on the stream, when the operation that
    /// was to follow that work has failed. It asks the driver nothing: in a capture, the graph holds
    /// them since the operation before that work.
    #[cold]
    pub(crate) fn keep_for_queued_work<'a>(&self, operands: impl IntoIterator<Item = Operand<'a>>) {
        let _order = lock(self.order());
        let _ = self.submit(None, operands, |_| Ok(()));
    }

    /// The caller holds the stream's lock.
    #[inline(always)]
    fn submit<'a, R>(
        &self,
        member: Option<&Member>,
        operands: impl IntoIterator<Item = Operand<'a>>,
        calls: impl FnOnce(&Submission<'_>) -> Result<R>,
    ) -> Result<R> {
        let number = match member {
            None => self.submitted.load(Ordering::Relaxed) + 1,
            Some(member) => member.capture.number,
        };
        for operand in operands {
            if let Some(member) = member {
                operand.hold(self, &member.capture)?;
            } else if let Err(error) = operand.note(self, number) {
                return self.give_up(number, error);
            }
        }
        let outcome = calls(&Submission {
            queue: self,
            number,
            member,
        });
        // After a failure too, since an earlier call of the same operation may have been queued.
        if member.is_none() {
            self.submitted.store(number, Ordering::Release);
        }
        outcome
    }

    /// Ends an operation that an operand has refused. Its number is used up, since its other operands
    /// may have noted it.
    #[cold]
    fn give_up<R>(&self, number: u64, error: Error) -> Result<R> {
        self.submitted.store(number, Ordering::Release);
        Err(error)
    }

    pub(super) fn submitted(&self) -> u64 {
        self.submitted.load(Ordering::Acquire)
    }

    pub(super) fn checked(&self) -> u64 {
        self.checked.load(Ordering::Relaxed)
    }

    /// Gives the stream's failure, if it has one, after the host has seen the operations up to
    /// `finished` finish. Work that is queued afterwards runs again. It never waits for the GPU.
    pub(super) fn report(&self, finished: u64) -> Result<()> {
        let own = self.report_own(finished);
        // One error stands for both.
        let foreign = self.report_foreign();
        own.and(foreign)
    }

    /// The same for a failure that is in the stream's own status.
    pub(super) fn report_own(&self, finished: u64) -> Result<()> {
        self.timeline.settle(finished);
        if !self.timeline.has_failed() {
            self.checked.fetch_max(finished, Ordering::Relaxed);
            return Ok(());
        }
        let mut _replaced = Vec::new();
        self.enqueue_eager(&Unreplayable::HOST_WAIT, [], |submission| {
            let (number, relaxed) = (submission.number, Ordering::Relaxed);
            // Nobody knows what another library has replayed.
            let has_foreign_graphs = self.captures.has_foreign_graphs.load(relaxed);
            let retryable = self.unrepeatable.load(relaxed) <= self.checked.load(relaxed)
                && !has_foreign_graphs;
            let is_foreign = has_foreign_graphs && self.timeline.has_failed_in_replay();
            let (device, deadline) = (self.timeline.device, self.deadline.load(relaxed));
            let restart = |epoch| {
                submission.restart(epoch)?;
                self.checked.fetch_max(number, relaxed);
                Ok(())
            };
            let describe = |host: &_| {
                status::describe(host, device, deadline, retryable, self.state.shared_gpu())
            };
            // Another thread may have taken it meanwhile.
            let Some(failure) = self.timeline.take_failure(number, describe, restart) else {
                return Ok(());
            };
            if is_foreign {
                _replaced = submission.publish_failure(&failure);
            }
            Err(failure)
        })
    }

    /// Destroys an idle stream as its drop would, and says what went wrong.
    pub(super) fn close(&mut self) -> Result<()> {
        self.stream.close()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // Only a failed wait for one of the library's own streams leaves it unfinished. A forked child
        // may not have the status record mapped.
        if self.reached() >= self.submitted() && self.context().cuda().check_process().is_ok() {
            self.bequeath_failure();
            self.spare_timelines
                .give_back(&self.timeline, self.submitted());
        }
    }
}

impl Submission<'_> {
    /// Makes driver calls on the stream, with its context current.
    pub(crate) fn call(
        &self,
        calls: impl FnOnce(&Api, CUstream) -> Result<(), CallError>,
    ) -> Result<()> {
        let _entered = self.queue.context().enter_to_queue()?;
        self.call_without_context(calls)
    }

    /// For a call that takes its context from the stream.
    #[inline]
    pub(crate) fn call_without_context(
        &self,
        calls: impl FnOnce(&Api, CUstream) -> Result<(), CallError>,
    ) -> Result<()> {
        Ok(calls(self.queue.context().cuda(), self.queue.raw())?)
    }

    /// Notes that this operation must not be run twice, so that no failure calls for a retry.
    #[inline]
    pub(crate) fn mark_unrepeatable(&self) {
        match self.capture() {
            Some(capture) => capture.is_unrepeatable.store(true, Ordering::Relaxed),
            None => (self.queue.unrepeatable).store(self.number, Ordering::Relaxed),
        }
    }

    /// Notes that this operation may fail the stream.
    #[inline]
    pub(crate) fn mark_fallible(&self) {
        if self.member.is_none() {
            self.queue.fallible.store(self.number, Ordering::Relaxed);
        }
    }

    /// The last operation that may fail, unless the stream has reported on it already.
    pub(super) fn last_unchecked(&self) -> Option<u64> {
        let fallible = self.queue.fallible.load(Ordering::Relaxed);
        (fallible > self.queue.checked.load(Ordering::Relaxed)).then_some(fallible)
    }

    /// Whether earlier work of the stream may be waiting for a peer.
    pub(crate) fn follows_peer_wait(&self) -> bool {
        self.queue.last_peer_wait() > self.queue.reached()
    }
}
