//! What can go wrong.

use std::io;
use std::time::Duration;

/// Why an [`Mpi`](crate::Mpi) could not be made, or a round of it failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// MPI has not been initialised.
    #[error("MPI has not been initialised")]
    NotInitialized,

    /// MPI has been finalised, as by dropping the `Universe`.
    #[error("MPI has been finalised; keep its `Universe` until the team is closed")]
    Finalized,

    /// MPI's thread level does not let this thread call it.
    #[error("only the thread that initialised MPI may call it, without `Threading::Multiple`")]
    WrongThread,

    /// The communicator joins two groups, in which ranks are not unique.
    #[error("a team cannot be made of an inter-communicator; merge it first")]
    InterCommunicator,

    /// A rank did not come.
    #[error("not every rank reached {call} within {deadline:?}; one is late or dead")]
    #[non_exhaustive]
    TimedOut {
        /// The collective.
        call: &'static str,
        /// How long this rank waited.
        deadline: Duration,
    },

    /// The ranks gave different numbers of bytes.
    #[error("this rank gave {ours} bytes, and rank {rank} gave {theirs}")]
    #[non_exhaustive]
    LengthsDiffer {
        /// This rank's length.
        ours: u64,
        /// The lowest rank that differs.
        rank: usize,
        /// Its length.
        theirs: u64,
    },

    /// The output does not have exactly the room for every rank's bytes.
    #[error("{ranks} ranks give {each} bytes each, and the output has {found}")]
    #[non_exhaustive]
    OutputLength {
        /// One rank's length.
        each: usize,
        /// How many ranks there are.
        ranks: usize,
        /// The output's length.
        found: usize,
    },

    /// A round has more bytes than MPI can count.
    #[error("a round cannot gather 2 GiB or more")]
    TooLong,

    /// An earlier round failed.
    #[error("an earlier round failed and left the ranks out of step")]
    OutOfStep,

    /// MPI returned an error.
    #[error("{call} failed with code {code}: {message}")]
    #[non_exhaustive]
    Failed {
        /// The function, or the collective that was pending.
        call: &'static str,
        /// What it returned.
        code: i32,
        /// MPI's words for that.
        message: String,
    },
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::TimedOut { .. } => io::ErrorKind::TimedOut,
            Error::InterCommunicator
            | Error::LengthsDiffer { .. }
            | Error::OutputLength { .. }
            | Error::TooLong => io::ErrorKind::InvalidInput,
            Error::NotInitialized | Error::Finalized => io::ErrorKind::NotConnected,
            Error::OutOfStep => io::ErrorKind::BrokenPipe,
            Error::WrongThread | Error::Failed { .. } => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
