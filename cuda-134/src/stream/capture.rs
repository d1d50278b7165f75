//! Stream capture: finds out whether a stream is being captured into a CUDA graph, and by whom.
//!
//! One mechanism serves [`Stream::capture`](super::Stream::capture) and another library's capture of a
//! shared stream. A stream that may be capturing asks the driver before each operation. If it is, the
//! operation gets no number, since it does not run now. Its operands are [held](super::holds) by the
//! graph instead, and its kernels are given the status of the capture's **home**: the first stream of
//! ours that the capture met on that GPU. So a failure on any branch stops them all, and is the home's
//! to report. [`replay`](super::replay) has the rest.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, Weak};
use std::thread::{self, ThreadId};

use cuda_sys_134::{
    Api, CUgraph, CUstream, CUstreamCaptureMode, CUstreamCaptureStatus as Status,
    CUuserObject_flags, CUuserObjectRetain_flags, CallError,
};

use super::fences::Fences;
use super::foreign_replays::ForeignReplays;
use super::timeline::Timeline;
use super::{Queue, SharedStreams, Submission, Unreplayable};
use crate::context::{Builtin, OwnedHandle};
use crate::device::{Device, Slot};
use crate::driver::{GraphKey, Graphs, Kept, Lifeline, lock};
use crate::error::{Code, Error, Result};

/// One GPU's part of a capture, and later of the graph that it has become.
pub(crate) struct Capture {
    /// The driver's id of the capture.
    pub(super) id: u64,
    pub(crate) key: GraphKey,
    pub(super) captor: Captor,
    /// The home's timeline. The graph keeps the home itself.
    pub(super) timeline: Arc<Timeline>,
    /// The operation number that its kernels are given: the home's next when the capture began.
    pub(super) number: u64,
    /// The home's last operation that replays it, or 0. Another library's replays have no number.
    pub(super) last_replay: AtomicU64,
    /// Whether it may wait for a peer.
    pub(super) waits: AtomicBool,
    /// Whether it would do harm if it were repeated.
    pub(super) is_unrepeatable: AtomicBool,
}

/// Who makes a capture.
pub(super) enum Captor {
    /// `Stream::capture`, on this thread.
    Ours(ThreadId),
    /// Another library. The reference can be upgraded for as long as its graph lives.
    Foreign(Weak<()>),
}

/// One stream's part in a capture.
pub(super) struct Member {
    pub(super) capture: Arc<Capture>,
    /// The state of the fences along its branch of the graph.
    pub(super) fences: Fences,
}

/// What a stream knows of captures.
pub(super) struct CaptureState {
    /// Whether it may be capturing: it has entered a capture, or another library has its handle. It
    /// is set under the stream's lock and `queries`.
    must_ask: AtomicBool,
    /// Read-locked from the check that the stream is not capturing to the query that would spoil a capture.
    queries: RwLock<()>,
    /// Its part in the capture that it was last found in.
    member: Mutex<Option<Arc<Member>>>,
    /// Whether it has ever been the home of a graph.
    pub(super) has_graphs: AtomicBool,
    /// Whether one of those was another library's.
    pub(super) has_foreign_graphs: AtomicBool,
    pub(super) gpu: Arc<GpuCaptures>,
    pub(super) shared: Arc<SharedStreams>,
}

/// The captures that one GPU's streams have met.
pub(super) struct GpuCaptures {
    pub(super) graphs: Arc<Graphs>,
    by_id: Mutex<HashMap<u64, Weak<Capture>>>,
    pub(super) foreign: ForeignReplays,
}

/// The driver's word on a stream.
#[derive(Clone, Copy)]
pub(super) enum Answer {
    Eager,
    Capturing {
        id: u64,
        graph: CUgraph,
    },
    /// It takes no work until a capture has ended.
    Blocked,
}

impl CaptureState {
    pub(super) fn new(device: &Device) -> Result<Self> {
        let gpu = device.cached(Slot::Captures, || {
            Ok(GpuCaptures {
                graphs: Arc::clone(&device.driver().reaper().graphs),
                by_id: Mutex::default(),
                foreign: ForeignReplays::default(),
            })
        })?;
        Ok(Self {
            must_ask: AtomicBool::new(false),
            queries: RwLock::default(),
            member: Mutex::default(),
            has_graphs: AtomicBool::new(false),
            has_foreign_graphs: AtomicBool::new(false),
            gpu,
            shared: SharedStreams::of(device)?,
        })
    }

    #[inline(always)]
    pub(super) fn must_ask(&self) -> bool {
        self.must_ask.load(Ordering::Relaxed)
    }

    /// Keeps this crate from starting a capture of the stream while the result lives.
    pub(super) fn hold_off(&self) -> RwLockReadGuard<'_, ()> {
        self.queries.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `change`, after which the stream may be capturing, when no query of it is under way. The
    /// caller holds the stream's lock.
    pub(super) fn start_asking<R>(&self, change: impl FnOnce() -> R) -> R {
        let _no_queries = self.queries.write().unwrap_or_else(PoisonError::into_inner);
        self.must_ask.store(true, Ordering::Relaxed);
        change()
    }
}

impl Capture {
    pub(super) fn is_ours(&self) -> bool {
        matches!(self.captor, Captor::Ours(_))
    }

    /// Refuses work from any thread but the one in `Stream::capture`: it would silently not run.
    pub(super) fn check_thread(&self) -> Result<()> {
        match self.captor {
            Captor::Ours(id) if id != thread::current().id() => {
                Err(Unreplayable::OTHER_THREAD.into())
            }
            Captor::Ours(_) | Captor::Foreign(_) => Ok(()),
        }
    }
}

impl Queue {
    /// Asks the driver, unless the stream cannot be capturing. If a green context has to be entered
    /// for that, the caller holds its lock.
    pub(super) fn ask(&self) -> Result<Answer> {
        if !self.captures.must_ask() {
            return Ok(Answer::Eager);
        }
        let _entered = self.enter_if_legacy()?;
        let (mut status, mut id, mut graph) = (Status::default(), 0, ptr::null_mut());
        let (status_at, id_at, graph_at) = (&raw mut status, &raw mut id, &raw mut graph);
        // SAFETY: the stream is live, and each output is a live local or is not wanted.
        let asked = self.call_in_any_context(|cuda, stream| unsafe {
            let (nodes, edges, count) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
            cuda.cuStreamGetCaptureInfo(stream, status_at, id_at, graph_at, nodes, edges, count)
        });
        match (asked, status) {
            // The legacy stream, while a blocking stream is being captured.
            (Err(error), _) if error.is(Code::CAPTURE_IMPLICIT) => Ok(Answer::Blocked),
            (Err(error), _) => Err(error),
            (Ok(()), Status::CU_STREAM_CAPTURE_STATUS_NONE) => Ok(Answer::Eager),
            (Ok(()), Status::CU_STREAM_CAPTURE_STATUS_ACTIVE) => {
                Ok(Answer::Capturing { id, graph })
            }
            (Ok(()), _) => Ok(Answer::Blocked),
        }
    }

    /// Fails as `operation` would if it were queued now.
    pub(crate) fn refuse_if_capturing(&self, operation: &'static Unreplayable) -> Result<()> {
        if !self.captures.must_ask() {
            return Ok(());
        }
        let _order = lock(self.order());
        self.membership(Some(operation)).map(drop)
    }

    /// The stream's part in the capture that an operation would go into now, if any. One that is
    /// `unreplayable` is refused instead. The caller holds the stream's lock.
    #[cold]
    pub(super) fn membership(
        &self,
        unreplayable: Option<&'static Unreplayable>,
    ) -> Result<Option<Arc<Member>>> {
        let (id, graph) = match (self.ask()?, unreplayable) {
            (Answer::Eager, _) => {
                self.leave_capture();
                return Ok(None);
            }
            (_, Some(operation)) => return Err(operation.into()),
            (Answer::Blocked, None) => return Err(Unreplayable::BLOCKED.into()),
            (Answer::Capturing { id, graph }, None) => (id, graph),
        };
        let known = lock(&self.captures.member).clone();
        let member = match known.filter(|member| member.capture.id == id) {
            Some(member) => member,
            None => {
                // Held throughout, so that two streams of one capture cannot both become its home.
                let mut by_id = lock(&self.captures.gpu.by_id);
                let capture = match by_id.get(&id).and_then(Weak::upgrade) {
                    Some(capture) => capture,
                    None => self.adopt(&mut by_id, id, graph)?,
                };
                self.join(capture)
            }
        };
        member.capture.check_thread().map(|()| Some(member))
    }

    /// Notes that the stream is not capturing. The caller holds its lock.
    fn leave_capture(&self) -> Option<Arc<Member>> {
        let state = &self.captures;
        state.must_ask.store(self.is_shared(), Ordering::Relaxed);
        lock(&state.member).take()
    }

    /// Makes the stream a member of `capture`, whose graph then keeps it: its kernels need its context.
    pub(super) fn join(&self, capture: Arc<Capture>) -> Arc<Member> {
        let graphs = &self.captures.gpu.graphs;
        graphs.keep(
            capture.key,
            Kept((self.timeline.queue(), Arc::clone(&capture))),
        );
        let fences = Fences::default();
        let member = Arc::new(Member { capture, fences });
        *lock(&self.captures.member) = Some(Arc::clone(&member));
        member
    }

    /// Makes the stream the home of a capture.
    fn host(
        &self,
        by_id: &mut HashMap<u64, Weak<Capture>>,
        (id, key): (u64, GraphKey),
        captor: Captor,
    ) -> Arc<Capture> {
        let capture = Arc::new(Capture {
            id,
            key,
            captor,
            timeline: Arc::clone(&self.timeline),
            number: self.submitted() + 1,
            last_replay: AtomicU64::new(0),
            waits: AtomicBool::new(false),
            is_unrepeatable: AtomicBool::new(false),
        });
        self.timeline.record.note_graph();
        self.captures.has_graphs.store(true, Ordering::Relaxed);
        by_id.retain(|_, capture| capture.strong_count() != 0);
        by_id.insert(id, Arc::downgrade(&capture));
        capture
    }

    /// Becomes the home of another library's capture. A user object in its graph says when the graph,
    /// and every copy and launch of it, is gone.
    fn adopt(
        &self,
        by_id: &mut HashMap<u64, Weak<Capture>>,
        id: u64,
        graph: CUgraph,
    ) -> Result<Arc<Capture>> {
        unsafe extern "C" fn graph_is_gone(lifeline: *mut c_void) {
            // SAFETY: it is the box from below, and the driver calls this once.
            drop(unsafe { Box::from_raw(lifeline.cast::<Lifeline>()) });
        }
        let cuda = self.context().enter_gated()?;
        let graphs = &self.captures.gpu.graphs;
        let key = graphs.begin();
        let (lifeline, life) = graphs.lifeline(key);
        let lifeline = Box::into_raw(Box::new(lifeline)).cast();
        let flags = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0;
        let give = CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE.0;
        let mut object = ptr::null_mut();
        // SAFETY: the graph is that of an active capture. The object owns the lifeline once it exists,
        // and the graph owns the object's one reference once it has taken that.
        unsafe {
            (cuda.cuUserObjectCreate(&mut object, lifeline, Some(graph_is_gone), 1, flags))
                .inspect_err(|_| graph_is_gone(lifeline))?;
            (cuda.cuGraphRetainUserObject(graph, object, 1, give))
                .inspect_err(|_| _ = cuda.cuUserObjectRelease(object, 1))?;
        }
        if !(self.captures.has_foreign_graphs).swap(true, Ordering::Relaxed) {
            self.captures.gpu.foreign.add_home(&self.timeline);
        }
        Ok(self.host(by_id, (id, key), Captor::Foreign(life)))
    }

    /// Starts a capture of this crate's own. [`end_capture`](Self::end_capture) must follow.
    pub(crate) fn begin_capture(&self) -> Result<Arc<Capture>> {
        if self.is_legacy() {
            return Err(Unreplayable::DEFAULT_STREAM.into());
        }
        self.enqueue_eager(&Unreplayable::NESTED_CAPTURE, [], |submission| {
            // Only the relaxed mode leaves the application's other threads free to allocate and wait.
            let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            submission.enter_capture(|cuda, stream| {
                // SAFETY: the stream is live.
                unsafe { cuda.cuStreamBeginCapture(stream, mode) }
            })?;
            let id = match self.ask() {
                Ok(Answer::Capturing { id, .. }) => id,
                other => {
                    drop(self.stop_capturing());
                    return Err(other.err().unwrap_or_else(|| Unreplayable::BLOCKED.into()));
                }
            };
            let gpu = &self.captures.gpu;
            let captor = Captor::Ours(thread::current().id());
            let capture = self.host(&mut lock(&gpu.by_id), (id, gpu.graphs.begin()), captor);
            let member = self.join(Arc::clone(&capture));
            // The stream may owe a release whenever the graph is replayed, so the graph makes one.
            if !self.is_shared() && self.state.kernels.has(Builtin::Release) {
                member.fences.owe_release();
            }
            Ok(capture)
        })
    }

    /// Ends that capture. It gives the graph, and whether the stream owes a release after a replay.
    pub(crate) fn end_capture(&self) -> Result<(OwnedHandle<CUgraph>, bool)> {
        let _order = lock(self.order());
        let graph = self.stop_capturing()?;
        let member = self.leave_capture();
        Ok((graph, member.is_some_and(|last| last.fences.owes_release())))
    }

    fn stop_capturing(&self) -> Result<OwnedHandle<CUgraph>> {
        let _entered = self.context().enter_to_free();
        let (cuda, mut graph) = (self.context().cuda(), ptr::null_mut());
        // SAFETY: the stream is live, and the pointer is to a live handle.
        let mut end = || unsafe { cuda.cuStreamEndCapture(self.raw(), &mut graph) };
        // A stream that was left capturing would take no more work, so a failure is tried once more.
        let is_open = || !matches!(self.ask(), Ok(Answer::Eager));
        (end().or_else(|error| if is_open() { end() } else { Err(error) })).map_err(|error| {
            match Error::from(error) {
                error if error.is(Code::CAPTURE_UNJOINED) => Unreplayable::UNJOINED.into(),
                error => error,
            }
        })?;
        // SAFETY: the graph is ours, and one may be destroyed at any time.
        Ok(unsafe { OwnedHandle::new(&self.state.primary, graph, Api::cuGraphDestroy) })
    }
}

impl Submission<'_> {
    /// Makes the driver call that takes the stream into a capture. It is this operation's last.
    pub(super) fn enter_capture(
        &self,
        enter: impl FnOnce(&Api, CUstream) -> Result<(), CallError>,
    ) -> Result<()> {
        // Until the capture ends, no fence can be launched, and no event shows the stream's progress.
        self.make_owed_release()?;
        self.checkpoint(self.number)?;
        self.queue.captures.start_asking(|| self.call(enter))
    }

    /// The capture that this operation goes into.
    #[inline(always)]
    pub(super) fn capture(&self) -> Option<&Arc<Capture>> {
        self.member.map(|member| &member.capture)
    }
}
