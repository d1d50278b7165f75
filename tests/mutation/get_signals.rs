//! The release ahead of the signal of a strided or an indexed get.
//!
//! The same instruction serves a get into an endpoint, so the other cases notice its loss. These get
//! into memory that needs no proxy fence, and so fail too if it is skipped there or follows the signal.

use cuda_134::sim::Machine;
use cuda_134::{Driver, Endpoint, Result, Transport};

use crate::cases::{Case, FIRST_SLOT, Form, read_after};
use crate::{indexed, mutants, strided};

const LEN: usize = 40;

/// The source's owner waits for the signal in a kernel of its own, and reads what has been fetched.
fn read_what_was_fetched(driver: &Driver, form: Form, shifted: bool) -> Result<bool> {
    let (a, b) = (driver.device(0)?, driver.device(1)?);
    let (stream, owner) = (a.stream()?, b.stream()?);
    let source = Endpoint::<i32>::new(&b, LEN)?;
    let fetched = Endpoint::builder(&a, LEN + 1).transport(Transport::Mapped);
    let fetched = fetched.build()?;
    let (peer, _mapping) = (source.connect(&a)?, fetched.connect(&b)?);
    let list = indexed::List::new(&stream, LEN)?;

    let slot = source.local().address() + FIRST_SLOT;
    read_after(&owner, fetched.local().address(), slot)?;
    // Each query lets the reader run, so it cannot learn of the get from its end.
    for _ in 0..32 {
        assert!(!owner.is_idle()?);
    }
    let first = usize::from(shifted);
    let (near, far) = (fetched.local().slice(first..first + LEN)?, peer.slice(..)?);
    match form {
        Form::Pages => list.queue(&stream, true, near, far, Some(peer.signal(0)?)),
        _ => strided::queue(&stream, true, near, far, Some(peer.signal(0)?)),
    }?;
    stream.synchronize()?;
    owner.synchronize().map(|()| true)
}

#[test]
fn a_gets_signal_needs_a_release_whatever_memory_it_fetched_into() {
    for (form, ptx) in [
        (Form::Rows, strided::FABRIC),
        (Form::Pages, indexed::FABRIC),
    ] {
        for shifted in [false, true] {
            let kernel = form.kernel("fabric_get", shifted);
            let case = Case::new(&kernel, Machine::gb200().gpus(2), move |_, driver| {
                read_what_was_fetched(&driver, form, shifted)
            });
            assert_eq!(case.run(None), Ok(()), "{kernel}");

            let mut releases = mutants(ptx);
            // That for earlier writes ends in a comment.
            let release = "fence.proxy.fabric::generic.alias.release.sys;";
            releases.retain(|mutant| mutant.kernel == kernel && mutant.instruction == release);
            assert_eq!(releases.len(), 1, "{kernel}");
            let fault = case.run(Some((ptx, &releases[0].apply(ptx)))).unwrap_err();
            assert!(fault.contains("fence-missing"), "{kernel}: {fault}");
        }
    }
}
