//! Waiting by asking again and again.

use std::thread;
use std::time::{Duration, Instant};

/// Pauses between polls: none at first, and then an eighth of the time waited so far. So a short
/// wait ends promptly, and a long one costs little CPU.
pub(crate) struct Backoff {
    start: Instant,
}

const SPIN: Duration = Duration::from_micros(200);
const LONGEST: Duration = Duration::from_millis(1);

impl Backoff {
    pub(crate) fn start() -> Self {
        Self {
            start: Instant::now(),
        }
    }

    pub(crate) fn waited(&self) -> Duration {
        self.start.elapsed()
    }

    pub(crate) fn pause(&self) {
        match self.waited() {
            waited if waited < SPIN => thread::yield_now(),
            waited => thread::sleep((waited / 8).min(LONGEST)),
        }
    }
}
