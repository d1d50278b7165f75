//! The causes of this crate's own errors, and the codes with which its kernels fail a stream.

use cuda_134::{ErrorKind, Result};

use crate::call::Signature;

/// A cause of error that is particular to collectives. Every call gives a [`cuda_134::Error`], whose
/// message is this one's, and [`Fault::of`] gets it back.
///
/// The first six are found on the GPU, and come from the stream's next wait. A rank that is late or
/// dead gives none of these, but an [`ErrorKind::Timeout`] that names it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// Two ranks made different calls.
    #[error("rank {rank} called {theirs}, where this rank called {ours}")]
    #[non_exhaustive]
    OtherCall {
        /// One of the ranks that differ from this one.
        rank: usize,
        /// Its call, in words.
        theirs: String,
        /// This rank's.
        ours: String,
    },

    /// Two ranks made the same call, with inputs of different lengths.
    #[error("rank {rank} gave a collective {theirs} bytes of input, where this rank gave {ours}")]
    #[non_exhaustive]
    OtherLength {
        /// One of the ranks that differ from this one.
        rank: usize,
        /// The size of its input, in bytes.
        theirs: u64,
        /// The size of this rank's.
        ours: u64,
    },

    /// The counts of an all-to-all add up to more than the input.
    #[error(
        "the counts of rank {rank}'s all-to-all add up to {total} elements, and its input has {len}"
    )]
    #[non_exhaustive]
    SendsTooMuch {
        /// The rank with those counts.
        rank: usize,
        /// Their sum.
        total: u64,
        /// The elements of its input.
        len: u64,
    },

    /// An all-to-all brings this rank more than its output holds.
    #[error("an all-to-all brings this rank {total} elements, and its output has room for {len}")]
    #[non_exhaustive]
    ReceivesTooMuch {
        /// The sum of the ranks' counts for this one.
        total: u64,
        /// The elements of its output.
        len: u64,
    },

    /// Two calls on one [`Collectives`](crate::Collectives) were running at once on this rank.
    #[error(
        "two collectives of one `Collectives` ran at the same time; put their streams in order, or \
         give each stream its own"
    )]
    Concurrent,

    /// An earlier collective failed, or was skipped by a stream that had failed.
    #[error(
        "an earlier collective did not finish, so the ranks are out of step; on every rank, drop \
         the graphs that use the `Collectives`, close it, and make a new one"
    )]
    Poisoned,

    /// An operand has a length that the others, or the team's size, rule out.
    #[error("the {operand} of {collective} has {len} elements, and needs {needs}")]
    #[non_exhaustive]
    Length {
        /// The call.
        collective: &'static str,
        /// Which of its operands.
        operand: &'static str,
        /// That operand's elements.
        len: usize,
        /// How many it must have.
        needs: u128,
    },

    /// Two operands overlap, other than in the way that makes the call in place.
    #[error("the {} and the {} of {collective} overlap; {remedy}", operands[0], operands[1])]
    #[non_exhaustive]
    Overlap {
        /// The call.
        collective: &'static str,
        /// Which of its operands.
        operands: [&'static str; 2],
        /// What is allowed.
        remedy: &'static str,
    },

    /// A number is outside its limits.
    #[error("{what} is {value}, and must be from {least} to {most}")]
    #[non_exhaustive]
    OutOfRange {
        /// What it is.
        what: &'static str,
        /// The number.
        value: usize,
        /// Its lower limit.
        least: usize,
        /// Its upper limit.
        most: usize,
    },

    /// Two ranks gave their builders different settings.
    #[error("rank {rank} has {setting} of {theirs}, where this rank has {ours}")]
    #[non_exhaustive]
    OtherSetting {
        /// One of the ranks that differ from this one.
        rank: usize,
        /// The setting.
        setting: &'static str,
        /// Its value there.
        theirs: u64,
        /// Its value here.
        ours: u64,
    },

    /// Another rank could not load the kernels or allocate. Its own error says why.
    #[error("rank {rank} could not set up its collectives")]
    #[non_exhaustive]
    Rank {
        /// The first such rank.
        rank: usize,
    },
}

/// The first of the kernels' codes, and how many there are: `Fault` in `call.cuh`.
const FIRST_CODE: u32 = 0xc011_0000;
const CODES: u32 = 6;

impl Fault {
    /// The fault behind an error, if it is one of these.
    pub fn of(error: &cuda_134::Error) -> Option<Self> {
        match error.kind() {
            &ErrorKind::Custom { code, values, .. } => Self::of_kernel(code, values),
            ErrorKind::Library { cause, .. } => cause.downcast_ref().cloned(),
            _ => None,
        }
    }

    fn of_kernel(code: u32, [rank, theirs, ours, _]: [u64; 4]) -> Option<Self> {
        let rank = rank as usize;
        let words = |bits: u64| bytemuck::cast::<_, Signature>(bits).to_string();
        let (total, len) = (theirs, ours);
        Some(match code.checked_sub(FIRST_CODE)? {
            0 => Self::Poisoned,
            1 => Self::OtherCall {
                rank,
                theirs: words(theirs),
                ours: words(ours),
            },
            2 => Self::OtherLength { rank, theirs, ours },
            3 => Self::SendsTooMuch { rank, total, len },
            4 => Self::ReceivesTooMuch { total, len },
            5 => Self::Concurrent,
            _ => return None,
        })
    }
}

/// Gives the kernels' failures their messages.
pub(crate) fn describe_failures() {
    for code in FIRST_CODE..FIRST_CODE + CODES {
        cuda_134::device_header::describe_failure(code, |code, values| {
            Fault::of_kernel(code, values).map_or_else(String::new, |fault| fault.to_string())
        });
    }
}

impl From<Fault> for cuda_134::Error {
    fn from(fault: Fault) -> Self {
        Self::library(fault)
    }
}

pub(crate) fn check_range(
    what: &'static str,
    value: usize,
    least: usize,
    most: usize,
) -> Result<()> {
    if (least..=most).contains(&value) {
        return Ok(());
    }
    Err(Fault::OutOfRange {
        what,
        value,
        least,
        most,
    }
    .into())
}
