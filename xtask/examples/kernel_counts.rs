//! Runs transfers on the simulator, and prints its counters for `cargo xtask cost`: one line for
//! each, with the case, the counter and its value.

use cuda_134::sim::{Machine, Simulator};
use cuda_134::{Driver, Endpoint, Result, Sum};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn main() -> Result<()> {
    for (case, bytes, counted) in [
        ("put", 64 * MIB, true),
        ("get", 64 * MIB, true),
        ("reduce", 64 * MIB, true),
        ("one-chunk", 4 * KIB, true),
        ("signal-counted", 4 * KIB, true),
        ("signal-flag", 4 * KIB, false),
        ("signal-ragged", 4 * KIB - 4, true),
        ("signal-long", 64 * MIB, true),
    ] {
        let simulator = Simulator::new(&Machine::gb200().gpus(2).counted_ops(counted))?;
        measure(&simulator, case, bytes / size_of::<u32>())?;
        simulator.assert_clean();
    }
    Ok(())
}

fn measure(simulator: &Simulator, case: &str, len: usize) -> Result<()> {
    let driver = Driver::on_simulator(simulator)?;
    let (a, b) = (driver.device(0)?, driver.device(1)?);
    let peer = Endpoint::<u32>::new(&b, len)?.connect(&a)?;
    let (stream, data) = (a.stream()?, a.alloc(len)?);
    simulator.take_counters();
    match case {
        "put" | "one-chunk" => stream.put(&data, &peer),
        "get" => stream.get(&peer, &data),
        "reduce" => stream.reduce(Sum, &data, &peer),
        _ => stream.put_signal(&data, &peer, peer.signal(0)?),
    }?;
    stream.synchronize()?;
    let counters = simulator.take_counters();
    for (name, value) in [
        ("bytes", (len * size_of::<u32>()) as u64),
        ("launches", counters.launches),
        ("blocks", counters.blocks),
        ("instructions", counters.instructions),
        ("bytes-by-threads", counters.bytes_by_threads),
        ("bytes-in-flight", counters.bytes_in_flight),
        ("system-fences", counters.system_fences),
    ] {
        println!("{case} {name} {value}");
    }
    Ok(())
}
