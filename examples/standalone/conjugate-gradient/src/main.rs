//! Solves Poisson's equation on a rectangle by conjugate gradients, with one process for each GPU.
//!
//! Each rank has a band of the grid's rows. An iteration exchanges halo rows with the neighbours,
//! and sums two dot products over all ranks. It is one CUDA graph whose scalars stay on the GPU, so
//! the host only replays it, and now and then looks at the residual.
//!
//! ```sh
//! cargo build -p conjugate-gradient    # needs nvcc: see build.rs
//! mpirun -n 4 target/debug/conjugate-gradient
//! ```
//!
//! With no GPU, set `CUDA_134_LIBRARY` to the simulator's `libcuda.so.1`, and
//! `CUDA_SIM_134_MACHINE` to `gb200` or `gh200`. `cargo test` needs neither.

use std::ops::Range;

use anyhow::ensure;
use cuda_134::{Driver, LaunchConfig, Result, Stream, Team, Transport, Window, launcher};
use cuda_134_collectives::{Collectives, Sum};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));

/// The grid of unknowns, around which the solution is 0.
const ROWS: usize = 13;
const WIDTH: usize = 12;
/// The residual at which to stop, relative to the right-hand side.
const TOLERANCE: f64 = 1e-8;
const CHECK_EVERY: usize = 8;
const MAX_ITERATIONS: usize = 200;

/// A rank's signals: each neighbour raises its own.
const FROM_ABOVE: u32 = 0;
const FROM_BELOW: u32 = 1;

struct Solution {
    /// The whole grid, row by row.
    x: Vec<f64>,
    iterations: usize,
    transport: Transport,
}

/// The rows of `rank`. Bands differ by at most one row.
fn band(rank: usize, ranks: usize) -> Range<usize> {
    ROWS * rank / ranks..ROWS * (rank + 1) / ranks
}

/// The right-hand side in `rows`. It has no symmetry that could hide a misplaced halo.
fn source(rows: Range<usize>) -> Vec<f64> {
    let points = rows.start * WIDTH..rows.end * WIDTH;
    points.map(|i| 1.0 + (i as f64).sin()).collect()
}

/// Queues sending this rank's first and last rows to its neighbours, and waiting for theirs.
/// On each rank, `window` is a halo row, that rank's own rows, and another halo row.
fn exchange_halos(team: &Team, stream: &Stream, window: &Window<f64>) -> Result<()> {
    let own = window.local().slice(WIDTH..window.len() - WIDTH)?;
    let (has_above, has_below) = (team.rank() > 0, team.rank() + 1 < team.size());

    // Both sends go before either wait, so that no rank holds up the next.
    if has_above {
        let above = window.peer(team.rank() - 1)?;
        let (row, halo) = (own.slice(..WIDTH)?, above.slice(above.len() - WIDTH..)?);
        stream.put_signal(row, halo, above.signal(FROM_BELOW)?)?;
    }
    if has_below {
        let below = window.peer(team.rank() + 1)?;
        let (row, halo) = (own.slice(own.len() - WIDTH..)?, below.slice(..WIDTH)?);
        stream.put_signal(row, halo, below.signal(FROM_ABOVE)?)?;
    }
    if has_above {
        stream.wait_next(window.signal(FROM_ABOVE)?, 1)?;
    }
    if has_below {
        stream.wait_next(window.signal(FROM_BELOW)?, 1)?;
    }
    Ok(())
}

/// Solves `A x = b`, where `A` is the 5-point stencil. Every rank calls this, and gets all of `x`.
/// Closing the team frees the windows that it leaves.
fn solve(team: &Team) -> Result<Solution> {
    let (device, stream) = (team.device(), team.device().stream()?);
    let b = source(band(team.rank(), team.size()));
    let n = b.len();

    // Load and allocate first: either may stall behind a wait for a peer.
    let module = device.load_ptx(PTX)?;
    let stencil = module.kernel("stencil")?;
    let advance = module.kernel("advance")?;
    let redirect = module.kernel("redirect")?;
    let collectives = Collectives::new(team, size_of::<f64>())?;

    // Neighbours need only the search direction, p. The outermost halos stay 0: the boundary.
    let window = team.window_builder(n + 2 * WIDTH).uneven(true).build()?;
    let p = window.local().slice(WIDTH..WIDTH + n)?;
    let (x, q) = (device.alloc::<f64>(n)?, device.alloc::<f64>(n)?);
    let (pq, next_rr) = (device.alloc::<f64>(1)?, device.alloc::<f64>(1)?);

    // From x = 0, both the residual r and p start as b.
    let r = stream.upload(&b)?;
    let rr = stream.upload(&[b.iter().map(|b| b * b).sum::<f64>()])?;
    stream.copy(&r, p)?;
    collectives.all_reduce(&stream, Sum, &rr, &rr)?;
    let goal = TOLERANCE.powi(2) * stream.download(&rr)?[0];

    let grid = LaunchConfig::for_items(n, 64);
    let iteration = stream.capture(|stream| {
        // No halo is overwritten before it has been read: a rank gets past the all-reduces below
        // only when every rank has finished its stencil.
        exchange_halos(team, stream, &window)?;

        stream.fill(&pq, 0.0)?;
        let arguments = (n, WIDTH as u32, window.local(), &q, &pq);
        // SAFETY: the types are the kernel's, `q` has `n` elements, and the window two rows more.
        unsafe { stream.launch(&stencil, grid, arguments) }?;
        collectives.all_reduce(stream, Sum, &pq, &pq)?;

        stream.fill(&next_rr, 0.0)?;
        // SAFETY: the types are the kernel's, and each vector has `n` elements.
        unsafe { stream.launch(&advance, grid, (n, &rr, &pq, p, &q, &x, &r, &next_rr)) }?;
        collectives.all_reduce(stream, Sum, &next_rr, &next_rr)?;

        // SAFETY: the types are the kernel's, and each vector has `n` elements.
        unsafe { stream.launch(&redirect, grid, (n, &rr, &next_rr, &r, p)) }?;
        stream.copy(&next_rr, &rr)
    })?;

    // An all-reduce gives every rank the same bits, so all leave this loop together.
    let mut iterations = 0;
    while iterations < MAX_ITERATIONS && stream.download(&rr)?[0] > goal {
        for _ in 0..CHECK_EVERY {
            stream.replay(&iteration)?;
        }
        iterations += CHECK_EVERY;
    }
    let x = team.all_gather_uneven(&stream.download(&x)?)?.concat();
    let transport = window.peer((team.rank() + 1) % team.size())?.transport();
    Ok(Solution {
        x,
        iterations,
        transport,
    })
}

/// Computes `|b - A x| / |b|` on the CPU, and fails unless it is small.
fn check(x: &[f64]) -> anyhow::Result<f64> {
    let (mut rr, mut bb) = (0.0, 0.0);
    for (i, b) in source(0..ROWS).into_iter().enumerate() {
        let (row, column) = (i / WIDTH, i % WIDTH);
        let neighbours = [
            (row > 0).then(|| x[i - WIDTH]),
            (row + 1 < ROWS).then(|| x[i + WIDTH]),
            (column > 0).then(|| x[i - 1]),
            (column + 1 < WIDTH).then(|| x[i + 1]),
        ];
        let ax = 4.0 * x[i] - neighbours.into_iter().flatten().sum::<f64>();
        rr += (b - ax).powi(2);
        bb += b * b;
    }
    // Rounding lets the true residual drift a little from the one that the iteration updates.
    let error = (rr / bb).sqrt();
    ensure!(error <= 2.0 * TOLERANCE, "wrong: residual {error:.1e}");
    Ok(error)
}

fn main() -> anyhow::Result<()> {
    let bootstrap = launcher::from_env()?;
    let driver = Driver::load()?;
    // The remainder serves a launcher that shows each process only its own GPU.
    let device = driver.device(bootstrap.local_rank() % driver.device_count())?;
    let team = Team::new(&device, bootstrap)?;
    let (rank, ranks) = (team.rank(), team.size());
    ensure!(ranks <= ROWS, "{ranks} ranks cannot share {ROWS} rows");

    let solution = solve(&team)?;
    team.close()?;

    let error = check(&solution.x)?;
    if rank == 0 {
        println!(
            "conjugate-gradient: ranks {ranks}, transport {}, iterations {}, residual {error:.1e}",
            solution.transport, solution.iterations
        );
    }
    Ok(())
}

/// The same solver with threads for ranks, which needs neither a launcher nor a GPU.
#[test]
fn solves_on_threads() -> anyhow::Result<()> {
    use cuda_134::sim::{Machine, Simulator};

    for machine in [Machine::gb200(), Machine::gh200()] {
        let simulator = Simulator::new(&machine.gpus(3))?;
        let solutions = Team::on_threads(&Driver::on_simulator(&simulator)?.devices()?, solve);
        simulator.assert_clean();
        for solution in solutions? {
            check(&solution.x)?;
        }
    }
    Ok(())
}
