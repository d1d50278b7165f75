//! What kernels have printed.

use std::{
    collections::VecDeque,
    io::{self, Write},
};

/// The size of a GPU's buffer for `printf`, unless a program changes it.
const KEPT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Printed(VecDeque<u8>);

impl Printed {
    /// Goes through `print!`, which a test harness captures.
    pub(super) fn print(&mut self, text: &str) {
        print!("{text}");
        // A program in another language never flushes Rust's buffer.
        io::stdout().flush().ok();
        self.keep(text);
    }

    pub(super) fn print_error(&mut self, line: &str) {
        eprintln!("{line}");
        self.keep(line);
        self.keep("\n");
    }

    fn keep(&mut self, text: &str) {
        self.0.extend(text.as_bytes());
        self.0.drain(..self.0.len().saturating_sub(KEPT_BYTES));
    }

    pub(crate) fn take(&mut self) -> String {
        String::from_utf8_lossy(&Vec::from(std::mem::take(&mut self.0))).into_owned()
    }
}
