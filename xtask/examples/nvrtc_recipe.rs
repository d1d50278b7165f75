//! Follows the recipe of `docs/device-header.md` with cudarc's NVRTC, and runs the kernel on the
//! simulator. `cargo xtask verify` starts it, with NVRTC on the library path.

use std::error::Error;

use cuda_134::sim::{Machine, Simulator};
use cuda_134::{Driver, Endpoint, LaunchConfig, StreamStatus, device_header};
use cudarc::nvrtc::{CompileOptions, compile_ptx_with_opts};

const PAGE: &str = include_str!("../../docs/device-header.md");

fn main() -> Result<(), Box<dyn Error>> {
    let (_, rest) = PAGE
        .split_once("```cpp\n")
        .ok_or("the page has no kernel")?;
    let (source, _) = rest.split_once("```").ok_or("the kernel has no end")?;
    for machine in [Machine::gb200(), Machine::gh200()] {
        let simulator = Simulator::new(&machine.gpus(2).implicit_proxy_fences(false))?;
        send(&Driver::on_simulator(&simulator)?, source)?;
        simulator.assert_clean();
    }

    // A message names the line of the user's own source.
    let options = CompileOptions {
        arch: Some("compute_90"),
        ..Default::default()
    };
    let outcome = compile_ptx_with_opts(
        device_header::prepend(&format!("{source}#error here")),
        options,
    );
    let (message, line) = (
        outcome.err().ok_or("#error compiles")?.to_string(),
        source.lines().count() + 1,
    );
    assert!(message.contains(&format!("kernel.cu({line})")), "{message}");
    Ok(())
}

fn send(driver: &Driver, source: &str) -> Result<(), Box<dyn Error>> {
    let (device, other) = (driver.device(0)?, driver.device(1)?);

    let (major, minor) = device.capabilities().compute_capability();
    let options = CompileOptions {
        options: vec![format!("--gpu-architecture=compute_{major}{minor}")],
        ..Default::default()
    };
    let ptx = compile_ptx_with_opts(device_header::prepend(source), options)?;
    let send = device.load_ptx(&ptx.to_src())?.kernel("send")?;

    let values = Vec::from_iter((0..5000_u16).map(f32::from));
    let (stream, owner, inbox) = (
        device.stream()?,
        other.stream()?,
        Endpoint::<f32>::new(&other, values.len())?,
    );
    let (data, peer) = (stream.upload(&values)?, inbox.connect(&device)?);
    // SAFETY: the types are the kernel's, and `data` is as long as the endpoint.
    unsafe {
        stream.launch(
            &send,
            LaunchConfig::new(1, 256),
            (StreamStatus, &data, &peer),
        )
    }?;
    owner.wait_signal(inbox.signal(0)?, 1)?;
    assert_eq!(owner.download(inbox.local())?, values);
    println!("{}", peer.transport());
    Ok(stream.synchronize()?)
}
