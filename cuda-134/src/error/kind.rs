//! The causes of errors, and their messages.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use super::Code;

/// The cause of an [`Error`](crate::Error). GPUs are named by ordinal.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no usable driver.
    #[error("{detail}")]
    #[non_exhaustive]
    Load {
        /// Which way loading failed.
        failure: LoadFailure,
        /// What was tried, and the remedy.
        detail: String,
    },

    /// A driver call failed.
    #[error("{function} failed with {code}{}", code.remedy())]
    #[non_exhaustive]
    Driver {
        /// The C name of the call.
        function: &'static str,
        /// What it returned.
        code: Code,
    },

    /// This driver or GPU lacks a feature. Everything else keeps working.
    #[error("{feature} is not available: {reason}")]
    #[non_exhaustive]
    Unsupported {
        /// What was asked for.
        feature: &'static str,
        /// What it needs, and what is there.
        reason: String,
    },

    /// No GPU has this ordinal.
    #[error("there is no GPU {ordinal}: the driver sees {count}")]
    #[non_exhaustive]
    NoSuchDevice {
        /// The ordinal asked for.
        ordinal: usize,
        /// How many GPUs there are.
        count: usize,
    },

    /// A GPU has too little free memory.
    #[error("GPU {device} has no room for {bytes} bytes; free something, or ask for less")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size asked for.
        bytes: usize,
        /// The GPU.
        device: usize,
    },

    /// A size is past a fixed limit.
    #[error("{what} of {len} elements needs {bytes} bytes, and the limit is {limit}; split it up")]
    #[non_exhaustive]
    TooLarge {
        /// What was being made.
        what: &'static str,
        /// The elements asked for.
        len: usize,
        /// The size that they need.
        bytes: u128,
        /// The largest size, in bytes.
        limit: u64,
    },

    /// The host has too little free memory for a result.
    #[error("the host has no room for {bytes} bytes; take a part at a time")]
    #[non_exhaustive]
    OutOfHostMemory {
        /// The size of the result.
        bytes: usize,
    },

    /// A range does not lie within what was sliced.
    #[error("range {start}..{end} {} {what} of {len} elements", overrun(*start, *end, *len))]
    #[non_exhaustive]
    OutOfRange {
        /// What was sliced.
        what: &'static str,
        /// The first element.
        start: u128,
        /// One past the last element.
        end: u128,
        /// The elements that there are.
        len: usize,
    },

    /// A source and its destination differ in length.
    #[error(
        "{operation} of {source_len} elements has a destination of {destination_len}; \
         slice the longer one"
    )]
    #[non_exhaustive]
    LengthMismatch {
        /// The call.
        operation: Operation,
        /// Elements in the source.
        source_len: usize,
        /// Elements in the destination.
        destination_len: usize,
    },

    /// A source and its destination share memory.
    #[error(
        "{operation} of {bytes} bytes has a source and a destination only {distance} bytes \
         apart; go through another buffer"
    )]
    #[non_exhaustive]
    Overlap {
        /// The call.
        operation: Operation,
        /// The size of the transfer.
        bytes: usize,
        /// Bytes between the two starts.
        distance: u64,
    },

    /// An operand is for another GPU than the stream's.
    #[error(
        "{operation} on a stream of GPU {stream} was given an operand of GPU {operand}; use a \
         stream of GPU {operand}, or an endpoint connected to GPU {stream}"
    )]
    #[non_exhaustive]
    WrongDevice {
        /// The call.
        operation: Operation,
        /// The stream's GPU.
        stream: usize,
        /// The GPU that holds the memory, or that the peer was connected for.
        operand: usize,
    },

    /// Two objects come from different [`Driver`](crate::Driver)s.
    #[error(
        "{operation} was given objects of two different drivers; simulated processes share \
         endpoints by ticket only"
    )]
    #[non_exhaustive]
    WrongDriver {
        /// The call.
        operation: Operation,
    },

    /// A float reduction covers part of a 16-byte block.
    #[error(
        "a float reduction needs whole 16-byte blocks, and elements {range:?} of the endpoint \
         are not; the nearest ranges that work are {inner:?} and {outer:?}"
    )]
    #[non_exhaustive]
    PartialBlock {
        /// The destination, in elements from the endpoint's start.
        range: Range<usize>,
        /// The largest range within it that works. It may be empty.
        inner: Range<usize>,
        /// The smallest range around it that works.
        outer: Range<usize>,
    },

    /// No transport leads from a GPU to an endpoint.
    #[error("GPU {device} cannot reach the endpoint: {reason}")]
    #[non_exhaustive]
    Unreachable {
        /// The GPU that was to reach it.
        device: usize,
        /// Why not.
        reason: String,
    },

    /// The driver refused to share between processes.
    #[error(
        "{function} failed with {code}: sharing an endpoint between processes needs the IMEX \
         daemon and a channel, /dev/nvidia-caps-imex-channels/channel*, that both can open; have \
         one created, and passed into the container"
    )]
    #[non_exhaustive]
    NoImex {
        /// The C name of the call.
        function: &'static str,
        /// What it returned.
        code: Code,
    },

    /// An endpoint was still being built at the deadline.
    #[error(
        "endpoint {id} was not ready after {waited:?}; check that NVIDIA's fabric manager is \
         running, and try again or with a longer deadline"
    )]
    #[non_exhaustive]
    NotReady {
        /// The endpoint's id in this process.
        id: u32,
        /// The deadline.
        waited: Duration,
    },

    /// The bytes are not a ticket that can be used here.
    #[error("bad endpoint ticket: {0}")]
    Ticket(TicketFault),

    /// An endpoint was closed while connections to it live. It goes when the last of them does.
    #[error("the endpoint still has {connections} connection(s), and stays until they are dropped")]
    #[non_exhaustive]
    StillConnected {
        /// How many.
        connections: usize,
    },

    /// The fabric reported an error. Transfers queued behind this one on its stream did nothing.
    #[error(
        "the fabric failed a {operation} from GPU {device} (report {report:#04x}), and the \
         stream's later transfers were skipped; {}",
        if *repeatable { "queue its work since the last wait again" }
        else { "some of its work since the last wait may have been applied, so rebuild the results" }
    )]
    #[non_exhaustive]
    Transfer {
        /// What failed.
        operation: Operation,
        /// The GPU that issued it.
        device: usize,
        /// The fabric's report. NVIDIA defines no values for it, and it may be 0.
        report: u8,
        /// Whether all of the stream's work since the last wait is harmless to repeat.
        repeatable: bool,
    },

    /// What was waited for comes from a stream whose failed transfer is still unreported.
    #[error(
        "the fabric failed a {operation} from GPU {device} on a stream that this depends on, so \
         the results are in doubt; synchronize that stream to take its error"
    )]
    #[non_exhaustive]
    Upstream {
        /// What failed.
        operation: Operation,
        /// The GPU that issued it.
        device: usize,
    },
}

fn overrun(start: u128, end: u128, len: usize) -> String {
    if start > end {
        "starts after its end, in".to_owned()
    } else {
        format!("ends {} past", end.saturating_sub(len as u128))
    }
}

/// Why [`Driver::load`](crate::Driver::load) failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// What is wrong with a [`Ticket`](crate::Ticket).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        })
    }
}
