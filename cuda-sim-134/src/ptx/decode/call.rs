//! Calls, and the stack.

use super::Decoder;
use crate::ptx::Param;
use crate::ptx::instruction::BlockOp;
use crate::ptx::parse::{Operand, Parsed, Scalar};
use crate::ptx::program::Signature;

const MAX_ALLOCA_ALIGNMENT: u64 = 1 << 16;

impl Decoder<'_, '_, '_> {
    pub(super) fn call(&mut self) -> Parsed<BlockOp> {
        self.flag("uni");
        let results = self.arguments()?;
        if results.len() > 1 {
            return Err("a call has at most one result".into());
        }
        let name = self.name()?;
        let passed = Signature {
            params: self.arguments()?,
            result: results.first().copied(),
        };
        let prototype = self.has_operand().then(|| self.name()).transpose()?;
        self.symbols.call(name, prototype, passed)
    }

    /// Takes a list in parentheses, if one is next.
    fn arguments(&mut self) -> Parsed<Vec<Param>> {
        let Some(Operand::List(names)) = self.operands.front() else {
            return Ok(Vec::new());
        };
        let argument = |&scalar| match scalar {
            Scalar::Name {
                name,
                component: None,
                offset: 0,
            } => self.symbols.argument(name),
            _ => None,
        };
        let arguments: Option<_> = names.iter().map(argument).collect();
        self.operand()?;
        arguments.ok_or_else(|| "a call is supported only with `.param` variables".into())
    }

    pub(super) fn alloca(&mut self) -> Parsed<BlockOp> {
        self.needs("`alloca`", (7, 3), 52)?;
        self.flag("local");
        let ty = self.ty("u64")?;
        let (d, size) = (self.result(ty)?, self.source(ty)?);
        let alignment = match self.has_operand().then(|| self.scalar()).transpose()? {
            None => 8,
            Some(Scalar::Integer(bytes @ ..=MAX_ALLOCA_ALIGNMENT)) if bytes.is_power_of_two() => {
                bytes as u32
            }
            _ => {
                return Err(format!(
                    "the alignment must be a power of two up to {MAX_ALLOCA_ALIGNMENT}"
                ));
            }
        };
        Ok(BlockOp::Allocate { d, size, alignment })
    }
}
