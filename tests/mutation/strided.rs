//! Has the programs of `cases.rs` and `neighbours.rs` move their range as two rows with a gap.

use cuda_134::layout::Rows;
use cuda_134::{DeviceSlice, PeerSlice, Result, Signal, Stream};

use crate::cases::{self, Case, Form};
use crate::neighbours;

pub const FABRIC: &str = include_str!("../../cuda-134/kernels/ptx/strided_fabric.ptx");
pub const MAPPED: &str = include_str!("../../cuda-134/kernels/ptx/strided_mapped.ptx");

/// The elements in the middle of a range that are not moved.
const GAP: usize = 8;

/// The kernel that does for rows what `plain` does for a range. Rows that are not aligned are gathered.
pub fn kernel(plain: &str, is_aligned: bool) -> String {
    let name = match (plain, is_aligned) {
        ("fabric_put", true) => "fabric_write_rows",
        ("fabric_put", false) => "fabric_gather",
        ("fabric_get", true) => "fabric_get_rows",
        ("fabric_get", false) => "fabric_scatter",
        (_, true) => "pointer_rows",
        (_, false) => "pointer_gather",
    };
    name.to_owned()
}

/// Whether element `at` of a range of `len` is in the gap.
pub fn skips(at: usize, len: usize) -> bool {
    ((len - GAP) / 2..(len + GAP) / 2).contains(&at)
}

pub fn queue(
    stream: &Stream,
    is_get: bool,
    near: DeviceSlice<'_, i32>,
    far: PeerSlice<'_, i32>,
    signal: Option<Signal<'_>>,
) -> Result<()> {
    let width = (near.len() - GAP) / 2;
    let rows = Rows::new(2, width, width + GAP);
    match is_get {
        true => stream.get_strided(far, rows, near, rows, signal),
        false => stream.put_strided(near, rows, far, rows, signal),
    }
}

/// The cases for `strided_fabric.ptx`, or else for `strided_mapped.ptx`.
pub fn cases(has_fabric: bool) -> Vec<Case> {
    let after_copy = neighbours::after_copy_as(Form::Rows).filter(|_| has_fabric);
    after_copy
        .chain(cases::transfers_as(has_fabric, Form::Rows))
        .collect()
}
