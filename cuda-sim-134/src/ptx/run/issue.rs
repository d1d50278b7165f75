//! The instructions that start, submit and wait for bulk copies and fabric operations.

use super::WARP_SIZE;
use super::block::{Block, Step};
use super::rule::Rule;
use super::shared::{CELL, Use};
use super::transfer::{COUNTER_BYTES, Completion, Plan, Transfer};
use crate::ptx::instruction::{Action, Atom, Issue, Layout, Remote};
use crate::ptx::math::Pull;
use crate::ptx::{Access, Bus, Fault, Place};

const COUNTER_ALIGNMENT: u64 = 256;
/// How many transfers a block may leave without waiting for them. One phase has no room for more.
const MAX_UNSEEN: usize = 1 << 20;

impl Block {
    pub(super) fn issue(
        &mut self,
        thread: usize,
        issue: &Issue,
        bus: &mut dyn Bus,
    ) -> Result<Step, Fault> {
        let len = self.registers.word(thread, issue.size) as usize;
        let (_, shared_address) = issue.shared.resolve(self.registers.of(thread));
        let (mut remote, counter) = self.remote_places(thread, issue.remote, len)?;
        let input = match (issue.action, issue.input) {
            (Action::Atomic(atom), Some(source)) => Some(Box::new(self.atom_input(
                thread,
                atom,
                source,
                &mut remote,
            )?)),
            _ => None,
        };
        let is_fabric = matches!(remote, Place::Fabric { .. });
        check_shape(len, shared_address, remote)?;
        let completion = self.completion(thread, issue, len, is_fabric)?;
        if len == 0 {
            return Ok(Step::Continue);
        }

        let (access, usage) = match issue.action {
            Action::Read | Action::Pull(_) => (Access::Read, Use::Write),
            Action::Write => (Access::Write, Use::Read),
            Action::Reduce(_) => (Access::Update, Use::Read),
            Action::Atomic(_) => (Access::Update, Use::Write),
        };
        let shared = self.shared_range(shared_address, len, usage)?;
        bus.check(remote, len, access)?;
        if let Some(counter) = counter {
            bus.check(counter, COUNTER_BYTES, Access::Count)?;
        }
        if self.transfers.landed.len() >= MAX_UNSEEN {
            return Err(Rule::TransferLimit.broken(format!(
                "the block has issued {MAX_UNSEEN} transfers that it has not waited for"
            )));
        }

        let mut action = issue.action;
        if let Action::Reduce(reduction)
        | Action::Atomic(Atom::Reduce(reduction))
        | Action::Pull(Pull { reduction, .. }) = &mut action
        {
            // The documents do not say whether the fabric flushes subnormals, so the seed does.
            reduction.flush &= !is_fabric || self.setup.launch.seed.is_multiple_of(2);
        }
        let error = if is_fabric { bus.link_error() } else { None };
        self.shared.claim(&shared, usage);
        if let Some(range) = input.as_ref().and_then(|input| input.held.as_ref()) {
            self.shared.claim(range, Use::Read);
        }
        let mut transfer = Transfer {
            origin: self.blame,
            action,
            shared,
            remote,
            counter,
            byte_mask: match &input {
                Some(input) => input.byte_mask(),
                None => self.registers.get(thread, issue.byte_mask) as u16,
            },
            input,
            completion,
            submitted: !is_fabric,
            submit_group: None,
            plan: Plan::draw(len, error, &mut self.rng),
            buffer: None,
            phase: 0,
            trace: None,
        };
        transfer.trace = self.order_transfer(&transfer, bus)?;
        self.transfers.moving.push(transfer);
        match action {
            Action::Pull(_) => self.warps[thread / WARP_SIZE].unsubmitted += 1,
            _ => self.threads[thread].unsubmitted += usize::from(is_fabric),
        }
        if let Completion::Barrier { address, units } = completion {
            let barrier = self.mbarriers.get(address)?;
            barrier.owed += units;
            barrier.unsubmitted += usize::from(is_fabric);
            self.settle(address)?;
        }
        self.acted(thread);
        Ok(self.yield_if_crowded())
    }

    /// Where the data is, and the counter if there is one.
    fn remote_places(
        &self,
        thread: usize,
        remote: Remote,
        len: usize,
    ) -> Result<(Place, Option<Place>), Fault> {
        let (id, offset, counter, multimem) = match remote {
            Remote::Global(address) => {
                return Ok((
                    Place::Global(address.resolve(self.registers.of(thread)).1),
                    None,
                ));
            }
            Remote::Fabric {
                id,
                offset,
                counter,
                multimem,
            } => (id, offset, counter, multimem),
        };
        let place = |offset| Place::Fabric {
            id: self.registers.word(thread, id),
            offset,
            multimem,
        };
        let offset = self.registers.get(thread, offset);
        let counter = counter.map(|counter| self.registers.get(thread, counter));
        if let Some(counter) = counter {
            if !counter.is_multiple_of(COUNTER_ALIGNMENT) {
                return Err(Rule::FabricCounterAlignment.broken(format!(
                    "the counter's offset {counter} is not a multiple of {COUNTER_ALIGNMENT}"
                )));
            }
            if counter < offset.saturating_add(len as u64)
                && offset < counter + COUNTER_BYTES as u64
            {
                return Err(Rule::FabricCounterOverlap.broken(format!(
                    "the counter at offset {counter} is inside the {len} bytes at offset {offset}"
                )));
            }
        }
        Ok((place(offset), counter.map(place)))
    }

    fn completion(
        &mut self,
        thread: usize,
        issue: &Issue,
        len: usize,
        is_fabric: bool,
    ) -> Result<Completion, Fault> {
        let Some(barrier) = issue.barrier else {
            return Ok(Completion::Group(self.threads[thread].groups));
        };
        let address = self.mbarrier_address(thread, barrier)?;
        if self.mbarriers.get(address)?.layout == Layout::V0 && is_fabric {
            return Err(Rule::FabricBarrierLayout.broken(format!(
                "the mbarrier at shared address {address} was not initialised with `.layout::v1`"
            )));
        }
        let units = match issue.action {
            Action::Read | Action::Pull(_) => len,
            Action::Write | Action::Reduce(_) | Action::Atomic(_) => len / CELL,
        };
        Ok(Completion::Barrier {
            address,
            units: units as i64,
        })
    }

    fn yield_if_crowded(&self) -> Step {
        if self.transfers.are_crowded() {
            Step::Yield
        } else {
            Step::Continue
        }
    }

    pub(super) fn submit(
        &mut self,
        thread: usize,
        fetches_only: bool,
        commits: bool,
    ) -> Result<Step, Fault> {
        let group = commits.then_some(self.threads[thread].submit_groups);
        self.threads[thread].submit_groups += u64::from(commits);
        let own = &mut self.threads[thread].unsubmitted;
        let warps = &mut self.warps[thread / WARP_SIZE].unsubmitted;
        for transfer in self
            .transfers
            .moving
            .iter_mut()
            .chain(self.transfers.landed.iter_mut().rev())
        {
            if *own + *warps == 0 {
                break;
            }
            let is_covered = transfer.was_issued_by(thread)
                && (!fetches_only || matches!(transfer.action, Action::Read | Action::Pull(_)));
            if let Some(address) = transfer
                .barrier()
                .filter(|_| is_covered && !transfer.submitted)
            {
                (transfer.submitted, transfer.submit_group) = (true, group);
                if transfer.is_collective() {
                    *warps -= 1;
                } else {
                    *own -= 1;
                }
                self.mbarriers.get(address)?.unsubmitted -= 1;
            }
        }
        Ok(Step::Continue)
    }

    pub(super) fn wait_fabric_reads(&mut self, thread: usize, newest_left: Option<u32>) -> Step {
        let groups = self.threads[thread].submit_groups;
        let is_covered = |transfer: &Transfer| {
            let is_old_enough = match (transfer.submit_group, newest_left) {
                (Some(group), Some(left)) => group + u64::from(left) < groups,
                (Some(_), None) => false,
                // NVIDIA says that a count covers only groups, but NVSHMEM waits with 0 after a
                // plain submit.
                (None, left) => left.unwrap_or(0) == 0,
            };
            transfer.origin.thread == thread && transfer.submitted && is_old_enough
        };
        for transfer in self
            .transfers
            .moving
            .iter_mut()
            .chain(&mut self.transfers.landed)
        {
            if is_covered(transfer)
                && let Some(input) = &mut transfer.input
            {
                input.release(&mut self.shared);
            }
        }
        self.finish_reads(|transfer| {
            is_covered(transfer) && transfer.is_fabric() && transfer.usage() == Use::Read
        })
    }

    pub(super) fn wait_group(&mut self, thread: usize, newest_left: u32, reads_only: bool) -> Step {
        let end = self.threads[thread]
            .groups
            .saturating_sub(newest_left.into());
        let is_covered = |transfer: &Transfer| {
            transfer.origin.thread == thread
                && matches!(transfer.completion, Completion::Group(group) if group < end)
        };
        if !reads_only && self.transfers.moving.iter().any(is_covered) {
            self.threads[thread].waits_for_group = true;
            return self.retry_later(thread);
        }
        if !reads_only {
            self.order_stored(thread, end);
        }
        self.finish_reads(is_covered)
    }

    /// Makes the covered transfers read their sources now. Their data lands no sooner for it.
    fn finish_reads(&mut self, is_covered: impl Fn(&Transfer) -> bool) -> Step {
        let transfers = &mut self.transfers;
        for transfer in &mut transfers.moving {
            if transfer.buffer.is_none() && is_covered(transfer) {
                let mut buffer = transfers.spare_buffers.pop().unwrap_or_default();
                buffer.clear();
                buffer.extend_from_slice(&self.shared.bytes[transfer.shared.clone()]);
                transfers.buffered_bytes += buffer.len();
                transfer.buffer = Some(buffer);
                self.shared.release(&transfer.shared, Use::Read);
            }
        }
        self.retire(is_covered);
        self.yield_if_crowded()
    }

    /// Frees the shared memory of the transfers that completed on a barrier before `phase`.
    pub(super) fn retire_seen(&mut self, barrier: u64, phase: u64) {
        self.retire(|transfer| transfer.barrier() == Some(barrier) && transfer.phase < phase);
    }

    fn retire(&mut self, is_covered: impl Fn(&Transfer) -> bool) {
        for transfer in self
            .transfers
            .landed
            .extract_if(.., |transfer| is_covered(transfer))
        {
            self.shared.release(&transfer.shared, transfer.usage());
            if let Some(mut input) = transfer.input {
                input.release(&mut self.shared);
            }
        }
    }

    /// Checks an exiting thread, whose operations no other thread can submit. The last lane of a
    /// warp also answers for the warp's.
    pub(super) fn check_all_submitted(&mut self, thread: usize) -> Result<(), Fault> {
        let warp = self.warps[thread / WARP_SIZE];
        let strands_pull = warp.unsubmitted > 0 && warp.live.is_power_of_two();
        if self.threads[thread].unsubmitted == 0 && !strands_pull {
            return Ok(());
        }
        let own = self.transfers.all().find(|transfer| {
            transfer.was_issued_by(thread)
                && !transfer.submitted
                && transfer.is_collective() == strands_pull
        });
        own.map_or(Ok(()), |transfer| {
            self.blame = transfer.origin;
            Err(Rule::FabricNotSubmitted
                .broken(format!("the thread exits without submitting {transfer}")))
        })
    }

    /// Checks an exiting block. Only a bulk store that has read its source may still be on its way.
    pub(super) fn check_none_in_flight(&mut self) -> Result<(), Fault> {
        let needs_block =
            |transfer: &&Transfer| transfer.buffer.is_none() || transfer.barrier().is_some();
        let (origin, name) = match (
            self.transfers.all().find(needs_block),
            self.mbarriers.unseen_transfer(),
        ) {
            (Some(transfer), _) => (transfer.origin, transfer.to_string()),
            (None, Some(origin)) => (origin, "this operation".to_owned()),
            (None, None) => return Ok(()),
        };
        self.blame = origin;
        Err(Rule::ExitInFlight.broken(format!(
            "the block exits before any wait has shown that {name} is complete"
        )))
    }
}

fn check_shape(len: usize, shared_address: u64, remote: Place) -> Result<(), Fault> {
    if !len.is_multiple_of(CELL) {
        return Err(
            Rule::TransferSize.broken(format!("the size {len} is not a multiple of {CELL}"))
        );
    }
    let remote_start = match remote {
        Place::Fabric { .. } if len == 0 => {
            return Err(Rule::FabricSizeZero
                .broken("a fabric operation of 0 bytes has no documented meaning"));
        }
        Place::Fabric { offset, .. } => ("endpoint offset", offset),
        Place::Global(address) => ("global address", address),
    };
    for (name, start) in [("shared address", shared_address), remote_start] {
        if !start.is_multiple_of(CELL as u64) {
            return Err(Rule::TransferAlignment
                .broken(format!("the {name} {start:#x} is not a multiple of {CELL}")));
        }
    }
    Ok(())
}
