//! The driver API as plain data, between bindgen's output and the files that we write.

use std::fmt;

/// All that `cuda.h` declares, each list in the header's order unless it says otherwise.
#[derive(Debug, Default)]
pub struct Header {
    /// Sorted by name.
    pub constants: Vec<Constant>,
    pub aliases: Vec<Alias>,
    pub enums: Vec<Enum>,
    pub records: Vec<Record>,
    /// Structs that are declared and never defined: what handles point to.
    pub opaque: Vec<String>,
    pub functions: Vec<Function>,
}

/// A `#define`.
#[derive(Debug, PartialEq)]
pub struct Constant {
    pub name: String,
    pub type_name: String,
    pub value: Value,
}

#[derive(Debug, PartialEq)]
pub enum Value {
    Integer(i64),
    /// An integer cast to a pointer.
    Address(i64),
    /// Another name for this constant of an enum.
    Enumerator(String),
}

/// A `typedef` that defines no struct, union or enum.
#[derive(Debug)]
pub struct Alias {
    pub name: String,
    pub target: Type,
}

#[derive(Debug)]
pub struct Enum {
    pub name: String,
    pub integer: Type,
    pub values: Vec<(String, i64)>,
}

/// A struct or a union.
#[derive(Debug)]
pub struct Record {
    pub name: String,
    pub is_union: bool,
    /// An alignment above the fields' own.
    pub align: Option<usize>,
    pub fields: Vec<Field>,
    /// Whether it is defined inside another record, so that C has no typedef for it.
    pub is_nested: bool,
}

#[derive(Debug)]
pub struct Field {
    pub name: String,
    /// `None` for an anonymous member.
    pub c_name: Option<String>,
    pub ty: Type,
}

/// A driver function. Each returns `CUresult`.
#[derive(Debug)]
pub struct Function {
    /// The exported name, such as `cuMemAlloc_v2`.
    pub symbol: String,
    pub parameters: Vec<Parameter>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub name: String,
    pub ty: Type,
}

/// Displays as Rust.
#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Named(String),
    Pointer {
        mutable: bool,
        to: Box<Type>,
    },
    Array(Box<Type>, usize),
    /// A function pointer that may be null, with its result.
    Callback(Vec<Parameter>, Option<Box<Type>>),
}

impl Type {
    /// The name, if the type is no more than that.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Named(name) => Some(name),
            _ => None,
        }
    }

    fn for_each_name(&mut self, visit: &impl Fn(&mut String)) {
        match self {
            Self::Named(name) => visit(name),
            Self::Pointer { to: inner, .. } | Self::Array(inner, _) => inner.for_each_name(visit),
            Self::Callback(parameters, result) => {
                let parameters = parameters.iter_mut().map(|parameter| &mut parameter.ty);
                for ty in parameters.chain(result.as_deref_mut()) {
                    ty.for_each_name(visit);
                }
            }
        }
    }
}

impl Header {
    /// Renames a type where it is defined and wherever it is used.
    pub fn rename(&mut self, from: &str, to: &str) {
        let visit = |name: &mut String| {
            if name == from {
                to.clone_into(name);
            }
        };
        for alias in &mut self.aliases {
            visit(&mut alias.name);
            alias.target.for_each_name(&visit);
        }
        for item in &mut self.enums {
            visit(&mut item.name);
        }
        for record in &mut self.records {
            visit(&mut record.name);
            for field in &mut record.fields {
                field.ty.for_each_name(&visit);
            }
        }
        for function in &mut self.functions {
            for parameter in &mut function.parameters {
                parameter.ty.for_each_name(&visit);
            }
        }
    }

    /// The record that a field's declaration defines, if it defines one.
    pub fn nested_record(&self, field: &Field) -> Option<&Record> {
        let name = field.ty.name()?;
        self.records
            .iter()
            .find(|record| record.is_nested && record.name == name)
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.ty)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Pointer { mutable: true, to } => write!(f, "*mut {to}"),
            Self::Pointer { mutable: false, to } => write!(f, "*const {to}"),
            Self::Array(element, length) => write!(f, "[{element}; {length}]"),
            Self::Callback(parameters, result) => {
                let parameters: Vec<_> = parameters.iter().map(Parameter::to_string).collect();
                write!(
                    f,
                    "Option<unsafe extern \"C\" fn({})",
                    parameters.join(", ")
                )?;
                if let Some(result) = result {
                    write!(f, " -> {result}")?;
                }
                f.write_str(">")
            }
        }
    }
}
