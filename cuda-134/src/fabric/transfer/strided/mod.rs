//! Strided transfers: put, get and reduce of 2-D and 3-D blocks.
//!
//! [`rows`] has a block's shape and its checks, and [`plan`] picks the kernel and fills in its
//! argument. The rest of the way is that of a contiguous transfer.

mod copy_engine;
mod plan;
mod rows;

use bytemuck::Pod;

use super::plan::LaunchLimits;
use super::request::{Action, Request, check_whole_blocks};
use crate::error::{ErrorKind, Operation, Result, check_lengths};
use crate::fabric::connection::{PeerSlice, Remote, Signal, Target};
use crate::fabric::reduction::Reduction;
use crate::memory::{DeviceSlice, Local};
use crate::profiling::mark;
use crate::stream::Stream;
use plan::Side;
pub use rows::Rows;

impl Stream {
    /// Queues a copy of the block `from` of `source` into the block `to` of an endpoint, as one launch.
    /// A `signal`, of the destination's connection, is raised once when all of it has landed. After
    /// a failure its slot must not be used again, as for [`put_signal`](Self::put_signal).
    ///
    /// The blocks have the same number of elements, and may differ in shape. Sizes and alignments may
    /// be anything, and no byte between the rows of `to` changes. The rows of `from` may overlap: with a
    /// pitch of 0, one row is copied to many.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::OutOfRange`] if a block leaves its operand.
    /// - [`ErrorKind::RowsOverlap`] if the destination's rows or planes overlap or interleave.
    /// - [`ErrorKind::Overlap`] if the blocks share memory. Two of one shape may interleave, as a face
    ///   and the opposite halo of one grid do. Of two others, one must end before the other starts.
    ///
    /// ```
    /// # use cuda_134::{Driver, Endpoint, sim::Machine, layout::Rows};
    /// # let driver = Driver::simulated(&Machine::gb200())?;
    /// # let (a, b) = (driver.device(0)?, driver.device(1)?);
    /// let (stream, inbox) = (a.stream()?, Endpoint::<u32>::new(&b, 3)?);
    /// let grid = stream.upload(&[11, 12, 21, 22, 31, 32])?;
    /// let (peer, column) = (inbox.connect(&a)?, Rows::new(3, 1, 2));
    /// stream.put_strided(grid.slice(1..)?, column, &peer, column.packed(), Some(peer.signal(0)?))?;
    ///
    /// let receiver = b.stream()?;
    /// receiver.wait_next(inbox.signal(0)?, 1)?;
    /// assert_eq!(receiver.download(inbox.local())?, [12, 22, 32]);
    /// # Ok::<(), cuda_134::Error>(())
    /// ```
    #[doc(alias = "cuMemcpy2DAsync", alias = "cuMemcpy3DAsync", alias = "iput")]
    pub fn put_strided<T: Pod>(
        &self,
        source: impl Local<T>,
        from: Rows,
        destination: impl Target<T>,
        to: Rows,
        signal: Option<Signal<'_>>,
    ) -> Result<()> {
        let (local, remote) = (source.as_slice(), destination.remote_range().0);
        mark!("put_strided {} B to {}", to.bytes::<T>(), remote.connection);
        StridedRequest::new(Action::Put, local, remote, [from, to], signal)?.launch(self)
    }

    /// Queues a copy of the block `from` of an endpoint into the block `to` of `destination`. A
    /// `signal`, of the source's connection, tells its owner that all of it has been read.
    ///
    /// # Errors
    ///
    /// Those of [`put_strided`](Self::put_strided), whose rules apply.
    #[doc(alias = "iget")]
    pub fn get_strided<T: Pod>(
        &self,
        source: impl Remote<T>,
        from: Rows,
        destination: impl Local<T>,
        to: Rows,
        signal: Option<Signal<'_>>,
    ) -> Result<()> {
        let (local, remote) = (destination.as_slice(), source.remote_range().0);
        mark!(
            "get_strided {} B from {}",
            to.bytes::<T>(),
            remote.connection
        );
        StridedRequest::new(Action::Get, local, remote, [from, to], signal)?.launch(self)?;
        if to.len() == local.len() {
            local.note_written();
        }
        Ok(())
    }

    /// As [`put_strided`](Self::put_strided), for a [`reduce`](Self::reduce).
    ///
    /// # Errors
    ///
    /// Those of `put_strided`, and [`ErrorKind::PartialBlock`] for a row of floats in `to` that is not
    /// whole 16-byte blocks. Rows with nothing between them count as one.
    pub fn reduce_strided<T: Pod, R: Reduction<T>>(
        &self,
        _operation: R,
        source: impl Local<T>,
        from: Rows,
        destination: impl Target<T>,
        to: Rows,
        signal: Option<Signal<'_>>,
    ) -> Result<()> {
        let (local, remote) = (source.as_slice(), destination.remote_range().0);
        mark!(
            "reduce_strided {} B to {}",
            to.bytes::<T>(),
            remote.connection
        );
        let action = Action::Reduce(R::ENCODING);
        let request = StridedRequest::new(action, local, remote, [from, to], signal)?;
        if R::ENCODING.identity.is_none() && !to.is_empty() {
            // If the first two runs and the second plane's first are whole blocks, then all are.
            let (width, [rows, planes]) = to.merged();
            for start in [0, rows.pitch, planes.pitch] {
                check_whole_blocks(remote.slice(start..start + width)?)?;
            }
        }
        request.launch(self)
    }
}

/// A strided transfer whose blocks have one length and lie within their operands.
struct StridedRequest<'a> {
    /// It has the start of each block, and the bytes of all their rows.
    request: Request<'a>,
    /// The source's and the destination's.
    blocks: [Rows; 2],
    element: usize,
}

impl<'a> StridedRequest<'a> {
    fn new<T: Pod>(
        action: Action,
        local: DeviceSlice<'a, T>,
        remote: PeerSlice<'a, T>,
        blocks: [Rows; 2],
        signal: Option<Signal<'a>>,
    ) -> Result<Self> {
        let operation = Request::between(action, local, remote).operation();
        Self::named(operation, action, local, remote, blocks, signal)
    }

    /// As [`new`](Self::new), with errors that name `operation`.
    #[inline]
    fn named<T: Pod>(
        operation: Operation,
        action: Action,
        local: DeviceSlice<'a, T>,
        remote: PeerSlice<'a, T>,
        [from, to]: [Rows; 2],
        signal: Option<Signal<'a>>,
    ) -> Result<Self> {
        let mut request = Request::between(action, local, remote);
        let [source_len, destination_len] = request.in_order(local.len(), remote.len());
        from.check_within("the source's operand", source_len)?;
        to.check_within("the destination's operand", destination_len)?;
        to.check_writable(operation)?;
        check_lengths(operation, from.len(), to.len())?;
        request.bytes = to.len() * size_of::<T>();
        if let Some(signal) = signal {
            request = request.then(signal)?;
        }
        Ok(Self {
            request,
            blocks: [from, to],
            element: size_of::<T>(),
        })
    }

    /// Checks it and queues it: one driver call and no allocation.
    fn launch(self, stream: &Stream) -> Result<()> {
        let (request, [from, to]) = (&self.request, self.blocks);
        // The contiguous kernels have no signal for a get.
        let has_kernel = request.signal.is_none() || !matches!(request.action, Action::Get);
        if request.bytes == 0 || (from.is_range() && to.is_range() && has_kernel) {
            return self.request.launch(stream);
        }

        let apart = |operation, local, remote| self.check_apart(operation, local, remote);
        let checked = request.check_with(stream.device(), request.remote.route, apart)?;
        let checked = checked.expect("it has bytes");
        if let Some(pages) = plan::as_ragged_pages(checked, self.blocks, self.element) {
            return pages.launch(stream, request, checked, None);
        }
        let sides = [(checked.source, from), (checked.destination, to)]
            .map(|(start, rows)| Side::new(start, rows, self.element));
        let queue = stream.queue();
        let kernels = &queue.state.kernels;
        let operands =
            (request.operands()).map(|(tracked, is_written)| tracked.operand(is_written));
        let limits = LaunchLimits::new(queue.max_multiprocessors(), kernels.shared_limit);
        let (kernel, shape, argument) = plan::plan(checked, sides, limits);
        let kernel = kernels.get(kernel)?;
        queue.enqueue(operands, |submission| {
            if !checked.is_repeatable() {
                submission.mark_unrepeatable();
            }
            // SAFETY: both blocks are in bounds and reachable from this GPU, and the queue keeps both
            // operands. The whole 16-byte blocks around a row are within the endpoint.
            unsafe { submission.launch(kernel, shape, checked.fences.release_first, &argument) }
        })
    }

    /// Checks that the blocks, which start at these addresses, share nothing.
    fn check_apart(&self, operation: Operation, local: u64, remote: u64) -> Result<()> {
        let ([source, destination], [from, to]) =
            (self.request.in_order(local, remote), self.blocks);
        let distance = i128::from(destination) - i128::from(source);
        if !from.may_meet(to, distance, self.element) {
            return Ok(());
        }
        let first = if distance < 0 { to } else { from };
        Err(ErrorKind::Overlap {
            operation,
            bytes: first.extent() as usize * self.element,
            distance: source.abs_diff(destination),
        }
        .into())
    }
}
