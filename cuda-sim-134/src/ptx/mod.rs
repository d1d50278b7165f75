//! The PTX parser and interpreter. It knows no machine: all else is behind [`Bus`].

mod bus;
mod module;
mod run;

pub(crate) use bus::{Access, Bus, Fault, FaultKind, LinkError, Place};
pub(crate) use module::{Kernel, Module, Param, ParseError, Target};
pub(crate) use run::{Grid, Launch, Progress};
