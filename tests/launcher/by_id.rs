//! The unique id, and the rounds that follow a meeting. The ranks are threads.

use std::collections::HashSet;
use std::io::{self, ErrorKind::*, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use cuda_134::Bootstrap;
use cuda_134::launcher::{Root, Tcp, UniqueId};
use harness::{assert_fails, mentions};

use crate::rank::{LONG, gather};

crate::tests![
    rounds_of_any_length_arrive_in_rank_order,
    a_round_cannot_be_read_on_the_wire,
    a_late_rank_is_named_on_all,
    a_late_rank_0_is_named,
    lengths_that_differ_are_an_error_on_all,
    a_damaged_id_is_refused,
    a_rank_outside_the_job_is_refused,
    an_id_is_random_and_does_not_show_its_secret,
];

/// Runs `rank` on a thread for each of `items`, and gives the results in order.
fn each<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    rank: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| rank(item))));
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

fn meet(size: usize) -> Vec<Tcp> {
    let root = Root::on_loopback().unwrap();
    let id = UniqueId::from_bytes(&root.id().to_bytes()).unwrap();
    let mut root = Some(root);
    each(
        (0..size).map(|rank| (rank, root.take())),
        |(rank, root)| match root {
            Some(root) => root.accept(size, Duration::MAX).unwrap(),
            None => id.join(rank, size, Duration::MAX).unwrap(),
        },
    )
}

#[track_caller]
fn assert_all_fail(outcomes: Vec<io::Result<()>>, kind: io::ErrorKind, parts: &[&str]) {
    for error in outcomes.into_iter().map(Result::unwrap_err) {
        assert_eq!(mentions(parts), error.to_string());
        assert_eq!(error.kind(), kind);
    }
}

fn rounds_of_any_length_arrive_in_rank_order() {
    for size in [1, 2, 5] {
        each(meet(size).into_iter().enumerate(), |(rank, mut tcp)| {
            assert_eq!(tcp.local_rank(), rank);
            for len in [0, 1, 512, 0, 40_001, 3] {
                gather(&mut tcp, len, LONG).unwrap();
            }
        });
    }
}

/// Passes on what `from` sends, a few bytes at a time, and gives all of it.
fn relay(mut from: &TcpStream, mut to: &TcpStream) -> Vec<u8> {
    let (mut seen, mut piece) = (Vec::new(), [0; 7]);
    to.set_nodelay(true).unwrap();
    while let Ok(count @ 1..) = from.read(&mut piece) {
        seen.extend(&piece[..count]);
        to.write_all(&piece[..count]).unwrap();
    }
    seen
}

/// The rounds of a split carry the secrets of its parts.
fn a_round_cannot_be_read_on_the_wire() {
    let (root, tap) = (
        Root::on_loopback().unwrap(),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let (address, mut id) = (crate::rig::address_of(root.id()), root.id().to_bytes());
    id[40..42].copy_from_slice(&tap.local_addr().unwrap().port().to_le_bytes());
    let (body, checksum) = id.split_last_chunk_mut().unwrap();
    *checksum = crc32fast::hash(body).to_le_bytes();

    let twice = |mut tcp: Tcp| {
        for _ in 0..2 {
            let mut all = [0; 128];
            // SAFETY: no team reads these bytes.
            unsafe { tcp.all_gather(&[b's'; 64], &mut all, LONG) }.unwrap();
            assert_eq!(all, [b's'; 128]);
        }
    };
    let from_root = thread::scope(|scope| {
        scope.spawn(|| twice(root.accept(2, LONG).unwrap()));
        scope.spawn(|| twice(UniqueId::from_bytes(&id).unwrap().join(1, 2, LONG).unwrap()));
        let (member, root) = (
            &tap.accept().unwrap().0,
            &TcpStream::connect(address).unwrap(),
        );
        each([(root, member), (member, root)], |(from, to)| {
            relay(from, to)
        })
        .remove(0)
    });
    // Rank 0 sends both parts of both rounds. No run of their bytes shows, or comes again.
    let mut runs = HashSet::from([&[b's'; 16][..]]);
    assert!(from_root.len() > 256);
    assert!(from_root.windows(16).all(|run| runs.insert(run)));
}

fn a_late_rank_is_named_on_all() {
    let mut ranks = meet(2);
    let outcomes = [Duration::from_millis(20), LONG]
        .into_iter()
        .zip(&mut ranks);
    let outcomes = outcomes.map(|(deadline, tcp)| gather(tcp, 8, deadline));
    assert_all_fail(outcomes.collect(), TimedOut, &["rank 1 did not come"]);

    // Here the deadline that ends the round is not rank 0's.
    let mut ranks = meet(3);
    let deadlines = [LONG, Duration::from_secs(4)].into_iter().zip(&mut ranks);
    let outcomes = each(deadlines, |(deadline, tcp)| gather(tcp, 8, deadline));
    assert_all_fail(outcomes, TimedOut, &["rank 2 did not come"]);
}

fn a_late_rank_0_is_named() {
    let mut ranks = meet(2);
    let outcome = gather(&mut ranks[1], 8, Duration::from_millis(20));
    assert_all_fail(vec![outcome], TimedOut, &["rank 0 did not answer"]);
    assert_all_fail(
        vec![gather(&mut ranks[1], 8, LONG)],
        Other,
        &["earlier round"],
    );
}

fn lengths_that_differ_are_an_error_on_all() {
    for odd in [7, 9] {
        let outcomes = each([8, 8, odd].into_iter().zip(meet(3)), |(len, mut tcp)| {
            gather(&mut tcp, len, LONG)
        });
        assert_all_fail(
            outcomes,
            InvalidData,
            &["rank 2", &format!("{odd} bytes"), "8 were due"],
        );
    }
}

fn a_damaged_id_is_refused() {
    let bytes = Root::on_loopback().unwrap().id().to_bytes();
    for i in 0..bytes.len() {
        assert_fails!(UniqueId::from_bytes(&bytes[..i]) => Bootstrap { cause: mentions(&["256"]) });
        let mut damaged = bytes;
        damaged[i] ^= 4;
        assert_fails!(UniqueId::from_bytes(&damaged) => Bootstrap { kind: InvalidData });
    }
}

fn a_rank_outside_the_job_is_refused() {
    let root = Root::on_loopback().unwrap();
    assert_fails!(root.id().join(2, 2, LONG) => NoSuchIndex { index: 2, count: 2 });
    assert_fails!(root.accept(0, LONG) => NoSuchIndex { count: 0 });
}

fn an_id_is_random_and_does_not_show_its_secret() {
    let [a, b] = [(); 2].map(|()| Root::on_loopback().unwrap());
    assert_ne!(a.id().to_bytes()[8..40], b.id().to_bytes()[8..40]);
    let port = crate::rig::address_of(a.id()).port();
    let shown = format!("UniqueId {{ hosts: [127.0.0.1], port: {port}, .. }}");
    assert_eq!(format!("{:?}", a.id()), shown);
}
