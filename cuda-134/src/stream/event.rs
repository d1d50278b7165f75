//! Points in a stream, to wait for or to time.

#[cfg(feature = "async")]
mod awaited;

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cuda_sys_134::{Api, CUevent, CUevent_flags};

use super::capture::{Answer, Capture};
use super::checkpoints::{create_event, is_ready};
use super::status::UpstreamView;
use super::timeline::{Timeline, Verdict};
use super::{ReleaseFirst, Stream, Tracked, Unreplayable};
use crate::context::{Builtin, OwnedHandle, Shape};
use crate::device::Device;
use crate::driver::{Backoff, lock};
use crate::error::{ErrorKind, Operation, Result};
use crate::profiling::mark;

/// The point that a stream had been queued up to. It completes when that work has finished.
///
/// ```
/// # use cuda_134::{Driver, sim::Machine};
/// # let device = Driver::simulated(&Machine::gb200())?.device(0)?;
/// let stream = device.stream()?;
/// stream.fill(&device.alloc::<u8>(1024)?, 1)?;
/// let filled = stream.record()?;
/// filled.synchronize()?;
/// assert!(filled.is_complete()?);
/// # Ok::<(), cuda_134::Error>(())
/// ```
pub struct Event {
    /// Shared with the futures that wait for it.
    event: Arc<OwnedHandle<CUevent>>,
    timed: bool,
    /// Its stream's timeline, and the same as an operand for the streams that wait for it.
    timeline: Arc<Timeline>,
    tracked_timeline: Arc<Tracked>,
    /// Keeps the timeline from forgetting which of its operations failed.
    _memory: Arc<()>,
    /// Its own number in that timeline.
    number: u64,
    /// The last operation before it that may fail, unless the stream had reported on all of those.
    unchecked: Option<u64>,
    /// The capture that it was recorded in. It then marks a point in a graph, and never completes.
    capture: Option<Arc<Capture>>,
    /// The timeline's count of that name when it was recorded.
    foreign_reports: u64,
    /// Whether it may follow a failed replay of another library's graph. That has no number, so any
    /// failure counts that is known when the host first sees this complete.
    follows_foreign_failure: Arc<OnceLock<bool>>,
    device: Device,
}

impl Stream {
    /// Marks the end of the work queued so far.
    #[doc(alias = "cuEventRecord")]
    pub fn record(&self) -> Result<Event> {
        self.record_with(CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    /// As [`record`](Self::record), with the timestamp that [`Event::elapsed_since`] needs.
    pub fn record_timed(&self) -> Result<Event> {
        self.record_with(CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn record_with(&self, flags: CUevent_flags) -> Result<Event> {
        let context = self.queue.context();
        let event = create_event(&*context.enter()?, context, flags)?;
        self.record_into(Arc::new(event), flags == CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn record_into(&self, event: Arc<OwnedHandle<CUevent>>, timed: bool) -> Result<Event> {
        mark!("record");
        let memory = Arc::clone(&self.queue.timeline.events);
        let foreign_reports = self.queue.timeline.foreign_reports.load(Ordering::Relaxed);
        let (number, unchecked, capture) = self.queue.enqueue([], |submission| {
            let capture = submission.capture().cloned();
            submission.fences().forget_acquire();
            submission.make_owed_release()?;
            if capture.is_none() {
                submission.raise_floor()?;
            }
            // SAFETY: the event and the stream are live, and of one context.
            submission.call(|cuda, stream| unsafe { cuda.cuEventRecord(event.raw(), stream) })?;
            Ok((submission.number, submission.last_unchecked(), capture))
        })?;
        Ok(Event {
            event,
            timed,
            timeline: Arc::clone(&self.queue.timeline),
            tracked_timeline: Arc::clone(&self.timeline),
            _memory: memory,
            number,
            unchecked,
            capture,
            foreign_reports,
            follows_foreign_failure: Arc::default(),
            device: self.device.clone(),
        })
    }

    /// Makes later work wait for `event`, which may be of another GPU. The host does not wait.
    ///
    /// If the work before the event has failed, this stream fails too, so stale data is never passed on. Where
    /// that stream had transfers or signal waits under way, it takes a one-thread kernel.
    ///
    /// A wait for an event of an open [capture](crate::graph) forks that capture to this stream, or
    /// joins two of its branches.
    #[doc(alias = "cuStreamWaitEvent")]
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        mark!("wait_event of GPU {}", event.device.ordinal());
        self.device.check_driver(Operation::Wait, &event.device)?;
        self.device.cuda().check_process()?;
        if let Some(capture) = &event.capture {
            return self.wait_captured(event, capture);
        }
        // A stream has its own failures already. Its timeline may have had another stream before it.
        let is_own = Arc::ptr_eq(&event.timeline, &self.queue.timeline)
            && event.number > self.queue.inherited;
        let upstream = event.upstream_view(&self.device).filter(|_| !is_own);
        let record = upstream.map(|_| event.tracked_timeline.read());
        self.queue
            .enqueue_eager(&Unreplayable::OUTSIDE_EVENT, record, |submission| {
                self.queue.fences.forget_acquire();
                // Work that may fail is the only kind that may be waiting for a peer.
                if upstream.is_some() {
                    submission.mark_peer_wait();
                    submission.checkpoint_earlier_work()?;
                }
                // SAFETY: both are live and of one driver, and the event may be destroyed afterwards.
                submission.call(|cuda, stream| unsafe {
                    cuda.cuStreamWaitEvent(stream, event.event.raw(), 0)
                })?;
                let Some(upstream) = upstream else {
                    return Ok(());
                };
                let inherit = self.queue.state.kernels.get(Builtin::Inherit)?;
                // SAFETY: the kernel only reads the other stream's record, which the queue keeps.
                unsafe {
                    submission.launch(inherit, Shape::ONE_THREAD, ReleaseFirst::Never, &upstream)
                }
            })
    }

    /// The wait for an event that was recorded in `capture`. Each branch of a graph has the same
    /// status, so there is no failure to inherit.
    fn wait_captured(&self, event: &Event, capture: &Arc<Capture>) -> Result<()> {
        if self.device != event.device {
            return Err(Unreplayable::OTHER_GPU.into());
        }
        capture.check_thread()?;
        let answer = event.timeline.queue().map(|queue| {
            let _order = lock(queue.order());
            queue.ask()
        });
        if !matches!(answer.transpose()?, Some(Answer::Capturing { id, .. }) if id == capture.id) {
            return Err(Unreplayable::ENDED_EVENT.into());
        }
        // SAFETY: both are live and of one driver, and the event may be destroyed afterwards.
        let wait =
            |cuda: &Api, stream| unsafe { cuda.cuStreamWaitEvent(stream, event.event.raw(), 0) };
        self.queue
            .enqueue([], |submission| match submission.capture() {
                Some(own) if own.id != capture.id => Err(Unreplayable::OUTSIDE_EVENT.into()),
                Some(_) => {
                    submission.fences().forget_acquire();
                    submission.call(wait)
                }
                None => {
                    submission.enter_capture(wait)?;
                    self.queue.join(Arc::clone(capture));
                    Ok(())
                }
            })
    }

    /// Makes later work wait for all that is queued on `other` now. The host does not wait.
    pub fn wait_for(&self, other: &Stream) -> Result<()> {
        self.device.check_driver(Operation::Wait, &other.device)?;
        let spare = lock(&other.spare_event).take();
        let event =
            spare.map_or_else(|| other.record(), |spare| other.record_into(spare, false))?;
        self.wait_event(&event)?;
        // A wait is for the event as it was then, so it can be recorded again at once. Another
        // thread's spare is destroyed outside the lock.
        let _surplus = lock(&other.spare_event).replace(event.event);
        Ok(())
    }
}

impl Event {
    /// Waits until it completes.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Upstream`] if the work before it failed, and its stream had not yet reported that
    /// when the event was recorded. The answer never changes, whatever later work does.
    #[doc(alias = "cuEventSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        mark!("synchronize an event");
        self.check_eager()?;
        let context = self.event.context();
        if context.gate().is_some() {
            // A blocking wait would keep every other thread out of the green context.
            let backoff = Backoff::start();
            while !self.query()? {
                backoff.pause();
            }
        } else {
            // SAFETY: the event is live.
            unsafe { context.enter()?.cuEventSynchronize(self.event.raw()) }?;
        }
        let outcome = self.completed();
        self.device.driver().reaper().free_held_back();
        outcome
    }

    /// Whether it has completed. It never waits for the GPU. If so, failures are returned as by
    /// [`synchronize`](Self::synchronize).
    #[doc(alias = "cuEventQuery")]
    pub fn is_complete(&self) -> Result<bool> {
        self.check_eager()?;
        let complete = self.query()?;
        if complete {
            self.completed()?;
        } else {
            self.device
                .driver()
                .reaper()
                .reap_without_blocking(Some(self.device.raw()), None);
        }
        Ok(complete)
    }

    /// Waits for both events, and gives the GPU's time from `start` to this one, or zero if `start`
    /// came later. Both are from [`Stream::record_timed`], on one GPU, and in one green context
    /// or in none.
    #[doc(alias = "cuEventElapsedTime")]
    pub fn elapsed_since(&self, start: &Event) -> Result<Duration> {
        self.device.check_same(Operation::Wait, &start.device)?;
        if !(self.timed && start.timed && Arc::ptr_eq(self.event.context(), start.event.context()))
        {
            return Err(ErrorKind::Unsupported {
                feature: "the time between two events",
                reason: "both must come from `record_timed`, in one green context or in none"
                    .to_owned(),
            }
            .into());
        }
        start.synchronize()?;
        self.synchronize()?;
        let mut milliseconds = 0.0;
        let cuda = self.event.context().enter()?;
        // SAFETY: the events are live, and the pointer is to a live float.
        unsafe { cuda.cuEventElapsedTime(&mut milliseconds, start.event.raw(), self.event.raw()) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    /// For a stream of `waiter` that waits for it: how to find out whether the work before it failed.
    /// There is none if that work is known to have succeeded.
    fn upstream_view(&self, waiter: &Device) -> Option<UpstreamView> {
        let (timeline, operation) = (&self.timeline, self.unchecked?);
        match timeline.verdict(operation) {
            Verdict::Succeeded => None,
            // With no stamp to read, the kernel fails outright.
            Verdict::Failed => Some(UpstreamView::default()),
            Verdict::Unknown { epoch } => Some(UpstreamView {
                stamp: timeline.record.stamp_address(*waiter == self.device),
                epoch,
                operation,
            }),
        }
    }

    fn check_eager(&self) -> Result<()> {
        match self.capture {
            Some(_) => Err(Unreplayable::CAPTURED_EVENT.into()),
            None => Ok(()),
        }
    }

    fn query(&self) -> Result<bool> {
        // SAFETY: the event is live.
        is_ready(unsafe { self.event.context().enter()?.cuEventQuery(self.event.raw()) })
    }

    /// Follows its completion: frees what that has made idle, and gives any failure.
    fn completed(&self) -> Result<()> {
        self.timeline.settle(self.number);
        let queue = self.timeline.queue();
        if let Some(queue) = &queue {
            queue.note_finished(self.number);
        }
        let has_foreign_failure = *self.follows_foreign_failure.get_or_init(|| {
            queue.is_some_and(|queue| queue.has_foreign_failure())
                || self.timeline.foreign_reports.load(Ordering::Relaxed) != self.foreign_reports
        });
        self.device
            .driver()
            .reaper()
            .reap_without_blocking(Some(self.device.raw()), Some(self.timeline.key));
        match self.unchecked.map(|number| self.timeline.verdict(number)) {
            Some(Verdict::Failed) => Err(self.timeline.upstream_error()),
            _ if has_foreign_failure => Err(self.timeline.upstream_error()),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("device", &self.device)
            .field("timed", &self.timed)
            .finish_non_exhaustive()
    }
}
