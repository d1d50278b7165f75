//! Each GPU puts to the next, gets from the previous, and reduces into GPU 0.
//!
//! `cargo run --release --example ring`
#![forbid(unsafe_code)]

mod common;

use std::fmt::Debug;
use std::process::ExitCode;

use common::{Result, check};
use cuda_134::{DeviceBuffer, Driver, Endpoint, Pod, Reduction, Stream, Sum};

/// With a single GPU, this many ranks share it.
const RANKS_ON_ONE_GPU: usize = 3;

struct Rank<T: Pod> {
    stream: Stream,
    data: DeviceBuffer<T>,
    inbox: Endpoint<T>,
}

fn main() -> ExitCode {
    common::run(|driver| {
        ring::<f32>(driver, 4 << 20, 0)?;
        // An odd length, at an offset that shifts it against its source.
        ring::<u32>(driver, 250_003, 3)?;
        println!("ok: every result matches the CPU");
        Ok(())
    })
}

/// Moves `len` elements around the ring, to and from `offset` in each endpoint.
fn ring<T>(driver: &Driver, len: usize, offset: usize) -> Result
where
    T: Pod + Debug + PartialEq + From<u16> + std::iter::Sum,
    Sum: Reduction<T>,
{
    let gpus = driver.device_count();
    let count = if gpus == 1 { RANKS_ON_ONE_GPU } else { gpus };
    let before = |rank: usize| (rank + count - 1) % count;
    // Whole numbers, so that a float sum is exact in any order.
    let value = |rank: usize, i: usize| T::from(((i * 7 + rank * 1_000) % 65_521) as u16);

    let mut ranks = Vec::new();
    for rank in 0..count {
        let device = driver.device(rank % gpus)?;
        let stream = device.stream()?;
        let values: Vec<T> = (0..len).map(|i| value(rank, i)).collect();
        ranks.push(Rank {
            data: stream.upload(&values)?,
            inbox: Endpoint::new(&device, offset + len)?,
            stream,
        });
    }
    let total = Endpoint::<T>::new(&driver.device(0)?, offset + len)?;
    println!(
        "{len} x {}, {} bytes a transfer",
        std::any::type_name::<T>(),
        len * size_of::<T>()
    );

    for (rank, Rank { stream, data, .. }) in ranks.iter().enumerate() {
        let next = ranks[(rank + 1) % count].inbox.connect(stream.device())?;
        let root = total.connect(stream.device())?;
        stream.put(data, next.slice(offset..)?)?;
        stream.reduce(Sum, data, root.slice(offset..)?)?;
        println!(
            "  rank {rank} on {}: {} to the next, since {}",
            stream.device(),
            next.transport(),
            next.transport_reason()
        );
    }

    let mut fetched = Vec::new();
    for (rank, Rank { stream, .. }) in ranks.iter().enumerate() {
        // The previous rank's inbox is filled by the rank before that.
        stream.wait_for(&ranks[before(before(rank))].stream)?;
        let previous = ranks[before(rank)].inbox.connect(stream.device())?;
        let buffer = stream.device().alloc::<T>(len)?;
        stream.get(previous.slice(offset..)?, &buffer)?;
        fetched.push(buffer);
    }
    for rank in &ranks {
        rank.stream.synchronize()?;
    }

    // What lies before `offset` must still be zero.
    let shifted = |i: usize, expected: &dyn Fn(usize) -> T| {
        i.checked_sub(offset).map_or(T::zeroed(), expected)
    };
    for (rank, Rank { stream, inbox, .. }) in ranks.iter().enumerate() {
        check(
            &format!("put to rank {rank}"),
            &stream.download(inbox.local())?,
            |i| shifted(i, &|i| value(before(rank), i)),
        )?;
        check(
            &format!("get by rank {rank}"),
            &stream.download(&fetched[rank])?,
            |i| value(before(before(rank)), i),
        )?;
    }
    check(
        "sum on GPU 0",
        &ranks[0].stream.download(total.local())?,
        |i| shifted(i, &|i| (0..count).map(|rank| value(rank, i)).sum()),
    )
}
