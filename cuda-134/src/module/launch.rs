//! The shape of a launch, and the launch itself.

use std::ptr;

use super::{Arguments, Kernel, Lowered};
use crate::context::Builtin;
use crate::error::{Code, Operation, Result};
use crate::profiling::mark;
use crate::stream::{OldStatusView, Stream, Submission, Unreplayable};

/// The size of a grid or a block: from a `u32`, or from an array of two or three.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim3([u32; 3]);

impl From<u32> for Dim3 {
    fn from(x: u32) -> Self {
        Self([x, 1, 1])
    }
}

impl From<[u32; 2]> for Dim3 {
    fn from([x, y]: [u32; 2]) -> Self {
        Self([x, y, 1])
    }
}

impl From<[u32; 3]> for Dim3 {
    fn from(size: [u32; 3]) -> Self {
        Self(size)
    }
}

/// The grid, the block and the dynamic shared memory of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct LaunchConfig {
    grid: [u32; 3],
    block: [u32; 3],
    shared_memory: u32,
    is_cooperative: bool,
}

impl LaunchConfig {
    /// A grid of blocks, each of so many threads. An empty grid launches nothing.
    pub fn new(grid: impl Into<Dim3>, block: impl Into<Dim3>) -> Self {
        Self {
            grid: grid.into().0,
            block: block.into().0,
            shared_memory: 0,
            is_cooperative: false,
        }
    }

    /// Enough blocks of `threads` threads to give each of `items` a thread.
    pub fn for_items(items: usize, threads: u32) -> Self {
        // Too many blocks for a `u32` are too many for a grid, which the launch will say.
        let blocks = items.div_ceil(threads.max(1) as usize);
        Self::new(u32::try_from(blocks).unwrap_or(u32::MAX), threads)
    }

    /// Gives each block this many bytes of dynamic shared memory.
    pub fn shared_memory(mut self, bytes: u32) -> Self {
        self.shared_memory = bytes;
        self
    }

    /// Makes all of the grid's blocks resident together, so that they may wait for each other, as
    /// `cooperative_groups::this_grid().sync()` does.
    ///
    /// The launch fails with [`ErrorKind::Launch`](crate::ErrorKind::Launch) if the grid has more than
    /// [`Stream::max_resident_blocks`], and leaves a capture open.
    #[doc(alias = "cuLaunchCooperativeKernel")]
    pub fn cooperative(mut self) -> Self {
        self.is_cooperative = true;
        self
    }

    fn check(&self, kernel: &Kernel) -> Result<(), String> {
        let Self {
            grid,
            block,
            shared_memory,
            ..
        } = *self;
        let threads = volume(block);
        let capabilities = kernel.device().capabilities();
        let exceeds = |size: [u32; 3], limit: [u32; 3]| (0..3).any(|axis| size[axis] > limit[axis]);
        if threads == 0 || threads > kernel.max_threads().into() {
            let limit = kernel.max_threads();
            Err(format!(
                "a block of {block:?} has {threads} threads, and it takes 1 to {limit}"
            ))
        } else if exceeds(block, capabilities.max_block) {
            Err(format!(
                "a block of {block:?} is past the limit of {:?}",
                capabilities.max_block
            ))
        } else if exceeds(grid, capabilities.max_grid) {
            Err(format!(
                "a grid of {grid:?} is past the limit of {:?}",
                capabilities.max_grid
            ))
        } else if shared_memory > kernel.max_shared_memory() {
            let limit = kernel.max_shared_memory();
            Err(format!(
                "{shared_memory} bytes of dynamic shared memory are past its limit of {limit}"
            ))
        } else {
            Ok(())
        }
    }
}

fn volume(size: [u32; 3]) -> u128 {
    size.into_iter().map(u128::from).product()
}

fn check_sizes(parameters: &[usize], arguments: &[Lowered<'_>]) -> Result<(), String> {
    if parameters.len() != arguments.len() {
        let (takes, given) = (parameters.len(), arguments.len());
        return Err(format!("it takes {takes} arguments, and was given {given}"));
    }
    for (index, (&takes, argument)) in parameters.iter().zip(arguments).enumerate() {
        let given = argument.bytes().len();
        if takes != given && Some(takes) != argument.old_size {
            return Err(format!(
                "argument {index} (counting from 0) has {given} bytes, and it takes {takes} there"
            ));
        }
    }
    Ok(())
}

impl Stream {
    /// The most blocks that a [cooperative](LaunchConfig::cooperative) launch of `kernel` can have on
    /// this stream, each of this size and with this many bytes of dynamic shared memory. The stream of
    /// a green context or a locality domain counts only its own SMs.
    ///
    /// ```no_run
    /// # use cuda_134::{DeviceBuffer, Kernel, LaunchConfig, Stream};
    /// # fn run(stream: Stream, kernel: Kernel, data: DeviceBuffer<f32>) -> cuda_134::Result<()> {
    /// let blocks = stream.max_resident_blocks(&kernel, 256, 0)?;
    /// let config = LaunchConfig::new(blocks, 256).cooperative();
    /// // SAFETY: the kernel takes an array and its length, and loops over it with any grid.
    /// unsafe { stream.launch(&kernel, config, (&data, data.len())) }
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Launch`](crate::ErrorKind::Launch) if the kernel cannot have such a block, and
    /// [`ErrorKind::WrongDevice`](crate::ErrorKind::WrongDevice) if it is another GPU's.
    #[doc(alias = "cuOccupancyMaxActiveBlocksPerMultiprocessor")]
    pub fn max_resident_blocks(
        &self,
        kernel: &Kernel,
        block: impl Into<Dim3>,
        shared_memory: u32,
    ) -> Result<u32> {
        self.device()
            .check_same(Operation::Launch, kernel.device())?;
        let config = LaunchConfig::new(1, block).shared_memory(shared_memory);
        (config.check(kernel)).map_err(|problem| kernel.refusal(problem))?;
        let each = kernel.blocks_per_multiprocessor(volume(config.block) as u32, shared_memory)?;
        Ok(each.saturating_mul(self.queue().context().multiprocessors))
    }

    /// Refuses a cooperative grid that cannot be resident. The driver's own refusal has no numbers,
    /// and may spoil a capture. `config` has passed its check.
    fn check_residency(&self, kernel: &Kernel, config: LaunchConfig) -> Result<()> {
        let (blocks, threads) = (volume(config.grid), volume(config.block) as u32);
        let (shared, sms) = (config.shared_memory, self.queue().context().multiprocessors);
        // An SM has room for one block of any size that has passed the check.
        if blocks <= sms.into() {
            return Ok(());
        }
        let each = kernel.blocks_per_multiprocessor(threads, shared)?;
        let most = u128::from(each) * u128::from(sms);
        if blocks <= most {
            return Ok(());
        }
        Err(kernel.refusal(format!(
            "a cooperative grid has {blocks} blocks, and only {most} can be resident: {each} on each \
             of the stream's {sms} SMs, with {threads} threads and {shared} bytes of dynamic shared \
             memory; size it by `Stream::max_resident_blocks`"
        )))
    }

    /// Queues a custom kernel. The [`Module`](crate::Module) has an example.
    ///
    /// The number and sizes of the arguments, the launch's limits, and each buffer's GPU are checked
    /// first. The kernel and the buffers are kept alive until it has finished. Memory of an endpoint
    /// gets its proxy fences, from the neighbouring waits and transfers or else from one-thread kernels.
    ///
    /// # Safety
    ///
    /// The kernel has no undefined behaviour with this configuration and these arguments: they have
    /// the types that it expects, and it stays within each buffer. It touches nothing else, except
    /// memory that the caller keeps valid and unreferenced until it has finished.
    #[doc(alias = "cuLaunchKernel")]
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        config: LaunchConfig,
        arguments: impl Arguments,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the launch, and the pointers are to the arguments' bytes.
        arguments.with(|arguments, pointers| unsafe {
            self.launch_lowered(kernel, config, arguments, pointers)
        })
    }

    /// # Safety
    ///
    /// As for [`launch`](Self::launch). Each pointer is to the bytes of its argument.
    unsafe fn launch_lowered(
        &self,
        kernel: &Kernel,
        config: LaunchConfig,
        arguments: &[Lowered<'_>],
        pointers: &mut [*const u8],
    ) -> Result<()> {
        mark!("launch {}", kernel.name());
        let regions = arguments.iter().filter_map(|argument| argument.region);
        let resources = arguments.iter().filter_map(|argument| argument.resources);
        self.device()
            .check_same(Operation::Launch, kernel.device())?;
        for region in regions {
            region.check_reach(Operation::Launch, self.device())?;
        }
        if let Some(refusal) = arguments.iter().find_map(|argument| argument.refusal) {
            return Err(refusal.clone());
        }
        for (_, device) in resources {
            self.device().check_same(Operation::Launch, device)?;
        }
        check_sizes(&kernel.parameters, arguments)
            .and_then(|()| config.check(kernel))
            .map_err(|problem| kernel.refusal(problem))?;
        if config.grid.contains(&0) {
            return Ok(());
        }
        if config.is_cooperative {
            self.check_residency(kernel, config)?;
        }

        let has_status = arguments.iter().any(Lowered::is_status);
        if has_status {
            // A GPU that is too old for the library's kernels has no status in device memory.
            self.queue().state.kernels.get(Builtin::Restart)?;
        }
        let fenced = arguments.iter().any(Lowered::needs_fences);
        let module = kernel.module.0.tracked.read();
        let operands = (arguments.iter().flat_map(Lowered::operands)).chain([module]);
        let launch = |submission: &Submission<'_>| {
            submission.mark_unrepeatable();
            let statuses = has_status.then(|| submission.statuses());
            let mut old_status = None;
            if let Some((status, old)) = &statuses {
                if !arguments.iter().any(Lowered::reports_start) {
                    submission.checkpoint_earlier_work()?;
                }
                for index in (0..arguments.len()).filter(|&index| arguments[index].is_status()) {
                    pointers[index] = match kernel.parameters[index] == size_of::<OldStatusView>() {
                        true => ptr::from_ref(*old_status.insert(old)).cast(),
                        false => ptr::from_ref(status).cast(),
                    };
                }
            }
            if fenced {
                submission.acquire_from_fabric()?;
            }
            // Otherwise the device header makes its own, before a signal or a multicast operation.
            if arguments.iter().any(|argument| argument.needs_release) {
                submission.make_owed_release()?;
            } else if arguments
                .iter()
                .any(|argument| argument.resources.is_some())
            {
                submission.release_fabric_copies()?;
            }
            // SAFETY: the caller vouches for the kernel, and there is a pointer of the right size for
            // each parameter.
            unsafe { submission.launch_custom(kernel, config, pointers) }?;
            let followed = old_status.map_or(Ok(()), |_| submission.follow_old_header());
            if fenced {
                submission.release_to_fabric()?;
            }
            followed
        };
        let is_old = |(argument, &size): (&Lowered<'_>, &usize)| {
            argument.is_status() && size == size_of::<OldStatusView>()
        };
        let unreplayable = (arguments.iter().zip(&kernel.parameters).any(is_old))
            .then_some(&Unreplayable::OLD_HEADER);
        // Only a kernel that has the status can wait for a peer, or fail the stream.
        match has_status {
            true => self.enqueue_peer_wait(unreplayable, operands, launch),
            false => self.queue().enqueue(operands, launch),
        }
    }
}

impl Submission<'_> {
    /// # Safety
    ///
    /// As for [`Stream::launch`]. There is a pointer of the right size for each parameter.
    unsafe fn launch_custom(
        &self,
        kernel: &Kernel,
        config: LaunchConfig,
        pointers: &[*const u8],
    ) -> Result<()> {
        let ([x, y, z], [w, h, d]) = (config.grid, config.block);
        let (raw, shared) = (kernel.raw.0.cast(), config.shared_memory);
        let (values, extra) = (pointers.as_ptr().cast_mut().cast(), ptr::null_mut());
        // SAFETY: the caller vouches for it, and the driver only reads the arguments.
        let launched = self.call_launch(|cuda, stream| unsafe {
            if config.is_cooperative {
                cuda.cuLaunchCooperativeKernel(raw, x, y, z, w, h, d, shared, stream, values)
            } else {
                cuda.cuLaunchKernel(raw, x, y, z, w, h, d, shared, stream, values, extra)
            }
        });
        launched.map_err(|error| match error.is(Code::COOPERATIVE_TOO_LARGE) {
            true => kernel.refusal(format!(
                "the driver cannot make {} blocks resident together; MPS may have limited this \
                 process to fewer SMs than it reports",
                volume(config.grid)
            )),
            false => error,
        })
    }
}
