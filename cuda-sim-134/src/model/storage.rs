//! The bytes of an allocation. A page takes host memory only once something is stored in it.

use std::{collections::BTreeMap, ops::Range};

use super::sharing::SharedStorage;

pub(crate) const PAGE: u64 = 64 << 10;

/// A committed page, as an index that stays valid until the page is filled over or freed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Frame(usize);

/// The committed pages of a machine.
#[derive(Default)]
pub(crate) struct Frames {
    pages: Vec<Box<[u8]>>,
    vacant: Vec<Frame>,
}

impl Frames {
    #[inline]
    pub(crate) fn bytes(&mut self, frame: Frame) -> &mut [u8] {
        &mut self.pages[frame.0]
    }

    fn add(&mut self, page: Box<[u8]>) -> Frame {
        let frame = self.vacant.pop().unwrap_or_else(|| {
            self.pages.push(Box::default());
            Frame(self.pages.len() - 1)
        });
        self.pages[frame.0] = page;
        frame
    }

    fn remove(&mut self, frame: Frame) {
        self.pages[frame.0] = Box::default();
        self.vacant.push(frame);
    }
}

/// Content that can be computed from the offset, and so needs no memory.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pattern {
    /// Noise from a seed.
    Garbage(u64),
    /// A little-endian word at every multiple of four.
    Repeat(u32),
}

impl Pattern {
    #[inline]
    fn word(self, index: u64) -> [u8; 8] {
        match self {
            Self::Garbage(seed) => {
                let mixed = seed.wrapping_add(index).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                (mixed ^ (mixed >> 29)).to_le_bytes()
            }
            Self::Repeat(word) => (u64::from(word) * 0x1_0000_0001).to_le_bytes(),
        }
    }

    pub(crate) fn generate(self, offset: u64, out: &mut [u8]) {
        let skip = (offset % 8) as usize;
        let (head, rest) = out.split_at_mut(out.len().min(8 - skip));
        head.copy_from_slice(&self.word(offset / 8)[skip..skip + head.len()]);

        let first = offset / 8 + 1;
        let (words, tail) = rest.as_chunks_mut::<8>();
        for (index, word) in words.iter_mut().enumerate() {
            *word = self.word(first + index as u64);
        }
        tail.copy_from_slice(&self.word(first + words.len() as u64)[..tail.len()]);
    }
}

pub(crate) struct Storage {
    size: u64,
    seed: u64,
    committed: BTreeMap<u64, Frame>,
    /// What the other pages hold. Each entry runs from its page up to the next entry's.
    background: BTreeMap<u64, Pattern>,
}

/// Cuts a range at page boundaries, into the page, the part of the page, and the part of the range.
#[inline]
pub(super) fn pieces(
    offset: u64,
    len: usize,
) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let position = offset + done as u64;
        let within = (position % PAGE) as usize;
        let count = (len - done).min(PAGE as usize - within);
        done += count;
        (count > 0).then(|| (position / PAGE, within..within + count, done - count..done))
    })
}

/// Cuts a range into its ragged ends, in bytes, and the numbers of the whole pages between them.
pub(super) fn split_at_pages(range: Range<u64>) -> ([Range<u64>; 2], Range<u64>) {
    let head_end = range.start.next_multiple_of(PAGE).min(range.end);
    let tail_start = (range.end / PAGE * PAGE).max(head_end);
    (
        [range.start..head_end, tail_start..range.end],
        head_end / PAGE..tail_start / PAGE,
    )
}

impl Storage {
    pub(crate) fn new(size: u64, seed: u64) -> Self {
        Self {
            size,
            seed,
            committed: BTreeMap::new(),
            background: BTreeMap::from([(0, Pattern::Garbage(seed))]),
        }
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    /// The seed of the garbage that it started with.
    pub(super) fn seed(&self) -> u64 {
        self.seed
    }

    fn background(&self, page: u64) -> Pattern {
        let run = self.background.range(..=page).next_back();
        *run.expect("a run starts at page 0").1
    }

    pub(crate) fn commit(&mut self, frames: &mut Frames, page: u64) -> Frame {
        if let Some(frame) = self.committed.get(&page) {
            return *frame;
        }
        let mut bytes = vec![0; PAGE.min(self.size - page * PAGE) as usize];
        self.background(page).generate(page * PAGE, &mut bytes);
        let frame = frames.add(bytes.into());
        self.committed.insert(page, frame);
        frame
    }

    pub(crate) fn read(&self, frames: &mut Frames, offset: u64, out: &mut [u8]) {
        for (page, within, part) in pieces(offset, out.len()) {
            match self.committed.get(&page) {
                Some(frame) => out[part].copy_from_slice(&frames.bytes(*frame)[within]),
                None => self
                    .background(page)
                    .generate(offset + part.start as u64, &mut out[part]),
            }
        }
    }

    pub(crate) fn write(&mut self, frames: &mut Frames, offset: u64, data: &[u8]) {
        for (page, within, part) in pieces(offset, data.len()) {
            if within.len() == PAGE as usize && !self.committed.contains_key(&page) {
                self.committed.insert(page, frames.add(data[part].into()));
            } else {
                let frame = self.commit(frames, page);
                frames.bytes(frame)[within].copy_from_slice(&data[part]);
            }
        }
    }

    /// Sets a range to a pattern. The pages that it covers wholly give their memory back.
    pub(crate) fn fill(&mut self, frames: &mut Frames, range: Range<u64>, pattern: Pattern) {
        let (edges, whole) = split_at_pages(range);
        for edge in edges {
            for (page, within, _) in pieces(edge.start, (edge.end - edge.start) as usize) {
                let frame = self.commit(frames, page);
                pattern.generate(edge.start, &mut frames.bytes(frame)[within]);
            }
        }

        if whole.is_empty() {
            return;
        }
        while let Some((&page, &frame)) = self.committed.range(whole.clone()).next() {
            self.committed.remove(&page);
            frames.remove(frame);
        }
        let after = self.background(whole.end);
        while let Some((&page, _)) = self.background.range(whole.clone()).next() {
            self.background.remove(&page);
        }
        self.background
            .extend([(whole.start, pattern), (whole.end, after)]);
    }

    /// Moves the content to fresh shared storage of the same size and seed.
    pub(super) fn move_to(&mut self, frames: &mut Frames, shared: &SharedStorage) {
        let ends = self.background.keys().skip(1).map(|page| page * PAGE);
        for ((page, pattern), end) in self.background.iter().zip(ends.chain([self.size])) {
            if let Pattern::Repeat(word) = pattern {
                shared.fill(page * PAGE..end, *word);
            }
        }
        for (page, frame) in std::mem::take(&mut self.committed) {
            shared.write(page * PAGE, frames.bytes(frame));
            frames.remove(frame);
        }
    }

    pub(crate) fn discard(self, frames: &mut Frames) {
        for frame in self.committed.into_values() {
            frames.remove(frame);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_and_fills_match_a_plain_vector() {
        let mut rng = fastrand::Rng::with_seed(1);
        let size = 5 * PAGE as usize + 1234;
        let (mut frames, mut storage) = (Frames::default(), Storage::new(size as u64, 9));
        let mut expected = vec![0; size];
        storage.read(&mut frames, 0, &mut expected);
        let range = |rng: &mut fastrand::Rng| {
            let mut ends = [(); 2].map(|()| match rng.bool() {
                true => rng.usize(0..=5) * PAGE as usize,
                false => rng.usize(0..=size),
            });
            ends.sort_unstable();
            ends[0]..ends[1]
        };
        for _ in 0..300 {
            let changed = range(&mut rng);
            let (start, end) = (changed.start as u64, changed.end as u64);
            if rng.bool() {
                rng.fill(&mut expected[changed.clone()]);
                storage.write(&mut frames, start, &expected[changed]);
            } else {
                let word = rng.u32(..);
                for index in changed {
                    expected[index] = word.to_le_bytes()[index % 4];
                }
                storage.fill(&mut frames, start..end, Pattern::Repeat(word));
            }
            let seen = range(&mut rng);
            let mut actual = vec![0; seen.len()];
            storage.read(&mut frames, seen.start as u64, &mut actual);
            assert!(actual == expected[seen]);
        }
    }

    #[test]
    fn a_fill_commits_only_its_ragged_ends() {
        let (mut frames, mut storage) = (Frames::default(), Storage::new(100 << 30, 9));
        storage.write(&mut frames, 1 << 30, &[1; 100]);
        storage.fill(&mut frames, 1..(100 << 30) - 1, Pattern::Repeat(0));
        assert_eq!(
            frames.pages.iter().filter(|page| !page.is_empty()).count(),
            2
        );
    }
}
