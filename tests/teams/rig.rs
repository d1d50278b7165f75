//! Runs the ranks of a team as threads, each in a simulated process of its choosing.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use cuda_134::sim::{Machine, Simulator};
use cuda_134::{Bootstrap, Device, Driver, Result, Team, Threads};

/// Long, so that a loaded machine changes no result.
pub const PATIENT: Duration = Duration::from_secs(300);

/// One rank, before it has joined.
pub struct Rank<'a> {
    pub simulator: &'a Simulator,
    pub index: usize,
    pub device: Device,
    pub bootstrap: Counting,
}

/// Counts its rounds.
pub struct Counting {
    threads: Threads,
    pub rounds: Arc<AtomicUsize>,
    hurry: Option<(usize, Duration)>,
}

impl Counting {
    /// Gives the rounds after the first `rounds` this deadline.
    pub fn hurry_after(&mut self, rounds: usize, deadline: Duration) {
        self.hurry = Some((rounds, deadline));
    }
}

// SAFETY: it passes everything on.
unsafe impl Bootstrap for Counting {
    fn rank(&self) -> usize {
        self.threads.rank()
    }

    fn size(&self) -> usize {
        self.threads.size()
    }

    unsafe fn all_gather(
        &mut self,
        mine: &[u8],
        all: &mut [u8],
        deadline: Duration,
    ) -> io::Result<()> {
        let round = self.rounds.fetch_add(1, Ordering::Relaxed);
        let hurry = self.hurry.filter(|&(after, _)| round >= after);
        let deadline = hurry.map_or(deadline, |(_, short)| short);
        // SAFETY: the bytes are the caller's.
        unsafe { self.threads.all_gather(mine, all, deadline) }
    }
}

impl Rank<'_> {
    pub fn join(self) -> Result<Team> {
        Team::with_deadline(&self.device, self.bootstrap, PATIENT)
    }
}

/// Rank `r` is on GPU `r`, counting down, in process `processes[r]`.
pub fn run(
    machine: Machine,
    processes: &[usize],
    rank: impl Fn(Rank) -> Result<()> + Sync,
) -> Simulator {
    let simulator = Simulator::new(&machine.implicit_proxy_fences(false)).unwrap();
    let drivers: Vec<_> = (0..=*processes.iter().max().unwrap())
        .map(|_| Driver::on_simulator(&simulator).unwrap())
        .collect();
    let outcomes: Vec<_> = thread::scope(|scope| {
        let spawn = |(index, threads): (usize, Threads)| {
            let driver = &drivers[processes[index]];
            let device = driver
                .device(driver.device_count() - 1 - index % driver.device_count())
                .unwrap();

            let bootstrap = Counting {
                threads,
                rounds: Arc::default(),
                hurry: None,
            };
            let (rank, simulator) = (&rank, &simulator);
            scope.spawn(move || {
                rank(Rank {
                    simulator,
                    index,
                    device,
                    bootstrap,
                })
            })
        };
        let threads: Vec<_> = Threads::group(processes.len())
            .into_iter()
            .enumerate()
            .map(spawn)
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    drop(drivers);
    assert_eq!(
        simulator
            .violations()
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>(),
        Vec::<String>::new()
    );
    outcomes.into_iter().for_each(Result::unwrap);
    simulator
}

/// As [`run`], and nothing may leak.
pub fn clean(
    machine: Machine,
    processes: &[usize],
    rank: impl Fn(Rank) -> Result<()> + Sync,
) -> Simulator {
    let simulator = run(machine, processes, rank);
    simulator.assert_clean();
    simulator
}
