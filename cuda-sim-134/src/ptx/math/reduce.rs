//! Element-wise reductions, shared by `atom`, `red` and the bulk and fabric reductions.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::ptx::types::{Format, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ptx) enum ReduceOp {
    And,
    Or,
    Xor,
    Add,
    Min,
    Max,
    Increment,
    Decrement,
    Exchange,
}

/// An operation with a type that the decoder has allowed for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ptx) struct Reduction {
    pub(in crate::ptx) op: ReduceOp,
    pub(in crate::ptx) ty: Type,
    /// Whether an `f32` addition turns subnormal inputs and results into zero.
    pub(in crate::ptx) flush: bool,
}

/// Combines the elements of two byte slices as `$ty`, in a loop that the compiler vectorises.
macro_rules! combine {
    ($ty:ty, $target:expr, $source:expr, $combine:expr) => {{
        let combine: fn($ty, $ty) -> $ty = $combine;
        let sources = $source.as_chunks().0;
        for (old, new) in $target.as_chunks_mut().0.iter_mut().zip(sources) {
            *old = combine(<$ty>::from_le_bytes(*old), <$ty>::from_le_bytes(*new)).to_le_bytes();
        }
    }};
}

impl Reduction {
    /// Reduces each element of `source` into the same element of `target`.
    pub(in crate::ptx) fn apply(self, target: &mut [u8], source: &[u8]) {
        match (self.ty.format(), self.ty.bits) {
            (Some(format), _) => self.floats(format, target, source),
            (None, 64) => self.long_integers(target, source),
            (None, _) => self.integers(target, source),
        }
    }

    fn integers(self, target: &mut [u8], source: &[u8]) {
        match (self.op, self.ty.is_signed()) {
            (ReduceOp::And, _) => combine!(u32, target, source, |a, b| a & b),
            (ReduceOp::Or, _) => combine!(u32, target, source, |a, b| a | b),
            (ReduceOp::Xor, _) => combine!(u32, target, source, |a, b| a ^ b),
            (ReduceOp::Add, _) => combine!(u32, target, source, u32::wrapping_add),
            (ReduceOp::Min, false) => combine!(u32, target, source, u32::min),
            (ReduceOp::Min, true) => combine!(i32, target, source, i32::min),
            (ReduceOp::Max, false) => combine!(u32, target, source, u32::max),
            (ReduceOp::Max, true) => combine!(i32, target, source, i32::max),
            (ReduceOp::Increment, _) => combine!(u32, target, source, increment),
            (ReduceOp::Decrement, _) => combine!(u32, target, source, decrement),
            (ReduceOp::Exchange, _) => combine!(u32, target, source, |_, b| b),
        }
    }

    fn long_integers(self, target: &mut [u8], source: &[u8]) {
        match (self.op, self.ty.is_signed()) {
            (ReduceOp::Add, _) => combine!(u64, target, source, u64::wrapping_add),
            (ReduceOp::Min, false) => combine!(u64, target, source, u64::min),
            (ReduceOp::Min, true) => combine!(i64, target, source, i64::min),
            (ReduceOp::Max, false) => combine!(u64, target, source, u64::max),
            (ReduceOp::Max, true) => combine!(i64, target, source, i64::max),
            // The rest treat each bit alone.
            _ => self.integers(target, source),
        }
    }

    fn floats(self, format: Format, target: &mut [u8], source: &[u8]) {
        use Format::{Bf16, F16, F32, F64};
        match (format, self.op) {
            (F64, _) => combine!(f64, target, source, |a, b| a + b),
            (F32, _) if self.flush => combine!(f32, target, source, |a, b| flush(add_f32(
                flush(a),
                flush(b)
            ))),
            (F32, _) => combine!(f32, target, source, add_f32),
            (F16, ReduceOp::Min) => combine!(i16, target, source, |a, b| extreme(F16, a, b, true)),
            (F16, ReduceOp::Max) => combine!(i16, target, source, |a, b| extreme(F16, a, b, false)),
            (F16, _) => add_f16(target, source),
            (Bf16, ReduceOp::Min) => {
                combine!(i16, target, source, |a, b| extreme(Bf16, a, b, true))
            }
            (Bf16, ReduceOp::Max) => {
                combine!(i16, target, source, |a, b| extreme(Bf16, a, b, false))
            }
            (Bf16, _) => combine!(bf16, target, source, |a, b| bf16::from_f32(add_f32(
                a.into(),
                b.into()
            ))),
        }
    }
}

fn increment(old: u32, limit: u32) -> u32 {
    if old >= limit { 0 } else { old + 1 }
}

fn decrement(old: u32, limit: u32) -> u32 {
    if old == 0 || old > limit {
        limit
    } else {
        old - 1
    }
}

#[inline]
fn flush(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE {
        0.0_f32.copysign(value)
    } else {
        value
    }
}

/// A sum whose NaN is the canonical one, in `f32` and when narrowed to either half format.
///
/// `f32` has more than twice the precision of those, so rounding the sum again does no harm.
#[inline]
fn add_f32(a: f32, b: f32) -> f32 {
    let sum = a + b;
    if sum.is_nan() {
        f32::from_bits(Format::F32.nan() as u32)
    } else {
        sum
    }
}

/// Converts a batch at a time, for which `half` uses the processor's vector instructions.
fn add_f16(target: &mut [u8], source: &[u8]) {
    const BATCH: usize = 32;
    let widen = |bytes: &[u8]| {
        let mut halves = [f16::ZERO; BATCH];
        for (half, bytes) in halves.iter_mut().zip(bytes.as_chunks().0) {
            *half = f16::from_le_bytes(*bytes);
        }
        let mut floats = [0.0; BATCH];
        halves.convert_to_f32_slice(&mut floats);
        floats
    };
    for (target, source) in target.chunks_mut(2 * BATCH).zip(source.chunks(2 * BATCH)) {
        let mut sums = widen(target);
        for (sum, addend) in sums.iter_mut().zip(widen(source)) {
            *sum = add_f32(*sum, addend);
        }
        let mut halves = [f16::ZERO; BATCH];
        halves.convert_from_f32_slice(&sums);
        for (bytes, half) in target.as_chunks_mut().0.iter_mut().zip(halves) {
            *bytes = half.to_le_bytes();
        }
    }
}

/// The lesser or greater of two 16-bit floats, given as bits. A number beats NaN, and -0 < +0.
#[inline]
fn extreme(format: Format, a: i16, b: i16, least: bool) -> i16 {
    let is_nan = |bits: i16| bits & i16::MAX > format.infinity() as i16;
    let rank = |bits: i16| if bits < 0 { bits ^ i16::MAX } else { bits };
    if is_nan(a) && is_nan(b) {
        format.nan() as i16
    } else if is_nan(b) || (!is_nan(a) && (rank(a) < rank(b)) == least) {
        a
    } else {
        b
    }
}
