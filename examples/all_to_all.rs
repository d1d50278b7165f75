//! A mixture-of-experts exchange in kernels of its own, written on the device header. The GPU decides
//! how many tokens go to each peer, so the host never knows the sizes.
//!
//! `cargo run --release --example all_to_all`

mod common;
#[path = "common/ranks.rs"]
mod ranks;

use std::process::ExitCode;

use common::{Result, check};
use cuda_134::{LaunchConfig, StreamStatus, Team};

// As in `kernels/experts.cu`.
const TOKENS: usize = 96;
const HIDDEN: usize = 33;
const SEGMENT: usize = TOKENS * HIDDEN;

fn main() -> ExitCode {
    common::run(|driver| ranks::run(driver, rank))
}

fn rank(team: &Team) -> Result {
    let (device, ranks) = (team.device(), team.size());
    // One source, built for GPUs with the fabric and for those without.
    let module = device.load_ptx(match device.capabilities().fabric() {
        true => include_str!("kernels/experts_fabric.ptx"),
        false => include_str!("kernels/experts_mapped.ptx"),
    })?;
    let (dispatch, expert, combine) = (
        module.kernel("dispatch")?,
        module.kernel("expert")?,
        module.kernel("combine")?,
    );

    let features: Vec<f32> = (0..SEGMENT)
        .map(|i| ((i * i / 3 + 29 * team.rank()) % 97) as f32)
        .collect();
    let stream = device.stream()?;
    let (tokens, packed) = (
        stream.upload(&features)?,
        device.alloc::<f32>(ranks * SEGMENT)?,
    );
    let (routes, sent) = (
        device.alloc::<u32>(ranks * TOKENS)?,
        device.alloc::<u32>(ranks)?,
    );
    let slots = team
        .window_builder::<f32>(2 * ranks * SEGMENT)
        .signals(2 * ranks as u32)
        .build()?;
    let counts = team.window::<u32>(ranks)?;

    let config = LaunchConfig::new(ranks as u32, 64);
    // SAFETY: the types are the kernels', and each buffer has what they index for this many blocks.
    unsafe {
        stream.launch(
            &dispatch,
            config,
            (
                StreamStatus,
                &slots,
                &counts,
                &tokens,
                &packed,
                &routes,
                &sent,
            ),
        )?;
        stream.launch(&expert, config, (StreamStatus, &slots, &counts))?;
        stream.launch(
            &combine,
            config,
            (StreamStatus, &slots, &tokens, &routes, &sent),
        )?;
    }

    check("the tokens", &stream.download(&tokens)?, |i| {
        let token = &features[i / HIDDEN * HIDDEN..][..HIDDEN];
        let better = |best: usize, next: usize| {
            if token[next % HIDDEN] > token[best % HIDDEN] {
                next
            } else {
                best
            }
        };
        let expert = (1..ranks).fold(0, better) as f32;
        features[i] * (expert + 2.0) + expert
    })?;
    let (sent, received) = (stream.download(&sent)?, stream.download(counts.local())?);
    println!(
        "ok: rank {} sent {sent:?} tokens, received {received:?}, and matches the CPU",
        team.rank()
    );
    slots.close()?;
    Ok(counts.close()?)
}
