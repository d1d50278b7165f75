//! The conversions of `cvt`.

use super::Rounding;
use super::float::{relu, saturate};
use crate::ptx::types::{Format, Type};

#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) struct Conversion {
    pub(in crate::ptx) to: Type,
    pub(in crate::ptx) from: Type,
    pub(in crate::ptx) rounding: Rounding,
    /// Whether a float is rounded to a whole number.
    pub(in crate::ptx) integral: bool,
    /// Whether `f32` subnormals, in or out, become zero.
    pub(in crate::ptx) flush: bool,
    pub(in crate::ptx) saturate: bool,
    pub(in crate::ptx) relu: bool,
    /// Whether a float result stops at the largest finite value.
    pub(in crate::ptx) finite: bool,
}

impl Conversion {
    #[inline]
    pub(in crate::ptx) fn apply(self, source: u64) -> u64 {
        match (self.from.format(), self.to.format()) {
            (None, None) if self.saturate => self.to.saturate(self.from.integer(source)),
            (None, None) => self.to.extend(self.from.extend(source)),
            (None, Some(to)) => self.write_float(to, self.round_integer(to, source)),
            (Some(from), None) => self.write_integer(self.read_float(from, source)),
            (Some(from), Some(to)) => self.write_float(to, self.read_float(from, source)),
        }
    }

    fn flushed(self, format: Format, bits: u64) -> u64 {
        if self.flush && format == Format::F32 {
            format.flush(bits)
        } else {
            bits
        }
    }

    fn read_float(self, format: Format, bits: u64) -> f64 {
        let value = format.widen(self.flushed(format, bits));
        if self.integral {
            self.rounding.to_integral(value)
        } else {
            value
        }
    }

    /// The integer rounded to the precision of `format`.
    fn round_integer(self, format: Format, source: u64) -> f64 {
        let integer = self.from.integer(source);
        let magnitude = integer.unsigned_abs() as u64;
        let excess = (64 - magnitude.leading_zeros()).saturating_sub(format.fraction_bits() + 1);
        let kept = self.rounding.shift(magnitude, excess, integer < 0);
        let value = kept as f64 * (1_u64 << excess) as f64;
        if integer < 0 { -value } else { value }
    }

    fn write_float(self, format: Format, value: f64) -> u64 {
        let value = if self.saturate {
            saturate(value)
        } else if self.relu {
            relu(value)
        } else {
            value
        };
        let bits = format.narrow(value, self.rounding);
        let steps_back = self.finite && bits & !format.sign_bit() == format.infinity();
        self.flushed(format, bits - u64::from(steps_back))
    }

    fn write_integer(self, value: f64) -> u64 {
        // NaN becomes 0, except that it sets the top bit where either type has 64 bits.
        if value.is_nan() && (self.from.bits == 64 || self.to.bits == 64) {
            self.to.extend(1 << (self.to.bits - 1))
        } else {
            self.to.saturate(value as i128)
        }
    }
}
