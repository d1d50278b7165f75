//! Arguments for a kernel that another library launches.

use super::{Arguments, Lowered};
use crate::context::Builtin;
use crate::error::{ErrorKind, Operation, Result};
use crate::profiling::mark;
use crate::stream::{Operand, StatusView, Stream, Submission};

/// The bytes of one kernel parameter, from [`Stream::lend_arguments`], and then zeros.
///
/// The driver reads only as many bytes as the kernel's parameter has. So a pointer to this is an entry
/// of `cuLaunchKernel`'s array, and cudarc's launch builder takes a reference to it as it is.
pub type RawArgument = [u64; 8];

impl Stream {
    /// Gives `launch` the bytes of each of `arguments`, in order, for another library to launch one
    /// kernel with on this stream.
    ///
    /// That kernel is then as one of [`launch`](Self::launch): the arguments outlive it, it gets their
    /// fences, its failure is the stream's, and a graph that captures it holds them. The bytes are good
    /// for that launch alone, and for a kernel that was built with this version's device header. As a
    /// programmatic dependent launch, it calls `cudaGridDependencySynchronize` before it uses them.
    ///
    /// ```text
    /// ours.lend_arguments((StreamStatus, &window), |raw| unsafe {
    ///     theirs.launch_builder(&function).arg(&raw[0]).arg(&raw[1]).arg(&tensor).launch(config)
    /// })??;
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::RawHandle`] for managed or pinned memory, and for a [`Value`](crate::Value) of more
    /// than 64 bytes. `launch` is then not called.
    #[doc(alias = "DeviceRepr")]
    pub fn lend_arguments<R>(
        &self,
        arguments: impl Arguments,
        launch: impl FnOnce(&[RawArgument]) -> R,
    ) -> Result<R> {
        mark!("lend_arguments");
        arguments.with(|arguments, _| {
            let mut raw = (arguments.iter())
                .map(|argument| self.check_and_copy(argument))
                .collect::<Result<Vec<_>>>()?;
            let loan = Loan {
                stream: self,
                arguments,
                has_status: arguments.iter().any(Lowered::is_status),
                fenced: arguments.iter().any(Lowered::needs_fences),
            };
            if loan.has_status {
                // A GPU that is too old for the library's kernels has no status in device memory.
                self.queue().state.kernels.get(Builtin::Restart)?;
            }
            // `launch` runs outside the stream's lock, so it may call anything. Until the stream has
            // numbered its kernel, no free may start that could wait behind that.
            let peer_waits = &self.device().driver().reaper().peer_waits;
            let _permit = (loan.has_status).then(|| peer_waits.permit_wait(self.queue()));

            if let Some(status) = loan.begin()? {
                let all = raw.iter_mut().zip(arguments);
                for (raw, _) in all.filter(|(_, argument)| argument.is_status()) {
                    copy_into(raw, bytemuck::bytes_of(&status));
                }
            }
            let unwinding = EndOnDrop(&loan);
            let outcome = launch(&raw);
            std::mem::forget(unwinding);
            loan.end().map(|()| outcome)
        })
    }

    fn check_and_copy(&self, argument: &Lowered<'_>) -> Result<RawArgument> {
        if let Some(region) = argument.region {
            self.check_lent(region)?;
        }
        if let Some(refusal) = argument.refusal {
            return Err(refusal.clone());
        }
        if let Some((_, device)) = argument.resources {
            self.device().check_same(Operation::Launch, device)?;
        }
        let (bytes, limit) = (argument.bytes().len(), size_of::<RawArgument>());
        if bytes > limit {
            let problem = format!(
                "an argument has {bytes} bytes, and a lent one at most {limit}; \
                 give it to the other library directly"
            );
            return Err(ErrorKind::RawHandle { problem }.into());
        }
        let mut raw = RawArgument::default();
        copy_into(&mut raw, argument.bytes());
        Ok(raw)
    }
}

fn copy_into(raw: &mut RawArgument, bytes: &[u8]) {
    bytemuck::bytes_of_mut(raw)[..bytes.len()].copy_from_slice(bytes);
}

/// The two operations of the stream that enclose the other library's launch.
struct Loan<'a> {
    stream: &'a Stream,
    arguments: &'a [Lowered<'a>],
    has_status: bool,
    fenced: bool,
}

impl Loan<'_> {
    /// Makes the fences that come before the kernel, and gives its status if it takes one.
    fn begin(&self) -> Result<Option<StatusView>> {
        let mut status = None;
        self.enqueue(|submission| {
            if self.has_status {
                status = Some(submission.statuses().0);
                submission.checkpoint_earlier_work()?;
            }
            if self.fenced {
                submission.acquire_from_fabric()?;
            }
            // The other library may get the stream's handle only now, so no release can be put off.
            submission.make_owed_release()
        })?;
        Ok(status)
    }

    /// Notes the kernel's use of the arguments, and releases what it wrote.
    fn end(&self) -> Result<()> {
        self.enqueue(|submission| {
            if self.has_status {
                submission.mark_fallible();
            }
            match self.fenced {
                true => submission.release_to_fabric(),
                false => Ok(()),
            }
        })
        .inspect_err(|_| self.stream.queue().keep_for_queued_work(self.operands()))
    }

    fn operands(&self) -> impl Iterator<Item = Operand<'_>> {
        self.arguments.iter().flat_map(Lowered::operands)
    }

    fn enqueue(&self, calls: impl FnOnce(&Submission<'_>) -> Result<()>) -> Result<()> {
        let operands = self.operands();
        let calls = |submission: &Submission<'_>| {
            submission.mark_unrepeatable();
            calls(submission)
        };
        match self.has_status {
            true => self.stream.enqueue_peer_wait(None, operands, calls),
            false => self.stream.queue().enqueue(operands, calls),
        }
    }
}

/// Ends a loan whose closure has panicked, perhaps after its launch.
struct EndOnDrop<'a>(&'a Loan<'a>);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        let _ = self.0.end();
    }
}
