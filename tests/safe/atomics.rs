//! Remote atomics, from a stream and from a kernel, on both transports.

use std::fmt::Debug;

use cuda_134::atomic::{Atomic, Counter, FetchReduction};
use cuda_134::{
    BitAnd, BitOr, BitXor, Device, Endpoint, Kernel, LaunchConfig, Max, Min, Operation, Peer,
    Result, Stream, StreamStatus, Sum, Transport, Version,
};
use half::{bf16, f16};
use harness::{mentions, portable};
use proptest::prelude::*;

use crate::rig::{self, gb200, gh200, seeded};

/// The best connection that has atomics.
fn connect<T: Atomic>(endpoint: &Endpoint<Counter<T>>, from: &Device) -> Result<Peer<Counter<T>>> {
    match from.driver().version() >= Version::new(13, 4) {
        true => endpoint.connect(from),
        false => endpoint.connect_with(from, Transport::Mapped),
    }
}

fn kernel(device: &Device, name: &str) -> Result<Kernel> {
    let has_fabric = device.capabilities().fabric();
    let ptx = match has_fabric && device.driver().version() >= Version::new(13, 4) {
        true => include_str!("../kernels/atomics_fabric.ptx"),
        false => include_str!("../kernels/atomics_mapped.ptx"),
    };
    device.load_ptx(ptx)?.kernel(name)
}

/// Runs each operation on the middle one of three counters, beside a model of it.
struct Bench<T: Atomic> {
    endpoint: Endpoint<Counter<T>>,
    peer: Peer<Counter<T>>,
    stream: Stream,
    owner: Stream,
    first: T,
    model: T,
}

impl<T: Atomic + Debug + PartialEq> Bench<T> {
    fn new(a: &Device, b: &Device, first: T) -> Result<Self> {
        let (endpoint, owner) = (Endpoint::new(b, 3)?, b.stream()?);
        owner.upload_into(&[Counter::new(first); 3], endpoint.local())?;
        Ok(Self {
            peer: connect(&endpoint, a)?,
            stream: a.stream()?,
            endpoint,
            owner,
            first,
            model: first,
        })
    }

    fn step(
        &mut self,
        new: T,
        queue: impl FnOnce(&Self, cuda_134::DeviceSlice<'_, T>) -> Result<()>,
    ) -> Result<()> {
        let olds = self.stream.device().alloc::<T>(3)?;
        queue(self, olds.slice(1..2)?)?;
        assert_eq!(
            self.stream.download(&olds)?,
            [T::zeroed(), self.model, T::zeroed()]
        );
        self.model = new;
        let counters = self.owner.download(self.endpoint.local())?;
        assert_eq!(counters, [self.first, new, self.first].map(Counter::new));
        Ok(())
    }

    fn reduce(
        &mut self,
        op: impl FetchReduction<T>,
        value: T,
        model: impl Fn(T, T) -> T,
    ) -> Result<()> {
        self.step(model(self.model, value), |bench, old| {
            (bench.stream).fetch_reduce(op, bench.peer.counter(1)?, value, old)
        })
    }

    fn exchanges(&mut self, [x, y]: [T; 2]) -> Result<()> {
        self.step(x, |bench, old| {
            bench.stream.exchange(bench.peer.counter(1)?, x, old)
        })?;
        for expected in [y, x] {
            let new = if self.model == expected {
                y
            } else {
                self.model
            };
            self.step(new, |bench, old| {
                (bench.stream).compare_exchange(bench.peer.counter(1)?, expected, y, old)
            })?;
        }
        Ok(())
    }
}

proptest! {
    #![proptest_config(seeded(8))]

    #[portable]
    fn every_operation_matches_the_cpu_and_changes_no_other_counter(
        machine in prop_oneof![Just(gb200()), Just(gb200()), Just(gh200())],
        [first, x, y] in any::<[u128; 3]>(),
    ) {
        portable::pair(machine, |_, a, b| {
            macro_rules! integers {
                ($($type:ty: $($op:ident $model:path),*;)*) => {$(
                    let mut bench = Bench::new(&a, &b, first as $type)?;
                    $(bench.reduce($op, x as $type, $model)?; bench.reduce($op, y as $type, $model)?;)*
                    bench.exchanges([x as $type, y as $type])?;
                )*};
            }
            use std::ops::{BitAnd as And, BitOr as Or, BitXor as Xor};
            integers! {
                u32: Sum u32::wrapping_add, Min Ord::min, Max Ord::max, BitXor Xor::bitxor, BitAnd And::bitand, BitOr Or::bitor;
                u64: Sum u64::wrapping_add, Min Ord::min, Max Ord::max, BitXor Xor::bitxor, BitAnd And::bitand, BitOr Or::bitor;
                i32: Sum i32::wrapping_add;
                i64: Sum i64::wrapping_add;
                u128: ;
            }
            let [first, x, y] = [first, x, y].map(|bits| f32::from(bits as i8) / 4.0);
            Bench::new(&a, &b, first)?.reduce(Sum, x, |p, q| p + q)?;
            Bench::new(&a, &b, f64::from(first))?.reduce(Sum, x.into(), |p, q| p + q)?;
            macro_rules! pairs {
                ($($half:ident)*) => {$(
                    let mut bench = Bench::new(&a, &b, [first, x].map($half::from_f32))?;
                    let value = [x, y].map($half::from_f32);
                    bench.reduce(Sum, value, |p, q| [p[0] + q[0], p[1] + q[1]])?;
                    bench.reduce(Min, value, |p, q| [p[0].min(q[0]), p[1].min(q[1])])?;
                    bench.reduce(Max, [value[1], value[0]], |p, q| [p[0].max(q[0]), p[1].max(q[1])])?;
                )*};
            }
            pairs!(f16 bf16);
            Ok(())
        });
    }
}

#[portable]
fn streams_replays_and_kernels_of_every_gpu_draw_distinct_tickets() {
    for machine in portable::each([gb200().gpus(3), gh200()]) {
        portable::group(machine, |_, gpus| {
            let next = Endpoint::<Counter<u32>>::new(&gpus[0], 2)?;
            let mut draws = Vec::new();
            for gpu in &gpus {
                let (stream, peer, tickets) =
                    (gpu.stream()?, connect(&next, gpu)?, gpu.alloc(2 + 3 * 32)?);
                let (draw, in_kernel) = (kernel(gpu, "draw")?, tickets.slice(2..)?);
                let graph =
                    stream.capture(|s| s.fetch_add(peer.counter(1)?, 1, tickets.slice(..1)?))?;
                stream.replay(&graph)?;
                stream.fetch_add(peer.counter(1)?, 1, tickets.slice(1..2)?)?;
                // SAFETY: the types are the kernel's, and there is a ticket for each thread.
                unsafe {
                    stream.launch(
                        &draw,
                        LaunchConfig::new(3, 32),
                        (StreamStatus, &peer, 1_u64, in_kernel),
                    )
                }?;
                draws.push((stream, tickets));
            }
            let mut all = Vec::new();
            for (stream, tickets) in &draws {
                let mut drawn = stream.download(tickets)?;
                // A block's threads have one ticket.
                drawn.dedup();
                all.extend(drawn);
            }
            all.sort_unstable();
            assert!(all.into_iter().eq(0..5 * gpus.len() as u32));
            Ok(())
        });
    }
}

#[portable]
fn a_kernel_has_every_form_and_fails_on_a_counter_that_is_not_there() {
    for machine in portable::each([gb200(), gh200()]) {
        portable::pair(machine, |_, a, b| {
            let (counters, stream) = (Endpoint::<Counter<u64>>::new(&b, 1)?, a.stream()?);
            let (peer, olds) = (connect(&counters, &a)?, a.alloc::<u64>(4)?);
            let (kernel, one) = (kernel(&a, "each_form")?, LaunchConfig::new(1, 1));
            // SAFETY: the types are the kernel's, and it writes four values.
            let launch = |range| unsafe {
                stream.launch(&kernel, one, (StreamStatus, peer.slice(range)?, &olds))
            };
            launch(0..1)?;
            assert_eq!(stream.download(&olds)?, [0, 10, 10, 30]);
            assert_eq!(
                b.stream()?.download(counters.local())?,
                [Counter::new(1 << 40)]
            );
            launch(0..0)?;
            assert_fails!(stream.synchronize() => Refused { problem: mentions(&["out of bounds"]) });
            Ok(())
        });
    }
}

#[test]
fn bad_operands_and_an_old_driver_are_refused_by_name() {
    rig::pair(gb200().driver(13030), |_, a, b| {
        let (counters, stream) = (Endpoint::<Counter<u32>>::new(&b, 2)?, a.stream()?);
        let (peer, old) = (counters.connect(&a)?, a.alloc::<u32>(1)?);
        assert_fails!(peer.counter(2) => NoSuchIndex { index: 2, count: 2 });
        assert_fails!(stream.fetch_add(peer.counter(0)?, 1, a.alloc(2)?) => LengthMismatch);
        assert_fails!(stream.fetch_add(peer.counter(0)?, 1, b.alloc(1)?) => WrongDevice);
        assert_fails!(stream.fetch_add(peer.counter(0)?, 1, &old) => Unsupported { reason: mentions(&["13.4", "13.3", "Mapped"]) });
        stream.fetch_add(connect(&counters, &a)?.counter(0)?, 1, &old)?;
        stream.synchronize()
    });
}

#[test]
fn a_failed_atomic_is_not_retryable_and_stops_the_next() {
    rig::pair(gb200().report_link_errors(true), |simulator, a, b| {
        let (counters, stream) = (Endpoint::<Counter<u32>>::new(&b, 2)?, a.stream()?);
        let (peer, old) = (counters.connect(&a)?, a.alloc::<u32>(1)?);
        simulator.fail_transfer(0);
        stream.exchange(peer.counter(0)?, 1, &old)?;
        stream.exchange(peer.counter(1)?, 1, &old)?;
        assert_fails!(stream.synchronize() => Transfer { operation: Operation::Atomic, retryable: false });
        assert_eq!(b.stream()?.download(counters.local())?[1].get(), 0);
        Ok(())
    });
}

#[test]
fn an_old_value_replaces_what_a_dropped_streams_failure_left_stale() {
    rig::pair(gb200().report_link_errors(true), |simulator, a, b| {
        let peer = Endpoint::<Counter<u32>>::new(&b, 2)?.connect(&a)?;
        let (failed, old) = (a.stream()?, a.alloc::<u32>(1)?);
        simulator.fail_transfer(0);
        failed.fetch_add(peer.counter(0)?, 1, &old)?;
        while !failed.is_idle()? {
            std::thread::yield_now();
        }
        drop(failed);
        let stream = a.stream()?;
        stream.fetch_add(peer.counter(1)?, 1, &old)?;
        assert_eq!(stream.download(&old)?, [0]);
        Ok(())
    });
}

#[test]
fn a_mapped_link_without_atomics_refuses_them_by_name() {
    rig::pair(gh200().peer_atomics(false), |_, a, b| {
        let peer = Endpoint::<Counter<u32>>::new(&b, 1)?.connect(&a)?;
        assert_fails!(
            a.stream()?.fetch_add(peer.counter(0)?, 1, a.alloc(1)?)
            => Unsupported { feature: mentions(&["remote atomic"]), reason: mentions(&["native atomics"]) }
        );
        Ok(())
    });
}
