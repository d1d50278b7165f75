//! The registers of all the threads of a block.

use fastrand::Rng;

use super::WARP_SIZE;
use super::grid::{Setup, coordinates};
use crate::ptx::instruction::{Register, SHARED_START, Special, Vector};

#[derive(Debug, Default)]
pub(super) struct Registers {
    slots: Vec<u64>,
    per_thread: usize,
}

impl Registers {
    /// Sets the constants and special registers of the block at `position`, and the rest to garbage.
    pub(super) fn reset(&mut self, setup: &Setup, position: [u32; 3], rng: &mut Rng) {
        let program = &setup.kernel.program;
        let garbage: Vec<_> = (0..program.registers).map(|_| rng.u64(..)).collect();
        self.per_thread = program.registers;
        self.slots.clear();
        self.slots.reserve_exact(setup.threads() * self.per_thread);
        for thread in 0..setup.threads() {
            let salt = rng.u64(..);
            self.slots.extend(garbage.iter().map(|word| word ^ salt));
            let slots = self.of_mut(thread);
            for &(register, value) in &program.constants {
                slots[register.index()] = value;
            }
            for &(register, special) in &program.specials {
                slots[register.index()] = special_value(special, setup, position, thread);
            }
        }
    }

    #[inline]
    pub(super) fn of(&self, thread: usize) -> &[u64] {
        &self.slots[thread * self.per_thread..][..self.per_thread]
    }

    #[inline]
    pub(super) fn of_mut(&mut self, thread: usize) -> &mut [u64] {
        &mut self.slots[thread * self.per_thread..][..self.per_thread]
    }

    #[inline]
    pub(super) fn get(&self, thread: usize, register: Register) -> u64 {
        self.slots[thread * self.per_thread + register.index()]
    }

    /// The value of a 32-bit register.
    #[inline]
    pub(super) fn word(&self, thread: usize, register: Register) -> u32 {
        self.get(thread, register) as u32
    }

    #[inline]
    pub(super) fn set(&mut self, thread: usize, register: Register, value: impl Into<u64>) {
        self.slots[thread * self.per_thread + register.index()] = value.into();
    }

    /// Lays the vector's elements out as they are in memory.
    #[inline]
    pub(super) fn gather(&self, thread: usize, vector: &Vector) -> Staging {
        let mut staging = Staging::default();
        for (index, &register) in vector.registers().iter().enumerate() {
            // Each element overwrites the spare bytes of the one before.
            staging.0[index * vector.ty.bytes()..][..8]
                .copy_from_slice(&self.get(thread, register).to_le_bytes());
        }
        staging
    }

    #[inline]
    pub(super) fn scatter(&mut self, thread: usize, vector: &Vector, staging: &Staging) {
        for (index, &register) in vector.registers().iter().enumerate() {
            self.set(
                thread,
                register,
                vector.ty.extend(staging.word_at(index * vector.ty.bytes())),
            );
        }
    }
}

/// The bytes of one access, with room to handle an element of any size as a whole word.
#[derive(Debug)]
pub(super) struct Staging(pub(super) [u8; Vector::MAX_BYTES + 8]);

impl Default for Staging {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Staging {
    #[inline]
    pub(super) fn word_at(&self, offset: usize) -> u64 {
        let mut word = [0; 8];
        word.copy_from_slice(&self.0[offset..][..8]);
        u64::from_le_bytes(word)
    }
}

fn special_value(special: Special, setup: &Setup, position: [u32; 3], thread: usize) -> u64 {
    let launch = &setup.launch;
    let lane = thread % WARP_SIZE;
    match special {
        Special::Thread(axis) => coordinates(thread as u64, launch.block)[axis].into(),
        Special::BlockSize(axis) => launch.block[axis].into(),
        Special::Block(axis) => position[axis].into(),
        Special::GridSize(axis) => launch.grid[axis].into(),
        Special::Lane => lane as u64,
        Special::Warp => (thread / WARP_SIZE) as u64,
        Special::LaneMask { below, own, above } => {
            let bit = 1_u32 << lane;
            let parts = [(below, bit - 1), (own, bit), (above, !(bit | (bit - 1)))];
            parts
                .iter()
                .filter(|part| part.0)
                .map(|part| u64::from(part.1))
                .sum()
        }
        Special::DynamicSharedStart => {
            (SHARED_START + setup.kernel.program.dynamic_shared_offset) as u64
        }
        Special::DynamicSharedSize => launch.dynamic_shared as u64,
    }
}
