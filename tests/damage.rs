//! Damaged PTX and damaged tickets, checked as the fuzz targets check them.

#[path = "../fuzz/src/lib.rs"]
mod checks;

use cuda_134::sim::Machine;
use cuda_134::{Driver, Endpoint, TicketFault};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use checks::{decode_ticket, line_of, load_ptx, with_checksum};

/// Three modules that nvcc wrote, one with fabric instructions, and one with calls and variables.
const MODULES: &[&str] = &[
    include_str!("kernels/user.ptx"),
    include_str!("../examples/kernels/jacobi.ptx"),
    include_str!("../examples/kernels/touch.ptx"),
    include_str!("../cuda-sim-134/tests/abi/put.ptx"),
    include_str!("../fuzz/declarations.ptx"),
];

const HEADER: &str = ".version 9.0\n.target sm_90\n.address_size 64\n";

/// Tokens that are at a limit, are unfinished, or are not in `MODULES`.
const STRANGERS: &str = "0 -1 2147483648 4294967296 9223372036854775808 18446744073709551616 1e999 \
    0x 0f 0d7FF 1. é \u{feff} \" /* */ // :: _ % $ @ ! | < > = + - [ ] { } ( ) , ; : \n \
    .align .func .global .const .local .shared .extern .v4 .b128 .pred .loc .section call";

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(134),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Each word, and each other character.
fn tokens(text: &str) -> Vec<&str> {
    let is_mark = |mark: char| !mark.is_alphanumeric() && !matches!(mark, '_' | '%');
    text.split_inclusive(is_mark)
        .flat_map(|piece| {
            let (word, mark) = piece.split_at(piece.trim_end_matches(is_mark).len());
            [word, mark]
        })
        .filter(|token| !token.is_empty())
        .collect()
}

fn token() -> impl Strategy<Value = &'static str> {
    let real: Vec<_> = MODULES.iter().flat_map(|text| tokens(text)).collect();
    let strangers: Vec<_> = STRANGERS.split(' ').collect();
    prop_oneof![select(real), select(strangers)]
}

#[track_caller]
fn assert_refused(text: &str, line: usize, cause: &str) {
    let message = load_ptx(text).unwrap_err();
    assert_eq!(line_of(&message), Some(line), "{message}");
    assert!(message.contains(cause), "{message}");
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn edited_ptx_loads_or_is_refused_at_a_place(
        module in select(MODULES),
        edits in prop::collection::vec((any::<Index>(), 0..3_usize, prop::option::of(token())), 1..4),
    ) {
        let mut tokens = tokens(module);
        for (place, removed, inserted) in edits {
            let start = place.index(tokens.len() - removed);
            tokens.splice(start..start + removed, inserted);
        }
        let _ = load_ptx(&tokens.concat());
    }

    #[test]
    fn token_soup_loads_or_is_refused_at_a_place(
        start in select(&["", ".entry k(", ".entry k() { .reg .b32 %r<9>; ", ".entry k() { add"][..]),
        soup in prop::collection::vec(token(), 0..12),
        separator in select(&["", " "][..]),
    ) {
        let _ = load_ptx(&format!("{HEADER}{start}{}", soup.join(separator)));
    }
}

#[test]
fn a_kernel_that_is_cut_short_anywhere_is_refused() {
    for module in &MODULES[1..] {
        assert_eq!(load_ptx(module), Ok(()));
        let (entry, end) = (module.rfind(".entry").unwrap(), module.rfind('}').unwrap());
        for len in 0..=end {
            let outcome = load_ptx(&module[..len]);
            assert!(len <= entry || outcome.is_err(), "{}", &module[..len]);
        }
    }
}

#[test]
fn a_stray_line_is_the_one_that_is_named() {
    for module in MODULES {
        let lines: Vec<_> = module.lines().collect();
        let ends_statement = |&index: &usize| lines[index - 1].ends_with(';');
        for index in (1..lines.len()).filter(ends_statement) {
            let text = [&lines[..index], &["stray.u32 %r1;"], &lines[index..]].concat();
            assert_refused(&text.join("\n"), index + 1, "stray");
        }
    }
}

/// Each text goes on for many more lines, so the line shows where the parser stopped.
#[test]
fn ptx_past_a_limit_is_refused_where_it_passes_it() {
    let kernel = |start: &str, line: &str| {
        format!("{HEADER}.entry k() {{ {start}\n{}", line.repeat(100_000))
    };
    assert_refused(&kernel("", "{\n"), 4 + 64, "64");
    assert_refused(&kernel("mov.b64 {", "1,\n"), 4 + 16, "16");
    assert_refused(&kernel("", "long"), 5, "16384");
    assert_refused(&"\n".repeat((16 << 20) + 1), 1, "16777216");
}

/// All of a real ticket but its checksum.
fn ticket_body() -> Vec<u8> {
    let driver = Driver::simulated(&Machine::gb200()).unwrap();
    let endpoint = Endpoint::<u32>::new(&driver.device(0).unwrap(), 1000).unwrap();
    let mut bytes = endpoint.ticket().unwrap().to_bytes();
    assert_eq!(decode_ticket(&bytes), Ok(()));
    bytes.truncate(bytes.len() - 4);
    bytes
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn an_edited_ticket_with_a_new_checksum_is_kept_whole_or_its_field_is_named(
        mut body in Just(ticket_body()),
        edits in prop::collection::vec((prop_oneof![8..40_usize, 8..204_usize], prop_oneof![0..16_u8, any::<u8>()]), 1..4),
    ) {
        for (index, byte) in edits {
            body[index] = byte;
        }
        let outcome = decode_ticket(&with_checksum(&body));
        prop_assert!(matches!(outcome, Ok(()) | Err(TicketFault::Field { .. })), "{outcome:?}");
    }

    #[test]
    fn a_ticket_of_another_length_is_refused_whatever_its_checksum(
        mut body in Just(ticket_body()),
        len in prop_oneof![8..204_usize, 205..1000_usize],
    ) {
        body.resize(len, 0);
        let outcome = decode_ticket(&with_checksum(&body));
        prop_assert!(matches!(outcome, Err(TicketFault::Length { found, .. }) if found == len + 4), "{outcome:?}");
    }
}
