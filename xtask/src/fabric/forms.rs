//! Every non-tensor `fabric.*` form that the PTX ISA documents, and the fabric fences.
//!
//! ptxas accepts a few more (`.acc::*` on red and atom, signed atom min and max, `.acc::f32` on
//! 8-bit floats). Nothing says what they do, so they are left out.

/// Completion in units of 16 bytes, for the operations that write to the endpoint.
const WRITE_COMPLETION: &str = ".mbarrier::complete_tx::16B.mbarrier::report::fabric";
/// Completion in bytes, for the operations that only read it.
const READ_COMPLETION: &str = ".mbarrier::complete_tx::bytes.mbarrier::report::fabric";

/// Operations, and the types that each of them takes.
type Table = &'static [(&'static [&'static str], &'static [&'static str])];

const RED: Table = &[
    (&["and", "or", "xor"], &["b32", "b64"]),
    (
        &["min", "max"],
        &["u32", "s32", "u64", "s64", "f16", "bf16"],
    ),
    (&["add"], &["u32", "u64", "f16", "bf16", "f32", "f64"]),
];
const PULLRED: Table = &[
    (&["and", "or", "xor"], &["b32", "b64"]),
    (
        &["min", "max"],
        &["u32", "s32", "u64", "s64", "f16", "bf16"],
    ),
    (&["add"], &["u32", "u64", "f16", "bf16", "f32"]),
];
const PULLRED_FAMILY: Table = &[
    (&["min", "max"], &["e4m3", "e5m2"]),
    (&["add.acc::f32"], &["f16", "bf16"]),
    (&["add.acc::f16"], &["e4m3", "e5m2"]),
];
const ATOM: Table = &[
    (&["and", "or", "xor"], &["b32", "b64"]),
    (&["min", "max"], &["u32", "u64", "f16x2", "bf16x2"]),
    (&["add"], &["u32", "u64", "f16x2", "bf16x2", "f32", "f64"]),
    (&["exch", "cas"], &["b32", "b64", "b128"]),
];

/// What a kernel must be compiled with to call a wrapper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    /// PTX 9.3 and sm_100.
    Ptx93,
    /// PTX 9.3 and a family or architecture target, such as sm_100f.
    FamilyTarget,
    /// PTX 9.4 and sm_100.
    Ptx94,
    /// PTX 9.5 and sm_100.
    Ptx95,
}

/// The operand that must be a constant, and so is the wrapper's template parameter.
pub const CONSTANT: &str = "Pending";

/// One instruction form.
#[derive(Clone, Debug)]
pub struct Form {
    /// The wrapper's name.
    pub name: String,
    /// The instruction with all its qualifiers.
    pub opcode: String,
    /// The operands as PTX spells them, with a parameter's name where its register goes.
    pub operands: String,
    pub needs: Needs,
}

impl Form {
    fn new(name: impl Into<String>, opcode: impl Into<String>, operands: &str) -> Self {
        Self {
            name: name.into(),
            opcode: opcode.into(),
            operands: operands.to_owned(),
            needs: Needs::Ptx93,
        }
    }

    /// The wrapper's parameters, which are in the order of the operands. [`CONSTANT`] is none.
    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        self.operands
            .split(['[', ']', ',', ' '])
            .filter(|word| word.starts_with(char::is_lowercase))
    }

    /// This form, and its twin that takes an L2 cache policy.
    fn with_hinted(self) -> [Self; 2] {
        const REPORT: &str = ".mbarrier::report::fabric";
        let completion = if self.opcode.contains(".counted::bytes") {
            ".counted::bytes"
        } else {
            REPORT
        };
        let hinted = Self {
            name: format!("{}_hinted", self.name),
            opcode: self
                .opcode
                .replace(completion, &format!("{completion}.L2::cache_hint")),
            operands: format!("{}, policy", self.operands),
            needs: Needs::Ptx94,
        };
        [self, hinted]
    }
}

/// All forms, in the header's order.
pub fn all() -> Vec<Form> {
    let mut forms = Vec::new();
    forms.extend(writes("put", "", "b128"));
    forms.extend(masked_puts());
    forms.extend(get());
    for (suffix, qualifiers) in combinations(RED) {
        forms.extend(writes("red", &suffix, &qualifiers));
    }
    forms.extend(pull_reductions(PULLRED, Needs::Ptx93));
    forms.extend(pull_reductions(PULLRED_FAMILY, Needs::FamilyTarget));
    forms.extend(atomics());
    forms.extend(ordering());
    forms
}

/// Each operation and type of a table, as a name's suffix and as qualifiers.
fn combinations(table: Table) -> Vec<(String, String)> {
    let mut pairs = Vec::new();
    for (operations, types) in table {
        for operation in *operations {
            for element in *types {
                let qualifiers = format!("{operation}.{element}");
                let suffix = qualifiers.replace("::", "_").replace('.', "_");
                pairs.push((format!("_{suffix}"), qualifiers));
            }
        }
    }
    pairs
}

/// The name's suffix and the qualifier, for a unicast and for a multicast endpoint.
const CASTS: [(&str, &str); 2] = [("", ""), ("_multimem", ".multimem")];

/// The plain and counted forms of a put or of one reduction.
fn writes(verb: &str, suffix: &str, qualifiers: &str) -> Vec<Form> {
    let mut forms = Vec::new();
    for (cast_suffix, cast) in CASTS {
        let name = format!("fabric_try_{verb}{suffix}{cast_suffix}");
        let head = format!("fabric.try_{verb}.async{cast}.shared::cta{WRITE_COMPLETION}");
        let plain = Form::new(
            &name,
            format!("{head}.relaxed.sys.{qualifiers}"),
            "[id, offset], [src], size, [bar]",
        );
        let counted = Form::new(
            format!("{name}_counted"),
            format!("{head}.counted::bytes.relaxed.sys.{qualifiers}"),
            "[id, offset, counter], [src], size, [bar]",
        );
        forms.extend(plain.with_hinted());
        forms.extend(counted.with_hinted());
    }
    forms
}

fn masked_puts() -> impl Iterator<Item = Form> {
    CASTS.into_iter().flat_map(|(cast_suffix, cast)| {
        Form::new(
            format!("fabric_try_put{cast_suffix}_masked"),
            format!(
                "fabric.try_put.async{cast}.shared::cta{WRITE_COMPLETION}.cp_mask.relaxed.sys.b128"
            ),
            "[id, offset], [src], size, [bar], mask",
        )
        .with_hinted()
    })
}

fn get() -> [Form; 2] {
    Form::new(
        "fabric_try_get",
        format!("fabric.try_get.async.shared::cta{READ_COMPLETION}.relaxed.sys.b128"),
        "[dst], [id, offset], size, [bar]",
    )
    .with_hinted()
}

fn pull_reductions(table: Table, needs: Needs) -> impl Iterator<Item = Form> {
    let head = format!("fabric.try_pullred.async.multimem.shared::cta{READ_COMPLETION}");
    combinations(table)
        .into_iter()
        .map(move |(suffix, qualifiers)| Form {
            needs,
            ..Form::new(
                format!("fabric_try_pullred{suffix}"),
                format!("{head}.relaxed.sys.{qualifiers}.sync"),
                "[dst], [id, offset], size, [bar], 0xFFFFFFFF",
            )
        })
}

fn atomics() -> impl Iterator<Item = Form> {
    let head = format!("fabric.try_atom.async.shared::cta{WRITE_COMPLETION}");
    combinations(ATOM)
        .into_iter()
        .flat_map(move |(suffix, qualifiers)| {
            Form {
                needs: Needs::Ptx94,
                ..Form::new(
                    format!("fabric_try_atom{suffix}"),
                    format!("{head}.relaxed.sys.{qualifiers}"),
                    "[id, offset], [dst], [src], [bar]",
                )
            }
            .with_hinted()
        })
}

fn ordering() -> Vec<Form> {
    let mut forms = vec![
        Form::new("fabric_submit", "fabric.submit", ""),
        Form::new(
            "fabric_submit_fetching",
            "fabric.submit.op_restrict::fetching",
            "",
        ),
        Form::new("fabric_wait_reads", "fabric.wait.sync_restrict::reads", ""),
        Form {
            needs: Needs::Ptx95,
            ..Form::new(
                "fabric_submit_commit_group",
                "fabric.submit.commit_group",
                "",
            )
        },
        Form {
            needs: Needs::Ptx95,
            ..Form::new(
                "fabric_wait_group_reads",
                "fabric.wait.sync_restrict::read",
                CONSTANT,
            )
        },
    ];
    for (to, from) in [
        ("generic", "fabric"),
        ("fabric", "generic"),
        ("fabric", "fabric"),
    ] {
        for order in ["acquire", "release"] {
            forms.push(Form::new(
                format!("fence_proxy_{to}_{from}_{order}"),
                format!("fence.proxy.{to}::{from}.alias.{order}.sys"),
                "",
            ));
        }
    }
    forms
}
