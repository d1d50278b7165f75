//! `cp.async` without `.bulk`.

use super::fixture::{Case, wait};

const SETUP: &str = "st.v4.u32 [out+64], {1, 2, 3, 4}; st.shared.v4.u32 [tile], {9, 9, 9, 9};";
const SHOW: &str =
    "ld.shared.v4.u32 {%r1, %r2, %r3, %r4}, [tile]; st.v4.u32 [out], {%r1, %r2, %r3, %r4};";

fn copying(body: &str) -> Case {
    Case::new(&format!("{SETUP} {body} {SHOW}"))
}

#[test]
fn a_wait_covers_only_the_older_groups() {
    let copy = |at| {
        format!(
            "cp.async.ca.shared.global [tile+{at}], [out+{}], 4;",
            64 + at
        )
    };
    let commit = "cp.async.commit_group;";
    let copies = format!("{} {commit} {} {commit} {}", copy(0), copy(4), copy(8));
    copying(&format!("{copies} cp.async.wait_group 1;")).gives(&[1, 9, 9, 9]);
    copying(&format!("{copies} cp.async.wait_group 0;")).gives(&[1, 2, 9, 9]);
    copying(&format!("{copies} cp.async.wait_all;")).gives(&[1, 2, 3, 9]);
}

#[test]
fn what_is_not_read_is_zero() {
    let copy = |operands| {
        copying(&format!(
            "cp.async.cg.shared.global [tile], {operands}; cp.async.wait_all;"
        ))
    };
    copy("[out+64], 16, 8").gives(&[1, 2, 0, 0]);
    copy("[out+64], 16, !first").gives(&[1, 2, 3, 4]);
    copy("[out+-1], 16, first").gives(&[0; 4]);
    copy("[out+64], 16, 17").breaks("transfer-size");
    copy("[out+68], 16").breaks("misaligned-access");
    copy("[out+-16], 16").breaks("outside-the-bus");
}

#[test]
fn only_noinc_counts_as_an_arrival() {
    let arrive = |qualifier| {
        copying(&format!(
            "mbarrier.init.shared.b64 [bar], 1; cp.async.cg.shared.global [tile], [out+64], 16;
            cp.async.mbarrier.arrive{qualifier}.shared.b64 [bar]; {}",
            wait(0)
        ))
    };
    arrive(".noinc").gives(&[1, 2, 3, 4]);
    arrive("").breaks("deadlock");
}
