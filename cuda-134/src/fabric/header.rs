//! The device header, as text.

/// The device header, `<cuda_134/device.cuh>`, and all that it includes: pairs of a name and a text.
///
/// Write them under a folder for nvcc's `-I`, or use [`prepend`] for NVRTC. Kernels that were
/// built with an earlier version's headers keep working. The comments in `device.cuh`, and the repository's
/// `docs/device-header.md`, describe what a kernel can do.
///
/// ```no_run
/// for (name, text) in cuda_134::DEVICE_HEADERS {
///     let path = std::path::Path::new("include").join(name);
///     std::fs::create_dir_all(path.parent().unwrap())?;
///     std::fs::write(path, text)?;
/// }
/// // Then: nvcc -ptx -arch=sm_100 -I include kernel.cu
/// # Ok::<(), std::io::Error>(())
/// ```
pub const DEVICE_HEADERS: &[(&str, &str)] = &[
    (
        "cuda_134/device.cuh",
        include_str!("../../kernels/include/cuda_134/device.cuh"),
    ),
    (
        "cuda_134/outbox.cuh",
        include_str!("../../kernels/include/cuda_134/outbox.cuh"),
    ),
    (
        "cuda_134/packets.cuh",
        include_str!("../../kernels/include/cuda_134/packets.cuh"),
    ),
    (
        "cuda_134/groups.cuh",
        include_str!("../../kernels/include/cuda_134/groups.cuh"),
    ),
    (
        "cuda_134/elements.cuh",
        include_str!("../../kernels/include/cuda_134/elements.cuh"),
    ),
    (
        "cuda_134/atomics.cuh",
        include_str!("../../kernels/include/cuda_134/atomics.cuh"),
    ),
    (
        "cuda_134/operations.cuh",
        include_str!("../../kernels/include/cuda_134/operations.cuh"),
    ),
    (
        "cuda_134/primitives.cuh",
        include_str!("../../kernels/include/cuda_134/primitives.cuh"),
    ),
    (
        "cuda_134/views.cuh",
        include_str!("../../kernels/include/cuda_134/views.cuh"),
    ),
    ("cuda_sys_134/fabric.cuh", cuda_sys_134::FABRIC_HEADER),
];

/// A kernel's `source` with the device header in front, as one text that needs no include path.
///
/// It suits a build script, or a wrapper of NVRTC that takes no headers, such as cudarc's. The source
/// may include `<cuda_134/device.cuh>` or leave that out, and the compiler's messages keep its line
/// numbers. Name the target, since NVRTC's default is too old.
///
/// ```
/// let text = cuda_134::device_header::prepend(
///     r#"#include <cuda_134/device.cuh>
///     extern "C" __global__ void give_up(cuda_134::Status status) { status.fail(1); }"#,
/// );
/// assert!(!text.contains("#include"));
/// // Then, with cudarc:
/// //   let options = CompileOptions { arch: Some("compute_100"), ..Default::default() };
/// //   let module = device.load_ptx(&compile_ptx_with_opts(text, options)?.to_src())?;
/// ```
pub fn prepend(source: &str) -> String {
    let mut text = String::new();
    expand(DEVICE_HEADERS[0], &mut Vec::new(), &mut text);
    text += "#line 1 \"kernel.cu\"\n";
    for line in source.lines() {
        if included(line).is_none() {
            text += line;
        }
        text.push('\n');
    }
    text
}

/// Appends a header unless it has been `seen`, with each that it includes in place of that line.
fn expand((name, header): (&'static str, &str), seen: &mut Vec<&str>, text: &mut String) {
    if seen.contains(&name) {
        return;
    }
    seen.push(name);
    let resume = |number: usize| format!("#line {number} \"{name}\"");
    *text += &(resume(1) + "\n");
    for (number, line) in (1..).zip(header.lines()) {
        if let Some(inner) = included(line) {
            expand(inner, seen, text);
            *text += &resume(number + 1);
        } else if line != "#pragma once" {
            *text += line;
        }
        text.push('\n');
    }
}

/// The header that a line includes, if it is one of these.
fn included(line: &str) -> Option<(&'static str, &'static str)> {
    let directive = line.trim_start().strip_prefix('#')?.trim_start();
    let path = directive.strip_prefix("include")?.trim_start();
    let (name, _) = path.strip_prefix(['<', '"'])?.split_once(['>', '"'])?;
    (DEVICE_HEADERS.iter().copied()).find(|&(known, _)| known == name)
}
