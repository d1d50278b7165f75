//! Tests under Open MPI. Each starts `mpirun` on this program, whose ranks then run that test alone.

mod bootstrap;
mod teams;

use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use cuda_134_mpi::mpi::environment::Universe;
use cuda_134_mpi::mpi::{self, Threading};

/// For what must succeed, however loaded the machine is.
const LONG: Duration = Duration::from_secs(60);
/// For a rank that never comes.
const SHORT: Duration = Duration::from_millis(200);

const IS_RANK: &str = "CUDA_134_MPI_TEST_RANK";
const PASSED: &str = "<this rank passed>";

/// Runs `rank` in each of `ranks` processes. All must get to its end.
fn on_ranks(ranks: usize, rank: impl FnOnce()) {
    launch(ranks, ranks, &[], rank);
}

fn launch(ranks: usize, survivors: usize, options: &[&str], rank: impl FnOnce()) {
    if env::var_os(IS_RANK).is_some() {
        // Unwinding would finalise MPI, which waits for the other ranks.
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            process::exit(1);
        }));
        rank();
        println!("{PASSED}");
        return;
    }

    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mpirun"))
        .args(options)
        .args(["-n", &ranks.to_string()])
        .arg(env::current_exe().unwrap())
        .args(["--nocapture", "--exact", thread::current().name().unwrap()])
        .env(IS_RANK, "1")
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let ended = if survivors == ranks {
        output.status.success()
    } else {
        // The launcher may report the death, but `timeout` must not have stepped in.
        output.status.code() != Some(124)
    };
    assert!(
        ended && stdout.matches(PASSED).count() == survivors,
        "mpirun ended with {}\n{stdout}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr),
    );
}

fn initialize(threading: Threading) -> Universe {
    let (universe, given) = mpi::initialize_with_threading(threading).unwrap();
    assert_eq!(given, threading);
    universe
}

/// Runs `rank` in each of `ranks` processes, of which one calls [`die`]. The others cannot finalise.
fn on_ranks_of_which_one_dies(ranks: usize, rank: impl FnOnce(&Universe)) {
    launch(ranks, ranks - 1, &["--enable-recovery"], || {
        rank(&std::mem::ManuallyDrop::new(initialize(
            Threading::Funneled,
        )));
    });
}

fn die() {
    // SAFETY: it takes no pointer, and ends this process alone.
    unsafe { libc::raise(libc::SIGKILL) };
}
