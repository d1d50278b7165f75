//! Collectives in graphs, under a cap, and on each kind of memory.

use std::time::Duration;

use cuda_134::sim::Machine;
use cuda_134::{DeviceBuffer, Local, Result, Stream};
use cuda_134_collectives::{Collectives, Max, Sum};
use harness::ranks;

use super::{machines, once, with};

#[portable]
fn replays_mix_with_eager_calls_and_read_new_counts() {
    for machine in machines() {
        ranks::portable(machine, &[0, 0, 1], |rank| {
            with(
                rank,
                16 << 10,
                |builder| builder.one_hop_up_to(64),
                |team, stream, c| {
                    let (device, me, ranks) = (team.device(), team.rank(), team.size());
                    let (small, large) = (device.alloc::<u64>(1)?, device.alloc::<u32>(3500)?);
                    let (sent, received) = (device.alloc(ranks)?, device.alloc(ranks)?);
                    let arrived = device.alloc::<u32>(8 * ranks)?;
                    let step = |s: &Stream| {
                        c.all_reduce(s, Max, &small, &small)?;
                        c.all_reduce(s, Sum, &large, &large)?;
                        c.all_to_all(s, &large, &sent, &arrived, &received)
                    };
                    let graph = stream.capture(step)?;
                    for round in 0..4 {
                        stream.fill(&small, (10 * round + me) as u64)?;
                        stream.fill(&large, round as u32 + 1)?;
                        stream.fill(&sent, (round + me) as u32)?;
                        match (round + me) % 3 {
                            0 => step(stream)?,
                            _ => stream.replay(&graph)?,
                        }
                        let sum = ((round + 1) * ranks) as u32;
                        let counts: Vec<_> = (0..ranks).map(|rank| (round + rank) as u32).collect();
                        let total = counts.iter().sum::<u32>() as usize;
                        assert_eq!(stream.download(&small)?, [(10 * round + ranks - 1) as u64]);
                        assert_eq!(stream.download(&large)?, [sum; 3500]);
                        assert_eq!(stream.download(&received)?, counts);
                        assert_eq!(stream.download(arrived.slice(..total)?)?, vec![sum; total]);
                    }
                    Ok(())
                },
            )
        });
    }
}

#[portable]
fn operands_may_be_pinned_managed_or_part_of_a_window() {
    for (machine, len) in machines().flat_map(|machine| [(machine.clone(), 5), (machine, 1500)]) {
        ranks::portable(machine, &[0, 0], |rank| {
            with(
                rank,
                4096,
                |builder| builder,
                |team, stream, c| {
                    let (device, ranks) = (team.device(), team.size() as u32);
                    let (pinned, managed) = (device.alloc_pinned(len)?, device.alloc_managed(len)?);
                    let window = team.window::<u32>(len)?;
                    let next = window.peer((team.rank() + 1) % team.size())?;
                    stream.put_signal(stream.upload(&vec![1; len])?, next, next.signal(0)?)?;
                    stream.wait_signal(window.signal(0)?, 1)?;
                    let chain = [
                        window.local(),
                        pinned.as_slice(),
                        managed.as_slice(),
                        window.local(),
                    ];
                    for pair in chain.windows(2) {
                        c.all_reduce(stream, Sum, pair[0], pair[1])?;
                    }
                    stream.barrier(team)?;
                    stream.get(next, &managed)?;
                    assert_eq!(stream.download(&managed)?, vec![ranks.pow(3); len]);
                    window.close()
                },
            )
        });
    }
}

#[test]
fn a_collective_keeps_to_the_streams_cap() {
    for (cap, len) in [(1, 4000), (3, 4000), (3, 20_000)] {
        ranks::clean(Machine::gb200(), &[0], |rank| {
            let simulator = rank.simulator();
            with(
                rank,
                80_000,
                |builder| builder.one_hop_up_to(16_000),
                |_, stream, c| {
                    let data = stream.upload(&vec![1_u32; len])?;
                    stream.set_max_multiprocessors(cap)?;
                    stream.synchronize()?;
                    simulator.take_counters();
                    c.all_reduce(stream, Sum, &data, &data)?;
                    stream.synchronize()?;
                    let counters = simulator.take_counters();
                    assert_eq!((counters.launches, counters.blocks), (1, cap.into()));
                    Ok(())
                },
            )
        });
    }
}

#[test]
fn any_max_bytes_serves_and_elements_may_be_empty_or_longer_than_a_slot() {
    for max_bytes in [0, usize::MAX] {
        ranks::clean(Machine::gb200(), &[0, 0], |rank| {
            with(
                rank,
                max_bytes,
                |builder| builder,
                |team, stream, c| {
                    let (device, me) = (team.device(), team.rank() as u64);
                    let nothing = device.alloc::<()>(6)?;
                    c.all_gather(stream, nothing.slice(..3)?, &nothing)?;

                    let tokens = stream.upload(&[[me; 1024], [me + 10; 1024]])?;
                    let (sent, received) = (stream.upload(&[1_u32; 2])?, device.alloc(2)?);
                    let arrived = device.alloc(2)?;
                    c.all_to_all(stream, &tokens, &sent, &arrived, &received)?;
                    let expected = [[10 * me; 1024], [10 * me + 1; 1024]];
                    assert_eq!(stream.download(&arrived)?, expected);
                    Ok(())
                },
            )
        });
    }
}

#[portable]
fn a_graph_outlives_its_collectives_and_keeps_them_from_closing() {
    ranks::portable(Machine::gb200(), &[0, 0], |rank| {
        let team = rank.join()?;
        let (stream, ranks) = (team.device().stream()?, team.size() as u32);
        let data = stream.upload(&[1_u32; 100])?;
        let [dropped, closed] = [64, 400].map(|bytes| Collectives::new(&team, bytes).unwrap());
        let graph = stream.capture(|s| {
            dropped.all_reduce(s, Sum, &data, &data)?;
            closed.all_reduce(s, Sum, &data, &data)
        })?;
        drop(dropped);
        assert_fails!(closed.close() => InGraph);
        stream.replay(&graph)?;
        assert_eq!(stream.download(&data)?, [ranks * ranks; 100]);
        drop(graph);
        team.close()
    });
}

#[test]
fn a_locality_domains_stream_takes_turns_with_the_gpus() {
    ranks::clean(Machine::gb200(), &[0, 0], |rank| {
        with(
            rank,
            16 << 10,
            |builder| builder.one_hop_up_to(0),
            |team, stream, c| {
                let domains = team.device().locality_domains()?;
                let data = stream.upload(&[1_u64; 2048])?;
                for stream in [domains[team.rank()].stream(), stream] {
                    c.all_reduce(stream, Sum, &data, &data)?;
                    stream.synchronize()?;
                }
                assert_eq!(stream.download(&data)?, [4; 2048]);
                Ok(())
            },
        )
    });
}

#[portable(Gpus(2))]
fn earlier_work_can_be_read_while_a_collective_waits_for_a_late_rank() {
    for (machine, len) in machines().flat_map(|machine| [(machine.clone(), 1), (machine, 100)]) {
        ranks::portable(machine, &[0, 0], |rank| {
            with(
                rank,
                4096,
                |builder| builder.one_hop_up_to(64),
                |team, stream, c| {
                    let earlier = team.device().alloc_pinned::<u32>(1)?;
                    let data = stream.upload(&vec![1_u32; len])?;
                    if team.rank() == 0 {
                        stream.fill(&earlier, 7)?;
                        c.all_reduce(stream, Sum, &data, &data)?;
                        assert_eq!(earlier.read()?[0], 7);
                    }
                    // Rank 1 starts only when rank 0 has read.
                    team.all_gather(&[0_u8])?;
                    if team.rank() == 1 {
                        c.all_reduce(stream, Sum, &data, &data)?;
                    }
                    assert_eq!(stream.download(&data)?, vec![2; len]);
                    Ok(())
                },
            )
        });
    }
}

/// A solver with one halo buffer relies on this.
#[portable(Gpus(2))]
fn no_collective_finishes_before_every_ranks_earlier_work() {
    type Call = fn(&Collectives, &Stream, [&DeviceBuffer<u32>; 4]) -> Result<()>;
    const CALLS: [Call; 5] = [
        |c, s, [all, ..]| c.all_reduce(s, Sum, all.slice(..0)?, all.slice(..0)?),
        |c, s, [all, part, ..]| c.reduce_scatter(s, Sum, all, part.slice(..1)?),
        |c, s, [all, part, ..]| c.all_gather(s, part.slice(..1)?, all),
        |c, s, [all, ..]| c.broadcast(s, 0, all),
        |c, s, [input, output, sent, received]| c.all_to_all(s, input, sent, output, received),
    ];
    for (call, one_hop) in CALLS.into_iter().flat_map(|call| [(call, 0), (call, 64)]) {
        once(Machine::gb200(), &[0, 0], |rank| {
            with(
                rank,
                64,
                |builder| builder.one_hop_up_to(one_hop),
                |team, stream, c| {
                    let zeros = || stream.upload(&[0_u32; 2]);
                    let operands = [zeros()?, zeros()?, zeros()?, zeros()?];
                    let window = team.window::<u8>(0)?;
                    // Rank 1's earlier work never ends but at its deadline, so rank 0 must time out too.
                    stream.set_deadline(Duration::from_millis(20));
                    if team.rank() == 1 {
                        stream.wait_signal(window.signal(0)?, 1)?;
                    }
                    call(c, stream, operands.each_ref())?;
                    assert_fails!(stream.synchronize() => Timeout);
                    window.close()
                },
            )
        });
    }
}
