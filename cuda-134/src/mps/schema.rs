//! Every key of NVIDIA's MPS manual for R615 and R620, and what it may hold.

use toml::Value;
use toml::de::{DeInteger, DeValue};

use super::value::{self, GpuName};
use crate::driver::Version;
use Shape::{Likely, List, Named, One, Table};

/// R620 added keys and left this as it was.
pub(super) const VERSION: &str = "1.0";

/// A branch of the driver, which brings its own daemon.
#[derive(Clone, Copy)]
pub(super) struct Release {
    pub(super) branch: u32,
    pub(super) cuda: Version,
}

/// The first with MPS V3.
pub(super) const R615: Release = Release {
    branch: 615,
    cuda: Version::new(13, 4),
};

const R620: Release = Release {
    branch: 620,
    cuda: Version::new(13, 5),
};

pub(super) struct Key {
    pub(super) name: &'static str,
    pub(super) shape: Shape,
    pub(super) required: bool,
    /// The first release that takes it, if that is later than R615.
    pub(super) since: Option<Release>,
}

#[derive(Clone, Copy)]
pub(super) enum Shape {
    One(Scalar),
    /// A value whose range is known only from programs that use the daemon. Any other string or
    /// integer is kept, with a warning.
    Likely(Scalar),
    Table(&'static [Key]),
    /// Tables under names that the user chooses.
    Named(&'static [Key]),
    /// An array of tables.
    List(&'static [Key]),
}

#[derive(Clone, Copy)]
pub(super) enum Scalar {
    Flag,
    Text,
    Choice(&'static [&'static str]),
    Size,
    Percentage,
    Gpus,
    Uuid,
    /// An integer from the first to the second.
    Count(u32, u32),
    /// Any count, or `"unlimited"`.
    Cap,
}

pub(super) const FILE: &[Key] = &[
    key("schema_version", One(Scalar::Choice(&[VERSION]))),
    key("servers", Named(SERVER)),
    key("features", Table(FEATURES)),
    key("compute_policy", Table(COMPUTE_POLICY)).since(R620),
];

const ANY_COUNT: Scalar = Scalar::Count(0, u32::MAX);

const MEMORY: Key = key("pinned_memory_limit", One(Scalar::Size));
const THREADS: Key = key("active_thread_percentage", One(Scalar::Percentage));
const PRIORITY: Key = key("client_priority", One(Scalar::Choice(&["0", "1"])));
const UUID: Key = key("uuid", One(Scalar::Uuid)).required();
const ENABLED: Key = key("enabled", One(Scalar::Flag));

const SERVER: &[Key] = &[
    key("allowed_devices", One(Scalar::Gpus)),
    MEMORY,
    THREADS,
    PRIORITY,
    key("uid", One(ANY_COUNT)),
    key("locality_domains", One(Scalar::Flag)),
    key("namespaces", Named(NAMESPACE)),
    key("devices", List(DEVICE)),
    key("timeslice_pct", Likely(Scalar::Percentage)).since(R620),
];

const NAMESPACE: &[Key] = &[
    MEMORY,
    THREADS,
    PRIORITY,
    key("cgroup", One(Scalar::Text)).since(R620),
    key("cgroup_depth", Likely(ANY_COUNT)).since(R620),
    key("devices", List(ASSIGNMENT)).since(R620),
];

const ASSIGNMENT: &[Key] = &[UUID, key("sm_partition", One(Scalar::Text))];

const DEVICE: &[Key] = &[UUID, key("sm_partitions", List(PARTITION))];

const PARTITION: &[Key] = &[
    key("name", One(Scalar::Text)).required(),
    key("chunks", One(Scalar::Count(1, u32::MAX))).required(),
    key("include_remainder", One(Scalar::Flag)),
    key("shareable", One(Scalar::Flag)).since(R620),
    key("max_chunks", Likely(Scalar::Cap)).since(R620),
];

const FEATURES: &[Key] = &[
    key("memacct", Table(MEMACCT)),
    key("context-share", Table(CONTEXT_SHARE)),
];

const MEMACCT: &[Key] = &[
    ENABLED,
    key("audit_log", One(Scalar::Flag)),
    key("force_polling", One(Scalar::Flag)).since(R620),
];

const CONTEXT_SHARE: &[Key] = &[
    ENABLED,
    key("default_socket", One(Scalar::Choice(&["on", "off"]))),
];

const COMPUTE_POLICY: &[Key] = &[
    key(
        "timeslice",
        Likely(Scalar::Choice(&["default", "short", "medium", "long"])),
    ),
    key("timeslice_yield_level", Likely(Scalar::Count(1, 2))),
];

const fn key(name: &'static str, shape: Shape) -> Key {
    Key {
        name,
        shape,
        required: false,
        since: None,
    }
}

impl Key {
    const fn required(mut self) -> Self {
        self.required = true;
        self
    }

    const fn since(mut self, release: Release) -> Self {
        self.since = Some(release);
        self
    }
}

impl Scalar {
    /// The value as the manual would write it, if it is valid. A number may have or lack quotes.
    pub(super) fn read(self, found: &DeValue<'_>) -> Option<Value> {
        let text = match found {
            DeValue::Boolean(flag) => return matches!(self, Self::Flag).then(|| (*flag).into()),
            DeValue::String(text) => text.to_string(),
            DeValue::Float(number) => number.as_str().to_owned(),
            DeValue::Integer(number) => integer(number)?.to_string(),
            _ => return None,
        };
        let is_valid = match self {
            Self::Count(least, most) => {
                let count = value::whole::<u32>(&text).filter(|it| (least..=most).contains(it));
                return count.map(Value::from);
            }
            Self::Cap if text == "unlimited" => true,
            Self::Cap => return ANY_COUNT.read(found),
            Self::Flag => false,
            Self::Text => !text.is_empty(),
            Self::Choice(words) => words.contains(&&*text),
            Self::Size => value::size(&text).is_some(),
            Self::Percentage => value::percentage(&text).is_some(),
            Self::Gpus => value::list(&text).all(|gpu| GpuName::parse(gpu).is_some()),
            Self::Uuid => matches!(GpuName::parse(&text), Some(GpuName::Uuid(_) | GpuName::Mig)),
        };
        let text = match self {
            Self::Gpus => Vec::from_iter(value::list(&text)).join(","),
            _ => text,
        };
        is_valid.then(|| text.into())
    }

    /// What follows "must be".
    pub(super) fn rule(self) -> String {
        match self {
            Self::Flag => "true or false, without quotes".into(),
            Self::Text => "a string that is not empty".into(),
            Self::Choice(words) => format!("\"{}\"", words.join("\" or \"")),
            Self::Size => value::SIZE.into(),
            Self::Percentage => value::PERCENTAGE.into(),
            Self::Gpus => {
                "one string of ordinals or UUIDs with commas between, as \"0,GPU-1a2b3c4d\"".into()
            }
            Self::Uuid => "GPU- or MIG- and a UUID, as `nvidia-smi -L` prints it".into(),
            Self::Count(least, most) => format!("a whole number from {least} to {most}"),
            Self::Cap => "a whole number, or \"unlimited\"".into(),
        }
    }
}

pub(super) fn integer(number: &DeInteger<'_>) -> Option<i64> {
    i64::from_str_radix(number.as_str(), number.radix()).ok()
}
