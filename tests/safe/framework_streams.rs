//! A framework's default streams and its launches, and the priorities of streams.

use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use cuda_134::interop::RawArgument;
use cuda_134::{Device, Endpoint, Partition, Result, Stream, StreamStatus, Value};
use cuda_sys_134::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUmodule, CUstreamCaptureMode};
use harness::{mentions, patient, portable};

use crate::other_library::{Other, beside_another_library};
use crate::rig::gb200;

#[portable]
fn our_work_on_a_default_stream_is_ordered_with_the_frameworks() {
    for raw in [ptr::null_mut(), CU_STREAM_LEGACY, CU_STREAM_PER_THREAD] {
        beside_another_library(|node, [a, b], other| {
            let (peer, owner) = (Endpoint::<u32>::new(&b, 4)?.connect(&a)?, Arc::new(()));
            // SAFETY: the 64 bytes outlive their work, and nothing is captured.
            unsafe {
                let stream = a.borrow_stream(raw.cast(), owner.clone())?;
                let theirs = a.borrow_buffer::<u32>(other.memory, 12, owner)?;
                let pause = node.pause();
                other.api.cuMemsetD32Async(other.memory, 7, 4, raw)?;
                // On a thread that has no context, and another per-thread stream.
                std::thread::scope(|scope| {
                    let queue = || {
                        stream.put(theirs.slice(..4)?, &peer)?;
                        stream.get(&peer, theirs.slice(4..8)?)
                    };
                    scope.spawn(queue).join().unwrap()
                })?;
                (other.api).cuMemcpyDtoDAsync(other.memory + 32, other.memory + 16, 16, raw)?;
                drop(pause);
                assert_eq!(stream.download(&theirs)?, [7; 12]);
                assert_fails!(
                    stream.capture(|_| Ok(())) => Capture { what: mentions(&["default stream"]) }
                );
                stream.close()
            }
        });
    }
}

#[portable]
fn a_default_stream_is_its_own_gpus_whichever_context_is_current() {
    beside_another_library(|_, [a, b], _| {
        let inbox = Endpoint::<u32>::new(&a, 2)?;
        let (peer, reader) = (inbox.connect(&b)?, a.stream()?);
        // SAFETY: nothing is captured.
        let stream = unsafe { b.borrow_stream(ptr::null_mut(), Arc::new(())) }?;
        stream.put_signal(stream.upload(&[4, 2])?, &peer, peer.signal(0)?)?;
        reader.wait_for(&stream)?;
        assert_eq!(reader.download(inbox.local())?, [4, 2]);
        stream.close()
    });
}

#[portable]
fn a_default_stream_does_not_spoil_the_capture_of_a_per_thread_stream() {
    beside_another_library(|_, [a, _], other| {
        let (buffer, mut graph) = (a.alloc::<u8>(4)?, ptr::null_mut());
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        // SAFETY: the capture begins and ends between our calls.
        unsafe {
            let stream = a.borrow_stream(CU_STREAM_PER_THREAD.cast(), Arc::new(()))?;
            other.api.cuStreamBeginCapture(CU_STREAM_PER_THREAD, mode)?;
            assert_fails!(stream.fill(&buffer, 1) => Capture);
            other
                .api
                .cuStreamEndCapture(CU_STREAM_PER_THREAD, &mut graph)?;
            other.api.cuGraphDestroy(graph)?;
            assert_eq!(stream.download(&buffer)?, [0; 4]);
        }
        Ok(())
    });
}

/// The kernels of the device header's tests, as the other library has loaded them.
struct TheirModule<'a>(&'a Other, CUmodule);

impl<'a> TheirModule<'a> {
    fn load(other: &'a Other, device: &Device) -> Result<Self> {
        let ptx = match device.capabilities().fabric() {
            true => include_str!("../kernels/header_fabric.ptx"),
            false => include_str!("../kernels/header_mapped.ptx"),
        };
        let (ptx, mut module) = (CString::new(ptx).unwrap(), ptr::null_mut());
        // SAFETY: the text ends in a zero.
        unsafe { other.api.cuModuleLoadData(&mut module, ptx.as_ptr().cast()) }?;
        Ok(Self(other, module))
    }

    /// # Safety
    ///
    /// The arguments are the kernel's.
    unsafe fn launch(&self, name: &str, stream: &Stream, arguments: &[RawArgument]) -> Result<()> {
        let mut pointers: Vec<*mut c_void> = (arguments.iter())
            .map(|argument| ptr::from_ref(argument).cast_mut().cast())
            .collect();
        let (name, mut kernel) = (CString::new(name).unwrap(), ptr::null_mut());
        let (api, raw, pointers) = (&self.0.api, stream.as_raw().cast(), pointers.as_mut_ptr());
        // SAFETY: the caller vouches for it.
        unsafe {
            api.cuModuleGetFunction(&mut kernel, self.1, name.as_ptr())?;
            Ok(api.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, raw, pointers, ptr::null_mut())?)
        }
    }
}

impl Drop for TheirModule<'_> {
    fn drop(&mut self) {
        // SAFETY: each test has waited for its kernels.
        let _ = unsafe { self.0.api.cuModuleUnload(self.1) };
    }
}

#[portable]
fn their_kernel_takes_our_arguments_which_outlive_it_eagerly_and_in_a_graph() {
    beside_another_library(|node, [a, b], other| {
        let (module, stream, reader) = (TheirModule::load(other, &a)?, a.stream()?, b.stream()?);
        let inbox = Endpoint::<u8>::new(&b, 6)?;
        let peer = inbox.connect(&a)?;
        let send = |data: Endpoint<u8>, first: u64| {
            let arguments = (StreamStatus, data.local(), &peer, first, 3_u64, 0_u32);
            // SAFETY: the types are the kernel's.
            stream.lend_arguments(arguments, |raw| unsafe {
                module.launch("put", &stream, raw)
            })?
        };
        let (eager, captured) = (Endpoint::new(&a, 3)?, Endpoint::new(&a, 3)?);
        stream.upload_into(b"abc", eager.local())?;
        stream.upload_into(b"def", captured.local())?;

        let pause = node.pause();
        send(eager, 0)?;
        drop(pause);
        let graph = stream.capture(|_| send(captured, 3))?;
        stream.synchronize()?;
        stream.replay(&graph)?;
        stream.replay(&graph)?;
        stream.synchronize()?;
        reader.wait_signal(inbox.signal(0)?, 3)?;
        assert_eq!(reader.download(inbox.local())?, b"abcdef");
        Ok(())
    });
}

#[portable]
fn a_failure_in_their_kernel_is_the_streams() {
    beside_another_library(|_, [a, b], other| {
        let (module, stream, reader) = (TheirModule::load(other, &a)?, a.stream()?, b.stream()?);
        let (near, far) = (Endpoint::<u8>::new(&a, 0)?, Endpoint::<u8>::new(&b, 0)?);
        let (own, onward) = (near.connect(&a)?, far.connect(&a)?);
        let relay = || {
            let arguments = (StreamStatus, near.signal(2)?, 1_u64, onward.signal(0)?);
            // SAFETY: the types are the kernel's.
            stream.lend_arguments(arguments, |raw| unsafe {
                module.launch("relay", &stream, raw)
            })?
        };
        stream.set_deadline(Duration::from_micros(100));
        relay()?;
        reader.wait_for(&stream)?;
        assert_fails!(reader.synchronize() => Inherited);
        assert_fails!(stream.synchronize() => Timeout);

        stream.set_deadline(patient());
        stream.signal(own.signal(2)?)?;
        relay()?;
        stream.synchronize()?;
        assert_eq!(reader.signal_count(far.signal(0)?)?, 1);
        Ok(())
    });
}

#[portable]
fn arguments_that_cannot_be_lent_are_refused_before_the_launch() {
    portable::pair(gb200(), |_, a, b| {
        let (stream, never) = (a.stream()?, |_: &[RawArgument]| unreachable!());
        assert_fails!(stream.lend_arguments((a.alloc_pinned::<u8>(1)?,), never) => RawHandle);
        assert_fails!(
            stream.lend_arguments((Value([0_u64; 9]),), never)
            => RawHandle { problem: mentions(&["72 bytes"]) }
        );
        if a != b {
            assert_fails!(stream.lend_arguments((b.alloc::<u8>(1)?,), never) => WrongDevice);
        }
        Ok(())
    });
}

#[portable]
fn streams_have_the_priority_that_the_driver_allows() {
    portable::pair(gb200(), |_, a, _| {
        let highest = a.stream_with_priority(i32::MIN)?.priority()?;
        assert!((-100..0).contains(&highest), "{highest}");
        assert_eq!(a.stream()?.priority()?, 0);
        assert_eq!(a.stream_with_priority(i32::MAX)?.priority()?, 0);
        let green = a.split(&[Partition::sms(8)])?.remove(0);
        for context in [&green, a.locality_domains()?[0].context()] {
            let stream = context.stream_with_priority(-1)?;
            assert_eq!(stream.priority()?, -1);
            assert_eq!(stream.download(stream.upload(&[5])?)?, [5]);
        }
        Ok(())
    });
}
