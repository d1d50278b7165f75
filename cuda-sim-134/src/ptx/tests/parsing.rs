//! What the parser accepts and refuses.

use super::fixture::{Case, FIRST_LINE, FakeBus, module_text, parse};
use crate::ptx::{Module, Param, Target};

const HEADER: &str = ".version 9.3 .target sm_100a .address_size 64\n";
const SEND: &str =
    "async.shared::cta.mbarrier::complete_tx::16B.mbarrier::report::fabric.relaxed.sys";
const OPERANDS: &str = "[%r1, %rd1], [tile], 16, [bar]";

#[track_caller]
fn refuses(body: &str, cause: &str) {
    let message = parse(body).expect_err(body).to_string();
    assert!(message.contains(cause), "{message}");
    assert!(
        message.starts_with(&format!("PTX line {FIRST_LINE}:")),
        "{message}"
    );
}

#[test]
fn describes_a_module_and_its_kernels() {
    let module = Module::parse(&format!(
        "{HEADER}
        .global .align 1 .b8 unused[2] = {{1, 2}};
        .shared .align 8 .b8 of_second[24];
        .file 1 \"kernels.cu\"
        .entry first(.param .u8 a, .param .align 16 .b8 b[20], .param .u64 .ptr .align 1 c)
        .maxntid 16, 4 .minnctapersm 2 {{
            .loc 1 2 3
            /* nothing */ ret;
        }}
        .visible .entry second() {{ .reg .b32 r; mov.u32 r, of_second; }}"
    ))
    .unwrap();
    assert_eq!(module.version(), (9, 3));
    assert_eq!(
        module.target(),
        Target {
            sm: 100,
            suffix: Some('a')
        }
    );
    let [first, second] = module.kernels() else {
        panic!("there are two kernels");
    };
    let params = [(0, 1), (16, 20), (40, 8)].map(|(offset, size)| Param { offset, size });
    assert_eq!((first.name(), first.params()), ("first", &params[..]));
    assert_eq!(
        (
            first.param_bytes(),
            first.static_shared(),
            first.max_threads()
        ),
        (48, 0, Some(64))
    );
    assert_eq!(
        (
            second.param_bytes(),
            second.static_shared(),
            second.max_threads()
        ),
        (0, 24, None)
    );
}

#[test]
fn names_what_it_lacks_and_the_line() {
    refuses(
        "mapa.u64 %rd1, %rd2, 0;",
        "`mapa.u64`: the instruction is not supported",
    );
    refuses("barrier.cluster.arrive;", "`.cluster` is not supported");
    refuses("mov.u32 %r1, %pm0;", "`%pm0`");
}

#[test]
fn refuses_malformed_statements() {
    refuses("add.u32 %r1, %r2;", "an operand is missing");
    refuses("add.u32 %r1, %r2, %r3, %r4;", "too many operands");
    refuses("add.u32 %r1, %r2, %rd3;", "`%rd3` is a 64-bit register");
    refuses("add.u32 %r16, 1, 1;", "`%r16` is neither declared");
    refuses("add.u32 1, 1, 1;", "a constant cannot take a result");
    refuses("ld.global.u32 %r1, [%r2];", "`%r2` cannot be an address");
    refuses("ld.global.u32 %r1, [tile];", "`tile` cannot be an address");
    refuses("ld.relaxed.global.u32 %r1, [out];", "`.sys`");
    refuses(
        "ld.global.shared.u32 %r1, [out];",
        "`.shared` is not supported",
    );
    refuses("here: here: ret;", "defined twice");
    refuses(
        "{ .reg .b32 inner; } mov.u32 inner, 1;",
        "`inner` is neither declared",
    );
    let error = parse("bra inner; { inner: ret; }").unwrap_err().to_string();
    assert!(
        error.contains("`inner`, used on line 10, is not defined"),
        "{error}"
    );
}

#[test]
fn scopes_have_their_own_registers_and_labels() {
    Case::new(
        "mov.u32 %r1, 1;
        { .reg .b32 %r1; bra skip; trap; skip: mov.u32 %r1, 2; st.u32 [out+4], %r1; }
        { .reg.b32 %r<2>; mov.u32 %r1, 3; bra skip; trap; skip: st.u32 [out+8], %r1; bra done; }
        skip: trap;
        done: st.u32 [out], %r1;",
    )
    .gives(&[1, 2, 3]);
}

#[test]
fn reads_every_kind_of_literal() {
    Case::new(
        "st.v4.u32 [out], {0x1FU, 017, 0b101, -2};
        st.v4.f32 [out+16], {0f3FC00000, -2.5, 1e-1, 0d4000000000000000};",
    )
    .gives(&[
        31,
        15,
        5,
        -2_i32 as u32,
        1.5_f32.to_bits(),
        (-2.5_f32).to_bits(),
        0.1_f32.to_bits(),
        2_f32.to_bits(),
    ]);
}

#[test]
fn evaluates_constant_expressions() {
    for (expression, value) in [
        ("2 + 3 * 4 - 1", 13),
        ("(1 << 4) | 3 & ~1", 18),
        ("-7 / 2", -3),
        ("-8 >> 1", -4),
        ("(.u64)-8 >> 61", 7),
        ("-1 % 10", 5),
        ("-1 < 0 ? WARP_SZ : 1", 32),
        ("-1 < 0U || 2 != 2", 0),
        ("10 - 4 - 3 ^ !0", 2),
        ("!0 + 1", 2),
        // What ptxas 13.4 puts in an initialiser for these.
        ("1 << 65", 2),
        ("-8 >> 64", -8),
        ("(1 ? -1 : 0U) < 0", 1),
        ("0.1 + 0.2 > 0.3", 1),
    ] {
        Case::new(&format!("st.u32 [out+3*4-8], {expression};")).gives(&[0, value as u32]);
    }
    refuses("mov.u32 %r1, 1 / 0;", "divided by zero");
    refuses(
        &format!("mov.u32 %r1, {};", "(".repeat(100_000)),
        "nested more than 64",
    );
}

#[test]
fn evaluates_floating_point_expressions_as_doubles() {
    for (expression, value) in [
        ("1.5 + 2. * -.25", 1.0_f32),
        ("-(1e0 - 0d4000000000000000) / 4.0", 0.25),
        ("16777217.0 - 16777216.0", 1.0),
        ("(0f3FC00000)", 1.5),
    ] {
        Case::new(&format!("st.f32 [out], {expression};")).gives(&[value.to_bits()]);
    }
}

#[test]
fn refuses_the_expressions_that_ptxas_refuses() {
    for (expression, cause) in [
        ("1.5 + 2", "an integer and a float"),
        ("0f3F800000 + 1.0", "`0f`"),
        ("-0f3F800000", "`0f`"),
        ("1.0 / 0.0", "divided by zero"),
        ("1 ? 1.0 : 2.0", "expected an integer"),
        ("5.0 % 2.0", "only integers"),
        ("(.s64)1.5", "expected an integer"),
    ] {
        refuses(&format!("mov.f32 %r1, {expression};"), cause);
    }
    refuses(".shared .u32 a[2 * 4];", "found `*`");
}

#[test]
fn line_markers_are_passed_over() {
    Case::new("#line 7 \"a.cu\"\n# 8 \"a.cu\" 2\nst.u32 [out], 1;").gives(&[1]);
    refuses("#define N 1", "found `#`");
    refuses("#line 7", "found `#`");
}

#[test]
fn one_statement_declares_several_variables() {
    Case::new(
        ".shared .u32 a[WARP_SZ], b; st.shared.u32 [b], 2; st.shared.u32 [a+124], 1;
        ld.shared.u32 %r1, [b]; st.u32 [out], %r1; ldu.global.u32 %r2, [out]; st.u32 [out+4], %r2;",
    )
    .gives(&[2, 2]);
}

#[test]
fn qualifiers_are_a_set() {
    parse(
        "mbarrier.init.shared.layout::v1.b64 [bar], 1;
        red.global.v4.f32.add.sys.relaxed [out], {%r1, %r2, %r3, %r4};
        fabric.try_red.async.counted::bytes.multimem.f32.add.sys.relaxed.shared::cta.L2::cache_hint
            .mbarrier::complete_tx::16B.mbarrier::report::fabric [%r1, %rd1, %rd2], [%rd3], 16, [%r2], %rd4;",
    )
    .unwrap();
}

#[test]
fn fabric_reductions_follow_the_table_of_operations_and_types() {
    let table = [
        ("and or xor", "b32 b64"),
        ("min max", "u32 s32 u64 s64 f16 bf16"),
        ("add", "u32 u64 f16 bf16 f32 f64"),
        ("inc dec exch", ""),
    ];
    for (ops, allowed) in table {
        for op in ops.split(' ') {
            for ty in "b16 b32 b64 u16 u32 u64 s32 s64 f16 f16x2 bf16 bf16x2 f32 f64".split(' ') {
                let accepted =
                    parse(&format!("fabric.try_red.{SEND}.{op}.{ty} {OPERANDS};")).is_ok();
                assert_eq!(
                    accepted,
                    allowed.split(' ').any(|allowed| allowed == ty),
                    "{op}.{ty}"
                );
            }
        }
    }
}

#[test]
fn refuses_the_fabric_forms_that_ptxas_refuses() {
    let put = format!("fabric.try_put.{SEND}.b128 {OPERANDS};");
    parse(&put).unwrap();
    for (right, wrong) in [
        (".shared::cta", ".global"),
        (".shared::cta", ".shared::cluster"),
        (".relaxed", ".release"),
        (".sys", ".gpu"),
        (".mbarrier::report::fabric", ""),
        (
            ".mbarrier::complete_tx::16B",
            ".mbarrier::complete_tx::bytes",
        ),
    ] {
        refuses(&put.replace(right, wrong), &format!("only with `{right}`"));
    }
    refuses(&put.replace("%rd1", "0"), "must be registers");
    let counted = "[%r1, %rd1, %rd2], [tile], 16, [bar]";
    refuses(
        &format!("fabric.try_put.{SEND}.counted::bytes.cp_mask.b128 {counted}, %h1;"),
        "`.cp_mask` is not",
    );
    refuses(
        &format!("fabric.try_red.{SEND}.cp_mask.add.u32 {OPERANDS}, %h1;"),
        "`.cp_mask` is not",
    );
    refuses(
        &format!("fabric.try_red.{SEND}.add.noftz.f16 {OPERANDS};"),
        "`.noftz` is not",
    );
    refuses("fabric.wait.sync_restrict::read 0;", "needs PTX 9.5");
    refuses("fabric.submit.commit_group;", "needs PTX 9.5");
    refuses(
        "fence.proxy.generic::fabric.alias.release.gpu;",
        "only with `.sys`",
    );
    refuses(
        "mbarrier.arrive.expect_tx.acquire.cta.shared.b64 _, [bar], 1;",
        "`.release`",
    );
    refuses(
        "mbarrier.try_wait.parity.phase_type::primary.shared.b64 %p1|%p2, %r1, [bar], 0;",
        "`%r1` is a 32-bit register",
    );
}

#[test]
fn enforces_version_and_target_floors() {
    let put = format!("fabric.try_put.{SEND}.b128 {OPERANDS};");
    let floors = [
        (put.as_str(), "sm_90a", "sm_100"),
        ("fabric.submit;", "sm_90", "sm_100"),
        (
            "fence.proxy.fabric::generic.alias.acquire.sys;",
            "sm_90",
            "sm_100",
        ),
        (
            "mbarrier.init.layout::v1.shared.b64 [bar], 1;",
            "sm_80",
            "sm_90",
        ),
        (
            "mbarrier.test_wait.parity.phase_type::primary.shared.b64 %p1, [bar], 0;",
            "sm_80",
            "sm_90",
        ),
    ];
    for (body, too_old, oldest) in floors {
        let parse = |version, target| {
            Module::parse(&module_text(version, target, body)).map_err(|error| error.to_string())
        };
        parse("9.3", oldest).unwrap();
        assert!(parse("9.2", oldest).unwrap_err().contains("needs PTX 9.3"));
        assert!(
            parse("9.3", too_old)
                .unwrap_err()
                .contains(&format!("needs {oldest}"))
        );
    }
}

#[test]
fn refuses_text_past_its_limits() {
    refuses(&"{".repeat(100_000), "nested more than 64 deep");
    refuses(&"a".repeat(100_000), "longer than");
    refuses(
        ".shared .b8 big[49153]; mov.u32 %r1, big;",
        "the limit is 49152",
    );
    refuses(
        ".shared .align 2048 .b8 big[1]; mov.u32 %r1, big;",
        "more than 1024 bytes",
    );
    refuses(
        ".local .b8 big[65537]; mov.u32 %r1, big;",
        "the limit is 65536",
    );
    refuses(
        ".local .b64 big[4000000][4000000][4000000];",
        "an array's length",
    );
    let moves: String = (0..40_000)
        .map(|value| format!("mov.u32 %r1, {value};"))
        .collect();
    refuses(&moves, "more than 32768 registers and constants");
    let error = Module::parse(&" ".repeat((16 << 20) + 1)).unwrap_err();
    assert!(error.to_string().contains("the limit is 16777216"));
}

#[test]
fn damaged_text_neither_panics_the_parser_nor_the_interpreter() {
    let text = module_text(
        "9.4",
        "sm_100",
        &format!(
            "@first mbarrier.init.layout::v1.shared.b64 [bar], 1; bar.sync 0, 64;
            bfe.s32 %r1, tid, 3, 9; shfl.sync.up.b32 %r2|%p1, %r1, 1, 0, -1; cvt.rzi.s16.f32 %h1, %r2;
            mov.b32 {{%h2, %h3}}, %r2; atom.shared.add.u32 %r3, [tile+64], 1; div.s64 %rd1, %rd2, 0;
            table: .branchtargets one, two; selp.u32 %r4, 0, 1, first; brx.idx %r4, table;
            one: mov.u32 %r5, 7; mov.u64 %rd5, 32;
            fabric.try_put.{SEND}.cp_mask.b128 [%r5, %rd5], [tile], 48, [bar], 0x0F0F; fabric.submit;
            mbarrier.arrive.expect_tx.shared.b64 %rd3, [bar], 3; fabric.wait.sync_restrict::reads;
            cp.async.bulk.global.shared::cta.bulk_group [out], [tile], 16; cp.async.bulk.commit_group;
            cp.async.bulk.wait_group 0; st.global.v2.f64 [out+16], {{1.5, 0d0000000000000001}};
            two: mbarrier.try_wait.parity.shared.b64 %p2, [bar], 0; @!%p2 bra two;"
        ),
    );
    Case::of(Module::parse(&text).unwrap())
        .threads(64)
        .outcomes();

    let words: Vec<_> = text
        .split_inclusive(|mark: char| !mark.is_alphanumeric())
        .collect();
    let strangers = [
        "0",
        "-1",
        "4294967296",
        "99999999999999999999",
        "é",
        "\"",
        "/*",
        "::",
        "0f",
        "_",
        "",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut ran = 0;
    for seed in 0..5000 {
        let mut words = words.clone();
        let place = rng.usize(..words.len());
        words[place] = if rng.bool() {
            words[rng.usize(..words.len())]
        } else {
            strangers[rng.usize(..strangers.len())]
        };
        if let Ok(module) = Module::parse(&words.concat()) {
            let mut grid = Case::of(module).threads(64).start(seed);
            let mut bus = FakeBus::default();
            ran += usize::from((0..20).all(|_| grid.run(&mut bus).is_ok()));
        }
    }
    assert!(ran > 100, "only {ran} damaged kernels ran");
}
