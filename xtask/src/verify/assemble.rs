//! Runs ptxas over the checked-in PTX and the fabric header, for every target that they serve.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::fabric::forms::{self, Needs};
use crate::toolkit::{CUDA_13_0, CUDA_13_3, CUDA_13_4, CUDA_13_5, Release};
use crate::{fabric, ptx, shell};

/// GB200, GB300 and Rubin, each with the ptxas that assembles for it. The releases share the targets
/// out, so that both see every module at the cost of one.
const FABRIC_TARGETS: [(u32, Release); 3] = [(100, CUDA_13_4), (103, CUDA_13_5), (107, CUDA_13_4)];

/// Assembles each checked-in module.
pub fn modules() -> Result<String> {
    let mut count = 0;
    for module in ptx::MODULES {
        let path = shell::root().join(module.ptx);
        count += assemble(&path, module.release, module.sm, module.suffix)?;
    }
    let modules = ptx::MODULES.len();
    Ok(format!("{modules} modules assemble, in {count} runs"))
}

/// Calls each wrapper of the checked-in header, under the oldest toolkit that it claims to need.
pub fn wrappers() -> Result<String> {
    let dir = shell::work_dir("wrappers")?;
    let forms = forms::all();
    for (needs, release, suffix) in [
        (Needs::Ptx93, CUDA_13_3, ""),
        (Needs::FamilyTarget, CUDA_13_3, "f"),
        (Needs::Ptx94, CUDA_13_4, ""),
        (Needs::Ptx95, CUDA_13_5, ""),
    ] {
        let called: Vec<_> = forms.iter().filter(|form| form.needs == needs).collect();
        let path = dir.join(format!("{needs:?}.ptx"));
        let target = format!("sm_100{suffix}");
        let text = compile(&fabric::caller(&called), release, &target, &path)?;
        for form in called {
            let mut words = text.split([' ', '\t', '\n', ';']);
            ensure!(
                words.any(|word| word == form.opcode),
                "{} does not emit {}",
                form.name,
                form.opcode
            );
        }
        assemble(&path, release, 100, suffix)?;
    }

    // Code for Hopper may include the header, as long as it calls nothing.
    let path = dir.join("unused.ptx");
    compile(&fabric::caller(&[]), CUDA_13_0, "sm_90", &path)?;
    assemble(&path, CUDA_13_0, 90, "")?;
    Ok(format!("{} wrappers assemble", forms.len()))
}

/// Compiles CUDA source to the file `output`, and returns that PTX.
fn compile(source: &str, release: Release, target: &str, output: &Path) -> Result<String> {
    let input = output.with_extension("cu");
    shell::write(&input, source)?;
    if release != CUDA_13_5 {
        return release.fetch()?.compile(&input, target, output);
    }
    // 13.5's compiler is not fetched, and 13.4's passes inline assembly through unread.
    let older = CUDA_13_4
        .fetch()?
        .compile_unchecked(&input, target, output)?;
    let text = older.replace(".version 9.4", ".version 9.5");
    shell::write(output, &text).map(|()| text)
}

/// Assembles for the module's own target with its own release's ptxas and with 13.4's, and then for
/// each later one of [`FABRIC_TARGETS`]. Returns the number of runs.
fn assemble(ptx: &Path, release: Release, sm: u32, suffix: &str) -> Result<usize> {
    let own = format!("sm_{sm}{suffix}");
    let later = FABRIC_TARGETS
        .into_iter()
        .filter(|(target, _)| *target > sm);
    let mut runs = vec![(release, own.clone()), (CUDA_13_4, own)];
    runs.extend(later.map(|(target, release)| (release, format!("sm_{target}{suffix}"))));
    // No older ptxas takes PTX 9.5.
    runs.retain(|(assembler, _)| release != CUDA_13_5 || *assembler == release);
    runs.dedup();
    ensure!(
        runs.iter().any(|(release, _)| *release == CUDA_13_5),
        "no target is left for the newest ptxas to assemble {} for",
        ptx.display()
    );
    for (release, target) in &runs {
        release
            .fetch()?
            .assemble(ptx, target)
            .with_context(|| format!("ptxas {} for {target}", release.compiler))?;
    }
    Ok(runs.len())
}
