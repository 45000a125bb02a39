// SPDX-License-Identifier: MIT OR Apache-2.0

//! When to ask for a lease.
//!
//! The measure is calls on the kernel path, not time: it needs no clock, and it bounds the share of
//! system calls that go to leases which do not last.

use std::sync::atomic::{AtomicU16, AtomicU8, Ordering::Relaxed};

/// Calls before the first attempt, so that a short connection maps nothing.
const FIRST: u16 = 4;
/// The delay doubles this many times at most, to 1,024 calls.
const DOUBLINGS: u8 = 8;
/// A lease that served this many calls was worth having.
const WORTHWHILE: u32 = 16;
const NEVER: u8 = u8::MAX;

/// Races between threads only shift an attempt, so loads and stores do.
#[derive(Debug)]
pub(super) struct Backoff {
    calls: AtomicU16,
    level: AtomicU8,
}

impl Backoff {
    pub(super) const fn new() -> Self {
        Self {
            calls: AtomicU16::new(0),
            level: AtomicU8::new(0),
        }
    }

    /// Counts a call, and returns whether it should ask. An `eager` one waits only after a failure.
    pub(super) fn is_due(&self, eager: bool) -> bool {
        let (level, calls) = (self.level.load(Relaxed), self.calls.load(Relaxed));
        if level == NEVER {
            return false;
        }
        let due = calls >= FIRST << level || (eager && level == 0);
        self.calls.store(if due { 0 } else { calls + 1 }, Relaxed);
        due
    }

    /// Notes the end of a lease that served so many calls; 0 for one that was refused.
    pub(super) fn lost(&self, served: u32) {
        match self.level.load(Relaxed) {
            _ if served >= WORTHWHILE => self.reset(),
            NEVER => {}
            level => self.level.store(DOUBLINGS.min(level + 1), Relaxed),
        }
    }

    pub(super) fn give_up(&self) {
        self.level.store(NEVER, Relaxed);
    }

    pub(super) fn reset(&self) {
        self.level.store(0, Relaxed);
        self.calls.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delay(backoff: &Backoff) -> Option<usize> {
        (0..100_000).position(|_| backoff.is_due(false))
    }

    #[test]
    fn doubles_while_leases_do_not_last_and_recovers_at_once() {
        let backoff = Backoff::new();
        for expected in [4, 8, 16, 32, 64, 128, 256, 512, 1024, 1024] {
            assert_eq!(delay(&backoff), Some(expected));
            backoff.lost(1);
        }
        assert!(!backoff.is_due(true));
        backoff.lost(WORTHWHILE);
        assert_eq!(delay(&backoff), Some(4));
        assert!(backoff.is_due(true));
    }

    #[test]
    fn giving_up_lasts_until_a_reset() {
        let backoff = Backoff::new();
        backoff.give_up();
        backoff.lost(0);
        assert_eq!(delay(&backoff), None);
        backoff.reset();
        assert_eq!(delay(&backoff), Some(4));
    }
}
