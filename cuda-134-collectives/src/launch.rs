//! The kernels, and the choice of an algorithm and a grid for one call.

use cuda_134::device_header::{ReportingStatus, SelfFenced};
use cuda_134::{
    Argument, Device, DeviceBuffer, DeviceSlice, Kernel, LaunchConfig, MulticastWindow, Result,
    Stream, Value, Window,
};

use crate::call::{Algorithm, Call, Collective, Request};
use crate::element::suits_switch;
use crate::layout::{Layout, PACKET, PACKET_DATA};

// As in `one_hop.cuh` and `bulk.cuh`.
const WARP: u32 = 32;
const MAX_WORKERS: u64 = 256;
const MAX_WARPS: u32 = 12;
const MAX_SWITCH_WARPS: u32 = 8;
const SCRATCH_BYTES: u32 = 12 << 10;

/// The size of `State` in `meeting.cuh`.
pub(crate) const STATE_WORDS: usize = 3;

#[derive(Debug)]
pub(crate) struct Kernels {
    one_hop: Kernel,
    bulk: Kernel,
    /// It is loaded only if sums may be made in the switch.
    in_switch: Option<Kernel>,
}

impl Kernels {
    pub(crate) fn load(device: &Device, in_switch: bool) -> Result<Self> {
        let capabilities = device.capabilities();
        let module = device.load_ptx(match capabilities.fabric() {
            true => include_str!("../kernels/ptx/fabric.ptx"),
            false => include_str!("../kernels/ptx/mapped.ptx"),
        })?;
        let in_switch = (in_switch && capabilities.multicast()).then(|| {
            let module = device.load_ptx(include_str!("../kernels/ptx/switch.ptx"))?;
            module.kernel("collective_in_switch")
        });
        Ok(Self {
            one_hop: module.kernel("collective_one_hop")?,
            bulk: module.kernel("collective_bulk")?,
            in_switch: in_switch.transpose()?,
        })
    }
}

/// All that one rank's launches use.
#[derive(Debug)]
pub(crate) struct Launcher {
    pub(crate) kernels: Kernels,
    pub(crate) layout: Layout,
    pub(crate) window: Window<u8>,
    pub(crate) multicast: Option<MulticastWindow<u8>>,
    /// The count of collectives, which one is running, and whether one has failed.
    pub(crate) state: DeviceBuffer<u64>,
}

/// The memory of one call. Only an all-to-all has counts: those to send, and those received.
pub(crate) struct Operands<'a> {
    pub(crate) input: DeviceSlice<'a, u8>,
    pub(crate) output: DeviceSlice<'a, u8>,
    pub(crate) counts: Option<[DeviceSlice<'a, u32>; 2]>,
}

impl Launcher {
    fn algorithm(&self, request: &Request) -> Algorithm {
        let signature = request.signature;
        let suits_multicast = match signature.collective() {
            Collective::AllGather | Collective::Broadcast => true,
            Collective::AllReduce => {
                self.kernels.in_switch.is_some() && suits_switch(signature.op, signature.element)
            }
            Collective::ReduceScatter | Collective::AllToAll => false,
        };
        if request.message_bytes() <= self.layout.mailbox_bytes() {
            Algorithm::OneHop
        } else if suits_multicast && self.multicast.is_some() {
            Algorithm::Multicast
        } else {
            Algorithm::Bulk
        }
    }

    /// Queues a request whose operands have the lengths that it says.
    pub(crate) fn launch(
        &self,
        stream: &Stream,
        request: &Request,
        operands: &Operands<'_>,
    ) -> Result<()> {
        let algorithm = self.algorithm(request);
        let (call, cap) = (request.call(algorithm), stream.max_multiprocessors());
        let null = std::ptr::null::<u32>();
        let [sent, received]: [&dyn Argument; 2] = match &operands.counts {
            Some([sent, received]) => [sent, received],
            None => [&null, &null],
        };
        let (window, layout, call_value) =
            (SelfFenced(&self.window), Value(self.layout), Value(call));
        let (state, input, output) = (&self.state, operands.input, operands.output);

        if algorithm == Algorithm::OneHop {
            let config = one_hop_config(request, &call, cap);
            let arguments = (
                ReportingStatus,
                window,
                layout,
                state,
                call_value,
                input,
                output,
                sent,
                received,
            );
            // SAFETY: the types are the kernel's. The call's spans lie within the operands, and its
            // messages within the mailboxes. The kernel checks an all-to-all's counts.
            return unsafe { stream.launch(&self.kernels.one_hop, config, arguments) };
        }

        let (kernel, warps) = match &self.kernels.in_switch {
            Some(kernel) if algorithm == Algorithm::Multicast && call.reduces() => {
                (kernel, MAX_SWITCH_WARPS)
            }
            _ => (&self.kernels.bulk, MAX_WARPS),
        };
        let warps = warps.min(warps_that_fit(kernel.max_shared_memory(), request.ranks));
        let config = bulk_config(request, self.layout.busy_channels(call.longest), warps, cap);
        // Without multicast the kernel uses neither of the two, so the unicast window stands in.
        let (all, replica): (&dyn Argument, _) = match &self.multicast {
            Some(multicast) => (multicast, multicast.local()),
            None => (&self.window.peer(0)?, self.window.local()),
        };
        let (all, replica) = (SelfFenced(all), SelfFenced(replica));
        let arguments = (
            ReportingStatus,
            window,
            layout,
            state,
            call_value,
            input,
            output,
            sent,
            received,
            all,
            replica,
        );
        // SAFETY: as above, and the kernel cuts the spans into pieces that fit the slots.
        unsafe { stream.launch(kernel, config, arguments) }
    }
}

/// A block for each tile, with a worker for each packet that it receives, and one more warp.
fn one_hop_config(request: &Request, call: &Call, cap: u32) -> LaunchConfig {
    let (packets, tile) = (call.longest.div_ceil(PACKET_DATA), u64::from(call.tile));
    let blocks = packets.div_ceil(tile).clamp(1, cap.into());
    let places = packets.min(tile) * if call.reduces() { 1 } else { request.ranks };
    let workers = places.clamp(1, MAX_WORKERS) as u32;
    let staged = request.messages() * tile * PACKET;
    config(
        request,
        blocks as u32,
        workers.div_ceil(WARP) + 1,
        staged as u32,
    )
}

/// How many warps of a bulk kernel have room in `shared` bytes. With none, the launch says what it lacks.
fn warps_that_fit(shared: u32, ranks: u64) -> u32 {
    (shared.saturating_sub(Layout::shared_bytes(ranks) as u32) / SCRATCH_BYTES).max(1)
}

/// A warp for each channel, on as many SMs as there may be.
fn bulk_config(request: &Request, channels: u32, most_warps: u32, cap: u32) -> LaunchConfig {
    let blocks = channels.min(cap);
    let warps = channels.div_ceil(blocks).min(most_warps);
    config(request, blocks, warps, warps * SCRATCH_BYTES)
}

/// Each block waits for blocks of other ranks, which wait for others of this one. So all must be resident.
fn config(request: &Request, blocks: u32, warps: u32, shared: u32) -> LaunchConfig {
    let shared = Layout::shared_bytes(request.ranks) as u32 + shared;
    let config = LaunchConfig::new(blocks, warps * WARP).shared_memory(shared);
    if blocks > 1 {
        config.cooperative()
    } else {
        config
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The simulator has only the data-centre GPUs' 227 KiB, and a GeForce has 99.
    #[test]
    fn a_block_has_no_more_warps_than_its_gpu_has_shared_memory_for() {
        assert_eq!(warps_that_fit(227 << 10, 1024), MAX_WARPS);
        assert_eq!(warps_that_fit(99 << 10, 2), 8);
        assert_eq!(warps_that_fit(48 << 10, 1024), 1);
    }
}
