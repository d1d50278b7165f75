//! Teams: ranks that set up and tear down memory together, across threads or processes.
//!
//! A collective is a few rounds. In a round, every rank gives the bootstrap one message and gets
//! every rank's. Each round also says whether each rank's step failed, so that all fail together.
//!
//! | Module | Job |
//! |---|---|
//! | `bootstrap` | the all-gather that carries a round, and its form for threads |
//! | `message` | the bytes of a round |
//! | `session` | runs rounds, and keeps each window's memory until all ranks have closed it |
//! | `probe` | finds out whether a team's processes can share memory by fabric handle |
//! | `descriptors`, `socket` | pass memory as file descriptors where they cannot |
//! | `builder`, `connect` | the collective that makes a window, and its step that reaches each rank |
//! | `window`, `multicast` | the two kinds of window |
//! | `scoped` | a team of threads around one function |
//! | `gather` | the all-gather of the caller's own values |
//! | `split` | divides a team into teams with bootstraps of their own |
//! | `placement` | finds ranks that share a GPU, or that cannot see each other's |
//! | `barrier` | a barrier on the GPUs, over a window of signals |
//!
//! Ranks that are threads of one process import nothing. They find each other's objects in the
//! driver's registry.
//!
//! One lock is held across calls that block: the session's, which makes a rank's collectives take
//! turns. Only collectives take it, so no drop and no call on a stream waits for it.

mod barrier;
mod bootstrap;
mod builder;
mod connect;
#[cfg_attr(not(target_os = "linux"), path = "no_descriptors.rs")]
mod descriptors;
mod gather;
mod message;
mod multicast;
mod placement;
mod probe;
mod scoped;
mod session;
#[cfg(target_os = "linux")]
mod socket;
mod split;
mod window;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::device::{Device, Uuid};
use crate::driver::{SharedAny, lock};
use crate::error::{ErrorKind, Result, check_index};
use crate::fabric::{Packs, WeakEndpoint};
use crate::stream::DEFAULT_DEADLINE;
use barrier::Barrier;
pub use bootstrap::{Bootstrap, Threads};
pub use builder::WindowBuilder;
use message::{Collective, Hello, Step};
pub use multicast::MulticastWindow;
use session::Session;
pub use window::Window;

/// One rank of a group that shares memory: a thread or a process, with one GPU.
///
/// Making it, a window, or closing either is a collective: every rank calls the same ones in the same
/// order, with the same sizes. If one rank's part fails, every rank gets an error and the team stays
/// usable. A mismatch or a missed deadline poisons the team, and all its later collectives fail.
///
/// [`close`](Self::close) it. One that spans processes and is only dropped, or poisoned, leaks its
/// windows, since nothing says that its peers have stopped writing.
///
/// ```
/// use cuda_134::{Driver, Team, Threads, sim::Machine};
///
/// fn rank(driver: &Driver, rank: usize, bootstrap: Threads) -> cuda_134::Result<()> {
///     let device = driver.device(rank)?;
///     let (team, stream) = (Team::new(&device, bootstrap)?, device.stream()?);
///     let window = team.window::<u64>(1)?;
///
///     let next = window.peer((rank + 1) % team.size())?;
///     stream.put_signal(stream.upload(&[rank as u64])?, next, next.signal(0)?)?;
///     stream.wait_signal(window.signal(0)?, 1)?;
///     assert_eq!(stream.download(window.local())?, [(rank as u64 + 3) % 4]);
///
///     window.close()?;
///     team.close()
/// }
///
/// let driver = &Driver::simulated(&Machine::gb200())?;
/// std::thread::scope(|scope| {
///     for (index, bootstrap) in Threads::group(4).into_iter().enumerate() {
///         scope.spawn(move || rank(driver, index, bootstrap).unwrap());
///     }
/// });
/// # Ok::<(), cuda_134::Error>(())
/// ```
pub struct Team {
    state: Arc<TeamState>,
    /// Or why the ranks cannot signal each other.
    barrier: Result<Barrier>,
}

/// One rank's state, which its [`Team`] and all the team's windows hold.
struct TeamState {
    device: Device,
    rank: usize,
    deadline: Duration,
    /// Random, and the same on every rank. It starts the keys under which things are listed.
    name: [u8; 16],
    members: Vec<Member>,
    /// Whether all ranks are known to be in one network namespace. All ranks agree on it.
    one_network: bool,
    /// Why the ranks cannot all signal each other, if so. All ranks agree on it.
    signals: Result<()>,
    /// Keeps the GPU's timeouts warning that two ranks share a GPU.
    _shared_gpu: Option<Arc<[usize; 2]>>,
    /// What this rank's windows are packed into when ids are scarce.
    packs: Packs,
    /// Its imports of the other ranks' packs, by rank and number.
    imported_packs: Mutex<HashMap<(usize, u64), WeakEndpoint>>,
    session: Mutex<Session>,
}

/// One rank of the team, as this rank knows it.
struct Member {
    /// Ranks may number their GPUs differently.
    gpu: Uuid,
    /// Its GPU, if it is a thread with this rank's driver.
    in_process: Option<Device>,
}

impl Team {
    /// Joins the ranks of `bootstrap`, as the one that uses `device`. Collectives wait up to 30
    /// seconds for each of their rounds.
    ///
    /// Processes need an IMEX channel to use the fabric, or to span nodes. Without one, those of a node
    /// map each other's memory. If they cannot see each other's GPUs either, the team still forms, but
    /// has no [signals](WindowBuilder::signals) and no [barrier](crate::Stream::barrier).
    ///
    /// Give each rank a GPU of its own, chosen by its rank within its node. Of two ranks on one GPU,
    /// one that waits can keep the other from running, and the wait then times out.
    ///
    /// A team of more than 2^20 ranks is refused, with [`ErrorKind::TooLarge`].
    pub fn new(device: &Device, bootstrap: impl Bootstrap) -> Result<Self> {
        Self::with_deadline(device, bootstrap, DEFAULT_DEADLINE)
    }

    /// As [`new`](Self::new), with a deadline of the caller's.
    pub fn with_deadline(
        device: &Device,
        bootstrap: impl Bootstrap,
        deadline: Duration,
    ) -> Result<Self> {
        let state = Arc::new(TeamState::join(device, Box::new(bootstrap), deadline)?);
        let barrier = match &state.signals {
            Ok(()) => Ok(Barrier::new(&state)?),
            Err(error) => Err(error.clone()),
        };
        Ok(Self { state, barrier })
    }

    /// This rank, from 0.
    pub fn rank(&self) -> usize {
        self.state.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.state.members.len()
    }

    /// This rank's GPU.
    pub fn device(&self) -> &Device {
        &self.state.device
    }

    /// The GPU of any rank. Ordinals mean nothing from one process to the next.
    pub fn device_uuid(&self, rank: usize) -> Result<Uuid> {
        check_index("rank", rank, self.size())?;
        Ok(self.state.members[rank].gpu)
    }

    /// Waits for this rank's work on the team's windows, meets the others, and frees the windows
    /// that were dropped. A window that still lives can no longer reach other processes, and a
    /// multicast one takes no more work at all.
    pub fn close(self) -> Result<()> {
        let (closed, device) = (lock(&self.state.session).close(), self.device().clone());
        drop(self);
        // What was dropped under a graph or under queued work is parked, and this may be the last call.
        device.driver().reaper().reap(Some(device.raw()));
        closed
    }
}

impl TeamState {
    /// Makes this rank's part of a team. It is a collective of two rounds, and of up to two more if the
    /// team spans processes.
    fn join(device: &Device, bootstrap: Box<dyn Bootstrap>, deadline: Duration) -> Result<Self> {
        let (rank, size) = (bootstrap.rank(), bootstrap.size());
        check_index("rank", rank, size)?;
        let mut session = Session::new(device.cuda(), bootstrap, size, deadline)?;

        // Whoever can find this under its random key has the same driver. It stays listed until the
        // next round, which every rank reaches only after it has looked.
        let (key, registry) = (random_key(), device.driver().registry());
        let own: SharedAny = Arc::new(device.clone());
        let _listing = key.as_ref().map(|key| registry.list(key, &own));
        let hello = key.clone().and_then(|key| {
            // NVIDIA's tests make every issuer's context before any endpoint.
            device.state()?;
            Ok(Hello {
                key,
                gpu: device.uuid(),
                network: descriptors::network_namespace(),
            })
        });
        let join = Collective::bare(Step::Join);
        let payloads = session.round(join, hello.clone().map(Hello::to_bytes))?;
        let hellos = Hello::read_all(&payloads, rank, hello?);
        let members = hellos.as_ref().map_err(Clone::clone).map(|hellos| {
            let member = |hello: &Hello| Member {
                gpu: hello.gpu,
                in_process: registry.find(&hello.key).map(Arc::unwrap_or_clone),
            };
            hellos.iter().map(member).collect::<Vec<_>>()
        });
        let hidden = (members.as_ref().map_err(Clone::clone))
            .and_then(|members| placement::first_hidden(device, members));
        let hidden = session.round(join, hidden)?;
        let (hellos, members) = (hellos?, members?);
        let Hello {
            key: name, network, ..
        } = hellos[0];

        session.shared_gpu = placement::shared_gpu(&members);
        let state = device.state()?;
        let warning = (session.shared_gpu).map(|ranks| state.warn_of_shared_gpu(ranks));
        session.spans_processes = members.iter().any(|member| member.in_process.is_none());
        if session.spans_processes {
            session.fabric_handles = probe::fabric_handles(&mut session, device, rank, &members)?;
        }
        Ok(Self {
            signals: match session.fabric_handles {
                Ok(()) => Ok(()),
                Err(_) => placement::require_visible(&hidden),
            },
            _shared_gpu: warning,
            packs: Packs::default(),
            imported_packs: Mutex::default(),
            device: device.clone(),
            rank,
            deadline,
            name,
            one_network: network.is_some() && hellos.iter().all(|hello| hello.network == network),
            members,
            session: Mutex::new(session),
        })
    }

    /// The key under which `rank` lists what it made in round `round`, for the threads beside it.
    fn key(&self, round: u64, rank: usize) -> Vec<u8> {
        [&self.name[..], &round.to_le_bytes(), &rank.to_le_bytes()].concat()
    }

    /// What `rank`, a thread of this process, has listed in round `round`.
    fn find<T: Send + Sync + 'static>(&self, round: u64, rank: usize) -> Result<Arc<T>> {
        self.device
            .driver()
            .registry()
            .find(&self.key(round, rank))
            .ok_or_else(|| {
                let message = "it has given up on this collective".to_owned();
                ErrorKind::Rank {
                    rank,
                    message,
                    retryable: false,
                }
                .into()
            })
    }
}

/// Bytes that no other call will give, and that no other process can guess.
fn random_key() -> Result<[u8; 16]> {
    let mut key = [0; 16];
    getrandom::fill(&mut key).map_err(|error| ErrorKind::Unsupported {
        feature: "a team",
        reason: format!("the system gives no random numbers: {error}"),
    })?;
    Ok(key)
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("device", self.device())
            .finish_non_exhaustive()
    }
}
