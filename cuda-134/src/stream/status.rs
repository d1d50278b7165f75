//! The host's half of a status record's format: the arguments that give it to kernels, and the reading
//! of what they write there. `views.cuh` and `status.cuh` describe the fields.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::context::{HostStatus, check_layout, plain_layout};
use crate::error::{Awaited, ErrorKind, Operation};

/// A failure stamp has an operation's number in these low bits, and the low bits of its epoch above.
const NUMBER_BITS: u32 = 48;
/// A status word has the failure's code and the fabric's report in these low bits, and its epoch above.
const CAUSE_BITS: u32 = 16;
/// The top bit of the code says that the kernel was replayed from a graph.
const IN_REPLAY: u64 = 1 << 15;

/// The status as a kernel's argument: `Status` in `views.cuh`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct StatusView {
    pub(super) device: u64,
    pub(super) host: u64,
    pub(super) deadline: u64,
    pub(super) operation: u64,
    pub(super) release_first: u32,
    pub(super) is_captured: u32,
}

plain_layout! {
    StatusView: 40 bytes,
    device @ 0, host @ 8, deadline @ 16, operation @ 24, release_first @ 32, is_captured @ 36,
}

/// The same for a kernel that was built with the device header of version 0.1.0. It reads and writes
/// the host's status word, and its smaller size is how a launch knows that a kernel wants it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct OldStatusView {
    pub(super) word: u64,
    pub(super) epoch: u64,
    pub(super) deadline: u64,
}

/// An operation of another stream, whose failure a stream is to inherit: `Upstream` in `status.cuh`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct UpstreamView {
    pub(super) stamp: u64,
    pub(super) epoch: u64,
    pub(super) operation: u64,
}

check_layout! {
    UpstreamView: 24 bytes,
    stamp @ 0, epoch @ 8, operation @ 16,
}

/// Why a stream stopped: `Failure` in `views.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Failure {
    Put = 1,
    Get,
    Reduce,
    Signal,
    PullReduce,
    Timeout,
    Bounds,
    Route,
    Upstream,
    Atomic,
    Custom,
    Scratch,
    Pull,
    PageIndex,
}

impl Failure {
    /// A test holds this to the kernels' list.
    const ALL: [Self; 14] = [
        Self::Put,
        Self::Get,
        Self::Reduce,
        Self::Signal,
        Self::PullReduce,
        Self::Timeout,
        Self::Bounds,
        Self::Route,
        Self::Upstream,
        Self::Atomic,
        Self::Custom,
        Self::Scratch,
        Self::Pull,
        Self::PageIndex,
    ];
}

/// Whether a kernel has failed in `epoch`, which is the present one.
pub(super) fn has_failed(host: &HostStatus, epoch: u64) -> bool {
    host.word.load(Ordering::Acquire) >> CAUSE_BITS == epoch
}

/// Whether that kernel was part of a graph.
pub(super) fn has_failed_in_replay(host: &HostStatus, epoch: u64) -> bool {
    let word = host.word.load(Ordering::Acquire);
    word >> CAUSE_BITS == epoch && word & IN_REPLAY != 0
}

/// The operation that has failed in `epoch`, which is the present one.
pub(super) fn failed_operation(host: &HostStatus, epoch: u64) -> Option<u64> {
    let stamp = host.stamp.load(Ordering::Acquire);
    let number = stamp % (1 << NUMBER_BITS);
    (stamp - number == epoch << NUMBER_BITS && number != 0).then_some(number)
}

/// The failure that `host` holds, of a stream of GPU `device`.
///
/// `deadline` is the stream's, for a timeout whose kernel did not give its own.
pub(super) fn describe(
    host: &HostStatus,
    device: usize,
    deadline: u64,
    retryable: bool,
    shared_gpu: Option<[usize; 2]>,
) -> ErrorKind {
    let word = host.word.load(Ordering::Acquire);
    let [report, code, ..] = (word & !IN_REPLAY).to_le_bytes();
    let transfer = |operation| ErrorKind::Transfer {
        operation,
        device,
        report,
        retryable,
    };
    let refused = |problem| ErrorKind::Refused { device, problem };
    let Some(failure) = Failure::ALL.into_iter().find(|&known| known as u8 == code) else {
        return refused("failed in a way that only a later version of the device header has");
    };
    match failure {
        Failure::Put => transfer(Operation::Put),
        Failure::Get => transfer(Operation::Get),
        Failure::Reduce => transfer(Operation::Reduce),
        Failure::Signal => transfer(Operation::Signal),
        Failure::PullReduce => transfer(Operation::PullReduce),
        Failure::Atomic => transfer(Operation::Atomic),
        Failure::PageIndex => ErrorKind::PageIndex {
            device,
            list: if report != 0 { "from" } else { "to" },
            position: read(&host.values[0]) as usize,
            index: host.code.load(Ordering::Relaxed),
            pages: read(&host.values[1]) as usize,
        },
        Failure::Timeout => {
            let (awaited, deadline) = match read(&host.timeout_epoch) == word >> CAUSE_BITS {
                true => (awaited(host), read(&host.deadline)),
                false => (Awaited::Unknown, deadline),
            };
            ErrorKind::Timeout {
                device,
                deadline: Duration::from_nanos(deadline),
                awaited,
                shared_gpu,
                retryable,
            }
        }
        Failure::Bounds => refused(
            "used a range, a rank or a signal that is out of bounds, reduced floats in part of a \
             16-byte block, or signalled a peer without atomics, such as one whose GPU is not visible \
             (the host's `signal` says which, and what to change)",
        ),
        Failure::Route => refused(
            "used a peer in a way that its route lacks: the fabric from code not compiled for sm_100 \
             by CUDA 13.3 or later (13.4 for an atomic), a get, an atomic or a packet on a multicast \
             endpoint, or a reduction without atomics, or a packet without them, as to a peer whose \
             GPU is not visible",
        ),
        Failure::Scratch => refused(
            "gave the device header a scratch that is not 32 bytes or more of shared memory on a \
             16-byte boundary, or copied a group that had started work; pass it by reference",
        ),
        Failure::Pull => refused(
            "made a pull-reduction of an endpoint that is not multicast, or with fewer than 32 \
             threads, or summed halves in code not compiled for a family target such as sm_100f",
        ),
        Failure::Custom => ErrorKind::Custom {
            device,
            code: host.code.load(Ordering::Relaxed),
            values: host.values.each_ref().map(read),
        },
        Failure::Upstream => ErrorKind::Inherited { device },
    }
}

/// What the wait that timed out was for.
fn awaited(host: &HostStatus) -> Awaited {
    let index = host.index.load(Ordering::Relaxed);
    let (wanted, seen) = (read(&host.wanted), read(&host.seen));
    let rank = index as usize;
    // As `Awaited` in `views.cuh`.
    match host.awaited.load(Ordering::Relaxed) {
        0 => Awaited::Signal {
            index,
            wanted,
            seen,
        },
        1 => Awaited::Barrier { rank, wanted, seen },
        _ => Awaited::Packet { rank, wanted, seen },
    }
}

fn read(field: &AtomicU64) -> u64 {
    field.load(Ordering::Relaxed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_knows_every_failure_of_the_kernels_by_the_same_number() {
        let header = include_str!("../../kernels/include/cuda_134/views.cuh");
        let (_, list) = header.split_once("enum class Failure : u32 {").unwrap();
        let theirs = list.split_once('}').unwrap().0.replace(" = 1", "");
        let theirs: Vec<_> = (1..).zip(theirs.split(',').map(str::trim)).collect();
        let ours = Failure::ALL.map(|failure| (failure as u8, format!("{failure:?}")));
        assert_eq!(theirs, ours.each_ref().map(|(code, name)| (*code, &**name)));
    }
}
