//! What a seed reproduces.

use std::{
    collections::HashSet,
    sync::atomic::Ordering,
    thread,
    time::{Duration, Instant},
};

use crate::rig::*;

/// A program full of races, which calls `dawdle` between its calls. Gives all that it saw.
fn racy(seed: u64, dawdle: impl Fn()) -> Vec<u32> {
    let rig = Rig::on(Machine::gb200().seed(seed).background_delay(Duration::MAX));
    let (words, sweep) = (rig.allocate(4096), rig.kernel(c"sweep"));
    let streams = [(); 3].map(|()| rig.new_stream());
    let mut seen = Vec::new();
    for round in 0..2 {
        for stream in streams {
            rig.succeeded(rig.try_launch(sweep, stream, [3, 2, 0], &[words, 1024]));
            dawdle();
        }
        let mut polls = 0;
        while code!(rig.cuStreamQuery(streams[round])) == CUresult::CUDA_ERROR_NOT_READY {
            polls += 1;
            if polls % 8 == 0 {
                dawdle();
            }
        }
        seen.extend([polls, rig.endpoint(unicast(0, UNIT))]);
        seen.extend(rig.read_words(words, 1024));
    }
    ok!(rig.cuCtxSynchronize());
    seen.extend(rig.read_words(words, 1024));
    seen
}

#[test]
fn one_thread_sees_the_same_races_whatever_its_timing() {
    let runs: HashSet<_> = (0..4)
        .map(|seed| {
            let prompt = racy(seed, || {});
            let dawdling = racy(seed, || thread::sleep(Duration::from_millis(2)));
            assert!(prompt == dawdling, "seed {seed}");
            prompt
        })
        .collect();
    assert_eq!(runs.len(), 4);
}

#[test]
fn work_that_no_call_runs_is_left_for_the_delay_and_then_runs_by_itself() {
    let rig = Rig::new();
    let (word, address) = rig.pinned_word();
    let start = Instant::now();
    rig.run(c"store", rig.stream, address, 1);
    while word.load(Ordering::Acquire) == 0 {
        thread::sleep(Duration::from_millis(1));
    }
    assert!(start.elapsed() >= Duration::from_millis(100));
}
