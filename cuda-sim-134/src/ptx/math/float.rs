//! Floating-point instructions. In general each is computed in `f64` and rounded once to its
//! format.

use super::{Rounding, double};
use crate::ptx::types::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ptx) enum FloatOp {
    Add,
    Subtract,
    Multiply,
    MultiplyAdd,
    Divide,
    /// `div.approx`, to which a divisor above 2¹²⁶ is infinite.
    FastDivide,
    Reciprocal,
    SquareRoot,
    ReciprocalSquareRoot,
    CoarseReciprocal,
    CoarseReciprocalSquareRoot,
    Choose(Choice),
    Test(Class),
    Abs,
    Negate,
    CopySign,
    Sine,
    Cosine,
    Log2,
    Exp2,
    Tanh,
}

/// `min` or `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ptx) struct Choice {
    pub(in crate::ptx) greatest: bool,
    pub(in crate::ptx) keeps_nan: bool,
    pub(in crate::ptx) of_three: bool,
    /// Whether it is of the magnitudes. Of two, the result then has the sign of their product.
    pub(in crate::ptx) absolute: bool,
}

/// What `testp` asks of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ptx) enum Class {
    Finite,
    Infinite,
    Number,
    NotANumber,
    /// Zero counts as normal.
    Normal,
    Subnormal,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) struct FloatMode {
    pub(in crate::ptx) format: Format,
    /// Whether each operand holds two values.
    pub(in crate::ptx) paired: bool,
    pub(in crate::ptx) rounding: Rounding,
    pub(in crate::ptx) flush: bool,
    pub(in crate::ptx) saturate: bool,
    pub(in crate::ptx) relu: bool,
}

impl FloatOp {
    #[inline]
    pub(in crate::ptx) fn apply(self, mode: FloatMode, sources: [u64; 3]) -> u64 {
        self.plain_single(mode, sources)
            .unwrap_or_else(|| self.in_any_mode(mode, sources))
    }

    /// The commonest instructions, which are the host's own.
    #[inline]
    fn plain_single(self, mode: FloatMode, sources: [u64; 3]) -> Option<u64> {
        let is_plain = mode.rounding == Rounding::NearestEven && !mode.flush && !mode.saturate;
        if mode.format != Format::F32 || mode.paired || !is_plain {
            return None;
        }
        let single = |index: usize| f32::from_bits(sources[index] as u32);
        let value = match self {
            Self::Add => single(0) + single(1),
            Self::Subtract => single(0) - single(1),
            Self::Multiply => single(0) * single(1),
            Self::MultiplyAdd => single(0).mul_add(single(1), single(2)),
            _ => return None,
        };
        Some(if value.is_nan() {
            Format::F32.nan()
        } else {
            value.to_bits().into()
        })
    }

    fn in_any_mode(self, mode: FloatMode, sources: [u64; 3]) -> u64 {
        if mode.format == Format::F64
            && mode.rounding != Rounding::NearestEven
            && let Some(result) = double::directed(self, mode.rounding, sources)
        {
            return result;
        }
        if mode.paired {
            let half = |shift: u32| {
                let result = self.scalar(mode, sources.map(|source| source >> shift));
                (result & (2 * mode.format.sign_bit() - 1)) << shift
            };
            half(0) | half(mode.format.sign_bit().ilog2() + 1)
        } else {
            self.scalar(mode, sources)
        }
    }

    #[inline]
    fn scalar(self, mode: FloatMode, sources: [u64; 3]) -> u64 {
        let format = mode.format;
        let flush = |bits| if mode.flush { format.flush(bits) } else { bits };
        let (first, second) = (flush(sources[0]), flush(sources[1]));
        let (a, b) = (format.widen(first), format.widen(second));
        let c = || format.widen(flush(sources[2]));
        let sign = format.sign_bit();
        let is_double = format == Format::F64;
        let value = match self {
            Self::Abs => return first & !sign,
            Self::Negate => return first ^ sign,
            Self::CopySign => return (first & sign) | (second & !sign),
            Self::Test(class) => return class.has(format, first).into(),
            Self::Add if is_double => a + b,
            Self::Subtract if is_double => a - b,
            Self::MultiplyAdd if is_double => a.mul_add(b, c()),
            Self::Add => sum_for_narrowing(a, b, mode.rounding),
            Self::Subtract => sum_for_narrowing(a, -b, mode.rounding),
            // The product of two narrow values is exact.
            Self::MultiplyAdd => sum_for_narrowing(a * b, c(), mode.rounding),
            Self::Multiply => a * b,
            Self::FastDivide if b.abs() > 1.0 / f64::from(f32::MIN_POSITIVE) => {
                a / (b * f64::INFINITY)
            }
            // An inexact quotient or root is never so near a narrow value that two roundings differ
            // from one.
            Self::Divide | Self::FastDivide => a / b,
            Self::Reciprocal => a.recip(),
            Self::SquareRoot => a.sqrt(),
            Self::ReciprocalSquareRoot => a.sqrt().recip(),
            Self::CoarseReciprocal => double::coarse(f64::recip, first),
            Self::CoarseReciprocalSquareRoot => double::coarse(|a| a.sqrt().recip(), first),
            Self::Choose(choice) if choice.of_three => choice.between(choice.between(a, b), c()),
            Self::Choose(choice) if choice.absolute => {
                let negative = (first ^ second) & sign != 0;
                choice
                    .between(a, b)
                    .copysign(if negative { -1.0 } else { 1.0 })
            }
            Self::Choose(choice) => choice.between(a, b),
            Self::Sine => a.sin(),
            Self::Cosine => a.cos(),
            Self::Log2 => a.log2(),
            Self::Exp2 => a.exp2(),
            Self::Tanh => a.tanh(),
        };
        let value = if mode.saturate {
            saturate(value)
        } else if mode.relu {
            relu(value)
        } else {
            value
        };
        flush(format.narrow(value, mode.rounding))
    }
}

/// Clamps to the range from 0 to 1, with NaN as 0.
pub(super) fn saturate(value: f64) -> f64 {
    if value > 0.0 { value.min(1.0) } else { 0.0 }
}

/// Turns a negative number into 0, and keeps NaN.
pub(super) fn relu(value: f64) -> f64 {
    if value <= 0.0 { 0.0 } else { value }
}

impl Choice {
    fn between(self, a: f64, b: f64) -> f64 {
        let (a, b) = if self.absolute {
            (a.abs(), b.abs())
        } else {
            (a, b)
        };
        let takes_a = match (a.is_nan(), b.is_nan()) {
            (false, false) => a.total_cmp(&b).is_ge() == self.greatest,
            (a_is_nan, _) => a_is_nan == self.keeps_nan,
        };
        if takes_a { a } else { b }
    }
}

impl Class {
    fn has(self, format: Format, bits: u64) -> bool {
        let (value, is_subnormal) = (format.widen(bits), format.is_subnormal(bits));
        match self {
            Self::Finite => value.is_finite(),
            Self::Infinite => value.is_infinite(),
            Self::Number => !value.is_nan(),
            Self::NotANumber => value.is_nan(),
            Self::Normal => value.is_finite() && !is_subnormal,
            Self::Subnormal => is_subnormal,
        }
    }
}

/// `a + b` with its last bit set if it is inexact, so that narrowing it rounds as the exact sum
/// would.
#[inline]
fn sum_for_narrowing(a: f64, b: f64, rounding: Rounding) -> f64 {
    let sum = a + b;
    if sum == 0.0 && rounding == Rounding::Down {
        // Opposite values cancel to -0 in this mode alone.
        return -(-a - b);
    }
    let part_of_b = sum - a;
    let error = (a - (sum - part_of_b)) + (b - part_of_b);
    if !sum.is_finite() || error == 0.0 || sum.to_bits() % 2 == 1 {
        sum
    } else if error > 0.0 {
        sum.next_up()
    } else {
        sum.next_down()
    }
}
