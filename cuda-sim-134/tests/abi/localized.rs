//! Memory in a locality domain.

use std::ptr::null_mut;

use crate::rig::*;

const PINNED: CUmemAllocationType = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
const DOMAIN_ORDINAL: CUpointer_attribute =
    CUpointer_attribute::CU_POINTER_ATTRIBUTE_LOCALITY_DOMAIN_ORDINAL;

pub fn in_domain(gpu: i32, domain: i32) -> CUmemLocation {
    CUmemLocation {
        type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN,
        u: CUmemLocation_u {
            id: gpu | domain << 8,
        },
    }
}

fn chunk(gpu: i32, domain: i32) -> CUmemAllocationProp {
    CUmemAllocationProp {
        location: in_domain(gpu, domain),
        ..private(gpu)
    }
}

fn pool(domain: i32) -> CUmemPoolProps {
    CUmemPoolProps {
        location: in_domain(0, domain),
        ..pool_properties(0)
    }
}

fn domain_of(rig: &Rig, address: CUdeviceptr) -> i32 {
    let mut domain = -2;
    ok!(rig.cuPointerGetAttribute((&raw mut domain).cast(), DOMAIN_ORDINAL, address));
    domain
}

#[test]
fn a_pool_and_its_allocations_give_their_domain_unless_it_is_the_only_one() {
    for (domains, asked, expected) in [(2, 1, [6, 1, 0]), (2, 0, [6, 0, 0]), (1, 0, [1, -1, 0])] {
        let rig = Rig::on(Machine::gb200().locality_domains(domains));
        let pool: CUmemoryPool = get!(rig.cuMemPoolCreate(_, &pool(asked)));
        let found = [
            CUmemPool_attribute::CU_MEMPOOL_ATTR_LOCATION_TYPE,
            CUmemPool_attribute::CU_MEMPOOL_ATTR_LOCALITY_DOMAIN_ID,
            CUmemPool_attribute::CU_MEMPOOL_ATTR_LOCATION_ID,
        ]
        .map(|attribute| {
            let mut value = -2;
            ok!(rig.cuMemPoolGetAttribute(pool, attribute, (&raw mut value).cast()));
            value
        });
        assert_eq!(found, expected);
        let address: u64 = get!(rig.cuMemAllocFromPoolAsync(_, 100, pool, rig.stream));
        assert_eq!(domain_of(&rig, address + 99), expected[1]);
        assert_eq!(domain_of(&rig, rig.allocate(1)), -1);
    }
}

#[test]
fn each_domain_has_a_default_pool_that_stays() {
    let rig = Rig::new();
    let pools: [CUmemoryPool; 3] = [0, 1, 0]
        .map(|domain| get!(rig.cuMemGetDefaultMemPool(_, &mut in_domain(0, domain), PINNED)));
    assert!(pools[0] != pools[1] && pools[0] == pools[2]);
    refused!("bad-argument", rig.cuMemPoolDestroy(pools[0]));
    rig.finish();
}

#[test]
fn one_range_holds_chunks_of_both_domains() {
    for unit in [UNIT, 4 * UNIT] {
        let rig = Rig::on(Machine::gb200().localized_granularity(unit as u64));
        let minimum = CUmemAllocationGranularity_flags(0);
        let granularities: [usize; 2] = [chunk(0, 1), private(0)]
            .map(|properties| get!(rig.cuMemGetAllocationGranularity(_, &properties, minimum)));
        assert_eq!(granularities, [unit, UNIT]);
        refused!(
            "misaligned",
            rig.cuMemCreate(&mut 0, unit / 2, &chunk(0, 0), 0)
        );

        let start: u64 = get!(rig.cuMemAddressReserve(_, 2 * unit, unit, 0, 0));
        let middle = start + unit as u64;
        for (domain, address) in [(0, start), (1, middle)] {
            let handle: u64 = get!(rig.cuMemCreate(_, unit, &chunk(0, domain), 0));
            refused!(
                "misaligned",
                rig.cuMemMap(address + unit as u64 / 2, unit, 0, handle, 0)
            );
            ok!(rig.cuMemMap(address, unit, 0, handle, 0));
            ok!(rig.cuMemRelease(handle));
        }
        let by_domain = CUmemAccessDesc {
            location: in_domain(0, 0),
            ..read_write(0)
        };
        refused!(
            "bad-argument",
            rig.cuMemSetAccess(start, 2 * unit, &by_domain, 1)
        );
        ok!(rig.cuMemSetAccess(start, 2 * unit, &read_write(0), 1));
        rig.write(middle - 2, &[1, 2, 3, 4]);
        assert_eq!(rig.read(middle - 2, 4), [1, 2, 3, 4]);
        assert_eq!(
            [middle - 1, middle].map(|address| domain_of(&rig, address)),
            [0, 1]
        );
    }
}

#[test]
fn localized_memory_binds_to_an_endpoint_of_its_gpu() {
    let rig = Rig::new();
    let id = rig.endpoint(CUlogicalEndpointProp {
        ipcHandleTypes: 0,
        ..unicast(1, UNIT)
    });
    let [wrong, right]: [u64; 2] =
        [chunk(0, 1), chunk(1, 0)].map(|properties| get!(rig.cuMemCreate(_, UNIT, &properties, 0)));
    refused!(
        "bind-device",
        rig.cuLogicalEndpointBindMem(id, 1, 0, wrong, 0, UNIT as u64, 0)
    );
    ok!(rig.cuLogicalEndpointBindMem(id, 1, 0, right, 0, UNIT as u64, 0));
}

#[test]
fn a_domain_must_exist_and_cannot_hold_managed_memory() {
    let rig = Rig::new();
    refused!("bad-domain", rig.cuMemCreate(&mut 0, UNIT, &chunk(0, 2), 0));
    refused!("bad-domain", rig.cuMemPoolCreate(&mut null_mut(), &pool(2)));
    let managed = CUmemPoolProps {
        allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_MANAGED,
        ..pool(0)
    };
    refused!(
        "not-localizable",
        CUDA_ERROR_NOT_SUPPORTED,
        rig.cuMemPoolCreate(&mut null_mut(), &managed)
    );
}

#[test]
fn an_older_driver_knows_no_domains() {
    let rig = Rig::on(Machine::gb200().driver(13030));
    refused!(
        "bad-argument",
        rig.cuMemCreate(&mut 0, UNIT, &chunk(0, 0), 0)
    );
    refused!(
        "bad-argument",
        rig.cuMemPoolCreate(&mut null_mut(), &pool(0))
    );
    let (address, mut value) = (rig.allocate(1), 0);
    refused!(
        "bad-argument",
        rig.cuPointerGetAttribute((&raw mut value).cast(), DOMAIN_ORDINAL, address)
    );
    for attribute in [149, 157, 161] {
        refused!(
            "bad-argument",
            rig.cuDeviceGetAttribute(&mut value, CUdevice_attribute(attribute), 0)
        );
    }
}

#[test]
fn rdma_to_a_domain_goes_over_pcie_unless_attribute_161_is_set() {
    let with = |capable, usage| {
        let mut properties = chunk(0, 0);
        properties.allocFlags.gpuDirectRDMACapable = capable;
        properties.allocFlags.usage = usage;
        properties
    };
    let rig = Rig::on(Machine::gb200().localized_rdma(false));
    refused!(
        "localized-rdma",
        rig.cuMemCreate(&mut 0, UNIT, &with(1, 0), 0)
    );
    refused!(
        "bad-argument",
        rig.cuMemCreate(&mut 0, UNIT, &with(0, 4), 0)
    );
    ok!(rig.cuMemCreate(&mut 0, UNIT, &with(1, 4), 0));
    let rig = Rig::on(Machine::gb200().localized_rdma(true));
    ok!(rig.cuMemCreate(&mut 0, UNIT, &with(1, 0), 0));
}
