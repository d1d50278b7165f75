//! A stream's status word: how its kernels tell the host, and each other, of a failure.
//!
//! Each kernel is launched with the stream's current epoch. One that fails writes that epoch to the
//! word, and one that finds its own epoch there does nothing. Reporting the failure starts a new
//! epoch, and nothing else does. `Status` in the device header is the other half.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{DEFAULT_DEADLINE, Resource};
use crate::context::{Context, Word};
use crate::driver::lock;
use crate::error::{ErrorKind, Operation, Result};

pub(crate) struct Status {
    word: Word,
    epoch: AtomicU64,
    /// The last operation of this epoch that a wait has shown to be good. Each epoch has its own.
    good: Mutex<Arc<AtomicU64>>,
    /// Of a wait, in nanoseconds.
    deadline: AtomicU64,
    device: usize,
}

/// What a kernel is given.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct StatusView {
    word: u64,
    epoch: u64,
    deadline: u64,
}

impl Status {
    pub(super) fn new(context: &Context) -> Result<Self> {
        Ok(Self {
            word: context.words.take()?,
            // A fresh word reads as epoch 0.
            epoch: AtomicU64::new(1),
            good: Mutex::default(),
            deadline: AtomicU64::new(DEFAULT_DEADLINE.as_nanos() as u64),
            device: context.ordinal,
        })
    }

    #[inline]
    pub(super) fn view(&self) -> StatusView {
        StatusView {
            word: self.word.device_address(),
            epoch: self.epoch.load(Ordering::Relaxed),
            deadline: self.deadline.load(Ordering::Relaxed),
        }
    }

    pub(super) fn set_deadline(&self, deadline: Duration) {
        let nanoseconds = u64::try_from(deadline.as_nanos()).unwrap_or(u64::MAX);
        self.deadline.store(nanoseconds, Ordering::Relaxed);
    }

    /// The present epoch, with what becomes known of it later.
    pub(super) fn follow(&self) -> (StatusView, Arc<AtomicU64>) {
        let good = lock(&self.good);
        (self.view(), Arc::clone(&good))
    }

    /// For those who depend on the stream: fails if it has failed in the epoch of `then`.
    pub(super) fn check(&self, then: StatusView) -> Result<()> {
        if self.word.host().load(Ordering::Acquire) >> 16 < then.epoch {
            return Ok(());
        }
        Err(ErrorKind::Upstream {
            device: self.device,
        }
        .into())
    }

    /// Follows a wait for the operations up to `number`. Once it has reported a failure, newly queued
    /// kernels run again.
    pub(super) fn report(&self, number: u64, retryable: bool) -> Result<()> {
        let mut good = lock(&self.good);
        let StatusView {
            epoch, deadline, ..
        } = self.view();
        let word = self.word.host().load(Ordering::Acquire);
        if word >> 16 != epoch {
            good.fetch_max(number, Ordering::Relaxed);
            return Ok(());
        }
        self.epoch.store(epoch + 1, Ordering::Relaxed);
        *good = Arc::default();

        let ([report, failure, ..], device) = (word.to_le_bytes(), self.device);
        let transfer = |operation| ErrorKind::Transfer {
            operation,
            device,
            report,
            retryable,
        };
        let refused = |problem| ErrorKind::Refused { device, problem };
        // The numbers are those of `detail::Failure`.
        let kind = match failure {
            1 => transfer(Operation::Put),
            2 => transfer(Operation::Get),
            3 => transfer(Operation::Reduce),
            4 => transfer(Operation::Signal),
            5 => transfer(Operation::PullReduce),
            6 => ErrorKind::Timeout {
                device,
                deadline: Duration::from_nanos(deadline),
                retryable,
            },
            7 => refused(
                "used a range, a rank or a signal that is out of bounds, or reduced floats in \
                 part of a 16-byte block",
            ),
            8 => refused(
                "used a peer in a way that its route lacks: the fabric from code not compiled for \
                 sm_100 by CUDA 13.3 or later, a get from a multicast endpoint, or a reduction \
                 without atomics",
            ),
            _ => ErrorKind::Inherited { device },
        };
        Err(kind.into())
    }
}

/// Other streams' kernels read the word, so it is kept for them as an operand is.
impl Resource for Arc<Status> {
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}
