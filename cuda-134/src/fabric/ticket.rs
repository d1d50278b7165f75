//! The bytes that let another process reach an endpoint. `docs/fabric.md` has the format.

use std::fmt;

use super::layout::Layout;
use crate::device::{Membership, Uuid};
use crate::error::{ErrorKind, Result, TicketFault};

const SIGNATURE: [u8; 6] = *b"CU134T";
const VERSION: u16 = 1;
const SIZE: usize = 144;
const UNICAST: u8 = 1;

/// A description of an endpoint, to send to another process by any means.
///
/// Its bytes are versioned and checksummed. That catches damage, not forgery: the driver's IMEX
/// channels decide who may import.
///
/// ```
/// # use cuda_134::{Driver, Endpoint, Ticket, sim::Machine};
/// # let device = Driver::simulated(&Machine::gb200())?.device(0)?;
/// let endpoint = Endpoint::<f32>::new(&device, 1_000)?;
/// let bytes = endpoint.ticket()?.to_bytes();
///
/// let ticket = Ticket::from_bytes(&bytes)?;
/// assert_eq!((ticket.len(), ticket.owner()), (1_000, device.uuid()));
/// assert!(Ticket::from_bytes(&bytes[1..]).is_err());
/// # Ok::<(), cuda_134::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Ticket {
    pub(super) layout: Layout,
    pub(super) counted: bool,
    pub(super) owner: Uuid,
    pub(super) clique: Membership,
    pub(super) handle: [u8; 64],
}

impl Ticket {
    /// How many elements the endpoint has.
    pub fn len(&self) -> usize {
        self.layout.len as usize
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of one element, in bytes.
    pub fn element_size(&self) -> usize {
        self.layout.element_size as usize
    }

    /// The GPU that owns the endpoint.
    pub fn owner(&self) -> Uuid {
        self.owner
    }

    /// The bytes to send.
    pub fn to_bytes(&self) -> Vec<u8> {
        let [membership, clique @ ..] = self.clique.to_bytes();
        let mut bytes = [
            &SIGNATURE[..],
            &VERSION.to_le_bytes(),
            &[UNICAST, self.counted.into(), membership, 0],
            &self.layout.signals.to_le_bytes(),
            &self.layout.len.to_le_bytes(),
            &self.layout.element_size.to_le_bytes(),
            &self.layout.size.to_le_bytes(),
            &self.owner.0,
            &clique,
            &self.handle,
        ]
        .concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, or gives [`ErrorKind::Ticket`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        decode(bytes).map_err(|fault| ErrorKind::Ticket(fault).into())
    }
}

fn decode(bytes: &[u8]) -> Result<Ticket, TicketFault> {
    let wrong_length = TicketFault::Length {
        found: bytes.len(),
        expected: SIZE,
    };
    let mut reader = Reader {
        rest: bytes,
        short: wrong_length,
    };
    if reader.take()? != SIGNATURE {
        return Err(TicketFault::Signature);
    }
    // The version comes before the length, since a later format may have another.
    let found = u16::from_le_bytes(reader.take()?);
    if found != VERSION {
        let supported = VERSION;
        return Err(TicketFault::Version { found, supported });
    }
    let [kind, counted, membership, reserved] = reader.take()?;
    let layout = Layout {
        signals: u32::from_le_bytes(reader.take()?),
        len: u64::from_le_bytes(reader.take()?),
        element_size: u64::from_le_bytes(reader.take()?),
        size: u64::from_le_bytes(reader.take()?),
    };
    let owner = Uuid(reader.take()?);
    let mut clique = [membership; Membership::BYTES];
    clique[1..].copy_from_slice(&reader.take::<{ Membership::BYTES - 1 }>()?);
    let handle = reader.take()?;
    let stored = u32::from_le_bytes(reader.take()?);
    if !reader.rest.is_empty() {
        return Err(wrong_length);
    }
    let computed = crc32fast::hash(&bytes[..SIZE - size_of_val(&stored)]);
    if stored != computed {
        return Err(TicketFault::Checksum { stored, computed });
    }

    let impossible = |field| Err(TicketFault::Field { field });
    let Some(clique) = Membership::from_bytes(clique) else {
        return impossible("clique");
    };
    if kind != UNICAST {
        return impossible("kind");
    }
    if counted > 1 || reserved != 0 {
        return impossible("set of flags");
    }
    if !layout.fits() {
        return impossible("size");
    }
    Ok(Ticket {
        layout,
        counted: counted == 1,
        owner,
        clique,
        handle,
    })
}

struct Reader<'a> {
    rest: &'a [u8],
    short: TicketFault,
}

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], TicketFault> {
        let (field, rest) = self.rest.split_first_chunk().ok_or(self.short)?;
        self.rest = rest;
        Ok(*field)
    }
}

/// Leaves out the handle, which grants access and so does not belong in a log.
impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket")
            .field("len", &self.len())
            .field("element_size", &self.element_size())
            .field("owner", &self.owner)
            .field("clique", &self.clique)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticket() -> Ticket {
        Ticket {
            layout: Layout {
                len: 1000,
                element_size: 4,
                signals: 64,
                size: 2 << 20,
            },
            counted: true,
            owner: Uuid([0xaa; 16]),
            clique: Membership::Member {
                cluster: Uuid([0xbb; 16]),
                id: 7,
            },
            handle: [0xcc; 64],
        }
    }

    #[test]
    fn format_1_is_pinned() {
        let expected = [
            &b"CU134T\x01\0\x01\x01\x02\0\x40\0\0\0"[..],
            b"\xe8\x03\0\0\0\0\0\0\x04\0\0\0\0\0\0\0\0\0\x20\0\0\0\0\0",
            &[0xaa; 16],
            &[0xbb; 16],
            b"\x07\0\0\0",
            &[0xcc; 64],
            &0xf1ec_07d1_u32.to_le_bytes(),
        ]
        .concat();
        assert_eq!(ticket().to_bytes(), expected);
        assert_eq!(decode(&expected), Ok(ticket()));
    }

    #[test]
    fn each_state_of_the_clique_survives() {
        for clique in [Membership::Unknown, Membership::None] {
            let ticket = Ticket { clique, ..ticket() };
            assert_eq!(decode(&ticket.to_bytes()), Ok(ticket));
        }
    }

    #[test]
    fn an_intact_ticket_with_an_impossible_field_is_refused() {
        for (index, field) in [
            (8, "kind"),
            (9, "set of flags"),
            (10, "clique"),
            (11, "set of flags"),
            (15, "size"),
            (23, "size"),
            (31, "size"),
        ] {
            let mut bytes = ticket().to_bytes();
            bytes[index] = 0xff;
            let checksum = crc32fast::hash(&bytes[..140]);
            bytes[140..].copy_from_slice(&checksum.to_le_bytes());
            assert_eq!(decode(&bytes), Err(TicketFault::Field { field }));
        }
    }
}
