//! Strided transfers against a model on the CPU, and what they refuse.

use std::fmt::Debug;
use std::time::Duration;

use cuda_134::layout::Rows;
use cuda_134::sim::Machine;
use cuda_134::{
    Device, DeviceSlice, Endpoint, Max, Multicast, Operation, PeerSlice, Pod, Result, Signal,
    Stream, Sum, Transport,
};
use half::f16;
use harness::portable;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use crate::rig::{self, gb200, gh200, seeded};

/// Elements after a block's last, which must not change.
const GUARD: usize = 20;

/// A block, and where it starts in its array.
#[derive(Clone, Copy, Debug)]
struct Block {
    start: usize,
    width: usize,
    /// The count and the pitch of its rows, and of its planes.
    axes: [(usize, usize); 2],
}

impl Block {
    fn flat(start: usize, count: usize, width: usize, pitch: usize) -> Self {
        let axes = [(count, pitch), (1, 0)];
        Self { start, width, axes }
    }

    fn rows(self) -> Rows {
        let [(rows, pitch), (planes, plane_pitch)] = self.axes;
        Rows::new(rows, self.width, pitch).planes(planes, plane_pitch)
    }

    fn elements(self) -> impl Iterator<Item = usize> {
        let [(rows, pitch), (planes, plane_pitch)] = self.axes;
        (0..planes * rows).flat_map(move |row| {
            let start = self.start + row / rows * plane_pitch + row % rows * pitch;
            start..start + self.width
        })
    }

    /// An array that holds it and its guard, of values that depend on `salt`.
    fn array<T>(self, value: fn(usize) -> T, salt: usize) -> Vec<T> {
        let len = self.elements().max().unwrap_or(self.start) + 1 + GUARD;
        (0..len)
            .map(|at| value((at * 89 + at / 251 + salt) % 251))
            .collect()
    }
}

/// Blocks of so many elements, rows and planes, whose start and gaps are multiples of `step`. Some
/// have no gaps, and some have their planes within their rows.
fn blocks([width, rows, planes]: [usize; 3], step: usize) -> impl Strategy<Value = Block> {
    let gap = || prop_oneof![Just(0), 0..20_usize].prop_map(move |gap| gap * step);
    (gap(), gap(), gap(), 0..4).prop_map(move |(start, near, far, order)| {
        let inner = width + near;
        let axes = match order {
            0 => [(rows, planes * inner + far), (planes, inner)],
            _ => [(rows, inner), (planes, rows * inner + far)],
        };
        Block { start, width, axes }
    })
}

/// A source and a destination of one length. `steps` are those that each may be aligned to.
fn pairs(steps: [&'static [usize]; 2]) -> impl Strategy<Value = [Block; 2]> {
    let [from, to] = steps.map(prop::sample::select);
    let width = prop_oneof![1..4_usize, 1..40_usize];
    (from, to, width, 1..7_usize, 1..4_usize, any::<[bool; 2]>()).prop_flat_map(
        |(from, to, width, rows, planes, [same_step, same_shape])| {
            let width = width * to;
            let shape = match same_shape {
                true => [width, rows, planes],
                false => [planes * to, width / to, rows],
            };
            let from = if same_step { to } else { from };
            [blocks(shape, from), blocks([width, rows, planes], to)]
        },
    )
}

type Queue<T> =
    fn(&Stream, DeviceSlice<'_, T>, PeerSlice<'_, T>, [Rows; 2], Option<Signal<'_>>) -> Result<()>;

/// An operation, and its model.
struct Op<T: Pod> {
    is_get: bool,
    queue: Queue<T>,
    value: fn(usize) -> T,
    /// What the destination's element and the source's become.
    combine: fn(T, T) -> T,
}

fn put<T: Pod>(value: fn(usize) -> T) -> Op<T> {
    Op {
        is_get: false,
        queue: |stream, near, far, [from, to], signal| {
            stream.put_strided(near, from, far, to, signal)
        },
        value,
        combine: |_, new| new,
    }
}

fn get<T: Pod>(value: fn(usize) -> T) -> Op<T> {
    Op {
        is_get: true,
        queue: |stream, near, far, [from, to], signal| {
            stream.get_strided(far, from, near, to, signal)
        },
        ..put(value)
    }
}

macro_rules! reduce {
    ($operation:expr, $value:expr, $combine:expr) => {
        Op {
            is_get: false,
            queue: |stream, near, far, [from, to], signal| {
                stream.reduce_strided($operation, near, from, far, to, signal)
            },
            value: $value,
            combine: $combine,
        }
    };
}

/// A stream, the owner of the endpoint that it reaches, and the transport between them.
struct Link {
    stream: Stream,
    owner: Stream,
    transport: Transport,
}

impl Link {
    fn new(a: &Device, b: &Device, transport: Transport) -> Result<Self> {
        let (stream, owner) = (a.stream()?, b.stream()?);
        Ok(Self {
            stream,
            owner,
            transport,
        })
    }

    /// Runs `op` with a signal, and compares all of both arrays with the model.
    fn check<T: Pod + PartialEq + Debug>(&self, op: &Op<T>, [from, to]: [Block; 2]) -> Result<()> {
        let mut arrays = [from.array(op.value, 0), to.array(op.value, 77)];
        let (near, far) = (usize::from(op.is_get), usize::from(!op.is_get));
        let endpoint = Endpoint::builder(self.owner.device(), arrays[far].len());
        let endpoint = endpoint.signals(1).build()?;
        self.owner.upload_into(&arrays[far], endpoint.local())?;
        let peer = endpoint.connect_with(self.stream.device(), self.transport)?;
        let (local, starts) = (self.stream.upload(&arrays[near])?, [from.start, to.start]);
        let (here, there) = (local.slice(starts[near]..)?, peer.slice(starts[far]..)?);
        (op.queue)(
            &self.stream,
            here,
            there,
            [from.rows(), to.rows()],
            Some(peer.signal(0)?),
        )?;

        for (from, to) in from.elements().zip(to.elements()) {
            arrays[1][to] = (op.combine)(arrays[1][to], arrays[0][from]);
        }
        assert!(
            self.stream.download(&local)? == arrays[near],
            "{from:?} {to:?}"
        );
        assert_eq!(self.owner.signal_count(endpoint.signal(0)?)?, 1);
        assert!(
            self.owner.download(endpoint.local())? == arrays[far],
            "{from:?} {to:?}"
        );
        Ok(())
    }

    /// The same for random blocks, on all the SMs or on one.
    fn check_random<T>(&self, cases: u32, op: Op<T>, steps: [&'static [usize]; 2])
    where
        T: Pod + PartialEq + Debug,
    {
        let cases = TestRunner::new(seeded(cases)).run(&(pairs(steps), 0..2), |(pair, cap)| {
            self.stream.set_max_multiprocessors([1, 32][cap as usize])?;
            Ok(self.check(&op, pair)?)
        });
        cases.unwrap();
    }
}

/// Runs `test` over the best transport of a GPU with the fabric, and of one without.
fn on_each_transport(test: impl Fn(&Link) -> Result<()>) {
    for machine in portable::each([gb200(), gh200()]) {
        portable::pair(machine, |_, a, b| {
            test(&Link::new(&a, &b, rig::best_transport(&a, &b))?)
        });
    }
}

#[portable]
fn random_blocks_are_put_and_fetched_and_nothing_between_their_rows_changes() {
    on_each_transport(|link| {
        let steps: &[usize] = &[1, 2, 4, 8, 16];
        for op in [put, get] {
            link.check_random(40, op(|n| n as u8), [steps; 2]);
        }
        for op in [put, get] {
            link.check_random(6, op(|n| [n as u8, 1, !n as u8]), [&[1]; 2]);
        }
        Ok(())
    });
}

#[portable]
fn random_blocks_are_reduced() {
    on_each_transport(|link| {
        let max = reduce!(Max, |n| n as i32 - 200, i32::max);
        link.check_random(16, max, [&[1, 4]; 2]);
        let sum = reduce!(Sum, |n| (n as u64) << 31, |a, b| a + b);
        link.check_random(10, sum, [&[1, 2]; 2]);
        link.check_random(
            10,
            reduce!(Sum, |n| n as f32, |a, b| a + b),
            [&[1, 4], &[4]],
        );
        let doubles = reduce!(Sum, |n| n as f64, |a, b| a + b);
        link.check_random(4, doubles, [&[1, 2], &[2]]);
        let halves = reduce!(Sum, |n| f16::from_f32(n as f32), |a, b| a + b);
        link.check_random(6, halves, [&[1, 8], &[8]]);
        Ok(())
    });
}

/// Each warp takes several chunks, which start inside rows and cross the ends of planes.
#[portable]
fn long_blocks_reuse_their_stages() {
    let cuboid = |start, width, pitch, rows, planes| Block {
        start,
        width,
        axes: [(rows, pitch), (planes, (rows + 1) * pitch)],
    };
    on_each_transport(|link| {
        link.stream.set_max_multiprocessors(1)?;
        for pair in [
            // By the pipeline.
            [cuboid(2, 50, 54, 130, 4), cuboid(4, 5200, 5204, 1, 5)],
            // Gathered, with rows that are longer than a period.
            [cuboid(1, 4101, 4102, 2, 2), cuboid(3, 1367, 1369, 4, 3)],
        ] {
            link.check(&put(|n| n as u64), pair)?;
            link.check(&get(|n| n as u64), pair)?;
        }
        Ok(())
    });
}

#[portable]
fn wide_rows_of_any_alignment_take_the_pipeline() {
    let planes = |start, gap: usize, plane_gap: usize| Block {
        start,
        width: 2051,
        axes: [(3, 2051 + gap), (2, 3 * (2051 + gap) + plane_gap)],
    };
    let spaced = planes(5, 2, 7);
    on_each_transport(|link| {
        // With the same shape, with rows or all of it packed, and with planes that are more rows.
        for other in [
            planes(16, 13, 1),
            planes(3, 0, 9),
            planes(9, 0, 0),
            planes(0, 4, 0),
        ] {
            link.check(&put(|n| n as u8), [spaced, other])?;
            link.check(&get(|n| n as u8), [other, spaced])?;
        }
        Ok(())
    });
    portable::pair(gb200(), |node, a, b| {
        let (stream, data, rows) = (a.stream()?, a.alloc::<u8>(1 << 14)?, spaced.rows());
        let peer = Endpoint::new(&b, data.len())?.connect(&a)?;
        stream.put_strided(&data, rows, &peer, rows, None)?;
        stream.synchronize()?;
        if let Some(simulator) = node.simulator() {
            // Threads load and store only each row's two edges.
            assert!(simulator.take_counters().bytes_by_threads <= 6 * 2 * 2 * 16);
        }
        Ok(())
    });
}

#[portable]
fn a_plane_may_have_more_rows_than_a_period() {
    portable::pair(gb200(), |_, a, b| {
        let rows = (1 << 15) + 9;
        let from = Block {
            axes: [(rows, 0), (2, 1)],
            ..Block::flat(0, 0, 1, 0)
        };
        let link = Link::new(&a, &b, rig::best_transport(&a, &b))?;
        link.check(&put(|n| n as u32), [from, Block::flat(1, 1, 2 * rows, 0)])
    });
}

#[portable]
fn an_empty_block_only_signals_and_a_float_run_may_end_with_its_endpoint() {
    on_each_transport(|link| {
        let none = [Block::flat(3, 0, 5, 1), Block::flat(1, 7, 0, 0)];
        link.check(&put(|n| n as u16), none)?;
        link.check(&get(|n| n as u16), none)?;

        let (stream, inbox) = (&link.stream, Endpoint::<f32>::new(link.owner.device(), 5)?);
        let (data, column) = (stream.upload(&[1.5; 15])?, Rows::new(5, 1, 3));
        let peer = inbox.connect(stream.device())?;
        stream.reduce_strided(Sum, &data, column, &peer, column.packed(), None)?;
        stream.synchronize()?;
        assert_eq!(link.owner.download(inbox.local())?, [1.5; 5]);
        Ok(())
    });
}

#[portable]
fn bad_blocks_are_refused_with_their_numbers_before_any_driver_call() {
    portable::pair(gb200(), |node, a, b| {
        let (stream, data) = (a.stream()?, a.alloc::<f32>(100)?);
        let peer = Endpoint::<f32>::new(&b, 60)?.connect(&a)?;
        let other = Endpoint::<f32>::new(&b, 1)?.connect(&a)?;
        let put = |from, to| stream.put_strided(&data, from, &peer, to, None);
        let (good, huge) = (Rows::new(4, 4, 8), usize::MAX);
        // A stream's first use of a buffer waits for its zeroing.
        put(good, good)?;
        let calls = node.count_calls();

        assert_fails!(put(Rows::new(4, 4, 33), good) => OutOfRange { end: 103, len: 100 });
        assert_fails!(put(good, Rows::new(2, 4, 8).planes(2, 49)) => OutOfRange { end: 61, len: 60 });
        let wraps = Rows::new(3, 1, 1 << 63);
        assert_fails!(put(wraps, wraps) => OutOfRange { end: (1 << 64) + 1 });
        let vast = Rows::new(huge, huge, huge).planes(huge, huge);
        assert_fails!(put(good, vast) => OutOfRange { end: u128::MAX });
        let repeats = Rows::new(huge, 2, 0).planes(huge, 0);
        assert_fails!(put(repeats, good) => LengthMismatch { source_len: huge, destination_len: 16 });
        assert_fails!(put(repeats, repeats) => RowsOverlap { pitch: 0, span: 2 });

        assert_fails!(put(good, Rows::new(4, 4, 3)) => RowsOverlap { what: "rows", pitch: 3, span: 4 });
        let planes = Rows::new(2, 4, 8).planes(2, 11);
        assert_fails!(put(good, planes) => RowsOverlap { what: "planes", pitch: 11, span: 12 });
        let fetched = stream.get_strided(&peer, good, &data, planes, None);
        assert_fails!(fetched => RowsOverlap { operation: Operation::Get });

        let sum = |to| stream.reduce_strided(Sum, &data, good, &peer, to, None);
        assert_fails!(sum(Rows::new(8, 2, 4)) => PartialBlock { range: 0..2 });
        assert_fails!(sum(Rows::new(4, 4, 6)) => PartialBlock { range: 6..10 });
        assert_fails!(sum(Rows::new(2, 4, 8).planes(2, 17)) => PartialBlock { range: 17..21 });
        let signal = Some(other.signal(0)?);
        assert_fails!(stream.put_strided(&data, good, &peer, good, signal) => WrongSignal);
        calls.assert(0);
        put(good, good)?;
        calls.assert(1);
        Ok(())
    });
}

#[portable]
fn a_face_may_go_to_the_opposite_halo_of_its_own_grid() {
    portable::pair(gb200(), |_, a, _| {
        let (stream, grid) = (a.stream()?, Endpoint::<u16>::new(&a, 12)?);
        stream.upload_into(&[0, 1, 2, 3, 0, 4, 5, 6, 0, 7, 8, 9], grid.local())?;
        let (own, local, column) = (grid.connect(&a)?, grid.local(), Rows::new(3, 1, 4));
        stream.put_strided(local.slice(3..)?, column, &own, column, None)?;
        assert_eq!(
            stream.download(local)?,
            [3, 1, 2, 3, 6, 4, 5, 6, 9, 7, 8, 9]
        );

        let two = Rows::new(2, 2, 4);
        let shifted = stream.put_strided(local.slice(3..)?, two, &own, two, None);
        assert_fails!(shifted => Overlap { bytes: 12, distance: 6 });
        let packed = stream.get_strided(&own, column, local.slice(7..)?, column.packed(), None);
        assert_fails!(packed => Overlap { bytes: 18, distance: 14 });
        Ok(())
    });
}

#[portable]
fn a_domains_stream_replays_strided_transfers_whose_operands_are_gone() {
    portable::pair(gb200(), |_, a, b| {
        let (domains, reader) = (a.locality_domains()?, b.stream()?);
        let (stream, inbox) = (domains[0].context().stream()?, Endpoint::<u32>::new(&b, 6)?);
        let graph = stream.capture(|s| {
            let (peer, data) = (inbox.connect(&a)?, a.stream()?.upload(&[1, 2, 3])?);
            let (to, signal) = (Rows::new(3, 1, 2), Some(peer.signal(0)?));
            s.put_strided(&data, to.packed(), &peer, to, None)?;
            s.reduce_strided(Sum, &data, to.packed(), peer.slice(1..)?, to, signal)
        })?;
        for step in 1..=3 {
            stream.replay(&graph)?;
            stream.synchronize()?;
            reader.wait_next(inbox.signal(0)?, 1)?;
            assert_eq!(
                reader.download(inbox.local())?,
                [1, step, 2, 2 * step, 3, 3 * step]
            );
        }
        Ok(())
    });
}

#[portable(Multicast)]
fn a_block_is_put_into_every_replica() {
    portable::group(Machine::gb200().gpus(3), |_, devices| {
        let (replicas, stream) = (Multicast::<u8>::new(&devices, 7)?, devices[0].stream()?);
        let (data, to) = (stream.upload(b"abcd")?, Rows::new(2, 2, 4));
        stream.put_strided(&data, to.packed(), replicas[0].slice(1..)?, to, None)?;
        stream.synchronize()?;
        for replica in &replicas {
            assert_eq!(
                replica.device().stream()?.download(replica.local())?,
                b"\0ab\0\0cd"
            );
        }
        Ok(())
    });
}

#[test]
fn wide_rows_are_moved_by_no_thread_and_every_shape_keeps_to_the_cap() {
    rig::pair(gb200(), |simulator, a, b| {
        let (stream, data) = (a.stream()?, a.alloc::<u64>(8192)?);
        let inbox = Endpoint::new(&b, 8192)?;
        stream.set_max_multiprocessors(3)?;
        for transport in [Transport::Fabric, Transport::Mapped] {
            let peer = inbox.connect_with(&a, transport)?;
            for (rows, is_wide) in [
                (Rows::new(100, 32, 64), true),
                (Rows::new(2000, 1, 3), false),
            ] {
                simulator.take_counters();
                stream.put_strided(&data, rows, &peer, rows.packed(), None)?;
                stream.get_strided(&peer, rows.packed(), &data, rows, None)?;
                stream.synchronize()?;
                let counters = simulator.take_counters();
                assert_eq!((counters.launches, counters.blocks), (2, 6));
                assert_eq!(counters.bytes_by_threads == 0, is_wide);
            }
        }
        Ok(())
    });
}

#[test]
fn a_failed_or_skipped_transfer_raises_no_signal() {
    rig::pair(Machine::rubin().gpus(2), |simulator, a, b| {
        let (stream, data) = (a.stream()?, a.alloc::<u64>(256)?);
        let (inbox, never) = (Endpoint::new(&b, 256)?, Endpoint::<u8>::new(&a, 0)?);
        let (peer, op) = (inbox.connect(&a)?, [put(|_| 0), get(|_| 0)]);
        stream.set_deadline(Duration::ZERO);
        for rows in [Rows::new(4, 32, 64), Rows::new(4, 1, 3)] {
            for op in &op {
                let (near, far, signal) = (data.slice(..)?, peer.slice(..)?, peer.signal(0)?);
                let queue = || (op.queue)(&stream, near, far, [rows; 2], Some(signal));
                simulator.fail_transfer(0);
                queue()?;
                let operation = [Operation::Put, Operation::Get][usize::from(op.is_get)];
                assert_fails!(stream.synchronize() => Transfer { operation, retryable: false });
                stream.wait_signal(never.signal(0)?, 1)?;
                queue()?;
                assert_fails!(stream.synchronize() => Timeout);
            }
        }
        assert_eq!(b.stream()?.signal_count(inbox.signal(0)?)?, 0);
        Ok(())
    });
}

#[portable(Gpus(2), Fabric)]
fn a_gets_signal_vouches_for_what_it_fetched_and_for_earlier_work() {
    for (seed, rows) in (0..).zip([Rows::new(2, 16, 16), Rows::new(2, 1, 1)].repeat(3)) {
        portable::pair(gb200().seed(seed), |node, a, b| {
            if let Some(simulator) = node.simulator() {
                simulator.slow_gpu(a.ordinal());
            }
            let (stream, owner, len) = (a.stream()?, b.stream()?, rows.len());
            let (source, copy) = (Endpoint::<u32>::new(&b, len)?, Endpoint::new(&a, len)?);
            let note = Endpoint::builder(&b, len).transport(Transport::Mapped);
            let (note, seen) = (note.build()?, b.alloc::<u32>(len)?);
            let (peer, noted, back) = (source.connect(&a)?, note.connect(&a)?, copy.connect(&b)?);
            owner.upload_into(&vec![7; len], source.local())?;
            let data = stream.upload(&vec![5_u32; len])?;

            stream.put(&data, &noted)?;
            stream.get_strided(&peer, rows, copy.local(), rows, Some(peer.signal(0)?))?;
            owner.wait_signal(source.signal(0)?, 1)?;
            owner.get(&back, &seen)?;
            assert_eq!(owner.download(&seen)?, vec![7; len]);
            assert_eq!(owner.download(note.local())?, vec![5; len]);
            Ok(())
        });
    }
}

#[portable]
fn elements_of_no_size_are_checked_and_only_signal() {
    portable::pair(gb200(), |_, a, b| {
        let (stream, most) = (a.stream()?, usize::MAX);
        let (data, inbox) = (a.alloc::<()>(most)?, Endpoint::<()>::new(&b, most)?);
        let (peer, rows) = (inbox.connect(&a)?, Rows::new(1 << 31, 1 << 31, 1 << 32));
        stream.put_strided(&data, rows, &peer, rows, Some(peer.signal(0)?))?;
        stream.get_strided(&peer, rows, &data, rows, Some(peer.signal(0)?))?;
        let long = rows.planes(3, 1 << 63);
        assert_fails!(stream.put_strided(&data, long, &peer, long, None) => OutOfRange { len: most });
        stream.synchronize()?;
        assert_eq!(b.stream()?.signal_count(inbox.signal(0)?)?, 2);
        Ok(())
    });
}
