//! The comparisons of `setp`, `set` and `slct`.

use std::cmp::Ordering;

use crate::ptx::types::{Kind, Type};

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

    /// What `setp` puts in its two results: the outcome and its opposite, or that of each half of
    /// a pair.
    pub(in crate::ptx) fn outcomes(self, a: u64, b: u64) -> [bool; 2] {
        let first = self.holds(a, b);
        match self.ty.kind {
            Kind::Pair(_) => [first, self.holds(a >> 16, b >> 16)],
            _ => [first, !first],
        }
    }

    /// What `set` gives for its outcomes: `truth`, or each half of it, or 0.
    pub(in crate::ptx) fn value(self, [first, second]: [bool; 2], truth: u32) -> u64 {
        let upper = match self.ty.kind {
            Kind::Pair(_) => second,
            _ => first,
        };
        u64::from(truth & ((u32::from(first) * 0xFFFF) | (u32::from(upper) * 0xFFFF_0000)))
    }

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
