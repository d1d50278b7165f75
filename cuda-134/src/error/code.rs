//! The driver's result codes, and what to do about them.

use std::fmt;

use cuda_sys_134::CUresult;

/// A result code of the driver. One that is newer than this crate keeps its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "CUresult")]
pub struct Code(pub(crate) u32);

impl Code {
    pub(crate) const INVALID_DEVICE: Self = Self(CUresult::CUDA_ERROR_INVALID_DEVICE.0);
    pub(crate) const NO_BINARY_FOR_GPU: Self = Self(CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU.0);
    pub(crate) const INVALID_PTX: Self = Self(CUresult::CUDA_ERROR_INVALID_PTX.0);
    pub(crate) const INVALID_VALUE: Self = Self(CUresult::CUDA_ERROR_INVALID_VALUE.0);
    pub(crate) const INVALID_CONTEXT: Self = Self(CUresult::CUDA_ERROR_INVALID_CONTEXT.0);
    pub(crate) const INVALID_HANDLE: Self = Self(CUresult::CUDA_ERROR_INVALID_HANDLE.0);
    pub(crate) const INVALID_RESOURCE_CONFIGURATION: Self =
        Self(CUresult::CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION.0);
    pub(crate) const NOT_FOUND: Self = Self(CUresult::CUDA_ERROR_NOT_FOUND.0);
    pub(crate) const OUT_OF_MEMORY: Self = Self(CUresult::CUDA_ERROR_OUT_OF_MEMORY.0);
    pub(crate) const NOT_READY: Self = Self(CUresult::CUDA_ERROR_NOT_READY.0);
    pub(crate) const NOT_PERMITTED: Self = Self(CUresult::CUDA_ERROR_NOT_PERMITTED.0);
    pub(crate) const NOT_SUPPORTED: Self = Self(CUresult::CUDA_ERROR_NOT_SUPPORTED.0);
    pub(crate) const SYSTEM_NOT_READY: Self = Self(CUresult::CUDA_ERROR_SYSTEM_NOT_READY.0);
    pub(crate) const ILLEGAL_STATE: Self = Self(CUresult::CUDA_ERROR_ILLEGAL_STATE.0);
    pub(crate) const COOPERATIVE_TOO_LARGE: Self =
        Self(CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE.0);
    pub(crate) const CAPTURE_UNJOINED: Self = Self(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED.0);
    pub(crate) const CAPTURE_IMPLICIT: Self = Self(CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT.0);
    pub(crate) const CAPTURED_EVENT: Self = Self(CUresult::CUDA_ERROR_CAPTURED_EVENT.0);

    /// The number, as in `cuda.h`.
    pub fn number(self) -> u32 {
        self.0
    }

    /// The name in `cuda.h`, if CUDA 13.4 has one.
    pub fn name(self) -> Option<&'static str> {
        CUresult(self.0).name()
    }

    pub(crate) fn is_retryable(self) -> bool {
        matches!(
            CUresult(self.0),
            CUresult::CUDA_ERROR_SYSTEM_NOT_READY | CUresult::CUDA_ERROR_FABRIC_NOT_READY
        )
    }

    /// Whether it says that a feature cannot be had here, whatever the attributes claim: it is
    /// absent or forbidden, or a daemon that it needs is down.
    pub(crate) fn is_refusal(self) -> bool {
        matches!(
            self,
            Self::NOT_SUPPORTED
                | Self::NOT_PERMITTED
                | Self::SYSTEM_NOT_READY
                | Self::ILLEGAL_STATE
        )
    }

    /// Whether it shows that the context runs nothing any more.
    pub(crate) fn has_stopped_work(self) -> bool {
        self.is_fault()
            || matches!(
                CUresult(self.0),
                CUresult::CUDA_ERROR_DEINITIALIZED | CUresult::CUDA_ERROR_MPS_CLIENT_TERMINATED
            )
    }

    fn is_fault(self) -> bool {
        matches!(
            CUresult(self.0),
            CUresult::CUDA_ERROR_ASSERT
                | CUresult::CUDA_ERROR_CONTAINED
                | CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR
                | CUresult::CUDA_ERROR_ILLEGAL_ADDRESS
                | CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION
                | CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE
                | CUresult::CUDA_ERROR_INVALID_PC
                | CUresult::CUDA_ERROR_LAUNCH_FAILED
                | CUresult::CUDA_ERROR_LAUNCH_TIMEOUT
                | CUresult::CUDA_ERROR_MISALIGNED_ADDRESS
                | CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE
                | CUresult::CUDA_ERROR_TENSOR_MEMORY_LEAK
        )
    }

    /// The end of a message: empty, or a semicolon and the likely remedy.
    pub(crate) fn remedy(self) -> &'static str {
        match CUresult(self.0) {
            _ if self.is_retryable() => {
                "; check that NVIDIA's fabric manager is running, and try again"
            }
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                "; the driver is out of memory or of ids: close what is no longer needed"
            }
            CUresult::CUDA_ERROR_ILLEGAL_STATE => {
                "; check that the fabric manager and the IMEX daemon are healthy"
            }
            _ if self.is_fault() => {
                "; a kernel has faulted, or has reached for a peer whose process has exited, and this \
                 process cannot use the GPU again"
            }
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => {
                "; the PTX is newer than the driver: update the driver, or use an older nvcc"
            }
            CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND => {
                "; install the driver's libnvidia-ptxjitcompiler, which compiles the kernels"
            }
            _ => "",
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => write!(f, "{name} ({})", self.0),
            None => write!(f, "error {}", self.0),
        }
    }
}
