//! Fabric operations: their legal protocols, their failures and their rules.

use std::collections::BTreeSet;

use super::fixture::{Case, FIRST_LINE, FakeBus, SEEDS, module_text, runnable, wait};
use crate::ptx::{LinkError, Place};

const PUT: &str = "fabric.try_put.async.shared::cta.mbarrier::complete_tx::16B.mbarrier::report::fabric.relaxed.sys.b128";
const RED: &str = "fabric.try_red.async.shared::cta.mbarrier::complete_tx::16B.mbarrier::report::fabric.relaxed.sys";
const GET: &str = "fabric.try_get.async.shared::cta.mbarrier::complete_tx::bytes.mbarrier::report::fabric.relaxed.sys.b128";
const SUBMIT: &str = "fabric.submit;";
const WAIT_READS: &str = "fabric.wait.sync_restrict::reads;";

/// A kernel in which `bar` is ready for one arrival, and the tile starts with 256 bytes of 1.
/// A handle is made of registers, so `unicast` and `multicast` hold the ids, and `at32` holds 32.
fn case(body: &str) -> Case {
    case_in("9.4", body)
}

fn case_in(version: &str, body: &str) -> Case {
    let offsets = [0, 8, 16, 32, 64, 96, 128, 240, 256, 512, 8176, 8192]
        .map(|offset| format!("mov.u64 at{offset}, {offset};"))
        .concat();
    let fill: String = (0..32)
        .map(|index| {
            format!(
                "@first st.shared.u64 [tile+{}], 0x0101010101010101;",
                index * 8
            )
        })
        .collect();
    let body = format!(
        ".reg .b32 unicast, multicast; mov.u32 unicast, 7; mov.u32 multicast, 8; \
        .reg .b64 at<9000>; {offsets} {fill} fence.proxy.async; \
        @first mbarrier.init.layout::v1.shared.b64 [bar], 1; bar.sync 0; {body}"
    );
    Case::of(runnable(&module_text(version, "sm_100", &body)).unwrap())
}

fn arrive(units: u32) -> String {
    format!("mbarrier.arrive.expect_tx.relaxed.cta.shared::cta.b64 _, [bar], {units};")
}

/// Submits, arrives, and waits for the first phase.
fn finish(units: u32) -> String {
    format!("{SUBMIT} {} {}", arrive(units), wait(0))
}

fn put(offset: u32, bytes: u32) -> String {
    format!("{PUT} [unicast, at{offset}], [tile], {bytes}, [bar];")
}

/// Checks that under every seed the unicast endpoint is these runs of bytes, and then zeros.
#[track_caller]
fn leaves(case: &Case, runs: &[(usize, u8)]) {
    let mut expected: Vec<u8> = runs
        .iter()
        .flat_map(|&(len, byte)| vec![byte; len])
        .collect();
    expected.resize(1024, 0);
    for bus in case.outcomes() {
        assert_eq!(bus.unicast[..1024], expected);
    }
}

#[test]
fn a_put_counts_sixteen_bytes_a_unit_and_a_get_one() {
    leaves(
        &case(&format!("{} {}", put(32, 256), finish(16))),
        &[(32, 0), (256, 1)],
    );
    case(&format!(
        "{} {} {GET} [tile+512], [unicast, at16], 32, [bar]; fabric.submit.op_restrict::fetching; {} {}
        ld.shared.v2.u32 {{%r1, %r2}}, [tile+520]; ld.shared.u32 %r3, [tile+528]; st.v4.u32 [out], {{%r1, %r2, %r3, 0}};",
        put(0, 32),
        finish(2),
        arrive(32),
        wait(1)
    ))
    .gives(&[0x0101_0101, 0x0101_0101, 0]);
}

#[test]
fn a_mask_selects_the_same_bytes_of_each_block_and_costs_the_same_units() {
    let masked = case(&format!(
        "{PUT}.cp_mask [unicast, at0], [tile], 32, [bar], 0x800E; {}",
        finish(2)
    ));
    leaves(&masked, &[(1, 0), (3, 1), (11, 0), (1, 1)].repeat(2));
}

#[test]
fn different_kinds_of_operation_share_a_phase() {
    let body = format!(
        "{} {RED}.add.u64 [unicast, at64], [tile], 64, [bar]; {RED}.add.u32 [unicast, at96], [tile], 64, [bar];
        {GET} [tile+512], [unicast, at512], 48, [bar]; {SUBMIT} {}",
        put(0, 64),
        finish(4 + 4 + 4 + 48)
    );
    leaves(&case(&body), &[(96, 1), (32, 2), (32, 1)]);
}

#[test]
fn multimem_reaches_the_bus_as_such() {
    let body = format!(
        "{PUT}.multimem [multicast, at0], [tile], 16, [bar]; {RED}.multimem.or.b32 [multicast, at16], [tile], 16, [bar]; {}",
        finish(2)
    );
    for bus in case(&body).outcomes() {
        assert_eq!(bus.multicast[..33], [&[1; 32][..], &[0]].concat());
    }
    case(&format!("{PUT} [multicast, at0], [tile], 16, [bar];")).breaks("outside-the-bus");
}

#[test]
fn batches_may_each_expect_and_arrive_once_at_the_end() {
    let batch = |offset| {
        format!(
            "{} {SUBMIT} mbarrier.expect_tx.shared.b64 [bar], 2;",
            put(offset, 32)
        )
    };
    let body = format!(
        "{} {} mbarrier.arrive.shared.b64 _, [bar]; {}",
        batch(0),
        batch(32),
        wait(0)
    );
    leaves(&case(&body), &[(64, 1)]);
}

#[test]
fn part_of_the_count_may_be_expected_before_the_submit() {
    case(&format!("{GET} [tile], [unicast, at0], 64, [bar]; mbarrier.expect_tx.shared.b64 [bar], 48; {} ld.shared.u32 %r1, [tile]; st.u32 [out], %r1;", finish(16))).gives(&[0]);
}

#[test]
fn other_threads_may_arrive_and_wait_for_the_issuer() {
    let body = format!(
        "@first {} @first {SUBMIT} bar.sync 0; @first exit; setp.eq.u32 %p1, tid, 1; @%p1 {} @%p1 exit; {}",
        put(0, 64),
        arrive(4),
        wait(0)
    );
    leaves(&case(&body).threads(3), &[(64, 1)]);
}

#[test]
fn puts_may_pile_up_on_a_phase_while_their_source_is_reused() {
    let body = format!(
        "mov.u64 %rd1, 0; again: st.shared.u64 [tile], %rd1; fence.proxy.async; {PUT} [unicast, %rd1], [tile], 16, [bar]; {SUBMIT} {WAIT_READS}
        add.u64 %rd1, %rd1, 16; setp.lt.u64 %p1, %rd1, 8192; @%p1 bra again; {}",
        finish(512)
    );
    for bus in case(&body).outcomes() {
        for (offset, block) in (0_u64..).step_by(16).zip(bus.unicast.chunks(16)) {
            assert_eq!(block[..8], offset.to_le_bytes());
        }
    }
}

#[test]
fn a_flag_can_overtake_data_unless_the_data_is_waited_for() {
    let flag_is_last = |bus: &FakeBus| {
        matches!(
            bus.changes.last(),
            Some((Place::Fabric { offset: 512, .. }, _))
        )
    };
    let (data, flag) = (put(0, 256), put(512, 16));
    let careful = format!(
        "{data} {} {flag} {SUBMIT} {} {}",
        finish(16),
        arrive(1),
        wait(1)
    );
    assert!(case(&careful).outcomes().iter().all(flag_is_last));
    let hasty = format!("{data} {SUBMIT} {WAIT_READS} {flag} {}", finish(17));
    assert!(!case(&hasty).outcomes().iter().all(flag_is_last));
}

#[test]
fn a_counter_grows_by_the_bytes_and_never_ahead_of_them() {
    let body = format!(
        "{PUT}.counted::bytes [unicast, at0, at256], [tile], 256, [bar]; {}",
        finish(16)
    );
    for bus in case(&body).outcomes() {
        assert_eq!(bus.unicast[256..264], 256_u64.to_le_bytes());
        assert!(matches!(
            bus.changes.last(),
            Some((Place::Fabric { offset: 256, .. }, 8))
        ));
    }
}

#[test]
fn whether_a_reduction_flushes_subnormals_depends_on_the_seed() {
    let body = format!(
        "st.shared.u32 [tile], 1; fence.proxy.async; {RED}.add.f32 [unicast, at0], [tile], 16, [bar]; {}",
        finish(1)
    );
    let results: BTreeSet<_> = case(&body)
        .outcomes()
        .iter()
        .map(|bus| bus.unicast[0])
        .collect();
    assert_eq!(results, BTreeSet::from([0, 1]));
}

#[test]
fn a_link_error_lands_none_some_or_all_and_is_reported_for_one_phase() {
    let round = |parity: u32| {
        format!(
            "{} {SUBMIT} {} {{ again: mbarrier.try_wait.parity.phase_type::primary.acquire.cta.shared::cta.b64
            %p1|%p2, byte, [bar], {parity}; @!%p1 bra again; }}
            selp.u32 %r1, 1, 0, %p2; cvt.u32.u8 %r2, byte; st.v2.u32 [out+{}], {{%r1, %r2}};",
            put(256 * parity, 256),
            arrive(16),
            8 * parity
        )
    };
    let case = case(&(round(0) + &round(1)));
    for reported in [true, false] {
        let mut landed = BTreeSet::new();
        for seed in SEEDS {
            let bus = case
                .run_on(
                    FakeBus {
                        link_error: Some(LinkError { reported }),
                        ..FakeBus::default()
                    },
                    seed,
                )
                .unwrap();
            let words = bus.words(4);
            assert_eq!((words[0], &words[2..]), (u32::from(reported), &[0, 0][..]));
            assert_eq!(bus.unicast[256..512], [1; 256]);
            landed.insert(bus.unicast[..256].iter().filter(|&&byte| byte == 1).count());
        }
        assert!(
            landed.contains(&0) && landed.contains(&256) == reported && landed.len() > 2,
            "{landed:?}"
        );
    }
}

#[test]
fn a_conditional_phase_does_not_complete_after_an_error() {
    let case = case(&format!(
        "{} {SUBMIT} {} again: mbarrier.try_wait.parity.phase_type::conditional.shared.b64 %p1, [bar], 0; @!%p1 bra again;",
        put(0, 16),
        arrive(1)
    ));
    leaves(&case, &[(16, 1)]);
    let failing = FakeBus {
        link_error: Some(LinkError { reported: true }),
        ..FakeBus::default()
    };
    assert_eq!(case.run_on(failing, 0).unwrap_err().rule, "deadlock");
}

#[test]
fn an_operation_is_whole_aligned_blocks_within_bounds() {
    case(&put(0, 24)).breaks("transfer-size");
    case(&put(0, 0)).breaks("fabric-size-zero");
    case(&put(8, 16)).breaks("transfer-alignment");
    case(&put(8176, 32)).breaks("outside-the-bus");
    case(&format!("{GET} [tile+8], [unicast, at0], 16, [bar];")).breaks("transfer-alignment");
    case(&format!("{GET} [tile+4096], [unicast, at0], 32, [bar];")).breaks("shared-out-of-bounds");
}

#[test]
fn an_operation_needs_an_initialised_v1_barrier() {
    let on_other = format!("{PUT} [unicast, at0], [tile], 16, [other];");
    case(&on_other).breaks("mbarrier-uninitialised");
    case(&format!("mbarrier.init.shared.b64 [other], 1; {on_other}"))
        .breaks("fabric-barrier-layout");
}

#[test]
fn a_counter_is_aligned_bound_and_outside_the_data() {
    let counted = |offset: u32, counter: u32| {
        case(&format!(
            "{RED}.counted::bytes.add.u32 [unicast, at{offset}, at{counter}], [tile], 32, [bar];"
        ))
    };
    counted(0, 128).breaks("fabric-counter-alignment");
    counted(240, 256).breaks("fabric-counter-overlap");
    counted(256, 256).breaks("fabric-counter-overlap");
    counted(0, 8192).breaks("outside-the-bus");
}

#[test]
fn the_last_arrival_must_follow_the_submit() {
    let (put, arrive, wait) = (put(0, 16), arrive(1), wait(0));
    for body in [
        format!("{put} {arrive} {SUBMIT} {wait}"),
        format!("{arrive} {put} {SUBMIT} {wait}"),
        format!("{put} {arrive} {wait}"),
        format!("{put} fabric.submit.op_restrict::fetching; {arrive} {wait}"),
    ] {
        case(&body).breaks("fabric-phase-before-submit");
    }
}

#[test]
fn a_thread_submits_only_its_own_operations() {
    case(&format!(
        "@first {} bar.sync 0; @!first {SUBMIT} bar.sync 0;",
        put(0, 16)
    ))
    .threads(2)
    .breaks("fabric-not-submitted");
}

#[test]
fn one_phase_holds_less_than_a_mebibyte_of_gets() {
    let mut case = case(&format!(
        "mov.u32 %r1, dynamic; again: {GET} [%r1], [unicast, at0], 8192, [bar]; {SUBMIT} add.u32 %r1, %r1, 8192; bra again;"
    ));
    case.launch.dynamic_shared = 1 << 20;
    case.breaks("mbarrier-tx-count");
}

#[test]
fn a_wrong_count_hangs_or_leaves_an_operation_behind() {
    case(&format!("{} {}", put(0, 32), finish(32))).breaks("deadlock");
    let two_puts = case(&format!("{} {} {}", put(0, 16), put(16, 16), finish(1)));
    for seed in SEEDS {
        let rule = two_puts.run_on(FakeBus::default(), seed).unwrap_err().rule;
        assert!(["exit-in-flight", "deadlock"].contains(&rule), "{rule}");
    }
}

#[test]
fn a_source_is_held_until_a_wait_covers_its_operation() {
    let (put, overwrite) = (put(0, 32), "st.shared.u8 [tile+31], 0;");
    case(&format!("{put} {SUBMIT} nanosleep.u32 1000; {overwrite}"))
        .breaks("shared-written-while-read");
    case(&format!("{put} {WAIT_READS} {overwrite}")).breaks("shared-written-while-read");
    case(&format!(
        "@first {put} {SUBMIT} bar.sync 0; @!first {WAIT_READS} @!first {overwrite} bar.sync 0;"
    ))
    .threads(2)
    .breaks("shared-written-while-read");
    leaves(
        &case(&format!("{put} {} {overwrite}", finish(2))),
        &[(32, 1)],
    );
}

#[test]
fn a_wait_with_a_count_covers_all_but_the_newest_submit_groups() {
    const COMMIT: &str = "fabric.submit.commit_group;";
    let all_but = |count: u32| format!("fabric.wait.sync_restrict::read {count};");
    for (submit, wait, overwritten, is_free) in [
        (COMMIT, all_but(0), 16, true),
        (COMMIT, all_but(1), 0, true),
        (COMMIT, all_but(1), 16, false),
        (COMMIT, all_but(2), 0, false),
        (COMMIT, format!("{COMMIT} {}", all_but(1)), 16, true),
        (COMMIT, WAIT_READS.into(), 0, false),
        (SUBMIT, all_but(0), 16, true),
        (SUBMIT, all_but(1), 0, false),
    ] {
        let body = format!(
            "{} {submit} {PUT} [unicast, at16], [tile+16], 16, [bar]; {submit} {wait}
            st.shared.u8 [tile+{overwritten}], 0; {}",
            put(0, 16),
            finish(2)
        );
        match is_free {
            true => leaves(&case_in("9.5", &body), &[(32, 1)]),
            false => drop(case_in("9.5", &body).breaks("shared-written-while-read")),
        }
    }
}

#[test]
fn waiting_for_reads_says_nothing_of_a_get() {
    case(&format!(
        "{GET} [tile], [unicast, at0], 16, [bar]; {SUBMIT} {WAIT_READS} ld.shared.u32 %r1, [tile];"
    ))
    .breaks("shared-used-while-written");
}

#[test]
fn a_barrier_must_outlive_its_operations() {
    let unseen = format!(
        "\n{} {SUBMIT} {} {WAIT_READS} nanosleep.u32 1000;\n",
        put(0, 16),
        arrive(1)
    );
    let detail = case(&unseen).breaks("exit-in-flight").detail;
    assert!(
        detail.ends_with(&format!("PTX line {})", FIRST_LINE + 1)),
        "{detail}"
    );
    case(&format!("{unseen} mbarrier.inval.shared.b64 [bar];"))
        .breaks("mbarrier-invalidated-in-flight");
    leaves(
        &case(&format!(
            "{unseen} {} mbarrier.inval.shared.b64 [bar];",
            wait(0)
        )),
        &[(16, 1)],
    );
}
