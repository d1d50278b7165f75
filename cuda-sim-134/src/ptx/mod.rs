//! The PTX parser and interpreter. It knows no machine: all else is behind [`Bus`].

mod bus;

pub(crate) use bus::{Access, Bus, Fault, FaultKind, LinkError, Place};
