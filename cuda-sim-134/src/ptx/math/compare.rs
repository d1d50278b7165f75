//! The comparisons of `setp`.

use std::cmp::Ordering;

use crate::ptx::types::Type;

#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) struct Comparison {
    pub(in crate::ptx) ty: Type,
    /// The outcomes that make it true, as a union of the constants below.
    pub(in crate::ptx) accepts: u8,
    pub(in crate::ptx) flush: bool,
}

impl Comparison {
    pub(in crate::ptx) const LESS: u8 = 1;
    pub(in crate::ptx) const EQUAL: u8 = 2;
    pub(in crate::ptx) const GREATER: u8 = 4;
    pub(in crate::ptx) const UNORDERED: u8 = 8;

    #[inline]
    pub(in crate::ptx) fn holds(self, a: u64, b: u64) -> bool {
        let ordering = match self.ty.format() {
            None => Some(self.ty.integer(a).cmp(&self.ty.integer(b))),
            Some(format) => {
                let value = |bits| format.widen(if self.flush { format.flush(bits) } else { bits });
                value(a).partial_cmp(&value(b))
            }
        };
        let outcome = match ordering {
            Some(Ordering::Less) => Self::LESS,
            Some(Ordering::Equal) => Self::EQUAL,
            Some(Ordering::Greater) => Self::GREATER,
            None => Self::UNORDERED,
        };
        self.accepts & outcome != 0
    }
}
