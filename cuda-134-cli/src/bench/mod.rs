//! Latency and bandwidth of transfers between two GPUs, beside the other ways to make them.

mod case;
mod layout;
mod rig;
mod simple;
mod table;
mod timing;

use std::io::Write;

use cuda_134::{Device, Driver, Endpoint, Transport};

use crate::{Error, Result, node};
use case::{Cell, Mover, Operation};
use layout::{ROTATION, bytes};
use rig::Rig;
pub use simple::SimpleShape;
pub use table::Summary;
use table::Table;

/// The texts of the benchmark's own kernels, for the fabric and for mapped memory.
pub const PTX: [&str; 2] = [
    include_str!("../../kernels/bench_fabric.ptx"),
    include_str!("../../kernels/bench_mapped.ptx"),
];

#[derive(Clone, Debug)]
pub struct Options {
    /// In bytes: multiples of 16, in rising order.
    pub sizes: Vec<usize>,
    /// The GPU that issues the transfers, and the one that owns the endpoint.
    pub gpus: Option<[usize; 2]>,
    /// Otherwise each case runs once, to check its result.
    pub timed: bool,
    pub simple: SimpleShape,
}

impl Options {
    /// For a GPU: 16 B to 1 GiB.
    pub fn timed() -> Self {
        Self {
            sizes: (4..=30).map(|power| 1 << power).collect(),
            gpus: None,
            timed: true,
            simple: SimpleShape::FULL,
        }
    }

    /// Whichever of the two suits the driver, which may be the simulator under its library's name.
    pub fn for_gpus_of(driver: &Driver) -> Result<Self> {
        Ok(match node::is_simulated(&driver.device(0)?) {
            true => Self::checked(),
            false => Self::timed(),
        })
    }

    /// For the simulator: sizes that take seconds, and still make every kernel loop.
    pub fn checked() -> Self {
        Self {
            sizes: (1..=5).map(|power| 1 << (4 * power)).collect(),
            gpus: None,
            timed: false,
            simple: SimpleShape::SMALL,
        }
    }
}

/// The sizes from `least` to at most `most`, each `factor` times the one before.
pub fn sizes(least: usize, most: usize, factor: usize) -> Result<Vec<usize>> {
    let problem = if least == 0 || !least.is_multiple_of(16) {
        format!("the least size is {least} bytes, and must be a positive multiple of 16")
    } else if most < least {
        format!("the greatest size, {most} bytes, is below the least, {least}")
    } else if factor < 2 {
        format!("the factor is {factor}, and must be at least 2")
    } else {
        let all = std::iter::successors(Some(least), |size| size.checked_mul(factor));
        return Ok(all.take_while(|&size| size <= most).collect());
    };
    Err(Error::Usage(problem))
}

/// Runs every case that the node can, and writes the tables. A wrong result ends it.
///
/// A simulated GPU is never timed, whatever the options say.
pub fn run(driver: &Driver, options: &Options, out: &mut dyn Write) -> Result<Summary> {
    let [near, far] = choose_gpus(driver, options, out)?;
    let timed = options.timed && !node::is_simulated(&near);
    let options = &Options {
        timed,
        ..options.clone()
    };
    let room = room(&near, &far)?;
    writeln!(out, "# CUDA {}, from {near} to {far}", driver.version())?;
    if near == far {
        writeln!(out, "# Both ends are on one GPU, so no link is used.")?;
    }
    if !timed {
        writeln!(out, "# Each case runs once to check it. Nothing is timed.")?;
    } else if room < ROTATION {
        let room = bytes(room);
        writeln!(out, "# Only {room} is used at each end, so L2 may help.")?;
    }

    let bench = Bench {
        near,
        far,
        room,
        options,
    };
    let mut summary = Summary::default();
    // The copy engines need a mapping, and their figures stand beside those of both transports.
    let mut copies = Vec::new();
    for transport in [Transport::Mapped, Transport::Fabric] {
        writeln!(out, "\n# Running the {transport} transport")?;
        out.flush()?;
        let mut rig = bench.rig(transport, None)?;
        let (mut ours, mut simple) = (Vec::new(), Vec::new());
        for operation in Operation::ALL {
            ours.push(bench.column(&mut rig, operation, Mover::Library)?);
            simple.push(bench.column(&mut rig, operation, Mover::Simple)?);
            if transport == Transport::Mapped && operation == operation.as_copy() {
                copies.push(bench.column(&mut rig, operation, Mover::CopyEngine)?);
                summary.count(&copies[copies.len() - 1]);
            }
        }
        // One rig at a time, to need less memory.
        drop(rig);
        let mut rig = bench.rig(transport, Some(0))?;
        for ((operation, ours), simple) in Operation::ALL.into_iter().zip(&ours).zip(&simple) {
            let table = Table {
                title: format!("{operation}, {transport}"),
                sizes: &options.sizes,
                ours,
                simple,
                copy: &copies[usize::from(operation == Operation::Get)],
                local: &bench.column(&mut rig, operation, Mover::Library)?,
                timed,
            };
            write!(out, "\n{table}")?;
            summary.add(&table);
        }
    }
    write!(out, "\n{summary}")?;
    Ok(summary)
}

/// By default GPU 0 and the first other GPU that it reaches, or failing that itself.
fn choose_gpus(driver: &Driver, options: &Options, out: &mut dyn Write) -> Result<[Device; 2]> {
    if let Some([near, far]) = options.gpus {
        return Ok([driver.device(near)?, driver.device(far)?]);
    }
    let near = driver.device(0)?;
    for far in driver.devices()?.into_iter().skip(1) {
        let probe = Endpoint::<u8>::builder(&far, 1).shareable(false).build();
        match probe.and_then(|it| it.connect(&near)).map_err(Error::from) {
            Ok(_) => return Ok([near, far]),
            Err(error) if error.is_lack() => writeln!(out, "# skipped {far}: {error}")?,
            Err(error) => return Err(error),
        }
    }
    Ok([near.clone(), near])
}

/// The most bytes to use at each end, which leaves half of what is free to others.
fn room(near: &Device, far: &Device) -> Result<usize> {
    let free = near.memory_info()?.free.min(far.memory_info()?.free);
    Ok(free / if near == far { 4 } else { 2 })
}

struct Bench<'a> {
    near: Device,
    far: Device,
    room: usize,
    options: &'a Options,
}

/// A rig, or why the node cannot have it.
type Attempt = std::result::Result<Rig, String>;

impl Bench<'_> {
    fn rig(&self, transport: Transport, domain: Option<usize>) -> Result<Attempt> {
        let layouts = self.options.sizes.iter().map(|&size| self.layout(size));
        let len = layouts.flatten().map(|layout| layout.len()).max();
        let ends = [&self.near, &self.far];
        match Rig::new(
            ends,
            transport,
            domain,
            len.unwrap_or(0),
            self.options.simple,
        ) {
            Err(error) if error.is_lack() => Ok(Err(error.to_string())),
            rig => rig.map(Ok),
        }
    }

    fn layout(&self, size: usize) -> Result<layout::Layout> {
        let iterations = if self.options.timed {
            timing::iterations(size)
        } else {
            1
        };
        layout::Layout::new(size, iterations, self.room)
    }

    /// A cell for each size.
    fn column(&self, rig: &mut Attempt, operation: Operation, mover: Mover) -> Result<Vec<Cell>> {
        let cell = |&size: &usize| {
            let rig = match rig {
                Ok(rig) => rig,
                Err(reason) => return Ok(Cell::Skipped(reason.clone())),
            };
            let outcome = self.layout(size).and_then(|layout| {
                let mut case = rig.case(operation, mover, layout)?;
                let cell = if self.options.timed {
                    Cell::Timed(timing::measure(&mut case)?)
                } else {
                    case.issue().map(|()| Cell::Checked)?
                };
                case.check().map(|()| cell)
            });
            outcome.or_else(|error| match error.is_lack() {
                true => Ok(Cell::Skipped(error.to_string())),
                false => Err(Error::Case {
                    case: format!("{operation} of {} by {mover}, {rig}", bytes(size)),
                    cause: Box::new(error),
                }),
            })
        };
        self.options.sizes.iter().map(cell).collect()
    }
}

#[cfg(test)]
mod tests {
    use cuda_134::Transport::{Fabric, Mapped};
    use cuda_134::sim::Machine;

    use super::*;

    /// The simulator's times mean nothing. This is for the gate, the rotation and the check.
    #[test]
    fn the_timed_path_leaves_the_data_that_its_check_expects() {
        let options = &Options {
            sizes: vec![48],
            timed: true,
            ..Options::checked()
        };
        node::simulate(Machine::gb200().gpus(2), |driver| {
            let bench = Bench {
                near: driver.device(0)?,
                far: driver.device(1)?,
                // Five slots, which the iterations do not fill evenly.
                room: 6 * 256,
                options,
            };
            for (transport, domain, operation, mover) in [
                (Fabric, Some(0), Operation::Reduce, Mover::Library),
                (Fabric, None, Operation::PutSignal, Mover::Simple),
                (Mapped, None, Operation::Get, Mover::CopyEngine),
            ] {
                let cells = bench.column(&mut bench.rig(transport, domain)?, operation, mover)?;
                assert!(matches!(cells[..], [Cell::Timed(_)]), "{cells:?}");
            }
            Ok(())
        })
        .unwrap();
    }

    #[test]
    fn sizes_grow_by_the_factor_and_bad_ones_are_refused() {
        assert_eq!(sizes(48, 1000, 4).unwrap(), [48, 192, 768]);
        assert_eq!(sizes(16, usize::MAX, usize::MAX).unwrap(), [16]);
        assert_eq!(sizes(16, 1 << 30, 2).unwrap(), Options::timed().sizes);
        for (least, most, factor) in [(0, 16, 2), (8, 16, 2), (32, 16, 2), (16, 16, 1)] {
            assert!(matches!(sizes(least, most, factor), Err(Error::Usage(_))));
        }
    }
}
