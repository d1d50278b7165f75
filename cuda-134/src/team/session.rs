//! A rank's side of the rounds that collectives are made of, and what it keeps for its peers.

use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use super::bootstrap::Bootstrap;
use super::message::{self, Collective, SIZE, Step};
use crate::driver::Cuda;
use crate::error::{Error, ErrorKind, Result, shared_gpu_warning};
use crate::stream::Tracked;

/// The most ranks in a team. One round of so many gathers 512 MiB.
const MAX_RANKS: usize = 1 << 20;

thread_local! {
    /// Whether a round on this thread, of any team, has failed only because another rank failed or left.
    pub(super) static HEARD_OF_FAILURE: Cell<bool> = const { Cell::new(false) };
}

/// One rank's sequence of rounds over its bootstrap, and the windows that those have opened.
pub(super) struct Session {
    /// The bootstrap or, once the team is poisoned or closed, why there is none.
    bootstrap: Result<Box<dyn Bootstrap>>,
    cuda: Arc<Cuda>,
    size: usize,
    deadline: Duration,
    sequence: u64,
    /// The open windows, by the round that made each.
    windows: BTreeMap<u64, WindowResources>,
    /// Whether a peer may use this rank's memory without holding it.
    pub(super) spans_processes: bool,
    /// Why those processes cannot share memory by fabric handle, if so. All ranks agree on whether.
    pub(super) fabric_handles: Result<()>,
    /// Whether some rank was short of ids when the last window was made.
    pub(super) ids_were_scarce: bool,
    /// Two ranks that are on one GPU, which a timeout warns of.
    pub(super) shared_gpu: Option<[usize; 2]>,
}

/// The parts of an open window that its session holds until all ranks have closed it. They outlive a
/// window that was only dropped.
pub(super) struct WindowResources {
    /// The memory that peers may write to.
    pub(super) bindings: Box<dyn Any + Send>,
    /// This rank's ways to other processes, which must fall silent before those unbind.
    pub(super) imports: Vec<Arc<Tracked>>,
    /// What it reaches within its process. That is safe in any case, and is only waited for.
    pub(super) in_process: Vec<Arc<Tracked>>,
}

impl WindowResources {
    fn require_no_graph(&self) -> Result<()> {
        (self.imports.iter().chain(&self.in_process))
            .try_for_each(|tracked| tracked.require_no_graph())
    }

    /// Refuses new work on the imports, and waits for this rank's queued work on the window. If a
    /// graph holds the window, nothing changes.
    fn quiesce(&self) -> Result<()> {
        self.require_no_graph()?;
        self.imports.iter().for_each(|tracked| tracked.revoke());
        self.imports
            .iter()
            .chain(&self.in_process)
            .try_for_each(|tracked| tracked.settle())
    }

    /// Gives any failure that this rank's work on the window has met.
    fn check(&self) -> Result<()> {
        self.imports
            .iter()
            .chain(&self.in_process)
            .try_for_each(|tracked| tracked.check())
    }
}

impl Session {
    pub(super) fn new(
        cuda: &Arc<Cuda>,
        bootstrap: Box<dyn Bootstrap>,
        size: usize,
        deadline: Duration,
    ) -> Result<Self> {
        if size > MAX_RANKS {
            return Err(ErrorKind::TooLarge {
                what: "a team's round",
                len: size,
                bytes: size as u128 * SIZE as u128,
                limit: (MAX_RANKS * SIZE) as u64,
            }
            .into());
        }
        Ok(Self {
            cuda: Arc::clone(cuda),
            size,
            bootstrap: Ok(bootstrap),
            deadline,
            sequence: 0,
            windows: BTreeMap::new(),
            spans_processes: false,
            fabric_handles: Ok(()),
            ids_were_scarce: false,
            shared_gpu: None,
        })
    }

    /// The number of the next round, or why there can be none.
    pub(super) fn next(&self) -> Result<u64> {
        // A forked child would use up its parent's rounds.
        self.cuda.check_process()?;
        self.bootstrap
            .as_ref()
            .map(|_| self.sequence)
            .map_err(Error::clone)
    }

    /// Tells every rank how this one's part went, and gives all their payloads. If any part failed,
    /// every rank gets an error and the team stays usable.
    pub(super) fn round(
        &mut self,
        collective: Collective,
        part: Result<Vec<u8>>,
    ) -> Result<Vec<Vec<u8>>> {
        let ours = collective.header(self.next()?);
        let mut all = vec![0; self.size * SIZE];
        self.gather(collective, &message::encode(ours, &part), &mut all)?;
        let (messages, _) = all.as_chunks::<SIZE>();

        let mut headers = messages.iter().map(message::header).enumerate();
        if let Some((rank, theirs)) = headers.find(|(_, theirs)| *theirs != ours) {
            return Err(self.poison(ErrorKind::Mismatch {
                ours: ours.to_string(),
                rank,
                theirs: theirs.to_string(),
            }));
        }
        let payload = |(rank, bytes)| message::part(rank, bytes).map(<[u8]>::to_vec);
        let payloads: Result<Vec<_>> = messages.iter().enumerate().map(payload).collect();
        // A rank's own error says the most, but all must agree on whether to fall back.
        match (part, payloads) {
            (Err(own), Err(first)) if message::fallback(&own) == message::fallback(&first) => {
                Err(own)
            }
            (Ok(_), Err(first)) => {
                HEARD_OF_FAILURE.set(true);
                Err(first)
            }
            (_, payloads) => payloads,
        }
    }

    /// One call of the bootstrap. `mine` is a message, or else the last round has shown that every rank
    /// now gathers as many plain bytes, and reads none of them as a message.
    pub(super) fn gather(
        &mut self,
        collective: Collective,
        mine: &[u8],
        all: &mut [u8],
    ) -> Result<()> {
        let ours = collective.header(self.next()?);
        self.sequence += 1;
        // Taken out, so that a panic in it leaves the team poisoned.
        let mut bootstrap =
            mem::replace(&mut self.bootstrap, Err(poisoned("its bootstrap panicked")))?;
        // SAFETY: the bytes are a team's own message, or reach no team as one.
        let outcome = unsafe { bootstrap.all_gather(mine, all, self.deadline) };
        self.bootstrap = Ok(bootstrap);
        outcome.map_err(|error| {
            if error.kind() == io::ErrorKind::BrokenPipe {
                HEARD_OF_FAILURE.set(true);
            }
            let shared_gpu = (self.shared_gpu).filter(|_| error.kind() == io::ErrorKind::TimedOut);
            self.poison(ErrorKind::Bootstrap {
                collective: ours.to_string(),
                kind: error.kind(),
                cause: format!("{error}{}", shared_gpu_warning(shared_gpu)),
            })
        })
    }

    /// Ends the rounds. The bootstrap is dropped, which lets some tell the other ranks at once.
    fn poison(&mut self, fault: ErrorKind) -> Error {
        self.bootstrap = Err(poisoned(&fault.to_string()));
        fault.into()
    }

    /// Gives up something that has been exported. If the last round may have succeeded elsewhere,
    /// other processes may be importing it, so it is leaked.
    pub(super) fn abandon<T>(&self, exported: T) {
        if self.spans_processes && self.bootstrap.is_err() {
            mem::forget(exported);
        }
    }

    /// The last round of making window `key`. Any rank that gets through it may start to write, so
    /// `resources` stays unless all ranks are known to have failed.
    pub(super) fn last_round(
        &mut self,
        collective: Collective,
        key: u64,
        resources: Result<WindowResources>,
    ) -> Result<()> {
        let part = resources.map(|resources| {
            self.windows.insert(key, resources);
            Vec::new()
        });
        let outcome = self.round(collective, part);
        if outcome.is_err() && self.bootstrap.is_ok() {
            self.windows.remove(&key);
        }
        outcome.map(drop)
    }

    /// Lets go of window `key`, once no rank can use it any more.
    pub(super) fn close_window(&mut self, key: u64) -> Result<()> {
        self.next()?;
        let part = self
            .windows
            .get(&key)
            .map_or(Ok(()), WindowResources::quiesce);
        self.round(
            Collective {
                len: key as usize,
                ..Collective::bare(Step::CloseWindow)
            },
            part.map(|()| Vec::new()),
        )?;
        self.windows
            .remove(&key)
            .map_or(Ok(()), |resources| resources.check())
    }

    /// The same for every window, after which there are no more rounds.
    pub(super) fn close(&mut self) -> Result<()> {
        self.next()?;
        let part = (self
            .windows
            .values()
            .try_for_each(WindowResources::require_no_graph))
        .and_then(|()| self.windows.values().try_for_each(WindowResources::quiesce));
        self.round(Collective::bare(Step::CloseTeam), part.map(|()| Vec::new()))?;
        self.bootstrap = Err(ErrorKind::Closed.into());
        mem::take(&mut self.windows)
            .values()
            .try_for_each(WindowResources::check)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Nothing says that other processes have stopped writing, so the memory must stay bound.
        if self.spans_processes {
            mem::take(&mut self.windows)
                .into_values()
                .for_each(|resources| mem::forget(resources.bindings));
        }
    }
}

fn poisoned(cause: &str) -> Error {
    ErrorKind::Poisoned {
        cause: cause.to_owned(),
    }
    .into()
}
