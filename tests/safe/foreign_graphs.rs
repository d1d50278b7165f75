//! Another library's capture of a stream that it lent or was given: what its graph replays and keeps.

use std::sync::Arc;

use cuda_134::sim::Machine;
use cuda_134::{
    Device, Endpoint, LaunchConfig, Multicast, Partition, Result, StreamStatus, Sum, Team, Threads,
};
use cuda_sys_134::CUresult;
use harness::portable::Node;
use harness::{mentions, patient};

use crate::foreign_graph::{GLOBAL, MODES, strict, while_capturing};
use crate::futures::block_on;
use crate::header::kernel;
use crate::other_library::beside_another_library_on as beside;

#[portable]
fn every_kind_of_operation_is_replayed_in_every_mode() {
    for (mode, is_lent) in MODES.into_iter().flat_map(|m| [(m, true), (m, false)]) {
        beside(strict(), |_, [a, b], other| {
            let stream = match is_lent {
                true => other.lent_stream(&a)?,
                false => a.stream()?,
            };
            stream.set_deadline(patient());
            let (far, near) = (Endpoint::<u32>::new(&b, 4)?, Endpoint::<u32>::new(&a, 4)?);
            let (peer, own, reader) = (far.connect(&a)?, near.connect(&a)?, b.stream()?);
            let (data, seen) = (a.alloc::<u32>(4)?, a.alloc::<u32>(5)?);
            let team = Team::new(&a, Threads::group(1).remove(0))?;
            let mut batch = a.batch();
            batch.reduce_signal(Sum, &data, &peer, peer.signal(0)?)?;
            let (batch, relay) = (batch.build()?, kernel(&a, "relay_next")?);

            let graph = other.capture(&stream, mode, |s| {
                let staged = a.alloc_pinned::<u32>(4)?;
                s.copy(&data, &staged)?;
                s.copy(&staged, near.local())?;
                s.put(near.local(), &peer)?;
                s.reduce(Sum, &data, &peer)?;
                s.run(&batch)?;
                s.barrier(&team)?;
                s.get(&peer, near.local())?;
                s.signal(own.signal(0)?)?;
                let arguments = (StreamStatus, near.signal(0)?, 1_u64, own.signal(1)?);
                // SAFETY: the types are the kernel's.
                unsafe { s.launch(&relay, LaunchConfig::new(1, 1), arguments) }?;
                s.wait_next(near.signal(1)?, 1)?;
                s.copy(near.local(), seen.slice(..4)?)?;
                // SAFETY: the address is that of one element, which is lent on this stream.
                let set =
                    |at: u64| unsafe { other.api.cuMemsetD32Async(at, 9, 1, s.as_raw().cast()) };
                s.lend(seen.slice(4..)?, set)?.map_err(Into::into)
            })?;
            assert_eq!(stream.download(&seen)?, [0; 5]);
            drop((batch, relay, peer, own, near, team));
            for step in 1..=3 {
                stream.fill(&data, step)?;
                graph.replay(&stream)?;
                let all = stream.download(&seen)?;
                assert_eq!((&all[..4], all[4]), (&[3 * step; 4][..], 9));
                assert_eq!(reader.signal_count(far.signal(0)?)?, u64::from(step));
            }
            Ok(())
        });
    }
}

#[portable]
fn it_forks_to_private_streams_and_to_those_of_domains() {
    for mode in MODES {
        beside(strict(), |_, [a, b], other| {
            let inbox = Endpoint::<u32>::new(&b, 12)?;
            let (peer, stream) = (inbox.connect(&a)?, other.lent_stream(&a)?);
            let (value, staged) = (a.alloc::<u32>(4)?, Endpoint::<u32>::new(&a, 12)?);
            let (plain, domains) = (a.stream()?, a.locality_domains()?);
            let of_domains = domains.iter().take(2).map(|domain| domain.stream());
            let branches: Vec<_> = of_domains.chain([&plain]).collect();
            let graph = other.capture(&stream, mode, |s| {
                for (index, branch) in branches.iter().enumerate() {
                    let part = 4 * index..4 * index + 4;
                    branch.wait_for(s)?;
                    branch.copy(&value, staged.local().slice(part.clone())?)?;
                    branch.put(staged.local().slice(part.clone())?, peer.slice(part)?)?;
                }
                branches.iter().try_for_each(|branch| s.wait_for(branch))
            })?;
            // Each branch is an ordinary stream again.
            for branch in &branches {
                assert_eq!(branch.download(&value)?, [0; 4]);
            }
            let filled = inbox.local().slice(..4 * branches.len())?;
            drop((plain, domains, staged));
            for step in 1..=2 {
                stream.fill(&value, step)?;
                graph.replay(&stream)?;
                stream.synchronize()?;
                assert_eq!(b.stream()?.download(filled)?, vec![step; filled.len()]);
            }
            Ok(())
        });
    }
}

#[portable]
fn what_cannot_be_replayed_is_refused_and_its_capture_stays_valid() {
    for mode in MODES {
        beside(strict(), |_, [a, _], other| {
            let (stream, private) = (other.lent_stream(&a)?, a.stream()?);
            let (inbox, data) = (Endpoint::<u8>::new(&a, 4)?, a.alloc::<u8>(4)?);
            let (earlier, ours) = (private.record()?, stream.capture(|_| Ok(()))?);
            let graph = other.capture(&stream, mode, |s| {
                let signal = inbox.signal(0)?;
                assert_fails!(s.wait_signal(signal, 1) => Capture { reason: mentions(&["wait_next"]) });
                assert_fails!(s.upload(&[1_u8]) => Capture);
                assert_fails!(s.download(&data) => Capture);
                assert_fails!(s.synchronize() => Capture);
                assert_fails!(s.signal_count(signal) => Capture);
                assert_fails!(s.wait_event(&earlier) => Capture);
                assert_fails!(s.replay(&ours) => Capture);
                assert_fails!(s.capture(|_| Ok(())) => Capture);
                assert_fails!(s.record()?.synchronize() => Capture);
                s.poll()?;
                s.fill(&data, 7)
            })?;
            graph.replay(&stream)?;
            assert_eq!(stream.download(&data)?, [7; 4]);
            inbox.close()
        });
    }
}

#[portable]
fn it_keeps_its_operands_and_our_stream_until_its_last_replay_has_finished() {
    beside(strict(), |node, [a, b], other| {
        let (owner, pinned) = (Arc::new(()), a.alloc_pinned::<u32>(4)?);
        let (runner, inbox) = (other.lent_stream(&a)?, Endpoint::<u32>::new(&b, 4)?);
        // SAFETY: the other library's 64 bytes outlive the test.
        let data = unsafe { a.borrow_buffer::<u32>(other.memory, 4, owner.clone()) }?;
        let (peer, home) = (
            inbox.connect(&a)?,
            a.split(&[Partition::sms(8)])?[0].stream()?,
        );
        let mut graph = other.capture(&home, GLOBAL, |s| {
            let back = a.alloc(4)?;
            s.fill(&data, 5)?;
            s.put(&data, &peer)?;
            s.get(&peer, &back)?;
            s.copy(&back, &pinned)
        })?;
        assert_fails!(pinned.read() => InGraph { graphs: 1 });
        assert_fails!(data.close() => InGraph { graphs: 1 });
        assert_fails!(peer.close() => InGraph { graphs: 1 });
        assert_fails!(inbox.close() => InGraph { graphs: 1 });
        home.close()?;

        let pause = node.pause();
        graph.replay(&runner)?;
        graph.destroy();
        if pause.is_some() {
            runner.poll()?;
            assert_fails!(pinned.read() => InGraph { graphs: 1 });
            assert_eq!(Arc::strong_count(&owner), 2);
        }
        drop((pause, graph));
        assert_eq!(*pinned.read()?, [5; 4]);
        runner.synchronize()?;
        assert_eq!(Arc::strong_count(&owner), 1);
        Ok(())
    });
}

#[test]
fn a_stream_can_be_borrowed_in_mid_capture_with_a_used_status_record() {
    beside(strict(), |node, [a, b], other| {
        let (simulator, inbox) = (node.simulator().unwrap(), Endpoint::<u32>::new(&b, 4)?);
        let peer = inbox.connect(&a)?;
        let (data, pinned) = (a.stream()?.upload(&[3; 4])?, a.alloc_pinned::<u32>(4)?);
        let reader = a.stream()?;
        // A stream that ends with a failure gives its record back with that failure in it.
        let (failed, scratch) = (a.stream()?, a.alloc::<u32>(4)?);
        simulator.fail_transfer(0);
        failed.get(inbox.connect(&a)?, &scratch)?;
        while !failed.is_idle()? {}
        drop((failed, scratch));

        let mut lent = None;
        let instance = while_capturing(&other.api, other.stream, GLOBAL, || {
            lent.insert(other.lent_stream(&a)?).fill(&pinned, 1)
        })?;
        let stream = lent.unwrap();
        stream.put(&data, &peer)?;
        stream.synchronize()?;
        assert_eq!(b.stream()?.download(inbox.local())?, [3; 4]);
        // SAFETY: it is live.
        unsafe { other.api.cuGraphExecDestroy(instance) }?;
        while pinned.read().is_err() {}
        reader.close()
    });
}

/// With a thread for each GPU, a rank may be in a `close` while another has replayed, and waits for it.
#[portable(Gpus(2))]
fn a_free_does_not_wait_for_a_replay_that_waits_for_another_gpu_of_the_process() {
    beside(strict().implicit_sync(true), |node, [a, b], other| {
        let (stream, sender, spare) = (a.stream()?, b.stream()?, b.alloc_pinned::<u8>(1)?);
        let inbox = Endpoint::<u8>::new(&a, 0)?;
        let peer = inbox.connect(&b)?;
        stream.set_deadline(patient());
        let graph = other.capture(&stream, GLOBAL, |s| s.wait_next(inbox.signal(0)?, 1))?;
        let frees = node.count_calls_to("cuMemFreeHost");

        graph.replay(&stream)?;
        spare.close()?;
        sender.signal(peer.signal(0)?)?;
        stream.synchronize()?;
        frees.assert(0);

        // The spare buffer goes after the graph, and so does the graph's witness.
        drop(graph);
        stream.synchronize()?;
        frees.assert(2);
        Ok(())
    });
}

/// Runs `serve` as a server with a thread for each GPU would: beside a graph that waits for a peer, for
/// whose sake every free that may synchronise is held back.
fn beside_a_waiting_graph(machine: Machine, serve: impl FnOnce(&Node, [Device; 2]) -> Result<()>) {
    beside(machine, |node, [a, b], other| {
        let (stream, inbox) = (a.stream()?, Endpoint::<u8>::new(&a, 0)?);
        let graph = other.capture(&stream, GLOBAL, |s| s.wait_next(inbox.signal(0)?, 1))?;
        b.stream()?;
        serve(node, [a, b])?;
        drop(graph);
        stream.synchronize()
    });
}

/// The host may be out of memory, and the process killed, long before the driver refuses to pin more.
#[portable(Gpus(2))]
fn pinned_buffers_that_are_held_back_are_used_again() {
    beside_a_waiting_graph(strict(), |node, [a, b]| {
        let (stream, data) = (a.stream()?, a.stream()?.upload(&[7_u8; 8192])?);
        let request = |len| {
            let pinned = a.alloc_pinned::<u8>(len)?;
            assert_eq!(*pinned.read()?, vec![0; len]);
            stream.copy(data.slice(..len)?, &pinned)?;
            pinned.close()
        };
        request(8192)?;
        let allocations = node.count_calls_to("cuMemHostAlloc");
        for len in [8192, 5000, 8000, 8192] {
            request(len)?;
        }
        allocations.assert(0);

        // It is too small for the first, too large for the second, and another GPU's for the third.
        for (device, len) in [(&a, 8193), (&a, 1000), (&b, 8192)] {
            let allocations = node.count_calls_to("cuMemHostAlloc");
            device.alloc_pinned::<u8>(len)?;
            allocations.assert(1);
        }
        Ok(())
    });
}

#[test]
fn a_download_that_finds_no_pinned_memory_frees_what_is_held_back_or_idle() {
    beside_a_waiting_graph(strict(), |node, [a, _]| {
        let (stream, data) = (a.stream()?, a.alloc::<u8>(8192)?);
        block_on(stream.download_async(data.slice(..1)?)?)?;
        a.alloc_pinned::<u8>(8192)?.close()?;
        let frees = node.count_calls_to("cuMemFreeHost");
        for _ in 0..2 {
            let code = CUresult::CUDA_ERROR_OUT_OF_MEMORY.0;
            (node.simulator().unwrap()).fail_call("cuMemHostAlloc", 0, code);
        }
        assert_eq!(block_on(stream.download_async(&data)?)?, [0; 8192]);
        frees.assert(2);
        Ok(())
    });
}

#[test]
fn ids_and_multicast_endpoints_that_are_held_back_are_freed_when_they_run_out() {
    beside_a_waiting_graph(strict().endpoint_ids(6).multicast_groups(1), |_, gpus| {
        let team = Team::new(&gpus[0], Threads::group(1).remove(0))?;
        for _ in 0..8 {
            Endpoint::<u8>::new(&gpus[1], 1)?.close()?;
            drop(Multicast::<u8>::new(&gpus, 1)?);
            team.window::<u8>(1)?.close()?;
        }
        team.close()
    });
}
