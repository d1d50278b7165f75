//! Jobs that start, whatever else is on the port or in the folder.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use crate::rank::ROLE;
use crate::rig::{Job, MPICH, OPEN_MPI, SLURM, TORCHRUN};

crate::tests![
    ranks_meet_under_each_launcher_and_leave_no_file,
    the_innermost_launcher_counts,
    one_rank_needs_no_folder,
    a_team_gathers_more_than_a_socket_holds,
    ranks_can_meet_again,
    seventy_two_ranks_need_one_open_file_each,
    the_file_is_private_and_the_port_is_on_loopback,
    jobs_with_no_run_id_are_kept_apart,
    nodes_that_count_torchruns_restarts_differently_meet,
    mpich_jobs_on_one_node_need_no_name,
    a_file_of_an_earlier_job_is_passed_over,
    a_file_with_no_id_is_replaced,
    a_file_that_others_can_read_is_not_used,
    strangers_are_dropped_and_the_job_goes_on,
    silent_connections_cannot_use_up_the_open_files,
    variables_replace_the_file_and_keep_other_jobs_out,
];

fn ranks_meet_under_each_launcher_and_leave_no_file() {
    for launcher in [TORCHRUN, OPEN_MPI, MPICH, SLURM] {
        let job = Job::new(launcher, 3);
        job.succeeds([2, 0, 1].map(|rank| (rank, job.start(rank))));
        assert!(job.files().is_empty());
    }
}

fn the_innermost_launcher_counts() {
    let outer = SLURM.replace("{r}", "0").replace("{n}", "1");
    for inner in [TORCHRUN, OPEN_MPI] {
        let job = Job::new(&format!("{outer} {inner}"), 2);
        job.succeeds([0, 1].map(|rank| (rank, job.start(rank))));
        (job.start_with(1, "CUDA_134_LAUNCHER=slurm")).says(&["rank 0 of 1"]);
    }
}

fn one_rank_needs_no_folder() {
    let job = Job::new(SLURM, 1);
    job.succeeds([(0, job.start(0))]);
    assert_eq!(fs::read_dir(&job.home).unwrap().count(), 0);
}

fn a_team_gathers_more_than_a_socket_holds() {
    let job = Job::new(&format!("{SLURM} {ROLE}=team"), 2);
    job.succeeds([0, 1].map(|rank| (rank, job.start(rank))));
}

fn ranks_can_meet_again() {
    let job = Job::new(&format!("{OPEN_MPI} {ROLE}=twice"), 3);
    job.succeeds([0, 1, 2].map(|rank| (rank, job.start(rank))));
}

fn seventy_two_ranks_need_one_open_file_each() {
    let job = Job::new(SLURM, 72);
    let others = (1..72).map(|rank| (rank, job.start(rank)));
    job.succeeds(others.chain([(0, job.start_with_file_limit(0, 72 + 16))]));
}

fn the_file_is_private_and_the_port_is_on_loopback() {
    for launcher in [TORCHRUN, OPEN_MPI, MPICH, SLURM] {
        let job = Job::new(launcher, 2);
        let root = job.start(0);
        let (path, address) = job.published();
        let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&*path), mode(path.parent().unwrap())), (0o600, 0o700));

        let loopback = u32::from_ne_bytes([127, 0, 0, 1]);
        let listening = format!("{loopback:08X}:{:04X} 00000000:0000 0A", address.port());
        // The kernel's list can skip a line while other sockets come and go.
        assert!((0..10).any(|_| {
            fs::read_to_string("/proc/net/tcp")
                .unwrap()
                .contains(&listening)
        }));
        job.succeeds([(0, root), (1, job.start(1))]);
    }
}

fn jobs_with_no_run_id_are_kept_apart() {
    let job = Job::new(TORCHRUN, 2);
    let jobs = [
        "",
        "MASTER_PORT=29501",
        "TORCHELASTIC_RUN_ID=b",
        "CUDA_134_JOB=b",
    ];
    let start = |rank| jobs.map(|changes| (rank, job.start_with(rank, changes)));
    job.succeeds(start(0).into_iter().chain(start(1)));
}

/// Only the node whose worker failed counts the restart.
fn nodes_that_count_torchruns_restarts_differently_meet() {
    let job = Job::new(&format!("{TORCHRUN} TORCHELASTIC_RESTART_COUNT={{r}}"), 2);
    job.succeeds([0, 1].map(|rank| (rank, job.start(rank))));
}

fn mpich_jobs_on_one_node_need_no_name() {
    let job = Job::new(&format!("{MPICH} CUDA_134_JOB= PMI_FD=0"), 2);
    job.succeeds([0, 1].map(|rank| (rank, job.start_with_socket(rank))));

    // The job is named after the process that made the sockets.
    let _root = job.start_with_socket(0);
    let (path, _) = job.published();
    let name = format!("mpich-{}-", std::process::id());
    assert!(path.to_str().unwrap().contains(&name), "{path:?}");
}

fn a_file_of_an_earlier_job_is_passed_over() {
    let job = Job::new(TORCHRUN, 2);
    let killed = job.start(0);
    let (_, address) = job.published();
    drop(killed);
    // Its port now belongs to something that never answers.
    let successor = TcpListener::bind(address).unwrap();

    let early = job.start(1);
    let _held = successor.accept().unwrap();
    job.succeeds([(1, early), (0, job.start(0))]);
    assert!(job.files().is_empty());
}

fn a_file_with_no_id_is_replaced() {
    let job = Job::new(SLURM, 2);
    let killed = job.start(0);
    let (path, _) = job.published();
    drop(killed);
    fs::write(path, "half a fi").unwrap();
    job.succeeds([1, 0].map(|rank| (rank, job.start(rank))));
}

fn a_file_that_others_can_read_is_not_used() {
    let job = Job::new(SLURM, 2);
    let _root = job.start(0);
    fs::set_permissions(job.published().0, Permissions::from_mode(0o640)).unwrap();
    (job.start_with(1, "CUDA_134_DEADLINE=0.1")).says(&["[TimedOut]", "mode 640"]);
}

fn strangers_are_dropped_and_the_job_goes_on() {
    let job = Job::new(TORCHRUN, 2);
    let root = job.start(0);
    let (_, address) = job.published();
    let _silent = TcpStream::connect(address).unwrap();

    let hello = [&b"cuda-134 ranks 1"[..], &[7; 32]].concat();
    let join = |len: u32| {
        let place = [1_u64, 2].map(u64::to_le_bytes).concat();
        [&hello[..], &[1], &len.to_le_bytes(), &[0; 32], &place].concat()
    };
    for bytes in [vec![b'?'; 200], join(16), join(u32::MAX)] {
        let mut stranger = TcpStream::connect(address).unwrap();
        stranger.write_all(&bytes).unwrap();
        // This ends when rank 0 hangs up. It has sent at most its greeting and its proof.
        let mut heard = Vec::new();
        let _ = stranger.read_to_end(&mut heard);
        assert!(heard.len() <= hello.len() + 37, "{heard:?}");
    }
    job.succeeds([(0, root), (1, job.start(1))]);
}

fn silent_connections_cannot_use_up_the_open_files() {
    for limit in [32, 256] {
        let job = Job::new(TORCHRUN, 2);
        let root = job.start_with_file_limit(0, limit);
        let (_, address) = job.published();
        let mut silent = Vec::from_iter((0..80).map(|_| TcpStream::connect(address).unwrap()));
        // The oldest is dropped to make room.
        silent[0].read_to_end(&mut Vec::new()).unwrap();
        job.succeeds([(0, root), (1, job.start(1))]);
    }
}

fn variables_replace_the_file_and_keep_other_jobs_out() {
    // An address of loopback that no other program uses, so that the port stays free.
    let [.., high, low] = std::process::id().to_be_bytes();
    let free = TcpListener::bind((std::net::Ipv4Addr::new(127, 134, high, low), 0)).unwrap();
    let (address, secret) = (free.local_addr().unwrap(), "s".repeat(32));
    // A child that another test has just forked may hold the socket, so it is shut down too.
    // SAFETY: the descriptor is open.
    unsafe { libc::shutdown(std::os::fd::AsRawFd::as_raw_fd(&free), libc::SHUT_RDWR) };
    drop(free);
    let job = Job::new(
        &format!("{SLURM} CUDA_134_ADDRESS={address} CUDA_134_SECRET={secret}"),
        2,
    );

    let root = job.start(0);
    while TcpStream::connect(address).is_err() {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    let others = [
        format!("CUDA_134_SECRET={secret}x"),
        "SLURM_JOB_ID=42".to_owned(),
    ];
    for other in others.map(|changes| job.start_with(1, &format!("{changes} CUDA_134_DEADLINE=2")))
    {
        other.says(&["[TimedOut]", "rank 0 was not found", "this job's secret"]);
    }
    job.succeeds([(0, root), (1, job.start(1))]);
    assert_eq!(fs::read_dir(&job.home).unwrap().count(), 0);
}
