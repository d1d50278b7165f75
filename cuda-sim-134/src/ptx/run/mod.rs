//! Runs a kernel, one thread at a time, in an order drawn from the seed.

mod barrier;
mod block;
mod compute;
mod execute;
mod grid;
mod issue;
mod mbarrier;
mod memory;
mod registers;
mod rule;
mod shared;
mod thread;
mod transfer;
mod warp;

pub(crate) use grid::{Grid, Launch, Progress};

const WARP_SIZE: usize = 32;

/// The positions of the bits that are set, from the lowest.
fn set_bits(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(position)
    })
}
