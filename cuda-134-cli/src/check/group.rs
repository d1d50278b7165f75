//! Checks of several GPUs at once.

use std::thread;

use cuda_134::{Device, ErrorKind, Multicast, Pod, Stream, Sum, Team, Threads};

use super::data::{combine, compare, values};
use super::gpu::LEN;
use super::{PATIENCE, require, stream};
use crate::{Error, Result};

/// Each member of a multicast endpoint, with a stream of its GPU.
pub(super) struct Replicas<T: Pod>(pub(super) Vec<(Multicast<T>, Stream)>);

impl<T: Pod> Replicas<T> {
    pub(super) fn new(devices: &[Device], len: usize) -> Result<Self> {
        require(
            devices.len() > 1,
            "no other GPU is joined to this one by the fabric",
        )?;
        let replicas = Multicast::builder(devices, len)
            .deadline(PATIENCE)
            .build()?;
        let streams = devices.iter().map(stream).collect::<Result<Vec<_>>>()?;
        Ok(Self(replicas.into_iter().zip(streams).collect()))
    }
}

/// The first member puts, and then each of the others adds.
pub(super) fn multicast(devices: &[Device]) -> Result {
    let Replicas(members) = Replicas::<u32>::new(devices, LEN)?;
    let mut expected = vec![0; LEN];
    for (index, (replica, stream)) in members.iter().enumerate() {
        let data = values(index, LEN);
        let (source, signal) = (stream.upload(&data)?, replica.signal_all(0)?);
        match index {
            0 => stream.put_signal(&source, replica, signal)?,
            _ => stream.reduce_signal(Sum, &source, replica, signal)?,
        }
        stream.synchronize()?;
        expected = combine(&expected, &data, u32::wrapping_add);
    }
    expect_replicas(&members, &expected)
}

/// Each member copies its own part of its replica to all of them, and then signals.
pub(super) fn multicast_copy(devices: &[Device]) -> Result {
    let expected = values::<u32>(0, devices.len() * LEN);
    let Replicas(members) = Replicas::<u32>::new(devices, expected.len())?;
    for (index, (replica, stream)) in members.iter().enumerate() {
        let part = index * LEN..(index + 1) * LEN;
        let own = replica.local().slice(part.clone())?;
        stream.upload_into(&expected[part.clone()], own)?;
        stream.copy_to_peer(own, replica.slice(part)?)?;
        stream.signal(replica.signal_all(0)?)?;
    }
    expect_replicas(&members, &expected)
}

/// Waits on each member for a signal from every member, and compares its replica.
fn expect_replicas(members: &[(Multicast<u32>, Stream)], expected: &[u32]) -> Result {
    members.iter().try_for_each(|(replica, stream)| {
        stream.wait_signal(replica.signal(0)?, members.len() as u64)?;
        let what = format!("a multicast to GPU {}", stream.device().ordinal());
        compare(&what, &stream.download(replica.local())?, expected)
    })
}

/// Each rank puts to the next, and a barrier orders the reads.
pub(super) fn team(devices: &[Device]) -> Result {
    let rank = |team: Team| {
        let (rank, size) = (team.rank(), team.size());
        let stream = stream(team.device())?;
        let source = stream.upload(&values::<u32>(rank, LEN))?;
        let window = team.window::<u32>(LEN)?;
        stream.put(&source, window.peer((rank + 1) % size)?)?;
        stream.barrier(&team)?;
        let found = stream.download(window.local())?;
        window.close()?;
        team.close()?;
        let expected = values((rank + size - 1) % size, LEN);
        compare(&format!("a put to rank {rank}"), &found, &expected)
    };
    on_each_rank(devices, rank).map(drop)
}

/// Makes a team with a thread for each GPU, and gives what `work` made of each rank.
pub(crate) fn on_each_rank<R: Send>(
    devices: &[Device],
    work: impl Fn(Team) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let rank = &|device, bootstrap| work(Team::with_deadline(device, bootstrap, PATIENCE)?);
    let mut outcomes: Vec<_> = thread::scope(|scope| {
        let ranks = devices.iter().zip(Threads::group(devices.len()));
        let spawn = |(device, bootstrap)| scope.spawn(move || rank(device, bootstrap));
        let threads: Vec<_> = ranks.map(spawn).collect();
        threads
            .into_iter()
            .map(|it| it.join().expect("no rank panics"))
            .collect()
    });
    // The first error is then a cause, if there is one. With no error, the order stays.
    outcomes.sort_by_key(|outcome| outcome.as_ref().is_err_and(is_echo));
    outcomes.into_iter().collect()
}

/// Whether it is what a rank hears when another has failed.
pub(super) fn is_echo(error: &Error) -> bool {
    use ErrorKind::{Bootstrap, Rank, Timeout};
    matches!(error, Error::Cuda(error)
        if matches!(error.kind(), Rank { .. } | Bootstrap { .. } | Timeout { .. }))
}
