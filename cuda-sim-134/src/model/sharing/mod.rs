//! Endpoints and memory that span OS processes, each of which runs its own copy of an equal machine.
//!
//! A machine's first export makes its one segment of shared memory. An exported endpoint gets a
//! journal there, and a block moves into its own machine's segment when it backs such an endpoint
//! or is exported itself.

mod export;
mod journal;
mod memory;
mod replay;
mod storage;

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    io, process,
    sync::{
        Arc, Weak,
        atomic::{Ordering, compiler_fence},
    },
    time::SystemTime,
};

use self::export::{Export, Identity};
pub(super) use self::{
    journal::{Event, Journal},
    replay::Foreign,
    storage::{Address, SharedStorage},
};
use super::{
    Model,
    binding::Source,
    endpoint::Exported,
    host::{Locator, Segment},
    memory::BlockId,
    rule::{self, Failure, Outcome, ensure},
    table::Handle,
};

#[inline]
fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_ne_bytes(bytes.as_chunks().0[index])
}

/// Stores a word, after every earlier store and before every later one, in case the process is
/// killed in between.
#[inline]
fn set_word(bytes: &mut [u8], index: usize, value: u64) {
    compiler_fence(Ordering::SeqCst);
    bytes.as_chunks_mut().0[index] = value.to_ne_bytes();
    compiler_fence(Ordering::SeqCst);
}

fn cannot_share(error: io::Error) -> Failure {
    rule::OUT_OF_MEMORY.broken(format!("the host cannot share memory: {error}"))
}

pub(super) struct Sharing {
    /// The name of this machine's segment, which no other machine on the host has.
    name: u64,
    own: Option<Arc<Segment>>,
    /// The segments that are open, by name. Each closes with its last use.
    open: HashMap<u64, Weak<Segment>>,
    exports: HashMap<Identity, Handle>,
    /// The memory that this machine has exported or imported. Some of it may have gone.
    blocks: HashMap<Identity, (BlockId, Weak<SharedStorage>)>,
}

impl Sharing {
    pub(super) fn new() -> Self {
        Self {
            name: RandomState::new().hash_one((process::id(), SystemTime::now())),
            own: None,
            open: HashMap::new(),
            exports: HashMap::new(),
            blocks: HashMap::new(),
        }
    }

    fn own_segment(&mut self) -> io::Result<Arc<Segment>> {
        if let Some(segment) = &self.own {
            return Ok(Arc::clone(segment));
        }
        let segment = Arc::new(Segment::create(self.name)?);
        self.open.insert(self.name, Arc::downgrade(&segment));
        Ok(Arc::clone(self.own.insert(segment)))
    }

    fn segment(&mut self, locator: Locator) -> io::Result<Arc<Segment>> {
        if let Some(segment) = self.open.get(&locator.name).and_then(Weak::upgrade) {
            return Ok(segment);
        }
        let segment = Arc::new(Segment::open(locator)?);
        self.open.retain(|_, segment| segment.strong_count() > 0);
        self.open.insert(locator.name, Arc::downgrade(&segment));
        Ok(segment)
    }
}

impl Model {
    /// Moves a block into the segment, if it is not there yet.
    pub(super) fn share_block(&mut self, block: BlockId) -> Outcome<Address> {
        let create = |size, seed| SharedStorage::create(self.sharing.own_segment()?, size, seed);
        let storage = self.memory.share(block, create).map_err(cannot_share)?;
        Ok(storage.address())
    }

    /// Gives an endpoint a journal that tells of all that it has so far.
    fn start_journal(&mut self, key: Handle) -> Outcome {
        let segment = match self.sharing.own_segment() {
            // The processes of this machine can import it all the same.
            Err(error) if error.kind() == io::ErrorKind::Unsupported => return Ok(()),
            segment => segment.map_err(cannot_share)?,
        };
        let mut journal = Journal::create(segment).map_err(cannot_share)?;
        let endpoint = &self.endpoints[&key];
        let mut bound = Vec::new();
        for replica in &endpoint.replicas {
            let gpu = replica.gpu;
            if endpoint.properties.is_multicast() {
                journal.append(Event::Added { gpu }).map_err(cannot_share)?;
            }
            for (&offset, binding) in &replica.bindings {
                if let Source::Local { block, .. } = binding.source {
                    bound.push((gpu, offset, binding.size, block, binding.block_offset));
                }
            }
        }
        for (gpu, offset, size, block, storage_offset) in bound {
            let storage = self.share_block(block)?;
            let event = Event::Bound {
                gpu,
                offset,
                size,
                storage,
                storage_offset,
            };
            journal.append(event).map_err(cannot_share)?;
        }
        self.endpoint_mut(key).journal = Some(journal);
        Ok(())
    }

    fn export_of(&self, key: Handle) -> Export {
        let endpoint = &self.endpoints[&key];
        let unshared = Locator {
            name: self.sharing.name,
            pid: process::id(),
            descriptor: u32::MAX,
        };
        let (segment, offset) = endpoint
            .journal
            .as_ref()
            .map_or((unshared, key.0), Journal::place);
        Export {
            segment,
            offset,
            machine: self.fingerprint,
            properties: endpoint.properties,
        }
    }

    pub(super) fn export(&mut self, key: Handle) -> Outcome<Exported> {
        if self.endpoints[&key].journal.is_none() {
            self.start_journal(key)?;
        }
        let export = self.export_of(key);
        self.sharing.exports.insert(export.identity(), key);
        Ok(export.encode())
    }

    /// Makes the handles of an endpoint that is going name nothing on this machine.
    pub(super) fn withdraw(&mut self, key: Handle) {
        self.sharing.exports.remove(&self.export_of(key).identity());
    }

    /// The endpoint that a handle names. One from another OS process is new, and has no alias yet.
    pub(super) fn find_export(&mut self, bytes: &Exported) -> Outcome<Handle> {
        let export = Export::decode(bytes)
            .ok_or_else(|| rule::IMPORT_HANDLE.broken("the handle is damaged"))?;
        if let Some(&key) = self.sharing.exports.get(&export.identity()) {
            return Ok(key);
        }
        let Locator { name, pid, .. } = export.segment;
        // Other OS processes can keep alive an endpoint that this machine made.
        let may_live_on = name == self.sharing.name && self.sharing.own.is_some();
        ensure!(
            pid != process::id() || may_live_on,
            rule::IMPORT_HANDLE,
            "the handle names no live endpoint of this simulator"
        );
        ensure!(
            export.machine == self.fingerprint,
            rule::IMPORT_HANDLE,
            "the machine of OS process {pid} differs from this one, in a setting or its seed"
        );
        let segment = self.sharing.segment(export.segment);
        let journal = segment.and_then(|segment| Journal::open(segment, export.offset));
        let journal = journal.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => rule::IMPORT_HANDLE.broken(format!(
                "the handle names no live endpoint of OS process {pid}"
            )),
            io::ErrorKind::Unsupported => rule::NOT_SUPPORTED.broken(error.to_string()),
            _ => rule::IMPORT_ACCESS.broken(format!(
                "cannot open the memory of OS process {pid}: {error}"
            )),
        })?;
        let key = Handle::fresh();
        self.insert_endpoint(key, export.properties).journal = Some(journal);
        self.sharing.exports.insert(export.identity(), key);
        Ok(key)
    }
}
