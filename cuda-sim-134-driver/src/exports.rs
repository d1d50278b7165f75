//! The library's symbols. Each passes its arguments on to the simulator.

use std::ffi::{c_char, c_void};
use std::mem;

use cuda_sys_134::*;

macro_rules! export {
    ($row:literal, $symbol:ident, $name:ident($($parameter:ident: $type:ty),* $(,)?)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol($($parameter: $type),*) -> CUresult {
            match crate::entry_point($row) {
                // SAFETY: the simulator gave this address for this function, at the version that
                // has this signature. The caller answers for the arguments.
                Ok(address) => unsafe {
                    mem::transmute::<*mut c_void, pfn::$name>(address)($($parameter),*)
                },
                Err(code) => code,
            }
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

/// The form from before CUDA 12, which has no status and so fails for an unknown name.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetProcAddress(
    symbol: *const c_char,
    address: *mut *mut c_void,
    version: i32,
    flags: u64,
) -> CUresult {
    let mut status = CUdriverProcAddressQueryResult::default();
    // SAFETY: the caller answers for its pointers, and the status outlives the call.
    let code = unsafe { cuGetProcAddress_v2(symbol, address, version, flags, &mut status) };
    let found = status == CUdriverProcAddressQueryResult::CU_GET_PROC_ADDRESS_SUCCESS;
    match code {
        CUresult::CUDA_SUCCESS if !found => CUresult::CUDA_ERROR_NOT_FOUND,
        _ => code,
    }
}
