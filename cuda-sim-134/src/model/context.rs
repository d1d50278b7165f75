//! Contexts, and each thread's stack of them.

use std::thread;

use cuda_sys_134::CUresult;

use super::{
    Model,
    rule::{self, Failure, Outcome, ensure},
    table::{Handle, ProcessId},
};

/// The primary context of one GPU in one process. Its handle outlasts a reset.
pub(crate) struct Context {
    pub(crate) process: ProcessId,
    pub(crate) gpu: usize,
    pub(crate) retains: u64,
    /// The first fault, which every call on the context returns until it is reset.
    pub(crate) sticky: Option<CUresult>,
}

impl Model {
    pub(crate) fn primary(&self, process: ProcessId, gpu: usize) -> Handle {
        self.process(process).primaries[gpu]
    }

    pub(crate) fn current(&self, process: ProcessId) -> Option<Handle> {
        self.process(process)
            .stacks
            .get(&thread::current().id())?
            .last()
            .copied()
    }

    /// The calling thread's context, which must exist and be active but may have faulted.
    pub(crate) fn active_current(&self, process: ProcessId) -> Outcome<Handle> {
        let context = self.current(process);
        let context = context.ok_or_else(|| rule::NO_CONTEXT.broken("no context is current"))?;
        self.ensure_active(context)?;
        Ok(context)
    }

    pub(crate) fn ensure_active(&self, context: Handle) -> Outcome {
        let Context { gpu, retains, .. } = self.contexts[context];
        ensure!(
            retains > 0,
            rule::CONTEXT_INACTIVE,
            "the context of GPU {gpu} is not retained"
        );
        Ok(())
    }

    /// Checks that a context can take work.
    pub(crate) fn ensure_usable(&self, context: Handle) -> Outcome {
        self.ensure_active(context)?;
        self.contexts[context]
            .sticky
            .map_or(Ok(()), |code| Err(Failure::Status(code)))
    }

    pub(crate) fn push_context(&mut self, process: ProcessId, context: Handle) -> Outcome {
        self.contexts.get(process, context)?;
        let stacks = &mut self.process_mut(process).stacks;
        stacks
            .entry(thread::current().id())
            .or_default()
            .push(context);
        Ok(())
    }

    pub(crate) fn pop_context(&mut self, process: ProcessId) -> Option<Handle> {
        let (stacks, thread) = (
            &mut self.process_mut(process).stacks,
            thread::current().id(),
        );
        let stack = stacks.get_mut(&thread)?;
        let popped = stack.pop();
        if stack.is_empty() {
            stacks.remove(&thread);
        }
        popped
    }
}
