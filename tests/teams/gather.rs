//! The all-gather of plain values on the host.

use bytemuck::{Pod, Zeroable};
use cuda_134::sim::Machine;
use harness::{mentions, ranks};

#[portable]
fn values_of_any_length_come_back_in_rank_order() {
    ranks::sharing_gpus(Machine::gb200(), &[0, 1, 0], |rank| {
        let team = rank.join()?;
        // The middle one is as long as a round's own message.
        for len in [0, 1, 128, 1001] {
            let mine: Vec<u32> = (0..len).map(|i| team.rank() as u32 * len + i).collect();
            assert_eq!(team.all_gather(&mine)?, Vec::from_iter(0..3 * len));
        }
        assert_eq!(team.all_gather(&[(); 5])?.len(), 15);
        assert_eq!(team.all_gather(&[[team.rank() as u8; 3]])?[2], [2; 3]);
        team.close()
    });
}

#[test]
fn past_the_limit_every_rank_is_refused_and_the_team_stays_usable() {
    ranks::clean(Machine::gb200(), &[0, 0], |rank| {
        let team = rank.join()?;
        let blocks = vec![[team.rank() as u8; 4096]; 2049];
        assert_fails!(team.all_gather(&blocks) => TooLarge { len: 4098, limit: 16 << 20 });
        assert_fails!(team.all_gather(&[(); usize::MAX]) => TooLarge { len: usize::MAX });
        let all = team.all_gather(&blocks[1..])?;
        assert_eq!((all.len(), all[2047][4095], all[2048][0]), (4096, 0, 1));
        team.close()
    });
}

#[test]
fn another_length_or_element_size_is_a_mismatch_on_every_rank() {
    for same_bytes in [false, true] {
        ranks::clean(Machine::gb200(), &[0, 0], |rank| {
            let team = rank.join()?;
            let outcome = match (team.rank(), same_bytes) {
                (0, _) => team.all_gather(&[0_u32; 2]).map(drop),
                (_, false) => team.all_gather(&[0_u32; 3]).map(drop),
                (_, true) => team.all_gather(&[0_u64]).map(drop),
            };
            assert_fails!(outcome => Mismatch { rank: 1 - team.rank() });
            let cause = mentions(&["2 values of 4 bytes"]);
            assert_fails!(team.all_gather(&[0_u8]) => Poisoned { cause });
            Ok(())
        });
    }
}

/// A rank that unwound between the two rounds would take the others' values for a team's message.
#[test]
fn no_code_of_the_element_type_runs_between_the_rounds() {
    #[derive(Copy, Pod, Zeroable)]
    #[repr(transparent)]
    struct Unclonable(u8);

    #[expect(clippy::non_canonical_clone_impl, reason = "safe code may have one")]
    impl Clone for Unclonable {
        fn clone(&self) -> Self {
            panic!("an all-gather has cloned an element");
        }
    }

    ranks::clean(Machine::gb200(), &[0, 0], |rank| {
        let team = rank.join()?;
        let all = team.all_gather(&[Unclonable(team.rank() as u8)])?;
        assert_eq!(bytemuck::cast_slice::<_, u8>(&all), [0, 1]);
        team.close()
    });
}

#[portable]
fn uneven_values_come_back_by_rank_and_too_many_on_one_are_refused_on_all() {
    ranks::sharing_gpus(Machine::gb200(), &[0, 1, 0], |rank| {
        let team = rank.join()?;
        for lens in [[0, 0, 0], [3, 0, 700], [1, 2, 1]] {
            let of = |rank: usize| Vec::from_iter((0..lens[rank]).map(|i| (i * 3 + rank) as u16));
            assert_eq!(team.all_gather_uneven(&of(team.rank()))?, [0, 1, 2].map(of));
        }
        // The first is too much only for three ranks, and the second even for one.
        for len in [6 << 20, usize::MAX] {
            let own = &[(); usize::MAX][..if team.rank() == 1 { len } else { 0 }];
            assert_fails!(team.all_gather_uneven(own) => TooLarge { limit: 16 << 20 });
        }
        team.close()
    });
}
