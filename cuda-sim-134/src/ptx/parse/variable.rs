//! Declarations of parameters and of variables in memory.

use super::Parsed;
use super::lexer::Lexer;
use crate::ptx::types::Type;

const MAX_ALIGNMENT: usize = 1 << 16;
/// Keeps sums of sizes far from overflow. Each state space has a lower limit of its own.
const MAX_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub(super) struct Variable {
    pub(super) alignment: usize,
    pub(super) bytes: usize,
}

impl Variable {
    /// Gives the variable the next aligned offset from `end`, and moves `end` past it.
    pub(super) fn place(self, end: &mut usize, space: &str, limit: usize) -> Parsed<usize> {
        let offset = end.next_multiple_of(self.alignment);
        *end = offset + self.bytes;
        if *end > limit {
            return Err(format!(
                "the kernel has {end} bytes of {space}, and the limit is {limit}"
            ));
        }
        Ok(offset)
    }
}

/// Reads what follows the state space, up to the end of the name and its dimensions.
pub(super) fn declaration<'a>(lexer: &mut Lexer<'a>) -> Parsed<(&'a str, Variable)> {
    let mut alignment = 1;
    let mut lanes = 1;
    let mut element = None;
    // What follows `.ptr` describes the memory that a parameter points to, and is only a hint.
    let mut is_pointer = false;
    while let Some(qualifier) = lexer.accept_dotted()? {
        match (qualifier, Type::named(qualifier)) {
            ("align", _) => {
                let bytes = lexer.count("an alignment", MAX_ALIGNMENT)?;
                if !bytes.is_power_of_two() {
                    return Err(format!("the alignment {bytes} is not a power of two"));
                }
                if !is_pointer {
                    alignment = bytes;
                }
            }
            ("ptr", _) => is_pointer = true,
            ("global" | "shared" | "local" | "const", _) if is_pointer => {}
            ("v2", _) => lanes = 2,
            ("v4", _) => lanes = 4,
            (_, Some(ty)) if element.is_none() && ty != Type::PREDICATE => element = Some(ty),
            _ => return Err(format!("`.{qualifier}` is not supported in a declaration")),
        }
    }
    let name = lexer.name()?;
    let element_bytes = element
        .ok_or_else(|| format!("`{name}` has no type"))?
        .bytes()
        * lanes;
    let mut bytes = element_bytes;
    while lexer.accept_mark('[')? {
        if lexer.accept_mark(']')? {
            bytes = 0;
        } else {
            bytes *= lexer.count("an array's length", MAX_BYTES / bytes.max(1))?;
            lexer.expect_mark(']')?;
        }
    }
    Ok((
        name,
        Variable {
            alignment: alignment.max(element_bytes),
            bytes,
        },
    ))
}
