//! Put, get, reduce and signal: the methods of [`Stream`] that move data over a connection.
//!
//! Before CUDA 13.5 the fabric has no host call that moves data, and even that one only copies. So
//! each transfer is one launch of one of the library's kernels. `stream.put(&data, &peer)` goes this
//! way:
//!
//! 1. [`request`] turns the typed operands into a `Request` in bytes, and checks it. The result is a
//!    `CheckedTransfer`, which has the fences that `connection/fences.rs` asked for.
//! 2. [`plan`] splits the range into a head, a body of 16-byte blocks and a tail, and deals the body
//!    out to the kernel's warps.
//! 3. [`descriptor`] picks the kernel, here `fabric_put`, and fills in its `Transfer` argument.
//! 4. [`launch`] queues the kernel, and has the stream keep both operands until it has run.
//! 5. On the GPU, `move_body` in `kernels/pipeline.cuh` loads each chunk into shared memory.
//!    `FabricSink` in `kernels/fabric_ends.cuh` sends it on with the instruction `fabric.try_put`.
//!
//! [`fast_paths`] compiles those steps again for a plain put. A [`batch`] takes steps 1 to 3 once,
//! for many transfers, and runs them as one launch. [`signal`] adds raising and waiting, [`atomic`] remote atomics, and
//! [`copy_engine`] has the driver copy in place of a kernel. [`independence`] checks a list of its copies.
//!
//! [`indexed`] moves pages by lists of indices, with kernels of its own and the arithmetic in [`pages`].
//! [`strided`] moves 2-D and 3-D blocks.

mod atomic;
mod batch;
mod copy_engine;
mod descriptor;
mod fast_paths;
mod independence;
mod indexed;
mod launch;
mod pages;
mod plan;
mod request;
mod signal;
mod strided;

use bytemuck::Pod;

use super::connection::{Remote, Target};
use super::multicast::Replicated;
use super::reduction::{PullReduction, Reduction};
use crate::error::{ErrorKind, Result};
use crate::memory::Local;
use crate::profiling::mark;
use crate::stream::Stream;
pub use atomic::PeerCounter;
pub use batch::{Batch, BatchBuilder};
pub use pages::Pages;
use request::Request;
pub use strided::Rows;

impl Stream {
    /// Queues a copy of `source` into an endpoint, or into every replica of a multicast one. The data
    /// has landed when the stream passes it.
    ///
    /// The two have the same length, which like their alignment may be anything. No byte outside
    /// `destination` changes. Every operand is checked before anything is queued.
    #[doc(alias = "fabric.try_put")]
    #[inline]
    pub fn put<T: Pod>(&self, source: impl Local<T>, destination: impl Target<T>) -> Result<()> {
        mark!(
            "put {} B to {}",
            source.as_slice().bytes(),
            destination.remote_range().0.connection
        );
        Request::put(source.as_slice(), destination.remote_range().0)?.launch_fast(self)
    }

    /// Queues a copy from an endpoint into `destination`. The rules are those of [`put`](Self::put).
    #[doc(alias = "fabric.try_get")]
    #[inline]
    pub fn get<T: Pod>(&self, source: impl Remote<T>, destination: impl Local<T>) -> Result<()> {
        mark!(
            "get {} B from {}",
            destination.as_slice().bytes(),
            source.remote_range().0.connection
        );
        let destination = destination.as_slice();
        Request::get(source.remote_range().0, destination)?.launch(self)?;
        destination.note_written();
        Ok(())
    }

    /// Queues combining each element of `source` into the matching element of an endpoint.
    ///
    /// Each element is updated atomically, so any number of GPUs may reduce into one range at once.
    /// [`Reduction`] lists the operations and types.
    ///
    /// Integers may have any range. For floats, `destination` starts on a 16-byte boundary of the
    /// endpoint, and ends on one or at the endpoint's end; otherwise [`ErrorKind::PartialBlock`]
    /// gives the nearest ranges that do.
    ///
    /// ```
    /// # use cuda_134::{Driver, Endpoint, Max, sim::Machine};
    /// # let driver = Driver::simulated(&Machine::gb200())?;
    /// let root = driver.device(0)?;
    /// let highest = Endpoint::<i32>::new(&root, 1)?;
    /// for device in driver.devices()? {
    ///     let stream = device.stream()?;
    ///     let score = stream.upload(&[10 * device.ordinal() as i32])?;
    ///     stream.reduce(Max, &score, highest.connect(&device)?)?;
    ///     stream.synchronize()?;
    /// }
    /// assert_eq!(root.stream()?.download(highest.local())?, [30]);
    /// # Ok::<(), cuda_134::Error>(())
    /// ```
    #[doc(alias = "fabric.try_red")]
    #[inline]
    pub fn reduce<T: Pod, R: Reduction<T>>(
        &self,
        _operation: R,
        source: impl Local<T>,
        destination: impl Target<T>,
    ) -> Result<()> {
        mark!(
            "reduce {} B to {}",
            source.as_slice().bytes(),
            destination.remote_range().0.connection
        );
        Request::reduce(R::ENCODING, source.as_slice(), destination.remote_range().0)?.launch(self)
    }

    /// Queues combining each element of `source` over all replicas, into `destination`.
    ///
    /// The range may be any. Sums of `f16` and `bf16` are accumulated in `f32`, and rounded once.
    /// [`PullReduction`] lists the operations and types.
    #[doc(alias = "fabric.try_pullred")]
    pub fn pull_reduce<T: Pod, R: PullReduction<T>>(
        &self,
        _operation: R,
        source: impl Replicated<T>,
        destination: impl Local<T>,
    ) -> Result<()> {
        mark!(
            "pull_reduce {} B from {}",
            destination.as_slice().bytes(),
            source.remote_range().0.connection
        );
        Request::pull(R::ENCODING, source.remote_range().0, destination.as_slice())?.launch(self)
    }

    /// Caps the SMs that each transfer queued from now on may take, so that compute keeps the rest.
    /// The default is 32. A [`Batch`] has a cap of its own.
    ///
    /// A transfer takes no more than its size has use for, than the GPU or the stream's green
    /// context has, or than 255, so `u32::MAX` asks for all of those. A `count` of 0 is an error.
    ///
    /// ```
    /// # use cuda_134::{Driver, sim::Machine};
    /// # let stream = Driver::simulated(&Machine::gb200())?.device(0)?.stream()?;
    /// stream.set_max_multiprocessors(8)?;
    /// assert!(stream.set_max_multiprocessors(0).is_err());
    /// # Ok::<(), cuda_134::Error>(())
    /// ```
    pub fn set_max_multiprocessors(&self, count: u32) -> Result<()> {
        self.queue().set_max_multiprocessors(check_cap(count)?);
        Ok(())
    }

    /// The [cap](Self::set_max_multiprocessors) in force, for custom communication kernels to keep
    /// to. It is from 1 to 255, and no more than the GPU or the stream's green context has.
    pub fn max_multiprocessors(&self) -> u32 {
        self.queue().max_multiprocessors()
    }
}

/// Refuses a cap of 0 multiprocessors.
fn check_cap(multiprocessors: u32) -> Result<u32> {
    if multiprocessors != 0 {
        return Ok(multiprocessors);
    }
    Err(ErrorKind::Unsupported {
        feature: "a cap of 0 multiprocessors",
        reason: "transfers are kernels, so allow them at least 1".to_owned(),
    }
    .into())
}
