//! Runs one rank for each GPU, as threads, or this process's rank under a launcher.

use cuda_134::{Driver, Team};

use crate::common::Result;

/// With the `mpi` feature each process is one rank, and ranks take the node's GPUs in turn.
#[cfg(feature = "mpi")]
pub fn run(driver: &Driver, rank: fn(&Team) -> Result) -> Result {
    use std::mem::ManuallyDrop;

    use optional_mpi::{Mpi, mpi};

    // After a failure it is not finalised, since that would wait for ranks that may be dead.
    let universe = ManuallyDrop::new(mpi::initialize().ok_or("MPI has been initialised already")?);
    let bootstrap = Mpi::new(&universe.world())?;
    let device = driver.device(bootstrap.local_rank() % driver.device_count())?;
    let team = Team::new(&device, bootstrap)?;
    rank(&team)?;
    team.close()?;
    drop(ManuallyDrop::into_inner(universe));
    Ok(())
}

#[cfg(not(feature = "mpi"))]
pub fn run(driver: &Driver, rank: fn(&Team) -> Result) -> Result {
    #[cfg(target_os = "linux")]
    if cuda_134::launcher::is_present() {
        let bootstrap = cuda_134::launcher::from_env()?;
        // The remainder serves a launcher that shows each process only its own GPU.
        let device = driver.device(bootstrap.local_rank() % driver.device_count())?;
        let team = Team::new(&device, bootstrap)?;
        rank(&team)?;
        return Ok(team.close()?);
    }

    Team::on_threads(&driver.devices()?, rank).map(drop)
}
