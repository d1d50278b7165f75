//! The integer instructions whose result depends on the type's width or sign.

use crate::ptx::types::Type;

#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) enum IntegerOp {
    /// The high half of `a * b`, plus `c`.
    MultiplyHigh,
    /// All of `a * b`, plus `c`.
    MultiplyWide,
    AddSaturating,
    SubtractSaturating,
    Divide,
    Remainder,
    Min,
    Max,
    Abs,
    ShiftRight,
    FunnelShift {
        left: bool,
        clamp: bool,
    },
    Permute,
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
            Self::AddSaturating => ty.saturate(ty.integer(a) + ty.integer(b)),
            Self::SubtractSaturating => ty.saturate(ty.integer(a) - ty.integer(b)),
            Self::Divide => divide(ty, a, b).0,
            Self::Remainder => divide(ty, a, b).1,
            Self::Min => ty.integer(a).min(ty.integer(b)) as u64,
            Self::Max => ty.integer(a).max(ty.integer(b)) as u64,
            Self::Abs => ty.integer(a).unsigned_abs() as u64,
            Self::ShiftRight => (ty.integer(a) >> (b as u32).min(64)) as u64,
            Self::FunnelShift { left, clamp } => {
                let amount = if clamp {
                    (c as u32).min(32)
                } else {
                    c as u32 % 32
                };
                let joined = join(a, b);
                if left {
                    joined << amount >> 32
                } else {
                    joined >> amount
                }
            }
            Self::Permute => permute(join(a, b), c),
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
        }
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

fn permute(bytes: u64, selectors: u64) -> u64 {
    (0..4).fold(0, |result, position| {
        let selector = selectors >> (4 * position);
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
