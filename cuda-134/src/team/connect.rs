//! Connects one rank to every rank's endpoint of a new window.

use std::collections::HashMap;

use bytemuck::Pod;

use super::TeamState;
use super::descriptors::DescriptorExchange;
use crate::driver::{Backoff, lock};
use crate::error::{Error, Result};
use crate::fabric::{
    Connection, Endpoint, EndpointState, IdRange, ImportMemory, Owner, PackImport, PendingImport,
    Place, Ticket, unreachable,
};

/// This rank's endpoint in a window that is being made, and the ids for its imports.
pub(super) struct RankEndpoint<T: Pod> {
    pub(super) endpoint: Endpoint<T>,
    /// An id for each rank. Threads of one driver need none: they use the owner's.
    pub(super) ids: Option<IdRange>,
    pub(super) is_short_of_ids: bool,
}

/// What a rank says in the first round of a window.
pub(super) struct Offer<'a> {
    pub(super) is_short_of_ids: bool,
    place: Option<Place>,
    /// Empty in a team of one process.
    ticket: &'a [u8],
    /// Its socket's address if the team has no fabric handles, and otherwise any reason why it has no
    /// logical endpoint.
    note: &'a [u8],
}

impl<'a> Offer<'a> {
    /// The bytes that come before the ticket and the note.
    pub(super) fn start(is_short_of_ids: bool, place: Option<Place>) -> Vec<u8> {
        let [pack, start] = place.map_or([0; 2], |place| [place.pack, place.start]);
        let flags = [is_short_of_ids.into(), place.is_some().into()];
        [&flags[..], &pack.to_le_bytes(), &start.to_le_bytes()].concat()
    }

    /// Bytes that are too few give an empty ticket, which is refused in its turn.
    pub(super) fn read(bytes: &'a [u8]) -> Self {
        let (&[is_short, is_packed, ref words @ ..], rest) =
            bytes.split_first_chunk().unwrap_or((&[0; 18], &[]));
        let [pack, start] = bytemuck::cast::<_, [[u8; 8]; 2]>(*words).map(u64::from_le_bytes);
        let (ticket, note) = rest.split_at(rest.len().min(Ticket::BYTES));
        Self {
            is_short_of_ids: is_short != 0,
            place: (is_packed != 0).then_some(Place { pack, start }),
            ticket,
            note,
        }
    }
}

impl<T: Pod> RankEndpoint<T> {
    /// Why descriptors are needed, and what went wrong with them.
    pub(super) fn no_descriptor(&self, error: &std::io::Error) -> Error {
        let why = self
            .endpoint
            .state
            .not_shareable
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        unreachable(
            self.endpoint.device(),
            format!("{why}; and descriptors, which serve one node, failed: {error}"),
        )
    }
}

impl TeamState {
    /// Starts every import before it waits for any, and gives them all one deadline.
    pub(super) fn connect<T: Pod>(
        &self,
        key: u64,
        own: &RankEndpoint<T>,
        offers: &[Offer<'_>],
        exchange: Option<DescriptorExchange>,
    ) -> Result<Vec<Connection>> {
        enum Started {
            InProcess(Connection),
            Import(Box<PendingImport>),
        }
        let addresses: Vec<_> = (offers.iter().enumerate())
            .filter(|&(rank, _)| self.members[rank].in_process.is_none())
            .map(|(rank, offer)| (rank, offer.note))
            .collect();
        // Half the deadline, so that a failure here still reaches the ranks that wait for this one.
        let descriptors = exchange
            .map_or(Ok(HashMap::new()), |exchange| {
                exchange.run(self.rank, &addresses, self.deadline / 2)
            })
            .map_err(|error| own.no_descriptor(&error))?;

        let mut imported_packs = lock(&self.imported_packs);
        imported_packs.retain(|_, import| import.is_live());
        let start = |(rank, offer): (usize, &Offer<'_>)| {
            if self.members[rank].in_process.is_some() {
                let link = self
                    .find::<EndpointState>(key, rank)?
                    .connect(&self.device, None)?;
                let own = rank == self.rank;
                return Ok(Started::InProcess(if own {
                    link
                } else {
                    link.tracked_apart()
                }));
            }
            let id = own.ids.clone().map(|ids| (ids, rank as u32));
            // SAFETY: the size that it is given is that of the same rank's ticket.
            let import = descriptors
                .get(&rank)
                .map(|descriptor| |size| unsafe { descriptor.import(&self.device, size) });
            let imported = import.as_ref().map(|import| import as ImportMemory<'_>);
            let pack = offer.place.map(|Place { pack, start }| PackImport {
                import: imported_packs.entry((rank, pack)).or_default(),
                start,
            });
            // SAFETY: the rank is another process. It keeps its endpoint through the next round,
            // and from then on until a round says that this rank has stopped using it.
            unsafe {
                PendingImport::start(
                    &self.device,
                    &Ticket::from_bytes(offer.ticket)?,
                    &id,
                    None,
                    imported,
                    pack,
                )
            }
            .map(|pending| Started::Import(Box::new(pending)))
        };
        let started = offers
            .iter()
            .enumerate()
            .map(start)
            .collect::<Result<Vec<_>>>()?;
        let clock = Backoff::start();
        let finish = |(started, offer): (Started, &Offer<'_>)| match started {
            Started::InProcess(link) => Ok(link),
            Started::Import(pending) => {
                let left = self.deadline.saturating_sub(clock.waited());
                let mut link = pending.finish(&self.device, left)?;
                // A ticket does not say why it lacks a logical endpoint.
                let why = match &own.endpoint.state.not_shareable {
                    Some(error) => error.to_string().into(),
                    None => String::from_utf8_lossy(offer.note),
                };
                if !why.is_empty() {
                    link.reason = format!("{}: {why}", link.reason).into();
                }
                Ok(link)
            }
        };
        let links = started.into_iter().zip(offers).map(finish);
        // Even the ranks that are not packed, or are at the start of a pack, are then not at `base + rank`.
        let is_packed = offers.iter().any(|offer| offer.place.is_some());
        let of_rank = |(rank, link): (usize, Result<Connection>)| {
            let owner = Owner::Rank(rank);
            Ok(Connection {
                owner,
                is_packed,
                ..link?
            })
        };
        links.enumerate().map(of_rank).collect()
    }
}
