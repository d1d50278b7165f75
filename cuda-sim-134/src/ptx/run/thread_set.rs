//! A set of the threads of one block.

use fastrand::Rng;

use super::{WARP_SIZE, any_bit};

const MAX_WARPS: usize = 32;

#[derive(Clone, Debug, Default)]
pub(super) struct ThreadSet {
    lanes: [u32; MAX_WARPS],
    /// The warps that have a lane in the set, one bit each.
    warps: u32,
}

impl ThreadSet {
    pub(super) fn is_empty(&self) -> bool {
        self.warps == 0
    }

    pub(super) fn contains(&self, thread: usize) -> bool {
        self.lanes[thread / WARP_SIZE] >> (thread % WARP_SIZE) & 1 == 1
    }

    #[inline]
    pub(super) fn insert(&mut self, thread: usize) {
        self.insert_lanes(thread / WARP_SIZE, 1 << (thread % WARP_SIZE));
    }

    #[inline]
    pub(super) fn insert_lanes(&mut self, warp: usize, lanes: u32) {
        self.lanes[warp] |= lanes;
        self.warps |= u32::from(lanes != 0) << warp;
    }

    /// Moves all the threads of `other` here.
    pub(super) fn append(&mut self, other: &mut Self) {
        for (warp, lanes) in std::mem::take(other).lanes.into_iter().enumerate() {
            self.insert_lanes(warp, lanes);
        }
    }

    /// Takes any one warp's lanes, or just one of them, out of a set that is not empty.
    pub(super) fn take_any(&mut self, whole_warp: bool, rng: &mut Rng) -> (usize, u32) {
        let warp = any_bit(self.warps, rng);
        let lanes = if whole_warp {
            self.lanes[warp]
        } else {
            1 << any_bit(self.lanes[warp], rng)
        };
        self.lanes[warp] &= !lanes;
        self.warps &= !(u32::from(self.lanes[warp] == 0) << warp);
        (warp, lanes)
    }
}
