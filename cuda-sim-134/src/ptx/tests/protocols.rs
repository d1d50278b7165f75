//! The ordering checks on whole protocols, as ordinary CUDA programs write them.

use super::fixture::{Case, FakeBus, GLOBAL, wait};
use crate::ptx::{Module, Progress};

const ATOM: &str = "fabric.try_atom.async.shared::cta.mbarrier::complete_tx::16B.mbarrier::report::fabric.relaxed.sys";

/// Checks one word under a few seeds, since these grids are large.
#[track_caller]
fn leaves(case: &Case, index: usize, word: u32) {
    for seed in 0..4 {
        let bus = case.run_on(FakeBus::default(), seed).unwrap();
        assert_eq!(bus.words(index + 1)[index], word);
    }
}

#[test]
fn a_lock_orders_more_writers_than_a_clock_holds() {
    let case = |lock: &str, acquire: &str, unlock: &str| {
        Case::new(&format!(
            "spin: {lock}.cas.b32 %r1, [out], 0, 1; setp.ne.u32 %p1, %r1, 0; @%p1 bra spin; {acquire}
            ld.u32 %r2, [out+4]; add.u32 %r2, %r2, 1; st.u32 [out+4], %r2; {unlock}"
        ))
        .blocks(300)
    };
    let exchange = "atom.exch.b32 %r1, [out], 0;";
    let fenced = format!("membar.gl; {exchange}");
    let release = "st.release.gpu.u32 [out], 0;";
    leaves(&case("atom", "membar.gl;", &fenced), 1, 300);
    leaves(&case("atom.acquire.gpu", "", release), 1, 300);
    case("atom", "", &fenced).breaks("fence-missing");
    case("atom", "membar.gl;", exchange).breaks("fence-missing");
}

#[test]
fn a_look_back_chain_orders_every_earlier_tile() {
    // Each tile waits for the one before it, and then reads one from far back.
    let case = Case::new(
        "atom.add.u32 %r1, [out], 1; mad.wide.u32 %rd1, %r1, 8, out; mov.u32 %r2, 0;
        setp.eq.u32 %p1, %r1, 0; @%p1 bra publish;
        look: ld.relaxed.gpu.u32 %r3, [%rd1+8]; setp.eq.u32 %p1, %r3, 0; @%p1 bra look; fence.acq_rel.gpu;
        shr.u32 %r3, %r1, 1; mad.wide.u32 %rd2, %r3, 8, out; ld.u32 %r2, [%rd2+20];
        publish: add.u32 %r2, %r2, 1; st.u32 [%rd1+20], %r2; st.release.gpu.u32 [%rd1+16], 1;",
    );
    leaves(&case.blocks(257), 5 + 2 * 256, 10);
}

#[test]
fn a_grid_barrier_orders_round_after_round() {
    let case = |arrive: &str| {
        let sync = format!(
            "{{ bar.sync 0; add.u32 %r5, %r5, 4; @!first bra met; {arrive}.add.u32 %r6, [out], 1;
            spin: ld.acquire.gpu.u32 %r6, [out]; setp.lt.u32 %p1, %r6, %r5; @%p1 bra spin; met: bar.sync 0; }}"
        );
        Case::new(&format!(
            "mov.u32 %r1, %ctaid.x; mad.wide.u32 %rd1, %r1, 256, mine; xor.b32 %r1, %r1, 1;
            mad.wide.u32 %rd2, %r1, 256, mine; mov.u32 %r2, 0; mov.u32 %r5, 0;
            round: add.u32 %r2, %r2, 1; st.u32 [%rd1+4], %r2; {sync} ld.u32 %r2, [%rd2+4]; {sync}
            setp.lt.u32 %p1, %r5, 24; @%p1 bra round;"
        ))
        .threads(64)
        .blocks(4)
    };
    leaves(&case("atom.release.gpu"), 1, 3);
    case("atom.relaxed.gpu").breaks("fence-missing");
}

#[test]
fn named_barriers_order_a_ring_between_warps() {
    let case = Case::new(
        "mov.u32 %r1, 0; mov.u32 %r3, 0; setp.ge.u32 %p1, tid, 32; @%p1 bra consume;
        produce: add.u32 %r1, %r1, 1; st.u32 [mine+512], %r1; @first red.add.u32 [out+4], 1;
        bar.arrive 1, 64; bar.sync 2, 64; setp.lt.u32 %p1, %r1, 4; @%p1 bra produce; ret;
        consume: bar.sync 1, 64; ld.volatile.u32 %r4, [out+4]; ld.u32 %r2, [mine+384]; st.u32 [mine+384], 0;
        add.u32 %r3, %r3, %r2; bar.arrive 2, 64; setp.lt.u32 %p1, %r2, 4; @%p1 bra consume; st.u32 [out], %r3;",
    );
    case.threads(64).gives(&[10, 4]);
}

/// Two `membar`s are ordered if anything between them is, whichever warps run them.
#[test]
fn any_meeting_of_warps_passes_on_their_fences() {
    let case = |meet: &str, release: &str, acquire: &str| {
        Case::new(&format!(
            "@first mbarrier.init.shared.b64 [bar], 2; @first st.shared.u32 [tile], 0; bar.sync 0;
            setp.ne.u32 %p1, lane, 0; @%p1 ret; mov.u32 %r1, %ctaid.x; setp.ne.u32 %p1, %r1, 0; @%p1 bra receive;
            @!first st.u32 [out+8], 7; @!first {release} {meet} @first st.relaxed.gpu.u32 [out+4], 1; ret;
            receive: @!first bra told; poll: ld.relaxed.gpu.u32 %r1, [out+4]; setp.eq.u32 %p1, %r1, 0; @%p1 bra poll;
            told: {meet} @first ret; {acquire} ld.u32 %r2, [out+8]; st.u32 [out], %r2;"
        ))
        .threads(64)
        .blocks(2)
    };
    let mbarrier = format!("mbarrier.arrive.shared.b64 _, [bar]; {}", wait(0));
    let counter = "{ red.release.cta.shared.add.u32 [tile], 1;
        spin: ld.acquire.cta.shared.u32 %r3, [tile]; setp.lt.u32 %p2, %r3, 2; @%p2 bra spin; }";
    for meet in ["bar.sync 0;", &mbarrier, counter] {
        case(meet, "membar.gl;", "membar.gl;").gives(&[7]);
        case(meet, "fence.acquire.gpu;", "membar.gl;").breaks("fence-missing");
        case(meet, "membar.gl;", "membar.cta;").breaks("scope-too-narrow");
    }
}

#[test]
fn a_fabric_atomic_learns_what_its_flag_tells() {
    // Block 1 polls by adding 0. It may also have seen a counter that orders nothing.
    let case = |glance: &str, acquire: &str| {
        Case::new(&format!(
            "mov.u32 %r1, %ctaid.x; setp.ne.u32 %p1, %r1, 0; @%p1 bra receive;
            st.u32 [out+32], 7; red.add.u32 [out+48], 1; red.release.sys.add.u32 [out+16], 1; ret;
            receive: mbarrier.init.layout::v1.shared.b64 [bar], 1; st.shared.u32 [tile], 0;
            fence.proxy.async.shared::cta; mov.u32 %r4, 9; mov.u64 %rd4, 16; mov.u32 %r5, 0;
            poll: {ATOM}.add.u32 [%r4, %rd4], [tile+16], [tile], [bar]; fabric.submit;
            mbarrier.arrive.expect_tx.shared.b64 _, [bar], 1;
            again: mbarrier.try_wait.parity.shared.b64 %p1, [bar], %r5; @!%p1 bra again;
            xor.b32 %r5, %r5, 1; ld.shared.u32 %r1, [tile+16]; setp.eq.u32 %p1, %r1, 0; @%p1 bra poll;
            {glance} {acquire} ld.u32 %r2, [out+32]; st.u32 [out], %r2;"
        ))
        .blocks(2)
    };
    let acquire = "fence.proxy.generic::fabric.alias.acquire.sys;";
    case("ld.volatile.u32 %r3, [out+48];", acquire).gives(&[7]);
    case("", "").breaks("fence-missing");
}

#[test]
fn malloc_gives_memory_that_no_earlier_write_is_left_in() {
    let text = ".version 9.4 .target sm_100 .address_size 64
        .extern .func (.param .b64 block) malloc(.param .b64 size); .extern .func free(.param .b64 block);
        .entry test(.param .u64 pointer) { .reg .pred %p; .reg .b32 %r, turn; .reg .b64 %rd, out;
        ld.param.u64 out, [pointer]; mov.u32 turn, %ctaid.x;
        poll: ld.volatile.u32 %r, [out]; setp.ne.u32 %p, %r, turn; @%p bra poll;
        { .param .b64 size; .param .b64 block; st.param.b64 [size], 16; call (block), malloc, (size); ld.param.b64 %rd, [block]; }
        st.u32 [%rd], turn; { .param .b64 block; st.param.b64 [block], %rd; call free, (block); }
        red.add.u32 [out], 1; }";
    let bus = FakeBus {
        heap: Some(GLOBAL + 16),
        ..FakeBus::default()
    };
    let case = Case::of(Module::parse(text).unwrap()).blocks(2);
    assert_eq!(case.run_on(bus, 0).unwrap().words(5), [2, 0, 0, 0, 1]);
}

#[test]
fn a_wait_for_a_block_that_computes_is_not_endless() {
    let case = Case::new(
        "@!first ret; mov.u32 %r1, %ctaid.x; setp.ne.u32 %p1, %r1, 0; @%p1 bra poll;
        nanosleep.u32 1; work: add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 2000000000; @%p1 bra work; st.release.gpu.u32 [out], 1;
        poll: ld.acquire.gpu.u32 %r1, [out]; setp.eq.u32 %p1, %r1, 0; @%p1 bra poll;",
    );
    let mut case = case.threads(1024).blocks(2);
    // This shortens the look ahead.
    case.launch.resident_blocks = 128;
    let (mut grid, mut bus) = (case.start(0), FakeBus::default());
    while grid.run(&mut bus).unwrap() != Progress::Waiting {}
    assert_eq!(grid.endless_wait(&mut bus), None);
}
