//! Has the programs of `cases.rs` and `neighbours.rs` move their range as pages.

use cuda_134::layout::Pages;
use cuda_134::{DeviceBuffer, DeviceSlice, PeerSlice, Result, Signal, Stream};

use crate::cases::{self, Case, Form};
use crate::neighbours;

pub const FABRIC: &str = include_str!("../../cuda-134/kernels/ptx/pages_fabric.ptx");
pub const MAPPED: &str = include_str!("../../cuda-134/kernels/ptx/pages_mapped.ptx");

/// The kernel that does for pages what `plain` does for a range.
pub fn kernel(plain: &str, is_ragged: bool) -> String {
    let (_, action) = plain.split_once('_').unwrap();
    format!("pages_{action}{}", if is_ragged { "_ragged" } else { "" })
}

/// Names both halves of a range.
pub struct List {
    indices: DeviceBuffer<u32>,
    pages: Pages,
}

impl List {
    pub fn new(stream: &Stream, len: usize) -> Result<Self> {
        Ok(Self {
            indices: stream.upload(&[1, 0])?,
            pages: Pages::new(len / 2),
        })
    }

    pub fn queue(
        &self,
        stream: &Stream,
        is_get: bool,
        near: DeviceSlice<'_, i32>,
        far: PeerSlice<'_, i32>,
        signal: Option<Signal<'_>>,
    ) -> Result<()> {
        let list = &self.indices;
        match is_get {
            true => stream.get_indexed(far, list, near, list, self.pages, signal),
            false => stream.put_indexed(near, list, far, list, self.pages, signal),
        }
    }
}

/// The cases for `pages_fabric.ptx`, or else for `pages_mapped.ptx`.
pub fn cases(has_fabric: bool) -> Vec<Case> {
    let after_copy = neighbours::after_copy_as(Form::Pages).filter(|_| has_fabric);
    after_copy
        .chain(cases::transfers_as(has_fabric, Form::Pages))
        .collect()
}
