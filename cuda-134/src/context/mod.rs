//! What the library keeps in a GPU's primary context.

mod builtins;
mod current;
mod handle;
mod kernels;
mod layout;
mod library;
mod records;

use std::sync::{Arc, Mutex, Weak};

use crate::device::{Device, Slot};
use crate::driver::lock;
use crate::error::Result;
pub(crate) use builtins::Builtin;
pub(crate) use current::{Context, Entered};
pub(crate) use handle::{Handle, OwnedHandle};
pub(crate) use kernels::{Kernels, LoadedKernel, Shape, SharedLimit};
pub(crate) use layout::{check_layout, plain_layout};
pub(crate) use library::make_ready;
pub(crate) use records::{HostStatus, Record, RecordPool};

pub(crate) struct DeviceState {
    pub(crate) ordinal: usize,
    pub(crate) kernels: Kernels,
    pub(crate) records: Arc<RecordPool>,
    /// For each of this GPU's teams in which two ranks are on one GPU, those ranks.
    crowded_teams: Mutex<Vec<Weak<[usize; 2]>>>,
    pub(crate) primary: Arc<Context>,
}

impl DeviceState {
    /// Has this GPU's timeouts warn that two `ranks` share a GPU, for as long as the result lives.
    pub(crate) fn warn_of_shared_gpu(&self, ranks: [usize; 2]) -> Arc<[usize; 2]> {
        let (warning, mut teams) = (Arc::new(ranks), lock(&self.crowded_teams));
        teams.retain(|team| team.strong_count() != 0);
        teams.push(Arc::downgrade(&warning));
        warning
    }

    /// The ranks that a timeout warns of: those of the oldest such team.
    pub(crate) fn shared_gpu(&self) -> Option<[usize; 2]> {
        lock(&self.crowded_teams)
            .iter()
            .find_map(|team| Some(*team.upgrade()?))
    }
}

impl Device {
    /// Loads the kernels that only a GPU with an endpoint or a connection can use.
    ///
    /// A load may wait for the whole GPU. A GPU can wait for a signal only once it has an endpoint,
    /// so this comes before the first one, and never at a launch.
    pub(crate) fn load_transfer_kernels(&self) -> Result<()> {
        let state = self.state()?;
        state.kernels.load_extras(self, &state.primary)
    }

    pub(crate) fn state(&self) -> Result<Arc<DeviceState>> {
        self.cached(Slot::DeviceState, || {
            let primary = Context::primary(self)?;
            let kernels = Kernels::load(self, &primary)?;
            self.driver().reaper().peer_waits.add_gpu();
            Ok(DeviceState {
                ordinal: self.ordinal(),
                records: RecordPool::new(&primary, &kernels),
                kernels,
                crowded_teams: Mutex::default(),
                primary,
            })
        })
    }
}
