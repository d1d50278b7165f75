//! Checks of every operation on every type, pushed and pulled.

use std::any::type_name;
use std::fmt::Debug;

use cuda_134::{
    BitAnd, BitOr, BitXor, Device, Endpoint, Max, Min, Peer, PullReduction, Reduction, Sum,
};
use half::{bf16, f16};

use super::data::{Element, combine, compare, values};
use super::group::Replicas;
use super::link::Link;
use crate::Result;

/// It ends inside a 16-byte block, for every type.
const LEN: usize = 37;

/// Makes a `$rig` for each type that can be pulled, and checks each of the type's operations on it.
macro_rules! each_reduction {
    ($rig:ident, $place:expr) => {
        each_reduction!(integers: $rig, $place, u32, i32, u64, i64);
        each_reduction!(halves: $rig, $place, f16, bf16);
        $rig::<f32>::new($place)?.check(Sum, |a, b| a + b)?;
    };
    (integers: $rig:ident, $place:expr, $($type:ty),+) => {$(
        let rig = $rig::<$type>::new($place)?;
        rig.check(Sum, <$type>::wrapping_add)?;
        rig.check(Min, Ord::min)?;
        rig.check(Max, Ord::max)?;
        rig.check(BitAnd, |a, b| a & b)?;
        rig.check(BitOr, |a, b| a | b)?;
        rig.check(BitXor, |a, b| a ^ b)?;
        drop(rig);
    )+};
    (halves: $rig:ident, $place:expr, $($type:ty),+) => {$(
        let rig = $rig::<$type>::new($place)?;
        rig.check(Sum, |a, b| a + b)?;
        rig.check(Min, <$type>::min)?;
        rig.check(Max, <$type>::max)?;
        drop(rig);
    )+};
}

pub(super) fn push(link: &Link) -> Result {
    each_reduction!(Push, link);
    Push::<f64>::new(link)?.check(Sum, |a, b| a + b)
}

pub(super) fn pull(devices: &[Device]) -> Result {
    each_reduction!(Pull, devices);
    Ok(())
}

fn describe<T>(operation: impl Debug) -> String {
    let name = type_name::<T>().rsplit(':').next().unwrap_or_default();
    format!("a {operation:?} of {name}")
}

struct Push<'a, T: Element>(&'a Link, (Endpoint<T>, Peer<T>));

impl<'a, T: Element> Push<'a, T> {
    fn new(link: &'a Link) -> Result<Self> {
        Ok(Self(link, link.endpoint(LEN)?))
    }

    fn check(&self, operation: impl Reduction<T> + Debug, cpu: fn(T, T) -> T) -> Result {
        let Self(link, (endpoint, peer)) = self;
        let (old, new) = (values(0, LEN), values(1, LEN));
        link.far.upload_into(&old, endpoint.local())?;
        link.far.synchronize()?;
        link.near.reduce(operation, link.near.upload(&new)?, peer)?;
        link.expect(
            &describe::<T>(operation),
            endpoint,
            &combine(&old, &new, cpu),
        )
    }
}

struct Pull<T: Element>(Replicas<T>);

impl<T: Element> Pull<T> {
    fn new(devices: &[Device]) -> Result<Self> {
        let replicas = Replicas::new(devices, LEN)?;
        for (seed, (replica, stream)) in replicas.0.iter().enumerate() {
            stream.upload_into(&values(seed, LEN), replica.local())?;
            stream.synchronize()?;
        }
        Ok(Self(replicas))
    }

    fn check(&self, operation: impl PullReduction<T> + Debug, cpu: fn(T, T) -> T) -> Result {
        let Self(Replicas(members)) = self;
        let expected = (1..members.len()).fold(values(0, LEN), |all, seed| {
            combine(&all, &values(seed, LEN), cpu)
        });
        let (replica, stream) = &members[0];
        let result = stream.device().alloc(LEN)?;
        stream.pull_reduce(operation, replica, &result)?;
        compare(
            &describe::<T>(operation),
            &stream.download(&result)?,
            &expected,
        )
    }
}
