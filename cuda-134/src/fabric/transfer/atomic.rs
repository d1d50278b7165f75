//! Remote atomics: updates of one counter of an endpoint that give back its old value.

use std::fmt;
use std::marker::PhantomData;

use crate::context::{Builtin, Shape, check_layout};
use crate::error::{ErrorKind, Operation, Result, check_index, check_lengths};
use crate::fabric::connection::{AsRemoteRange, Connection, Direction, Peer, PeerSlice};
use crate::fabric::counter::{Atomic, Counter, FetchReduction};
use crate::fabric::reduction::Sum;
use crate::fabric::route::Route;
use crate::memory::Local;
use crate::profiling::mark;
use crate::stream::Stream;

// As in `atomics.cuh`. The value's size in bytes is added to each.
const EXCHANGE: u8 = 0x80;
const COMPARE_EXCHANGE: u8 = 0xc0;

/// The kernels' argument: `Fetch` in `fetch.cuh`, which describes the fields.
#[repr(C)]
struct Fetch {
    value: [u64; 2],
    expected: [u64; 2],
    counter: u64,
    old: u64,
    endpoint: u32,
    kind: u8,
    bytes: u8,
    acquire: u16,
}

check_layout! {
    Fetch: 56 bytes,
    value @ 0, expected @ 16, counter @ 32, old @ 40, endpoint @ 48, kind @ 52, bytes @ 53,
    acquire @ 54,
}

/// One [`Counter`] of an endpoint, for a peer to update.
#[derive(Clone, Copy)]
pub struct PeerCounter<'a, T: Atomic> {
    connection: &'a Connection,
    /// From the start of the endpoint: a multiple of 16.
    offset: u64,
    _value: PhantomData<fn(T) -> T>,
}

impl<T: Atomic> Peer<Counter<T>> {
    /// One of its counters, for [`Stream::fetch_add`] and its relatives.
    pub fn counter(&self, index: usize) -> Result<PeerCounter<'_, T>> {
        self.remote_range().0.counter(index)
    }
}

impl<'a, T: Atomic> PeerSlice<'a, Counter<T>> {
    /// One of its counters, for [`Stream::fetch_add`] and its relatives.
    pub fn counter(&self, index: usize) -> Result<PeerCounter<'a, T>> {
        check_index("counter", index, self.len())?;
        Ok(PeerCounter {
            connection: self.connection,
            offset: self.span.offset::<Counter<T>>() + (index * size_of::<Counter<T>>()) as u64,
            _value: PhantomData,
        })
    }
}

impl Stream {
    /// Queues adding `value` to a counter, atomically, and writing what it held before to `old`, which
    /// has one element. Integers wrap.
    ///
    /// Like every remote atomic, it is never [retryable](crate::Error::is_retryable): a failed one may
    /// have been applied.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] over the fabric with a driver older than CUDA 13.4, and over a
    /// mapped link without native atomics.
    ///
    /// ```
    /// # use cuda_134::{Driver, Endpoint, sim::Machine, atomic::Counter};
    /// # let driver = Driver::simulated(&Machine::gb200())?;
    /// let next_ticket = Endpoint::<Counter<u32>>::new(&driver.device(0)?, 1)?;
    /// for (turn, device) in (0..).zip(driver.devices()?) {
    ///     let (stream, ticket) = (device.stream()?, device.alloc(1)?);
    ///     stream.fetch_add(next_ticket.connect(&device)?.counter(0)?, 1, &ticket)?;
    ///     assert_eq!(stream.download(&ticket)?, [turn]);
    /// }
    /// # Ok::<(), cuda_134::Error>(())
    /// ```
    #[doc(alias = "fabric.try_atom")]
    pub fn fetch_add<T: Atomic>(
        &self,
        counter: PeerCounter<'_, T>,
        value: T,
        old: impl Local<T>,
    ) -> Result<()>
    where
        Sum: FetchReduction<T>,
    {
        self.fetch_reduce(Sum, counter, value, old)
    }

    /// As [`fetch_add`](Self::fetch_add), for any operation that [`Atomic`] lists.
    #[doc(alias = "fetch_min", alias = "fetch_max")]
    #[doc(alias = "fetch_and", alias = "fetch_or", alias = "fetch_xor")]
    pub fn fetch_reduce<T: Atomic, R: FetchReduction<T>>(
        &self,
        _operation: R,
        counter: PeerCounter<'_, T>,
        value: T,
        old: impl Local<T>,
    ) -> Result<()> {
        mark!(
            "fetch_reduce {} B at {}",
            size_of::<T>(),
            counter.connection
        );
        self.fetch(R::CODE, counter, [value, T::zeroed()], old)
    }

    /// As [`fetch_add`](Self::fetch_add), replacing the counter's value.
    #[doc(alias = "swap")]
    pub fn exchange<T: Atomic>(
        &self,
        counter: PeerCounter<'_, T>,
        value: T,
        old: impl Local<T>,
    ) -> Result<()> {
        mark!("exchange {} B at {}", size_of::<T>(), counter.connection);
        let kind = EXCHANGE + size_of::<T>() as u8;
        self.fetch(kind, counter, [value, T::zeroed()], old)
    }

    /// As [`exchange`](Self::exchange), but only if the counter has the bits of `expected`. It has
    /// been replaced if `old` then has those bits.
    #[doc(alias = "compare_and_swap", alias = "CAS")]
    pub fn compare_exchange<T: Atomic>(
        &self,
        counter: PeerCounter<'_, T>,
        expected: T,
        value: T,
        old: impl Local<T>,
    ) -> Result<()> {
        mark!(
            "compare_exchange {} B at {}",
            size_of::<T>(),
            counter.connection
        );
        let kind = COMPARE_EXCHANGE + size_of::<T>() as u8;
        self.fetch(kind, counter, [value, expected], old)
    }

    fn fetch<T: Atomic>(
        &self,
        kind: u8,
        counter: PeerCounter<'_, T>,
        [value, expected]: [T; 2],
        old: impl Local<T>,
    ) -> Result<()> {
        let (old, connection) = (old.as_slice(), counter.connection);
        let (device, route) = (self.device(), connection.route);
        check_lengths(Operation::Atomic, 1, old.len())?;
        old.region.check_reach(Operation::Atomic, device)?;
        device.check_same(Operation::Atomic, &connection.device)?;
        connection.require_atomics()?;
        let kernel = self.queue().state.kernels.get(match route {
            Route::Pointer { .. } => Builtin::PointerFetch,
            Route::Unicast { .. } => Builtin::Fetch,
            Route::Multicast { .. } => unreachable!("a `Peer` is of a unicast endpoint"),
        });
        let kernel = kernel.map_err(|error| match error.kind() {
            ErrorKind::Unsupported { reason, .. } if route.id().is_some() => {
                let reason = format!("{reason}; they work over `Transport::Mapped`");
                let feature = "a remote atomic over the fabric";
                ErrorKind::Unsupported { feature, reason }.into()
            }
            _ => error,
        })?;

        // Both ends are written, so whichever needs the acquire needs the release too.
        let (to_peer, bytes) = (Direction::ToEndpoint, size_of::<T>());
        let fences = connection.transfer_fences(route, to_peer, Some(old.region), bytes, false);
        let fetch = Fetch {
            value: bytemuck::cast(Counter::new(value)),
            expected: bytemuck::cast(Counter::new(expected)),
            counter: route.at(counter.offset),
            old: old.address(),
            endpoint: route.id().unwrap_or(0),
            kind,
            bytes: bytes as u8,
            acquire: fences.acquire.into(),
        };
        let operands = [old.region.tracked.written(), connection.tracked().written()];
        self.queue().enqueue(operands, |submission| {
            submission.mark_unrepeatable();
            // SAFETY: the counter is a whole aligned block of the endpoint, `old` has room for the
            // value, and the queue keeps both.
            unsafe { submission.launch(kernel, Shape::ONE_THREAD, fences.release_first, &fetch) }
        })?;
        old.note_written();
        Ok(())
    }
}

impl<T: Atomic> fmt::Debug for PeerCounter<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeerCounter")
            .field("from", &self.connection.device)
            .field("offset", &self.offset)
            .finish()
    }
}
