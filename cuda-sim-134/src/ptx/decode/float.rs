//! Floating-point arithmetic, and comparisons of every type.

use super::{Decoder, unsupported};
use crate::ptx::instruction::{Logic, Op, Predicate, Register};
use crate::ptx::math::{Comparison, FloatMode, FloatOp, Rounding};
use crate::ptx::parse::Parsed;
use crate::ptx::types::{Format, Kind, Type};

const FLOATS: &str = "f16 f16x2 bf16 bf16x2 f32 f64";

pub(super) const ROUNDINGS: &[(&str, Rounding)] = &[
    ("rn", Rounding::NearestEven),
    ("rz", Rounding::TowardZero),
    ("rm", Rounding::Down),
    ("rp", Rounding::Up),
];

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
    pub(super) fn float(&mut self, opcode: &str) -> Parsed<Op> {
        let (op, arity, types) = match opcode {
            "add" => (FloatOp::Add, 2, FLOATS),
            "sub" => (FloatOp::Subtract, 2, FLOATS),
            "mul" => (FloatOp::Multiply, 2, FLOATS),
            "fma" => (FloatOp::MultiplyAdd, 3, FLOATS),
            "mad" => (FloatOp::MultiplyAdd, 3, "f32 f64"),
            "div" => (FloatOp::Divide, 2, "f32 f64"),
            "rcp" => (FloatOp::Reciprocal, 1, "f32 f64"),
            "sqrt" => (FloatOp::SquareRoot, 1, "f32 f64"),
            "rsqrt" => (FloatOp::ReciprocalSquareRoot, 1, "f32 f64"),
            "min" => (
                FloatOp::Min {
                    keeps_nan: self.flag("NaN"),
                },
                2,
                FLOATS,
            ),
            "max" => (
                FloatOp::Max {
                    keeps_nan: self.flag("NaN"),
                },
                2,
                FLOATS,
            ),
            "abs" => (FloatOp::Abs, 1, FLOATS),
            "neg" => (FloatOp::Negate, 1, FLOATS),
            "copysign" => (FloatOp::CopySign, 2, "f32 f64"),
            "sin" => (FloatOp::Sine, 1, "f32"),
            "cos" => (FloatOp::Cosine, 1, "f32"),
            "lg2" => (FloatOp::Log2, 1, "f32"),
            "ex2" => (FloatOp::Exp2, 1, "f16 f16x2 bf16 bf16x2 f32"),
            "tanh" => (FloatOp::Tanh, 1, "f16 f16x2 bf16 bf16x2 f32"),
            _ => return unsupported(),
        };
        let ty = self.ty(types)?;
        let mode = self.float_mode(op, ty)?;
        let d = self.result(ty)?;
        let mut sources = [Register::ZERO; 3];
        for source in &mut sources[..arity] {
            *source = self.source(ty)?;
        }
        Ok(Op::Float {
            op,
            mode,
            d,
            sources,
        })
    }

    fn float_mode(&mut self, op: FloatOp, ty: Type) -> Parsed<FloatMode> {
        use FloatOp::{
            Add, Cosine, Divide, Exp2, Log2, Multiply, MultiplyAdd, Reciprocal,
            ReciprocalSquareRoot, Sine, SquareRoot, Subtract, Tanh,
        };
        let Some(format) = ty.format() else {
            return unsupported();
        };
        let roundings = if format == Format::F32 {
            ROUNDINGS
        } else {
            &ROUNDINGS[..1]
        };
        // An approximation is given its exact result, which is within every stated error.
        let is_approximate = match op {
            Divide => self.any_of(&["approx", "full"]).is_some(),
            Reciprocal | SquareRoot => self.flag("approx"),
            ReciprocalSquareRoot | Sine | Cosine | Log2 | Exp2 | Tanh => {
                self.require("approx")?;
                true
            }
            _ => false,
        };
        let rounding = match op {
            Add | Subtract | Multiply => self.lookup(roundings),
            MultiplyAdd | Divide | Reciprocal | SquareRoot if !is_approximate => {
                Some(self.choose(roundings)?)
            }
            _ => None,
        };
        let has_modes = matches!(format, Format::F16 | Format::F32);
        Ok(FloatMode {
            format,
            paired: matches!(ty.kind, Kind::Pair(_)),
            rounding: rounding.unwrap_or(Rounding::NearestEven),
            flush: (has_modes || is_approximate) && self.flag("ftz"),
            saturate: has_modes
                && matches!(op, Add | Subtract | Multiply | MultiplyAdd)
                && self.flag("sat"),
        })
    }

    pub(super) fn setp(&mut self) -> Parsed<Op> {
        let ty = self.ty("b16 b32 b64 u16 u32 u64 s16 s32 s64 f16 bf16 f32 f64")?;
        let relations = match ty.kind {
            Kind::Bits => EQUALITIES.to_vec(),
            Kind::Signed => [EQUALITIES, ORDERS].concat(),
            Kind::Unsigned => [EQUALITIES, ORDERS, UNSIGNED_ORDERS].concat(),
            _ => [EQUALITIES, ORDERS, FLOAT_ORDERS].concat(),
        };
        let comparison = Comparison {
            ty,
            accepts: self.choose(&relations)?,
            flush: matches!(ty.format(), Some(Format::F16 | Format::F32)) && self.flag("ftz"),
        };
        let logic = self.lookup(&[("and", Logic::And), ("or", Logic::Or), ("xor", Logic::Xor)]);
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
}
