//! The device header's packets, and its `Peer::cast`.

use std::time::Duration;

use cuda_134::device_header::SelfFenced;
use cuda_134::sim::Machine;
use cuda_134::{
    Argument, Awaited, Endpoint, ErrorKind, LaunchConfig, Multicast, Operation, Result, Stream,
    StreamStatus,
};
use harness::{mentions, portable};

use crate::header_calls::module;
use crate::rig::{self, gb200, gh200};

const PACKET: u64 = 16;
const TAG: u64 = 5;

/// Sends the values from 100 up to `bytes` of `to` from `first`, in so many `transfers`.
fn post(
    stream: &Stream,
    to: impl Argument,
    (first, bytes): (u64, u64),
    transfers: u32,
    threads: u32,
) -> Result<()> {
    let kernel = module(stream.device())?.kernel("post")?;
    let arguments = (StreamStatus, to, first, bytes, transfers, TAG);
    // SAFETY: the types are the kernel's, and no test sends more packets than it has room for.
    unsafe { stream.launch(&kernel, LaunchConfig::new(1, threads), arguments) }?;
    stream.synchronize()
}

/// The values of the first `count` packets in `inbox`.
fn collect(stream: &Stream, inbox: &Endpoint<u8>, count: u32, tag: u64) -> Result<Vec<u64>> {
    let device = stream.device();
    let (kernel, values) = (
        module(device)?.kernel("collect")?,
        device.alloc(count as usize)?,
    );
    let arguments = (StreamStatus, SelfFenced(inbox.local()), tag, &values);
    // SAFETY: the types are the kernel's, and each thread has a place and a value.
    unsafe { stream.launch(&kernel, LaunchConfig::new(1, count), arguments) }?;
    stream.download(&values)
}

#[portable]
fn packets_arrive_in_any_number_of_transfers_and_touch_nothing_else() {
    for machine in portable::each([gb200(), gh200()]) {
        portable::pair(machine, |_, a, b| {
            let (stream, owner) = (a.stream()?, b.stream()?);
            // A transfer may be longer than a warp, and there may be more of them than threads.
            for (packets, transfers, threads) in
                [(1, 1, 32), (70, 1, 64), (140, 70, 32), (99, 99, 64)]
            {
                let inbox = Endpoint::<u8>::new(&b, 160 * PACKET as usize)?;
                let bytes = u64::from(packets) * PACKET;
                post(&stream, inbox.connect(&a)?, (0, bytes), transfers, threads)?;
                let expected = Vec::from_iter(100..100 + u64::from(packets));
                assert_eq!(collect(&owner, &inbox, packets, TAG)?, expected);
                let rest = owner.download(inbox.local().slice(bytes as usize..)?)?;
                assert!(rest.iter().all(|&byte| byte == 0));
            }
            Ok(())
        });
    }
}

#[portable]
fn a_range_that_is_not_whole_packets_within_the_endpoint_is_refused() {
    for machine in portable::each([gb200(), gh200()]) {
        portable::pair(machine, |_, a, b| {
            let (stream, inbox) = (a.stream()?, Endpoint::<u8>::new(&b, 64)?);
            let peer = inbox.connect(&a)?;
            for range in [(8, 16), (0, 24), (48, 32), (u64::MAX - 15, 32)] {
                let posted = post(&stream, &peer, range, 1, 32);
                assert_fails!(posted => Refused { problem: mentions(&["out of bounds"]) });
            }
            post(&stream, &peer, (64, 0), 1, 32)?;
            assert_eq!(b.stream()?.download(inbox.local())?, [0; 64]);
            Ok(())
        });
    }
}

#[portable]
fn a_packet_with_another_tag_is_not_taken_and_the_timeout_has_both() {
    portable::pair(gb200(), |_, a, b| {
        let (owner, inbox) = (b.stream()?, Endpoint::<u8>::new(&b, 16)?);
        post(&a.stream()?, inbox.connect(&a)?, (0, PACKET), 1, 32)?;
        owner.set_deadline(Duration::ZERO);
        assert_eq!(collect(&owner, &inbox, 1, TAG)?, [100]);
        let error = collect(&owner, &inbox, 1, TAG - 1).unwrap_err();
        let ErrorKind::Timeout {
            awaited: Awaited::Packet {
                rank, wanted, seen, ..
            },
            ..
        } = *error.kind()
        else {
            panic!("{error}");
        };
        assert_eq!((rank, wanted, seen), (7, TAG - 1, TAG));
        Ok(())
    });
}

#[portable(Multicast)]
fn a_multicast_endpoint_takes_no_packets() {
    portable::pair(gb200(), |_, a, b| {
        let replicas = Multicast::<u8>::new(&[a.clone(), b], 16)?;
        let posted = post(&a.stream()?, &replicas[0], (0, PACKET), 1, 32);
        assert_fails!(posted => Refused { problem: mentions(&["a packet on a multicast"]) });
        Ok(())
    });
}

#[test]
fn a_link_with_no_atomics_takes_no_packets() {
    rig::pair(gh200().peer_atomics(false), |_, a, b| {
        let inbox = Endpoint::<u8>::new(&b, 16)?;
        let posted = post(&a.stream()?, inbox.connect(&a)?, (0, PACKET), 1, 32);
        assert_fails!(posted => Refused { problem: mentions(&["a packet without"]) });
        assert_eq!(b.stream()?.download(inbox.local())?, [0; 16]);
        Ok(())
    });
}

#[test]
fn a_link_error_fails_the_sender() {
    rig::pair(Machine::rubin().gpus(2), |simulator, a, b| {
        let peer = Endpoint::<u8>::new(&b, 64)?.connect(&a)?;
        simulator.fail_transfer(2);
        let posted = post(&a.stream()?, &peer, (0, 64), 4, 32);
        assert_fails!(posted => Transfer { operation: Operation::Put });
        Ok(())
    });
}
