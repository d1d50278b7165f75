//! The description of a machine: a preset, and the settings that vary it.

use std::{env, fmt, str::FromStr};

use cuda_sys_134::Version;

use crate::error::Error;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// What a preset fixes about its GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hardware {
    pub(crate) preset: &'static str,
    pub(crate) product: &'static str,
    /// The compute capability, as ten times the major number plus the minor one.
    pub(crate) sm: u32,
    pub(crate) sm_count: u32,
    pub(crate) locality_domains: u32,
    pub(crate) gpus_per_cpu: usize,
    /// Whether CPU and GPU share page tables, as they do on Grace and Vera.
    pub(crate) coherent: bool,
}

/// A machine to simulate.
///
/// Start from a preset and change what the test is about. Values are checked by
/// [`Simulator::new`](crate::Simulator::new).
///
/// ```
/// use cuda_sim_134::Machine;
///
/// let machine = Machine::gb200().gpus(2).driver(13030).imex(false);
/// assert_eq!(machine.to_string(), "gb200 (2 GPUs, driver 13.3)");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Machine {
    pub(crate) hardware: Hardware,
    pub(crate) gpus: usize,
    pub(crate) driver: i32,
    pub(crate) seed: u64,
    pub(crate) imex: bool,
    cliques: Option<Vec<u32>>,
    pub(crate) gpu_memory: u64,
    pub(crate) granularity: u64,
    pub(crate) domain_sms: u32,
    peer_access: bool,
    pub(crate) peer_atomics: bool,
    logical_endpoints: bool,
    pub(crate) bind_alignment: u64,
    pub(crate) max_endpoint_size: u64,
    pub(crate) endpoint_ids: u32,
    pub(crate) owner_access: bool,
    pub(crate) counted_ops: bool,
    pub(crate) unready_queries: Option<u32>,
    pub(crate) destroy_unbinds_aliases: bool,
    pub(crate) endpoints_need_context: bool,
    pub(crate) report_link_errors: bool,
    pub(crate) resident_blocks: Option<usize>,
    pub(crate) concurrent_kernels: bool,
    pub(crate) strict_context: bool,
    pub(crate) implicit_sync: bool,
}

/// Defines by-value builders that store their argument in the field of the same name.
macro_rules! settings {
    ($($(#[$doc:meta])+ $name:ident: $type:ty;)+) => {$(
        $(#[$doc])+
        pub fn $name(mut self, value: $type) -> Self {
            self.$name = value.into();
            self
        }
    )+};
}

impl Machine {
    /// A Grace Blackwell tray: four sm_100 GPUs, with logical endpoints and IMEX.
    pub fn gb200() -> Self {
        Self {
            hardware: Hardware {
                preset: "gb200",
                product: "GB200",
                sm: 100,
                sm_count: 152,
                locality_domains: 2,
                gpus_per_cpu: 2,
                coherent: true,
            },
            gpus: 4,
            driver: 13040,
            seed: 0,
            imex: true,
            cliques: None,
            gpu_memory: 184 * GIB,
            granularity: 2 * MIB,
            domain_sms: 72,
            peer_access: true,
            peer_atomics: true,
            logical_endpoints: true,
            bind_alignment: 2 * MIB,
            max_endpoint_size: 4096 * GIB,
            endpoint_ids: 2048,
            owner_access: false,
            counted_ops: true,
            unready_queries: None,
            destroy_unbinds_aliases: true,
            endpoints_need_context: false,
            report_link_errors: true,
            resident_blocks: None,
            concurrent_kernels: true,
            strict_context: true,
            implicit_sync: false,
        }
    }

    /// A Grace Hopper node: four sm_90 GPUs, with neither logical endpoints nor IMEX.
    pub fn gh200() -> Self {
        Self {
            hardware: Hardware {
                preset: "gh200",
                product: "GH200",
                sm: 90,
                sm_count: 132,
                locality_domains: 1,
                gpus_per_cpu: 1,
                coherent: true,
            },
            imex: false,
            gpu_memory: 96 * GIB,
            domain_sms: 132,
            ..Self::gb200()
        }
    }

    /// An x86 node: eight sm_90 GPUs, with neither logical endpoints nor IMEX.
    pub fn h100() -> Self {
        let hopper = Self::gh200();
        Self {
            hardware: Hardware {
                preset: "h100",
                product: "H100",
                gpus_per_cpu: 4,
                coherent: false,
                ..hopper.hardware
            },
            gpus: 8,
            gpu_memory: 80 * GIB,
            ..hopper
        }
    }

    /// A Vera Rubin tray: four sm_107 GPUs, with logical endpoints and IMEX.
    pub fn rubin() -> Self {
        let blackwell = Self::gb200();
        Self {
            hardware: Hardware {
                preset: "rubin",
                product: "VR200",
                sm: 107,
                sm_count: 212,
                ..blackwell.hardware
            },
            gpu_memory: 288 * GIB,
            domain_sms: 100,
            ..blackwell
        }
    }

    /// The machine that `CUDA_SIM_134_MACHINE`, `CUDA_SIM_134_GPUS`, `CUDA_SIM_134_DRIVER` and
    /// `CUDA_SIM_134_SEED` describe. One that is unset or empty keeps its default.
    ///
    /// # Errors
    ///
    /// If a variable holds a value that no machine can have.
    pub fn from_env() -> Result<Self, Error> {
        Self::from_variables(|name| Some(env::var_os(name)?.to_string_lossy().into_owned()))
    }

    fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let mut machine: Self =
            variable(&lookup, "CUDA_SIM_134_MACHINE", PRESETS, |_| true)?.unwrap_or_default();
        if let Some(gpus) = variable(&lookup, "CUDA_SIM_134_GPUS", GPU_COUNTS, is_gpu_count)? {
            machine.gpus = gpus;
        }
        if let Some(driver) = variable(&lookup, "CUDA_SIM_134_DRIVER", DRIVERS, is_driver)? {
            machine.driver = driver;
        }
        if let Some(seed) = variable(&lookup, "CUDA_SIM_134_SEED", SEEDS, |_| true)? {
            machine.seed = seed;
        }
        Ok(machine)
    }

    settings! {
        /// The number of GPUs, at most 256. With none, `cuInit` reports that there is no device.
        gpus: usize;
        /// The driver's CUDA version, such as 13040. Anything newer than it is absent.
        driver: i32;
        /// The seed of every choice that the documents leave to the driver.
        seed: u64;
        /// Whether an IMEX channel is open to the user. The attributes do not show it.
        imex: bool;
        /// The bytes of memory on each GPU.
        gpu_memory: u64;
        /// The granularity of `cuMemCreate` and `cuMemMap`: a power of two, 2 MiB by default.
        granularity: u64;
        /// The SMs in each locality domain (attribute 157).
        domain_sms: u32;
        /// Whether the GPUs of a clique can map each other's memory. On by default.
        peer_access: bool;
        /// Whether atomics work on a peer's mapped memory. On by default.
        peer_atomics: bool;
        /// Whether GPUs from sm_100 on have logical endpoints (attribute 153). On by default.
        logical_endpoints: bool;
        /// The alignment of endpoint sizes and bindings: a multiple of 256, 2 MiB by default.
        bind_alignment: u64;
        /// The size of the largest endpoint; 4 TiB by default.
        max_endpoint_size: u64;
        /// The endpoint ids that each process has; 2048 by default.
        endpoint_ids: u32;
        /// Whether a GPU may aim fabric operations at its own endpoint (attribute 156). Off by
        /// default.
        owner_access: bool;
        /// Whether endpoints can have counted operations (attribute 155). On by default.
        counted_ops: bool;
        /// How many queries find a new endpoint not ready. By default the seed picks 1 to 3.
        unready_queries: u32;
        /// Whether destroying an imported id also removes the bindings that the same process made
        /// through the owner's id. The header says so and the guide does not. On by default.
        destroy_unbinds_aliases: bool;
        /// Whether the endpoint calls need a current context. Off by default.
        endpoints_need_context: bool;
        /// Whether a link error sets the barrier's report predicate. On by default.
        report_link_errors: bool;
        /// How many blocks of a grid run at once. By default the seed picks 1 to 4 for each launch.
        resident_blocks: usize;
        /// Whether one GPU runs kernels of different streams at the same time. On by default.
        concurrent_kernels: bool;
        /// Whether each call that lists `CUDA_ERROR_INVALID_CONTEXT` needs a current context, even
        /// if its stream, event or pointer implies one. On by default.
        strict_context: bool;
        /// Whether the calls that may synchronise do so: frees, kernel loads, library unloads, the
        /// last release of a context, and copies of pageable memory. Off by default.
        implicit_sync: bool;
    }

    /// The NVLink clique of each GPU, in order. By default all are in one.
    pub fn cliques(mut self, ids: &[u32]) -> Self {
        self.cliques = Some(ids.to_vec());
        self
    }

    pub(crate) fn clique(&self, gpu: usize) -> u32 {
        self.cliques.as_ref().map_or(1, |ids| ids[gpu])
    }

    /// Whether two different GPUs can map each other's memory.
    pub(crate) fn are_peers(&self, first: usize, second: usize) -> bool {
        self.peer_access && first != second && self.clique(first) == self.clique(second)
    }

    pub(crate) fn has_endpoints(&self) -> bool {
        self.logical_endpoints && self.hardware.sm >= 100
    }

    /// The NUMA node of the CPU nearest to a GPU.
    pub(crate) fn host_node(&self, gpu: usize) -> usize {
        gpu / self.hardware.gpus_per_cpu
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        check("gpus", &self.gpus, GPU_COUNTS, is_gpu_count)?;
        check("driver", &self.driver, DRIVERS, is_driver)?;
        if let Some(ids) = &self.cliques {
            check("cliques", ids, "one id for each GPU", |ids| {
                ids.len() == self.gpus
            })?;
        }
        check(
            "gpu_memory",
            &self.gpu_memory,
            "from 1 byte to 64 TiB",
            |bytes| (1..=65536 * GIB).contains(bytes),
        )?;
        check(
            "granularity",
            &self.granularity,
            "a power of two from 4 KiB to 1 GiB",
            |bytes| bytes.is_power_of_two() && (4096..=GIB).contains(bytes),
        )?;
        let hardware = self.hardware;
        check(
            "domain_sms",
            &self.domain_sms,
            "from 1 to an equal share of the SMs",
            |sms| (1..=hardware.sm_count / hardware.locality_domains).contains(sms),
        )?;
        check(
            "bind_alignment",
            &self.bind_alignment,
            "a positive multiple of 256",
            |&bytes| bytes > 0 && bytes.is_multiple_of(256),
        )?;
        check(
            "max_endpoint_size",
            &self.max_endpoint_size,
            "from 1 to 2^62",
            |bytes| (1..=1 << 62).contains(bytes),
        )?;
        check("endpoint_ids", &self.endpoint_ids, "at most 2^20", |&ids| {
            ids <= 1 << 20
        })?;
        if let Some(blocks) = &self.resident_blocks {
            check("resident_blocks", blocks, "at least 1", |&blocks| {
                blocks > 0
            })?;
        }
        Ok(())
    }
}

const PRESETS: &str = "gb200, gh200, h100 or rubin";
const GPU_COUNTS: &str = "a number from 0 to 256";
const DRIVERS: &str = "a CUDA version from 12000 on, written like 13040";
const SEEDS: &str = "an unsigned 64-bit number";

fn is_gpu_count(gpus: &usize) -> bool {
    *gpus <= 256
}

fn is_driver(version: &i32) -> bool {
    (12000..100_000).contains(version) && version % 10 == 0
}

fn check<T: fmt::Debug>(
    name: &'static str,
    value: &T,
    expected: &'static str,
    is_valid: impl Fn(&T) -> bool,
) -> Result<(), Error> {
    if is_valid(value) {
        return Ok(());
    }
    let value = format!("{value:?}");
    Err(Error::Setting {
        name,
        value,
        expected,
    })
}

fn variable<T: FromStr>(
    lookup: impl Fn(&str) -> Option<String>,
    name: &'static str,
    expected: &'static str,
    is_valid: impl Fn(&T) -> bool,
) -> Result<Option<T>, Error> {
    let Some(text) = lookup(name).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let value = text.trim().parse().ok().filter(is_valid);
    check(name, &text, expected, |_| value.is_some())?;
    Ok(value)
}

impl Default for Machine {
    fn default() -> Self {
        Self::gb200()
    }
}

impl FromStr for Machine {
    type Err = Error;

    /// Finds a preset by its name, in either case.
    fn from_str(name: &str) -> Result<Self, Error> {
        [Self::gb200(), Self::gh200(), Self::h100(), Self::rubin()]
            .into_iter()
            .find(|machine| machine.hardware.preset.eq_ignore_ascii_case(name))
            .ok_or_else(|| Error::UnknownMachine {
                name: name.to_owned(),
            })
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (preset, gpus, driver) = (self.hardware.preset, self.gpus, Version(self.driver));
        let plural = if gpus == 1 { "" } else { "s" };
        write!(f, "{preset} ({gpus} GPU{plural}, driver {driver})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(variables: &[(&str, &str)]) -> Result<Machine, Error> {
        Machine::from_variables(|name| {
            let suffix = name.strip_prefix("CUDA_SIM_134_")?;
            let (_, value) = variables.iter().find(|(key, _)| *key == suffix)?;
            Some((*value).to_owned())
        })
    }

    #[test]
    fn variables_choose_the_machine() {
        assert_eq!(with(&[("GPUS", "")]), Ok(Machine::gb200()));
        assert_eq!(
            with(&[
                ("MACHINE", "GH200"),
                ("GPUS", "2"),
                ("DRIVER", "13000"),
                ("SEED", "7")
            ]),
            Ok(Machine::gh200().gpus(2).driver(13000).seed(7))
        );
    }

    #[test]
    fn a_bad_variable_is_named_with_its_value() {
        for bad in [
            ("MACHINE", "a100"),
            ("GPUS", "257"),
            ("DRIVER", "13.4"),
            ("SEED", "-1"),
        ] {
            let message = with(&[bad]).unwrap_err().to_string();
            assert!(
                message.contains(bad.0) && message.contains(bad.1),
                "{message}"
            );
        }
    }
}
