//! What is measured, and what comes of it.

use std::fmt;

use super::timing::Timing;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Put,
    PutSignal,
    /// A sum of `f32`.
    Reduce,
    Get,
}

impl Operation {
    /// Those that share a source are together, so that it is written once.
    pub(super) const ALL: [Self; 4] = [Self::Put, Self::PutSignal, Self::Reduce, Self::Get];

    /// The plain copy that moves the same bytes the same way.
    pub(super) fn as_copy(self) -> Self {
        match self {
            Self::Get => Self::Get,
            _ => Self::Put,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Put => "put",
            Self::PutSignal => "put with signal",
            Self::Reduce => "reduce (f32 sum)",
            Self::Get => "get",
        })
    }
}

/// What moves the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mover {
    Library,
    Simple,
    CopyEngine,
}

impl fmt::Display for Mover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Library => "cuda-134",
            Self::Simple => "the simple kernel",
            Self::CopyEngine => "the copy engine",
        })
    }
}

/// The outcome of one case. Unless it was skipped, its data was right.
#[derive(Clone, Debug)]
pub(super) enum Cell {
    Skipped(String),
    Checked,
    Timed(Timing),
}
