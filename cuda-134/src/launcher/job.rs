//! What the environment says about the job: each launcher's variables, and this crate's own.

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::link::{Place, digest};
use crate::error::{Error, ErrorKind, Result};
use crate::stream::DEFAULT_DEADLINE;

const ADDRESS: &str = "CUDA_134_ADDRESS";
const DEADLINE: &str = "CUDA_134_DEADLINE";
const FOLDER: &str = "CUDA_134_JOB_DIR";
const JOB: &str = "CUDA_134_JOB";
const LAUNCHER: &str = "CUDA_134_LAUNCHER";
const SECRET: &str = "CUDA_134_SECRET";

/// Anyone who can connect can test guesses of the secret at leisure, so a short one is refused.
const MIN_SECRET: usize = 32;
/// Slurm's step ids from here up are a batch script or the shell of `salloc`, and not `srun`.
const SLURM_SPECIAL_STEPS: u64 = 0xffff_fff0;

/// The names of one launcher's variables.
pub(super) struct Launcher {
    name: &'static str,
    /// The variable that shows that this launcher started the process.
    marker: &'static str,
    rank: &'static str,
    size: &'static str,
    local_rank: &'static str,
    /// How many ranks this node has.
    local_size: Option<&'static str>,
    /// Those that name the job.
    job: &'static [&'static str],
    /// Those that tell more jobs apart, where they are set.
    job_details: &'static [&'static str],
}

/// Launchers nest, as torchrun or mpirun under Slurm, so the innermost comes first.
const LAUNCHERS: [Launcher; 4] = [
    Launcher {
        name: "torchrun",
        marker: "RANK",
        rank: "RANK",
        size: "WORLD_SIZE",
        local_rank: "LOCAL_RANK",
        local_size: Some("LOCAL_WORLD_SIZE"),
        // The run id is "none" by default, and no two live jobs have one store.
        job: &["MASTER_ADDR", "MASTER_PORT"],
        // Not the restart count: each node has its own, which counts only the failures there.
        job_details: &["TORCHELASTIC_RUN_ID"],
    },
    Launcher {
        name: "openmpi",
        marker: "OMPI_COMM_WORLD_RANK",
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
        local_size: Some("OMPI_COMM_WORLD_LOCAL_SIZE"),
        job: &["PMIX_NAMESPACE"],
        // Open MPI 4's namespace has only 16 bits that vary. This key is random.
        job_details: &["OMPI_MCA_orte_precondition_transports"],
    },
    Launcher {
        name: "mpich",
        // Slurm sets PMI_RANK too.
        marker: "MPI_LOCALRANKID",
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        local_rank: "MPI_LOCALRANKID",
        local_size: Some("MPI_LOCALNRANKS"),
        job: &["PMI_JOBID"],
        job_details: &[],
    },
    Launcher {
        name: "slurm",
        // A batch script has SLURM_PROCID too.
        marker: "SLURM_STEP_ID",
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        local_rank: "SLURM_LOCALID",
        local_size: None,
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        job_details: &["SLURM_CLUSTER_NAME", "SLURM_RESTART_COUNT"],
    },
];

/// A copy of the environment. An empty variable counts as not set.
pub(super) struct Variables(HashMap<OsString, OsString>);

impl Variables {
    pub(super) fn of_process() -> Self {
        Self(env::vars_os().filter(|pair| !pair.1.is_empty()).collect())
    }

    fn raw(&self, name: &str) -> Option<&OsString> {
        self.0.get(std::ffi::OsStr::new(name))
    }

    fn has(&self, name: &str) -> bool {
        self.raw(name).is_some()
    }

    fn text(&self, name: &'static str) -> Result<Option<&str>> {
        let text = self.raw(name).map(|value| value.to_str());
        (text.map(|text| text.ok_or_else(|| wrong(name, "is not UTF-8")))).transpose()
    }

    fn number(&self, name: &'static str) -> Result<Option<usize>> {
        let parse = |text: &str| {
            (text.parse())
                .map_err(|_| wrong(name, format!("is {text:?}, and must be a whole number")))
        };
        self.text(name)?.map(parse).transpose()
    }

    pub(super) fn interface(&self) -> Result<Option<String>> {
        Ok(self.text("CUDA_134_INTERFACE")?.map(str::to_owned))
    }

    /// The process that made the socket `PMI_FD`. MPICH's `mpirun` gives a job no name, but has one
    /// such process for each node, which a wrapper such as a profiler does not hide.
    fn pmi_server(&self) -> Option<i32> {
        let socket = self.text("PMI_FD").ok()??.parse().ok()?;
        let mut peer = libc::ucred {
            pid: 0,
            uid: 0,
            gid: 0,
        };
        let mut len = size_of_val(&peer) as libc::socklen_t;
        // SAFETY: `peer` has `len` bytes, and the call changes nothing, whatever the descriptor is.
        let status = unsafe {
            let peer = (&raw mut peer).cast();
            libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, peer, &mut len)
        };
        (status == 0 && peer.pid > 0).then_some(peer.pid)
    }

    /// The launcher that started this process, if any.
    pub(super) fn launcher(&self) -> Result<Option<&'static Launcher>> {
        let all = || LAUNCHERS.iter();
        if let Some(name) = self.text(LAUNCHER)? {
            let chosen = all().find(|launcher| launcher.name == name);
            if chosen.is_none() && name != "none" {
                let problem =
                    format!("is {name:?}, and must be torchrun, openmpi, mpich, slurm or none");
                return Err(wrong(LAUNCHER, problem));
            }
            return Ok(chosen);
        }
        let step = self.number("SLURM_STEP_ID").ok().flatten();
        let is_shell = step.is_some_and(|step| step as u64 >= SLURM_SPECIAL_STEPS);
        let candidates = || all().filter(|launcher| !(is_shell && launcher.name == "slurm"));
        // With no marker, a part of some launcher's variables lets the error name the rest.
        Ok((candidates().find(|launcher| self.has(launcher.marker)))
            .or_else(|| candidates().find(|launcher| self.has(launcher.size))))
    }
}

/// Where the ranks find each other.
pub(super) enum Venue {
    /// There is one rank.
    Alone,
    /// By a file in this folder.
    Folder(PathBuf),
    /// At this `host:port`.
    Address { address: String, secret: String },
}

/// This process's part in a job.
pub(super) struct Job {
    pub(super) place: Place,
    pub(super) local_rank: usize,
    /// The variable that gave the size.
    pub(super) size_variable: &'static str,
    /// Whether all ranks are known to be on this node.
    pub(super) is_on_one_node: bool,
    /// A digest of all that tells this job from others.
    pub(super) identity: [u8; 32],
    /// The job's name, fit for a file.
    pub(super) label: String,
    pub(super) venue: Venue,
    /// A port that is the launcher's, even if nothing listens there yet.
    pub(super) launchers_port: Option<u16>,
    pub(super) interface: Option<String>,
    pub(super) deadline: Duration,
}

impl Job {
    pub(super) fn read(variables: &Variables) -> Result<Self> {
        let launcher = variables
            .launcher()?
            .ok_or_else(|| match variables.has(LAUNCHER) {
                true => wrong(LAUNCHER, "is \"none\""),
                false => wrong(
                    "RANK",
                    "is not set, and nor is OMPI_COMM_WORLD_RANK, MPI_LOCALRANKID or an srun's \
                 SLURM_STEP_ID; start the program with torchrun, mpirun or srun",
                ),
            })?;
        let size_variable = match launcher.name {
            "slurm" if !variables.has(launcher.size) && variables.has("SLURM_NTASKS") => {
                "SLURM_NTASKS"
            }
            _ => launcher.size,
        };
        let required = |name| {
            let problem = || format!("is not set, and a rank under {} needs it", launcher.name);
            variables
                .number(name)?
                .ok_or_else(|| wrong(name, problem()))
        };
        let (rank, size) = (required(launcher.rank)?, required(size_variable)?);
        let local_rank = required(launcher.local_rank)?;
        check_below((launcher.rank, rank), (size_variable, size))?;
        check_below((launcher.local_rank, local_rank), (size_variable, size))?;

        let mut is_on_one_node = match launcher.name {
            "torchrun" => variables.text("MASTER_ADDR")?.is_some_and(is_loopback),
            "slurm" => {
                let of_step = variables.number("SLURM_STEP_NUM_NODES")?;
                of_step.or(variables.number("SLURM_NNODES")?) == Some(1)
            }
            _ => false,
        };
        if let Some(name) = launcher.local_size
            && let Some(local_size) = variables.number(name)?
        {
            check_below((launcher.local_rank, local_rank), (name, local_size))?;
            if local_size > size {
                let problem = format!("is {local_size}, and {size_variable} is only {size}");
                return Err(wrong(name, problem));
            }
            is_on_one_node |= local_size == size;
        }

        let launchers_port = (variables.text("MASTER_PORT")?).and_then(|port| port.parse().ok());
        let venue = venue(variables, size, launchers_port)?;
        let parent = (launcher.name == "mpich" && is_on_one_node)
            .then(|| variables.pmi_server())
            .flatten();
        let needs_name =
            matches!(venue, Venue::Folder(_)) && !variables.has(JOB) && parent.is_none();
        if needs_name && let Some(name) = launcher.job.iter().find(|name| !variables.has(name)) {
            let problem = format!("is not set, so the job has no name; {JOB} can give it one");
            return Err(wrong(name, problem));
        }
        let (identity, label) = name(variables, launcher, parent);
        Ok(Self {
            place: Place { rank, size },
            local_rank,
            size_variable,
            is_on_one_node,
            identity,
            label,
            venue,
            launchers_port,
            interface: variables.interface()?,
            deadline: deadline(variables)?,
        })
    }
}

/// The job's identity and its label. `parent` is a process that started all ranks.
fn name(variables: &Variables, launcher: &Launcher, parent: Option<i32>) -> ([u8; 32], String) {
    let parent = parent.map(|id| id.to_string()).unwrap_or_default();
    let value =
        |name: &&str| (variables.raw(name)).map_or(&[][..], |value| value.as_encoded_bytes());
    let mut parts = vec![launcher.name.as_bytes(), value(&JOB), parent.as_bytes()];
    parts.extend(launcher.job.iter().map(value));
    let words = parts.iter().filter(|part| !part.is_empty()).map(|part| {
        let plain = |byte: &u8| match byte.is_ascii_alphanumeric() {
            true => char::from(*byte),
            false => '_',
        };
        part.iter().take(40).map(plain).collect::<String>()
    });
    let label = words.collect::<Vec<_>>().join("-");
    parts.extend(launcher.job_details.iter().map(value));
    (digest(&parts), label)
}

fn venue(variables: &Variables, size: usize, launchers_port: Option<u16>) -> Result<Venue> {
    let venue = match (variables.text(ADDRESS)?, variables.text(SECRET)?) {
        (Some(address), Some(secret)) => {
            let (_, port) = host_and_port(address).ok_or_else(|| {
                wrong(
                    ADDRESS,
                    format!("is {address:?}, and must be rank 0's host:port"),
                )
            })?;
            if Some(port) == launchers_port {
                let problem =
                    format!("has port {port}, which is the launcher's MASTER_PORT; choose another");
                return Err(wrong(ADDRESS, problem));
            }
            if secret.len() < MIN_SECRET {
                let problem = format!(
                    "has {} bytes, and needs {MIN_SECRET} or more; `openssl rand -hex 32` makes one",
                    secret.len()
                );
                return Err(wrong(SECRET, problem));
            }
            let (address, secret) = (address.to_owned(), secret.to_owned());
            Some(Venue::Address { address, secret })
        }
        (Some(_), None) => {
            return Err(wrong(SECRET, format!("is not set, and {ADDRESS} needs it")));
        }
        (None, Some(_)) => {
            return Err(wrong(ADDRESS, format!("is not set, and {SECRET} needs it")));
        }
        (None, None) => (variables.raw(FOLDER).map(PathBuf::from))
            .or_else(|| Some(env::home_dir()?.join(".cuda-134")))
            .map(Venue::Folder),
    };
    match size {
        1 => Ok(Venue::Alone),
        _ => venue.ok_or_else(|| wrong("HOME", format!("is not set, and nor is {FOLDER}"))),
    }
}

fn deadline(variables: &Variables) -> Result<Duration> {
    let Some(text) = variables.text(DEADLINE)? else {
        return Ok(DEFAULT_DEADLINE);
    };
    (text.parse().ok())
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|deadline| !deadline.is_zero())
        .ok_or_else(|| {
            wrong(
                DEADLINE,
                format!("is {text:?}, and must be a number of seconds above 0"),
            )
        })
}

pub(super) fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let port = port.parse().ok()?;
    (!host.is_empty() && port != 0).then_some((host, port))
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|host: IpAddr| host.is_loopback())
}

fn check_below(
    (name, value): (&'static str, usize),
    (bound_name, bound): (&str, usize),
) -> Result<()> {
    if value < bound {
        return Ok(());
    }
    let problem = format!("is {value}, and must be below {bound_name}, which is {bound}");
    Err(wrong(name, problem))
}

fn wrong(variable: &'static str, problem: impl Into<String>) -> Error {
    let problem = problem.into();
    ErrorKind::Launcher { variable, problem }.into()
}
