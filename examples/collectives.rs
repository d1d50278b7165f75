//! Runs each collective on a small and a large message, replays one from a graph, and splits the team.
//!
//! `cargo run --release --example collectives`, with a thread for each GPU; or as one process for each
//! rank, with `srun -n 4 target/release/examples/collectives`, or under `mpirun` or `torchrun --no-python`.
#![forbid(unsafe_code)]

mod common;
#[path = "common/ranks.rs"]
mod ranks;

use std::process::ExitCode;

use common::{Result, check};
use cuda_134::{DeviceBuffer, Stream, Team};
use cuda_134_collectives::{Collectives, Max, Sum};

/// The elements that a rank has for each other rank, in a small message and in a large one.
const PARTS: [usize; 2] = [3, 5_001];
/// Lower than the default, so that a message that is quick to simulate counts as large.
const ONE_HOP_BYTES: usize = 4 << 10;
const REPLAYS: usize = 3;

fn main() -> ExitCode {
    common::run(|driver| ranks::run(driver, rank))
}

/// Element `i` of a rank's input. They are whole numbers, so that a sum is exact.
fn value(rank: usize, i: usize) -> f32 {
    ((i * 7 + rank * 131) % 1_000) as f32
}

fn rank(team: &Team) -> Result {
    let rank = Rank {
        team,
        stream: team.device().stream()?,
        collectives: Collectives::builder(team, 1 << 20)
            .one_hop_up_to(ONE_HOP_BYTES)
            .build()?,
    };
    for part in PARTS {
        rank.reduce(part)?;
        rank.copy(part)?;
        rank.all_to_all(part)?;
    }
    rank.replay()?;
    rank.split()?;

    // It is a collective, so rank 0 gets past it only if every rank's checks have passed.
    rank.collectives.close()?;
    if team.rank() == 0 {
        println!(
            "ok: {} rank(s) ran five collectives, small and large, and replayed one {REPLAYS} times",
            team.size()
        );
    }
    Ok(())
}

/// What one rank's checks share.
struct Rank<'a> {
    team: &'a Team,
    stream: Stream,
    collectives: Collectives,
}

impl Rank<'_> {
    fn input(&self, len: usize) -> Result<DeviceBuffer<f32>> {
        let values: Vec<_> = (0..len).map(|i| value(self.team.rank(), i)).collect();
        Ok(self.stream.upload(&values)?)
    }

    fn reduce(&self, part: usize) -> Result {
        let (stream, me, ranks) = (&self.stream, self.team.rank(), self.team.size());
        let sum = |i| (0..ranks).map(|rank| value(rank, i)).sum();
        let (data, own) = (self.input(ranks * part)?, self.team.device().alloc(part)?);

        self.collectives.reduce_scatter(stream, Sum, &data, &own)?;
        self.collectives.all_reduce(stream, Sum, &data, &data)?;
        check("reduce-scatter", &stream.download(&own)?, |i| {
            sum(me * part + i)
        })?;
        check("all-reduce", &stream.download(&data)?, sum)
    }

    fn copy(&self, part: usize) -> Result {
        let (stream, ranks) = (&self.stream, self.team.size());
        let (data, all) = (self.input(part)?, self.team.device().alloc(ranks * part)?);
        let root = ranks - 1;

        self.collectives.all_gather(stream, &data, &all)?;
        self.collectives.broadcast(stream, root, &data)?;
        check("all-gather", &stream.download(&all)?, |i| {
            value(i / part, i % part)
        })?;
        check("broadcast", &stream.download(&data)?, |i| value(root, i))
    }

    /// Each pair of ranks has its own count, which the receiver learns from the collective.
    fn all_to_all(&self, part: usize) -> Result {
        let (stream, me, ranks) = (&self.stream, self.team.rank(), self.team.size());
        let count = |from: usize, to: usize| part - (from + 2 * to) % 4;
        let counts: Vec<_> = (0..ranks).map(|to| count(me, to) as u32).collect();
        let (input, counts) = (self.input(ranks * part)?, stream.upload(&counts)?);
        let device = self.team.device();
        let (output, received) = (device.alloc(ranks * part)?, device.alloc(ranks)?);

        (self.collectives).all_to_all(stream, &input, &counts, &output, &received)?;
        let mut expected = Vec::new();
        for from in 0..ranks {
            let start: usize = (0..me).map(|to| count(from, to)).sum();
            expected.extend((start..start + count(from, me)).map(|i| value(from, i)));
        }
        check(
            "all-to-all's counts",
            &stream.download(&received)?,
            |from| count(from, me) as u32,
        )?;
        check(
            "all-to-all",
            &stream.download(&output)?[..expected.len()],
            |i| expected[i],
        )
    }

    /// A solver's test for convergence: the largest residual of any rank, at one driver call a step.
    fn replay(&self) -> Result {
        let (stream, me, ranks) = (&self.stream, self.team.rank(), self.team.size());
        let residual = |rank: usize, step: usize| 1.0 / (1 + step + (rank + step) % ranks) as f64;
        let largest = self.team.device().alloc::<f64>(1)?;
        let graph = stream
            .capture(|stream| self.collectives.all_reduce(stream, Max, &largest, &largest))?;
        for step in 0..REPLAYS {
            stream.copy(stream.upload(&[residual(me, step)])?, &largest)?;
            stream.replay(&graph)?;
            let expected = (0..ranks)
                .map(|rank| residual(rank, step))
                .fold(0.0, f64::max);
            check(
                "the replayed all-reduce",
                &stream.download(&largest)?,
                |_| expected,
            )?;
        }
        Ok(())
    }

    /// The even ranks make a team of their own, and so do the odd ones. Each sums its ranks' numbers.
    fn split(&self) -> Result {
        let (stream, me, ranks) = (&self.stream, self.team.rank(), self.team.size());
        let half = self.team.split(me % 2, me)?;
        let (collectives, sum) = (Collectives::new(&half, 8)?, stream.upload(&[me as u64])?);
        collectives.all_reduce(stream, Sum, &sum, &sum)?;
        check("the all-reduce of a half", &stream.download(&sum)?, |_| {
            (me % 2..ranks).step_by(2).sum::<usize>() as u64
        })?;
        collectives.close()?;
        Ok(half.close()?)
    }
}
