//! What live CUDA graphs keep from being freed.
//!
//! A graph can be replayed at any time, so a resource that is dropped under one is parked here until
//! the graph is gone. Another library's graph says so through a [`Lifeline`].

use std::collections::HashMap;
use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::reaper::{LastUse, Parked};
use super::{Resource, lock};

/// A graph that holds work of ours, for as long as the driver lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GraphKey(u64);

/// One driver's live graphs.
#[derive(Default)]
pub(crate) struct Graphs {
    next_key: AtomicU64,
    /// Nothing is freed under this lock.
    parked: Mutex<HashMap<GraphKey, Vec<Parked>>>,
    ended: Arc<Ended>,
    /// Streams that were given work though only a graph may keep them, for the reaper to park.
    busy: Mutex<Vec<LastUse>>,
    /// Lets the usual call skip that lock.
    has_busy: AtomicBool,
}

/// The graphs whose lifelines have been dropped, and whose resources are still parked.
#[derive(Default)]
struct Ended {
    keys: Mutex<Vec<GraphKey>>,
    /// Lets the usual call skip the lock.
    is_due: AtomicBool,
}

/// Ends a graph when it is dropped. That makes no driver call and frees nothing of the driver's, so it
/// may happen in the destructor of a CUDA user object.
pub(crate) struct Lifeline {
    key: GraphKey,
    ended: Arc<Ended>,
    life: Option<Arc<()>>,
}

impl Graphs {
    /// Starts a graph, which lives until [`end`](Self::end) or the drop of its lifeline.
    pub(crate) fn begin(&self) -> GraphKey {
        let key = GraphKey(self.next_key.fetch_add(1, Ordering::Relaxed));
        lock(&self.parked).insert(key, Vec::new());
        key
    }

    /// Gives a graph's lifeline, and a reference that can be upgraded until that is dropped.
    pub(crate) fn lifeline(&self, key: GraphKey) -> (Lifeline, Weak<()>) {
        let (ended, life) = (Arc::clone(&self.ended), Arc::new(()));
        let (weak, life) = (Arc::downgrade(&life), Some(life));
        (Lifeline { key, ended, life }, weak)
    }

    pub(crate) fn is_live(&self, key: GraphKey) -> bool {
        let is_due = self.ended.is_due.load(Ordering::Acquire);
        !(is_due && lock(&self.ended.keys).contains(&key)) && lock(&self.parked).contains_key(&key)
    }

    /// Keeps `resource` until the graph has ended. The graph is one that is being captured.
    pub(crate) fn keep(&self, key: GraphKey, resource: impl Resource) {
        self.park(key, &Arc::new(Box::new(resource)));
    }

    /// Shares `resource` with the graph, unless that has ended.
    pub(super) fn park(&self, key: GraphKey, resource: &Parked) -> bool {
        let mut parked = lock(&self.parked);
        let graph = parked.get_mut(&key);
        graph.map(|all| all.push(Arc::clone(resource))).is_some()
    }

    /// Keeps a stream until an operation has finished, even if its graphs end first.
    pub(crate) fn keep_busy(&self, stream: LastUse) {
        lock(&self.busy).push(stream);
        self.has_busy.store(true, Ordering::Release);
    }

    pub(super) fn take_busy(&self) -> Vec<LastUse> {
        if !self.has_busy.load(Ordering::Acquire) {
            return Vec::new();
        }
        let mut busy = lock(&self.busy);
        self.has_busy.store(false, Ordering::Release);
        mem::take(&mut *busy)
    }

    /// Gives up what the graph has kept.
    pub(super) fn end(&self, key: GraphKey) -> Vec<Parked> {
        lock(&self.parked).remove(&key).unwrap_or_default()
    }

    /// Gives up what was kept by the graphs whose lifelines have been dropped.
    pub(super) fn take_ended(&self) -> Vec<Parked> {
        if !self.ended.is_due.load(Ordering::Acquire) {
            return Vec::new();
        }
        // Held throughout, so that `is_live` finds each graph in one list or in neither.
        let mut keys = lock(&self.ended.keys);
        let ended = mem::take(&mut *keys).into_iter();
        let parked = ended.flat_map(|key| self.end(key)).collect();
        self.ended.is_due.store(false, Ordering::Release);
        parked
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        // First, so that whoever finds the graph gone finds this gone too.
        drop(self.life.take());
        let mut keys = lock(&self.ended.keys);
        keys.push(self.key);
        self.ended.is_due.store(true, Ordering::Release);
    }
}
