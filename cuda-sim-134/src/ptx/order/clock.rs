//! Vector clocks: for each writer, up to what time its writes have reached each level.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A clock forgets its oldest writers past this many, which bounds the cost of each operation.
const MAX_WRITERS: usize = 128;

/// Logical time. Only its order matters.
pub(crate) type Time = u64;

/// A time later than any other so far.
pub(in crate::ptx) fn now() -> Time {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A writer through one proxy: a warp, a copy, one thread's bulk stores, or the fabric operations
/// of one mbarrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::ptx) struct Agent(Time);

impl Agent {
    pub(in crate::ptx) fn new() -> Self {
        Self(now())
    }
}

/// What is known of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ptx) enum Level {
    /// It came earlier, by any evidence.
    Seen,
    /// It was released, but some scope on the way was too narrow.
    Narrow,
    /// A wait has shown that its transfer is complete.
    Complete,
    /// A pointer may use it.
    Visible,
    /// A bulk copy may use it in global memory.
    AsyncGlobal,
    /// A transfer may use it in shared memory.
    AsyncShared,
    /// A fabric operation may use it.
    Fabric,
    /// It is behind a `generic::fabric` release.
    FabricToGeneric,
    /// It is behind a `fabric::generic` release.
    GenericToFabric,
    /// It is behind a `fabric::fabric` release.
    FabricToFabric,
}

const LEVELS: usize = Level::FabricToFabric as usize + 1;

#[derive(Clone, Copy, Debug)]
struct Row {
    agent: Agent,
    times: [Time; LEVELS],
}

impl Row {
    fn at(&self, level: Level) -> Time {
        self.times[level as usize]
    }

    fn latest(&self) -> Time {
        self.times.into_iter().fold(0, Time::max)
    }
}

/// Clones share their rows until one of them changes.
#[derive(Clone, Debug, Default)]
pub(in crate::ptx) struct Clock {
    /// Everybody's writes up to this time count as ordered in every way.
    floor: Time,
    /// In order of agent.
    rows: Option<Arc<Vec<Row>>>,
}

impl Clock {
    fn rows(&self) -> &[Row] {
        self.rows.as_deref().map_or(&[], Vec::as_slice)
    }

    fn rows_mut(&mut self) -> &mut Vec<Row> {
        Arc::make_mut(self.rows.get_or_insert_default())
    }

    fn search(&self, agent: Agent) -> Result<usize, usize> {
        self.rows().binary_search_by_key(&agent, |row| row.agent)
    }

    pub(super) fn floor(&self) -> Time {
        self.floor
    }

    /// No write that it knows of is later.
    pub(super) fn latest(&self) -> Time {
        let times = self.rows().iter().map(Row::latest);
        times.fold(self.floor, Time::max)
    }

    /// Whether the two are clones, neither of which has changed.
    pub(super) fn is(&self, other: &Self) -> bool {
        self.floor == other.floor && std::ptr::eq(self.rows(), other.rows())
    }

    /// Whether what `agent` wrote at `time` has reached `level`.
    pub(in crate::ptx) fn has(&self, agent: Agent, time: Time, level: Level) -> bool {
        time <= self.floor
            || self
                .search(agent)
                .is_ok_and(|index| time <= self.rows()[index].at(level))
    }

    /// Whether some write has been seen, and has not reached `level`.
    pub(super) fn lags(&self, level: Level) -> bool {
        let lags = |row: &Row| row.at(Level::Seen) > row.at(level).max(self.floor);
        self.rows().iter().any(lags)
    }

    /// Brings what `agent` wrote up to `time` to each of `levels`.
    pub(in crate::ptx) fn raise(&mut self, agent: Agent, time: Time, levels: &[Level]) {
        if levels.iter().all(|&level| self.has(agent, time, level)) {
            return;
        }
        let found = self.search(agent);
        let rows = self.rows_mut();
        let index = found.unwrap_or_else(|index| {
            let times = [0; LEVELS];
            rows.insert(index, Row { agent, times });
            index
        });
        for &level in levels {
            let reached = &mut rows[index].times[level as usize];
            *reached = time.max(*reached);
        }
        self.trim();
    }

    /// Brings every write that has reached `from` to `to`, as a proxy fence does.
    pub(super) fn promote(&mut self, from: Level, to: Level) {
        if self.rows().iter().any(|row| row.at(from) > row.at(to)) {
            for row in self.rows_mut() {
                row.times[to as usize] = row.at(to).max(row.at(from));
            }
        }
    }

    /// Brings every write that has reached `from` in `other` to `to` here.
    pub(super) fn copy(&mut self, other: &Self, from: Level, to: Level) {
        if from == to && self.is(other) {
            return;
        }
        for row in other.rows() {
            self.raise(row.agent, row.at(from), &[to]);
        }
    }

    /// Notes as `Narrow` the writes that are `released`, but not far enough to be in `reached`.
    pub(super) fn fall_short(&mut self, released: &Self, reached: &Self) {
        if released.is(reached) {
            return;
        }
        for row in released.rows() {
            if !reached.has(row.agent, row.at(Level::Seen), Level::Seen) {
                self.raise(row.agent, row.at(Level::Seen), &[Level::Narrow]);
            }
        }
    }

    /// Learns all that `other` knows.
    pub(in crate::ptx) fn join(&mut self, other: &Self) {
        if self.is(other) || self.covers(other) {
            return;
        }
        if other.covers(self) {
            return self.clone_from(other);
        }
        let mut rows = [self.rows(), other.rows()].concat();
        // The sort merges two sorted halves in linear time.
        rows.sort_by_key(|row| row.agent);
        rows.dedup_by(|later, kept| {
            let is_same = later.agent == kept.agent;
            if is_same {
                kept.times = std::array::from_fn(|at| kept.times[at].max(later.times[at]));
            }
            is_same
        });
        self.rows = Some(Arc::new(rows));
        self.forgive(other.floor);
        self.trim();
    }

    fn covers(&self, other: &Self) -> bool {
        let mut own = self.rows().iter().peekable();
        self.floor >= other.floor
            && other.rows().iter().all(|row| {
                while own.next_if(|mine| mine.agent < row.agent).is_some() {}
                let mine = own.next_if(|mine| mine.agent == row.agent);
                let times = mine.map_or([0; LEVELS], |mine| mine.times);
                (0..LEVELS).all(|at| row.times[at] <= times[at].max(self.floor))
            })
    }

    /// Takes every write up to `time` as ordered.
    pub(super) fn forgive(&mut self, time: Time) {
        self.floor = self.floor.max(time);
        let floor = self.floor;
        if self.rows().iter().any(|row| row.latest() <= floor) {
            self.rows_mut().retain(|row| row.latest() > floor);
        }
    }

    fn trim(&mut self) {
        if self.rows().len() > MAX_WRITERS {
            let mut times: Vec<_> = self.rows().iter().map(Row::latest).collect();
            let excess = times.len() - MAX_WRITERS / 2;
            self.forgive(*times.select_nth_unstable(excess - 1).1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_join_has_what_either_has_and_forgets_only_by_forgiving() {
        let mut rng = fastrand::Rng::with_seed(1);
        let agents: Vec<_> = (0..3 * MAX_WRITERS).map(|_| Agent::new()).collect();
        let mut clocks = vec![(Clock::default(), Vec::new()); 4];
        for _ in 0..1000 {
            let (into, from) = (rng.usize(..4), rng.usize(..4));
            let (other, facts) = clocks[from].clone();
            let (clock, known) = &mut clocks[into];
            if rng.u8(..8) == 0 {
                clock.join(&other);
                known.extend(facts);
                known.sort_unstable();
                known.dedup();
            } else {
                let fact = (agents[rng.usize(..agents.len())], now());
                clock.raise(fact.0, fact.1, &[Level::Visible]);
                known.push(fact);
                assert!(!clock.has(fact.0, fact.1, Level::Fabric));
            }
            assert!(clock.rows().len() <= MAX_WRITERS);
            assert!(
                known
                    .iter()
                    .all(|&(agent, time)| clock.has(agent, time, Level::Visible))
            );
        }
        assert!(clocks.iter().all(|(clock, _)| clock.floor > 0));
    }
}
