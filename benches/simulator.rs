//! How long the simulator itself takes over a put, with every check on, and how much memory.
//!
//! These are costs of testing. They say nothing of any GPU.

use std::fs;
use std::time::Instant;

use cuda_134::sim::{Machine, Simulator};
use cuda_134::{Driver, Endpoint, Result};

const MIB: usize = 1 << 20;

fn main() -> Result<()> {
    println!(
        "{:>10} {:>10} {:>16}",
        "put, MiB", "seconds", "peak memory, MiB"
    );
    // In ascending order, since the peak only grows.
    for tenths in [1, 2, 5, 10] {
        let len = 256 * MIB * tenths / 10;
        let simulator = Simulator::new(&Machine::gb200().gpus(2).implicit_proxy_fences(false))?;
        let seconds = put(Driver::on_simulator(&simulator)?, len)?;
        simulator.assert_clean();
        let peak = peak_mib().map_or("unknown".to_owned(), |peak| peak.to_string());
        println!(
            "{:>10.1} {seconds:>10.2} {peak:>16}",
            len as f64 / MIB as f64
        );
    }
    Ok(())
}

fn put(driver: Driver, len: usize) -> Result<f64> {
    let (a, b) = (driver.device(0)?, driver.device(1)?);
    let inbox = Endpoint::<u8>::new(&b, len)?;
    let (stream, peer, data) = (a.stream()?, inbox.connect(&a)?, a.alloc(len)?);
    stream.fill(&data, 7)?;
    stream.synchronize()?;

    let start = Instant::now();
    stream.put(&data, &peer)?;
    stream.synchronize()?;
    let seconds = start.elapsed().as_secs_f64();

    let owner = b.stream()?;
    for at in (0..len).step_by(MIB) {
        let part = owner.download(inbox.local().slice(at..len.min(at + MIB))?)?;
        assert!(part.iter().all(|&byte| byte == 7), "wrong data after {at}");
    }
    Ok(seconds)
}

/// The most memory that this process has had, where Linux tells it.
fn peak_mib() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let (_, rest) = status.split_once("VmHWM:")?;
    Some(rest.split_whitespace().next()?.parse::<u64>().ok()? / 1024)
}
