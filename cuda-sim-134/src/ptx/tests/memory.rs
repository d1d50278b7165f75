//! Loads, stores and atomics in each state space.

use super::fixture::{Case, FIRST_LINE};
use crate::ptx::FaultKind;

#[test]
fn narrow_loads_extend_by_their_type() {
    Case::new(
        "st.shared.u32 [tile], 0x8081; ld.shared.s8 %r1, [tile]; ld.shared.v2.u8 {%r2, %r3}, [tile];
        st.global.v4.u32 [out], {%r1, %r2, %r3, 0}; st.global.u8 [out+13], %r1;",
    )
    .gives(&[0xFFFF_FF81, 0x81, 0x80, 0x8100]);
}

#[test]
fn generic_addresses_reach_every_space() {
    let mut case = Case::new(
        ".local .align 4 .b8 stack[8];
        cvta.shared.u64 %rd1, dynamic; st.u32 [%rd1+12], 5; ld.shared.u32 %r1, [dynamic+12];
        st.local.u32 [stack+4], 6; cvta.local.u64 %rd2, stack+8; ld.u32 %r2, [%rd2+-4];
        cvta.to.shared.u64 %rd3, %rd1; ld.shared.u32 %r3, [%rd3+12];
        isspacep.shared %p1, %rd1; isspacep.global %p2, %rd1; selp.u32 %r4, 2, 0, %p1; @%p2 trap;
        cvta.param.u64 %rd4, pointer; ld.u64 %rd5, [%rd4]; st.v4.u32 [%rd5], {%r1, %r2, %r3, %r4};",
    );
    case.launch.dynamic_shared = 16;
    case.gives(&[5, 6, 5, 2]);
}

#[test]
fn local_memory_is_each_threads_own() {
    Case::new(".local .u32 own; st.local.u32 [own], tid; bar.sync 0; ld.local.u32 %r1, [own]; st.u32 [mine], %r1;")
        .threads(4)
        .gives(&[0, 1, 2, 3]);
}

#[test]
fn registers_and_memory_start_as_garbage() {
    let outcomes = Case::new(
        ".local .u32 own; ld.local.u32 %r2, [own]; ld.shared.u32 %r3, [tile]; st.v4.u32 [out], {%r1, %r2, %r3, 0};",
    )
    .outcomes();
    for word in 0..3 {
        assert_ne!(outcomes[0].words(3)[word], outcomes[1].words(3)[word]);
    }
}

#[test]
fn a_lock_made_of_atomics_excludes_other_threads_and_blocks() {
    Case::new(
        "take: atom.acquire.gpu.cas.b32 %r1, [out+4], 0, 1; setp.ne.u32 %p1, %r1, 0; @%p1 bra take;
        ld.u32 %r2, [out]; add.u32 %r2, %r2, 1; st.u32 [out], %r2;
        atom.release.gpu.exch.b32 _, [out+4], 0;",
    )
    .threads(10)
    .blocks(6)
    .gives(&[60, 0]);
}

#[test]
fn a_fault_names_its_kernel_block_thread_and_line() {
    let mut case = Case::new(
        "mov.u32 %r1, %ctaid.y; mov.u32 %r2, %tid.z; mul.lo.u32 %r1, %r1, %r2; setp.eq.u32 %p1, %r1, 2;
        @%p1 ld.global.u32 %r1, [out+8192];",
    );
    (case.launch.grid, case.launch.block) = ([1, 3, 1], [1, 1, 2]);
    let detail = case.breaks("outside-the-bus").detail;
    let place = format!(
        "(kernel test, block 0,2,0, thread 0,0,1, PTX line {})",
        FIRST_LINE + 1
    );
    assert!(detail.ends_with(&place), "{detail}");
}

#[test]
fn an_access_must_be_aligned_to_its_whole_size() {
    let fault =
        Case::new("ld.global.v4.u32 {%r1, %r2, %r3, %r4}, [out+8];").breaks("misaligned-access");
    assert_eq!(fault.kind, FaultKind::MisalignedAddress);
    Case::new("red.shared.add.u32 [tile+2], 1;").breaks("misaligned-access");
}

#[test]
fn an_access_must_stay_inside_its_space() {
    let fault = Case::new("st.shared.u8 [tile+4096], 1;").breaks("shared-out-of-bounds");
    assert_eq!(fault.kind, FaultKind::IllegalAddress);
    Case::new("mov.u32 %r2, 0; ld.shared.u32 %r1, [%r2];").breaks("shared-out-of-bounds");
    Case::new("st.shared.u8 [dynamic], 1;").breaks("shared-out-of-bounds");
    Case::new(".local .u32 own; ld.local.u32 %r1, [own+4];").breaks("local-out-of-bounds");
    Case::new("ld.param.u32 %r1, [pointer+8];").breaks("param-out-of-bounds");
}

#[test]
fn a_generic_address_must_suit_its_instruction() {
    for body in [
        "cvta.param.u64 %rd1, pointer; st.u32 [%rd1], 1;",
        ".local .u32 own; cvta.local.u64 %rd1, own; red.add.u32 [%rd1], 1;",
        "cvta.shared.u64 %rd1, tile; red.v2.f32.add [%rd1], {%r1, %r2};",
        "mbarrier.init.b64 [out], 1;",
    ] {
        Case::new(body).breaks("wrong-state-space");
    }
}
