//! Streams and events.

use std::{sync::Arc, time::Instant};

use cuda_sys_134::{CUevent, CUevent_flags as EventFlags, CUresult, CUstream, CUstream_flags};

use super::argument::{Out, ensure_flags};
use crate::{
    exec::{
        Call,
        stream::{Event, Kind, Marker, Stream, Work},
    },
    model::{
        rule::{self, Failure, Outcome, ensure},
        table::Handle,
    },
};

pub(super) fn create(call: &mut Call, out: Out<CUstream>, flags: u32) -> Outcome {
    let context = call.context()?;
    ensure_flags(flags, CUstream_flags::CU_STREAM_NON_BLOCKING.0)?;
    let kind = if flags == 0 {
        Kind::Blocking
    } else {
        Kind::NonBlocking
    };
    out.set_handle(
        call.world
            .streams
            .insert(call.process, Stream::new(context, kind)),
    )
}

/// A priority promises no order, so the simulator gives it none.
pub(super) fn create_with_priority(
    call: &mut Call,
    out: Out<CUstream>,
    flags: u32,
    _priority: i32,
) -> Outcome {
    create(call, out, flags)
}

pub(super) fn destroy(call: &mut Call, stream: Handle) -> Outcome {
    call.may_need_context()?;
    let context = call.world.streams.get(call.process, stream)?.context;
    call.world.model.ensure_usable(context)?;
    call.world.streams.remove(call.process, stream)
}

pub(super) fn query(call: &mut Call, stream: Handle) -> Outcome {
    call.may_need_context()?;
    let stream = call.stream(stream)?;
    call.query_stream(stream)
}

pub(super) fn synchronize(call: &mut Call, stream: Handle) -> Outcome {
    call.may_need_context()?;
    let stream = call.stream(stream)?;
    call.synchronize_stream(stream)
}

pub(super) fn wait_event(call: &mut Call, stream: Handle, event: Handle, flags: u32) -> Outcome {
    call.may_need_context()?;
    let stream = call.stream(stream)?;
    ensure_flags(flags, 0)?;
    if let Some((_, marker)) = call.world.events.get(call.process, event)?.record.clone() {
        call.world.enqueue(stream, Work::Wait(marker));
    }
    Ok(())
}

pub(super) fn create_event(call: &mut Call, out: Out<CUevent>, flags: u32) -> Outcome {
    let context = call.context()?;
    let (untimed, interprocess) = (
        EventFlags::CU_EVENT_DISABLE_TIMING.0,
        EventFlags::CU_EVENT_INTERPROCESS.0,
    );
    ensure_flags(
        flags,
        EventFlags::CU_EVENT_BLOCKING_SYNC.0 | untimed | interprocess,
    )?;
    let timed = flags & untimed == 0;
    ensure!(
        !timed || flags & interprocess == 0,
        rule::BAD_ARGUMENT,
        "an interprocess event must disable timing"
    );
    out.set_handle(call.world.events.insert(
        call.process,
        Event {
            context,
            timed,
            record: None,
        },
    ))
}

pub(super) fn destroy_event(call: &mut Call, event: Handle) -> Outcome {
    call.may_need_context()?;
    call.event(event)?;
    call.world.events.remove(call.process, event)
}

pub(super) fn record_event(call: &mut Call, event: Handle, stream: Handle) -> Outcome {
    call.may_need_context()?;
    let stream = call.stream(stream)?;
    let event = call.world.events.get_mut(call.process, event)?;
    ensure!(
        event.context == stream.context,
        rule::WRONG_CONTEXT,
        "the event and the stream are of different contexts"
    );
    let marker = Marker::default();
    event.record = Some((stream, Arc::clone(&marker)));
    call.world.enqueue(stream, Work::Record(marker));
    Ok(())
}

pub(super) fn query_event(call: &mut Call, event: Handle) -> Outcome {
    let event = call.event(event)?;
    call.query_event(&event)
}

pub(super) fn synchronize_event(call: &mut Call, event: Handle) -> Outcome {
    call.may_need_context()?;
    let event = call.event(event)?;
    call.synchronize_event(&event)
}

/// When the event completed, if it has.
fn time_of(event: Event) -> Outcome<Option<Instant>> {
    ensure!(
        event.timed,
        rule::EVENT_UNTIMED,
        "an event was created with timing disabled"
    );
    let unrecorded = || rule::EVENT_UNTIMED.broken("an event was never recorded");
    let (_, marker) = event.record.ok_or_else(unrecorded)?;
    Ok(marker.get().copied())
}

pub(super) fn elapsed_time(
    call: &mut Call,
    milliseconds: Out<f32>,
    start: Handle,
    end: Handle,
) -> Outcome {
    call.may_need_context()?;
    let (start, end) = (call.event(start)?, call.event(end)?);
    ensure!(
        start.context == end.context,
        rule::WRONG_CONTEXT,
        "the events are of different contexts"
    );
    let (Some(start), Some(end)) = (time_of(start)?, time_of(end)?) else {
        return Err(Failure::Status(CUresult::CUDA_ERROR_NOT_READY));
    };
    // At least one of the two differences saturates at zero.
    let seconds = (end - start).as_secs_f32() - (start - end).as_secs_f32();
    milliseconds.set(1000.0 * seconds)
}
