//! Indexed transfers, on both transports.

use cuda_134::layout::Pages;
use cuda_134::sim::Machine;
use cuda_134::{Device, Endpoint, Multicast, Operation, Result, Transport};
use harness::{mentions, portable};
use proptest::prelude::*;

use crate::rig::{self, gb200, gh200, seeded};

/// The bytes of each buffer that follow its operand.
const GUARD: usize = 24;

/// One operand, within a buffer of bytes.
#[derive(Clone, Debug)]
struct Side {
    start: usize,
    stride: usize,
    list: Vec<u32>,
}

#[derive(Clone, Debug)]
struct Shape {
    page: usize,
    layers: usize,
    /// The source and the destination.
    sides: [Side; 2],
}

impl Shape {
    /// Shapes with up to `most` positions. Half of them are aligned throughout.
    fn any(page: impl Strategy<Value = usize>, most: usize) -> impl Strategy<Value = Self> {
        let unit = prop_oneof![Just(1_usize), Just(16)];
        (page, unit, 1..=most, 1..4_usize).prop_flat_map(|(page, unit, count, layers)| {
            let page = page.next_multiple_of(unit);
            let pages = count as u32 + 2;
            // A source page may be named twice.
            let from = prop::collection::vec(0..pages, count);
            let to = Just(Vec::from_iter(0..pages)).prop_shuffle();
            let gaps = prop::array::uniform4(0..20_usize);
            (from, to, gaps).prop_map(move |(from, to, gaps)| {
                let side = |list: &[u32], gaps: &[usize]| Side {
                    start: gaps[0] * unit,
                    stride: pages as usize * page + gaps[1] * unit,
                    list: list[..count].to_vec(),
                };
                let sides = [side(&from, &gaps[..2]), side(&to, &gaps[2..])];
                Self {
                    page,
                    layers,
                    sides,
                }
            })
        })
    }

    /// What the two buffers hold at first. A byte of one never equals a byte of the other.
    fn buffers(&self) -> [Vec<u8>; 2] {
        [0, 1].map(|which| {
            let side = &self.sides[which];
            let len = side.start + self.layers * side.stride + GUARD;
            let byte = |at: usize| ((at as u32).wrapping_mul(0x9e37_79b9) >> 24) as u8;
            (0..len).map(|at| byte(at) & !1 | which as u8).collect()
        })
    }

    /// What the destination's buffer holds afterwards.
    fn on_cpu(&self) -> Vec<u8> {
        let ([source, mut destination], [from, to]) = (self.buffers(), &self.sides);
        for layer in 0..self.layers {
            for position in 0..from.list.len() {
                let start = |side: &Side| {
                    side.start + layer * side.stride + side.list[position] as usize * self.page
                };
                let page = &source[start(from)..][..self.page];
                destination[start(to)..][..self.page].copy_from_slice(page);
            }
        }
        destination
    }

    fn check(&self, [a, b]: [&Device; 2], way: Way) -> Result<()> {
        let (stream, owner) = (a.stream()?, b.stream()?);
        stream.set_max_multiprocessors(way.cap)?;
        let (buffers, [from, to]) = (self.buffers(), &self.sides);
        let (near, far) = (usize::from(way.is_get), usize::from(!way.is_get));
        let (local, endpoint) = (
            stream.upload(&buffers[near])?,
            Endpoint::new(b, buffers[far].len())?,
        );
        owner.upload_into(&buffers[far], endpoint.local())?;
        owner.synchronize()?;
        let peer = match way.is_mapped {
            true => endpoint.connect_with(a, Transport::Mapped)?,
            false => endpoint.connect(a)?,
        };

        let range = |which: usize| self.sides[which].start..buffers[which].len() - GUARD;
        let (here, there) = (local.slice(range(near))?, peer.slice(range(far))?);
        let pages = Pages::new(self.page).layers(self.layers, from.stride, to.stride);
        let (from, to) = (stream.upload(&from.list)?, stream.upload(&to.list)?);
        let signal = way.signals.then_some(peer.signal(0)?);
        match way.is_get {
            true => stream.get_indexed(there, &from, here, &to, pages, signal)?,
            false => stream.put_indexed(here, &from, there, &to, pages, signal)?,
        }
        let mut found = [stream.download(&local)?, owner.download(endpoint.local())?];
        found.rotate_left(near);
        for (found, expected) in found.iter().zip([&buffers[0], &self.on_cpu()]) {
            let wrong = (0..found.len()).find(|&at| found[at] != expected[at]);
            assert_eq!(wrong, None, "the first wrong byte");
        }
        assert_eq!(
            owner.signal_count(endpoint.signal(0)?)?,
            u64::from(way.signals)
        );
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
struct Way {
    is_get: bool,
    is_mapped: bool,
    signals: bool,
    cap: u32,
}

proptest! {
    #![proptest_config(seeded(64))]

    #[portable]
    fn indexed_pages_match_the_cpu_and_no_other_byte_changes(
        machine in prop_oneof![3 => Just(gb200()), 1 => Just(gh200())],
        shape in prop_oneof![
            Shape::any(1..50_usize, 120),
            Shape::any(50..3000_usize, 20),
            Shape::any(3000..40_000_usize, 3),
        ],
        (is_get, signals, seed) in any::<(bool, bool, u64)>(),
        is_mapped in prop::bool::weighted(0.2),
        cap in prop_oneof![Just(1), Just(2), Just(32)],
    ) {
        portable::pair(machine.seed(seed), |_, a, b| {
            shape.check([&a, &b], Way { is_get, is_mapped, signals, cap })
        });
    }
}

#[portable]
fn indexed_pages_of_17_bytes_meet_every_pair_of_alignments() {
    let side = |start, list| Side {
        start,
        stride: 256 * 17,
        list,
    };
    let from = (0..256).map(|position| position / 16).collect();
    let sides = [side(0, from), side(3, (0..256).collect())];
    let shape = Shape {
        page: 17,
        layers: 1,
        sides,
    };
    portable::pair(gb200(), |_, a, b| {
        [false, true].into_iter().try_for_each(|is_get| {
            let (is_mapped, signals, cap) = (false, false, 1);
            shape.check(
                [&a, &b],
                Way {
                    is_get,
                    is_mapped,
                    signals,
                    cap,
                },
            )
        })
    });
}

#[portable]
fn an_index_out_of_range_fails_the_stream_and_raises_no_part_of_the_signal() {
    // Three blocks have rounds, and only the last meets the bad index.
    const COUNT: usize = 70;
    for machine in portable::each([gb200(), gh200()]) {
        portable::pair(machine, |_, a, b| {
            let (stream, owner) = (a.stream()?, b.stream()?);
            for (case, index) in [
                (0, 80),
                (1, 90),
                (2, u32::MAX),
                (3, 1 << 28),
                (5, 90),
                (6, 80),
            ] {
                let (side, signals, is_get) = (case & 1, case & 2 != 0, case & 4 != 0);
                let (list, pages) = [("from", 80), ("to", 90)][side];
                let lens = if is_get { [90, 80] } else { [80, 90] };
                let local = stream.upload(&vec![u32::from(!is_get); lens[0] * 4])?;
                let endpoint = Endpoint::<u32>::new(&b, lens[1] * 4)?;
                owner.fill(endpoint.local(), u32::from(is_get))?;
                owner.synchronize()?;
                let peer = endpoint.connect(&a)?;
                let run = |lists: &[Vec<u32>; 2], signal| {
                    let (from, to) = (stream.upload(&lists[0])?, stream.upload(&lists[1])?);
                    match is_get {
                        true => {
                            stream.get_indexed(&peer, &from, &local, &to, Pages::new(4), signal)
                        }
                        false => {
                            stream.put_indexed(&local, &from, &peer, &to, Pages::new(4), signal)
                        }
                    }
                };
                let good = [(); 2].map(|()| Vec::from_iter(0..COUNT as u32));
                let mut bad = good.clone();
                bad[side][COUNT - 1] = index;
                run(&bad, signals.then_some(peer.signal(0)?))?;
                stream.signal(peer.signal(1)?)?;
                let position = COUNT - 1;
                let error = assert_fails!(stream.synchronize() => PageIndex { list, position, index, pages });
                assert!(!error.is_retryable());

                let moved = match is_get {
                    true => stream.download(&local)?,
                    false => owner.download(endpoint.local())?,
                };
                assert!(moved[position * 4..].iter().all(|&word| word == 0));
                assert_eq!(owner.signal_count(endpoint.signal(1)?)?, 0);
                // Only whole signals are counted, so two failures' parts would show as one.
                for _ in 0..usize::from(signals) * 2 {
                    run(&bad, Some(peer.signal(0)?))?;
                    assert_fails!(stream.synchronize() => PageIndex);
                }
                run(&good, Some(peer.signal(0)?))?;
                stream.synchronize()?;
                assert_eq!(owner.signal_count(endpoint.signal(0)?)?, 1);
            }
            Ok(())
        });
    }
}

#[portable]
fn an_index_may_reach_neither_the_next_layer_nor_past_the_last() {
    portable::pair(gb200(), |_, a, b| {
        let (stream, data) = (a.stream()?, a.alloc::<u8>(100)?);
        let peer = Endpoint::<u8>::new(&b, 100)?.connect(&a)?;
        for (stride, pages) in [(35, 3), (75, 2)] {
            let (from, to) = (stream.upload(&[0])?, stream.upload(&[pages as u32])?);
            let layers = Pages::new(10).layers(2, 50, stride);
            stream.put_indexed(&data, &from, &peer, &to, layers, None)?;
            assert_fails!(stream.synchronize() => PageIndex { list: "to", position: 0, pages });
        }
        Ok(())
    });
}

#[portable]
fn a_bad_indexed_transfer_is_refused_with_its_numbers() {
    portable::pair(gb200(), |node, a, b| {
        let (stream, data, list) = (
            a.stream()?,
            a.alloc::<u16>(1 << 16)?,
            a.alloc::<u32>(1 << 15)?,
        );
        let (far, own) = (
            Endpoint::<u16>::new(&b, 1 << 16)?,
            Endpoint::<u16>::new(&a, 100)?,
        );
        let (peer, back) = (far.connect(&a)?, own.connect(&a)?);
        let (one, two) = (list.slice(..1)?, list.slice(..2)?);
        let short = peer.slice(..100)?;
        let put = |pages| stream.put_indexed(&data, one, short, one, pages, None);
        let calls = node.count_calls();

        assert_fails!(
            stream.get_indexed(&peer, one, &data, two, Pages::new(1), None)
            => LengthMismatch { operation: Operation::Get, source_len: 1, destination_len: 2 }
        );
        assert_fails!(put(Pages::new(101)) => OutOfRange { what: "the destination", end: 101, len: 100 });
        assert_fails!(put(Pages::new(10).layers(3, 10, 46)) => OutOfRange { start: 92, end: 102, len: 100 });
        assert_fails!(
            put(Pages::new(10).layers(2, 9, 10))
            => OutOfRange { what: "a layer of the source", end: 10, len: 9 }
        );
        let most = usize::MAX;
        assert_fails!(put(Pages::new(most).layers(most, most, most)) => OutOfRange { what: "the source" });
        assert_fails!(
            stream.put_indexed(&data, &list, &peer, &list, Pages::new(1).layers(1 << 16, 1, 1), None)
            => Unsupported { reason: mentions(&["2147483648", "1073741824"]) }
        );
        for (here, there) in [(0..60, 59..100), (59..100, 0..60)] {
            let (here, there) = (own.local().slice(here)?, back.slice(there)?);
            assert_fails!(
                stream.put_indexed(here, one, there, one, Pages::new(1), None)
                => Overlap { bytes: 120, distance: 118 }
            );
        }
        assert_fails!(
            stream.put_indexed(&data, one, &peer, one, Pages::new(1), Some(back.signal(0)?))
            => WrongSignal
        );
        calls.assert(0);
        Ok(())
    });
}

#[portable(Gpus(2))]
fn a_list_of_indices_on_another_gpu_is_refused() {
    portable::pair(gb200(), |_, a, b| {
        let (data, here, there) = (a.alloc::<u8>(1)?, a.alloc::<u32>(1)?, b.alloc::<u32>(1)?);
        let peer = Endpoint::<u8>::new(&b, 1)?.connect(&a)?;
        assert_fails!(
            a.stream()?.put_indexed(&data, &here, &peer, &there, Pages::new(1), None)
            => WrongDevice { operand: b.ordinal() }
        );
        Ok(())
    });
}

#[portable]
fn an_indexed_transfer_of_nothing_only_signals() {
    portable::pair(gb200(), |node, a, b| {
        let (stream, data, inbox) = (a.stream()?, a.alloc::<u8>(8)?, Endpoint::<u8>::new(&b, 8)?);
        let (peer, list) = (inbox.connect(&a)?, stream.upload(&[u32::MAX])?);
        for (list, pages) in [
            (list.slice(..0)?, Pages::new(4)),
            (list.slice(..)?, Pages::new(0)),
            (list.slice(..)?, Pages::new(4).layers(0, 4, 4)),
        ] {
            let calls = node.count_calls();
            stream.put_indexed(&data, list, &peer, list, pages, None)?;
            calls.assert(0);
            stream.put_indexed(&data, list, &peer, list, pages, Some(peer.signal(0)?))?;
            stream.get_indexed(&peer, list, &data, list, pages, Some(peer.signal(0)?))?;
        }
        stream.synchronize()?;
        assert_eq!(b.stream()?.signal_count(inbox.signal(0)?)?, 6);
        Ok(())
    });
}

#[portable]
fn each_replay_of_an_indexed_transfer_reads_the_lists_again() {
    for machine in portable::each([gb200(), gh200()]) {
        portable::pair(machine, |_, a, b| {
            let (stream, owner) = (a.stream()?, b.stream()?);
            let (cache, inbox) = (
                stream.upload(&[1_u64, 2, 3, 4, 5, 6])?,
                Endpoint::new(&b, 6)?,
            );
            let (peer, lists) = (inbox.connect(&a)?, a.alloc::<u32>(2)?);
            let graph = stream.capture(|s| {
                let (from, to) = lists.split_at(1)?;
                s.put_indexed(
                    &cache,
                    from,
                    &peer,
                    to,
                    Pages::new(2),
                    Some(peer.signal(0)?),
                )
            })?;
            drop(cache);
            let replay = |indices: [u32; 2]| {
                stream.upload_into(&indices, &lists)?;
                stream.replay(&graph)?;
                stream.synchronize()
            };
            replay([2, 0])?;
            assert_fails!(replay([1, 3]) => PageIndex { list: "to", index: 3 });
            replay([0, 2])?;
            assert_eq!(owner.download(inbox.local())?, [5, 6, 0, 0, 1, 2]);
            assert_eq!(owner.signal_count(inbox.signal(0)?)?, 2);
            Ok(())
        });
    }
}

#[portable]
fn an_indexed_transfer_is_one_launch_within_the_cap_on_a_domains_stream() {
    portable::pair(gb200(), |node, a, b| {
        const PAGES: u32 = 40;
        let domain = &a.locality_domains()?[0];
        let (stream, values) = (domain.stream(), Vec::from_iter(0..PAGES * 1024));
        stream.set_max_multiprocessors(3)?;
        let (cache, inbox) = (stream.upload(&values)?, Endpoint::new(&b, values.len())?);
        let (peer, mut list) = (inbox.connect(&a)?, a.alloc_pinned(PAGES as usize)?);
        list.write()?
            .copy_from_slice(&Vec::from_iter((0..PAGES).rev()));
        stream.synchronize()?;
        let take_counters = || node.simulator().map(|simulator| simulator.take_counters());
        take_counters();
        stream.put_indexed(&cache, &list, &peer, &list, Pages::new(1024), None)?;
        // Queued work keeps its lists.
        drop(list);
        stream.synchronize()?;
        if let Some(counters) = take_counters() {
            assert_eq!((counters.launches, counters.blocks), (1, 3));
        }
        assert_eq!(b.stream()?.download(inbox.local())?, values);
        Ok(())
    });
}

#[portable(Multicast)]
fn an_indexed_put_reaches_every_replica() {
    portable::group(Machine::gb200().gpus(2), |_, devices| {
        let (replicas, stream) = (Multicast::<u8>::new(&devices, 60)?, devices[0].stream()?);
        let (data, sender) = (stream.upload(&[7; 20])?, &replicas[0]);
        let (from, to) = (stream.upload(&[0])?, stream.upload(&[1])?);
        stream.put_indexed(
            &data,
            &from,
            sender,
            &to,
            Pages::new(20),
            Some(sender.signal_all(0)?),
        )?;
        stream.synchronize()?;
        for (replica, device) in replicas.iter().zip(&devices) {
            let stream = device.stream()?;
            assert_eq!(stream.signal_count(replica.signal(0)?)?, 1);
            assert_eq!(
                stream.download(replica.local())?,
                [[0; 20], [7; 20], [0; 20]].concat()
            );
        }
        Ok(())
    });
}

#[test]
fn a_link_error_in_an_indexed_transfer_is_retryable_unless_it_signals() {
    rig::pair(gb200().report_link_errors(true), |simulator, a, b| {
        let (stream, data, inbox) = (a.stream()?, a.alloc::<u32>(8)?, Endpoint::new(&b, 8)?);
        let (peer, list) = (inbox.connect(&a)?, stream.upload(&[0, 1])?);
        simulator.fail_transfer(0);
        stream.get_indexed(&peer, &list, &data, &list, Pages::new(4), None)?;
        assert_fails!(stream.synchronize() => Transfer { operation: Operation::Get, retryable: true });
        simulator.fail_transfer(0);
        stream.put_indexed(
            &data,
            &list,
            &peer,
            &list,
            Pages::new(4),
            Some(peer.signal(0)?),
        )?;
        assert_fails!(stream.synchronize() => Transfer { operation: Operation::Put, retryable: false });
        assert_eq!(b.stream()?.signal_count(inbox.signal(0)?)?, 0);
        Ok(())
    });
}

#[portable(Gpus(2))]
fn a_peer_may_put_the_lists_into_an_endpoint() {
    for (seed, by_signal) in (0..6).zip([false, true].repeat(3)) {
        portable::pair(gb200().seed(seed), |_, a, b| {
            let (stream, asker) = (a.stream()?, b.stream()?);
            let (lists, inbox) = (Endpoint::<u32>::new(&a, 4)?, Endpoint::<u64>::new(&b, 6)?);
            let (request, peer) = (lists.connect(&b)?, inbox.connect(&a)?);
            let cache = stream.upload(&[1, 2, 3, 4, 5, 6])?;

            asker.put_signal(asker.upload(&[2, 0, 0, 1])?, &request, request.signal(0)?)?;
            match by_signal {
                true => stream.wait_signal(lists.signal(0)?, 1)?,
                false => stream.wait_for(&asker)?,
            }
            let ((from, to), signal) = (lists.local().split_at(2)?, Some(peer.signal(0)?));
            stream.put_indexed(&cache, from, &peer, to, Pages::new(2), signal)?;
            asker.wait_signal(inbox.signal(0)?, 1)?;
            assert_eq!(asker.download(inbox.local())?, [5, 6, 1, 2, 0, 0]);
            Ok(())
        });
    }
}

/// Puts two pages of `len` bytes into the middle one of three.
fn name_a_page_twice(
    a: &Device,
    b: &Device,
    len: usize,
    transport: Option<Transport>,
) -> Result<()> {
    let (stream, inbox) = (a.stream()?, Endpoint::<u8>::new(b, 3 * len)?);
    let cache = stream.upload(&[vec![1; len], vec![2; len]].concat())?;
    let (from, to) = (stream.upload(&[0, 1])?, stream.upload(&[1, 1])?);
    let peer = match transport {
        Some(transport) => inbox.connect_with(a, transport)?,
        None => inbox.connect(a)?,
    };
    stream.put_indexed(&cache, &from, peer, &to, Pages::new(len), None)?;
    stream.synchronize()?;
    for (at, byte) in b.stream()?.download(inbox.local())?.into_iter().enumerate() {
        assert_eq!(matches!(byte, 1 | 2), at / len == 1, "byte {at} is {byte}");
    }
    Ok(())
}

#[portable]
fn a_page_that_is_named_twice_gets_bytes_of_its_sources_alone() {
    for machine in portable::each([gb200(), gh200()]) {
        portable::pair(machine, |_, a, b| {
            name_a_page_twice(&a, &b, 4096, None)?;
            name_a_page_twice(&a, &b, 9, Some(Transport::Mapped))
        });
    }
}

/// One warp puts both pages, and the simulator may report that race, which this program asks for.
#[test]
fn so_does_a_short_page_that_is_named_twice_over_the_fabric() {
    harness::simulated::pair(gb200().warn("transfer-not-complete"), |_, a, b| {
        name_a_page_twice(&a, &b, 9, Some(Transport::Fabric))
    });
}
