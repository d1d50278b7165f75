//! What a library on top of the crate uses: errors of its own, `SelfFenced`, the cap and addresses.

use std::fmt;

use cuda_134::device_header::{SelfFenced, describe_failure};
use cuda_134::{Argument, Endpoint, Error, ErrorKind, LaunchConfig, Result, Stream, StreamStatus};
use harness::{mentions, portable};

use crate::header_calls::module;
use crate::rig::{self, gb200};

#[derive(Debug, PartialEq)]
struct NoSuchExpert(u64);

impl fmt::Display for NoSuchExpert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "there is no expert {}", self.0)
    }
}

impl std::error::Error for NoSuchExpert {}

#[portable]
fn a_librarys_error_keeps_its_message_and_its_type_through_a_capture() {
    portable::pair(gb200(), |_, a, _| {
        let refuse = |_: &Stream| -> Result<()> { Err(Error::library(NoSuchExpert(9))) };
        let error = a.stream()?.capture(refuse).unwrap_err().clone();
        assert_eq!(error.to_string(), "there is no expert 9");
        assert!(!error.is_retryable());
        let ErrorKind::Library { cause, .. } = error.kind() else {
            panic!("{error:?}");
        };
        assert_eq!(cause.downcast_ref(), Some(&NoSuchExpert(9)));
        Ok(())
    });
}

#[portable]
fn a_librarys_error_may_be_of_any_type_and_keeps_its_source() {
    fn is_unwind_safe(_: &(impl std::panic::UnwindSafe + std::panic::RefUnwindSafe)) {}

    #[derive(Debug)]
    struct Routing(std::io::Error);
    impl fmt::Display for Routing {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("cannot route")
        }
    }
    impl std::error::Error for Routing {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.0)
        }
    }

    let error = Error::library(Routing(std::io::Error::other("no table")));
    is_unwind_safe(&error);
    assert_eq!(error.to_string(), "cannot route");
    let source = std::error::Error::source(&error).map(ToString::to_string);
    assert_eq!(source.as_deref(), Some("no table"));
    assert_eq!(Error::library("only words").to_string(), "only words");
}

#[portable]
fn a_kernels_failure_has_the_words_that_were_last_given_for_its_code() {
    const CODE: u32 = 0x7e57_0001;
    portable::pair(gb200(), |_, a, _| {
        let (stream, kernel) = (a.stream()?, module(&a)?.kernel("give_up")?);
        let message = |code: u32| -> Result<String> {
            let arguments = (StreamStatus, code, 9_u64);
            // SAFETY: the types are the kernel's.
            unsafe { stream.launch(&kernel, LaunchConfig::new(1, 1), arguments) }?;
            Ok(assert_fails!(stream.synchronize() => Custom).to_string())
        };
        describe_failure(CODE, |_, _| "replaced".to_owned());
        describe_failure(CODE, |_, [expert, ..]| NoSuchExpert(expert).to_string());
        assert!(message(CODE)?.ends_with(": there is no expert 9"));
        let plain = format!("code {} and the values [9, 0, 0, 0]", CODE + 1);
        assert!(message(CODE + 1)?.ends_with(&plain));
        Ok(())
    });
}

#[test]
fn a_self_fenced_argument_saves_the_fences_and_keeps_its_checks() {
    rig::pair(gb200(), |simulator, a, b| {
        let (stream, kernel) = (a.stream()?, module(&a)?.kernel("collect")?);
        let (inbox, elsewhere) = (Endpoint::<u64>::new(&a, 2)?, b.alloc::<u64>(2)?);
        let (_peer, value) = (inbox.connect(&b)?, a.alloc::<u64>(1)?);
        let launches = |places: &dyn Argument| -> Result<u64> {
            stream.synchronize()?;
            simulator.take_counters();
            let arguments = (StreamStatus, places, 0_u64, &value);
            // SAFETY: the types are the kernel's, and its thread has a place and a value.
            unsafe { stream.launch(&kernel, LaunchConfig::new(1, 1), arguments) }?;
            stream.synchronize()?;
            Ok(simulator.take_counters().launches)
        };
        assert_eq!(launches(&inbox.local())?, 3);
        assert_eq!(launches(&SelfFenced(inbox.local()))?, 1);
        assert_fails!(launches(&SelfFenced(&elsewhere)) => WrongDevice);
        let short = launches(&SelfFenced(1_u8));
        assert_fails!(short => Launch { problem: mentions(&["argument 1"]) });
        Ok(())
    });
}

#[test]
fn the_cap_in_force_is_no_more_than_the_stream_has() {
    rig::pair(gb200(), |_, a, _| {
        let (stream, domains) = (a.stream()?, a.locality_domains()?);
        assert_eq!(stream.max_multiprocessors(), 32);
        stream.set_max_multiprocessors(7)?;
        assert_eq!(stream.max_multiprocessors(), 7);
        for (stream, all) in [
            (&stream, a.capabilities().multiprocessors()),
            (domains[0].stream(), domains[0].context().multiprocessors()),
        ] {
            stream.set_max_multiprocessors(u32::MAX)?;
            assert_eq!(stream.max_multiprocessors(), all);
        }
        Ok(())
    });
}

#[portable]
fn a_slices_address_is_that_of_its_first_element() {
    portable::pair(gb200(), |_, a, _| {
        let buffer = a.alloc::<u32>(10)?;
        let start = a.stream()?.lend(&buffer, |address| address)?;
        assert_eq!(buffer.slice(3..5)?.address(), start + 12);
        assert_eq!(buffer.slice(10..)?.address(), start + 40);
        Ok(())
    });
}
