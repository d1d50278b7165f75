//! Primary contexts, and the thread's stack of contexts.

use cuda_sys_134::{CUcontext, CUdevice};

use super::argument::Out;
use crate::{
    exec::Call,
    model::{
        context::Scope,
        rule::{self, Outcome},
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
    call.release_primary(context)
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
    let scope = call.world.model.scope(call.process, context)?;
    call.reach(scope)?;
    call.world.model.push_context(call.process, scope);
    Ok(())
}

/// Pops the current context. The one beneath becomes current, so the call reaches it.
fn uncover(call: &mut Call) -> Outcome<Option<Scope>> {
    let popped = call.world.model.pop_context(call.process);
    if let Some(beneath) = call.world.model.current(call.process) {
        call.reach(beneath)?;
    }
    Ok(popped)
}

pub(super) fn pop(call: &mut Call, out: Option<Out<CUcontext>>) -> Outcome {
    let popped = uncover(call)?.ok_or_else(|| rule::NO_CONTEXT.broken("no context is current"))?;
    out.map_or(Ok(()), |out| out.set_handle(popped.handle()))
}

pub(super) fn current(call: &mut Call, out: Out<CUcontext>) -> Outcome {
    let current = call.world.model.current(call.process);
    out.set_handle(current.map_or(Handle::NULL, Scope::handle))
}

pub(super) fn set_current(call: &mut Call, context: Handle) -> Outcome {
    if context == Handle::NULL {
        return uncover(call).map(drop);
    }
    let scope = call.world.model.scope(call.process, context)?;
    call.reach(scope)?;
    call.world.model.pop_context(call.process);
    call.world.model.push_context(call.process, scope);
    Ok(())
}

/// The context that a handle names, where null means the current one.
pub(super) fn given_or_current(call: &mut Call, context: Handle) -> Outcome<Scope> {
    if context == Handle::NULL {
        return call.world.model.active_current(call.process);
    }
    let scope = call.world.model.scope(call.process, context)?;
    call.world.model.ensure_active(scope.primary)?;
    call.reach(scope)?;
    Ok(scope)
}

pub(super) fn device(call: &mut Call, device: Out<CUdevice>, context: Handle) -> Outcome {
    let scope = given_or_current(call, context)?;
    device.set(call.world.model.contexts[scope.primary].gpu as CUdevice)
}

pub(super) fn current_device(call: &mut Call, out: Out<CUdevice>) -> Outcome {
    device(call, out, Handle::NULL)
}

pub(super) fn synchronize(call: &mut Call, context: Handle) -> Outcome {
    let scope = given_or_current(call, context)?;
    call.synchronize_context(scope)
}

pub(super) fn synchronize_current(call: &mut Call) -> Outcome {
    synchronize(call, Handle::NULL)
}
