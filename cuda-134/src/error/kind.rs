//! The causes of errors, and their messages.

use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{Awaited, Code, LoadFailure, MpsFault, Operation, TicketFault};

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

    /// The Multi-Process Service failed a driver call.
    #[error("{function} failed with {code}: under MPS, {fault}")]
    #[non_exhaustive]
    Mps {
        /// The C name of the call.
        function: &'static str,
        /// What it returned.
        code: Code,
        /// What that means.
        fault: MpsFault,
    },

    /// The process was meant to run under MPS, and does not.
    #[error(
        "GPU {device} is used without MPS, and so without its limits; CUDA_MPS_PIPE_DIRECTORY is {}, \
         and must hold a running server's `control` socket",
        directory.as_ref().map_or("not set".into(), |path| path.display().to_string())
    )]
    #[non_exhaustive]
    NotUnderMps {
        /// The GPU.
        device: usize,
        /// The pipe directory that this process was given.
        directory: Option<PathBuf>,
    },

    /// A setting of an [`MpsClient`](crate::MpsClient) is one that MPS cannot have.
    #[error("the MPS {what} is {value:?}, and must be {rule}")]
    #[non_exhaustive]
    MpsSetting {
        /// Which setting.
        what: &'static str,
        /// What it is.
        value: String,
        /// What it may be.
        rule: &'static str,
    },

    /// An MPS daemon's configuration cannot be read, or has faults.
    #[error(
        "the MPS configuration{} cannot be used:\n  {}",
        path.as_ref().map_or(String::new(), |path| format!(" {}", path.display())),
        faults.join("\n  ")
    )]
    #[non_exhaustive]
    MpsConfig {
        /// The file, if it came from one.
        path: Option<PathBuf>,
        /// Every fault, with its key and value, and its line if text was read.
        faults: Vec<String>,
    },

    /// The process is a forked child of the one that loaded the driver.
    #[error(
        "CUDA cannot be used after a fork; exec a new program, or fork before loading the driver"
    )]
    Forked,

    /// A slice's bytes are not whole, aligned elements of the type that it was to be cast to.
    #[error(
        "the slice cannot be cast: its {what} is {value}, and the new element type needs a \
         multiple of {multiple} bytes"
    )]
    #[non_exhaustive]
    Cast {
        /// `"size"`, `"offset"` in its buffer or endpoint, or `"address"`.
        what: &'static str,
        /// That number, in bytes.
        value: u64,
        /// What it has to be a multiple of.
        multiple: usize,
    },

    /// A raw stream or raw memory cannot be borrowed or lent.
    #[error("the raw handle cannot be used: {problem}")]
    #[non_exhaustive]
    RawHandle {
        /// Why not.
        problem: String,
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

    /// In a list of copies, which run in any order, one writes what another reads or writes.
    #[error(
        "copies {first} and {second} of the list share memory that one of them writes, and they \
         run in any order; queue them in separate calls"
    )]
    #[non_exhaustive]
    DependentCopies {
        /// The index of one copy.
        first: usize,
        /// That of the other, which is later in the list.
        second: usize,
    },

    /// A strided transfer would write some elements twice.
    #[error(
        "{operation} has a destination whose {what} span {span} elements each and start only \
         {pitch} apart, so they overlap or interleave; give them a pitch of at least {span}"
    )]
    #[non_exhaustive]
    RowsOverlap {
        /// The call.
        operation: Operation,
        /// `"rows"` or `"planes"`.
        what: &'static str,
        /// Elements from the start of one to the start of the next.
        pitch: usize,
        /// Elements from the start of one to its end.
        span: usize,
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

    /// Work was queued on a buffer while the CPU has a view of it, or on an endpoint during a rebind.
    #[error("an operand has {views} view(s) on the host, or is being rebound; let that end first")]
    #[non_exhaustive]
    Viewed {
        /// How many guards live, or were forgotten.
        views: usize,
    },

    /// Something was viewed, rebound or closed while a CUDA graph holds it.
    #[error(
        "what was to be closed, viewed or rebound is used by {graphs} CUDA graph(s), which could be \
         replayed at any time; drop them first"
    )]
    #[non_exhaustive]
    InGraph {
        /// How many.
        graphs: usize,
    },

    /// Something does not fit a [graph capture](crate::graph). A capture that is open stays valid.
    #[error("{what} was refused: {reason}")]
    #[non_exhaustive]
    Capture {
        /// What was asked for.
        what: &'static str,
        /// Why not, and what to do instead.
        reason: &'static str,
    },

    /// The memory is of a kind whose pages do not move.
    #[error("{operation} of {bytes} bytes was refused: {reason}")]
    #[non_exhaustive]
    NotUnified {
        /// The call.
        operation: Operation,
        /// The size of the memory.
        bytes: usize,
        /// What kind it is.
        reason: String,
    },

    /// A residency query would have too many regions.
    #[error(
        "a map of {bytes} bytes by {granularity} has {regions} regions, and the limit is {limit}; \
         summarise by {finest} or more"
    )]
    #[non_exhaustive]
    TooFine {
        /// The size of the memory.
        bytes: usize,
        /// The summary granularity, in whole pages.
        granularity: usize,
        /// The regions that it gives.
        regions: usize,
        /// The most that a query may have.
        limit: usize,
        /// The finest granularity that works.
        finest: usize,
    },

    /// No locality domain has this index.
    #[error("GPU {device} has no locality domain {domain}: it has {count}")]
    #[non_exhaustive]
    NoSuchDomain {
        /// The GPU.
        device: usize,
        /// The index asked for.
        domain: usize,
        /// How many domains there are.
        count: usize,
    },

    /// A GPU's SMs cannot be divided as asked.
    #[error(
        "GPU {device} ({multiprocessors} SMs, {per_domain} in each domain, aligned to \
         {alignment}) cannot be split into [{request}]: {reason}"
    )]
    #[non_exhaustive]
    Split {
        /// The GPU.
        device: usize,
        /// The parts, in words.
        request: String,
        /// The SMs that it has.
        multiprocessors: u32,
        /// The SMs that each locality domain is sure to have.
        per_domain: u32,
        /// The default size of a co-scheduled group.
        alignment: u32,
        /// What is wrong, and the remedy.
        reason: String,
    },

    /// Device code could not be loaded.
    #[error("the module was not loaded: {detail}")]
    #[non_exhaustive]
    Module {
        /// The driver's code, if it got that far.
        code: Option<Code>,
        /// Why, with the compiler's log.
        detail: String,
    },

    /// A module has no kernel of this name.
    #[error("the module has no kernel {name:?}; a C++ name is mangled unless it is extern \"C\"")]
    #[non_exhaustive]
    NoSuchKernel {
        /// The name asked for.
        name: String,
    },

    /// A launch's arguments or configuration do not fit its kernel.
    #[error("kernel {kernel} was not launched: {problem}")]
    #[non_exhaustive]
    Launch {
        /// The kernel's name.
        kernel: String,
        /// What does not fit, with the numbers.
        problem: String,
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

    /// Something was closed while connections or batches hold it. It goes when the last of them does.
    #[error("it still has {holders} connection(s) or batch(es), and stays until they are dropped")]
    #[non_exhaustive]
    StillInUse {
        /// How many.
        holders: usize,
    },

    /// A rank, a signal, a binding or an id was asked for by an index that is too high.
    #[error("there is no {what} {index}: there are {count}")]
    #[non_exhaustive]
    NoSuchIndex {
        /// What was asked for.
        what: &'static str,
        /// The index.
        index: usize,
        /// How many there are.
        count: usize,
    },

    /// An id of a range already names an endpoint.
    #[error("endpoint id {id} is in use; close what has it first")]
    #[non_exhaustive]
    IdInUse {
        /// The id.
        id: u32,
    },

    /// Memory does not fit the endpoint that it was to be bound to.
    #[error("the memory cannot be bound: {problem}")]
    #[non_exhaustive]
    Binding {
        /// What does not fit, with the numbers.
        problem: String,
    },

    /// A transfer was to raise a signal of another connection than its destination's.
    #[error("the signal is not of the destination's connection; queue a separate `signal` instead")]
    WrongSignal,

    /// The fabric has no room for another multicast endpoint. Unicast still works.
    #[error(
        "multicast resources have run out ({detail}); close a multicast endpoint, or use unicast"
    )]
    #[non_exhaustive]
    MulticastExhausted {
        /// The call that said so.
        detail: String,
    },

    /// The window or team has been closed, or the endpoint lost its memory in a failed rebind.
    #[error("its window or team has been closed, or its endpoint failed to rebind")]
    Closed,

    /// Another rank's part of a collective failed. The team is still usable.
    #[error("rank {rank} failed: {message}")]
    #[non_exhaustive]
    Rank {
        /// The lowest rank that failed.
        rank: usize,
        /// Its error.
        message: String,
        /// Whether that is retryable.
        retryable: bool,
    },

    /// The ranks called different collectives, or gave different sizes. The team is poisoned.
    #[error(
        "this rank is at {ours}, and rank {rank} is at {theirs}; all ranks must make the same calls in \
         the same order, with equal sizes unless the call is `uneven`"
    )]
    #[non_exhaustive]
    Mismatch {
        /// This rank's call.
        ours: String,
        /// The lowest rank that differs.
        rank: usize,
        /// Its call.
        theirs: String,
    },

    /// The bootstrap failed, as when a rank is dead or late. The team is poisoned.
    #[error("the ranks did not meet for {collective}: {cause}")]
    #[non_exhaustive]
    Bootstrap {
        /// The call.
        collective: String,
        /// `TimedOut` if the deadline passed.
        kind: std::io::ErrorKind,
        /// What the bootstrap said.
        cause: String,
    },

    /// An environment variable that describes the job is missing, malformed, or contradicts another.
    #[error("the environment variable {variable} {problem}")]
    #[non_exhaustive]
    Launcher {
        /// Its name.
        variable: &'static str,
        /// What is wrong with it.
        problem: String,
    },

    /// An earlier collective left the ranks out of step.
    #[error("the team is poisoned, so make a new one: {cause}")]
    #[non_exhaustive]
    Poisoned {
        /// The earlier error.
        cause: String,
    },

    /// A wait for a signal reached its deadline. Transfers queued behind it did nothing, and those
    /// of the late peer may still arrive.
    #[error(
        "a stream of GPU {device} waited {deadline:?} for {awaited}, and its later transfers were \
         skipped; a peer is late or dead, and `set_deadline`, ahead of any capture, allows it longer{}",
        shared_gpu_warning(*shared_gpu)
    )]
    #[non_exhaustive]
    Timeout {
        /// The GPU that waited.
        device: usize,
        /// The deadline that the wait had.
        deadline: Duration,
        /// The signal, with the counts that were wanted and seen.
        awaited: Awaited,
        /// Two ranks that are on one GPU, if the GPU that waited is in a team that has such ranks.
        shared_gpu: Option<[usize; 2]>,
        /// Whether all of the stream's work since the last wait is harmless to repeat.
        retryable: bool,
    },

    /// A future reached its deadline. Nothing has failed or been cancelled: the work goes on, and
    /// the signal may still come.
    #[error(
        "a future waited {deadline:?} for {awaited} on GPU {device}; nothing was cancelled, and its \
         `deadline` allows it longer{}",
        shared_gpu_warning(*shared_gpu)
    )]
    #[non_exhaustive]
    Expired {
        /// The GPU of the work or of the signal.
        device: usize,
        /// The deadline that the future had.
        deadline: Duration,
        /// What it was for.
        awaited: Awaited,
        /// Two ranks that are on one GPU, if the GPU that waited is in a team that has such ranks.
        shared_gpu: Option<[usize; 2]>,
    },

    /// An indexed transfer found an index that names no page. Of several, this is any one.
    #[error(
        "an indexed transfer on GPU {device} found the index {index} at position {position} of its \
         list `{list}`, and a layer there has {pages} pages; that page was not moved, and the \
         stream's later transfers were skipped"
    )]
    #[non_exhaustive]
    PageIndex {
        /// The GPU that ran it.
        device: usize,
        /// `"from"` for the source's list, and `"to"` for the destination's.
        list: &'static str,
        /// Where in the list the index is.
        position: usize,
        /// Its value.
        index: u32,
        /// How many pages each layer of that operand has.
        pages: usize,
    },

    /// A custom kernel asked the device header for something that it refused.
    #[error("a kernel on GPU {device} {problem}, and the stream's later transfers were skipped")]
    #[non_exhaustive]
    Refused {
        /// The GPU that ran it.
        device: usize,
        /// What it did.
        problem: &'static str,
    },

    /// Another library's error. The message and the source are its own.
    #[error(transparent)]
    #[non_exhaustive]
    Library {
        /// What it gave to [`Error::library`](crate::Error::library), which can be downcast.
        cause: Arc<dyn std::error::Error + Send + Sync>,
    },

    /// A custom kernel failed its stream, with the device header's `require` or `Status::fail`.
    #[error(
        "a kernel on GPU {device} failed, and the stream's later transfers were skipped: {}",
        super::custom::describe(*code, *values)
    )]
    #[non_exhaustive]
    Custom {
        /// The GPU that ran it.
        device: usize,
        /// The code that it gave.
        code: u32,
        /// The numbers that it gave, and 0 for each that it left out.
        values: [u64; 4],
    },

    /// The fabric reported an error. Transfers queued behind this one on its stream did nothing.
    #[error(
        "the fabric failed a {operation} from GPU {device} (report {report:#04x}), and the \
         stream's later transfers were skipped; {}",
        if *retryable { "queue its work since the last wait again" }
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
        retryable: bool,
    },

    /// An event or a buffer that the host waited for belongs to a stream that has failed.
    #[error(
        "a stream of GPU {device} that this depends on has failed, so the results are in doubt; \
         `Stream::synchronize` on that stream gives the cause"
    )]
    #[non_exhaustive]
    Upstream {
        /// That stream's GPU.
        device: usize,
    },

    /// The stream waited for another that had failed. Transfers queued behind the wait did nothing.
    #[error(
        "a stream of GPU {device} waited for a stream that had failed, and its own later \
         transfers were skipped; the other's `synchronize` gives the cause"
    )]
    #[non_exhaustive]
    Inherited {
        /// The GPU that waited.
        device: usize,
    },
}

// Only the cause of `Library` lacks these, and it can be read but never changed.
impl UnwindSafe for ErrorKind {}
impl RefUnwindSafe for ErrorKind {}

/// The end of a timeout's message, if two `ranks` of a team are on one GPU.
pub(crate) fn shared_gpu_warning(ranks: Option<[usize; 2]>) -> String {
    ranks.map_or_else(String::new, |[a, b]| {
        format!(
            "; note that ranks {a} and {b} of a team share one GPU, where the kernel of one can \
             keep the other's from running: give each rank a GPU of its own, by its local rank"
        )
    })
}

fn overrun(start: u128, end: u128, len: usize) -> String {
    if start > end {
        "starts after its end, in".to_owned()
    } else {
        format!("ends {} past", end.saturating_sub(len as u128))
    }
}
