//! What to do about each thing that a node lacks.

use cuda_134::Version;

pub(super) const NO_DRIVER: &str =
    "check that nvidia-smi works, and that CUDA_134_LIBRARY is unset or names the driver";

pub(super) const FAULT: &str = "look for Xid errors in dmesg, and check that nvidia-smi works; if \
    the node is healthy, report a bug with the output of `cuda134 selftest`";

pub(super) const HANG: &str = "look for Xid errors in dmesg, and for another process that keeps \
    the GPU busy; on an NVLink switch, check that the fabric manager is running";

pub(super) const BUSY: &str = "run this again when other processes use less of the GPU, or raise \
    this one's memory limit";

pub(super) const UNTRIED: &str = "mend what failed, and run this again";

pub(super) const UPDATE: &str = "install NVIDIA's driver R615 or later, for CUDA 13.4; the \
    toolkit does not include it";

pub(super) const IMEX: &str = "have root create an IMEX channel that you can open, \
    /dev/nvidia-caps-imex-channels/channel0, pass it into the container, and start nvidia-imex; \
    only tickets and the fabric between processes need it";

pub(super) const CLIQUES: &str = "cliques come with NVLink switches, whose fabric manager must be \
    running; transfers between peers work without them";

pub(super) const NO_LINK: &str = "use GPUs of one clique, or with a link in `nvidia-smi topo -m`; \
    between the others, copy through the host";

pub(super) const USE_MAPPED: &str = "the mapped transport works, so ask for `Transport::Mapped`; \
    check the fabric manager and dmesg, and report a bug with the output of `cuda134 selftest`";

pub(super) const MPS: &str = "point CUDA_MPS_PIPE_DIRECTORY at the folder that holds a running \
    server's `control` socket, or unset it";

/// A GPU's generation and its driver, which between them explain most lacks.
#[derive(Clone, Copy)]
pub(super) struct Platform {
    pub(super) capability: (u32, u32),
    pub(super) driver: Version,
}

impl Platform {
    pub(super) fn locality_domains(self) -> &'static str {
        match self.capability.0 {
            10 if self.driver < Version::new(13, 4) => UPDATE,
            10 => {
                "use the whole GPU, on Linux: MIG, vGPU, and MPS with MLOPart or SM partitions \
                 all show one domain"
            }
            _ => "use a two-die GPU such as GB200; code that uses domains runs here too, with one",
        }
    }

    pub(super) fn cliques(self) -> &'static str {
        match self.driver < Version::new(13, 4) {
            true => UPDATE,
            false => CLIQUES,
        }
    }

    pub(super) fn logical_endpoints(self) -> &'static str {
        match self.capability.0 {
            ..9 => "use Blackwell or later, or Hopper for the mapped transport",
            9 => {
                "use Blackwell or later; here put, get and reduce take the mapped transport instead"
            }
            _ if self.driver < Version::new(13, 3) => UPDATE,
            _ => {
                "check that the GPU is on NVLink, and that the fabric manager is running; until \
                 then transfers use the mapped transport"
            }
        }
    }

    pub(super) fn multicast(self, has_endpoints: bool) -> &'static str {
        match has_endpoints {
            true => {
                "use two or more GPUs of one clique, on NVLink switches; or put to each peer in \
                 turn"
            }
            false => "see logical endpoints; without multicast, put to each peer in turn",
        }
    }

    pub(super) fn transport(self) -> &'static str {
        match self.capability.0 {
            ..9 => self.logical_endpoints(),
            _ => NO_LINK,
        }
    }

    pub(super) fn residency(self) -> &'static str {
        match self.driver < Version::new(13, 4) {
            true => UPDATE,
            false => {
                "use Linux, not Windows or WSL, with the kernel module of R615 or later; a \
                 cuda-compat library on an older module is not enough"
            }
        }
    }
}
