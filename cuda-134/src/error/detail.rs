//! The small enums that errors carry.

use std::fmt;

/// Why [`Driver::load`](crate::Driver::load) failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LoadFailure {
    /// No driver library could be opened.
    NotFound,
    /// The library is the toolkit's link-time stub.
    Stub,
    /// The driver is older than CUDA 13.0.
    TooOld,
    /// The driver sees no GPU.
    NoDevice,
    /// Something else, which the message names.
    Other,
}

/// What a wait was for when it reached its deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Awaited {
    /// One of an endpoint's signals.
    #[non_exhaustive]
    Signal {
        /// Its index in the endpoint.
        index: u32,
        /// The count that was waited for.
        wanted: u64,
        /// The count that it had reached.
        seen: u64,
    },
    /// Another rank of a team, at a barrier.
    #[non_exhaustive]
    Barrier {
        /// One of the ranks that had not arrived.
        rank: usize,
        /// Which of the team's barriers this was, from 1.
        wanted: u64,
        /// How many barriers that rank had arrived at.
        seen: u64,
    },
    /// The kernel did not say: it was built with the device header of version 0.1.0.
    Unknown,
    /// A stream's queued work, which a future was waiting for.
    Work,
    /// A packet from another rank, as in a collective.
    #[non_exhaustive]
    Packet {
        /// One of the ranks whose packet had not come.
        rank: usize,
        /// The tag that was waited for.
        wanted: u64,
        /// The tag of the packet that was there.
        seen: u64,
    },
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signal {
                index,
                wanted,
                seen,
            } => write!(
                f,
                "a signal (number {index} was to reach {wanted}, and was at {seen})"
            ),
            Self::Barrier { rank, wanted, seen } => write!(
                f,
                "a signal (rank {rank} was to reach barrier {wanted}, and had reached {seen})"
            ),
            Self::Packet { rank, wanted, seen } => write!(
                f,
                "rank {rank} (its packet was to have the tag {wanted}, and the last had {seen})"
            ),
            Self::Unknown => f.write_str("a signal"),
            Self::Work => f.write_str("queued work"),
        }
    }
}

/// How the Multi-Process Service failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum MpsFault {
    /// Error 805.
    #[error("the control daemon or the server cannot be reached; check CUDA_MPS_PIPE_DIRECTORY")]
    ConnectionFailed,
    /// Error 806.
    #[error("a call to the server failed; see its log")]
    RpcFailure,
    /// Error 807.
    #[error("the server is recovering from a fault; try again")]
    ServerNotReady,
    /// Error 808.
    #[error("the server has all the clients that it can take")]
    MaxClientsReached,
    /// Error 809.
    #[error("the GPU's connections are used up; lower CUDA_DEVICE_MAX_CONNECTIONS")]
    MaxConnectionsReached,
    /// Error 810.
    #[error(
        "the server has ended this client, as it may above a soft memory limit; restart the process"
    )]
    ClientTerminated,
}

impl MpsFault {
    pub(super) fn of(code: super::Code) -> Option<Self> {
        Some(match code.number() {
            805 => Self::ConnectionFailed,
            806 => Self::RpcFailure,
            807 => Self::ServerNotReady,
            808 => Self::MaxClientsReached,
            809 => Self::MaxConnectionsReached,
            810 => Self::ClientTerminated,
            _ => return None,
        })
    }
}

/// What is wrong with a [`Ticket`](crate::Ticket).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum TicketFault {
    /// It is cut short, or has bytes after its end.
    #[error("it has {found} bytes, not {expected}; send all of it and nothing else")]
    #[non_exhaustive]
    Length {
        /// The bytes given.
        found: usize,
        /// The bytes in a ticket.
        expected: usize,
    },
    /// It does not start as a ticket does.
    #[error("it does not start with the ticket signature")]
    Signature,
    /// Its format is not one that this version of the crate reads.
    #[error("it has format {found}, and this version of cuda-134 reads format {supported}")]
    #[non_exhaustive]
    Version {
        /// The ticket's format.
        found: u16,
        /// The newest format known.
        supported: u16,
    },
    /// It was changed on the way.
    #[error("it is damaged: its checksum is {stored:#010x}, and its bytes give {computed:#010x}")]
    #[non_exhaustive]
    Checksum {
        /// The checksum in the ticket.
        stored: u32,
        /// The checksum of its bytes.
        computed: u32,
    },
    /// It is intact, and describes no endpoint that could exist.
    #[error("its {field} is impossible")]
    #[non_exhaustive]
    Field {
        /// The part that is wrong.
        field: &'static str,
    },
    /// It is for elements of another size.
    #[error("it is for elements of {found} bytes, and the type asked for has {expected}")]
    #[non_exhaustive]
    ElementSize {
        /// The size in the ticket.
        found: usize,
        /// The size of the type.
        expected: usize,
    },
}

/// The call that an error is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// A copy from the host.
    Upload,
    /// A copy to the host.
    Download,
    /// A copy within a GPU.
    Copy,
    /// A fill.
    Fill,
    /// A put.
    Put,
    /// A get.
    Get,
    /// A reduction.
    Reduce,
    /// A wait for an event or a stream, or a timing.
    Wait,
    /// A connection to an endpoint.
    Connect,
    /// A launch of a custom kernel.
    Launch,
    /// A prefetch.
    Prefetch,
    /// Advice on unified memory.
    Advise,
    /// A residency query.
    Residency,
    /// A signal.
    Signal,
    /// A pull-reduction.
    PullReduce,
    /// A batch.
    Batch,
    /// Binding memory to an endpoint.
    Bind,
    /// A remote atomic.
    Atomic,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Upload => "upload",
            Self::Download => "download",
            Self::Copy => "copy",
            Self::Fill => "fill",
            Self::Put => "put",
            Self::Get => "get",
            Self::Reduce => "reduce",
            Self::Wait => "wait",
            Self::Connect => "connect",
            Self::Signal => "signal",
            Self::PullReduce => "pull-reduce",
            Self::Batch => "batch",
            Self::Bind => "bind",
            Self::Atomic => "atomic",
            Self::Launch => "launch",
            Self::Prefetch => "prefetch",
            Self::Advise => "advise",
            Self::Residency => "residency",
        })
    }
}
