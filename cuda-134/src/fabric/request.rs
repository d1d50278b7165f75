//! The checks that need a transfer's element type, shared by streams and batches.

use bytemuck::Pod;

use super::launch::{Action, Request};
use super::peer::PeerSlice;
use super::plan::nearest_whole_blocks;
use super::reduction::private::Encoding;
use super::signal::Signal;
use crate::error::{ErrorKind, Operation, Result, check_lengths};
use crate::memory::DeviceSlice;

impl<'a> Request<'a> {
    #[inline]
    pub(super) fn put<T: Pod>(
        source: DeviceSlice<'a, T>,
        destination: PeerSlice<'a, T>,
    ) -> Result<Self> {
        check_lengths(Operation::Put, source.len(), destination.len())?;
        Ok(Self::between(Action::Put, source, destination))
    }

    #[inline]
    pub(super) fn get<T: Pod>(
        source: PeerSlice<'a, T>,
        destination: DeviceSlice<'a, T>,
    ) -> Result<Self> {
        check_lengths(Operation::Get, source.len(), destination.len())?;
        Ok(Self::between(Action::Get, destination, source))
    }

    #[inline]
    pub(super) fn reduce<T: Pod>(
        encoding: Encoding,
        source: DeviceSlice<'a, T>,
        destination: PeerSlice<'a, T>,
    ) -> Result<Self> {
        check_lengths(Operation::Reduce, source.len(), destination.len())?;
        if encoding.identity.is_none() {
            let range = destination.span.start..destination.span.start + destination.len();
            let len = destination.link.layout.len as usize;
            if let Some([inner, outer]) = nearest_whole_blocks(range.clone(), len, size_of::<T>()) {
                return Err(ErrorKind::PartialBlock {
                    range,
                    inner,
                    outer,
                }
                .into());
            }
        }
        Ok(Self::between(Action::Reduce(encoding), source, destination))
    }

    #[inline]
    pub(super) fn pull<T: Pod>(
        encoding: Encoding,
        source: PeerSlice<'a, T>,
        destination: DeviceSlice<'a, T>,
    ) -> Result<Self> {
        check_lengths(Operation::PullReduce, source.len(), destination.len())?;
        Ok(Self::between(Action::Pull(encoding), destination, source))
    }

    #[inline]
    pub(super) fn signal(signal: Signal<'a>) -> Self {
        Self {
            action: Action::Put,
            local: None,
            address: 0,
            remote: signal.link,
            offset: 0,
            bytes: 0,
            signal: Some(signal.offset),
        }
    }

    /// A counted operation can count only in the endpoint that it writes to.
    #[inline]
    pub(super) fn then(mut self, signal: Signal<'a>) -> Result<Self> {
        if signal.link.route != self.remote.route || signal.link.device != self.remote.device {
            return Err(ErrorKind::WrongSignal.into());
        }
        self.signal = Some(signal.offset);
        Ok(self)
    }

    #[inline]
    fn between<T: Pod>(
        action: Action,
        local: DeviceSlice<'a, T>,
        remote: PeerSlice<'a, T>,
    ) -> Self {
        Self {
            action,
            local: Some(local.region),
            address: local.address(),
            remote: remote.link,
            offset: remote.span.offset::<T>(),
            bytes: local.bytes(),
            signal: None,
        }
    }
}
