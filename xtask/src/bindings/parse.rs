//! Reads bindgen's output into the model.
//!
//! Whatever it does not know is an error, so a newer header cannot lose a declaration unnoticed.

use anyhow::{Context, Result, bail, ensure};
use syn::{Expr, FnArg, ForeignItem, GenericArgument, Item, Lit, Pat, PathArguments, ReturnType};
use syn::{ImplItem, UnOp, UseTree};

use super::model::{
    Alias, Constant, Enum, Field, Function, Header, Parameter, Record, Type, Value,
};

/// Parses Rust that bindgen wrote with newtype enums and no derives.
pub fn header(source: &str) -> Result<Header> {
    let items = syn::parse_file(source)?.items;
    let mut header = Header::default();
    for item in &items {
        add_item(&mut header, item)?;
    }
    // An enum's constants may come before the enum.
    for item in &items {
        if let Item::Impl(block) = item {
            add_enumerators(&mut header, block)?;
        }
    }
    Ok(header)
}

fn add_item(header: &mut Header, item: &Item) -> Result<()> {
    match item {
        Item::Const(constant) => header.constants.push(Constant {
            name: constant.ident.to_string(),
            type_name: convert(&constant.ty)?.to_string(),
            value: Value::Integer(integer(&constant.expr)?),
        }),
        Item::Type(alias) => header.aliases.push(Alias {
            name: alias.ident.to_string(),
            target: convert(&alias.ty).with_context(|| format!("in {}", alias.ident))?,
        }),
        Item::Use(import) => header.aliases.push(enum_typedef(&import.tree)?),
        Item::Struct(item) => {
            let name = item.ident.to_string();
            let first = item.fields.iter().next().context("an empty struct")?;
            match &first.ident {
                None => header.enums.push(Enum {
                    name,
                    integer: convert(&first.ty)?,
                    values: Vec::new(),
                }),
                Some(field) if field == "_unused" => header.opaque.push(name),
                Some(_) => {
                    let record = record(name, false, &item.attrs, item.fields.iter())?;
                    header.records.push(record);
                }
            }
        }
        Item::Union(item) => {
            let name = item.ident.to_string();
            let record = record(name, true, &item.attrs, item.fields.named.iter())?;
            header.records.push(record);
        }
        Item::ForeignMod(block) => {
            for item in &block.items {
                let ForeignItem::Fn(item) = item else {
                    bail!("the header declares a variable");
                };
                let parsed = function(&item.sig).with_context(|| format!("in {}", item.sig.ident));
                header.functions.push(parsed?);
            }
        }
        Item::Impl(_) => {}
        _ => bail!("bindgen wrote an unknown kind of item"),
    }
    Ok(())
}

/// bindgen writes an enum's typedef as `pub use self::Tag as Name`.
fn enum_typedef(tree: &UseTree) -> Result<Alias> {
    match tree {
        UseTree::Path(path) => enum_typedef(&path.tree),
        UseTree::Rename(rename) => Ok(Alias {
            name: rename.rename.to_string(),
            target: Type::Named(rename.ident.to_string()),
        }),
        _ => bail!("bindgen wrote an unknown kind of import"),
    }
}

fn add_enumerators(header: &mut Header, block: &syn::ItemImpl) -> Result<()> {
    let name = convert(&block.self_ty)?.to_string();
    let owner = header.enums.iter_mut().find(|item| item.name == name);
    let owner = owner.with_context(|| format!("{name} has methods; has it a bit field?"))?;
    for item in &block.items {
        let ImplItem::Const(constant) = item else {
            bail!("{name} has an item that is not a constant");
        };
        let value = integer(&constant.expr)?;
        owner.values.push((constant.ident.to_string(), value));
    }
    Ok(())
}

fn record<'a>(
    name: String,
    is_union: bool,
    attributes: &[syn::Attribute],
    members: impl Iterator<Item = &'a syn::Field>,
) -> Result<Record> {
    let mut fields = Vec::new();
    for member in members {
        let spelled = member.ident.as_ref().context("a tuple field")?.to_string();
        let (field, c_name) = match spelled.as_str() {
            "__bindgen_anon_1" => ("u", None),
            other if other.starts_with("__bindgen") => bail!("{name}.{other} needs a name"),
            other => (other, Some(unescape(other).to_owned())),
        };
        fields.push(Field {
            name: field.to_owned(),
            c_name,
            ty: convert(&member.ty).with_context(|| format!("in {name}.{field}"))?,
        });
    }
    Ok(Record {
        align: alignment(attributes).with_context(|| format!("in {name}"))?,
        name,
        is_union,
        fields,
        is_nested: false,
    })
}

/// bindgen appends an underscore to a Rust keyword.
fn unescape(name: &str) -> &str {
    name.strip_suffix('_')
        .filter(|stem| syn::parse_str::<syn::Ident>(stem).is_err())
        .unwrap_or(name)
}

fn alignment(attributes: &[syn::Attribute]) -> syn::Result<Option<usize>> {
    let mut align = None;
    for attribute in attributes.iter().filter(|a| a.path().is_ident("repr")) {
        attribute.parse_nested_meta(|meta| {
            if meta.path.is_ident("align") {
                let argument;
                syn::parenthesized!(argument in meta.input);
                align = Some(argument.parse::<syn::LitInt>()?.base10_parse()?);
            } else if !meta.path.is_ident("C") {
                return Err(meta.error("an unknown representation"));
            }
            Ok(())
        })?;
    }
    Ok(align)
}

fn function(signature: &syn::Signature) -> Result<Function> {
    let returns_status = result(&signature.output)?.is_some_and(|ty| ty.name() == Some("CUresult"));
    ensure!(returns_status, "it does not return CUresult");
    ensure!(signature.variadic.is_none(), "it is variadic");
    let mut parameters = Vec::new();
    for input in &signature.inputs {
        if let FnArg::Typed(input) = input
            && let Pat::Ident(name) = &*input.pat
        {
            parameters.push(Parameter {
                name: name.ident.to_string(),
                ty: convert(&input.ty)?,
            });
        } else {
            bail!("a parameter has no name");
        }
    }
    Ok(Function {
        symbol: signature.ident.to_string(),
        parameters,
    })
}

fn result(output: &ReturnType) -> Result<Option<Box<Type>>> {
    Ok(match output {
        ReturnType::Default => None,
        ReturnType::Type(_, ty) => Some(Box::new(convert(ty)?)),
    })
}

fn convert(ty: &syn::Type) -> Result<Type> {
    Ok(match ty {
        syn::Type::Ptr(pointer) => Type::Pointer {
            mutable: pointer.mutability.is_some(),
            to: Box::new(convert(&pointer.elem)?),
        },
        syn::Type::Array(array) => {
            let mut element = convert(&array.elem)?;
            // These arrays hold bytes, and `c_char` is signed on x86-64 and unsigned on aarch64.
            if element.name() == Some("c_char") {
                element = Type::Named("u8".to_owned());
            }
            Type::Array(Box::new(element), integer(&array.len)?.try_into()?)
        }
        syn::Type::Path(path) => {
            let last = path.path.segments.last().context("an empty path")?;
            match &last.arguments {
                PathArguments::None => Type::Named(fixed_width(&last.ident.to_string())?.into()),
                PathArguments::AngleBracketed(generics) => match generics.args.first() {
                    Some(GenericArgument::Type(syn::Type::BareFn(function))) => callback(function)?,
                    _ => bail!("the generic type {}", last.ident),
                },
                PathArguments::Parenthesized(_) => bail!("a closure type"),
            }
        }
        _ => bail!("an unknown kind of type"),
    })
}

fn callback(function: &syn::TypeBareFn) -> Result<Type> {
    let mut parameters = Vec::new();
    for input in &function.inputs {
        let (name, _) = input.name.as_ref().context("a parameter has no name")?;
        parameters.push(Parameter {
            name: name.to_string(),
            ty: convert(&input.ty)?,
        });
    }
    Ok(Type::Callback(parameters, result(&function.output)?))
}

/// The Rust type that a C type is on every 64-bit target.
fn fixed_width(name: &str) -> Result<&str> {
    Ok(match name {
        "c_schar" => "i8",
        "c_uchar" => "u8",
        "c_short" => "i16",
        "c_ushort" => "u16",
        "c_int" => "i32",
        "c_uint" => "u32",
        "c_longlong" => "i64",
        "c_ulonglong" => "u64",
        "c_long" | "c_ulong" => bail!("`long` has 32 bits on Windows and 64 on Linux"),
        other => other,
    })
}

/// The value of `1`, `-1` or `Newtype(1)`.
fn integer(expression: &Expr) -> Result<i64> {
    match expression {
        Expr::Lit(syn::ExprLit {
            lit: Lit::Int(literal),
            ..
        }) => Ok(literal.base10_parse()?),
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => Ok(-integer(&unary.expr)?),
        Expr::Call(call) if call.args.len() == 1 => integer(&call.args[0]),
        _ => bail!("a constant that is not an integer"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn char_arrays_are_bytes_and_strings_stay_c_char() {
        let parsed = header("struct S { id: [c_char; 16usize], name: *const c_char }").unwrap();
        let fields = &parsed.records[0].fields;
        assert_eq!(fields[0].ty.to_string(), "[u8; 16]");
        assert_eq!(fields[1].ty.to_string(), "*const c_char");
    }

    #[test]
    fn what_would_differ_between_targets_or_be_lost_is_refused() {
        for (source, cause) in [
            ("struct S { n: c_long }", "32 bits on Windows"),
            ("struct S { __bindgen_anon_2: T }", "needs a name"),
            ("#[repr(C, packed)] struct S { n: u8 }", "representation"),
            ("extern \"C\" { fn cuF() -> c_int; }", "CUresult"),
        ] {
            let error = format!("{:#}", header(source).unwrap_err());
            assert!(error.contains(cause), "{source}: {error}");
        }
    }
}
