//! Rank 0's side: it admits the other ranks, gathers each round, and tells all who is at fault.

use std::collections::VecDeque;
use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::cipher::Cipher;
use super::deadline::Deadline;
use super::link::{Key, Kind, Link, Message, Met, Place, Side, blame, invalid, random, wait};
use super::listener::Listener;

/// How many unproven connections are kept, beyond one for each rank that is still to come. Past that
/// the oldest is dropped. If it was a rank, it tries again.
const SPARE_CONNECTIONS: usize = 64;
/// The most runs of missing ranks that an error lists.
const MAX_RUNS: usize = 16;

/// Waits for ranks 1 to `size - 1`, and gives their links in order. They wait on until [`start`].
///
/// After a fault it goes on listening, so that the ranks that come later hear of it too.
pub(super) fn admit(
    listener: Listener,
    secret: &Key,
    size: usize,
    size_name: &str,
    by: Deadline,
) -> io::Result<Vec<Link>> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    if size as u64 >= limit {
        return Err(too_few_files(size));
    }
    let mut lobby = Lobby {
        size_name,
        unproven: VecDeque::new(),
        admitted: Vec::new(),
        came: (0..size).map(|rank| rank == 0).collect(),
        fault: None,
        overdue: false,
    };
    while lobby.missing() > 0 {
        if lobby.overdue || by.has_passed() {
            lobby.fail(late(&lobby.came, by));
            break;
        }
        if let Err(error) = lobby.serve(&listener, secret, by) {
            lobby.fail(error);
            break;
        }
    }
    lobby.admitted.sort_by_key(|(rank, _)| *rank);
    let links = lobby.admitted.into_iter().map(|(_, link)| link);
    lobby.fault.map_or_else(|| Ok(links.collect()), Err)
}

/// Tells the admitted ranks that all have come.
pub(super) fn start(mut links: Vec<Link>, secret: &Key, by: Deadline) -> io::Result<Met> {
    let salt = random()?;
    send_to_all(&mut links, &salt, by)?;
    let cipher = Cipher::new(secret, &salt);
    Ok(Met { links, cipher })
}

/// The connections of a job that has not started yet.
struct Lobby<'a> {
    /// What the user calls the number of ranks.
    size_name: &'a str,
    /// Oldest first.
    unproven: VecDeque<Link>,
    admitted: Vec<(usize, Link)>,
    /// For each rank, whether it has proved the secret.
    came: Vec<bool>,
    /// The first thing that went wrong.
    fault: Option<io::Error>,
    /// Whether some rank's deadline is near.
    overdue: bool,
}

impl Lobby<'_> {
    fn missing(&self) -> usize {
        self.came.iter().filter(|came| !**came).count()
    }

    /// Waits once, and takes each connection as far as it can go without blocking.
    fn serve(&mut self, listener: &Listener, secret: &Key, by: Deadline) -> io::Result<()> {
        let links = (self.admitted.iter().map(|(_, link)| link)).chain(&self.unproven);
        let ready = wait(links.map(Link::receivable).chain([listener.ready()]), by)?;
        let (admitted, unproven) = ready.split_at(self.admitted.len());

        let mut lost = None;
        for ((rank, link), _) in (self.admitted.iter_mut().zip(admitted)).filter(|pair| *pair.1) {
            match link.receive(0) {
                Ok(message) => self.overdue |= message.is_some(),
                Err(error) => lost = lost.or(Some(blame(*rank, error))),
            }
        }
        if let Some(error) = lost {
            self.fail(error);
        }

        for (mut link, &ready) in std::mem::take(&mut self.unproven).into_iter().zip(unproven) {
            match ready.then(|| link.receive(Place::BYTES)) {
                None | Some(Ok(None)) => self.unproven.push_back(link),
                Some(Ok(Some((Kind::Join, body)))) => {
                    if let Some(place) = Place::from_bytes(&body) {
                        self.seat(place, link);
                    }
                }
                // A stranger, another job or garbage.
                Some(_) => {}
            }
        }
        self.accept(listener, secret)
    }

    /// Takes a bounded number of new connections, so that a flood of them cannot starve the others.
    fn accept(&mut self, listener: &Listener, secret: &Key) -> io::Result<()> {
        let missing = self.missing();
        if missing == 0 {
            return Ok(());
        }
        for _ in 0..SPARE_CONNECTIONS {
            match listener.accept() {
                Ok(stream) => self.unproven.extend(Link::new(stream, Side::Root, secret)),
                Err(error) if Errno::from_io_error(&error) == Some(Errno::MFILE) => {
                    if self.unproven.len() < missing {
                        return Err(too_few_files(self.came.len()));
                    }
                    // Linux gives this even if nothing waits, so make room only for what does.
                    if wait([listener.ready()], Deadline::after(Default::default()))?[0] {
                        self.unproven.pop_front();
                    }
                    break;
                }
                // Nothing waits, or it has gone again.
                Err(_) => break,
            }
            if self.unproven.len() > missing + SPARE_CONNECTIONS {
                self.unproven.pop_front();
            }
        }
        Ok(())
    }

    /// Deals with a connection that has proved the secret.
    fn seat(&mut self, Place { rank, size }: Place, mut link: Link) {
        let (name, ours) = (self.size_name, self.came.len());
        let is_twice = (self.came.get_mut(rank)).is_some_and(|came| std::mem::replace(came, true));
        if size != ours {
            let problem = format!("{name} is {size} on rank {rank}, and {ours} on rank 0");
            self.fail(io::Error::new(io::ErrorKind::InvalidInput, problem));
        } else if is_twice {
            let problem = format!(
                "two processes claim to be rank {rank}; if they are of two jobs, give each its own \
                 CUDA_134_JOB"
            );
            self.fail(io::Error::new(io::ErrorKind::AlreadyExists, problem));
        }
        match &self.fault {
            Some(fault) => link.send(&Message::failure(fault)),
            None => {
                link.send(&Message::new(Kind::Admitted, &[]));
                self.admitted.push((rank, link));
            }
        }
    }

    fn fail(&mut self, error: io::Error) {
        let message = Message::failure(self.fault.get_or_insert(error));
        (self.admitted.drain(..)).for_each(|(_, mut link)| link.send(&message));
    }
}

/// One round. `links` lead to ranks 1 and up.
pub(super) fn gather(
    links: &mut [Link],
    mine: &[u8],
    all: &mut [u8],
    by: Deadline,
) -> io::Result<()> {
    all[..mine.len()].copy_from_slice(mine);
    collect(links, mine.len(), all, by)
        .and_then(|()| send_to_all(links, all, by))
        .inspect_err(|error| {
            let message = Message::failure(error);
            links.iter_mut().for_each(|link| link.send(&message));
        })
}

/// Puts `each` bytes from every link into their place in `all`.
fn collect(links: &mut [Link], each: usize, all: &mut [u8], by: Deadline) -> io::Result<()> {
    let mut came: Vec<_> = (0..=links.len()).map(|rank| rank == 0).collect();
    let mut overdue = false;
    while came.contains(&false) {
        if overdue {
            return Err(late(&came, by));
        }
        let ready = wait(links.iter().map(Link::receivable), by)?;
        overdue = by.has_passed();
        for (rank, link) in (1..).zip(&mut *links).filter(|(rank, _)| ready[rank - 1]) {
            while let Some((kind, body)) = link.receive(each).map_err(|error| blame(rank, error))? {
                match kind {
                    Kind::Part if !came[rank] && body.len() == each => {
                        all[rank * each..][..each].copy_from_slice(&body);
                        came[rank] = true;
                    }
                    // One that comes before the part is left from the last round.
                    Kind::Overdue => overdue |= came[rank],
                    _ => {
                        let problem =
                            format!("it sent {} bytes, where {each} were due", body.len());
                        return Err(blame(rank, invalid(problem)));
                    }
                }
            }
        }
    }
    Ok(())
}

fn send_to_all(links: &mut [Link], all: &[u8], by: Deadline) -> io::Result<()> {
    let message = Message::new(Kind::All, all);
    links.iter_mut().for_each(|link| link.send(&message));
    while let Some(slow) = links.iter().position(|link| !link.is_flushed()) {
        if by.has_passed() {
            let (rank, allowed) = (slow + 1, by.allowed);
            let problem = format!("rank {rank} did not take its result within {allowed:?}");
            return Err(io::Error::new(io::ErrorKind::TimedOut, problem));
        }
        let mut unflushed: Vec<_> = links.iter_mut().filter(|link| !link.is_flushed()).collect();
        let ready = wait(unflushed.iter().map(|link| link.flushable()), by)?;
        (unflushed.iter_mut().zip(ready).filter(|pair| pair.1)).for_each(|(link, _)| link.flush());
    }
    Ok(())
}

/// Names the ranks that have not come, as in "ranks 2, 5-7".
fn late(came: &[bool], by: Deadline) -> io::Error {
    let missing: Vec<_> = (0..came.len()).filter(|&rank| !came[rank]).collect();
    let mut runs: Vec<_> = (missing.chunk_by(|a, b| a + 1 == *b))
        .map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        })
        .collect();
    if runs.len() > MAX_RUNS {
        runs.splice(MAX_RUNS.., ["and more".to_owned()]);
    }
    let problem = format!(
        "rank{} {} did not come in time ({} of {} came, and rank 0 allows {:?})",
        if missing.len() == 1 { "" } else { "s" },
        runs.join(", "),
        came.len() - missing.len(),
        came.len(),
        by.allowed,
    );
    io::Error::new(io::ErrorKind::TimedOut, problem)
}

fn too_few_files(size: usize) -> io::Error {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    io::Error::other(format!(
        "rank 0 needs an open file for each of {size} ranks besides its own files, and may have \
         {limit}; raise `ulimit -n`"
    ))
}
