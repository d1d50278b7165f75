//! Where a case's transfers go: round a ring of slots, so that large ones come from memory and not
//! from L2.

use std::ops::Range;

use crate::{Error, Result};

/// The most bytes that the slots span: four times a Blackwell GPU's L2.
pub(super) const ROTATION: usize = 512 << 20;

/// Slots start on multiples of this, and this many bytes after the last must stay zero.
const GAP: usize = 256;

const ELEMENT: usize = size_of::<f32>();

/// The same at both ends.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    /// Of one transfer, in bytes.
    pub(super) size: usize,
    pub(super) slots: usize,
    stride: usize,
}

impl Layout {
    /// A slot for each of `iterations`, or as many as fit in `room` bytes.
    pub(super) fn new(size: usize, iterations: usize, room: usize) -> Result<Self> {
        let usable = room.saturating_sub(GAP) / GAP * GAP;
        if size > usable {
            return Err(Error::Lacks(format!(
                "there is too little free memory for sizes over {}",
                bytes(usable)
            )));
        }
        let stride = size.next_multiple_of(GAP);
        Ok(Self {
            size,
            slots: (usable.min(ROTATION) / stride).clamp(1, iterations),
            stride,
        })
    }

    /// The elements that it needs.
    pub(super) fn len(&self) -> usize {
        (self.slots * self.stride + GAP) / ELEMENT
    }

    /// The elements that a transfer to `slot` moves.
    pub(super) fn data(&self, slot: usize) -> Range<usize> {
        let start = slot * self.stride / ELEMENT;
        start..start + self.size / ELEMENT
    }

    /// The elements after those, which nothing may write.
    pub(super) fn gap(&self, slot: usize) -> Range<usize> {
        let end = if slot + 1 == self.slots {
            self.len()
        } else {
            self.data(slot + 1).start
        };
        self.data(slot).end..end
    }
}

/// A size in the largest unit that it has ten of, or a whole number of. It rounds down.
pub(super) fn bytes(size: usize) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    let suits = |unit: usize| size / unit >= 10 || (size >= unit && size.is_multiple_of(unit));
    let (unit, name) = units.into_iter().find(|it| suits(it.0)).unwrap_or((1, "B"));
    format!("{} {name}", size / unit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::timing::iterations;

    #[test]
    fn from_4_mib_up_the_slots_span_the_whole_rotation() {
        for size in (22..=30).map(|power| 1 << power) {
            let layout = Layout::new(size, iterations(size), 80 << 30).unwrap();
            assert_eq!(layout.slots * size, ROTATION.max(size));
        }
    }

    #[test]
    fn data_and_gaps_tile_the_room_and_what_does_not_fit_is_skipped() {
        let layout = Layout::new(272, 128, 2000).unwrap();
        let parts = (0..layout.slots).flat_map(|slot| layout.data(slot).chain(layout.gap(slot)));
        assert!(parts.eq(0..(3 * 512 + 256) / 4));
        assert!(Layout::new(1536, 1, 2000).is_ok());
        assert!(Layout::new(1552, 1, 2000).unwrap_err().is_lack());
        assert!(Layout::new(usize::MAX, 1, 0).unwrap_err().is_lack());
    }
}
