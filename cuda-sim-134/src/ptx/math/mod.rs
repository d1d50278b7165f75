//! PTX's arithmetic, as pure functions of bit patterns.

mod compare;
mod convert;
mod float;
mod integer;
mod pull;
mod reduce;
mod round;

pub(super) use compare::Comparison;
pub(super) use convert::Conversion;
pub(super) use float::{FloatMode, FloatOp};
pub(super) use integer::IntegerOp;
pub(super) use pull::Pull;
pub(super) use reduce::{ReduceOp, Reduction};
pub(super) use round::Rounding;
