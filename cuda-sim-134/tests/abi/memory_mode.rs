//! What the attributes and the node's files show of the memory mode.

use std::ffi::{CStr, c_char};

use cuda_sim_134::MemoryMode;

use crate::rig::*;

const PARAMETERS: &str = "/proc/driver/nvidia/params";
const SAM_SWITCH: &str = "/sys/module/nvidia_uvm/parameters/uvm_disable_sam_migration";

fn numa_status(rig: &Rig, gpu: i32) -> Option<String> {
    let mut address = [0_u8; 13];
    ok!(rig.cuDeviceGetPCIBusId(address.as_mut_ptr().cast::<c_char>(), 13, gpu));
    let address = CStr::from_bytes_with_nul(&address)
        .unwrap()
        .to_str()
        .unwrap();
    let read = |address: &str| {
        rig.process
            .read_file(&format!("/proc/driver/nvidia/gpus/{address}/numa_status"))
    };
    assert_eq!(read(address), None, "the path is in lower case");
    read(&address.to_lowercase())
}

#[test]
fn the_attributes_follow_the_mode() {
    let grace = Machine::gb200;
    for (machine, expected) in [
        (grace(), [0, 1, 1, 1, 0, -1]),
        (grace().driver(13030), [0, 1, 1, 1, 1, 10]),
        (grace().memory_mode(MemoryMode::Numa), [0, 1, 1, 1, 1, 10]),
        (
            grace().driver(13000).memory_mode(MemoryMode::Cdmm),
            [0, 1, 1, 1, 0, -1],
        ),
        (Machine::h100(), [0, 1, 1, 0, 0, -1]),
        (grace().integrated(true), [1, 1, 1, 1, 0, -1]),
        (grace().pageable_memory_access(false), [0, 0, 1, 0, 0, -1]),
        (
            grace().concurrent_managed_access(false),
            [0, 1, 0, 1, 0, -1],
        ),
    ] {
        let rig = Rig::on(machine);
        let found: [i32; 6] = [18, 88, 89, 100, 130, 131]
            .map(|number| get!(rig.cuDeviceGetAttribute(_, CUdevice_attribute(number), 1)));
        assert_eq!(found, expected, "{:?}", rig.simulator);
    }
}

#[test]
fn the_files_echo_the_setting_and_only_numa_mode_has_a_status() {
    let grace = Machine::gb200;
    for (machine, setting, user_numa, switch, has_status) in [
        (grace(), "", 0, Some("Y\n"), false),
        (
            grace().memory_mode(MemoryMode::Cdmm),
            "driver",
            0,
            Some("Y\n"),
            false,
        ),
        (
            grace().memory_mode(MemoryMode::Numa),
            "numa",
            1,
            Some("N\n"),
            true,
        ),
        (
            grace().driver(13030).sam_migration(false),
            "",
            1,
            Some("Y\n"),
            true,
        ),
        (grace().driver(13000), "", 1, None, true),
        (Machine::h100(), "", 1, Some("Y\n"), false),
        (Machine::h100().driver(13030), "", 1, Some("N\n"), false),
    ] {
        let rig = Rig::on(machine);
        let parameters = rig.process.read_file(PARAMETERS).unwrap();
        assert!(parameters.contains(&format!("CoherentGPUMemoryMode: \"{setting}\"\n")));
        assert!(parameters.contains(&format!("EnableUserNUMAManagement: {user_numa}\n")));
        assert_eq!(rig.process.read_file(SAM_SWITCH).as_deref(), switch);
        let status = numa_status(&rig, 1);
        assert_eq!(status.is_some(), has_status);
        assert!(status.is_none_or(|text| text.starts_with("Node:      10\nStatus:    online\n")));
    }
    let old = Simulator::new(&Machine::gh200().driver(12080)).unwrap();
    let parameters = old.process().unwrap().read_file(PARAMETERS).unwrap();
    assert!(!parameters.contains("Coherent"));
}

#[test]
fn the_page_size_is_the_machines() {
    let machines = [
        Machine::gh200(),
        Machine::h100(),
        Machine::gh200().page_size(4096),
    ];
    assert_eq!(
        machines.map(|machine| Rig::on(machine).process.page_size()),
        [65536, 4096, 4096]
    );
}
