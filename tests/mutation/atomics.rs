//! Programs in which a remote atomic stands between earlier writes and later reads, in each proxy.

use cuda_134::atomic::Counter;
use cuda_134::sim::Machine;
use cuda_134::{Driver, Endpoint, Result, Transport};

use crate::cases::{Case, read, write_and_only_release};

const BEFORE: [i32; 4] = [7, 0, 0, 0];

/// How the counter and the place for its old value were last written.
#[derive(Clone, Copy, PartialEq)]
enum Earlier {
    /// By a copy on the atomic's stream, which still owes the release.
    Copy,
    Upload,
    Put,
    /// Over the fabric, by a kernel that leaves the acquire to the reader.
    Release,
}

fn fetch_add(driver: &Driver, transport: Transport, earlier: Earlier) -> Result<bool> {
    let (a, b) = (driver.device(0)?, driver.device(1)?);
    let (stream, other) = (a.stream()?, b.stream()?);
    let (owner, visitor) = match earlier {
        Earlier::Copy => (&stream, &other),
        _ => (&other, &stream),
    };
    let (counter, old) = (
        Endpoint::<i32>::new(owner.device(), 4)?,
        Endpoint::new(&a, 4)?,
    );
    let address = owner.lend(counter.local(), |address| address)?;
    let ends = [
        (&counter, owner, visitor, counter.connect(visitor.device())?),
        (&old, &stream, &other, old.connect(&b)?),
    ];
    let (peer, data) = (
        counter.connect_with(&a, transport)?,
        stream.upload(&BEFORE)?,
    );
    for (end, own, far, peer) in &ends {
        match earlier {
            Earlier::Copy => own.copy(&data, end.local())?,
            Earlier::Upload | Earlier::Release => own.upload_into(&BEFORE, end.local())?,
            Earlier::Put => {
                far.put(&far.upload(&BEFORE)?, peer)?;
                far.synchronize()?;
            }
        }
    }
    for (_, _, far, peer) in ends.iter().filter(|_| earlier == Earlier::Release) {
        write_and_only_release(far, &BEFORE, peer)?;
    }

    let counters = peer.slice(..)?.cast::<Counter<i32>>()?;
    stream.fetch_add(counters.counter(0)?, 2, old.local().slice(..1)?)?;
    stream.synchronize()?;
    if earlier == Earlier::Upload {
        read(owner, address, 0)?;
        owner.synchronize()?;
    }
    let mut found = Vec::new();
    for (_, _, far, peer) in &ends {
        let fetched = far.device().alloc(1)?;
        far.get(peer.slice(..1)?, &fetched)?;
        found.extend(far.download(&fetched)?);
    }
    Ok(found == [9, 7] && owner.download(counter.local())?[0] == 9)
}

/// A put, an atomic and a get, with no access by pointer whose fences could stand in for theirs.
fn only_over_the_fabric(driver: &Driver) -> Result<bool> {
    let gpu = driver.device(0)?;
    let peer = Endpoint::<Counter<i32>>::new(&driver.device(1)?, 1)?.connect(&gpu)?;
    let (stream, old) = (gpu.stream()?, gpu.alloc(1)?);
    let data = stream.upload(&[Counter::new(7)])?;
    stream.put(&data, &peer)?;
    stream.fetch_add(peer.counter(0)?, 2, &old)?;
    stream.get(&peer, &data)?;
    Ok(stream.download(&data)? == [Counter::new(9)] && stream.download(&old)? == [7])
}

/// The cases of the kernel for `transport`, on a GPU with the fabric or without.
pub fn cases(transport: Transport, has_fabric: bool) -> Vec<Case> {
    let kernel = match transport {
        Transport::Fabric => "fabric_fetch",
        _ => "pointer_fetch",
    };
    let (machine, all): (_, &[_]) = match has_fabric {
        true => (
            Machine::gb200().owner_access(true),
            &[
                Earlier::Copy,
                Earlier::Upload,
                Earlier::Put,
                Earlier::Release,
            ],
        ),
        false => (Machine::gh200(), &[Earlier::Copy]),
    };
    let case = |&earlier: &Earlier| {
        Case::new(kernel, machine.clone().gpus(2), move |_, driver| {
            fetch_add(&driver, transport, earlier)
        })
    };
    let mut cases: Vec<_> = all.iter().map(case).collect();
    if transport == Transport::Fabric {
        cases.push(Case::new(kernel, machine.gpus(2), |_, driver| {
            only_over_the_fabric(&driver)
        }));
    }
    cases
}
