//! The memory at the two ends, the transfers between them, and the check of what they left.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use cuda_134::{Device, DeviceSlice, Endpoint, Peer, Stream, Sum, Transport};

use super::case::{Mover, Operation};
use super::layout::Layout;
use super::simple::{Kernels, SimpleShape};
use crate::{Error, Result};

/// The host writes and checks this many elements at a time.
const PIECE: usize = 1 << 20;

/// Element `index` of every source: a whole number from 1 to 1024, so that sums of up to 16,384 of
/// them are exact in any order.
fn pattern(index: usize) -> f32 {
    let mixed = (index as u32).wrapping_mul(0x9e37_79b1);
    (((mixed ^ (mixed >> 15)).wrapping_mul(0x85eb_ca6b) >> 22) + 1) as f32
}

fn pieces(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(PIECE).map(move |at| at..end.min(at + PIECE))
}

/// An array, and a stream of its GPU.
struct End {
    memory: Endpoint<f32>,
    stream: Stream,
}

impl End {
    fn slice(&self, range: Range<usize>) -> Result<DeviceSlice<'_, f32>> {
        Ok(self.memory.local().slice(range)?)
    }

    fn write_pattern(&self) -> Result {
        pieces(0..self.memory.len()).try_for_each(|piece| {
            let values: Vec<_> = piece.clone().map(pattern).collect();
            Ok(self.stream.upload_into(&values, self.slice(piece)?)?)
        })
    }

    /// Checks that `range` holds the pattern, `times` over.
    fn check(&self, range: Range<usize>, times: u32) -> Result {
        for piece in pieces(range) {
            let found = self.stream.download(self.slice(piece.clone())?)?;
            let expected = |index| pattern(index) * times as f32;
            let mut pairs = piece.zip(found);
            if let Some((index, found)) = pairs.find(|&(index, found)| found != expected(index)) {
                let expected = expected(index);
                return Err(Error::Wrong(format!(
                    "element {index} is {found}, and the CPU has {expected}"
                )));
            }
        }
        Ok(())
    }
}

pub(super) struct Rig {
    /// Its stream issues the transfers. It is an endpoint only so that the far GPU can map it for
    /// the copy engines, and not a logical one, so no fence kernel stands beside its uses.
    near: End,
    far: End,
    peer: Peer<f32>,
    kernels: Kernels,
    domain: Option<usize>,
    /// The copy whose source holds the pattern.
    ready_for: Option<Operation>,
}

impl Rig {
    /// With a `domain`, the stream and the near GPU's memory are in it.
    pub(super) fn new(
        [near, far]: [&Device; 2],
        transport: Transport,
        domain: Option<usize>,
        len: usize,
        shape: SimpleShape,
    ) -> Result<Self> {
        for device in [near, far] {
            if device.capabilities().compute_capability() < (9, 0) {
                let reason = format!("{device} is older than compute capability 9.0");
                return Err(Error::Lacks(reason));
            }
        }
        let array = |device: &Device, transport| {
            let builder = Endpoint::builder(device, len).transport(transport);
            match domain.filter(|_| device == near) {
                Some(domain) => builder.locality_domain(domain),
                None => builder,
            }
            .shareable(false)
            .build()
        };
        let far = End {
            memory: array(far, transport)?,
            stream: far.stream()?,
        };
        let peer = far.memory.connect_with(near, transport)?;
        let stream = match domain {
            None => near.stream()?,
            Some(_) if near.capabilities().locality_domains() == 1 => {
                return Err(Error::Lacks(format!("{near} has one locality domain")));
            }
            Some(domain) => near.locality_domains()?[domain].context().stream()?,
        };
        Ok(Self {
            kernels: Kernels::load(near, transport, shape)?,
            near: End {
                memory: array(near, Transport::Mapped)?,
                stream,
            },
            far,
            peer,
            domain,
            ready_for: None,
        })
    }

    /// Makes the source ready, and zeroes the destination.
    pub(super) fn case(
        &mut self,
        operation: Operation,
        mover: Mover,
        layout: Layout,
    ) -> Result<Case<'_>> {
        if mover == Mover::CopyEngine {
            // The driver may use either GPU's engines, and without a mapping it goes by the host.
            let far = self.far.memory.device();
            self.near.memory.connect_with(far, Transport::Mapped)?;
        }
        if operation != operation.as_copy() {
            // The library refuses this on a link without atomics, which the simple kernel ignores.
            self.near.stream.signal(self.peer.signal(1)?)?;
            self.near.stream.synchronize()?;
        }
        if self.ready_for != Some(operation.as_copy()) {
            self.ends(operation)[0].write_pattern()?;
            self.ready_for = Some(operation.as_copy());
        }
        let mut case = Case {
            rig: self,
            operation,
            mover,
            layout,
            issued: 0,
            signals_before: 0,
        };
        case.clear().map(|()| case)
    }

    /// The source and the destination.
    fn ends(&self, operation: Operation) -> [&End; 2] {
        match operation {
            Operation::Get => [&self.far, &self.near],
            _ => [&self.near, &self.far],
        }
    }

    fn signals(&self) -> Result<u64> {
        Ok(self.far.stream.signal_count(self.far.memory.signal(0)?)?)
    }
}

impl fmt::Display for Rig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.peer.transport())?;
        self.domain
            .map_or(Ok(()), |domain| write!(f, ", in domain {domain}"))
    }
}

/// One operation of one size by one mover, any number of times.
pub(super) struct Case<'a> {
    rig: &'a Rig,
    operation: Operation,
    mover: Mover,
    layout: Layout,
    /// Since the destination was zeroed.
    issued: usize,
    signals_before: u64,
}

impl Case<'_> {
    pub(super) fn size(&self) -> usize {
        self.layout.size
    }

    pub(super) fn stream(&self) -> &Stream {
        &self.rig.near.stream
    }

    pub(super) fn gate(&self, duration: Duration) -> Result {
        self.rig.kernels.gate(self.stream(), duration)
    }

    /// Waits for the transfers so far, and wipes out what they did.
    pub(super) fn clear(&mut self) -> Result {
        self.stream().synchronize()?;
        (self.issued, self.signals_before) = (0, self.rig.signals()?);
        let [_, end] = self.rig.ends(self.operation);
        end.stream.fill(end.slice(0..self.layout.len())?, 0.0)?;
        Ok(end.stream.synchronize()?)
    }

    /// Queues one transfer, in the next slot.
    pub(super) fn issue(&mut self) -> Result {
        let (rig, stream) = (self.rig, &self.rig.near.stream);
        let range = self.layout.data(self.issued % self.layout.slots);
        let (near, far) = (rig.near.slice(range.clone())?, rig.peer.slice(range)?);
        match (self.mover, self.operation) {
            (Mover::Library, Operation::Put) => stream.put(near, far)?,
            (Mover::Library, Operation::PutSignal) => {
                stream.put_signal(near, far, far.signal(0)?)?;
            }
            (Mover::Library, Operation::Reduce) => stream.reduce(Sum, near, far)?,
            (Mover::Library, Operation::Get) => stream.get(far, near)?,
            (Mover::CopyEngine, Operation::Get) => stream.copy_from_peer(far, near)?,
            (Mover::CopyEngine, _) => stream.copy_to_peer(near, far)?,
            (Mover::Simple, operation) => {
                let size = self.layout.size;
                assert!(size > 0 && size.is_multiple_of(16), "a size of {size}");
                // SAFETY: the same aligned range of two arrays, in whole blocks. The kernels are
                // for the rig's transport, and `Rig::case` has tried the link's atomics.
                unsafe { rig.kernels.transfer(stream, operation, near, far) }?;
            }
        }
        self.issued += 1;
        Ok(())
    }

    /// Waits for the transfers, and compares every byte of the destination, and the signal.
    pub(super) fn check(&self) -> Result {
        self.rig.kernels.check(self.stream())?;
        let [_, end] = self.rig.ends(self.operation);
        let slots = self.layout.slots;
        for slot in 0..slots {
            let hits = (self.issued + slots - 1 - slot) / slots;
            let times = match self.operation {
                Operation::Reduce => hits,
                _ => hits.min(1),
            };
            end.check(self.layout.data(slot), times as u32)?;
            end.check(self.layout.gap(slot), 0)?;
        }
        let found = self.rig.signals()? - self.signals_before;
        let expected = match self.operation {
            Operation::PutSignal => self.issued as u64,
            _ => 0,
        };
        if found == expected {
            return Ok(());
        }
        Err(Error::Wrong(format!(
            "the signal was raised {found} times, and not {expected}"
        )))
    }
}
