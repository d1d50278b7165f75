//! Floating-point instructions. In general each is computed in `f64` and rounded once to its
//! format.

use super::Rounding;
use crate::ptx::types::{Format, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ptx) enum FloatOp {
    Add,
    Subtract,
    Multiply,
    MultiplyAdd,
    Divide,
    Reciprocal,
    SquareRoot,
    ReciprocalSquareRoot,
    Min { keeps_nan: bool },
    Max { keeps_nan: bool },
    Abs,
    Negate,
    CopySign,
    Sine,
    Cosine,
    Log2,
    Exp2,
    Tanh,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) struct FloatMode {
    pub(in crate::ptx) format: Format,
    /// Whether each operand holds two values.
    pub(in crate::ptx) paired: bool,
    /// Always to nearest for `f64`.
    pub(in crate::ptx) rounding: Rounding,
    pub(in crate::ptx) flush: bool,
    pub(in crate::ptx) saturate: bool,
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
        if mode.format != Format::F32 || !is_plain {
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
        let half = |shift: u32| {
            let result = self.scalar(mode, sources.map(|source| source >> shift));
            Type::B16.truncate(result) << shift
        };
        if mode.paired {
            half(0) | half(16)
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
        let sign = format.sign_bit();
        let is_double = format == Format::F64;
        let value = match self {
            Self::Abs => return first & !sign,
            Self::Negate => return first ^ sign,
            Self::CopySign => return (first & sign) | (second & !sign),
            Self::Add if is_double => a + b,
            Self::Subtract if is_double => a - b,
            Self::MultiplyAdd if is_double => a.mul_add(b, f64::from_bits(sources[2])),
            Self::Add => sum_for_narrowing(a, b, mode.rounding),
            Self::Subtract => sum_for_narrowing(a, -b, mode.rounding),
            // The product of two narrow values is exact.
            Self::MultiplyAdd => {
                sum_for_narrowing(a * b, format.widen(flush(sources[2])), mode.rounding)
            }
            Self::Multiply => a * b,
            // An inexact quotient or root is never so near a narrow value that two roundings differ
            // from one.
            Self::Divide => a / b,
            Self::Reciprocal => a.recip(),
            Self::SquareRoot => a.sqrt(),
            Self::ReciprocalSquareRoot => a.sqrt().recip(),
            Self::Min { keeps_nan } => choose(a, b, a.total_cmp(&b).is_le(), keeps_nan),
            Self::Max { keeps_nan } => choose(a, b, a.total_cmp(&b).is_ge(), keeps_nan),
            Self::Sine => a.sin(),
            Self::Cosine => a.cos(),
            Self::Log2 => a.log2(),
            Self::Exp2 => a.exp2(),
            Self::Tanh => a.tanh(),
        };
        let value = if mode.saturate {
            saturate(value)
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

fn choose(a: f64, b: f64, prefers_a: bool, keeps_nan: bool) -> f64 {
    let takes_a = match (a.is_nan(), b.is_nan()) {
        (false, false) => prefers_a,
        (a_is_nan, _) => a_is_nan == keeps_nan,
    };
    if takes_a { a } else { b }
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
