//! What the opaque bytes of an exported endpoint say.

use std::{
    array,
    hash::{DefaultHasher, Hash, Hasher},
};

use super::{set_word, word};
use crate::model::{
    endpoint::{Exported, Kind, Properties},
    host::Locator,
};

/// Tells an exported endpoint from every other, in any OS process.
pub(super) type Identity = (u64, u64);

pub(super) struct Export {
    /// The segment of the endpoint's journal, as the exporter has it open.
    pub(super) segment: Locator,
    pub(super) offset: u64,
    /// The fingerprint of the exporter's machine.
    pub(super) machine: u64,
    pub(super) properties: Properties,
}

pub(super) fn checksum(bytes: &Exported) -> u64 {
    let mut hasher = DefaultHasher::new();
    bytes[..56].hash(&mut hasher);
    hasher.finish()
}

impl Export {
    pub(super) fn identity(&self) -> Identity {
        (self.segment.name, self.offset)
    }

    pub(super) fn encode(&self) -> Exported {
        let Properties {
            kind,
            size,
            counted,
            ..
        } = self.properties;
        let (multicast, number) = match kind {
            Kind::Unicast { owner } => (0, owner as u64),
            Kind::Multicast { members } => (1, members as u64),
        };
        let flags = multicast | u64::from(counted) << 1;
        let [name, holder] = self.segment.encode();
        let mut bytes = [0; 64];
        for (index, value) in [name, holder, self.offset, self.machine, size, flags, number]
            .into_iter()
            .enumerate()
        {
            set_word(&mut bytes, index, value);
        }
        let sum = checksum(&bytes);
        set_word(&mut bytes, 7, sum);
        bytes
    }

    /// `None` if the bytes are damaged.
    pub(super) fn decode(bytes: &Exported) -> Option<Self> {
        let [name, holder, offset, machine, size, flags, number, sum] =
            array::from_fn(|index| word(bytes, index));
        let kind = match flags & 1 {
            0 => Kind::Unicast {
                owner: number as usize,
            },
            _ => Kind::Multicast {
                members: number as usize,
            },
        };
        (sum == checksum(bytes)).then_some(Self {
            segment: Locator::decode([name, holder]),
            offset,
            machine,
            properties: Properties {
                kind,
                size,
                shareable: true,
                counted: flags & 2 != 0,
            },
        })
    }
}
