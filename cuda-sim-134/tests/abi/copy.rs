//! Copies and fills.

use std::{ffi::c_void, ptr, sync::atomic::Ordering};

use crate::rig::*;

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

#[test]
fn bytes_survive_a_trip_through_two_gpus_and_pinned_memory() {
    let data = noise(3 * MIB + 5);
    let size = data.len();
    for seed in 0..4 {
        let rig = Rig::on(Machine::gb200().seed(seed));
        let near = rig.allocate(size + 1) + 1;
        rig.enter(1);
        let far = rig.allocate(size);
        let pinned: *mut c_void = get!(rig.cuMemHostAlloc(_, size + 3, 0));
        let pinned = pinned.wrapping_byte_add(3);
        let mut back = vec![0_u8; size];
        ok!(rig.cuMemcpyHtoD(near, data.as_ptr().cast(), size));
        ok!(rig.cuMemcpyDtoH(pinned, near, size));
        ok!(rig.cuMemsetD8Async(far, 0, size, ptr::null_mut()));
        ok!(rig.cuMemcpyHtoD(far, pinned, size));
        ok!(rig.cuMemcpyDtoD(near, far, size));
        ok!(rig.cuMemcpyDtoH(back.as_mut_ptr().cast(), near, size));
        assert!(back == data);
    }
}

#[test]
fn an_asynchronous_upload_reads_its_source_late() {
    let rig = Rig::new();
    let (memory, pause) = (rig.allocate(4), rig.simulator.pause());
    let source = std::sync::atomic::AtomicU32::new(1);
    ok!(rig.cuMemcpyHtoDAsync(memory, source.as_ptr().cast(), 4, rig.stream));
    source.store(2, Ordering::Release);
    drop(pause);
    assert_eq!(rig.read_words(memory, 1), [2]);
}

#[test]
fn a_synchronous_upload_returns_once_its_source_is_staged() {
    let rig = Rig::new();
    let (memory, pause) = (rig.allocate(4), rig.simulator.pause());
    let mut source = [1_u8; 4];
    ok!(rig.cuMemcpyHtoD(memory, source.as_ptr().cast(), 4));
    source.fill(2);
    assert_eq!(
        code!(rig.cuStreamQuery(ptr::null_mut())),
        CUresult::CUDA_ERROR_NOT_READY
    );
    drop(pause);
    ok!(rig.cuMemcpyDtoH(source.as_mut_ptr().cast(), memory, 4));
    assert_eq!(source, [1; 4]);
}

#[test]
fn fills_have_their_elements_width_and_alignment() {
    let rig = Rig::new();
    let memory = rig.allocate(12);
    ok!(rig.cuMemsetD32Async(memory, 0x0403_0201, 3, rig.stream));
    ok!(rig.cuMemsetD16Async(memory + 2, 0x0605, 2, rig.stream));
    ok!(rig.cuMemsetD8Async(memory + 9, 7, 2, rig.stream));
    assert_eq!(rig.read(memory, 12), [1, 2, 5, 6, 5, 6, 3, 4, 1, 7, 7, 4]);
    refused!(
        "misaligned",
        rig.cuMemsetD32Async(memory + 2, 0, 1, rig.stream)
    );
}

#[test]
fn a_range_is_checked_to_the_byte() {
    let rig = Rig::new();
    let (memory, mut host) = (rig.allocate(10), [0_u8; 11]);
    let host = host.as_mut_ptr().cast::<c_void>();
    refused!("copy-range", rig.cuMemcpyHtoD(memory, host, 11));
    refused!(
        "copy-range",
        rig.cuMemcpyDtoHAsync(host, memory - 1, 2, rig.stream)
    );
    refused!(
        "copy-range",
        rig.cuMemcpyDtoH(as_pointer(memory), memory + 5, 1)
    );
    refused!(
        "copy-range",
        rig.cuMemsetD32Async(memory, 0, usize::MAX, rig.stream)
    );
    refused!("copy-range", rig.cuMemcpyDtoD(memory, u64::MAX, usize::MAX));
    refused!("null-pointer", rig.cuMemcpyHtoD(memory, ptr::null(), 1));
    ok!(rig.cuMemcpyHtoD(0, ptr::null(), 0));
}

#[test]
fn an_overlapping_copy_is_a_violation() {
    let rig = Rig::new();
    let memory = rig.allocate(32);
    ok!(rig.cuMemcpyDtoDAsync(memory + 16, memory, 16, rig.stream));
    undefined!(
        "copy-overlap",
        CUDA_ERROR_INVALID_VALUE,
        rig.cuMemcpyDtoDAsync(memory + 15, memory, 16, rig.stream)
    );
}

#[test]
fn a_copy_of_freed_memory_is_caught_whenever_it_was_queued() {
    let rig = Rig::new();
    let (from, to, pause) = (rig.allocate(8), rig.allocate(8), rig.simulator.pause());
    ok!(rig.cuMemcpyDtoDAsync(to, from, 8, rig.stream));
    ok!(rig.cuMemFree(from));
    drop(pause);
    rig.faults_on_address("use-after-free");

    let rig = Rig::new();
    let (from, to) = (rig.allocate(8), rig.allocate(8));
    ok!(rig.cuMemFree(from));
    undefined!(
        "use-after-free",
        CUDA_ERROR_INVALID_VALUE,
        rig.cuMemcpyDtoD(to, from, 8)
    );
}
