//! Bulk copies and fabric operations.

use super::Decoder;
use super::memory::{COUNTING_OPS, REDUCE_OPS};
use super::operands::Role;
use crate::ptx::instruction::{Action, Atom, BlockOp, Collective, Issue, Register, Remote, Space};
use crate::ptx::math::{Pull, ReduceOp, Reduction};
use crate::ptx::parse::{Parsed, Scalar};
use crate::ptx::types::{Format, Kind, Type};

const BULK_SPACES: &[&str] = &["global", "shared::cta", "shared::cluster"];
const COMPARABLE: &str = "u32 s32 u64 s64 f16 bf16";

impl Decoder<'_, '_, '_> {
    pub(super) fn cp(&mut self) -> Parsed<BlockOp> {
        let reduces = self.flag("reduce");
        self.require("async")?;
        self.require("bulk")?;
        self.needs("a bulk copy", (8, 0), 90)?;
        if !reduces && self.flag("commit_group") {
            return Ok(BlockOp::CommitGroup);
        }
        if !reduces && self.flag("wait_group") {
            return Ok(BlockOp::WaitGroup {
                newest_left: self.group_count()?,
                reads_only: self.flag("read"),
            });
        }
        if let Some(qualifier) = self.any_of(&["multicast::cluster", "ignore_oob"]) {
            return self.lack(format!(
                "the qualifier `.{qualifier}` is not supported here"
            ));
        }
        // These two are ordered: the destination comes first.
        let issue = match (self.one_of(BULK_SPACES)?, self.one_of(BULK_SPACES)?) {
            ("global", "shared::cta") => self.bulk_store(reduces)?,
            ("shared::cluster", "global") if !reduces => self.bulk_load()?,
            ("shared::cta", "global") if !reduces => {
                self.needs("a `.shared::cta` destination", (8, 6), 90)?;
                self.bulk_load()?
            }
            (to, from) => {
                return self.lack(format!(
                    "the direction from `.{from}` to `.{to}` is not supported"
                ));
            }
        };
        Ok(BlockOp::Issue(issue))
    }

    fn bulk_load(&mut self) -> Parsed<Issue> {
        self.require("mbarrier::complete_tx::bytes")?;
        let shared = self.address(Space::Shared)?;
        let remote = Remote::Global(self.address(Space::Global)?);
        let size = self.source(Type::B32)?;
        let barrier = Some(self.address(Space::Shared)?);
        self.cache_policy()?;
        Ok(Issue {
            action: Action::Read,
            input: None,
            shared,
            remote,
            size,
            byte_mask: Register::ONES,
            barrier,
        })
    }

    fn bulk_store(&mut self, reduces: bool) -> Parsed<Issue> {
        self.require("bulk_group")?;
        let action = if reduces {
            Action::Reduce(self.bulk_reduction()?)
        } else {
            Action::Write
        };
        let remote = Remote::Global(self.address(Space::Global)?);
        let shared = self.address(Space::Shared)?;
        let size = self.source(Type::B32)?;
        self.cache_policy()?;
        let mut byte_mask = Register::ONES;
        if !reduces && self.flag("cp_mask") {
            self.needs("`.cp_mask`", (8, 6), 100)?;
            byte_mask = self.source(Type::B16)?;
        }
        Ok(Issue {
            action,
            input: None,
            shared,
            remote,
            size,
            byte_mask,
            barrier: None,
        })
    }

    fn bulk_reduction(&mut self) -> Parsed<Reduction> {
        let op = self.choose(&[REDUCE_OPS, COUNTING_OPS].concat())?;
        let ty = self.ty(match op {
            ReduceOp::Add => "u32 s32 u64 f16 bf16 f32 f64",
            ReduceOp::Min | ReduceOp::Max => COMPARABLE,
            ReduceOp::Increment | ReduceOp::Decrement => "u32",
            _ => "b32 b64",
        })?;
        if op == ReduceOp::Add && ty.bits == 16 {
            self.require("noftz")?;
        }
        Ok(Reduction {
            op,
            ty,
            flush: ty.kind == Kind::Float(Format::F32),
        })
    }

    pub(super) fn fabric(&mut self) -> Parsed<BlockOp> {
        self.needs("a fabric instruction", (9, 3), 100)?;
        let form = self.one_of(&[
            "try_put",
            "try_get",
            "try_red",
            "try_pullred",
            "try_atom",
            "submit",
            "wait",
        ])?;
        match form {
            "submit" => {
                let commits = self.flag("commit_group");
                if commits {
                    self.needs("`.commit_group`", (9, 5), 100)?;
                }
                return Ok(BlockOp::Submit {
                    fetches_only: !commits && self.flag("op_restrict::fetching"),
                    commits,
                });
            }
            "wait" if self.flag("sync_restrict::read") => {
                self.needs("`.sync_restrict::read`", (9, 5), 100)?;
                let newest_left = Some(self.group_count()?);
                return Ok(BlockOp::WaitFabricReads { newest_left });
            }
            "wait" => {
                return self
                    .require("sync_restrict::reads")
                    .map(|()| BlockOp::WaitFabricReads { newest_left: None });
            }
            _ => {}
        }
        for qualifier in [
            "async",
            "shared::cta",
            "mbarrier::report::fabric",
            "relaxed",
            "sys",
        ] {
            self.require(qualifier)?;
        }
        let issue = match form {
            "try_pullred" => return self.fabric_pull(),
            "try_atom" => self.fabric_atom()?,
            "try_get" => {
                self.require("b128")?;
                self.fabric_fetch(Action::Read)?
            }
            "try_put" => {
                self.require("b128")?;
                self.fabric_send(Action::Write)?
            }
            _ => {
                let reduction = self.fabric_reduction("u32 u64 f16 bf16 f32 f64", COMPARABLE)?;
                self.fabric_send(Action::Reduce(reduction))?
            }
        };
        // ptxas takes the hint on a put one version before it is documented.
        if form != "try_put" && self.qualifiers.contains(&"L2::cache_hint") {
            self.needs("`.L2::cache_hint`", (9, 4), 100)?;
        }
        self.cache_policy()?;
        Ok(BlockOp::Issue(issue))
    }

    fn fabric_atom(&mut self) -> Parsed<Issue> {
        self.needs("`fabric.try_atom`", (9, 4), 100)?;
        self.require("mbarrier::complete_tx::16B")?;
        let atom = match self.any_of(&["exch", "cas"]) {
            Some("exch") => Atom::Exchange(self.ty("b32 b64 b128")?),
            Some(_) => Atom::CompareAndSwap(self.ty("b32 b64 b128")?),
            None => Atom::Reduce(
                self.fabric_reduction("u32 u64 f16x2 bf16x2 f32 f64", "u32 u64 f16x2 bf16x2")?,
            ),
        };
        Ok(Issue {
            action: Action::Atomic(atom),
            remote: self.handle(false, false)?,
            shared: self.address(Space::Shared)?,
            input: Some(self.address(Space::Shared)?),
            barrier: Some(self.address(Space::Shared)?),
            size: self.symbols.constant(16)?,
            byte_mask: Register::ONES,
        })
    }

    fn fabric_pull(&mut self) -> Parsed<BlockOp> {
        self.require("multimem")?;
        self.require("sync")?;
        let reduction = self.fabric_reduction("u32 u64 f16 bf16 f32", COMPARABLE)?;
        let widens =
            reduction.op == ReduceOp::Add && reduction.ty.bits == 16 && self.flag("acc::f32");
        if widens && self.dialect.target.suffix.is_none() {
            return Err("`.acc::f32` needs a target that ends in `a` or `f`".into());
        }
        let issue = self.fabric_fetch(Action::Pull(Pull { reduction, widens }))?;
        if !matches!(self.scalar()?, Scalar::Integer(mask) if mask as u32 == u32::MAX) {
            return Err("the member mask must be the constant 0xFFFFFFFF".into());
        }
        Ok(BlockOp::Collective {
            mask: Register::ONES,
            op: Collective::Pull(issue),
        })
    }

    fn fabric_fetch(&mut self, action: Action) -> Parsed<Issue> {
        self.require("mbarrier::complete_tx::bytes")?;
        Ok(Issue {
            action,
            input: None,
            shared: self.address(Space::Shared)?,
            remote: self.handle(action != Action::Read, false)?,
            size: self.source(Type::B32)?,
            barrier: Some(self.address(Space::Shared)?),
            byte_mask: Register::ONES,
        })
    }

    fn fabric_send(&mut self, action: Action) -> Parsed<Issue> {
        self.require("mbarrier::complete_tx::16B")?;
        let multimem = self.flag("multimem");
        let counted = self.flag("counted::bytes");
        let masked = action == Action::Write && !counted && self.flag("cp_mask");
        Ok(Issue {
            action,
            input: None,
            remote: self.handle(multimem, counted)?,
            shared: self.address(Space::Shared)?,
            size: self.source(Type::B32)?,
            barrier: Some(self.address(Space::Shared)?),
            byte_mask: if masked {
                self.source(Type::B16)?
            } else {
                Register::ONES
            },
        })
    }

    fn fabric_reduction(&mut self, addable: &str, comparable: &str) -> Parsed<Reduction> {
        let op = self.choose(REDUCE_OPS)?;
        let ty = self.ty(match op {
            ReduceOp::Add => addable,
            ReduceOp::Min | ReduceOp::Max => comparable,
            _ => "b32 b64",
        })?;
        Ok(Reduction {
            op,
            ty,
            flush: ty.kind == Kind::Float(Format::F32),
        })
    }

    fn handle(&mut self, multimem: bool, counted: bool) -> Parsed<Remote> {
        let parts = self.bracketed()?;
        if !parts.iter().all(|part| matches!(part, Scalar::Name { .. })) {
            return Err("the parts of a handle must be registers".into());
        }
        let (id, offset, counter) = match parts[..] {
            [id, offset] if !counted => (id, offset, None),
            [id, offset, counter] if counted => (id, offset, Some(counter)),
            _ if counted => return Err("expected `[id, offset, counter]`".into()),
            _ => return Err("expected `[id, offset]`".into()),
        };
        Ok(Remote::Fabric {
            id: self.slot(id, Type::B32, Role::Source)?,
            offset: self.slot(offset, Type::B64, Role::Source)?,
            counter: counter
                .map(|counter| self.slot(counter, Type::B64, Role::Source))
                .transpose()?,
            multimem,
        })
    }
}
