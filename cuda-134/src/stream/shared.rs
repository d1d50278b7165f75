//! The streams of one GPU that another library has, and so may be capturing unseen.

use std::sync::{Arc, Mutex, Weak};

use super::Queue;
use super::capture::Answer;
use crate::device::{Device, Slot};
use crate::driver::lock;
use crate::error::Result;

/// One GPU's list of them. It leaves out those of green contexts, which cannot be asked without a lock.
#[derive(Default)]
pub(crate) struct SharedStreams(Mutex<Vec<Weak<Queue>>>);

impl SharedStreams {
    pub(crate) fn of(device: &Device) -> Result<Arc<Self>> {
        device.cached(Slot::SharedStreams, || Ok(Self::default()))
    }

    pub(super) fn add(&self, stream: &Arc<Queue>) {
        let mut streams = lock(&self.0);
        streams.retain(|stream| stream.strong_count() != 0);
        streams.push(Arc::downgrade(stream));
    }

    /// Whether the program still has the [`Stream`](super::Stream) of any.
    pub(crate) fn any_is_held(&self) -> bool {
        self.live().any(|queue| !queue.timeline.is_abandoned())
    }

    /// Whether any is being captured now. It takes a driver call for each.
    pub(crate) fn any_is_capturing(&self) -> bool {
        self.live()
            .any(|queue| matches!(queue.ask(), Ok(Answer::Capturing { .. } | Answer::Blocked)))
    }

    fn live(&self) -> impl Iterator<Item = Arc<Queue>> {
        // A copy, since the drop of a stream's last reference may free more.
        let streams = lock(&self.0).clone();
        streams.into_iter().filter_map(|stream| stream.upgrade())
    }
}
