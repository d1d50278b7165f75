//! Stands in for memory that several OS processes map, where none can be made or opened.

use std::{
    io,
    ops::{Deref, DerefMut, Range},
    sync::Arc,
};

use super::Locator;

fn unsupported<T>() -> io::Result<T> {
    let cause = "OS processes can share a simulated machine only on Linux";
    Err(io::Error::new(io::ErrorKind::Unsupported, cause))
}

pub(crate) enum Segment {}

impl Segment {
    pub(crate) fn create(_name: u64) -> io::Result<Self> {
        unsupported()
    }

    pub(crate) fn open(_: Locator) -> io::Result<Self> {
        unsupported()
    }

    pub(crate) fn locator(&self) -> Locator {
        match *self {}
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        match *self {}
    }

    pub(crate) fn claim(&self, _offset: u64) -> io::Result<()> {
        match *self {}
    }

    pub(crate) fn unclaim(&self, _offset: u64) -> io::Result<()> {
        match *self {}
    }

    pub(crate) fn is_claimed_elsewhere(&self, _offset: u64) -> io::Result<bool> {
        match *self {}
    }

    pub(crate) fn claiming_descriptor(&self, _offset: u64, _position: u64) -> io::Result<i32> {
        match *self {}
    }

    pub(crate) fn peek(_descriptor: i32, _out: &mut [u8]) -> io::Result<()> {
        unsupported()
    }

    pub(crate) fn extend(&self, _len: u64) -> io::Result<u64> {
        match *self {}
    }
}

pub(crate) struct Window(Arc<Segment>);

impl Window {
    pub(crate) fn new(segment: Arc<Segment>, _offset: u64, _len: u64) -> io::Result<Self> {
        Ok(Self(segment))
    }

    pub(crate) fn segment(&self) -> &Segment {
        &self.0
    }

    pub(crate) fn lock(&self) -> Locked<'_> {
        Locked(&self.0)
    }
}

pub(crate) struct Locked<'a>(&'a Segment);

impl Locked<'_> {
    pub(crate) fn discard(&mut self, _pages: Range<usize>) {
        match *self.0 {}
    }
}

impl Deref for Locked<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match *self.0 {}
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        match *self.0 {}
    }
}
