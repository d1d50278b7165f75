//! Instructions on the short integers that are packed in a word.

use crate::ptx::types::{Kind, Type};

#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) enum PackedOp {
    Add,
    Min {
        relu: bool,
    },
    Max {
        relu: bool,
    },
    Distance,
    /// The sum of the distances, plus `c`.
    SumOfDistances,
    /// Each lane of `a` times a byte of `b`, counted from `first_byte`, plus `c`.
    Dot {
        bytes: Kind,
        first_byte: u8,
    },
    /// `cvt.pack`: saturates two words to a lane each, and shifts them into `c`.
    Pack,
}

impl PackedOp {
    pub(super) fn apply(self, lane: Type, [a, b, c]: [u64; 3]) -> u64 {
        let bits = u32::from(lane.bits);
        let lanes = (0..32 / bits).map(|index| {
            let [a, b] = [a, b].map(|word| lane.integer(word >> (index * bits)));
            (index, a, b)
        });
        let each = |function: &dyn Fn(i128, i128) -> i128| {
            let placed = |(index, a, b)| lane.truncate(function(a, b) as u64) << (index * bits);
            lanes.clone().map(placed).sum()
        };
        let sum = |function: &dyn Fn((u32, i128, i128)) -> i128| {
            c.wrapping_add(lanes.clone().map(function).sum::<i128>() as u64)
        };
        let floor = |relu| if relu { 0 } else { i128::MIN };
        match self {
            Self::Add => each(&|a, b| a + b),
            Self::Min { relu } => each(&|a, b| a.min(b).max(floor(relu))),
            Self::Max { relu } => each(&|a, b| a.max(b).max(floor(relu))),
            Self::Distance => each(&|a, b| (a - b).abs()),
            Self::SumOfDistances => sum(&|(_, a, b)| (a - b).abs()),
            Self::Dot { bytes, first_byte } => sum(&|(index, a, _)| {
                a * Type::new(bytes, 8).integer(b >> (8 * (index + u32::from(first_byte))))
            }),
            Self::Pack => {
                let narrow = |word| lane.truncate(lane.saturate((word as i32).into()));
                (c << bits | narrow(a)) << bits | narrow(b)
            }
        }
    }
}
