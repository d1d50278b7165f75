//! The modules of `cuda-134-collectives`, whose every fence, submit and wait is the device header's.
//!
//! Those of `send_packets` are taken out one at a time, and none may survive. The rest are inlined
//! copies of a few, which the cases of the header and of the library's waits take out singly. So here
//! all of a kernel's copies of one instruction go together.
//!
//! The `fabric::fabric` pair of `send_packets` is left in. The simulator asks for no fence before a packet
//! is replaced if it has seen that packet read, as it does in one process. `tests/launcher/real` needs them.

use std::mem::ManuallyDrop;
use std::thread;
use std::time::Duration;

use cuda_134::sim::{Machine, Simulator};
use cuda_134::{Driver, Result, Team, Threads, Transport};
use cuda_134_collectives::{Collectives, CollectivesBuilder, Sum};

use crate::cases::Case;
use crate::{Mutant, header, mutants, only_the_listed_of};

const FABRIC: &str = include_str!("../../cuda-134-collectives/kernels/ptx/fabric.ptx");
const MAPPED: &str = include_str!("../../cuda-134-collectives/kernels/ptx/mapped.ptx");
const SWITCH: &str = include_str!("../../cuda-134-collectives/kernels/ptx/switch.ptx");

type Settings = fn(CollectivesBuilder) -> CollectivesBuilder;

/// The instruction without its operands.
fn opcode<'a>(mutant: &Mutant<'a>) -> &'a str {
    match mutant.instruction.starts_with("mbarrier") {
        true => mutant.instruction.split(' ').next().unwrap(),
        false => mutant.instruction,
    }
}

/// Each kernel starts with `send_packets`, which ends in its one wait.
fn packets_and_the_rest(ptx: &str) -> [Vec<Mutant<'_>>; 2] {
    let known = [mutants(header::FABRIC), mutants(crate::MAPPED)];
    let known: Vec<_> = known.iter().flatten().map(opcode).collect();
    let (mut packets, mut rest) = (Vec::<Mutant>::new(), Vec::<Mutant>::new());
    for mutant in mutants(ptx) {
        let (kernel, own) = (mutant.kernel, opcode(&mutant));
        assert!(known.contains(&own), "no other test takes out {own}");
        let is_its_wait = |m: &Mutant| m.kernel == kernel && m.instruction.starts_with("mbarrier");
        let is_of_packets = ptx.contains("fabric.") && !packets.iter().any(is_its_wait);
        if own.contains("fabric::fabric") && (is_of_packets || kernel == "collective_one_hop") {
            continue;
        }
        if is_of_packets {
            packets.push(mutant);
        } else if let Some(first) = rest
            .iter_mut()
            .find(|m| (m.kernel, opcode(m)) == (kernel, own))
        {
            first.copies.push(mutant.line);
        } else {
            rest.push(mutant);
        }
    }
    [packets, rest]
}

fn check(module: &str, ptx: &str, cases: &[Case]) {
    let [packets, rest] = packets_and_the_rest(ptx);
    only_the_listed_of(&rest, module, ptx, cases);
    for mutant in packets {
        let (line, instruction) = (mutant.line + 1, mutant.instruction);
        assert!(
            mutant.is_noticed(ptx, cases),
            "nothing notices the loss of {module}:{line}: {instruction}"
        );
    }
}

/// Two ranks sum their vectors three times, so that each mailbox and slot is used again.
fn all_reduce(simulator: &Simulator, driver: &Driver, settings: Settings) -> Result<bool> {
    let join = |rank: usize, bootstrap| -> Result<_> {
        let device = driver.device(rank)?;
        let (team, stream) = (Team::new(&device, bootstrap)?, device.stream()?);
        let collectives = settings(Collectives::builder(&team, 64)).build()?;
        let data = stream.upload(&[rank as f32 + 1.0; 8])?;
        stream.set_deadline(Duration::from_secs(60));
        stream.synchronize()?;
        Ok((collectives, data, stream, team))
    };
    let ranks = thread::scope(|scope| {
        let start = |(rank, bootstrap)| scope.spawn(move || join(rank, bootstrap));
        let threads: Vec<_> = Threads::group(2)
            .into_iter()
            .enumerate()
            .map(start)
            .collect();
        let ranks = threads.into_iter().map(|thread| thread.join().unwrap());
        ranks.collect::<Result<Vec<_>>>()
    })?;
    // When one rank breaks a rule the other goes on waiting for it, and a drop would wait for that.
    let ranks = ManuallyDrop::new(ranks);
    for (collectives, data, stream, _) in ranks.iter() {
        (0..3).try_for_each(|_| collectives.all_reduce(stream, Sum, data, data))?;
    }
    let mut is_right = true;
    for (_, data, stream, _) in ranks.iter() {
        while !stream.poll()? {
            if !simulator.violations().is_empty() {
                return Ok(false);
            }
        }
        is_right &= stream.download(data)? == [12.0; 8];
    }
    Ok(is_right)
}

fn case(kernel: &str, machine: Machine, settings: Settings) -> Case {
    Case::new(kernel, machine.gpus(2), move |simulator, driver| {
        all_reduce(simulator, &driver, settings)
    })
}

const BULK: Settings = |builder| builder.one_hop_up_to(0);
const IN_SWITCH: Settings = |builder| BULK(builder).sums_in_switch(true);

#[test]
fn the_fabric_module_needs_each_fence_submit_and_wait() {
    let uncounted = Machine::gb200().counted_ops(false);
    let cases = [
        case("collective_one_hop", Machine::gb200(), |builder| builder),
        case("collective_bulk", uncounted, BULK),
        case("collective_bulk", Machine::gb200(), BULK),
        case("collective_bulk", Machine::gb200(), |builder| {
            BULK(builder).transport(Transport::Mapped)
        }),
    ];
    check("collectives_fabric", FABRIC, &cases);
}

#[test]
fn the_mapped_module_needs_each_fence() {
    let cases = [case("collective_bulk", Machine::gh200(), BULK)];
    check("collectives_mapped", MAPPED, &cases);
}

#[test]
fn the_module_for_sums_in_the_switch_needs_each_fence_submit_and_wait() {
    let cases = [case("collective_in_switch", Machine::gb200(), IN_SWITCH)];
    check("collectives_switch", SWITCH, &cases);
}
