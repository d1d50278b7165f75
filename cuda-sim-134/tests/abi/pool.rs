//! Pools and stream-ordered allocation.

use CUmemPool_attribute as Attribute;
use std::ptr::{self, null_mut};

use crate::rig::*;

fn allocate(rig: &Rig, pool: CUmemoryPool, size: usize, stream: CUstream) -> CUdeviceptr {
    get!(rig.cuMemAllocFromPoolAsync(_, size, pool, stream))
}

fn attribute(rig: &Rig, pool: CUmemoryPool, attribute: Attribute) -> usize {
    let mut value = 0_u64;
    ok!(rig.cuMemPoolGetAttribute(pool, attribute, (&raw mut value).cast()));
    value as usize
}

fn set(rig: &Rig, pool: CUmemoryPool, attribute: Attribute, mut value: u64) -> CUresult {
    code!(rig.cuMemPoolSetAttribute(pool, attribute, ptr::from_mut(&mut value).cast()))
}

#[test]
fn work_between_an_allocation_and_its_free_may_use_it() {
    let rig = Rig::new();
    let (pool, result, pause) = (rig.pool(0), rig.allocate(4), rig.simulator.pause());
    let memory = allocate(&rig, pool, 4, rig.stream);
    ok!(rig.cuMemsetD32Async(memory, 9, 1, rig.stream));
    ok!(rig.cuMemcpyDtoDAsync(result, memory, 4, rig.stream));
    ok!(rig.cuMemFreeAsync(memory, rig.stream));
    ok!(rig.cuMemPoolDestroy(pool));
    drop(pause);
    assert_eq!(rig.read_words(result, 1), [9]);
    ok!(rig.cuMemFreeAsync(result, rig.stream));
    ok!(rig.cuStreamSynchronize(rig.stream));
    assert_eq!(rig.free_memory(), 184 * GIB);
    rig.finish();
}

#[test]
fn a_queued_free_makes_room_in_a_full_pool() {
    let rig = Rig::on(Machine::gb200().gpu_memory(4 * UNIT as u64));
    let (pool, _pause) = (rig.pool(0), rig.simulator.pause());
    let memory = allocate(&rig, pool, 3 * UNIT, rig.stream);
    for size in [2 * UNIT, usize::MAX] {
        refused!(
            "out-of-memory",
            CUDA_ERROR_OUT_OF_MEMORY,
            rig.cuMemAllocFromPoolAsync(&mut 0, size, pool, rig.stream)
        );
    }
    ok!(rig.cuMemFreeAsync(memory, rig.stream));
    allocate(&rig, pool, 4 * UNIT, rig.stream);
}

#[test]
fn a_pool_stops_at_its_own_limit() {
    let rig = Rig::new();
    let pool = get!(rig.cuMemPoolCreate(
        _,
        &CUmemPoolProps {
            maxSize: UNIT,
            ..pool_properties(0)
        }
    ));
    allocate(&rig, pool, UNIT, rig.stream);
    refused!(
        "out-of-memory",
        CUDA_ERROR_OUT_OF_MEMORY,
        rig.cuMemAllocFromPoolAsync(&mut 0, 1, pool, rig.stream)
    );
}

#[test]
fn a_pool_keeps_up_to_its_threshold_until_it_is_trimmed() {
    let rig = Rig::new();
    let pool = rig.pool(0);
    let reserved = || attribute(&rig, pool, Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
    rig.succeeded(set(
        &rig,
        pool,
        Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
        2 * UNIT as u64,
    ));
    let memory = allocate(&rig, pool, 3 * UNIT + 1, rig.stream);
    ok!(rig.cuMemPoolTrimTo(pool, 0));
    assert_eq!(reserved(), 4 * UNIT);
    ok!(rig.cuMemFreeAsync(memory, rig.stream));
    ok!(rig.cuStreamSynchronize(rig.stream));
    assert_eq!(reserved(), 2 * UNIT);
    ok!(rig.cuMemPoolTrimTo(pool, 1));
    assert_eq!((reserved(), rig.free_memory()), (UNIT, 184 * GIB - UNIT));

    let high = Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH;
    assert_eq!(attribute(&rig, pool, high), 3 * UNIT + 1);
    rig.was_refused(
        set(&rig, pool, high, 1),
        "bad-argument",
        CUresult::CUDA_ERROR_INVALID_VALUE,
    );
    rig.succeeded(set(&rig, pool, high, 0));
    assert_eq!(attribute(&rig, pool, high), 0);
}

#[test]
fn work_queued_after_the_free_is_a_violation() {
    let rig = Rig::new();
    let (blocked, (_, flag)) = (rig.new_stream(), rig.pinned_word());
    let memory = allocate(&rig, rig.pool(0), 4, blocked);
    ok!(rig.cuStreamSynchronize(blocked));
    rig.run(c"wait", blocked, flag, 1);
    ok!(rig.cuMemFreeAsync(memory, blocked));
    rig.run(c"store", rig.stream, memory, 1);
    rig.faults_on_address("use-after-free");
}

#[test]
fn a_use_or_a_free_that_overtakes_the_allocation_is_a_violation() {
    for free in [false, true] {
        let rig = Rig::new();
        let (blocked, (_, flag)) = (rig.new_stream(), rig.pinned_word());
        rig.run(c"wait", blocked, flag, 1);
        let memory = allocate(&rig, rig.pool(0), 4, blocked);
        match free {
            true => ok!(rig.cuMemFreeAsync(memory, rig.stream)),
            false => rig.run(c"store", rig.stream, memory, 1),
        }
        rig.faults_on_address("use-before-allocation");
    }
}

#[test]
fn a_second_queued_free_is_a_violation() {
    let rig = Rig::new();
    let _pause = rig.simulator.pause();
    let memory = allocate(&rig, rig.pool(0), 4, rig.stream);
    ok!(rig.cuMemFreeAsync(memory, rig.stream));
    undefined!(
        "bad-free",
        CUDA_ERROR_INVALID_VALUE,
        rig.cuMemFreeAsync(memory, rig.stream)
    );
}

#[test]
fn a_peer_needs_to_be_granted_access() {
    let rig = Rig::new();
    let (granted, closed) = (rig.pool(1), rig.pool(1));
    ok!(rig.cuMemPoolSetAccess(granted, &read_write(0), 1));
    rig.run(
        c"store",
        rig.stream,
        allocate(&rig, granted, 4, rig.stream),
        1,
    );
    ok!(rig.cuStreamSynchronize(rig.stream));
    rig.run(
        c"store",
        rig.stream,
        allocate(&rig, closed, 4, rig.stream),
        1,
    );
    rig.faults_on_address("global-no-access");
}

#[test]
fn bad_properties_are_refused() {
    let rig = Rig::on(Machine::gb200().imex(false));
    let fabric = CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_FABRIC;
    refused!(
        "bad-argument",
        rig.cuMemPoolCreate(&mut null_mut(), &CUmemPoolProps::default())
    );
    refused!(
        "bad-device",
        rig.cuMemPoolCreate(&mut null_mut(), &pool_properties(4))
    );
    refused!(
        "no-imex",
        CUDA_ERROR_NOT_PERMITTED,
        rig.cuMemPoolCreate(
            &mut null_mut(),
            &CUmemPoolProps {
                handleTypes: fabric,
                ..pool_properties(0)
            }
        )
    );
}
