//! `Send` and `Sync` of every public type. They follow from private fields, so a change to those
//! could otherwise break users unnoticed.

use std::marker::PhantomData;

use cuda_134::*;
use cuda_sys_134 as sys;

/// Its own constants exist only where `T` has the trait, and then hide those of `Lacks`.
struct Probe<T: ?Sized>(PhantomData<T>);

impl<T: Send + ?Sized> Probe<T> {
    const SEND: bool = true;
}

impl<T: Sync + ?Sized> Probe<T> {
    const SYNC: bool = true;
}

trait Lacks {
    const SEND: bool = false;
    const SYNC: bool = false;
}

impl<T: ?Sized> Lacks for Probe<T> {}

/// Checks the types, and gives their names.
macro_rules! pin {
    (send: $send:literal, sync: $sync:literal; $($type:ty),+ $(,)?) => {
        [$({
            let found = (Probe::<$type>::SEND, Probe::<$type>::SYNC);
            assert_eq!(found, ($send, $sync), "Send and Sync of {}", stringify!($type));
            stringify!($type)
        }),+]
    };
}

/// An element that must stay on its thread, which `Pod` allows.
type Homebound = PhantomData<*const u8>;

/// The capitalised names in the `pub use` items of a crate's root that `pinned` lacks.
fn unpinned<'a>(root: &'a str, pinned: &[&str], not_types: &[&str]) -> Vec<&'a str> {
    let words = |text: &'a str| text.split(|c: char| !c.is_alphanumeric());
    let items = root.split("\npub use ").skip(1);
    let exported: Vec<_> = items
        .flat_map(|item| words(item.split(';').next().unwrap()))
        .filter(|word| word.starts_with(char::is_uppercase) && word.contains(char::is_lowercase))
        .collect();
    assert!(!exported.is_empty());
    let known = |name: &&str| {
        let mut bare = pinned.iter().flat_map(|path| path.split(['<', ':', ' ']));
        not_types.contains(name) || bare.any(|word| word == *name)
    };
    exported.into_iter().filter(|name| !known(name)).collect()
}

#[portable]
fn every_type_of_the_safe_layer_may_cross_threads() {
    let pinned = pin! { send: true, sync: true;
        Capabilities, Clique, CliqueKind, Device, MpsClient, Uuid, Driver, Version,
        Code, Error, ErrorKind, LoadFailure, MpsFault, Operation, Result<()>, TicketFault,
        Batch, BatchBuilder, Bindable<f32>, Endpoint<f32>, EndpointBuilder<f32>, EndpointLimits,
        IdRange, Importer<f32>, LocalSignal, Multicast<f32>, MulticastBuilder<f32>,
        MulticastSlice<f32>, Peer<f32>, PeerSlice<f32>, Signal, Ticket, Transport,
        BitAnd, BitOr, BitXor, Max, Min, Sum,
        Domain, GreenContext, Partition, Striped<f32>, Workqueues,
        DeviceBuffer<f32>, DeviceSlice<f32>, Managed<f32>, MemoryInfo, Pinned<f32>, View<f32>,
        ViewMut<f32>,
        Dim3, Kernel, LaunchConfig, Module, StreamStatus, Value<f32>,
        Advice, Evidence, Location, MemoryMode, MemoryModeReport, Residency,
        ResidencyQuery<&Managed<f32>>, Run,
        Awaited, Event, Stream, MulticastWindow<f32>, Team, Threads, Window<f32>, WindowBuilder<f32>,
    };
    let traits = "Pod Zeroable PullReduction Reduction Remote Replicated Target Local Argument \
                  Arguments Unified Bootstrap";
    let traits: Vec<_> = traits.split(' ').collect();
    let root = include_str!("../../cuda-134/src/lib.rs");
    assert_eq!(unpinned(root, &pinned, &traits), [""; 0]);
}

#[portable]
fn every_type_of_the_topic_modules_may_cross_threads() {
    let pinned = pin! { send: true, sync: true;
        atomic::Counter<u32>, atomic::PeerCounter<u32>, layout::Pages, layout::Rows,
        interop::Lease<f32>, interop::RawArgument,
        device_header::ReportingStatus, device_header::SelfFenced<&Window<f32>>,
    };
    for root in [
        include_str!("../../cuda-134/src/atomic.rs"),
        include_str!("../../cuda-134/src/device_header.rs"),
        include_str!("../../cuda-134/src/interop.rs"),
        include_str!("../../cuda-134/src/layout.rs"),
    ] {
        assert_eq!(
            unpinned(root, &pinned, &["Atomic", "FetchReduction"]),
            [""; 0]
        );
    }
}

#[portable]
fn every_type_of_the_mps_module_may_cross_threads() {
    let pinned = pin! { send: true, sync: true;
        mps::CgroupLimits, mps::Config, mps::Finding, mps::Gpu, mps::Limits, mps::Namespace,
        mps::Priority, mps::Server, mps::SmPartition,
    };
    let root = include_str!("../../cuda-134/src/mps/mod.rs");
    assert_eq!(unpinned(root, &pinned, &[]), [""; 0]);
}

#[portable]
fn every_type_of_the_collectives_may_cross_threads() {
    use cuda_134_collectives::{Collectives, CollectivesBuilder, Fault, Product};
    let pinned = pin! { send: true, sync: true; CollectivesBuilder, Collectives, Fault, Max, Min, Product, Sum };
    let root = include_str!("../../cuda-134-collectives/src/lib.rs");
    assert_eq!(unpinned(root, &pinned, &["Element", "Operator"]), [""; 0]);
}

#[portable]
fn what_holds_or_shows_elements_crosses_threads_only_if_they_do() {
    pin! { send: false, sync: false;
        View<Homebound>, ViewMut<Homebound>, Value<Homebound>, ResidencyQuery<&[Homebound]>,
    };
}

#[portable]
fn a_bootstrap_need_not_be_shared() {
    pin! { send: true, sync: false; Box<dyn Bootstrap> };
}

#[portable]
fn every_type_of_the_simulator_may_cross_threads() {
    let pinned = pin! { send: true, sync: true;
        sim::Error, sim::Machine, sim::MemoryMode, sim::Pause, sim::Process, sim::Simulator,
        sim::ImexFault, sim::Violation,
    };
    let root = include_str!("../../cuda-sim-134/src/lib.rs");
    assert_eq!(
        unpinned(root, &pinned, &["Counters", "PageLocation"]),
        [""; 0]
    );
}

#[portable]
fn the_raw_layers_own_types_may_cross_threads_and_its_handles_may_not() {
    let pinned = pin! { send: true, sync: true;
        sys::Api, sys::Attempt, sys::CallError, sys::Function, sys::GetProcAddress, sys::LoadError,
        sys::Version,
    };
    let root = include_str!("../../cuda-sys-134/src/lib.rs");
    assert_eq!(unpinned(root, &pinned, &[]), [""; 0]);
    pin! { send: false, sync: false; sys::CUcontext, sys::CUstream, sys::CUstream_st };
}

#[portable]
fn a_result_with_no_value_is_one_word() {
    assert_eq!(size_of::<Result<()>>(), size_of::<usize>());
}
