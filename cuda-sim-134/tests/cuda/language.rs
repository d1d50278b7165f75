//! The kernels of `language.cu`.

use std::{env, ffi::CStr, process::Command, ptr::null_mut};

use crate::{Program, rig::*};

const PTX: &str = include_str!("language.ptx");

#[test]
fn functions_recurse() {
    fn ackermann(m: u32, n: u32) -> u32 {
        match (m, n) {
            (0, _) => n + 1,
            (_, 0) => ackermann(m - 1, 1),
            _ => ackermann(m - 1, ackermann(m, n - 1)),
        }
    }
    Program::new(PTX, 0).check(c"recurse", 12, 2, |t| ackermann(2, t));
}

#[test]
fn each_call_has_a_frame_that_its_callees_can_read() {
    fn chain(outer: [u32; 5], depth: usize) -> u32 {
        let own: [u32; 5] = std::array::from_fn(|i| {
            outer[(i + depth) % 5]
                .wrapping_mul(3)
                .wrapping_add(i as u32)
        });
        match depth {
            0 => own[0],
            _ => chain(own, depth - 1) ^ own[depth % 5],
        }
    }
    let program = Program::new(PTX, 0);
    program.check(c"frames", 33, 255, |t| chain([t, 1, 2, 3, 4], 255));
    program.launch(c"frames", 1, &[program.out, 256]);
    let report = program.rig.faults_on_address("stack-overflow");
    assert!(report.contains("more than 256 deep"), "{report}");
}

#[test]
fn structs_are_passed_and_returned_by_value() {
    Program::new(PTX, 0).check(c"by_value", 100, 0, |t| {
        let (t, step) = (t as i32, -3 - t as i32);
        let word = if t % 3 == 1 { 102 } else { 2 };
        (i32::from((t - step) as i8) + t * step + word + 5 * t) as u32
    });
}

#[test]
fn calls_go_through_pointers_and_virtual_tables() {
    let program = Program::new(PTX, 0);
    program.check(c"indirect", 64, 2, |t| {
        let area = if t % 3 == 0 { t * t } else { 2 * t };
        [area + 7, area * 7][t as usize % 2]
    });
    program.launch(c"indirect", 3, &[program.out, 3]);
    let report = (program.rig).faults("call-target", CUresult::CUDA_ERROR_LAUNCH_FAILED);
    assert!(
        report.contains("goes to 0x0") && report.contains("thread 2,0,0"),
        "{report}"
    );
}

#[test]
fn a_function_has_shared_memory_and_barriers() {
    for program in Program::each(PTX) {
        program.check(c"rotate_twice", 64, 0, |t| ((t + 2) % 64).pow(2));
    }
}

fn variable(program: &Program, name: &CStr) -> (CUdeviceptr, usize) {
    let (rig, mut size) = (&program.rig, 0);
    let address = get!(rig.cuLibraryGetGlobal(_, &mut size, program.library, name.as_ptr()));
    (address, size)
}

fn words_of(program: &Program, name: &CStr) -> Vec<u32> {
    let (address, size) = variable(program, name);
    program.rig.read_words(address, size / 4)
}

#[test]
fn variables_start_as_initialised_and_last() {
    let program = Program::new(PTX, 0);
    program.check(c"variables", 4, 0, |t| [1, -6, 29, -1][t as usize] as u32);
    program.rig.write(variable(&program, c"offsets").0, &[0; 6]);
    program.check(c"variables", 4, 0, |t| [2, -8, 32, 0][t as usize] as u32);
    assert_eq!(words_of(&program, c"launches"), [42]);
    assert_eq!(words_of(&program, c"zeroed"), [0, 0, 12, 0]);

    let (rig, library) = (&program.rig, program.library);
    refused!(
        "variable-not-found",
        CUDA_ERROR_NOT_FOUND,
        rig.cuLibraryGetGlobal(&mut 0, null_mut(), library, c"print".as_ptr())
    );
    refused!(
        "variable-not-found",
        CUDA_ERROR_NOT_FOUND,
        rig.cuLibraryGetManaged(&mut 0, null_mut(), library, c"launches".as_ptr())
    );
    program.finish();
}

#[test]
fn each_gpu_has_its_own_variables_but_shares_managed_ones() {
    let mut program = Program::new(PTX, 0);
    program.launch(c"variables", 1, &[program.out]);
    assert_eq!(words_of(&program, c"launches"), [41]);
    (program.rig.context, program.rig.stream) = program.rig.enter(1);
    assert_eq!(words_of(&program, c"launches"), [40]);
    let rig = &program.rig;
    let visits = get!(rig.cuLibraryGetManaged(_, null_mut(), program.library, c"visits".as_ptr()));
    assert_eq!(rig.read_words(visits, 1), [8]);
}

#[test]
fn variables_go_with_their_context_and_are_no_leak() {
    let mut program = Program::new(PTX, 0);
    program.launch(c"variables", 1, &[program.out]);
    assert_eq!(words_of(&program, c"launches"), [41]);
    let rig = &mut program.rig;
    ok!(rig.cuMemFree(program.out));
    ok!(rig.cuStreamDestroy(rig.stream));
    ok!(rig.cuDevicePrimaryCtxRelease(0));
    (rig.context, rig.stream) = rig.enter(0);
    program.out = rig.allocate(4);
    assert_eq!(words_of(&program, c"launches"), [40]);
    program.finish();
}

#[test]
fn a_read_past_a_variable_faults() {
    let program = Program::new(PTX, 0);
    program.launch(c"variables", 5, &[program.out]);
    program.rig.faults_on_address("global-out-of-range");
}

#[test]
fn the_heap_fills_up_and_is_used_again() {
    let program = Program::new(PTX, 0);
    for (words, fitting) in [(1 << 18, 8), (3, 10), (2 << 20, 1), (1 << 40, 0)] {
        program.launch(c"take", 10, &[program.out, words]);
        let pointers = program.words(20);
        let taken = pointers.chunks(2).filter(|pointer| *pointer != [0, 0]);
        assert_eq!(taken.count(), fitting);
        program.launch(c"give_back", 10, &[program.out, words]);
    }
    assert_eq!(program.words(1), [0]);
    program.finish();
}

#[test]
fn a_block_of_the_heap_is_freed_once() {
    let program = Program::new(PTX, 0);
    for kernel in [c"take", c"give_back", c"give_back"] {
        program.launch(kernel, 1, &[program.out, 1]);
    }
    (program.rig).faults("heap-free", CUresult::CUDA_ERROR_LAUNCH_FAILED);
}

const PRINTED: &str = "a|  -27|1b  |231928233984|3.38|2.700000e+04|2.7e-06|   odd|%\n";

#[test]
fn printf_formats_its_arguments() {
    let program = Program::new(PTX, 0);
    program.launch(c"print", 2, &[27]);
    let rig = &program.rig;
    ok!(rig.cuCtxSynchronize());
    assert_eq!(rig.simulator.take_printed(), PRINTED.repeat(2));
    assert_eq!(rig.simulator.take_printed(), "");
}

#[test]
#[cfg_attr(
    not(target_arch = "x86_64"),
    ignore = "an emulated test cannot start itself"
)]
fn the_test_harness_captures_printf() {
    let shows = |options: &[&str]| {
        let output = Command::new(env::current_exe().unwrap())
            .env_remove("RUST_TEST_NOCAPTURE")
            .args(["--exact", "language::printf_formats_its_arguments"])
            .args(options)
            .output()
            .unwrap();
        assert!(output.status.success());
        String::from_utf8_lossy(&output.stdout).contains(PRINTED)
    };
    assert!(!shows(&[]));
    assert!(shows(&["--show-output"]));
}

#[test]
fn a_failed_assert_has_its_message_and_its_own_sticky_error() {
    let program = Program::new(PTX, 0);
    program.check(c"insist", 8, 8, |_| 1);
    program.launch(c"insist", 8, &[program.out, 7]);
    let rig = &program.rig;
    assert_eq!(code!(rig.cuCtxSynchronize()), CUresult::CUDA_ERROR_ASSERT);
    assert_eq!(
        code!(rig.cuMemAlloc(&mut 0, 1)),
        CUresult::CUDA_ERROR_ASSERT
    );
    assert_eq!(rig.simulator.violations(), []);
    let message = rig.simulator.take_printed();
    let mut source = include_str!("language.cu").lines();
    let line = 1 + source.position(|line| line.contains("assert(")).unwrap();
    let place = format!("language.cu:{line}: void insist(");
    for part in [&place, "`threadIdx.x < limit` failed", "thread 7,0,0"] {
        assert!(message.contains(part), "{message}");
    }
}
