//! Raw bindings to the CUDA 13.4 driver API.
