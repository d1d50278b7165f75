//! The functions that the driver gives a kernel: `printf`, `assert`, `malloc`, `free` and the
//! fabric status decoders.

use super::block::{Block, Step};
use super::format::{Arguments, format};
use super::memory::aligned;
use super::registers::first_word;
use super::rule::Rule;
use crate::ptx::instruction::{Semantics, Space};
use crate::ptx::program::{Service, Signature};
use crate::ptx::{Bus, Fault};

/// A longer string is cut.
const MAX_STRING_BYTES: usize = 64 << 10;

/// The runtime's `cudaSuccess` and `cudaErrorInvalidValue`.
const SUCCESS: u64 = 0;
const INVALID_VALUE: u64 = 1;
/// `cudaFabricOpStatusSourceMbarrierV1`
const MBARRIER_V1: u64 = 0;

impl Block {
    /// Runs a service, whose arguments are in the frame at local address `frame`.
    pub(super) fn serve(
        &mut self,
        thread: usize,
        service: Service,
        passed: &Signature,
        frame: usize,
        bus: &mut dyn Bus,
    ) -> Result<Step, Fault> {
        let mut arguments = [0; 5];
        for (value, param) in arguments.iter_mut().zip(&passed.params) {
            let address = (frame + param.offset) as u64;
            *value = first_word(self.local_bytes(thread, address, param.size)?);
        }
        let mut memory = Memory {
            block: self,
            thread,
            bus,
        };
        let [a, b, c, d, _] = arguments;
        let result = match service {
            Service::Print => memory.print(a, b)?,
            Service::AssertionFailed => {
                let (claim, file, function) = (memory.text(a)?, memory.text(b)?, memory.text(d)?);
                return Err(Rule::Assert.broken(format!(
                    "{file}:{c}: {function}: the assertion `{claim}` failed"
                )));
            }
            Service::Allocate => match memory.bus.allocate(a)? {
                Some(address) => {
                    (memory.block).order_allocated(thread, address, a as usize, memory.bus)?;
                    address
                }
                None => 0,
            },
            Service::Free if a == 0 || memory.bus.free(a)? => 0,
            Service::Free => {
                return Err(Rule::HeapFree.broken(format!(
                    "`free` is given {a:#x}, where no live block from `malloc` starts"
                )));
            }
            Service::FabricErrorCount => {
                memory.decode(a, b, c, |report| Some((report != 0).into()))?
            }
            // NVIDIA names no kind of error, so the report stands for its own.
            Service::FabricError => {
                memory.decode(a, b, d, |report| (report != 0 && c == 0).then_some(report))?
            }
        };
        if let Some(param) = passed.result {
            self.local_bytes(thread, (frame + param.offset) as u64, param.size)?
                .copy_from_slice(&result.to_le_bytes()[..param.size]);
        }
        Ok(Step::Continue)
    }
}

/// What one thread reaches by generic addresses.
struct Memory<'a> {
    block: &'a mut Block,
    thread: usize,
    bus: &'a mut dyn Bus,
}

impl Memory<'_> {
    fn read(&mut self, address: u64, size: usize) -> Result<u64, Fault> {
        let mut bytes = [0; 8];
        let location = aligned(Space::Generic.locate(address), size)?;
        (self.block).read(
            self.thread,
            location,
            &mut bytes[..size],
            Semantics::WEAK,
            self.bus,
        )?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn string(&mut self, address: u64, limit: usize) -> Result<Vec<u8>, Fault> {
        let mut string = Vec::new();
        while string.len() < limit.min(MAX_STRING_BYTES) {
            match self.read(address.wrapping_add(string.len() as u64), 1)? {
                0 => break,
                byte => string.push(byte as u8),
            }
        }
        Ok(string)
    }

    fn text(&mut self, address: u64) -> Result<String, Fault> {
        Ok(String::from_utf8_lossy(&self.string(address, usize::MAX)?).into_owned())
    }

    /// Gives the number of arguments, as CUDA's `printf` does.
    fn print(&mut self, text: u64, arguments: u64) -> Result<u64, Fault> {
        if text == 0 {
            return Ok(-1_i64 as u64);
        }
        let text = self.string(text, usize::MAX)?;
        let mut arguments = Packed {
            memory: self,
            start: arguments,
            offset: 0,
            taken: 0,
        };
        let (output, taken) = (format(&text, &mut arguments)?, arguments.taken);
        self.bus.print(&String::from_utf8_lossy(&output))?;
        Ok(taken as u64)
    }

    /// Stores at `out` what `meaning` makes of the report at `status`.
    fn decode(
        &mut self,
        status: u64,
        source: u64,
        out: u64,
        meaning: impl Fn(u32) -> Option<u32>,
    ) -> Result<u64, Fault> {
        if status == 0 || out == 0 || source != MBARRIER_V1 {
            return Ok(INVALID_VALUE);
        }
        let Some(value) = meaning(self.read(status, 1)? as u32) else {
            return Ok(INVALID_VALUE);
        };
        let bytes = value.to_le_bytes();
        let location = aligned(Space::Generic.locate(out), bytes.len())?;
        (self.block).write(self.thread, location, &bytes, Semantics::WEAK, self.bus)?;
        Ok(SUCCESS)
    }
}

/// The arguments of `vprintf`: one after the other, each aligned to its size.
struct Packed<'a, 'm> {
    memory: &'a mut Memory<'m>,
    start: u64,
    offset: usize,
    taken: usize,
}

impl Arguments for Packed<'_, '_> {
    fn taken(&self) -> usize {
        self.taken
    }

    fn next(&mut self, size: usize) -> Result<u64, Fault> {
        let offset = self.offset.next_multiple_of(size);
        (self.offset, self.taken) = (offset + size, self.taken + 1);
        self.memory
            .read(self.start.wrapping_add(offset as u64), size)
    }

    fn string(&mut self, address: u64, limit: usize) -> Result<Vec<u8>, Fault> {
        self.memory.string(address, limit)
    }
}
