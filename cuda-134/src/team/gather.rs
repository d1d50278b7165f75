//! The all-gather of plain values between the ranks' hosts.

use bytemuck::Pod;

use super::Team;
use super::message::{Collective, Step};
use crate::driver::lock;
use crate::error::{ErrorKind, Result};

/// The most bytes that one all-gather brings a rank.
const MAX_BYTES: u64 = 16 << 20;

impl Team {
    /// Gives every rank's `values`, one after the other in rank order. It is a collective of two rounds
    /// on the host, for set-up: no GPU takes part.
    ///
    /// ```
    /// # use cuda_134::{Driver, Team, Threads, sim::Machine};
    /// # let device = Driver::simulated(&Machine::gb200())?.device(0)?;
    /// # let team = Team::new(&device, Threads::group(1).remove(0))?;
    /// let rows_of_each_rank = team.all_gather(&[1000_u64])?;
    /// assert_eq!(rows_of_each_rank.len(), team.size());
    /// # Ok::<(), cuda_134::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Mismatch`] if the ranks' lengths or element sizes differ, and
    /// [`ErrorKind::TooLarge`] for more than 16 MiB in all.
    pub fn all_gather<T: Pod>(&self, values: &[T]) -> Result<Vec<T>> {
        let collective = Collective {
            element_size: size_of::<T>(),
            len: values.len(),
            ..Collective::bare(Step::Gather)
        };
        // Nothing may fail or unwind between the two rounds. A rank that skipped the second would take
        // the others' values for the messages of its next collective.
        let room = room_for(values.len().saturating_mul(self.size()));
        let part = room.as_ref().map(|_| Vec::new()).map_err(Clone::clone);
        let mut session = lock(&self.state.session);
        session.round(collective, part)?;

        let mut all = room?;
        if size_of_val(values) != 0 {
            let (mine, room) = (
                bytemuck::cast_slice(values),
                bytemuck::cast_slice_mut(&mut all),
            );
            session.gather(collective, mine, room)?;
        }
        Ok(all)
    }

    /// As [`all_gather`](Self::all_gather), where each rank has any number of values. It gives a vector
    /// for each rank, and is a collective of four rounds.
    ///
    /// ```
    /// # use cuda_134::{Driver, Team, sim::Machine};
    /// # let devices = Driver::simulated(&Machine::gb200().gpus(3))?.devices()?;
    /// let all = Team::on_threads(&devices, |team| team.all_gather_uneven(&b"ab"[..team.rank()]))?;
    /// assert_eq!(all[0], [&b""[..], b"a", b"ab"]);
    /// # Ok::<(), cuda_134::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for `all_gather`. Each rank's values are padded to the longest, and the limit counts the padding.
    #[doc(alias = "MPI_Allgatherv")]
    pub fn all_gather_uneven<T: Pod>(&self, values: &[T]) -> Result<Vec<Vec<T>>> {
        let lens = self.all_gather(&[values.len()])?;
        let longest = lens.iter().copied().max().unwrap_or(0);
        let mut padded = room_for(longest)?;
        padded[..values.len()].copy_from_slice(values);
        let all = self.all_gather(&padded)?;
        let of_rank = |(rank, len): (usize, usize)| all[rank * longest..][..len].to_vec();
        Ok(lens.into_iter().enumerate().map(of_rank).collect())
    }
}

/// `len` zeroed values, made with none of `T`'s own code.
fn room_for<T: Pod>(len: usize) -> Result<Vec<T>> {
    let bytes = len as u128 * size_of::<T>().max(1) as u128;
    if bytes > MAX_BYTES.into() {
        return Err(ErrorKind::TooLarge {
            what: "an all-gather on the host",
            len,
            bytes,
            limit: MAX_BYTES,
        }
        .into());
    }
    let bytes = bytes as usize;
    bytemuck::allocation::try_zeroed_vec(len)
        .map_err(|()| ErrorKind::OutOfHostMemory { bytes }.into())
}
