//! The mbarrier object, apart from transfers.

use super::fixture::{Case, wait};

const INIT: &str = "mbarrier.init.shared.b64 [bar], 1;";
const ARRIVE: &str = "mbarrier.arrive.shared.b64 _, [bar];";

#[test]
fn phases_order_the_threads_round_after_round() {
    Case::new(
        "cvta.shared.u64 %rd1, bar; @first mbarrier.init.b64 [%rd1], 40; bar.sync 0; mov.u32 %r1, 0;
        round: add.u32 %r1, %r1, 40; red.add.u32 [out], 1; mbarrier.arrive.release.cta.b64 %rd2, [%rd1];
        again: mbarrier.test_wait.acquire.cta.b64 %p1, [%rd1], %rd2; @!%p1 bra again;
        ld.u32 %r2, [out]; setp.lt.u32 %p2, %r2, %r1; @%p2 trap;
        setp.lt.u32 %p3, %r1, 200; @%p3 bra round;",
    )
    .threads(40)
    .gives(&[200]);
}

#[test]
fn a_single_try_wait_may_fail_although_the_phase_will_complete() {
    let outcomes = Case::new(&format!(
        "@first {INIT} bar.sync 0; @first {ARRIVE} @first exit;
        mbarrier.try_wait.parity.shared.b64 %p1, [bar], 0, 1000000; @%p1 st.u32 [out], 1;"
    ))
    .threads(2)
    .outcomes();
    for result in [0, 1] {
        assert!(outcomes.iter().any(|bus| bus.words(1) == [result]));
    }
}

#[test]
fn a_phase_needs_its_arrivals_and_a_tx_count_of_zero() {
    let probe = |word: u32| {
        format!(
            "mbarrier.test_wait.parity.shared.b64 %p1, [bar], 0; @%p1 st.u32 [out+{}], 1;",
            word * 4
        )
    };
    Case::new(&format!(
        "mbarrier.init.shared.b64 [bar], 3; mbarrier.complete_tx.shared.b64 [bar], 5;
        mbarrier.arrive.noComplete.shared.b64 %rd1, [bar], 2; {}
        mbarrier.arrive.expect_tx.shared.b64 _, [bar], 2; {} mbarrier.expect_tx.shared.b64 [bar], 3; {}",
        probe(0),
        probe(1),
        probe(2)
    ))
    .gives(&[0, 0, 1]);
}

#[test]
fn a_dropped_arrival_is_not_expected_again() {
    Case::new(&format!(
        "mbarrier.init.shared.b64 [bar], 2; mbarrier.arrive_drop.shared.b64 _, [bar];
        {ARRIVE} {} {ARRIVE} {} st.u32 [out], 1;",
        wait(0),
        wait(1)
    ))
    .gives(&[1]);
}

#[test]
fn a_barrier_is_usable_only_between_init_and_inval() {
    Case::new(ARRIVE).breaks("mbarrier-uninitialised");
    Case::new(&format!(
        "{INIT} mbarrier.inval.shared.b64 [bar]; {}",
        wait(0)
    ))
    .breaks("mbarrier-uninitialised");
    Case::new("mbarrier.init.shared.b64 [tile+4], 1;").breaks("misaligned-access");
    Case::new("mbarrier.init.shared.b64 [tile+4096], 1;").breaks("shared-out-of-bounds");
}

#[test]
fn a_barriers_memory_is_its_own_until_inval() {
    for reuse in [
        INIT,
        "st.shared.u8 [bar+7], 0;",
        "ld.shared.u64 %rd1, [bar];",
    ] {
        Case::new(&format!("{INIT} {reuse}")).breaks("mbarrier-overwritten");
        Case::new(&format!(
            "{INIT} st.shared.u64 [other], 0; mbarrier.inval.shared.b64 [bar]; {reuse}"
        ))
        .outcomes();
    }
}

#[test]
fn arrival_counts_have_limits() {
    let init = |layout, count| {
        Case::new(&format!(
            "mov.u32 %r1, {count}; mbarrier.init.layout::{layout}.shared.b64 [bar], %r1;"
        ))
    };
    for (layout, max) in [("v0", (1 << 20) - 1), ("v1", 511)] {
        init(layout, max).outcomes();
        init(layout, max + 1).breaks("mbarrier-arrival-count");
        init(layout, 0).breaks("mbarrier-arrival-count");
    }
    for arrivals in [
        "mbarrier.arrive.shared.b64 _, [bar], 2;",
        "mbarrier.arrive.expect_tx.shared.b64 _, [bar], 1; mbarrier.arrive.shared.b64 _, [bar];",
        "mbarrier.arrive.noComplete.shared.b64 _, [bar], 1;",
        "mbarrier.arrive_drop.shared.b64 _, [bar];",
    ] {
        Case::new(&format!("{INIT} {arrivals}")).breaks("mbarrier-arrival-count");
    }
}

#[test]
fn the_tx_count_has_limits_both_ways() {
    for op in ["expect_tx", "complete_tx"] {
        let to_the_limit = format!("{INIT} mbarrier.{op}.shared.b64 [bar], 1048575;");
        Case::new(&to_the_limit).outcomes();
        Case::new(&format!(
            "{to_the_limit} mbarrier.{op}.shared.b64 [bar], 1;"
        ))
        .breaks("mbarrier-tx-count");
    }
}

#[test]
fn a_phase_must_be_seen_before_the_next_arrival() {
    Case::new(&format!("{INIT} {ARRIVE} {ARRIVE}")).breaks("mbarrier-phase-unseen");
}

#[test]
fn a_state_is_good_for_one_phase_after_its_own() {
    Case::new(&format!(
        "{INIT} mbarrier.arrive.shared.b64 %rd1, [bar]; {} {ARRIVE} mbarrier.test_wait.shared.b64 %p1, [bar], %rd1;",
        wait(0)
    ))
    .breaks("mbarrier-stale-state");
}

#[test]
fn waiting_for_a_phase_that_nobody_completes_is_a_deadlock() {
    let start = format!("@first {INIT} bar.sync 0;");
    let fault = Case::new(&format!(
        "{start} @!first bra meet; {} meet: bar.sync 0;",
        wait(0)
    ))
    .threads(40)
    .breaks("deadlock");
    assert!(
        fault.detail.contains("1 arrivals pending"),
        "{}",
        fault.detail
    );
    Case::new(&format!(
        "{start} again: mbarrier.try_wait.parity.shared.b64 %p1, [bar], 0;
        mov.u64 %rd1, %globaltimer; nanosleep.u32 100; @!%p1 bra again;"
    ))
    .threads(40)
    .breaks("deadlock");
}

#[test]
fn a_long_wait_for_a_sleeping_thread_is_no_deadlock() {
    Case::new(&format!(
        "@first {INIT} bar.sync 0; @first bra sleep; {} st.u32 [out], 1; ret;
        sleep: mov.u64 %rd1, %globaltimer; setp.lt.u64 %p1, %rd1, 5000000; @%p1 bra sleep; {ARRIVE}",
        wait(0)
    ))
    .threads(2)
    .gives(&[1]);
}
