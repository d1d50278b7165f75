//! The bytes of an allocation that other OS processes can reach.
//!
//! A table with a word for each page comes first, then the label of an export, and then the pages.
//! As in private storage, a page takes memory only once something is stored in it.

use std::{
    io,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use super::{set_word, word};
use crate::model::{
    endpoint::Exported,
    host::{Locator, Locked, Segment, Window},
    storage::{PAGE, Pattern, pieces, split_at_pages},
};

/// What the table says of a page. With `REPEAT`, the low half is the word.
const GARBAGE: u64 = 0;
const COMMITTED: u64 = 1;
const REPEAT: u64 = 1 << 32;
const LABEL: usize = size_of::<Exported>();

/// All that another OS process needs to map the storage.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub(super) segment: Locator,
    pub(super) offset: u64,
    pub(super) size: u64,
    pub(super) seed: u64,
}

pub(crate) struct SharedStorage {
    window: Window,
    address: Address,
    /// Where the pages start in the window.
    pages: usize,
    /// Whether the allocation is this machine's, and so goes with this value unless it is claimed.
    owned: bool,
    /// Whether it is exported or imported. Then it goes with the last claim on it.
    claimed: AtomicBool,
}

fn table_bytes(size: u64) -> u64 {
    (size.div_ceil(PAGE) * 8 + LABEL as u64).next_multiple_of(PAGE)
}

impl SharedStorage {
    /// Makes `size` bytes of garbage.
    pub(super) fn create(segment: Arc<Segment>, size: u64, seed: u64) -> io::Result<Self> {
        let address = Address {
            segment: segment.locator(),
            offset: segment.extend(table_bytes(size) + size)?,
            size,
            seed,
        };
        let mut storage = Self::open(segment, address)?;
        storage.owned = true;
        Ok(storage)
    }

    pub(super) fn open(segment: Arc<Segment>, address: Address) -> io::Result<Self> {
        let table = table_bytes(address.size);
        Ok(Self {
            window: Window::new(segment, address.offset, table + address.size)?,
            address,
            pages: table as usize,
            owned: false,
            claimed: AtomicBool::new(false),
        })
    }

    /// Opens exported storage and keeps it alive. Fails with `NotFound` if nothing else does.
    pub(super) fn join(segment: Arc<Segment>, address: Address) -> io::Result<Self> {
        let storage = Self::open(Arc::clone(&segment), address)?;
        let locked = storage.window.lock();
        if !segment.is_claimed_elsewhere(address.offset)? {
            return Err(io::ErrorKind::NotFound.into());
        }
        segment.claim(address.offset)?;
        storage.claimed.store(true, Ordering::Relaxed);
        drop(locked);
        Ok(storage)
    }

    /// Lets others join it. Its descriptors will read as `label`.
    pub(super) fn offer(&self, label: &Exported) -> io::Result<()> {
        if !self.claimed.load(Ordering::Relaxed) {
            self.window.segment().claim(self.address.offset)?;
            self.claimed.store(true, Ordering::Relaxed);
            self.window.lock()[self.pages - LABEL..self.pages].copy_from_slice(label);
        }
        Ok(())
    }

    /// A new descriptor that keeps the storage alive, and stands at its label.
    pub(super) fn descriptor(&self) -> io::Result<i32> {
        let offset = self.address.offset;
        let label = offset + (self.pages - LABEL) as u64;
        self.window.segment().claiming_descriptor(offset, label)
    }

    pub(super) fn address(&self) -> Address {
        self.address
    }

    /// The same for every mapping of these bytes, and for no others.
    pub(crate) fn identity(&self) -> [u64; 4] {
        let [name, _] = self.address.segment.encode();
        [
            name,
            self.address.offset,
            self.address.size,
            self.address.seed,
        ]
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.window.segment().is_abandoned()
    }

    /// What a page holds, unless it is committed.
    #[inline]
    fn background(&self, bytes: &[u8], page: u64) -> Option<Pattern> {
        match word(bytes, page as usize) {
            COMMITTED => None,
            GARBAGE => Some(Pattern::Garbage(self.address.seed)),
            repeat => Some(Pattern::Repeat(repeat as u32)),
        }
    }

    #[inline]
    fn span(&self, offset: u64, len: usize) -> Range<usize> {
        let start = self.pages + offset as usize;
        start..start + len
    }

    #[inline]
    fn commit<'a>(&self, bytes: &'a mut Locked, offset: u64, len: usize) -> &'a mut [u8] {
        for (page, ..) in pieces(offset, len) {
            if let Some(pattern) = self.background(bytes, page) {
                pattern.generate(
                    page * PAGE,
                    &mut bytes[self.span(page * PAGE, PAGE as usize)],
                );
                set_word(bytes, page as usize, COMMITTED);
            }
        }
        &mut bytes[self.span(offset, len)]
    }

    #[inline]
    pub(crate) fn read(&self, offset: u64, out: &mut [u8]) {
        let bytes = self.window.lock();
        for (page, _, part) in pieces(offset, out.len()) {
            let (start, out) = (offset + part.start as u64, &mut out[part]);
            match self.background(&bytes, page) {
                Some(pattern) => pattern.generate(start, out),
                None => out.copy_from_slice(&bytes[self.span(start, out.len())]),
            }
        }
    }

    /// Lets `change` edit a range, atomically for every OS process.
    #[inline]
    pub(crate) fn update(&self, offset: u64, len: usize, change: impl FnOnce(&mut [u8])) {
        change(self.commit(&mut self.window.lock(), offset, len));
    }

    #[inline]
    pub(crate) fn write(&self, offset: u64, data: &[u8]) {
        self.update(offset, data.len(), |bytes| bytes.copy_from_slice(data));
    }

    /// Sets a range to a word. The pages that it covers wholly give their memory back.
    pub(crate) fn fill(&self, range: Range<u64>, value: u32) {
        let mut bytes = self.window.lock();
        let (edges, whole) = split_at_pages(range);
        for edge in edges {
            let len = (edge.end - edge.start) as usize;
            Pattern::Repeat(value).generate(edge.start, self.commit(&mut bytes, edge.start, len));
        }
        for page in whole.clone() {
            set_word(&mut bytes, page as usize, REPEAT | u64::from(value));
        }
        if !whole.is_empty() {
            bytes.discard(self.span(
                whole.start * PAGE,
                ((whole.end - whole.start) * PAGE) as usize,
            ));
        }
    }
}

impl Drop for SharedStorage {
    fn drop(&mut self) {
        let claimed = *self.claimed.get_mut();
        if !self.owned && !claimed {
            return;
        }
        let (segment, offset) = (self.window.segment(), self.address.offset);
        let mut bytes = self.window.lock();
        let others = || {
            segment.unclaim(offset)?;
            segment.is_claimed_elsewhere(offset)
        };
        if !claimed || matches!(others(), Ok(false)) {
            bytes.discard(0..bytes.len());
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::model::storage::{Frames, Storage};

    #[test]
    fn storage_that_is_shared_halfway_matches_storage_that_never_is() {
        let mut rng = fastrand::Rng::with_seed(1);
        let size = 5 * PAGE + 1234;
        let segment = Arc::new(Segment::create(5).unwrap());
        for _ in 0..20 {
            let mut frames = Frames::default();
            let (mut model, mut moved) = (Storage::new(size, 9), Storage::new(size, 9));
            let shared = SharedStorage::create(Arc::clone(&segment), size, 9).unwrap();
            for step in 0..8 {
                if step == 4 {
                    moved.move_to(&mut frames, &shared);
                }
                let mut ends = [(); 2].map(|()| match rng.bool() {
                    true => rng.u64(0..=5) * PAGE,
                    false => rng.u64(0..=size),
                });
                ends.sort_unstable();
                let ([start, end], value) = (ends, rng.u32(..));
                if rng.bool() {
                    let data = vec![value as u8; (end - start) as usize];
                    model.write(&mut frames, start, &data);
                    match step {
                        ..4 => moved.write(&mut frames, start, &data),
                        _ => shared.write(start, &data),
                    }
                } else {
                    model.fill(&mut frames, start..end, Pattern::Repeat(value));
                    match step {
                        ..4 => moved.fill(&mut frames, start..end, Pattern::Repeat(value)),
                        _ => shared.fill(start..end, value),
                    }
                }
            }
            let (mut expected, mut actual) = (vec![0; size as usize], vec![0; size as usize]);
            model.read(&mut frames, 0, &mut expected);
            shared.read(0, &mut actual);
            assert!(actual == expected);
        }
    }
}
