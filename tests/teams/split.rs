//! Teams that are divided into teams.

use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cuda_134::sim::Machine;
use cuda_134::{Bootstrap, Team};
use harness::{mentions, ranks};

use crate::windows::{LAYOUTS, exchange};

#[portable]
fn parts_are_ordered_by_key_and_then_by_rank_and_outlive_their_team() {
    for processes in LAYOUTS {
        let test = |rank: ranks::Rank| {
            let team = rank.join()?;
            let (me, all) = (team.rank(), 0..team.size());
            let row = team.split(me / 2, 0)?;
            let column = team.split(usize::MAX - me % 2, usize::MAX - me)?;
            let alone = column.split(me, 0)?;
            team.close()?;

            let in_row = Vec::from_iter(all.clone().filter(|other| other / 2 == me / 2));
            let in_column = Vec::from_iter(all.rev().filter(|other| other % 2 == me % 2));
            for (part, ranks) in [(row, in_row), (column, in_column), (alone, vec![me])] {
                assert_eq!(part.all_gather(&[me])?, ranks);
                assert_eq!((ranks[part.rank()], part.size()), (me, ranks.len()));
                exchange(&part)?;
                part.close()?;
            }
            Ok(())
        };
        match harness::on_driver() {
            true => ranks::portable(Machine::gb200(), processes, test),
            false => drop(ranks::clean(Machine::gb200(), processes, test)),
        }
    }
}

#[test]
fn one_part_works_and_fails_while_the_other_makes_no_call() {
    for processes in &LAYOUTS[..2] {
        ranks::leaky(Machine::gb200(), processes, |rank| {
            let (meeting, team) = (rank.meeting, rank.join()?);
            let part = team.split(team.rank() / 2, 0)?;
            if team.rank() < 2 {
                part.window::<u8>(1)?.close()?;
                assert_fails!(part.window::<u8>(part.rank()) => Mismatch);
            }
            meeting.wait();
            if team.rank() >= 2 {
                part.multicast::<u8>(1)?.close()?;
                part.close()?;
            }
            team.window::<u8>(1)?.close()?;
            team.close()
        });
    }
}

#[test]
fn a_rank_that_leaves_a_part_is_named_by_its_rank_there() {
    ranks::leaky(Machine::gb200(), &[0, 1, 2], |rank| {
        let team = rank.join()?;
        let part = team.split(team.rank().min(1), 0)?;
        if team.rank() == 1 {
            assert_fails!(part.all_gather(&[0]) => Bootstrap { cause: mentions(&["rank 1"]) });
        }
        drop(part);
        team.close()
    });
}

#[test]
fn a_part_that_does_not_meet_says_that_it_is_a_part() {
    /// It fails once a round has brought it the invitation of a split.
    struct Leaves(ranks::Counting);

    // SAFETY: it passes everything on, or fails.
    unsafe impl Bootstrap for Leaves {
        fn rank(&self) -> usize {
            self.0.rank()
        }

        fn size(&self) -> usize {
            self.0.size()
        }

        unsafe fn all_gather(
            &mut self,
            mine: &[u8],
            all: &mut [u8],
            _: Duration,
        ) -> io::Result<()> {
            // SAFETY: the bytes are the caller's.
            unsafe { self.0.all_gather(mine, all, ranks::patient()) }?;
            match (self.rank(), self.0.rounds.load(Ordering::Relaxed)) {
                (1, 8) => Err(io::Error::other("it leaves")),
                _ => Ok(()),
            }
        }
    }

    // With no fabric, the short deadline is that of the part's meeting alone.
    ranks::leaky(Machine::gh200().imex(true), &[0, 1], |rank| {
        let team = Team::with_deadline(
            &rank.device,
            Leaves(rank.bootstrap),
            Duration::from_millis(50),
        )?;
        let words = [
            ["a part of a split", "rank 1 did not come"],
            ["splitting", "it leaves"],
        ];
        let error = team.split(0, 0).unwrap_err().to_string();
        assert_eq!(mentions(&words[team.rank()]), error);
        Ok(())
    });
}

#[test]
fn a_rank_that_calls_something_else_is_a_mismatch() {
    ranks::clean(Machine::gb200(), &[0, 0], |rank| {
        let (team, words) = (rank.join()?, mentions(&["splitting"]));
        match team.rank() {
            0 => assert_fails!(team.split(0, 0) => Mismatch { ours: words }),
            _ => assert_fails!(team.close() => Mismatch { theirs: words }),
        };
        Ok(())
    });
}
