//! cudarc fills a buffer, this crate puts it on the same stream, and cudarc reads the result. Nothing
//! is copied between the two libraries.
//!
//! Both must load one driver library. With no GPU, that is the simulator's:
//! `cargo xtask sim-driver && LD_LIBRARY_PATH=target/sim cargo run --example with_cudarc`

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;

use cuda_134::{Driver, Endpoint, Sum};
use cudarc::driver::{CudaContext, DevicePtr, result};

const LEN: usize = 100_000;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    // First, because cudarc panics where there is no driver.
    let driver = Driver::load().map_err(|error| {
        format!(
            "{error}\nwith no GPU, run `cargo xtask sim-driver` and set LD_LIBRARY_PATH=target/sim"
        )
    })?;
    let (device, last) = (driver.device(0)?, driver.device(driver.device_count() - 1)?);

    // Both libraries use the primary context.
    let theirs = CudaContext::new(0)?.new_stream()?;
    let values: Vec<u32> = (0..LEN as u32).collect();
    let filled = Arc::new(theirs.clone_htod(&values)?);

    // SAFETY: it is a stream of GPU 0's primary context, and the `Arc` keeps it.
    let ours = unsafe { device.borrow_stream(theirs.cu_stream().cast(), theirs.clone()) }?;
    let inbox = Endpoint::<u32>::new(&last, LEN)?;
    let (peer, fetched) = (inbox.connect(&device)?, device.alloc::<u32>(LEN)?);
    {
        // cudarc notes the use when its guard drops, so that is kept until the work is queued.
        let (address, _guard) = filled.device_ptr(&theirs);
        // SAFETY: it is that many `u32`s of GPU 0, and the `Arc` keeps them.
        let borrowed = unsafe { device.borrow_buffer::<u32>(address, LEN, filled.clone()) }?;
        ours.put(&borrowed, &peer)?;
        ours.reduce(Sum, &borrowed, &peer)?;
    }
    ours.get(&peer, &fetched)?;

    let mut doubled = vec![0_u32; LEN];
    // SAFETY: both have that many elements, and the vector is left alone until the wait below.
    ours.lend(&fetched, |address| unsafe {
        result::memcpy_dtoh_async(&mut doubled, address, theirs.cu_stream())
    })??;
    theirs.synchronize()?;
    ours.synchronize()?;

    if let Some(i) = (0..LEN).find(|&i| doubled[i] != 2 * values[i]) {
        return Err(format!(
            "element {i} is {}, and the CPU has {}",
            doubled[i],
            2 * values[i]
        )
        .into());
    }
    println!(
        "ok: cudarc's {LEN} elements went to {last} over the {} transport and came back",
        peer.transport()
    );
    Ok(())
}
