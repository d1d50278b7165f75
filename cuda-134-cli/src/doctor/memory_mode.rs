//! What the memory mode means, and what the upgrade to CUDA 13.4 does to it.

use cuda_134::Version;

use super::{Finding, Status, Subject};
use crate::facts::{Mode, ModeFacts};

const KEEP_NUMA: &str = "for NUMA behaviour with CUDA 13.4, put `options nvidia \
    NVreg_CoherentGPUMemoryMode=numa` and `options nvidia-uvm uvm_disable_sam_migration=0` in \
    /etc/modprobe.d, and reload the modules or reboot";

const CDMM: &str = "the driver manages GPU memory, which is no NUMA node. Managed memory migrates; \
    malloc'd memory stays on the CPU, even when prefetched";

pub(super) fn finding(gpu: usize, facts: &ModeFacts, driver: Version) -> Finding {
    let upgraded = driver >= Version::new(13, 4);
    let upgrade = match (facts.mode, upgraded) {
        (Mode::Cdmm, true) => {
            "The driver of CUDA 13.4 made this the default, in place of NUMA".into()
        }
        (Mode::Cdmm, false) => {
            "The upgrade to CUDA 13.4 keeps this, and makes it the default".into()
        }
        (_, true) => {
            "On a coherent node the default since CUDA 13.4 is CDMM, in place of NUMA".into()
        }
        (_, false) => format!(
            "On a coherent node the upgrade to CUDA 13.4 changes the default to CDMM: {CDMM}"
        ),
    };
    let detail = match (facts.mode, facts.system_memory_migrates) {
        (Mode::NotCoherent, _) => "not coherent, so neither CDMM nor NUMA applies".to_owned(),
        (Mode::Cdmm, _) => format!("CDMM: {CDMM}. {upgrade}"),
        (Mode::Numa, Some(false)) => format!(
            "NUMA: GPU memory is a NUMA node, but uvm_disable_sam_migration keeps malloc'd \
             memory from moving to it. {upgrade}"
        ),
        (Mode::Numa, _) => format!(
            "NUMA: GPU memory is a NUMA node, and malloc'd memory can move to it. {upgrade}"
        ),
        (Mode::Unknown, _) => format!(
            "unknown: the GPU is integrated, or the evidence conflicts ({}). {upgrade}",
            facts.evidence.join("; ")
        ),
    };
    let finding = Finding::new(Subject::MemoryMode, &[gpu], Status::Info, detail).value(facts.mode);
    match facts.mode {
        Mode::NotCoherent => finding,
        _ => finding.remedy(KEEP_NUMA),
    }
}
