//! Loading libraries, and the checks on a launch.

use std::{
    ffi::{CStr, c_void},
    ptr::{self, null_mut},
};

use crate::rig::*;

const DYNAMIC_SHARED: CUfunction_attribute =
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;

fn load(machine: Machine, version: &str, target: &str) -> (Rig, CUresult) {
    let rig = Rig::on(machine);
    let code = rig.try_load(
        &POINTER_KERNELS
            .replace("8.0", version)
            .replace("sm_90", target),
        &mut null_mut(),
    );
    (rig, code)
}

/// Loads an image that must fail, and gives the code and the JIT error log.
fn error_log(rig: &Rig, image: &CStr) -> (CUresult, String) {
    let mut log = [0xff_u8; 256];
    let mut options = [
        CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
    ];
    let mut values: [*mut c_void; 2] = [
        ptr::without_provenance_mut(log.len()),
        log.as_mut_ptr().cast(),
    ];
    let code = code!(rig.cuLibraryLoadData(
        &mut null_mut(),
        image.as_ptr().cast(),
        options.as_mut_ptr(),
        values.as_mut_ptr(),
        2,
        null_mut(),
        null_mut(),
        0
    ));
    let log = CStr::from_bytes_until_nul(&log).unwrap().to_str().unwrap();
    assert_eq!(values[0].addr(), log.len());
    (code, log.to_owned())
}

#[test]
fn ptx_must_be_no_newer_than_the_driver() {
    let (rig, code) = load(Machine::gb200().driver(13030), "9.3", "sm_90");
    rig.succeeded(code);
    let (rig, code) = load(Machine::gb200().driver(13020), "9.3", "sm_90");
    rig.was_refused(
        code,
        "ptx-too-new",
        CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
    );
}

#[test]
fn the_gpu_must_be_able_to_run_the_target() {
    for (machine, target) in [(Machine::rubin(), "sm_100f"), (Machine::gb200(), "sm_100a")] {
        let (rig, code) = load(machine, "9.0", target);
        rig.succeeded(code);
    }
    for (machine, target) in [
        (Machine::gh200(), "sm_100"),
        (Machine::rubin(), "sm_100a"),
        (Machine::gb200(), "sm_103f"),
    ] {
        let (rig, code) = load(machine, "9.0", target);
        rig.was_refused(code, "ptx-target", CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU);
    }
}

#[test]
fn a_parse_error_reaches_the_log_and_the_violations() {
    let rig = Rig::new();
    let (code, log) = error_log(
        &rig,
        c".version 8.0\n.target sm_90\n.address_size 64\n.entry k() {\nfrobnicate;\n}",
    );
    assert_eq!(code, CUresult::CUDA_ERROR_INVALID_PTX);
    assert!(
        log.contains("line 5") && log.contains("frobnicate"),
        "{log}"
    );
    assert!(rig.only_violation("ptx-invalid").ends_with(&log));
}

#[test]
fn a_cubin_is_called_a_cubin() {
    let rig = Rig::new();
    let (code, log) = error_log(&rig, c"\x7fELF\x02\x01\x01");
    assert_eq!(code, CUresult::CUDA_ERROR_NOT_SUPPORTED);
    assert!(log.contains("cubin") && rig.only_violation("not-simulated").contains("cubin"));
}

#[test]
fn a_kernel_lives_as_long_as_its_library() {
    let rig = Rig::new();
    let library = rig.load(POINTER_KERNELS);
    refused!(
        "kernel-not-found",
        CUDA_ERROR_NOT_FOUND,
        rig.cuLibraryGetKernel(&mut null_mut(), library, c"absent".as_ptr())
    );
    let kernel = get!(rig.cuLibraryGetKernel(_, library, c"store".as_ptr()));
    ok!(rig.cuLibraryUnload(library));
    undefined!(
        "stale-handle",
        CUDA_ERROR_INVALID_HANDLE,
        rig.cuKernelGetFunction(&mut null_mut(), kernel)
    );
}

#[test]
fn unloading_under_a_queued_kernel_is_a_violation() {
    let rig = Rig::new();
    let (library, _pause) = (rig.load(POINTER_KERNELS), rig.simulator.pause());
    let kernel = get!(rig.cuLibraryGetKernel(_, library, c"store".as_ptr()));
    rig.succeeded(rig.try_launch(kernel, rig.stream, [1, 1, 0], &[rig.allocate(4), 1]));
    undefined!(
        "library-in-use",
        CUDA_ERROR_INVALID_VALUE,
        rig.cuLibraryUnload(library)
    );
}

#[test]
fn a_function_runs_only_in_its_own_context() {
    let rig = Rig::new();
    let memory = rig.allocate(4);
    let function: CUfunction = get!(rig.cuKernelGetFunction(_, rig.kernel(c"store")));
    ok!(rig.cuFuncLoad(function));
    rig.succeeded(rig.try_launch(function.cast(), rig.stream, [1, 1, 0], &[memory, 6]));
    assert_eq!(rig.read_words(memory, 1), [6]);
    let code = rig.try_launch(function.cast(), rig.enter(1).1, [1, 1, 0], &[memory, 6]);
    rig.was_refused(code, "wrong-context", CUresult::CUDA_ERROR_INVALID_HANDLE);
}

#[test]
fn only_a_kernels_first_load_may_synchronise() {
    let rig = Rig::on(Machine::gb200().implicit_sync(true));
    let (kernel, memory, other) = (
        rig.kernel(c"store"),
        rig.allocate(4 * MIB),
        rig.new_stream(),
    );
    ok!(rig.cuMemsetD8Async(memory, 0, 4 * MIB, other));
    rig.succeeded(rig.try_launch(kernel, rig.stream, [1, 1, 0], &[memory, 1]));
    ok!(rig.cuStreamQuery(other));

    let _pause = rig.simulator.pause();
    ok!(rig.cuMemsetD8Async(memory, 0, 4, other));
    rig.succeeded(rig.try_launch(kernel, rig.stream, [1, 1, 0], &[memory, 1]));
}

#[test]
fn the_shape_has_limits() {
    let rig = Rig::new();
    let (any, small) = (rig.kernel(c"store"), rig.kernel(c"small"));
    for (kernel, blocks, threads) in [
        (any, 0, 1),
        (any, 1 << 31, 1),
        (any, 1, 0),
        (any, 1, 1025),
        (small, 1, 65),
    ] {
        let code = rig.try_launch(kernel, rig.stream, [blocks, threads, 0], &[0, 0]);
        rig.was_refused(code, "launch-shape", CUresult::CUDA_ERROR_INVALID_VALUE);
    }
    let most: i32 = get!(rig.cuKernelGetAttribute(
        _,
        CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
        small,
        0
    ));
    assert_eq!(most, 64);
}

#[test]
fn shared_memory_above_48_kib_needs_an_opt_in_on_that_gpu() {
    let rig = Rig::new();
    let kernel = rig.kernel(c"small");
    let launch = |bytes| rig.try_launch(kernel, rig.stream, [1, 1, bytes], &[0, 0]);
    rig.succeeded(launch(47 << 10));
    ok!(rig.cuKernelSetAttribute(DYNAMIC_SHARED, 226 << 10, kernel, 1));
    rig.was_refused(
        launch((47 << 10) + 1),
        "launch-shared-memory",
        CUresult::CUDA_ERROR_INVALID_VALUE,
    );
    refused!(
        "launch-shared-memory",
        rig.cuKernelSetAttribute(DYNAMIC_SHARED, (226 << 10) + 1, kernel, 0)
    );
    ok!(rig.cuKernelSetAttribute(DYNAMIC_SHARED, 226 << 10, kernel, 0));
    rig.succeeded(launch(226 << 10));
    ok!(rig.cuStreamSynchronize(rig.stream));
    refused!(
        "bad-argument",
        rig.cuKernelSetAttribute(
            CUfunction_attribute::CU_FUNC_ATTRIBUTE_NUM_REGS,
            1,
            kernel,
            0
        )
    );
}

#[test]
fn parameters_may_come_in_one_buffer_and_are_copied_at_once() {
    let rig = Rig::new();
    let (kernel, memory) = (rig.kernel(c"store"), rig.allocate(4));
    let launch = |buffer: &mut [u64], separate: *mut *mut c_void| {
        let mut size = size_of_val(buffer);
        let mut extra = [
            CU_LAUNCH_PARAM_BUFFER_POINTER,
            buffer.as_mut_ptr().cast(),
            CU_LAUNCH_PARAM_BUFFER_SIZE,
            (&raw mut size).cast(),
            CU_LAUNCH_PARAM_END,
        ];
        code!(rig.cuLaunchKernel(
            kernel.cast(),
            1,
            1,
            1,
            1,
            1,
            1,
            0,
            rig.stream,
            separate,
            extra.as_mut_ptr()
        ))
    };
    let (mut buffer, pause) = ([memory, 8], rig.simulator.pause());
    rig.succeeded(launch(&mut buffer, null_mut()));
    buffer[1] = 9;
    drop(pause);
    assert_eq!(rig.read_words(memory, 1), [8]);

    for code in [
        launch(&mut buffer[..1], null_mut()),
        launch(&mut buffer, [null_mut(); 2].as_mut_ptr()),
    ] {
        rig.was_refused(
            code,
            "launch-parameters",
            CUresult::CUDA_ERROR_INVALID_VALUE,
        );
    }
    refused!(
        "null-pointer",
        rig.cuLaunchKernel(
            kernel.cast(),
            1,
            1,
            1,
            1,
            1,
            1,
            0,
            rig.stream,
            null_mut(),
            null_mut()
        )
    );
}

#[test]
fn a_kernel_lists_its_parameters() {
    let rig = Rig::new();
    let (kernel, mut offset, mut size) = (rig.kernel(c"store"), 0, 0);
    ok!(rig.cuKernelGetParamInfo(kernel, 1, &mut offset, &mut size));
    assert_eq!((offset, size), (8, 8));
    ok!(rig.cuKernelGetParamInfo(kernel, 0, &mut offset, null_mut()));
    refused!(
        "bad-argument",
        rig.cuKernelGetParamInfo(kernel, 2, &mut offset, &mut size)
    );
}
