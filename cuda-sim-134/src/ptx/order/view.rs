//! What one warp knows of others' writes, and how fences, flags and barriers add to it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::message::ByScope;
use super::{
    Agent, Clock, Effect, History, Level, Message, Proxy, Site, Stamp, Start, Time, Touch, now,
};
use crate::ptx::Fault;
use crate::ptx::instruction::{Crossing, Fence, Scope, Semantics};

/// How many instructions' stamps a warp keeps, to use again.
const KEPT_STAMPS: usize = 16;

#[derive(Clone, Debug, Default)]
struct Knowledge {
    clock: Clock,
    /// The clock at the last release fence of each scope or a wider one.
    released: ByScope,
    /// What an acquire fence of each scope or a wider one would add.
    offered: ByScope,
}

impl Knowledge {
    fn clocks(&self) -> impl Iterator<Item = &Clock> {
        [&self.clock]
            .into_iter()
            .chain(&self.released)
            .chain(&self.offered)
    }

    fn is(&self, other: &Self) -> bool {
        self.clocks()
            .zip(other.clocks())
            .all(|(own, other)| own.is(other))
    }

    fn join(&mut self, other: &Self) {
        let own = [&mut self.clock]
            .into_iter()
            .chain(&mut self.released)
            .chain(&mut self.offered);
        for (own, other) in own.zip(other.clocks()) {
            own.join(other);
        }
    }

    /// Does for a message from the same block what a barrier does, at the scopes beyond it.
    fn take_over_fences(&mut self, message: &Message) {
        for scope in Scope::Gpu as usize..=Scope::System as usize {
            for released in &mut self.released[..=scope] {
                released.join(&message.released[scope]);
            }
            self.offered[scope].join(&message.offered[scope]);
        }
    }
}

/// What the warps that have come to a barrier, or to their end, know between them.
///
/// It passes on fences too, so one warp can fence and another write or read the flag.
#[derive(Clone, Debug, Default)]
pub(in crate::ptx) struct Gathering {
    all: Knowledge,
    /// Most warps know what the one before them did.
    last: Knowledge,
}

impl Gathering {
    pub(in crate::ptx) fn add(&mut self, view: &mut View) {
        view.end_epoch();
        if !self.last.is(&view.knows) {
            self.all.join(&view.knows);
            self.last = view.knows.clone();
        }
        self.all.clock.raise(view.agent, view.written, OWN);
    }

    /// What is known once a kernel has ended, which acquires all that was on offer.
    pub(in crate::ptx) fn into_clock(mut self) -> Clock {
        for offered in &self.all.offered {
            self.all.clock.join(offered);
        }
        self.all.clock
    }
}

/// The levels that a warp's own writes have for itself.
const OWN: &[Level] = &[Level::Seen, Level::Visible];

#[derive(Clone, Debug)]
pub(in crate::ptx) struct View {
    agent: Agent,
    site: Arc<Site>,
    knows: Knowledge,
    /// The time of the writes since it last synchronised, if there are any.
    epoch: Option<Time>,
    /// The time of its last writes before those.
    written: Time,
    /// What a relaxed write of a flag tells, until there is more to tell.
    message: Option<Arc<Message>>,
    /// The same in a crowded history.
    blanket: Option<Arc<Message>>,
    /// Whether a pointer's access can be at fault, until the clock changes.
    is_wary: Option<bool>,
    stamps: Vec<Arc<Stamp>>,
    /// The last flag's message, and how it was read.
    heard: Option<(Arc<Message>, Option<Scope>, bool)>,
    /// The last pair of messages that an update put together, and their sum.
    chained: Option<([Arc<Message>; 2], Scope, Arc<Message>)>,
}

impl View {
    pub(in crate::ptx) fn new(site: &Arc<Site>, start: &Start) -> Self {
        let message = &start.message;
        Self {
            agent: Agent::new(),
            site: Arc::clone(site),
            knows: Knowledge {
                clock: message.known.clone(),
                released: message.released.clone(),
                offered: ByScope::default(),
            },
            epoch: None,
            written: 0,
            message: Some(Arc::clone(message)),
            blanket: None,
            is_wary: None,
            stamps: Vec::new(),
            heard: Some((Arc::clone(message), None, true)),
            chained: None,
        }
    }

    pub(in crate::ptx) fn agent(&self) -> Agent {
        self.agent
    }

    /// The time of a weak write made now.
    #[inline]
    pub(in crate::ptx) fn write_time(&mut self) -> Time {
        self.message = None;
        *self.epoch.get_or_insert_with(now)
    }

    fn end_epoch(&mut self) {
        if let Some(time) = self.epoch.take() {
            self.written = time;
            self.stamps.clear();
        }
    }

    /// The clock, with all of the warp's own writes in it.
    pub(in crate::ptx) fn clock(&mut self) -> &Clock {
        self.end_epoch();
        self.knows.clock.raise(self.agent, self.written, OWN);
        &self.knows.clock
    }

    fn change(&mut self) -> &mut Knowledge {
        self.message = None;
        self.blanket = None;
        self.is_wary = None;
        &mut self.knows
    }

    /// Notes that the writes of `agent` up to `time` have reached `levels`.
    pub(in crate::ptx) fn learn(&mut self, agent: Agent, time: Time, levels: &[Level]) {
        self.change().clock.raise(agent, time, levels);
    }

    /// Leaves a barrier.
    pub(in crate::ptx) fn leave(&mut self, gathering: &Gathering) {
        if !self.knows.is(&gathering.all) {
            self.change().join(&gathering.all);
        }
    }

    pub(in crate::ptx) fn fence(&mut self, fence: Fence) {
        self.clock();
        match fence {
            Fence::Thread(semantics) => {
                let scope = semantics.scope.unwrap_or(Scope::Block);
                if semantics.acquires {
                    self.acquire(scope);
                }
                if semantics.releases {
                    self.release(scope);
                }
            }
            Fence::Async { shared, global } => {
                let clock = &mut self.change().clock;
                if shared {
                    clock.promote(Level::Visible, Level::AsyncShared);
                }
                if global {
                    clock.promote(Level::Visible, Level::AsyncGlobal);
                }
            }
            Fence::Fabric { crossing, releases } => {
                let [before, between, after] = levels(crossing);
                if releases {
                    self.change().clock.promote(before, between);
                    self.release(Scope::System);
                } else {
                    self.acquire(Scope::System);
                    self.knows.clock.promote(between, after);
                }
            }
        }
    }

    fn release(&mut self, scope: Scope) {
        let knows = self.change();
        knows.released[..=scope as usize].fill(knows.clock.clone());
    }

    fn acquire(&mut self, scope: Scope) {
        let knows = self.change();
        let (near, far) = knows.offered.split_at_mut(scope as usize + 1);
        for offered in near {
            knows.clock.join(&std::mem::take(offered));
        }
        for offered in far {
            knows.clock.copy(offered, Level::Seen, Level::Narrow);
        }
    }

    /// What a flag tells that the warp writes now, with a release of this scope if there is one.
    pub(in crate::ptx) fn tell(&mut self, release: Option<Scope>) -> Arc<Message> {
        if let (Some(message), None) = (&self.message, release) {
            return Arc::clone(message);
        }
        let mut message = Message {
            known: self.clock().clone(),
            released: self.knows.released.clone(),
            offered: self.knows.offered.clone(),
            time: now(),
        };
        let Some(scope) = release else {
            return Arc::clone(self.message.insert(Arc::new(message)));
        };
        message.released[..=scope as usize].fill(message.known.clone());
        Arc::new(message)
    }

    /// The same for a crowded history: all that is as old as what the warp can pass on is ordered.
    fn tell_briefly(&mut self, releases: bool) -> Arc<Message> {
        if releases {
            return Message::blanket(now());
        }
        let knows = &self.knows;
        Arc::clone(self.blanket.get_or_insert_with(|| {
            let clocks = knows.released.iter().chain(&knows.offered);
            Message::blanket(clocks.map(Clock::latest).fold(0, Time::max))
        }))
    }

    /// Takes in a message from a writer that is `distance` away, or out of the flag's scope.
    pub(in crate::ptx) fn hear(
        &mut self,
        message: &Arc<Message>,
        distance: Option<Scope>,
        acquires: bool,
    ) {
        let is_old = |(last, far, acquired): &(Arc<Message>, Option<Scope>, bool)| {
            Arc::ptr_eq(last, message)
                && (far.is_none() || *far == distance)
                && *acquired >= acquires
        };
        if self.heard.as_ref().is_some_and(is_old) {
            return;
        }
        self.heard = distance.map(|_| (Arc::clone(message), distance, acquires));
        let knows = self.change();
        for level in [Level::Seen, Level::Complete] {
            knows.clock.copy(&message.known, level, level);
        }
        // A floor orders more than a relaxed flag does, but without it the two could disagree.
        knows.clock.forgive(message.known.floor());
        let nearest = &message.released[0];
        let Some(distance) = distance else {
            return knows.clock.copy(nearest, Level::Seen, Level::Narrow);
        };
        let released = &message.released[distance as usize];
        knows.clock.fall_short(nearest, released);
        match acquires {
            true => knows.clock.join(released),
            false => knows.offered[distance as usize].join(released),
        }
        if distance == Scope::Block {
            knows.take_over_fences(message);
        }
    }

    /// Takes in what a strong read of a range tells.
    pub(in crate::ptx) fn observe(
        &mut self,
        history: &History,
        range: &Range<u64>,
        read: Semantics,
    ) {
        for write in history.stamps(range).filter(|write| write.scope.is_some()) {
            let distance = Some(self.site.distance(&write.site));
            let distance = distance.filter(|_| read.scope.min(write.scope) >= distance);
            write
                .is_flag
                .fetch_or(distance.is_some(), Ordering::Relaxed);
            if let Some(message) = &write.message {
                self.hear(message, distance, read.acquires);
            }
        }
    }

    /// Whether a pointer's access can be at fault at all. Mostly it cannot, which saves a look.
    #[inline]
    pub(in crate::ptx) fn is_wary(&mut self) -> bool {
        *self
            .is_wary
            .get_or_insert_with(|| self.knows.clock.lags(Level::Visible))
    }

    /// Checks an access against the writes that it follows.
    pub(in crate::ptx) fn check(
        &mut self,
        history: &History,
        range: &Range<u64>,
        touch: Touch,
    ) -> Result<(), Fault> {
        if touch.proxy != Proxy::Generic {
            self.clock();
        } else if !self.is_wary() {
            return Ok(());
        }
        let is_own = |write: &Stamp| write.agent == self.agent && touch.proxy == Proxy::Generic;
        history
            .stamps(range)
            .filter(|write| !is_own(write))
            .try_for_each(|write| touch.check(&self.site, &self.knows.clock, write))
    }

    /// Checks and records a store or an atomic.
    pub(in crate::ptx) fn write(
        &mut self,
        history: &mut History,
        range: Range<u64>,
        (effect, semantics): (Effect, Semantics),
        line: u32,
    ) -> Result<(), Fault> {
        let touch = Touch {
            proxy: Proxy::Generic,
            effect,
            scope: semantics.scope,
        };
        self.check(history, &range, touch)?;
        let (message, time) = match semantics.scope {
            None => (None, self.write_time()),
            Some(scope) => {
                let message = match history.is_crowded() {
                    true => self.tell_briefly(semantics.releases),
                    false => self.tell(semantics.releases.then_some(scope)),
                };
                let message = self.chain(history, &range, effect, message);
                (Some(message), *self.epoch.get_or_insert_with(now))
            }
        };
        let told = message.as_ref().map(Arc::as_ptr);
        let is_alike = |stamp: &Arc<Stamp>| {
            (stamp.line, stamp.effect, stamp.scope) == (line, effect, touch.scope)
                && stamp.message.as_ref().map(Arc::as_ptr) == told
        };
        let index = self.stamps.iter().position(is_alike).unwrap_or_else(|| {
            if self.stamps.len() == KEPT_STAMPS {
                self.stamps.clear();
            }
            if message.is_some() {
                history.expect_message();
            }
            self.stamps
                .push(self.stamp((self.agent, time), touch, line, message));
            self.stamps.len() - 1
        });
        history.record(range, &self.stamps[index]);
        Ok(())
    }

    pub(in crate::ptx) fn stamp(
        &self,
        (agent, time): (Agent, Time),
        touch: Touch,
        line: u32,
        message: Option<Arc<Message>>,
    ) -> Arc<Stamp> {
        Arc::new(Stamp {
            agent,
            time,
            site: Arc::clone(&self.site),
            line,
            proxy: touch.proxy,
            effect: touch.effect,
            scope: touch.scope,
            message,
            is_flag: AtomicBool::new(false),
        })
    }

    /// Records a transfer's write, now that it lands.
    pub(in crate::ptx) fn land(
        &mut self,
        history: &mut History,
        range: Range<u64>,
        stamp: &Arc<Stamp>,
    ) {
        match &stamp.message {
            Some(message) if stamp.effect == Effect::Update => {
                let message = self.chain(history, &range, stamp.effect, Arc::clone(message));
                history.record(range, &stamp.carrying(Some(message)));
            }
            _ => history.record(range, stamp),
        }
    }

    /// The stamp of a counter's last step, which itself releases the data of `data`.
    pub(in crate::ptx) fn counted(&self, data: &Stamp, told: &Message) -> Arc<Stamp> {
        const LANDED: &[Level] = &[
            Level::Seen,
            Level::Complete,
            Level::FabricToGeneric,
            Level::FabricToFabric,
        ];
        let mut message = told.clone();
        message.time = message.time.max(data.time);
        for clock in [&mut message.known]
            .into_iter()
            .chain(&mut message.released)
        {
            clock.raise(data.agent, data.time, LANDED);
        }
        self.counting(data, Arc::new(message))
    }

    /// The stamp of any other step of a counter.
    pub(in crate::ptx) fn counting(&self, data: &Stamp, message: Arc<Message>) -> Arc<Stamp> {
        let touch = Touch {
            proxy: Proxy::Fabric,
            effect: Effect::Update,
            scope: Some(Scope::System),
        };
        self.stamp((data.agent, data.time), touch, data.line, Some(message))
    }

    /// Adds what the range told before: to an update, or to a store over the warp's own.
    fn chain(
        &mut self,
        history: &History,
        range: &Range<u64>,
        effect: Effect,
        mut message: Arc<Message>,
    ) -> Arc<Message> {
        for write in history.stamps(range) {
            let is_kept = effect == Effect::Update || write.agent == self.agent;
            let Some(earlier) = write.message.as_ref().filter(|_| is_kept) else {
                continue;
            };
            if earlier.time <= message.known.floor() {
                continue;
            }
            let distance = self.site.distance(&write.site);
            message = match &self.chained {
                Some(([own, other], far, both))
                    if Arc::ptr_eq(own, &message)
                        && (Arc::ptr_eq(both, earlier)
                            || (Arc::ptr_eq(other, earlier) && *far == distance)) =>
                {
                    Arc::clone(both)
                }
                _ => {
                    let both = message.after(earlier, distance);
                    self.chained =
                        Some(([message, Arc::clone(earlier)], distance, Arc::clone(&both)));
                    both
                }
            };
        }
        message
    }
}

/// The level that a pair of fabric fences starts from, that between its halves, and its result.
pub(super) fn levels(crossing: Crossing) -> [Level; 3] {
    match crossing {
        Crossing::FabricToGeneric => [Level::Complete, Level::FabricToGeneric, Level::Visible],
        Crossing::GenericToFabric => [Level::Visible, Level::GenericToFabric, Level::Fabric],
        Crossing::FabricToFabric => [Level::Complete, Level::FabricToFabric, Level::Fabric],
    }
}

#[cfg(test)]
mod tests {
    use super::super::history::MAX_MESSAGES;
    use super::*;

    #[test]
    fn a_crowded_history_keeps_few_clocks_and_its_flags_still_order() {
        let [mut writer, mut reader] = [(); 2].map(|()| {
            let site = Site {
                gpu: 0,
                block: None,
            };
            View::new(&Arc::new(site), &Start::default())
        });
        let (mut flags, end) = (History::default(), 4 * MAX_MESSAGES as u64);
        let relaxed = Semantics::relaxed(Scope::Gpu);
        let mut written = 0;
        for at in 0..end {
            written = writer.write_time();
            writer.fence(Fence::Thread(Semantics {
                releases: true,
                ..relaxed
            }));
            let how = (Effect::Update, relaxed);
            writer.write(&mut flags, at..at + 1, how, 1).unwrap();
        }
        let all = 0..end;
        let messages = flags.stamps(&all).flat_map(|stamp| &stamp.message);
        let detailed = messages.filter(|message| message.known.floor() == 0);
        assert!((MAX_MESSAGES..3 * MAX_MESSAGES).contains(&detailed.count()));

        let acquire = Semantics {
            acquires: true,
            ..relaxed
        };
        reader.observe(&flags, &(end - 1..end), acquire);
        assert!(reader.clock().has(writer.agent, written, Level::Visible));
        flags.forget(now());
        assert!(!flags.is_crowded());
    }
}
