//! Every kind of memory, transfer, stream, graph and read together, in a random order.
//!
//! Each array holds one value, so a model on the CPU knows them all. Objects are dropped on any thread,
//! closures panic, and transfers and driver calls fail. A read may then give an error, but never another
//! value than the model's, and no rule of the driver's may be broken.

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::{mem, thread};

use cuda_134::atomic::Counter;
use cuda_134::future::Download;
use cuda_134::graph::Graph;
use cuda_134::interop::Lease;
use cuda_134::layout::{Pages, Rows};
use cuda_134::sim::Simulator;
use cuda_134::{
    Device, DeviceBuffer, DeviceSlice, Endpoint, ErrorKind, Local, Managed, Partition, Peer,
    Pinned, Result, Stream, StreamStatus, Transport,
};
use fastrand::Rng;

use crate::foreign_graph::{ForeignGraph, MODES, strict};
use crate::futures::{block_on, poll_once};
use crate::other_library::{Other, beside_another_library_on, leaky_beside_another_library};
use crate::rig;

const LEN: usize = 16;

/// The driver calls that are made to fail, with `CUDA_ERROR_UNKNOWN`. None is a free, which would leak.
const FAILING: [&str; 14] = [
    "cuEventCreate",
    "cuEventQuery",
    "cuEventRecord",
    "cuGraphInstantiateWithFlags",
    "cuGraphLaunch",
    "cuGraphRetainUserObject",
    "cuLaunchKernelEx",
    "cuMemAllocFromPoolAsync",
    "cuMemcpyAsync",
    "cuStreamBeginCapture",
    "cuStreamGetCaptureInfo",
    "cuStreamQuery",
    "cuStreamSynchronize",
    "cuStreamWaitEvent",
];
const UNKNOWN: u32 = 999;

/// An array of GPU 0.
enum Memory {
    Buffer(DeviceBuffer<u32>),
    Endpoint(Endpoint<u32>),
    /// All that is left of an endpoint of bytes.
    Lease(Lease<u32>),
    Pinned(Pinned<u32>),
    Managed(Managed<u32>),
}

impl Memory {
    fn new(rng: &mut Rng, device: &Device) -> Result<Self> {
        Ok(match rng.u8(..5) {
            0 => Self::Buffer(device.alloc(LEN)?),
            1 => Self::Endpoint(Endpoint::new(device, LEN)?),
            2 => Self::Lease((Endpoint::<u8>::new(device, 4 * LEN)?.local().cast()?).lease()?),
            3 => Self::Pinned(device.alloc_pinned(LEN)?),
            _ => Self::Managed(device.alloc_managed(LEN)?),
        })
    }

    fn slice(&self) -> DeviceSlice<'_, u32> {
        match self {
            Self::Buffer(buffer) => buffer.as_slice(),
            Self::Endpoint(endpoint) => endpoint.local(),
            Self::Lease(lease) => lease.as_slice(),
            Self::Pinned(pinned) => pinned.as_slice(),
            Self::Managed(managed) => managed.as_slice(),
        }
    }

    fn is_on_device(&self) -> bool {
        !matches!(self, Self::Pinned(_) | Self::Managed(_))
    }
}

/// A copy between two arrays, by their numbers in the model.
type Move = (usize, usize);

enum AnyGraph<'a> {
    Ours(Graph),
    Theirs(ForeignGraph<'a>),
}

struct World<'a> {
    rng: Rng,
    other: &'a Other,
    gpus: [Device; 2],
    /// The first has all the work so far ahead of it.
    streams: [Rc<Stream>; 3],
    /// Each with its number in `values`.
    arrays: Vec<(Memory, usize)>,
    /// The index in `arrays` of the last move's target.
    latest: usize,
    /// What every array so far holds. After a failure, that of a dropped one is unknown.
    values: Vec<Option<u32>>,
    /// Each with the stream that captured it.
    graphs: Vec<(AnyGraph<'a>, Rc<Stream>, Vec<Move>)>,
    downloads: Vec<(Download<u32>, Option<u32>)>,
    fails_calls: bool,
    tally: &'a mut Tally,
}

/// How many reads have been compared with the model, and how many failures recovered from.
#[derive(Debug, Default)]
struct Tally {
    reads: u32,
    failures: u32,
}

fn new_stream(rng: &mut Rng, device: &Device) -> Result<Rc<Stream>> {
    Ok(Rc::new(match rng.u8(..3) {
        0 => device.split(&[Partition::sms(8)])?[0].stream()?,
        _ => device.stream()?,
    }))
}

/// Copies `from` to `to` by way of a new endpoint on `far`, which is dropped under that work.
fn relay(rng: &mut Rng, stream: &Stream, far: &Device, from: &Memory, to: &Memory) -> Result<()> {
    let (device, (source, target)) = (stream.device(), (from.slice(), to.slice()));
    let transport = [Transport::Fabric, Transport::Mapped][rng.usize(..2)];
    let endpoint = Endpoint::<u32>::new(far, LEN)?;
    let peer: Peer<u32> = endpoint.connect_with(device, transport)?;
    let mut pages = device.alloc_pinned::<u32>(2)?;
    pages.write()?.copy_from_slice(&[1, 0]);
    let (half, rows) = (Pages::new(LEN / 2), Rows::new(2, 4, 8).planes(2, 4));
    let signal = rng.bool().then_some(peer.signal(0)?);

    if from.is_on_device() && rng.bool() {
        stream.fence(source)?;
    }
    match rng.u8(..6) {
        0 => stream.put(source.cast::<[u8; 8]>()?, peer.slice(..)?.cast()?),
        1 => stream.put_indexed(source, &pages, &peer, &pages, half, signal),
        2 => stream.put_strided(source, rows, &peer, rows.packed(), signal),
        3 => {
            let mut batch = device.batch();
            batch.put(source, &peer)?;
            stream.run_signal(&batch.build_on(stream)?, peer.signal(1)?)
        }
        4 if from.is_on_device() => stream.copy_to_peer(source, &peer),
        _ => stream.put(source, &peer),
    }?;
    if rng.u8(..4) == 0 {
        // It finds no such bits, and so changes nothing.
        let counters = peer.slice(..)?.cast::<Counter<u32>>()?;
        stream.compare_exchange(counters.counter(1)?, u32::MAX, 0, device.alloc(1)?)?;
    }
    match rng.u8(..4) {
        0 => stream.get_indexed(&peer, &pages, target, &pages, half, signal),
        1 => stream.get_strided(&peer, rows, target, rows.packed(), signal),
        2 if to.is_on_device() => stream.copy_from_peer(&peer, target),
        _ => stream.get(&peer, target),
    }?;
    if to.is_on_device() && rng.u8(..4) == 0 {
        unwinds(|| stream.lend_arguments((StreamStatus, target, &peer), |_| unwind()))?;
    }
    Ok(())
}

/// A panic that prints nothing.
fn unwind() -> Result<()> {
    panic::resume_unwind(Box::new(()))
}

/// Runs a call whose closure ends in [`unwind`].
fn unwinds<T>(call: impl FnOnce() -> Result<T>) -> Result<()> {
    match panic::catch_unwind(AssertUnwindSafe(call)) {
        Ok(outcome) => outcome.map(|_| panic!("the closure was not called")),
        Err(cause) if cause.is::<()>() => Ok(()),
        Err(cause) => panic::resume_unwind(cause),
    }
}

impl World<'_> {
    /// Mostly the array that was written last, so that stale data would travel and be read.
    fn pick(&mut self) -> usize {
        match self.rng.u8(..4) {
            0 => self.rng.usize(..self.arrays.len()),
            _ => self.latest,
        }
    }

    fn queue_move(&mut self, stream: &Stream) -> Result<Move> {
        let first = self.pick();
        let second = (first + self.rng.usize(1..self.arrays.len())) % self.arrays.len();
        let [(from, source), (to, target)] = [first, second].map(|index| &self.arrays[index]);
        match self.rng.u8(..4) {
            0 => stream.copy(from.slice(), to.slice()),
            _ => relay(&mut self.rng, stream, &self.gpus[1], from, to),
        }?;
        self.latest = second;
        Ok((*source, *target))
    }

    /// Makes `stream` the first, behind all the work so far.
    fn hand_over(&mut self, stream: Rc<Stream>) -> Result<()> {
        stream.wait_for(&self.streams[0])?;
        match (self.streams.iter()).position(|known| Rc::ptr_eq(known, &stream)) {
            Some(index) => self.streams.swap(0, index),
            None => self.streams[0] = stream,
        }
        Ok(())
    }

    fn capture(&mut self) -> Result<()> {
        let [home, branch, _] = self.streams.clone();
        let (other, way, mut moves) = (self.other, self.rng.usize(..7), Vec::new());
        let mut queue = |stream: &Stream| {
            moves.push(self.queue_move(stream)?);
            if self.rng.bool() {
                branch.wait_for(stream)?;
                moves.push(self.queue_move(&branch)?);
                if way != 3 {
                    stream.wait_for(&branch)?;
                }
            }
            Ok(())
        };
        let graph = match way {
            0..3 => AnyGraph::Theirs(other.capture(&home, MODES[way], queue)?),
            3 => return unwinds(|| home.capture(|stream| queue(stream).and_then(|()| unwind()))),
            _ => AnyGraph::Ours(home.capture(queue)?),
        };
        self.graphs.push((graph, home, moves));
        Ok(())
    }

    fn replay(&mut self, index: usize) -> Result<()> {
        self.hand_over(Rc::clone(&self.graphs[index].1))?;
        let (graph, home, moves) = &self.graphs[index];
        match graph {
            AnyGraph::Ours(graph) => home.replay(graph),
            AnyGraph::Theirs(graph) => graph.replay(home),
        }?;
        for &(from, to) in moves {
            self.values[to] = self.values[from];
        }
        Ok(())
    }

    fn compare(&mut self, found: &[u32], expected: Option<u32>) {
        if let Some(value) = expected {
            assert_eq!(found, [value; LEN]);
            self.tally.reads += 1;
        }
    }

    fn read(&mut self) -> Result<()> {
        let (index, stream) = (self.pick(), Rc::clone(&self.streams[0]));
        let (memory, number) = &self.arrays[index];
        let expected = self.values[*number];
        let found = match (memory, self.rng.u8(..3)) {
            (_, 0) => {
                (self.downloads).push((stream.download_async(memory.slice())?, expected));
                return Ok(());
            }
            (Memory::Pinned(pinned), 1) if !self.is_in_graph(*number) => pinned.read()?.to_vec(),
            (Memory::Managed(managed), 1) if !self.is_in_graph(*number) => managed.read()?.to_vec(),
            _ => stream.download(memory.slice())?,
        };
        self.compare(&found, expected);
        Ok(())
    }

    fn is_in_graph(&self, number: usize) -> bool {
        let mut moves = self.graphs.iter().flat_map(|(.., moves)| moves);
        moves.any(|&(from, to)| number == from || number == to)
    }

    fn discard(&mut self, object: impl Send) {
        match self.rng.bool() {
            true => thread::scope(|scope| _ = scope.spawn(move || drop(object))),
            false => drop(object),
        }
    }

    fn step(&mut self, simulator: &Simulator) -> Result<()> {
        if self.rng.bool() {
            let index = self.rng.usize(1..3);
            self.hand_over(Rc::clone(&self.streams[index]))?;
        }
        let stream = Rc::clone(&self.streams[0]);
        let graph = self.rng.choice(0..self.graphs.len());
        let download = self.rng.choice(0..self.downloads.len());
        match (self.rng.u8(..24), graph, download) {
            (0 | 16, ..) => simulator.fail_transfer(self.rng.u64(..4)),
            (15, ..) if self.fails_calls => {
                let function = FAILING[self.rng.usize(..FAILING.len())];
                simulator.fail_call(function, self.rng.u64(..6), UNKNOWN);
            }
            (1 | 2, ..) => self.capture()?,
            (3..6, Some(index), _) => self.replay(index)?,
            (6, Some(index), _) => match self.graphs.swap_remove(index).0 {
                AnyGraph::Ours(graph) => self.discard(graph),
                AnyGraph::Theirs(graph) => drop(graph),
            },
            (7, ..) => {
                let next = new_stream(&mut self.rng, &self.gpus[0])?;
                self.hand_over(next)?;
            }
            (8, ..) => {
                let (index, new) = (self.pick(), Memory::new(&mut self.rng, &self.gpus[0])?);
                let old = mem::replace(&mut self.arrays[index], (new, self.values.len()));
                self.values.push(None);
                self.discard(old);
                self.fill(index)?;
            }
            (9, _, Some(index)) => {
                let (mut future, expected) = self.downloads.swap_remove(index);
                match poll_once(&mut future, Waker::noop()) {
                    Poll::Ready(found) => self.compare(&found?, expected),
                    Poll::Pending if self.rng.bool() => self.discard(future),
                    Poll::Pending => self.compare(&block_on(future)?, expected),
                }
            }
            (10, ..) => _ = stream.poll()?,
            (11..15, ..) => self.read()?,
            _ => {
                let (from, to) = self.queue_move(&stream)?;
                self.values[to] = self.values[from];
            }
        }
        Ok(())
    }

    fn fill(&mut self, index: usize) -> Result<()> {
        let ((memory, number), value) = (&self.arrays[index], self.rng.u32(1..u32::MAX));
        self.values[*number] = Some(value);
        self.streams[0].fill(memory.slice(), value)
    }

    /// Has every stream report its failure. If none has one, it gives each array a new value.
    fn restart(&mut self) -> Result<()> {
        let homes = self.graphs.iter().map(|(_, home, _)| home);
        let streams: Vec<_> = self.streams.iter().chain(homes).collect();
        let waits: Vec<_> = streams.iter().map(|stream| stream.synchronize()).collect();
        waits.into_iter().collect::<Result<()>>()?;
        self.values.fill(None);
        (0..self.arrays.len()).try_for_each(|index| self.fill(index))
    }
}

fn run(seed: u64, fails_calls: bool, tally: &mut Tally) -> Simulator {
    let machine = strict().driver(13050).seed(seed);
    leaky_beside_another_library(machine, |node, gpus, other| {
        let (mut rng, device) = (Rng::with_seed(seed), &gpus[0]);
        let arrays = (0..4).map(|number| Ok((Memory::new(&mut rng, device)?, number)));
        let arrays = arrays.collect::<Result<_>>()?;
        let [second, third] = [(); 2].map(|()| new_stream(&mut rng, device));
        let mut world = World {
            streams: [Rc::new(other.lent_stream(device)?), second?, third?],
            rng,
            other,
            gpus,
            arrays,
            latest: 0,
            values: vec![None; 4],
            graphs: Vec::new(),
            downloads: Vec::new(),
            fails_calls,
            tally,
        };
        let simulator = node.simulator().unwrap();
        world.restart()?;
        for _ in 0..60 {
            let Err(error) = world.step(simulator) else {
                continue;
            };
            use ErrorKind::{Inherited, Transfer, Upstream};
            let is_injected = matches!(
                error.kind(),
                Transfer { .. } | Inherited { .. } | Upstream { .. }
            ) || error.code().is_some_and(|code| code.number() == UNKNOWN);
            assert!(is_injected, "with the seed {seed}: {error}");
            world.tally.failures += 1;
            // Only the few failures that are still to come can stop it, or a broken rule.
            let has_restarted = (0..20).any(|_| world.restart().is_ok());
            assert!(
                has_restarted,
                "with the seed {seed}: {:?}",
                simulator.violations()
            );
        }
        Ok(())
    })
}

#[test]
fn no_combination_breaks_a_rule_leaks_or_gives_stale_data() {
    run_each(0..12, false, |simulator| simulator.assert_clean());
}

/// A failed wait leaks what it was for.
#[test]
fn nor_does_a_driver_call_that_fails_in_the_middle_break_a_rule_or_give_stale_data() {
    run_each(12..24, true, |simulator| {
        assert!(
            simulator.violations().is_empty(),
            "{:?}",
            simulator.violations()
        );
    });
}

fn run_each(seeds: Range<u64>, fails_calls: bool, judge: impl Fn(Simulator)) {
    let mut tally = Tally::default();
    for seed in seeds {
        judge(run(seed, fails_calls, &mut tally));
    }
    assert!(tally.reads > 50 && tally.failures > 10, "{tally:?}");
}

#[test]
fn a_batch_that_fails_to_build_is_not_freed_before_its_stream_has_allocated_it() {
    for skip in 0..2 {
        rig::pair(strict(), |simulator, a, b| {
            let (stream, sender, inbox) = (a.stream()?, b.stream()?, Endpoint::<u8>::new(&a, 0)?);
            let (own, peer, mut batch) = (inbox.connect(&a)?, inbox.connect(&b)?, a.batch());
            batch.signal(own.signal(1)?)?;
            stream.as_raw();
            stream.wait_signal(inbox.signal(0)?, 1)?;

            simulator.fail_call("cuStreamGetCaptureInfo", skip, UNKNOWN);
            let built = batch.build_on(&stream);
            assert_fails!(built => Driver { function: "cuStreamGetCaptureInfo" });
            // This waits for the stream on which buffers are freed.
            a.alloc_managed::<u8>(1)?;
            sender.signal(peer.signal(0)?)?;
            stream.synchronize()
        });
    }
}

#[test]
fn lent_memory_outlives_the_other_librarys_work_even_if_the_end_of_the_loan_fails() {
    for as_argument in [false, true] {
        beside_another_library_on(strict(), |node, [a, _], other| {
            let (simulator, stream) = (node.simulator().unwrap(), other.lent_stream(&a)?);
            let (buffer, mut pause) = (a.alloc::<u8>(4)?, None);
            let mut write = |address| {
                stream.synchronize().unwrap();
                pause = Some(simulator.pause());
                // SAFETY: the memory is lent for work on this stream.
                unsafe { other.api.cuMemsetD8Async(address, 1, 4, other.stream) }.unwrap();
                simulator.fail_call("cuStreamGetCaptureInfo", 0, UNKNOWN);
            };
            let lent = match as_argument {
                true => stream.lend_arguments((&buffer,), |raw| write(raw[0][0])),
                false => stream.lend(&buffer, write),
            };
            assert_fails!(lent => Driver { function: "cuStreamGetCaptureInfo" });
            let frees = simulator.calls_to("cuMemFreeAsync");
            drop(buffer);
            assert_eq!(simulator.calls_to("cuMemFreeAsync"), frees);
            drop(pause);
            stream.synchronize()
        });
    }
}
