//! The integer instructions whose result depends on the type's width or sign.

use super::{Comparison, PackedOp};
use crate::ptx::types::Type;

#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) enum IntegerOp {
    /// The high half of `a * b`, plus `c`.
    MultiplyHigh,
    /// All of `a * b`, plus `c`.
    MultiplyWide,
    MultiplyHighSaturating,
    /// 32 bits of the product of the low 24 bits of `a` and `b`, plus `c`.
    Multiply24 {
        high: bool,
        saturate: bool,
    },
    /// The distance from `a` to `b`, plus `c`.
    Distance,
    AddSaturating,
    SubtractSaturating,
    Divide,
    Remainder,
    Min,
    Max,
    MinRelu,
    MaxRelu,
    Abs,
    LogicalNot,
    /// `slct`: `a` if `c`, which has the type, is at least zero, and else `b`.
    SelectBySign {
        flush: bool,
    },
    ShiftRight,
    FunnelShift {
        left: bool,
        clamp: bool,
    },
    Permute(Permutation),
    ExtractField,
    InsertField,
    /// `lop3`, whose fourth source is the truth table.
    Lookup,
    CountOnes,
    LeadingZeros,
    Reverse,
    FindTopBit {
        as_shift: bool,
    },
    FindNthBit,
    /// `b` ones, from bit `a` up.
    Mask {
        clamp: bool,
    },
    /// The low `b` bits of `a`, extended.
    Extend {
        clamp: bool,
    },
    /// The type is that of a lane.
    Packed(PackedOp),
}

/// How `prmt` reads its selector.
#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) enum Permutation {
    Free,
    Forward,
    Backward,
    RepeatByte,
    ClampLeft,
    ClampRight,
    RepeatHalf,
}

impl IntegerOp {
    #[inline]
    pub(in crate::ptx) fn apply(self, ty: Type, [a, b, c, d]: [u64; 4]) -> u64 {
        let bits = u32::from(ty.bits);
        match self {
            Self::MultiplyHigh => {
                let product = ty.integer(a).wrapping_mul(ty.integer(b));
                ((product >> bits) as u64).wrapping_add(c)
            }
            Self::MultiplyWide => ty.extend(a).wrapping_mul(ty.extend(b)).wrapping_add(c),
            Self::MultiplyHighSaturating => {
                ty.saturate(((ty.integer(a) * ty.integer(b)) >> bits) + ty.integer(c))
            }
            Self::Multiply24 { high, saturate } => {
                let factor = Type::new(ty.kind, 24);
                let product = factor.integer(a) * factor.integer(b);
                let sum = (if high { product >> 16 } else { product }) + ty.integer(c);
                if saturate {
                    ty.saturate(sum)
                } else {
                    sum as u64
                }
            }
            Self::Distance => (ty.integer(a).abs_diff(ty.integer(b)) as u64).wrapping_add(c),
            Self::AddSaturating => ty.saturate(ty.integer(a) + ty.integer(b)),
            Self::SubtractSaturating => ty.saturate(ty.integer(a) - ty.integer(b)),
            Self::Divide => divide(ty, a, b).0,
            Self::Remainder => divide(ty, a, b).1,
            Self::Min => ty.integer(a).min(ty.integer(b)) as u64,
            Self::Max => ty.integer(a).max(ty.integer(b)) as u64,
            Self::MinRelu => ty.integer(a).min(ty.integer(b)).max(0) as u64,
            Self::MaxRelu => ty.integer(a).max(ty.integer(b)).max(0) as u64,
            Self::LogicalNot => (ty.truncate(a) == 0).into(),
            Self::SelectBySign { flush } => {
                let accepts = Comparison::GREATER | Comparison::EQUAL;
                let at_least = Comparison { ty, accepts, flush };
                if at_least.holds(c, 0) { a } else { b }
            }
            Self::Abs => ty.integer(a).unsigned_abs() as u64,
            Self::ShiftRight => (ty.integer(a) >> (b as u32).min(64)) as u64,
            Self::FunnelShift { left, clamp } => {
                let amount = bit_count(c, clamp);
                let joined = join(a, b);
                if left {
                    joined << amount >> 32
                } else {
                    joined >> amount
                }
            }
            Self::Permute(mode) => permute(join(a, b), mode, c),
            Self::ExtractField => extract_field(ty, a, u32::from(b as u8), u32::from(c as u8)),
            Self::InsertField => {
                let place = |value: u64| value.unbounded_shl(u32::from(c as u8));
                let field = place(low_ones(u32::from(d as u8)));
                (b & !field) | (place(a) & field)
            }
            Self::Lookup => lookup(a, b, c, d as u8),
            Self::CountOnes => ty.truncate(a).count_ones().into(),
            Self::LeadingZeros => (ty.truncate(a).leading_zeros() - (64 - bits)).into(),
            Self::Reverse => a.reverse_bits() >> (64 - bits),
            Self::FindTopBit { as_shift } => {
                let magnitude = if ty.integer(a) < 0 { !a } else { a };
                match ty.truncate(magnitude).checked_ilog2() {
                    None => u64::MAX,
                    Some(position) if as_shift => (bits - 1 - position).into(),
                    Some(position) => position.into(),
                }
            }
            Self::FindNthBit => nth_bit(a as u32, b as u32, c as i32).map_or(u64::MAX, u64::from),
            Self::Mask { clamp } => low_ones(bit_count(b, clamp)) << bit_count(a, clamp),
            Self::Extend { clamp } => extract_field(ty, a, 0, bit_count(b, clamp)),
            Self::Packed(op) => op.apply(ty, [a, b, c]),
        }
    }
}

/// The sum and its carry.
///
/// A subtraction adds the complement, so after one the flag is set if there was *no* borrow. The
/// ISA calls the flag a borrow, but nvcc's 128-bit division reads it with `addc` and needs this.
pub(in crate::ptx) fn add_with_carry(ty: Type, [a, b, carry]: [u64; 3]) -> (u64, u64) {
    let sum = u128::from(ty.truncate(a)) + u128::from(ty.truncate(b)) + u128::from(carry & 1);
    (sum as u64, (sum >> ty.bits) as u64)
}

/// `mad.cc` and `madc`: a half of `a * b`, plus `c` and a carry. Gives the sum and its carry.
pub(in crate::ptx) fn multiply_with_carry(
    ty: Type,
    high: bool,
    [a, b, c, carry]: [u64; 4],
) -> (u64, u64) {
    let half = if high {
        IntegerOp::MultiplyHigh.apply(ty, [a, b, 0, 0])
    } else {
        a.wrapping_mul(b)
    };
    add_with_carry(ty, [half, c, carry])
}

/// A number of bits in a word, under `.clamp` or `.wrap`.
fn bit_count(source: u64, clamp: bool) -> u32 {
    if clamp {
        (source as u32).min(32)
    } else {
        source as u32 % 32
    }
}

/// The `offset`th one of `mask` up from `base`, or down if it is negative.
fn nth_bit(mask: u32, base: u32, offset: i32) -> Option<u32> {
    let mut ones = (0..32).filter(|bit| mask >> bit & 1 == 1);
    let skipped = offset.unsigned_abs().saturating_sub(1) as usize;
    match offset {
        0 => ones.find(|&bit| bit == base),
        1.. => ones.filter(|&bit| bit >= base).nth(skipped),
        _ => ones.filter(|&bit| bit <= base).nth_back(skipped),
    }
}

/// The quotient and the remainder. PTX leaves both unspecified for a divisor of zero.
#[inline]
fn divide(ty: Type, a: u64, b: u64) -> (u64, u64) {
    let (a, b) = (ty.extend(a), ty.extend(b));
    if b == 0 {
        (u64::MAX, u64::MAX)
    } else if ty.is_signed() {
        let (a, b) = (a as i64, b as i64);
        (a.wrapping_div(b) as u64, a.wrapping_rem(b) as u64)
    } else {
        (a / b, a % b)
    }
}

fn join(low: u64, high: u64) -> u64 {
    Type::B32.truncate(low) | high << 32
}

fn low_ones(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

fn permute(bytes: u64, mode: Permutation, selectors: u64) -> u64 {
    let start = selectors % 4;
    (0..4).fold(0, |result, position| {
        let selector = match mode {
            Permutation::Free => selectors >> (4 * position),
            Permutation::Forward => start + position,
            Permutation::Backward => (start + 8 - position) % 8,
            Permutation::RepeatByte => start,
            Permutation::ClampLeft => position.max(start),
            Permutation::ClampRight => position.min(start),
            Permutation::RepeatHalf => 2 * (start % 2) + position % 2,
        };
        let byte = (bytes >> (8 * (selector & 7))) as u8;
        let spreads_sign = selector & 8 != 0;
        let byte = if spreads_sign {
            (byte as i8 >> 7) as u8
        } else {
            byte
        };
        result | u64::from(byte) << (8 * position)
    })
}

fn extract_field(ty: Type, value: u64, start: u32, len: u32) -> u64 {
    let shifted = (ty.integer(value) >> start.min(64)) as u64;
    let field = low_ones(len);
    let negative = ty.is_signed() && len > 0 && shifted >> (len.min(64) - 1) & 1 == 1;
    if negative {
        shifted | !field
    } else {
        shifted & field
    }
}

fn lookup(a: u64, b: u64, c: u64, table: u8) -> u64 {
    (0..8)
        .filter(|row| table >> row & 1 == 1)
        .fold(0, |result, row| {
            let literal = |value: u64, bit: u8| if row & bit == 0 { !value } else { value };
            result | (literal(a, 4) & literal(b, 2) & literal(c, 1))
        })
}
