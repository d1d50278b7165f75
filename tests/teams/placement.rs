//! Ranks that a launcher has placed badly: blind to each other's GPUs, or two on one GPU.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use cuda_134::sim::{Machine, Simulator};
use cuda_134::{
    Driver, Endpoint, LaunchConfig, Result, StreamStatus, Sum, Team, Threads, Transport, Value,
};
use cuda_134_collectives::Collectives;
use harness::{mentions, ranks};

use crate::header::module;
use crate::windows::exchange;

/// Runs a team with a process for each of `visible`, which uses the first GPU in that list.
fn seeing(machine: Machine, visible: &[&str], rank: impl Fn(&Team) -> Result<()> + Sync) {
    seeing_on(&Simulator::new(&machine).unwrap(), visible, rank);
}

fn seeing_on(simulator: &Simulator, visible: &[&str], rank: impl Fn(&Team) -> Result<()> + Sync) {
    let run = |list: &str, bootstrap: Threads| {
        let process = Arc::new(simulator.process_with_visible_devices(list)?);
        let device = Driver::on_process(process)?.device(0)?;
        let team = Team::with_deadline(&device, bootstrap, ranks::patient())?;
        rank(&team)?;
        team.close()
    };
    thread::scope(|scope| {
        for (list, bootstrap) in visible.iter().zip(Threads::group(visible.len())) {
            scope.spawn(|| run(list, bootstrap).unwrap());
        }
    });
    simulator.assert_clean();
}

const REMEDY: &[&str] = &["not visible", "CUDA_VISIBLE_DEVICES", "IMEX"];

#[test]
fn without_imex_a_team_of_blind_ranks_forms_and_says_what_cannot_work() {
    for machine in [Machine::gh200(), Machine::gb200().imex(false)] {
        seeing(machine, &["0", "1"], |team| {
            let (device, me) = (team.device(), team.rank());
            assert_eq!(team.all_gather(&[me])?, [0, 1]);
            let (reversed, alone) = (team.split(0, 1 - me)?, team.split(me, 0)?);
            assert_eq!(reversed.all_gather(&[me])?, [1, 0]);
            device.stream()?.barrier(&alone)?;
            reversed.close().and(alone.close())?;

            let (stream, window) = (device.stream()?, team.window::<u32>(1)?);
            let (data, peer) = (stream.upload(&[me as u32])?, window.peer(1 - me)?);
            stream.put(&data, peer)?;
            stream.synchronize()?;
            team.all_gather::<u8>(&[])?;
            assert_eq!(stream.download(window.local())?, [1 - me as u32]);

            let kernel = module(device)?.kernel("gather_by_block")?;
            let arguments = (StreamStatus, team, &window, Value([0; 6]), &data, &data);
            for outcome in [
                team.window_builder::<u8>(1).signals(1).build().map(drop),
                stream.barrier(team),
                stream.signal(peer.signal(0)?),
                stream.reduce(Sum, &data, peer),
                // SAFETY: the types are the kernel's, and it has nothing to move.
                unsafe { stream.launch(&kernel, LaunchConfig::new(1, 1), arguments) },
                Collectives::new(team, 1024).map(drop),
            ] {
                assert_fails!(outcome => Unsupported { reason: mentions(REMEDY) });
            }
            window.close()
        });
    }
}

#[test]
fn a_rank_that_sees_all_is_refused_a_barrier_too_and_hears_who_is_blind() {
    seeing(Machine::gh200(), &["0,1,2", "1,0", "2,1,0"], |team| {
        let reason = mentions(&["GPU of rank 2", "process of rank 1"]);
        assert_fails!(team.device().stream()?.barrier(team) => Unsupported { reason });
        Ok(())
    });
}

#[test]
fn a_driver_that_refuses_to_map_a_hidden_gpus_memory_gets_the_same_advice() {
    let simulator = Simulator::new(&Machine::gh200()).unwrap();
    simulator.fail_call("cuMemImportFromShareableHandle", 0, 101);
    seeing_on(&simulator, &["0", "1"], |team| {
        let error = team.window::<u8>(1).unwrap_err().to_string();
        assert!(REMEDY.iter().all(|words| error.contains(words)), "{error}");
        Ok(())
    });
}

#[test]
fn with_imex_ranks_need_not_see_each_other() {
    for (machine, transport) in [
        (Machine::gb200(), Transport::Fabric),
        (Machine::gh200().imex(true), Transport::Mapped),
    ] {
        seeing(machine, &["0", "1"], |team| {
            let window = team.window::<u8>(1)?;
            assert_eq!(window.peer(1 - team.rank())?.transport(), transport);
            exchange(team)
        });
    }
}

#[test]
fn every_timeout_warns_of_ranks_that_share_a_gpu_while_their_team_lives() {
    const SHORT: Duration = Duration::from_millis(2);
    for (gpus, shared_gpu) in [(2, Some([0, 2])), (3, None)] {
        ranks::clean(Machine::gb200().gpus(gpus), &[0, 0, 0], |mut rank| {
            if rank.index == 1 {
                // The rounds of the team, and of its collectives.
                rank.bootstrap.hurry_after(8, SHORT);
            }
            let (meeting, team) = (rank.meeting, rank.join()?);
            let collectives = Collectives::builder(&team, 64).multicast(false).build()?;
            if team.rank() == 1 {
                let (device, warns) = (team.device().clone(), shared_gpu.is_some());
                let (stream, inbox) = (device.stream()?, Endpoint::<u8>::new(&device, 1)?);
                let (input, output) = (device.alloc::<u32>(1)?, device.alloc::<u32>(1)?);
                let words = "ranks 0 and 2 of a team share one GPU";
                stream.set_deadline(SHORT);
                let waits: [&dyn Fn() -> Result<()>; 3] = [
                    &|| stream.wait_signal(inbox.signal(0)?, 1),
                    &|| stream.barrier(&team),
                    &|| collectives.all_reduce(&stream, Sum, &input, &output),
                ];
                for wait in waits {
                    wait()?;
                    let error = assert_fails!(stream.synchronize() => Timeout { shared_gpu });
                    assert_eq!(error.to_string().contains(words), warns, "{error}");
                }
                let future = inbox.signal(0)?.reached(1).deadline(SHORT);
                let runtime = tokio::runtime::Builder::new_current_thread().build();
                assert_fails!(runtime.unwrap().block_on(future) => Expired { shared_gpu });
                let kind = io::ErrorKind::TimedOut;
                let error = assert_fails!(team.all_gather(&[0]) => Bootstrap { kind });
                assert_eq!(error.to_string().contains(words), warns, "{error}");

                drop((collectives, team));
                stream.wait_signal(inbox.signal(0)?, 1)?;
                assert_fails!(stream.synchronize() => Timeout { shared_gpu: None });
            }
            meeting.wait();
            Ok(())
        });
    }
}
