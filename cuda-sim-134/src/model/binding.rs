//! Binding memory to an endpoint, and unbinding it.

use std::ops::Range;

use super::{
    Model,
    address::Origin,
    memory::{Backing, BlockId, Home},
    rule::{self, Outcome, ensure, ensure_multiple, fits},
    table::{Handle, ProcessId},
};

pub(super) struct Binding {
    pub(super) size: u64,
    pub(super) block: BlockId,
    pub(super) block_offset: u64,
}

/// The part of an endpoint that a bind or an unbind names.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) id: u32,
    pub(crate) gpu: usize,
    pub(crate) offset: u64,
    pub(crate) size: u64,
}

impl Model {
    /// Makes the checks that binding and unbinding share, and returns the endpoint.
    fn check_span(&mut self, process: ProcessId, span: Span) -> Outcome<Handle> {
        let Span {
            id,
            gpu,
            offset,
            size,
        } = span;
        let alias = self.process_mut(process).ids.alias_mut(id)?;
        ensure!(
            !alias.imported,
            rule::BIND_IMPORTED,
            "endpoint {id} is imported"
        );
        ensure!(
            alias.ready,
            rule::ENDPOINT_NOT_READY,
            "no query has found endpoint {id} ready"
        );
        let key = alias.endpoint;
        let properties = self.endpoints[&key].properties;
        let (owner, limit) = (properties.owner, properties.size);
        ensure!(
            gpu == owner,
            rule::BIND_DEVICE,
            "endpoint {id} is on GPU {owner}, not {gpu}"
        );
        ensure!(size > 0, rule::BAD_ARGUMENT, "the size is 0");
        ensure_multiple("offset", offset, self.machine.bind_alignment)?;
        ensure_multiple("size", size, self.machine.bind_alignment)?;
        ensure!(
            fits(offset, size, limit),
            rule::BIND_RANGE,
            "{size} bytes at offset {offset} do not fit endpoint {id} ({limit} bytes)"
        );
        Ok(key)
    }

    pub(crate) fn bind_physical(
        &mut self,
        process: ProcessId,
        span: Span,
        handle: Handle,
        block_offset: u64,
    ) -> Outcome {
        let endpoint = self.check_span(process, span)?;
        let block = *self.physical.get(process, handle)?;
        ensure_multiple("memory offset", block_offset, self.machine.bind_alignment)?;
        let available = self.memory.block(block).size().saturating_sub(block_offset);
        self.bind(endpoint, span, block, block_offset, available)
    }

    pub(crate) fn bind_address(&mut self, process: ProcessId, span: Span, address: u64) -> Outcome {
        let endpoint = self.check_span(process, span)?;
        let found =
            self.process(process)
                .addresses
                .find(address)
                .and_then(|(start, region)| {
                    match (&region.origin, &region.backing, region.freed_at) {
                        (
                            Origin::Mapped { .. } | Origin::Pooled { .. },
                            Backing::Block(block, base),
                            None,
                        ) => Some((
                            *block,
                            base + (address - start),
                            start + region.len - address,
                        )),
                        _ => None,
                    }
                });
        let (block, block_offset, available) = found.ok_or_else(|| {
            let detail = format!("{address:#x} is not in a mapping or a pool allocation");
            rule::BIND_MEMORY_KIND.broken(detail)
        })?;
        ensure_multiple("address", address, self.machine.bind_alignment)?;
        self.bind(endpoint, span, block, block_offset, available)
    }

    fn bind(
        &mut self,
        key: Handle,
        Span {
            id,
            gpu,
            offset,
            size,
        }: Span,
        block: BlockId,
        block_offset: u64,
        available: u64,
    ) -> Outcome {
        ensure!(
            size <= available,
            rule::BIND_RANGE,
            "cannot bind {size} bytes where the allocation has {available} left"
        );
        let (endpoint, memory) = (&self.endpoints[&key], self.memory.block(block));
        let homes = [Home::Gpu(gpu), Home::HostNode(self.machine.host_node(gpu))];
        ensure!(
            homes.contains(&memory.home),
            rule::BIND_DEVICE,
            "the memory is on {}, not on {} or {}",
            memory.home,
            homes[0],
            homes[1]
        );
        ensure!(
            memory.shareable || !endpoint.properties.shareable,
            rule::BIND_NOT_SHAREABLE,
            "endpoint {id} is shareable, but the memory lacks the fabric handle type"
        );
        let last = endpoint.bindings.range(..offset + size).next_back();
        ensure!(
            last.is_none_or(|(start, binding)| start + binding.size <= offset),
            rule::BIND_OVERLAP,
            "part of the {size} bytes at offset {offset} of endpoint {id} is bound already"
        );
        self.endpoint_mut(key).bindings.insert(
            offset,
            Binding {
                size,
                block,
                block_offset,
            },
        );
        self.memory.block_mut(block).bindings += 1;
        Ok(())
    }

    pub(crate) fn unbind(&mut self, process: ProcessId, span: Span) -> Outcome {
        let key = self.check_span(process, span)?;
        let Span {
            id, offset, size, ..
        } = span;
        let bindings = &self.endpoints[&key].bindings;
        let mut covered = 0;
        while covered < size
            && let Some(binding) = bindings.get(&(offset + covered))
        {
            covered += binding.size;
        }
        ensure!(
            covered == size,
            rule::UNBIND_RANGE,
            "{size} bytes at offset {offset} of endpoint {id} are not a run of whole bindings"
        );
        self.remove_bindings(key, offset..offset + size);
        Ok(())
    }

    pub(super) fn remove_bindings(&mut self, key: Handle, offsets: Range<u64>) {
        while let Some((&offset, binding)) =
            self.endpoints[&key].bindings.range(offsets.clone()).next()
        {
            self.memory.block_mut(binding.block).bindings -= 1;
            self.endpoint_mut(key).bindings.remove(&offset);
        }
    }
}
