//! Keeping a machine's copy of an endpoint in step with the endpoint's journal.

use std::{io, sync::Arc};

use super::{Address, Event, SharedStorage, Sharing, cannot_share};
use crate::model::{
    Model,
    binding::{Binding, Source},
    endpoint::Endpoint,
    rule::Outcome,
    table::Handle,
};

/// Memory that another OS process has bound. It is mapped at its first use.
pub(in crate::model) struct Foreign {
    address: Address,
    mapped: Option<Arc<SharedStorage>>,
}

impl Foreign {
    /// Fails with `NotFound` once that process has ended.
    pub(in crate::model) fn storage(
        &mut self,
        sharing: &mut Sharing,
    ) -> io::Result<Arc<SharedStorage>> {
        let storage = match &self.mapped {
            Some(storage) => storage,
            None => {
                let segment = sharing.segment(self.address.segment)?;
                self.mapped
                    .insert(Arc::new(SharedStorage::open(segment, self.address)?))
            }
        };
        if storage.is_abandoned() {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(Arc::clone(storage))
    }

    pub(in crate::model) fn pid(&self) -> u32 {
        self.address.segment.pid
    }
}

impl Endpoint {
    /// Applies what other OS processes have done to it.
    pub(in crate::model) fn catch_up(&mut self) {
        while let Some(event) = self
            .journal
            .as_mut()
            .and_then(|journal| journal.take_unseen())
        {
            self.apply(event);
        }
    }

    fn apply(&mut self, event: Event) {
        let (Event::Added { gpu } | Event::Bound { gpu, .. } | Event::Unbound { gpu, .. }) = event;
        let Some(replica) = self.replica_on(gpu) else {
            return self.add_replica(gpu);
        };
        let replica = &mut self.replicas[replica];
        match event {
            Event::Added { .. } => {}
            Event::Unbound { offset, .. } => _ = replica.bindings.remove(&offset),
            Event::Bound {
                offset,
                size,
                storage,
                storage_offset,
                ..
            } => {
                // Only what a dead process had bound can be in the way.
                while let Some(start) = replica.last_overlap(offset, size) {
                    replica.bindings.remove(&start);
                }
                let source = Source::Foreign(Foreign {
                    address: storage,
                    mapped: None,
                });
                replica.bindings.insert(
                    offset,
                    Binding {
                        size,
                        block_offset: storage_offset,
                        source,
                    },
                );
            }
        }
    }
}

impl Model {
    /// Tells other OS processes of a change, if `check` passes on the endpoint as it is at that
    /// moment. The caller then makes the change here.
    pub(in crate::model) fn publish(
        &mut self,
        key: Handle,
        event: Option<Event>,
        mut check: impl FnMut(&mut Self) -> Outcome,
    ) -> Outcome {
        loop {
            self.endpoint_mut(key).catch_up();
            check(self)?;
            let (Some(journal), Some(event)) = (&mut self.endpoint_mut(key).journal, event) else {
                return Ok(());
            };
            if journal.append(event).map_err(cannot_share)? {
                return Ok(());
            }
        }
    }

    /// Whether a range of a replica is free, once what dead processes had bound is out of the way.
    pub(in crate::model) fn vacate(
        &mut self,
        key: Handle,
        replica: usize,
        offset: u64,
        size: u64,
    ) -> bool {
        let Some(endpoint) = self.endpoints.get_mut(&key) else {
            return false;
        };
        let replica = &mut endpoint.replicas[replica];
        while let Some(start) = replica.last_overlap(offset, size) {
            let Some(Binding {
                source: Source::Foreign(foreign),
                ..
            }) = replica.bindings.get_mut(&start)
            else {
                return false;
            };
            match foreign.storage(&mut self.sharing) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    replica.bindings.remove(&start)
                }
                _ => return false,
            };
        }
        true
    }
}
