//! What `cargo xtask cost host` measures, on the null driver. `xtask/src/cost/host.rs` reads the output.

mod futures;
mod rig;

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, thread};

use cuda_134::layout::{Pages, Rows};
use cuda_134::{Endpoint, Sum, Team, Threads, Transport};
use cuda_134_collectives::Collectives;
use harness::allocations;
use rig::{NullDriver, Result, Rig, SEVERAL, TRANSFERS, WAITS};

/// Each but the first is queued on a stream that is not known to be idle.
const WAIT: (&str, rig::Operation) = ("wait_signal", |rig, stream| {
    stream.wait_signal(rig.inbox.signal(0)?, 1)
});

const RUN_SIGNAL: (&str, rig::Operation) = ("batch of 64 with one signal", |rig, stream| {
    stream.run_signal(&rig.batch, rig.peer.signal(0)?)
});

/// The null driver reads no index, so any 1,024 words will do as a list.
const INDEXED: [(&str, rig::Operation); 2] = [
    ("put of 81,920 pages with a signal", |rig, stream| {
        let (data, signal) = (&rig.data, Some(rig.peer.signal(0)?));
        stream.put_indexed(data, data, &rig.peer, data, PAGES, signal)
    }),
    ("get of 81,920 pages", |rig, stream| {
        let data = &rig.data;
        stream.get_indexed(&rig.peer, data, data, data, PAGES, None)
    }),
];
const PAGES: Pages = Pages::new(4).layers(80, 8, 12);

/// Between them they take each kind of kernel: for aligned rows, for ragged ones, and to gather.
const STRIDED: [(&str, rig::Operation); 3] = [
    ("get of aligned rows", |rig, stream| {
        let rows = Rows::new(16, 32, 64);
        stream.get_strided(&rig.peer, rows, &rig.data, rows, None)
    }),
    ("get of a ragged row with a signal", |rig, stream| {
        let (rows, signal) = (Rows::new(1, 601, 0), Some(rig.peer.signal(0)?));
        stream.get_strided(&rig.peer, rows, &rig.data, rows, signal)
    }),
    ("reduce of a face", |rig, stream| {
        let face = Rows::new(16, 1, 3).planes(16, 64);
        stream.reduce_strided(Sum, &rig.data, face, &rig.peer, face.packed(), None)
    }),
];

#[global_allocator]
static ALLOCATOR: allocations::Counting = allocations::Counting;

fn main() -> Result<()> {
    // SAFETY: this is the only thread.
    let null = unsafe { NullDriver::load() }?;
    let arguments: Vec<_> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["counts"] => counts(&null, &[&TRANSFERS[..], &INDEXED, &STRIDED, &[RUN_SIGNAL, WAIT]].concat()),
        ["collectives"] => collectives(&null),
        ["replays"] => replays(&null),
        ["shared"] => shared(&null),
        ["futures"] => crowds(&null),
        ["waits"] => counts(&null, &WAITS),
        ["puts", kind, bytes, times] => puts(&null, kind, bytes.parse()?, times.parse()?),
        ["threads", streams @ ("1" | "2")] => threads(&null, streams.parse()?),
        _ => Err("usage: host_cost collectives | counts | futures | replays | shared | waits | puts KIND BYTES TIMES | threads 1|2".into()),
    }
}

/// Prints the mean driver calls and heap allocations of an operation, and its name.
fn count(
    null: &NullDriver,
    name: &str,
    operation: impl Fn() -> cuda_134::Result<()>,
) -> Result<()> {
    const TIMES: u32 = 1000;
    // A stream's first use of an operand is noted on the heap.
    operation()?;
    let before = [(null.calls)(), allocations::count()];
    (0..TIMES).try_for_each(|_| operation())?;
    let after = [(null.calls)(), allocations::count()];
    let [calls, allocations] = [0, 1].map(|i| (after[i] - before[i]) as f64 / f64::from(TIMES));
    println!("{calls} {allocations} {name}");
    Ok(())
}

fn counts(null: &NullDriver, operations: &[(&str, rig::Operation)]) -> Result<()> {
    let rig = Rig::new(&null.driver, SEVERAL, 4096)?;
    (operations.iter())
        .try_for_each(|(name, operation)| count(null, name, || operation(&rig, rig.stream())))
}

/// Each collective, small and large. The null driver cannot share memory, so the team has one rank.
fn collectives(null: &NullDriver) -> Result<()> {
    const LARGE: usize = 64 << 20;
    let device = null.driver.device(0)?;
    let team = Team::new(&device, Threads::group(1).remove(0))?;
    let (all, stream) = (Collectives::new(&team, LARGE)?, &device.stream()?);
    let (sent, received) = (&device.alloc(1)?, &device.alloc(1)?);
    for (size, bytes) in [("small", 4096), ("large", LARGE)] {
        let len = bytes / size_of::<f32>();
        let (from, to) = (&device.alloc::<f32>(len)?, &device.alloc(len)?);
        let calls: [(&str, &dyn Fn() -> cuda_134::Result<()>); _] = [
            ("all-reduce", &|| all.all_reduce(stream, Sum, from, to)),
            ("reduce-scatter", &|| {
                all.reduce_scatter(stream, Sum, from, to)
            }),
            ("all-gather", &|| all.all_gather(stream, from, to)),
            ("broadcast", &|| all.broadcast(stream, 0, to)),
            ("all-to-all", &|| {
                all.all_to_all(stream, from, sent, to, received)
            }),
        ];
        for (name, call) in calls {
            count(null, &format!("{size} {name}"), call)?;
        }
    }
    Ok(())
}

fn replays(null: &NullDriver) -> Result<()> {
    let rig = Rig::new(&null.driver, SEVERAL, 4096)?;
    [1, 100].into_iter().try_for_each(|puts| {
        let (graph, name) = (
            rig.graph(puts)?,
            format!("replay of {puts} put(s) and wait(s)"),
        );
        count(null, &name, || rig.stream().replay(&graph))
    })
}

fn shared(null: &NullDriver) -> Result<()> {
    let rig = Rig::new(&null.driver, SEVERAL, 4096)?;
    rig.stream().as_raw();
    count(null, "put on a shared stream", || {
        rig.stream().put(&rig.data, &rig.peer)
    })
}

/// Prints the threads that a crowd of futures takes, and how the cost of each grows with the crowd.
fn crowds(null: &NullDriver) -> Result<()> {
    let (rig, calls) = (Rig::new(&null.driver, 1, 4096)?, null.calls);
    for kind in futures::KINDS {
        let mut threads = Ok(0);
        futures::crowd(
            (null, &rig),
            kind,
            futures::CROWDS[1],
            || 0,
            || {
                threads = std::fs::read_dir("/proc/self/task").map(|tasks| tasks.count() - 1);
            },
        )?;
        println!("threads {} {kind}", threads?);
        for (what, is_calls) in [("driver calls", true), ("heap allocations", false)] {
            let meter = move || {
                if is_calls {
                    calls()
                } else {
                    allocations::count()
                }
            };
            let [few, many] = futures::CROWDS.map(|count| {
                let total = futures::crowd((null, &rig), kind, count, meter, || {});
                total.map(|total| total as f64 / count as f64)
            });
            println!("growth {} {what} for each future of a {kind}", many? / few?);
        }
    }
    Ok(())
}

fn puts(null: &NullDriver, kind: &str, bytes: usize, times: u32) -> Result<()> {
    let rig = Rig::new(&null.driver, SEVERAL, bytes + size_of::<u32>())?;
    let mapped;
    let (peer, first) = match kind {
        "fabric" => (&rig.peer, 0),
        "shifted" => (&rig.peer, 1),
        "mapped" => {
            let far = Endpoint::new(&null.driver.device(1)?, rig.peer.len())?;
            mapped = far.connect_with(rig.stream().device(), Transport::Mapped)?;
            (&mapped, 0)
        }
        _ => return Err("KIND is fabric, shifted or mapped".into()),
    };
    let len = bytes / size_of::<u32>();
    let operands = (
        rig.stream(),
        rig.data.slice(first..first + len)?,
        peer.slice(..len)?,
    );
    for _ in 0..times {
        // So that no check is lifted out of the loop.
        let (stream, data, peer) = *black_box(&operands);
        stream.put(data, peer)?;
    }
    Ok(())
}

/// Two threads take turns at every transfer, with one buffer and one peer. Each writes to a mark
/// before and after its turn, and this prints the mark's address.
fn threads(null: &NullDriver, streams: usize) -> Result<()> {
    static MARK: AtomicBool = AtomicBool::new(false);
    let rig = Rig::new(&null.driver, SEVERAL, 4096)?;
    // Both live to the end, so that the second does not inherit the first's stack.
    let (first_done, both_done) = (Barrier::new(2), Barrier::new(2));
    let turn = |half: usize| {
        let stream = &rig.streams[SEVERAL - 1 - half % streams];
        MARK.store(true, Ordering::SeqCst);
        let outcome = rig.put_half(stream, half, 2).and_then(|()| {
            TRANSFERS
                .iter()
                .try_for_each(|(_, transfer)| transfer(&rig, stream))
        });
        MARK.store(false, Ordering::SeqCst);
        if half == 0 {
            first_done.wait();
        }
        both_done.wait();
        outcome
    };
    println!("{:x}", (&raw const MARK).addr());
    thread::scope(|scope| {
        let first = scope.spawn(|| turn(0));
        first_done.wait();
        let second = scope.spawn(|| turn(1));
        [first, second]
            .into_iter()
            .try_for_each(|thread| Ok(thread.join().expect("no panic")?))
    })
}
