//! Fabric operations against endpoints, within a process and between two.

use crate::{rig::*, transfers::*};

const FAILED: CUresult = CUresult::CUDA_ERROR_LAUNCH_FAILED;

/// An endpoint of two units on GPU 0, of which the first is bound and zeroed.
struct Target {
    owner: Rig,
    id: u32,
    memory: CUdeviceptr,
}

impl Target {
    fn new(machine: Machine, flags: u32) -> Self {
        let owner = Rig::on(machine);
        let id = owner.endpoint(CUlogicalEndpointProp {
            flags,
            ..unicast(0, 2 * UNIT)
        });
        let handle = owner.physical(0, 2 * UNIT);
        ok!(owner.cuLogicalEndpointBindMem(id, 0, 0, handle, ONE, ONE, 0));
        let memory = owner.map(handle, 2 * UNIT, 0) + ONE;
        ok!(owner.cuMemsetD8Async(memory, 0, UNIT, owner.stream));
        ok!(owner.cuStreamSynchronize(owner.stream));
        Self { owner, id, memory }
    }

    /// A second process, on GPU 1, and its ready id for the endpoint.
    fn peer(&self) -> (Rig, u32) {
        let peer = Rig::join(&self.owner.simulator, 1);
        let id = peer.import(self.owner.export(self.id));
        peer.await_ready(id);
        (peer, id)
    }
}

/// Queues a put on the current context, and gives the address of its report.
fn put(rig: &Rig, ptx: &str, id: u32, offset: u64) -> CUdeviceptr {
    let (library, report) = (rig.load(ptx), rig.allocate(4));
    let kernel = get!(rig.cuLibraryGetKernel(_, library, c"put".as_ptr()));
    rig.succeeded(rig.try_launch(
        kernel,
        CU_STREAM_LEGACY,
        [1, 1, 0],
        &[id.into(), offset, report],
    ));
    report
}

/// Waits for a put, and says whether its barrier reported an error.
fn reported(rig: &Rig, report: CUdeviceptr) -> bool {
    ok!(rig.cuCtxSynchronize());
    rig.read_words(report, 1) != [0]
}

#[test]
fn a_put_crosses_from_one_process_to_another() {
    for seed in 0..8 {
        let target = Target::new(Machine::gb200().seed(seed), 0);
        let (peer, id) = target.peer();
        assert!(!reported(&peer, put(&peer, PUT, id, ONE - 32)));
        let around = target.owner.read_words(target.memory + ONE - 36, 6);
        assert_eq!(around, [0, 1, 2, 3, 4, 0]);
        assert_eq!(peer.simulator.violations(), []);
    }
}

#[test]
fn another_gpu_of_the_owning_process_uses_the_owners_id() {
    let Target { owner, id, memory } = Target::new(Machine::gb200(), 0);
    owner.enter(1);
    assert!(!reported(&owner, put(&owner, PUT, id, 0)));
    assert_eq!(owner.read_words(memory, 4), DATA);
}

#[test]
fn a_peer_follows_a_rebind_without_importing_again() {
    let target = Target::new(Machine::gb200(), 0);
    let ((peer, id), owner) = (target.peer(), &target.owner);
    let replacement = owner.map(owner.physical(0, UNIT), UNIT, 0);
    ok!(owner.cuLogicalEndpointUnbind(target.id, 0, 0, ONE));
    ok!(owner.cuLogicalEndpointBindAddr(target.id, 0, 0, as_pointer(replacement), ONE, 0));
    assert!(!reported(&peer, put(&peer, PUT, id, 0)));
    assert_eq!(owner.read_words(replacement, 4), DATA);
    assert_eq!(owner.read_words(target.memory, 4), [0; 4]);
}

#[test]
fn destroying_one_import_leaves_the_others_working() {
    let target = Target::new(Machine::gb200(), 0);
    let ((leaver, leaving), (peer, id)) = (target.peer(), target.peer());
    ok!(leaver.cuLogicalEndpointDestroy(leaving));
    assert!(!reported(&peer, put(&peer, PUT, id, 0)));
    put(&leaver, PUT, leaving, 0);
    leaver.faults_on_address("fabric-bad-id");
}

#[test]
fn an_id_must_have_been_seen_ready_by_the_process_that_uses_it() {
    let target = Target::new(Machine::gb200(), 0);
    let peer = Rig::join(&target.owner.simulator, 1);
    put(&peer, PUT, peer.import(target.owner.export(target.id)), 0);
    peer.faults("fabric-not-ready", FAILED);
}

#[test]
fn a_put_must_land_in_a_binding() {
    for offset in [ONE, 2 * ONE, u64::MAX - 15] {
        let target = Target::new(Machine::gb200(), 0);
        let (peer, id) = target.peer();
        put(&peer, PUT, id, offset);
        assert!(
            peer.faults_on_address("fabric-unbound-range")
                .contains(&offset.to_string())
        );
        let owner = &target.owner;
        ok!(owner.cuCtxSynchronize());
    }
}

#[test]
fn an_owners_unbind_destroy_or_exit_is_caught_under_a_queued_put() {
    for way in ["unbind", "destroy", "exit"] {
        let target = Target::new(Machine::gb200(), 0);
        let (peer, id) = target.peer();
        let pause = peer.simulator.pause();
        put(&peer, PUT, id, 0);
        let owner = target.owner;
        match way {
            "unbind" => ok!(owner.cuLogicalEndpointUnbind(target.id, 0, 0, ONE)),
            "destroy" => ok!(owner.cuLogicalEndpointDestroy(target.id)),
            _ => drop(owner),
        }
        drop(pause);
        peer.faults_on_address("fabric-unbound-range");
    }
}

#[test]
fn multimem_needs_a_multicast_endpoint() {
    let target = Target::new(Machine::gb200(), 0);
    let (peer, id) = target.peer();
    put(
        &peer,
        &PUT.replace("try_put.async", "try_put.async.multimem"),
        id,
        0,
    );
    peer.faults("fabric-endpoint-kind", FAILED);
}

#[test]
fn the_issuer_must_be_in_the_owners_clique() {
    let Target { owner, id, .. } = Target::new(Machine::gb200().cliques(&[1, 1, 2, 2]), 0);
    owner.enter(2);
    put(&owner, PUT, id, 0);
    owner.faults("fabric-clique", FAILED);
}

#[test]
fn the_owner_may_issue_only_where_the_attribute_says_so() {
    let Target { owner, id, memory } = Target::new(Machine::gb200().owner_access(true), 0);
    assert!(!reported(&owner, put(&owner, PUT, id, 0)));
    assert_eq!(owner.read_words(memory, 4), DATA);

    let Target { owner, id, .. } = Target::new(Machine::gb200(), 0);
    put(&owner, PUT, id, 0);
    owner.faults("fabric-owner-access", FAILED);
}

#[test]
fn a_counted_put_needs_an_endpoint_that_asked_for_it() {
    let target = Target::new(
        Machine::gb200(),
        CUlogicalEndpointFlag::CU_LOGICAL_ENDPOINT_FLAG_COUNTED_OPS.0,
    );
    let (peer, id) = target.peer();
    assert!(!reported(&peer, put(&peer, &counted(PUT), id, 0)));
    assert_eq!(target.owner.read_words(target.memory + COUNTER, 2), [16, 0]);

    let target = Target::new(Machine::gb200(), 0);
    let (peer, id) = target.peer();
    put(&peer, &counted(PUT), id, 0);
    peer.faults("fabric-not-counted", FAILED);
}

#[test]
fn a_link_error_meets_one_operation_and_is_no_violation() {
    for reports in [true, false] {
        let target = Target::new(Machine::gb200().report_link_errors(reports), 0);
        let (peer, id) = target.peer();
        peer.simulator.fail_transfer(0);
        assert_eq!(reported(&peer, put(&peer, PUT, id, 0)), reports);
        assert!(!reported(&peer, put(&peer, PUT, id, 0)));
        assert_eq!(target.owner.read_words(target.memory, 4), DATA);
        assert_eq!(peer.simulator.violations(), []);
    }
}
