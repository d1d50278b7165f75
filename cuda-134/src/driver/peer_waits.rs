//! Keeps apart two things that can deadlock: kernels that wait for a peer, and frees that wait for
//! every kernel.
//!
//! The driver may finish all queued work before it frees pinned, managed or mapped memory, or unloads
//! a module. If some of that work waits for a signal that the freeing thread has yet to send, neither
//! can go on. So such a free starts only when no wait is queued in the process. And a wait is queued
//! only when no such free is under way, which is soon, since that free has no wait ahead of it.
//!
//! Another library replays its graphs unseen. In a process with one GPU, a free waits only for a
//! replay that other processes end. With several, one thread's replay may wait for a thread that is in
//! a free. So there, no such free starts while a graph of that kind lives.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};

use super::{QueuedWork, lock};

/// The waits for peers that may not have finished, on all the streams of one process.
#[derive(Default)]
pub(crate) struct PeerWaits {
    state: Mutex<State>,
    no_frees: Condvar,
}

#[derive(Default)]
struct State {
    /// Each stream that has queued a wait, by its key, with the number of its last one.
    streams: BTreeMap<usize, (Weak<dyn QueuedWork>, u64)>,
    /// Other libraries' graphs that wait for a peer, of which some may be gone.
    foreign_graphs: Vec<Weak<()>>,
    /// How many GPUs the process uses.
    gpus: usize,
    /// The waits that are being queued now.
    queuing: usize,
    /// The frees that are under way. This and `queuing` are never both above 0.
    freeing: usize,
}

/// The right to queue a wait for a peer on one stream. Its drop records that one may have been.
pub(crate) struct WaitPermit<'a, W: QueuedWork + 'static> {
    waits: &'a PeerWaits,
    stream: &'a Arc<W>,
}

/// The right to make a call that may wait for all of the process's queued work.
pub(crate) struct FreePermit<'a>(&'a PeerWaits);

impl PeerWaits {
    /// Comes before a wait for a peer is queued on `stream`, and before that stream's lock is taken.
    pub(crate) fn permit_wait<'a, W: QueuedWork>(
        &'a self,
        stream: &'a Arc<W>,
    ) -> WaitPermit<'a, W> {
        let state = self
            .no_frees
            .wait_while(lock(&self.state), |state| state.freeing != 0);
        state.unwrap_or_else(PoisonError::into_inner).queuing += 1;
        WaitPermit {
            waits: self,
            stream,
        }
    }

    /// Comes with a GPU's first use.
    pub(crate) fn add_gpu(&self) {
        lock(&self.state).gpus += 1;
    }

    /// Notes that another library's graph waits for a peer. The caller has a [`WaitPermit`].
    pub(crate) fn add_foreign_graph(&self, life: &Weak<()>) {
        let graphs = &mut lock(&self.state).foreign_graphs;
        if !graphs.last().is_some_and(|last| last.ptr_eq(life)) {
            graphs.retain(|other| other.strong_count() != 0 && !other.ptr_eq(life));
            graphs.push(Weak::clone(life));
        }
    }

    /// A permit, unless a kernel may be waiting for a peer. It never blocks.
    pub(crate) fn permit_free(&self) -> Option<FreePermit<'_>> {
        loop {
            let mut state = lock(&self.state);
            if state.queuing != 0 || state.may_wait_unseen() {
                return None;
            }
            let Some((&key, (stream, number))) = state.streams.first_key_value() else {
                state.freeing += 1;
                return Some(FreePermit(self));
            };
            let (stream, number) = (Weak::clone(stream), *number);
            drop(state);

            // A stream that is gone has finished.
            if stream
                .upgrade()
                .is_some_and(|live| !live.has_finished(number))
            {
                return None;
            }
            let mut state = lock(&self.state);
            if state.streams.get(&key).is_some_and(|last| last.1 == number) {
                state.streams.remove(&key);
            }
        }
    }
}

impl State {
    /// Whether another library's replay may be waiting for one of this process's threads.
    fn may_wait_unseen(&mut self) -> bool {
        let graphs = &mut self.foreign_graphs;
        while graphs.pop_if(|life| life.strong_count() == 0).is_some() {}
        self.gpus > 1 && !graphs.is_empty()
    }
}

impl<W: QueuedWork> Drop for WaitPermit<'_, W> {
    fn drop(&mut self) {
        let stream = Arc::downgrade(self.stream) as Weak<dyn QueuedWork>;
        let mut state = lock(&self.waits.state);
        // Read under the lock, so that of two threads the later number is the one that stays.
        let last = (stream, self.stream.last_peer_wait());
        state.streams.insert(self.stream.key(), last);
        state.queuing -= 1;
    }
}

impl Drop for FreePermit<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.freeing -= 1;
        if state.freeing == 0 {
            self.0.no_frees.notify_all();
        }
    }
}
