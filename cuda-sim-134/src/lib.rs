//! A simulated CUDA driver.

mod ptx;
