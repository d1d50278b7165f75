//! PTX's arithmetic, as pure functions of bit patterns.

mod byte;
mod compare;
mod convert;
mod double;
mod float;
mod integer;
mod packed;
mod pull;
mod reduce;
mod round;

pub(super) use byte::{ByteConversion, ByteDirection, ByteFormat};
pub(super) use compare::Comparison;
pub(super) use convert::Conversion;
pub(super) use float::{Choice, Class, FloatMode, FloatOp};
pub(super) use integer::{IntegerOp, Permutation, add_with_carry, multiply_with_carry};
pub(super) use packed::PackedOp;
pub(super) use pull::Pull;
pub(super) use reduce::{ReduceOp, Reduction};
pub(super) use round::Rounding;
