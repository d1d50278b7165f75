//! Converts between the types and a file's tables. The types hide their form from serde, so that
//! nothing can be read or written without the checks.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use toml::{Table, Value};

use super::config::{Config, Gpu, Limits, Namespace, Priority, Server, SmPartition};
use super::schema::Shape;
use super::value;

/// A type that is one table of the file.
pub(super) trait Part {
    /// Each value of `table` is valid. A required one may be missing, and is then empty or 0.
    fn from_table(table: Table) -> Self;

    /// It is not checked.
    fn to_table(&self) -> Table;
}

impl Part for Config {
    fn from_table(mut table: Table) -> Self {
        let mut config = Self {
            servers: take_named(&mut table, "servers"),
            ..Self::default()
        };
        config.rest.extend(table);
        config
    }

    fn to_table(&self) -> Table {
        with(self.rest.clone(), [("servers", named(&self.servers))])
    }
}

impl Part for Server {
    fn from_table(mut rest: Table) -> Self {
        let gpus = |list: &str| Some(value::list(list).map(str::to_owned).collect());
        Self {
            allowed_devices: take_text(&mut rest, "allowed_devices", gpus).unwrap_or_default(),
            limits: take_limits(&mut rest),
            uid: take(&mut rest, "uid"),
            locality_domains: take(&mut rest, "locality_domains"),
            namespaces: take_named(&mut rest, "namespaces"),
            devices: take_list(&mut rest, "devices"),
            rest,
        }
    }

    fn to_table(&self) -> Table {
        let gpus = Some(&self.allowed_devices).filter(|gpus| !gpus.is_empty());
        let fields = [
            ("allowed_devices", gpus.map(|gpus| gpus.join(",").into())),
            ("uid", self.uid.map(Value::from)),
            ("locality_domains", self.locality_domains.map(Value::from)),
            ("namespaces", named(&self.namespaces)),
            ("devices", list(&self.devices)),
        ];
        with(with_limits(self.rest.clone(), &self.limits), fields)
    }
}

impl Part for Namespace {
    fn from_table(mut rest: Table) -> Self {
        let limits = take_limits(&mut rest);
        Self { limits, rest }
    }

    fn to_table(&self) -> Table {
        with_limits(self.rest.clone(), &self.limits)
    }
}

impl Part for Gpu {
    fn from_table(mut rest: Table) -> Self {
        Self {
            uuid: take(&mut rest, "uuid").unwrap_or_default(),
            sm_partitions: take_list(&mut rest, "sm_partitions"),
            rest,
        }
    }

    fn to_table(&self) -> Table {
        let fields = [
            ("uuid", Some(self.uuid.as_str().into())),
            ("sm_partitions", list(&self.sm_partitions)),
        ];
        with(self.rest.clone(), fields)
    }
}

impl Part for SmPartition {
    fn from_table(mut rest: Table) -> Self {
        Self {
            name: take(&mut rest, "name").unwrap_or_default(),
            chunks: take(&mut rest, "chunks").unwrap_or_default(),
            include_remainder: take(&mut rest, "include_remainder"),
            rest,
        }
    }

    fn to_table(&self) -> Table {
        let fields = [
            ("name", Some(self.name.as_str().into())),
            ("chunks", Some(self.chunks.into())),
            ("include_remainder", self.include_remainder.map(Value::from)),
        ];
        with(self.rest.clone(), fields)
    }
}

fn take_limits(table: &mut Table) -> Limits {
    let priority = |text: &str| match text {
        "0" => Some(Priority::Normal),
        "1" => Some(Priority::BelowNormal),
        _ => None,
    };
    Limits {
        pinned_memory_limit: take_text(table, "pinned_memory_limit", value::size),
        active_thread_percentage: take_text(table, "active_thread_percentage", value::percentage),
        client_priority: take_text(table, "client_priority", priority),
    }
}

fn with_limits(table: Table, limits: &Limits) -> Table {
    let memory = limits.pinned_memory_limit.map(value::size_text);
    let threads = limits.active_thread_percentage.map(|it| it.to_string());
    let priority = limits.client_priority.map(|priority| match priority {
        Priority::Normal => "0",
        Priority::BelowNormal => "1",
    });
    let fields = [
        ("pinned_memory_limit", memory.map(Value::from)),
        ("active_thread_percentage", threads.map(Value::from)),
        ("client_priority", priority.map(Value::from)),
    ];
    with(table, fields)
}

fn take<T: serde::de::DeserializeOwned>(table: &mut Table, key: &str) -> Option<T> {
    table.remove(key)?.try_into().ok()
}

fn take_text<T>(table: &mut Table, key: &str, parse: fn(&str) -> Option<T>) -> Option<T> {
    parse(table.remove(key)?.as_str()?)
}

fn take_named<T: Part>(table: &mut Table, key: &str) -> BTreeMap<String, T> {
    let tables: BTreeMap<String, Table> = take(table, key).unwrap_or_default();
    let part = |(name, table)| (name, T::from_table(table));
    tables.into_iter().map(part).collect()
}

fn take_list<T: Part>(table: &mut Table, key: &str) -> Vec<T> {
    let tables: Vec<Table> = take(table, key).unwrap_or_default();
    tables.into_iter().map(T::from_table).collect()
}

/// `table` and those of `fields` that have a value.
fn with<const N: usize>(mut table: Table, fields: [(&str, Option<Value>); N]) -> Table {
    let present = |(key, value): (&str, Option<Value>)| Some((key.to_owned(), value?));
    table.extend(fields.into_iter().filter_map(present));
    table
}

fn named(parts: &BTreeMap<String, impl Part>) -> Option<Value> {
    let tables = (parts.iter()).map(|(name, part)| (name.clone(), part.to_table().into()));
    (!parts.is_empty()).then(|| Value::Table(tables.collect()))
}

fn list(parts: &[impl Part]) -> Option<Value> {
    let tables = parts.iter().map(|part| part.to_table().into());
    (!parts.is_empty()).then(|| Value::Array(tables.collect()))
}

/// A value of this shape, which is written with its keys in the schema's order.
pub(super) struct InOrder<'a>(pub(super) &'a Value, pub(super) Shape);

impl Serialize for InOrder<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self(Value::Table(table), Shape::Table(keys)) => {
                let present = keys
                    .iter()
                    .filter_map(|key| Some((key.name, InOrder(table.get(key.name)?, key.shape))));
                // Some formats need the length first.
                to.collect_map(Vec::from_iter(present))
            }
            Self(Value::Table(tables), Shape::Named(keys)) => {
                let in_order = |(name, table)| (name, InOrder(table, Shape::Table(keys)));
                to.collect_map(tables.iter().map(in_order))
            }
            Self(Value::Array(tables), Shape::List(keys)) => {
                to.collect_seq(tables.iter().map(|it| InOrder(it, Shape::Table(keys))))
            }
            Self(value, _) => value.serialize(to),
        }
    }
}
