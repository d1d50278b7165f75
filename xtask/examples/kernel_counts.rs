//! Runs operations on the simulator, and prints its counters for `cargo xtask cost`: one line for
//! each, with the case, the counter and its value.

use std::time::Duration;
use std::{env, thread};

use cuda_134::layout::{Pages, Rows};
use cuda_134::sim::{Machine, Simulator};
use cuda_134::{Driver, Endpoint, LaunchConfig, Multicast, Result, Sum, Team, Threads, Transport};
use cuda_134_collectives::Collectives;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// The GPUs of an NVL72 rack.
const RACK: usize = 72;

/// Sets a case up, clears the counters, and runs it to its end.
type Case = fn(&Simulator, &Driver, &str, usize) -> Result<()>;

fn main() -> Result<()> {
    let pair = Machine::gb200().gpus(2).implicit_proxy_fences(false);
    let uncounted = pair.clone().counted_ops(false);
    let (four, hoppers) = (pair.clone().gpus(4), Machine::gh200().gpus(4));
    let two_hoppers = hoppers.clone().gpus(2);
    // The whole 64 MiB takes minutes. 6 MiB is the least that keeps as many warps at work, and each
    // then has the shortest pieces, so both of its budgets are harder to meet.
    let is_full_size = env::var_os("CUDA_134_COST_FULL_SIZE").is_some();
    let large = if is_full_size { 64 * MIB } else { 6 * MIB };
    let cases: [(&str, Case, usize, &Machine); _] = [
        ("put", transfer, 64 * MIB, &pair),
        ("get", transfer, 64 * MIB, &pair),
        ("reduce", transfer, 64 * MIB, &pair),
        ("one-chunk", transfer, 4 * KIB, &pair),
        ("pinned", transfer, 4 * KIB, &pair),
        ("batch", transfer, 4 * KIB, &pair),
        ("batch-capped", capped_batch, 256 * KIB, &pair),
        ("signal-counted", transfer, 4 * KIB, &pair),
        ("signal-flag", transfer, 4 * KIB, &uncounted),
        ("signal-ragged", transfer, 4 * KIB - 4, &pair),
        ("signal-long", transfer, 64 * MIB, &pair),
        ("signal-mapped", transfer, 4 * KIB - 4, &pair),
        ("pages-put", pages, 64 * MIB, &pair),
        ("pages-get", pages, MIB, &pair),
        ("pages-signal", pages, MIB, &pair),
        ("pages-ragged", pages, 64 * KIB, &pair),
        ("relay-copy", relay, 4 * KIB, &pair),
        ("relay-kernel", relay, 4 * KIB, &pair),
        ("copy-alone", relay, 4 * KIB, &pair),
        ("rows-put", rows, 64 * MIB, &pair),
        ("rows-get", rows, MIB, &pair),
        ("rows-reduce", rows, MIB, &pair),
        ("rows-signal", rows, MIB, &pair),
        ("face", face, 0, &pair),
        ("delivery-counted", delivery, 4 * KIB, &pair),
        ("delivery-flag", delivery, 4 * KIB, &uncounted),
        ("delivery-mapped", delivery, 4 * KIB, &two_hoppers),
        ("sum-word-fabric", all_reduce, 4, &four),
        ("sum-word-mapped", all_reduce, 4, &hoppers),
        ("sum-ragged-fabric", all_reduce, 5 * KIB + 4, &four),
        ("sum-ragged-mapped", all_reduce, 5 * KIB + 4, &hoppers),
        ("sum-small-fabric", all_reduce, 64 * KIB, &four),
        ("sum-small-mapped", all_reduce, 64 * KIB, &hoppers),
        ("sum-medium-fabric", all_reduce, MIB, &four.clone().gpus(3)),
        ("sum-medium-mapped", all_reduce, MIB, &hoppers),
        ("sum-large", all_reduce, large, &four),
        ("pull", pull, MIB, &pair),
        ("barrier", barrier, 0, &pair.clone().gpus(RACK)),
    ];
    for (name, case, bytes, machine) in cases {
        let simulator = Simulator::new(&machine.clone().start_more_blocks(false))?;
        let len = bytes / size_of::<u32>();
        case(&simulator, &Driver::on_simulator(&simulator)?, name, len)?;
        simulator.assert_clean();
    }
    Ok(())
}

/// Prints the counts of `work`.
fn count(simulator: &Simulator, case: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    simulator.take_counters();
    work()?;
    let counters = simulator.take_counters();
    for (name, value) in [
        ("launches", counters.launches),
        ("fence-launches", counters.fence_launches),
        ("blocks", counters.blocks),
        ("block-threads", counters.block_threads),
        ("instructions", counters.instructions),
        ("bytes-by-threads", counters.bytes_by_threads),
        ("bytes-in-flight", counters.bytes_in_flight),
        ("fabric-operations", counters.fabric_operations),
        ("system-fences", counters.system_fences),
        ("releases-before-flag", counters.releases_before_flag),
        ("link-bytes", counters.launch_link_bytes),
        ("trips", counters.trips),
        ("polls", counters.polls),
        ("host-reads", counters.host_reads),
    ] {
        println!("{case} {name} {value}");
    }
    Ok(())
}

fn transfer(simulator: &Simulator, driver: &Driver, case: &str, len: usize) -> Result<()> {
    let (a, b) = (driver.device(0)?, driver.device(1)?);
    let transport = match case {
        "signal-mapped" => Transport::Mapped,
        _ => Transport::Fabric,
    };
    let peer = Endpoint::<u32>::new(&b, len)?.connect_with(&a, transport)?;
    let (stream, data, pinned) = (a.stream()?, a.alloc(len)?, a.alloc_pinned(1)?);
    let mut batch = a.batch();
    batch.put_signal(&data, &peer, peer.signal(0)?)?;
    let batch = batch.build()?;
    println!("{case} bytes {}", len * size_of::<u32>());
    count(simulator, case, || {
        match case {
            "put" | "one-chunk" => stream.put(&data, &peer),
            "get" => stream.get(&peer, &data),
            "reduce" => stream.reduce(Sum, &data, &peer),
            "pinned" => stream.put(&pinned, peer.slice(..1)?),
            "batch" => stream.run(&batch),
            _ => stream.put_signal(&data, &peer, peer.signal(0)?),
        }?;
        stream.synchronize()
    })
}

/// Moves four layers of 16 KiB pages, into the reverse order.
fn pages(simulator: &Simulator, driver: &Driver, case: &str, len: usize) -> Result<()> {
    const PAGE: usize = 16 * KIB / size_of::<u32>();
    let (a, stride) = (driver.device(0)?, len / 4);
    let peer = Endpoint::<u32>::new(&driver.device(1)?, len)?.connect(&a)?;
    let (stream, data) = (a.stream()?, a.alloc(len)?);
    let positions = 0..(stride / PAGE) as u32;
    let from = stream.upload(&Vec::from_iter(positions.clone()))?;
    let to = stream.upload(&Vec::from_iter(positions.rev()))?;
    let pages = Pages::new(PAGE - usize::from(case == "pages-ragged")).layers(4, stride, stride);
    let signal = (case == "pages-signal").then_some(peer.signal(0)?);
    count(simulator, case, || {
        match case {
            "pages-get" => stream.get_indexed(&peer, &from, &data, &to, pages, signal),
            _ => stream.put_indexed(&data, &from, &peer, &to, pages, signal),
        }?;
        stream.synchronize()
    })
}

/// Builds a batch of 64 puts for 4 SMs on its stream, and runs it with one signal.
fn capped_batch(simulator: &Simulator, driver: &Driver, case: &str, len: usize) -> Result<()> {
    let a = driver.device(0)?;
    let peer = Endpoint::<u32>::new(&driver.device(1)?, len)?.connect(&a)?;
    let (stream, data, mut builder) = (a.stream()?, a.alloc(len)?, a.batch());
    builder.set_max_multiprocessors(4)?;
    for part in (0..64).map(|i| i * len / 64..(i + 1) * len / 64) {
        builder.put(data.slice(part.clone())?, peer.slice(part)?)?;
    }
    let batch = builder.build_on(&stream)?;
    stream.synchronize()?;
    count(simulator, case, || {
        stream.run_signal(&batch, peer.signal(0)?)?;
        stream.synchronize()
    })
}

/// One step of a ring: wait for data, work on it in place, and send it on.
fn relay(simulator: &Simulator, driver: &Driver, case: &str, len: usize) -> Result<()> {
    let (a, b) = (driver.device(0)?, driver.device(1)?);
    let (inbox, next) = (Endpoint::<u32>::new(&a, len)?, Endpoint::new(&b, len)?);
    let (stream, sender) = (a.stream()?, b.stream()?);
    let (from_b, onward, data) = (inbox.connect(&b)?, next.connect(&a)?, a.alloc(len)?);
    let module = a.load_ptx(include_str!("../../tests/kernels/user.ptx"))?;
    let kernel = module.kernel("count")?;
    sender.put_signal(next.local(), &from_b, from_b.signal(0)?)?;
    sender.synchronize()?;
    count(simulator, case, || {
        if case == "copy-alone" {
            stream.copy(&data, inbox.local())?;
            return stream.synchronize();
        }
        stream.wait_signal(inbox.signal(0)?, 1)?;
        if case == "relay-copy" {
            stream.copy(&data, inbox.local())?;
        } else {
            let arguments = (inbox.local(), 1_u8, true);
            // SAFETY: the types are the kernel's, and it touches one word.
            unsafe { stream.launch(&kernel, LaunchConfig::new(1, 1), arguments) }?;
        }
        stream.put_signal(inbox.local(), &onward, onward.signal(0)?)?;
        stream.synchronize()
    })
}

/// Moves rows of 4 KiB, with another pitch on each side.
fn rows(simulator: &Simulator, driver: &Driver, case: &str, len: usize) -> Result<()> {
    const WIDTH: usize = 4 * KIB / size_of::<u32>();
    let [here, there] = [4, 8].map(|gap| Rows::new(len / WIDTH, WIDTH, WIDTH + gap));
    let (a, room) = (driver.device(0)?, len / WIDTH * (WIDTH + 8));
    let peer = Endpoint::<u32>::new(&driver.device(1)?, room)?.connect(&a)?;
    let (stream, data) = (a.stream()?, a.alloc(room)?);
    let signal = (case == "rows-signal").then_some(peer.signal(0)?);
    count(simulator, case, || {
        match case {
            "rows-get" => stream.get_strided(&peer, there, &data, here, signal),
            "rows-reduce" => stream.reduce_strided(Sum, &data, here, &peer, there, signal),
            _ => stream.put_strided(&data, here, &peer, there, signal),
        }?;
        stream.synchronize()
    })
}

/// Puts a face of 256 x 256 cells into a buffer, at its worst: off a 16-byte boundary, with a signal.
fn face(simulator: &Simulator, driver: &Driver, case: &str, _: usize) -> Result<()> {
    let (a, face) = (driver.device(0)?, Rows::new(256, 1, 3).planes(256, 3 * 258));
    let peer = Endpoint::<f64>::new(&driver.device(1)?, 1 + face.len())?.connect(&a)?;
    let (stream, grid) = (a.stream()?, a.alloc(256 * 3 * 258)?);
    count(simulator, case, || {
        let signal = Some(peer.signal(0)?);
        stream.put_strided(&grid, face, peer.slice(1..)?, face.packed(), signal)?;
        stream.synchronize()
    })
}

fn pull(simulator: &Simulator, driver: &Driver, case: &str, len: usize) -> Result<()> {
    let devices = driver.devices()?;
    let replicas = Multicast::<u32>::new(&devices, len)?;
    let (stream, sums) = (devices[0].stream()?, devices[0].alloc(len)?);
    count(simulator, case, || {
        stream.pull_reduce(Sum, &replicas[0], &sums)?;
        stream.synchronize()
    })
}

/// The barrier of the last rank to arrive. The others have arrived, and stopped waiting.
fn barrier(simulator: &Simulator, driver: &Driver, case: &str, _: usize) -> Result<()> {
    let teams = on_each_rank(driver, Ok)?;
    for team in &teams[1..] {
        let stream = team.device().stream()?;
        stream.set_deadline(Duration::ZERO);
        stream.barrier(team)?;
        assert!(stream.synchronize().is_err(), "rank 0 has not arrived");
    }
    let stream = teams[0].device().stream()?;
    count(simulator, case, || {
        stream.barrier(&teams[0])?;
        stream.synchronize()
    })
}

/// Makes a team with a thread for each GPU, and gives what `work` makes of each rank.
fn on_each_rank<R: Send>(
    driver: &Driver,
    work: impl Fn(Team) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let devices = driver.devices()?;
    let rank = &|device, bootstrap| work(Team::with_deadline(device, bootstrap, Duration::MAX)?);
    thread::scope(|scope| {
        let ranks = devices.iter().zip(Threads::group(devices.len()));
        let threads: Vec<_> = ranks
            .map(|(device, bootstrap)| scope.spawn(move || rank(device, bootstrap)))
            .collect();
        threads
            .into_iter()
            .map(|rank| rank.join().expect("no panic"))
            .collect()
    })
}

/// Data and its signal, up to the end of the receiver's wait.
fn delivery(simulator: &Simulator, driver: &Driver, case: &str, len: usize) -> Result<()> {
    let (a, b) = (driver.device(0)?, driver.device(1)?);
    let inbox = Endpoint::<u32>::new(&b, len)?;
    let (sender, receiver, peer, data) =
        (a.stream()?, b.stream()?, inbox.connect(&a)?, a.alloc(len)?);
    count(simulator, case, || {
        sender.put_signal(&data, &peer, peer.signal(0)?)?;
        receiver.wait_signal(inbox.signal(0)?, 1)?;
        sender.synchronize()?;
        receiver.synchronize()
    })
}

/// A sum of `f32` on all the GPUs, with the default settings, in a window that it fits.
fn all_reduce(simulator: &Simulator, driver: &Driver, case: &str, len: usize) -> Result<()> {
    let bytes = len * size_of::<f32>();
    let ranks = on_each_rank(driver, |team| {
        let stream = team.device().stream()?;
        stream.set_deadline(Duration::MAX);
        let data = team.device().alloc::<f32>(len)?;
        Ok((Collectives::new(&team, bytes)?, data, stream, team))
    })?;
    println!("{case} bytes {bytes}");
    count(simulator, case, || {
        for (collectives, data, stream, _) in &ranks {
            collectives.all_reduce(stream, Sum, data, data)?;
        }
        ranks
            .iter()
            .try_for_each(|(_, _, stream, _)| stream.synchronize())
    })
}
