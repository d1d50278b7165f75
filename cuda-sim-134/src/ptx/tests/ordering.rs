//! Fences: each protocol passes whole, and breaks the right rule with a part missing or wrong.

use super::fixture::{Case, FIRST_LINE, FakeBus, SEEDS, wait};

const PUT: &str = "fabric.try_put.async.shared::cta.mbarrier::complete_tx::16B.mbarrier::report::fabric.relaxed.sys.b128";
const GET: &str = "fabric.try_get.async.shared::cta.mbarrier::complete_tx::bytes.mbarrier::report::fabric.relaxed.sys.b128";
const STORE: &str = "cp.async.bulk.global.shared::cta.bulk_group";
const LOAD: &str = "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes";
const ASYNC: &str = "fence.proxy.async.shared::cta;";
const READ: &str = "ld.u32 %r2, [out+512]; st.u32 [out+1024], %r2;";

fn fence(direction: &str, half: &str) -> String {
    format!("fence.proxy.{direction}.alias.{half}.sys;")
}

/// Block 0 runs `sender` and block 1 `receiver`. Endpoint `own` is global memory, in which the
/// flag is at 0 and the data at 512. The tile starts with a 1.
fn pair(sender: &str, receiver: &str) -> Case {
    Case::new(&format!(
        ".reg .b32 own; .reg .b64 flag, data; mov.u32 own, 9; mov.u64 flag, 0; mov.u64 data, 512;
        mbarrier.init.layout::v1.shared.b64 [bar], 1; st.shared.v4.u32 [tile], {{1, 0, 0, 0}}; {ASYNC}
        mov.u32 %r1, %ctaid.x; setp.ne.u32 %p1, %r1, 0; @%p1 bra receive; {sender} ret;
        receive: {receiver}"
    ))
    .blocks(2)
}

fn poll(order: &str, until: u32) -> String {
    format!("poll: ld.{order}.u32 %r1, [out]; setp.lt.u32 %p1, %r1, {until}; @%p1 bra poll;")
}

fn finish(units: u32, parity: u32) -> String {
    format!(
        "fabric.submit; mbarrier.arrive.expect_tx.relaxed.cta.shared.b64 _, [bar], {units}; {}",
        wait(parity)
    )
}

fn put(to: &str, parity: u32) -> String {
    format!(
        "{PUT} [own, {to}], [tile], 16, [bar]; {}",
        finish(1, parity)
    )
}

#[track_caller]
fn delivers(case: &Case) {
    for bus in case.outcomes() {
        assert_eq!(bus.global[1024], 1);
    }
}

#[track_caller]
fn lacks(case: &Case, rule: &str, text: &str) {
    let fault = case.breaks(rule);
    assert!(fault.detail.contains(text), "{}", fault.detail);
}

#[test]
fn a_flag_between_blocks_needs_a_release_and_an_acquire_that_are_wide_enough() {
    let case = |raise: &str, order: &str, acquire: &str| {
        pair(
            &format!("st.u32 [out+512], 1; {raise} [out], 1;"),
            &format!("{} {acquire} {READ}", poll(order, 1)),
        )
    };
    delivers(&case("st.release.gpu.u32", "acquire.gpu", ""));
    delivers(&case("membar.gl; red.add.u32", "volatile", "membar.gl;"));
    delivers(&case(
        "fence.release.sys; st.relaxed.gpu.u32",
        "relaxed.gpu",
        "fence.acquire.gpu;",
    ));
    case("st.relaxed.gpu.u32", "acquire.gpu", "").breaks("fence-missing");
    case("st.release.gpu.u32", "relaxed.gpu", "").breaks("fence-missing");
    case("st.release.gpu.u32", "relaxed.gpu", "fence.release.gpu;").breaks("fence-missing");
    for narrow in [
        case("st.release.cta.u32", "acquire.gpu", ""),
        case("st.release.gpu.u32", "acquire.cta", ""),
        case("membar.cta; st.relaxed.gpu.u32", "acquire.gpu", ""),
        case("st.release.gpu.u32", "relaxed.gpu", "membar.cta;"),
    ] {
        lacks(&narrow, "scope-too-narrow", "narrower than `.gpu`");
    }
}

#[test]
fn a_plain_race_gives_either_value_and_breaks_no_rule() {
    let late = "st.release.gpu.u32 [out], 1; nanosleep.u32 9; st.u32 [out+512], 1;";
    let receiver = format!("{} nanosleep.u32 9; {READ}", poll("acquire.gpu", 1));
    for case in [pair("st.u32 [out+512], 1;", READ), pair(late, &receiver)] {
        let values: Vec<_> = case.outcomes().iter().map(|bus| bus.global[1024]).collect();
        assert!(values.contains(&0) && values.contains(&1), "{values:?}");
    }
}

#[test]
fn a_counter_passes_on_the_release_of_every_block_that_added_to_it() {
    let case = |release: &str| {
        Case::new(&format!(
            "mov.u32 %r1, %ctaid.x; mad.wide.u32 %rd1, %r1, 256, mine; st.u32 [%rd1+512], 1; bar.sync 0;
            @!first ret; {release} atom.add.u32 %r2, [out], 1; setp.ne.u32 %p1, %r2, 7; @%p1 ret; membar.gl;
            mov.u32 %r3, 0; mov.u64 %rd2, out;
            sum: ld.u32 %r4, [%rd2+512]; add.u32 %r3, %r3, %r4; add.u64 %rd2, %rd2, 4;
            sub.u64 %rd3, %rd2, out; setp.lt.u64 %p1, %rd3, 2048; @%p1 bra sum; st.u32 [out+4], %r3;"
        ))
        .threads(64)
        .blocks(8)
    };
    case("membar.gl;").gives(&[8, 512]);
    case("").breaks("fence-missing");
    case("membar.cta;").breaks("scope-too-narrow");
}

#[test]
fn the_flag_protocol_needs_both_halves_in_the_right_direction() {
    let case = |release: &str, order: &str, acquire: &str| {
        pair(
            &format!("{} {release} {}", put("data", 0), put("flag", 1)),
            &format!("{} {acquire} ld.u32 %r3, [out]; {READ}", poll(order, 1)),
        )
    };
    let [release, acquire] = ["release", "acquire"].map(|half| fence("generic::fabric", half));
    delivers(&case(&release, "relaxed.sys", &acquire));
    for wrong in [
        "",
        "membar.sys;",
        &fence("fabric::generic", "release"),
        &acquire,
    ] {
        lacks(
            &case(wrong, "relaxed.sys", &acquire),
            "proxy-fence-missing",
            &release[..release.len() - 1],
        );
    }
    for wrong in ["", "membar.sys;", &fence("fabric::generic", "acquire")] {
        lacks(
            &case(&release, "relaxed.sys", wrong),
            "proxy-fence-missing",
            "generic::fabric",
        );
    }
    lacks(
        &pair(
            &format!("{} {release} {}", put("data", 0), put("flag", 1)),
            &format!("{} {acquire} {READ}", poll("relaxed.cta", 1)),
        ),
        "scope-too-narrow",
        &format!("a put on line {} of test in block 0,0,0", FIRST_LINE + 2),
    );
}

#[test]
fn a_flag_that_is_sent_with_its_data_orders_nothing() {
    let case = pair(
        &format!(
            "{PUT} [own, data], [tile], 16, [bar]; {} {PUT} [own, flag], [tile], 16, [bar]; {}",
            fence("generic::fabric", "release"),
            finish(2, 0)
        ),
        &format!(
            "{} {} {READ}",
            poll("relaxed.sys", 1),
            fence("generic::fabric", "acquire")
        ),
    );
    for seed in SEEDS {
        match case.run_on(FakeBus::default(), seed) {
            Ok(bus) => assert_eq!(bus.global[1024], 0),
            Err(fault) => assert_eq!(fault.rule, "transfer-not-complete"),
        }
    }
}

#[test]
fn a_thread_needs_both_halves_to_read_its_own_put() {
    let case = |fences: &str| pair(&format!("{} {fences} {READ}", put("data", 0)), "");
    let [release, acquire] = ["release", "acquire"].map(|half| fence("generic::fabric", half));
    delivers(&case(&format!("{release} {acquire}")));
    for wrong in [&release, &acquire, &format!("{acquire} {release}")] {
        case(wrong).breaks("proxy-fence-missing");
    }
}

#[test]
fn a_full_counter_needs_only_the_acquire() {
    let case = |acquire: &str| {
        pair(
            &format!(
                "{PUT}.counted::bytes [own, data, flag], [tile], 512, [bar]; {}",
                finish(32, 0)
            ),
            &format!("{} {acquire} {READ}", poll("relaxed.sys", 512)),
        )
    };
    delivers(&case(&fence("generic::fabric", "acquire")));
    lacks(&case("membar.sys;"), "proxy-fence-missing", "alias.acquire");
}

#[test]
fn a_get_needs_the_fences_of_the_proxy_that_wrote() {
    let get = |parity| {
        format!(
            "{GET} [tile+16], [own, data], 16, [bar]; {} ld.shared.u32 %r2, [tile+16]; st.u32 [out+1024], %r2;",
            finish(16, parity)
        )
    };
    let case = |write: &str, direction: &str| {
        pair(
            &format!(
                "{write} {} st.relaxed.sys.u32 [out], 1;",
                fence(direction, "release")
            ),
            &format!(
                "{} {} {}",
                poll("relaxed.sys", 1),
                fence(direction, "acquire"),
                get(0)
            ),
        )
    };
    let (store, put) = ("st.u32 [out+512], 1;", put("data", 0));
    delivers(&case(store, "fabric::generic"));
    delivers(&case(&put, "fabric::fabric"));
    lacks(
        &case(store, "generic::fabric"),
        "proxy-fence-missing",
        "fabric::generic",
    );
    lacks(
        &case(&put, "generic::fabric"),
        "proxy-fence-missing",
        "fabric::fabric",
    );
    // Within a block, completion is enough.
    delivers(&pair(&format!("{put} {}", get(1)), ""));
}

#[test]
fn a_transfer_needs_a_proxy_fence_after_stores_to_its_shared_memory() {
    let case = |before: &str, after: &str| {
        Case::new(&format!(
            "mov.u32 %r1, tile; mad.lo.u32 %r1, tid, 4, %r1; st.shared.u32 [%r1], 1; {before} bar.sync 0;
            @!first ret; {after} {STORE} [out], [tile], 256; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
        ))
        .threads(64)
    };
    case(ASYNC, "").gives(&[1; 64]);
    case("", ASYNC).gives(&[1; 64]);
    case("", "fence.proxy.async;").gives(&[1; 64]);
    case("", "membar.sys; fence.proxy.async.global;").breaks("proxy-fence-missing");
    let too_soon = case(&format!("@first {ASYNC}"), "");
    lacks(
        &too_soon,
        "proxy-fence-missing",
        &format!("the store on PTX line {FIRST_LINE}"),
    );
}

#[test]
fn a_bulk_load_needs_a_proxy_fence_after_a_store_to_its_source() {
    let case = |fence: &str| {
        let load = format!(
            "st.u32 [out+512], 1; {fence} {LOAD} [tile+16], [out+512], 16, [bar];
            mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16; {}
            ld.shared.u32 %r2, [tile+16]; st.u32 [out+1024], %r2;",
            wait(0)
        );
        pair(&load, "")
    };
    delivers(&case("fence.proxy.async.global;"));
    lacks(&case(ASYNC), "proxy-fence-missing", "async.global");
}

#[test]
fn an_mbarrier_orders_warps_unless_it_is_relaxed() {
    let case = |arrival: &str| {
        Case::new(&format!(
            "@first mbarrier.init.shared.b64 [bar], 1; bar.sync 0; setp.ne.u32 %p1, lane, 0; @%p1 ret;
            @first bra send; {} {READ} ret;
            send: st.u32 [out+512], 1; mbarrier.arrive.{arrival}.cta.shared.b64 _, [bar];",
            wait(0)
        ))
        .threads(64)
    };
    delivers(&case("release"));
    case("relaxed").breaks("fence-missing");
}

#[test]
fn a_wait_is_endless_unless_it_has_a_deadline_or_gives_up() {
    let verdict = |give_up: &str| {
        let body = format!(
            "mov.u64 %rd1, %globaltimer; mov.u32 %r2, 0;
            poll: add.u32 %r2, %r2, 1; {give_up} ld.relaxed.sys.u32 %r1, [out+8];
            setp.eq.u32 %p1, %r1, 0; @%p1 bra poll;"
        );
        let (mut grid, mut bus) = (Case::new(&body).start(0), FakeBus::default());
        while grid.run(&mut bus).unwrap() != crate::ptx::Progress::Waiting {}
        grid.endless_wait(&mut bus)
    };
    let fault = verdict("").unwrap();
    assert_eq!(fault.rule, "deadlock");
    assert!(
        fault.detail.contains("polls address 0x10000008"),
        "{}",
        fault.detail
    );
    let deadline =
        "mov.u64 %rd2, %globaltimer; sub.u64 %rd2, %rd2, %rd1; setp.gt.u64 %p2, %rd2, 90000000000;";
    assert!(verdict(deadline).is_some());
    assert_eq!(verdict(&format!("{deadline} @%p2 st.u32 [out], 1;")), None);
    assert_eq!(verdict("setp.eq.u32 %p2, %r2, 50000; @%p2 ret;"), None);
}

#[test]
fn an_empty_loop_is_a_deadlock() {
    Case::new("ld.u32 %r1, [out]; setp.eq.u32 %p1, %r1, 0; spin: @%p1 bra spin;")
        .breaks("deadlock");
}
