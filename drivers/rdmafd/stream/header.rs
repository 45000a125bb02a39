// SPDX-License-Identifier: GPL-2.0

//! Learns whether a connection's small writes are headers, each followed at once by a `sendfile`.
//!
//! Such a header is left for the file to take along, which saves the peer a wake-up and a read.

use super::POLLER_GRACE;
use crate::abstractions::os::task;
use core::time::Duration;

/// How many files in a row must have come while their headers could have waited.
const STREAK: u8 = 4;

#[derive(Default)]
pub(super) struct Headers {
    /// `None` until the first splice, so that other connections never read the clock.
    streak: Option<u8>,
    /// When the write was made that no splice has followed yet.
    written_at: Option<u64>,
}

impl Headers {
    /// Notes a small write, and returns whether a file is about to follow it.
    pub(super) fn written(&mut self) -> bool {
        let Some(streak) = &mut self.streak else {
            return false;
        };
        if self.written_at.replace(task::local_clock()).is_some() {
            *streak = 0;
        }
        *streak == STREAK
    }

    /// Notes a splice, and returns whether a header was left for it.
    pub(super) fn spliced(&mut self) -> bool {
        let streak = self.streak.get_or_insert(0);
        let Some(written_at) = self.written_at.take() else {
            return false;
        };
        let expected = *streak == STREAK;
        let gap = Duration::from_nanos(task::local_clock().saturating_sub(written_at));
        *streak = if gap < POLLER_GRACE {
            STREAK.min(*streak + 1)
        } else {
            0
        };
        expected
    }
}
