//! The crate's one error type.
//!
//! An [`Error`] is a boxed [`ErrorKind`]. `kind` lists the causes with their messages, `detail` has
//! the small enums in their fields, and `code` classifies the driver's result codes. This file
//! converts the errors of `cuda-sys-134`, and has the checks of arguments that all layers share.

mod code;
mod custom;
mod detail;
mod kind;

use std::fmt;
use std::sync::Arc;

use cuda_sys_134::{CallError, LoadError};

pub use code::Code;
pub use custom::describe_failure;
pub use detail::{Awaited, LoadFailure, MpsFault, Operation, TicketFault};
pub use kind::ErrorKind;
pub(crate) use kind::shared_gpu_warning;

/// The version of the empty table of entry points that a forked child is given.
pub(crate) const NO_DRIVER_AFTER_FORK: cuda_sys_134::Version = cuda_sys_134::Version(i32::MAX);

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, with the numbers and the likely remedy. Match on [`kind`](Self::kind).
///
/// ```
/// # use cuda_134::{Driver, ErrorKind, sim::Machine};
/// # let device = Driver::simulated(&Machine::gb200())?.device(0)?;
/// let buffer = device.alloc::<u32>(8)?;
/// let error = buffer.slice(4..12).unwrap_err();
/// assert!(matches!(error.kind(), ErrorKind::OutOfRange { len: 8, .. }));
/// assert!(!error.is_retryable());
/// # Ok::<(), cuda_134::Error>(())
/// ```
// Boxed, so that a `Result<()>` on the hot path is one register.
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<ErrorKind>);

impl Error {
    /// Wraps another library's error, or a message, as [`ErrorKind::Library`]. It can then pass through
    /// a closure that returns this crate's errors, as that of [`Stream::capture`](crate::Stream::capture).
    ///
    /// ```
    /// use std::num::ParseIntError;
    ///
    /// use cuda_134::{Error, ErrorKind};
    ///
    /// let error = "four".parse::<u32>().map_err(Error::library).unwrap_err();
    /// assert_eq!(error.to_string(), "invalid digit found in string");
    /// assert!(matches!(error.kind(), ErrorKind::Library { cause, .. } if cause.is::<ParseIntError>()));
    /// ```
    pub fn library(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let cause = Arc::from(cause.into());
        ErrorKind::Library { cause }.into()
    }

    /// The cause, with its numbers.
    pub fn kind(&self) -> &ErrorKind {
        &self.0
    }

    /// The driver's own code, if a driver call failed.
    pub fn code(&self) -> Option<Code> {
        match *self.0 {
            ErrorKind::Driver { code, .. }
            | ErrorKind::NoImex { code, .. }
            | ErrorKind::Mps { code, .. } => Some(code),
            ErrorKind::Module { code, .. } => code,
            ErrorKind::OutOfMemory { .. } => Some(Code::OUT_OF_MEMORY),
            _ => None,
        }
    }

    /// Whether the same work may succeed later, and is harmless to repeat.
    ///
    /// After a failed transfer, the work is all that its stream was given since it was last waited
    /// for. That is never retryable if it holds a reduction, a signal or a custom kernel,
    /// which may have been applied.
    pub fn is_retryable(&self) -> bool {
        match *self.0 {
            ErrorKind::Driver { code, .. } => code.is_retryable(),
            ErrorKind::NotReady { .. } => true,
            ErrorKind::Mps { fault, .. } => fault == MpsFault::ServerNotReady,
            ErrorKind::Transfer { retryable, .. }
            | ErrorKind::Timeout { retryable, .. }
            | ErrorKind::Rank { retryable, .. } => retryable,
            _ => false,
        }
    }

    pub(crate) fn is(&self, code: Code) -> bool {
        self.code() == Some(code)
    }

    /// See [`Code::is_refusal`].
    pub(crate) fn is_refusal(&self) -> bool {
        self.code().is_some_and(Code::is_refusal)
    }
}

/// Shows the message, since this is what `main` prints when it returns an error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<ErrorKind> for Error {
    #[cold]
    fn from(kind: ErrorKind) -> Self {
        Self(Box::new(kind))
    }
}

/// Lets `?` carry the result of a raw call.
impl From<CallError> for Error {
    #[cold]
    fn from(error: CallError) -> Self {
        match error {
            CallError::Failed { function, code } => {
                let code = Code(code.0);
                MpsFault::of(code).map_or(ErrorKind::Driver { function, code }, |fault| {
                    ErrorKind::Mps {
                        function,
                        code,
                        fault,
                    }
                })
            }
            CallError::Missing {
                found: NO_DRIVER_AFTER_FORK,
                ..
            } => ErrorKind::Forked,
            CallError::Missing { function, .. } => ErrorKind::Unsupported {
                feature: function,
                reason: error.to_string(),
            },
            _ => ErrorKind::Unsupported {
                feature: "a driver call",
                reason: error.to_string(),
            },
        }
        .into()
    }
}

impl From<LoadError> for Error {
    #[cold]
    fn from(error: LoadError) -> Self {
        let failure = match error {
            LoadError::Failed { function, code, .. }
                if Code(code.0).is_retryable() || MpsFault::of(Code(code.0)).is_some() =>
            {
                return CallError::Failed { function, code }.into();
            }
            LoadError::NotFound { .. } => LoadFailure::NotFound,
            LoadError::Stub { .. } => LoadFailure::Stub,
            LoadError::TooOld { .. } => LoadFailure::TooOld,
            LoadError::NoDevice => LoadFailure::NoDevice,
            _ => LoadFailure::Other,
        };
        let detail = error.to_string();
        ErrorKind::Load { failure, detail }.into()
    }
}

/// `?` for the hot path. The compiler takes each `?` to fail half the time, and after a few of them
/// it inlines nothing more.
macro_rules! hot_try {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(error) => return $crate::error::rare(error),
        }
    };
}
pub(crate) use hot_try;

#[cold]
pub(crate) fn rare<T>(error: Error) -> Result<T> {
    Err(error)
}

#[inline]
pub(crate) fn check_lengths(
    operation: Operation,
    source_len: usize,
    destination_len: usize,
) -> Result<()> {
    if source_len == destination_len {
        return Ok(());
    }
    Err(ErrorKind::LengthMismatch {
        operation,
        source_len,
        destination_len,
    }
    .into())
}

#[inline]
pub(crate) fn check_index(what: &'static str, index: usize, count: usize) -> Result<()> {
    if index < count {
        return Ok(());
    }
    Err(ErrorKind::NoSuchIndex { what, index, count }.into())
}
