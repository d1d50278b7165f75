//! A team's barrier: one kernel, which signals every other rank and waits for their signals.

use std::sync::Arc;

use super::{Team, TeamState, Window, WindowBuilder};
use crate::context::{Builtin, Shape};
use crate::error::{Operation, Result};
use crate::fabric::{PeerSlice, Transport, WindowView};
use crate::module::{Argument, Lower, Lowered};
use crate::profiling::mark;
use crate::stream::{ReleaseFirst, Stream};

/// As in `wait.cuh`.
const MAX_THREADS: usize = 256;

/// One rank's state for its team's barriers: a window that has signals and no elements.
pub(super) struct Barrier {
    /// It has a signal for each rank. A rank's own signal counts its barriers, so the round is in
    /// device memory and not in the kernel's arguments.
    window: Window<u8>,
    /// Whether some other rank is reached over the fabric.
    by_fabric: bool,
}

impl Barrier {
    /// It is a collective.
    pub(super) fn new(team: &Arc<TeamState>) -> Result<Self> {
        let mut by_fabric = false;
        let window = WindowBuilder::new(team, 0)
            .signals(team.members.len() as u32)
            .build_with(|links| {
                team.device.state()?.kernels.get(Builtin::Barrier)?;
                for link in links {
                    link.require_atomics()?;
                    by_fabric |= PeerSlice::<u8>::whole(link).transport() == Transport::Fabric;
                }
                Ok(())
            })?;
        Ok(Self { window, by_fabric })
    }
}

impl Argument for Team {}

impl Lower for Team {
    fn lower(&self) -> Lowered<'_> {
        match &self.barrier {
            // The window has no elements, so the kernel needs no fences for pointers to them.
            Ok(barrier) => Lowered {
                region: None,
                ..barrier.window.lower()
            },
            Err(error) => Lowered {
                refusal: Some(error),
                ..Lowered::plain(&[0; size_of::<WindowView>()])
            },
        }
    }
}

impl Stream {
    /// Makes later work wait until every rank's stream has reached its own barrier. That work then
    /// sees all that they did before it. It is one launch: the host does not wait, and the bootstrap
    /// is not used.
    ///
    /// Queue a team's barriers on one stream, or order them. The stream's
    /// [deadline](Self::set_deadline) applies, and a timeout names a rank that had not arrived. A
    /// stream that has failed skips its arrival, and the team's later barriers then time out.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported) on every rank if the team has no IMEX
    /// channel, and the GPU of one rank is not visible to the process of another. It says what to change.
    pub fn barrier(&self, team: &Team) -> Result<()> {
        mark!("barrier of {} ranks", team.size());
        self.device().check_same(Operation::Wait, team.device())?;
        let barrier = team.barrier.as_ref().map_err(Clone::clone)?;
        let kernel = self.queue().state.kernels.get(Builtin::Barrier)?;
        let shape = Shape {
            threads: team.size().min(MAX_THREADS) as u32,
            ..Shape::ONE_THREAD
        };
        let release = match barrier.by_fabric {
            true => ReleaseFirst::Always,
            false => ReleaseFirst::IfOwed,
        };
        let window = barrier.window.lower();
        self.enqueue_peer_wait(None, window.operands(), |submission| {
            submission.mark_unrepeatable();
            let argument: WindowView = bytemuck::pod_read_unaligned(window.bytes());
            // SAFETY: every rank's endpoint has a signal for each rank, and can be added to. The
            // queue keeps them all, and their table.
            unsafe { submission.launch(kernel, shape, release, &argument) }?;
            // With no other rank, no thread has waited.
            if team.size() > 1 {
                submission.note_acquired();
            }
            Ok(())
        })
    }
}
