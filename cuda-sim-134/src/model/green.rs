//! Device resources, their descriptors, and the green contexts that are made of them.

use std::thread::{self, ThreadId};

use cuda_sys_134::CUresult;

use super::{
    Model,
    rule::{self, Outcome, ensure},
    table::{Handle, ProcessId},
    topology::{ALIGNMENT, SmSet},
};

/// Some of one GPU's SMs.
#[derive(Clone)]
pub(crate) struct SmResource {
    pub(crate) sms: SmSet,
    pub(crate) alignment: u32,
    pub(crate) domain: Option<u32>,
    pub(crate) backfill: bool,
    /// The call that it is an output of. A queried resource has none.
    pub(crate) split: Option<Handle>,
}

#[derive(Clone, Copy)]
pub(crate) struct WorkqueueConfig {
    pub(crate) concurrency: u32,
    pub(crate) balanced: bool,
}

impl Default for WorkqueueConfig {
    /// The default of `CUDA_DEVICE_MAX_CONNECTIONS`, shared by all contexts.
    fn default() -> Self {
        Self {
            concurrency: 8,
            balanced: false,
        }
    }
}

pub(crate) enum Resource {
    Sms(SmResource),
    WorkqueueConfig(WorkqueueConfig),
    /// The workqueues that a context has already.
    Workqueue(WorkqueueConfig),
}

/// All that a device, a descriptor or a green context has.
#[derive(Clone)]
pub(crate) struct Resources {
    pub(crate) gpu: usize,
    pub(crate) sms: SmResource,
    pub(crate) workqueues: WorkqueueConfig,
}

pub(crate) struct Green {
    pub(crate) primary: Handle,
    pub(crate) resources: Resources,
    pub(crate) has_default_stream: bool,
    /// The thread that is inside a call which has reached it.
    pub(crate) caller: Option<ThreadId>,
}

impl Model {
    pub(crate) fn device_resources(&self, gpu: usize) -> Resources {
        let sms = SmResource {
            sms: (0..self.machine.hardware.sm_count).collect(),
            alignment: ALIGNMENT,
            domain: None,
            backfill: false,
            split: None,
        };
        Resources {
            gpu,
            sms,
            workqueues: WorkqueueConfig::default(),
        }
    }

    fn merge(&self, merged: &mut SmResource, part: SmResource) -> Outcome {
        ensure!(
            part.split.is_some() && part.split == merged.split,
            rule::RESOURCE_MIX,
            "the SM resources are not outputs of one split"
        );
        ensure!(
            merged.sms.is_disjoint(&part.sms),
            rule::RESOURCE_MIX,
            "an SM resource is given twice"
        );
        let driver = self.machine.driver;
        ensure!(
            driver < 13010 || merged.alignment == part.alignment,
            rule::RESOURCE_MIX,
            "the SM resources have alignments {} and {}",
            merged.alignment,
            part.alignment
        );
        ensure!(
            driver < 13040 || (merged.domain, merged.backfill) == (part.domain, part.backfill),
            rule::RESOURCE_MIX,
            "the SM resources differ in their flags or their locality domain"
        );
        merged.alignment = merged.alignment.min(part.alignment);
        merged.backfill |= part.backfill;
        merged.sms.extend(part.sms);
        Ok(())
    }

    /// Makes a descriptor of resources, each with its GPU. What they leave out is the device's.
    pub(crate) fn describe_resources(
        &mut self,
        process: ProcessId,
        parts: Vec<(usize, Resource)>,
    ) -> Outcome<Handle> {
        let Some(&(gpu, _)) = parts.first() else {
            return Err(rule::BAD_ARGUMENT.broken("there are no resources"));
        };
        ensure!(
            parts.len() == 1 || self.machine.driver > 12040,
            rule::BAD_ARGUMENT,
            "this driver takes one resource for a descriptor"
        );
        let (mut sms, mut workqueues) = (None, None);
        for (other, part) in parts {
            ensure!(
                other == gpu,
                rule::RESOURCE_MIX,
                "the resources are of GPUs {gpu} and {other}"
            );
            match (part, &mut sms) {
                (Resource::Sms(part), Some(merged)) => self.merge(merged, part)?,
                (Resource::Sms(part), None) => sms = Some(part),
                (Resource::WorkqueueConfig(config) | Resource::Workqueue(config), _) => ensure!(
                    workqueues.replace(config).is_none(),
                    rule::RESOURCE_MIX,
                    "there are two workqueue resources"
                ),
            }
        }
        let mut resources = self.device_resources(gpu);
        resources.workqueues = workqueues.unwrap_or_default();
        if let Some(sms) = sms {
            resources.sms = SmResource { split: None, ..sms };
        }
        self.descriptors_generated += 1;
        Ok(self.descriptors.insert(process, resources))
    }

    pub(crate) fn create_green(
        &mut self,
        process: ProcessId,
        descriptor: Handle,
        gpu: usize,
        has_default_stream: bool,
    ) -> Outcome<Handle> {
        let resources = self.descriptors.get(process, descriptor)?.clone();
        ensure!(
            resources.gpu == gpu,
            rule::BAD_ARGUMENT,
            "the descriptor is of GPU {}, not {gpu}",
            resources.gpu
        );
        let primary = self.primary(process, gpu);
        self.contexts[primary].retains += 1;
        let green = Green {
            primary,
            resources,
            has_default_stream,
            caller: None,
        };
        Ok(self.greens.insert(process, green))
    }

    /// Checks that no other thread has a live green context current, or is in a call on it.
    pub(crate) fn ensure_unshared(&self, process: ProcessId, green: Handle) -> Outcome {
        let this_thread = thread::current().id();
        ensure!(
            self.greens[green]
                .caller
                .is_none_or(|caller| caller == this_thread),
            rule::GREEN_CONTEXT_SHARED,
            "another thread is inside a call on green context {green}"
        );
        ensure!(
            !self.is_current_elsewhere(process, green),
            rule::GREEN_CONTEXT_SHARED,
            "green context {green} is current on another thread"
        );
        Ok(())
    }

    /// Checks that a stream's green context has not been destroyed.
    pub(crate) fn ensure_attached(&self, green: Option<Handle>) -> Outcome {
        let code = match self.machine.driver {
            13010.. => CUresult::CUDA_ERROR_STREAM_DETACHED,
            _ => CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED,
        };
        ensure!(
            green.is_none_or(|green| self.greens.contains(green)),
            rule::STREAM_DETACHED.with_code(code),
            "the stream's green context is destroyed"
        );
        Ok(())
    }
}
