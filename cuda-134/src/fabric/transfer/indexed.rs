//! Indexed transfers: puts and gets of equal pages, chosen by two lists that the GPU reads.

use bytemuck::Pod;

use super::descriptor::{CheckedTransfer, Transfer};
use super::pages::{CheckedPages, Pages};
use super::plan::LaunchLimits;
use super::request::{Action, Request};
use crate::context::{Builtin, check_layout};
use crate::error::{Operation, Result, check_lengths};
use crate::fabric::connection::{PeerSlice, Remote, Signal, Target};
use crate::fabric::route::Transport;
use crate::memory::{DeviceSlice, Local, check_disjoint};
use crate::profiling::mark;
use crate::stream::Stream;

/// The pages of one operand: `PageList` in `pages.cuh`.
#[repr(C)]
struct PageList {
    indices: u64,
    pitch: u64,
    stride: u64,
    pages: u64,
}

check_layout! {
    PageList: 32 bytes,
    indices @ 0, pitch @ 8, stride @ 16, pages @ 24,
}

/// The kernels' argument: `Pages` in `pages.cuh`, which describes the fields.
#[repr(C)]
struct Argument {
    transfer: Transfer,
    from: PageList,
    to: PageList,
    page: u64,
    positions: u32,
    cuts: u32,
    pieces: u32,
    piece: u32,
    slot: u32,
    round: u32,
}

check_layout! {
    Argument: 168 bytes,
    transfer @ 0, from @ 72, to @ 104, page @ 136, positions @ 144, cuts @ 148, pieces @ 152,
    piece @ 156, slot @ 160, round @ 164,
}

impl Stream {
    /// Queues a copy of page `from[i]` of `source` to page `to[i]` of `destination`, for each `i` and
    /// in each layer of `pages`, as one launch. `signal` is raised once, when all have landed, even if
    /// there are none. It is of the same connection as `destination`.
    ///
    /// The GPU reads the two lists when the transfer runs. So earlier work of the stream may write
    /// them, and each replay of a [graph](crate::graph) finds what they hold then. Pages may have any
    /// length and alignment, and no byte outside them changes. A page that `to` names twice gets an
    /// unspecified mix of its sources.
    ///
    /// # Errors
    ///
    /// - [`LengthMismatch`](crate::ErrorKind::LengthMismatch) if the lists differ in length.
    /// - [`OutOfRange`](crate::ErrorKind::OutOfRange) if a layer has no room for one page.
    /// - [`Overlap`](crate::ErrorKind::Overlap) if `source` and `destination` share any memory.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) for over 2³⁰ pages in all, and
    ///   [`TooLarge`](crate::ErrorKind::TooLarge) for over 4 TiB.
    ///
    /// An index that is out of range fails the stream, whose next wait gives
    /// [`PageIndex`](crate::ErrorKind::PageIndex). That page is not moved, though others may be, and no
    /// part of the signal is raised. A list that changes while the transfer runs can leave a part, as a
    /// link error can.
    ///
    /// ```
    /// # use cuda_134::{Driver, Endpoint, sim::Machine, layout::Pages};
    /// # let driver = Driver::simulated(&Machine::gb200())?;
    /// # let (a, b) = (driver.device(0)?, driver.device(1)?);
    /// let (stream, inbox) = (a.stream()?, Endpoint::<u8>::new(&b, 12)?);
    /// let (cache, peer) = (stream.upload(b"aabbAABB")?, inbox.connect(&a)?);
    /// let (from, to) = (stream.upload(&[1, 0])?, stream.upload(&[0, 2])?);
    ///
    /// // Pages of 2 in two layers, which are 4 apart here and 6 apart there.
    /// let pages = Pages::new(2).layers(2, 4, 6);
    /// stream.put_indexed(&cache, &from, &peer, &to, pages, Some(peer.signal(0)?))?;
    ///
    /// let receiver = b.stream()?;
    /// receiver.wait_signal(inbox.signal(0)?, 1)?;
    /// assert_eq!(receiver.download(inbox.local())?, b"bb\0\0aaBB\0\0AA");
    /// # Ok::<(), cuda_134::Error>(())
    /// ```
    #[doc(alias = "scatter", alias = "KV cache")]
    pub fn put_indexed<T: Pod>(
        &self,
        source: impl Local<T>,
        from: impl Local<u32>,
        destination: impl Target<T>,
        to: impl Local<u32>,
        pages: Pages,
        signal: Option<Signal<'_>>,
    ) -> Result<()> {
        let (local, remote) = (source.as_slice(), destination.remote_range().0);
        let lists = [from.as_slice(), to.as_slice()];
        let indexed = Indexed::new(Operation::Put, local, remote, lists, pages, signal)?;
        mark!("put_indexed {} B to {}", indexed.bytes(), remote.connection);
        indexed.launch(self)
    }

    /// As [`put_indexed`](Self::put_indexed), from an endpoint. `signal` is of the same connection as
    /// `source`, and tells the owner that the pages have been read and may be used again.
    ///
    /// # Errors
    ///
    /// Those of `put_indexed`.
    #[doc(alias = "gather")]
    pub fn get_indexed<T: Pod>(
        &self,
        source: impl Remote<T>,
        from: impl Local<u32>,
        destination: impl Local<T>,
        to: impl Local<u32>,
        pages: Pages,
        signal: Option<Signal<'_>>,
    ) -> Result<()> {
        let (local, remote) = (destination.as_slice(), source.remote_range().0);
        let lists = [from.as_slice(), to.as_slice()];
        let indexed = Indexed::new(Operation::Get, local, remote, lists, pages, signal)?;
        mark!(
            "get_indexed {} B from {}",
            indexed.bytes(),
            remote.connection
        );
        indexed.launch(self)
    }
}

/// An indexed transfer that has passed the checks that need the element type.
struct Indexed<'a> {
    operation: Operation,
    /// For page 0 of layer 0 on each side.
    request: Request<'a>,
    /// The source's and the destination's.
    lists: [DeviceSlice<'a, u32>; 2],
    /// None if there is nothing to move.
    pages: Option<CheckedPages>,
}

impl<'a> Indexed<'a> {
    /// `operation` is a put or a get.
    fn new<T: Pod>(
        operation: Operation,
        local: DeviceSlice<'a, T>,
        remote: PeerSlice<'a, T>,
        lists: [DeviceSlice<'a, u32>; 2],
        pages: Pages,
        signal: Option<Signal<'a>>,
    ) -> Result<Self> {
        check_lengths(operation, lists[0].len(), lists[1].len())?;
        let (action, lens) = match operation {
            Operation::Put => (Action::Put, [local.len(), remote.len()]),
            _ => (Action::Get, [remote.len(), local.len()]),
        };
        let pages = pages.check(lists[0].len(), lens, size_of::<T>())?;
        let mut request = Request::between(action, local, remote);
        request.bytes = pages.map_or(0, |pages| pages.page as usize);

        // The host does not know which pages are meant, so the whole operands must be apart.
        if let Some(region) = request.remote.region().filter(|_| pages.is_some()) {
            let (here, there) = (request.address, region.address + request.offset);
            let lower = if here < there {
                local.len()
            } else {
                remote.len()
            };
            check_disjoint(operation, here, there, lower * size_of::<T>())?;
        }
        Ok(Self {
            operation,
            request: match signal {
                Some(signal) => request.then(signal)?,
                None => request,
            },
            lists,
            pages,
        })
    }

    /// The size of all the pages that it moves.
    fn bytes(&self) -> u64 {
        (self.pages).map_or(0, |pages| pages.page * u64::from(pages.count))
    }

    fn launch(self, stream: &Stream) -> Result<()> {
        let (request, lists) = (self.request, self.lists);
        for list in lists {
            list.region.check_reach(self.operation, stream.device())?;
        }
        let Some(pages) = self.pages else {
            return request.launch(stream);
        };
        let checked = request.check(stream.device(), request.remote.route)?;
        pages.launch(
            stream,
            &request,
            checked.expect("a page has bytes"),
            Some(lists),
        )
    }
}

impl CheckedPages {
    /// Queues `request`, a put or a get, which has been `checked`. With no `lists`, each position is
    /// its own index.
    pub(super) fn launch(
        self,
        stream: &Stream,
        request: &Request<'_>,
        mut checked: CheckedTransfer,
        lists: Option<[DeviceSlice<'_, u32>; 2]>,
    ) -> Result<()> {
        checked.can_count = false;
        // A peer may have put a list here.
        checked.fences.acquire |= lists.iter().flatten().any(|list| list.region.fenced());

        let is_ragged = self.is_ragged([checked.source, checked.destination]);
        let [aligned, ragged] = match (checked.route.transport(), request.operation()) {
            (Transport::Mapped, _) => [Builtin::PagesCopy, Builtin::PagesCopyRagged],
            (Transport::Fabric, Operation::Put) => [Builtin::PagesPut, Builtin::PagesPutRagged],
            (Transport::Fabric, _) => [Builtin::PagesGet, Builtin::PagesGetRagged],
        };
        let (queue, kernels) = (stream.queue(), &stream.queue().state.kernels);
        let kernel = kernels.get(if is_ragged { ragged } else { aligned })?;
        let limits = LaunchLimits::new(queue.max_multiprocessors(), kernels.shared_limit);
        let rounds = self.rounds(is_ragged, limits);
        let list = |side: usize| PageList {
            indices: lists.map_or(0, |lists| lists[side].address()),
            pitch: self.sides[side].pitch,
            stride: self.sides[side].stride,
            pages: self.sides[side].pages,
        };
        let argument = Argument {
            transfer: checked.descriptor(rounds.as_range(), rounds.schedule),
            from: list(0),
            to: list(1),
            page: self.page,
            positions: self.positions,
            cuts: rounds.cuts,
            pieces: rounds.pieces,
            piece: rounds.piece,
            slot: rounds.slot,
            round: rounds.round,
        };

        let ends = (request.operands()).map(|(tracked, is_written)| tracked.operand(is_written));
        let lists = lists
            .iter()
            .flatten()
            .map(|list| list.region.tracked.read());
        queue.enqueue(lists.chain(ends), |submission| {
            if !checked.is_repeatable() {
                submission.mark_unrepeatable();
            }
            let (shape, release) = (rounds.schedule.shape, checked.fences.release_first);
            // SAFETY: the kernel checks each index against `pages` as it uses it, and every such page
            // of every layer is within its operand. The queue keeps both operands and both lists.
            unsafe { submission.launch(kernel, shape, release, &argument) }
        })
    }
}
