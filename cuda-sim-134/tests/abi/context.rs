//! Primary contexts and the stack of current ones.

use std::{ptr::null_mut, thread};

use crate::rig::*;

fn current(rig: &Rig) -> CUcontext {
    get!(rig.cuCtxGetCurrent(_))
}

#[test]
fn contexts_stack() {
    let rig = Rig::new();
    let other = get!(rig.cuDevicePrimaryCtxRetain(_, 3));
    assert_eq!(current(&rig), rig.context);
    ok!(rig.cuCtxPushCurrent(other));
    let devices: [i32; 2] = [
        get!(rig.cuCtxGetDevice(_)),
        get!(rig.cuCtxGetDevice_v2(_, rig.context)),
    ];
    assert_eq!(devices, [3, 0]);
    let popped: CUcontext = get!(rig.cuCtxPopCurrent(_));
    assert_eq!((popped, current(&rig)), (other, rig.context));
    ok!(rig.cuCtxSetCurrent(other));
    ok!(rig.cuCtxSetCurrent(null_mut()));
    refused!(
        "no-context",
        CUDA_ERROR_INVALID_CONTEXT,
        rig.cuCtxPopCurrent(null_mut())
    );
    refused!(
        "null-handle",
        CUDA_ERROR_INVALID_CONTEXT,
        rig.cuCtxPushCurrent(null_mut())
    );
}

#[test]
fn each_thread_and_each_process_has_its_own_stack() {
    let rig = Rig::new();
    let other = Rig::join(&rig.simulator, 1);
    assert_eq!(
        (current(&rig), current(&other)),
        (rig.context, other.context)
    );
    let (api, mut seen) = (&rig.api, 1);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut context = std::ptr::dangling_mut();
            // SAFETY: the pointer is to a live handle.
            unsafe { api.cuCtxGetCurrent(&mut context) }.unwrap();
            seen = context.addr();
        });
    });
    assert_eq!(seen, 0);
}

#[test]
fn calls_that_need_a_context_fail_without_one() {
    let rig = Rig::new();
    let (kernel, memory, pool) = (rig.kernel(c"store"), rig.allocate(4), rig.pool(0));
    ok!(rig.cuCtxSetCurrent(null_mut()));
    refused!(
        "no-context",
        CUDA_ERROR_INVALID_CONTEXT,
        rig.cuMemAlloc(&mut 0, 1)
    );
    refused!(
        "no-context",
        CUDA_ERROR_INVALID_CONTEXT,
        rig.cuStreamCreate(&mut null_mut(), 0)
    );
    refused!(
        "no-context",
        CUDA_ERROR_INVALID_CONTEXT,
        rig.cuStreamSynchronize(rig.stream)
    );
    refused!(
        "no-context",
        CUDA_ERROR_INVALID_CONTEXT,
        rig.cuMemsetD8Async(memory, 0, 4, rig.stream)
    );
    assert_eq!(
        rig.try_launch(kernel, null_mut(), [1, 1, 0], &[memory, 7]),
        CUresult::CUDA_ERROR_INVALID_CONTEXT
    );

    rig.succeeded(rig.try_launch(kernel, rig.stream, [1, 1, 0], &[memory, 7]));
    ok!(rig.cuMemAllocFromPoolAsync(&mut 0, 1, pool, rig.stream));
    ok!(rig.cuCtxSetCurrent(rig.context));
    assert_eq!(rig.read_words(memory, 1), [7]);
}

#[test]
fn a_lenient_machine_takes_the_context_from_the_stream() {
    let rig = Rig::on(Machine::gb200().strict_context(false));
    let memory = rig.allocate(1);
    ok!(rig.cuCtxSetCurrent(null_mut()));
    rig.write(memory, &[5]);
    assert_eq!(rig.read(memory, 1), [5]);
    refused!(
        "no-context",
        CUDA_ERROR_INVALID_CONTEXT,
        rig.cuStreamSynchronize(null_mut())
    );
}

#[test]
fn the_last_release_resets_the_context_and_leaves_it_current() {
    let rig = Rig::new();
    let active = || {
        let mut active = -1;
        ok!(rig.cuDevicePrimaryCtxGetState(0, &mut 0, &mut active));
        active
    };
    let free = rig.free_memory();
    rig.allocate(MIB);
    ok!(rig.cuDevicePrimaryCtxRetain(&mut null_mut(), 0));
    ok!(rig.cuDevicePrimaryCtxRelease(0));
    assert_eq!(active(), 1);
    ok!(rig.cuDevicePrimaryCtxRelease(0));
    assert_eq!((active(), current(&rig)), (0, rig.context));
    refused!(
        "context-inactive",
        CUDA_ERROR_CONTEXT_IS_DESTROYED,
        rig.cuMemAlloc(&mut 0, 1)
    );
    refused!(
        "no-context",
        CUDA_ERROR_INVALID_CONTEXT,
        rig.cuDevicePrimaryCtxRelease(0)
    );
    assert_eq!(
        rig.simulator.leaks().len(),
        2,
        "the stream and the allocation"
    );

    ok!(rig.cuDevicePrimaryCtxRetain(&mut null_mut(), 0));
    assert_eq!(rig.free_memory(), free);
    undefined!(
        "stale-handle",
        CUDA_ERROR_INVALID_HANDLE,
        rig.cuStreamQuery(rig.stream)
    );
}

#[test]
fn releasing_a_context_under_its_work_is_a_violation() {
    let rig = Rig::new();
    let _pause = rig.simulator.pause();
    rig.run(c"store", rig.stream, rig.allocate(4), 1);
    assert_eq!(
        code!(rig.cuDevicePrimaryCtxRelease(0)),
        CUresult::CUDA_ERROR_ILLEGAL_STATE
    );
    rig.only_violation("context-in-use");
}

#[test]
fn a_fault_stays_in_its_context_until_a_reset() {
    let rig = Rig::new();
    rig.allocate(4);
    rig.run(c"store", rig.stream, 0, 1);
    rig.faults_on_address("global-out-of-range");
    assert_eq!(
        code!(rig.cuStreamDestroy(rig.stream)),
        CUresult::CUDA_ERROR_ILLEGAL_ADDRESS
    );
    rig.enter(1);
    ok!(rig.cuCtxSynchronize());

    let leaks = rig.simulator.leaks().len();
    ok!(rig.cuDevicePrimaryCtxRelease(0));
    assert_eq!(
        rig.simulator.leaks().len(),
        leaks - 3,
        "the context, its stream and its memory"
    );
    rig.enter(0);
    ok!(rig.cuCtxSynchronize());
}
