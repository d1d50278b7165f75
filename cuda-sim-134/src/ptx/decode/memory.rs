//! Loads, stores and atomics.

use super::Decoder;
use super::operands::Role;
use crate::ptx::instruction::{BlockOp, Op, Register, Space, Vector};
use crate::ptx::math::{ReduceOp, Reduction};
use crate::ptx::parse::{Operand, Parsed};
use crate::ptx::types::{Format, Kind, Type};

/// A block is a cluster of one, so its cluster's shared memory is its own. Constant memory is
/// global memory.
pub(super) const SPACES: &[(&str, Space)] = &[
    ("global", Space::Global),
    ("shared", Space::Shared),
    ("shared::cta", Space::Shared),
    ("shared::cluster", Space::Shared),
    ("local", Space::Local),
    ("param", Space::Param),
    ("param::entry", Space::Param),
    ("param::func", Space::Param),
    ("const", Space::Global),
];

pub(super) const REDUCE_OPS: &[(&str, ReduceOp)] = &[
    ("and", ReduceOp::And),
    ("or", ReduceOp::Or),
    ("xor", ReduceOp::Xor),
    ("add", ReduceOp::Add),
    ("min", ReduceOp::Min),
    ("max", ReduceOp::Max),
];
pub(super) const COUNTING_OPS: &[(&str, ReduceOp)] =
    &[("inc", ReduceOp::Increment), ("dec", ReduceOp::Decrement)];

const STORABLE: &str = "b8 b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64";

impl Decoder<'_, '_, '_> {
    pub(super) fn ld(&mut self) -> Parsed<BlockOp> {
        let space = self.lookup(SPACES).unwrap_or(Space::Generic);
        let semantics = self.access_semantics("acquire")?;
        let is_strong = semantics.scope.is_some();
        let skips_cache = !is_strong
            && matches!(
                self.any_of(&["ca", "cg", "cs", "lu", "cv"]),
                Some("cg" | "cv")
            );
        if space == Space::Global && !is_strong {
            self.flag("nc");
        }
        self.any_of(&["L2::64B", "L2::128B", "L2::256B"]);
        self.eviction_hints();
        let (ty, len) = self.access_shape(space)?;
        let d = self.vector(ty, len, Role::WideResult)?;
        let address = self.address(space)?;
        self.cache_policy()?;
        Ok(BlockOp::Load {
            address,
            d,
            polls: is_strong || skips_cache,
            semantics,
        })
    }

    pub(super) fn st(&mut self) -> Parsed<BlockOp> {
        let space = self.space_among(&[Space::Global, Space::Shared, Space::Local, Space::Param]);
        let semantics = self.access_semantics("release")?;
        if semantics.scope.is_none() {
            self.any_of(&["wb", "cg", "cs", "wt"]);
        }
        self.eviction_hints();
        let (ty, len) = self.access_shape(space)?;
        let address = self.address(space)?;
        if address.space == Space::Param {
            return Err("only the parameters of a function or a call can be written".into());
        }
        let a = self.vector(ty, len, Role::WideSource)?;
        self.cache_policy()?;
        Ok(BlockOp::Store {
            address,
            a,
            semantics,
        })
    }

    /// Takes the qualifier of one of `spaces`, but not `.const`. Without one, the address is generic.
    pub(super) fn space_among(&mut self, spaces: &[Space]) -> Space {
        let table: Vec<_> = SPACES
            .iter()
            .copied()
            .filter(|entry| spaces.contains(&entry.1) && entry.0 != "const")
            .collect();
        self.lookup(&table).unwrap_or(Space::Generic)
    }

    fn eviction_hints(&mut self) {
        self.any_of(&[
            "L1::evict_normal",
            "L1::evict_unchanged",
            "L1::evict_first",
            "L1::evict_last",
            "L1::no_allocate",
        ]);
        self.any_of(&["L2::evict_normal", "L2::evict_first", "L2::evict_last"]);
    }

    fn vector_len(&mut self) -> u8 {
        self.lookup(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
    }

    fn access_shape(&mut self, space: Space) -> Parsed<(Type, u8)> {
        let len = self.vector_len();
        if len == 1 && self.flag("b128") {
            return self.needs("`.b128`", (8, 3), 70).map(|()| (Type::B128, 1));
        }
        let ty = self.ty(if len == 8 {
            "b32 u32 s32 f32"
        } else {
            STORABLE
        })?;
        if ty.bytes() * usize::from(len) == Vector::MAX_BYTES {
            self.needs("a 32-byte access", (8, 8), 100)?;
            if !matches!(space, Space::Global | Space::Generic) {
                return Err("a 32-byte access must be to global memory".into());
            }
        }
        Ok((ty, len))
    }

    /// Decodes `atom`, which returns the old value, or `red`.
    pub(super) fn atomic(&mut self, returns: bool) -> Parsed<BlockOp> {
        let semantics = self.atomic_semantics(returns);
        if returns && self.flag("cas") {
            let space = self.space_among(&[Space::Global, Space::Shared]);
            let ty = self.ty("b16 b32 b64 b128")?;
            self.check_wide_atomic(ty)?;
            let (d, address) = (self.result(ty)?, self.address(space)?);
            return Ok(BlockOp::CompareAndSwap {
                address,
                ty,
                d,
                b: self.source(ty)?,
                c: self.source(ty)?,
                semantics,
            });
        }
        let len = self.vector_len();
        let space = self.space_among(if len == 1 {
            &[Space::Global, Space::Shared]
        } else {
            &[Space::Global]
        });
        let reduction = self.atomic_reduction(returns, len)?;
        let d = returns
            .then(|| self.vector(reduction.ty, len, Role::Result))
            .transpose()?;
        let address = self.address(space)?;
        let b = self.vector(reduction.ty, len, Role::Source)?;
        self.cache_policy()?;
        Ok(BlockOp::Atomic {
            address,
            // An exchange of 128 bits is one of two halves.
            reduction: Reduction {
                ty: b.ty,
                ..reduction
            },
            d,
            b,
            semantics,
        })
    }

    fn atomic_reduction(&mut self, returns: bool, len: u8) -> Parsed<Reduction> {
        let op = if returns && self.flag("exch") {
            ReduceOp::Exchange
        } else {
            self.choose(&[REDUCE_OPS, COUNTING_OPS].concat())?
        };
        let types = match (op, len) {
            (ReduceOp::Add, 1) => "u32 s32 u64 f16 f16x2 bf16 bf16x2 f32 f64",
            (ReduceOp::Min | ReduceOp::Max, 1) => "u32 s32 u64 s64",
            (ReduceOp::Increment | ReduceOp::Decrement, 1) => "u32",
            (ReduceOp::Exchange, 1) => "b32 b64 b128",
            (_, 1) => "b32 b64",
            (ReduceOp::Add | ReduceOp::Min | ReduceOp::Max, 8) => "f16 bf16",
            (ReduceOp::Add, _) => "f16 f16x2 bf16 bf16x2 f32",
            (ReduceOp::Min | ReduceOp::Max, _) => "f16 f16x2 bf16 bf16x2",
            _ => return Err("only `.add`, `.min` and `.max` have vector forms".into()),
        };
        if len > 1 {
            self.needs("a vector atomic", (8, 1), 90)?;
        }
        let ty = self.ty(types)?;
        self.check_wide_atomic(ty)?;
        if matches!(ty.format(), Some(Format::F16 | Format::Bf16)) {
            self.require("noftz")?;
        }
        let mut flush = ty.kind == Kind::Float(Format::F32);
        if flush && self.flag("noftz") {
            self.needs("`.noftz` with `.f32`", (9, 4), 90)?;
            flush = false;
        }
        Ok(Reduction { op, ty, flush })
    }

    fn check_wide_atomic(&self, ty: Type) -> Parsed<()> {
        if ty == Type::B128 {
            self.needs("a 128-bit atomic", (8, 3), 90)?;
        }
        Ok(())
    }

    /// `mov.b128`, between registers or to and from their parts.
    pub(super) fn wide_move(&mut self) -> Parsed<BlockOp> {
        self.needs("`.b128`", (8, 3), 70)?;
        let mut side = |role| match self.operands.front() {
            Some(Operand::Vector(parts)) if parts.len() == 4 => self.vector(Type::B32, 4, role),
            Some(Operand::Vector(_)) => self.vector(Type::B64, 2, role),
            _ => self.vector(Type::B128, 1, role),
        };
        Ok(BlockOp::Repack {
            d: side(Role::Result)?,
            a: side(Role::Source)?,
        })
    }

    /// `isspacep.const`. A pointer to a constant is a global one.
    pub(super) fn is_constant(&mut self) -> Parsed<Op> {
        let d = self.result(Type::PREDICATE)?;
        self.source(Type::B64)?;
        Ok(Op::Move {
            d,
            a: Register::ZERO,
        })
    }
}
