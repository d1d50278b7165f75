//! Copies to and from an endpoint by the driver, in place of a kernel.

use std::slice;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys_134::{
    Api, CUDA_FABRIC_COPY_BATCH_OP, CUfabricCpyOperand, CUfabricCpyOperandType, CUstream, CallError,
};

use super::independence::check_independent;
use super::request::{Action, Request};
use crate::device::Capabilities;
use crate::error::{Error, ErrorKind, Operation, Result, check_lengths};
use crate::fabric::connection::{CopyFences, Remote, Target};
use crate::fabric::route::Route;
use crate::memory::{Local, check_disjoint};
use crate::profiling::mark;
use crate::stream::Stream;

impl Stream {
    /// As [`put`](Self::put), by the GPU's copy engines, which take no SM from other kernels.
    ///
    /// `source` is in this GPU's memory. Over the fabric, and so for a multicast endpoint, it takes a
    /// CUDA 13.5 driver: see [`Capabilities::fabric_copies`]. Like any copy, it runs even if the stream
    /// has failed, and does not report a link error.
    ///
    /// ```
    /// # use cuda_134::{Driver, Endpoint, sim::Machine};
    /// # let driver = Driver::simulated(&Machine::gb200().driver(13050))?;
    /// # let (a, b) = (driver.device(0)?, driver.device(1)?);
    /// let peer = Endpoint::<u8>::new(&b, 3)?.connect(&a)?;
    /// let (stream, back) = (a.stream()?, a.alloc::<u8>(2)?);
    /// stream.copy_to_peer(stream.upload(b"abc")?, &peer)?;
    /// stream.copy_from_peer(peer.slice(1..)?, &back)?;
    /// assert_eq!(stream.download(&back)?, b"bc");
    /// # Ok::<(), cuda_134::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of `put`, and [`ErrorKind::Unsupported`] for managed or pinned memory. Over the fabric it
    /// is that too on an older driver, and on the legacy default stream. A multicast from this GPU's
    /// replica is in place or apart from its source, or else [`ErrorKind::Overlap`].
    #[doc(alias("cuMemcpyAsync", "cuFabricCpyBatchAsync"))]
    pub fn copy_to_peer<T: Pod>(
        &self,
        source: impl Local<T>,
        destination: impl Target<T>,
    ) -> Result<()> {
        mark!(
            "copy_to_peer {} B to {}",
            source.as_slice().bytes(),
            destination.remote_range().0.connection
        );
        self.copy_all(slice::from_ref(&outward(&source, &destination)?))
    }

    /// As [`get`](Self::get), by the GPU's copy engines.
    ///
    /// # Errors
    ///
    /// Those of [`copy_to_peer`](Self::copy_to_peer), whose rules apply.
    #[doc(alias("cuMemcpyAsync", "cuFabricCpyBatchAsync"))]
    pub fn copy_from_peer<T: Pod>(
        &self,
        source: impl Remote<T>,
        destination: impl Local<T>,
    ) -> Result<()> {
        mark!(
            "copy_from_peer {} B from {}",
            destination.as_slice().bytes(),
            source.remote_range().0.connection
        );
        self.copy_all(slice::from_ref(&inward(&source, &destination)?))
    }

    /// As [`copy_to_peer`](Self::copy_to_peer), for each pair of a source and a destination, in any
    /// order. The destinations may be in different endpoints.
    ///
    /// All the copies over the fabric are one driver call, and each mapped one is a call of its own.
    ///
    /// ```
    /// # use cuda_134::{Driver, Endpoint, sim::Machine};
    /// # let driver = Driver::simulated(&Machine::gb200().driver(13050))?;
    /// # let (a, b) = (driver.device(0)?, driver.device(1)?);
    /// let (inbox, stream) = (Endpoint::<u8>::new(&b, 4)?, a.stream()?);
    /// let (peer, data) = (inbox.connect(&a)?, stream.upload(b"abcd")?);
    /// stream.copy_many_to_peers(&[
    ///     (data.slice(..1)?, peer.slice(3..)?),
    ///     (data.slice(1..)?, peer.slice(..3)?),
    /// ])?;
    /// stream.synchronize()?;
    /// assert_eq!(b.stream()?.download(inbox.local())?, b"bcda");
    /// # Ok::<(), cuda_134::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of `copy_to_peer`, and [`ErrorKind::DependentCopies`] if one copy writes what another
    /// reads or writes. Every pair is checked before anything is queued.
    #[doc(alias = "cuFabricCpyBatchAsync")]
    pub fn copy_many_to_peers<T: Pod>(
        &self,
        copies: &[(impl Local<T>, impl Target<T>)],
    ) -> Result<()> {
        mark!(
            "copy_many_to_peers {} B in {} copies",
            copies
                .iter()
                .map(|(from, _)| from.as_slice().bytes())
                .sum::<usize>(),
            copies.len()
        );
        let copies = copies.iter().map(|(from, to)| outward(from, to));
        self.copy_all(&copies.collect::<Result<Vec<_>>>()?)
    }

    /// As [`copy_from_peer`](Self::copy_from_peer), for each pair of a source and a destination.
    ///
    /// # Errors
    ///
    /// Those of [`copy_many_to_peers`](Self::copy_many_to_peers), whose rules apply.
    #[doc(alias = "cuFabricCpyBatchAsync")]
    pub fn copy_many_from_peers<T: Pod>(
        &self,
        copies: &[(impl Remote<T>, impl Local<T>)],
    ) -> Result<()> {
        mark!(
            "copy_many_from_peers {} B in {} copies",
            copies
                .iter()
                .map(|(_, to)| to.as_slice().bytes())
                .sum::<usize>(),
            copies.len()
        );
        let copies = copies.iter().map(|(from, to)| inward(from, to));
        self.copy_all(&copies.collect::<Result<Vec<_>>>()?)
    }

    fn copy_all(&self, copies: &[Request<'_>]) -> Result<()> {
        for copy in copies {
            self.check_copy(copy)?;
            if let Some(remote) = copy.remote_address().or_else(|| replica_address(copy)) {
                check_disjoint(Operation::Copy, copy.address, remote, copy.bytes)?;
            }
        }
        check_independent(copies)?;
        self.enqueue_copies(copies, |cuda, stream| {
            let mut batch = Vec::new();
            for copy in copies.iter().filter(|copy| copy.bytes != 0) {
                let route = copy.remote.route;
                let Some(id) = route.id() else {
                    let [from, to] = copy.in_order(copy.address, route.at(copy.offset));
                    // A plain copy uses the mapping. The driver's peer copy may stage through the host.
                    // SAFETY: the ranges are in bounds, disjoint and mapped for this GPU, and the
                    // queue keeps both alive.
                    unsafe { cuda.cuMemcpyAsync(to, from, copy.bytes, stream) }?;
                    continue;
                };
                batch.push(fabric_copy(copy, id));
            }
            if batch.is_empty() {
                return Ok(());
            }
            // SAFETY: each copy is in bounds, between this GPU's memory and an endpoint that is ready,
            // and none depends on another. The queue, or the graph, keeps all of them alive and bound.
            unsafe { cuda.cuFabricCpyBatchAsync(batch.len(), batch.as_mut_ptr(), 0, stream) }
        })
    }

    /// Checks that this stream's copy engines can reach both operands.
    pub(super) fn check_copy(&self, copy: &Request<'_>) -> Result<()> {
        let device = self.device();
        if let Some(local) = copy.local {
            local.check_reach(Operation::Copy, device)?;
        }
        device.check_same(Operation::Copy, &copy.remote.device)?;
        match copy.remote.route {
            Route::Pointer { .. } => {}
            Route::Unicast { .. } | Route::Multicast { .. } => {
                let (needs, found) = (Capabilities::FABRIC_COPIES_SINCE, device.driver().version());
                if found < needs {
                    return Err(unsupported(&format!(
                        "over the fabric it needs CUDA {needs}, and the driver supports {found}; \
                         use `put` or `get`, or connect with `Transport::Mapped`"
                    )));
                }
                if self.queue().is_legacy() {
                    return Err(unsupported(
                        "the driver takes no copy over the fabric on the legacy default stream; \
                         use one from `Device::stream`",
                    ));
                }
            }
        }
        match copy.local.is_none_or(|local| local.is_on_device()) {
            true => Ok(()),
            false => Err(unsupported("the local operand is managed or pinned memory")),
        }
    }

    /// Queues the driver's `calls` for checked copies, between their fences, unless all are empty.
    pub(super) fn enqueue_copies(
        &self,
        copies: &[Request<'_>],
        calls: impl FnOnce(&Api, CUstream) -> Result<(), CallError>,
    ) -> Result<()> {
        let copies = || copies.iter().filter(|copy| copy.bytes != 0);
        let Some(fences) = copies().map(Request::copy_fences).reduce(CopyFences::and) else {
            return Ok(());
        };
        let operands = copies().flat_map(Request::operands);
        let operands = operands.map(|(tracked, is_written)| tracked.operand(is_written));
        self.queue().enqueue(operands, |submission| {
            if fences.acquire {
                submission.acquire_from_fabric()?;
            }
            // After a failure too, since some of the copies may have been queued.
            let called = submission.call(calls);
            called.and(fences.release(submission))
        })
    }
}

fn outward<'a, T: Pod>(from: &'a impl Local<T>, to: &'a impl Target<T>) -> Result<Request<'a>> {
    let (local, remote) = (from.as_slice(), to.remote_range().0);
    check_lengths(Operation::Copy, local.len(), remote.len())?;
    Ok(Request::between(Action::Put, local, remote))
}

fn inward<'a, T: Pod>(from: &'a impl Remote<T>, to: &'a impl Local<T>) -> Result<Request<'a>> {
    let (remote, local) = (from.remote_range().0, to.as_slice());
    check_lengths(Operation::Copy, remote.len(), local.len())?;
    Ok(Request::between(Action::Get, local, remote))
}

/// Where a multicast from this GPU's own replica lands in that replica, unless it is in place.
fn replica_address(copy: &Request<'_>) -> Option<u64> {
    // A multicast connection shares its record of uses with its GPU's replica.
    let replica = (copy.local).filter(|it| Arc::ptr_eq(&it.tracked, copy.remote.tracked()))?;
    Some(replica.address + copy.offset).filter(|&address| address != copy.address)
}

/// A copy to or from the logical endpoint `id`, as the driver takes it.
fn fabric_copy(copy: &Request<'_>, id: u32) -> CUDA_FABRIC_COPY_BATCH_OP {
    let [mut local, mut remote] = [CUfabricCpyOperand::default(); 2];
    local.type_ = CUfabricCpyOperandType::CU_FABRIC_COPY_OPERAND_TYPE_POINTER;
    local.op.ptr.ptr = copy.address;
    remote.type_ = CUfabricCpyOperandType::CU_FABRIC_COPY_OPERAND_TYPE_LOGICAL_ENDPOINT;
    remote.op.le.id = id;
    remote.op.le.offset = copy.remote.route.at(copy.offset);
    let [src, dst] = copy.in_order(local, remote);
    CUDA_FABRIC_COPY_BATCH_OP {
        src,
        dst,
        size: copy.bytes,
        flags: 0,
    }
}

pub(super) fn unsupported(reason: &str) -> Error {
    let (feature, reason) = ("this copy by the copy engines", reason.to_owned());
    ErrorKind::Unsupported { feature, reason }.into()
}
