//! The driver's stream, with a count of the work queued on it and of the work finished.

use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use cuda_sys_134::{Api, CUevent, CUevent_flags, CUstream, CallError};

use super::status::{Status, StatusView, Upstream};
use super::tracked::Tracked;
use crate::context::{Builtin, Context, Entry, Owned, Scope, Shape};
use crate::driver::{Backoff, Timeline, lock, try_lock};
use crate::error::{Code, Error, Result};

/// It is dropped only when idle: a busy one is parked with the reaper.
// Aligned so that two streams never write the same cache line.
#[repr(align(128))]
pub(crate) struct Queue {
    /// Covers the note of a use and the call that queues it, so numbers follow stream order. In a
    /// green context, that context's lock stands in for it.
    order: Mutex<()>,
    /// The number of the last operation that the driver has been given.
    submitted: AtomicU64,
    /// The number of the last operation known to have finished.
    completed: AtomicU64,
    /// The number of the last operation that would do harm if it were repeated.
    unrepeatable: AtomicU64,
    /// The number up to which failures have been looked for.
    checked: AtomicU64,
    /// An event, and the number that it follows. It lets a stream that is never idle free memory.
    checkpoint: Mutex<Checkpoint>,
    stream: Owned<CUstream>,
    pub(super) status: Arc<Status>,
    pub(super) upstream: Upstream,
    pub(crate) context: Arc<Context>,
}

struct Checkpoint {
    event: Owned<CUevent>,
    follows: u64,
}

/// The right to queue one operation's calls.
pub(crate) struct Turn<'a> {
    queue: &'a Queue,
    number: u64,
}

impl Queue {
    pub(crate) fn new(context: Arc<Context>, scope: &Arc<Scope>) -> Result<Arc<Self>> {
        let stream = scope.create_stream()?;
        let event = create_event(scope, CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
        Ok(Arc::new(Self {
            order: Mutex::new(()),
            submitted: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            unrepeatable: AtomicU64::new(0),
            checked: AtomicU64::new(0),
            upstream: Upstream::default(),
            checkpoint: Mutex::new(Checkpoint { event, follows: 0 }),
            stream,
            status: Arc::new(Status::new(&context)?),
            context,
        }))
    }

    #[inline]
    pub(crate) fn scope(&self) -> &Arc<Scope> {
        self.stream.scope()
    }

    #[inline]
    fn order(&self) -> &Mutex<()> {
        self.scope().gate().unwrap_or(&self.order)
    }

    /// Returns when any operation that is being queued now has been.
    pub(super) fn settle(&self) {
        drop(lock(self.order()));
    }

    /// Queues one operation, and keeps `operands` from being freed before it has finished.
    #[inline]
    pub(crate) fn enqueue<'a, R>(
        self: &Arc<Self>,
        operands: impl IntoIterator<Item = &'a Tracked>,
        calls: impl FnOnce(&Turn<'_>) -> Result<R>,
    ) -> Result<R> {
        let _order = lock(self.order());
        let number = self.submitted.load(Ordering::Relaxed) + 1;
        for operand in operands {
            operand.note(self, number)?;
        }
        let outcome = calls(&Turn {
            queue: self,
            number,
        });
        // After a failure too, since an earlier call of the same operation may have been queued.
        self.submitted.store(number, Ordering::Release);
        outcome
    }

    pub(super) fn submitted(&self) -> u64 {
        self.submitted.load(Ordering::Acquire)
    }

    /// Whether operation `number` has finished. It never blocks.
    pub(super) fn has_finished(&self, number: u64) -> bool {
        if self.reached() < number {
            self.poll();
        }
        self.reached() >= number
    }

    /// Whether all work has finished, as the driver says now.
    pub(super) fn is_idle(&self) -> Result<bool> {
        self.query(&*self.scope().enter()?)
    }

    fn query(&self, cuda: &Api) -> Result<bool> {
        let submitted = self.submitted();
        // SAFETY: the stream is live.
        let idle = is_ready(unsafe { cuda.cuStreamQuery(self.stream.raw()) })?;
        if idle {
            self.completed.fetch_max(submitted, Ordering::AcqRel);
        }
        Ok(idle)
    }

    /// Waits for work that touches the caller's own memory, which cannot be leaked. If the wait
    /// fails, this still returns only when the driver no longer calls the stream busy.
    pub(crate) fn wait_out(&self) -> Result<()> {
        self.wait().inspect_err(|_| {
            let backoff = Backoff::start();
            while matches!(self.is_idle(), Ok(false)) {
                backoff.pause();
            }
        })
    }

    /// Reports a failure of this stream's own, after a wait for the operations up to `number`.
    pub(super) fn report(&self, number: u64) -> Result<()> {
        let checked = self.checked.fetch_max(number, Ordering::Relaxed);
        self.status
            .report(self.unrepeatable.load(Ordering::Relaxed) <= checked)
    }

    /// Destroys an idle stream as its drop would, and says what went wrong.
    pub(super) fn close(&mut self) -> Result<()> {
        self.stream.close()
    }

    /// Finds out how far the stream has come, even if it is never idle.
    fn advance(&self, cuda: &Api) -> Result<()> {
        if self.query(cuda)? {
            return Ok(());
        }
        // Whoever holds the lock is doing the same work.
        let Some(mut checkpoint) = try_lock(&self.checkpoint) else {
            return Ok(());
        };
        let event = checkpoint.event.raw();
        if checkpoint.follows > self.reached() {
            // SAFETY: the event is live.
            if !is_ready(unsafe { cuda.cuEventQuery(event) })? {
                return Ok(());
            }
            self.completed
                .fetch_max(checkpoint.follows, Ordering::AcqRel);
        }
        let submitted = self.submitted();
        if submitted > checkpoint.follows {
            // SAFETY: the event and the stream are live, and of one context.
            unsafe { cuda.cuEventRecord(event, self.stream.raw()) }?;
            checkpoint.follows = submitted;
        }
        Ok(())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.status.retire();
    }
}

impl Timeline for Queue {
    fn reached(&self) -> u64 {
        self.completed.load(Ordering::Acquire)
    }

    fn poll(&self) {
        // An error proves nothing finished, so it only leaves the count where it was.
        if self.reached() < self.submitted()
            && let Some(Ok(cuda)) = self.scope().try_enter()
        {
            let _ = self.advance(&cuda);
        }
    }

    fn wait(&self) -> Result<()> {
        let submitted = self.submitted();
        if self.scope().gate().is_some() {
            // A blocking wait would keep every other thread out of the green context.
            let backoff = Backoff::start();
            loop {
                self.advance(&*self.scope().enter()?)?;
                if self.reached() >= submitted {
                    return Ok(());
                }
                backoff.pause();
            }
        }
        let cuda = self.scope().enter()?;
        // SAFETY: the stream is live.
        unsafe { cuda.cuStreamSynchronize(self.stream.raw()) }?;
        self.completed.fetch_max(submitted, Ordering::AcqRel);
        Ok(())
    }
}

impl Turn<'_> {
    /// Makes driver calls on the stream, with its context current.
    pub(crate) fn call(
        &self,
        calls: impl FnOnce(&Api, CUstream) -> Result<(), CallError>,
    ) -> Result<()> {
        let _entered = self.queue.scope().enter_gated()?;
        self.call_without_context(calls)
    }

    /// For a launch, which takes its context from the stream.
    #[inline]
    pub(crate) fn call_without_context(
        &self,
        calls: impl FnOnce(&Api, CUstream) -> Result<(), CallError>,
    ) -> Result<()> {
        Ok(calls(self.queue.scope().cuda(), self.queue.stream.raw())?)
    }

    /// Notes that this operation must not be run twice, so that no failure calls for a retry.
    #[inline]
    pub(crate) fn mark_unrepeatable(&self) {
        self.queue
            .unrepeatable
            .store(self.number, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn status(&self) -> StatusView {
        self.queue.status.view()
    }

    /// # Safety
    ///
    /// The shape and the argument are what `kernel` expects, and the argument names only memory of
    /// this operation's operands.
    #[inline]
    pub(crate) unsafe fn launch<A>(&self, kernel: Entry, shape: Shape, argument: &A) -> Result<()> {
        let status = self.status();
        let mut arguments = [
            ptr::from_ref(&status).cast_mut().cast(),
            ptr::from_ref(argument).cast_mut().cast(),
        ];
        let Shape {
            blocks,
            threads,
            shared_bytes,
        } = shape;
        // SAFETY: the caller vouches for the launch, and the driver only reads the arguments.
        self.call_without_context(|cuda, stream| unsafe {
            cuda.cuLaunchKernel(
                kernel.0.0.cast(),
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared_bytes,
                stream,
                arguments.as_mut_ptr(),
                ptr::null_mut(),
            )
        })
    }

    /// Orders later pointer accesses after the fabric operations that came before.
    pub(crate) fn acquire_from_fabric(&self) -> Result<()> {
        self.fence(Builtin::Acquire)
    }

    /// Orders earlier pointer writes before the fabric operations that come after.
    pub(crate) fn release_to_fabric(&self) -> Result<()> {
        self.fence(Builtin::Release)
    }

    fn fence(&self, builtin: Builtin) -> Result<()> {
        let kernel = self.queue.context.kernels.get(builtin)?;
        // SAFETY: the fence kernels take no argument and touch no memory.
        unsafe { self.launch(kernel, Shape::ONE_THREAD, &()) }
    }
}

pub(super) fn create_event(scope: &Arc<Scope>, flags: CUevent_flags) -> Result<Owned<CUevent>> {
    let mut raw = ptr::null_mut();
    // SAFETY: the pointer is to a live handle, and an event may be destroyed at any time.
    unsafe {
        scope.enter()?.cuEventCreate(&mut raw, flags.0)?;
        Ok(Owned::new(scope, raw, Api::cuEventDestroy))
    }
}

/// Reads the answer of a query, in which "not ready" is no error.
pub(super) fn is_ready(answer: Result<(), CallError>) -> Result<bool> {
    match answer {
        Ok(()) => Ok(true),
        Err(CallError::Failed { code, .. }) if Code(code.0) == Code::NOT_READY => Ok(false),
        Err(error) => Err(Error::from(error)),
    }
}
