//! The `mbarrier` instructions.

use super::Decoder;
use crate::ptx::instruction::{
    Address, Arrival, BlockOp, Layout, MbarrierOp, Op, Phase, PhaseWait, Register, Space,
};
use crate::ptx::parse::{Operand, Parsed};
use crate::ptx::types::Type;

impl Decoder<'_, '_, '_> {
    pub(super) fn mbarrier(&mut self) -> Parsed<Op> {
        self.needs("`mbarrier`", (7, 0), 80)?;
        let form = match self.any_of(&["arrive", "arrive_drop"]) {
            Some(form) => form,
            None => self.one_of(&[
                "init",
                "inval",
                "expect_tx",
                "complete_tx",
                "test_wait",
                "try_wait",
            ])?,
        };
        self.ty("b64")?;
        let space = match form {
            "arrive" | "arrive_drop" | "expect_tx" | "complete_tx" => {
                self.space_among(&[Space::Shared])
            }
            _ => self
                .any_of(&["shared", "shared::cta"])
                .map_or(Space::Generic, |_| Space::Shared),
        };
        let (address, op) = match form {
            "init" => {
                let layout = self.lookup(&[("layout::v0", Layout::V0), ("layout::v1", Layout::V1)]);
                if layout.is_some() {
                    self.needs("`.layout`", (9, 3), 90)?;
                }
                let layout = layout.unwrap_or(Layout::V0);
                (
                    self.address(space)?,
                    MbarrierOp::Init {
                        layout,
                        count: self.source(Type::B32)?,
                    },
                )
            }
            "inval" => (self.address(space)?, MbarrierOp::Invalidate),
            "expect_tx" | "complete_tx" => {
                self.needs("a transaction count", (8, 0), 90)?;
                self.barrier_ordering(&["relaxed"])?;
                let (address, count) = (self.address(space)?, self.source(Type::B32)?);
                let op = if form == "expect_tx" {
                    MbarrierOp::ExpectTx
                } else {
                    MbarrierOp::CompleteTx
                };
                (address, op(count))
            }
            "arrive" | "arrive_drop" => self.arrive(space, form == "arrive_drop")?,
            _ => self.phase_wait(space, form == "try_wait")?,
        };
        Ok(Op::Block(BlockOp::Mbarrier { address, op }))
    }

    /// Takes one of `orders` and a scope, which come together or not at all. Says whether the
    /// operation synchronises, as it does unless it is relaxed.
    fn barrier_ordering(&mut self, orders: &[&str]) -> Parsed<bool> {
        let order = self.any_of(orders);
        match (order, self.any_of(&["cta", "cluster"])) {
            (None, None) => Ok(()),
            (Some("relaxed"), Some(_)) if orders.len() > 1 => self.needs("`.relaxed`", (8, 6), 90),
            (Some(_), Some(_)) => self.needs("a memory order", (8, 0), 80),
            (Some(_), None) => Err("a memory order needs the scope `.cta` or `.cluster`".into()),
            (None, Some(_)) => Err(super::missing(orders.iter().copied())),
        }?;
        Ok(order != Some("relaxed"))
    }

    fn arrive(&mut self, space: Space, drops: bool) -> Parsed<(Address, MbarrierOp)> {
        let releases = self.barrier_ordering(&["release", "relaxed"])?;
        let variant = self.any_of(&["expect_tx", "noComplete"]);
        let (state, address) = (self.result(Type::B64)?, self.address(space)?);
        let one = self.symbols.constant(1)?;
        let (count, expect_tx) = match variant {
            Some("expect_tx") => {
                self.needs("a transaction count", (8, 0), 90)?;
                (one, self.source(Type::B32)?)
            }
            Some(_) => (self.source(Type::B32)?, Register::ZERO),
            None => (
                self.optional_source(Type::B32)?.unwrap_or(one),
                Register::ZERO,
            ),
        };
        let no_complete = variant == Some("noComplete");
        Ok((
            address,
            MbarrierOp::Arrive(Arrival {
                state,
                count,
                expect_tx,
                drops,
                no_complete,
                releases,
            }),
        ))
    }

    fn phase_wait(&mut self, space: Space, may_suspend: bool) -> Parsed<(Address, MbarrierOp)> {
        if may_suspend {
            self.needs("`.try_wait`", (7, 8), 90)?;
        }
        let acquires = self.barrier_ordering(&["acquire", "relaxed"])?;
        let by_parity = self.flag("parity");
        let phase_type = self.any_of(&["phase_type::primary", "phase_type::conditional"]);
        if phase_type.is_some() {
            self.needs("`.phase_type`", (9, 3), 90)?;
        }

        let wants_report = matches!(self.operands.front(), Some(Operand::Pair(_)));
        if wants_report && phase_type != Some("phase_type::primary") {
            return Err("a report predicate needs `.phase_type::primary`".into());
        }
        let [done, reported] = self.result_and_predicate(Type::PREDICATE)?;
        let wants_value = wants_report && matches!(self.operands.front(), Some(Operand::Scalar(_)));
        let report = if wants_value {
            self.result(Type::B8)?
        } else {
            Register::SINK
        };

        let address = self.address(space)?;
        let phase = match (by_parity, phase_type == Some("phase_type::conditional")) {
            (true, true) => Phase::ConditionalParity(self.source(Type::B32)?),
            (true, false) => Phase::Parity(self.source(Type::B32)?),
            (false, false) => Phase::State(self.source(Type::B64)?),
            (false, true) => return Err("`.phase_type::conditional` needs `.parity`".into()),
        };
        if may_suspend {
            // The time limit is only a hint.
            self.optional_source(Type::B32)?;
        }
        Ok((
            address,
            MbarrierOp::Wait(PhaseWait {
                phase,
                done,
                reported,
                report,
                acquires,
            }),
        ))
    }
}
