//! Windows whose length differs by rank.

use cuda_134::LaunchConfig;
use cuda_134::sim::Machine;
use harness::{mentions, portable, ranks};

use crate::header::module;

#[portable]
fn each_rank_is_reached_up_to_its_own_length_from_the_host_and_from_kernels() {
    // The first needs a larger allocation than the others.
    const LENGTHS: [usize; 3] = [600_001, 0, 7];
    for machine in portable::each([Machine::gb200(), Machine::gh200()]) {
        ranks::portable(machine, &[0, 1, 0], |rank| {
            let team = rank.join()?;
            let (device, me, size) = (team.device(), team.rank(), team.size());
            let window = team
                .window_builder::<u32>(LENGTHS[me])
                .uneven(true)
                .build()?;
            let (stream, module) = (device.stream()?, module(device)?);
            assert_eq!(window.len(), LENGTHS[me]);

            let number = stream.upload(&[me as u32 + 1])?;
            for (other, &len) in LENGTHS[..size].iter().enumerate() {
                let peer = window.peer(other)?;
                assert_fails!(peer.slice(..=len) => OutOfRange { len });
                match len.checked_sub(size - me) {
                    Some(at) => stream.put_signal(&number, peer.slice(at..=at)?, peer.signal(0)?),
                    None => stream.signal(peer.signal(0)?),
                }?;
            }
            stream.wait_signal(window.signal(0)?, size as u64)?;
            if let Some(tail) = window.len().checked_sub(size) {
                let found = stream.download(window.local().slice(tail..)?)?;
                assert_eq!(found, [1, 2, 3][..size]);
            }

            let (out, config) = (
                device.alloc::<u32>(size)?,
                LaunchConfig::new(1, size as u32),
            );
            // SAFETY: the types are the kernel's, and `out` has an element for each thread.
            unsafe { stream.launch(&module.kernel("lengths")?, config, (&window, &out)) }?;
            assert_eq!(
                stream.download(&out)?,
                LENGTHS.map(|len| len as u32)[..size]
            );
            window.close()?;
            team.close()
        });
    }
}

#[test]
fn every_rank_must_ask_for_it_and_multicast_cannot_have_it() {
    ranks::clean(Machine::gb200(), &[0, 0], |rank| {
        let team = rank.join()?;
        let uneven = || team.window_builder::<u8>(team.rank()).uneven(true);
        let feature = "an uneven multicast window";
        assert_fails!(uneven().build_multicast() => Unsupported { feature });
        let words = mentions(&["an uneven window"]);
        match team.rank() {
            0 => assert_fails!(team.window::<u8>(0) => Mismatch { theirs: words }),
            _ => assert_fails!(uneven().build() => Mismatch { ours: words }),
        };
        Ok(())
    });
}
