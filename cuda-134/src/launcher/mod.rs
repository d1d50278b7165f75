//! Starts a [`Team`](crate::Team) of processes under `srun`, `torchrun` or `mpirun`, with nothing linked.
//!
//! ```no_run
//! use cuda_134::{Driver, Team, launcher};
//!
//! let bootstrap = launcher::from_env()?;
//! let driver = Driver::load()?;
//! // The remainder serves a launcher that shows each process only its own GPU.
//! let device = driver.device(bootstrap.local_rank() % driver.device_count())?;
//! let team = Team::new(&device, bootstrap)?;
//! # team.close()?;
//! # Ok::<(), cuda_134::Error>(())
//! ```
//!
//! Each rank keeps a TCP connection to rank 0, and no thread is started. Rank 0 leaves its address and
//! a random secret in a file that only the user can read. Both ends prove that they know the secret,
//! and every later message is authenticated. Rounds are encrypted too. A job on one node listens on
//! loopback only. Where there is no launcher, a [`Root`] makes a [`UniqueId`] for the program to carry.
//!
//! | Variable | Means | Default |
//! |---|---|---|
//! | `CUDA_134_DEADLINE` | seconds that [`from_env`] waits for the other ranks | 30 |
//! | `CUDA_134_JOB_DIR` | a folder that all ranks share, for the file | `~/.cuda-134` |
//! | `CUDA_134_ADDRESS`, `CUDA_134_SECRET` | rank 0's `host:port`, and 32 or more random characters; no file is used | |
//! | `CUDA_134_INTERFACE` | the network interface that rank 0 listens on | all |
//! | `CUDA_134_JOB` | a name that tells this job from others | from the launcher |
//! | `CUDA_134_LAUNCHER` | whose variables to read: `torchrun`, `openmpi`, `mpich`, `slurm` or `none` | the first of those that is set |
//!
//! The module exists on Linux only.

mod cipher;
mod deadline;
mod file;
mod id;
mod job;
mod link;
mod listener;
mod meeting;
mod member;
mod root;

use std::time::Duration;
use std::{fs, io};

use crate::error::{Error, ErrorKind, Result, check_index};
use crate::team::Bootstrap;
use deadline::Deadline;
pub use id::UniqueId;
use job::{Job, Variables};
use link::{Met, Place};
use listener::Listener;

/// The most bytes that one round brings a rank.
const MAX_ROUND: usize = 1 << 30;

/// Whether a launcher started this process, so that it should be one rank of a job.
///
/// It is true even if some of the launcher's variables are missing, so that [`from_env`] can name them.
/// It is false in a Slurm batch script outside `srun`.
pub fn is_present() -> bool {
    !matches!(Variables::of_process().launcher(), Ok(None))
}

/// Meets the other ranks of the job that this process's environment describes, and blocks until all
/// have come. They may start in any order.
///
/// All ranks may call it again for another team, one call at a time.
///
/// # Errors
///
/// [`ErrorKind::Launcher`] names a variable that is missing, malformed or contradicts another.
/// [`ErrorKind::Bootstrap`] names a rank that is missing, duplicate or dead, or says why rank 0 could
/// not listen or write its file.
pub fn from_env() -> Result<Tcp> {
    let job = Job::read(&Variables::of_process())?;
    let met = meeting::meet(&job).map_err(not_met)?;
    Ok(Tcp {
        place: job.place,
        local_rank: job.local_rank,
        met,
    })
}

/// A rank that has met the others over TCP, to give to [`Team::new`](crate::Team::new).
///
/// When one is dropped, or its process dies, the others' collectives fail and name it. One round
/// gathers at most 1 GiB.
#[derive(Debug)]
pub struct Tcp {
    place: Place,
    local_rank: usize,
    met: Met,
}

impl Tcp {
    /// This rank's number among those of its node, from 0. Choose the GPU by it.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// For ranks that have no launcher to tell them their local rank: they compare their kernels' boot ids.
    fn with_counted_local_rank(place: Place, met: Met, by: Deadline) -> io::Result<Self> {
        let mut tcp = Self {
            place,
            local_rank: 0,
            met,
        };
        let node = link::digest(&[&boot_id()?]);
        let mut nodes = vec![0; place.size * node.len()];
        tcp.round(&node, &mut nodes, by)?;
        let earlier = nodes.chunks(node.len()).take(place.rank);
        tcp.local_rank = earlier.filter(|other| *other == node).count();
        Ok(tcp)
    }

    fn round(&mut self, mine: &[u8], all: &mut [u8], by: Deadline) -> io::Result<()> {
        let (each, Place { rank, size }) = (mine.len(), self.place);
        if each.checked_mul(size) != Some(all.len()) || all.len() > MAX_ROUND {
            let problem = format!(
                "{size} ranks cannot gather {each} bytes each into {}; a round holds at most {MAX_ROUND}",
                all.len()
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        let (apply_cipher, mut mine) = (self.met.cipher.next_round(), mine.to_vec());
        apply_cipher(rank * each, &mut mine);
        match (rank, &mut self.met.links[..]) {
            (0, links) if links.len() + 1 == size => root::gather(links, &mine, all, by),
            (1.., [link]) => member::gather(link, &mine, all, by),
            _ => Err(io::Error::other("an earlier round has failed")),
        }?;
        apply_cipher(0, all);
        Ok(())
    }
}

// SAFETY: rank 0 admits each rank once, and only with the job's secret. Each message is authenticated
// with its direction and its number on its connection, and no round follows one that failed.
unsafe impl Bootstrap for Tcp {
    fn rank(&self) -> usize {
        self.place.rank
    }

    fn size(&self) -> usize {
        self.place.size
    }

    unsafe fn all_gather(
        &mut self,
        mine: &[u8],
        all: &mut [u8],
        deadline: Duration,
    ) -> io::Result<()> {
        self.round(mine, all, Deadline::after(deadline))
            .inspect_err(|_| self.met.links.clear())
    }
}

/// Rank 0 of a job that has no launcher, before the others have joined it.
///
/// ```
/// use std::time::Duration;
/// use cuda_134::launcher::{Root, UniqueId};
///
/// let deadline = Duration::from_secs(30);
/// let root = Root::on_loopback()?;
/// let bytes = root.id().to_bytes();
///
/// // Carry the bytes to each other rank, by a channel that strangers cannot read.
/// let other = std::thread::spawn(move || UniqueId::from_bytes(&bytes)?.join(1, 2, deadline));
///
/// assert_eq!(root.accept(2, deadline)?.local_rank(), 0);
/// assert_eq!(other.join().unwrap()?.local_rank(), 1);
/// # Ok::<(), cuda_134::Error>(())
/// ```
#[derive(Debug)]
pub struct Root {
    listener: Listener,
    id: UniqueId,
}

impl Root {
    /// Listens for ranks of this node alone.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Bootstrap`] if the system gives no socket.
    pub fn on_loopback() -> Result<Self> {
        Listener::on_loopback().and_then(Self::new).map_err(not_met)
    }

    /// Listens for ranks of any node: on all network interfaces, or on that of `CUDA_134_INTERFACE`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Bootstrap`] if there is no such interface, or the system gives no socket.
    pub fn on_network() -> Result<Self> {
        let interface = Variables::of_process().interface()?;
        (Listener::on_network(interface.as_deref()).and_then(Self::new)).map_err(not_met)
    }

    fn new(listener: Listener) -> io::Result<Self> {
        let id = UniqueId::new(&listener)?;
        Ok(Self { listener, id })
    }

    /// What the other ranks need in order to [join](UniqueId::join).
    pub fn id(&self) -> &UniqueId {
        &self.id
    }

    /// Blocks until ranks 1 to `size - 1` have joined, and gives rank 0.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Bootstrap`] names a rank that is missing, duplicate or dead, or that has another
    /// `size`. [`ErrorKind::NoSuchIndex`] if `size` is 0.
    pub fn accept(self, size: usize, deadline: Duration) -> Result<Tcp> {
        check_index("rank", 0, size)?;
        let (place, by) = (Place { rank: 0, size }, Deadline::after(deadline));
        let secret = self.id.invitation(&[]).secret;
        root::admit(self.listener, &secret, size, "size", by)
            .and_then(|links| root::start(links, &secret, by))
            .and_then(|met| Tcp::with_counted_local_rank(place, met, by))
            .map_err(not_met)
    }
}

impl UniqueId {
    /// Joins the [`Root`] that made this id, as `rank` of `size`, and blocks until all ranks have.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Bootstrap`] names a rank that is missing, duplicate or dead, or that has another
    /// `size`. Rank 0 is the root, so to join as 0 is to be a duplicate. [`ErrorKind::NoSuchIndex`]
    /// if `rank` is not below `size`.
    pub fn join(&self, rank: usize, size: usize, deadline: Duration) -> Result<Tcp> {
        check_index("rank", rank, size)?;
        let (place, by) = (Place { rank, size }, Deadline::after(deadline));
        member::join(|| Ok(self.invitation(&[])), place, by)
            .and_then(|met| Tcp::with_counted_local_rank(place, met, by))
            .map_err(not_met)
    }
}

/// Text that is the same for all processes of a node, in any container, and differs between nodes.
pub(crate) fn boot_id() -> io::Result<Vec<u8>> {
    let path = "/proc/sys/kernel/random/boot_id";
    fs::read(path).map_err(|error| explain(format_args!("cannot read {path}"), error))
}

/// Puts `context` before the message of `error`, and keeps its kind.
fn explain(context: impl std::fmt::Display, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{context}: {error}"))
}

fn not_met(error: io::Error) -> Error {
    ErrorKind::Bootstrap {
        collective: "the start of the job".to_owned(),
        kind: error.kind(),
        cause: error.to_string(),
    }
    .into()
}
