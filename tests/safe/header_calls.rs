//! The device header's calls that do not wait, its counts and pull-reductions, and a kernel's own errors.

use cuda_134::sim::Machine;
use cuda_134::{
    Device, Endpoint, LaunchConfig, Module, Multicast, Operation, Result, StreamStatus,
    device_header,
};
use half::f16;
use harness::{mentions, portable};

use crate::rig::{self, gb200, gh200};

pub fn module(device: &Device) -> Result<Module> {
    device.load_ptx(match device.capabilities().fabric() {
        true => include_str!("../kernels/calls_fabric.ptx"),
        false => include_str!("../kernels/calls_mapped.ptx"),
    })
}

fn machines() -> impl Iterator<Item = Machine> {
    portable::each([gb200(), gb200().counted_ops(false), gh200()])
}

/// Launches a kernel of `module` on the stream's status and these arguments.
macro_rules! launch {
    ($stream:expr, $module:expr, $name:expr, $config:expr, $($argument:expr),*) => {{
        let (kernel, config) = ($module.kernel($name)?, $config);
        let arguments = (StreamStatus, $($argument),*);
        // SAFETY: each test gives the kernel's types, and buffers that are as long as its ranges.
        unsafe { $stream.launch(&kernel, config, arguments) }?
    }};
}

#[test]
fn started_puts_from_shared_memory_are_in_flight_together_and_no_thread_copies_them() {
    rig::pair(gb200(), |simulator, a, b| {
        let (stream, module) = (a.stream()?, module(&a)?);
        let peer = Endpoint::<u8>::new(&b, 18 << 20)?.connect(&a)?;
        // The second is more than one phase of a barrier can count.
        for (blocks, bytes, puts) in [(32, 16_u32 << 10, 4_u32), (1, 128 << 10, 144)] {
            simulator.take_counters();
            let config = LaunchConfig::new(blocks, 2).shared_memory(bytes);
            launch!(stream, module, "flood", config, &peer, bytes, puts);
            stream.synchronize()?;
            let counters = simulator.take_counters();
            assert!(counters.bytes_in_flight >= 2 << 20, "{counters:?}");
            assert_eq!(counters.bytes_by_threads, 0);
        }
        Ok(())
    });
}

#[portable]
fn warps_of_one_block_reduce_and_signal_apart() {
    for machine in machines() {
        portable::pair(machine, |_, a, b| {
            let (stream, owner, module) = (a.stream()?, b.stream()?, module(&a)?);
            let inbox = Endpoint::<u32>::new(&b, 32)?;
            let (peer, values) = (inbox.connect(&a)?, Vec::from_iter(1..30_u32));
            let config = LaunchConfig::new(1, 70).shared_memory(3 * 96);
            launch!(
                stream,
                module,
                "add_twice",
                config,
                stream.upload(&values)?,
                peer.slice(1..30)?
            );
            stream.synchronize()?;
            assert_eq!(owner.signal_count(inbox.signal(0)?)?, 3 * 29);
            let expected = Vec::from_iter((0..32).map(|i| if i < 30 { 6 * i } else { 0 }));
            assert_eq!(owner.download(inbox.local())?, expected);
            Ok(())
        });
    }
}

#[portable]
fn a_signal_carries_a_count_that_can_be_tested_and_taken() {
    const TEST: u32 = 0;
    const TEST_NEXT: u32 = 1;
    const TAKE: u32 = 2;
    for machine in machines() {
        portable::pair(machine, |_, a, b| {
            let (stream, owner, here, there) = (a.stream()?, b.stream()?, module(&a)?, module(&b)?);
            let (inbox, answers) = (Endpoint::<u32>::new(&b, 40)?, b.alloc::<u64>(3)?);
            let peer = inbox.connect(&a)?;
            let send = |count: u32| {
                let (data, one) = (stream.upload(&[count; 40])?, LaunchConfig::new(1, 1));
                launch!(
                    stream,
                    here,
                    "send",
                    one,
                    data,
                    &peer,
                    peer.signal(1)?,
                    count
                );
                stream.synchronize()
            };
            let ask = |call: u32, count: u64| -> Result<_> {
                launch!(
                    owner,
                    there,
                    "ask",
                    LaunchConfig::new(1, 3),
                    inbox.signal(1)?,
                    call,
                    count,
                    &answers
                );
                owner.download(&answers)
            };
            assert_eq!([ask(TEST, 1)?, ask(TEST_NEXT, 1)?], [[0; 3]; 2]);
            for count in [1, 5000, u32::MAX] {
                send(count)?;
                assert_eq!(ask(TEST_NEXT, u64::from(count) + 1)?, [0; 3]);
                assert_eq!(ask(TAKE, 0)?, [count.into(); 3]);
                assert_eq!(owner.download(inbox.local())?, [count; 40]);
            }
            let total = 5001 + u64::from(u32::MAX);
            send(3)?;
            assert_eq!(
                [ask(TEST, total + 4)?, ask(TEST, total + 1)?],
                [[0; 3], [1; 3]]
            );
            assert_eq!([ask(TEST_NEXT, 2)?, ask(TEST_NEXT, 1)?], [[1; 3], [0; 3]]);
            Ok(())
        });
    }
}

#[portable]
fn a_group_can_be_copied_only_when_it_has_no_started_work() {
    for machine in machines() {
        portable::pair(machine, |_, a, b| {
            let (stream, module, inbox) = (a.stream()?, module(&a)?, Endpoint::<u32>::new(&b, 4)?);
            let (peer, data) = (inbox.connect(&a)?, a.alloc::<u32>(4)?);
            let send = |flushes: bool| {
                let config = LaunchConfig::new(1, 40);
                launch!(
                    stream,
                    module,
                    "send_by_copy",
                    config,
                    &data,
                    &peer,
                    flushes
                );
                stream.synchronize()
            };
            assert_fails!(send(false) => Refused { problem: mentions(&["copied a group"]) });
            send(true)?;
            assert_eq!(b.stream()?.signal_count(inbox.signal(0)?)?, 1);
            Ok(())
        });
    }
}

#[test]
fn a_counted_put_has_no_wait_before_its_signal_and_a_failed_put_raises_none() {
    for counted in [true, false] {
        rig::pair(
            Machine::rubin().gpus(2).counted_ops(counted),
            |simulator, a, b| {
                let (stream, module, inbox) =
                    (a.stream()?, module(&a)?, Endpoint::<u32>::new(&b, 8)?);
                let (peer, data) = (inbox.connect(&a)?, stream.upload(&[1_u32; 8])?);
                let send = |count: u32| {
                    launch!(
                        stream,
                        module,
                        "send",
                        LaunchConfig::new(1, 1),
                        &data,
                        &peer,
                        peer.signal(0)?,
                        count
                    );
                    stream.synchronize()
                };
                stream.synchronize()?;
                simulator.take_counters();
                send(1)?;
                // It is the mean of the submits, over 32 bytes of data and 16 of the signal.
                assert_eq!(
                    simulator.take_counters().bytes_in_flight,
                    if counted { 48 } else { 24 }
                );
                simulator.fail_transfer(0);
                assert_fails!(send(2) => Transfer { operation: Operation::Put });
                assert_eq!(b.stream()?.signal_count(inbox.signal(0)?)?, 1);
                Ok(())
            },
        );
    }
}

#[portable]
fn a_signal_of_another_endpoint_follows_a_put_too() {
    portable::pair(gb200(), |_, a, b| {
        let (stream, owner, module) = (a.stream()?, b.stream()?, module(&a)?);
        let (inbox, flags) = (Endpoint::<u32>::new(&b, 4)?, Endpoint::<u8>::new(&b, 0)?);
        let (peer, other, data) = (
            inbox.connect(&a)?,
            flags.connect(&a)?,
            stream.upload(&[9_u32; 4])?,
        );
        launch!(
            stream,
            module,
            "send",
            LaunchConfig::new(1, 1),
            data,
            &peer,
            other.signal(2)?,
            1_u32
        );
        owner.wait_signal(flags.signal(2)?, 1)?;
        assert_eq!(owner.download(inbox.local())?, [9; 4]);
        Ok(())
    });
}

#[portable(Multicast)]
fn a_pull_reduction_of_any_range_matches_the_cpu() {
    portable::pair(gb200(), |_, a, b| {
        let replicas = Multicast::<i32>::new(&[a.clone(), b.clone()], 60)?;
        let values =
            [1, -1].map(|sign| Vec::from_iter((0..60).map(|i| sign * (i * 37 % 23 - 11) - 4)));
        let (stream, module, out) = (a.stream()?, module(&a)?, a.alloc::<i32>(62)?);
        stream.upload_into(&values[0], replicas[0].local())?;
        let other = b.stream()?;
        other.upload_into(&values[1], replicas[1].local())?;
        other.synchronize()?;
        for (range, threads) in [
            (0..60, 32),
            (1..58, 100),
            (4..47, 64),
            (5..6, 96),
            (8..8, 32),
        ] {
            for in_shared in [false, true] {
                let config = LaunchConfig::new(1, threads).shared_memory(240);
                stream.fill(&out, 99)?;
                launch!(
                    stream,
                    module,
                    "pull_max",
                    config,
                    replicas[0].slice(range.clone())?,
                    out.slice(1..)?,
                    in_shared
                );
                let mut expected = vec![99; 62];
                for (place, i) in expected[1..].iter_mut().zip(range.clone()) {
                    *place = values[0][i].max(values[1][i]);
                }
                assert_eq!(stream.download(&out)?, expected, "{range:?} {in_shared}");
            }
        }

        let unicast = Endpoint::<i32>::new(&b, 4)?.connect(&a)?;
        launch!(
            stream,
            module,
            "pull_max",
            LaunchConfig::new(1, 32),
            &unicast,
            &out,
            false
        );
        assert_fails!(stream.synchronize() => Refused { problem: mentions(&["not multicast"]) });
        launch!(
            stream,
            module,
            "pull_max",
            LaunchConfig::new(1, 31),
            &replicas[0],
            &out,
            false
        );
        assert_fails!(stream.synchronize() => Refused { problem: mentions(&["32 threads"]) });
        Ok(())
    });
}

#[test]
fn a_pull_reduction_sums_halves_in_f32() {
    portable::group(Machine::gb200(), |_, gpus| {
        let replicas = Multicast::<f16>::new(&gpus, 9)?;
        // The sum of the first two is too large for a half.
        for (replica, value) in replicas.iter().zip([60000.0, 60000.0, -60000.0, -59968.0]) {
            let stream = replica.device().stream()?;
            stream.fill(replica.local(), f16::from_f32(value))?;
            stream.synchronize()?;
        }
        let (stream, module, out) = (
            gpus[0].stream()?,
            module(&gpus[0])?,
            gpus[0].alloc::<f16>(9)?,
        );
        launch!(
            stream,
            module,
            "pull_halves",
            LaunchConfig::new(1, 32),
            &replicas[0],
            &out
        );
        assert_eq!(stream.download(&out)?, [f16::from_f32(32.0); 9]);
        Ok(())
    });
}

#[portable]
fn a_kernels_own_error_or_a_bad_scratch_fails_the_stream_and_drops_its_signals() {
    for machine in machines() {
        portable::pair(machine, |_, a, b| {
            let (stream, module, inbox) = (a.stream()?, module(&a)?, Endpoint::<u8>::new(&b, 0)?);
            let (peer, values) = (inbox.connect(&a)?, stream.upload(&[1_u32, 2, 30, 4])?);
            let check = |limit: u32, offset: u32, bytes: u32| {
                let config = LaunchConfig::new(1, 4).shared_memory(64);
                launch!(
                    stream,
                    module,
                    "check",
                    config,
                    &values,
                    limit,
                    peer.signal(0)?,
                    offset,
                    bytes
                );
                stream.synchronize()
            };
            let error = assert_fails!(
                check(9, 0, 32) => Custom { device: a.ordinal(), code: 7, values: [2, 30, u64::MAX, 0] }
            );
            assert!(!error.is_retryable());
            for (offset, bytes) in [(0, 0), (0, 31), (8, 48)] {
                assert_fails!(check(30, offset, bytes) => Refused { problem: mentions(&["scratch"]) });
            }
            check(30, 16, 47)?;
            assert_eq!(b.stream()?.signal_count(inbox.signal(0)?)?, 1);
            Ok(())
        });
    }
}

#[portable]
fn source_with_the_header_in_front_needs_no_include_path_and_keeps_its_lines() {
    let text = device_header::prepend(
        " # include <cuda_134/device.cuh> // ours\n#include <other.h>\nint x;",
    );
    let (header, source) = text.split_once("#line 1 \"kernel.cu\"\n").unwrap();
    assert_eq!(source, "\n#include <other.h>\nint x;\n");
    assert!(!header.contains("\n#include") && !header.contains("#pragma once"));
    for (name, _) in cuda_134::DEVICE_HEADERS {
        assert_eq!(header.matches(&format!("#line 1 \"{name}\"")).count(), 1);
    }
}
