//! What the driver gives out and queued work can use: memory, endpoints and modules.

use std::any::Any;

use cuda_sys_134::CUdevice;

use crate::error::Result;

/// The owner of one of the driver's objects. Dropping it frees the object, so it is dropped only when
/// no queued work uses that.
///
/// It must not hold a `Device` or a `Driver`. The driver's reaper may come to hold it, and that would
/// be a cycle.
pub(crate) trait Resource: Any + Send + Sync {
    /// Frees it as its drop would, and says what went wrong.
    fn close(&mut self) -> Result<()>;

    /// Whether the driver may wait for all of the process's queued work before it frees this.
    fn may_synchronize(&self) -> bool;

    /// The GPU, if freeing it may queue work on a stream of that GPU that another library has.
    fn shared_gpu(&self) -> Option<CUdevice> {
        None
    }

    /// Whether such a stream is being captured now, which is the same for all of that GPU's resources.
    /// It may call the driver.
    fn may_disturb_capture(&self) -> bool {
        false
    }

    /// How much of `supply` freeing it may give back: bytes of memory, or a count of anything else.
    fn holds(&self, supply: Supply) -> usize;
}

/// Anything else that work needs alive, and whose drop neither waits nor gives back a [`Supply`].
pub(crate) struct Kept<T>(pub(crate) T);

impl<T: Send + Sync + 'static> Resource for Kept<T> {
    fn close(&mut self) -> Result<()> {
        Ok(())
    }

    fn may_synchronize(&self) -> bool {
        false
    }

    fn holds(&self, _: Supply) -> usize {
        0
    }
}

/// Something that can run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Supply {
    /// The memory of one GPU.
    DeviceMemory(CUdevice),
    /// Page-locked host memory.
    PinnedMemory,
    /// Logical endpoints and their ids.
    Endpoints,
    /// One id of a reserved range.
    EndpointId(u32),
}

impl Supply {
    /// How much of it there is in a list of supplies and their amounts.
    pub(crate) fn amount_in(self, holdings: impl IntoIterator<Item = (Self, usize)>) -> usize {
        let matching = holdings.into_iter().filter(|&(supply, _)| supply == self);
        matching.map(|(_, amount)| amount).sum()
    }
}
