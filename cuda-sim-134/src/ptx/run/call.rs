//! Calls and returns.
//!
//! Every routine runs in the same slots of its thread. A call sets the caller's aside, so no other
//! instruction needs to know of calls.

use std::ops::Range;
use std::sync::Arc;

use super::block::{Block, Step};
use super::rule::Rule;
use crate::ptx::instruction::{Callee, Register};
use crate::ptx::program::{Body, Function, Program, Routine, Signature};
use crate::ptx::{Bus, Fault, Param};

const MAX_DEPTH: usize = 256;
/// For a thread's frames and the registers of its callers, together.
const MAX_STACK_BYTES: usize = 512 << 10;

/// What a thread has beyond its kernel's registers and frame.
#[derive(Clone, Debug, Default)]
pub(super) struct Stack {
    callers: Vec<Caller>,
    saved: Vec<u64>,
    /// The local memory that follows the kernel's frame.
    pub(super) bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
struct Caller {
    resumes_at: u32,
    site: u32,
    /// The function that it has called, and the local address of that one's frame.
    callee: usize,
    callee_frame: usize,
    /// The lengths of [`Stack::saved`] and [`Stack::bytes`] before the call.
    saved: usize,
    bytes: usize,
}

impl Stack {
    /// The routine that is running, and the local address of its frame.
    fn current<'p>(&self, program: &'p Program) -> (&'p Routine, usize) {
        let called =
            self.callers
                .last()
                .and_then(|caller| match &program.functions[caller.callee].body {
                    Some(Body::Routine(routine)) => Some((routine, caller.callee_frame)),
                    _ => None,
                });
        called.unwrap_or((&program.main, 0))
    }
}

impl Block {
    pub(super) fn call(
        &mut self,
        thread: usize,
        callee: Callee,
        site: u32,
        bus: &mut dyn Bus,
    ) -> Result<Step, Fault> {
        let kernel = Arc::clone(&self.setup.kernel);
        let program = &kernel.program;
        let passed = &program.calls[site as usize];
        let callee = match callee {
            Callee::Function(number) => number as usize,
            Callee::Pointer(pointer) => {
                pointed_to(program, self.registers.get(thread, pointer), passed)?
            }
        };
        let function = &program.functions[callee];
        let stack = self.threads[thread].stack.get_or_insert_default();
        let (own, own_frame) = stack.current(program);
        let routine = match &function.body {
            Some(Body::Routine(routine)) => routine,
            Some(Body::Service(service)) => {
                return self.serve(thread, *service, passed, own_frame, bus);
            }
            None => unreachable!("a module that uses an undefined function does not load"),
        };
        if stack.callers.len() == MAX_DEPTH {
            return Err(Rule::StackOverflow.broken(format!(
                "the call of `{}` is nested more than {MAX_DEPTH} deep",
                function.name
            )));
        }
        let (saved, bytes) = (stack.saved.len(), stack.bytes.len());
        (stack.saved).extend_from_slice(&self.registers.of(thread)[..own.registers]);
        let frame = self.grow_stack(thread, routine.frame_bytes as u64, routine.frame_alignment)?;
        for (&from, &to) in passed.params.iter().zip(&function.signature.params) {
            self.copy_local(thread, within(own_frame, from), frame + to.offset)?;
        }
        let state = &mut self.threads[thread];
        state.stack.get_or_insert_default().callers.push(Caller {
            resumes_at: state.next,
            site,
            callee,
            callee_frame: frame,
            saved,
            bytes,
        });
        state.next = routine.entry;
        (self.registers).enter(thread, routine, frame, &self.setup, &mut self.rng);
        Ok(Step::Continue)
    }

    pub(super) fn return_to_caller(&mut self, thread: usize) -> Result<Step, Fault> {
        let kernel = Arc::clone(&self.setup.kernel);
        let program = &kernel.program;
        let stack = self.threads[thread].stack.get_or_insert_default();
        let Some(caller) = stack.callers.pop() else {
            unreachable!("only a call leads into a function");
        };
        let (routine, frame) = stack.current(program);
        self.registers.of_mut(thread)[..routine.registers]
            .copy_from_slice(&stack.saved[caller.saved..]);
        if let (Some(from), Some(to)) = (
            program.functions[caller.callee].signature.result,
            program.calls[caller.site as usize].result,
        ) {
            self.copy_local(thread, within(caller.callee_frame, from), frame + to.offset)?;
        }
        let state = &mut self.threads[thread];
        state.next = caller.resumes_at;
        let stack = state.stack.get_or_insert_default();
        stack.saved.truncate(caller.saved);
        stack.bytes.truncate(caller.bytes);
        Ok(Step::Continue)
    }

    /// Runs `alloca`, whose memory lasts until the routine returns.
    pub(super) fn allocate(
        &mut self,
        thread: usize,
        [d, size]: [Register; 2],
        alignment: u32,
    ) -> Result<Step, Fault> {
        let size = self.registers.get(thread, size);
        let address = self.grow_stack(thread, size, alignment as usize)?;
        self.registers.set(thread, d, address as u64);
        Ok(Step::Continue)
    }

    /// Adds garbage to the thread's local memory, and gives its address.
    fn grow_stack(&mut self, thread: usize, size: u64, alignment: usize) -> Result<usize, Fault> {
        let start = self.setup.kernel.program.main.frame_bytes;
        let stack = self.threads[thread].stack.get_or_insert_default();
        let old_len = stack.bytes.len();
        let address = (start + old_len).next_multiple_of(alignment);
        let needed = size.saturating_add((address + size_of_val(&*stack.saved)) as u64);
        if needed > MAX_STACK_BYTES as u64 {
            return Err(Rule::StackOverflow.broken(format!(
                "the thread needs {needed} bytes of stack, and the limit is {MAX_STACK_BYTES}"
            )));
        }
        stack.bytes.resize(address - start + size as usize, 0);
        self.rng.fill(&mut stack.bytes[old_len..]);
        Ok(address)
    }

    fn copy_local(&mut self, thread: usize, from: Range<usize>, to: usize) -> Result<(), Fault> {
        // The two may be in different buffers.
        let mut staging = [0; 64];
        for start in from.clone().step_by(staging.len()) {
            let len = staging.len().min(from.end - start);
            staging[..len].copy_from_slice(self.local_bytes(thread, start as u64, len)?);
            self.local_bytes(thread, (to + start - from.start) as u64, len)?
                .copy_from_slice(&staging[..len]);
        }
        Ok(())
    }
}

fn within(frame: usize, param: Param) -> Range<usize> {
    frame + param.offset..frame + param.offset + param.size
}

/// The number of the function at `address`, if a call may pass it these arguments.
fn pointed_to(program: &Program, address: u64, passed: &Signature) -> Result<usize, Fault> {
    let found = Function::number(address)
        .and_then(|number| Some((number, program.functions.get(number)?)))
        .filter(|(_, function)| function.is_pointed_to);
    match found {
        Some((number, function)) if function.signature.fits(passed) => Ok(number),
        Some((_, function)) => Err(Rule::CallTarget.broken(format!(
            "the call does not fit the parameters of `{}`",
            function.name
        ))),
        None => Err(Rule::CallTarget.broken(format!(
            "the call goes to {address:#x}, which is no function of the module"
        ))),
    }
}
