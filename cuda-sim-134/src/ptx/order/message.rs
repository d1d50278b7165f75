//! What a flag tells the thread that reads it.

use std::sync::Arc;

use super::{Clock, Time};
use crate::ptx::instruction::Scope;

/// One clock for each scope, from the narrowest.
pub(super) type ByScope = [Clock; 3];

#[derive(Clone, Debug, Default)]
pub(in crate::ptx) struct Message {
    /// No write that it tells of is later.
    pub(super) time: Time,
    /// All that the writer knew.
    pub(super) known: Clock,
    /// What a reader this far from the writer can acquire.
    pub(super) released: ByScope,
    /// What the writer had yet to acquire, which a fence elsewhere in its block may do for it.
    pub(super) offered: ByScope,
}

impl Message {
    /// Orders everybody's writes up to `time`, and so takes no room for any writer.
    pub(super) fn blanket(time: Time) -> Arc<Self> {
        let mut known = Clock::default();
        known.forgive(time);
        Arc::new(Self {
            time,
            released: std::array::from_fn(|_| known.clone()),
            known,
            offered: ByScope::default(),
        })
    }

    /// Adds the message of the write that this one modifies, whose writer is `distance` away.
    ///
    /// Only the last writer's place is kept, so what the earlier one released to its own
    /// neighbours is released as far as that distance.
    pub(in crate::ptx) fn after(
        self: &Arc<Self>,
        earlier: &Arc<Self>,
        distance: Scope,
    ) -> Arc<Self> {
        if Arc::ptr_eq(self, earlier) {
            return Arc::clone(self);
        }
        let mut both = Self::clone(self);
        both.time = both.time.max(earlier.time);
        both.known.join(&earlier.known);
        for (scope, released) in both.released.iter_mut().enumerate() {
            let is_near = scope <= distance as usize;
            released.join(&earlier.released[if is_near { 0 } else { scope }]);
        }
        if distance == Scope::Block {
            for (offered, earlier) in both.offered.iter_mut().zip(&earlier.offered) {
                offered.join(earlier);
            }
        }
        Arc::new(both)
    }
}
