//! The values that the file holds in strings: sizes, percentages and lists of GPUs.

use std::str::FromStr;

const UNITS: [(char, u64); 3] = [('G', 1 << 30), ('M', 1 << 20), ('K', 1 << 10)];

pub(super) const SIZE: &str = "a positive whole number of K, M or G, as \"512M\" or \"4G\"";
pub(super) const PERCENTAGE: &str = "a number from 1 to 100, as \"50\"";

/// Digits alone, with no sign.
pub(super) fn whole<T: FromStr>(text: &str) -> Option<T> {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| is_digits)
}

pub(super) fn size(text: &str) -> Option<u64> {
    let split = |(suffix, unit)| Some((text.strip_suffix(suffix)?, unit));
    let (digits, unit) = UNITS.into_iter().find_map(split)?;
    (whole::<u64>(digits)?.checked_mul(unit)).filter(|&bytes| bytes > 0)
}

/// In the largest unit that divides it. Without one it is no size, which the check then says.
pub(super) fn size_text(bytes: u64) -> String {
    match UNITS.iter().find(|(_, unit)| bytes.is_multiple_of(*unit)) {
        Some((suffix, unit)) => format!("{}{suffix}", bytes / unit),
        None => bytes.to_string(),
    }
}

/// It may have a fraction, as the daemon's own listings do.
pub(super) fn percentage(text: &str) -> Option<f64> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.'));
    (text.parse().ok()).filter(|share| is_plain && (1.0..=100.0).contains(share))
}

pub(super) fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim)
}

/// How the file names a GPU. A UUID may be cut short, and is here without its prefix.
#[derive(Clone, Copy)]
pub(super) enum GpuName<'a> {
    Ordinal(usize),
    Uuid(&'a str),
    Mig,
}

impl<'a> GpuName<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        match text.split_once('-') {
            None => whole(text).map(Self::Ordinal),
            Some((_, rest)) if rest.is_empty() || rest.contains([' ', ',']) => None,
            Some(("GPU", uuid)) => Some(Self::Uuid(uuid)),
            Some(("MIG", _)) => Some(Self::Mig),
            Some(_) => None,
        }
    }
}

/// Whether `uuid` starts with `start`, in either case.
pub(super) fn abbreviates(start: &str, uuid: &str) -> bool {
    (uuid.get(..start.len())).is_some_and(|head| head.eq_ignore_ascii_case(start))
}
