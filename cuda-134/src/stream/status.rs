//! A stream's status word: how its kernels tell the host, and each other, of a failure.
//!
//! Each kernel is launched with the stream's current epoch. One that fails writes that epoch to the
//! word, and one that finds its own epoch there does nothing. Reporting the failure starts a new
//! epoch. `Status` in the device header is the other half.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::context::{Context, Word};
use crate::error::{ErrorKind, Operation, Result};

pub(crate) struct Status {
    word: Word,
    epoch: AtomicU64,
    device: usize,
}

/// What a kernel is given.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct StatusView {
    word: u64,
    epoch: u64,
}

impl Status {
    pub(super) fn new(context: &Context) -> Result<Self> {
        Ok(Self {
            word: context.words.take()?,
            // A fresh word reads as epoch 0.
            epoch: AtomicU64::new(1),
            device: context.ordinal,
        })
    }

    #[inline]
    pub(super) fn view(&self) -> StatusView {
        StatusView {
            word: self.word.device_address(),
            epoch: self.epoch.load(Ordering::Relaxed),
        }
    }

    /// Fails if there is a failure that the stream has not reported yet, and leaves it so.
    pub(super) fn peek(&self) -> Result<()> {
        self.read().1
    }

    /// Reports a failure, after which newly queued kernels run again.
    pub(super) fn report(&self) -> Result<()> {
        let (epoch, outcome) = self.read();
        if outcome.is_err() {
            self.epoch.fetch_max(epoch + 1, Ordering::Relaxed);
        }
        outcome
    }

    fn read(&self) -> (u64, Result<()>) {
        let epoch = self.epoch.load(Ordering::Relaxed);
        let word = self.word.host().load(Ordering::Acquire);
        if word >> 16 != epoch {
            return (epoch, Ok(()));
        }
        let [report, failure, ..] = word.to_le_bytes();
        let operation = match failure {
            1 => Operation::Put,
            2 => Operation::Get,
            _ => Operation::Reduce,
        };
        let kind = ErrorKind::Transfer {
            operation,
            device: self.device,
            report,
        };
        (epoch, Err(kind.into()))
    }
}
