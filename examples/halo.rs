//! A 3-D stencil on a periodic grid, cut into uneven boxes: one for each locality domain of each GPU.
//!
//! Before a sweep, each box puts its six faces straight into its neighbours' halos, with no packing
//! kernel and no buffer. A box may be its own neighbour, so one GPU is enough.
//!
//! There is no barrier, because odd and even sweeps each have a grid and a signal of their own. A box
//! writes a neighbour's halo again only after it has had that neighbour's next face, which is sent
//! after the sweep that read the halo.
//!
//! `cargo run --release --example halo`

mod common;

use std::array::from_fn;
use std::process::ExitCode;

use common::{Result, check};
use cuda_134::layout::Rows;
use cuda_134::{Domain, Driver, Endpoint, Kernel, LaunchConfig};

/// A position or a size, along x, y and z. In memory x varies fastest.
type Xyz = [usize; 3];

const GRID: Xyz = [37, 26, 19];
const SWEEPS: usize = 4;

fn main() -> ExitCode {
    common::run(stencil)
}

/// One domain's box.
struct Part {
    domain: Domain,
    /// Its place among the boxes.
    place: Xyz,
    /// Its first cell in the whole grid.
    origin: Xyz,
    size: Xyz,
    /// Its cells and their halo, for even sweeps and for odd ones.
    grids: [Endpoint<f64>; 2],
    sweep: Kernel,
}

impl Part {
    fn new(domain: Domain, place: Xyz, cuts: Xyz) -> Result<Self> {
        let edge = |axis: usize, index: usize| GRID[axis] * index / cuts[axis];
        let origin: Xyz = from_fn(|axis| edge(axis, place[axis]));
        let size: Xyz = from_fn(|axis| edge(axis, place[axis] + 1) - origin[axis]);
        let (device, len) = (domain.device(), size.iter().map(|n| n + 2).product());
        let grid = || {
            let builder = Endpoint::builder(device, len);
            builder.locality_domain(domain.index()).build()
        };
        let module = device.load_ptx(include_str!("kernels/halo.ptx"))?;
        Ok(Self {
            grids: [grid()?, grid()?],
            sweep: module.kernel("sweep")?,
            domain,
            place,
            origin,
            size,
        })
    }

    fn padded(&self) -> Xyz {
        self.size.map(|n| n + 2)
    }

    /// Where the cells start that are at `layer` along `axis`, and their shape. Layer 0 is halo.
    fn face(&self, axis: usize, layer: usize) -> (usize, Rows) {
        let (mut corner, mut size) = ([1; 3], self.size);
        (corner[axis], size[axis]) = (layer, 1);
        let [row, rows, _] = self.padded();
        let shape = Rows::new(size[1], size[0], row).planes(size[2], row * rows);
        (index(corner, self.padded()), shape)
    }

    /// For each of its cells, the index in its own grids and that in the whole.
    fn cells(&self) -> impl Iterator<Item = (usize, usize)> {
        positions(self.size).map(|cell| {
            let global = from_fn(|axis| self.origin[axis] + cell[axis]);
            (
                index(cell.map(|n| n + 1), self.padded()),
                index(global, GRID),
            )
        })
    }
}

fn stencil(driver: &Driver) -> Result {
    let mut domains = Vec::new();
    for device in driver.devices()? {
        domains.extend(device.locality_domains_with_backfill()?);
    }
    let cuts = cut(domains.len());
    let parts = (domains.into_iter().zip(positions(cuts)))
        .map(|(domain, place)| Part::new(domain, place, cuts))
        .collect::<Result<Vec<_>>>()?;

    let mut expected: Vec<_> = (0..GRID.iter().product())
        .map(|i: usize| (i * 37 % 101) as f64)
        .collect();
    // For each face: its box, its cells, the neighbour's grids, and the halo's cells there.
    let mut faces = Vec::new();
    for part in &parts {
        let (device, domain, size) = (part.domain.device(), part.domain.index(), part.size);
        println!(
            "{device}, domain {domain}: {size:?} cells from {:?}",
            part.origin
        );
        let mut cells = vec![0.0; part.grids[0].len()];
        part.cells()
            .for_each(|(own, global)| cells[own] = expected[global]);
        (part.domain.stream()).upload_into(&cells, part.grids[0].local())?;

        for (axis, is_up) in (0..3).flat_map(|axis| [(axis, false), (axis, true)]) {
            let other = &parts[index(step(part.place, axis, is_up, cuts), cuts)];
            let (from, to) = match is_up {
                true => (size[axis], 0),
                false => (1, other.size[axis] + 1),
            };
            let [even, odd] = other.grids.each_ref().map(|grid| grid.connect(device));
            faces.push((
                part,
                part.face(axis, from),
                [even?, odd?],
                other.face(axis, to),
            ));
        }
    }

    for sweep in 0..SWEEPS {
        let now = sweep % 2;
        for (part, (start, face), peers, (target, halo)) in &faces {
            let (source, peer) = (part.grids[now].local().slice(start..)?, &peers[now]);
            let (destination, signal) = (peer.slice(target..)?, Some(peer.signal(0)?));
            (part.domain.stream()).put_strided(source, *face, destination, *halo, signal)?;
        }
        // Streams of one GPU may not run together, so a wait for a signal could keep another domain's
        // puts from running. Each first waits for all the puts of its own GPU.
        let sent = (parts.iter().map(|part| part.domain.stream().record()))
            .collect::<cuda_134::Result<Vec<_>>>()?;
        for part in &parts {
            let (stream, [nx, ny, nz]) = (part.domain.stream(), part.size.map(|n| n as u32));
            for (other, sent) in parts.iter().zip(&sent) {
                if other.domain.device() == part.domain.device() {
                    stream.wait_event(sent)?;
                }
            }
            stream.wait_next(part.grids[now].signal(0)?, 6)?;
            let config = LaunchConfig::new((nx * ny * nz).div_ceil(256), 256);
            let (from, to) = (part.grids[now].local(), part.grids[1 - now].local());
            // SAFETY: the types are the kernel's, and both grids hold the box and its halo.
            unsafe { stream.launch(&part.sweep, config, (from, to, nx, ny, nz)) }?;
        }
        expected = sweep_on_cpu(&expected);
    }

    let mut found = vec![f64::NAN; expected.len()];
    for part in &parts {
        let cells = (part.domain.stream()).download(part.grids[SWEEPS % 2].local())?;
        part.cells()
            .for_each(|(own, global)| found[global] = cells[own]);
    }
    check("the grid", &found, |i| expected[i])?;
    println!("ok: {SWEEPS} sweeps of {GRID:?} cells in {cuts:?} boxes match the CPU");
    Ok(())
}

/// Cuts the grid into `count` boxes. Each prime factor goes to the axis along which they are longest.
fn cut(mut count: usize) -> Xyz {
    let mut cuts = [1; 3];
    while let Some(factor) = (2..=count).find(|&factor| count.is_multiple_of(factor)) {
        let longest = (0..3).max_by_key(|&axis| GRID[axis] / cuts[axis]);
        cuts[longest.expect("there are axes")] *= factor;
        count /= factor;
    }
    cuts
}

fn index([x, y, z]: Xyz, [nx, ny, _]: Xyz) -> usize {
    x + nx * (y + ny * z)
}

/// Every position within `size`, in the order of [`index`].
fn positions([nx, ny, nz]: Xyz) -> impl Iterator<Item = Xyz> {
    (0..nx * ny * nz).map(move |i| [i % nx, i / nx % ny, i / nx / ny])
}

/// The next position along `axis`. It wraps round at `size`.
fn step(mut position: Xyz, axis: usize, is_up: bool, size: Xyz) -> Xyz {
    position[axis] = (position[axis] + if is_up { 1 } else { size[axis] - 1 }) % size[axis];
    position
}

/// The cells start as small integers, so every sum is exact and its order does not matter.
fn sweep_on_cpu(grid: &[f64]) -> Vec<f64> {
    let cell = |position| {
        let neighbour = |axis, is_up| grid[index(step(position, axis, is_up, GRID), GRID)];
        let around: f64 = (0..3)
            .map(|axis| neighbour(axis, false) + neighbour(axis, true))
            .sum();
        (2.0 * grid[index(position, GRID)] + around) / 8.0
    };
    positions(GRID).map(cell).collect()
}

#[test]
fn it_finishes_on_gpus_that_run_one_kernel_at_a_time() -> Result {
    let machine = cuda_134::sim::Machine::gb200().gpus(2);
    stencil(&Driver::simulated(&machine.concurrent_kernels(false))?)
}
