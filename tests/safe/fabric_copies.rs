//! Copies over the fabric by the copy engines, which take a 13.5 driver, and lists of copies.

use cuda_134::layout::{Pages, Rows};
use cuda_134::sim::Machine;
use cuda_134::{Endpoint, LaunchConfig, Multicast, Result, Stream, StreamStatus, Sum, Transport};
use harness::{mentions, portable};
use proptest::prelude::*;

use crate::rig::{self, gb200, gh200, seeded};

const HEADER: &str = include_str!("../kernels/header_fabric.ptx");
const COPY: &str = "cuFabricCpyBatchAsync";
const LAUNCH: &str = "cuLaunchKernelEx";

fn new_driver() -> Machine {
    gb200().driver(13050)
}

#[portable(Gpus(2), Fabric, CudaBefore(13, 5))]
fn an_older_driver_is_told_the_version() {
    portable::pair(gb200(), |_, a, b| {
        let (peer, stream) = (Endpoint::<u8>::new(&b, 4)?.connect(&a)?, a.stream()?);
        let (data, found) = (a.alloc::<u8>(4)?, a.driver().version().to_string());
        assert!(!a.capabilities().fabric_copies());
        assert_fails!(
            stream.copy_to_peer(&data, &peer) => Unsupported { reason: mentions(&["13.5", &found]) }
        );
        assert_fails!(
            stream.copy_many_from_peers(&[(&peer, &data)])
            => Unsupported { reason: mentions(&["13.5", &found]) }
        );
        Ok(())
    });
}

#[portable(Gpus(2), Fabric, Cuda(13, 5))]
fn copies_are_ordered_with_puts_gets_and_signals() {
    for seed in portable::each(0..4) {
        portable::pair(new_driver().seed(seed), |node, a, b| {
            assert!(a.capabilities().fabric_copies());
            let (near, far) = (Endpoint::<u8>::new(&a, 6)?, Endpoint::<u8>::new(&b, 6)?);
            let (peer, back) = (far.connect(&a)?, near.connect(&b)?);
            let (stream, other, seen) = (a.stream()?, b.stream()?, b.alloc::<u8>(6)?);
            stream.put(stream.upload(b"abcdef")?, &peer)?;
            stream.copy_to_peer(stream.upload(b"XY")?, peer.slice(1..3)?)?;
            stream.put(stream.upload(b"Z")?, peer.slice(2..3)?)?;
            stream.copy_from_peer(peer.slice(1..)?, near.local().slice(..5)?)?;
            stream.copy_to_peer(near.local().slice(..1)?, peer.slice(5..)?)?;
            stream.signal(peer.signal(0)?)?;
            other.wait_signal(far.signal(0)?, 1)?;
            other.get(&back, &seen)?;
            assert_eq!(other.download(&seen)?, b"XZdef\0");
            assert_eq!(other.download(far.local())?, b"aXZdeX");
            node.assert_calls_to(COPY, 3);
            stream.synchronize()
        });
    }
}

#[test]
fn a_run_of_copies_between_a_wait_and_a_signal_launches_no_kernel() {
    rig::pair(new_driver(), |simulator, a, b| {
        let (near, far) = (Endpoint::<u8>::new(&a, 4)?, Endpoint::<u8>::new(&b, 4)?);
        let (peer, stream) = (far.connect(&a)?, a.stream()?);
        stream.wait_signal(near.signal(0)?, 0)?;
        let launches = simulator.calls_to(LAUNCH);
        for _ in 0..3 {
            stream.copy_to_peer(near.local(), &peer)?;
            stream.copy_from_peer(&peer, near.local())?;
        }
        assert_eq!(simulator.calls_to(LAUNCH), launches);
        stream.signal(peer.signal(0)?)?;
        assert_eq!(simulator.calls_to(LAUNCH), launches + 1);
        stream.synchronize()
    });
}

#[portable(Gpus(2), Fabric, Cuda(13, 5))]
fn a_custom_kernel_gets_what_a_copy_wrote_eagerly_and_in_a_graph() {
    portable::pair(new_driver(), |_, a, b| {
        let (peer, stream) = (Endpoint::<u16>::new(&b, 8)?.connect(&a)?, a.stream()?);
        let (data, back) = (a.alloc::<u16>(8)?, a.alloc::<u16>(8)?);
        let kernel = a.load_ptx(HEADER)?.kernel("get")?;
        // SAFETY: the types are the kernel's, and `back` is as long as the endpoint.
        let get = || unsafe {
            stream.launch(
                &kernel,
                LaunchConfig::new(1, 1),
                (StreamStatus, &peer, &back),
            )
        };
        // This one is captured before the stream's first copy.
        let getting = stream.capture(|_| get())?;
        let both = stream.capture(|s| s.copy_to_peer(&data, &peer).and_then(|()| get()))?;
        let copy = || stream.copy_to_peer(&data, &peer);
        for way in 1..=3 {
            stream.fill(&data, way)?;
            match way {
                1 => copy().and_then(|()| get())?,
                2 => copy().and_then(|()| stream.replay(&getting))?,
                _ => stream.replay(&both)?,
            }
            assert_eq!(stream.download(&back)?, [way; 8]);
        }
        Ok(())
    });
}

#[portable(Multicast, Cuda(13, 5))]
fn each_member_multicasts_its_own_part_in_place() {
    portable::group(new_driver().gpus(3), |_, gpus| {
        let replicas = Multicast::<u8>::new(&gpus, 3 * gpus.len())?;
        let streams = (gpus.iter().map(|gpu| gpu.stream())).collect::<Result<Vec<_>>>()?;
        for (rank, (all, stream)) in replicas.iter().zip(&streams).enumerate() {
            let part = 3 * rank..3 * rank + 3;
            let own = all.local().slice(part.clone())?;
            stream.fill(own, rank as u8 + 1)?;
            stream.copy_to_peer(own, all.slice(part)?)?;
            stream.signal(all.signal_all(0)?)?;
        }
        let expected = Vec::from_iter((1..=gpus.len() as u8).flat_map(|value| [value; 3]));
        for (all, stream) in replicas.iter().zip(&streams) {
            stream.wait_signal(all.signal(0)?, gpus.len() as u64)?;
            assert_eq!(stream.download(all.local())?, expected);
        }

        let all = &replicas[0];
        let pair = |from: usize, to: usize| -> Result<_> {
            Ok((all.local().slice(from..from + 1)?, all.slice(to..to + 1)?))
        };
        streams[0].copy_many_to_peers(&[pair(0, 0)?, pair(1, 1)?])?;
        assert_fails!(
            streams[0].copy_many_to_peers(&[pair(0, 1)?, pair(1, 2)?])
            => DependentCopies { first: 0, second: 1 }
        );
        streams[0].synchronize()
    });
}

#[portable(Gpus(3), Fabric, Cuda(13, 5))]
fn a_list_spans_peers_and_transports_in_one_call_for_the_fabric() {
    portable::group(new_driver().gpus(3), |node, gpus| {
        let (a, stream) = (&gpus[0], gpus[0].stream()?);
        let [one, two] = [1, 2].map(|gpu| Endpoint::<u8>::new(&gpus[gpu], 4));
        let (one, two) = (one?, two?);
        let (mapped, one, two) = (
            one.connect_with(a, Transport::Mapped)?,
            one.connect(a)?,
            two.connect(a)?,
        );
        let (data, back) = (stream.upload(b"abcd")?, a.alloc::<u8>(8)?);
        stream.copy_many_to_peers(&[
            (data.slice(..3)?, one.slice(1..)?),
            (data.slice(3..)?, mapped.slice(..1)?),
            (data.slice(..0)?, one.slice(2..2)?),
            (data.slice(..)?, two.slice(..)?),
        ])?;
        stream.copy_many_from_peers(&[(&two, back.slice(4..)?), (&one, back.slice(..4)?)])?;
        stream.copy_many_to_peers(&[(data.slice(..0)?, one.slice(4..)?)])?;
        assert_fails!(
            stream.copy_many_to_peers(&[(&data, &one), (&data, &two), (&data, &mapped)])
            => DependentCopies { first: 0, second: 2 }
        );
        assert_fails!(
            stream.copy_many_to_peers(&[(&data, &one), (&back, &two)])
            => LengthMismatch { source_len: 8, destination_len: 4 }
        );
        assert_eq!(stream.download(&back)?, b"dabcabcd");
        node.assert_calls_to(COPY, 2);
        Ok(())
    });
}

proptest! {
    #![proptest_config(seeded(64))]

    /// Within one endpoint of the stream's own GPU, any operand can overlap any other.
    #[test]
    fn a_list_is_refused_exactly_if_a_copy_writes_what_another_uses(
        copies in prop::collection::vec((0..20_usize, 6..24_usize, 0..6_usize), 0..4),
    ) {
        let ranges = Vec::from_iter(copies.iter().map(|&(from, gap, len)| {
            let to = (from + gap) % 30;
            (from..from + len, to..to + len)
        }));
        let depends = |i: usize, j: usize| {
            let (from, to) = &ranges[j];
            i != j && ranges[i].1.clone().any(|at| from.contains(&at) || to.contains(&at))
        };
        let is_dependent = (0..ranges.len()).any(|i| (0..ranges.len()).any(|j| depends(i, j)));
        rig::pair(gh200(), |_, a, _| {
            let (memory, stream) = (Endpoint::<u8>::new(&a, 36)?, a.stream()?);
            let (peer, mut expected) = (memory.connect(&a)?, Vec::from_iter(0..36));
            stream.upload_into(&expected, memory.local())?;
            let list = ranges.iter().cloned().map(|(from, to)| Ok((memory.local().slice(from)?, peer.slice(to)?)));
            let queued = stream.copy_many_to_peers(&list.collect::<Result<Vec<_>>>()?);
            match queued.as_ref().map_err(|error| error.kind()) {
                Err(&cuda_134::ErrorKind::DependentCopies { first, second, .. }) => {
                    assert!(depends(first, second) || depends(second, first));
                }
                _ => {
                    queued?;
                    assert!(!is_dependent);
                    ranges.iter().for_each(|(from, to)| expected.copy_within(from.clone(), to.start));
                }
            }
            assert_eq!(stream.download(memory.local())?, expected);
            Ok(())
        });
    }
}

#[portable(Gpus(2), Fabric, Cuda(13, 5))]
fn queued_work_and_a_graph_keep_the_operands_alive_and_bound() {
    portable::pair(new_driver(), |node, a, b| {
        let (len, stream) = (b.endpoint_limits()?.alignment(), a.stream()?);
        let (old, new) = (b.alloc_bindable::<u8>(len)?, b.alloc_bindable(len)?);
        let inbox = Endpoint::builder(&b, len).memory(&old).build()?;
        let (peer, data, back) = (
            inbox.connect(&a)?,
            stream.upload(b"abcd")?,
            a.alloc::<u8>(4)?,
        );
        let graph = stream.capture(|s| {
            s.copy_to_peer(&data, peer.slice(..4)?)?;
            s.copy_from_peer(peer.slice(..4)?, &back)
        })?;
        assert_fails!(inbox.rebind(0, &new) => InGraph { graphs: 1 });
        drop((inbox, peer, data, old));
        stream.replay(&graph)?;
        assert_eq!(stream.download(&back)?, b"abcd");

        let (peer, data) = (
            Endpoint::<u8>::new(&b, 4)?.connect(&a)?,
            stream.upload(b"efgh")?,
        );
        let pause = node.pause();
        stream.copy_to_peer(data, &peer)?;
        stream.copy_from_peer(peer, &back)?;
        drop(pause);
        assert_eq!(stream.download(&back)?, b"efgh");
        Ok(())
    });
}

#[portable(Gpus(2), Fabric, Cuda(13, 5))]
fn what_the_fabric_cannot_copy_is_refused_before_the_driver_hears_of_it() {
    portable::pair(new_driver(), |node, a, b| {
        let (peer, stream) = (Endpoint::<u8>::new(&b, 4)?.connect(&a)?, a.stream()?);
        let (data, rows) = (a.alloc::<u8>(4)?, Rows::new(2, 1, 2));
        // SAFETY: the legacy stream is always there.
        let legacy = unsafe { a.borrow_stream(std::ptr::null_mut(), std::sync::Arc::new(())) }?;
        assert_fails!(
            legacy.copy_to_peer(&data, &peer) => Unsupported { reason: mentions(&["legacy"]) }
        );
        assert_fails!(
            stream.copy_from_peer(&peer, a.alloc_pinned::<u8>(4)?)
            => Unsupported { reason: mentions(&["pinned"]) }
        );
        assert_fails!(
            stream.copy_strided_to_peer(&data, rows, &peer, rows)
            => Unsupported { reason: mentions(&["Mapped"]) }
        );
        assert_fails!(b.stream()?.copy_to_peer(b.alloc::<u8>(4)?, &peer) => WrongDevice);
        node.assert_calls_to(COPY, 0);
        Ok(())
    });
}

#[portable(Multicast, Cuda(13, 5))]
fn a_multicast_copy_may_not_overlap_its_source_except_in_place() {
    portable::group(new_driver().gpus(2), |node, gpus| {
        let (replicas, stream) = (Multicast::<u8>::new(&gpus, 8)?, gpus[0].stream()?);
        let (all, own) = (&replicas[0], replicas[0].local());
        let (source, shifted) = (own.slice(..3)?, all.slice(2..5)?);
        assert_fails!(stream.copy_to_peer(source, shifted) => Overlap { bytes: 3, distance: 2 });
        assert_fails!(
            stream.copy_many_to_peers(&[(own.slice(7..)?, all.slice(7..)?), (source, shifted)])
            => Overlap { bytes: 3, distance: 2 }
        );
        node.assert_calls_to(COPY, 0);
        stream.copy_to_peer(source, all.slice(3..6)?)?;
        stream.synchronize()
    });
}

#[portable(Gpus(2), Fabric, Domains, Cuda(13, 5))]
fn a_locality_domains_stream_copies_eagerly_and_in_a_graph() {
    portable::pair(new_driver(), |_, a, b| {
        for domain in a.locality_domains()? {
            let inbox = Endpoint::<u8>::builder(&b, 5).locality_domain(domain.index());
            let peer = inbox.build()?.connect(&a)?;
            let (stream, data, back) = (domain.stream(), domain.alloc(5)?, domain.alloc(5)?);
            let relay = |stream: &Stream| {
                stream.copy_to_peer(&data, &peer)?;
                stream.copy_from_peer(peer.slice(..2)?, back.slice(..2)?)?;
                stream.get(peer.slice(2..)?, back.slice(2..)?)
            };
            stream.fill(&data, 1)?;
            relay(stream)?;
            assert_eq!(stream.download(&back)?, [1; 5]);
            let graph = stream.capture(relay)?;
            stream.fill(&data, 2)?;
            stream.replay(&graph)?;
            assert_eq!(stream.download(&back)?, [2; 5]);
        }
        Ok(())
    });
}

/// The simulator reports any fence that is missing between two steps.
#[portable(Gpus(2), Fabric, Cuda(13, 5))]
fn every_kind_of_transfer_is_ordered_with_a_copy_before_it_and_after_it() {
    portable::pair(new_driver(), |_, a, b| {
        let (peer, stream) = (Endpoint::<u32>::new(&b, 4)?.connect(&a)?, a.stream()?);
        let (ones, seen) = (stream.upload(&[1_u32; 4])?, a.alloc::<u32>(4)?);
        let (list, other) = (a.alloc::<u32>(1)?, a.stream()?);
        let mut batch = a.batch();
        batch.reduce(Sum, &ones, &peer)?;
        let (batch, rows) = (batch.build()?, Rows::new(2, 1, 2));
        let graph = stream.capture(|s| s.reduce(Sum, &ones, &peer))?;
        let elsewhere = || {
            other.wait_for(&stream)?;
            other.reduce(Sum, &ones, &peer)?;
            stream.wait_for(&other)
        };
        let steps: [(&dyn Fn() -> Result<()>, _); 6] = [
            (&|| stream.reduce(Sum, &ones, &peer), [8; 4]),
            (&|| stream.run(&batch), [8; 4]),
            (&|| stream.replay(&graph), [8; 4]),
            (&elsewhere, [8; 4]),
            (
                &|| stream.reduce_strided(Sum, &ones, rows, &peer, rows, None),
                [8, 7, 8, 7],
            ),
            (
                &|| stream.put_indexed(&ones, &list, &peer, &list, Pages::new(2), None),
                [1, 1, 7, 7],
            ),
        ];
        let sevens = stream.upload(&[7_u32; 4])?;
        for (step, expected) in steps {
            stream.copy_to_peer(&sevens, &peer)?;
            step()?;
            stream.copy_from_peer(&peer, &seen)?;
            assert_eq!(stream.download(&seen)?, expected);
        }
        Ok(())
    });
}
