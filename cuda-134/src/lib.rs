//! Safe put, get and reduce between GPUs.
