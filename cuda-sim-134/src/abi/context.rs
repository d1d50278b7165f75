//! Primary contexts, and the thread's stack of contexts.

use cuda_sys_134::{CUcontext, CUdevice};

use super::argument::Out;
use crate::{
    exec::Call,
    model::{
        rule::{self, Outcome, ensure},
        table::Handle,
    },
};

fn primary(call: &Call, device: CUdevice) -> Outcome<Handle> {
    Ok(call
        .world
        .model
        .primary(call.process, call.world.model.gpu(device)?))
}

pub(super) fn retain(call: &mut Call, out: Out<CUcontext>, device: CUdevice) -> Outcome {
    let context = primary(call, device)?;
    call.world.model.contexts[context].retains += 1;
    out.set_handle(context)
}

pub(super) fn release(call: &mut Call, device: CUdevice) -> Outcome {
    let context = primary(call, device)?;
    if call.world.model.contexts[context].retains == 1 {
        call.may_synchronize(context)?;
    }
    let retains = &mut call.world.model.contexts[context].retains;
    ensure!(
        *retains > 0,
        rule::NO_CONTEXT,
        "the context of GPU {device} is not retained"
    );
    *retains -= 1;
    if *retains == 0 {
        call.world.reset_context(context)?;
    }
    Ok(())
}

pub(super) fn state(
    call: &mut Call,
    device: CUdevice,
    flags: Out<u32>,
    active: Out<i32>,
) -> Outcome {
    let context = primary(call, device)?;
    flags.set(0)?;
    active.set((call.world.model.contexts[context].retains > 0).into())
}

pub(super) fn push(call: &mut Call, context: Handle) -> Outcome {
    call.world.model.push_context(call.process, context)
}

pub(super) fn pop(call: &mut Call, out: Option<Out<CUcontext>>) -> Outcome {
    let popped = call.world.model.pop_context(call.process);
    let popped = popped.ok_or_else(|| rule::NO_CONTEXT.broken("no context is current"))?;
    out.map_or(Ok(()), |out| out.set_handle(popped))
}

pub(super) fn current(call: &mut Call, out: Out<CUcontext>) -> Outcome {
    out.set_handle(
        call.world
            .model
            .current(call.process)
            .unwrap_or(Handle::NULL),
    )
}

pub(super) fn set_current(call: &mut Call, context: Handle) -> Outcome {
    let model = &mut call.world.model;
    if context == Handle::NULL {
        model.pop_context(call.process);
        return Ok(());
    }
    model.contexts.get(call.process, context)?;
    model.pop_context(call.process);
    model.push_context(call.process, context)
}

/// The context that a handle names, where null means the current one.
fn given_or_current(call: &Call, context: Handle) -> Outcome<Handle> {
    let model = &call.world.model;
    if context == Handle::NULL {
        return model.active_current(call.process);
    }
    model.contexts.get(call.process, context)?;
    model.ensure_active(context)?;
    Ok(context)
}

pub(super) fn device(call: &mut Call, device: Out<CUdevice>, context: Handle) -> Outcome {
    let context = given_or_current(call, context)?;
    device.set(call.world.model.contexts[context].gpu as CUdevice)
}

pub(super) fn current_device(call: &mut Call, out: Out<CUdevice>) -> Outcome {
    device(call, out, Handle::NULL)
}

pub(super) fn synchronize(call: &mut Call, context: Handle) -> Outcome {
    let context = given_or_current(call, context)?;
    call.synchronize_context(context)
}

pub(super) fn synchronize_current(call: &mut Call) -> Outcome {
    synchronize(call, Handle::NULL)
}
