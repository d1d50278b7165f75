//! Each fault that the simulator can inject, as an application's own test would use it.

use std::sync::Arc;
use std::time::Duration;

use cuda_134::sim::{Machine, Simulator};
use cuda_134::{Device, Driver, Endpoint, ErrorKind, Peer, Result, Transport};

use crate::rig::{self, assert_says, gb200};

/// The application: it puts `values` from one GPU to another, and reads them back there.
fn send(values: &[u32], from: &Device, to: &Device) -> Result<Vec<u32>> {
    let (inbox, stream) = (Endpoint::new(to, values.len())?, from.stream()?);
    stream.put(stream.upload(values)?, inbox.connect(from)?)?;
    stream.synchronize()?;
    to.stream()?.download(inbox.local())
}

#[test]
fn the_nth_call_fails_and_a_retry_works() {
    rig::pair(gb200(), |simulator, a, b| {
        simulator.fail_any_call(3, 802);
        let error = send(&[1], &a, &b).unwrap_err();
        assert!(error.to_string().contains(simulator.failed_calls()[0]));
        assert!(error.is_retryable());
        assert_eq!(send(&[1], &a, &b)?, [1]);
        Ok(())
    });
}

#[test]
fn rubin_reports_a_link_error_and_blackwell_loses_the_data_silently() {
    let (values, mut losses) = ([7; 64], 0);
    for seed in 0..8 {
        rig::pair(Machine::rubin().seed(seed), |simulator, a, b| {
            simulator.fail_next_transfer();
            assert_says(send(&values, &a, &b), &["put from GPU 0"]);
            Ok(())
        });
        rig::pair(Machine::gb200().seed(seed), |simulator, a, b| {
            simulator.fail_next_transfer();
            losses += usize::from(send(&values, &a, &b)? != values);
            assert_eq!(send(&values, &a, &b)?, values);
            Ok(())
        });
    }
    // The seed decides how much is lost.
    assert_ne!(losses, 0);
}

#[test]
fn a_dead_peer_never_signals_and_a_put_to_it_faults() -> Result<()> {
    let simulator = Simulator::new(&gb200())?;
    let process = Arc::new(simulator.process()?);
    let (a, b) = (
        Driver::on_simulator(&simulator)?.device(0)?,
        Driver::of_process(Arc::clone(&process))?.device(1)?,
    );
    let (ours, theirs) = (Endpoint::<u32>::new(&a, 4)?, Endpoint::<u32>::new(&b, 4)?);
    // SAFETY: the test breaks the promise that both endpoints stay, which the simulator catches.
    let (there, back) = unsafe {
        (
            Peer::<u32>::import(&a, &theirs.ticket()?)?,
            Peer::<u32>::import(&b, &ours.ticket()?)?,
        )
    };
    let (stream, victim) = (a.stream()?, b.stream()?);
    let pause = simulator.pause();
    victim.signal(back.signal(0)?)?;
    process.kill();
    drop(pause);
    assert_says(victim.synchronize(), &["CUDA_ERROR_DEINITIALIZED"]);

    stream.set_deadline(Duration::from_millis(2));
    stream.wait_signal(ours.signal(0)?, 1)?;
    assert_says(stream.synchronize(), &["waited 2ms for a signal"]);
    assert_eq!(simulator.violations(), []);

    stream.put(ours.local(), &there)?;
    assert_says(stream.synchronize(), &["a kernel has faulted"]);
    assert_eq!(simulator.violations()[0].rule(), "fabric-unbound-range");
    Ok(())
}

#[test]
fn an_endpoint_that_is_never_ready_misses_its_deadline() {
    rig::pair(gb200(), |simulator, _, b| {
        simulator.stall_endpoints(true);
        let builder = Endpoint::<u32>::builder(&b, 1).deadline(Duration::from_millis(2));
        let error = builder.build().unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::NotReady { .. }));
        Ok(())
    });
}

#[test]
fn without_imex_one_process_works_and_no_ticket_is_given() {
    rig::pair(gb200().imex(false), |_, a, b| {
        assert_eq!(send(&[1], &a, &b)?, [1]);
        assert_says(Endpoint::<u32>::new(&b, 1)?.ticket(), &["IMEX"]);
        Ok(())
    });
}

#[test]
fn split_cliques_connect_only_within_each() {
    rig::on(Machine::gb200().cliques(&[1, 1, 2, 2]), |_, driver| {
        let inbox = Endpoint::<u32>::new(&driver.device(3)?, 1)?;
        let near = inbox.connect(&driver.device(2)?)?;
        assert_eq!(near.transport(), Transport::Fabric);
        assert_says(inbox.connect(&driver.device(0)?), &["clique"]);
        Ok(())
    });
}
