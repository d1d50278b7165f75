//! The other library's captures and graphs, made with the driver's own calls.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use cuda_134::sim::Machine;
use cuda_134::{Device, ErrorKind, Pinned, Result, Stream};
use cuda_sys_134::{Api, CUgraphExec, CUstream, CUstreamCaptureMode as Mode};
use harness::patient;

use crate::other_library::Other;
use crate::rig::gb200;

pub const GLOBAL: Mode = Mode::CU_STREAM_CAPTURE_MODE_GLOBAL;
pub const MODES: [Mode; 3] = [
    GLOBAL,
    Mode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
    Mode::CU_STREAM_CAPTURE_MODE_RELAXED,
];

/// A machine that makes no fence for us, and on which a transfer can be failed.
pub fn strict() -> Machine {
    (gb200().implicit_proxy_fences(false)).report_link_errors(true)
}

/// Runs `body` while the other library captures `stream`. It fails if the capture has been spoiled.
pub fn while_capturing(
    api: &Api,
    stream: CUstream,
    mode: Mode,
    body: impl FnOnce() -> Result<()>,
) -> Result<CUgraphExec> {
    let (mut graph, mut instance) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the stream is live, and the pointers are to live handles.
    unsafe {
        api.cuStreamBeginCapture(stream, mode)?;
        let outcome = body();
        let ended = api.cuStreamEndCapture(stream, &mut graph);
        let made = outcome
            .and_then(|()| Ok(ended?))
            .and_then(|()| Ok(api.cuGraphInstantiateWithFlags(&mut instance, graph, 0)?));
        if !graph.is_null() {
            api.cuGraphDestroy(graph)?;
        }
        made?;
    }
    Ok(instance)
}

/// A graph of the other library's. Its drop returns when this crate has heard that it is gone.
pub struct ForeignGraph<'a> {
    api: &'a Api,
    instance: Option<CUgraphExec>,
    /// An operand of the graph, which can be viewed again when that is gone.
    witness: Pinned<u8>,
}

impl Other {
    /// Its stream, as this crate's.
    pub fn lent_stream(&self, device: &Device) -> Result<Stream> {
        // SAFETY: the stream is of GPU 0, and outlives the test.
        unsafe { device.borrow_stream(self.stream.cast(), Arc::new(())) }
    }

    /// Captures what `queue` puts on `stream`, which it is given if it does not have it.
    pub fn capture(
        &self,
        stream: &Stream,
        mode: Mode,
        queue: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<ForeignGraph<'_>> {
        let witness = stream.device().alloc_pinned(1)?;
        let instance = while_capturing(&self.api, stream.as_raw().cast(), mode, || {
            queue(stream)?;
            stream.fill(&witness, 1)
        })?;
        Ok(ForeignGraph {
            api: &self.api,
            instance: Some(instance),
            witness,
        })
    }
}

impl ForeignGraph<'_> {
    pub fn replay(&self, stream: &Stream) -> Result<()> {
        let (instance, stream) = (self.instance.unwrap(), stream.as_raw().cast());
        // SAFETY: both are live, and the graph keeps its operands.
        Ok(unsafe { self.api.cuGraphLaunch(instance, stream) }?)
    }

    /// Destroys it, and does not wait for its replays.
    pub fn destroy(&mut self) {
        if let Some(instance) = self.instance.take() {
            // SAFETY: it is live, and may be destroyed in flight.
            unsafe { self.api.cuGraphExecDestroy(instance) }.unwrap();
        }
    }
}

impl Drop for ForeignGraph<'_> {
    fn drop(&mut self) {
        self.destroy();
        let start = Instant::now();
        while !thread::panicking()
            && (self.witness.read())
                .is_err_and(|error| matches!(error.kind(), ErrorKind::InGraph { .. }))
        {
            assert!(start.elapsed() < patient(), "the graph was never released");
            thread::sleep(Duration::from_micros(200));
        }
    }
}
