//! The arithmetic of an indexed transfer: where its pages may be, and how a kernel's warps divide
//! them. `kernels/pages.cuh` is the GPU's half. Every function here is pure.

use super::plan::{AlignedSplit, BLOCK, LaunchLimits, MIN_CHUNK, Schedule, WARP};
use crate::context::{Shape, SharedLimit};
use crate::error::{ErrorKind, Result};

// With these, the kernels can number their pieces in 32 bits.
const MAX_PAGES: u128 = 1 << 30;
const MAX_BYTES: u64 = 1 << 42;

/// The size and the layers of the pages that [`Stream::put_indexed`](crate::Stream::put_indexed) and
/// [`get_indexed`](crate::Stream::get_indexed) move. Every number counts elements.
///
/// Page `index` of layer `layer` starts at `layer * stride + index * len` in its operand.
///
/// ```
/// # use cuda_134::layout::Pages;
/// // The keys and the values of 40 layers, from a cache of 1,000 pages into one of 3,000.
/// let pages = Pages::new(8192).layers(80, 1000 * 8192, 3000 * 8192);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pages {
    len: usize,
    layers: usize,
    /// The source's and the destination's. With none, each operand is one layer.
    strides: Option<[usize; 2]>,
}

impl Pages {
    /// Pages of `len` elements each, in one layer that is the whole operand.
    pub const fn new(len: usize) -> Self {
        Self {
            len,
            layers: 1,
            strides: None,
        }
    }

    /// Moves the same pages in each of `count` layers. A stride is from the start of one layer to the
    /// start of the next, and a page must lie within its layer.
    #[must_use]
    pub const fn layers(
        self,
        count: usize,
        source_stride: usize,
        destination_stride: usize,
    ) -> Self {
        Self {
            layers: count,
            strides: Some([source_stride, destination_stride]),
            ..self
        }
    }

    /// Checks it for lists of `positions`, and for a source and a destination of `lens` elements of
    /// `size` bytes. It gives None if there is nothing to move.
    pub(super) fn check(
        self,
        positions: usize,
        lens: [usize; 2],
        size: usize,
    ) -> Result<Option<CheckedPages>> {
        if [positions, self.layers, self.len, size].contains(&0) {
            return Ok(None);
        }
        let [from, to] = self.strides.unwrap_or(lens);
        let sides = [
            self.side(["the source", "a layer of the source"], lens[0], from, size)?,
            self.side(
                ["the destination", "a layer of the destination"],
                lens[1],
                to,
                size,
            )?,
        ];
        let (count, page) = (positions as u128 * self.layers as u128, self.len * size);
        if count > MAX_PAGES {
            return Err(ErrorKind::Unsupported {
                feature: "an indexed transfer of so many pages",
                reason: format!("its layers have {count} in all, and the limit is {MAX_PAGES}"),
            }
            .into());
        }
        let bytes = count * page as u128;
        if bytes > MAX_BYTES.into() {
            return Err(ErrorKind::TooLarge {
                what: "an indexed transfer",
                len: (count as usize).saturating_mul(self.len),
                bytes,
                limit: MAX_BYTES,
            }
            .into());
        }
        Ok(Some(CheckedPages {
            page: page as u64,
            positions: positions as u32,
            count: count as u32,
            sides,
        }))
    }

    /// The pages of an operand of `len` elements. `what` names it, and one of its layers.
    fn side(self, what: [&'static str; 2], len: usize, stride: usize, size: usize) -> Result<Side> {
        let last = (self.layers - 1) as u128 * stride as u128;
        for (what, start, len) in [(what[0], last, len), (what[1], 0, stride)] {
            let end = start + self.len as u128;
            if end > len as u128 {
                return Err(ErrorKind::OutOfRange {
                    what,
                    start,
                    end,
                    len,
                }
                .into());
            }
        }
        Ok(Side {
            pitch: (self.len * size) as u64,
            // A single layer's stride may be anything, and is never used.
            stride: if last == 0 { 0 } else { (stride * size) as u64 },
            pages: (stride.min(len - last as usize) / self.len) as u64,
        })
    }
}

/// Where one operand's pages are.
#[derive(Clone, Copy, Debug)]
pub(super) struct Side {
    /// Bytes from one page to the next.
    pub(super) pitch: u64,
    /// Bytes from one layer to the next.
    pub(super) stride: u64,
    /// How many pages every layer has room for: at least one.
    pub(super) pages: u64,
}

/// Pages that fit their operands and the limits.
#[derive(Clone, Copy, Debug)]
pub(super) struct CheckedPages {
    /// The bytes in each: at least one.
    pub(super) page: u64,
    /// How many are moved in each layer.
    pub(super) positions: u32,
    /// How many are moved, in all layers: at least one.
    pub(super) count: u32,
    /// The source and the destination.
    pub(super) sides: [Side; 2],
}

/// How pages are cut into pieces, and the pieces gathered in rounds. `Pages` in `pages.cuh` describes
/// the fields.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rounds {
    pub(super) cuts: u32,
    pub(super) pieces: u32,
    pub(super) piece: u32,
    pub(super) slot: u32,
    pub(super) round: u32,
    /// Its chunk is a stage, which holds one round.
    pub(super) schedule: Schedule,
}

impl CheckedPages {
    /// The rows of a strided transfer, as pages of `page` bytes in `layers` planes. Each side is its
    /// rows' pitch and its planes', in bytes. It gives None past the limits.
    pub(super) fn of_rows(
        page: u64,
        [rows, layers]: [u64; 2],
        sides: [[u64; 2]; 2],
    ) -> Option<Self> {
        let count = rows * layers;
        (u128::from(count) <= MAX_PAGES && count * page <= MAX_BYTES).then(|| Self {
            page,
            positions: rows as u32,
            count: count as u32,
            sides: sides.map(|[pitch, stride]| Side {
                pitch,
                stride,
                pages: rows,
            }),
        })
    }

    /// Whether any page may be other than whole, aligned blocks, in operands that start at `starts`.
    pub(super) fn is_ragged(&self, starts: [u64; 2]) -> bool {
        let [from, to] = self.sides;
        let steps = from.pitch | from.stride | to.pitch | to.stride;
        !(starts[0] | starts[1] | steps | self.page).is_multiple_of(BLOCK)
    }

    pub(super) fn rounds(&self, is_ragged: bool, limits: LaunchLimits) -> Rounds {
        const BYTES: u32 = BLOCK as u32;
        // A round aims at the chunk that one range of this size would have.
        let bytes = (self.page * u64::from(self.count)).next_multiple_of(BLOCK);
        let chunk = Schedule::pipeline(AlignedSplit::new(0, 0, bytes), limits).chunk;
        // Pieces of a third of it at most leave little of a stage empty.
        let longest = (chunk / 3 / BYTES * BYTES).max(MIN_CHUNK);
        let even = self.page.div_ceil(self.page.div_ceil(longest.into()));
        let piece = (even as u32).next_multiple_of(BYTES);
        let cuts = self.page.div_ceil(piece.into()) as u32;
        let pieces = self.count * cuts;

        // A ragged piece touches one block more, and its shift takes another.
        let slot = piece + if is_ragged { 2 * BYTES } else { 0 };
        let slack = if is_ragged {
            SharedLimit::STAGE_SLACK
        } else {
            0
        };
        let round = ((chunk + slack) / slot).clamp(1, WARP);
        let stage = (round * slot).next_multiple_of(SharedLimit::STAGE_SLACK);

        let rounds = pieces.div_ceil(round);
        let blocks = rounds.min(limits.blocks);
        let issuers = rounds.div_ceil(blocks).min(SharedLimit::MAX_ISSUERS);
        let stages = if rounds > blocks * issuers { 2 } else { 1 };
        let shape = Shape {
            blocks,
            threads: issuers * WARP,
            shared_bytes: stages * issuers * stage,
        };
        Rounds {
            cuts,
            pieces,
            piece,
            slot,
            round,
            schedule: Schedule {
                shape,
                issuers: issuers as u8,
                chunk: stage,
                edges: false,
            },
        }
    }
}

impl Rounds {
    /// A range with a chunk for each round. Its signal is shared among the same issuers.
    pub(super) fn as_range(&self) -> AlignedSplit {
        let rounds = self.pieces.div_ceil(self.round);
        AlignedSplit::new(0, 0, u64::from(rounds) * u64::from(self.schedule.chunk))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(page: usize, positions: usize) -> Result<Option<CheckedPages>> {
        Pages::new(page).check(positions, [page; 2], 1)
    }

    #[test]
    fn every_round_fits_its_gpu_and_its_pieces_cover_each_page() {
        let sizes = |bits| (0..bits).flat_map(|bit| [1 << bit, (1 << bit) + 1, 3 << bit]);
        for (multiprocessors, shared) in [(1, 47 << 10), (32, 223 << 10), (255, 98 << 10)] {
            let limits = LaunchLimits::new(multiprocessors, SharedLimit::new(shared));
            for (page, count) in sizes(43).flat_map(|page| sizes(31).map(move |n| (page, n))) {
                let Ok(Some(pages)) = checked(page, count) else {
                    assert!(count > 1 << 30 || page as u128 * count as u128 > 1 << 42);
                    continue;
                };
                for is_ragged in [false, true] {
                    let rounds = pages.rounds(is_ragged, limits);
                    let (cuts, piece) = (rounds.cuts as usize, rounds.piece as usize);
                    assert!((cuts - 1) * piece < page && page <= cuts * piece);
                    assert!(cuts * count < (1 << 32) - (1 << 16), "{rounds:?}");
                    assert!(rounds.round * rounds.slot <= rounds.schedule.chunk);
                    let shape = rounds.schedule.shape;
                    assert!(shape.blocks <= multiprocessors && shape.shared_bytes <= shared);
                }
            }
        }
    }

    #[test]
    fn pages_of_512_bytes_or_more_keep_two_mebibytes_in_flight_on_32_sms() {
        let limits = LaunchLimits::new(32, SharedLimit::new(223 << 10));
        for page in (512..100_000).step_by(16) {
            let pages = checked(page, (64 << 20) / page).unwrap().unwrap();
            let rounds = pages.rounds(false, limits);
            let each = rounds.round * rounds.piece;
            let issuers = rounds.schedule.shape.blocks * u32::from(rounds.schedule.issuers);
            assert!(issuers * each >= 2 << 20, "{page}: {rounds:?}");
        }
    }
}
