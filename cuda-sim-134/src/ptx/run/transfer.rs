//! Bulk copies and fabric operations in flight, and how their data lands.
//!
//! A transfer holds its shared memory until a wait has *shown* that it is done with it. So a
//! missing wait is a fault on every run, and not only when the data happens to be late.

use std::fmt;
use std::ops::Range;

use fastrand::Rng;

use super::atom::Input;
use super::block::Block;
use super::ordering::Trace;
use super::pull::reduce_replicas;
use super::shared::{CELL, Use};
use super::thread::Origin;
use super::{WARP_SIZE, any_bit, set_bits};
use crate::ptx::instruction::Action;
use crate::ptx::order::View;
use crate::ptx::{Bus, Fault, LinkError, Place};

const MAX_PIECES: usize = 8;
/// Past either limit, data lands before any thread runs, which bounds time and memory.
const MAX_MOVING: usize = 128;
const MAX_BUFFERED_BYTES: usize = 512 << 10;

pub(super) const COUNTER_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Completion {
    /// On the mbarrier at `address`, whose tx-count falls by `units`.
    Barrier { address: u64, units: i64 },
    /// In the issuing thread's bulk async-group of this number.
    Group(u64),
}

#[derive(Clone, Debug)]
pub(super) struct Transfer {
    pub(super) origin: Origin,
    pub(super) action: Action,
    pub(super) shared: Range<usize>,
    pub(super) remote: Place,
    pub(super) counter: Option<Place>,
    pub(super) byte_mask: u16,
    /// Only a fabric atomic has one.
    pub(super) input: Option<Box<Input>>,
    pub(super) completion: Completion,
    /// False for a fabric operation until its `fabric.submit`.
    pub(super) submitted: bool,
    /// Which of its thread's submit groups it is in, if `fabric.submit.commit_group` submitted it.
    pub(super) submit_group: Option<u64>,
    pub(super) plan: Plan,
    /// The source, once a wait has made the transfer read it and let go of the shared memory.
    pub(super) buffer: Option<Vec<u8>>,
    /// The phase of its barrier that it completed in, once it has.
    pub(super) phase: u64,
    pub(super) trace: Option<Trace>,
}

/// How a transfer will land, drawn when it is issued.
#[derive(Clone, Debug)]
pub(super) struct Plan {
    piece_bytes: usize,
    /// The pieces still to move, one bit each.
    left: u32,
    /// The pieces that a link error drops.
    lost: u32,
    report: Option<u8>,
    starts_unsubmitted: bool,
    /// The bytes that have landed and that the counter does not show yet.
    uncounted: u64,
}

impl Plan {
    pub(super) fn draw(len: usize, error: Option<LinkError>, rng: &mut Rng) -> Self {
        let piece_bytes = len
            .div_ceil(rng.usize(1..=MAX_PIECES))
            .next_multiple_of(CELL);
        Self {
            piece_bytes,
            left: (1 << len.div_ceil(piece_bytes)) - 1,
            // Losing nothing stands for a lost response, which shows only in a report.
            lost: error.map_or(0, |error| {
                [u32::MAX, rng.u32(..) | 1, 0][rng.usize(..2 + usize::from(error.reported))]
            }),
            // The value is opaque, and may be 0 even after a failure.
            report: error
                .filter(|error| error.reported)
                .map(|_| if rng.bool() { 0 } else { rng.u8(..) }),
            starts_unsubmitted: rng.u8(..4) == 0,
            uncounted: 0,
        }
    }
}

impl Transfer {
    pub(super) fn is_fabric(&self) -> bool {
        matches!(self.remote, Place::Fabric { .. })
    }

    /// Whether it is a warp's, and not one thread's.
    pub(super) fn is_collective(&self) -> bool {
        matches!(self.action, Action::Pull(_))
    }

    pub(super) fn was_issued_by(&self, thread: usize) -> bool {
        if self.is_collective() {
            self.origin.thread / WARP_SIZE == thread / WARP_SIZE
        } else {
            self.origin.thread == thread
        }
    }

    /// What the transfer does to its shared memory.
    pub(super) fn usage(&self) -> Use {
        if self.action.fetches() {
            Use::Write
        } else {
            Use::Read
        }
    }

    pub(super) fn barrier(&self) -> Option<u64> {
        match self.completion {
            Completion::Barrier { address, .. } => Some(address),
            Completion::Group(_) => None,
        }
    }

    /// The bytes of `range` that the mask selects, in as few parts as there can be.
    pub(super) fn parts(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let mask = self.byte_mask;
        let (whole, cells) = match mask {
            u16::MAX => (Some(range), 0..0),
            _ => (None, range),
        };
        let masked = cells.step_by(CELL).flat_map(move |cell| {
            set_bits((mask & !(mask << 1)).into()).map(move |start| {
                cell + start..cell + start + (mask >> start).trailing_ones() as usize
            })
        });
        whole.into_iter().chain(masked)
    }

    /// Moves one of the pieces that are left, and gives its size.
    fn move_a_piece(
        &mut self,
        shared: &mut [u8],
        view: &mut View,
        bus: &mut dyn Bus,
        rng: &mut Rng,
    ) -> Result<usize, Fault> {
        let piece = any_bit(self.plan.left, rng);
        let start = piece * self.plan.piece_bytes;
        let len = self.plan.piece_bytes.min(self.shared.len() - start);
        let [mut written, mut traced] = [(); 2].map(|()| self.parts(0..len));
        let plan = &mut self.plan;
        plan.left &= !(1 << piece);
        let place = self.remote.add(start as u64);
        let local = match &mut self.buffer {
            Some(buffer) => &mut buffer[start..][..len],
            None => &mut shared[self.shared.start + start..][..len],
        };
        if plan.lost >> piece & 1 == 0 {
            match self.action {
                Action::Read => bus.read(place, local)?,
                Action::Pull(pull) => reduce_replicas(pull, bus, place, local)?,
                Action::Write => written
                    .try_for_each(|part| bus.write(place.add(part.start as u64), &local[part]))?,
                Action::Atomic(atom) => {
                    if let Some(input) = &self.input {
                        input.apply(atom, place, local, bus, rng)?;
                    }
                }
                Action::Reduce(reduction) => bus.update(place, len, &mut |offset, target| {
                    reduction.apply(target, &local[offset..][..target.len()])
                })?,
            }
            if let Some(trace) = &self.trace {
                traced.try_for_each(|part| {
                    trace.land(view, bus, place.add(part.start as u64), part.len())
                })?;
            }
            plan.uncounted += len as u64;
        }
        if let Some(counter) = self.counter
            && (plan.left == 0 || rng.bool())
        {
            let step = std::mem::take(&mut plan.uncounted);
            bus.update(counter, COUNTER_BYTES, &mut |_, bytes| {
                if let Some(count) = bytes.first_chunk_mut() {
                    *count = u64::from_le_bytes(*count).wrapping_add(step).to_le_bytes();
                }
            })?;
            if let Some(trace) = &self.trace {
                trace.count(view, bus, counter, plan.left == 0)?;
            }
        }
        Ok(len)
    }
}

impl fmt::Display for Transfer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match (self.is_fabric(), self.action) {
            (_, Action::Pull(_)) => "pull-reduction",
            (_, Action::Atomic(_)) => "fabric atomic",
            (true, Action::Read) => "get",
            (true, Action::Write) => "put",
            (true, Action::Reduce(_)) => "fabric reduction",
            (false, Action::Read) => "bulk load",
            (false, Action::Write) => "bulk store",
            (false, Action::Reduce(_)) => "bulk reduction",
        };
        write!(formatter, "the {name} of {} bytes", self.shared.len())
    }
}

#[derive(Clone, Debug)]
pub(super) struct Transfers {
    pub(super) moving: Vec<Transfer>,
    /// Those that are complete and still hold their shared memory, oldest first.
    pub(super) landed: Vec<Transfer>,
    pub(super) buffered_bytes: usize,
    pub(super) spare_buffers: Vec<Vec<u8>>,
    /// While threads can run, a piece moves in one of this many steps.
    patience: u32,
}

impl Transfers {
    pub(super) fn new(rng: &mut Rng) -> Self {
        Self {
            moving: Vec::new(),
            landed: Vec::new(),
            buffered_bytes: 0,
            spare_buffers: Vec::new(),
            patience: [2, 16, 1024][rng.usize(..3)],
        }
    }

    pub(super) fn are_crowded(&self) -> bool {
        self.moving.len() > MAX_MOVING || self.buffered_bytes > MAX_BUFFERED_BYTES
    }

    #[inline]
    pub(super) fn are_due(&self, rng: &mut Rng) -> bool {
        !self.moving.is_empty() && (self.are_crowded() || rng.u32(..self.patience) == 0)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Transfer> {
        self.moving.iter().chain(&self.landed)
    }

    /// A transfer that holds part of `range` for this use.
    pub(super) fn holding(&self, range: &Range<usize>, usage: Use) -> Option<&Transfer> {
        self.all().find(|transfer| {
            let held = match &transfer.input {
                Some(input) if usage == Use::Read => input.held.as_ref(),
                _ => (transfer.buffer.is_none() && transfer.usage() == usage)
                    .then_some(&transfer.shared),
            };
            held.is_some_and(|held| held.start < range.end && range.start < held.end)
        })
    }

    pub(super) fn unsubmitted_on(&self, barrier: u64) -> Option<&Transfer> {
        self.all()
            .find(|transfer| !transfer.submitted && transfer.barrier() == Some(barrier))
    }

    /// The index of any transfer that may move now.
    fn pick(&self, rng: &mut Rng) -> Option<usize> {
        let len = self.moving.len();
        let start = rng.usize(..len.max(1));
        (start..len).chain(0..start).find(|&index| {
            let transfer = &self.moving[index];
            transfer.submitted || transfer.plan.starts_unsubmitted || self.are_crowded()
        })
    }
}

impl Block {
    /// Moves one piece of one transfer, and says whether there was any to move.
    pub(super) fn move_a_piece(
        &mut self,
        bus: &mut dyn Bus,
        fuel: &mut i64,
    ) -> Result<bool, Fault> {
        let Some(index) = self.transfers.pick(&mut self.rng) else {
            return Ok(false);
        };
        let transfer = &mut self.transfers.moving[index];
        self.blame = transfer.origin;
        self.worked = true;
        let view = self.ordering.of(transfer.origin.thread);
        let len = transfer.move_a_piece(&mut self.shared.bytes, view, bus, &mut self.rng)?;
        *fuel -= 16 + len as i64 / 16;
        if transfer.plan.left == 0 {
            let transfer = self.transfers.moving.swap_remove(index);
            self.complete(transfer)?;
        }
        Ok(true)
    }

    fn complete(&mut self, mut transfer: Transfer) -> Result<(), Fault> {
        let (completion, origin) = (transfer.completion, transfer.origin);
        if let Completion::Barrier { address, units } = completion {
            let barrier = self.mbarriers.get(address)?;
            transfer.phase = barrier.complete(units, transfer.plan.report, origin);
            if let Some(trace) = &transfer.trace {
                barrier.phases.complete(trace);
            }
        }
        match transfer.buffer.take() {
            Some(buffer) => {
                self.transfers.buffered_bytes -= buffer.len();
                self.transfers.spare_buffers.push(buffer);
            }
            None => self.transfers.landed.push(transfer),
        }
        match completion {
            Completion::Barrier { address, .. } => self.settle(address)?,
            Completion::Group(_) => {
                if std::mem::take(&mut self.threads[origin.thread].waits_for_group) {
                    self.runnable.insert(origin.thread);
                }
            }
        }
        Ok(())
    }
}
