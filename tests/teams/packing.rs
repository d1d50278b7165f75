//! More windows than there are ids for: the later ones share a logical endpoint on each rank.

use cuda_134::sim::Machine;
use cuda_134::{Result, Stream, Sum, Team, Transport, Window};
use cuda_134_collectives::Collectives;
use harness::ranks;

use crate::windows::{LAYOUTS, exchange};

/// With four ranks, enough for the barrier and a window to have their own, in any layout.
const IDS: u32 = 56;

/// A machine on which every window is packed, the barrier's too.
fn scarce() -> Machine {
    Machine::gb200().endpoint_ids(16)
}

/// Sends a mark of its own into each window of the next rank, and then checks what each has got.
fn ring(team: &Team, stream: &Stream, windows: &[Window<u64>]) -> Result<()> {
    let (me, size) = (team.rank(), team.size());
    let mark = |rank: usize, index: usize| (index * size + rank + 1) as u64;
    for (index, window) in windows.iter().enumerate() {
        let next = window.peer((me + 1) % size)?;
        assert_eq!(next.transport(), Transport::Fabric);
        let data = stream.upload(&[mark(me, index); 2])?;
        stream.put_signal(&data, next, next.signal(0)?)?;
    }
    for (index, window) in windows.iter().enumerate() {
        stream.wait_next(window.signal(0)?, 1)?;
        let expected = mark((me + size - 1) % size, index);
        assert_eq!(stream.download(window.local())?, [expected; 2]);
    }
    stream.barrier(team)
}

fn windows(team: &Team, count: usize) -> Result<Vec<Window<u64>>> {
    (0..count).map(|_| team.window(2)).collect()
}

#[test]
fn a_team_holds_more_windows_than_ids_and_leaves_some_for_multicast() {
    for processes in LAYOUTS {
        let simulator = ranks::clean(Machine::gb200().endpoint_ids(IDS), processes, |rank| {
            let team = rank.join()?;
            let (stream, other) = (team.device().stream()?, (team.rank() + 1) % 4);
            let all = windows(&team, IDS as usize + 1)?;
            ring(&team, &stream, &all)?;
            assert!(all[0].peer(other)?.id().is_some());
            assert_eq!(all[IDS as usize].peer(other)?.id(), None);
            team.multicast::<u8>(1)?.close()?;

            // Once the windows have given their ids back, new ones have their own again.
            stream.synchronize()?;
            all.into_iter().try_for_each(Window::close)?;
            // The first still goes by the ranks' word that ids were scarce.
            team.all_gather::<u8>(&[])?;
            team.window::<u8>(1)?.close()?;
            team.all_gather::<u8>(&[])?;
            let again = windows(&team, 1)?;
            assert!(again[0].peer(other)?.id().is_some());
            team.close()
        });
        assert!(simulator.calls_to("cuLogicalEndpointImport") <= 4 * u64::from(IDS));
    }
}

#[test]
fn a_window_gives_ids_that_are_base_plus_rank_or_none_at_all() {
    ranks::clean(Machine::gb200().endpoint_ids(40), &[0, 1, 2, 3], |rank| {
        let team = rank.join()?;
        // So that one rank packs a window earlier than the others.
        let hoard = (team.rank() == 1).then(|| team.device().reserve_ids(4));
        let _hoard = hoard.transpose()?;
        let mut have_ids = Vec::new();
        for window in &windows(&team, 4)? {
            let mut bases = Vec::new();
            for other in (0..4).filter(|other| *other != team.rank()) {
                let id = window.peer(other)?.id();
                bases.push(id.map(|id| i64::from(id) - other as i64));
            }
            assert_eq!(bases, [bases[0]; 3]);
            have_ids.push(bases[0].is_some());
        }
        assert_eq!(have_ids, [true, false, false, false]);
        team.close()
    });
}

#[test]
fn a_closed_windows_range_is_used_again_and_nothing_of_the_old_one_reaches_it() {
    // Each pack holds four windows, and there are ids for two packs.
    let machine = Machine::gb200().endpoint_ids(4).max_endpoint_size(8 << 20);
    ranks::clean(machine, &[0, 1], |rank| {
        let team = rank.join()?;
        let (stream, mut all) = (team.device().stream()?, windows(&team, 7)?);
        assert!(team.window::<u64>(2).is_err());
        for index in [1, 5, 0] {
            let mut batch = team.device().batch();
            batch.signal(all[index].peer(1 - team.rank())?.signal(0)?)?;
            let batch = batch.build()?;
            all.remove(index).close()?;
            all.push(team.window(2)?);
            assert_eq!(stream.download(all[6].local())?, [0; 2]);
            assert!(matches!(
                stream.run(&batch).unwrap_err().kind(),
                cuda_134::ErrorKind::Closed
            ));
            stream.barrier(&team)?;
            ring(&team, &stream, &all)?;
        }
        team.close()
    });
}

#[test]
fn one_rank_that_is_short_of_ids_makes_all_pack() {
    ranks::clean(Machine::gb200(), &[0, 1], |rank| {
        let team = rank.join()?;
        let hoard = (team.rank() == 1).then(|| team.device().reserve_ids(2040));
        let _hoard = hoard.transpose()?;
        ring(&team, &team.device().stream()?, &windows(&team, 10)?)?;
        team.close()
    });
}

#[test]
fn ids_are_left_for_the_packs_of_all_the_ranks_in_a_process() {
    // Each of a process's 12 ranks imports the packs of the 12 others.
    let (machine, processes) = (Machine::gb200().gpus(24), [[0; 12], [1; 12]]);
    ranks::clean(
        machine.endpoint_ids(300),
        processes.as_flattened(),
        |rank| {
            let team = rank.join()?;
            windows(&team, 2)?;
            team.close()
        },
    );
}

#[test]
fn packed_windows_keep_their_options_and_serve_every_kind_of_work() {
    ranks::clean(scarce(), &[0, 1], |rank| {
        let team = rank.join()?;
        let (device, me) = (team.device(), team.rank());
        let (stream, len) = (device.stream()?, device.endpoint_limits()?.alignment() / 8);
        exchange(&team)?;

        let (memory, builder) = (device.alloc_bindable(len)?, || {
            team.window_builder::<u64>(len)
        });
        let data = stream.upload(&[5_u64, 6, 7])?;
        for builder in [
            builder().memory(&memory),
            builder().counted_operations(false),
            builder().locality_domain(1),
        ] {
            let window = builder.build()?;
            let (peer, back) = (window.peer(1 - me)?, device.alloc::<u64>(3)?);
            let tail = peer.slice(len - 3..)?;
            stream.put(&data, tail)?;
            stream.reduce_signal(Sum, &data, tail, peer.signal(3)?)?;
            stream.get(tail, &back)?;
            stream.wait_signal(window.signal(3)?, 1)?;
            assert_eq!(stream.download(&back)?, [10, 12, 14]);
            assert_eq!(
                stream.download(window.local().slice(len - 3..)?)?,
                [10, 12, 14]
            );
        }

        // Its kernels are on the device header.
        let collectives = Collectives::builder(&team, 4096)
            .one_hop_up_to(64)
            .build()?;
        for len in [3, 300] {
            let (input, output) = (
                stream.upload(&vec![me as u64 + 1; len])?,
                device.alloc(len)?,
            );
            collectives.all_reduce(&stream, Sum, &input, &output)?;
            assert_eq!(stream.download(&output)?, vec![3_u64; len]);
        }
        team.close()
    });
}

#[test]
fn windows_come_and_go_in_a_pack_while_another_in_it_is_in_use() {
    ranks::clean(scarce(), &[0, 1], |rank| {
        let team = rank.join()?;
        let (stream, other) = (team.device().stream()?, 1 - team.rank());
        let mut idle = team.window::<u64>(2)?;
        let (data, one) = (team.window::<u64>(2)?, stream.upload(&[1_u64; 2])?);
        for _ in 0..3 {
            let peer = data.peer(other)?;
            stream.reduce_signal(Sum, &one, peer, peer.signal(1)?)?;
            idle.close()?;
            idle = team.window(2)?;
        }
        stream.wait_signal(data.signal(1)?, 3)?;
        assert_eq!(stream.download(data.local())?, [3; 2]);
        assert_eq!(stream.download(idle.local())?, [0; 2]);
        team.close()
    });
}

#[test]
fn the_copy_engines_tell_packed_windows_apart() {
    ranks::clean(scarce().driver(13050), &[0, 1], |rank| {
        let team = rank.join()?;
        let (stream, all) = (team.device().stream()?, windows(&team, 2)?);
        let data = [stream.upload(&[1, 2])?, stream.upload(&[3, 4])?];
        let other = 1 - team.rank();
        let (one, two) = (all[0].peer(other)?, all[1].peer(other)?);
        stream.copy_many_to_peers(&[(&data[0], one), (&data[1], two)])?;
        stream.barrier(&team)?;
        assert_eq!(stream.download(all[0].local())?, [1, 2]);
        assert_eq!(stream.download(all[1].local())?, [3, 4]);
        team.close()
    });
}

#[test]
fn memory_that_fails_to_unbind_from_a_pack_is_neither_freed_nor_bound_over() {
    ranks::leaky(scarce(), &[0], |rank| {
        let simulator = rank.simulator();
        let team = rank.join()?;
        let (window, frees) = (team.window::<u8>(1)?, simulator.calls_to("cuMemRelease"));
        simulator.fail_call("cuLogicalEndpointUnbind", 0, 999);
        assert_fails!(window.close() => Driver { function: "cuLogicalEndpointUnbind" });
        assert_eq!(simulator.calls_to("cuMemRelease"), frees);
        team.window::<u8>(1)?.close()?;
        team.close()
    });
}
