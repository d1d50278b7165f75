//! Loads, stores and atomics.

use std::ops::Range;

use super::block::{Block, Step};
use super::registers::first_word;
use super::rule::Rule;
use super::shared::{Holder, Use};
use crate::ptx::instruction::{Address, Register, SHARED_START, Semantics, Space, Vector};
use crate::ptx::math::{ReduceOp, Reduction};
use crate::ptx::order::Effect;
use crate::ptx::types::Type;
use crate::ptx::{Bus, Fault, Place};

/// Room for the bytes of any one access.
type Staging = [u8; Vector::MAX_BYTES];

impl Block {
    #[inline]
    pub(super) fn load(
        &mut self,
        thread: usize,
        address: Address,
        d: &Vector,
        (polls, semantics): (bool, Semantics),
        bus: &mut dyn Bus,
    ) -> Result<Step, Fault> {
        let len = d.bytes();
        let (space, address) = self.locate(thread, address, len)?;
        let mut staging = Staging::default();
        self.read(
            thread,
            (space, address),
            &mut staging[..len],
            semantics,
            bus,
        )?;
        self.registers.scatter(thread, d, &staging);
        Ok(if polls {
            self.polled(thread, address, first_word(&staging))
        } else {
            Step::Continue
        })
    }

    /// Reads without a check of the alignment.
    #[inline(always)]
    pub(super) fn read(
        &mut self,
        thread: usize,
        (space, address): (Space, u64),
        out: &mut [u8],
        semantics: Semantics,
        bus: &mut dyn Bus,
    ) -> Result<(), Fault> {
        let len = out.len();
        match space {
            Space::Global | Space::Generic => {
                self.looked_outside = true;
                bus.read(Place::Global(address), out)?;
            }
            Space::Shared => {
                out.copy_from_slice(&self.shared.bytes[self.shared_range(address, len, Use::Read)?])
            }
            Space::Local => out.copy_from_slice(self.local_bytes(thread, address, len)?),
            Space::Param => {
                let range = within(
                    address,
                    len,
                    self.setup.kernel.param_bytes(),
                    Rule::ParamOutOfBounds,
                )?;
                out.copy_from_slice(&self.setup.launch.params[range]);
            }
        }
        self.order_read(thread, (space, address), len, semantics, bus)
    }

    #[inline]
    pub(super) fn store(
        &mut self,
        thread: usize,
        address: Address,
        a: &Vector,
        semantics: Semantics,
        bus: &mut dyn Bus,
    ) -> Result<Step, Fault> {
        let len = a.bytes();
        let (space, address) = self.locate(thread, address, len)?;
        let mut staging = Staging::default();
        self.registers.gather(thread, a, &mut staging);
        self.write(thread, (space, address), &staging[..len], semantics, bus)?;
        Ok(Step::Continue)
    }

    /// Writes without a check of the alignment.
    #[inline(always)]
    pub(super) fn write(
        &mut self,
        thread: usize,
        (space, address): (Space, u64),
        data: &[u8],
        semantics: Semantics,
        bus: &mut dyn Bus,
    ) -> Result<(), Fault> {
        let len = data.len();
        match space {
            Space::Global | Space::Generic => bus.write(Place::Global(address), data)?,
            Space::Shared => {
                let range = self.shared_range(address, len, Use::Write)?;
                self.shared.bytes[range].copy_from_slice(data);
            }
            Space::Local => {
                self.local_bytes(thread, address, len)?
                    .copy_from_slice(data);
                return Ok(());
            }
            Space::Param => {
                return Err(Rule::WrongStateSpace.broken("a store to a kernel parameter"));
            }
        }
        self.order_write(
            thread,
            (space, address),
            len,
            (Effect::Write, semantics),
            bus,
        )?;
        self.acted(thread);
        Ok(())
    }

    /// Runs `atom`, or `red` if there is no `d`.
    pub(super) fn reduce(
        &mut self,
        thread: usize,
        address: Address,
        (mut reduction, semantics): (Reduction, Semantics),
        d: Option<&Vector>,
        b: &Vector,
        bus: &mut dyn Bus,
    ) -> Result<Step, Fault> {
        let len = b.bytes();
        let (space, address) = self.locate(thread, address, len)?;
        if space == Space::Shared {
            if b.len > 1 && reduction.op != ReduceOp::Exchange {
                return Err(Rule::WrongStateSpace.broken("a vector atomic on shared memory"));
            }
            reduction.flush = false;
        }
        let mut operand = Staging::default();
        self.registers.gather(thread, b, &mut operand);
        let mut change = |bytes: &mut [u8]| reduction.apply(bytes, &operand[..len]);
        let Some(d) = d else {
            self.update(space, address, len, &mut change, bus)?;
            self.order_write(
                thread,
                (space, address),
                len,
                (Effect::Update, semantics),
                bus,
            )?;
            self.acted(thread);
            return Ok(Step::Continue);
        };
        let (old, step) =
            self.fetch_and_update(thread, (space, address), len, semantics, &mut change, bus)?;
        self.registers.scatter(thread, d, &old);
        Ok(step)
    }

    pub(super) fn compare_and_swap(
        &mut self,
        thread: usize,
        address: Address,
        (ty, semantics): (Type, Semantics),
        [d, b, c]: [Register; 3],
        bus: &mut dyn Bus,
    ) -> Result<Step, Fault> {
        let len = ty.bytes();
        let location = self.locate(thread, address, len)?;
        let [expected, new] = [b, c].map(|register| {
            let mut bytes = Staging::default();
            (self.registers).gather(thread, &Vector::single(ty, register), &mut bytes);
            bytes
        });
        let mut change = |bytes: &mut [u8]| {
            if *bytes == expected[..len] {
                bytes.copy_from_slice(&new[..len]);
            }
        };
        let (old, step) =
            self.fetch_and_update(thread, location, len, semantics, &mut change, bus)?;
        self.registers.scatter(thread, &Vector::single(ty, d), &old);
        Ok(step)
    }

    /// Gives the old bytes. An atomic that changes nothing is a poll, as when a lock is taken.
    fn fetch_and_update(
        &mut self,
        thread: usize,
        (space, address): (Space, u64),
        len: usize,
        semantics: Semantics,
        change: &mut dyn FnMut(&mut [u8]),
        bus: &mut dyn Bus,
    ) -> Result<(Staging, Step), Fault> {
        let mut old = Staging::default();
        let mut changed = false;
        let mut fetch = |bytes: &mut [u8]| {
            old[..len].copy_from_slice(bytes);
            change(bytes);
            changed = *bytes != old[..len];
        };
        self.update(space, address, len, &mut fetch, bus)?;
        self.order_read(thread, (space, address), len, semantics, bus)?;
        if changed || semantics.releases {
            self.order_write(
                thread,
                (space, address),
                len,
                (Effect::Update, semantics),
                bus,
            )?;
        }
        let step = if changed {
            self.acted(thread);
            Step::Continue
        } else {
            self.polled(thread, address, first_word(&old))
        };
        Ok((old, step))
    }

    #[inline]
    fn update(
        &mut self,
        space: Space,
        address: u64,
        len: usize,
        change: &mut dyn FnMut(&mut [u8]),
        bus: &mut dyn Bus,
    ) -> Result<(), Fault> {
        match space {
            Space::Global | Space::Generic => {
                self.looked_outside = true;
                bus.update(Place::Global(address), len, &mut |_, bytes| change(bytes))
            }
            Space::Shared => {
                let range = self.shared_range(address, len, Use::Write)?;
                change(&mut self.shared.bytes[range]);
                Ok(())
            }
            Space::Local | Space::Param => Err(Rule::WrongStateSpace
                .broken("an atomic on memory that is neither global nor shared")),
        }
    }

    /// Resolves the address of an access whose size, a power of two, is also its alignment.
    #[inline]
    pub(super) fn locate(
        &self,
        thread: usize,
        address: Address,
        len: usize,
    ) -> Result<(Space, u64), Fault> {
        aligned(address.resolve(self.registers.of(thread)), len)
    }

    pub(super) fn local_bytes(
        &mut self,
        thread: usize,
        address: u64,
        len: usize,
    ) -> Result<&mut [u8], Fault> {
        let per_thread = self.setup.kernel.program.main.frame_bytes;
        if let Some(stack) = &mut self.threads[thread].stack
            && address >= per_thread as u64
        {
            let end = per_thread + stack.bytes.len();
            let range = within(address, len, end, Rule::LocalOutOfBounds)?;
            return Ok(&mut stack.bytes[range.start - per_thread..][..len]);
        }
        let range = within(address, len, per_thread, Rule::LocalOutOfBounds)?;
        Ok(&mut self.local[thread * per_thread..][range])
    }

    /// Checks that shared bytes are in bounds, and free for this use.
    #[inline]
    pub(super) fn shared_range(
        &self,
        address: u64,
        len: usize,
        usage: Use,
    ) -> Result<Range<usize>, Fault> {
        let range = self.shared.range(address, len)?;
        match self.shared.holder(&range, usage) {
            None => Ok(range),
            Some(holder) => Err(self.conflict(&range, usage, holder)),
        }
    }

    #[cold]
    fn conflict(&self, range: &Range<usize>, usage: Use, holder: Holder) -> Fault {
        let verb = if usage == Use::Read {
            "read"
        } else {
            "written"
        };
        let access = format!(
            "{} bytes at shared address {} are {verb}",
            range.len(),
            SHARED_START + range.start
        );
        let Holder::Transfer(held_for) = holder else {
            return Rule::MbarrierOverwritten.broken(format!(
                "{access} while they hold an mbarrier that was not invalidated"
            ));
        };
        let transfer = match self.transfers.holding(range, held_for) {
            Some(transfer) => format!("{transfer} from {}", self.describe(transfer.origin)),
            None => "a transfer".to_owned(),
        };
        match held_for {
            Use::Read => Rule::SharedWrittenWhileRead.broken(format!(
                "{access} before any wait has shown that {transfer}, has read them"
            )),
            Use::Write => Rule::SharedUsedWhileWritten.broken(format!(
                "{access} before any wait has shown that {transfer}, has written them"
            )),
        }
    }
}

#[inline]
pub(super) fn aligned((space, address): (Space, u64), len: usize) -> Result<(Space, u64), Fault> {
    if address & (len as u64 - 1) != 0 {
        return Err(misaligned(address, len));
    }
    Ok((space, address))
}

#[inline]
fn within(address: u64, len: usize, size: usize, rule: Rule) -> Result<Range<usize>, Fault> {
    if address + len as u64 > size as u64 {
        return Err(rule.broken(format!(
            "{len} bytes at offset {address} end past the {size} bytes that there are"
        )));
    }
    Ok(address as usize..address as usize + len)
}

#[cold]
fn misaligned(address: u64, len: usize) -> Fault {
    Rule::MisalignedAccess.broken(format!(
        "an access of {len} bytes is at address {address:#x}"
    ))
}
