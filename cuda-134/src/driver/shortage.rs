//! What an allocation does when it finds no room: it waits for dropped resources that could give it some.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::reaper::{LastUse, Pending};
use super::{Backoff, Reaper, Supply, lock};
use crate::error::{Code, ErrorKind, Result};

/// How long it waits for the frees that other threads have under way. They may never all pause at once.
const OTHERS_FREES: Duration = Duration::from_secs(1);

impl Reaper {
    /// Runs `make`, which takes something of `supply`. While that fails for lack of it, this frees
    /// dropped resources that hold some, and tries again.
    ///
    /// It waits for one such resource at a time, whichever comes free first, and for nothing else. It
    /// gives up at once if `could_suffice` says that the total they hold would not do. `gather` comes
    /// before each new try, to hand the driver what an allocator has cached.
    pub(crate) fn with_room<R>(
        &self,
        supply: Supply,
        could_suffice: impl Fn(usize) -> bool,
        gather: impl Fn() -> Result<()>,
        mut make: impl FnMut() -> Result<R>,
    ) -> Result<R> {
        let is_short = |outcome: &Result<R>| {
            outcome.as_ref().is_err_and(|error| {
                error.is(Code::OUT_OF_MEMORY) || matches!(error.kind(), ErrorKind::IdInUse { .. })
            })
        };
        let gpu = match supply {
            Supply::DeviceMemory(gpu) => Some(gpu),
            _ => None,
        };
        self.reap(gpu);
        let mut outcome = make();
        while is_short(&outcome) {
            // Another thread may be freeing some, or moving it among the held back. Whatever is in
            // neither list is free by the next try.
            let (streams, before) = lock(&self.pending).holders(supply);
            self.wait_for_others_frees();
            let freed = gpu.map_or(0, |gpu| {
                let freed = self.free_postponed(gpu);
                // Another thread may have got to them first.
                self.wait_for_others_frees();
                freed
            });
            let (_, after) = lock(&self.pending).holders(supply);
            let total = before.max(after).saturating_add(freed);
            if !could_suffice(total) {
                break;
            }
            gather()?;
            outcome = make();
            if !is_short(&outcome) || total == 0 || !self.free_some(supply, streams) {
                break;
            }
        }
        outcome
    }

    /// As [`with_room`](Self::with_room), for a supply of which any amount may do.
    pub(crate) fn with_any<R>(&self, supply: Supply, make: impl FnMut() -> Result<R>) -> Result<R> {
        self.with_room(supply, |_| true, || Ok(()), make)
    }

    fn wait_for_others_frees(&self) {
        let backoff = Backoff::start();
        while self.freeing.load(Ordering::Acquire) != 0 && backoff.waited() < OTHERS_FREES {
            backoff.pause();
        }
    }

    /// Frees what is held back of `supply`, or else waits for the first of `streams` to let go of some.
    /// It gives false if none of them ever will.
    fn free_some(&self, supply: Supply, mut streams: Vec<LastUse>) -> bool {
        if self.free_held_back_of(supply) || streams.is_empty() {
            return true;
        }
        let backoff = Backoff::start();
        while !streams.is_empty() {
            // What a failed stream has parked may still be in use, and stays.
            streams.retain(|(work, _)| work.poll().is_ok());
            if let Some((work, _)) = streams
                .iter()
                .find(|(work, until)| work.reached() >= *until)
            {
                self.collect(&**work);
                return true;
            }
            backoff.pause();
        }
        false
    }

    /// The caller cannot go on without them, so they are freed even if a kernel is waiting.
    fn free_held_back_of(&self, supply: Supply) -> bool {
        let _freeing = self.start_freeing();
        let held_back: Vec<_> = (lock(&self.pending).held_back)
            .extract_if(.., |resource| resource.holds(supply) != 0)
            .collect();
        !held_back.is_empty()
    }
}

impl Pending {
    /// The streams that have parked some of `supply`, each with the first operation to wait for. And
    /// how much of it all the pending resources hold.
    fn holders(&self, supply: Supply) -> (Vec<LastUse>, usize) {
        let held_back = self.held_back.iter().map(|resource| resource.holds(supply));
        let mut total = held_back.fold(0, usize::saturating_add);
        let (mut streams, mut counted) = (Vec::new(), HashSet::new());
        for stream in self.streams.values() {
            let mut first = None;
            for (&until, resources) in &stream.parked {
                for resource in resources {
                    let amount = resource.holds(supply);
                    if amount != 0 {
                        first.get_or_insert(until);
                    }
                    if counted.insert(Arc::as_ptr(resource).addr()) {
                        total = total.saturating_add(amount);
                    }
                }
            }
            streams.extend(first.map(|until| (Arc::clone(&stream.work), until)));
        }
        (streams, total)
    }
}
