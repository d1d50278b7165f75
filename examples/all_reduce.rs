//! Sums an array over all ranks, several times, with no host barrier between the rounds.
//!
//! `cargo run --release --example all_reduce`, with a thread for each GPU; or, built with
//! `--features mpi`, `mpirun -n 4 target/release/examples/all_reduce`.
#![forbid(unsafe_code)]

mod common;
#[path = "common/ranks.rs"]
mod ranks;

use std::ops::Range;
use std::process::ExitCode;

use common::{Result, check};
use cuda_134::{DeviceBuffer, ErrorKind, MulticastWindow, Stream, Sum, Team};

/// The elements that each rank sums. A float reduction takes whole 16-byte blocks.
const SHARD: usize = 50_000;
const ROUNDS: usize = 4;

fn main() -> ExitCode {
    common::run(|driver| ranks::run(driver, rank))
}

/// Whole numbers, so that the sum is exact in any order.
fn value(rank: usize, round: usize, i: usize) -> f32 {
    ((i * 7 + rank * 131 + round * 17) % 1_000) as f32
}

fn shard(rank: usize) -> Range<usize> {
    rank * SHARD..(rank + 1) * SHARD
}

fn rank(team: &Team) -> Result {
    let (stream, len) = (team.device().stream()?, team.size() * SHARD);
    let upload = |round| {
        stream.upload(
            &(0..len)
                .map(|i| value(team.rank(), round, i))
                .collect::<Vec<_>>(),
        )
    };
    let arrays = (0..ROUNDS)
        .map(upload)
        .collect::<cuda_134::Result<Vec<_>>>()?;

    // Every rank gets the same kind of error, so all fall back together.
    let method = match team.multicast(2 * len) {
        Ok(window) => {
            by_multicast(team, &stream, &window, &arrays)?;
            window.close()?;
            "multicast".to_owned()
        }
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::Unsupported { .. } | ErrorKind::MulticastExhausted { .. }
            ) =>
        {
            by_unicast(team, &stream, &arrays)?;
            format!("unicast, since {error}")
        }
        Err(error) => return Err(error.into()),
    };

    for (round, array) in arrays.iter().enumerate() {
        let sum = |i| (0..team.size()).map(|rank| value(rank, round, i)).sum();
        check(&format!("round {round}"), &stream.download(array)?, sum)?;
    }
    if team.rank() == 0 {
        println!(
            "{} rank(s), {ROUNDS} rounds of {len} floats, by {method}",
            team.size()
        );
    }
    println!("ok: rank {} matches the CPU", team.rank());
    Ok(())
}

/// Each rank pulls the sum of its shard out of all replicas, and broadcasts it.
fn by_multicast(
    team: &Team,
    stream: &Stream,
    window: &MulticastWindow<f32>,
    arrays: &[DeviceBuffer<f32>],
) -> Result {
    let (len, mine) = (window.len() / 2, shard(team.rank()));
    let (input, output) = window.local().split_at(len)?;
    let sum = team.device().alloc::<f32>(SHARD)?;
    for (round, array) in (1..).zip(arrays) {
        stream.copy(array, input)?;
        // Every input is in place, and every rank has taken the last round's output.
        stream.barrier(team)?;
        stream.pull_reduce(Sum, window.slice(mine.clone())?, &sum)?;
        stream.put_signal(
            &sum,
            window.slice(len..)?.slice(mine.clone())?,
            window.signal_all(0)?,
        )?;
        stream.wait_signal(window.signal(0)?, round * team.size() as u64)?;
        stream.copy(output, array)?;
    }
    Ok(())
}

/// Each rank adds shard `r` into rank `r`, and then puts its own finished shard to all.
fn by_unicast(team: &Team, stream: &Stream, arrays: &[DeviceBuffer<f32>]) -> Result {
    let len = team.size() * SHARD;
    let window = team.window::<f32>(len + SHARD)?;
    let (output, sum) = window.local().split_at(len)?;
    let input = team.device().alloc::<f32>(len)?;

    let (mut scatter, mut gather) = (team.device().batch(), team.device().batch());
    for rank in 0..team.size() {
        let peer = window.peer(rank)?;
        scatter.reduce_signal(
            Sum,
            input.slice(shard(rank))?,
            peer.slice(len..)?,
            peer.signal(0)?,
        )?;
        gather.put_signal(sum, peer.slice(shard(team.rank()))?, peer.signal(1)?)?;
    }
    let (scatter, gather) = (scatter.build()?, gather.build()?);

    for (round, array) in (1..).zip(arrays) {
        let arrivals = round * team.size() as u64;
        stream.copy(array, &input)?;
        stream.fill(sum, 0.0)?;
        // Every sum is zero, and every rank has taken the last round's output.
        stream.barrier(team)?;
        stream.run(&scatter)?;
        stream.wait_signal(window.signal(0)?, arrivals)?;
        stream.run(&gather)?;
        stream.wait_signal(window.signal(1)?, arrivals)?;
        stream.copy(output, array)?;
    }
    Ok(window.close()?)
}
