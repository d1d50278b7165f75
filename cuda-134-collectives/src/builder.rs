//! The settings of a [`Collectives`], and the collective that makes one.

use cuda_134::{ErrorKind, MulticastWindow, Result, Team, Transport};

use crate::fault::{Fault, check_range, describe_failures};
use crate::launch::{Kernels, Launcher, STATE_WORDS};
use crate::layout::Layout;
use crate::operations::Collectives;

/// A block's shared memory has tables by rank.
const MAX_RANKS: usize = 1024;
const MAX_ONE_HOP: usize = 16 << 20;
/// By default, what one rank takes in as packets from all the ranks together.
const ONE_HOP_BUDGET: usize = 512 << 10;

/// The settings of a [`Collectives`], from [`Collectives::builder`]. Every rank gives the same.
#[derive(Debug)]
#[must_use]
pub struct CollectivesBuilder<'a> {
    team: &'a Team,
    max_bytes: usize,
    one_hop: usize,
    multicast: Option<bool>,
    sums_in_switch: bool,
    transport: Option<Transport>,
}

impl<'a> CollectivesBuilder<'a> {
    pub(crate) fn new(team: &'a Team, max_bytes: usize) -> Self {
        Self {
            team,
            max_bytes,
            one_hop: (ONE_HOP_BUDGET / team.size()).min(max_bytes),
            multicast: None,
            sums_in_switch: false,
            transport: None,
        }
    }

    /// A collective takes one hop if no rank can have more than `bytes` for another, rounded up to a
    /// multiple of 8. With 0, only empty ones do. The limit is 16 MiB.
    ///
    /// The default is 512 KiB divided by the ranks, or `max_bytes` if that is less. Each byte of it
    /// takes four for each rank in the window.
    pub fn one_hop_up_to(mut self, bytes: usize) -> Self {
        self.one_hop = bytes;
        self
    }

    /// Whether a large broadcast or all-gather sends its data once, to a multicast window.
    ///
    /// By default it does if there are more than two ranks and the team can get such a window. With
    /// `true`, [`build`](Self::build) fails if it cannot. The window doubles the memory.
    pub fn multicast(mut self, multicast: bool) -> Self {
        self.multicast = Some(multicast);
        self
    }

    /// Lets the NVLink switch make the sums of a large all-reduce of `f32`, `f16` or `bf16`, where
    /// there is [multicast](Self::multicast). With many ranks, that nearly halves the traffic.
    ///
    /// Every rank still gets the same bits, and halves are still summed in `f32`. But the switch
    /// chooses the order, so **the bits may differ from one run to the next**. It is off by default.
    pub fn sums_in_switch(mut self, allowed: bool) -> Self {
        self.sums_in_switch = allowed;
        self
    }

    /// As [`WindowBuilder::transport`](cuda_134::WindowBuilder::transport), which ranks need not agree
    /// on. Multicast is a setting of its own.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.transport = Some(transport);
        self
    }

    /// Loads the kernels and makes the windows. It is a collective of the team, and blocks.
    ///
    /// # Errors
    ///
    /// Every rank gets an error if one does: [`Fault::OtherSetting`] if they differ,
    /// [`Fault::OutOfRange`] for more than 1,024 ranks or a setting past its limit, or the team's own.
    pub fn build(self) -> Result<Collectives> {
        let (team, device) = (self.team, self.team.device());
        describe_failures();
        let own = Kernels::load(device, self.sums_in_switch)
            .and_then(|kernels| Ok((kernels, device.alloc(STATE_WORDS)?)));
        let failed = self.compare(own.is_err())?;
        let (kernels, state) = own?;
        if let Some(rank) = failed {
            return Err(Fault::Rank { rank }.into());
        }
        check_range("the number of ranks", team.size(), 1, MAX_RANKS)?;
        check_range("`one_hop_up_to`", self.one_hop, 0, MAX_ONE_HOP)?;

        let ranks = team.size() as u64;
        let layout = Layout::new(ranks, self.max_bytes as u64, self.one_hop as u64);
        let mut window = team
            .window_builder(layout.window_bytes(ranks) as usize)
            .signals(layout.signals(ranks));
        if let Some(transport) = self.transport {
            window = window.transport(transport);
        }
        let window = window.build()?;
        let multicast = match self.multicast_window(layout.slots_bytes(ranks) as usize) {
            Ok(multicast) => multicast,
            Err(error) => {
                // Every rank has failed, so all close it. The first error is the cause.
                let _ = window.close();
                return Err(error);
            }
        };
        let launcher = Launcher {
            kernels,
            layout,
            window,
            multicast,
            state,
        };
        Ok(Collectives::from_parts(team, launcher))
    }

    /// Checks that all ranks have these settings, and gives the first that has `failed`.
    fn compare(&self, failed: bool) -> Result<Option<usize>> {
        let settings = [
            ("`max_bytes`", self.max_bytes as u64),
            ("`one_hop_up_to`", self.one_hop as u64),
            (
                "`multicast` (2 if unset)",
                self.multicast.map_or(2, u64::from),
            ),
            ("`sums_in_switch`", self.sums_in_switch.into()),
        ];
        let [a, b, c, d] = settings.map(|(_, value)| value);
        let all = self.team.all_gather(&[[a, b, c, d, failed.into()]])?;
        for (rank, values) in all.iter().enumerate() {
            let mut pairs = settings.into_iter().zip(*values);
            if let Some(((setting, ours), theirs)) =
                pairs.find(|&((_, ours), theirs)| ours != theirs)
            {
                return Err(Fault::OtherSetting {
                    rank,
                    setting,
                    theirs,
                    ours,
                }
                .into());
            }
        }
        Ok(all.iter().position(|&[.., failed]| failed != 0))
    }

    fn multicast_window(&self, bytes: usize) -> Result<Option<MulticastWindow<u8>>> {
        if !self
            .multicast
            .unwrap_or(self.team.size() > 2 || self.sums_in_switch)
        {
            return Ok(None);
        }
        let is_lacking = |kind: &ErrorKind| {
            matches!(
                kind,
                ErrorKind::Unsupported { .. } | ErrorKind::MulticastExhausted { .. }
            )
        };
        match self.team.multicast(bytes) {
            Err(error) if self.multicast.is_none() && is_lacking(error.kind()) => Ok(None),
            made => made.map(Some),
        }
    }
}
