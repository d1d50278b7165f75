//! A simulated process with a context and a stream, and short forms of the calls that set tests up.

use std::{
    ffi::{CStr, CString, c_void},
    ptr::{self, null_mut},
    sync::atomic::AtomicU32,
};

use cuda_sim_134::Process;
pub use cuda_sim_134::{Machine, Simulator};
pub use cuda_sys_134::*;

pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;
/// The default granularity and bind alignment.
pub const UNIT: usize = 2 * MIB;
pub const POINTER_KERNELS: &str = include_str!("pointer.ptx");

/// Makes a driver call, and gives its code.
macro_rules! code {
    ($rig:ident.$function:ident($($argument:expr),* $(,)?)) => {{
        // SAFETY: the tests pass null or valid pointers, and outlive the copies that they queue.
        let result = unsafe { $rig.api.$function($($argument),*) };
        match result {
            Ok(()) => CUresult::CUDA_SUCCESS,
            Err(CallError::Failed { code, .. }) => code,
            Err(error) => panic!("{error}"),
        }
    }};
}

/// Makes a driver call that must succeed.
macro_rules! ok {
    ($rig:ident.$($call:tt)+) => {
        $rig.succeeded(code!($rig.$($call)+))
    };
}

/// Makes a driver call that must succeed, and gives what it stored through its first argument.
macro_rules! get {
    ($rig:ident.$function:ident(_ $(, $argument:expr)*)) => {{
        let mut out = Default::default();
        ok!($rig.$function(&mut out $(, $argument)*));
        out
    }};
}

/// Makes a driver call that must be refused under a rule, with no violation.
macro_rules! refused {
    ($rule:literal, $rig:ident.$($call:tt)+) => {
        refused!($rule, CUDA_ERROR_INVALID_VALUE, $rig.$($call)+)
    };
    ($rule:literal, $code:ident, $rig:ident.$($call:tt)+) => {
        $rig.was_refused(code!($rig.$($call)+), $rule, CUresult::$code)
    };
}

/// Makes a driver call that must fail as the machine's only violation, and leave a sticky error.
macro_rules! undefined {
    ($rule:literal, $code:ident, $rig:ident.$($call:tt)+) => {{
        assert_eq!(code!($rig.$($call)+), CUresult::$code);
        $rig.faults($rule, CUresult::CUDA_ERROR_LAUNCH_FAILED)
    }};
}

pub struct Rig {
    pub simulator: Simulator,
    pub api: Api,
    pub context: CUcontext,
    pub stream: CUstream,
    pub process: Process,
}

impl Rig {
    /// A process that has not called `cuInit`.
    pub fn bare(simulator: &Simulator) -> Self {
        let process = simulator.process().unwrap();
        // SAFETY: the rig keeps the process alive as long as the table.
        let api = unsafe { Api::from_get_proc_address(process.get_proc_address()) }.unwrap();
        Self {
            simulator: simulator.clone(),
            api,
            context: null_mut(),
            stream: null_mut(),
            process,
        }
    }

    /// A process whose current context and stream are on `gpu`.
    pub fn join(simulator: &Simulator, gpu: i32) -> Self {
        let mut rig = Self::bare(simulator);
        rig.api.init().unwrap();
        (rig.context, rig.stream) = rig.enter(gpu);
        rig
    }

    pub fn on(machine: Machine) -> Self {
        Self::join(&Simulator::new(&machine).unwrap(), 0)
    }

    pub fn new() -> Self {
        Self::on(Machine::gb200())
    }

    /// Makes a GPU's context current, and gives it with a new stream.
    pub fn enter(&self, gpu: i32) -> (CUcontext, CUstream) {
        let context = get!(self.cuDevicePrimaryCtxRetain(_, gpu));
        ok!(self.cuCtxSetCurrent(context));
        (context, self.new_stream())
    }

    pub fn new_stream(&self) -> CUstream {
        get!(self.cuStreamCreate(_, CUstream_flags::CU_STREAM_NON_BLOCKING.0))
    }

    #[track_caller]
    pub fn succeeded(&self, code: CUresult) {
        let (refusal, violations) = (self.simulator.last_refusal(), self.simulator.violations());
        assert_eq!(code, CUresult::CUDA_SUCCESS, "{refusal:?} {violations:?}");
    }

    #[track_caller]
    pub fn was_refused(&self, code: CUresult, rule: &str, expected: CUresult) {
        assert_eq!(self.simulator.violations(), []);
        let refusal = self.simulator.last_refusal();
        assert_eq!(
            (code, refusal.as_ref().map(|found| found.rule())),
            (expected, Some(rule)),
            "{refusal:?}"
        );
    }

    /// The text of the machine's only violation, which must be of `rule`.
    #[track_caller]
    pub fn only_violation(&self, rule: &str) -> String {
        let violations = self.simulator.violations();
        let rules: Vec<_> = violations
            .iter()
            .map(|violation| violation.rule())
            .collect();
        assert_eq!(rules, [rule], "{violations:?}");
        violations[0].to_string()
    }

    /// Checks that the current context's work ends in a violation, and that its error sticks.
    #[track_caller]
    pub fn faults(&self, rule: &str, sticky: CUresult) -> String {
        assert_eq!(
            code!(self.cuCtxSynchronize()),
            sticky,
            "{:?}",
            self.simulator.violations()
        );
        assert_eq!(code!(self.cuMemAlloc(&mut 0, 1)), sticky);
        self.only_violation(rule)
    }

    #[track_caller]
    pub fn faults_on_address(&self, rule: &str) -> String {
        self.faults(rule, CUresult::CUDA_ERROR_ILLEGAL_ADDRESS)
    }

    /// Destroys the rig's stream and context, and checks that the machine is left clean.
    #[track_caller]
    pub fn finish(self) {
        let device = get!(self.cuCtxGetDevice(_));
        ok!(self.cuStreamDestroy(self.stream));
        ok!(self.cuDevicePrimaryCtxRelease(device));
        self.simulator.assert_clean();
    }

    pub fn allocate(&self, size: usize) -> CUdeviceptr {
        get!(self.cuMemAlloc(_, size))
    }

    pub fn free_memory(&self) -> usize {
        get!(self.cuMemGetInfo(_, &mut 0))
    }

    /// A zeroed word of pinned memory, and its device address. The test must not free it.
    pub fn pinned_word(&self) -> (&AtomicU32, CUdeviceptr) {
        let pointer: *mut c_void = get!(self.cuMemHostAlloc(_, 4, CU_MEMHOSTALLOC_DEVICEMAP));
        // SAFETY: the memory is aligned, and lives as long as the rig's context.
        let word = unsafe {
            pointer.cast::<u32>().write(0);
            AtomicU32::from_ptr(pointer.cast())
        };
        (word, get!(self.cuMemHostGetDevicePointer(_, pointer, 0)))
    }

    #[track_caller]
    pub fn write(&self, to: CUdeviceptr, bytes: &[u8]) {
        ok!(self.cuMemcpyHtoDAsync(to, bytes.as_ptr().cast(), bytes.len(), self.stream));
        ok!(self.cuStreamSynchronize(self.stream));
    }

    #[track_caller]
    pub fn read(&self, from: CUdeviceptr, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        ok!(self.cuMemcpyDtoHAsync(bytes.as_mut_ptr().cast(), from, size, self.stream));
        ok!(self.cuStreamSynchronize(self.stream));
        bytes
    }

    #[track_caller]
    pub fn read_words(&self, from: CUdeviceptr, count: usize) -> Vec<u32> {
        let bytes = self.read(from, 4 * count);
        bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u32::from_le_bytes)
            .collect()
    }

    pub fn pool(&self, gpu: i32) -> CUmemoryPool {
        get!(self.cuMemPoolCreate(_, &pool_properties(gpu)))
    }

    /// Physical memory that can be shared by fabric.
    pub fn physical(&self, gpu: i32, size: usize) -> CUmemGenericAllocationHandle {
        get!(self.cuMemCreate(_, size, &shareable(gpu), 0))
    }

    /// Maps a handle at a new reservation, for one GPU to read and write.
    pub fn map(&self, handle: CUmemGenericAllocationHandle, size: usize, gpu: i32) -> CUdeviceptr {
        let address = get!(self.cuMemAddressReserve(_, size, 0, 0, 0));
        ok!(self.cuMemMap(address, size, 0, handle, 0));
        ok!(self.cuMemSetAccess(address, size, &read_write(gpu), 1));
        address
    }

    pub fn try_load(&self, ptx: &str, library: &mut CUlibrary) -> CUresult {
        let text = CString::new(ptx).unwrap();
        code!(self.cuLibraryLoadData(
            library,
            text.as_ptr().cast(),
            null_mut(),
            null_mut(),
            0,
            null_mut(),
            null_mut(),
            0
        ))
    }

    #[track_caller]
    pub fn load(&self, ptx: &str) -> CUlibrary {
        let mut library = null_mut();
        self.succeeded(self.try_load(ptx, &mut library));
        library
    }

    /// One of [`POINTER_KERNELS`].
    pub fn kernel(&self, name: &CStr) -> CUkernel {
        let library = self.load(POINTER_KERNELS);
        get!(self.cuLibraryGetKernel(_, library, name.as_ptr()))
    }

    /// Launches `[blocks, threads, bytes of dynamic shared memory]`.
    pub fn try_launch(
        &self,
        kernel: CUkernel,
        stream: CUstream,
        shape: [u32; 3],
        arguments: &[u64],
    ) -> CUresult {
        let mut pointers: Vec<*mut c_void> = arguments
            .iter()
            .map(|argument| ptr::from_ref(argument).cast_mut().cast())
            .collect();
        let [blocks, threads, shared] = shape;
        code!(self.cuLaunchKernel(
            kernel.cast(),
            blocks,
            1,
            1,
            threads,
            1,
            1,
            shared,
            stream,
            pointers.as_mut_ptr(),
            null_mut()
        ))
    }

    /// Launches one thread of one of [`POINTER_KERNELS`].
    #[track_caller]
    pub fn run(&self, name: &CStr, stream: CUstream, address: CUdeviceptr, value: u64) {
        self.succeeded(self.try_launch(self.kernel(name), stream, [1, 1, 0], &[address, value]));
    }

    pub fn reserve_id(&self) -> u32 {
        get!(self.cuLogicalEndpointIdReserve(_, 1))
    }

    pub fn is_ready(&self, id: u32) -> bool {
        let mut status = 0;
        ok!(self.cuLogicalEndpointQuery(id, 1, &mut status));
        status != 0
    }

    pub fn await_ready(&self, id: u32) {
        assert!((0..100).any(|_| self.is_ready(id)));
    }

    /// A ready endpoint with nothing bound.
    pub fn endpoint(&self, properties: CUlogicalEndpointProp) -> u32 {
        let id = self.reserve_id();
        ok!(self.cuLogicalEndpointCreate(id, &properties));
        self.await_ready(id);
        id
    }

    pub fn export(&self, id: u32) -> [u8; 64] {
        let mut handle = [0_u8; 64];
        ok!(self.cuLogicalEndpointExport(handle.as_mut_ptr().cast(), id, FABRIC));
        handle
    }

    /// Imports an endpoint, and does not wait for it.
    pub fn import(&self, handle: [u8; 64]) -> u32 {
        let id = self.reserve_id();
        ok!(self.cuLogicalEndpointImport(id, handle.as_ptr().cast(), FABRIC));
        id
    }
}

pub const FABRIC: CUlogicalEndpointIpcHandleType =
    CUlogicalEndpointIpcHandleType::CU_LOGICAL_ENDPOINT_IPC_HANDLE_TYPE_FABRIC;

pub fn on_gpu(gpu: i32) -> CUmemLocation {
    CUmemLocation {
        type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
        u: CUmemLocation_u { id: gpu },
    }
}

pub fn read_write(gpu: i32) -> CUmemAccessDesc {
    CUmemAccessDesc {
        location: on_gpu(gpu),
        flags: CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    }
}

pub fn pool_properties(gpu: i32) -> CUmemPoolProps {
    CUmemPoolProps {
        allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        location: on_gpu(gpu),
        ..Default::default()
    }
}

pub fn private(gpu: i32) -> CUmemAllocationProp {
    CUmemAllocationProp {
        type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        location: on_gpu(gpu),
        ..Default::default()
    }
}

pub fn shareable(gpu: i32) -> CUmemAllocationProp {
    CUmemAllocationProp {
        requestedHandleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_FABRIC,
        ..private(gpu)
    }
}

/// A shareable unicast endpoint.
pub fn unicast(gpu: i32, size: usize) -> CUlogicalEndpointProp {
    CUlogicalEndpointProp {
        type_: CUlogicalEndpointType::CU_LOGICAL_ENDPOINT_TYPE_UNICAST,
        u: CUlogicalEndpointProp_u {
            unicast: CUlogicalEndpointProp_u_unicast { device: gpu },
        },
        size: size as u64,
        ipcHandleTypes: FABRIC.0,
        flags: 0,
    }
}

pub fn as_pointer(address: CUdeviceptr) -> *mut c_void {
    ptr::without_provenance_mut(address as usize)
}
