//! Encrypts the rounds, which carry handles to GPU memory and the secrets of a team's splits.
//!
//! All ranks have one ChaCha20 key, and each round has a stream of its own, as long as its result. A
//! rank encrypts its part with the stretch at its place, so rank 0 joins the parts and sends the same
//! bytes to all. The links authenticate them.

use std::fmt;

use chacha20::ChaCha20;
use chacha20::cipher::{KeyIvInit, StreamCipher, StreamCipherSeek};

use super::link::Key;

/// Random bytes from rank 0, which give each meeting its own key even if the job's secret is used again.
pub(super) type Salt = [u8; 32];

/// The key of a meeting's rounds, and how many there have been.
pub(super) struct Cipher {
    key: [u8; 32],
    rounds: u64,
}

impl Cipher {
    pub(super) fn new(secret: &Key, salt: &Salt) -> Self {
        let key = secret.derive_bytes(&[b"rounds", salt]);
        Self { key, rounds: 0 }
    }

    /// A function for the next round, which encrypts or decrypts the bytes at an offset in its result.
    pub(super) fn next_round(&mut self) -> impl Fn(usize, &mut [u8]) + use<> {
        let (key, mut nonce) = (self.key, [0; 12]);
        nonce[..8].copy_from_slice(&self.rounds.to_le_bytes());
        self.rounds += 1;
        move |offset, bytes| {
            let mut stream = ChaCha20::new(&key.into(), &nonce.into());
            stream.seek(offset as u64);
            stream.apply_keystream(bytes);
        }
    }
}

impl fmt::Debug for Cipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cipher").finish_non_exhaustive()
    }
}
