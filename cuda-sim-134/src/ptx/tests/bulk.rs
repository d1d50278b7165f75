//! Bulk copies between global and shared memory.

use super::fixture::{Case, FakeBus, GLOBAL, SEEDS, wait};
use crate::ptx::Place;

const LOAD: &str = "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes";
const STORE: &str = "cp.async.bulk.global.shared::cta.bulk_group";
const COMMIT: &str = "cp.async.bulk.commit_group;";
const DRAIN: &str = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";

/// Starts to load the first KiB of global memory into the tile.
fn load() -> String {
    format!(
        "mbarrier.init.shared.b64 [bar], 1; mbarrier.arrive.expect_tx.shared.b64 _, [bar], 1024; {LOAD} [tile], [out], 1024, [bar];"
    )
}

#[test]
fn a_load_and_a_store_copy_in_pieces_and_out_of_order() {
    let case = Case::new(&format!(
        "{} {} {STORE} [out+1024], [tile], 1024; {DRAIN}",
        load(),
        wait(0)
    ));
    let data: Vec<u8> = (0..1024).map(|index| (index % 251) as u8).collect();
    let mut was_out_of_order = false;
    for seed in SEEDS {
        let mut bus = FakeBus::default();
        bus.global[..1024].copy_from_slice(&data);
        let bus = case.run_on(bus, seed).unwrap();
        assert_eq!(bus.global[1024..2049], [&data[..], &[0]].concat());
        was_out_of_order |= bus.changes[0].0 != Place::Global(GLOBAL + 1024);
    }
    assert!(was_out_of_order);
}

#[test]
fn waiting_for_reads_frees_the_source_and_promises_no_delivery() {
    let case = |wait_group| {
        Case::new(&format!(
            "st.shared.u32 [tile], 5; fence.proxy.async; {STORE} [out+16], [tile], 16; {COMMIT} cp.async.bulk.{wait_group} 0;
            st.shared.u32 [tile], 6; ld.u32 %r1, [out+16]; st.u32 [out], %r1;"
        ))
    };
    case("wait_group").gives(&[5, 0, 0, 0, 5]);
    let hasty = case("wait_group.read");
    let mut stale = 0;
    for seed in SEEDS {
        match hasty.run_on(FakeBus::default(), seed) {
            Ok(bus) => {
                assert_eq!(bus.words(5), [0, 0, 0, 0, 5]);
                stale += 1;
            }
            Err(fault) => assert_eq!(fault.rule, "transfer-not-complete"),
        }
    }
    assert!(stale > 0);
}

#[test]
fn a_wait_covers_only_older_groups_that_were_committed() {
    let two_groups =
        format!("{STORE} [out], [tile], 16; {COMMIT} {STORE} [out+16], [tile+16], 16;");
    for wait in [
        format!("{COMMIT} cp.async.bulk.wait_group.read 1;"),
        "cp.async.bulk.wait_group 0;".to_owned(),
    ] {
        Case::new(&format!(
            "{two_groups} {wait} st.shared.u32 [tile+12], 0; {DRAIN}"
        ))
        .outcomes();
        Case::new(&format!(
            "{two_groups} {wait} st.shared.u32 [tile+16], 0; {DRAIN}"
        ))
        .breaks("shared-written-while-read");
    }
}

#[test]
fn a_store_can_be_masked_or_reduce() {
    Case::new(&format!(
        "st.shared.v4.u32 [tile], {{0x01020304, 2, 3, 4}}; fence.proxy.async; {STORE}.cp_mask [out], [tile], 16, 0xF006; {DRAIN}
        cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [out], [tile], 16; {DRAIN}"
    ))
    .gives(&[0x0104_0604, 2, 3, 8]);
}

#[test]
fn a_destination_is_out_of_use_until_its_phase_is_seen() {
    for too_soon in [
        "ld.shared.u8 %r1, [tile+1023];",
        "st.shared.u32 [tile], 0;",
        &format!("{STORE} [out], [tile+512], 16;"),
        &format!("{LOAD} [tile+16], [out], 16, [bar];"),
    ] {
        Case::new(&format!(
            "{} nanosleep.u32 1000; {too_soon} {}",
            load(),
            wait(0)
        ))
        .breaks("shared-used-while-written");
    }
    Case::new(&format!(
        "{} st.shared.u32 [tile+1024], 0; {}",
        load(),
        wait(0)
    ))
    .outcomes();
}

#[test]
fn a_source_may_be_read_but_not_loaded_into() {
    let store = format!("{STORE} [out], [tile], 64;");
    Case::new(&format!(
        "{store} {store} ld.shared.u32 %r1, [tile]; {DRAIN}"
    ))
    .outcomes();
    let fault = Case::new(&format!("{store} {}", load())).breaks("shared-written-while-read");
    assert!(
        fault.detail.contains("the bulk store of 64 bytes"),
        "{}",
        fault.detail
    );
}

#[test]
fn a_copy_is_whole_aligned_blocks_within_bounds() {
    let store = |operands| Case::new(&format!("mov.u32 %r1, 24; {STORE} {operands}; {DRAIN}"));
    store("[out], [tile], 0").gives(&[0]);
    store("[out], [tile], %r1").breaks("transfer-size");
    store("[out+8], [tile], 16").breaks("transfer-alignment");
    store("[out], [tile+4], 16").breaks("transfer-alignment");
    store("[out], [tile+4080], 32").breaks("shared-out-of-bounds");
    store("[out+8176], [tile], 32").breaks("outside-the-bus");
    Case::new(&format!(
        "mbarrier.init.shared.b64 [tile+8], 1; {LOAD} [tile], [out], 16, [tile+8];"
    ))
    .breaks("mbarrier-overwritten");
}

#[test]
fn a_block_must_not_exit_under_a_copy() {
    Case::new(&format!("{} nanosleep.u32 1000;", load())).breaks("exit-in-flight");
    Case::new(&format!("{STORE} [out], [tile], 16; {COMMIT}")).breaks("exit-in-flight");
}

#[test]
fn a_block_cannot_pile_up_transfers_for_ever() {
    let case = Case::new(
        "again: cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [out], [tile], 16; bra again;",
    );
    assert_eq!(
        case.run_on(FakeBus::default(), 0).unwrap_err().rule,
        "transfer-limit"
    );
}
