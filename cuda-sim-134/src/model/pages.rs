//! Where the pages of managed and system memory are.

/// Where a page of managed or system memory is resident.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PageLocation {
    /// Nothing has touched it yet.
    Nowhere,
    /// In the CPU's memory.
    Host,
    /// In the memory of the GPU with this ordinal.
    Gpu(usize),
}
