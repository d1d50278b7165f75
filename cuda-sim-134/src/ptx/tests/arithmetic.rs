//! Each instruction's result against Rust's.

use fastrand::Rng;
use half::{bf16, f16};

use super::fixture::{Case, FakeBus};

/// Checks `instruction` on many inputs. It may use the sources `a`, `b` and `c` and writes `d`,
/// each with a width, as in `add.u32 d32, a32, b32`. `expected` gives `d`.
#[track_caller]
pub(super) fn agrees(instruction: &str, expected: impl Fn(u64, u64, u64) -> u64) {
    const THREADS: usize = 256;
    let bits = ["d16", "d32", "d64"]
        .into_iter()
        .find(|d| instruction.contains(d))
        .unwrap();
    let bits: u32 = bits[1..].parse().unwrap();
    // Unpacking leaves a narrow register's spare bits set, which no result may depend on.
    let case = Case::new(&format!(
        ".reg .b16 a16, b16, c16, d16; .reg .b32 a32, b32, c32, d32; .reg .b64 a64, b64, c64, d64;
        mad.wide.u32 mine, tid, 32, out; ld.global.v4.b64 {{a64, b64, c64, _}}, [mine];
        mov.b64 {{a32, _}}, a64; mov.b64 {{b32, _}}, b64; mov.b64 {{c32, _}}, c64;
        mov.b32 {{a16, _}}, a32; mov.b32 {{b16, _}}, b32; mov.b32 {{c16, _}}, c32;
        {instruction}; st.b{bits} [mine+24], d{bits};"
    ))
    .threads(THREADS as u32);
    let mut rng = Rng::with_seed(7);
    for seed in 0..8 {
        let rows: Vec<[u64; 4]> = (0..THREADS)
            .map(|_| [input(&mut rng), input(&mut rng), input(&mut rng), 0])
            .collect();
        let global = rows
            .as_flattened()
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect();
        let bus = case
            .run_on(
                FakeBus {
                    global,
                    ..FakeBus::default()
                },
                seed,
            )
            .unwrap();
        for (&[a, b, c, _], row) in rows.iter().zip(bus.global.chunks(32)) {
            let found = u64::from_le_bytes(*row.last_chunk().unwrap());
            let expected = expected(a, b, c) & (u64::MAX >> (64 - bits));
            assert_eq!(found, expected, "{instruction} of {a:#x}, {b:#x}, {c:#x}");
        }
    }
}

fn input(rng: &mut Rng) -> u64 {
    let edges = [
        0,
        1,
        u64::MAX,
        1 << 63,
        1 << 31,
        1 << 15,
        0x7F80_0000,
        0x7F7F_FFFF,
        0x7C00,
        0x7F80,
    ];
    match rng.u8(..6) {
        0 => edges[rng.usize(..edges.len())],
        1 => rng.u64(..70),
        2 => (rng.i32(-4000..4000) as f32 / 8.0).to_bits().into(),
        3 => (rng.f64() * 1e5 - 5e4).to_bits(),
        _ => rng.u64(..),
    }
}

pub(super) fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

pub(super) fn double(bits: u64) -> f64 {
    f64::from_bits(bits)
}

pub(super) fn half(bits: u64) -> f32 {
    f16::from_bits(bits as u16).into()
}

fn brain(bits: u64) -> f32 {
    bf16::from_bits(bits as u16).into()
}

fn of_single(value: f32) -> u64 {
    if value.is_nan() {
        0x7FFF_FFFF
    } else {
        value.to_bits().into()
    }
}

fn of_half(value: f32) -> u64 {
    if value.is_nan() {
        0x7FFF
    } else {
        f16::from_f32(value).to_bits().into()
    }
}

fn of_brain(value: f32) -> u64 {
    if value.is_nan() {
        0x7FFF
    } else {
        bf16::from_f32(value).to_bits().into()
    }
}

pub(super) fn flushed(value: f32) -> f32 {
    if value.is_subnormal() {
        0.0_f32.copysign(value)
    } else {
        value
    }
}

/// Which NaN an `f64` instruction gives is unspecified, so this makes them all 0.
#[track_caller]
fn agrees_in_f64(instruction: &str, expected: impl Fn(f64, f64, f64) -> f64) {
    agrees(
        &format!("{instruction}; setp.nan.f64 %p1, d64, d64; @%p1 mov.b64 d64, 0"),
        |a, b, c| {
            let value = expected(double(a), double(b), double(c));
            if value.is_nan() { 0 } else { value.to_bits() }
        },
    );
}

/// The greatest `f32` that is no more than `value`.
fn round_down(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) > value {
        nearest.next_down()
    } else {
        nearest
    }
}

#[test]
fn integer_arithmetic() {
    agrees("add.s16 d16, a16, b16", |a, b, _| a.wrapping_add(b));
    agrees("sub.u64 d64, a64, b64", |a, b, _| a.wrapping_sub(b));
    agrees("neg.s32 d32, a32", |a, _, _| a.wrapping_neg());
    agrees("abs.s32 d32, a32", |a, _, _| {
        (a as i32).wrapping_abs() as u64
    });
    agrees("add.sat.s32 d32, a32, b32", |a, b, _| {
        (a as i32).saturating_add(b as i32) as u64
    });
    agrees("sub.sat.s32 d32, a32, b32", |a, b, _| {
        (a as i32).saturating_sub(b as i32) as u64
    });
    agrees("mad.lo.s32 d32, a32, b32, c32", |a, b, c| {
        a.wrapping_mul(b).wrapping_add(c)
    });
    agrees("mul.hi.u64 d64, a64, b64", |a, b, _| {
        ((u128::from(a) * u128::from(b)) >> 64) as u64
    });
    agrees("mul.hi.s64 d64, a64, b64", |a, b, _| {
        ((i128::from(a as i64) * i128::from(b as i64)) >> 64) as u64
    });
    agrees("mad.hi.s32 d32, a32, b32, c32", |a, b, c| {
        c.wrapping_add_signed((i64::from(a as i32) * i64::from(b as i32)) >> 32)
    });
    agrees("mul.wide.u16 d32, a16, b16", |a, b, _| {
        u64::from(a as u16) * u64::from(b as u16)
    });
    agrees("mad.wide.s32 d64, a32, b32, c64", |a, b, c| {
        c.wrapping_add_signed(i64::from(a as i32) * i64::from(b as i32))
    });
    agrees("div.u32 d32, a32, b32", |a, b, _| {
        (a as u32).checked_div(b as u32).map_or(u64::MAX, u64::from)
    });
    agrees("div.s64 d64, a64, b64", |a, b, _| {
        if b == 0 {
            u64::MAX
        } else {
            (a as i64).wrapping_div(b as i64) as u64
        }
    });
    agrees("rem.s16 d16, a16, b16", |a, b, _| {
        if b as i16 == 0 {
            u64::MAX
        } else {
            (a as i16).wrapping_rem(b as i16) as u64
        }
    });
    agrees("min.s32 d32, a32, b32", |a, b, _| {
        (a as i32).min(b as i32) as u64
    });
    agrees("max.u16 d16, a16, b16", |a, b, _| {
        (a as u16).max(b as u16).into()
    });
}

#[test]
fn carries_join_words_into_longer_integers() {
    let halves = "mov.b64 {%r1, %r2}, a64; mov.b64 {%r3, %r4}, b64";
    let long = |op| {
        format!(
            "{halves}; {op}.cc.u32 %r5, %r1, %r3; {op}c.u32 %r6, %r2, %r4; mov.b64 d64, {{%r5, %r6}}"
        )
    };
    agrees(&long("add"), |a, b, _| a.wrapping_add(b));
    agrees(&long("sub"), |a, b, _| a.wrapping_sub(b));
    agrees(
        "mov.b64 {%r1, %r2}, c64; mad.lo.cc.u32 %r3, a32, b32, %r1; madc.hi.s32 %r4, a32, b32, %r2;
        mov.b64 d64, {%r3, %r4}",
        |a, b, c| c.wrapping_add_signed(i64::from(a as i32) * i64::from(b as i32)),
    );
}

#[test]
fn a_subtraction_that_does_not_borrow_sets_the_carry() {
    agrees("sub.cc.u32 %r1, a32, b32; addc.u32 d32, 0, 0", |a, b, _| {
        (a as u32 >= b as u32).into()
    });
}

#[test]
fn shifts_and_bit_fields() {
    let joined = |a: u64, b: u64| u64::from(a as u32) | b << 32;
    agrees("shl.b32 d32, a32, b32", |a, b, _| {
        (a as u32).unbounded_shl(b as u32).into()
    });
    agrees("shr.u16 d16, a16, b32", |a, b, _| {
        (a as u16).unbounded_shr(b as u32).into()
    });
    agrees("shr.s64 d64, a64, b32", |a, b, _| {
        (a as i64).unbounded_shr(b as u32) as u64
    });
    agrees("shf.r.wrap.b32 d32, a32, b32, c32", |a, b, c| {
        joined(a, b) >> (c % 32)
    });
    agrees("shf.l.wrap.b32 d32, a32, a32, c32", |a, _, c| {
        (a as u32).rotate_left(c as u32).into()
    });
    agrees("shf.l.clamp.b32 d32, a32, b32, c32", |a, b, c| {
        joined(a, b) >> (32 - (c as u32).min(32))
    });
    agrees("prmt.b32 d32, a32, b32, 0x4567", |_, b, _| {
        (b as u32).swap_bytes().into()
    });
    agrees("prmt.b32 d32, a32, b32, 0x9991", |a, _, _| {
        (a >> 8) as i8 as u64
    });
    agrees("lop3.b32 d32, a32, b32, c32, 0xCA", |a, b, c| {
        (a & b) | (!a & c)
    });
    agrees("not.b16 d16, a16", |a, _, _| !a);
    agrees("popc.b32 d32, a32", |a, _, _| {
        (a as u32).count_ones().into()
    });
    agrees("clz.b32 d32, a32", |a, _, _| {
        (a as u32).leading_zeros().into()
    });
    agrees("brev.b32 d32, a32", |a, _, _| {
        (a as u32).reverse_bits().into()
    });
    agrees("bfind.u64 d32, a64", |a, _, _| {
        a.checked_ilog2().map_or(u64::MAX, u64::from)
    });
    agrees("mov.b64 d64, {a16, b16, c16, 7}", |a, b, c| {
        (a & 0xFFFF) | (b & 0xFFFF) << 16 | (c & 0xFFFF) << 32 | 7 << 48
    });

    let bit_by_bit =
        |bit: &dyn Fn(u64) -> u64| (0..32).map(|index| (bit(index) & 1) << index).sum();
    for (ty, signed) in [("u32", false), ("s32", true)] {
        agrees(&format!("bfe.{ty} d32, a32, b32, c32"), |a, b, c| {
            let (start, len) = (b & 0xFF, c & 0xFF);
            let fill = if signed && len > 0 {
                a >> (start + len - 1).min(31)
            } else {
                0
            };
            bit_by_bit(&|index| {
                if index < len && start + index < 32 {
                    a >> (start + index)
                } else {
                    fill
                }
            })
        });
    }
    agrees("bfi.b32 d32, a32, b32, c32, 11", |a, b, c| {
        let start = c & 0xFF;
        bit_by_bit(&|index| {
            if (start..start + 11).contains(&index) {
                a >> (index - start)
            } else {
                b >> index
            }
        })
    });
}

#[test]
fn comparisons() {
    let test = |setp: &str, expected: &dyn Fn(u64, u64) -> bool| {
        agrees(&format!("{setp}; selp.u32 d32, 1, 0, %p1"), |a, b, _| {
            expected(a, b).into()
        });
    };
    test("setp.lt.s16 %p1, a16, b16", &|a, b| (a as i16) < b as i16);
    test("setp.hs.u32 %p1, a32, b32", &|a, b| a as u32 >= b as u32);
    test("setp.ne.b64 %p1, a64, b64", &|a, b| a != b);
    test("setp.le.f32 %p1, a32, b32", &|a, b| single(a) <= single(b));
    test("setp.eq.ftz.f32 %p1, a32, b32", &|a, b| {
        flushed(single(a)) == flushed(single(b))
    });
    test("setp.ne.f16 %p1, a16, b16", &|a, b| {
        half(a)
            .partial_cmp(&half(b))
            .is_some_and(|order| order.is_ne())
    });
    test("setp.gtu.f64 %p1, a64, b64", &|a, b| {
        double(a)
            .partial_cmp(&double(b))
            .is_none_or(|order| order.is_gt())
    });
    test(
        "setp.eq.u64 %p2, a64, 0; setp.gt.and.u64 %p3|%p1, a64, b64, !%p2",
        &|a, b| a <= b && a != 0,
    );
    test(
        "setp.eq.u64 %p2, a64, 0; not.pred %p3, %p2; xor.pred %p1, %p3, 1",
        &|a, _| a == 0,
    );
}

#[test]
fn float_arithmetic() {
    agrees("add.f32 d32, a32, b32", |a, b, _| {
        of_single(single(a) + single(b))
    });
    agrees("sub.ftz.f32 d32, a32, b32", |a, b, _| {
        of_single(flushed(flushed(single(a)) - flushed(single(b))))
    });
    agrees("mul.rn.f32 d32, a32, b32", |a, b, _| {
        of_single(single(a) * single(b))
    });
    agrees("fma.rn.f32 d32, a32, b32, c32", |a, b, c| {
        of_single(single(a).mul_add(single(b), single(c)))
    });
    agrees("fma.rn.ftz.f32 d32, a32, b32, c32", |a, b, c| {
        let [a, b, c] = [a, b, c].map(single).map(flushed);
        of_single(flushed(a.mul_add(b, c)))
    });
    agrees("div.rn.f32 d32, a32, b32", |a, b, _| {
        of_single(single(a) / single(b))
    });
    agrees("sqrt.rn.f32 d32, a32", |a, _, _| {
        of_single(single(a).sqrt())
    });
    agrees("copysign.f32 d32, a32, b32", |a, b, _| {
        single(b).copysign(single(a)).to_bits().into()
    });
    agrees_in_f64("fma.rn.f64 d64, a64, b64, c64", f64::mul_add);
    agrees_in_f64("sub.f64 d64, a64, b64", |a, b, _| a - b);
    agrees_in_f64("rcp.rn.f64 d64, a64", |a, _, _| 1.0 / a);
    agrees_in_f64("abs.f64 %rd1, a64; neg.f64 d64, %rd1", |a, _, _| -a.abs());
    agrees("add.f16 d16, a16, b16", |a, b, _| {
        of_half(half(a) + half(b))
    });
    agrees("mul.bf16x2 d32, a32, b32", |a, b, _| {
        of_brain(brain(a) * brain(b)) | of_brain(brain(a >> 16) * brain(b >> 16)) << 16
    });
}

#[test]
fn directed_roundings_see_what_f64_would_lose() {
    agrees("mul.rm.f32 d32, a32, b32", |a, b, _| {
        of_single(round_down(f64::from(single(a)) * f64::from(single(b))))
    });
    Case::new(
        "add.rp.f32 %r1, 1.0, 1e-30; add.rz.f32 %r2, 1.0, -1e-30; fma.rm.f32 %r3, 1e-30, -1e-30, 1.0;
        sub.rm.f32 %r4, 2.0, 2.0; st.v4.b32 [out], {%r1, %r2, %r3, %r4};",
    )
    .gives(&[1_f32.next_up(), 1_f32.next_down(), 1_f32.next_down(), -0.0].map(f32::to_bits));
}

#[test]
fn min_and_max_prefer_numbers_and_order_the_zeros() {
    Case::new(
        "min.f32 %r1, 0.0, -0.0; max.f32 %r2, 0f7FC00000, 3.0; max.NaN.f32 %r3, 3.0, 0f7FC00000;
        add.sat.f32 %r4, 0.75, 0.75; st.v4.b32 [out], {%r1, %r2, %r3, %r4};",
    )
    .gives(&[
        (-0_f32).to_bits(),
        3_f32.to_bits(),
        0x7FFF_FFFF,
        1_f32.to_bits(),
    ]);
}

#[test]
fn conversions() {
    agrees("cvt.s64.s16 d64, a32", |a, _, _| a as i16 as u64);
    agrees("cvt.u32.u8 d32, a16", |a, _, _| a & 0xFF);
    agrees("cvt.s8.u64 d32, a64", |a, _, _| a as i8 as u64);
    agrees("cvt.sat.u16.s32 d16, a32", |a, _, _| {
        (a as i32).clamp(0, 0xFFFF) as u64
    });
    agrees("cvt.rn.f32.u64 d32, a64", |a, _, _| of_single(a as f32));
    agrees("cvt.rn.f64.s64 d64, a64", |a, _, _| {
        (a as i64 as f64).to_bits()
    });
    agrees("cvt.rm.f32.s32 d32, a32", |a, _, _| {
        of_single(round_down((a as i32).into()))
    });
    agrees("cvt.rzi.s32.f32 d32, a32", |a, _, _| {
        single(a) as i32 as u64
    });
    agrees("cvt.rni.u16.f32 d16, a32", |a, _, _| {
        (single(a).round_ties_even() as u16).into()
    });
    agrees("cvt.rpi.f32.f32 d32, a32", |a, _, _| {
        of_single(single(a).ceil())
    });
    agrees("cvt.rn.f32.f64 d32, a64", |a, _, _| {
        of_single(double(a) as f32)
    });
    agrees("cvt.rm.f32.f64 d32, a64", |a, _, _| {
        of_single(round_down(double(a)))
    });
    agrees("cvt.rp.f32.f64 d32, a64", |a, _, _| {
        of_single(-round_down(-double(a)))
    });
    agrees("cvt.f32.bf16 d32, a16", |a, _, _| of_single(brain(a)));
    agrees("cvt.rn.bf16.f32 d16, a32", |a, _, _| of_brain(single(a)));
    agrees("cvt.rn.f16x2.f32 d32, a32, b32", |a, b, _| {
        of_half(single(a)) << 16 | of_half(single(b))
    });
}

/// Reduces `b` into a word of global memory that holds `a`, and gives the word.
fn reduction(form: &str, bits: u32) -> String {
    format!("st.b{bits} [mine], a{bits}; red.{form} [mine], b{bits}; ld.b{bits} d{bits}, [mine]")
}

#[test]
fn reductions() {
    agrees(&reduction("add.u64", 64), |a, b, _| a.wrapping_add(b));
    agrees(&reduction("xor.b64", 64), |a, b, _| a ^ b);
    agrees(&reduction("and.b32", 32), |a, b, _| a & b);
    agrees(&reduction("min.s32", 32), |a, b, _| {
        (a as i32).min(b as i32) as u64
    });
    agrees(&reduction("max.u32", 32), |a, b, _| {
        (a as u32).max(b as u32).into()
    });
    agrees(&reduction("max.s64", 64), |a, b, _| {
        (a as i64).max(b as i64) as u64
    });
    agrees(&reduction("inc.u32", 32), |a, b, _| {
        if a as u32 >= b as u32 {
            0
        } else {
            a.wrapping_add(1)
        }
    });
    agrees(&reduction("dec.u32", 32), |a, b, _| {
        if a as u32 == 0 || a as u32 > b as u32 {
            b
        } else {
            a - 1
        }
    });
    agrees_in_f64(&reduction("add.f64", 64), |a, b, _| a + b);
    agrees(&reduction("add.noftz.f16", 16), |a, b, _| {
        of_half(half(a) + half(b))
    });
    agrees(&reduction("add.noftz.bf16", 16), |a, b, _| {
        of_brain(brain(a) + brain(b))
    });
}

#[test]
fn vector_min_and_max_are_the_plain_instructions() {
    for form in ["min.f16x2", "max.f16x2", "min.bf16x2", "max.bf16x2"] {
        let difference = format!(
            "st.v2.b32 [mine], {{c32, a32}}; red.global.noftz.v2.{form} [mine], {{c32, b32}};
            ld.b32 %r1, [mine+4]; {form} %r2, a32, b32; xor.b32 d32, %r1, %r2"
        );
        agrees(&difference, |_, _, _| 0);
    }
}

#[test]
fn an_f32_atomic_flushes_subnormals_only_in_global_memory() {
    let sum = |a, b, _| of_single(single(a) + single(b));
    agrees(&reduction("add.f32", 32), |a, b, _| {
        of_single(flushed(flushed(single(a)) + flushed(single(b))))
    });
    agrees(&reduction("add.noftz.f32", 32), sum);
    let in_shared = "cvta.shared.u64 %rd1, tile; mad.wide.u32 %rd1, tid, 4, %rd1";
    agrees(
        &format!(
            "{in_shared}; {}",
            reduction("add.f32", 32).replace("mine", "%rd1")
        ),
        sum,
    );
}
