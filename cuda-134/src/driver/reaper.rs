//! Deferred frees: keeps what was dropped while the GPU still used it, and frees it in a later call.
//!
//! A dropped resource goes through up to three states:
//!
//! 1. **Parked**, with each stream that has yet to finish its last use of it, and each live graph.
//! 2. **Held back**, if freeing it may synchronise the GPU: until a call that may block finds that no
//!    kernel is waiting for a peer. Or **postponed**, if freeing it may queue work on a stream that
//!    another library has: until a call on that GPU finds no such stream capturing. A call on another
//!    GPU is likely another thread's, and the capture could begin just after it has looked.
//! 3. Freed. Pinned memory that is held back may be used again instead.
//!
//! No thread of the library frees anything, so the calls that wait, poll or allocate move resources on.
//! Each looks at a few streams only, so its cost does not grow with what is parked.

use std::any::Any;
use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use cuda_sys_134::CUdevice;

use super::{GraphKey, Graphs, PeerWaits, Resource, Supply, lock};
use crate::error::Result;

/// How many streams one call asks the driver about, beside its own.
const POLLS: usize = 4;

/// A stream, as the reaper sees it: operations that finish in the order of their numbers.
pub(crate) trait QueuedWork: Send + Sync {
    /// A number that no other live stream has.
    fn key(&self) -> usize;

    /// The last operation known to have finished.
    fn reached(&self) -> u64;

    /// The last operation that may wait for a peer.
    fn last_peer_wait(&self) -> u64;

    /// Asks the driver how far it has come. It never blocks.
    fn poll(&self) -> Result<()>;

    /// Waits for all that has been queued.
    fn wait(&self) -> Result<()>;

    /// The same for the reaper's own end. It fails rather than spoil another library's capture.
    fn drain(&self) -> Result<()>;

    /// Whether operation `number` has finished. It never blocks, and an error proves nothing finished.
    fn has_finished(&self, number: u64) -> bool {
        if self.reached() < number {
            let _ = self.poll();
        }
        self.reached() >= number
    }
}

/// A resource that several streams may have parked. The last to let go disposes of it.
pub(super) type Parked = Arc<Box<dyn Resource>>;

/// A stream, and the number of its last operation on a resource.
pub(crate) type LastUse = (Arc<dyn QueuedWork>, u64);

/// One driver's deferred frees.
#[derive(Default)]
pub(crate) struct Reaper {
    /// Nothing is freed, and the driver is never called, under this lock.
    pub(super) pending: Mutex<Pending>,
    /// How many threads may have taken resources from `pending` that they have yet to free.
    pub(super) freeing: AtomicUsize,
    /// Lets the usual call, with nothing pending, skip the lock.
    has_pending: AtomicBool,
    pub(crate) peer_waits: Arc<PeerWaits>,
    pub(crate) graphs: Arc<Graphs>,
}

#[derive(Default)]
pub(super) struct Pending {
    /// By the stream's key.
    pub(super) streams: BTreeMap<usize, BusyStream>,
    /// The key from which the next streams to be polled are taken, so that each has its turn.
    next_key: usize,
    pub(super) held_back: Vec<Box<dyn Resource>>,
    /// By their GPU.
    postponed: BTreeMap<CUdevice, Vec<Box<dyn Resource>>>,
}

/// A stream with something parked. This keeps the stream itself alive too.
pub(super) struct BusyStream {
    pub(super) work: Arc<dyn QueuedWork>,
    /// By the operation that has to finish first.
    pub(super) parked: BTreeMap<u64, Vec<Parked>>,
}

impl Reaper {
    /// Keeps a stream that is being dropped until its operation `until` has finished.
    pub(crate) fn park_stream(&self, work: Arc<dyn QueuedWork>, until: u64) {
        self.park(work, until, None);
    }

    /// Frees `resource` when each of `graphs` is gone, and each of `last_uses` has finished.
    ///
    /// A graph may end meanwhile. So `last_uses` is read afterwards, and includes their last replays.
    pub(crate) fn free_after(
        &self,
        resource: Box<dyn Resource>,
        graphs: impl Iterator<Item = GraphKey>,
        last_uses: impl Iterator<Item = LastUse>,
    ) {
        let shared = Arc::new(resource);
        for graph in graphs {
            self.graphs.park(graph, &shared);
        }
        self.release(shared, last_uses);
    }

    /// Lets go of what a graph of ours has kept, once its last replay has finished.
    pub(crate) fn end_graph(&self, graph: GraphKey, last_replay: Option<LastUse>) {
        for resource in self.graphs.end(graph) {
            self.release(resource, last_replay.clone());
        }
    }

    fn release(&self, shared: Parked, last_uses: impl IntoIterator<Item = LastUse>) {
        for (work, until) in last_uses {
            self.park(work, until, Some(Arc::clone(&shared)));
        }
        if let Some(unused) = Arc::into_inner(shared) {
            self.dispose(unused, drop);
        }
    }

    fn park(&self, work: Arc<dyn QueuedWork>, until: u64, resource: Option<Parked>) {
        let mut pending = lock(&self.pending);
        let stream = pending
            .streams
            .entry(work.key())
            .or_insert_with(|| BusyStream {
                work: Arc::clone(&work),
                parked: BTreeMap::new(),
            });
        stream.parked.entry(until).or_default().extend(resource);
        self.has_pending.store(true, Ordering::Relaxed);
    }

    /// Closes a resource that no work uses. One that has to be held back gives no error.
    pub(crate) fn close(&self, resource: Box<dyn Resource>) -> Result<()> {
        let closed = self.dispose(resource, |mut resource| resource.close());
        closed.unwrap_or(Ok(()))
    }

    /// Gives a resource that no work uses to `free`, or else holds it back.
    fn dispose<R>(
        &self,
        resource: Box<dyn Resource>,
        free: impl FnOnce(Box<dyn Resource>) -> R,
    ) -> Option<R> {
        if let Some(gpu) = resource.shared_gpu()
            && resource.may_disturb_capture()
        {
            self.postpone(gpu, vec![resource]);
            return None;
        }
        if !resource.may_synchronize() {
            return Some(free(resource));
        }
        if let Some(_permit) = self.peer_waits.permit_free() {
            return Some(free(resource));
        }
        self.hold_back(resource);
        None
    }

    fn postpone(&self, gpu: CUdevice, resources: Vec<Box<dyn Resource>>) {
        let mut pending = lock(&self.pending);
        match pending.postponed.get_mut(&gpu) {
            Some(earlier) => earlier.extend(resources),
            None => _ = pending.postponed.insert(gpu, resources),
        }
        self.has_pending.store(true, Ordering::Relaxed);
    }

    /// Frees what has been postponed on `gpu`, unless it is still in the way of a capture. It gives the
    /// bytes of that GPU's memory that were freed.
    pub(super) fn free_postponed(&self, gpu: CUdevice) -> usize {
        let _freeing = self.start_freeing();
        let postponed = lock(&self.pending).postponed.remove(&gpu);
        let postponed = postponed.unwrap_or_default();
        if postponed
            .first()
            .is_some_and(|any| any.may_disturb_capture())
        {
            self.postpone(gpu, postponed);
            return 0;
        }
        (postponed.into_iter())
            .map(|resource| resource.holds(Supply::DeviceMemory(gpu)))
            .fold(0, usize::saturating_add)
    }

    /// Takes a held-back resource that `fits`, to be used again and not freed. No work uses it.
    /// `fits` runs under the reaper's lock.
    pub(crate) fn reuse<R: Resource>(&self, fits: impl Fn(&R) -> bool) -> Option<R> {
        let held_back = &mut lock(&self.pending).held_back;
        let fits = |resource: &dyn Any| resource.downcast_ref().is_some_and(&fits);
        let index = held_back.iter().rposition(|resource| fits(&**resource))?;
        let resource: Box<dyn Any> = held_back.remove(index);
        resource.downcast().ok().map(|resource| *resource)
    }

    fn hold_back(&self, resource: Box<dyn Resource>) {
        let mut pending = lock(&self.pending);
        pending.held_back.push(resource);
        self.has_pending.store(true, Ordering::Relaxed);
    }

    /// Frees some of what is no longer in use, for a call on `gpu`. Only the driver's frees can make it wait.
    pub(crate) fn reap(&self, gpu: Option<CUdevice>) {
        self.reap_without_blocking(gpu, None);
        self.free_held_back();
    }

    /// As [`reap`](Self::reap), and holds back every free that may synchronise. It starts with all
    /// that the stream with the key `first` has finished with.
    pub(crate) fn reap_without_blocking(&self, gpu: Option<CUdevice>, first: Option<usize>) {
        self.take_from_graphs();
        if !self.has_pending.load(Ordering::Relaxed) {
            return;
        }
        let streams = lock(&self.pending).next_to_poll(first);
        for work in &streams {
            let _ = work.poll();
            self.collect(&**work);
        }
        if let Some(gpu) = gpu {
            self.free_postponed(gpu);
        }
        let pending = lock(&self.pending);
        let is_empty = pending.streams.is_empty()
            && pending.held_back.is_empty()
            && pending.postponed.is_empty();
        self.has_pending.store(!is_empty, Ordering::Relaxed);
    }

    /// Takes over what other libraries' graphs have left.
    fn take_from_graphs(&self) {
        for (work, until) in self.graphs.take_busy() {
            self.park_stream(work, until);
        }
        self.let_go(self.graphs.take_ended());
    }

    /// Frees what has been held back, unless a kernel may be waiting for a peer.
    pub(crate) fn free_held_back(&self) {
        if self.has_pending.load(Ordering::Relaxed)
            && !lock(&self.pending).held_back.is_empty()
            && let Some(_permit) = self.peer_waits.permit_free()
        {
            let _freeing = self.start_freeing();
            let held_back = mem::take(&mut lock(&self.pending).held_back);
            drop(held_back);
        }
    }

    /// Takes what `work` is known to have finished with, and frees it or holds it back.
    pub(super) fn collect(&self, work: &dyn QueuedWork) {
        let _freeing = self.start_freeing();
        let mut pending = lock(&self.pending);
        let Some(stream) = pending.streams.get_mut(&work.key()) else {
            return;
        };
        let unfinished = stream.parked.split_off(&(work.reached() + 1));
        let finished = mem::replace(&mut stream.parked, unfinished);
        let is_done = stream.parked.is_empty();
        let done = is_done.then(|| pending.streams.remove(&work.key()));
        drop(pending);
        drop(done);
        self.let_go(finished.into_values().flatten());
    }

    /// Frees, postpones or holds back each of `resources` that is parked nowhere else.
    fn let_go(&self, resources: impl IntoIterator<Item = Parked>) {
        for unused in resources.into_iter().filter_map(Arc::into_inner) {
            if let Some(gpu) = unused.shared_gpu() {
                self.postpone(gpu, vec![unused]);
            } else if unused.may_synchronize() {
                self.hold_back(unused);
            }
        }
    }

    /// Comes before resources are taken from `pending`, to be freed while the result lives.
    pub(super) fn start_freeing(&self) -> Freeing<'_> {
        self.freeing.fetch_add(1, Ordering::Relaxed);
        Freeing(&self.freeing)
    }
}

/// One thread's share of [`Reaper::freeing`].
pub(super) struct Freeing<'a>(&'a AtomicUsize);

impl Drop for Freeing<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Release);
    }
}

impl Pending {
    /// The stream with the key `first` if it has something parked, and the next few in turn.
    fn next_to_poll(&mut self, first: Option<usize>) -> Vec<Arc<dyn QueuedWork>> {
        let in_turn = (self.streams.range(self.next_key..))
            .chain(self.streams.range(..self.next_key))
            .filter(|&(&key, _)| Some(key) != first)
            .take(POLLS)
            .map(|(_, stream)| stream);
        let own = first.and_then(|key| self.streams.get(&key));
        let streams = own.into_iter().chain(in_turn);
        let streams: Vec<_> = streams.map(|stream| Arc::clone(&stream.work)).collect();
        self.next_key = streams.last().map_or(0, |work| work.key() + 1);
        streams
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // What another library's live graph keeps is leaked: the graph keeps its streams, and they
        // keep the list.
        self.take_from_graphs();
        let streams: Vec<_> = (lock(&self.pending).streams.values())
            .map(|stream| Arc::clone(&stream.work))
            .collect();
        for work in streams {
            let _ = work.drain();
            self.collect(&*work);
        }
        // The GPU may still be using what a failed wait has left parked, so it must never be freed.
        mem::forget(mem::take(&mut lock(&self.pending).streams));
    }
}
