//! The side of every rank but 0: it finds rank 0, and sends it each round's part.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;
use std::{io, thread};

use super::cipher::{Cipher, Salt};
use super::deadline::Deadline;
use super::explain;
use super::link::{
    Key, Kind, Link, MAX_FAILURE, Message, Met, Place, Side, blame, failure, invalid, wait,
};

/// How long an address gets to prove the secret at first. It doubles after each timeout.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
const MAX_PATIENCE: Duration = Duration::from_secs(4);
/// The pause between two searches for rank 0. It doubles too.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(100);

/// Where rank 0 may be, and the secret that it must prove.
pub(super) struct Invitation {
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) secret: Key,
}

/// Joins rank 0, and waits for the job to start. `look_up` is asked again after each failure, since
/// what it gave may have been left by an earlier job.
pub(super) fn join(
    look_up: impl Fn() -> io::Result<Invitation>,
    place: Place,
    by: Deadline,
) -> io::Result<Met> {
    let (mut patience, mut pause) = (FIRST_PATIENCE, FIRST_PAUSE);
    let mut last_error = None;
    loop {
        let answer = look_up().and_then(|invitation| {
            Ok((call(&invitation, place, patience, by)?, invitation.secret))
        });
        let error = match answer {
            Ok((Answer::Admitted(mut link), secret)) => {
                let mut salt = Salt::default();
                result(&mut link, &mut salt, by)?;
                let (links, cipher) = (vec![*link], Cipher::new(&secret, &salt));
                return Ok(Met { links, cipher });
            }
            Ok((Answer::Refused(error), _)) => return Err(error),
            Err(error) => error,
        };
        if error.kind() == io::ErrorKind::TimedOut {
            patience = MAX_PATIENCE.min(patience * 2);
        }
        // An attempt that the deadline cut short says less than the one before it.
        let error = last_error.filter(|_| by.has_passed()).unwrap_or(error);
        thread::sleep(pause.min(by.left()));
        pause = MAX_PAUSE.min(pause * 2);
        if by.has_passed() {
            let problem = format!("rank 0 was not found within {:?}: {error}", by.allowed);
            return Err(io::Error::new(io::ErrorKind::TimedOut, problem));
        }
        last_error = Some(error);
    }
}

/// For a process that takes itself for rank 0 and finds the place taken. If a live rank 0 of this job
/// is there, this tells it so, and gives the error that it then gives to all.
pub(super) fn report_duplicate(
    invitation: &Invitation,
    place: Place,
    by: Deadline,
) -> io::Result<()> {
    match call(invitation, place, FIRST_PATIENCE, by) {
        Ok(Answer::Refused(error)) => Err(error),
        _ => Ok(()),
    }
}

/// What a rank 0 that has proved the secret says to a newcomer.
enum Answer {
    Admitted(Box<Link>),
    Refused(io::Error),
}

/// Tries each address once. An error says what each did, and is `TimedOut` if any was too slow.
fn call(
    invitation: &Invitation,
    place: Place,
    patience: Duration,
    by: Deadline,
) -> io::Result<Answer> {
    let (mut kind, mut problems) = (io::ErrorKind::NotFound, Vec::new());
    for address in &invitation.addresses {
        match call_one(address, &invitation.secret, place, patience, by) {
            Ok(answer) => return Ok(answer),
            Err(error) => {
                if error.kind() == io::ErrorKind::TimedOut {
                    kind = error.kind();
                }
                problems.push(explain(address, error).to_string());
            }
        }
    }
    Err(io::Error::new(kind, problems.join("; ")))
}

fn call_one(
    address: &SocketAddr,
    secret: &Key,
    place: Place,
    patience: Duration,
    by: Deadline,
) -> io::Result<Answer> {
    let soon = by.at_most(patience);
    let stream = TcpStream::connect_timeout(address, soon.left().max(Duration::from_millis(1)))?;
    let mut link = Link::new(stream, Side::Member, secret)?;
    let silent = || io::Error::new(io::ErrorKind::TimedOut, "it did not answer");
    next(&mut link, 0, soon)?.ok_or_else(silent)?;

    // From here on rank 0 may count this rank, so to try again could make it a duplicate.
    link.send(&Message::new(Kind::Join, &place.to_bytes()));
    Ok(
        match next(&mut link, MAX_FAILURE, by)?.ok_or_else(silent)? {
            (Kind::Admitted, _) => Answer::Admitted(Box::new(link)),
            (_, body) => Answer::Refused(failure(&body)),
        },
    )
}

/// One round.
pub(super) fn gather(link: &mut Link, mine: &[u8], all: &mut [u8], by: Deadline) -> io::Result<()> {
    link.send(&Message::new(Kind::Part, mine));
    result(link, all, by)
}

/// Waits for the end of a round. Only rank 0 knows who is missing, so it is asked before time is up.
fn result(link: &mut Link, all: &mut [u8], by: Deadline) -> io::Result<()> {
    let limit = all.len().max(MAX_FAILURE);
    let of_root = |error| blame(0, error);
    let mut message = next(link, limit, by.with_time_to_ask()).map_err(of_root)?;
    if message.is_none() {
        link.send(&Message::new(Kind::Overdue, &[]));
        message = next(link, limit, by).map_err(of_root)?;
    }
    match message {
        Some((Kind::All, body)) if body.len() == all.len() => {
            all.copy_from_slice(&body);
            Ok(())
        }
        Some((Kind::Failed, body)) => Err(failure(&body)),
        Some(_) => Err(of_root(invalid("it sent a message out of turn"))),
        None => Err(io::Error::new(
            io::ErrorKind::TimedOut,
            format!("rank 0 did not answer within {:?}", by.allowed),
        )),
    }
}

/// The next message, or none by the deadline.
fn next(link: &mut Link, limit: usize, by: Deadline) -> io::Result<Option<(Kind, Vec<u8>)>> {
    loop {
        let message = link.receive(limit)?;
        if message.is_some() || by.has_passed() {
            return Ok(message);
        }
        wait([link.receivable()], by)?;
    }
}
