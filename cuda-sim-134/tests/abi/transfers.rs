//! Fabric kernels and bound memory, for the tests that involve several GPUs.

use std::ffi::CStr;

use crate::rig::*;

pub const ONE: u64 = UNIT as u64;
/// What a put sends.
pub const DATA: [u32; 4] = [1, 2, 3, 4];
/// Where a counted put has its counter.
pub const COUNTER: u64 = 4096;
pub const PUT: &str = include_str!("put.ptx");
const PULL: &str = include_str!("pull.ptx");

pub fn counted(ptx: &str) -> String {
    ptx.replace("fabric.relaxed", "fabric.counted::bytes.relaxed")
        .replace("%offset],", "%offset, %counter],")
}

pub fn multimem(ptx: &str) -> String {
    ptx.replace(
        ".async.shared::cta.mbarrier",
        ".async.multimem.shared::cta.mbarrier",
    )
}

/// Makes a put into a sum of 32-bit words.
pub fn adding(ptx: &str) -> String {
    ptx.replace("try_put", "try_red")
        .replace(".b128", ".add.u32")
}

/// The same endpoint, with counted operations.
pub fn with_counters(properties: CUlogicalEndpointProp) -> CUlogicalEndpointProp {
    CUlogicalEndpointProp {
        flags: CUlogicalEndpointFlag::CU_LOGICAL_ENDPOINT_FLAG_COUNTED_OPS.0,
        ..properties
    }
}

/// A shareable multicast endpoint of one unit.
pub fn multicast(members: u32) -> CUlogicalEndpointProp {
    CUlogicalEndpointProp {
        type_: CUlogicalEndpointType::CU_LOGICAL_ENDPOINT_TYPE_MULTICAST,
        u: CUlogicalEndpointProp_u {
            multicast: CUlogicalEndpointProp_u_multicast {
                numDevices: members,
            },
        },
        ..with_counters(unicast(0, UNIT))
    }
}

impl Rig {
    /// Binds a unit of zeros at offset 0, and gives its address.
    pub fn bind_zeros(&self, id: u32, gpu: i32) -> CUdeviceptr {
        let memory = self.map(self.physical(gpu, UNIT), UNIT, gpu);
        ok!(self.cuMemsetD8Async(memory, 0, UNIT, CU_STREAM_LEGACY));
        ok!(self.cuCtxSynchronize());
        ok!(self.cuLogicalEndpointBindAddr(id, gpu, 0, as_pointer(memory), ONE, 0));
        memory
    }

    fn queue(
        &self,
        ptx: &str,
        name: &CStr,
        [blocks, threads]: [u32; 2],
        id: u32,
        offset: u64,
    ) -> CUdeviceptr {
        let (library, out) = (self.load(ptx), self.allocate(16));
        let kernel = get!(self.cuLibraryGetKernel(_, library, name.as_ptr()));
        let arguments = [id.into(), offset, out];
        self.succeeded(self.try_launch(kernel, CU_STREAM_LEGACY, [blocks, threads, 0], &arguments));
        out
    }

    /// Queues a form of [`PUT`] on the current context, to run `times` times.
    pub fn send(&self, ptx: &str, id: u32, offset: u64, times: u32) {
        self.queue(ptx, c"put", [times, 1], id, offset);
    }

    /// Queues a pull-reduction such as `add.u32`, and gives the address of its 16 bytes.
    pub fn queue_pull(&self, operation: &str, id: u32) -> CUdeviceptr {
        self.queue(&PULL.replace("add.u32", operation), c"pull", [1, 32], id, 0)
    }

    pub fn pull(&self, operation: &str, id: u32) -> Vec<u32> {
        let out = self.queue_pull(operation, id);
        ok!(self.cuCtxSynchronize());
        self.read_words(out, 4)
    }
}

/// A process with one GPU, which is a member and has bound zeros.
pub struct Member {
    pub rig: Rig,
    pub id: u32,
    pub memory: CUdeviceptr,
}

/// The members of a new multicast endpoint, on the first GPUs.
pub fn team(machine: Machine, size: i32) -> Vec<Member> {
    let simulator = Simulator::new(&machine).unwrap();
    let rigs: Vec<Rig> = (0..size).map(|gpu| Rig::join(&simulator, gpu)).collect();
    let (root, mut ids) = (&rigs[0], vec![rigs[0].reserve_id()]);
    ok!(root.cuLogicalEndpointCreate(ids[0], &multicast(size as u32)));
    let handle = root.export(ids[0]);
    ids.extend(rigs[1..].iter().map(|rig| rig.import(handle)));
    for (gpu, (rig, id)) in rigs.iter().zip(&ids).enumerate().rev() {
        ok!(rig.cuLogicalEndpointAddDevice(*id, gpu as i32));
    }
    let join = |(gpu, (rig, id)): (i32, (Rig, u32))| {
        rig.await_ready(id);
        let memory = rig.bind_zeros(id, gpu);
        Member { rig, id, memory }
    };
    (0..).zip(rigs.into_iter().zip(ids)).map(join).collect()
}
