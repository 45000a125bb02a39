// SPDX-License-Identifier: MIT OR Apache-2.0

//! The bytes that the checks send.
//!
//! A stream is a table of random bytes, repeated. Sending and verifying are then a copy and a
//! comparison, which keep up with a card.

use std::fs::File;
use std::io::{self, Write};
use std::sync::LazyLock;

use nix::sys::memfd::{memfd_create, MFdFlags};

/// The most that one call sends or receives.
pub const PIECE: usize = 64 << 10;
/// It is prime, so a byte that is left from an earlier lap of a ring does not match.
const PERIOD: usize = 262_147;

/// One period and the start of the next, so that every piece is contiguous.
static TABLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let byte = |index: usize| {
        let mixed = ((index % PERIOD) as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((mixed ^ (mixed >> 29)).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 56) as u8
    };
    (0..PERIOD + PIECE).map(byte).collect()
});

/// A position in a stream.
pub struct Pattern {
    start: u64,
    offset: u64,
}

impl Pattern {
    /// Streams with different numbers have different bytes.
    pub fn new(number: u16) -> Self {
        LazyLock::force(&TABLE);
        Self {
            start: number.into(),
            offset: 0,
        }
    }

    /// A file in which the next piece of any stream is at its [`Pattern::file_offset`].
    pub fn file() -> io::Result<File> {
        let mut file = File::from(memfd_create("rdmafd-check", MFdFlags::MFD_CLOEXEC)?);
        file.write_all(&TABLE)?;
        Ok(file)
    }

    pub fn file_offset(&self) -> usize {
        ((self.start + self.offset) % PERIOD as u64) as usize
    }

    /// How many bytes have passed.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The next `length` bytes, which is at most [`PIECE`].
    pub fn peek(&self, length: usize) -> &'static [u8] {
        &TABLE[self.file_offset()..][..length]
    }

    pub fn advance(&mut self, length: usize) {
        self.offset += length as u64;
    }

    /// Returns the next `length` bytes, and moves past them.
    pub fn take(&mut self, length: usize) -> &'static [u8] {
        let bytes = self.peek(length);
        self.advance(length);
        bytes
    }

    /// Checks that `bytes` come next, and moves past them.
    pub fn verify(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (offset, expected) = (self.offset, self.take(bytes.len()));
        if bytes == expected {
            return Ok(());
        }
        let wrong = || (0..bytes.len()).filter(|&index| bytes[index] != expected[index]);
        let first = wrong().next().unwrap_or_default();
        Err(io::Error::other(format!(
            "WRONG DATA: byte {} is {:#04x}, not {:#04x}; {} of the {} bytes in that read are wrong",
            offset + first as u64,
            bytes[first],
            expected[first],
            wrong().count(),
            bytes.len()
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_verifies_however_it_is_cut() {
        let (mut sent, mut received) = (Pattern::new(3), Pattern::new(3));
        let stream: Vec<u8> = (0..10).flat_map(|_| sent.take(PIECE)).copied().collect();
        for piece in stream.chunks(50_021) {
            received.verify(piece).unwrap();
        }
        assert_eq!(received.offset(), 10 * PIECE as u64);
    }

    #[test]
    fn bytes_from_an_earlier_lap_or_another_stream_are_wrong() {
        for ring in (14..=30).map(|bits| 1 << bits) {
            let mut later = Pattern::new(0);
            later.advance(ring);
            assert!(later.verify(Pattern::new(0).peek(8)).is_err());
        }
        assert!(Pattern::new(1).verify(Pattern::new(0).peek(8)).is_err());
    }
}
