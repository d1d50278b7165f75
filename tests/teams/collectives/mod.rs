//! The crate `cuda-134-collectives`.

mod faults;
mod model;
mod streams;

use cuda_134::sim::Machine;
use cuda_134::{Result, Stream, Team};
use cuda_134_collectives::{Collectives, CollectivesBuilder};
use harness::ranks::{self, Rank};

/// Joins the team, and runs `test` on collectives of `max_bytes` with these settings.
fn with(
    rank: Rank,
    max_bytes: usize,
    settings: impl Fn(CollectivesBuilder) -> CollectivesBuilder,
    test: impl FnOnce(&Team, &Stream, &Collectives) -> Result<()>,
) -> Result<()> {
    let team = rank.join()?;
    let stream = team.device().stream()?;
    stream.set_deadline(harness::patient());
    let collectives = settings(Collectives::builder(&team, max_bytes)).build()?;
    test(&team, &stream, &collectives)?;
    collectives.close()?;
    team.close()
}

/// As [`ranks::portable`], without its second run on a driver that synchronises wherever it may. That
/// run is about the host's calls, which the short tests cover, and would double a long one.
fn once(machine: Machine, processes: &[usize], rank: impl Fn(Rank) -> Result<()> + Sync) {
    match harness::on_driver() {
        true => ranks::portable(machine, processes, rank),
        false => drop(ranks::clean(machine, processes, rank)),
    }
}

/// One machine for each transport.
fn machines() -> impl Iterator<Item = Machine> {
    harness::portable::each([Machine::gb200(), Machine::gh200()])
}
