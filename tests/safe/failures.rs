//! When the fabric or the driver fails.

use cuda_134::sim::{Machine, Simulator};
use cuda_134::{Driver, Endpoint, ErrorKind, Operation, Peer, Result, Sum};

use crate::rig::{self, assert_says, gb200};

/// Only Rubin reports a link error: for Blackwell, ptxas makes the report constant.
fn rubin() -> Machine {
    Machine::rubin().gpus(2)
}

#[test]
fn a_link_error_is_reported_once_with_its_operation() {
    // Only an edge, only a body, a shifted body with edges, and several chunks for each issuer.
    for (start, len) in [(1, 2), (0, 64), (1, 5000), (0, 2 << 20)] {
        rig::pair(rubin(), |simulator, a, b| {
            let (stream, data) = (a.stream()?, a.alloc::<u32>(len)?);
            let peer = Endpoint::new(&b, start + len)?.connect(&a)?;
            let far = peer.slice(start..)?;
            for expected in [Operation::Put, Operation::Get, Operation::Reduce] {
                simulator.fail_next_transfer();
                match expected {
                    Operation::Put => stream.put(&data, far)?,
                    Operation::Get => stream.get(far, &data)?,
                    _ => stream.reduce(Sum, &data, far)?,
                }
                let error = stream.synchronize().unwrap_err();
                assert!(
                    matches!(*error.kind(), ErrorKind::Transfer { operation, device: 0, .. } if operation == expected),
                    "{error}"
                );
                assert_eq!(error.is_retryable(), expected != Operation::Reduce);
                stream.synchronize()?;
            }
            Ok(())
        });
    }
}

#[test]
fn transfers_behind_a_failure_do_nothing_until_it_is_reported() {
    rig::pair(rubin(), |simulator, a, b| {
        let stream = a.stream()?;
        let ones = stream.upload(&[1_u32; 99])?;
        let (far, near) = (Endpoint::new(&b, 99)?, Endpoint::new(&a, 99)?);
        let (victim, kept) = (
            Endpoint::new(&b, 99)?.connect(&a)?,
            stream.upload(&[7; 99])?,
        );
        let transfers = || -> Result<()> {
            for peer in [far.connect(&a)?, near.connect(&a)?] {
                stream.put(&ones, &peer)?;
                stream.reduce(Sum, &ones, &peer)?;
                stream.get(&peer, &kept)?;
            }
            Ok(())
        };
        let contents = || -> Result<_> {
            Ok([
                stream.download(&kept)?,
                stream.download(near.local())?,
                b.stream()?.download(far.local())?,
            ])
        };

        simulator.fail_next_transfer();
        stream.put(&ones, &victim)?;
        transfers()?;
        let mut untouched = [5; 99];
        assert_says(
            stream.download_into(&kept, &mut untouched),
            &["put from GPU 0", "skipped"],
        );
        assert_eq!(untouched, [5; 99]);
        assert_eq!(contents()?, [[7; 99], [0; 99], [0; 99]]);

        transfers()?;
        assert_eq!(contents()?, [[2; 99]; 3]);
        Ok(())
    });
}

#[test]
fn a_failure_reaches_whoever_waits_for_its_stream() {
    rig::pair(rubin(), |simulator, a, b| {
        let (issuer, relay, owner) = (a.stream()?, a.stream()?, b.stream()?);
        let (endpoint, onward) = (Endpoint::<u8>::new(&b, 16)?, Endpoint::<u8>::new(&a, 16)?);
        let (peer, back, data) = (endpoint.connect(&a)?, onward.connect(&b)?, a.alloc(16)?);
        simulator.fail_next_transfer();
        issuer.put(&data, &peer)?;
        let event = issuer.record()?;
        relay.wait(&event)?;
        owner.wait_for(&relay)?;
        owner.put_signal(endpoint.local(), &back, back.signal(0)?)?;

        let error = owner.download(endpoint.local()).unwrap_err();
        assert!(
            matches!(error.kind(), ErrorKind::Inherited { device: 1, .. }) && !error.is_retryable()
        );
        assert_eq!(a.stream()?.signal_count(onward.signal(0)?)?, 0);
        assert_says(peer.close(), &["a stream of GPU 0 that this depends on"]);
        assert_says(issuer.close(), &["put from GPU 0"]);
        assert_says(
            event.synchronize(),
            &["a stream of GPU 0 that this depends on"],
        );
        owner.synchronize()
    });
}

#[test]
fn a_wait_for_a_stream_that_cannot_have_failed_launches_nothing() {
    rig::pair(gb200(), |simulator, a, b| {
        let (first, second, data) = (a.stream()?, b.stream()?, a.alloc::<u8>(1)?);
        first.put(&data, Endpoint::new(&b, 1)?.connect(&a)?)?;
        first.synchronize()?;
        first.fill(&data, 1)?;
        let launches = simulator.calls_to("cuLaunchKernel");
        second.wait_for(&first)?;
        assert_eq!(simulator.calls_to("cuLaunchKernel"), launches);
        Ok(())
    });
}

#[test]
fn a_new_stream_does_not_inherit_an_unreported_failure() {
    rig::pair(rubin(), |simulator, a, b| {
        let peer = Endpoint::<u8>::new(&b, 16)?.connect(&a)?;
        let data = a.alloc(16)?;
        simulator.fail_next_transfer();
        let failed = a.stream()?;
        failed.put(&data, &peer)?;
        assert_says(data.close(), &["has failed"]);
        drop(failed);
        let stream = a.stream()?;
        let data = stream.upload(&[3; 16])?;
        stream.put(&data, &peer)?;
        stream.fill(&data, 0)?;
        stream.get(&peer, &data)?;
        assert_eq!(stream.download(&data)?, [3; 16]);
        Ok(())
    });
}

#[test]
fn codes_keep_their_number_and_say_whether_to_retry() {
    rig::pair(gb200(), |simulator, a, _| {
        for (number, retryable, text) in [
            (
                802,
                true,
                "CUDA_ERROR_SYSTEM_NOT_READY (802); check that NVIDIA's fabric manager",
            ),
            (919, true, "CUDA_ERROR_FABRIC_NOT_READY (919)"),
            (4321, false, "error 4321"),
        ] {
            simulator.fail_call("cuLogicalEndpointBindMem", 0, number);
            let error = Endpoint::<u8>::new(&a, 1).unwrap_err();
            assert_eq!(
                (error.code().unwrap().number(), error.is_retryable()),
                (number, retryable)
            );
            assert_says(
                Err::<(), _>(error),
                &["cuLogicalEndpointBindMem failed", text],
            );
        }
        Ok(())
    });
}

#[test]
fn a_download_whose_wait_fails_still_outlasts_its_copy() {
    rig::pair(gb200(), |simulator, a, _| {
        let stream = a.stream()?;
        let data = stream.upload(&vec![9_u8; 4 << 20])?;
        let mut values = vec![0; data.len()];
        simulator.fail_call("cuStreamSynchronize", 1, 999);
        assert_says(
            stream.download_into(&data, &mut values),
            &["cuStreamSynchronize"],
        );
        assert!(stream.is_idle()? && values.iter().all(|&value| value == 9));
        Ok(())
    });
}

fn whole_program(simulator: &Simulator, driver: &Driver) -> Result<()> {
    let (a, b) = (driver.device(0)?, driver.device(1)?);
    let endpoint = Endpoint::<u32>::new(&b, 40)?;
    let other = Driver::on_simulator(simulator)?.device(0)?;
    // SAFETY: no work is queued on the import.
    unsafe { Peer::<u32>::import(&other, &endpoint.ticket()?) }?.close()?;
    let (stream, owner) = (a.stream()?, b.stream()?);
    let data = stream.upload(&[1; 40])?;
    stream.put(&data, endpoint.connect(&a)?)?;
    owner.wait_for(&stream)?;
    assert_eq!(owner.download(endpoint.local())?, [1; 40]);
    data.close()?;
    stream.close()?;
    endpoint.close()
}

/// Fails each call to `function` in turn, and gives how many failures came back and what leaked.
fn fail_each_call(function: &str) -> (u64, Vec<String>) {
    let calls = rig::leaky(gb200(), |simulator, driver| {
        whole_program(simulator, &driver)
    })
    .calls_to(function);
    assert_ne!(calls, 0, "{function} is never called");
    let (mut errors, mut leaks) = (0, Vec::new());
    for skip in 0..calls {
        let simulator = rig::leaky(gb200(), |simulator, driver| {
            simulator.fail_call(function, skip, 999);
            errors += u64::from(whole_program(simulator, &driver).is_err());
            Ok(())
        });
        leaks.extend(simulator.leaks());
    }
    (errors, leaks)
}

#[test]
fn a_failure_half_way_through_building_leaks_nothing() {
    for function in [
        "cuDevicePrimaryCtxRetain",
        "cuLibraryLoadData",
        "cuFuncLoad",
        "cuStreamCreate",
        "cuEventCreate",
        "cuMemHostAlloc",
        "cuMemHostGetDevicePointer",
        "cuMemPoolCreate",
        "cuMemPoolSetAttribute",
        "cuMemAllocFromPoolAsync",
        "cuMemCreate",
        "cuMemAddressReserve",
        "cuMemMap",
        "cuMemSetAccess",
        "cuLogicalEndpointGetLimits",
        "cuLogicalEndpointIdReserve",
        "cuLogicalEndpointCreate",
        "cuLogicalEndpointQuery",
        "cuLogicalEndpointBindMem",
        "cuLogicalEndpointExport",
        "cuLogicalEndpointImport",
        "cuMemsetD8Async",
        "cuLaunchKernel",
        "cuMemcpyAsync",
        "cuStreamSynchronize",
        "cuStreamWaitEvent",
    ] {
        let (errors, leaks) = fail_each_call(function);
        assert!(
            errors > 0 && leaks.is_empty(),
            "{function}: {errors} errors, leaked {leaks:?}"
        );
    }
}

#[test]
fn close_returns_a_failure_of_teardown_and_breaks_no_rule_after_it() {
    for function in [
        "cuLogicalEndpointUnbind",
        "cuLogicalEndpointDestroy",
        "cuLogicalEndpointIdRelease",
        "cuMemUnmap",
        "cuMemRelease",
        "cuMemAddressFree",
        "cuMemFreeAsync",
        "cuStreamDestroy",
    ] {
        assert!(fail_each_call(function).0 > 0, "{function}");
    }
}

#[test]
fn memory_that_cannot_be_unbound_is_leaked_rather_than_freed() {
    let simulator = rig::leaky(gb200(), |simulator, driver| {
        let endpoint = Endpoint::<u8>::new(&driver.device(0)?, 1)?;
        simulator.fail_call("cuLogicalEndpointUnbind", 0, 999);
        simulator.fail_call("cuLogicalEndpointDestroy", 0, 999);
        assert_says(endpoint.close(), &["cuLogicalEndpointUnbind"]);
        Ok(())
    });
    for function in ["cuLogicalEndpointIdRelease", "cuMemUnmap", "cuMemRelease"] {
        assert_eq!(simulator.calls_to(function), 0, "{function}");
    }
}

#[test]
fn a_failed_put_is_not_retryable_beside_a_reduction() {
    rig::pair(rubin(), |simulator, a, b| {
        let (stream, data) = (a.stream()?, a.alloc::<u32>(4)?);
        let (own, far) = (
            Endpoint::new(&a, 4)?.connect(&a)?,
            Endpoint::new(&b, 4)?.connect(&a)?,
        );
        simulator.fail_next_transfer();
        stream.reduce(Sum, &data, &own)?;
        stream.put(&data, &far)?;
        assert!(!stream.synchronize().unwrap_err().is_retryable());

        simulator.fail_next_transfer();
        stream.put(&data, &far)?;
        assert!(stream.synchronize().unwrap_err().is_retryable());
        Ok(())
    });
}

#[test]
fn a_wait_with_a_failure_pending_still_waits_for_the_running_work() {
    rig::pair(rubin(), |simulator, a, b| {
        let (stream, data) = (a.stream()?, a.alloc::<u64>(1 << 20)?);
        let peer = Endpoint::new(&b, 2)?.connect(&a)?;
        simulator.fail_next_transfer();
        stream.put(data.slice(..2)?, &peer)?;
        stream.record()?.synchronize().unwrap_err();
        stream.fill(&data, 1)?;
        assert_says(stream.synchronize(), &["put from GPU 0"]);
        assert!(stream.is_idle()?);
        Ok(())
    });
}

#[test]
fn an_event_that_was_shown_good_is_not_spoiled_by_a_later_failure() {
    rig::pair(rubin(), |simulator, a, b| {
        let (stream, other, data) = (a.stream()?, b.stream()?, a.alloc::<u8>(16)?);
        let peer = Endpoint::new(&b, 16)?.connect(&a)?;
        stream.put(&data, &peer)?;
        let good = stream.record()?;
        stream.synchronize()?;
        simulator.fail_next_transfer();
        stream.put(&data, &peer)?;
        let bad = stream.record()?;
        assert_says(stream.synchronize(), &["put from GPU 0"]);
        stream.synchronize()?;

        good.synchronize()?;
        assert_says(bad.synchronize(), &["has failed"]);
        other.wait(&good)?;
        other.synchronize()
    });
}
