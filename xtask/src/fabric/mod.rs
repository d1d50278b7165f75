//! The header of inline-assembly wrappers for the fabric instructions.

pub mod forms;

use forms::{Form, Needs};

/// Where the header is checked in.
pub const HEADER_PATH: &str = "cuda-sys-134/include/cuda_sys_134/fabric.cuh";

/// The text of the header.
pub fn header() -> String {
    let mut text = include_str!("preamble.txt").to_owned();
    text.extend(forms::all().iter().map(wrapper));
    text + "\n}  // namespace cuda_sys_134\n\n#endif  // CUDA_SYS_134_FABRIC_CUH\n"
}

/// A parameter's C type and its inline-assembly constraint.
fn register(parameter: &str) -> (&'static str, char) {
    match parameter {
        "offset" | "counter" | "policy" => ("unsigned long long", 'l'),
        "mask" => ("unsigned short", 'h'),
        _ => ("unsigned", 'r'),
    }
}

fn declarations<'a>(parameters: impl Iterator<Item = &'a str>) -> String {
    let declarations: Vec<_> = parameters
        .map(|name| format!("{} {name}", register(name).0))
        .collect();
    declarations.join(", ")
}

fn wrapper(form: &Form) -> String {
    let Form { name, opcode, .. } = form;
    let note = match form.needs {
        Needs::Ptx93 => "",
        Needs::FamilyTarget => "// Needs an `a` or `f` target, such as sm_100f.\n",
        Needs::Ptx94 => "// Needs PTX 9.4.\n",
    };
    let mut operands = form.operands.clone();
    let mut inputs = Vec::new();
    for (index, parameter) in form.parameters().enumerate() {
        operands = operands.replacen(parameter, &format!("%{index}"), 1);
        inputs.push(format!("\"{}\"({parameter})", register(parameter).1));
    }
    let body = if inputs.is_empty() {
        format!("asm volatile(\"{opcode};\" ::: \"memory\");")
    } else {
        let inputs = inputs.join(", ");
        format!("asm volatile(\"{opcode} {operands};\"\n               :: {inputs} : \"memory\");")
    };
    let parameters = declarations(form.parameters());
    format!("\n{note}__device__ __forceinline__ void {name}({parameters}) {{\n  {body}\n}}\n")
}
