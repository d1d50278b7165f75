//! Reads a module's text: its header, its variables and the head of each kernel.

mod body;
mod labels;
mod lexer;
mod operand;
mod symbols;
mod variable;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use self::lexer::{Lexer, Token};
pub(super) use self::operand::{Operand, Scalar};
use self::symbols::Symbol;
pub(super) use self::symbols::{Meaning, Symbols};
use super::instruction::Space;
use super::{Kernel, Module, Param, ParseError, Target};

/// The error is a cause, to which [`module`] adds the line.
pub(super) type Parsed<T> = Result<T, String>;

const MAX_TEXT_BYTES: usize = 16 << 20;
const MAX_PARAM_BYTES: usize = 32_764;
const MAX_BLOCK_SIDE: usize = 1024;

/// The version and target that a module declares.
#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    pub(super) version: (u32, u32),
    pub(super) target: Target,
}

pub(super) fn module(text: &str) -> Result<Module, ParseError> {
    if text.len() > MAX_TEXT_BYTES {
        let cause = format!(
            "the text has {} bytes, and the limit is {MAX_TEXT_BYTES}",
            text.len()
        );
        return Err(ParseError { line: 1, cause });
    }
    let mut lexer = Lexer::new(text);
    read_module(&mut lexer).map_err(|cause| ParseError {
        line: lexer.line(),
        cause,
    })
}

fn read_module(lexer: &mut Lexer<'_>) -> Parsed<Module> {
    let dialect = header(lexer)?;
    let mut variables = HashMap::new();
    let mut kernels = Vec::new();
    let mut kernel_names = HashSet::new();
    let mut is_extern = false;
    loop {
        match lexer.take()? {
            Token::End => break,
            Token::Dotted("visible" | "weak" | "common") => continue,
            Token::Dotted("extern") => {
                is_extern = true;
                continue;
            }
            Token::Dotted("entry") if !is_extern => {
                let name = lexer.name()?;
                if !kernel_names.insert(name) {
                    return Err(format!("the kernel `{name}` is defined twice"));
                }
                let symbols = Symbols::new(&variables, dialect.target);
                kernels.push(Arc::new(kernel(lexer, name, symbols, dialect)?));
            }
            Token::Dotted(space @ ("shared" | "global" | "const")) => {
                let (name, variable) = variable::declaration(lexer)?;
                let symbol = match space {
                    "shared" if is_extern => Symbol::DynamicShared(variable),
                    "shared" => Symbol::Unplaced(Space::Shared, variable),
                    // CUDA's headers declare such variables in modules that never use them.
                    _ => Symbol::Unsupported(space),
                };
                if space != "shared" && lexer.accept_mark('=')? {
                    lexer.skip_past(';')?;
                } else {
                    lexer.expect_mark(';')?;
                }
                if variables.insert(name, symbol).is_some() {
                    return Err(format!("`{name}` is declared twice"));
                }
            }
            Token::Dotted("file") => lexer.skip_line(),
            Token::Dotted("section") => lexer.skip_past('}')?,
            Token::Dotted("pragma") => lexer.skip_past(';')?,
            found @ Token::Dotted(_) => {
                return Err(format!("the directive {found} is not supported"));
            }
            found => return Err(format!("expected a directive, found {found}")),
        }
        is_extern = false;
    }
    Ok(Module {
        version: dialect.version,
        target: dialect.target,
        kernels,
    })
}

fn header(lexer: &mut Lexer<'_>) -> Parsed<Dialect> {
    lexer.expect(Token::Dotted("version"))?;
    let found = lexer.take()?;
    let version = version(found).ok_or_else(|| format!("{found} is not a PTX version"))?;

    lexer.expect(Token::Dotted("target"))?;
    let name = lexer.name()?;
    let target = target(name).ok_or_else(|| format!("the target `{name}` is not supported"))?;
    if lexer.accept_mark(',')? {
        lexer.expect(Token::Name("debug"))?;
    }

    lexer.expect(Token::Dotted("address_size"))?;
    lexer.expect(Token::Number("64"))?;
    Ok(Dialect { version, target })
}

fn version(token: Token<'_>) -> Option<(u32, u32)> {
    let Token::Number(text) = token else {
        return None;
    };
    let (major, minor) = text.split_once('.')?;
    Some((
        major.parse::<u8>().ok()?.into(),
        minor.parse::<u8>().ok()?.into(),
    ))
}

fn target(name: &str) -> Option<Target> {
    let rest = name.strip_prefix("sm_")?;
    let suffix = rest.chars().last().filter(|last| matches!(last, 'a' | 'f'));
    let digits = &rest[..rest.len() - usize::from(suffix.is_some())];
    Some(Target {
        sm: digits.parse::<u16>().ok()?.into(),
        suffix,
    })
}

fn kernel<'a>(
    lexer: &mut Lexer<'a>,
    name: &str,
    mut symbols: Symbols<'a, '_>,
    dialect: Dialect,
) -> Parsed<Kernel> {
    let params = params(lexer, &mut symbols)?;
    let mut max_threads = None;
    let mut required_block = None;
    while let Some(directive) = lexer.accept_dotted()? {
        match directive {
            "maxntid" | "reqntid" => {
                let shape = block_shape(lexer)?;
                max_threads = Some(shape.iter().product());
                if directive == "reqntid" {
                    required_block = Some(shape);
                }
            }
            // These only guide register allocation.
            "minnctapersm" | "maxnreg" => _ = lexer.integer()?,
            "pragma" => lexer.skip_past(';')?,
            _ => return Err(format!("the directive `.{directive}` is not supported")),
        }
    }
    let program = body::read(lexer, symbols, dialect)?;
    Ok(Kernel {
        name: name.to_owned(),
        params,
        max_threads,
        required_block,
        program,
    })
}

fn params<'a>(lexer: &mut Lexer<'a>, symbols: &mut Symbols<'a, '_>) -> Parsed<Vec<Param>> {
    let mut params = Vec::new();
    if !lexer.accept_mark('(')? || lexer.accept_mark(')')? {
        return Ok(params);
    }
    let mut end = 0;
    loop {
        lexer.expect(Token::Dotted("param"))?;
        let (name, variable) = variable::declaration(lexer)?;
        let offset = variable.place(&mut end, "parameters", MAX_PARAM_BYTES)?;
        symbols.declare(name, Symbol::Placed(Space::Param, offset))?;
        params.push(Param {
            offset,
            size: variable.bytes,
        });
        if !lexer.accept_mark(',')? {
            lexer.expect_mark(')')?;
            return Ok(params);
        }
    }
}

fn block_shape(lexer: &mut Lexer<'_>) -> Parsed<[u32; 3]> {
    let mut shape = [1; 3];
    for (axis, side) in shape.iter_mut().enumerate() {
        if axis == 0 || lexer.accept_mark(',')? {
            *side = lexer.count("a side of the block", MAX_BLOCK_SIDE)? as u32;
        }
    }
    Ok(shape)
}
