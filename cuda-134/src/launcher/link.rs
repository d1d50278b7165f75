//! One authenticated, non-blocking connection between rank 0 and another rank.
//!
//! Each end opens with [`GREETING`] and a random nonce. The connection's key is the HMAC-SHA-256 of
//! both nonces under the job's secret, so nothing recorded from another connection is valid here.
//! After that a message is its kind, its length, a tag and its body. The tag covers the sender's side
//! and the message's number too, so a message cannot be reflected, repeated, dropped or reordered.
//! It covers the body by its digest, so that rank 0 hashes a result once for all ranks.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::{fmt, mem};

use hmac::{Hmac, KeyInit, Mac};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sha2::{Digest, Sha256};

use super::cipher::Cipher;
use super::deadline::Deadline;

/// It ends with the version of the protocol.
const GREETING: &[u8; 16] = b"cuda-134 ranks 1";
/// The bytes of a nonce, a key, a digest or a tag.
const WORD: usize = 32;
/// The bytes of a message before its body: kind, length and tag.
const HEADER: usize = 1 + 4 + WORD;
/// The most bytes in the body of [`Kind::Failed`].
pub(super) const MAX_FAILURE: usize = 1024;

/// The kinds of error that [`Kind::Failed`] can carry, by index.
const FAILURES: [io::ErrorKind; 6] = {
    use io::ErrorKind::*;
    [
        Other,
        TimedOut,
        BrokenPipe,
        AlreadyExists,
        InvalidInput,
        InvalidData,
    ]
};

pub(super) fn random() -> io::Result<[u8; WORD]> {
    let mut bytes = [0; WORD];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

/// The SHA-256 of `parts`, each with its length.
pub(super) fn digest(parts: &[&[u8]]) -> [u8; WORD] {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize().into()
}

/// A key for HMAC-SHA-256.
#[derive(Clone)]
pub(super) struct Key(Hmac<Sha256>);

impl Key {
    pub(super) fn new(bytes: &[u8]) -> Self {
        Self(Hmac::new_from_slice(bytes).expect("HMAC takes a key of any length"))
    }

    /// A key that is good only for `purpose`.
    pub(super) fn derive(&self, purpose: &[&[u8]]) -> Self {
        Self::new(&self.derive_bytes(purpose))
    }

    pub(super) fn derive_bytes(&self, purpose: &[&[u8]]) -> [u8; WORD] {
        let mac = self.0.clone().chain_update(digest(purpose));
        mac.finalize().into_bytes().into()
    }

    fn tag(&self, from: Side, number: u64, kind: u8, body_digest: &[u8; WORD]) -> Hmac<Sha256> {
        (self.0.clone().chain_update([from as u8, kind]))
            .chain_update(number.to_le_bytes())
            .chain_update(body_digest)
    }
}

/// An end of a link.
#[derive(Clone, Copy, Debug)]
pub(super) enum Side {
    Root,
    Member,
}

/// A rank, and how many ranks it takes the job to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) rank: usize,
    pub(super) size: usize,
}

impl Place {
    pub(super) const BYTES: usize = 16;

    pub(super) fn to_bytes(self) -> Vec<u8> {
        ([self.rank, self.size].map(|number| (number as u64).to_le_bytes())).concat()
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let ([rank, size], []) = bytes.as_chunks() else {
            return None;
        };
        let [rank, size] = [rank, size].map(|number| u64::from_le_bytes(*number) as usize);
        (rank < size).then_some(Self { rank, size })
    }
}

/// What a message says, in the order of a connection's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// From rank 0, and empty. Its tag proves the secret.
    Proof,
    /// To rank 0: the sender's [`Place`]. Its tag proves the secret.
    Join,
    /// From rank 0, and empty: the connection now counts as that rank.
    Admitted,
    /// To rank 0: the sender's bytes for a round.
    Part,
    /// To rank 0, and empty: the sender's deadline is near, so say who is missing.
    Overdue,
    /// From rank 0: every rank's bytes. The first starts the job, and has its salt.
    All,
    /// From rank 0: an index into [`FAILURES`], and a text.
    Failed,
}

impl Kind {
    fn from_byte(byte: u8) -> Option<Self> {
        use Kind::*;
        let all = [Proof, Join, Admitted, Part, Overdue, All, Failed];
        all.into_iter().find(|kind| *kind as u8 == byte)
    }
}

/// A message to send, on any number of links.
pub(super) struct Message {
    kind: Kind,
    body: Arc<[u8]>,
    digest: [u8; WORD],
}

impl Message {
    pub(super) fn new(kind: Kind, body: &[u8]) -> Self {
        Self {
            kind,
            body: body.into(),
            digest: digest(&[body]),
        }
    }

    pub(super) fn failure(error: &io::Error) -> Self {
        let kind = FAILURES.iter().position(|kind| *kind == error.kind());
        let mut body = vec![kind.unwrap_or(0) as u8];
        body.extend(error.to_string().bytes().take(MAX_FAILURE - 1));
        Self::new(Kind::Failed, &body)
    }
}

/// The error that the body of a [`Kind::Failed`] stands for.
pub(super) fn failure(body: &[u8]) -> io::Error {
    let (&kind, text) = body.split_first().unwrap_or((&0, &[]));
    let kind = *FAILURES.get(usize::from(kind)).unwrap_or(&FAILURES[0]);
    io::Error::new(kind, String::from_utf8_lossy(text))
}

pub(super) fn invalid(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.into())
}

/// Names the rank at the other end of a link that gave `error`.
pub(super) fn blame(rank: usize, error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::InvalidData {
        return super::explain(format_args!("rank {rank}"), error);
    }
    let problem = format!("rank {rank} has died or left: {error}");
    io::Error::new(io::ErrorKind::BrokenPipe, problem)
}

/// What a meeting gives a rank.
#[derive(Debug)]
pub(super) struct Met {
    /// Rank 0 has one to each other rank, in order. The others have one, to rank 0.
    pub(super) links: Vec<Link>,
    pub(super) cipher: Cipher,
}

/// A connection, with what it has half read and has yet to write.
pub(super) struct Link {
    stream: TcpStream,
    side: Side,
    /// The job's secret while there is a nonce, and then the connection's key.
    key: Key,
    /// This end's nonce, until the other's has come.
    nonce: Option<[u8; WORD]>,
    sent: u64,
    received: u64,
    inbox: Vec<u8>,
    outbox: VecDeque<Arc<[u8]>>,
    /// How much of the outbox's first entry has been written.
    written: usize,
}

impl Link {
    pub(super) fn new(stream: TcpStream, side: Side, secret: &Key) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        let nonce = random()?;
        let mut link = Self {
            stream,
            side,
            key: secret.clone(),
            nonce: Some(nonce),
            sent: 0,
            received: 0,
            inbox: Vec::new(),
            outbox: VecDeque::from([[&GREETING[..], &nonce].concat().into()]),
            written: 0,
        };
        link.flush();
        Ok(link)
    }

    /// Queues `message`, and writes what fits. It must follow a message that was received.
    pub(super) fn send(&mut self, message: &Message) {
        let kind = message.kind as u8;
        let tag = self.key.tag(self.side, self.sent, kind, &message.digest);
        let len = (message.body.len() as u32).to_le_bytes();
        let header = [&[kind][..], &len, &tag.finalize().into_bytes()].concat();
        self.sent += 1;
        self.outbox.push_back(header.into());
        if !message.body.is_empty() {
            self.outbox.push_back(Arc::clone(&message.body));
        }
        self.flush();
    }

    /// Writes what fits. A broken connection is left for `receive` to report, since the peer may have
    /// said why before it went.
    pub(super) fn flush(&mut self) {
        while let Some(bytes) = self.outbox.front() {
            match self.stream.write(&bytes[self.written..]) {
                Ok(count) if self.written + count < bytes.len() => self.written += count,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(_) | Err(_) => {
                    self.outbox.pop_front();
                    self.written = 0;
                }
            }
        }
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.outbox.is_empty()
    }

    /// The next message, if all of it has come. One with more than `limit` bytes is refused by its header.
    pub(super) fn receive(&mut self, limit: usize) -> io::Result<Option<(Kind, Vec<u8>)>> {
        self.flush();
        if !self.greet()? || !self.fill(HEADER)? {
            return Ok(None);
        }
        let len = u32::from_le_bytes(std::array::from_fn(|i| self.inbox[1 + i])) as usize;
        if len > limit {
            let problem = format!("it sent {len} bytes, where at most {limit} were due");
            return Err(invalid(problem));
        }
        if !self.fill(HEADER + len)? {
            return Ok(None);
        }

        let mut bytes = mem::take(&mut self.inbox);
        let (header, body) = bytes.split_at(HEADER);
        let from = match self.side {
            Side::Root => Side::Member,
            Side::Member => Side::Root,
        };
        let tag = (self.key).tag(from, self.received, header[0], &digest(&[body]));
        let is_authentic = tag.verify_slice(&header[HEADER - WORD..]).is_ok();
        let kind = (Kind::from_byte(header[0]).filter(|_| is_authentic))
            .ok_or_else(|| invalid("its message was not made with this job's secret"))?;
        self.received += 1;
        bytes.drain(..HEADER);
        Ok(Some((kind, bytes)))
    }

    /// Whether the peer's greeting has come, so that the connection has its key.
    fn greet(&mut self) -> io::Result<bool> {
        let Some(ours) = self.nonce else {
            return Ok(true);
        };
        if !self.fill(GREETING.len() + WORD)? {
            return Ok(false);
        }
        let hello = mem::take(&mut self.inbox);
        let theirs = (hello.strip_prefix(GREETING))
            .ok_or_else(|| invalid("it is no rank of this version of cuda-134"))?;
        self.nonce = None;
        match self.side {
            Side::Member => self.key = self.key.derive(&[theirs, &ours]),
            Side::Root => {
                self.key = self.key.derive(&[&ours, theirs]);
                self.send(&Message::new(Kind::Proof, &[]));
            }
        }
        Ok(true)
    }

    /// Whether the inbox now has `len` bytes. It reads no further, so `poll` sees all that is left.
    fn fill(&mut self, len: usize) -> io::Result<bool> {
        let missing = len.saturating_sub(self.inbox.len());
        match ((&self.stream).take(missing as u64)).read_to_end(&mut self.inbox) {
            Ok(count) if count == missing => Ok(true),
            Ok(_) => Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "it closed the connection",
            )),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// What to wait for before the next `receive`.
    pub(super) fn receivable(&self) -> PollFd<'_> {
        let mut flags = PollFlags::IN;
        flags.set(PollFlags::OUT, !self.is_flushed());
        PollFd::new(&self.stream, flags)
    }

    /// What to wait for before the next `flush`.
    pub(super) fn flushable(&self) -> PollFd<'_> {
        PollFd::new(&self.stream, PollFlags::OUT)
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stream.fmt(f)
    }
}

/// Blocks until a socket is ready or the deadline passes, and says for each whether it is ready.
pub(super) fn wait<'a>(
    sockets: impl IntoIterator<Item = PollFd<'a>>,
    by: Deadline,
) -> io::Result<Vec<bool>> {
    let mut sockets: Vec<_> = sockets.into_iter().collect();
    let timeout = Timespec::try_from(by.left()).map_err(io::Error::other)?;
    match poll(&mut sockets, Some(&timeout)) {
        Ok(_) | Err(rustix::io::Errno::INTR) => {}
        Err(error) => return Err(error.into()),
    }
    Ok((sockets.iter().map(|socket| !socket.revents().is_empty())).collect())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::time::Duration;

    use super::*;

    /// A link, and the raw other end of its socket.
    struct End {
        link: Link,
        wire: TcpStream,
    }

    impl End {
        fn new(side: Side) -> Self {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let wire = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let link = Link::new(listener.accept().unwrap().0, side, &Key::new(b"secret")).unwrap();
            Self { link, wire }
        }

        fn output(&mut self, len: usize) -> Vec<u8> {
            let mut bytes = vec![0; len];
            self.wire.read_exact(&mut bytes).unwrap();
            bytes
        }

        /// The bytes of a message with this body.
        fn say(&mut self, body: &[u8]) -> Vec<u8> {
            self.link.send(&Message::new(Kind::Part, body));
            self.output(HEADER + body.len())
        }

        fn hear(&mut self, bytes: &[u8]) -> Result<Vec<u8>, io::ErrorKind> {
            self.wire.write_all(bytes).unwrap();
            loop {
                wait([self.link.receivable()], Deadline::after(Duration::MAX)).unwrap();
                if let Some((_, body)) = self.link.receive(64).map_err(|error| error.kind())? {
                    return Ok(body);
                }
            }
        }
    }

    const REFUSED: Result<Vec<u8>, io::ErrorKind> = Err(io::ErrorKind::InvalidData);

    /// Both ends after rank 0's proof, with the member's greeting and all that rank 0 has sent.
    fn greeted() -> (End, End, [Vec<u8>; 2]) {
        let (mut root, mut member) = (End::new(Side::Root), End::new(Side::Member));
        let hello = member.output(GREETING.len() + WORD);
        root.wire.write_all(&hello).unwrap();
        while !root.link.greet().unwrap() {}
        let proof = root.output(hello.len() + HEADER);
        assert_eq!(member.hear(&proof), Ok(Vec::new()));
        (root, member, [hello, proof])
    }

    #[test]
    fn a_changed_message_is_refused() {
        // Its kind, its tag and its body.
        for i in [0, 5, HEADER] {
            let (mut root, mut member, _) = greeted();
            let mut bytes = member.say(b"handle");
            bytes[i] ^= 1;
            assert_eq!(root.hear(&bytes), REFUSED);
        }
    }

    #[test]
    fn a_repeated_or_skipped_message_is_refused() {
        let (mut root, mut member, _) = greeted();
        let bytes = member.say(b"handle");
        assert_eq!(root.hear(&bytes), Ok(b"handle".to_vec()));
        assert_eq!(root.hear(&bytes), REFUSED);

        root.say(b"first");
        assert_eq!(member.hear(&root.say(b"second")), REFUSED);
    }

    #[test]
    fn a_reflected_proof_is_refused() {
        let (mut root, _, [hello, proof]) = greeted();
        assert_eq!(root.hear(&proof[hello.len()..]), REFUSED);
    }

    #[test]
    fn a_recording_of_another_connection_is_refused() {
        let (_, mut member, [hello, proof]) = greeted();
        let recording = [hello, member.say(b"join")].concat();
        assert_eq!(End::new(Side::Root).hear(&recording), REFUSED);
        assert_eq!(End::new(Side::Member).hear(&proof), REFUSED);
    }
}
