//! `cp.async` without `.bulk`: one thread's copy of a few bytes to shared memory.

use super::Decoder;
use crate::ptx::instruction::{BlockOp, CopyOp, CopySource, Space};
use crate::ptx::parse::{Meaning, Operand, Parsed, Scalar};
use crate::ptx::types::Type;

const SHARED: &[&str] = &["shared", "shared::cta"];

impl Decoder<'_, '_, '_> {
    pub(super) fn small_copy(&mut self) -> Parsed<BlockOp> {
        self.require("async")?;
        self.needs("`cp.async`", (7, 0), 80)?;
        let forms = [
            "ca",
            "cg",
            "commit_group",
            "wait_group",
            "wait_all",
            "mbarrier",
        ];
        Ok(BlockOp::Copy(match self.one_of(&forms)? {
            "commit_group" => CopyOp::Commit,
            "wait_group" => CopyOp::Wait {
                newest_left: self.group_count()?,
            },
            "wait_all" => CopyOp::WaitAll,
            "mbarrier" => {
                self.require("arrive")?;
                self.ty("b64")?;
                let space = self
                    .any_of(SHARED)
                    .map_or(Space::Generic, |_| Space::Shared);
                CopyOp::Arrive {
                    counts: self.flag("noinc"),
                    barrier: self.address(space)?,
                }
            }
            level => self.start_copy(level == "cg")?,
        }))
    }

    pub(super) fn group_count(&mut self) -> Parsed<u32> {
        match self.scalar()? {
            Scalar::Integer(count) => Ok(count as u32),
            _ => Err("the number of groups must be a constant".into()),
        }
    }

    fn start_copy(&mut self, skips_l1: bool) -> Parsed<CopyOp> {
        self.one_of(SHARED)?;
        self.require("global")?;
        self.any_of(&["L2::64B", "L2::128B", "L2::256B"]);
        let (to, from) = (self.address(Space::Shared)?, self.address(Space::Global)?);
        let size = match self.scalar()? {
            Scalar::Integer(16) => 16,
            Scalar::Integer(size @ (4 | 8)) if !skips_l1 => size as u8,
            _ => return Err("the size must be 16, or with `.ca` 4 or 8".into()),
        };
        let has_policy = self.qualifiers.contains(&"L2::cache_hint");
        let source = if self.operands.len() <= usize::from(has_policy) {
            CopySource::Bytes(self.symbols.constant(size.into())?)
        } else if self.next_is_predicate()? {
            CopySource::Unless(self.predicate()?)
        } else {
            CopySource::Bytes(self.source(Type::B32)?)
        };
        self.cache_policy()?;
        Ok(CopyOp::Start {
            to,
            from,
            size,
            source,
        })
    }

    fn next_is_predicate(&mut self) -> Parsed<bool> {
        Ok(match self.operands.front() {
            Some(Operand::Negated(_)) => true,
            Some(&Operand::Scalar(Scalar::Name {
                name, component, ..
            })) => matches!(
                self.symbols.resolve(name, component)?,
                Meaning::Register(Type::PREDICATE, _)
            ),
            _ => false,
        })
    }
}
