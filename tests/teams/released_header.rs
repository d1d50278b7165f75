//! Kernels that were built with the device header of version 0.1.1 keep working, beside today's.
//!
//! `tests/released_header/0.1.1` holds `tests/kernels/ranks.cu` as that version compiled it, and is
//! never regenerated.

use std::time::Duration;

use cuda_134::sim::Machine;
use cuda_134::{Awaited, Device, ErrorKind, LaunchConfig, Module, Result, StreamStatus, Value};
use harness::{portable, ranks};

const FABRIC: &str = include_str!("../released_header/0.1.1/ranks_fabric.ptx");
const MAPPED: &str = include_str!("../released_header/0.1.1/ranks_mapped.ptx");

fn released(device: &Device) -> Result<Module> {
    device.load_ptx(if device.capabilities().fabric() {
        FABRIC
    } else {
        MAPPED
    })
}

#[test]
fn the_ptx_is_the_released_one() {
    let checksum = |ptx: &str| crc32fast::hash(ptx.replace('\r', "").as_bytes());
    assert_eq!([FABRIC, MAPPED].map(checksum), [0x2af7_6e56, 0x3e0c_a6a9]);
}

#[portable(Gpus(2))]
fn a_released_kernel_is_replayed_beside_todays_and_its_failures_are_described() {
    for machine in portable::each([Machine::gb200(), Machine::gh200()]) {
        ranks::portable(machine, &[0, 1], |rank| {
            let team = rank.join()?;
            let (device, me) = (team.device(), team.rank() as u32);
            let module = [released, crate::header::module][team.rank()](device)?;
            let (gather, meet) = (module.kernel("gather_by_block")?, module.kernel("meet")?);
            let (stream, window) = (device.stream()?, team.window::<u32>(8)?);
            let (data, out) = (device.alloc::<u32>(4)?, device.alloc::<u32>(8)?);

            let step = stream.capture(|stream| {
                // Four elements from each rank, through 64 bytes of scratch.
                let shape = Value([0_u32, 4, 4, 64, 0, 0]);
                let arguments = (StreamStatus, &team, &window, shape, &data, &out);
                // SAFETY: the types are the kernel's, and `out` is as long as the window.
                unsafe {
                    stream.launch(
                        &gather,
                        LaunchConfig::new(1, 4).shared_memory(64),
                        arguments,
                    )
                }?;
                stream.barrier(&team)
            })?;
            for tens in [10, 20] {
                stream.fill(&data, tens + me)?;
                stream.replay(&step)?;
                assert_eq!(stream.download(&out)?, [[tens; 4], [tens + 1; 4]].concat());
            }
            drop(step);

            let meet = |first: u32| {
                // SAFETY: the types are the kernel's.
                unsafe {
                    stream.launch(
                        &meet,
                        LaunchConfig::new(1, 2),
                        (StreamStatus, &window, first),
                    )
                }?;
                stream.synchronize()
            };
            if team.rank() == 0 {
                assert_fails!(meet(u32::MAX) => Refused);
                stream.set_deadline(Duration::from_millis(1));
                let error = meet(8).unwrap_err();
                let names_rank_1 = matches!(
                    error.kind(),
                    ErrorKind::Timeout {
                        awaited: Awaited::Barrier {
                            rank: 1,
                            wanted: 1,
                            seen: 0,
                            ..
                        },
                        ..
                    }
                );
                assert!(names_rank_1, "{error}");
            }
            window.close()?;
            team.close()
        });
    }
}
