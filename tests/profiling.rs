//! The feature `nvtx`, as a profiler sees it. NVIDIA's NVTX loads `tests/c/profiler.c`, which prints
//! the calls that it gets.
//!
//! NVTX looks for a profiler once in a process. So each test runs its program in a child.

use std::cell::Cell;
use std::process::Command;
use std::sync::Arc;
use std::{env, fmt, panic, thread};

use cuda_134::atomic::Counter;
use cuda_134::layout::{Pages, Rows};
use cuda_134::sim::{Machine, Simulator};
use cuda_134::{
    Driver, Endpoint, LaunchConfig, Multicast, Peer, Result, Sum, Transport, profiling,
};
use cuda_134_collectives::Collectives;
use harness::simulated::{on, pair};
use harness::{allocations, assert_fails, ranks};

const INJECTION: &str = "NVTX_INJECTION64_PATH";
const PROFILER: &str = concat!(env!("OUT_DIR"), "/profiler/libprofiler.so");
/// Set in the child.
const CHILD: &str = "CUDA_134_TEST_PROFILED";

/// What the profiler printed, a call to a line.
struct Trace(Vec<String>);

/// Runs the calling test again in a child, with `profiler` attached. The child runs `program` and gets
/// None.
fn trace(profiler: Option<&str>, program: impl FnOnce()) -> Option<Trace> {
    if env::var_os(CHILD).is_some() {
        program();
        return None;
    }
    let test = thread::current();
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", test.name().unwrap(), "--nocapture"]);
    child.env(CHILD, "1").env_remove(INJECTION);
    let output = child
        .envs(profiler.map(|path| (INJECTION, path)))
        .output()
        .unwrap();
    let [printed, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(printed.contains("ok. 1 passed"), "{printed}{errors}");
    assert!(!errors.contains("(malformed)"), "{errors}");
    let calls = errors.lines().filter_map(|line| line.strip_prefix("nvtx "));
    Some(Trace(calls.map(str::to_owned).collect()))
}

impl Trace {
    /// The arguments of each call of one kind.
    fn calls(&self, kind: &str) -> Vec<&str> {
        let calls = self.0.iter().filter_map(|line| line.split_once(' '));
        calls
            .filter(|call| call.0 == kind)
            .map(|call| call.1)
            .collect()
    }

    /// The labels of a program with one thread, indented by their depth. Every range must have ended.
    fn ranges(&self) -> Vec<String> {
        let (mut depth, mut labels) = (0_usize, Vec::new());
        for line in &self.0 {
            if let Some(label) = line.strip_prefix("push ") {
                labels.push("  ".repeat(depth) + label);
                depth += 1;
            } else if line.starts_with("pop") {
                depth = depth.checked_sub(1).expect("a range ended twice");
            }
        }
        assert_eq!(depth, 0, "{labels:#?}");
        labels
    }

    fn outermost(&self) -> Vec<String> {
        let labels = self.ranges().into_iter();
        labels.filter(|label| !label.starts_with(' ')).collect()
    }
}

fn gb200() -> Machine {
    Machine::gb200().gpus(2)
}

#[test]
fn each_transfer_has_its_size_and_its_peer() {
    let program = || {
        pair(gb200(), |_, a, b| {
            let (inbox, counters) = (
                Endpoint::<u32>::new(&b, 16)?,
                Endpoint::<Counter<u32>>::new(&b, 1)?,
            );
            let (peer, mapped) = (
                inbox.connect(&a)?,
                inbox.connect_with(&a, Transport::Mapped)?,
            );
            let (counters, all) = (
                counters.connect(&a)?,
                Multicast::<u32>::new(&[a.clone(), b], 16)?,
            );
            let (stream, data, lists) = (a.stream()?, a.alloc::<u32>(16)?, a.alloc::<u32>(1)?);
            let (signal, counter, old) = (peer.signal(0)?, counters.counter(0)?, data.slice(..1)?);
            let (rows, pages) = (Rows::new(3, 2, 4), Pages::new(4).layers(2, 8, 8));

            stream.put(data.slice(..3)?, peer.slice(..3)?)?;
            stream.get(&mapped, &data)?;
            stream.reduce(Sum, &data, &all[0])?;
            stream.pull_reduce(Sum, &all[0], &data)?;
            stream.signal(signal)?;
            stream.put_signal(&data, &peer, signal)?;
            stream.reduce_signal(Sum, &data, &peer, signal)?;
            stream.put_indexed(&data, &lists, &peer, &lists, pages, None)?;
            stream.get_indexed(&peer, &lists, &data, &lists, pages, None)?;
            stream.put_strided(&data, rows, &peer, rows, None)?;
            stream.get_strided(&peer, rows, &data, rows, None)?;
            stream.reduce_strided(Sum, &data, rows, &peer, rows, None)?;
            stream.copy_to_peer(&data, &mapped)?;
            stream.copy_from_peer(&mapped, &data)?;
            stream.copy_many_to_peers(&[(&data, &mapped)])?;
            stream.copy_many_from_peers(&[(&mapped, &data)])?;
            stream.copy_strided_to_peer(&data, rows, &mapped, rows)?;
            stream.copy_strided_from_peer(&mapped, rows, &data, rows)?;
            stream.fetch_add(counter, 1, old)?;
            stream.exchange(counter, 2, old)?;
            stream.compare_exchange(counter, 2, 3, old)?;

            let mut batch = a.batch();
            batch.put(data.slice(..4)?, peer.slice(..4)?)?;
            batch.put(data.slice(8..)?, peer.slice(8..)?)?;
            let batch = batch.build_on(&stream)?;
            stream.run(&batch)?;
            stream.run_signal(&batch, signal)?;
            stream.synchronize()
        });
    };
    let Some(trace) = trace(Some(PROFILER), program) else {
        return;
    };
    assert_eq!(trace.calls("domain"), ["cuda-134"]);
    assert_eq!(
        trace.ranges(),
        [
            "put 12 B to GPU 1 (fabric)",
            "get 64 B from GPU 1 (mapped)",
            "reduce 64 B to all replicas (fabric)",
            "pull_reduce 64 B from all replicas (fabric)",
            "signal to GPU 1 (fabric)",
            "put_signal 64 B to GPU 1 (fabric)",
            "reduce_signal 64 B to GPU 1 (fabric)",
            "put_indexed 32 B to GPU 1 (fabric)",
            "get_indexed 32 B from GPU 1 (fabric)",
            "put_strided 24 B to GPU 1 (fabric)",
            "get_strided 24 B from GPU 1 (fabric)",
            "reduce_strided 24 B to GPU 1 (fabric)",
            "copy_to_peer 64 B to GPU 1 (mapped)",
            "copy_from_peer 64 B from GPU 1 (mapped)",
            "copy_many_to_peers 64 B in 1 copies",
            "copy_many_from_peers 64 B in 1 copies",
            "copy_strided_to_peer 24 B to GPU 1 (mapped)",
            "copy_strided_from_peer 24 B from GPU 1 (mapped)",
            "fetch_reduce 4 B at GPU 1 (fabric)",
            "exchange 4 B at GPU 1 (fabric)",
            "compare_exchange 4 B at GPU 1 (fabric)",
            "run 48 B in 2 transfers",
            "run_signal 48 B in 2 transfers, and a signal to GPU 1 (fabric)",
            "synchronize",
        ]
    );
}

#[test]
fn the_other_operations_of_a_stream_are_marked() {
    let program = || {
        pair(gb200(), |_, a, b| {
            let (stream, inbox) = (a.stream()?, Endpoint::<u32>::new(&a, 2)?);
            let (managed, pinned) = (a.alloc_managed::<u32>(2)?, a.alloc_pinned::<u32>(2)?);
            let kernel = a
                .load_ptx(include_str!("kernels/user.ptx"))?
                .kernel("count")?;
            let signal = inbox.signal(0)?;

            let data = stream.upload(&[1_u32, 2])?;
            stream.fill(&data, 0)?;
            stream.copy(&data, inbox.local())?;
            stream.prefetch(&managed, &b)?;
            // SAFETY: the kernel adds to one word.
            unsafe { stream.launch(&kernel, LaunchConfig::new(1, 1), (&data, 1_u8, true)) }?;
            stream.fence(inbox.local())?;
            stream.lend(inbox.local(), |_| ())?;
            stream.lend_arguments((&data,), |_| ())?;
            stream.signal(inbox.connect(&a)?.signal(0)?)?;
            stream.wait_next(signal, 1)?;
            stream.wait_signal(signal, 1)?;
            stream.resync_signal(signal)?;
            stream.signal_count(signal)?;
            stream.replay(&stream.capture(|stream| stream.fill(&data, 1))?)?;
            stream.wait_for(&b.stream()?)?;
            drop(stream.download_async(&data)?);
            drop(stream.download_into_async(&data, &pinned)?);
            stream.record()?.synchronize()?;
            stream.download(&data).map(drop)
        });
    };
    let Some(trace) = trace(Some(PROFILER), program) else {
        return;
    };
    assert_eq!(
        trace.outermost(),
        [
            "upload 8 B",
            "fill 8 B",
            "copy 8 B",
            "prefetch 8 B to GPU 1",
            "launch count",
            "fence 8 B",
            "lend 8 B",
            "lend_arguments",
            "signal to GPU 0 (mapped)",
            "wait_next 0 for 1 more",
            "wait_signal 0 for a total of 1",
            "resync_signal 0",
            "signal_count 0",
            "capture",
            "replay",
            "record",
            "wait_event of GPU 1",
            "download_async 8 B",
            "download_into_async 8 B",
            "record",
            "synchronize an event",
            "download 8 B",
        ]
    );
}

#[test]
fn an_imported_endpoint_is_named_by_its_gpus_uuid() {
    let simulator = Simulator::new(&gb200()).unwrap();
    let [sender, owner] = [0, 1].map(|gpu| {
        let process = Driver::on_simulator(&simulator).unwrap();
        process.device(gpu).unwrap()
    });
    let put = || -> Result<()> {
        let (stream, inbox) = (sender.stream()?, Endpoint::<u8>::new(&owner, 5)?);
        // SAFETY: `inbox` outlives the synchronize.
        let peer = unsafe { Peer::<u8>::import(&sender, &inbox.ticket()?) }?;
        stream.put(sender.alloc(5)?, &peer)?;
        stream.synchronize()
    };
    let Some(trace) = trace(Some(PROFILER), || put().unwrap()) else {
        return;
    };
    let label = format!("put 5 B to GPU {} (fabric)", owner.uuid());
    assert_eq!(trace.ranges(), [&label, "synchronize"]);
}

#[test]
fn a_teams_operations_name_ranks() {
    let program = || {
        // Each rank is a simulated process, and imports the other's window.
        ranks::clean(gb200(), &[0, 1], |rank| {
            let team = rank.join()?;
            let (device, other) = (team.device(), 1 - team.rank());
            let (stream, window) = (device.stream()?, team.window::<u32>(4)?);
            let collectives = Collectives::new(&team, 1 << 10)?;
            let [part, whole, counts, received] =
                [4, 8, 2, 2].map(|len| device.alloc::<u32>(len).unwrap());

            stream.put(&part, window.peer(other)?)?;
            stream.barrier(&team)?;
            collectives.all_reduce(&stream, Sum, &part, &part)?;
            collectives.reduce_scatter(&stream, Sum, &whole, &part)?;
            collectives.all_gather(&stream, &part, &whole)?;
            collectives.broadcast(&stream, 1, &part)?;
            collectives.all_to_all(&stream, &part, &counts, &whole, &received)?;
            stream.synchronize()?;
            collectives.close()?;
            window.close()?;
            team.close()
        });
    };
    let Some(trace) = trace(Some(PROFILER), program) else {
        return;
    };
    let labels = trace.calls("push");
    assert_eq!(labels.len(), trace.calls("pop").len());
    for (label, times) in [
        ("put 16 B to rank 0 (fabric)", 1),
        ("put 16 B to rank 1 (fabric)", 1),
        ("barrier of 2 ranks", 2),
        ("all_reduce 16 B among 2 ranks", 2),
        ("reduce_scatter 32 B among 2 ranks", 2),
        ("all_gather 16 B among 2 ranks", 2),
        ("broadcast 16 B among 2 ranks, from rank 1", 2),
        ("all_to_all up to 16 B among 2 ranks", 2),
        ("launch collective_one_hop", 10),
    ] {
        let found = labels.iter().filter(|&&found| found == label).count();
        assert_eq!(found, times, "{label} in {labels:#?}");
    }
}

#[test]
fn ranges_nest_and_end_after_an_error_or_a_panic() {
    let program = || {
        pair(gb200(), |_, a, b| {
            let (stream, data) = (a.stream()?, a.alloc::<u16>(4)?);
            let peer = Endpoint::new(&b, 3)?.connect(&a)?;
            let refused = profiling::range(format_args!("step {}\0of 2", 1), || {
                stream.put(&data, &peer)
            });
            assert_fails!(refused => LengthMismatch);
            let huge = Rows::new(usize::MAX, 2, 2);
            let refused = stream.put_strided(&data, huge, &peer, huge, None);
            assert_fails!(refused => OutOfRange);
            let unwind = || profiling::range("panic", || panic::resume_unwind(Box::new(())));
            assert!(panic::catch_unwind::<_, ()>(unwind).is_err());
            Ok(())
        });
    };
    let Some(trace) = trace(Some(PROFILER), program) else {
        return;
    };
    let huge = format!("put_strided {} B to GPU 1 (fabric)", usize::MAX);
    assert_eq!(
        trace.ranges(),
        ["step 1 of 2", "  put 8 B to GPU 1 (fabric)", &huge, "panic"]
    );
}

#[test]
fn new_streams_are_named_and_borrowed_ones_are_not() {
    let program = || {
        on(gb200(), |_, driver| {
            let device = driver.device(0)?;
            let (first, second) = (device.stream()?, device.stream()?);
            drop((device.alloc::<u8>(1)?, device.locality_domains()?));
            // SAFETY: `first` outlives it.
            let _borrowed = unsafe { device.borrow_stream(first.as_raw(), Arc::new(())) }?;
            second.set_name(format_args!("halo\0{}", "é"));
            eprintln!("nvtx handle {}", second.as_raw().addr());
            Ok(())
        });
    };
    let Some(trace) = trace(Some(PROFILER), program) else {
        return;
    };
    let calls = trace.calls("name").into_iter();
    let (handles, names): (Vec<_>, Vec<_>) = calls.filter_map(|call| call.split_once(' ')).unzip();
    assert_eq!(
        names,
        [
            "cuda-134 stream 0",
            "cuda-134 stream 1",
            "cuda-134 allocations",
            "cuda-134 locality domain 0",
            "cuda-134 locality domain 1",
            "halo é",
        ]
    );
    assert_eq!([handles[1], handles[5]], [trace.calls("handle")[0]; 2]);
}

#[global_allocator]
static ALLOCATOR: allocations::Counting = allocations::Counting;

/// A label that counts how often it is formatted.
#[derive(Default)]
struct Counted(Cell<usize>);

impl fmt::Display for Counted {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.set(self.0.get() + 1);
        Ok(())
    }
}

/// Checks how often a name, a range and a put format a user's label, and whether they allocate.
fn assert_cost(profiler: Option<&str>, expected: (usize, bool)) {
    trace(profiler, || {
        pair(gb200(), |_, a, b| {
            let (stream, data, label) = (a.stream()?, a.alloc::<u8>(0)?, Counted::default());
            let peer = Endpoint::new(&b, 0)?.connect(&a)?;
            let before = allocations::count();
            stream.set_name(&label);
            // An empty put does not reach the simulator, which allocates.
            profiling::range(&label, || stream.put(&data, &peer))?;
            assert_eq!((label.0.get(), allocations::count() > before), expected);
            Ok(())
        });
    });
}

#[test]
fn with_no_profiler_nothing_is_formatted_or_allocated() {
    assert_cost(None, (0, false));
}

#[test]
fn a_profiler_that_cannot_be_loaded_counts_as_none() {
    assert_cost(Some(concat!(env!("OUT_DIR"), "/missing.so")), (0, false));
}

#[test]
fn under_a_profiler_each_label_is_formatted_once() {
    assert_cost(Some(PROFILER), (2, true));
}
