//! Comparisons of every type.

use super::Decoder;
use crate::ptx::instruction::{Logic, Op, Predicate, Register};
use crate::ptx::math::{Comparison, IntegerOp};
use crate::ptx::parse::Parsed;
use crate::ptx::types::{Format, Kind, Type};

const COMPARED: &str = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f16 f16x2 bf16 bf16x2 f32 f64";
const LOGIC: &[(&str, Logic)] = &[("and", Logic::And), ("or", Logic::Or), ("xor", Logic::Xor)];

const LESS: u8 = Comparison::LESS;
const EQUAL: u8 = Comparison::EQUAL;
const GREATER: u8 = Comparison::GREATER;
const UNORDERED: u8 = Comparison::UNORDERED;
const EQUALITIES: &[(&str, u8)] = &[("eq", EQUAL), ("ne", LESS | GREATER)];
const ORDERS: &[(&str, u8)] = &[
    ("lt", LESS),
    ("le", LESS | EQUAL),
    ("gt", GREATER),
    ("ge", GREATER | EQUAL),
];
const UNSIGNED_ORDERS: &[(&str, u8)] = &[
    ("lo", LESS),
    ("ls", LESS | EQUAL),
    ("hi", GREATER),
    ("hs", GREATER | EQUAL),
];
const FLOAT_ORDERS: &[(&str, u8)] = &[
    ("equ", UNORDERED | EQUAL),
    ("neu", UNORDERED | LESS | GREATER),
    ("ltu", UNORDERED | LESS),
    ("leu", UNORDERED | LESS | EQUAL),
    ("gtu", UNORDERED | GREATER),
    ("geu", UNORDERED | GREATER | EQUAL),
    ("num", LESS | EQUAL | GREATER),
    ("nan", UNORDERED),
];

impl Decoder<'_, '_, '_> {
    pub(super) fn setp(&mut self) -> Parsed<Op> {
        let comparison = self.comparison(COMPARED)?;
        let (ty, logic) = (comparison.ty, self.lookup(LOGIC));
        let d = self.result_and_predicate(Type::PREDICATE)?;
        let (a, b) = (self.source(ty)?, self.source(ty)?);
        let (logic, c) = match logic {
            Some(logic) => (logic, self.predicate()?),
            None if d[1] == Register::SINK => {
                return Ok(Op::Compare {
                    comparison,
                    d: d[0],
                    a,
                    b,
                });
            }
            None => (Logic::And, Predicate::TRUE),
        };
        Ok(Op::CompareAndCombine {
            comparison,
            logic,
            d,
            a,
            b,
            c,
        })
    }

    pub(super) fn set(&mut self) -> Parsed<Op> {
        let result = self.ty("u16 u32 s16 s32 f16 f16x2 bf16 bf16x2 f32")?;
        let comparison = self.comparison(match (result.kind, result.bits) {
            (Kind::Pair(Format::F16), _) => "f16x2",
            (Kind::Pair(_), _) => "bf16x2",
            (Kind::Float(_), _) => "b16 b32 b64 u16 u32 u64 s16 s32 s64 f16 bf16 f32 f64",
            (_, 16) => "f16 bf16",
            _ => COMPARED,
        })?;
        let truth = match result.kind {
            Kind::Float(format) => format.one() as u32,
            Kind::Pair(format) => format.one() as u32 * 0x1_0001,
            _ => u32::MAX,
        };
        let d = self.result(result)?;
        let (a, b) = (self.source(comparison.ty)?, self.source(comparison.ty)?);
        let (logic, c) = match self.lookup(LOGIC) {
            Some(logic) => (logic, self.predicate()?),
            None => (Logic::And, Predicate::TRUE),
        };
        Ok(Op::Set {
            comparison,
            logic,
            truth,
            d,
            a,
            b,
            c,
        })
    }

    pub(super) fn slct(&mut self) -> Parsed<Op> {
        let ty = self.ty("b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64")?;
        let sign = self.ty("s32 f32")?;
        let flush = sign.format().is_some() && self.flag("ftz");
        self.integer_op(IntegerOp::SelectBySign { flush }, sign, ty, &[ty, ty, sign])
    }

    fn comparison(&mut self, types: &str) -> Parsed<Comparison> {
        let ty = self.ty(types)?;
        let relations = match ty.kind {
            Kind::Bits => EQUALITIES.to_vec(),
            Kind::Signed => [EQUALITIES, ORDERS].concat(),
            Kind::Unsigned => [EQUALITIES, ORDERS, UNSIGNED_ORDERS].concat(),
            _ => [EQUALITIES, ORDERS, FLOAT_ORDERS].concat(),
        };
        Ok(Comparison {
            ty,
            accepts: self.choose(&relations)?,
            flush: matches!(ty.format(), Some(Format::F16 | Format::F32)) && self.flag("ftz"),
        })
    }
}
