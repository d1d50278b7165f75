//! A GPU: who it is, what it can do, and whom it can reach.
//!
//! A [`Device`] is a handle on the driver's one record of a GPU. `capabilities` is what is asked
//! once and kept there, and `topology` is what can change and so is asked each time. `mps` is the
//! client's side of the Multi-Process Service. Higher layers keep their own state for a GPU in the
//! record's [`Slot`]s.

mod capabilities;
mod mps;
mod topology;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use cuda_sys_134::{CUdevice, CUdevice_attribute, CUuuid};
use once_cell::sync::OnceCell;

use crate::driver::{Cuda, Driver, SharedAny, cached, text_of};
use crate::error::{Error, ErrorKind, Operation, Result};
pub use capabilities::Capabilities;
pub use mps::MpsClient;
#[cfg(feature = "mps")]
pub(crate) use mps::{MPS_NAME, is_mps_name};
pub(crate) use topology::Membership;
pub use topology::{Clique, CliqueKind};

/// One GPU. Clones are cheap and equal.
///
/// ```
/// # use cuda_134::{Driver, sim::Machine};
/// # let driver = Driver::simulated(&Machine::gb200())?;
/// let device = driver.device(1)?;
/// assert_eq!(device.ordinal(), 1);
/// assert!(device.capabilities().fabric());
/// # Ok::<(), cuda_134::Error>(())
/// ```
#[derive(Clone)]
pub struct Device {
    driver: Driver,
    gpu: Arc<Gpu>,
}

/// The driver's record of one GPU, which every [`Device`] for that GPU shares.
struct Gpu {
    ordinal: usize,
    raw: CUdevice,
    name: String,
    uuid: Uuid,
    capabilities: Capabilities,
    slots: [OnceCell<SharedAny>; Slot::COUNT],
}

/// The name of one piece of state that a higher layer keeps for each GPU. None of that state may hold
/// a [`Device`] or a [`Driver`], which would be a cycle.
#[derive(Clone, Copy)]
pub(crate) enum Slot {
    DeviceState,
    Timelines,
    Captures,
    SharedStreams,
    Heap,
    #[cfg(feature = "async")]
    Staging,
    #[cfg(feature = "async")]
    SignalStream,
    Domains,
    BackfilledDomains,
}

impl Slot {
    const COUNT: usize = Self::BackfilledDomains as usize + 1;
}

impl Driver {
    /// The GPU with this ordinal. No context is made until it is used.
    #[doc(alias = "cuDeviceGet")]
    pub fn device(&self, ordinal: usize) -> Result<Device> {
        let slot = self.gpu_slot(ordinal).ok_or(ErrorKind::NoSuchDevice {
            ordinal,
            count: self.device_count(),
        })?;
        Ok(Device {
            gpu: cached(slot, || Gpu::query(self.cuda(), ordinal))?,
            driver: self.clone(),
        })
    }

    /// Every GPU, by ordinal.
    pub fn devices(&self) -> Result<Vec<Device>> {
        (0..self.device_count())
            .map(|ordinal| self.device(ordinal))
            .collect()
    }
}

impl Gpu {
    fn query(cuda: &Cuda, ordinal: usize) -> Result<Self> {
        let mut raw = 0;
        let mut name = [0_u8; 256];
        let mut uuid = CUuuid::default();
        // SAFETY: each pointer is to a live local, and the name's length is its buffer's.
        unsafe {
            cuda.cuDeviceGet(&mut raw, ordinal as i32)?;
            cuda.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, raw)?;
            cuda.cuDeviceGetUuid(&mut uuid, raw)?;
        }

        Ok(Self {
            ordinal,
            raw,
            name: text_of(&name),
            uuid: Uuid(uuid.bytes),
            capabilities: Capabilities::query(cuda, raw)?,
            slots: Default::default(),
        })
    }
}

impl Device {
    /// The driver that it belongs to.
    pub fn driver(&self) -> &Driver {
        &self.driver
    }

    /// Its number in this process. Other processes may number it differently: see
    /// [`uuid`](Self::uuid).
    pub fn ordinal(&self) -> usize {
        self.gpu.ordinal
    }

    /// Its product name.
    #[doc(alias = "cuDeviceGetName")]
    pub fn name(&self) -> &str {
        &self.gpu.name
    }

    /// Its identity in every process and on every node.
    #[doc(alias = "cuDeviceGetUuid")]
    pub fn uuid(&self) -> Uuid {
        self.gpu.uuid
    }

    /// What it can do with this driver.
    #[inline]
    pub fn capabilities(&self) -> &Capabilities {
        &self.gpu.capabilities
    }

    pub(crate) fn raw(&self) -> CUdevice {
        self.gpu.raw
    }

    pub(crate) fn cuda(&self) -> &Arc<Cuda> {
        self.driver.cuda()
    }

    pub(crate) fn cached<T: Any + Send + Sync>(
        &self,
        slot: Slot,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        cached(&self.gpu.slots[slot as usize], make)
    }

    pub(crate) fn has_context(&self) -> bool {
        self.gpu.slots[Slot::DeviceState as usize].get().is_some()
    }

    pub(crate) fn attribute(&self, attribute: CUdevice_attribute) -> Result<u32> {
        capabilities::attribute(self.cuda(), self.raw(), attribute)
    }

    /// The error for a `feature` that needs a kind of memory which this GPU lacks.
    pub(crate) fn lacks_memory(&self, feature: &'static str, kind: &str) -> Error {
        let reason = format!(
            "{self} has no {kind}, as in a vGPU guest; use a whole GPU, or enable unified memory \
             for the guest"
        );
        ErrorKind::Unsupported { feature, reason }.into()
    }

    pub(crate) fn check_domain(&self, domain: usize) -> Result<()> {
        let (device, count) = (self.ordinal(), self.capabilities().locality_domains());
        if domain < count {
            return Ok(());
        }
        Err(ErrorKind::NoSuchDomain {
            device,
            domain,
            count,
        }
        .into())
    }

    /// Domain 0, if that is the whole GPU.
    pub(crate) fn only_domain(&self) -> Option<usize> {
        (self.capabilities().locality_domains() == 1).then_some(0)
    }

    /// `domain`, unless it is the whole GPU. That needs no naming, and an older driver takes none.
    pub(crate) fn localized(&self, domain: usize) -> Option<usize> {
        self.only_domain().is_none().then_some(domain)
    }

    /// Checks that an operand for `operand` may be used on a stream of this GPU.
    #[inline]
    pub(crate) fn check_same(&self, operation: Operation, operand: &Device) -> Result<()> {
        if self == operand {
            return Ok(());
        }
        self.check_driver(operation, operand)?;
        Err(ErrorKind::WrongDevice {
            operation,
            stream: self.ordinal(),
            operand: operand.ordinal(),
        }
        .into())
    }

    pub(crate) fn check_driver(&self, operation: Operation, other: &Device) -> Result<()> {
        if self.driver == other.driver {
            Ok(())
        } else {
            Err(ErrorKind::WrongDriver { operation }.into())
        }
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.gpu, &other.gpu)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {} ({})", self.ordinal(), self.name())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The identity of a GPU or of a fabric cluster. It prints in the usual groups of hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid(pub(crate) [u8; 16]);

impl Uuid {
    /// The bytes, in the driver's order.
    pub fn to_bytes(self) -> [u8; 16] {
        self.0
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, byte) in self.0.iter().enumerate() {
            let dash = if matches!(index, 4 | 6 | 8 | 10) {
                "-"
            } else {
                ""
            };
            write!(f, "{dash}{byte:02x}")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
