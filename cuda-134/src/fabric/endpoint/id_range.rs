//! Reserved logical endpoint ids.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::{fmt, mem};

use crate::context::{Context, OwnedHandle};
use crate::device::Device;
use crate::driver::{Supply, lock};
use crate::error::{Code, ErrorKind, Result, check_index};
use crate::fabric::support::require_fabric;

/// Consecutive logical endpoint ids, so that a kernel can reach rank `r` as `base + r`.
///
/// An endpoint or an import takes one by index, and gives it back when it is torn down. The range is
/// released when it and all of those are gone. Ids belong to the process, not to a GPU.
///
/// ```
/// # use cuda_134::{Driver, Endpoint, sim::Machine};
/// # let device = Driver::simulated(&Machine::gb200())?.device(0)?;
/// let ids = device.reserve_ids(4)?;
/// let endpoint = Endpoint::<u8>::builder(&device, 16).id(&ids, 2).build()?;
/// assert_eq!(endpoint.id(), Some(ids.base() + 2));
/// # Ok::<(), cuda_134::Error>(())
/// ```
#[derive(Clone)]
pub struct IdRange {
    reservation: Arc<Reservation>,
    device: Device,
}

/// The ids that the driver has reserved for an [`IdRange`], and which of them are leased.
struct Reservation {
    /// The base and the count.
    ids: OwnedHandle<(u32, u32)>,
    taken: Mutex<HashSet<u32>>,
}

/// The exclusive use of one id of a range. It keeps the range reserved.
pub(super) struct IdLease {
    reservation: Option<Arc<Reservation>>,
    pub(super) id: u32,
}

impl Device {
    /// Reserves `count` consecutive ids, at least one. The driver chooses the base.
    #[doc(alias = "cuLogicalEndpointIdReserve")]
    pub fn reserve_ids(&self, count: u32) -> Result<IdRange> {
        require_fabric(self)?;
        let state = self.state()?;
        let reserve = || {
            let _turn = self.driver().id_turn();
            reserve(&state.primary, count.max(1))
        };
        let ids = self
            .driver()
            .reaper()
            .with_any(Supply::Endpoints, reserve)?;
        Ok(IdRange {
            reservation: Arc::new(Reservation {
                ids,
                taken: Mutex::default(),
            }),
            device: self.clone(),
        })
    }

    /// Whether fewer than `count` consecutive ids are free. The driver does not say how many it has,
    /// so this reserves them for a moment, during which no other reservation of this crate's is made.
    pub(crate) fn is_short_of_ids(&self, count: u32) -> Result<bool> {
        let state = self.state()?;
        self.driver().reaper().reap(Some(self.raw()));
        let _turn = self.driver().id_turn();
        match reserve(&state.primary, count) {
            Ok(mut ids) => ids.close().map(|()| false),
            Err(error) if error.is(Code::OUT_OF_MEMORY) => Ok(true),
            // Without ids, there is nothing to save.
            Err(error) if error.is_refusal() => Ok(false),
            Err(error) => Err(error),
        }
    }
}

/// Reserves `count` ids, and gives their base and their count.
fn reserve(primary: &Arc<Context>, count: u32) -> Result<OwnedHandle<(u32, u32)>> {
    let mut base = 0;
    // SAFETY: the pointer is to a live integer. Each lease holds the range, and is given up only when
    // its id names nothing.
    unsafe {
        (primary.enter()?).cuLogicalEndpointIdReserve(&mut base, count)?;
        Ok(OwnedHandle::new(
            primary,
            (base, count),
            |cuda, (base, count)| cuda.cuLogicalEndpointIdRelease(base, count),
        ))
    }
}

impl IdRange {
    /// The first id.
    pub fn base(&self) -> u32 {
        self.reservation.ids.raw().0
    }

    /// How many ids it has.
    pub fn count(&self) -> u32 {
        self.reservation.ids.raw().1
    }

    /// Checks that it is of the driver of `device`.
    pub(crate) fn check_driver(&self, device: &Device) -> Result<()> {
        self.device
            .check_driver(crate::error::Operation::Connect, device)
    }

    fn lease(&self, device: &Device, index: u32) -> Result<IdLease> {
        self.check_driver(device)?;
        check_index("id", index as usize, self.count() as usize)?;
        let id = self.base() + index;
        let take = || match lock(&self.reservation.taken).insert(id) {
            true => Ok(()),
            false => Err(ErrorKind::IdInUse { id }.into()),
        };
        // Its last user may have been dropped, and be waiting for its work to finish.
        (device.driver().reaper()).with_any(Supply::EndpointId(id), take)?;
        Ok(IdLease {
            reservation: Some(Arc::clone(&self.reservation)),
            id,
        })
    }
}

/// Which id an endpoint or an import gets: a range and an index in it, or None to reserve a new id.
pub(crate) type IdChoice = Option<(IdRange, u32)>;

impl IdLease {
    pub(super) fn new(device: &Device, choice: &IdChoice) -> Result<Self> {
        match choice {
            Some((range, index)) => range.lease(device, *index),
            None => device.reserve_ids(1)?.lease(device, 0),
        }
    }

    /// Gives the id back, once it names nothing. The last holder releases the range.
    pub(super) fn close(&mut self) -> Result<()> {
        let Some(reservation) = self.reservation.take() else {
            return Ok(());
        };
        lock(&reservation.taken).remove(&self.id);
        Arc::into_inner(reservation).map_or(Ok(()), |mut last| last.ids.close())
    }

    /// Keeps the id taken, and its range reserved, for good.
    pub(super) fn leak(&mut self) {
        mem::forget(self.reservation.take());
    }
}

impl Drop for IdLease {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

impl fmt::Debug for IdRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdRange")
            .field("base", &self.base())
            .field("count", &self.count())
            .finish()
    }
}
