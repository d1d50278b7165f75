//! `cuMemGetLocationInfo`.

use std::ptr::null_mut;

use crate::{rig::*, unified::*};

const NONE: (u32, i32) = (0, -2);
const HOST: (u32, i32) = (2, -1);

fn gpu(ordinal: i32) -> (u32, i32) {
    (1, ordinal)
}

fn query(rig: &Rig, start: u64, [size, summary, sampling]: [u64; 3]) -> CUresult {
    let mut out = [on_host(); 4];
    code!(rig.cuMemGetLocationInfo(
        start,
        size as usize,
        summary as usize,
        sampling as usize,
        out.as_mut_ptr()
    ))
}

/// A managed page for each character: a GPU's digit, `h` or `n` for host node 0 or 1, or `.`.
fn laid_out(rig: &Rig, pages: &str) -> u64 {
    let memory = rig.managed(pages.len() as u64 * PAGE);
    for (index, page) in pages.bytes().enumerate() {
        let location = match page {
            b'.' => continue,
            b'h' => on_node(0),
            b'n' => on_node(1),
            digit => on_gpu((digit - b'0').into()),
        };
        rig.prefetch(memory + index as u64 * PAGE, PAGE, location);
    }
    memory
}

#[test]
fn regions_vote_by_the_kernel_modules_rules() {
    let rig = Rig::new();
    let memory = laid_out(
        &rig,
        &["....", "...h", "3311", "hh22", "hn2.", "0122", "3"].concat(),
    );
    assert_eq!(
        rig.residency(memory, 25 * PAGE, 4 * PAGE, PAGE),
        [NONE, HOST, gpu(1), gpu(2), HOST, gpu(2), gpu(3)]
    );
}

#[test]
fn only_the_samples_vote() {
    let rig = Rig::new();
    let memory = laid_out(&rig, "0111.1");
    let winner = |sampling| rig.residency(memory, 6 * PAGE, 6 * PAGE, sampling)[0];
    assert_eq!([PAGE, 4 * PAGE, 0].map(winner), [gpu(1), gpu(0), gpu(0)]);
}

#[test]
fn a_setting_names_the_busiest_host_node() {
    for (by_node, expected) in [(false, HOST), (true, (3, 1))] {
        let rig = Rig::on(Machine::gb200().host_numa_residency(by_node));
        assert_eq!(
            rig.residency(laid_out(&rig, "hnn"), 3 * PAGE, 3 * PAGE, PAGE),
            [expected]
        );
    }
}

#[test]
fn granularities_must_be_in_order() {
    let rig = Rig::new();
    let memory = rig.managed(PAGE);
    for sizes in [
        [0, 0, 0],
        [PAGE, 0, 0],
        [PAGE, PAGE + 1, 0],
        [PAGE, PAGE, PAGE + 1],
    ] {
        rig.was_refused(
            query(&rig, memory, sizes),
            "residency-granularity",
            CUresult::CUDA_ERROR_INVALID_VALUE,
        );
    }
    refused!(
        "null-pointer",
        rig.cuMemGetLocationInfo(memory, 1, 1, 1, null_mut())
    );
}

#[test]
fn an_unaligned_query_is_rounded_or_refused() {
    let rig = Rig::on(Machine::gb200().residency_needs_alignment(false));
    assert_eq!(
        rig.residency(laid_out(&rig, "01") + PAGE - 3, 5, 2, 1),
        [gpu(0), gpu(0), gpu(1)]
    );

    let rig = Rig::on(Machine::gb200().residency_needs_alignment(true));
    let memory = rig.managed(2 * PAGE);
    for (start, sizes) in [
        (memory + 4096, [PAGE, PAGE, PAGE]),
        (memory, [PAGE + 1, PAGE, PAGE]),
        (memory, [PAGE, PAGE / 2, 0]),
        (memory, [PAGE, PAGE, 4096]),
    ] {
        rig.was_refused(
            query(&rig, start, sizes),
            "misaligned",
            CUresult::CUDA_ERROR_INVALID_VALUE,
        );
    }
    rig.was_refused(
        query(&rig, memory, [1 << 32; 3]),
        "residency-granularity",
        CUresult::CUDA_ERROR_INVALID_VALUE,
    );
    let small = rig.managed(8);
    assert_eq!(rig.residency(small / PAGE * PAGE, PAGE, PAGE, PAGE), [NONE]);
}

#[test]
fn device_pinned_mixed_and_freed_ranges_are_refused() {
    let rig = Rig::new();
    let (managed, freed) = (rig.managed(PAGE), rig.managed(PAGE));
    ok!(rig.cuMemFree(freed));
    for (start, size) in [
        (rig.allocate(8), 8),
        (rig.pinned_word().1, 4),
        (managed, 2 * PAGE),
        (managed - PAGE, 2 * PAGE),
        (freed, 8),
        (0, 8),
        (u64::MAX, 8),
    ] {
        rig.was_refused(
            query(&rig, start, [size; 3]),
            "not-unified",
            CUresult::CUDA_ERROR_INVALID_VALUE,
        );
    }
}

#[test]
fn the_call_may_need_a_context_the_kernel_module_and_concurrent_access() {
    let machine = || Machine::gb200().residency_needs_context(false);
    for (machine, expected) in [
        (machine(), None),
        (
            machine().residency_needs_context(true),
            Some(("no-context", 201)),
        ),
        (
            machine().residency_call_works(false),
            Some(("not-supported", 801)),
        ),
        (
            machine().concurrent_managed_access(false),
            Some(("no-concurrent-access", 801)),
        ),
    ] {
        let rig = Rig::on(machine);
        let memory = rig.managed(8);
        ok!(rig.cuCtxSetCurrent(null_mut()));
        let code = query(&rig, memory, [8; 3]);
        match expected {
            None => rig.succeeded(code),
            Some((rule, number)) => rig.was_refused(code, rule, CUresult(number)),
        }
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn a_tebibyte_is_zeroed_moved_and_sampled_without_being_committed() {
    const HALF: u64 = 1 << 39;
    let rig = Rig::on(Machine::h100());
    let memory = rig.managed(2 * HALF);
    ok!(rig.cuMemsetD8Async(memory, 0, 2 * HALF as usize, rig.stream));
    rig.prefetch(memory + HALF, HALF, on_gpu(5));
    assert_eq!(
        rig.residency(memory, 2 * HALF, HALF, 1 << 30),
        [gpu(0), gpu(5)]
    );
    assert_eq!(cpu_read(memory), 0);
}
