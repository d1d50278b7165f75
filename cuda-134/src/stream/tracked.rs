//! A resource that knows which streams use it, and so is freed only after their work.
//!
//! This is what makes it safe to drop a buffer, an endpoint or a module under queued work:
//!
//! 1. Every operation names its operands to [`Queue::enqueue`], which gives it the stream's next
//!    number. Each operand's [`Tracked`] notes that number for that stream, before the driver is called.
//! 2. The caller borrows each operand until then, so no `Tracked` can be dropped in between.
//! 3. When a `Tracked` is dropped, it hands its resource to the driver's reaper with each stream's
//!    last number. The reaper frees it when every one of those operations has finished.
//!
//! A captured operation has no number. Its graph [holds](super::holds) the operands instead.
//!
//! Forgetting a `Tracked` leaks its resource. The same numbers tell the host what to wait for before it
//! touches the resource itself, and whether a stream's failure has reached it.

#[cfg(feature = "async")]
pub(super) mod awaited;

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use cuda_sys_134::{CUevent, CUevent_flags, CUevent_wait_flags};

use super::capture::Capture;
use super::checkpoints::{create_event, is_ready};
use super::holds::{Hold, Holds};
use super::queue::{Queue, Submission};
use super::timeline::{ANY_RETIRED, Timeline};
use super::unreplayable::Unreplayable;
use super::uses::{Exclusion, Refusal, Use, Uses};
use crate::context::OwnedHandle;
use crate::driver::{Driver, Kept, QueuedWork, Resource};
use crate::error::{Error, ErrorKind, Result};

/// A resource, with the number of each stream's last operation on it.
pub(crate) struct Tracked {
    uses: Uses<Arc<Timeline>>,
    holds: Holds,
    /// Follows the work that initialises the resource, if the host has not waited for that.
    initialised: OnceLock<Arc<OwnedHandle<CUevent>>>,
    /// None once it has gone to the reaper.
    resource: Option<Box<dyn Resource>>,
    driver: Driver,
}

/// A resource that an operation uses.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    tracked: &'a Tracked,
    /// Whether it is left stale if the operation fails or is skipped.
    is_written: bool,
}

impl Operand<'_> {
    /// Notes that operation `number` of `queue` uses it. The caller holds that queue's lock.
    #[inline(always)]
    pub(super) fn note(self, queue: &Queue, number: u64) -> Result<()> {
        let tracked = self.tracked;
        let first_use = move || tracked.first_use(queue);
        (tracked.uses).note(queue.key, number, self.is_written, first_use)
    }

    /// Has the graph of `capture` hold it, for an operation of `queue`. The caller holds that queue's lock.
    #[cold]
    pub(super) fn hold(self, queue: &Queue, capture: &Arc<Capture>) -> Result<()> {
        let (tracked, graphs) = (self.tracked, &queue.captures.gpu.graphs);
        let hold = Hold {
            capture: Arc::clone(capture),
            is_written: self.is_written,
        };
        tracked
            .holds
            .add(graphs, hold, || tracked.uses.check_free())?;
        let Some(event) = tracked.initialised.get() else {
            return Ok(());
        };
        let cuda = queue.context().enter_gated()?;
        // Another green context's event can be queried only under that context's lock.
        let can_ask =
            event.context().gate().is_none() || Arc::ptr_eq(event.context(), queue.context());
        // SAFETY: the event is live.
        if can_ask && is_ready(unsafe { cuda.cuEventQuery(event.raw()) })? {
            return Ok(());
        }
        // The host must not wait for the initialisation, so the graph does.
        graphs.keep(capture.key, Kept(Arc::clone(event)));
        let external = CUevent_wait_flags::CU_EVENT_WAIT_EXTERNAL.0;
        // SAFETY: the stream is live and capturing, and the graph keeps the event.
        Ok(unsafe { cuda.cuStreamWaitEvent(queue.raw(), event.raw(), external) }?)
    }
}

impl Tracked {
    pub(crate) fn new(driver: &Driver, resource: impl Resource) -> Self {
        Self {
            uses: Uses::new(),
            holds: Holds::default(),
            initialised: OnceLock::new(),
            resource: Some(Box::new(resource)),
            driver: driver.clone(),
        }
    }

    /// It as the operand of an operation that may write it.
    #[inline]
    pub(crate) fn written(&self) -> Operand<'_> {
        self.operand(true)
    }

    /// It as the operand of an operation that leaves its contents alone.
    #[inline]
    pub(crate) fn read(&self) -> Operand<'_> {
        self.operand(false)
    }

    #[inline]
    pub(crate) fn operand(&self, is_written: bool) -> Operand<'_> {
        Operand {
            tracked: self,
            is_written,
        }
    }

    /// Counts the operation that has just made the resource as its first use. That operation is not
    /// captured, and nothing else has seen the resource.
    pub(crate) fn note_made_by(&self, submission: &Submission<'_>) {
        let noted = self.read().note(submission.queue, submission.number);
        noted.expect("a new resource has no view, and nothing to wait for");
    }

    /// Makes each stream, when it first uses this, wait for the work that `queue` has now. It is
    /// called once, before any other stream can see the resource.
    pub(crate) fn first_use_follows(&self, queue: &Queue) -> Result<()> {
        let context = queue.context();
        let cuda = context.enter()?;
        let event = create_event(&cuda, context, CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
        // SAFETY: the event and the stream are live, and of one context.
        unsafe { cuda.cuEventRecord(event.raw(), queue.raw()) }?;
        self.initialised.get_or_init(|| Arc::new(event));
        Ok(())
    }

    /// As [`first_use_follows`](Self::first_use_follows), for a stream that a user has. `work` is one
    /// operation of it, which no failure stops. It is refused if the stream is being captured.
    pub(crate) fn initialise(
        &self,
        queue: &Queue,
        work: impl FnOnce(&Submission<'_>) -> Result<()>,
    ) -> Result<()> {
        let (context, flags) = (queue.context(), CUevent_flags::CU_EVENT_DISABLE_TIMING);
        let event = create_event(&*context.enter()?, context, flags)?;
        queue.enqueue_eager(&Unreplayable::HOST_COPY, [self.read()], |submission| {
            work(submission)?;
            // SAFETY: the event and the stream are live, and of one context.
            submission.call(|cuda, stream| unsafe { cuda.cuEventRecord(event.raw(), stream) })
        })?;
        self.initialised.get_or_init(|| Arc::new(event));
        Ok(())
    }

    /// A later stream on the same timeline needs no wait: the first has finished its own by then.
    fn first_use(&self, queue: &Queue) -> Result<Arc<Timeline>> {
        if let Some(event) = self.initialised.get() {
            let cuda = queue.context().enter_to_queue()?;
            // SAFETY: the stream and the event are live, and the caller holds the queue's lock.
            unsafe { cuda.cuStreamWaitEvent(queue.raw(), event.raw(), 0) }?;
        }
        Ok(Arc::clone(&queue.timeline))
    }

    /// Keeps new work off it while the result lives, and waits for the work that uses it. It fails if
    /// that work has left it stale.
    pub(crate) fn exclude(&self) -> Result<Exclusion<'_>> {
        let exclusion = self.uses.exclude();
        self.settle()?;
        self.check_contents()?;
        Ok(exclusion)
    }

    /// Keeps new work off it for good. Work that is queued already may still be running.
    pub(crate) fn revoke(&self) {
        self.uses.revoke();
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        match self.uses.is_revoked() {
            true => Err(Refusal::Revoked.into()),
            false => Ok(()),
        }
    }

    /// Fails if a live graph holds it.
    pub(crate) fn require_no_graph(&self) -> Result<()> {
        (self.holds.require_no_graph(&self.driver.reaper().graphs)).map(drop)
    }

    /// Waits for the work that uses it, including any that an exclusion came too late to refuse. It
    /// fails if a live graph holds it.
    pub(crate) fn settle(&self) -> Result<()> {
        self.driver.cuda().check_process()?;
        let holds = self.holds.require_no_graph(&self.driver.reaper().graphs)?;
        for (queue, number) in holds.iter().filter_map(|hold| hold.capture.last_use()) {
            queue.wait_for_use(number)?;
        }
        self.live_uses().try_for_each(|(queue, entry)| {
            queue.wait_for_submission();
            queue.wait_for_use(entry.last())
        })
    }

    /// The entries whose timelines have a stream. Any other has finished all its work.
    fn live_uses(&self) -> impl Iterator<Item = (Arc<Queue>, &Use<Arc<Timeline>>)> {
        let entries = self.uses.entries_for_host();
        entries.filter_map(|entry| Some((entry.stream.queue()?, entry)))
    }

    /// Waits for the work that uses it, and fails as [`check`](Self::check) does.
    pub(crate) fn wait(&self) -> Result<()> {
        self.settle()?;
        self.check()
    }

    /// Fails if a failure that no stream has reported yet has reached any work that used it.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_up_to(Use::last)?;
        self.check_replays(|_| true)
    }

    /// The same for the work that was to write it, and so has left it stale.
    pub(crate) fn check_contents(&self) -> Result<()> {
        self.check_up_to(Use::last_write)?;
        self.check_replays(|hold| hold.is_written)
    }

    fn check_replays(&self, matters: fn(&Hold) -> bool) -> Result<()> {
        let holds = self.holds.list();
        let Some(hold) = holds.iter().find(|hold| matters(hold) && hold.has_failed()) else {
            return Ok(());
        };
        let (timeline, graphs) = (&hold.capture.timeline, &self.driver.reaper().graphs);
        // As below, it reports once what no stream is left to report.
        if timeline.is_abandoned() && !graphs.is_live(hold.capture.key) && hold.has_finished() {
            self.holds.remove(hold);
        }
        Err(timeline.upstream_error())
    }

    fn check_up_to(&self, operation: fn(&Use<Arc<Timeline>>) -> u64) -> Result<()> {
        self.uses.entries_for_host().try_for_each(|entry| {
            let (timeline, number) = (&entry.stream, operation(entry));
            if timeline
                .unreported_failure()
                .is_none_or(|first| first > number)
            {
                return Ok(());
            }
            // No stream is left to report it, so each resource that it reached reports it once.
            if timeline.is_abandoned()
                && timeline
                    .queue()
                    .is_none_or(|queue| queue.has_finished(entry.last()))
            {
                entry.clear();
            }
            Err(timeline.upstream_error())
        })
    }

    /// Follows the queuing of an operation that replaces all of its contents. What the failures of
    /// streams that are gone had left stale is then no longer there.
    #[inline]
    pub(crate) fn note_overwritten(&self) {
        if ANY_RETIRED.load(Ordering::Relaxed) {
            self.forget_retired();
        }
    }

    #[cold]
    fn forget_retired(&self) {
        // The operation may only have been captured.
        if self.holds.has_graph(&self.driver.reaper().graphs) {
            return;
        }
        for hold in self.holds.list() {
            if hold.capture.timeline.is_retired() {
                self.holds.remove(&hold);
            }
        }
        for entry in self.uses.entries_for_host() {
            if entry.stream.is_retired() {
                entry.clear();
            }
        }
    }

    /// As [`wait`](Self::wait), and frees it. After a failed wait it is parked instead.
    pub(crate) fn close(mut self) -> Result<()> {
        self.settle()?;
        let checked = self.check();
        let (resource, reaper) = (self.resource.take(), self.driver.reaper());
        reaper.reap(None);
        checked.and(resource.map_or(Ok(()), |resource| reaper.close(resource)))
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Excluded(views) => ErrorKind::Viewed { views },
            Refusal::Revoked => ErrorKind::Closed,
        }
        .into()
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        let Some(resource) = self.resource.take() else {
            return;
        };
        let holds = self.holds.list();
        let replays = holds.iter().filter_map(|hold| hold.capture.last_use());
        let unfinished = (self.live_uses().map(|(queue, entry)| (queue, entry.last())))
            .chain(replays)
            .filter(|(queue, number)| !queue.has_finished(*number))
            .map(|(queue, number)| (queue as Arc<dyn QueuedWork>, number));
        let graphs = holds.iter().map(|hold| hold.capture.key);
        self.driver
            .reaper()
            .free_after(resource, graphs, unfinished);
    }
}
