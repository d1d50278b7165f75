//! Watches the pages of managed and malloc'd memory move as they are touched and prefetched.
//!
//! `cargo run --release --example residency`

mod common;

use std::process::ExitCode;

use common::{Result, check};
use cuda_134::{
    Argument, Driver, ErrorKind, Kernel, LaunchConfig, Location, MemoryMode, Stream, Unified,
};

/// 16 MiB.
const WORDS: usize = 4 << 20;
const QUARTER: usize = WORDS / 4;
/// One word in each 4 KiB.
const STEP: usize = 1024;

fn main() -> ExitCode {
    common::run(|driver| {
        let device = driver.device(0)?;
        let report = device.memory_mode()?;
        println!("{device}: the memory mode is {report}");
        for evidence in report.evidence() {
            println!("  {evidence}");
        }
        println!("{}", meaning(report.mode()));

        let stream = device.stream()?;
        let touch = device
            .load_ptx(include_str!("kernels/touch.ptx"))?
            .kernel("touch")?;
        managed(driver, &stream, &touch)?;
        if device.capabilities().pageable_memory_access() {
            malloced(driver, &stream, &touch)?;
        } else {
            println!("\nmalloc'd memory: skipped, since this GPU cannot use it");
        }
        println!("ok: the contents match the CPU, wherever the pages went");
        Ok(())
    })
}

fn meaning(mode: MemoryMode) -> &'static str {
    match mode {
        MemoryMode::Cdmm => {
            "Managed memory migrates. Malloc'd memory stays on the CPU, even when prefetched, and \
             the GPU reaches it remotely."
        }
        MemoryMode::Numa => {
            "Managed memory migrates. The GPU is a NUMA node, so malloc'd memory can be placed on \
             it too."
        }
        MemoryMode::NotCoherent => {
            "Managed memory migrates. Malloc'd memory needs HMM, and moves only if the driver's \
             migration of it is on."
        }
        _ => "The evidence does not say whether malloc'd memory can move; the maps below do.",
    }
}

fn managed(driver: &Driver, stream: &Stream, touch: &Kernel) -> Result {
    println!("\nmanaged memory");
    let mut words = stream.device().alloc_managed::<u32>(WORDS)?;
    show(driver, "zeroed by the GPU", &words)?;

    words.write()?[..2 * QUARTER].fill(7);
    show(driver, "CPU writes the first half", &words)?;

    // SAFETY: the slice has that many words.
    unsafe { touch_quarter(stream, touch, words.slice(..QUARTER)?) }?;
    show(driver, "GPU touches the first quarter", &words)?;

    stream.prefetch(words.slice(3 * QUARTER..)?, Location::Host)?;
    stream.synchronize()?;
    show(driver, "last quarter prefetched to the host", &words)?;

    stream.prefetch(&words, stream.device())?;
    stream.synchronize()?;
    show(driver, "all prefetched to the GPU", &words)?;
    check("managed memory", &words.read()?, expected)
}

fn malloced(driver: &Driver, stream: &Stream, touch: &Kernel) -> Result {
    println!("\nmalloc'd memory");
    let mut words = vec![0_u32; WORDS];
    show(driver, "untouched", &words)?;

    words[..2 * QUARTER].fill(7);
    show(driver, "CPU writes the first half", &words)?;

    // SAFETY: the vector has that many words, and is left alone until the call has returned.
    unsafe { touch_quarter(stream, touch, words.as_mut_ptr()) }?;
    show(driver, "GPU touches the first quarter", &words)?;

    stream.prefetch(&words, stream.device())?;
    show(driver, "all prefetched to the GPU", &words)?;
    check("malloc'd memory", &words, expected)
}

/// # Safety
///
/// `words` points to a quarter's worth of `u32`s that the GPU may write until this returns.
unsafe fn touch_quarter(stream: &Stream, touch: &Kernel, words: impl Argument) -> Result {
    let config = LaunchConfig::for_items(QUARTER / STEP, 256);
    // SAFETY: the types are the kernel's, and the caller vouches for the memory.
    unsafe { stream.launch(touch, config, (words, QUARTER, STEP)) }?;
    Ok(stream.synchronize()?)
}

fn expected(i: usize) -> u32 {
    let written = if i < 2 * QUARTER { 7 } else { 0 };
    written + u32::from(i < QUARTER && i.is_multiple_of(STEP))
}

fn show(driver: &Driver, step: &str, memory: impl Unified) -> Result {
    match driver.residency(memory) {
        Ok(map) => println!("  {step:<36} {map:16}"),
        Err(error) if matches!(error.kind(), ErrorKind::Unsupported { .. }) => {
            println!("  {step:<36} {error}");
        }
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
