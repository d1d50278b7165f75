//! What still refers to a window when that closes: a lease, a future, a batch and a dropped graph.

use std::pin::Pin;
use std::task::{Context, Waker};

use cuda_134::Local;
use cuda_134::sim::Machine;
use cuda_134_collectives::{Collectives, Sum};
use harness::ranks;

/// With few ids, every window is packed.
fn machines() -> [Machine; 3] {
    let fabric = Machine::gb200();
    [fabric.clone(), fabric.endpoint_ids(16), Machine::gh200()]
}

#[test]
fn a_lease_keeps_its_contents_while_later_windows_come_and_go() {
    for machine in machines() {
        ranks::clean(machine, &[0, 1], |rank| {
            let team = rank.join()?;
            let (stream, other) = (team.device().stream()?, 1 - team.rank());
            let window = team.window::<u32>(4)?;
            let lease = window.local().cast::<u64>()?.lease()?;
            let mut reached = window.signal(1)?.reached(1);
            let context = &mut Context::from_waker(Waker::noop());
            assert!(Pin::new(&mut reached).poll(context).is_pending());

            let mut batch = team.device().batch();
            batch.put(stream.upload(&[7; 4])?, window.peer(other)?)?;
            let (batch, signal) = (batch.build()?, window.peer(other)?.signal(0)?);
            stream.replay(&stream.capture(|s| {
                s.run_signal(&batch, signal)?;
                s.wait_next(window.signal(0)?, 1)
            })?)?;
            window.close()?;
            assert_fails!(stream.capture(|s| s.run(&batch)) => Closed);

            let collectives = Collectives::new(&team, 64)?;
            collectives.all_reduce(&stream, Sum, &lease, &lease)?;
            team.close()?;
            assert_fails!(collectives.all_reduce(&stream, Sum, &lease, &lease) => Closed);
            assert_eq!(stream.download(lease.as_slice().cast::<u32>()?)?, [14; 4]);
            assert!(Pin::new(&mut reached).poll(context).is_pending());
            Ok(())
        });
    }
}

#[test]
fn a_multicast_windows_lease_and_future_are_closed_with_it() {
    for processes in [&[0, 0], &[0, 1]] {
        ranks::clean(Machine::gb200(), processes, |rank| {
            let team = rank.join()?;
            let (stream, window) = (team.device().stream()?, team.multicast::<u32>(4)?);
            let (lease, reached) = (window.local().lease()?, window.signal(0)?.reached(1));
            // One rank lets go at once, so the other's replica outlives the rest of the group.
            let kept = (team.rank() == 1).then_some((lease, reached));
            stream.put(stream.upload(&[1; 4])?, &window)?;
            window.close()?;
            team.close()?;
            if let Some((lease, reached)) = kept {
                assert_fails!(stream.fence(&lease) => Closed);
                let runtime = tokio::runtime::Builder::new_current_thread().build();
                assert_fails!(runtime.unwrap().block_on(reached) => Closed);
            }
            Ok(())
        });
    }
}
