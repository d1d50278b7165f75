//! The instructions whose loss the simulator does not notice, and why each stays.

pub struct Survivor {
    pub modules: &'static [&'static str],
    /// The one kernel, if it is not all of them.
    kernel: Option<&'static str>,
    /// Part of the instruction's line.
    instruction: &'static str,
    pub reason: &'static str,
}

impl Survivor {
    pub fn covers(&self, module: &str, kernel: &str, instruction: &str) -> bool {
        self.modules.contains(&module)
            && self.kernel.is_none_or(|only| only == kernel)
            && instruction.contains(self.instruction)
    }
}

pub const SURVIVORS: &[Survivor] = &[
    Survivor {
        modules: &["fabric", "mapped"],
        kernel: None,
        instruction: "// after_init",
        reason: "NVIDIA's examples of bulk copies fence a new mbarrier before the copy engine uses \
                 it, though PTX puts the barrier in the generic proxy",
    },
    Survivor {
        modules: &["fabric", "pull"],
        kernel: None,
        instruction: "// after_fetch",
        reason: "completion is said to order all of a fabric operation's accesses, but only a bulk \
                 copy's is said to imply the proxy fence",
    },
    Survivor {
        modules: &["pull"],
        kernel: None,
        instruction: "// before_fetch",
        reason: "it keeps a fetch from overtaking earlier loads of its buffer, and the simulator \
                 tracks only writes",
    },
    Survivor {
        modules: &["fabric", "mapped"],
        kernel: Some("wait_signal"),
        instruction: "fence.acquire.sys",
        reason: "the simulator takes a kernel's end for an acquire at system scope, which NVIDIA \
                 does not promise",
    },
];
