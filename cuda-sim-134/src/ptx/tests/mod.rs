//! Tests of the parser and the interpreter, on PTX written for them.

mod arithmetic;
mod bulk;
mod fabric;
mod fixture;
mod intrinsics;
mod mbarrier;
mod memory;
mod ordering;
mod parsing;
mod pull;
mod threads;
