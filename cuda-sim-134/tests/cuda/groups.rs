//! The kernels of `groups.cu`.

use std::{ffi::c_void, ptr};

use crate::{Program, rig::*};

const PTX: &str = include_str!("groups.ptx");

#[test]
fn tiles_reduce_and_scan() {
    let expected = (0..128).flat_map(|t| {
        let first = t / 8 * 8;
        [(first..first + 8).sum(), (first..=t).sum(), t | 63]
    });
    let expected: Vec<u32> = expected.collect();
    for program in Program::each(PTX) {
        program.launch(c"tiles", 128, &[program.out]);
        assert_eq!(program.words(expected.len()), expected);
    }
}

#[test]
fn coalesced_threads_are_some_of_the_lanes_at_one_place() {
    let mut atomics = Vec::new();
    let program = Program::new(PTX, 0);
    // Lanes drift apart in one block of eight.
    for _ in 0..200 {
        program.rig.write(program.out, &[0; 4 * 34]);
        program.launch(c"tickets", 96, &[program.out, program.out + 4 * 32]);
        let mut words = program.words(34);
        atomics.extend(words.pop());
        words.sort_unstable();
        assert!(words.into_iter().eq(0..=32));
    }
    assert!(atomics.contains(&3), "no run has whole warps: {atomics:?}");
    assert!(
        atomics.iter().any(|&count| count > 3),
        "no run splits a warp"
    );
}

#[test]
fn lanes_match_their_values() {
    let expected = (0..96_u32).flat_map(|t| {
        let warp = t / 32 * 32..t / 32 * 32 + 32;
        let alike = warp.filter(|other| other % 5 == t % 5).count() as u32;
        [alike, 15 << (t % 32 / 4 * 4), u32::from(t / 32 != 1)]
    });
    let expected: Vec<u32> = expected.collect();
    for program in Program::each(PTX) {
        program.launch(c"labels", 96, &[program.out]);
        assert_eq!(program.words(expected.len()), expected);
    }
}

fn pass_around(program: &Program, blocks: u32, threads: u32, rounds: u64) -> CUresult {
    let (rig, kernel) = (&program.rig, program.kernel(c"pass_around").cast());
    let mut arguments =
        [&program.out, &rounds].map(|value| ptr::from_ref(value).cast_mut().cast::<c_void>());
    code!(rig.cuLaunchCooperativeKernel(
        kernel,
        blocks,
        1,
        1,
        threads,
        1,
        1,
        0,
        rig.stream,
        arguments.as_mut_ptr()
    ))
}

#[test]
fn a_cooperative_grid_synchronises() {
    for program in Program::each(PTX) {
        program.rig.succeeded(pass_around(&program, 9, 40, 3));
        let expected = (0..360).map(|rank| (rank + 3 * 40) % 360 + 3);
        assert!(program.words(360).into_iter().eq(expected));
        program.finish();
    }
}

#[test]
fn a_cooperative_grid_must_fit_the_gpu() {
    let program = Program::new(PTX, 0);
    let (rig, kernel) = (&program.rig, program.kernel(c"pass_around").cast());
    let per_sm = |threads, shared| -> i32 {
        get!(rig.cuOccupancyMaxActiveBlocksPerMultiprocessor(_, kernel, threads, shared))
    };
    assert_eq!(
        [
            per_sm(1, 0),
            per_sm(650, 0),
            per_sm(1, 48 << 10),
            per_sm(1025, 0)
        ],
        [32, 3, 4, 0]
    );
    rig.was_refused(
        pass_around(&program, 2 * 152 + 1, 1024, 0),
        "cooperative-too-large",
        CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
    );
}

#[test]
fn grid_sync_traps_in_an_ordinary_launch() {
    let program = Program::new(PTX, 0);
    program.launch(c"pass_around", 32, &[program.out, 1]);
    let rig = &program.rig;
    assert_eq!(
        code!(rig.cuCtxSynchronize()),
        CUresult::CUDA_ERROR_LAUNCH_FAILED
    );
    assert_eq!(rig.simulator.violations(), []);
}

#[test]
fn asynchronous_copies_arrive_only_with_their_wait() {
    for program in Program::each(PTX) {
        let reverses = |name, waits| {
            let bytes: Vec<u8> = (0..256_u32).flat_map(u32::to_le_bytes).collect();
            program.rig.write(program.out, &bytes);
            program.launch(name, 256, &[program.out, waits]);
            program.words(256).into_iter().eq((0..256).rev())
        };
        assert!(reverses(c"reverse_by_barrier", 0));
        assert!(reverses(c"reverse_by_group", 1));
        assert!(!reverses(c"reverse_by_group", 0));
    }
}

#[test]
fn atomics_cover_sixteen_bytes() {
    for program in Program::each(PTX) {
        program.rig.write(program.out + 16, &[1; 16]);
        program.launch(c"wide_atomics", 40, &[program.out]);
        let words = program.words(12);
        assert_eq!(words[..8], [(0..40).sum(), 0, 40, 0, 5, 0, 6, 0]);
        assert_eq!(words[8..], [0x0101_0101; 4]);
    }
}
