//! The header of inline-assembly wrappers for the fabric instructions.

pub mod forms;

use std::collections::BTreeSet;

use forms::{CONSTANT, Form, Needs};

/// Where the header is checked in.
pub const HEADER_PATH: &str = "cuda-sys-134/include/cuda_sys_134/fabric.cuh";

/// The text of the header.
pub fn header() -> String {
    let mut text = include_str!("preamble.txt").to_owned();
    text.extend(forms::all().iter().map(wrapper));
    text + "\n}  // namespace cuda_sys_134\n\n#endif  // CUDA_SYS_134_FABRIC_CUH\n"
}

/// The source of a kernel that calls the wrapper of each form.
pub fn caller(forms: &[&Form]) -> String {
    let used: BTreeSet<_> = forms.iter().flat_map(|form| form.parameters()).collect();
    let parameters = declarations(used.into_iter());
    let mut text = "#include <cuda_sys_134/fabric.cuh>\n\n".to_owned();
    text += &format!("extern \"C\" __global__ void caller({parameters}) {{\n");
    for form in forms {
        let arguments: Vec<_> = form.parameters().collect();
        text += &format!("  cuda_sys_134::{}({});\n", form.name, arguments.join(", "));
    }
    text + "}\n"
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
        Needs::Ptx95 => "// Needs PTX 9.5.\n",
    };
    let mut head = note.to_owned();
    let mut operands = form.operands.clone();
    let mut inputs = Vec::new();
    for (index, parameter) in form.parameters().enumerate() {
        operands = operands.replacen(parameter, &format!("%{index}"), 1);
        inputs.push(format!("\"{}\"({parameter})", register(parameter).1));
    }
    if operands == CONSTANT {
        head += &format!("template <int {CONSTANT} = 0>\n");
        operands = "%0".to_owned();
        inputs.push(format!("\"n\"({CONSTANT})"));
    }
    let body = if inputs.is_empty() {
        format!("asm volatile(\"{opcode};\" ::: \"memory\");")
    } else {
        let inputs = inputs.join(", ");
        format!("asm volatile(\"{opcode} {operands};\"\n               :: {inputs} : \"memory\");")
    };
    let parameters = declarations(form.parameters());
    format!("\n{head}__device__ __forceinline__ void {name}({parameters}) {{\n  {body}\n}}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operands_are_numbered_in_the_order_of_the_parameters() {
        let forms = forms::all();
        let find = |name| wrapper(forms.iter().find(|form| form.name == name).unwrap());

        let get = find("fabric_try_get");
        assert!(get.contains("(unsigned dst, unsigned id, unsigned long long offset,"));
        assert!(get.contains(" [%0], [%1, %2], %3, [%4];"));
        assert!(get.contains(r#""r"(dst), "r"(id), "l"(offset), "r"(size), "r"(bar) : "memory""#));

        let counted = find("fabric_try_red_add_f32_multimem_counted");
        assert!(counted.contains(".add.f32 [%0, %1, %2], [%3], %4, [%5];"));
    }

    #[test]
    fn no_two_wrappers_share_a_name_or_an_instruction() {
        let forms = forms::all();
        let names: BTreeSet<_> = forms.iter().map(|form| &form.name).collect();
        let opcodes: BTreeSet<_> = forms.iter().map(|form| &form.opcode).collect();
        assert_eq!((names.len(), opcodes.len()), (forms.len(), forms.len()));
    }
}
