//! The rules of `fabric.try_pullred`.

use super::fixture::{Case, module_text, parse};
use crate::ptx::Module;

const PULL: &str = "fabric.try_pullred.async.multimem.shared::cta.mbarrier::complete_tx::bytes\
    .mbarrier::report::fabric.relaxed.sys.add.u32.sync [tile], [%r1, %rd1], 64, [bar], 0xFFFFFFFF;";

/// A warp that does `before`, the pull-reduction and `after`. Lane 0 then waits, and stores a word
/// of the result plus 1.
fn warp(before: &str, after: &str) -> Case {
    let body = format!(
        "mov.u32 %r1, 8; mov.u64 %rd1, 0; setp.eq.u32 %p1, lane, 5;
        @first mbarrier.init.layout::v1.shared.b64 [bar], 1; bar.warp.sync -1;
        {before} {PULL} {after}
        bar.warp.sync -1; @!first ret;
        mbarrier.arrive.expect_tx.shared.b64 _, [bar], 64;
        AGAIN: mbarrier.try_wait.parity.shared.b64 %p2, [bar], 0; @!%p2 bra AGAIN;
        ld.shared.u32 %r2, [tile+60]; add.u32 %r2, %r2, 1; st.global.u32 [out], %r2;"
    );
    Case::new(&body).threads(32)
}

#[test]
fn one_lane_or_all_may_submit() {
    for submit in [
        "fabric.submit;",
        "@first fabric.submit;",
        "@%p1 fabric.submit.op_restrict::fetching;",
    ] {
        warp("", submit).gives(&[1]);
    }
}

#[test]
fn some_lane_must_submit() {
    warp("", "").breaks("fabric-phase-before-submit");
    warp("", "ret;").breaks("fabric-not-submitted");
}

#[test]
fn all_lanes_must_exist_and_take_part() {
    warp("", "fabric.submit;")
        .threads(31)
        .breaks("fabric-pull-lanes");
    warp("@%p1 ret;", "fabric.submit;").breaks("fabric-pull-lanes");
}

#[test]
fn the_lanes_must_agree() {
    let fault = warp("@%p1 mov.u64 %rd1, 16;", "fabric.submit;").breaks("fabric-pull-operands");
    assert!(fault.detail.contains("0 and 5"), "{}", fault.detail);
}

#[test]
fn the_result_may_not_be_read_before_the_wait() {
    warp("", "fabric.submit; ld.shared.u32 %r2, [tile];").breaks("shared-used-while-written");
}

#[test]
fn forms_that_ptx_lacks_are_refused() {
    for (from, to) in [
        ("0xFFFFFFFF", "0xFFFF"),
        ("u32", "f64"),
        ("u32", "s32"),
        (".multimem", ""),
        (".sync", ""),
    ] {
        assert!(parse(&PULL.replace(from, to)).is_err(), "{from} as {to}");
    }
}

#[test]
fn f32_accumulation_needs_a_half_type_and_a_target_with_a_suffix() {
    for (target, ty, loads) in [
        ("sm_100f", "f16", true),
        ("sm_103a", "bf16", true),
        ("sm_100", "f16", false),
        ("sm_100f", "f32", false),
    ] {
        let text = module_text(
            "9.3",
            target,
            &PULL.replace("u32", &format!("acc::f32.{ty}")),
        );
        assert_eq!(Module::parse(&text).is_ok(), loads, "{target} {ty}");
    }
}
