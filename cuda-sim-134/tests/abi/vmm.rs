//! Reservations, physical handles, mappings and access rights.

use crate::rig::*;

const SECOND: u64 = UNIT as u64;

fn reserve(rig: &Rig, size: usize) -> CUdeviceptr {
    get!(rig.cuMemAddressReserve(_, size, 0, 0, 0))
}

#[test]
fn memory_lives_until_its_handle_and_its_mappings_are_gone() {
    let rig = Rig::new();
    let (free, handle) = (rig.free_memory(), rig.physical(0, UNIT));
    let (first, second) = (rig.map(handle, UNIT, 0), rig.map(handle, UNIT, 0));
    ok!(rig.cuMemRelease(handle));
    rig.write(first, &[1, 2]);
    ok!(rig.cuMemUnmap(first, UNIT));
    assert_eq!(
        (rig.read(second, 2), rig.free_memory()),
        (vec![1, 2], free - UNIT)
    );
    ok!(rig.cuMemUnmap(second, UNIT));
    assert_eq!(rig.free_memory(), free);
    ok!(rig.cuMemAddressFree(first, UNIT));
    ok!(rig.cuMemAddressFree(second, UNIT));
    rig.finish();
}

#[test]
fn an_access_may_span_adjacent_mappings() {
    let rig = Rig::new();
    let (address, far) = (reserve(&rig, 2 * UNIT), rig.physical(1, UNIT));
    ok!(rig.cuMemMap(address, UNIT, 0, rig.physical(0, UNIT), 0));
    ok!(rig.cuMemMap(address + SECOND, UNIT, 0, far, 0));
    ok!(rig.cuMemSetAccess(address, 2 * UNIT, &read_write(0), 1));
    rig.write(address + SECOND - 2, &[1, 2, 3, 4]);
    assert_eq!(rig.read(rig.map(far, UNIT, 0), 2), [3, 4]);
    ok!(rig.cuMemUnmap(address, 2 * UNIT));
}

#[test]
fn sizes_and_addresses_follow_the_granularity() {
    let rig = Rig::on(Machine::gb200().granularity(2 * SECOND));
    let granularity: usize =
        get!(rig.cuMemGetAllocationGranularity(_, &private(0), Default::default()));
    assert_eq!(granularity, 2 * UNIT);
    let (address, handle) = (reserve(&rig, 4 * UNIT), rig.physical(0, 2 * UNIT));
    refused!("misaligned", rig.cuMemCreate(&mut 0, UNIT, &private(0), 0));
    refused!(
        "misaligned",
        rig.cuMemMap(address + SECOND, 2 * UNIT, 0, handle, 0)
    );
    refused!("misaligned", rig.cuMemMap(address, UNIT, 0, handle, 0));
    refused!("misaligned", rig.cuMemAddressReserve(&mut 0, 100, 0, 0, 0));
    refused!(
        "bad-argument",
        rig.cuMemAddressReserve(&mut 0, UNIT, 3, 0, 0)
    );
    refused!(
        "out-of-memory",
        CUDA_ERROR_OUT_OF_MEMORY,
        rig.cuMemAddressReserve(&mut 0, UNIT, 1 << 63, 0, 0)
    );
    let aligned: u64 = get!(rig.cuMemAddressReserve(_, UNIT, GIB, 0, 0));
    assert_eq!(aligned % GIB as u64, 0);
}

#[test]
fn ranges_must_be_the_ones_that_were_reserved_and_mapped() {
    let rig = Rig::new();
    let (address, handle) = (reserve(&rig, 3 * UNIT), rig.physical(0, 2 * UNIT));
    refused!("map-range", rig.cuMemMap(address, 3 * UNIT, 0, handle, 0));
    refused!(
        "map-range",
        rig.cuMemMap(address + 2 * SECOND, 2 * UNIT, 0, handle, 0)
    );
    refused!("map-range", rig.cuMemMap(address, UNIT, UNIT, handle, 0));
    ok!(rig.cuMemMap(address, 2 * UNIT, 0, handle, 0));
    refused!(
        "reservation-in-use",
        rig.cuMemMap(address + SECOND, 2 * UNIT, 0, handle, 0)
    );
    refused!(
        "reservation-in-use",
        rig.cuMemAddressFree(address, 3 * UNIT)
    );
    refused!("map-range", rig.cuMemAddressFree(address, UNIT));
    refused!("map-range", rig.cuMemUnmap(address, UNIT));
    refused!("map-range", rig.cuMemUnmap(rig.allocate(UNIT), UNIT));
    refused!(
        "map-range",
        rig.cuMemSetAccess(address, 3 * UNIT, &read_write(0), 1)
    );
}

#[test]
fn fabric_handles_need_imex() {
    let rig = Rig::on(Machine::gh200());
    refused!(
        "no-imex",
        CUDA_ERROR_NOT_PERMITTED,
        rig.cuMemCreate(&mut 0, UNIT, &shareable(0), 0)
    );
    ok!(rig.cuMemCreate(&mut 0, UNIT, &private(0), 0));
    let windows = CUmemAllocationProp {
        requestedHandleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_WIN32,
        ..private(0)
    };
    refused!(
        "not-supported",
        CUDA_ERROR_NOT_SUPPORTED,
        rig.cuMemCreate(&mut 0, UNIT, &windows, 0)
    );
}

#[test]
fn access_is_granted_only_where_the_topology_allows() {
    for machine in [
        Machine::gb200().cliques(&[1, 2, 2, 2]),
        Machine::gb200().peer_access(false),
    ] {
        let rig = Rig::on(machine);
        let address = rig.map(rig.physical(1, UNIT), UNIT, 1);
        refused!(
            "not-a-peer",
            CUDA_ERROR_INVALID_DEVICE,
            rig.cuMemSetAccess(address, UNIT, &read_write(0), 1)
        );
    }
}

#[test]
fn a_kernel_is_held_to_its_own_gpus_rights() {
    let rig = Rig::new();
    rig.run(
        c"store",
        rig.stream,
        rig.map(rig.physical(1, UNIT), UNIT, 1),
        1,
    );
    rig.faults_on_address("global-no-access");
}

#[test]
fn a_read_does_not_clear_the_way_for_a_write() {
    let rig = Rig::new();
    let address = rig.map(rig.physical(0, UNIT), UNIT, 0);
    rig.write(address, &[0; 4]);
    let read_only = CUmemAccessDesc {
        flags: CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READ,
        ..read_write(0)
    };
    ok!(rig.cuMemSetAccess(address, UNIT, &read_only, 1));
    rig.run(c"sweep", rig.stream, address, 1);
    assert!(
        rig.faults_on_address("global-no-access")
            .contains("write of 4 bytes")
    );
}

#[test]
fn a_new_mapping_starts_with_no_access() {
    let rig = Rig::new();
    let handle = rig.physical(0, UNIT);
    let address = rig.map(handle, UNIT, 0);
    ok!(rig.cuMemUnmap(address, UNIT));
    ok!(rig.cuMemMap(address, UNIT, 0, handle, 0));
    refused!("copy-range", rig.cuMemsetD8Async(address, 0, 1, rig.stream));
}

#[test]
fn unmapping_under_queued_work_is_caught() {
    let rig = Rig::new();
    let (address, pause) = (
        rig.map(rig.physical(0, UNIT), UNIT, 0),
        rig.simulator.pause(),
    );
    rig.run(c"store", rig.stream, address, 1);
    ok!(rig.cuMemUnmap(address, UNIT));
    drop(pause);
    rig.faults_on_address("use-after-free");
}

#[test]
fn a_released_handle_is_stale() {
    let rig = Rig::new();
    let handle = rig.physical(0, UNIT);
    ok!(rig.cuMemRelease(handle));
    undefined!(
        "stale-handle",
        CUDA_ERROR_INVALID_VALUE,
        rig.cuMemRelease(handle)
    );
}
