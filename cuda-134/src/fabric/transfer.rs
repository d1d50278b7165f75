//! Put, get and reduce.

use bytemuck::Pod;

use super::launch::Request;
use super::peer::{Remote, Target};
use super::reduction::Reduction;
use crate::error::Result;
use crate::memory::Local;
use crate::stream::Stream;

impl Stream {
    /// Queues a copy of `source` into an endpoint, or into every replica of a multicast one. The data
    /// has landed when the stream passes it.
    ///
    /// The two have the same length, which like their alignment may be anything. No byte outside
    /// `destination` changes. Every operand is checked before anything is queued.
    #[doc(alias = "fabric.try_put")]
    #[inline]
    pub fn put<T: Pod>(&self, source: impl Local<T>, destination: impl Target<T>) -> Result<()> {
        Request::put(source.as_slice(), destination.far().0)?.launch(self)
    }

    /// Queues a copy from an endpoint into `destination`. The rules are those of [`put`](Self::put).
    #[doc(alias = "fabric.try_get")]
    #[inline]
    pub fn get<T: Pod>(&self, source: impl Remote<T>, destination: impl Local<T>) -> Result<()> {
        Request::get(source.far().0, destination.as_slice())?.launch(self)
    }

    /// Queues combining each element of `source` into the matching element of an endpoint.
    ///
    /// Each element is updated atomically, so any number of GPUs may reduce into one range at once.
    /// [`Reduction`] lists the operations and types.
    ///
    /// Integers may have any range. For floats, `destination` starts on a 16-byte boundary of the
    /// endpoint, and ends on one or at the endpoint's end; otherwise [`ErrorKind::PartialBlock`](crate::ErrorKind::PartialBlock)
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
        Request::reduce(R::ENCODING, source.as_slice(), destination.far().0)?.launch(self)
    }
}
