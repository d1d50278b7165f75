//! `f64` arithmetic with a directed rounding, for which the host has no wider format to compute in.

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round};

use super::{FloatOp, Rounding};

/// The result of `op`, if it is one that takes a rounding.
pub(super) fn directed(op: FloatOp, rounding: Rounding, sources: [u64; 3]) -> Option<u64> {
    let round = match rounding {
        Rounding::NearestEven => Round::NearestTiesToEven,
        Rounding::TowardZero => Round::TowardZero,
        Rounding::Down => Round::TowardNegative,
        Rounding::Up => Round::TowardPositive,
    };
    let [a, b, c] = sources.map(f64::from_bits).map(soft);
    let result = match op {
        FloatOp::Add => a.add_r(b, round),
        FloatOp::Subtract => a.sub_r(b, round),
        FloatOp::Multiply => a.mul_r(b, round),
        FloatOp::MultiplyAdd => a.mul_add_r(b, c, round),
        FloatOp::Divide => a.div_r(b, round),
        FloatOp::Reciprocal => soft(1.0).div_r(a, round),
        FloatOp::SquareRoot => {
            return Some(square_root(f64::from_bits(sources[0]), rounding).to_bits());
        }
        _ => return None,
    };
    Some(result.value.to_bits() as u64)
}

fn soft(value: f64) -> Double {
    Double::from_bits(value.to_bits().into())
}

/// The nearest root, or its neighbour if its square is on the wrong side of `value`.
fn square_root(value: f64, rounding: Rounding) -> f64 {
    let root = value.sqrt();
    let square = |round| soft(root).mul_r(soft(root), round).value;
    match rounding {
        Rounding::Up if square(Round::TowardNegative) < soft(value) => root.next_up(),
        Rounding::Down | Rounding::TowardZero if square(Round::TowardPositive) > soft(value) => {
            root.next_down()
        }
        _ => root,
    }
}

/// `rcp.approx.ftz.f64` and `rsqrt.approx.ftz.f64`, which read and write only the upper word.
pub(super) fn coarse(function: fn(f64) -> f64, source: u64) -> f64 {
    const UPPER_WORD: u64 = u64::MAX << 32;
    let result = function(f64::from_bits(source & UPPER_WORD));
    f64::from_bits(if result.is_nan() {
        UPPER_WORD & i64::MAX as u64
    } else {
        Rounding::NearestEven.shift(result.to_bits(), 32, false) << 32
    })
}
