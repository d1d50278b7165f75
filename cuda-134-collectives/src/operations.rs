//! The five collectives, and the checks of their operands.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use cuda_134::{DeviceSlice, Local, Result, Stream, Team, profiling};

use crate::builder::CollectivesBuilder;
use crate::call::{Collective, Request, Signature};
use crate::element::{Element, Operator};
use crate::fault::{Fault, check_range};
use crate::launch::{Launcher, Operands};

/// One rank's collectives over a [`Team`], with the window that they pass their data through.
///
/// Each call queues one kernel on a stream of the team's GPU, and returns at once. Its operands are
/// any memory that the stream can use, of any length and alignment. It takes no more SMs than
/// [`Stream::set_max_multiprocessors`] allows, and the ranks' caps may differ.
///
/// **Every rank makes the same calls in the same order**, on one stream or on streams that it has put
/// in order. For collectives that run at the same time, make one of these for each: two that meet on
/// the GPU fail with [`Fault::Concurrent`].
///
/// **None finishes before every rank has started it.** So every rank's earlier work on that stream has
/// then finished, and a put may overwrite what it has read. To read what a peer has put, wait for a
/// signal or a barrier.
///
/// **Reductions are repeatable.** They combine the ranks in order, so every rank gets the same bits on
/// every run, whatever the algorithm. Only [`CollectivesBuilder::sums_in_switch`] changes that.
///
/// # Errors
///
/// A call that returns an error has queued nothing, and does not count as made. Other failures come
/// from the stream's next wait, as [`Fault`] describes: ranks that disagree on the call or the length,
/// and one that has not come by the stream's [deadline](Stream::set_deadline). The output is then
/// unspecified, and every later collective fails with [`Fault::Poisoned`].
#[derive(Debug)]
pub struct Collectives {
    rank: usize,
    ranks: usize,
    next_serial: AtomicU64,
    launcher: Launcher,
}

impl Collectives {
    /// Makes one with the default settings. It is a collective of the team, and blocks.
    ///
    /// The window is about twice `max_bytes`, and takes an operand of that size in one round. A
    /// larger operand is still one launch, of several rounds.
    ///
    /// # Errors
    ///
    /// As [`CollectivesBuilder::build`].
    pub fn new(team: &Team, max_bytes: usize) -> Result<Self> {
        Self::builder(team, max_bytes).build()
    }

    /// As [`new`](Self::new), with a say in the algorithms.
    pub fn builder(team: &Team, max_bytes: usize) -> CollectivesBuilder<'_> {
        CollectivesBuilder::new(team, max_bytes)
    }

    pub(crate) fn from_parts(team: &Team, launcher: Launcher) -> Self {
        Self {
            rank: team.rank(),
            ranks: team.size(),
            next_serial: AtomicU64::new(1),
            launcher,
        }
    }

    /// Whether it has a multicast window.
    pub fn has_multicast(&self) -> bool {
        self.launcher.multicast.is_some()
    }

    /// Gives every rank's `output` the reduction of all the ranks' `input`, element by element. The two
    /// have one length, and may be the same memory.
    ///
    /// # Errors
    ///
    /// [`Fault::Length`], or [`Fault::Overlap`] if they overlap in part.
    #[doc(alias("ncclAllReduce", "MPI_Allreduce"))]
    pub fn all_reduce<T: Element, O: Operator>(
        &self,
        stream: &Stream,
        _op: O,
        input: impl Local<T>,
        output: impl Local<T>,
    ) -> Result<()> {
        let (collective, input, output) =
            (Collective::AllReduce, input.as_slice(), output.as_slice());
        check_length(collective, "output", output.len(), input.len() as u128)?;
        check_nested(
            collective,
            input,
            output,
            0,
            "in place, they are the same memory",
        )?;
        self.queue(
            stream,
            Signature::reduction(collective, O::OP, T::TYPE),
            input,
            output,
            None,
        )
    }

    /// Cuts every rank's `input` into one equal part for each rank, and gives rank `r`'s `output` the
    /// reduction of all their parts `r`. In place, `output` is this rank's own part of `input`.
    ///
    /// # Errors
    ///
    /// [`Fault::Length`] unless `input` is as long as `output` times the ranks, or [`Fault::Overlap`].
    #[doc(alias("ncclReduceScatter", "MPI_Reduce_scatter_block"))]
    pub fn reduce_scatter<T: Element, O: Operator>(
        &self,
        stream: &Stream,
        _op: O,
        input: impl Local<T>,
        output: impl Local<T>,
    ) -> Result<()> {
        let (collective, input, output) = (
            Collective::ReduceScatter,
            input.as_slice(),
            output.as_slice(),
        );
        check_length(collective, "input", input.len(), self.for_all(output.len()))?;
        let remedy = "in place, the output is this rank's part of the input";
        check_nested(collective, input, output, self.rank, remedy)?;
        self.queue(
            stream,
            Signature::reduction(collective, O::OP, T::TYPE),
            input,
            output,
            None,
        )
    }

    /// Gives every rank's `output` all the ranks' `input`, in rank order. In place, `input` is this
    /// rank's own part of `output`.
    ///
    /// # Errors
    ///
    /// [`Fault::Length`] unless `output` is as long as `input` times the ranks, or [`Fault::Overlap`].
    #[doc(alias("ncclAllGather", "MPI_Allgather"))]
    pub fn all_gather<T: Pod>(
        &self,
        stream: &Stream,
        input: impl Local<T>,
        output: impl Local<T>,
    ) -> Result<()> {
        let (collective, input, output) =
            (Collective::AllGather, input.as_slice(), output.as_slice());
        check_length(
            collective,
            "output",
            output.len(),
            self.for_all(input.len()),
        )?;
        let remedy = "in place, the input is this rank's part of the output";
        check_nested(collective, output, input, self.rank, remedy)?;
        self.queue(stream, Signature::copy(collective, 0), input, output, None)
    }

    /// Copies the `data` of rank `root` to that of every other rank.
    ///
    /// # Errors
    ///
    /// [`Fault::OutOfRange`] if there is no such rank.
    #[doc(alias("ncclBroadcast", "MPI_Bcast"))]
    pub fn broadcast<T: Pod>(
        &self,
        stream: &Stream,
        root: usize,
        data: impl Local<T>,
    ) -> Result<()> {
        check_range("the root of a broadcast", root, 0, self.ranks - 1)?;
        let (signature, data) = (
            Signature::copy(Collective::Broadcast, root as u32),
            data.as_slice(),
        );
        self.queue(stream, signature, data, data, None)
    }

    /// Sends the first `send_counts[0]` elements of `input` to rank 0, the next `send_counts[1]` to rank
    /// 1, and so on. `output` gets what the ranks send to this one, packed in rank order, and
    /// `receive_counts` gets how many each sent. The rest of `output` is left as it is.
    ///
    /// The GPU reads the counts, so an earlier kernel may compute them, anew in each replay of a graph.
    /// `input` has the same length on every rank, and the counts need not use all of it. An element may
    /// be a whole token, such as `[bf16; 4096]`.
    ///
    /// # Errors
    ///
    /// [`Fault::Length`] unless both lists have one count for each rank, [`Fault::Overlap`] if an
    /// operand that is written overlaps any other, and [`Fault::OutOfRange`] for elements of no bytes.
    /// The GPU finds [`Fault::SendsTooMuch`] on every rank, and [`Fault::ReceivesTooMuch`] on the one
    /// that has no room.
    #[doc(alias("ncclAlltoAll", "MPI_Alltoallv"))]
    pub fn all_to_all<T: Pod>(
        &self,
        stream: &Stream,
        input: impl Local<T>,
        send_counts: impl Local<u32>,
        output: impl Local<T>,
        receive_counts: impl Local<u32>,
    ) -> Result<()> {
        let (collective, input, output) =
            (Collective::AllToAll, input.as_slice(), output.as_slice());
        let (sent, received) = (send_counts.as_slice(), receive_counts.as_slice());
        check_range(
            "the size of an all-to-all's elements",
            size_of::<T>(),
            1,
            u32::MAX as usize,
        )?;
        check_length(
            collective,
            "list of send counts",
            sent.len(),
            self.for_all(1),
        )?;
        check_length(
            collective,
            "list of receive counts",
            received.len(),
            self.for_all(1),
        )?;
        let operands = [
            ("output", addresses(output)),
            ("receive counts", addresses(received)),
            ("input", addresses(input)),
            ("send counts", addresses(sent)),
        ];
        for (index, (written, range)) in operands.iter().enumerate().take(2) {
            if let Some((other, _)) = operands[index + 1..]
                .iter()
                .find(|(_, other)| overlap(range, other))
            {
                return Err(Fault::Overlap {
                    collective: collective.name(),
                    operands: [written, other],
                    remedy: "give each its own memory",
                }
                .into());
            }
        }
        let signature = Signature::copy(collective, size_of::<T>() as u32);
        self.queue(stream, signature, input, output, Some([sent, received]))
    }

    /// Waits for this rank's collectives, meets the other ranks, and frees the windows. It is a
    /// collective of the team. One that is only dropped keeps its windows until the team closes.
    ///
    /// # Errors
    ///
    /// As [`Window::close`](cuda_134::Window::close). That includes
    /// [`InGraph`](cuda_134::ErrorKind::InGraph) while a graph that has captured it lives, so drop that
    /// first. After an error, the windows stay until the team closes.
    pub fn close(self) -> Result<()> {
        let Launcher {
            window, multicast, ..
        } = self.launcher;
        let closed = window.close();
        closed.and(multicast.map_or(Ok(()), |multicast| multicast.close()))
    }

    /// The elements of `len` for each rank.
    fn for_all(&self, len: usize) -> u128 {
        len as u128 * self.ranks as u128
    }

    fn queue<'a, T: Pod>(
        &self,
        stream: &Stream,
        signature: Signature,
        input: DeviceSlice<'a, T>,
        output: DeviceSlice<'a, T>,
        counts: Option<[DeviceSlice<'a, u32>; 2]>,
    ) -> Result<()> {
        let (input, output) = (input.cast::<u8>()?, output.cast::<u8>()?);
        let request = Request {
            signature,
            serial: self.next_serial.fetch_add(1, Ordering::Relaxed),
            rank: self.rank as u64,
            ranks: self.ranks as u64,
            input_bytes: input.len() as u64,
            output_bytes: output.len() as u64,
        };
        let operands = Operands {
            input,
            output,
            counts,
        };
        profiling::range(request, || {
            self.launcher.launch(stream, &request, &operands)
        })
    }
}

fn check_length(
    collective: Collective,
    operand: &'static str,
    len: usize,
    needs: u128,
) -> Result<()> {
    if len as u128 == needs {
        return Ok(());
    }
    Err(Fault::Length {
        collective: collective.name(),
        operand,
        len,
        needs,
    }
    .into())
}

/// Checks that `part` is clear of `whole`, or else is exactly its part number `index`.
fn check_nested<T: Pod>(
    collective: Collective,
    whole: DeviceSlice<'_, T>,
    part: DeviceSlice<'_, T>,
    index: usize,
    remedy: &'static str,
) -> Result<()> {
    let (whole, part) = (addresses(whole), addresses(part));
    if !overlap(&whole, &part) || part.start == whole.start + index as u64 * (part.end - part.start)
    {
        return Ok(());
    }
    Err(Fault::Overlap {
        collective: collective.name(),
        operands: ["input", "output"],
        remedy,
    }
    .into())
}

fn addresses<T: Pod>(slice: DeviceSlice<'_, T>) -> Range<u64> {
    slice.address()..slice.address() + (slice.len() * size_of::<T>()) as u64
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}
