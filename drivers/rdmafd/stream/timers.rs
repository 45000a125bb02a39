// SPDX-License-Identifier: GPL-2.0

//! What time does to an open connection. An idle one at its smallest wakes only to probe.

use super::engine::{Custody, Engine};
use crate::{
    abstractions::os::task::now,
    common::{direction::Direction, failure::Failure},
};
use core::time::Duration;

/// How long a probe may go unanswered, unless the peer timeout is set.
const PROBE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a direction is idle before it gives its memory back.
const SHRINK_AFTER: Duration = Duration::from_secs(2);
/// How long a lone write may go unconfirmed before a completion is asked for.
pub(super) const CONFIRM_AFTER: Duration = Duration::from_millis(500);
/// How long the peer has to acknowledge a CLOSE or a RESET by disconnecting.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps a tiny timeout from making the timer a busy loop.
const SHORTEST_TICK: Duration = Duration::from_millis(10);

pub(super) struct Timers {
    heard_at: Duration,
    /// When the unanswered probe was sent.
    probed_at: Option<Duration>,
    /// How much had been written by the last probe.
    probed_up_to: u64,
    /// A tick will come soon enough to confirm a write made now.
    confirming: bool,
}

impl Timers {
    pub(super) fn new() -> Self {
        Self {
            heard_at: now(),
            probed_at: None,
            probed_up_to: 0,
            confirming: true,
        }
    }

    /// Asks for a tick within [`CONFIRM_AFTER`], and returns true if none is coming by then.
    pub(super) fn hasten(&mut self) -> bool {
        !core::mem::replace(&mut self.confirming, true)
    }

    /// A message has come. A completion does not count: on iWARP it says nothing of the peer.
    pub(super) fn heard(&mut self, time: Duration) {
        self.heard_at = time;
        self.probed_at = None;
    }
}

impl Engine {
    /// Does what has fallen due, and returns how long to wait before the next call.
    pub(super) fn tick(&mut self) -> Option<Duration> {
        let time = now();
        self.harvest();
        let times = [
            self.watch_writes(time),
            self.watch_peer(time),
            self.watch_flush(time),
            self.watch_idleness(time),
        ];
        self.service();
        let next = times.into_iter().flatten().min()?;
        Some(next.saturating_sub(time).max(SHORTEST_TICK))
    }

    fn expire(&mut self, time: Duration, deadline: Duration) -> Option<Duration> {
        if time >= deadline {
            self.fail(Failure::Timeout);
        }
        Some(deadline)
    }

    /// A lone write that gets no answer would look the same on an idle link as on a dead one. One
    /// that was answered still keeps its pages until a completion.
    fn watch_writes(&mut self, time: Duration) -> Option<Duration> {
        self.timers.confirming = time < self.side(Direction::Send).progress_at + CONFIRM_AFTER;
        let unanswered = self.session.delivered() < self.session.outbound().sent();
        if !self.timers.confirming && (unanswered || self.spans.has_foreign_pages()) {
            self.session.flush();
        }
        self.timers.confirming.then_some(time + CONFIRM_AFTER)
    }

    fn watch_peer(&mut self, time: Duration) -> Option<Duration> {
        let (keepalive, peer_timeout) = (self.options.keepalive, self.options.peer_timeout);
        let (written, quiet_since) = (self.session.outbound().written(), self.timers.heard_at);
        // The fast path starts no timer, so a peer timeout means looking four times as often.
        let look = peer_timeout.map(|timeout| timeout / 4);
        let unconfirmed = look.filter(|_| written > self.timers.probed_up_to);
        let patience = keepalive.into_iter().chain(unconfirmed).min();

        if self.timers.probed_at.is_none()
            && patience.is_some_and(|wait| time >= quiet_since + wait)
        {
            self.timers.probed_at = Some(time);
            self.timers.probed_up_to = written;
            self.session.ping();
        }
        let regular = keepalive
            .into_iter()
            .chain(look)
            .min()
            .map(|wait| time + wait);
        let next = match self.timers.probed_at {
            Some(sent) => self.expire(time, sent + peer_timeout.unwrap_or(PROBE_TIMEOUT)),
            None => patience.map(|wait| quiet_since + wait),
        };
        regular.into_iter().chain(next).min()
    }

    fn watch_flush(&mut self, time: Duration) -> Option<Duration> {
        let Custody::Closing { since, .. } = self.custody else {
            return None;
        };
        let flushed = self.session.delivered() == self.session.outbound().written();
        let limit = if flushed || self.options.linger.is_zero() {
            DISCONNECT_TIMEOUT
        } else {
            self.options.linger
        };
        let progress_at = self.side(Direction::Send).progress_at;
        self.expire(time, since.max(progress_at) + limit)
    }

    fn watch_idleness(&mut self, time: Duration) -> Option<Duration> {
        if !self.has_grown() || matches!(self.custody, Custody::Closing { .. }) {
            return None;
        }
        for direction in Direction::BOTH {
            if time >= self.side(direction).progress_at + SHRINK_AFTER {
                self.shrink(direction);
            }
        }
        Some(time + SHRINK_AFTER)
    }
}
