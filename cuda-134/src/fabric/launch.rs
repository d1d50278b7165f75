//! Checks one transfer, and turns it into one launch.

use super::peer::{Link, Route};
use super::plan::{Cut, Limits, Schedule};
use super::reduction::private::Encoding;
use crate::context::Builtin;
use crate::error::{Error, ErrorKind, Operation, Result};
use crate::memory::{Region, check_disjoint};
use crate::stream::{StatusView, Stream};

#[derive(Clone, Copy)]
pub(super) enum Action {
    Put,
    Get,
    Reduce(Encoding),
}

impl Action {
    #[inline]
    pub(super) fn operation(self) -> Operation {
        match self {
            Self::Put => Operation::Put,
            Self::Get => Operation::Get,
            Self::Reduce(_) => Operation::Reduce,
        }
    }
}

/// A transfer with its element type gone. Both ranges are within their operands.
pub(super) struct Request<'a> {
    pub(super) action: Action,
    pub(super) local: &'a Region,
    pub(super) address: u64,
    pub(super) remote: &'a Link,
    pub(super) offset: u64,
    pub(super) bytes: usize,
}

/// The kernels' argument: `Transfer` in `transfer.cuh`, which describes the fields.
#[repr(C)]
struct Transfer {
    source: u64,
    destination: u64,
    body: u64,
    identity: u64,
    status: StatusView,
    endpoint: u32,
    chunk: u32,
    head: u8,
    tail: u8,
    issuers: u8,
    reduction: u8,
    acquire: bool,
    release: bool,
    _padding: [u8; 2],
}

const _: () = assert!(size_of::<Transfer>() == 64);

impl Request<'_> {
    #[inline]
    fn check(&self, stream: &Stream) -> Result<()> {
        let operation = self.action.operation();
        self.local.check_reach(operation, stream.device())?;
        stream.device().check_same(operation, &self.remote.device)?;
        if let Some(far) = self.remote.region() {
            check_disjoint(
                operation,
                self.address,
                far.address + self.offset,
                self.bytes,
            )?;
        }
        match (self.action, self.remote.route) {
            (Action::Reduce(_), Route::Mapped { atomics: false, .. }) => Err(no_atomics(stream)),
            _ => Ok(()),
        }
    }

    /// Queues it: one driver call, under the stream's lock alone.
    pub(super) fn launch(&self, stream: &Stream) -> Result<()> {
        self.check(stream)?;
        if self.bytes == 0 {
            return Ok(());
        }

        // Only the side that goes by pointer needs the fences that pointers need.
        let (endpoint, far, far_fenced) = match self.remote.route {
            Route::Fabric { id } => (Some(id), self.offset, false),
            Route::Mapped { address, .. } => {
                let fenced = self.remote.region().is_some_and(|far| far.fenced());
                (None, address + self.offset, fenced)
            }
        };
        let (source, destination, release) = match self.action {
            Action::Get => (far, self.address, self.local.fenced()),
            Action::Put | Action::Reduce(_) => (self.address, far, far_fenced),
        };
        let cut = Cut::new(source, destination, self.bytes as u64);
        let kernel = kernel(self.action, endpoint.is_some(), cut.shifted);
        let queue = stream.queue();
        let limits = Limits {
            multiprocessors: queue.scope().multiprocessors,
            shared_bytes: queue.context.kernels.shared_limit,
        };
        let schedule = match kernel {
            Builtin::PointerReduce => Schedule::threads(self.bytes as u64, limits),
            _ => Schedule::pipeline(cut, limits),
        };
        let (reduction, identity) = match self.action {
            // A float's partial block can only be padding, where any value will do.
            Action::Reduce(encoding) => (encoding.code, encoding.identity.unwrap_or(0)),
            Action::Put | Action::Get => (0, 0),
        };

        queue.enqueue([&self.local.tracked, self.remote.tracked()], |turn| {
            if let Action::Reduce(_) = self.action {
                turn.mark_unrepeatable();
            }
            let transfer = Transfer {
                source,
                destination,
                body: cut.body,
                identity,
                status: turn.status(),
                endpoint: endpoint.unwrap_or(0),
                chunk: schedule.chunk,
                head: cut.head,
                tail: cut.tail,
                issuers: schedule.issuers,
                reduction,
                acquire: self.local.fenced() || far_fenced,
                release,
                _padding: [0; 2],
            };
            // SAFETY: both ranges are in bounds, disjoint and reachable from this GPU, and the
            // queue keeps both operands. The partial blocks that a kernel touches are within the
            // endpoint, whose size is a multiple of 16.
            unsafe { turn.launch(kernel, schedule.shape, &transfer) }
        })
    }
}

#[inline]
fn kernel(action: Action, fabric: bool, shifted: bool) -> Builtin {
    match (fabric, action, shifted) {
        (true, Action::Put, false) => Builtin::Put,
        (true, Action::Put, true) => Builtin::PutShifted,
        (true, Action::Get, false) => Builtin::Get,
        (true, Action::Get, true) => Builtin::GetShifted,
        (true, Action::Reduce(_), false) => Builtin::Reduce,
        (true, Action::Reduce(_), true) => Builtin::ReduceShifted,
        (false, Action::Reduce(_), _) => Builtin::PointerReduce,
        (false, Action::Put | Action::Get, false) => Builtin::Copy,
        (false, Action::Put | Action::Get, true) => Builtin::CopyShifted,
    }
}

#[cold]
fn no_atomics(stream: &Stream) -> Error {
    ErrorKind::Unsupported {
        feature: "a reduction over the mapped transport",
        reason: format!(
            "the link from {} to the endpoint has no native atomics; put the data, and reduce it \
             on the owner",
            stream.device()
        ),
    }
    .into()
}
