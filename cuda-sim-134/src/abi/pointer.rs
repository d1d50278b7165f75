//! What the driver knows about an address.

use std::ffi::c_void;

use cuda_sys_134::{CUdeviceptr, CUmemorytype, CUpointer_attribute as Attribute};

use super::argument::non_null;
use crate::{
    exec::Call,
    model::{
        address::Origin,
        memory::{Backing, Home},
        rule::{self, Outcome},
    },
};

/// # Safety
///
/// `value` must be null, or have room for the attribute's type.
pub(super) unsafe fn attribute(
    call: &mut Call,
    value: *mut c_void,
    attribute: Attribute,
    address: CUdeviceptr,
) -> Outcome {
    let value = non_null(value, "value")?;
    call.may_need_context()?;
    let model = &call.world.model;
    let addresses = &model.process(call.process).addresses;
    let Some((start, region)) = addresses.find(address) else {
        return Err(
            rule::BAD_ARGUMENT.broken(format!("{address:#x} is in no allocation or mapping"))
        );
    };
    let block = match region.backing {
        Backing::Block(block, _) => Some(model.memory.block(block)),
        _ => None,
    };
    let answer = match attribute {
        Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR
        | Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE => {
            // The range of a mapping is the whole of its reservation.
            let reservation = addresses.reservations.range(..=start).next_back();
            let (start, size) = match (&region.origin, reservation) {
                (Origin::Mapped { .. }, Some((start, size))) => (*start, *size),
                _ => (start, region.len),
            };
            let answer = match attribute {
                Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE => size,
                _ => start,
            };
            // SAFETY: the type of both attributes is a 64-bit integer.
            unsafe { value.cast::<u64>().write_unaligned(answer) };
            return Ok(());
        }
        Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => {
            match (&region.origin, block.map(|block| block.home)) {
                (Origin::Pinned { context, .. } | Origin::Managed { context, .. }, _) => {
                    model.contexts[*context].gpu as i32
                }
                (_, Some(Home::Gpu(gpu))) => gpu as i32,
                _ => {
                    let detail = "the simulator lacks the ordinal of a host node's memory";
                    return Err(rule::NOT_SIMULATED.broken(detail));
                }
            }
        }
        Attribute::CU_POINTER_ATTRIBUTE_LOCALITY_DOMAIN_ORDINAL
            if model.machine.driver >= 13040 =>
        {
            block
                .and_then(|block| block.domain)
                .map_or(-1, u32::cast_signed)
        }
        Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED => {
            matches!(region.origin, Origin::Managed { .. }).into()
        }
        Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE => {
            let on_host = matches!(region.origin, Origin::Pinned { .. })
                || block.is_some_and(|block| matches!(block.home, Home::HostNode(_)));
            match on_host {
                true => CUmemorytype::CU_MEMORYTYPE_HOST.0.cast_signed(),
                false => CUmemorytype::CU_MEMORYTYPE_DEVICE.0.cast_signed(),
            }
        }
        Attribute(1..22) => {
            return Err(rule::NOT_SIMULATED.broken(format!("the simulator lacks {attribute:?}")));
        }
        _ => return Err(rule::BAD_ARGUMENT.broken(format!("{attribute:?} is unknown"))),
    };
    // SAFETY: the type of each of these attributes is a 32-bit integer.
    unsafe { value.cast::<i32>().write_unaligned(answer) };
    Ok(())
}
