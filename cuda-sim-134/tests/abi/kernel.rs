//! What a running kernel can reach by pointer.

use std::sync::atomic::Ordering;

use crate::rig::*;

#[test]
fn loads_and_stores_cross_many_pages() {
    let rig = Rig::new();
    let words = 100_003;
    let memory = rig.allocate(4 * words);
    ok!(rig.cuMemsetD32Async(memory, 5, words, rig.stream));
    rig.run(c"sweep", rig.stream, memory, words as u64);
    assert!(
        rig.read_words(memory, words)
            .into_iter()
            .eq(5..5 + words as u32)
    );
}

#[test]
fn the_range_ends_at_the_byte_that_was_asked_for() {
    let rig = Rig::new();
    rig.run(c"sweep", rig.stream, rig.allocate(4 * 10 - 1), 10);
    let report = rig.faults_on_address("global-out-of-range");
    assert!(
        report.contains("1 bytes past the allocation of 39 bytes") && report.contains("sweep"),
        "{report}"
    );

    let rig = Rig::new();
    rig.run(c"sweep", rig.stream, rig.pinned_word().1, 2);
    rig.faults_on_address("global-out-of-range");
}

#[test]
fn plain_memory_belongs_to_one_gpu() {
    let rig = Rig::new();
    let memory = rig.allocate(4);
    rig.run(c"store", rig.enter(1).1, memory, 1);
    rig.faults_on_address("global-no-access");
}

#[test]
fn a_misaligned_access_has_its_own_sticky_error() {
    let rig = Rig::new();
    rig.run(c"store", rig.stream, rig.allocate(8) + 2, 1);
    rig.faults("misaligned-access", CUresult::CUDA_ERROR_MISALIGNED_ADDRESS);
}

#[test]
fn atomics_on_pinned_memory_lose_no_update_of_the_hosts() {
    let rig = Rig::new();
    let (word, address) = rig.pinned_word();
    let (done, done_address) = rig.pinned_word();
    rig.succeeded(rig.try_launch(rig.kernel(c"add"), rig.stream, [100, 256, 0], &[address, 1]));
    rig.run(c"store", rig.stream, done_address, 1);
    let mut own = 0_u32;
    while done.load(Ordering::Acquire) == 0 {
        word.fetch_add(1, Ordering::Relaxed);
        own = own.wrapping_add(1);
    }
    assert_eq!(word.load(Ordering::Relaxed).wrapping_sub(own), 100 * 256);
}

#[test]
fn atomics_on_a_peer_need_a_link_that_has_them() {
    let add_on_peer = |peer_atomics| {
        let rig = Rig::on(Machine::gb200().peer_atomics(peer_atomics));
        let address = rig.map(rig.physical(1, UNIT), UNIT, 0);
        rig.run(c"store", rig.stream, address, 1);
        rig.run(c"add", rig.stream, address, 2);
        (rig, address)
    };
    let (rig, address) = add_on_peer(true);
    assert_eq!(rig.read_words(address, 1), [3]);
    add_on_peer(false)
        .0
        .faults("peer-atomic", CUresult::CUDA_ERROR_LAUNCH_FAILED);
}
