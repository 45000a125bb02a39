// SPDX-License-Identifier: MIT OR Apache-2.0

//! Learns whether a stream's small writes are headers, each followed at once by a `sendfile`.
//!
//! Such a write is held until its file comes, which saves the peer a wake-up and a read.

use super::actions::RUN_SOON;
use core::time::Duration;

/// How many files in a row must have come while their headers could have waited.
const STREAK: u8 = 4;

/// The recent history of small writes and splices.
#[derive(Debug, Default)]
pub struct HeaderPredictor {
    /// It is `None` until the first splice, so that other streams never read the clock.
    streak: Option<u8>,
    /// When the write was made that no splice has followed yet.
    written_at: Option<Duration>,
}

impl HeaderPredictor {
    /// Notes a small write, and returns whether a file is about to follow it.
    pub fn written(&mut self, clock: impl FnOnce() -> Duration) -> bool {
        let Some(streak) = &mut self.streak else {
            return false;
        };
        if self.written_at.replace(clock()).is_some() {
            *streak = 0;
        }
        *streak == STREAK
    }

    /// Notes a splice, and returns whether a header was held for it.
    pub fn spliced(&mut self, clock: impl FnOnce() -> Duration) -> bool {
        let streak = self.streak.get_or_insert(0);
        let Some(written_at) = self.written_at.take() else {
            return false;
        };
        let held = *streak == STREAK;
        let in_time = clock().saturating_sub(written_at) < RUN_SOON;
        *streak = if in_time { STREAK.min(*streak + 1) } else { 0 };
        held
    }
}
