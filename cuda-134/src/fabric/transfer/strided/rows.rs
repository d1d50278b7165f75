//! The shape of a 2-D or 3-D block in an array, and the checks on it.

use crate::error::{ErrorKind, Operation, Result};

/// Where a 2-D or 3-D block is in an array: rows of neighbouring elements, in one or more planes.
///
/// All numbers count elements. The block starts at its operand's first element, so a slice of the
/// operand moves it. A transfer checks it, and takes its elements row by row and plane by plane.
///
/// ```
/// use cuda_134::layout::Rows;
///
/// // Faces of a grid in which x varies fastest.
/// let (nx, ny, nz) = (40, 30, 20);
/// let x_face = Rows::new(ny, 1, nx).planes(nz, nx * ny);
/// let y_face = Rows::new(nz, nx, nx * ny);
/// assert_eq!((x_face.len(), y_face.len()), (600, 800));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rows {
    pub(super) width: usize,
    /// The rows of a plane, and the planes.
    pub(super) axes: [Axis; 2],
}

/// `count` things, each of which starts `pitch` after the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Axis {
    pub(super) count: usize,
    pub(super) pitch: usize,
}

impl Axis {
    const ONE: Self = Self { count: 1, pitch: 0 };

    /// From the start of the first to the start of the last.
    fn reach(self) -> u128 {
        self.count.saturating_sub(1) as u128 * self.pitch as u128
    }
}

impl Rows {
    /// `count` rows of `width` elements, each of which starts `pitch` after the one before.
    pub const fn new(count: usize, width: usize, pitch: usize) -> Self {
        Self {
            width,
            axes: [Axis { count, pitch }, Axis::ONE],
        }
    }

    /// These rows in each of `count` planes, each of which starts `pitch` after the one before. It
    /// replaces any planes that they had.
    #[must_use]
    pub const fn planes(mut self, count: usize, pitch: usize) -> Self {
        self.axes[1] = Axis { count, pitch };
        self
    }

    /// As many elements with nothing between them, as in a buffer that the block is packed into.
    #[must_use]
    pub const fn packed(self) -> Self {
        Self::new(1, self.len(), 0)
    }

    /// How many elements it has, or `usize::MAX` if that is more.
    pub const fn len(self) -> usize {
        (self.width.saturating_mul(self.axes[0].count)).saturating_mul(self.axes[1].count)
    }

    /// Its size, if its elements are `T`s. It may not have been checked yet.
    pub(super) fn bytes<T>(self) -> usize {
        self.len().saturating_mul(size_of::<T>())
    }

    /// Whether it has none.
    pub const fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// From its first element to the end of its last row.
    pub(super) fn extent(self) -> u128 {
        let [rows, planes] = self.axes.map(Axis::reach);
        match self.is_empty() {
            true => 0,
            false => (rows + self.width as u128).saturating_add(planes),
        }
    }

    /// Checks that it lies within an operand of `len` elements, which is `what`.
    pub(super) fn check_within(self, what: &'static str, len: usize) -> Result<()> {
        match self.extent() {
            end if end <= len as u128 => Ok(()),
            end => Err(ErrorKind::OutOfRange {
                what,
                start: 0,
                end,
                len,
            }
            .into()),
        }
    }

    /// Its axes with their names, from the shorter pitch to the longer. An axis of one is left out.
    fn nested(self) -> impl DoubleEndedIterator<Item = (&'static str, Axis)> {
        let mut axes = [("rows", self.axes[0]), ("planes", self.axes[1])];
        if axes[0].1.pitch > axes[1].1.pitch {
            axes.swap(0, 1);
        }
        axes.into_iter().filter(|(_, axis)| axis.count > 1)
    }

    /// Checks that it can be a destination: each step along an axis clears all that lies within it.
    /// It is within its operand.
    pub(super) fn check_writable(self, operation: Operation) -> Result<()> {
        let mut span = self.width as u128;
        for (what, axis) in self.nested().filter(|_| !self.is_empty()) {
            if (axis.pitch as u128) < span {
                return Err(ErrorKind::RowsOverlap {
                    operation,
                    what,
                    pitch: axis.pitch,
                    span: span as usize,
                }
                .into());
            }
            span += axis.reach();
        }
        Ok(())
    }

    /// Whether it may share a byte with the `destination` that starts `distance` bytes after it. The
    /// answer is exact for equal shapes. Others count as sharing all that lies between their ends.
    ///
    /// Both are within their operands, and `destination` is writable.
    pub(super) fn may_meet(self, destination: Self, distance: i128, element: usize) -> bool {
        let bytes = |elements: u128| (elements * element as u128) as i128;
        if distance >= bytes(self.extent()) || -distance >= bytes(destination.extent()) {
            return false;
        }
        // They meet if whole steps along the axes bring the two starts within a row of each other.
        // The steps are nested, so only the nearest count on either side can.
        fn meets(distance: i128, width: i128, axes: &[(i128, i128)]) -> bool {
            let Some((&(count, pitch), inner)) = axes.split_first() else {
                return distance.abs() < width;
            };
            let below = distance.div_euclid(pitch);
            let mut steps = (below..=below + 1).filter(|steps| steps.abs() < count);
            steps.any(|steps| meets(distance - steps * pitch, width, inner))
        }
        let (mut axes, mut depth) = ([(0, 0); 2], 0);
        for (_, axis) in destination.nested().rev() {
            axes[depth] = (axis.count as i128, bytes(axis.pitch as u128));
            depth += 1;
        }
        self != destination || meets(distance, bytes(self.width as u128), &axes[..depth])
    }

    /// Whether nothing lies between its elements. It is as for [`merged`](Self::merged).
    pub(super) fn is_range(self) -> bool {
        self.merged().0 == self.len()
    }

    /// One width for it and for `other`, and axes for each that differ only in their pitches, if the
    /// two are that alike. They have one length, and are as for [`merged`](Self::merged).
    pub(super) fn alike(self, other: Self) -> Option<(usize, [[Axis; 2]; 2])> {
        let packed_like = |(width, [rows, planes]): (usize, [Axis; 2])| {
            let packed =
                Self::new(rows.count, width, width).planes(planes.count, rows.count * width);
            (width, packed.axes)
        };
        let (own, others) = (self.merged(), other.merged());
        let candidates = match (self.is_range(), other.is_range()) {
            (true, _) => [[packed_like(others), others]; 2],
            (false, true) => [[own, packed_like(own)]; 2],
            (false, false) => [
                [own, others],
                [self, other].map(|rows| (rows.width, rows.axes)),
            ],
        };
        let counts = |axes: [Axis; 2]| axes.map(|axis| axis.count);
        // The pitch of an axis of one has not been checked.
        let checked = |axis: Axis| if axis.count == 1 { Axis::ONE } else { axis };
        let [(width, own), (_, others)] = (candidates.into_iter())
            .find(|[(_, own), (_, others)]| counts(*own) == counts(*others))?;
        Some((width, [own.map(checked), others.map(checked)]))
    }

    /// The same elements in the same order, in the longest rows and the fewest planes. An axis of one
    /// gets a pitch of 0. It is not empty, and neither its length nor its extent overflows.
    pub(super) fn merged(self) -> (usize, [Axis; 2]) {
        let (mut width, mut merged) = (self.width, [Axis::ONE; 2]);
        for axis in self.axes.into_iter().filter(|axis| axis.count > 1) {
            let rows = &mut merged[0];
            if rows.count == 1 && axis.pitch == width {
                width *= axis.count;
            } else if rows.count == 1 {
                *rows = axis;
            } else if rows.count.checked_mul(rows.pitch) == Some(axis.pitch) {
                rows.count *= axis.count;
            } else {
                merged[1] = axis;
            }
        }
        (width, merged)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn elements(width: usize, [rows, planes]: [Axis; 2]) -> Vec<usize> {
        let starts = (0..planes.count).flat_map(|plane| {
            (0..rows.count).map(move |row| plane * planes.pitch + row * rows.pitch)
        });
        starts.flat_map(|start| start..start + width).collect()
    }

    fn small_blocks() -> impl Iterator<Item = Rows> {
        (0..2 * 3 * 3 * 8 * 14)
            .map(|i| Rows::new(1 + i / 2 % 3, 1 + i % 2, i / 18 % 8).planes(1 + i / 6 % 3, i / 144))
    }

    #[test]
    fn merging_keeps_every_element_in_its_order() {
        for block in small_blocks() {
            let (width, axes) = block.merged();
            assert_eq!(elements(width, axes), elements(block.width, block.axes));
        }
        let (width, axes) = Rows::new(3, 2, 2).planes(4, 6).merged();
        assert_eq!((width, axes), (24, [Axis::ONE; 2]));
    }

    #[test]
    fn a_writable_block_has_no_element_twice_and_meets_a_copy_only_where_it_shares_one() {
        for block in small_blocks().filter(|block| block.check_writable(Operation::Put).is_ok()) {
            let own: HashSet<_> = elements(block.width, block.axes).into_iter().collect();
            assert_eq!(own.len(), block.len(), "{block:?}");
            for distance in 0..50 {
                let shares = own.iter().any(|at| own.contains(&(at + distance)));
                for bytes in [4 * distance as i128, -4 * distance as i128] {
                    assert_eq!(block.may_meet(block, bytes, 4), shares, "{block:?} {bytes}");
                }
            }
        }
    }
}
