//! `cuda-134-mpi` with the `mpi` feature, and nothing without it.

#[cfg(feature = "mpi")]
pub use cuda_134_mpi::*;
