//! Tasks that need NVIDIA's toolkit.

fn main() {}
