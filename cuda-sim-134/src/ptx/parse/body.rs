//! Reads the statements of one kernel.

use super::lexer::{Lexer, Token};
use super::symbols::{Symbol, Symbols};
use super::{Dialect, Operand, Parsed, operand, variable};
use crate::ptx::decode::{self, Statement};
use crate::ptx::instruction::{BlockOp, Instruction, Op, Predicate, Program, Space};
use crate::ptx::types::Type;

const MAX_QUALIFIERS: usize = 24;

/// Reads from the opening brace to the closing one.
pub(super) fn read<'a>(
    lexer: &mut Lexer<'a>,
    mut symbols: Symbols<'a, '_>,
    dialect: Dialect,
) -> Parsed<Program> {
    let mut code = Vec::new();
    lexer.expect_mark('{')?;
    symbols.open_scope()?;
    while symbols.depth() > 0 {
        match lexer.take()? {
            Token::Mark('{') => symbols.open_scope()?,
            Token::Mark('}') => symbols.close_scope()?,
            Token::Dotted(name) => directive(lexer, &mut symbols, name)?,
            Token::Mark('@') => {
                let guard = if lexer.accept_mark('!')? {
                    Operand::Negated(operand::scalar(lexer)?)
                } else {
                    Operand::Scalar(operand::scalar(lexer)?)
                };
                let opcode = lexer.name()?;
                let statement = statement(lexer, Some(guard), opcode)?;
                code.push(decode::instruction(statement, &mut symbols, dialect)?);
            }
            Token::Name(name) => {
                if !lexer.accept_mark(':')? {
                    let statement = statement(lexer, None, name)?;
                    code.push(decode::instruction(statement, &mut symbols, dialect)?);
                } else if lexer.accept(Token::Dotted("branchtargets"))? {
                    branch_table(lexer, &mut symbols, name)?;
                } else {
                    symbols.define_label(name, code.len())?;
                }
            }
            found => return Err(format!("expected a statement, found {found}")),
        }
    }
    code.push(Instruction {
        guard: Predicate::TRUE,
        line: lexer.line(),
        op: Op::Block(BlockOp::Exit),
    });
    Ok(symbols.into_program(code))
}

fn statement<'a>(
    lexer: &mut Lexer<'a>,
    guard: Option<Operand<'a>>,
    opcode: &'a str,
) -> Parsed<Statement<'a>> {
    let line = lexer.line();
    let mut qualifiers = Vec::new();
    while let Some(qualifier) = lexer.accept_dotted()? {
        if qualifiers.len() == MAX_QUALIFIERS {
            return Err(format!(
                "`{opcode}` has more than {MAX_QUALIFIERS} qualifiers"
            ));
        }
        qualifiers.push(qualifier);
    }
    let operands = operand::operands(lexer).map_err(|cause| format!("`{opcode}`: {cause}"))?;
    Ok(Statement {
        line,
        guard,
        opcode,
        qualifiers,
        operands,
    })
}

fn directive<'a>(
    lexer: &mut Lexer<'a>,
    symbols: &mut Symbols<'a, '_>,
    directive: &str,
) -> Parsed<()> {
    match directive {
        "reg" => registers(lexer, symbols),
        "shared" | "local" => {
            let space = if directive == "shared" {
                Space::Shared
            } else {
                Space::Local
            };
            let (name, variable) = variable::declaration(lexer)?;
            symbols.declare(name, Symbol::Unplaced(space, variable))?;
            lexer.expect_mark(';')
        }
        "pragma" => lexer.skip_past(';'),
        "loc" => {
            lexer.skip_line();
            Ok(())
        }
        _ => Err(format!(
            "the directive `.{directive}` is not supported in a kernel"
        )),
    }
}

fn registers<'a>(lexer: &mut Lexer<'a>, symbols: &mut Symbols<'a, '_>) -> Parsed<()> {
    let qualifier = lexer.accept_dotted()?.ok_or("`.reg` needs a type")?;
    let ty = Type::named(qualifier)
        .ok_or_else(|| format!("`.{qualifier}` registers are not supported"))?;
    loop {
        let name = lexer.name()?;
        if lexer.accept_mark('<')? {
            let count = lexer.count("a number of registers", u32::MAX as usize)?;
            lexer.expect_mark('>')?;
            symbols.declare_family(name, ty, count)?;
        } else {
            symbols.declare(name, Symbol::Register(ty, None))?;
        }
        if !lexer.accept_mark(',')? {
            return lexer.expect_mark(';');
        }
    }
}

fn branch_table<'a>(
    lexer: &mut Lexer<'a>,
    symbols: &mut Symbols<'a, '_>,
    name: &'a str,
) -> Parsed<()> {
    let first = symbols.use_label(lexer.name()?, lexer.line());
    let mut len = 1;
    while lexer.accept_mark(',')? {
        symbols.use_label(lexer.name()?, lexer.line());
        len += 1;
    }
    lexer.expect_mark(';')?;
    symbols.declare(name, Symbol::BranchTable { first, len })
}
