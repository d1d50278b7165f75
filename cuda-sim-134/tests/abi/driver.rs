//! Start-up, error names, and the version rules of `cuGetProcAddress`.

use std::{
    ffi::{CStr, c_char, c_void},
    ptr::{self, null_mut},
};

use crate::rig::*;

const FOUND: u32 = 0;
const NOT_FOUND: u32 = 1;
const TOO_LOW: u32 = 2;

fn look_up(rig: &Rig, name: &CStr, version: i32, flags: u64) -> (*mut c_void, u32) {
    let (mut address, mut status) = (ptr::dangling_mut(), CUdriverProcAddressQueryResult(9));
    ok!(rig.cuGetProcAddress(name.as_ptr(), &mut address, version, flags, &mut status));
    assert_eq!(address.is_null(), status.0 != FOUND);
    (address, status.0)
}

#[test]
fn only_the_version_and_error_names_work_before_init() {
    let rig = Rig::bare(&Simulator::new(&Machine::gb200()).unwrap());
    let version: i32 = get!(rig.cuDriverGetVersion(_));
    assert_eq!(version, 13040);
    ok!(rig.cuGetErrorName(CUresult(1), &mut ptr::null()));
    refused!("bad-argument", rig.cuInit(1));
    refused!(
        "not-initialized",
        CUDA_ERROR_NOT_INITIALIZED,
        rig.cuDeviceGetCount(&mut 0)
    );
    ok!(rig.cuInit(0));
    refused!("null-pointer", rig.cuDeviceGetCount(null_mut()));
}

#[test]
fn a_machine_without_gpus_has_no_device() {
    let rig = Rig::bare(&Simulator::new(&Machine::gb200().gpus(0)).unwrap());
    assert!(matches!(rig.api.init(), Err(LoadError::NoDevice)));
}

#[test]
fn a_cuda_12_driver_is_too_old_for_the_loader() {
    let process = Simulator::new(&Machine::h100().driver(12090))
        .unwrap()
        .process()
        .unwrap();
    // SAFETY: the process outlives the attempt.
    let loaded = unsafe { Api::from_get_proc_address(process.get_proc_address()) };
    assert!(matches!(
        loaded,
        Err(LoadError::TooOld {
            found: Version(12090),
            ..
        })
    ));
}

#[test]
fn known_codes_have_a_name_and_a_description() {
    let rig = Rig::new();
    let mut text: *const c_char = ptr::null();
    // SAFETY: it is called only after a call has stored a static string.
    let read = |text| unsafe { CStr::from_ptr(text) };
    ok!(rig.cuGetErrorName(CUresult(919), &mut text));
    assert_eq!(read(text), c"CUDA_ERROR_FABRIC_NOT_READY");
    ok!(rig.cuGetErrorString(CUresult(2), &mut text));
    assert_eq!(read(text), c"out of memory");
    refused!(
        "bad-argument",
        rig.cuGetErrorName(CUresult(12345), &mut text)
    );
    assert!(text.is_null());
}

#[test]
fn the_version_selects_the_signature() {
    let rig = Rig::new();
    let old = look_up(&rig, c"cuCtxSynchronize", 2000, 0);
    assert_eq!(look_up(&rig, c"cuCtxSynchronize", 12090, 1), old);
    assert_ne!(look_up(&rig, c"cuCtxSynchronize", 13000, 0), old);
    assert_eq!(
        look_up(&rig, c"cuLogicalEndpointCreate", 13020, 0).1,
        TOO_LOW
    );
    for name in [c"cuMemAlloc_v2", c"cuStreamQuery_ptsz", c"cuNothing"] {
        assert_eq!(look_up(&rig, name, 13040, 0).1, NOT_FOUND);
    }
}

#[test]
fn a_version_above_the_drivers_is_refused_with_nothing_written() {
    let rig = Rig::new();
    let (mut address, mut status) = (ptr::dangling_mut(), CUdriverProcAddressQueryResult(9));
    refused!(
        "bad-argument",
        rig.cuGetProcAddress(c"cuInit".as_ptr(), &mut address, 13041, 0, &mut status)
    );
    refused!(
        "bad-argument",
        rig.cuGetProcAddress(c"cuInit".as_ptr(), &mut address, 2000, 4, &mut status)
    );
    assert_eq!((address, status.0), (ptr::dangling_mut(), 9));
}

#[test]
fn the_per_thread_flag_changes_only_functions_that_have_such_a_form() {
    let rig = Rig::new();
    assert_eq!(
        look_up(&rig, c"cuInit", 2000, 2),
        look_up(&rig, c"cuInit", 2000, 1)
    );
    assert_eq!(look_up(&rig, c"cuStreamSynchronize", 2000, 2).1, TOO_LOW);
    assert_ne!(
        look_up(&rig, c"cuStreamSynchronize", 7000, 2),
        look_up(&rig, c"cuStreamSynchronize", 7000, 1)
    );
}

#[test]
fn a_driver_has_exactly_the_functions_of_its_version() {
    for driver in [13000, 13030, 13040] {
        let rig = Rig::on(Machine::gb200().driver(driver));
        for function in FUNCTIONS {
            assert_eq!(
                rig.api.has(function.name),
                function.version.0 <= driver,
                "{}",
                function.name
            );
        }
        let expected = if driver < 13040 { NOT_FOUND } else { FOUND };
        assert_eq!(
            look_up(&rig, c"cuDeviceGetCliqueCount", driver, 0).1,
            expected
        );
    }
}

#[test]
fn a_function_that_is_not_simulated_is_named() {
    let rig = Rig::new();
    assert_eq!(
        code!(rig.cuGraphCreate(&mut null_mut(), 0)),
        CUresult::CUDA_ERROR_NOT_SUPPORTED
    );
    assert!(
        rig.only_violation("not-simulated")
            .contains("cuGraphCreate")
    );
    ok!(rig.cuCtxSynchronize());
}
