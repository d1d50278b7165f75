//! The life of a unicast logical endpoint: creation, readiness, sharing and destruction.

use std::{collections::BTreeMap, ops::Range};

use super::{
    Model,
    binding::Binding,
    ids::Alias,
    rule::{self, Outcome, ensure, ensure_multiple},
    storage::Pattern,
    table::{Handle, ProcessId},
};

/// The opaque bytes that another process imports.
pub(crate) type Exported = [u8; 64];

#[derive(Clone, Copy)]
pub(crate) struct Properties {
    pub(crate) owner: usize,
    pub(crate) size: u64,
    pub(crate) shareable: bool,
    pub(crate) counted: bool,
}

pub(crate) struct Endpoint {
    pub(super) properties: Properties,
    /// By offset.
    pub(super) bindings: BTreeMap<u64, Binding>,
    creator: ProcessId,
    /// The ids that name it, in all processes.
    aliases: usize,
}

/// Noise that depends on the endpoint in every word, so that any damage is noticed.
fn exported(endpoint: Handle) -> Exported {
    let mut bytes = [0; 64];
    Pattern::Garbage(endpoint.0).generate(0, &mut bytes);
    bytes
}

impl Model {
    /// Checks that the machine can make such an endpoint, whatever its size.
    pub(crate) fn ensure_endpoint_supported(&self, properties: Properties) -> Outcome {
        ensure!(
            !properties.counted || self.machine.counted_ops,
            rule::NOT_SUPPORTED,
            "GPU {} has no counted operations",
            properties.owner
        );
        Ok(())
    }

    fn associate(
        &mut self,
        process: ProcessId,
        id: u32,
        endpoint: Handle,
        imported: bool,
    ) -> Outcome {
        let unready_queries = self
            .machine
            .unready_queries
            .unwrap_or_else(|| self.rng.u32(1..=3));
        let alias = Alias {
            endpoint,
            imported,
            unready_queries,
            ready: false,
        };
        self.process_mut(process).ids.associate(id, alias)
    }

    pub(super) fn endpoint_mut(&mut self, endpoint: Handle) -> &mut Endpoint {
        self.endpoints
            .get_mut(&endpoint)
            .expect("an endpoint outlives its aliases")
    }

    pub(crate) fn create_endpoint(
        &mut self,
        process: ProcessId,
        id: u32,
        properties: Properties,
    ) -> Outcome {
        self.ensure_endpoint_supported(properties)?;
        let (size, largest) = (properties.size, self.machine.max_endpoint_size);
        ensure!(
            (1..=largest).contains(&size),
            rule::ENDPOINT_SIZE,
            "size {size} is not between 1 and {largest}"
        );
        ensure_multiple("size", size, self.machine.bind_alignment)?;
        if properties.shareable {
            self.ensure_imex()?;
        }
        let key = Handle::fresh();
        self.associate(process, id, key, false)?;
        let endpoint = Endpoint {
            properties,
            bindings: BTreeMap::new(),
            creator: process,
            aliases: 1,
        };
        self.endpoints.insert(key, endpoint);
        Ok(())
    }

    /// Whether every endpoint in the range is ready. Each query brings them closer to it.
    pub(crate) fn query_endpoints(
        &mut self,
        process: ProcessId,
        range: Range<u32>,
    ) -> Outcome<bool> {
        let stalled = self.endpoints_stalled;
        let ids = &mut self.process_mut(process).ids;
        let mut ready = !stalled;
        for id in range.clone() {
            ready &= ids.alias_mut(id)?.unready_queries == 0;
        }
        for id in range {
            let alias = ids.alias_mut(id)?;
            alias.unready_queries = alias.unready_queries.saturating_sub(1);
            alias.ready |= ready;
        }
        Ok(ready)
    }

    pub(crate) fn export_endpoint(&mut self, process: ProcessId, id: u32) -> Outcome<Exported> {
        let key = self.process_mut(process).ids.alias_mut(id)?.endpoint;
        ensure!(
            self.endpoints[&key].properties.shareable,
            rule::EXPORT_NOT_SHAREABLE,
            "endpoint {id} was created without the fabric handle type"
        );
        Ok(exported(key))
    }

    pub(crate) fn import_endpoint(
        &mut self,
        process: ProcessId,
        id: u32,
        bytes: &Exported,
    ) -> Outcome {
        self.ensure_imex()?;
        let mut endpoints = self.endpoints.iter();
        let (&key, endpoint) = endpoints
            .find(|(key, endpoint)| endpoint.properties.shareable && exported(**key) == *bytes)
            .ok_or_else(|| rule::IMPORT_HANDLE.broken("the handle names no live endpoint"))?;

        // The call names no device, so the GPUs that the process works on stand in for one.
        let owner = endpoint.properties.owner;
        let clique = self.machine.clique(owner);
        let contexts = self.contexts.owned_by(process).map(|(_, context)| context);
        let cliques: Vec<u32> = contexts
            .filter(|context| context.retains > 0)
            .map(|context| self.machine.clique(context.gpu))
            .collect();
        ensure!(
            cliques.is_empty() || cliques.contains(&clique),
            rule::IMPORT_CLIQUE,
            "the endpoint is on GPU {owner} in clique {clique}; this process uses {cliques:?}"
        );
        self.associate(process, id, key, true)?;
        self.endpoint_mut(key).aliases += 1;
        Ok(())
    }

    pub(crate) fn destroy_endpoint(&mut self, process: ProcessId, id: u32) -> Outcome {
        let alias = self.process_mut(process).ids.dissociate(id)?;
        let whole_process = self.machine.destroy_unbinds_aliases;
        let endpoint = self.endpoint_mut(alias.endpoint);
        endpoint.aliases -= 1;
        let unused = endpoint.aliases == 0;
        if !alias.imported || (whole_process && endpoint.creator == process) {
            self.remove_bindings(alias.endpoint, 0..u64::MAX);
        }
        if unused {
            self.endpoints.remove(&alias.endpoint);
        }
        Ok(())
    }
}
