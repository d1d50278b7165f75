//! A stream's status word: how its kernels tell the host, and each other, of a failure.
//!
//! Each kernel is launched with the stream's current epoch. One that fails writes that epoch to the
//! word, and one that finds its own epoch there does nothing. Reporting the failure starts a new
//! epoch. `Status` in the device header is the other half.

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::DEFAULT_DEADLINE;
use crate::context::{Context, Word};
use crate::driver::lock;
use crate::error::{ErrorKind, Operation, Result};

pub(crate) struct Status {
    word: Word,
    epoch: AtomicU64,
    /// Of a wait, in nanoseconds.
    deadline: AtomicU64,
    /// Set when the stream is gone, so that nothing more can fail or be reported.
    retired: AtomicBool,
    device: usize,
}

/// What a kernel is given.
#[derive(Clone, Copy, Debug, Default)]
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
            deadline: AtomicU64::new(DEFAULT_DEADLINE.as_nanos() as u64),
            retired: AtomicBool::new(false),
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

    pub(super) fn retire(&self) {
        self.retired.store(true, Ordering::Release);
    }

    pub(super) fn is_retired(&self) -> bool {
        self.retired.load(Ordering::Acquire)
    }

    /// For those who depend on the stream: fails while it has a failure to report.
    pub(super) fn peek(&self) -> Result<()> {
        match self.read() {
            None => Ok(()),
            Some(Failure { operation, .. }) => {
                let device = self.device;
                Err(ErrorKind::Upstream { operation, device }.into())
            }
        }
    }

    /// Reports a failure, after which newly queued kernels run again.
    pub(super) fn report(&self, repeatable: bool) -> Result<()> {
        let Some(failure) = self.read() else {
            return Ok(());
        };
        self.epoch.fetch_max(failure.epoch + 1, Ordering::Relaxed);
        let Failure {
            operation,
            report,
            problem,
            ..
        } = failure;
        let device = self.device;
        Err(match operation {
            Operation::Wait => {
                let deadline = Duration::from_nanos(self.deadline.load(Ordering::Relaxed));
                ErrorKind::Timeout {
                    device,
                    deadline,
                    repeatable,
                }
            }
            Operation::Launch => ErrorKind::Refused { device, problem },
            _ => ErrorKind::Transfer {
                operation,
                device,
                report,
                repeatable,
            },
        }
        .into())
    }

    fn read(&self) -> Option<Failure> {
        let epoch = self.epoch.load(Ordering::Relaxed);
        let word = self.word.host().load(Ordering::Acquire);
        let [report, failure, ..] = word.to_le_bytes();
        // The numbers are those of `detail::Failure`.
        let (operation, problem) = match failure {
            1 => (Operation::Put, ""),
            2 => (Operation::Get, ""),
            3 => (Operation::Reduce, ""),
            4 => (Operation::Signal, ""),
            5 => (Operation::PullReduce, ""),
            6 => (Operation::Wait, ""),
            7 => (
                Operation::Launch,
                "used a range, a rank or a signal that is out of bounds, or reduced floats in part of a 16-byte block",
            ),
            _ => (
                Operation::Launch,
                "used a peer in a way that its route lacks: the fabric from code not compiled for sm_100 by CUDA 13.3 or later, a get from a multicast endpoint, or a reduction without atomics",
            ),
        };
        (word >> 16 == epoch).then_some(Failure {
            epoch,
            operation,
            report,
            problem,
        })
    }
}

struct Failure {
    epoch: u64,
    operation: Operation,
    report: u8,
    /// What one's own kernel did wrong.
    problem: &'static str,
}

/// The streams that one stream has waited for. Their failures spoil its results too.
#[derive(Default)]
pub(super) struct Upstream(Mutex<Vec<Arc<Status>>>);

impl Upstream {
    pub(super) fn add<'a>(&self, statuses: impl IntoIterator<Item = &'a Arc<Status>>) {
        let mut known = lock(&self.0);
        known.retain(|status| !status.is_retired() || status.peek().is_err());
        for status in statuses {
            if !known.iter().any(|known| Arc::ptr_eq(known, status)) {
                known.push(Arc::clone(status));
            }
        }
    }

    pub(super) fn list(&self) -> Vec<Arc<Status>> {
        lock(&self.0).clone()
    }

    pub(super) fn take(&self) -> Vec<Arc<Status>> {
        mem::take(&mut lock(&self.0))
    }

    /// Checks the `finished` streams. One that has failed is kept for as long as it can report that.
    pub(super) fn check(&self, finished: &[Arc<Status>]) -> Result<()> {
        let outcome = finished.iter().try_for_each(|status| status.peek());
        if outcome.is_err() {
            self.add(
                finished
                    .iter()
                    .filter(|status| status.peek().is_err() && !status.is_retired()),
            );
        }
        outcome
    }
}
