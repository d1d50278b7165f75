//! No set-up call, allocation, poll or drop of this crate's spoils a capture, or fails because of one.

use std::sync::Arc;
use std::thread;

use cuda_134::{
    Advice, Device, Endpoint, LaunchConfig, Location, Multicast, Partition, Peer, Result, Team,
    Threads, Transport,
};
use cuda_sys_134::{Api, CUstreamCaptureMode};

use crate::foreign_graph::{GLOBAL, MODES, strict, while_capturing};
use crate::other_library::{Other, beside_another_library_on as beside};

/// Sets this thread's capture mode, and gives the last.
fn exchange(api: &Api, mut mode: CUstreamCaptureMode) -> CUstreamCaptureMode {
    // SAFETY: the pointer is to a live mode.
    unsafe { api.cuThreadExchangeStreamCaptureMode(&mut mode) }.unwrap();
    mode
}

/// Runs `body` during a global capture of the other library's stream, which must survive it.
fn in_global_capture(other: &Other, body: impl FnOnce() -> Result<()>) -> Result<()> {
    let instance = while_capturing(&other.api, other.stream, GLOBAL, body)?;
    // SAFETY: it is live.
    Ok(unsafe { other.api.cuGraphExecDestroy(instance) }?)
}

/// Runs `calls` during such a capture, on the thread that captures and on another. They get the only
/// handles of the GPUs, so the driver's first use and its end are within the capture too.
fn undisturbed(calls: impl Fn([Device; 2]) -> Result<()> + Sync) {
    for (is_own_thread, mode) in [(true, GLOBAL), (true, MODES[1]), (false, GLOBAL)] {
        beside(strict(), |_, gpus, other| {
            let api = &other.api;
            let run = || {
                let before = exchange(api, mode);
                let outcome = calls(gpus);
                assert_eq!(exchange(api, before), mode);
                outcome
            };
            in_global_capture(other, || match is_own_thread {
                true => run(),
                false => thread::scope(|scope| scope.spawn(run).join().unwrap()),
            })
        });
    }
}

#[portable]
fn memory_of_every_kind() {
    undisturbed(|[a, _]| {
        let stream = a.stream()?;
        let (data, mut pinned) = (stream.upload(&[1_u32; 4])?, a.alloc_pinned::<u32>(4)?);
        let (managed, bindable) = (a.alloc_managed::<u32>(4)?, a.alloc_bindable::<u32>(4)?);
        pinned.write()?.fill(2);
        stream.copy(&pinned, &managed)?;
        stream.copy(&managed, bindable.slice(..4)?)?;
        stream.copy(&data, &pinned)?;
        assert_eq!(*pinned.read()?, [1; 4]);
        assert_eq!(stream.download(bindable.slice(..4)?)?, [2; 4]);
        a.memory_info()?;
        a.memory_mode()?;
        stream.fill(a.alloc::<u8>(64 << 20)?.slice(..1)?, 1)?;
        stream.fill(a.alloc_pinned::<u8>(1)?, 1)?;
        stream.fill(a.alloc_managed::<u8>(1)?, 1)?;
        data.close().and(pinned.close())?;
        managed.close().and(bindable.close())
    });
}

#[portable]
fn streams_events_polls_and_our_own_graphs() {
    undisturbed(|[a, b]| {
        let (stream, far, data) = (a.stream()?, b.stream()?, a.alloc::<u8>(4)?);
        let start = stream.record_timed()?;
        let graph = stream.capture(|s| s.fill(&data, 1))?;
        stream.replay(&graph)?;
        far.wait_for(&stream)?;
        let end = stream.record_timed()?;
        while !(end.is_complete()? && far.is_idle()? && stream.poll()?) {}
        end.elapsed_since(&start)?;
        assert_eq!(stream.download(&data)?, [1; 4]);
        stream.replay(&graph)?;
        far.close()
    });
}

#[portable]
fn endpoints_batches_and_failures() {
    undisturbed(|[a, b]| {
        let (stream, len) = (a.stream()?, b.endpoint_limits()?.alignment());
        let (old, new) = (b.alloc_bindable::<u8>(len)?, b.alloc_bindable(len)?);
        let inbox = Endpoint::builder(&b, len).memory(&old).build()?;
        let data = stream.upload(&[7_u8; 4])?;
        let peers = [
            inbox.connect(&a)?,
            inbox.connect_with(&a, Transport::Mapped)?,
        ];
        inbox.rebind(0, &new)?;
        for peer in peers {
            let mut batch = a.batch();
            batch.put_signal(&data, peer.slice(..4)?, peer.signal(0)?)?;
            stream.run(&batch.build()?)?;
            peer.close()?;
        }
        let owner = b.stream()?;
        assert_eq!(owner.signal_count(inbox.signal(0)?)?, 2);
        owner.set_deadline(std::time::Duration::ZERO);
        owner.wait_signal(inbox.signal(0)?, 3)?;
        assert_fails!(owner.synchronize() => Timeout);
        drop(Endpoint::<u8>::new(&a, 1)?);
        inbox.close()
    });
}

#[portable(Multicast, Imex)]
fn tickets_ids_and_multicast() {
    undisturbed(|[a, b]| {
        a.cliques()?;
        let ids = b.reserve_ids(2)?;
        let inbox = Endpoint::<u8>::builder(&b, 4).id(&ids, 1).build()?;
        // SAFETY: the endpoint outlives the import.
        unsafe { Peer::<u8>::import(&a, &inbox.ticket()?) }?.close()?;
        let mut replicas = Multicast::<u32>::new(&[a.clone(), b], 4)?;
        a.stream()?.put(a.alloc(4)?, &replicas[0])?;
        replicas.remove(0).close()
    });
}

#[portable]
fn teams_and_windows() {
    undisturbed(|gpus| {
        let rank = |(device, bootstrap): (&Device, Threads)| {
            let team = Team::new(device, bootstrap)?;
            let (window, _dropped) = (team.window::<u32>(4)?, team.window::<u8>(1)?);
            device
                .stream()?
                .put(device.alloc(4)?, window.peer(1 - team.rank())?)?;
            window.close()?;
            team.close()
        };
        let mut ranks = gpus.iter().zip(Threads::group(2));
        let (first, second) = (ranks.next().unwrap(), ranks.next().unwrap());
        thread::scope(|scope| {
            let second = scope.spawn(|| rank(second));
            rank(first).and(second.join().unwrap())
        })
    });
}

#[portable]
fn modules() {
    undisturbed(|[a, _]| {
        let (stream, count) = (a.stream()?, a.alloc::<u32>(1)?);
        let module = a.load_ptx(include_str!("../kernels/user.ptx"))?;
        let (kernel, config) = (module.kernel("count")?, LaunchConfig::new(1, 3));
        // SAFETY: the types are the kernel's.
        unsafe { stream.launch(&kernel, config, (&count, 2_u8, true)) }?;
        drop((module, kernel));
        assert_eq!(stream.download(&count)?, [6]);
        Ok(())
    });
}

#[portable(Domains)]
fn domains_and_green_contexts() {
    undisturbed(|[a, _]| {
        for domain in a.locality_domains()? {
            let data = domain.alloc::<u8>(4)?;
            domain.stream().fill(&data, 1)?;
            assert_eq!(data.slice(..)?.locality_domain()?, Some(domain.index()));
            assert_eq!(domain.stream().download(&data)?, [1; 4]);
        }
        let green = a.split(&[Partition::sms(8)])?[0].stream()?;
        let striped = a.alloc_striped::<u8>(8 << 20)?;
        green.fill(striped.part(0)?.slice(..1)?, 1)?;
        striped.close()
    });
}

#[portable(Residency, ManagedAccess)]
fn residency() {
    undisturbed(|[a, _]| {
        let (stream, managed) = (a.stream()?, a.alloc_managed::<u8>(4096)?);
        a.driver().advise(&managed, Advice::ReadMostly(true))?;
        stream.prefetch(&managed, Location::from(&a))?;
        stream.synchronize()?;
        assert_eq!(a.driver().residency(&managed)?.bytes(), 4096);
        assert_eq!(managed.read()?[0], 0);
        Ok(())
    });
}

#[portable(Domains)]
fn an_allocation_in_a_domain_whose_stream_is_being_captured_takes_effect_at_once() {
    beside(strict(), |_, [a, _], _| {
        let domain = a.locality_domains()?.remove(0);
        let (stream, mut made) = (domain.stream(), None);
        let graph = stream.capture(|_| domain.alloc::<u8>(4).map(|data| made = Some(data)))?;
        let data = made.unwrap();
        stream.fill(&data, 1)?;
        stream.replay(&graph)?;
        assert_eq!(stream.download(&data)?, [1; 4]);
        data.close()
    });
}

#[test]
fn drops_of_what_the_captured_stream_is_still_using() {
    beside(strict(), |node, [a, b], other| {
        let (stream, pause) = (other.lent_stream(&a)?, node.pause());
        let (data, pinned) = (a.alloc::<u8>(4)?, a.alloc_pinned::<u8>(4)?);
        stream.copy(&data, &pinned)?;
        // A look at the stream from before the capture leaves an event to ask about.
        drop(data);
        in_global_capture(other, || {
            assert!(!stream.poll()?);
            drop((pinned, stream));
            drop(pause);
            drop((a, b));
            Ok(())
        })
    });
}

/// The drop of cudarc's buffer queues a free on its stream, which would go into the graph.
#[portable]
fn an_owner_is_not_dropped_while_a_shared_stream_is_being_captured() {
    for is_parked in [false, true] {
        beside(strict(), |node, [a, _], other| {
            let (stream, private, owner) = (other.lent_stream(&a)?, a.stream()?, Arc::new(()));
            // SAFETY: the other library's 64 bytes outlive the test.
            let mut data = Some(unsafe { a.borrow_buffer::<u8>(other.memory, 64, owner.clone()) }?);
            let pause = node.pause();
            if is_parked {
                private.fill(data.take().unwrap(), 1)?;
            }
            drop(pause);
            let held = Arc::strong_count(&owner);
            in_global_capture(other, || {
                drop(data);
                private.synchronize()?;
                a.alloc::<u8>(1)?;
                assert_eq!(Arc::strong_count(&owner), held);
                Ok(())
            })?;
            stream.synchronize()?;
            assert_eq!(Arc::strong_count(&owner), 1);
            Ok(())
        });
    }
}

/// Such a call is likely another thread's, and this one could begin a capture at any moment.
#[portable(Gpus(2))]
fn an_owner_is_not_dropped_by_a_call_on_another_gpu() {
    beside(strict(), |node, [a, b], other| {
        let (stream, owner) = (other.lent_stream(&a)?, Arc::new(()));
        // SAFETY: the other library's 64 bytes outlive the test.
        let data = unsafe { a.borrow_buffer::<u8>(other.memory, 64, owner.clone()) }?;
        let pause = node.pause();
        stream.fill(data, 1)?;
        let held = Arc::strong_count(&owner);
        drop(pause);
        // SAFETY: the stream is live.
        unsafe { other.api.cuStreamSynchronize(other.stream) }?;
        b.alloc::<u8>(1)?;
        assert_eq!(Arc::strong_count(&owner), held);
        a.alloc::<u8>(1)?;
        assert_eq!(Arc::strong_count(&owner), 1);
        Ok(())
    });
}

#[portable]
fn any_call_drops_an_owner_once_no_stream_is_shared() {
    beside(strict(), |node, [a, b], other| {
        let (stream, owner) = (other.lent_stream(&a)?, Arc::new(()));
        // SAFETY: the other library's 64 bytes outlive the test.
        let data = unsafe { a.borrow_buffer::<u8>(other.memory, 64, owner.clone()) }?;
        let pause = node.pause();
        stream.fill(data, 1)?;
        drop((stream, pause));
        // SAFETY: the stream is live.
        unsafe { other.api.cuStreamSynchronize(other.stream) }?;
        b.alloc::<u8>(1)?;
        assert_eq!(Arc::strong_count(&owner), 1);
        Ok(())
    });
}

#[portable]
fn a_call_asks_once_for_all_the_owners_that_a_capture_has_kept() {
    beside(strict(), |node, [a, _], other| {
        let (_shared, private, owner) = (other.lent_stream(&a)?, a.stream()?, Arc::new(()));
        let poll = || {
            let questions = node.count_calls_to("cuStreamGetCaptureInfo");
            private.poll().map(|_| questions.assert(1))
        };
        in_global_capture(other, || {
            for _ in 0..8 {
                // SAFETY: the other library's 64 bytes outlive the test.
                unsafe { a.borrow_buffer::<u8>(other.memory, 64, owner.clone()) }?;
            }
            poll()
        })?;
        assert_eq!(Arc::strong_count(&owner), 9);
        poll()?;
        assert_eq!(Arc::strong_count(&owner), 1);
        Ok(())
    });
}
