//! The history of an exported endpoint, which each OS process that holds it replays.
//!
//! An event counts only once the length covers it, so a writer's death leaves nothing half done.

use std::{array, io, sync::Arc};

use super::{set_word, storage::Address, word};
use crate::model::host::{Locator, Segment, Window};

/// Only the part in use takes memory.
const BYTES: u64 = 256 << 20;
/// The words of the header: how many machines hold the endpoint, and how many events there are.
const HOLDERS: usize = 0;
const LENGTH: usize = 1;
const HEADER_WORDS: usize = 2;
const EVENT_WORDS: usize = 10;
/// Past this, only unbinds are taken, and there is room for all of them.
const MAX_EVENTS: usize = (BYTES as usize / 8 - HEADER_WORDS) / EVENT_WORDS / 2;

#[derive(Clone, Copy)]
pub(crate) enum Event {
    Added {
        gpu: usize,
    },
    Bound {
        gpu: usize,
        offset: u64,
        size: u64,
        storage: Address,
        storage_offset: u64,
    },
    Unbound {
        gpu: usize,
        offset: u64,
    },
}

impl Event {
    fn encode(self) -> [u64; EVENT_WORDS] {
        match self {
            Self::Added { gpu } => [0, gpu as u64, 0, 0, 0, 0, 0, 0, 0, 0],
            Self::Unbound { gpu, offset } => [1, gpu as u64, offset, 0, 0, 0, 0, 0, 0, 0],
            Self::Bound {
                gpu,
                offset,
                size,
                storage,
                storage_offset,
            } => {
                let [name, holder] = storage.segment.encode();
                [
                    2,
                    gpu as u64,
                    offset,
                    size,
                    storage_offset,
                    name,
                    holder,
                    storage.offset,
                    storage.size,
                    storage.seed,
                ]
            }
        }
    }

    fn decode([tag, gpu, offset, size, storage_offset, storage @ ..]: [u64; EVENT_WORDS]) -> Self {
        let gpu = gpu as usize;
        match tag {
            0 => Self::Added { gpu },
            1 => Self::Unbound { gpu, offset },
            _ => {
                let [name, holder, start, bytes, seed] = storage;
                let storage = Address {
                    segment: Locator::decode([name, holder]),
                    offset: start,
                    size: bytes,
                    seed,
                };
                Self::Bound {
                    gpu,
                    offset,
                    size,
                    storage,
                    storage_offset,
                }
            }
        }
    }
}

/// One machine's hold on a journal. The last to go gives the memory back.
pub(crate) struct Journal {
    window: Window,
    offset: u64,
    /// How many events this machine knows.
    seen: usize,
}

impl Journal {
    pub(super) fn create(segment: Arc<Segment>) -> io::Result<Self> {
        let offset = segment.extend(BYTES)?;
        let window = Window::new(segment, offset, BYTES)?;
        set_word(&mut window.lock(), HOLDERS, 1);
        Ok(Self {
            window,
            offset,
            seen: 0,
        })
    }

    /// Fails with `NotFound` if nobody holds the endpoint any more.
    pub(super) fn open(segment: Arc<Segment>, offset: u64) -> io::Result<Self> {
        let window = Window::new(segment, offset, BYTES)?;
        {
            let mut bytes = window.lock();
            match word(&bytes, HOLDERS) {
                0 => return Err(io::ErrorKind::NotFound.into()),
                holders => set_word(&mut bytes, HOLDERS, holders + 1),
            }
        }
        Ok(Self {
            window,
            offset,
            seen: 0,
        })
    }

    /// Its segment, and its offset there.
    pub(super) fn place(&self) -> (Locator, u64) {
        (self.window.segment().locator(), self.offset)
    }

    /// The oldest event that this machine does not know yet.
    pub(super) fn take_unseen(&mut self) -> Option<Event> {
        let bytes = self.window.lock();
        if word(&bytes, LENGTH) == self.seen as u64 {
            return None;
        }
        let first = HEADER_WORDS + self.seen * EVENT_WORDS;
        self.seen += 1;
        Some(Event::decode(array::from_fn(|index| {
            word(&bytes, first + index)
        })))
    }

    /// Adds an event, unless there are unseen ones, and says whether it did.
    pub(super) fn append(&mut self, event: Event) -> io::Result<bool> {
        if self.seen >= MAX_EVENTS && !matches!(event, Event::Unbound { .. }) {
            return Err(io::Error::other(format!(
                "the endpoint has had {MAX_EVENTS} changes"
            )));
        }
        let mut bytes = self.window.lock();
        if word(&bytes, LENGTH) != self.seen as u64 {
            return Ok(false);
        }
        let first = HEADER_WORDS + self.seen * EVENT_WORDS;
        for (index, value) in event.encode().into_iter().enumerate() {
            set_word(&mut bytes, first + index, value);
        }
        self.seen += 1;
        set_word(&mut bytes, LENGTH, self.seen as u64);
        Ok(true)
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        let mut bytes = self.window.lock();
        let holders = word(&bytes, HOLDERS) - 1;
        set_word(&mut bytes, HOLDERS, holders);
        if holders == 0 {
            bytes.discard(0..bytes.len());
        }
    }
}
