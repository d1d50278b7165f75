//! What NVIDIA's kernel modules show in `/proc` and `/sys`.

use super::{Machine, MemoryMode};

impl Machine {
    /// The text of a file, if the node has it.
    pub(crate) fn read_file(&self, path: &str) -> Option<String> {
        match path {
            "/proc/driver/nvidia/params" => Some(self.module_parameters()),
            // The parameter is newer than the kernel module of CUDA 13.2.
            "/sys/module/nvidia_uvm/parameters/uvm_disable_sam_migration" => {
                let text = if self.allows_sam_migration() {
                    "N\n"
                } else {
                    "Y\n"
                };
                (self.driver > 13020).then(|| text.to_owned())
            }
            _ => self.numa_status(
                path.strip_prefix("/proc/driver/nvidia/gpus/")?
                    .strip_suffix("/numa_status")?,
            ),
        }
    }

    fn module_parameters(&self) -> String {
        let user_numa = u8::from(self.mode() != MemoryMode::Cdmm);
        let mut text = format!("ModifyDeviceFiles: 1\nEnableUserNUMAManagement: {user_numa}\n");
        if self.driver >= 13000 {
            // The file echoes what was set, not the mode in force.
            let setting = match self.memory_mode {
                Some(MemoryMode::Numa) => "numa",
                Some(MemoryMode::Cdmm) => "driver",
                Some(MemoryMode::NotCoherent) | None => "",
            };
            text += &format!("CoherentGPUMemoryMode: \"{setting}\"\n");
        }
        text + "RegistryDwords: \"\"\n"
    }

    fn numa_status(&self, pci_address: &str) -> Option<String> {
        let gpu =
            (0..self.gpus).find(|gpu| self.pci_address(*gpu).to_lowercase() == pci_address)?;
        let (node, address) = (self.gpu_node(gpu)?, (gpu as u64 + 1) << 46);
        Some(format!(
            "Node:      {node}\nStatus:    online\nAddress:   {address:x}\nSize:      {:x}\n",
            self.gpu_memory
        ))
    }
}
