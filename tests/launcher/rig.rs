//! Starts ranks as processes, with a home folder of their own and no inherited variable.

use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use cuda_134::launcher::UniqueId;
use harness::mentions;
use tempfile::TempDir;

use crate::rank::{LONG, ROLE};

/// What each launcher sets for a job on one node, with `{r}` for the rank and `{n}` for the size.
pub const TORCHRUN: &str = "RANK={r} WORLD_SIZE={n} LOCAL_RANK={r} LOCAL_WORLD_SIZE={n} \
    MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT=0";
pub const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK={r} OMPI_COMM_WORLD_SIZE={n} \
    OMPI_COMM_WORLD_LOCAL_RANK={r} OMPI_COMM_WORLD_LOCAL_SIZE={n} PMIX_NAMESPACE=prterun-a/b@1";
pub const MPICH: &str =
    "PMI_RANK={r} PMI_SIZE={n} MPI_LOCALRANKID={r} MPI_LOCALNRANKS={n} CUDA_134_JOB=run7";
pub const SLURM: &str = "SLURM_PROCID={r} SLURM_STEP_NUM_TASKS={n} SLURM_LOCALID={r} \
    SLURM_STEP_NUM_NODES=1 SLURM_JOB_ID=41 SLURM_STEP_ID=0 PMI_RANK={r} PMI_SIZE={n}";

/// A job whose ranks are started one by one.
pub struct Job {
    pub home: TempDir,
    variables: String,
    size: usize,
}

impl Job {
    pub fn new(variables: &str, size: usize) -> Self {
        Self {
            home: tempfile::tempdir().unwrap(),
            variables: variables.to_owned(),
            size,
        }
    }

    pub fn start(&self, rank: usize) -> Rank {
        self.start_with(rank, "")
    }

    /// `changes` are more variables, which win. `NAME=` is as good as none.
    pub fn start_with(&self, rank: usize, changes: &str) -> Rank {
        Rank(self.command(rank, changes).spawn().unwrap())
    }

    /// With a socket of this process's making as descriptor 0, as MPICH gives each rank one.
    pub fn start_with_socket(&self, rank: usize) -> Rank {
        let socket = OwnedFd::from(UnixStream::pair().unwrap().0);
        Rank(self.command(rank, "").stdin(socket).spawn().unwrap())
    }

    pub fn start_with_file_limit(&self, rank: usize, limit: u64) -> Rank {
        let mut command = self.command(rank, "");
        let limit = libc::rlimit {
            rlim_cur: limit,
            rlim_max: limit,
        };
        // SAFETY: `setrlimit` is safe after a fork, and reads only `limit`.
        unsafe {
            command.pre_exec(move || match libc::setrlimit(libc::RLIMIT_NOFILE, &limit) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            })
        };
        Rank(command.spawn().unwrap())
    }

    fn command(&self, rank: usize, changes: &str) -> Command {
        let (base, seconds) = (&self.variables, LONG.as_secs());
        let variables = format!("{ROLE}=gather CUDA_134_DEADLINE={seconds} {base} {changes}")
            .replace("{r}", &rank.to_string())
            .replace("{n}", &self.size.to_string());
        let mut command = Command::new(env::current_exe().unwrap());
        command.env_clear().env("HOME", self.home.path());
        command.envs((variables.split_whitespace()).map(|pair| pair.split_once('=').unwrap()));
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        command
    }

    /// Checks that each of `ranks` met the others and played its role.
    #[track_caller]
    pub fn succeeds(&self, ranks: impl IntoIterator<Item = (usize, Rank)>) {
        for (rank, process) in ranks.into_iter().collect::<Vec<_>>() {
            let expected = format!("rank {rank} of {}, local {rank}", self.size);
            assert_eq!(process.outcome(), expected);
        }
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.home.path().join(".cuda-134")).into_iter();
        entries
            .flatten()
            .map(|entry| entry.unwrap().path())
            .collect()
    }

    /// Waits for rank 0's file, and gives it with the address in it.
    pub fn published(&self) -> (PathBuf, SocketAddr) {
        let start = Instant::now();
        loop {
            if let Some(path) = self.files().pop()
                && let Ok(id) = UniqueId::from_bytes(&fs::read(&path).unwrap())
            {
                return (path, address_of(&id));
            }
            assert!(start.elapsed() < LONG, "rank 0 wrote no file");
            thread::sleep(Duration::from_millis(5));
        }
    }
}

pub fn address_of(id: &UniqueId) -> SocketAddr {
    let port = u16::from_le_bytes(id.to_bytes()[40..42].try_into().unwrap());
    (Ipv4Addr::LOCALHOST, port).into()
}

/// A rank's process. Dropping it kills it.
pub struct Rank(Child);

impl Rank {
    pub fn outcome(mut self) -> String {
        let mut line = String::new();
        (self.0.stdout.take().unwrap().read_to_string(&mut line)).unwrap();
        line.trim_end().to_owned()
    }

    #[track_caller]
    pub fn says(self, parts: &[&str]) {
        assert_eq!(mentions(parts), self.outcome());
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}
