// SPDX-License-Identifier: MIT OR Apache-2.0

//! What time does to an open stream. An idle one at its smallest wakes only to probe its peer.

use crate::protocol::options::Options;
use core::{mem::replace, time::Duration};

/// How long a lone write may go unconfirmed before a completion is asked for.
pub const CONFIRM_AFTER: Duration = Duration::from_millis(500);
/// How long a probe may go unanswered, unless the peer timeout is set.
const PROBE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the peer has to acknowledge a CLOSE or a RESET by disconnecting.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How far the sending direction has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// Bytes that applications have committed.
    pub written: u64,
    /// Bytes posted to the device.
    pub sent: u64,
    /// Bytes that the peer is known to have.
    pub delivered: u64,
    /// When it last made progress.
    pub at: Duration,
    /// Whether it keeps a pipe's pages, which may be a file's.
    pub keeps_pipe_pages: bool,
    /// When the application closed the stream.
    pub closed_at: Option<Duration>,
}

/// What has fallen due.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Expiry {
    /// Ask for a completion that covers everything posted.
    pub flush: bool,
    /// Ask the peer for a sign of life.
    pub ping: bool,
    /// Give the stream up.
    pub timed_out: bool,
    /// When to look again.
    pub next: Option<Duration>,
}

impl Expiry {
    /// Makes the next look come by `time`.
    pub fn look_by(&mut self, time: Duration) {
        self.next = Some(self.next.map_or(time, |next| next.min(time)));
    }

    fn give_up_at(&mut self, deadline: Duration, now: Duration) {
        self.timed_out |= now >= deadline;
        self.look_by(deadline);
    }
}

/// The timers of one stream.
#[derive(Debug)]
pub struct Timers {
    heard_at: Duration,
    /// When the unanswered probe was sent.
    probed_at: Option<Duration>,
    /// How much had been written by the last probe.
    probed_up_to: u64,
    /// The next look comes within [`CONFIRM_AFTER`].
    looks_soon: bool,
}

impl Timers {
    /// The timers of a stream that starts `now`, and is first looked at within [`CONFIRM_AFTER`].
    pub fn new(now: Duration) -> Self {
        Self {
            heard_at: now,
            probed_at: None,
            probed_up_to: 0,
            looks_soon: true,
        }
    }

    /// Asks for a look within [`CONFIRM_AFTER`], and returns true if none is coming by then.
    pub fn request_look(&mut self) -> bool {
        !replace(&mut self.looks_soon, true)
    }

    /// A message has come. A completion does not count: on iWARP it says nothing of the peer.
    pub fn heard(&mut self, now: Duration) {
        self.heard_at = now;
        self.probed_at = None;
    }

    /// When the last message came, unless a probe is waiting for its answer.
    pub fn heard_at(&self) -> Option<Duration> {
        self.probed_at.is_none().then_some(self.heard_at)
    }

    /// Returns what has fallen due.
    pub fn poll(&mut self, options: &Options, progress: &Progress, now: Duration) -> Expiry {
        let mut expiry = Expiry::default();
        self.watch_writes(progress, now, &mut expiry);
        self.watch_peer(options, progress.written, now, &mut expiry);
        if let Some(closed_at) = progress.closed_at {
            let flushed = progress.delivered == progress.written || options.linger.is_zero();
            let limit = if flushed {
                DISCONNECT_TIMEOUT
            } else {
                options.linger
            };
            expiry.give_up_at(closed_at.max(progress.at) + limit, now);
        }
        expiry
    }

    /// A lone write that gets no answer would look the same on an idle link as on a dead one. One
    /// that was answered still keeps its pages until a completion.
    fn watch_writes(&mut self, progress: &Progress, now: Duration, expiry: &mut Expiry) {
        self.looks_soon = now < progress.at + CONFIRM_AFTER;
        if self.looks_soon {
            expiry.look_by(now + CONFIRM_AFTER);
        } else {
            expiry.flush = progress.delivered < progress.sent || progress.keeps_pipe_pages;
        }
    }

    fn watch_peer(&mut self, options: &Options, written: u64, now: Duration, expiry: &mut Expiry) {
        // The fast path starts no timer, so a peer timeout means looking four times as often.
        let look = options.peer_timeout.map(|timeout| timeout / 4);
        if let Some(interval) = options.keepalive.into_iter().chain(look).min() {
            expiry.look_by(now + interval);
        }

        let unconfirmed = look.filter(|_| written > self.probed_up_to);
        let silence = options.keepalive.into_iter().chain(unconfirmed).min();
        match silence.map(|silence| self.heard_at + silence) {
            Some(probe_at) if self.probed_at.is_none() && now < probe_at => {
                expiry.look_by(probe_at)
            }
            Some(_) if self.probed_at.is_none() => {
                (self.probed_at, self.probed_up_to) = (Some(now), written);
                expiry.ping = true;
            }
            _ => {}
        }
        if let Some(probed_at) = self.probed_at {
            expiry.give_up_at(
                probed_at + options.peer_timeout.unwrap_or(PROBE_TIMEOUT),
                now,
            );
        }
    }
}
