//! The rules that span several keys, and need no GPU.

use std::collections::HashSet;

use toml::Value;

use super::config::{Config, DEFAULT, Server};
use super::finding::{Report, child, clip};
use super::value::{GpuName, abbreviates};

pub(super) const NOT_ALLOWED: &str = "is not among the server's allowed_devices";

pub(super) fn check(config: &Config, report: &mut Report) {
    for (name, server) in &config.servers {
        let path = child("servers", name);
        if name == "control" {
            report.warn(
                &path,
                "its directory would have the path of the daemon's socket",
            );
        }
        namespaces(&path, server, report);
        devices(&path, server, report);
        partitions(&path, server, report);
        assignments(&path, server, report);
    }
}

fn namespaces(path: &str, server: &Server, report: &mut Report) {
    for (name, namespace) in &server.namespaces {
        let own = child(&format!("{path}.namespaces"), name);
        if name == "control" || name == "log" {
            let message = format!("its directory would have the path of the server's {name} file");
            report.warn(&own, message);
        }
        let (outer, inner) = (&server.limits, &namespace.limits);
        let memory = differ(outer.pinned_memory_limit, inner.pinned_memory_limit);
        let threads = differ(
            outer.active_thread_percentage,
            inner.active_thread_percentage,
        );
        let priority = differ(outer.client_priority, inner.client_priority);
        for (key, differs, is_cap) in [
            ("pinned_memory_limit", memory, true),
            ("active_thread_percentage", threads, true),
            ("client_priority", priority, false),
        ] {
            let (outer, inner) = (child(path, key), child(&own, key));
            if name == DEFAULT && differs {
                report.warn(
                    &inner,
                    format!("{outer} sets the same limit to another value"),
                );
            } else if name != DEFAULT && is_cap && report.has(&outer) && !report.has(&inner) {
                report.warn(
                    &own,
                    format!("has no {key}, and does not inherit the server's"),
                );
            }
        }
    }
}

fn differ<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one != other)
}

fn devices(path: &str, server: &Server, report: &mut Report) {
    for gpu in &server.allowed_devices {
        uuid(&child(path, "allowed_devices"), gpu, report);
    }
    let allowed = &server.allowed_devices;
    let is_known = !allowed.is_empty() && !has_ordinals(server);
    for (index, gpu) in server.devices.iter().enumerate() {
        let key = format!("{path}.devices[{index}].uuid");
        uuid(&key, &gpu.uuid, report);
        if is_known && !allowed.iter().any(|it| may_be_same(it, &gpu.uuid)) {
            report.warn(&key, NOT_ALLOWED);
        }
    }
}

/// Either UUID may be cut short.
fn may_be_same(one: &str, other: &str) -> bool {
    abbreviates(one, other) || abbreviates(other, one)
}

/// Whether it takes a node to tell which GPUs the server is allowed.
pub(super) fn has_ordinals(server: &Server) -> bool {
    let is_ordinal = |gpu: &String| matches!(GpuName::parse(gpu), Some(GpuName::Ordinal(_)));
    server.allowed_devices.iter().any(is_ordinal)
}

/// Warns of a placeholder. The manual's own example has one, so it is no fault.
fn uuid(key: &str, gpu: &str, report: &mut Report) {
    let Some(GpuName::Uuid(uuid)) = GpuName::parse(gpu) else {
        return;
    };
    let fits = |(index, byte): (usize, u8)| match index {
        8 | 13 | 18 | 23 => byte == b'-',
        _ => index < 36 && byte.is_ascii_hexdigit(),
    };
    if !uuid.bytes().enumerate().all(fits) {
        let message = format!("{} is no UUID, nor the start of one", clip(gpu));
        report.warn(key, message);
    }
}

fn partitions(path: &str, server: &Server, report: &mut Report) {
    let mut names = HashSet::new();
    for (device, gpu) in server.devices.iter().enumerate() {
        let uuid = clip(&gpu.uuid).to_ascii_lowercase();
        for (index, partition) in gpu.sm_partitions.iter().enumerate() {
            let own = format!("{path}.devices[{device}].sm_partitions[{index}]");
            let most = partition.rest.get("max_chunks").and_then(Value::as_integer);
            // With 0 the partition borrows nothing.
            if most.is_some_and(|most| (1..partition.chunks.into()).contains(&most)) {
                let message = format!(
                    "is less than the partition's own {} chunks",
                    partition.chunks
                );
                report.warn(&child(&own, "max_chunks"), message);
            }
            // An empty string stands for one that is missing or invalid.
            let is_named = !uuid.is_empty() && !partition.name.is_empty();
            if !names.insert((uuid.clone(), &partition.name)) && is_named {
                report.fault(
                    &child(&own, "name"),
                    "another partition of this GPU has that name",
                );
            }
        }
    }
    if server.locality_domains == Some(true) && !names.is_empty() {
        let message = "a server cannot have both locality domains and SM partitions";
        report.fault(&child(path, "locality_domains"), message);
    }
}

/// Warns of a namespace that is given a partition which its server does not make.
fn assignments(path: &str, server: &Server, report: &mut Report) {
    for (name, namespace) in &server.namespaces {
        let own = child(&format!("{path}.namespaces"), name);
        let devices = namespace.rest.get("devices").and_then(Value::as_array);
        for (index, device) in devices.into_iter().flatten().enumerate() {
            let text = |key| device.get(key).and_then(Value::as_str);
            let Some((uuid, wanted)) = text("uuid").zip(text("sm_partition")) else {
                continue;
            };
            let gpus = server
                .devices
                .iter()
                .filter(|it| may_be_same(&it.uuid, uuid));
            if !(gpus.flat_map(|gpu| &gpu.sm_partitions)).any(|it| it.name == wanted) {
                let key = format!("{own}.devices[{index}].sm_partition");
                report.warn(&key, "the server has no such partition on that GPU");
            }
        }
    }
}
