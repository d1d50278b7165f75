//! PTX's fundamental types.

/// A binary floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    F16,
    Bf16,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float(Format),
    /// Two 16-bit floats in 32 bits.
    Pair(Format),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Type {
    pub(super) kind: Kind,
    pub(super) bits: u8,
}

impl Type {
    pub(super) const PREDICATE: Self = Self::new(Kind::Predicate, 1);
    pub(super) const B8: Self = Self::new(Kind::Bits, 8);
    pub(super) const B16: Self = Self::new(Kind::Bits, 16);
    pub(super) const B32: Self = Self::new(Kind::Bits, 32);
    pub(super) const B64: Self = Self::new(Kind::Bits, 64);
    /// Takes two slots, the low half first. No arithmetic has this type.
    pub(super) const B128: Self = Self::new(Kind::Bits, 128);

    pub(super) const fn new(kind: Kind, bits: u8) -> Self {
        Self { kind, bits }
    }

    /// The type that a qualifier names, given without its dot.
    pub(super) fn named(name: &str) -> Option<Self> {
        let (kind, bits) = match name {
            "pred" => (Kind::Predicate, 1),
            "b8" => (Kind::Bits, 8),
            "b16" => (Kind::Bits, 16),
            "b32" => (Kind::Bits, 32),
            "b64" => (Kind::Bits, 64),
            "b128" => (Kind::Bits, 128),
            "u8" => (Kind::Unsigned, 8),
            "u16" => (Kind::Unsigned, 16),
            "u32" => (Kind::Unsigned, 32),
            "u64" => (Kind::Unsigned, 64),
            "s8" => (Kind::Signed, 8),
            "s16" => (Kind::Signed, 16),
            "s32" => (Kind::Signed, 32),
            "s64" => (Kind::Signed, 64),
            "f16" => (Kind::Float(Format::F16), 16),
            "bf16" => (Kind::Float(Format::Bf16), 16),
            "f32" => (Kind::Float(Format::F32), 32),
            "f64" => (Kind::Float(Format::F64), 64),
            "f16x2" => (Kind::Pair(Format::F16), 32),
            "bf16x2" => (Kind::Pair(Format::Bf16), 32),
            _ => return None,
        };
        Some(Self { kind, bits })
    }

    pub(super) fn bytes(self) -> usize {
        usize::from(self.bits).div_ceil(8)
    }

    pub(super) fn is_signed(self) -> bool {
        self.kind == Kind::Signed
    }

    /// The format of a float, or of each half of a pair.
    pub(super) fn format(self) -> Option<Format> {
        match self.kind {
            Kind::Float(format) | Kind::Pair(format) => Some(format),
            _ => None,
        }
    }

    /// The low bits of `value`, zero-extended.
    #[inline]
    pub(super) fn truncate(self, value: u64) -> u64 {
        value & (u64::MAX >> (64 - self.bits))
    }

    /// The low bits of `value`, sign-extended if the type is signed and zero-extended if not.
    #[inline]
    pub(super) fn extend(self, value: u64) -> u64 {
        if self.is_signed() {
            let spare = 64 - self.bits;
            ((value << spare) as i64 >> spare) as u64
        } else {
            self.truncate(value)
        }
    }

    /// The integer that the low bits of `value` stand for.
    #[inline]
    pub(super) fn integer(self, value: u64) -> i128 {
        if self.is_signed() {
            i128::from(self.extend(value) as i64)
        } else {
            i128::from(self.truncate(value))
        }
    }

    /// The nearest value to `integer` that the type holds, extended to 64 bits.
    pub(super) fn saturate(self, integer: i128) -> u64 {
        let values = 1_i128 << self.bits;
        let least = if self.is_signed() { -values / 2 } else { 0 };
        integer.clamp(least, least + values - 1) as u64
    }
}
