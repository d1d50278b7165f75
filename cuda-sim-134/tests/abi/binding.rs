//! Binding memory to an endpoint.

use crate::rig::*;

const ONE: u64 = UNIT as u64;

/// A ready endpoint of four units on GPU 0, and two units of memory for it.
fn setup() -> (Rig, u32, CUmemGenericAllocationHandle) {
    let rig = Rig::new();
    let (id, handle) = (
        rig.endpoint(unicast(0, 4 * UNIT)),
        rig.physical(0, 2 * UNIT),
    );
    (rig, id, handle)
}

#[test]
fn the_documented_lifecycle_leaves_nothing_behind() {
    let (rig, id, handle) = setup();
    ok!(rig.cuLogicalEndpointBindMem(id, 0, 0, handle, 0, 2 * ONE, 0));
    ok!(rig.cuLogicalEndpointUnbind(id, 0, 0, 2 * ONE));
    ok!(rig.cuLogicalEndpointBindMem(id, 0, ONE, handle, ONE, ONE, 0));
    ok!(rig.cuLogicalEndpointDestroy(id));
    ok!(rig.cuLogicalEndpointIdRelease(id, 1));
    ok!(rig.cuMemRelease(handle));
    rig.finish();
}

#[test]
fn binding_needs_a_query_that_reported_ready() {
    let rig = Rig::on(Machine::gb200().unready_queries(0));
    let (id, handle) = (rig.reserve_id(), rig.physical(0, UNIT));
    ok!(rig.cuLogicalEndpointCreate(id, &unicast(0, UNIT)));
    undefined!(
        "endpoint-not-ready",
        CUDA_ERROR_INVALID_VALUE,
        rig.cuLogicalEndpointBindMem(id, 0, 0, handle, 0, ONE, 0)
    );
}

#[test]
fn the_range_is_aligned_and_fits_both_sides() {
    let (rig, id, handle) = setup();
    for (offset, handle_offset, size) in [(256, 0, ONE), (0, 256, ONE), (0, 0, 256)] {
        refused!(
            "misaligned",
            rig.cuLogicalEndpointBindMem(id, 0, offset, handle, handle_offset, size, 0)
        );
    }
    let huge = 0_u64.wrapping_sub(ONE);
    for (offset, handle_offset, size) in [
        (3 * ONE, 0, 2 * ONE),
        (0, ONE, 2 * ONE),
        (huge, 0, ONE),
        (0, huge, ONE),
    ] {
        refused!(
            "bind-range",
            rig.cuLogicalEndpointBindMem(id, 0, offset, handle, handle_offset, size, 0)
        );
    }
    refused!(
        "bad-argument",
        rig.cuLogicalEndpointBindMem(id, 0, 0, handle, 0, ONE, 1)
    );
    ok!(rig.cuLogicalEndpointBindMem(id, 0, ONE, handle, 0, 2 * ONE, 0));
    refused!(
        "bind-overlap",
        rig.cuLogicalEndpointBindMem(id, 0, 0, handle, 0, 2 * ONE, 0)
    );
    refused!(
        "bind-overlap",
        rig.cuLogicalEndpointBindMem(id, 0, 2 * ONE, handle, 0, ONE, 0)
    );
}

#[test]
fn the_memory_is_on_the_owner_or_its_host_node() {
    let (rig, id, _) = setup();
    let on_node = |node| -> CUmemGenericAllocationHandle {
        let mut properties = shareable(node);
        properties.location.type_ = CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA;
        get!(rig.cuMemCreate(_, UNIT, &properties, 0))
    };
    let far = rig.physical(1, UNIT);
    for (gpu, handle) in [(1, far), (0, far), (0, on_node(1))] {
        refused!(
            "bind-device",
            rig.cuLogicalEndpointBindMem(id, gpu, 0, handle, 0, ONE, 0)
        );
    }
    ok!(rig.cuLogicalEndpointBindMem(id, 0, 0, on_node(0), 0, ONE, 0));
}

#[test]
fn only_a_shareable_endpoint_needs_shareable_memory() {
    let (rig, id, _) = setup();
    let handle = get!(rig.cuMemCreate(_, UNIT, &private(0), 0));
    refused!(
        "bind-not-shareable",
        rig.cuLogicalEndpointBindMem(id, 0, 0, handle, 0, ONE, 0)
    );
    let local = rig.endpoint(CUlogicalEndpointProp {
        ipcHandleTypes: 0,
        ..unicast(0, UNIT)
    });
    ok!(rig.cuLogicalEndpointBindMem(local, 0, 0, handle, 0, ONE, 0));
}

#[test]
fn an_import_cannot_be_bound() {
    let (rig, id, handle) = setup();
    let alias = rig.import(rig.export(id));
    rig.await_ready(alias);
    refused!(
        "bind-imported",
        rig.cuLogicalEndpointBindMem(alias, 0, 0, handle, 0, ONE, 0)
    );
}

#[test]
fn an_address_must_be_aligned_and_in_a_mapping_or_a_pool() {
    let (rig, id, handle) = setup();
    let mapped = rig.map(handle, 2 * UNIT, 0);
    let plain = rig.allocate(2 * UNIT).next_multiple_of(ONE);
    refused!(
        "bind-memory-kind",
        rig.cuLogicalEndpointBindAddr(id, 0, 0, as_pointer(plain), ONE, 0)
    );
    refused!(
        "misaligned",
        rig.cuLogicalEndpointBindAddr(id, 0, 0, as_pointer(mapped + 256), ONE, 0)
    );
    refused!(
        "bind-range",
        rig.cuLogicalEndpointBindAddr(id, 0, 0, as_pointer(mapped + ONE), 2 * ONE, 0)
    );
    ok!(rig.cuLogicalEndpointBindAddr(id, 0, 0, as_pointer(mapped + ONE), ONE, 0));
}

#[test]
fn an_unbind_covers_whole_bindings() {
    let (rig, id, handle) = setup();
    ok!(rig.cuLogicalEndpointBindMem(id, 0, 0, handle, 0, 2 * ONE, 0));
    ok!(rig.cuLogicalEndpointBindMem(id, 0, 2 * ONE, handle, 0, ONE, 0));
    for (offset, size) in [(0, ONE), (ONE, 2 * ONE), (0, 4 * ONE), (3 * ONE, ONE)] {
        refused!(
            "unbind-range",
            rig.cuLogicalEndpointUnbind(id, 0, offset, size)
        );
    }
    ok!(rig.cuLogicalEndpointUnbind(id, 0, 0, 3 * ONE));
    ok!(rig.cuMemRelease(handle));
}

#[test]
fn the_last_reference_to_bound_memory_cannot_go() {
    let (rig, id, handle) = setup();
    ok!(rig.cuLogicalEndpointBindMem(id, 0, 0, handle, 0, ONE, 0));
    undefined!(
        "free-bound-memory",
        CUDA_ERROR_INVALID_VALUE,
        rig.cuMemRelease(handle)
    );

    let (rig, id, handle) = setup();
    let mapped = rig.map(handle, 2 * UNIT, 0);
    ok!(rig.cuLogicalEndpointBindMem(id, 0, 0, handle, 0, ONE, 0));
    ok!(rig.cuMemRelease(handle));
    undefined!(
        "free-bound-memory",
        CUDA_ERROR_INVALID_VALUE,
        rig.cuMemUnmap(mapped, 2 * UNIT)
    );
}

#[test]
fn bound_pool_memory_cannot_be_freed() {
    let rig = Rig::new();
    let id = rig.endpoint(CUlogicalEndpointProp {
        ipcHandleTypes: 0,
        ..unicast(0, UNIT)
    });
    let memory: CUdeviceptr =
        get!(rig.cuMemAllocFromPoolAsync(_, 2 * UNIT, rig.pool(0), rig.stream));
    ok!(rig.cuStreamSynchronize(rig.stream));
    ok!(rig.cuLogicalEndpointBindAddr(id, 0, 0, as_pointer(memory.next_multiple_of(ONE)), ONE, 0));
    undefined!(
        "free-bound-memory",
        CUDA_ERROR_INVALID_VALUE,
        rig.cuMemFreeAsync(memory, rig.stream)
    );
}

#[test]
fn whether_destroying_an_own_import_unbinds_is_a_setting() {
    for (unbinds, expected) in [
        (true, CUresult::CUDA_ERROR_INVALID_VALUE),
        (false, CUresult::CUDA_SUCCESS),
    ] {
        let rig = Rig::on(Machine::gb200().destroy_unbinds_aliases(unbinds));
        let id = rig.endpoint(unicast(0, UNIT));
        ok!(rig.cuLogicalEndpointBindMem(id, 0, 0, rig.physical(0, UNIT), 0, ONE, 0));
        ok!(rig.cuLogicalEndpointDestroy(rig.import(rig.export(id))));
        assert_eq!(code!(rig.cuLogicalEndpointUnbind(id, 0, 0, ONE)), expected);
    }
}
