//! Addresses and vectors of registers.

use super::Register;
use crate::ptx::types::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ptx) enum Space {
    Generic,
    Global,
    Shared,
    Local,
    Param,
}

impl Space {
    /// The generic address of this space's address 0. The windows are far above any pointer.
    pub(in crate::ptx) fn window(self) -> u64 {
        match self {
            Self::Generic | Self::Global => 0,
            Self::Shared => 0xF100_0000_0000_0000,
            Self::Local => 0xF200_0000_0000_0000,
            Self::Param => 0xF300_0000_0000_0000,
        }
    }

    /// The space that a generic address points into.
    #[inline]
    pub(in crate::ptx) fn of(generic: u64) -> Self {
        [Self::Shared, Self::Local, Self::Param]
            .into_iter()
            .find(|space| space.window() >> 32 == generic >> 32)
            .unwrap_or(Self::Global)
    }

    /// The space that an address in this one means, never the generic one, and the address there.
    #[inline]
    pub(in crate::ptx) fn locate(self, address: u64) -> (Self, u64) {
        let space = match self {
            Self::Generic => Self::of(address),
            space => space,
        };
        match space {
            Self::Global => (space, address),
            _ => (space, Type::B32.truncate(address)),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) struct Address {
    pub(in crate::ptx) space: Space,
    pub(in crate::ptx) base: Register,
    pub(in crate::ptx) offset: i32,
}

impl Address {
    #[inline]
    pub(in crate::ptx) fn resolve(self, registers: &[u64]) -> (Space, u64) {
        let address = registers[self.base.index()].wrapping_add_signed(self.offset.into());
        self.space.locate(address)
    }
}

/// One to eight registers of one type.
#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) struct Vector {
    pub(in crate::ptx) ty: Type,
    pub(in crate::ptx) len: u8,
    pub(in crate::ptx) slots: [Register; 8],
}

impl Vector {
    /// The size of the longest vector.
    pub(in crate::ptx) const MAX_BYTES: usize = 32;

    /// One register, or the halves of a 128-bit one.
    pub(in crate::ptx) fn single(ty: Type, register: Register) -> Self {
        let mut slots = [register; 8];
        if ty != Type::B128 {
            return Self { ty, len: 1, slots };
        }
        slots[1].0 += 1;
        Self {
            ty: Type::B64,
            len: 2,
            slots,
        }
    }

    #[inline]
    pub(in crate::ptx) fn registers(&self) -> &[Register] {
        &self.slots[..usize::from(self.len)]
    }

    #[inline]
    pub(in crate::ptx) fn bytes(&self) -> usize {
        self.ty.bytes() * usize::from(self.len)
    }
}
