//! The state of a thread, apart from its registers.

use super::call::Stack;
use super::copy::Copies;
use super::counters::Tally;
use super::link::Trips;
use super::warp::Meeting;

#[derive(Clone, Debug, Default)]
pub(super) struct Thread {
    /// The index of the next instruction.
    pub(super) next: u32,
    /// The line of the latest instruction that needed the block.
    pub(super) line: u32,
    pub(super) polls: Polls,
    /// The warp-wide instruction at which the thread waits, if it does.
    pub(super) meeting: Option<Meeting>,
    /// Set when a suspended `try_wait` has to return false.
    pub(super) timed_out: bool,
    pub(super) waits_for_group: bool,
    /// How many bulk async-groups the thread has committed.
    pub(super) groups: u64,
    /// The same of its fabric submit groups.
    pub(super) submit_groups: u64,
    /// How many of its fabric operations it has yet to submit.
    pub(super) unsubmitted: usize,
    pub(super) tally: Tally,
    pub(super) trips: Trips,
    /// Most threads need neither of these.
    pub(super) stack: Option<Box<Stack>>,
    pub(super) copies: Option<Box<Copies>>,
}

impl Thread {
    pub(super) fn at(entry: u32) -> Self {
        Self {
            next: entry,
            ..Self::default()
        }
    }
}

/// Where an instruction ran, for a fault's report.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Origin {
    pub(super) thread: usize,
    pub(super) line: u32,
}

/// Notices that a thread reads the same thing again and again, so that it can be rested.
///
/// This is Brent's cycle detection, which finds a loop over any number of flags.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Polls {
    anchor: Option<Poll>,
    count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Poll {
    pub(super) instruction: u32,
    pub(super) address: u64,
    pub(super) value: u64,
}

impl Polls {
    /// An address that the thread polls, if it does.
    pub(super) fn address(&self) -> Option<u64> {
        self.anchor.map(|poll| poll.address).filter(|&at| at != 0)
    }

    /// Notes a poll, and says whether it closes a cycle.
    #[inline]
    pub(super) fn repeats(&mut self, poll: Poll) -> bool {
        if self.anchor == Some(poll) {
            self.count = 0;
            return true;
        }
        self.count = self.count.wrapping_add(1);
        if self.count.is_power_of_two() {
            self.anchor = Some(poll);
        }
        false
    }
}
