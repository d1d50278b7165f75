//! A stand-in for another CUDA library in the same process, which calls the driver itself.

use std::ptr;
use std::sync::Arc;

use cuda_134::sim::{Machine, Simulator};
use cuda_134::{Device, Driver, Result, Stream};
use cuda_sys_134::{Api, CUcontext, CUstream};
use harness::on_driver;
use harness::portable::{self, Node};

use crate::rig::gb200;

/// Another library in the same process, with GPU 0's context current, a stream and 64 bytes.
pub struct Other {
    pub api: Api,
    pub context: CUcontext,
    pub stream: CUstream,
    pub memory: u64,
}

impl Other {
    /// Makes `later` wait for `earlier` by an event of its own, which passes on no failure.
    pub fn order(&self, earlier: &Stream, later: &Stream) -> Result<()> {
        let (api, mut event) = (&self.api, ptr::null_mut());
        // SAFETY: the streams are live, and an event may be destroyed at any time.
        unsafe {
            api.cuEventCreate(&mut event, 0)?;
            api.cuEventRecord(event, earlier.as_raw().cast())?;
            api.cuStreamWaitEvent(later.as_raw().cast(), event, 0)?;
            Ok(api.cuEventDestroy(event)?)
        }
    }
}

pub fn beside_another_library(test: impl FnOnce(&Node, [Device; 2], &Other) -> Result<()>) {
    beside_another_library_on(gb200(), test);
}

pub fn beside_another_library_on(
    machine: Machine,
    test: impl FnOnce(&Node, [Device; 2], &Other) -> Result<()>,
) {
    if on_driver() {
        return portable::pair(machine, |node, a, b| {
            with_other(Api::load()?, |other| test(node, [a, b], other));
            Ok(())
        });
    }
    leaky_beside_another_library(machine, test).assert_clean();
}

/// The same on the simulator alone, which it gives for the caller to judge.
pub fn leaky_beside_another_library(
    machine: Machine,
    test: impl FnOnce(&Node, [Device; 2], &Other) -> Result<()>,
) -> Simulator {
    let simulator = Simulator::new(&machine).unwrap();
    let process = Arc::new(simulator.process().unwrap());
    let driver = Driver::on_process(Arc::clone(&process)).unwrap();
    // SAFETY: the process outlives the table.
    let api = unsafe { Api::from_get_proc_address(process.get_proc_address()) }.unwrap();
    with_other(api, |other| {
        let gpus = portable::cycle(driver.devices()?);
        drop(driver);
        test(&Node::new(Some(simulator.clone())), gpus, other)
    });
    simulator
}

/// Runs `test`, which waits for its work, and checks that the other library's context is current.
fn with_other(api: Api, test: impl FnOnce(&Other) -> Result<()>) {
    // SAFETY: the pointers are to live locals, and each object is destroyed once, after its work.
    unsafe {
        let (mut context, mut stream, mut memory) = (ptr::null_mut(), ptr::null_mut(), 0);
        api.cuDevicePrimaryCtxRetain(&mut context, 0).unwrap();
        api.cuCtxSetCurrent(context).unwrap();
        api.cuStreamCreate(&mut stream, 1).unwrap();
        api.cuMemAlloc(&mut memory, 64).unwrap();
        let other = Other {
            api,
            context,
            stream,
            memory,
        };
        test(&other).unwrap();

        let mut current = ptr::null_mut();
        other.api.cuCtxGetCurrent(&mut current).unwrap();
        assert_eq!(current, other.context);
        other.api.cuStreamDestroy(stream).unwrap();
        other.api.cuMemFree(memory).unwrap();
        other.api.cuCtxSetCurrent(ptr::null_mut()).unwrap();
        other.api.cuDevicePrimaryCtxRelease(0).unwrap();
    }
}
