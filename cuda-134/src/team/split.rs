//! Divides a team into teams that are independent of it and of each other.
//!
//! A round of a bootstrap needs all of its ranks, so the parent's cannot carry a part's. Each part gets
//! one of its own: [`Threads`] within a process, and else the launcher's, over TCP. The parent's only
//! carries the invitation.

use std::sync::{Arc, Mutex};

use super::message::{Collective, Step, fixed};
use super::{Bootstrap, Team, Threads};
use crate::driver::{SharedAny, lock};
use crate::error::Result;

/// The bootstraps of a part whose ranks are threads, each until its rank takes it.
type Seats = Mutex<Vec<Option<Threads>>>;

impl Team {
    /// Makes a team of the ranks that give the same `color`, ordered by `key` and then by their rank
    /// here. It is a collective of two rounds, after which each part forms on its own.
    ///
    /// The new team has this one's GPU and deadline, and a bootstrap of its own. So the parts make
    /// their collectives at the same time, and a part may fail, be closed or outlive this team alone.
    /// A rank that is to be in no part takes a color of its own, and closes the result.
    ///
    /// A part that spans processes needs the feature `launcher`, whichever bootstrap this team has. Its
    /// first rank listens for the others on a TCP port, on loopback if they are on one node.
    ///
    /// ```
    /// # use cuda_134::{Driver, Team, sim::Machine};
    /// # let driver = Driver::simulated(&Machine::gb200())?;
    /// let rows = Team::on_threads(&driver.devices()?, |team| {
    ///     let row = team.split(team.rank() / 2, 0)?;
    ///     let ranks = row.all_gather(&[team.rank()])?;
    ///     row.close().map(|()| ranks)
    /// })?;
    /// assert_eq!(rows, [[0, 1], [0, 1], [2, 3], [2, 3]]);
    /// # Ok::<(), cuda_134::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Every rank gets [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported) if a part needs that
    /// feature and lacks it. The errors of [`Team::new`] reach one part only, and leave this team usable.
    pub fn split(&self, color: usize, key: usize) -> Result<Self> {
        let (team, collective) = (&*self.state, Collective::bare(Step::Split));
        let mut session = lock(&team.session);
        let round = session.next()?;
        let wish = [color, key]
            .map(|word| (word as u64).to_le_bytes())
            .concat();
        let wishes = session.round(collective, Ok([wish, tcp::site()].concat()))?;

        // Each rank of this part, with its key and its site.
        let mut part = Vec::new();
        for (rank, wish) in wishes.iter().enumerate() {
            let (words, site) = wish.split_at(wish.len().min(16));
            let words = bytemuck::cast::<[u8; 16], [[u8; 8]; 2]>(fixed(rank, words)?);
            let [its_color, its_key] = words.map(u64::from_le_bytes);
            if its_color == color as u64 {
                part.push((its_key, rank, site));
            }
        }
        part.sort_unstable();
        let index = part.partition_point(|&(k, rank, _)| (k, rank) < (key as u64, team.rank));
        let ((_, first, first_site), size) = (part[0], part.len());

        if (part.iter()).all(|&(_, rank, _)| team.members[rank].in_process.is_some()) {
            // They stay listed until the part has formed, for which every rank has taken its own.
            let _seats = (index == 0).then(|| {
                let group = Threads::group(size).into_iter().map(Some).collect();
                let seats: SharedAny = Arc::new(Seats::new(group));
                let registry = team.device.driver().registry();
                (registry.list(&team.key(round, first), &seats), seats)
            });
            session.round(collective, Ok(Vec::new()))?;
            drop(session);
            let seats = team.find::<Seats>(round, first)?;
            let seat = lock(&seats)[index].take();
            drop(seats);
            return self.part(seat.expect("each seat is for one rank"));
        }

        let one_site = !first_site.is_empty() && part.iter().all(|&(.., site)| site == first_site);
        let listening = (index == 0).then(|| tcp::listen(one_site)).transpose();
        let (root, invitation) = match listening {
            Ok(Some((root, invitation))) => (Some(root), Ok(invitation)),
            Ok(None) => (None, Ok(Vec::new())),
            Err(error) => (None, Err(error)),
        };
        let invitations = session.round(collective, invitation)?;
        drop(session);
        self.part(tcp::meet(
            root,
            &invitations[first],
            index,
            size,
            team.deadline,
        )?)
    }

    fn part(&self, bootstrap: impl Bootstrap) -> Result<Self> {
        Self::with_deadline(self.device(), bootstrap, self.state.deadline)
    }
}

/// The bootstrap of a part that spans processes.
#[cfg(all(feature = "launcher", target_os = "linux"))]
mod tcp {
    use std::time::Duration;

    use crate::error::{ErrorKind, Result};
    use crate::launcher::{Root, Tcp, UniqueId, boot_id};
    use crate::team::descriptors::network_namespace;

    /// Bytes that are the same for ranks that share a loopback interface. None if it cannot tell.
    pub(super) fn site() -> Vec<u8> {
        match (boot_id(), network_namespace()) {
            (Ok(node), Some(network)) => [&node[..], &network.to_le_bytes()].concat(),
            _ => Vec::new(),
        }
    }

    /// The first rank's socket, and its invitation to the others.
    pub(super) fn listen(one_site: bool) -> Result<(Root, Vec<u8>)> {
        let root = match one_site {
            true => Root::on_loopback(),
            false => Root::on_network(),
        }?;
        let invitation = root.id().to_bytes().into();
        Ok((root, invitation))
    }

    pub(super) fn meet(
        root: Option<Root>,
        invitation: &[u8],
        rank: usize,
        size: usize,
        deadline: Duration,
    ) -> Result<Tcp> {
        let met = match root {
            Some(root) => root.accept(size, deadline),
            None => UniqueId::from_bytes(invitation)?.join(rank, size, deadline),
        };
        met.map_err(|error| match error.kind().clone() {
            ErrorKind::Bootstrap { kind, cause, .. } => {
                let collective = "a part of a split, which numbers its ranks from 0".to_owned();
                ErrorKind::Bootstrap {
                    collective,
                    kind,
                    cause,
                }
                .into()
            }
            _ => error,
        })
    }
}

/// Stands in for that where there is no launcher module, and refuses.
#[cfg(not(all(feature = "launcher", target_os = "linux")))]
mod tcp {
    use std::time::Duration;

    use crate::error::{Error, ErrorKind, Result};
    use crate::team::Threads;

    fn unsupported() -> Error {
        ErrorKind::Unsupported {
            feature: "a split whose parts span processes",
            reason: "it needs Linux, and the feature `launcher` of cuda-134".to_owned(),
        }
        .into()
    }

    pub(super) fn site() -> Vec<u8> {
        Vec::new()
    }

    pub(super) fn listen(_: bool) -> Result<((), Vec<u8>)> {
        Err(unsupported())
    }

    pub(super) fn meet(
        _: Option<()>,
        _: &[u8],
        _: usize,
        _: usize,
        _: Duration,
    ) -> Result<Threads> {
        Err(unsupported())
    }
}
